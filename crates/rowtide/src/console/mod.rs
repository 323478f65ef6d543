//! Everything for people goes to standard error, through here, with passwords taken out.

mod progress;

pub use progress::show_progress;

use crate::settings::LogFormat;
use crate::{lock, now_ms};
use indicatif::MultiProgress;
use log::{Level, LevelFilter, Log, Metadata, Record};
use rowtide_core::{Error, Fault, Result};
use rowtide_mysql::values::Temporal;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

/// The log target of warnings that tell of no failure.
pub const ADVICE: &str = "rowtide::advice";
const KEPT_COMPLAINTS: usize = 10;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static LOGS_JSON: AtomicBool = AtomicBool::new(false);
static COMPLAINTS: Mutex<VecDeque<Complaint>> = Mutex::new(VecDeque::new());

/// A warning or an error that was logged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Complaint {
    pub time_ms: u64,
    pub text: String,
}

pub fn install() {
    let _ = log::set_logger(&Logger);
    configure(false, LogFormat::Text);
    // A thread that died alone would leave the others waiting for it.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1);
    }));
}

pub fn configure(verbose: bool, format: LogFormat) {
    log::set_max_level(if verbose { LevelFilter::Debug } else { LevelFilter::Info });
    LOGS_JSON.store(format == LogFormat::Json, Relaxed);
}

/// Whether a person is watching standard error.
fn is_watched() -> bool {
    std::io::stderr().is_terminal() && !LOGS_JSON.load(Relaxed)
}

pub fn complaints() -> Vec<Complaint> {
    lock(&COMPLAINTS).iter().cloned().collect()
}

pub fn remember(text: &str) {
    let (text, mut complaints) = (format!("{:.2000}", without_passwords(text)), lock(&COMPLAINTS));
    complaints.retain(|earlier| earlier.text != text);
    complaints.push_back(Complaint { time_ms: now_ms(), text });
    if complaints.len() > KEPT_COMPLAINTS {
        complaints.pop_front();
    }
}

/// Says why the process ends, and returns its exit status.
pub fn report_failure(error: &Error) -> u8 {
    if error.fault == Fault::Closed {
        return 0;
    }
    print(Level::Error, &error.to_string(), false);
    if error.fault == Fault::Setup { 2 } else { 1 }
}

pub fn exit_with(error: &Error) -> ! {
    std::process::exit(report_failure(error).into())
}

/// The answer to a command, on standard output.
pub fn output(text: &str) -> Result<()> {
    std::io::stdout().write_all(text.as_bytes()).map_err(crate::transports::stream::failed)
}

/// Names come from the source, and must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|character: char| character.is_control() && character != '\n', "\u{fffd}")
}

pub fn timestamp(time_ms: u64) -> String {
    let mut text = Vec::new();
    Temporal::unix(time_ms / 1000, (time_ms % 1000) * 1000).write_datetime(&mut text, 3);
    String::from_utf8_lossy(&text).into_owned() + "Z"
}

fn print(level: Level, text: &str, with_time: bool) {
    let (text, time) = (without_passwords(text), timestamp(now_ms()));
    let name = if level == Level::Warn { "warning".into() } else { level.as_str().to_lowercase() };
    let line = match LOGS_JSON.load(Relaxed) {
        true => serde_json::json!({"time": time.replace(' ', "T"), "level": name, "message": text}).to_string(),
        false => {
            let (time, name) = (with_time.then(|| time + " "), (level <= Level::Warn).then(|| name + ": "));
            time.unwrap_or_default() + &name.unwrap_or_default() + &printable(&text)
        }
    };
    BARS.suspend(|| drop(std::io::stderr().write_all(format!("{line}\n").as_bytes())));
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
    let is_secret = |name: &str| {
        ["password", "secret", "key.pem", "jaas", "passphrase", "api"].iter().any(|word| name.contains(word))
    };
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
        let text = record.args().to_string();
        if record.level() <= Level::Warn && record.target() != ADVICE {
            remember(&text);
        }
        print(record.level(), &text, !is_watched());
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
