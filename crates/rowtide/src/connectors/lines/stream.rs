//! Standard input and output, pipes and devices. They keep nothing that could be read or checked again.

use super::parser::{Parser, emit};
use crate::api::errors::foreign_state;
use crate::api::{Diagnostics, Endpoint, Location, MessageFormat, OpenSource, RunContext, Sink, Source};
use crate::api::{SourceCapabilities, SourceSetup, Target, TargetCapabilities, TargetContext, TargetOptions, Writer};
use crate::util::files::output_failed;
use rowtide_core::formats::Format;
use rowtide_core::{Batch, Error, Result, Schema, TableName};
use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::Duration;
use std::{fmt, io};

/// How often a quiet input is left to see whether the run is to stop.
const POLL: Duration = Duration::from_millis(100);

/// `-`: standard input as the source, and standard output as the target.
pub(super) struct StandardStreams;

impl fmt::Display for StandardStreams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("-")
    }
}

impl Endpoint for StandardStreams {
    fn location(&self) -> Location<'_> {
        Location::StandardStream
    }

    fn into_source(self: Arc<Self>) -> Result<Arc<dyn Source>> {
        Ok(self)
    }

    fn into_target(self: Arc<Self>) -> Result<Arc<dyn Target>> {
        Ok(self)
    }
}

impl Source for StandardStreams {
    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities::STREAM
    }

    fn check(&self, setup: SourceSetup<'_>, _: &mut Diagnostics) -> Result<()> {
        Source::open(self, setup).map(drop)
    }

    fn open(&self, setup: SourceSetup<'_>) -> Result<Box<dyn OpenSource>> {
        if setup.saved.offset.is_some() { Err(foreign_state()) } else { Ok(Box::new(Self)) }
    }
}

impl OpenSource for StandardStreams {
    fn run(self: Box<Self>, context: &RunContext<'_>) -> Result<()> {
        // A read cannot be interrupted, so another thread waits in it.
        let (sender, batches) = sync_channel(0);
        let mut parser = Parser::for_run(io::stdin(), "standard input".into(), context)?;
        std::thread::spawn(
            move || while parser.batch(true).transpose().is_some_and(|batch| sender.send(batch).is_ok()) {},
        );
        while !context.control.is_interrupted() {
            match batches.recv_timeout(POLL) {
                Ok(batch) => emit(context, batch?)?,
                Err(RecvTimeoutError::Timeout) => context.dispatcher.wait_for_room()?,
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        Ok(())
    }
}

impl Target for StandardStreams {
    fn capabilities(&self) -> TargetCapabilities {
        TargetCapabilities::STREAM
    }

    fn check(&self, _: &[(TableName, Schema)], _: &TargetOptions) -> Result<Vec<Error>> {
        Ok(Vec::new())
    }

    fn open(&self, context: &TargetContext<'_>) -> Result<Sink> {
        // Rust's own handle would search all that we write for line ends.
        let output = io::stdout().as_fd().try_clone_to_owned().map_err(output_failed)?;
        Ok(sink(output.into(), &context.options.format))
    }
}

/// Writes lines to an output that cannot be read back.
struct StreamWriter {
    output: File,
    format: Format,
}

pub(super) fn sink(output: File, format: &MessageFormat) -> Sink {
    Sink::unrecorded(Box::new(StreamWriter { output, format: format.build() }))
}

impl Writer for StreamWriter {
    fn write(&mut self, batches: &[Batch]) -> Result<()> {
        batches.iter().try_for_each(|batch| self.format.lines(batch, &mut self.output)).map_err(output_failed)
    }
}
