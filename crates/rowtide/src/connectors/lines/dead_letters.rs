//! A file of messages that could not be applied.

use crate::api::DeadLetters;
use crate::util::files::unwritable;
use rowtide_core::{Error, Fault, Result};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// Takes each message as one line, which is on disk before `append` returns.
pub(super) struct DeadLetterFile {
    path: PathBuf,
    file: File,
}

impl DeadLetterFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::options().read(true).append(true).create(true).open(path);
        Ok(Self {
            path: path.to_owned(),
            file: file.map_err(|error| unwritable(path, error).into_fault(Fault::Setup))?,
        })
    }
}

impl DeadLetters for DeadLetterFile {
    fn append(&mut self, message: &[u8], _: &Error) -> Result<()> {
        append_line(&self.file, message).map_err(|error| unwritable(&self.path, error))
    }
}

/// A full disk or a kill may have left half a line, which would spoil the next.
fn append_line(mut file: &File, message: &[u8]) -> io::Result<()> {
    let metadata = file.metadata()?;
    let mut last = *b"\n";
    if metadata.is_file() && metadata.len() > 0 {
        file.read_exact_at(&mut last, metadata.len() - 1)?;
    }
    file.write_all(&[if last == *b"\n" { &b""[..] } else { b"\n" }, message, b"\n"].concat())?;
    file.sync_data()
}
