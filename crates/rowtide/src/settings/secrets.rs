//! Secrets from the environment and from files.

use rowtide_core::{Error, Result};
use std::io::Read;
use std::path::Path;

const MAX_BYTES: u64 = 64 << 10;

/// Puts each variable's value in the place of its `${NAME}`. `$${` stands for `${`.
pub fn expand(text: &str) -> Result<String> {
    let (mut out, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            (out, rest) = (out + before + "${", after);
            continue;
        }
        out += before;
        // It may be part of a password, so it is not shown unless it looks like a name.
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
        };
        let (name, after) = after.split_once('}').filter(|(name, _)| is_name(name)).ok_or_else(|| {
            Error::setup("a setting has a ${ with no variable's name and } behind it")
                .fix("write $${ for a ${ that is meant as it is")
        })?;
        // Passwords do not decide where a state is, and whoever asks for the status may not have them.
        let needs_none = std::env::args_os().nth(1).is_some_and(|command| command == "status");
        let value = std::env::var(name).ok().or(needs_none.then(|| name.to_owned())).ok_or_else(|| {
            Error::setup(format!("the environment variable {name} is not set"))
                .fix("set it, or write $${ for a ${ that is meant as it is")
        })?;
        // Inside a URL, the value must not end the part that it stands in.
        out += &if out.contains("://") {
            value.replace('%', "%25").replace('@', "%40").replace('&', "%26").replace('?', "%3F")
        } else {
            value
        };
        rest = after;
    }
    Ok(out + rest)
}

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
