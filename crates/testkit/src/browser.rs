//! Shows a page in a real browser: a Chromium on PATH, or else Firefox from the cache.

use crate::java::output_of;
use crate::process::{await_ready, is_root, new_folder};
use crate::{Daemon, eventually, free_port, http, install};
use provision::Program;
use serde_json::{Value, json};
use std::path::Path;
use std::process::Command;

/// The page's HTML, once its scripts have put `awaited` into it.
pub fn browse(url: &str, awaited: &str) -> String {
    let wait = |look: &dyn Fn() -> String| {
        eventually(|| match look() {
            page if page.contains(awaited) => Ok(page),
            page => Err(format!("no {awaited:?} in:\n{page}")),
        })
    };
    if let Some(chromium) = provision::chromium() {
        return wait(&|| in_chromium(&chromium, url));
    }
    let firefox = Firefox::start();
    webdriver("POST", &format!("{}/url", firefox.session), Some(json!({"url": url})));
    wait(&|| webdriver("GET", &format!("{}/source", firefox.session), None).as_str().expect("HTML").to_owned())
}

fn in_chromium(chromium: &Path, url: &str) -> String {
    let profile = tempfile::tempdir().expect("a temporary folder");
    let mut command = Command::new(chromium);
    command.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]);
    command.args(["--disable-background-networking", "--disable-component-update", "--disable-sync"]);
    command.args(["--virtual-time-budget=3000", "--dump-dom"]);
    // Its sandbox cannot run as root.
    command.args(is_root().then_some("--no-sandbox"));
    output_of(command.arg(format!("--user-data-dir={}", profile.path().display())).arg(url))
}

/// A headless Firefox behind geckodriver.
struct Firefox {
    /// The URL of its WebDriver session.
    session: String,
    _driver: Daemon,
}

impl Firefox {
    fn start() -> Self {
        let home = install::or_panic(Program::Firefox.install()).expect("it always comes from the cache");
        let application = home.join("bin/FirefoxApp");
        let folder = new_folder();
        let port = free_port();
        // The driver and the browser get a group, which is killed as one.
        let mut command = Command::new(install::program(Program::UtilLinux, "setsid"));
        // Only they get the cache's libraries.
        command.arg("env").arg(format!("LD_LIBRARY_PATH={}:{}/lib", application.display(), home.display()));
        command.arg(home.join("bin/geckodriver")).arg(format!("--port={port}"));
        command.arg("--binary").arg(application.join("firefox")).env("HOME", &folder).env("TMPDIR", &folder);
        let driver = Daemon::spawn(&command, &folder);
        await_ready(&folder, "Listening on", port);

        // With no DNS, it cannot call its makers.
        let options = json!({"args": ["-headless"], "prefs": {"network.dns.disabled": true}});
        let wanted = json!({"capabilities": {"alwaysMatch": {"moz:firefoxOptions": options}}});
        let sessions = format!("http://127.0.0.1:{port}/session");
        let created = webdriver("POST", &sessions, Some(wanted));
        Self { session: format!("{sessions}/{}", created["sessionId"].as_str().expect("a session")), _driver: driver }
    }
}

fn webdriver(method: &str, url: &str, body: Option<Value>) -> Value {
    let body = body.map(|body| body.to_string()).unwrap_or_default();
    let (status, text) = http(method, url, body.as_bytes()).expect("geckodriver answers");
    assert_eq!(status, 200, "{method} {url}: {text}");
    serde_json::from_str::<Value>(&text).expect("JSON")["value"].take()
}
