//! A JSON Lines file that is appended to. Whoever writes holds its lock, so a reader that takes the lock sees whole lines.

use super::fingerprint::{fingerprint_at, still_holds};
use crate::api::{Health, MessageFormat, Sink, TargetCheckpoint, Writer};
use crate::util::files::{has_moved, unwritable};
use rowtide_core::capture::TargetStatus;
use rowtide_core::formats::Format;
use rowtide_core::message::{self, Decoder};
use rowtide_core::{Batch, Error, Fault, Result, Version};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// A new state looks this far back for the highest version.
const LOOK_BACK_BYTES: u64 = 8 << 20;
const SCAN_BYTES: usize = 1 << 20;

/// One handle on the file. The writer has one, and the health checks another.
struct Appender {
    path: PathBuf,
    file: File,
    format: Format,
    /// The file's length when we last saw it end in a whole line.
    length: u64,
    /// What the file held at the last checkpoint.
    recorded: TargetCheckpoint,
}

/// Opens or creates the file. A pipe or a device is written as a stream.
pub(super) fn open(path: &Path, format: &MessageFormat) -> Result<Sink> {
    let cannot_open = |error: io::Error| unwritable(path, error).into_fault(Fault::Setup);
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return File::options()
            .write(true)
            .open(path)
            .map(|device| super::stream::sink(device, format))
            .map_err(cannot_open);
    }
    let appender = || -> Result<_> {
        let file = File::options().read(true).append(true).create(true).open(path).map_err(cannot_open)?;
        Ok(Box::new(Appender {
            path: path.to_owned(),
            file,
            format: format.build(),
            length: 0,
            recorded: TargetCheckpoint::default(),
        }))
    };
    Ok(Sink { writers: vec![appender()?], health: appender()? })
}

impl Appender {
    /// Runs `work` with the file locked, and ending in a whole line.
    fn locked<T>(&mut self, work: impl FnOnce(&mut Self) -> io::Result<T>) -> Result<T> {
        let outcome = self.file.lock().and_then(|()| self.mend_end()).and_then(|()| work(self));
        if outcome.is_err() {
            let _ = self.mend_end();
        }
        let measured = self.file.metadata().map(|metadata| self.length = metadata.len());
        let unlocked = self.file.unlock();
        outcome.and_then(|value| measured.and(unlocked).map(|()| value)).map_err(|error| unwritable(&self.path, error))
    }

    /// Makes the file end in a line break. Half a message, left by a writer that was killed, is cut off: it was never
    /// acknowledged, so it will be sent again. Anything else is kept.
    fn mend_end(&mut self) -> io::Result<()> {
        let length = self.file.metadata()?.len();
        let start = if length == self.length { length } else { self.start_of_line(length)? };
        if start == length {
            return Ok(());
        }
        let mut opening = [0];
        self.file.read_exact_at(&mut opening, start)?;
        self.file.seek(SeekFrom::Start(start))?;
        let parsed = serde_json::from_reader::<_, serde::de::IgnoredAny>(BufReader::new(&self.file));
        if opening == *b"{" && parsed.is_err_and(|error| error.is_eof()) {
            self.file.set_len(start)
        } else {
            self.file.write_all(b"\n")
        }
    }

    /// The offset just past the last line break before `end`, or 0.
    fn start_of_line(&self, mut end: u64) -> io::Result<u64> {
        let mut block = [0; 8192];
        while end > 0 {
            let block = &mut block[..end.min(8192) as usize];
            end -= block.len() as u64;
            self.file.read_exact_at(block, end)?;
            if let Some(place) = memchr::memrchr(b'\n', block) {
                return Ok(end + place as u64 + 1);
            }
        }
        Ok(0)
    }

    /// Notes the versions and generations that were written past `start`.
    fn scan(&mut self, start: u64, status: &mut TargetStatus) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(start))?;
        let mut reader = BufReader::with_capacity(SCAN_BYTES, (&self.file).take(self.length - start));
        let mut line = Vec::new();
        let mut schemas = Batch::default();
        let mut decoder = Decoder::default();
        while (&mut reader).take(16 * SCAN_BYTES as u64).read_until(b'\n', &mut line)? > 0 {
            if let Some((version, is_schema)) = message::peek(&line) {
                status.highest = status.highest.max(version);
                if is_schema {
                    // A line that cannot be read names no generation.
                    let _ = decoder.decode(&line, &mut schemas, |_| true);
                }
            }
            line.clear();
        }
        for schema in schemas.schemas {
            let newest = status.generations.entry(schema.part_name()).or_default();
            *newest = schema.generation.max(*newest);
        }
        Ok(())
    }
}

impl Writer for Appender {
    fn write(&mut self, batches: &[Batch]) -> Result<()> {
        let expected = self.length;
        let shrank = self.locked(|Self { file, format, .. }| {
            if file.metadata()?.len() < expected {
                return Ok(true);
            }
            batches.iter().try_for_each(|batch| format.lines(batch, file)).map(|()| false)
        })?;
        if shrank { Err(Error::lost(format!("{} was cut short", self.path.display()))) } else { Ok(()) }
    }
}

impl Health for Appender {
    fn probe(&mut self, _: &str, checkpoint: &TargetCheckpoint) -> Result<TargetStatus> {
        let intact = self.locked(|appender| Ok(still_holds(&appender.file, checkpoint)))?;
        let start =
            if intact && checkpoint.count > 0 { checkpoint.count } else { self.length.saturating_sub(LOOK_BACK_BYTES) };
        self.recorded = if intact { checkpoint.clone() } else { TargetCheckpoint::default() };
        let mut status = TargetStatus { intact, ..TargetStatus::default() };
        self.scan(start, &mut status).map_err(|error| unwritable(&self.path, error))?;
        Ok(status)
    }

    fn record(&mut self, _: &str, _: Version, _: Option<u64>) -> Result<TargetCheckpoint> {
        let checkpoint =
            self.locked(|Self { file, .. }| Ok(file.metadata().and_then(|now| fingerprint_at(file, now.len()))));
        // Afterwards, since whoever truncates the file takes no lock.
        self.check(None)?;
        self.recorded = checkpoint?
            .and_then(|checkpoint| self.file.sync_data().map(|()| checkpoint))
            .map_err(|error| unwritable(&self.path, error))?;
        Ok(self.recorded.clone())
    }

    fn check(&mut self, _: Option<u64>) -> Result<()> {
        let metadata = self.file.metadata().map_err(|error| unwritable(&self.path, error))?;
        match has_moved(&self.path, &metadata) || !still_holds(&self.file, &self.recorded) {
            true => Err(Error::lost(format!("{} was removed or cut short", self.path.display()))),
            false => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a file holds once a sync has looked at it.
    fn mended(text: &str) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let mut sink = open(file.path(), &MessageFormat::default()).unwrap();
        sink.health.probe("state", &TargetCheckpoint::default()).unwrap();
        std::fs::read_to_string(&file).unwrap()
    }

    #[test]
    fn a_torn_message_is_cut_off() {
        assert_eq!(mended("{}\n{\"v\":1,\"ver"), "{}\n");
        assert_eq!(mended(&format!("{{}}\n{{\"a\":\"{}", "x".repeat(20_000))), "{}\n");
        assert_eq!(mended("{"), "");
    }

    #[test]
    fn any_other_last_line_is_kept() {
        assert_eq!(mended("{}\n"), "{}\n");
        assert_eq!(mended("{\"v\":1}"), "{\"v\":1}\n");
        assert_eq!(mended("a note"), "a note\n");
    }
}
