//! Secrets that are kept in files.

use rowtide_core::{Error, Result};
use std::io::Read;
use std::path::Path;

const MAX_BYTES: u64 = 64 << 10;

/// The file's one line that is not blank, without a byte order mark.
pub fn read(path: &Path) -> Result<String> {
    let mut text = String::new();
    let unreadable = |why: &dyn std::fmt::Display| {
        Error::setup(format!("cannot read the secret in {}: {why}", path.display()))
            .fix("name a file that holds only the secret, saved as UTF-8")
    };
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES).read_to_string(&mut text))
        .map_err(|error| unreadable(&error))?;
    let mut lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']).filter(|line| !line.trim().is_empty());
    let secret = lines.next().unwrap_or_default();
    match text.len() as u64 == MAX_BYTES || lines.next().is_some() {
        true => Err(unreadable(&"it has several lines, or 64 KiB")),
        false => Ok(secret.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret_in(text: &str) -> Result<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        read(file.path())
    }

    #[test]
    fn a_secret_is_the_one_line_however_the_file_was_saved() {
        assert_eq!(secret_in("\u{feff}\r\n p w\r\n\r\n").unwrap(), " p w");
        assert!(secret_in("one\ntwo").unwrap_err().cause.contains("several lines"));
    }
}
