//! Environment variables in flags and in the config file.

use rowtide_core::{Error, Result};

/// Puts each variable's value in the place of its `${NAME}`. `$${` stands for `${`.
pub fn expand(text: &str) -> Result<String> {
    let mut out = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            out = out + before + "${";
            rest = after;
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
