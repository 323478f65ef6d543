//! Keeps the state in a folder, under a lock that ends with the process.

use super::envelope;
use crate::api::status::Report;
use crate::api::{Control, Inbox, Request, SavedState, StateBackend, StateLease, StateLocation};
use crate::util::files::check_writable;
use rowtide_core::{Error, Fault, Result};
use serde::de::DeserializeOwned;
use std::fmt;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

const DOCUMENT: &str = "state.json";
const REPORT: &str = "status.json";
const INBOX: &str = "inbox";
const LOCK: &str = "lock";
/// Reaches past the checksum, and so tells one saving from another.
const HEAD_BYTES: usize = 64;

/// A state in this folder, which is created when the state is first taken.
#[derive(Clone)]
pub struct Folder(pub PathBuf);

struct Held {
    folder: Folder,
    _lock: File,
    head: Vec<u8>,
}

/// `None` if there is no such file.
fn read_up_to(path: &Path, limit: u64) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        file => file?.take(limit).read_to_end(&mut bytes).map(|_| Some(bytes)),
    }
}

/// A reader sees all of the text or none.
fn replace(path: &Path, text: &str, durably: bool) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(text.as_bytes())?;
    if !durably {
        return fs::rename(draft, path);
    }
    file.sync_data()?;
    fs::rename(draft, path)?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

impl Folder {
    fn unusable(&self, error: io::Error) -> Error {
        let is_full = matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
        Error::new(
            if is_full { Fault::Retry } else { Fault::Stop },
            format!("cannot use the state in {}: {error}", self.0.display()),
        )
        .fix("make the folder writable and free some space there, or name another with --state")
    }

    fn read<T: DeserializeOwned>(&self, name: impl AsRef<Path>) -> Result<Option<T>> {
        let path = self.0.join(name);
        let bytes = read_up_to(&path, u64::MAX).map_err(|error| self.unusable(error))?;
        bytes.map(|bytes| envelope::open(&bytes, path.display())).transpose()
    }

    fn head(&self) -> io::Result<Vec<u8>> {
        read_up_to(&self.0.join(DOCUMENT), HEAD_BYTES as u64).map(Option::unwrap_or_default)
    }

    fn lock(&self) -> io::Result<Option<Held>> {
        // Were it made by whoever posts first, it might belong to a user whose requests we could not remove.
        fs::create_dir_all(self.0.join(INBOX))?;
        let lock = File::create(self.0.join(LOCK))?;
        // Whoever looks whether it is held holds it for a moment.
        for _ in 0..5 {
            match lock.try_lock() {
                Ok(()) => return Ok(Some(Held { folder: self.clone(), _lock: lock, head: self.head()? })),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Ok(None)
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

impl StateLocation for Folder {
    fn open(&self) -> Box<dyn StateBackend> {
        Box::new(self.clone())
    }

    fn allows_standby(&self) -> bool {
        false
    }

    fn folder(&self) -> Option<&Path> {
        Some(&self.0)
    }

    fn states_within(&self) -> Result<Vec<Arc<dyn StateLocation>>> {
        let mut found: Vec<_> =
            fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        found.retain(|path| path.join(LOCK).exists());
        found.sort();
        Ok(found.into_iter().map(|path| Arc::new(Self(path)) as _).collect())
    }
}

impl Inbox for Folder {
    fn requests(&mut self) -> Result<Vec<(String, Request)>> {
        let files = fs::read_dir(self.0.join(INBOX)).into_iter().flatten().flatten();
        let names = files
            .map(|entry| format!("{INBOX}/{}", entry.file_name().display()))
            .filter(|name| name.ends_with(".json"));
        names.filter_map(|name| Some(self.read(&name).transpose()?.map(|request| (name, request)))).collect()
    }

    fn remove(&mut self, request: &str) -> Result<()> {
        fs::remove_file(self.0.join(request)).map_err(|error| self.unusable(error))
    }
}

impl StateBackend for Folder {
    fn check_writable(&mut self) -> Result<()> {
        let first_missing = self.0.ancestors().take_while(|part| !part.exists() && part.parent().is_some()).last();
        check_writable(first_missing.unwrap_or(&self.0.join("trial")))
    }

    fn peek(&mut self) -> Result<Option<SavedState>> {
        self.read(DOCUMENT)
    }

    fn take(&mut self, _: &Arc<Control>) -> Result<Option<Box<dyn StateLease>>> {
        let held = self.lock().map_err(|error| self.unusable(error).into_fault(Fault::Setup))?;
        Ok(held.map(|held| Box::new(held) as Box<dyn StateLease>))
    }

    fn is_held(&mut self) -> Result<bool> {
        Ok(File::open(self.0.join(LOCK))
            .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock))))
    }

    fn post(&mut self, request: &Request) -> Result<()> {
        let inbox = self.0.join(INBOX);
        let name = format!("{:016x}.json", fastrand::u64(..));
        let posted =
            fs::create_dir_all(&inbox).and_then(|()| replace(&inbox.join(name), &envelope::seal(request), true));
        posted.map_err(|error| self.unusable(error))
    }

    fn put_report(&mut self, report: &Report) -> Result<()> {
        replace(&self.0.join(REPORT), &envelope::seal(report), false).map_err(|error| self.unusable(error))
    }

    /// It is not written durably, so a crash may leave it damaged.
    fn report(&mut self) -> Result<Option<Report>> {
        Ok(self.read(REPORT).unwrap_or_default())
    }
}

impl StateLease for Held {
    fn save(&mut self, document: &SavedState) -> Result<()> {
        let folder = &self.folder;
        let text = envelope::seal(document);
        if folder.head().map_err(|error| folder.unusable(error))? != self.head {
            let cause = format!("the state in {} was changed or removed while in use", folder.0.display());
            return Err(Error::stop(cause).fix("start the sync again"));
        }
        let saved = replace(&folder.0.join(DOCUMENT), &text, true);
        self.head = folder.head().unwrap_or_default();
        saved.map_err(|error| folder.unusable(error))
    }

    /// The folder itself stays if the user keeps other files in it.
    fn remove(self: Box<Self>) -> Result<()> {
        let folder = &self.folder;
        for path in [DOCUMENT, REPORT, INBOX, LOCK].map(|name| folder.0.join(name)) {
            let _ = fs::remove_file(path.with_extension("new"));
            let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
            removed.or_else(
                |error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(folder.unusable(error)) },
            )?;
        }
        let _ = fs::remove_dir(&folder.0);
        Ok(())
    }
}
