//! Everything for people goes to standard error, through here, with passwords taken out.

mod progress;

pub use progress::Display;

use indicatif::MultiProgress;
use log::{Level, LevelFilter, Log, Metadata, Record};
use rowtide_mysql::values::Temporal;
use std::io::{IsTerminal, Write};
use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub fn install() {
    let _ = log::set_logger(&Logger);
    set_verbose(false);
    // A thread that died alone would leave the others waiting for it.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1);
    }));
}

pub fn set_verbose(verbose: bool) {
    log::set_max_level(if verbose { LevelFilter::Debug } else { LevelFilter::Info });
}

pub fn print(text: &str) {
    // Names come from the source, and must not steer the terminal.
    let text =
        without_passwords(text).replace(|character: char| character.is_control() && character != '\n', "\u{fffd}");
    BARS.suspend(|| drop(std::io::stderr().write_all(format!("{text}\n").as_bytes())));
}

/// Masks all from the `:` of `user:password@` to the last `@` of the line. A URL may be malformed in any way
/// where it is echoed, so this does not parse one.
fn without_passwords(text: &str) -> String {
    let mask = |line: &str| {
        let at = line.rfind('@')?;
        let start = line[..at].find("://").map(|scheme| scheme + 3).or(line[..at].rfind(' ')).unwrap_or(0);
        let colon = start + line[start..at].find(':')?;
        (&line[colon..at] != ":PASSWORD").then(|| format!("{}:***{}", &line[..colon], &line[at..]))
    };
    let masked = |line: &str| without_secret_option(mask(line).unwrap_or_else(|| line.to_owned()));
    text.split('\n').map(masked).collect::<Vec<_>>().join("\n")
}

/// Masks the rest of a line from a URL's option such as `sasl.password=`.
fn without_secret_option(line: String) -> String {
    let is_secret =
        |name: &str| ["password", "secret", "key.pem", "jaas", "passphrase"].iter().any(|word| name.contains(word));
    let value_start = line.match_indices(['?', '&']).find_map(|(mark, _)| {
        let end = mark + 1 + line[mark + 1..].find(['=', ' ', '?', '&'])?;
        (line[end..].starts_with('=') && is_secret(&line[mark..end].to_lowercase())).then_some(end + 1)
    });
    value_start.map(|start| format!("{}***", &line[..start])).unwrap_or(line)
}

struct Logger;

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("rowtide")
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let mut time = Vec::new();
        if !std::io::stderr().is_terminal() {
            let now = UNIX_EPOCH.elapsed().unwrap_or_default();
            Temporal::unix(now.as_secs(), now.subsec_micros().into()).write_datetime(&mut time, 3);
            time.extend(b"Z ");
        }
        let level = match record.level() {
            Level::Error => "error: ",
            Level::Warn => "warning: ",
            _ => "",
        };
        print(&format!("{}{level}{}", String::from_utf8_lossy(&time), record.args()));
    }

    fn flush(&self) {}
}

#[cfg(test)]
mod tests {
    use super::without_passwords;

    #[test]
    fn passwords_are_masked_in_any_shape_of_url() {
        assert_eq!(without_passwords("bad 'mysql://u:p@s s/x@db/shop'"), "bad 'mysql://u:***@db/shop'");
        assert_eq!(without_passwords("bad kafka://b/t?a=1&sasl.Password=s x"), "bad kafka://b/t?a=1&sasl.Password=***");
        assert_eq!(without_passwords("bad u:secret@db"), "bad u:***@db");
        assert_eq!(without_passwords("db:3306: denied for 'u'@'%'"), "db:3306: denied for 'u'@'%'");
    }
}
