//! The config file. Each key is turned into the flag of its name, so both are checked by the same rules.

use super::flags::Flags;
use crate::util::text::likely_word;
use clap::Args;
use rowtide_core::{Error, Result};
use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use toml::{Spanned, Value};

const MAX_BYTES: u64 = 1 << 20;

/// The arguments that each key of the file stands for, by the flag's long name.
pub fn read(path: &Path) -> Result<BTreeMap<String, Vec<String>>> {
    let mut text = String::new();
    std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text)).map_err(|error| {
        Error::setup(format!("cannot read {}: {error}", path.display())).fix("name a TOML file, saved as UTF-8")
    })?;
    if text.len() as u64 > MAX_BYTES {
        return Err(
            Error::setup(format!("{} is larger than 1 MiB", path.display())).fix("name the pipeline's TOML file")
        );
    }
    let place = |offset: usize| {
        format!("{}, line {}", path.display(), text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1)
    };
    // The parser's own report quotes the line, which may hold a password.
    let entries: BTreeMap<Spanned<String>, Value> = toml::from_str(&text).map_err(|error| {
        let error_at = place(error.span().map_or(0, |span| span.start));
        Error::setup(error.message().trim())
            .context(error_at)
            .fix(r#"write each setting once, like: to = "sqlite:shop.db", or: tables = ["a", "b"]"#)
    })?;
    let mut flags = BTreeMap::new();
    for (key, value) in entries {
        let name = key.get_ref().to_lowercase().replace('_', "-");
        let error_at = || place(key.span().start);
        let arguments = as_flag(&name, key.get_ref(), &value).map_err(|error| error.context(error_at()))?;
        if flags.insert(name.clone(), arguments).is_some() {
            return Err(Error::setup(format!("{name} is set twice")).context(error_at()).fix("remove one of them"));
        }
    }
    Ok(flags)
}

/// The arguments for one setting. `name` is the flag's, and `key` is that as the user has spelt it.
fn as_flag(name: &str, key: &str, value: &Value) -> Result<Vec<String>> {
    let command = Flags::augment_args(clap::Command::new("rowtide").no_binary_name(true));
    let known = || command.get_arguments().filter(|flag| flag.get_id() != "config");
    let Some(flag) = known().find(|flag| flag.get_long() == Some(name)) else {
        let names = || known().filter_map(clap::Arg::get_long);
        return Err(Error::setup(format!("there is no setting {key}")).fix(match likely_word(name, names()) {
            Some(likely) => {
                format!("did you mean {}?", if key.contains('_') { likely.replace('-', "_") } else { likely.into() })
            }
            None if name.contains("password") => "put it in the URL, as ${NAME} or with ?password-file=PATH".into(),
            None => format!("use one of these, under no heading: {}", names().collect::<Vec<_>>().join(", ")),
        }));
    };
    let with_value = |value: &Value| match value {
        Value::String(text) => Ok(format!("--{name}={}", super::variables::expand(text)?)),
        Value::Integer(number) => Ok(format!("--{name}={number}")),
        _ => Err(Error::setup(format!("{key} cannot be a {}", value.type_str()))
            .fix(r#"give text in quotes, a whole number, or a list like ["a", "b"]"#)),
    };
    let arguments = match (flag.get_action().takes_values(), value) {
        (false, Value::Boolean(on)) => on.then(|| format!("--{name}")).into_iter().collect(),
        (false, _) => return Err(Error::setup(format!("{key} is a switch")).fix("write true or false, without quotes")),
        (true, Value::Array(values)) => values.iter().map(with_value).collect::<Result<_>>()?,
        (true, value) => vec![with_value(value)?],
    };
    command.clone().try_get_matches_from(&arguments).map_err(super::arguments::usage_error)?;
    Ok(arguments)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arguments(text: &str) -> Result<Vec<String>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Ok(read(file.path())?.into_values().flatten().collect())
    }

    #[test]
    fn each_kind_of_value_becomes_its_flags() {
        let text = "adopt = false\nonce = true\nreaders = 2\ntables = ['a', 'b']\nto = '-'";
        assert_eq!(arguments(text).unwrap(), ["--once", "--readers=2", "--tables=a", "--tables=b", "--to=-"]);
    }

    #[test]
    fn a_file_may_be_saved_on_windows_and_spelt_in_any_case() {
        let text = "\u{feff}Copy_Rate = 5\r\n\r\nFORMAT = 'Canal'\r\n";
        assert_eq!(arguments(text).unwrap(), ["--copy-rate=5", "--format=Canal"]);
    }

    #[test]
    fn a_mistake_is_refused_with_its_line() {
        for (text, expected) in [
            ("once = true\r\ncopy_rat = 5", "line 2: there is no setting copy_rat"),
            ("config = 'other.toml'", "line 1: there is no setting config"),
            ("[source]\nfrom = '-'", "line 1: there is no setting source"),
            ("copy-rate = 1\ncopy_rate = 2", "copy-rate is set twice"),
            ("once = 'yes'", "line 1: once is a switch"),
            ("readers = 1.5", "line 1: readers cannot be a float"),
            ("readers = 0", "line 1: invalid value '0'"),
        ] {
            let error = arguments(text).unwrap_err();
            assert!(error.cause.contains(expected), "{error}");
        }
    }

    #[test]
    fn a_suggestion_is_spelt_as_the_key_was() {
        assert_eq!(arguments("copy_rat = 5").unwrap_err().fixes, ["did you mean copy_rate?"]);
        assert_eq!(arguments("copy-rat = 5").unwrap_err().fixes, ["did you mean copy-rate?"]);
    }

    #[test]
    fn a_line_that_is_no_toml_is_not_quoted() {
        let error = arguments("from = mysql://u:secret@db").unwrap_err().to_string();
        assert!(error.contains("line 1") && !error.contains("secret"), "{error}");
    }
}
