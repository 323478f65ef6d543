//! A private PostgreSQL on loopback, and a database in it for one test.

use crate::database::Load;
use crate::java::output_of;
use crate::process::{new_folder, unprivileged};
use crate::{Daemon, eventually, free_port, wait_until};
use provision::{Installation, Product};
use rowtide_net::{Host, Record, SslMode, TlsOptions};
use rowtide_postgres::{Connection, Login};
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

/// It owns the tests' tables and may replicate, but is no superuser.
const OWNER: &str = "CREATE ROLE owner LOGIN REPLICATION CREATEDB PASSWORD 'hunter2-secret'";
const ACCESS: &str = "host all,replication postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n";
const SETTINGS: &str = "listen_addresses=127.0.0.1 unix_socket_directories= wal_level=logical max_replication_slots=100 \
    max_wal_senders=100 max_connections=400 password_encryption=scram-sha-256 dynamic_shared_memory_type=mmap";

/// A running server. It is killed, and its data removed, when dropped.
pub struct PgServer {
    /// Its major version.
    pub version: u32,
    /// Its port.
    pub port: u16,
    installation: Installation,
    folder: PathBuf,
    settings: Vec<String>,
    daemon: Mutex<Option<Daemon>>,
}

/// A session whose errors panic.
pub struct PgClient(pub Connection);

/// A database on a test server. When this is dropped, so are its slots.
pub struct PgDatabase<'a> {
    /// The server that holds it.
    pub server: &'a PgServer,
    /// Its name.
    pub name: String,
}

impl PgServer {
    /// `settings`, like `fsync=off`, come after ours, and so win.
    pub fn start(version: u32, settings: &[&str]) -> Self {
        let server = Self::unstarted(version, settings);
        let options = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"];
        output_of(server.own_program("initdb").arg(server.data()).args(options));
        fs::write(server.data().join("pg_hba.conf"), ACCESS).expect("a data folder");
        server.restart();
        server.admin("postgres").run(OWNER);
        server
    }

    /// A standby that streams from this one, until `SELECT pg_promote()`.
    pub fn standby(&self) -> Self {
        let standby = Self::unstarted(self.version, &Vec::from_iter(self.settings.iter().map(String::as_str)));
        let source = format!("host=127.0.0.1 port={} user=postgres", self.port);
        output_of(
            standby
                .own_program("pg_basebackup")
                .args(["-R", "-N", "-c", "fast", "-d", &source, "-D"])
                .arg(standby.data()),
        );
        standby.restart();
        standby
    }

    fn unstarted(version: u32, settings: &[&str]) -> Self {
        Self {
            version,
            port: free_port(),
            installation: crate::install::product(&Product::Postgres(version)),
            folder: new_folder(),
            settings: settings.iter().map(|setting| (*setting).to_owned()).collect(),
            daemon: Mutex::new(None),
        }
    }

    /// Its data folder.
    pub fn data(&self) -> PathBuf {
        self.folder.join("data")
    }

    /// What it has logged.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join("log")).unwrap_or_default()).into_owned()
    }

    fn own_program(&self, name: &str) -> Command {
        unprivileged(&self.installation.program(name), &self.folder)
    }

    /// Starts it on its old data, crashing it first if it runs.
    pub fn restart(&self) {
        self.kill();
        let mut command = self.own_program("postgres");
        command.arg("-D").arg(self.data()).args(["-p", &self.port.to_string()]);
        command.args(
            SETTINGS
                .split_whitespace()
                .chain(self.settings.iter().map(String::as_str))
                .flat_map(|setting| ["-c", setting]),
        );
        *self.daemon.lock().expect("no panic") = Some(Daemon::spawn(&command, &self.folder));
        eventually(|| self.connect("postgres", "postgres").map_err(|error| format!("{error}\n{}", self.log())));
    }

    /// A crash: each process exits at once, and writes nothing more.
    pub fn kill(&self) {
        self.stop_with("QUIT");
    }

    /// A fast shutdown. It waits until each slot's reader has confirmed all, or has gone.
    pub fn shut_down(&self) {
        self.stop_with("INT");
    }

    fn stop_with(&self, signal: &str) {
        if let Some(mut daemon) = self.daemon.lock().expect("no panic").take() {
            daemon.signal(signal);
            wait_until("the server exits", || !self.data().join("postmaster.pid").exists());
            daemon.kill();
        }
    }

    fn connect(&self, user: &str, database: &str) -> rowtide_core::Result<PgClient> {
        let tls = TlsOptions { mode: SslMode::Disabled, ..TlsOptions::default() };
        let login = Login { user: user.into(), password: "hunter2-secret".into(), database: database.into(), tls };
        let mut connection = Connection::open(&Host { name: "127.0.0.1".into(), port: self.port }, &login)?;
        connection.execute("SET search_path = public").map(|()| PgClient(connection))
    }

    /// A superuser's session in that database.
    pub fn admin(&self, database: &str) -> PgClient {
        self.connect("postgres", database).unwrap_or_else(|error| panic!("{error}"))
    }

    /// An empty database, whose defaults would spoil the text of many values.
    pub fn database(&self) -> PgDatabase<'_> {
        let database = self.database_with("");
        let defaults = [
            "DateStyle = 'German'",
            "TimeZone = 'Asia/Kathmandu'",
            "IntervalStyle = sql_standard",
            "extra_float_digits = -3",
            "bytea_output = escape",
        ];
        self.admin("postgres")
            .run(defaults.map(|default| format!("ALTER DATABASE {} SET {default}", database.name)).join(";"));
        database
    }

    /// An empty database, made with these options of `CREATE DATABASE`.
    pub fn database_with(&self, options: &str) -> PgDatabase<'_> {
        let name = format!("db{:08x}", fastrand::u32(..));
        self.admin("postgres").run(format!("CREATE DATABASE {name} OWNER owner TEMPLATE template0 {options}"));
        PgDatabase { server: self, name }
    }
}

