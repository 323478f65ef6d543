//! Where messages go that cannot be applied.

use super::file::unwritable;
use super::queue::Reconnecting;
use crate::settings::{Endpoint, Settings};
use rowtide_core::formats::Record;
use rowtide_core::{Change, Error, Fault, Op, Result, TableName, Version};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

pub enum DeadLetter {
    File(PathBuf, File),
    Queue(Box<Reconnecting>),
}

/// A full disk or a kill may have left half a line, which would spoil the next.
fn append_line(mut file: &File, message: &[u8]) -> io::Result<()> {
    let (metadata, mut last) = (file.metadata()?, *b"\n");
    if metadata.is_file() && metadata.len() > 0 {
        file.read_exact_at(&mut last, metadata.len() - 1)?;
    }
    file.write_all(&[if last == *b"\n" { &b""[..] } else { b"\n" }, message, b"\n"].concat())?;
    file.sync_data()
}

impl DeadLetter {
    pub fn open(settings: &Settings) -> Result<Option<Self>> {
        Ok(match &settings.dead_letter {
            Some(Endpoint::Queue(url)) => Some(Self::Queue(Box::new(Reconnecting::open(url, settings)?))),
            Some(Endpoint::Lines(path)) => {
                let file = File::options().read(true).append(true).create(true).open(path);
                Some(Self::File(path.clone(), file.map_err(|error| unwritable(path, error).into_fault(Fault::Setup))?))
            }
            _ => None,
        })
    }

    /// Returns once the message, byte for byte, is durable. `why` says where it was, and what is wrong with it.
    pub fn put(&mut self, message: &[u8], why: &Error) -> Result<()> {
        match self {
            Self::File(path, file) => append_line(file, message).map_err(|error| unwritable(path, error))?,
            Self::Queue(queue) => {
                let change = Change {
                    version: Version::ZERO,
                    op: Op::Insert,
                    schema: 0,
                    origin: 0,
                    before: None,
                    after: None,
                    row: 0,
                    moves_key: false,
                };
                // NSQ takes no empty message.
                let (table, value) =
                    (TableName::new("dead", "letter"), Some(if message.is_empty() { b"null" } else { message }));
                let header = Some(("rowtide-error", why.cause.as_bytes()));
                queue.publish(|producer| {
                    producer.send(&Record { table: &table, change: &change, key: &[], value, header })
                })?;
            }
        }
        log::warn!("{}; it went to the dead letters", why.cause);
        Ok(())
    }
}
