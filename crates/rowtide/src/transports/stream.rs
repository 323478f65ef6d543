//! Standard output, pipes and devices. They keep nothing that could be checked later.

use crate::settings::Settings;
use crate::sink::{Health, Sink, TargetCheckpoint, Writer};
use rowtide_core::capture::TargetStatus;
use rowtide_core::formats::Format;
use rowtide_core::{Batch, Error, Fault, Result, Version};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;

struct Stream {
    output: File,
    format: Format,
}

struct NoHealth;

pub fn standard_output(settings: &Settings) -> Result<Sink> {
    // Rust's own handle would search all that we write for line ends.
    Ok(open(io::stdout().as_fd().try_clone_to_owned().map_err(failed)?.into(), settings))
}

pub(super) fn open(output: File, settings: &Settings) -> Sink {
    unrecorded(Box::new(Stream { output, format: settings.format.build() }))
}

pub(super) fn unrecorded(writer: Box<dyn Writer>) -> Sink {
    Sink { writers: vec![writer], health: Box::new(NoHealth) }
}

pub fn failed(error: io::Error) -> Error {
    let fault = if error.kind() == ErrorKind::BrokenPipe { Fault::Closed } else { Fault::Stop };
    Error::new(fault, format!("cannot write the output: {error}")).fix("check where it goes, and that there is room")
}

impl Writer for Stream {
    fn write(&mut self, batches: &[Batch]) -> Result<()> {
        batches.iter().try_for_each(|batch| self.format.lines(batch, &mut self.output)).map_err(failed)
    }
}

impl Health for NoHealth {
    fn probe_status(&mut self, _: &str, _: &TargetCheckpoint) -> Result<TargetStatus> {
        Ok(TargetStatus { intact: true, ..TargetStatus::default() })
    }

    fn record(&mut self, _: &str, _: Version, _: Option<u64>) -> Result<TargetCheckpoint> {
        Ok(TargetCheckpoint::default())
    }

    fn check(&mut self, _: Option<u64>) -> Result<()> {
        Ok(())
    }
}
