//! Messages from a JSON Lines file, or from standard input.

use super::{CHECKPOINT_INTERVAL, Source};
use crate::periodic::Every;
use crate::pipeline::Session;
use crate::settings::{Filter, Settings};
use crate::sink::TargetCheckpoint;
use crate::transports::dead_letter::DeadLetter;
use crate::transports::file::{fingerprint_at, has_moved, still_holds};
use rowtide_core::message::{self, Decoder, text_of};
use rowtide_core::{Batch, Error, Fault, Result, Step};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

const MAX_LINE_BYTES: u64 = 1 << 30;
const READ_BYTES: usize = 1 << 20;
const POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceOffset {
    read: TargetCheckpoint,
    pub(super) lines: u64,
    /// Whether the target also holds messages of an earlier file at this path.
    follows_another: bool,
}

/// Gathers lines into batches.
struct Parser<R> {
    input: BufReader<R>,
    name: String,
    filter: Filter,
    decoder: Decoder,
    line: Vec<u8>,
    bytes: u64,
    lines: u64,
    /// A bad line, reported once the lines before it are handed on.
    failure: Option<Error>,
    only_schemas: bool,
    dead_letter: Option<DeadLetter>,
}

fn unreadable(name: impl std::fmt::Display, error: io::Error) -> Error {
    Error::stop(format!("cannot read {name}: {error}"))
        .fix("check the path, and that the sync that writes it has begun")
}

impl<R: Read> Parser<R> {
    fn new(input: R, name: String, settings: &Settings) -> Result<Self> {
        let (input, filter, dead_letter) =
            (BufReader::with_capacity(READ_BYTES, input), settings.filter.clone(), DeadLetter::open(settings)?);
        let (decoder, line) = Default::default();
        Ok(Self {
            input,
            name,
            filter,
            decoder,
            line,
            bytes: 0,
            lines: 0,
            failure: None,
            only_schemas: false,
            dead_letter,
        })
    }

    /// Reads until the batch is full or the input pauses. `None` at its end. Unless that end is `final`, a
    /// line without its line break is still being written.
    fn batch(&mut self, is_final: bool) -> Result<Option<Batch>> {
        self.failure.take().map_or(Ok(()), Err)?;
        let (mut batch, first_line) = (Batch::default(), self.lines);
        while !batch.is_full() && (self.lines == first_line || !self.input.buffer().is_empty()) {
            match self.read_line(is_final).and_then(|found| found.then(|| self.decode(&mut batch)).transpose()) {
                Ok(Some(())) => {}
                Ok(None) => break,
                Err(error) => {
                    let error = error.context(format!("{}, line {}", self.name, self.lines + 1));
                    self.failure =
                        Some(error.fix("mend or remove that line, and run again: the lines before it are applied"));
                    return Ok(Some(batch));
                }
            }
        }
        Ok((self.lines > first_line).then_some(batch))
    }

    fn read_line(&mut self, is_final: bool) -> Result<bool> {
        let mut read = |limit: u64, line: &mut Vec<u8>| {
            let room = if line.ends_with(b"\n") { 0 } else { limit.saturating_sub(line.len() as u64) };
            (&mut self.input).take(room).read_until(b'\n', line).map_err(|error| Error::stop(error.to_string()))
        };
        read(READ_BYTES as u64, &mut self.line)?;
        // What is no message at all is refused without reading all of it.
        let is_object = self.dead_letter.is_some() || text_of(&self.line).first().is_none_or(|first| *first == b'{');
        if is_object && read(MAX_LINE_BYTES, &mut self.line).map(|_| self.line.len() as u64)? >= MAX_LINE_BYTES {
            return Err(Error::stop("it is longer than 1 GiB"));
        }
        Ok(self.line.ends_with(b"\n") || !is_object || (is_final && !self.line.is_empty()))
    }

    fn decode(&mut self, batch: &mut Batch) -> Result<()> {
        let text = text_of(&self.line);
        if !text.is_empty() && (!self.only_schemas || message::peek(text).is_some_and(|(_, is_schema)| is_schema)) {
            match (self.decoder.decode(text, batch, |name| self.filter.admits(name)), &mut self.dead_letter) {
                (Err(error), Some(dead_letter)) => {
                    dead_letter.put(text, &error.context(format!("{}, line {}", self.name, self.lines + 1)))?
                }
                (outcome, _) => outcome?,
            }
        }
        self.bytes += self.line.len() as u64;
        self.lines += u64::from(self.line.ends_with(b"\n") || !text.is_empty());
        self.line.clear();
        self.line.shrink_to(READ_BYTES);
        Ok(())
    }
}

fn emit(session: &Session<'_>, batch: Batch) -> Result<()> {
    if !batch.changes.is_empty() {
        session.dispatcher.push(Step::Batch(batch));
    }
    session.dispatcher.wait_for_room()
}

struct StandardInput;

pub fn standard_input() -> Box<dyn Source> {
    Box::new(StandardInput)
}

