//! Everything for people goes to standard error, through here, with passwords taken out.

mod passwords;
mod progress;

pub use progress::show_progress;

use super::settings::LogFormat;
use crate::api::status::remember_error;
use crate::api::{ADVICE, QUOTES_ROWS};
use crate::util::files::output_failed;
use crate::util::now_ms;
use indicatif::MultiProgress;
use log::{Level, LevelFilter, Log, Metadata, Record};
use passwords::without_passwords;
use rowtide_core::{Error, Fault, Result};
use std::io::{IsTerminal, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The progress bars. Every line is printed around them.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static LOGS_JSON: AtomicBool = AtomicBool::new(false);
static HUSHES_CAPTURE: AtomicBool = AtomicBool::new(false);

/// Sets up the logger, and has a panic on any thread end the process.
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

/// Applies `--verbose` and `--log-format`.
pub fn configure(verbose: bool, format: LogFormat) {
    log::set_max_level(if verbose { LevelFilter::Debug } else { LevelFilter::Info });
    LOGS_JSON.store(format == LogFormat::Json, Relaxed);
}

/// Drops the log lines of `rowtide-core`. They are about snapshots and targets, and `tail` has neither.
pub fn hush_capture() {
    HUSHES_CAPTURE.store(true, Relaxed);
}

/// Whether a person is watching standard error.
fn is_watched() -> bool {
    std::io::stderr().is_terminal() && !LOGS_JSON.load(Relaxed)
}

/// Keeps an error for the status.
pub fn remember(text: &str, quotes_rows: bool) {
    remember_error(&without_passwords(text), quotes_rows);
}

/// Says why the process ends, and returns its exit status.
pub fn report_failure(error: &Error) -> u8 {
    if error.fault == Fault::Closed {
        return 0;
    }
    print(Level::Error, &error.to_string(), false);
    if error.fault == Fault::Setup { 2 } else { 1 }
}

/// Reports the error, and ends the process at once.
pub fn exit_with(error: &Error) -> ! {
    std::process::exit(report_failure(error).into())
}

/// Writes a command's answer to standard output.
pub fn output(text: &str) -> Result<()> {
    std::io::stdout().write_all(text.as_bytes()).map_err(output_failed)
}

/// Replaces control characters. Names come from the source, and must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|character: char| character.is_control() && character != '\n', "\u{fffd}")
}

/// Formats a time in UTC. `format` is as for `strftime`.
pub fn time_as(format: &str, time_ms: u64) -> String {
    jiff::Timestamp::from_millisecond(time_ms as i64).unwrap_or_default().strftime(format).to_string()
}

pub fn timestamp(time_ms: u64) -> String {
    time_as("%F %T%.3fZ", time_ms)
}

fn print(level: Level, text: &str, with_time: bool) {
    let text = without_passwords(text);
    let time = now_ms();
    let name = if level == Level::Warn { "warning".into() } else { level.as_str().to_lowercase() };
    let line = match LOGS_JSON.load(Relaxed) {
        true => serde_json::json!({"time": time_as("%FT%T%.3fZ", time), "level": name, "message": text}).to_string(),
        false => {
            let time = with_time.then(|| timestamp(time) + " ");
            let name = (level <= Level::Warn).then(|| name + ": ");
            time.unwrap_or_default() + &name.unwrap_or_default() + &printable(&text)
        }
    };
    BARS.suspend(|| drop(std::io::stderr().write_all(format!("{line}\n").as_bytes())));
}

/// Prints rowtide's own log lines, and keeps its warnings for the status.
struct Logger;

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("rowtide")
            && !(HUSHES_CAPTURE.load(Relaxed) && metadata.target().starts_with("rowtide_core"))
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let text = record.args().to_string();
        if record.level() <= Level::Warn && record.target() != ADVICE {
            remember(&text, record.target() == QUOTES_ROWS);
        }
        print(record.level(), &text, !is_watched());
    }

    fn flush(&self) {}
}
