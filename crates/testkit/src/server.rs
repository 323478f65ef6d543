//! A private MySQL or MariaDB on loopback.

use crate::{Client, Daemon, eventually, free_port};
use provision::{Installation, Product};
use rowtide_mysql::{Connection, Host, Login, SslMode, TlsOptions};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, RwLock};

/// An account with only the rights that the README asks for.
const READER: &str = "SET sql_log_bin = 0; CREATE USER reader IDENTIFIED BY 'hunter2-secret';
    GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO reader";

/// A running server. It is killed, and its data removed, when dropped.
pub struct SqlServer {
    /// Which product it is.
    pub product: Product,
    /// Its port, which is also its server id.
    pub port: u16,
    /// Where its programs are.
    pub installation: Installation,
    folder: PathBuf,
    options: Vec<String>,
    daemon: Mutex<Option<Daemon>>,
    /// Held for writing by a test whose work would make other tests' syncs copy again.
    pub(crate) calm: RwLock<()>,
}

impl SqlServer {
    /// `options` come after ours, and so win.
    pub fn start(product: Product, options: &[&str]) -> Self {
        let installation = crate::install::product(&product);
        let folder = crate::process::new_folder();
        let options = options.iter().map(|option| (*option).to_owned()).collect();
        let server = Self {
            product,
            port: free_port(),
            installation,
            folder,
            options,
            daemon: Mutex::new(None),
            calm: RwLock::new(()),
        };
        provision::run(Command::new("cp").arg("-R").arg(server.template()).arg(server.data())).expect("a data folder");
        let _ = std::fs::remove_file(server.data().join("auto.cnf"));
        server.restart();
        server.client().run(READER);
        server
    }

    /// Whether it is MariaDB, and not MySQL.
    pub fn is_mariadb(&self) -> bool {
        self.product == Product::MariaDb
    }

    /// Its data folder.
    pub fn data(&self) -> PathBuf {
        self.folder.join("data")
    }

    fn command(&self, program: &str, data: &Path) -> Command {
        let mut command = Command::new(self.installation.program(program));
        command
            .arg("--no-defaults")
            .arg(format!("--basedir={}", self.installation.0.display()))
            .arg(format!("--datadir={}", data.display()));
        command
            .arg(format!("--tmpdir={}", self.folder.display()))
            .env("TZ", "UTC")
            .env("LD_LIBRARY_PATH", self.installation.library_path());
        command.args(if self.is_mariadb() {
            ["--innodb-log-file-size=32M"]
        } else {
            ["--character-set-server=utf8mb4"]
        });
        command
    }

    /// A data folder that was initialised once. Copying it saves seconds.
    fn template(&self) -> PathBuf {
        let folder = provision::cache().join("templates").join(self.product.to_string());
        let initialise = || {
            let mut command = self.command(if self.is_mariadb() { "mariadb-install-db" } else { "mysqld" }, &folder);
            command.args(match self.is_mariadb() {
                true => &["--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve"][..],
                false => &["--initialize-insecure", "--user=root", "--log-error-verbosity=1"],
            });
            let output = command.output().map_err(|error| error.to_string())?;
            output.status.success().then_some(()).ok_or_else(|| String::from_utf8_lossy(&output.stderr).into_owned())
        };
        provision::once(&folder, initialise)
            .unwrap_or_else(|error| panic!("cannot initialise {}: {error}", self.product));
        folder
    }

    /// Starts it on its old data, killing it first if it runs.
    pub fn restart(&self) {
        self.kill();
        let mut command = self.command(if self.is_mariadb() { "mariadbd" } else { "mysqld" }, &self.data());
        // `--user` means something only to root.
        command.args([
            "--user=root",
            "--bind-address=127.0.0.1",
            "--max-connections=1000",
            "--secure-file-priv=",
            "--log-bin=binlog",
        ]);
        command.args([
            "--sync-binlog=0",
            "--innodb-flush-log-at-trx-commit=2",
            "--innodb-doublewrite=0",
            "--performance-schema=OFF",
        ]);
        command.args([format!("--port={}", self.port), format!("--server-id={}", self.port)]);
        command.args([
            format!("--socket={}/socket", self.folder.display()),
            format!("--pid-file={}/pid", self.folder.display()),
        ]);
        command.args(match self.is_mariadb() {
            true => &["--binlog-format=ROW", "--character-set-server=utf8mb4", "--skip-name-resolve"][..],
            false => &["--mysqlx=OFF"],
        });
        *self.daemon.lock().expect("no panic") = Some(Daemon::spawn(command.args(&self.options), &self.folder));
        eventually(|| {
            let log = std::fs::read_to_string(self.folder.join("log")).unwrap_or_default();
            assert!(!log.contains("Aborting"), "{} does not start:\n{log}", self.product);
            self.connect().map_err(|error| format!("{error}\n{log}"))
        });
    }

    /// `kill -9`.
    pub fn kill(&self) {
        self.daemon.lock().expect("no panic").take().into_iter().for_each(Daemon::kill);
    }

    fn connect(&self) -> rowtide_core::Result<Connection> {
        let tls = TlsOptions { mode: SslMode::Disabled, ..TlsOptions::default() };
        Connection::open(
            &Host { name: "127.0.0.1".into(), port: self.port },
            &Login { user: "root".into(), password: String::new(), tls },
        )
    }

    /// As root, in a session with the server's own SQL mode.
    pub fn client(&self) -> Client {
        let mut client = Client(self.connect().unwrap_or_else(|error| panic!("{error}")));
        client.run("SET sql_mode = DEFAULT");
        client
    }

    /// One of MySQL's own programs, as root and with no TLS.
    pub fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(self.installation.program(name));
        command.args([
            "--no-defaults",
            "--user=root",
            "--host=127.0.0.1",
            "--ssl-mode=DISABLED",
            &format!("--port={}", self.port),
        ]);
        command
    }

    /// Where the log ends, as `--start-at` takes it.
    pub fn log_end(&self) -> String {
        let last = self.client().rows("SHOW BINARY LOGS").pop().expect("a log");
        format!("{}:{}", last.text(0), last.text(1))
    }
}

impl Drop for SqlServer {
    fn drop(&mut self) {
        self.kill();
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}
