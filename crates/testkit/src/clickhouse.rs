//! ClickHouse on loopback, with only its HTTP port.

use crate::compare::NamedRow;
use crate::process::new_folder;
use crate::{Daemon, eventually, free_port, http, install};
use provision::Tool;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, RwLock};

/// No registry has a recent server. This build listens when it is told to, for as long as the call lasts.
const SERVE: &str = "import os, sys; from chdb import _chdb; os.chdir(sys.argv[1])
query = 'SYSTEM START LISTEN HTTP; SELECT sleep(1) FROM system.numbers SETTINGS max_block_size = 1 FORMAT Null'
sys.exit(_chdb.query(query, 'TabSeparated', path='data').error_message())";
/// The user `rowtide` has a profile that would bend values, were it not overridden.
const USERS: &str = "<clickhouse><profiles><default/><odd><session_timezone>Asia/Kathmandu</session_timezone>
    <date_time_output_format>iso</date_time_output_format><async_insert>1</async_insert>
    <wait_for_async_insert>0</wait_for_async_insert><precise_float_parsing>0</precise_float_parsing>
    <data_type_default_nullable>1</data_type_default_nullable><read_overflow_mode>break</read_overflow_mode></odd>
    <limited><max_rows_to_read>5000</max_rows_to_read><read_overflow_mode>break</read_overflow_mode></limited></profiles><users>
    <default><password/></default>
    <rowtide><password>hunter2-secret</password><profile>odd</profile></rowtide>
    <limited><password/><profile>limited</profile></limited>
    <reader><password/><grants><query>GRANT SELECT ON *.*</query></grants></reader>
    </users></clickhouse>";

/// A running server. It is killed when dropped.
pub struct ClickHouse {
    /// Its HTTP port.
    pub port: u16,
    folder: PathBuf,
    daemon: Mutex<Option<Daemon>>,
    /// Held for writing by a test that kills it.
    pub calm: RwLock<()>,
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('\\', "\\\\").replace('`', "\\`"))
}

impl ClickHouse {
    /// Starts it, and waits until it takes queries.
    pub fn start() -> Self {
        let server = Self { port: free_port(), folder: new_folder(), daemon: Mutex::new(None), calm: RwLock::new(()) };
        let config = format!(
            "<clickhouse><listen_host>127.0.0.1</listen_host><http_port>{}</http_port>
            <send_crash_reports><enabled>false</enabled></send_crash_reports>
            <users_config>{}/users.xml</users_config></clickhouse>",
            server.port,
            server.folder.display()
        );
        for (name, text) in [("config.xml", config.as_str()), ("users.xml", USERS)] {
            std::fs::write(server.folder.join(name), text).expect("a file in its folder");
        }
        server.restart();
        server
    }

    /// Starts it on its old data, after `kill -9` if it runs.
    pub fn restart(&self) {
        self.kill();
        let mut command = Command::new(install::tool(Tool::ClickHouse).join("bin/python"));
        command.args(["-c", SERVE]).arg(&self.folder);
        *self.daemon.lock().expect("no panic") = Some(Daemon::spawn(&command, &self.folder));
        let log = || std::fs::read_to_string(self.folder.join("log")).unwrap_or_default();
        eventually(|| self.try_query("SELECT 1").map_err(|error| error + &log()));
    }

    /// `kill -9`.
    pub fn kill(&self) {
        self.daemon.lock().expect("no panic").take().into_iter().for_each(Daemon::kill);
    }

    /// What `--to` takes for this database.
    pub fn url(&self, database: &str) -> String {
        format!("clickhouse://rowtide:hunter2-secret@127.0.0.1:{}/{database}", self.port)
    }

    /// The answer, with tabs between its values.
    pub fn try_query(&self, sql: impl AsRef<[u8]>) -> Result<String, String> {
        match http("POST", &format!("http://127.0.0.1:{}/?wait_end_of_query=1", self.port), sql.as_ref())? {
            (200, answer) => Ok(answer),
            (_, refusal) => Err(refusal),
        }
    }

    /// The same, without the last line break.
    pub fn query(&self, sql: &str) -> String {
        self.try_query(sql).unwrap_or_else(|refusal| panic!("{sql}: {refusal}")).trim_end_matches('\n').into()
    }

    /// The names of the view's columns, and each row's values that are not NULL. The server prints them.
    pub fn rows(&self, database: &str, view: &str) -> Result<(Vec<String>, Vec<NamedRow>), String> {
        let view = format!("{database}.{}", quoted(view));
        let described = self.try_query(format!("DESCRIBE {view} FORMAT JSONCompactEachRow"))?;
        let columns =
            Vec::from_iter(described.lines().filter_map(|line| serde_json::from_str::<Vec<String>>(line).ok()));
        let printed = |column: &Vec<String>| match (quoted(&column[0]), &column[1]) {
            (name, kind) if let Some((_, scale)) = kind.split_once(", ").filter(|_| kind.contains("Decimal")) => {
                format!("hex(toDecimalString({name}, {}))", scale.trim_end_matches(')'))
            }
            (name, kind) if kind.contains("Float32") => format!("hex(toString(toFloat64({name})))"),
            (name, _) => format!("hex(toString({name}))"),
        };
        let select = format!("SELECT {} FROM {view}", Vec::from_iter(columns.iter().map(printed)).join(", "));
        let names = Vec::from_iter(columns.iter().map(|column| column[0].clone()));
        let value = |(name, digits): (&String, &str)| Some((name.clone(), hex::decode(digits).ok()?));
        let row = |line: &str| names.iter().zip(line.split('\t')).filter_map(value).collect();
        let rows = self.try_query(select)?.lines().map(row).collect();
        Ok((names, rows))
    }
}

impl Drop for ClickHouse {
    fn drop(&mut self) {
        self.kill();
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}