impl Source for StandardInput {
    fn run(self: Box<Self>, session: Session<'_>) -> Result<()> {
        // A read cannot be interrupted, so another thread waits in it.
        let (sender, batches) = sync_channel(0);
        let mut parser = Parser::new(io::stdin(), "standard input".into(), session.settings)?;
        std::thread::spawn(
            move || while parser.batch(true).transpose().is_some_and(|batch| sender.send(batch).is_ok()) {},
        );
        while !session.control.is_interrupted() {
            match batches.recv_timeout(5 * POLL) {
                Ok(batch) => emit(&session, batch?)?,
                Err(RecvTimeoutError::Timeout) => session.dispatcher.wait_for_room()?,
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        Ok(())
    }
}

struct LinesFile {
    path: PathBuf,
    file: File,
    /// It moves on with each batch.
    saved: SourceOffset,
}

pub fn open(path: &Path, saved: SourceOffset) -> Result<Box<dyn Source>> {
    let file = File::open(path).map_err(|error| unreadable(path.display(), error).into_fault(Fault::Retry))?;
    if !file.metadata().is_ok_and(|metadata| metadata.is_file()) {
        return Err(Error::setup(format!("{} is not a plain file", path.display())).fix("pipe it into --from -"));
    }
    Ok(Box::new(LinesFile { path: path.to_owned(), file, saved }))
}

impl Source for LinesFile {
    fn run(mut self: Box<Self>, session: Session<'_>) -> Result<()> {
        self.choose_start(&session)?;
        if session.after_loss {
            // A resync further on makes late arrivals of the messages that another sync has overtaken.
            let mut ahead = Parser { only_schemas: true, ..self.parser(&session, true)? };
            while let Some(batch) = ahead.batch(false)? {
                emit(&session, batch)?;
            }
            session.dispatcher.drain()?;
        }
        let mut parser = self.parser(&session, session.settings.once)?;
        let outcome = self.follow(&session, &mut parser);
        self.checkpoint(&session);
        outcome
    }
}

impl LinesFile {
    fn choose_start(&mut self, session: &Session<'_>) -> Result<()> {
        let name = self.path.display();
        if self.saved.read.count == 0 {
            return Ok(());
        }
        if !still_holds(&self.file, &self.saved.read) {
            log::info!("{name} is not the file that was read before, so it is read from its first line");
            self.saved = SourceOffset { follows_another: true, ..SourceOffset::default() };
        }
        if !session.target.intact && self.saved.follows_another {
            return Err(Error::stop(format!(
                "the target was deleted or restored, and {name} no longer has all that it held"
            ))
            .fix("run `rowtide resync '*'` with the flags of the sync that writes it, then delete this sync's state"));
        }
        let (saved, settings) = (&session.saved, session.settings);
        if !session.target.intact
            || saved.selection != *settings.filter.selection()
            || saved.shaping != *settings.shape.rules()
        {
            log::info!(
                "the target, or the choice or shaping of tables, is not as it was, so {name} is read again from its first line"
            );
            (self.saved.read, self.saved.lines) = (TargetCheckpoint::default(), 0);
        }
        Ok(())
    }

    /// If `bounded`, it reads only what the file holds now.
    fn parser(&self, session: &Session<'_>, bounded: bool) -> Result<Parser<io::Take<File>>> {
        let open = || -> io::Result<_> {
            let mut file = self.file.try_clone()?;
            file.lock_shared()?;
            let length = file.metadata()?.len();
            file.unlock()?;
            let start = file.seek(SeekFrom::Start(self.saved.read.count))?;
            Ok(file.take(if bounded { length.saturating_sub(start) } else { u64::MAX }))
        };
        let input = open().map_err(|error| self.unreadable(error))?;
        let parser = Parser::new(input, self.path.display().to_string(), session.settings)?;
        Ok(Parser { bytes: self.saved.read.count, lines: self.saved.lines, ..parser })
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
        (self.saved.read, self.saved.lines) = (read, parser.lines);
        Ok(Some(batch))
    }

    fn follow(&mut self, session: &Session<'_>, parser: &mut Parser<io::Take<File>>) -> Result<()> {
        let mut checkpoint = Every::new(CHECKPOINT_INTERVAL);
        while !session.control.is_interrupted() {
            match self.next_batch(parser, session.settings.once)? {
                Some(batch) => emit(session, batch)?,
                None if session.settings.once => break,
                None => {
                    if has_moved(&self.path, &self.file.metadata().map_err(|error| self.unreadable(error))?) {
                        return Err(self.replaced());
                    }
                    std::thread::sleep(POLL);
                    session.dispatcher.wait_for_room()?;
                }
            }
            if !session.settings.once {
                parser.line.clear();
                let buffered = parser.input.buffer().len();
                parser.input.consume(buffered);
                (&self.file).seek(SeekFrom::Start(parser.bytes)).map_err(|error| self.unreadable(error))?;
            }
            if checkpoint.is_due(Instant::now()) {
                self.checkpoint(session);
            }
        }
        Ok(())
    }

    fn checkpoint(&self, session: &Session<'_>) {
        session.dispatcher.push(Step::Checkpoint(super::SourceOffset::Lines(self.saved.clone())));
    }
}
