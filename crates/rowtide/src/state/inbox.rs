//! Requests for the process that holds the state, each a file beside it.

use super::folder::unusable;
use rowtide_core::{Result, TableName};
use serde::{Deserialize, Serialize};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

#[derive(Serialize, Deserialize)]
struct Request {
    format: u32,
    resync: Vec<TableName>,
}

pub struct Inbox(PathBuf);

impl Inbox {
    pub fn of(state: &Path) -> Self {
        Self(state.join("inbox"))
    }

    pub fn post(&self, tables: &[TableName]) -> Result<()> {
        let write = || -> io::Result<()> {
            fs::create_dir_all(&self.0)?;
            let name = self.0.join(format!("{:016x}", fastrand::u64(..)));
            let mut file = fs::File::create(&name)?;
            file.write_all(&serde_json::to_vec(&Request { format: 1, resync: tables.to_vec() })?)?;
            file.sync_all()?;
            fs::rename(&name, name.with_extension("json"))
        };
        write().map_err(|error| unusable(&self.0, error))
    }

    /// The requests that wait. Remove each one's file only once a checkpoint holds its effect.
    pub fn read(&self) -> Result<Vec<(PathBuf, Vec<TableName>)>> {
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path());
        let read = |path: PathBuf| -> io::Result<_> {
            let request: Request = serde_json::from_slice(&fs::read(&path)?)?;
            Ok((path, request.resync))
        };
        let requests = files.filter(|path| path.extension().is_some_and(|extension| extension == "json")).map(read);
        requests.collect::<io::Result<_>>().map_err(|error| unusable(&self.0, error))
    }

    pub fn remove(&self, request: &Path) -> Result<()> {
        fs::remove_file(request).map_err(|error| unusable(&self.0, error))
    }
}
