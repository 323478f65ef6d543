//! Servers that cannot outlive us.

use crate::install;
use crate::java::output_of;
use provision::Program;
use std::fs::File;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// Runs the server, and kills it, with its group if it has one, when its own input ends. That happens however we die.
/// It then removes the server's folder, unless it has read `keep`. Any other line names a signal for the server.
const KEEPER: &str = r#"folder=$1; shift; "$@" </dev/null & server=$!
signal() { kill -$1 -$server 2>/dev/null || kill -$1 $server; }
while read -r line && [ "$line" != keep ]; do signal $line; done
signal 9; wait $server; [ "$line" = keep ] || rm -rf "$folder""#;

/// A server's process. When this is dropped, it is killed and its folder is removed.
pub struct Daemon(Child);

impl Daemon {
    /// The server's output goes to `log` in `folder`.
    pub fn spawn(server: &Command, folder: &Path) -> Self {
        let log = File::options().create(true).append(true).open(folder.join("log")).expect("a log file");
        let mut keeper = Command::new("sh");
        keeper.args(["-c", KEEPER, "keeper"]).arg(folder).arg(server.get_program()).args(server.get_args());
        keeper.envs(server.get_envs().filter_map(|(name, value)| Some((name, value?))));
        // In a group of its own, Ctrl-C does not end the keeper before its server.
        keeper.process_group(0).stdin(Stdio::piped()).stdout(log.try_clone().expect("a log file")).stderr(log);
        Self(keeper.spawn().expect("sh runs"))
    }

    /// `kill -9`, which leaves the folder as it is.
    pub fn kill(mut self) {
        self.tell("keep");
    }

    /// Sends the server a signal, such as `STOP`.
    pub fn signal(&mut self, name: &str) {
        self.tell(name);
    }

    fn tell(&mut self, line: &str) {
        let _ = self.0.stdin.as_mut().map(|input| writeln!(input, "{line}"));
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

pub fn new_folder() -> PathBuf {
    tempfile::Builder::new().prefix("rowtide-").tempdir().expect("a temporary folder").keep()
}

/// Waits until the server that logs to this folder has said `ready`, and listens.
pub fn await_ready(folder: &Path, ready: &str, port: u16) {
    crate::eventually(|| {
        let log = std::fs::read_to_string(folder.join("log")).unwrap_or_default();
        match log.contains(ready) && TcpStream::connect(("127.0.0.1", port)).is_ok() {
            true => Ok(()),
            false => Err(log[log.floor_char_boundary(log.len().saturating_sub(3000))..].to_owned()),
        }
    });
}

/// Below the ports that the system gives to outgoing connections, so that none of those takes it meanwhile.
pub fn free_port() -> u16 {
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    std::iter::repeat_with(|| fastrand::u16(12_000..32_000)).find(is_free).expect("a free port")
}

/// It reads `/proc`, and so needs Linux. `VmHWM` is the peak, and `VmRSS` the present.
pub fn memory_mb(process: u32, figure: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    Some(status.split_once(&format!("{figure}:"))?.1.split_whitespace().next()?.parse::<f64>().ok()? * 1024.0 / 1e6)
}

pub fn is_root() -> bool {
    Path::new("/proc/self").metadata().is_ok_and(|process| std::os::unix::fs::MetadataExt::uid(&process) == 0)
}

/// For a server that refuses to run as root, and has several processes. They get a group, which is killed as one.
pub fn unprivileged(program: &Path, folder: &Path) -> Command {
    let mut command = Command::new(install::program(Program::UtilLinux, "setsid"));
    // The capability lets it read a cache in root's home.
    if is_root() {
        output_of(Command::new("chown").args(["-R", "65534:65534"]).arg(folder));
        command.arg(install::program(Program::UtilLinux, "setpriv"));
        command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
        command.args([
            "--inh-caps=+dac_read_search",
            "--ambient-caps=+dac_read_search",
            "--securebits=+no_setuid_fixup",
        ]);
    }
    command.arg(program);
    command
}
