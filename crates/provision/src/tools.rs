//! Brokers, stores, and the other tools that rowtide is checked against.

use crate::cache::{create_folder, install, is_installed};
use crate::{Program, Result, cache, conda, debian, maven, run, search_path};
use std::path::{Path, PathBuf};
use std::process::Command;

/// A server other than MySQL and MariaDB, or a tool to compare with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    /// Kafka's broker and its command-line tools.
    Kafka,
    /// RabbitMQ.
    RabbitMq,
    /// `nsqd`.
    Nsq,
    /// Canal's server.
    Canal,
    /// OpenSearch of this version.
    OpenSearch(&'static str),
    /// Elasticsearch of this version.
    Elasticsearch(&'static str),
    /// HBase and its Thrift gateway.
    HBase,
    /// ClickHouse's engine and HTTP handler, as its makers pack them for Python.
    ClickHouse,
    /// Valkey.
    Valkey,
    /// Redis.
    Redis,
    /// Apicurio's schema registry, which has Confluent's API.
    SchemaRegistry,
    /// Confluent's client for Python, with its reader of Avro.
    ConfluentClient,
    /// `mydumper` and `myloader`.
    MyDumper,
    /// Debezium's embedded engine.
    Debezium,
    /// Flink's readers of Debezium's and Canal's messages.
    FlinkFormats,
    /// Flink CDC's MySQL source.
    FlinkCdc,
    /// Canal's parser and message writer.
    CanalFormat,
    /// Maxwell.
    Maxwell,
}

enum Origin {
    /// Jars, as `maven::fetch` takes them.
    Maven(&'static [&'static str]),
    /// An archive, which is unpacked.
    MavenZip(String),
    Conda(String),
    /// The arguments of `pip install`, for a Python of its own.
    Pip(&'static [&'static str]),
    /// A pattern for the names of apt's packages.
    Debian(&'static str),
    Go(&'static str),
}

/// `go install` refuses a module that has a replace line, so a module of our own repeats that line.
const BUILD_NSQ: &str = "go mod init build && go get github.com/nsqio/nsq/apps/nsqd@v1.3.0 &&
    go mod edit -replace github.com/judwhite/go-svc=github.com/mreiferson/go-svc@v1.2.2-0.20210815184239-7a96e00010f6 &&
    go build -mod=mod -o nsqd github.com/nsqio/nsq/apps/nsqd";
const LOGGER: &str = "org.slf4j:slf4j-simple:1.7.36";

impl Tool {
    fn recipe(self) -> (String, Origin) {
        let (name, origin) = match self {
            Self::Kafka => (
                "kafka-4.4.0",
                Origin::Maven(&["org.apache.kafka:kafka_2.13:4.4.0", "org.apache.kafka:kafka-tools:4.4.0", LOGGER]),
            ),
            Self::RabbitMq => ("rabbitmq-4.2.5", Origin::Conda("rabbitmq-server=4.2.5".into())),
            Self::Nsq => ("nsq-1.3.0", Origin::Go(BUILD_NSQ)),
            Self::Canal => ("canal-1.1.7", Origin::Maven(&["com.alibaba.otter:canal.server:1.1.7"])),
            Self::OpenSearch(version) => {
                return (format!("opensearch-{version}"), Origin::Conda(format!("opensearch={version}")));
            }
            Self::Elasticsearch(version) => {
                let archive = format!("org.elasticsearch.distribution.integ-test-zip:elasticsearch:{version}:zip");
                return (format!("elasticsearch-{version}"), Origin::MavenZip(archive));
            }
            Self::HBase => (
                "hbase-2.6.1",
                Origin::Maven(&["org.apache.hbase:hbase-server:2.6.1", "org.apache.hbase:hbase-thrift:2.6.1"]),
            ),
            Self::ClickHouse => ("clickhouse-26.11.1", Origin::Pip(&["--no-deps", "chdb-core==26.11.1"])),
            Self::Valkey => ("valkey-9.1", Origin::Conda("valkey-server=9.1".into())),
            Self::Redis => ("redis-8.8", Origin::Conda("redis-server=8.8".into())),
            Self::SchemaRegistry => {
                ("apicurio-2.3.1", Origin::MavenZip("io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all".into()))
            }
            Self::ConfluentClient => {
                ("confluent-kafka-2.16.2", Origin::Pip(&["confluent-kafka[avro,schemaregistry]==2.16.2"]))
            }
            Self::MyDumper => ("mydumper", Origin::Debian("^mydumper$")),
            Self::FlinkCdc => (
                "flink-cdc-3.6.0",
                Origin::Maven(&[
                    "org.apache.flink:flink-connector-mysql-cdc:3.6.0-2.2",
                    "org.apache.flink:flink-clients:2.2.1",
                    "org.apache.flink:flink-streaming-java:2.2.1",
                    "org.apache.flink:flink-connector-base:2.2.1",
                    "org.apache.flink:flink-table-common:2.2.1",
                    "org.apache.flink:flink-shaded-guava:33.4.0-jre-20.0",
                    "+org.apache.flink:flink-shaded-guava:31.1-jre-17.0",
                    LOGGER,
                ]),
            ),
            Self::CanalFormat => (
                "canal-format-1.1.7",
                Origin::Maven(&["com.alibaba.otter:canal.parse:1.1.7", "com.alibaba.otter:connector.core:1.1.7"]),
            ),
            // Its own binlog client cannot log in to MySQL 8.4.
            Self::Maxwell => (
                "maxwell-1.22.6",
                Origin::Maven(&[
                    "com.zendesk:maxwell:1.22.6",
                    "com.zendesk:mysql-binlog-connector-java:0.27.2",
                    "!com.github.shyiko:mysql-binlog-connector-java",
                ]),
            ),
            Self::Debezium => (
                "debezium-3.7.1-final",
                Origin::Maven(&[
                    "io.debezium:debezium-embedded:3.7.1.Final",
                    "io.debezium:debezium-connector-mysql:3.7.1.Final",
                    "io.debezium:debezium-connector-postgres:3.7.1.Final",
                    LOGGER,
                ]),
            ),
            Self::FlinkFormats => (
                "flink-1.20.3",
                Origin::Maven(&["org.apache.flink:flink-json:1.20.3", "org.apache.flink:flink-table-common:1.20.3"]),
            ),
        };
        (name.to_owned(), origin)
    }

    /// Its name with its version, such as `kafka-4.4.0`.
    pub fn name(self) -> String {
        self.recipe().0
    }

    fn folder(self) -> PathBuf {
        cache().join("servers").join(self.name())
    }

    /// The programs that it needs in order to run.
    fn programs(self) -> &'static [Program] {
        match self.recipe().1 {
            Origin::Maven(_) | Origin::MavenZip(_) => &[Program::Jdk],
            Origin::Conda(_) | Origin::Pip(_) | Origin::Debian(_) | Origin::Go(_) => &[],
        }
    }

    /// Says what the machine lacks to have this tool.
    pub fn check(self) -> Result<()> {
        self.programs().iter().try_for_each(|program| program.check())?;
        match self.recipe().1 {
            _ if is_installed(&self.folder()) => Ok(()),
            Origin::Maven(_) | Origin::MavenZip(_) => Program::Maven.check(),
            Origin::Conda(_) | Origin::Pip(_) => {
                conda::client().map(drop).map_err(|remedy| format!("{}: {remedy}", self.name()))
            }
            Origin::Debian(_) => {
                debian::is_available().then_some(()).ok_or_else(|| format!("{}: it needs apt", self.name()))
            }
            Origin::Go(_) => Program::Go.check(),
        }
    }

    /// Installs it, unless the cache has it, and returns its folder.
    pub fn install(self) -> Result<PathBuf> {
        self.check()?;
        self.programs().iter().try_for_each(|program| program.install().map(drop))?;
        let folder = self.folder();
        install(&folder, || match self.recipe().1 {
            Origin::Maven(artifacts) => create_folder(&folder).and_then(|()| maven::fetch(&folder, artifacts)),
            Origin::MavenZip(archive) => create_folder(&folder).and_then(|()| maven::unpack(&folder, &archive)),
            Origin::Conda(package) => conda::create(&folder, &[&package]),
            Origin::Pip(packages) => conda::create(&folder, &["python=3.12", "pip"]).and_then(|()| {
                run(Command::new(folder.join("bin/python")).args(["-m", "pip", "install", "-q"]).args(packages))
            }),
            Origin::Debian(pattern) => create_folder(&folder).and_then(|()| debian::unpack(&folder, pattern)),
            Origin::Go(script) => create_folder(&folder).and_then(|()| build_with_go(&folder, script)),
        })?;
        Ok(folder)
    }
}

fn build_with_go(folder: &Path, script: &str) -> Result<()> {
    let path = search_path(Program::Go.install()?.map(|go| go.join("bin")))?;
    // conda-forge's Go would look for a C compiler of conda-forge's.
    run(Command::new("sh").args(["-c", script]).env("PATH", path).env("CGO_ENABLED", "0").current_dir(folder))
}
