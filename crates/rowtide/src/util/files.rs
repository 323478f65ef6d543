//! Questions about local files, and the errors of writing them.

use rowtide_core::{Error, Fault, Result};
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Fails if the file could not be written or created. Leaves no trace, whether or not it is there.
pub fn check_writable(path: &Path) -> Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let opened = match path.metadata() {
        // Opening a pipe would wait for its reader, and closing it would send that away.
        Ok(found) if !found.is_file() && !found.is_dir() => Ok(()),
        Ok(_) => File::options().append(true).open(path).map(drop),
        Err(_) => tempfile::tempfile_in(folder).map(drop),
    };
    opened.map_err(|error| unwritable(path, error).into_fault(Fault::Setup))
}

/// Whether `path` no longer leads to the file that is open.
pub fn has_moved(path: &Path, open: &Metadata) -> bool {
    !path.metadata().is_ok_and(|named| named.dev() == open.dev() && named.ino() == open.ino())
}

/// The error of a failed write to a file.
pub fn unwritable(path: &Path, error: io::Error) -> Error {
    Error::stop(format!("cannot write {}: {error}", path.display()))
        .fix("check that its folder exists, is writable and has room")
}

/// The error of a failed write to standard output or a pipe. A reader that has gone is `Fault::Closed`.
pub fn output_failed(error: io::Error) -> Error {
    let fault = if error.kind() == ErrorKind::BrokenPipe { Fault::Closed } else { Fault::Stop };
    Error::new(fault, format!("cannot write the output: {error}")).fix("check where it goes, and that there is room")
}