impl Drop for PgServer {
    fn drop(&mut self) {
        self.kill();
        let _ = fs::remove_dir_all(&self.folder);
    }
}

impl PgClient {
    /// Runs statements, and returns their rows.
    pub fn rows(&mut self, sql: impl AsRef<[u8]>) -> Vec<Record> {
        let sql = sql.as_ref();
        self.0.query(sql).unwrap_or_else(|error| panic!("{error}\nin: {:.3000}", String::from_utf8_lossy(sql)))
    }

    /// Runs statements. Unless they say otherwise, they are one transaction.
    pub fn run(&mut self, sql: impl AsRef<[u8]>) {
        self.rows(sql);
    }

    /// The first value that a query returns, or an empty text.
    pub fn value(&mut self, sql: &str) -> String {
        self.rows(sql).first().map(|record| record.text(0)).unwrap_or_default()
    }
}

impl PgDatabase<'_> {
    /// A new session in this database, as its owner.
    pub fn client(&self) -> PgClient {
        self.try_client().unwrap_or_else(|error| panic!("{error}"))
    }

    /// The same, for a server that may be down.
    pub fn try_client(&self) -> Result<PgClient, String> {
        self.server.connect("owner", &self.name).map_err(|error| error.cause)
    }

    /// A superuser's session in this database.
    pub fn admin(&self) -> PgClient {
        self.server.admin(&self.name)
    }

    /// Runs a script with psql, so that each statement commits by itself.
    pub fn run(&self, script: impl AsRef<[u8]>) {
        let file = tempfile::NamedTempFile::new().expect("a temporary file");
        fs::write(&file, script).expect("a temporary file");
        output_of(self.tool("psql").args(["-X", "-q", "-v", "ON_ERROR_STOP=1", "-f"]).arg(file.path()));
    }

    /// The first value that a query returns, in a new session.
    pub fn value(&self, sql: &str) -> String {
        self.client().value(sql)
    }

    /// One of PostgreSQL's own programs, as the owner and with no TLS.
    pub fn tool(&self, name: &str) -> Command {
        let mut command = Command::new(self.server.installation.program(name));
        command.envs([
            ("PGHOST", "127.0.0.1"),
            ("PGUSER", "owner"),
            ("PGPASSWORD", "hunter2-secret"),
            ("PGSSLMODE", "disable"),
        ]);
        command.envs([
            ("PGDATABASE", self.name.as_str()),
            ("PGPORT", &self.server.port.to_string()),
            ("PGCLIENTENCODING", "UTF8"),
        ]);
        command
    }

    /// For its owner.
    pub fn url(&self) -> String {
        self.url_at(&format!("127.0.0.1:{}", self.server.port))
    }

    /// The same as `url`, at other hosts, such as a proxy.
    pub fn url_at(&self, hosts: &str) -> String {
        format!("postgres://owner:hunter2-secret@{hosts}/{}", self.name)
    }

    /// The names of its slots.
    pub fn slots(&self) -> Vec<String> {
        let rows = self.admin().rows("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()");
        rows.iter().map(|row| row.text(0)).collect()
    }

    /// Has `writers` sessions run what `next` makes up until the load is dropped. Statements may fail.
    pub fn load(&self, writers: u64, next: impl Fn(&mut fastrand::Rng) -> String + Send + Sync + 'static) -> Load {
        let session = || {
            let mut client = self.client();
            move |statement: &str| client.0.execute(statement).is_ok()
        };
        Load::start(std::iter::repeat_with(session).take(writers as usize), next)
    }
}

impl Drop for PgDatabase<'_> {
    /// A server has room for only so many slots.
    fn drop(&mut self) {
        let free = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database() AND NOT active";
        let _ = self.server.connect("postgres", &self.name).map(|mut client| client.0.execute(free));
    }
}
