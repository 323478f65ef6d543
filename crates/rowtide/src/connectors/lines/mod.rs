//! JSON Lines, one message to a line: in a file, or on standard input and output.

mod dead_letters;
mod fingerprint;
mod parser;
mod source;
mod stream;
mod target;

use crate::api::{Address, Connector, DeadLetters, Diagnostics, Endpoint, Location, OpenSource, Parsed, Sink, Source};
use crate::api::{
    SourceCapabilities, SourceOffset, SourceSetup, Target, TargetCapabilities, TargetContext, TargetOptions,
};
use crate::util::files::check_writable;
use rowtide_core::{Error, Result, Schema, TableName};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

pub(super) const CONNECTOR: Connector = Connector {
    describe_offset: SourceOffset::describe::<source::FilePosition>,
    ..Connector::both("PATH.jsonl, -", parse)
};

/// The path of a `.jsonl` file.
struct LinesFile(PathBuf);

fn parse(address: &Address<'_>) -> Parsed<dyn Endpoint> {
    match address.text {
        "-" => Some(Ok(Arc::new(stream::StandardStreams))),
        path if address.after_slashes().is_none() && path.to_ascii_lowercase().ends_with(".jsonl") => {
            Some(Ok(Arc::new(LinesFile(path.into()))))
        }
        _ => None,
    }
}

impl fmt::Display for LinesFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

impl Endpoint for LinesFile {
    fn location(&self) -> Location<'_> {
        Location::File(&self.0)
    }

    fn into_source(self: Arc<Self>) -> Result<Arc<dyn Source>> {
        Ok(self)
    }

    fn into_target(self: Arc<Self>) -> Result<Arc<dyn Target>> {
        Ok(self)
    }
}

impl Source for LinesFile {
    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities { can_replay: true, can_reopen: true, ..SourceCapabilities::STREAM }
    }

    fn check(&self, setup: SourceSetup<'_>, _: &mut Diagnostics) -> Result<()> {
        Source::open(self, setup).map(drop)
    }

    fn open(&self, setup: SourceSetup<'_>) -> Result<Box<dyn OpenSource>> {
        source::open(&self.0, setup.saved.position()?.unwrap_or_default())
    }
}

impl Target for LinesFile {
    fn capabilities(&self) -> TargetCapabilities {
        TargetCapabilities { is_read_in_order: true, takes_dead_letters: true, ..TargetCapabilities::STREAM }
    }

    fn check(&self, _: &[(TableName, Schema)], _: &TargetOptions) -> Result<Vec<Error>> {
        check_writable(&self.0).map(|()| Vec::new())
    }

    fn open(&self, context: &TargetContext<'_>) -> Result<Sink> {
        target::open(&self.0, &context.options.format)
    }

    fn open_dead_letters(&self, _: &TargetOptions) -> Result<Option<Box<dyn DeadLetters>>> {
        Ok(Some(Box::new(dead_letters::DeadLetterFile::open(&self.0)?)))
    }
}
