//! Keeps the state in a folder, under a lock that ends with the process.

use super::{Document, Keeper};
use rowtide_core::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

const FORMAT: u32 = 1;
const FILE_NAME: &str = "state.json";
/// Reaches past the checksum, and so tells one saving from another.
const HEAD_BYTES: usize = 64;

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    format: u32,
    crc32: u32,
    #[serde(borrow)]
    state: &'a RawValue,
}

pub(super) struct Folder {
    path: PathBuf,
    _lock: File,
    head: Vec<u8>,
}

pub(super) fn unusable(path: &Path, error: impl Display) -> Error {
    Error::stop(format!("cannot use the state in {}: {error}", path.display()))
        .fix("make the folder writable and free some space there, or name another with --state")
}

/// The file's first bytes. Empty if there is no file.
fn read_up_to(folder: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    match File::open(folder.join(FILE_NAME)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        file => file?.take(limit).read_to_end(&mut bytes).map(|_| Some(bytes)),
    }
}

/// Reads the state without taking it.
pub fn peek(folder: &Path) -> Result<Option<Document>> {
    let Some(bytes) = read_up_to(folder, u64::MAX).map_err(|error| unusable(folder, error))? else { return Ok(None) };
    let file = folder.join(FILE_NAME);
    let damaged = |why: &dyn Display| {
        Error::setup(format!("the state in {} is damaged: {why}", file.display()))
            .fix("restore that file from a backup, however old")
            .fix("delete it, and rowtide copies the tables again")
    };
    let envelope: Envelope<'_> = serde_json::from_slice(&bytes).map_err(|error| damaged(&error))?;
    if envelope.format != FORMAT {
        let cause =
            format!("{} has format {}, and this rowtide reads format {FORMAT}", file.display(), envelope.format);
        return Err(Error::setup(cause).fix("upgrade rowtide"));
    }
    if crc32fast::hash(envelope.state.get().as_bytes()) != envelope.crc32 {
        return Err(damaged(&"it fails its checksum"));
    }
    serde_json::from_str(envelope.state.get()).map(Some).map_err(|error| damaged(&error))
}

impl Folder {
    /// `None` if another process holds it.
    pub fn open(path: &Path) -> Result<Option<(Self, Option<Document>)>> {
        let failed = |error: io::Error| unusable(path, error).into_fault(rowtide_core::Fault::Setup);
        let lock = fs::create_dir_all(path).and_then(|()| File::create(path.join("lock"))).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(failed(error)),
        }
        let head = read_up_to(path, HEAD_BYTES as u64).map_err(failed)?.unwrap_or_default();
        Ok(Some((Self { path: path.to_owned(), _lock: lock, head }, peek(path)?)))
    }

    fn write(&mut self, document: &Document) -> io::Result<()> {
        let state = serde_json::value::to_raw_value(document)?;
        let bytes = serde_json::to_vec(&Envelope {
            format: FORMAT,
            crc32: crc32fast::hash(state.get().as_bytes()),
            state: &state,
        })?;
        let draft = self.path.join("state.new");
        let mut file = File::create(&draft)?;
        file.write_all(&bytes)?;
        file.sync_data()?;
        fs::rename(draft, self.path.join(FILE_NAME))?;
        self.head = bytes[..HEAD_BYTES].to_vec();
        File::open(&self.path)?.sync_all()
    }
}

impl Keeper for Folder {
    fn swap(&mut self, document: &Document) -> Result<()> {
        let head = read_up_to(&self.path, HEAD_BYTES as u64).map_err(|error| unusable(&self.path, error))?;
        if head.unwrap_or_default() != self.head {
            return Err(Error::stop(format!(
                "the state in {} was changed or removed while in use",
                self.path.display()
            ))
            .fix("start the sync again"));
        }
        self.write(document).map_err(|error| unusable(&self.path, error))
    }
}
