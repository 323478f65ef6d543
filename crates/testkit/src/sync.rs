//! Runs the rowtide binary.

use crate::eventually;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use tempfile::NamedTempFile;

const LAST_LINES: usize = 15;
/// How the log line of a mend begins.
const AUDIT_FINDING: &str = "the audit has found";

/// A command line, with the folder in which it runs.
#[derive(Clone)]
pub struct Rowtide {
    program: PathBuf,
    folder: PathBuf,
    verb: Vec<String>,
    arguments: Vec<OsString>,
    variables: Vec<(String, String)>,
    input: Option<PathBuf>,
    expects_mends: bool,
}

impl Rowtide {
    /// `rowtide sync`, with no flags yet.
    pub fn new(program: impl Into<PathBuf>, folder: &Path) -> Self {
        Self {
            program: program.into(),
            folder: folder.to_owned(),
            verb: vec!["sync".into()],
            arguments: Vec::new(),
            variables: Vec::new(),
            input: None,
            expects_mends: false,
        }
    }

    /// Adds `--from` and `--to`.
    pub fn between(&self, from: &str, to: &str) -> Self {
        self.with(&["--from", from, "--to", to])
    }

    /// Adds these arguments.
    pub fn with(&self, arguments: &[&str]) -> Self {
        Self {
            arguments: self.arguments.iter().cloned().chain(arguments.iter().map(OsString::from)).collect(),
            ..self.clone()
        }
    }

    /// The same flags behind another command than `sync`.
    pub fn verb(&self, words: &[&str]) -> Self {
        Self { verb: words.iter().map(|word| (*word).to_owned()).collect(), ..self.clone() }
    }

    /// Sets an environment variable.
    pub fn with_variable(&self, name: &str, value: &str) -> Self {
        Self { variables: [&self.variables[..], &[(name.into(), value.into())]].concat(), ..self.clone() }
    }

    /// Takes standard input from this file.
    pub fn reading(&self, input: &Path) -> Self {
        Self { input: Some(input.to_owned()), ..self.clone() }
    }

    /// Lets the audit mend rows. Otherwise a mend fails the test, as it may hide a fault of ours.
    pub fn expecting_mends(&self) -> Self {
        Self { expects_mends: true, ..self.clone() }
    }

    /// The command, for a caller that runs it in its own way.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.verb).args(&self.arguments).current_dir(&self.folder).envs(self.variables.clone());
        command.stdin(self.input.as_ref().map_or(Stdio::null(), |path| File::open(path).expect("the input").into()));
        command
    }

    /// Starts it, and keeps its output and its log.
    pub fn spawn(&self) -> Running {
        let output = NamedTempFile::new_in(&self.folder).expect("an output file");
        let mut running = self.spawn_into(output.reopen().expect("an output file").into());
        running.output = Some(output);
        running
    }

    /// Starts it, with its standard output going to `output`.
    pub fn spawn_into(&self, output: Stdio) -> Running {
        let log = NamedTempFile::new_in(&self.folder).expect("a log file");
        let child =
            self.command().stdout(output).stderr(log.reopen().expect("a log file")).spawn().expect("rowtide runs");
        Running { child: Mutex::new(child), log, output: None, expects_mends: self.expects_mends }
    }

    /// Runs it to its end, whatever its exit status.
    pub fn run(&self) -> Finished {
        self.spawn().wait()
    }

    /// Starts it with `--once`.
    pub fn spawn_once(&self) -> Running {
        self.with(&["--once"]).spawn()
    }

    /// Runs with `--once`, which must succeed.
    pub fn once(&self) -> Finished {
        self.spawn_once().wait().ok()
    }
}

/// Killed when dropped.
pub struct Running {
    child: Mutex<Child>,
    log: NamedTempFile,
    output: Option<NamedTempFile>,
    expects_mends: bool,
}

