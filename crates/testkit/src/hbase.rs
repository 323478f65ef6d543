//! A standalone HBase and its Thrift2 gateway on loopback.

#[allow(dead_code, reason = "this uses only part of it")]
#[path = "../../rowtide/src/connectors/hbase/thrift.rs"]
mod thrift;

use crate::java::{java, output_of};
use crate::process::{await_ready, new_folder};
use crate::{Daemon, free_port};
use provision::Tool;
use rowtide_mysql::Host;
use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, RwLock};
use thrift::{Gateway, Value, bytes};

const OPENED: [&str; 7] =
    ["java.nio", "sun.nio.ch", "java.lang", "java.lang.reflect", "java.util", "jdk.internal.ref", "jdk.internal.misc"];
const LOGGING: &str = "log4j.rootLogger=INFO,c\nlog4j.appender.c=org.apache.log4j.ConsoleAppender\nlog4j.appender.c.target=System.err\nlog4j.appender.c.layout=org.apache.log4j.SimpleLayout";

/// A running HBase. It is killed when dropped.
pub struct HBase {
    /// The gateway's port.
    pub port: u16,
    folder: PathBuf,
    gateway: Mutex<Option<Daemon>>,
    master: Option<Daemon>,
    /// Held for writing by a test that kills the gateway.
    pub calm: RwLock<()>,
}

impl HBase {
    /// Starts HBase and its gateway, and waits until both are ready.
    pub fn start() -> Self {
        let folder = new_folder();
        let [port, keeper, master, region] = [(); 4].map(|()| free_port());
        let settings = format!(
            "rootdir=file://{0}/data tmp.dir={0}/tmp unsafe.stream.capability.enforce=false zookeeper.quorum=127.0.0.1
            zookeeper.property.clientPort={keeper} master.hostname=localhost master.ipc.address=127.0.0.1 master.port={master}
            unsafe.regionserver.hostname=localhost regionserver.ipc.address=127.0.0.1 regionserver.port={region}
            regionserver.thrift.ipaddress=127.0.0.1 regionserver.thrift.port={port} thrift.maxWorkerThreads=200 thrift.minWorkerThreads=200
            master.info.port=-1 regionserver.info.port=-1 thrift.info.port=-1 hregion.memstore.mslab.enabled=false
            zookeeper.property.tickTime=15000",
            folder.display()
        );
        let property =
            |name: &str, value: &str| format!("<property><name>{name}</name><value>{value}</value></property>");
        let pairs = settings.split_whitespace().filter_map(|pair| pair.split_once('='));
        // On its own, HBase gives up after a pause of 10 s, which a busy machine can cause. The limit is 20 ticks.
        let properties = pairs.map(|(name, value)| property(&format!("hbase.{name}"), value)).collect::<String>()
            + &property("zookeeper.session.timeout.localHBaseCluster", "300000");
        std::fs::create_dir(folder.join("gateway")).expect("a folder");
        for (name, text) in [
            ("hbase-site.xml", format!("<configuration>{properties}</configuration>")),
            ("log4j.properties", LOGGING.into()),
        ] {
            std::fs::write(folder.join(name), text).expect("a file in its folder");
        }
        let mut hbase = Self { port, folder, gateway: Mutex::new(None), master: None, calm: RwLock::new(()) };
        hbase.master =
            Some(Daemon::spawn(hbase.java("org.apache.hadoop.hbase.master.HMaster").arg("start"), &hbase.folder));
        await_ready(&hbase.folder, "Master has completed initialization", master);
        hbase.restart();
        hbase
    }

    fn java(&self, main: &str) -> Command {
        let opens = OPENED.map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED"));
        let settings = format!("-Xbootclasspath/a:{}", self.folder.display());
        let temporary = format!("-Djava.io.tmpdir={}", self.folder.display());
        java(
            Tool::HBase,
            &opens
                .iter()
                .map(String::as_str)
                .chain([&settings, &temporary, "-Xmx2g", "-XX:+UseParallelGC"])
                .collect::<Vec<_>>(),
            main,
        )
    }

    /// Of the gateway. On a local disk, HBase itself would lose what it has confirmed.
    pub fn restart(&self) {
        self.kill();
        let folder = self.folder.join("gateway");
        let daemon = Daemon::spawn(self.java("org.apache.hadoop.hbase.thrift2.ThriftServer").arg("start"), &folder);
        *self.gateway.lock().expect("no panic") = Some(daemon);
        await_ready(&folder, "", self.port);
    }

    /// `kill -9` of the gateway.
    pub fn kill(&self) {
        self.gateway.lock().expect("no panic").take().into_iter().for_each(Daemon::kill);
    }

    /// What `--to` takes for this namespace.
    pub fn url(&self, namespace: &str) -> String {
        format!("hbase://127.0.0.1:{}?namespace={namespace}", self.port)
    }

    /// Runs `java/HBaseClient.java`, which uses HBase's own client.
    pub fn client(&self, arguments: &[&str]) -> String {
        output_of(self.java("HBaseClient").args(arguments))
    }

    /// Each row's cells, by their qualifiers.
    pub fn rows(&self, namespace: &str, table: &str) -> Result<Vec<HashMap<String, Vec<u8>>>, String> {
        let mut gateway = Gateway::new(vec![Host { name: "127.0.0.1".into(), port: self.port }]);
        let table = format!(
            "{namespace}:{}",
            table.replace(|character: char| !character.is_alphanumeric() && !"_-.".contains(character), "_")
        );
        let mut rows = Vec::new();
        let mut start = Vec::new();
        loop {
            let scan = Value::Struct(vec![(1, bytes(&start))]);
            let page = gateway
                .call("getScannerResults", [bytes(&table), scan, Value::I32(5000)])
                .map_err(|error| error.cause)?;
            let Some(last) = page.items().last() else { return Ok(rows) };
            start = [last.field(1).bytes(), &[0]].concat();
            let cells = |row: &Value<'_>| {
                row.field(2).items().iter().map(|cell| (cell.field(2).text(), cell.field(3).bytes().to_vec())).collect()
            };
            rows.extend(page.items().iter().map(cells));
        }
    }
}

impl Drop for HBase {
    fn drop(&mut self) {
        self.kill();
        self.master = None;
    }
}
