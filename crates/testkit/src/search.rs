//! OpenSearch or Elasticsearch on loopback. Elasticsearch takes only TLS, and the users `reader`, who may do
//! anything, and `owner` and `guest`, who may write and read the targets' indices.

use crate::java::output_of;
use crate::process::{await_ready, new_folder, unprivileged};
use crate::{Daemon, eventually, free_port, install, make_certificates};
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use provision::{Program, Tool};
use rowtide_mysql::TlsOptions;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{LazyLock, Mutex, RwLock};

/// Its JDK is new enough for Elasticsearch too.
const JDK: Tool = Tool::OpenSearch("3.5.0");
const LOGIN: &str = "reader:hunter2-secret";

pub type Fields = HashMap<String, Box<RawValue>>;

/// The status and the body of the answer.
pub fn http(method: &str, url: &str, body: &[u8]) -> Result<(u16, String), String> {
    static AGENT: LazyLock<ureq::Agent> = LazyLock::new(|| {
        let tls = ureq::tls::TlsConfig::builder()
            .unversioned_rustls_crypto_provider(TlsOptions::provider())
            .disable_verification(true);
        ureq::Agent::config_builder().http_status_as_error(false).proxy(None).tls_config(tls.build()).build().into()
    });
    let request = ureq::http::Request::builder().method(method).uri(url).header("content-type", "application/json");
    let answer = AGENT.run(request.body(body).expect("a request")).and_then(|mut answer| {
        Ok((answer.status().as_u16(), answer.body_mut().with_config().limit(u64::MAX).read_to_string()?))
    });
    answer.map_err(|error| error.to_string())
}

/// A running search server. It is killed when dropped.
pub struct Search {
    /// Which product and version it is.
    pub tool: Tool,
    /// Its HTTP port.
    pub port: u16,
    /// Holds its data, its log and its configuration.
    pub folder: PathBuf,
    daemon: Mutex<Option<Daemon>>,
    /// Held for writing by a test that kills it.
    pub calm: RwLock<()>,
}

impl Search {
    /// Starts it, and waits until it takes requests.
    pub fn start(tool: Tool) -> Self {
        Self::with_heap(tool, 1)
    }

    /// The same, with this many gigabytes.
    pub fn with_heap(tool: Tool, heap: u32) -> Self {
        let search =
            Self { tool, port: free_port(), folder: new_folder(), daemon: Mutex::new(None), calm: RwLock::new(()) };
        search.configure(heap);
        search.restart();
        search
    }

    /// Whether it asks for TLS and a password.
    pub fn is_secure(&self) -> bool {
        matches!(self.tool, Tool::Elasticsearch(_))
    }

    fn home(&self) -> PathBuf {
        let installed = install::tool(self.tool);
        match self.tool {
            Tool::Elasticsearch(version) => installed.join(format!("lib/elasticsearch-{version}")),
            _ => installed.join("libexec/opensearch"),
        }
    }

    fn jdk(&self) -> PathBuf {
        match self.tool {
            // These need the security manager, which the newest JDKs lack.
            Tool::Elasticsearch("7.17.29") | Tool::OpenSearch("2.19.1") => install::or_panic(Program::java_home()),
            _ => install::tool(JDK).join("lib/jvm"),
        }
    }

    fn configure(&self, heap: u32) {
        let home = self.home();
        let config = self.folder.join("config");
        let folder = self.folder.display();
        ["plugins", "extensions", "logs"]
            .iter()
            .for_each(|name| fs::create_dir_all(home.join(name)).expect("a folder"));
        fs::create_dir(self.folder.join("tmp")).expect("a folder");
        output_of(Command::new("cp").arg("-RL").arg(home.join("config")).arg(&config));
        let write = |name: &str, text: String| fs::write(config.join(name), text).expect("a file in its folder");
        let agent = Some(home.join("agent/opensearch-agent.jar")).filter(|jar| jar.exists());
        let agent =
            agent.map(|jar| format!("-javaagent:{}\n--add-opens=java.base/java.nio=ALL-UNNAMED\n", jar.display()));
        write(
            "jvm.options",
            format!(
                "-Xms{heap}g\n-Xmx{heap}g\n-XX:+UseParallelGC\n-Djava.io.tmpdir={folder}/tmp\n{}",
                agent.unwrap_or_default()
            ),
        );
        let settings = format!(
            "discovery.type: single-node\nnetwork.host: 127.0.0.1\nhttp.port: {}\ntransport.port: {}\npath.data: {folder}/data\n\
             path.logs: {folder}/logs\ncluster.routing.allocation.disk.threshold_enabled: false\ncluster.max_shards_per_node: 10000\n",
            self.port,
            free_port()
        );
        if !self.is_secure() {
            return write("opensearch.yml", settings);
        }
        make_certificates(&config);
        write("users", format!("{LOGIN}\nowner:hunter2-secret\nguest:hunter2-secret\n"));
        write("users_roles", "superuser:reader\nall:owner\nread:guest\n".into());
        write(
            "roles.yml",
            ["all", "read"]
                .map(|right| format!("{right}:\n  indices: [{{names: ['n*'], privileges: [{right}]}}]\n"))
                .concat(),
        );
        let security =
            ["enabled: true", "http.ssl.enabled: true", "http.ssl.key: server.key", "http.ssl.certificate: server.pem"];
        write("elasticsearch.yml", security.iter().fold(settings, |text, line| text + "xpack.security." + line + "\n"));
    }

