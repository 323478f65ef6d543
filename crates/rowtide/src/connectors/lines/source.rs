//! Follows a JSON Lines file as it grows, and notices when it is replaced.

use super::fingerprint::{fingerprint_at, still_holds};
use super::parser::{Parser, emit};
use crate::api::{Checkpoint, OpenSource, Position, RunContext, SourceSetup, TargetCheckpoint};
use crate::util::Every;
use crate::util::files::has_moved;
use rowtide_core::{Batch, Error, Fault, Result, Step};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(20);

/// What the state keeps of a file that is read.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct FilePosition {
    /// How many bytes were read, and their fingerprint.
    read: TargetCheckpoint,
    lines: u64,
    /// Whether the target also holds messages of an earlier file at this path.
    follows_another: bool,
}

impl Position for FilePosition {
    const KIND: &'static str = "lines";

    fn describe(&self) -> Option<String> {
        Some(format!("line {}", self.lines))
    }
}

fn unreadable(name: impl std::fmt::Display, error: io::Error) -> Error {
    Error::stop(format!("cannot read {name}: {error}"))
        .fix("check the path, and that the sync that writes it has begun")
}

/// An open file as the source.
struct FileReader {
    path: PathBuf,
    file: File,
    /// The position that the next checkpoint saves. It moves on with each batch.
    saved: FilePosition,
}

pub(super) fn open(path: &Path, saved: FilePosition) -> Result<Box<dyn OpenSource>> {
    let file = File::open(path).map_err(|error| unreadable(path.display(), error).into_fault(Fault::Retry))?;
    if !file.metadata().is_ok_and(|metadata| metadata.is_file()) {
        return Err(Error::setup(format!("{} is not a plain file", path.display())).fix("pipe it into --from -"));
    }
    Ok(Box::new(FileReader { path: path.to_owned(), file, saved }))
}

impl OpenSource for FileReader {
    fn run(mut self: Box<Self>, context: &RunContext<'_>) -> Result<()> {
        self.choose_start(context)?;
        if context.after_loss {
            // A resync further on makes late arrivals of the messages that another sync has overtaken.
            let mut ahead = self.parser(context, true)?;
            ahead.only_schemas = true;
            while let Some(batch) = ahead.batch(false)? {
                emit(context, batch)?;
            }
            context.dispatcher.drain()?;
        }
        let mut parser = self.parser(context, context.setup.options.once)?;
        let outcome = self.follow(context, &mut parser);
        self.checkpoint(context);
        outcome
    }
}

impl FileReader {
    /// Goes back to the first line if the file, the target or the settings are not those of the saved position.
    fn choose_start(&mut self, context: &RunContext<'_>) -> Result<()> {
        let name = self.path.display();
        if self.saved.read.count == 0 {
            return Ok(());
        }
        if !still_holds(&self.file, &self.saved.read) {
            log::info!("{name} is not the file that was read before, so it is read from its first line");
            self.saved = FilePosition { follows_another: true, ..FilePosition::default() };
        }
        if !context.target_status.intact && self.saved.follows_another {
            return Err(Error::stop(format!(
                "the target was deleted or restored, and {name} no longer has all that it held"
            ))
            .fix("run `rowtide resync '*'` with the flags of the sync that writes it, then delete this sync's state"));
        }
        let SourceSetup { options, saved, .. } = context.setup;
        if !context.target_status.intact
            || saved.selection != *options.filter.selection()
            || saved.rules != options.rules
        {
            log::info!(
                "the target, or the choice or shaping of tables, is not as it was, so {name} is read again from its first line"
            );
            self.saved.read = TargetCheckpoint::default();
            self.saved.lines = 0;
        }
        Ok(())
    }

    /// A parser that begins at the saved position. If `bounded`, it reads only what the file holds now.
    fn parser(&self, context: &RunContext<'_>, bounded: bool) -> Result<Parser<io::Take<File>>> {
        let open = || -> io::Result<_> {
            let mut file = self.file.try_clone()?;
            file.lock_shared()?;
            let length = file.metadata()?.len();
            file.unlock()?;
            let start = file.seek(SeekFrom::Start(self.saved.read.count))?;
            Ok(file.take(if bounded { length.saturating_sub(start) } else { u64::MAX }))
        };
        let input = open().map_err(|error| self.unreadable(error))?;
        let mut parser = Parser::for_run(input, self.path.display().to_string(), context)?;
        parser.bytes = self.saved.read.count;
        parser.lines = self.saved.lines;
        Ok(parser)
    }

    fn unreadable(&self, error: io::Error) -> Error {
        unreadable(self.path.display(), error)
    }

    fn replaced(&self) -> Error {
        Error::retry(format!("{} was replaced", self.path.display()))
    }

    /// A file that was truncated may have grown past our place again, with other lines before it.
    fn check_same(&self) -> Result<()> {
        if still_holds(&self.file, &self.saved.read) { Ok(()) } else { Err(self.replaced()) }
    }

    fn next_batch(&mut self, parser: &mut Parser<io::Take<File>>, is_final: bool) -> Result<Option<Batch>> {
        self.check_same()?;
        // Under the lock no writer is halfway through a line, or cutting off what a killed one left.
        self.file.lock_shared().map_err(|error| self.unreadable(error))?;
        let batch = parser.batch(is_final);
        self.file.unlock().map_err(|error| self.unreadable(error))?;
        let Some(batch) = batch? else { return Ok(None) };
        let read = fingerprint_at(&self.file, parser.bytes).map_err(|_| self.replaced())?;
        // Again, since whoever truncates the file takes no lock.
        self.check_same()?;
        self.saved.read = read;
        self.saved.lines = parser.lines;
        Ok(Some(batch))
    }

    /// Passes batches on until the run is stopped, or with `--once`, until the file ends.
    fn follow(&mut self, context: &RunContext<'_>, parser: &mut Parser<io::Take<File>>) -> Result<()> {
        let mut checkpoint = Every::new(CHECKPOINT_INTERVAL);
        while !context.control.is_interrupted() {
            match self.next_batch(parser, context.setup.options.once)? {
                Some(batch) => emit(context, batch)?,
                None if context.setup.options.once => break,
                None => {
                    if has_moved(&self.path, &self.file.metadata().map_err(|error| self.unreadable(error))?) {
                        return Err(self.replaced());
                    }
                    std::thread::sleep(POLL);
                    context.dispatcher.wait_for_room()?;
                }
            }
            if !context.setup.options.once {
                parser.discard_read_ahead();
                (&self.file).seek(SeekFrom::Start(parser.bytes)).map_err(|error| self.unreadable(error))?;
            }
            if checkpoint.is_due(Instant::now()) {
                self.checkpoint(context);
            }
        }
        Ok(())
    }

    fn checkpoint(&self, context: &RunContext<'_>) {
        context.dispatcher.push(Step::Checkpoint(Checkpoint::new(&self.saved, None)));
    }
}
