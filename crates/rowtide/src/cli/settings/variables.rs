//! Environment variables in flags and in the config file.

use rowtide_core::{Error, Result};

/// Puts each variable's value in the place of its `${NAME}`. `$${` stands for `${`.
pub fn expand(text: &str) -> Result<String> {
    // Passwords do not decide where a state is, and whoever asks for the status may not have them.
    let is_status = || std::env::args_os().nth(1).is_some_and(|command| command == "status");
    expand_with(text, |name| std::env::var(name).ok().or_else(|| is_status().then(|| name.to_owned())))
}

fn expand_with(text: &str, value_of: impl Fn(&str) -> Option<String>) -> Result<String> {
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

        let value = value_of(name).ok_or_else(|| {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Result<String> {
        expand_with(text, |name| (name == "PW").then(|| "a@b%&?${PW}".to_owned()))
    }

    #[test]
    fn a_value_is_escaped_only_inside_a_url_and_never_expanded_again() {
        assert_eq!(expanded("<${PW}>").unwrap(), "<a@b%&?${PW}>");
        assert_eq!(expanded("mysql://u:${PW}@db").unwrap(), "mysql://u:a%40b%25%26%3F${PW}@db");
    }

    #[test]
    fn other_dollars_stay() {
        assert_eq!(expanded("$PW $$ $${PW} {table}").unwrap(), "$PW $$ ${PW} {table}");
    }

    #[test]
    fn only_what_looks_like_a_name_is_shown_in_an_error() {
        assert_eq!(expanded("${OTHER}").unwrap_err().cause, "the environment variable OTHER is not set");
        for text in ["${secret", "${secret!}", "secret${}"] {
            assert!(!expanded(text).unwrap_err().to_string().contains("secret"), "{text}");
        }
    }
}