impl Running {
    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.lock().expect("no panic").id()
    }

    /// Its standard output, if that is a pipe.
    pub fn take_output(&self) -> std::process::ChildStdout {
        self.child.lock().expect("no panic").stdout.take().expect("a piped output")
    }

    /// What it has written to standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).expect("the log")).into_owned()
    }

    /// What it has written to standard output so far.
    pub fn output(&self) -> String {
        self.output.as_ref().map(|file| fs::read_to_string(file).expect("UTF-8 output")).unwrap_or_default()
    }

    /// The most memory that it has held so far.
    pub fn peak_mb(&self) -> f64 {
        crate::memory_mb(self.id(), "VmHWM").expect("it runs")
    }

    /// `None` while it runs, and -1 if a signal has ended it.
    pub fn exit_code(&self) -> Option<i32> {
        let status = self.child.lock().expect("no panic").try_wait().expect("a child");
        status.map(|status| status.code().unwrap_or(-1))
    }

    /// Its log. Panics if it has ended.
    pub fn log_while_alive(&self) -> String {
        let code = self.exit_code();
        let log = self.log();
        assert_eq!(code, None, "rowtide has ended:\n{log}");
        log
    }

    /// Waits until its log has this text.
    pub fn await_log(&self, text: &str) {
        self.await_log_times(text, 1);
    }

    /// Waits until its log has this text at least this often.
    pub fn await_log_times(&self, text: &str, times: usize) {
        eventually(|| match self.log().matches(text).count() >= times {
            true => Ok(()),
            false => Err(format!("not {times} times {text:?} in:\n{}", self.log_while_alive())),
        });
    }

    /// Sends a signal, such as `STOP`.
    pub fn signal(&self, name: &str) {
        provision::run(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.id())])).expect("a signal");
    }

    /// SIGINT, which must end it with status 0.
    pub fn stop(self) -> Finished {
        self.signal("INT");
        self.wait().ok()
    }

    /// `kill -9`. Returns its log.
    pub fn kill(self) -> String {
        self.log_while_alive();
        let mut child = self.child.lock().expect("no panic");
        let _ = child.kill().and_then(|()| child.wait());
        self.log()
    }

    /// For a run that may take longer than tests usually wait.
    pub fn wait_for(self, patience: std::time::Duration) -> Finished {
        let started = std::time::Instant::now();
        while self.exit_code().is_none() && started.elapsed() < patience {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        self.wait()
    }

    /// Waits until it ends.
    pub fn wait(self) -> Finished {
        let code = eventually(|| self.exit_code().ok_or_else(|| format!("rowtide has not ended:\n{}", self.log())));
        Finished { code, log: self.log(), output: self.output() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Ok(child) = self.child.get_mut() {
            // A test that waits on one process often fails because of another.
            if std::thread::panicking() {
                let log = fs::read_to_string(&self.log).unwrap_or_default();
                let last: Vec<_> = log.lines().rev().take(LAST_LINES).collect();
                eprintln!("process {}, which ended with {:?}, said last:", child.id(), child.try_wait().ok().flatten());
                last.iter().rev().for_each(|line| eprintln!("  {line}"));
            }
            let _ = child.kill().and_then(|()| child.wait());
        }
        if !self.expects_mends && !std::thread::panicking() {
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            assert!(!log.contains(AUDIT_FINDING), "the audit has had to mend rows:\n{log}");
        }
    }
}

/// A run of rowtide that has ended.
pub struct Finished {
    /// Its exit status, or -1 if a signal has ended it.
    pub code: i32,
    /// Its standard error.
    pub log: String,
    /// Its standard output.
    pub output: String,
}

impl Finished {
    /// Checks that it has succeeded.
    pub fn ok(self) -> Self {
        self.expect(0, &[])
    }

    /// Checks the exit status, that the log says all of `texts`, and that it holds no password.
    #[track_caller]
    pub fn expect(self, code: i32, texts: &[&str]) -> Self {
        assert_eq!(self.code, code, "{}", self.log);
        assert!(!self.log.contains("hunter2") && !self.log.contains("panicked"), "{}", self.log);
        for text in texts {
            assert!(self.log.contains(text), "no {text:?} in:\n{}", self.log);
        }
        self
    }
}