    /// `kill -9`, if it runs, and a start on its old data.
    pub fn restart(&self) {
        self.kill();
        let (name, prefix) = if self.is_secure() { ("elasticsearch", "ES") } else { ("opensearch", "OPENSEARCH") };
        let mut command = unprivileged(&self.home().join("bin").join(name), &self.folder);
        let places =
            [("JAVA_HOME", self.jdk()), ("PATH_CONF", self.folder.join("config")), ("TMPDIR", self.folder.join("tmp"))];
        command.envs(places.map(|(variable, path)| (format!("{prefix}_{variable}"), path)));
        let _ = fs::remove_file(self.folder.join("log"));
        *self.daemon.lock().expect("no panic") = Some(Daemon::spawn(&command, &self.folder));
        await_ready(&self.folder, "] started", self.port);
        eventually(|| self.try_ask("GET", "_cluster/health?wait_for_status=yellow", &Value::Null));
    }

    /// `kill -9`.
    pub fn kill(&self) {
        self.daemon.lock().expect("no panic").take().into_iter().for_each(Daemon::kill);
    }

    /// What `--to` takes for indices with this prefix.
    pub fn url(&self, prefix: &str) -> String {
        match self.is_secure() {
            true => format!(
                "elasticsearch://{LOGIN}@localhost:{}?prefix={prefix}&ssl-ca={}/config/ca.pem",
                self.port,
                self.folder.display()
            ),
            false => format!("elasticsearch://127.0.0.1:{}?prefix={prefix}", self.port),
        }
    }

    /// The HTTP URL of a path, with the login if one is needed.
    pub fn address(&self, path: &str) -> String {
        format!(
            "{}127.0.0.1:{}/{path}",
            if self.is_secure() { format!("https://{LOGIN}@") } else { "http://".into() },
            self.port
        )
    }

    fn try_ask(&self, method: &str, path: &str, body: &Value) -> Result<String, String> {
        let (status, text) = http(
            method,
            &self.address(path),
            if body.is_null() { String::new() } else { body.to_string() }.as_bytes(),
        )?;
        if status < 300 { Ok(text) } else { Err(format!("{method} {path}: {text}")) }
    }

    /// Sends a request that must succeed, and returns the answer. `Null` stands for no body.
    pub fn ask(&self, method: &str, path: &str, body: &Value) -> Value {
        serde_json::from_str(&self.try_ask(method, path, body).unwrap_or_else(|error| panic!("{error}"))).expect("JSON")
    }

    /// All that a search under this name shows, with every value as the server has stored it.
    pub fn documents(&self, alias: &str) -> Result<Vec<Fields>, String> {
        let members = |json: &str| serde_json::from_str::<Fields>(json).expect("an object");
        let alias: String = alias
            .to_lowercase()
            .replace(|character| r#"\/*?"<>| ,#:"#.contains(character), "_")
            .bytes()
            .map(|byte| format!("%{byte:02x}"))
            .collect();
        self.try_ask("POST", &format!("{alias}/_refresh"), &Value::Null)?;
        let mut page =
            self.try_ask("POST", &format!("{alias}/_search?scroll=20s"), &json!({"size": 10_000, "sort": ["_doc"]}))?;
        let mut documents = Vec::new();
        loop {
            let answer = members(&page);
            let hits: Vec<Fields> = serde_json::from_str(members(answer["hits"].get())["hits"].get()).expect("hits");
            documents.extend(hits.iter().map(|hit| members(hit["_source"].get())));
            let scroll: Value =
                serde_json::from_str(answer.get("_scroll_id").ok_or("no shard answers")?.get()).expect("an id");
            if hits.len() < 10_000 {
                let _ = self.try_ask("DELETE", "_search/scroll", &json!({"scroll_id": scroll}));
                return Ok(documents);
            }
            page = self.try_ask("POST", "_search/scroll", &json!({"scroll": "20s", "scroll_id": scroll}))?;
        }
    }

    /// A field's value as bytes: the digits of a number, the text of a string, or if `is_binary`, what that encodes.
    pub fn value_of(json: &RawValue, is_binary: bool) -> Option<Vec<u8>> {
        match serde_json::from_str::<Option<String>>(json.get()) {
            Ok(text) if is_binary => text.map(|text| BASE64.decode(text).expect("base64")),
            Ok(text) => text.map(String::into_bytes),
            Err(_) => Some(json.get().into()),
        }
    }
}

impl Drop for Search {
    fn drop(&mut self) {
        self.kill();
        let _ = fs::remove_dir_all(&self.folder);
    }
}
