//! Notices that the database's file has been removed or replaced under an open connection.

use crate::util::files::has_moved;
use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

/// Which files a connection has open, to compare with those that their paths lead to later.
pub(super) struct OpenFiles {
    path: PathBuf,
    /// With links resolved, which is where SQLite puts its own files.
    real_path: PathBuf,
    database: Metadata,
    /// The write-ahead log, if there was one.
    log: Option<Metadata>,
}

fn beside(database: &Path, suffix: &str) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

impl OpenFiles {
    pub fn at(path: &Path) -> io::Result<Self> {
        let real_path = path.canonicalize()?;
        let database = real_path.metadata()?;
        let log = beside(&real_path, "-wal").metadata().ok();
        Ok(Self { path: path.to_owned(), real_path, database, log })
    }

    pub fn have_moved(&self) -> bool {
        has_moved(&self.path, &self.database)
    }
}

impl Drop for OpenFiles {
    /// SQLite leaves the log of a file that has moved, and would lay it over a backup that has taken the name.
    fn drop(&mut self) {
        let is_still_there = |log: &Metadata| !has_moved(&beside(&self.real_path, "-wal"), log);
        if has_moved(&self.real_path, &self.database) && self.log.as_ref().is_some_and(is_still_there) {
            for suffix in ["-wal", "-shm"] {
                let _ = std::fs::remove_file(beside(&self.real_path, suffix));
            }
        }
    }
}
