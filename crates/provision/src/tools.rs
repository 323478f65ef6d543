//! Brokers, stores, and the other tools that rowtide is checked against.

use crate::{CONDA_CLIENTS, Result, cache, conda, on_path, once, run};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Kafka,
    RabbitMq,
    Nsq,
    Canal,
    /// With its version.
    OpenSearch(&'static str),
    Elasticsearch(&'static str),
    HBase,
    Debezium,
    FlinkFormats,
    FlinkCdc,
    CanalFormat,
    Maxwell,
}

enum Origin {
    /// Jars, which end up in `lib`. Behind a `!` stands one to leave out, and behind a `+` one to add as it is.
    Maven(&'static [&'static str]),
    /// An archive, which is unpacked.
    MavenZip(String),
    Conda(String),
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
                "debezium-3.7.1",
                Origin::Maven(&[
                    "io.debezium:debezium-embedded:3.7.1.Final",
                    "io.debezium:debezium-connector-mysql:3.7.1.Final",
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

    /// With its version.
    pub fn name(self) -> String {
        self.recipe().0
    }

    /// Says what the machine lacks to have this tool.
    pub fn check(self) -> Result<()> {
        let (name, origin) = self.recipe();
        let is_installed = cache().join("servers").join(&name).join("installed").exists();
        let has = |programs: &[&str]| programs.iter().any(|program| on_path(program).is_some());
        match origin {
            Origin::Maven(_) | Origin::MavenZip(_) if !has(&["javac"]) || !(is_installed || has(&["mvn"])) => {
                Err(format!("{name}: install a JDK, 17 or later, and Maven"))
            }
            Origin::Conda(_) if !(is_installed || has(&CONDA_CLIENTS)) => {
                Err(format!("{name}: install micromamba, mamba or conda"))
            }
            Origin::Go(_) if !(is_installed || has(&["go"])) => Err(format!("{name}: install Go")),
            _ => Ok(()),
        }
    }

    pub fn install(self) -> Result<PathBuf> {
        self.check()?;
        let (name, origin) = self.recipe();
        let folder = cache().join("servers").join(&name);
        let make_folder = || fs::create_dir_all(&folder).map_err(|error| error.to_string());
        let installed = once(&folder, || {
            eprintln!("installing {name} into {}", folder.display());
            match origin {
                Origin::Maven(artifacts) => make_folder().and_then(|()| maven(&folder, artifacts)),
                Origin::MavenZip(archive) => {
                    make_folder().and_then(|()| maven_goal(&folder, "unpack", &format!("-Dartifact={archive}")))
                }
                Origin::Conda(package) => conda(&folder, &[&package]),
                Origin::Go(script) => {
                    make_folder().and_then(|()| run(Command::new("sh").args(["-c", script]).current_dir(&folder)))
                }
            }
        });
        installed.map(|()| folder)
    }
}

fn maven(folder: &Path, artifacts: &[&str]) -> Result<()> {
    let coordinates = |artifact: &str| -> String {
        ["groupId", "artifactId", "version"]
            .iter()
            .zip(artifact.split(':'))
            .map(|(tag, value)| format!("<{tag}>{value}</{tag}>"))
            .collect()
    };
    let marked = |mark: char| artifacts.iter().filter_map(move |artifact| artifact.strip_prefix(mark));
    let exclusions: String =
        marked('!').map(|artifact| format!("<exclusion>{}</exclusion>", coordinates(artifact))).collect();
    let dependency = |artifact: &&str| {
        format!("<dependency>{}<exclusions>{exclusions}</exclusions></dependency>", coordinates(artifact))
    };
    let dependencies: String =
        artifacts.iter().filter(|artifact| !artifact.starts_with(['!', '+'])).map(dependency).collect();
    let project = format!(
        "<project><modelVersion>4.0.0</modelVersion>{}<dependencies>{dependencies}</dependencies></project>",
        coordinates("jars:jars:0")
    );
    fs::write(folder.join("pom.xml"), project).map_err(|error| error.to_string())?;
    maven_goal(folder, "copy-dependencies", "-DincludeScope=runtime")?;
    marked('+').try_for_each(|artifact| maven_goal(folder, "copy", &format!("-Dartifact={artifact}")))
}

fn maven_goal(folder: &Path, goal: &str, option: &str) -> Result<()> {
    run(Command::new("mvn")
        .args(["-B", "-q", &format!("org.apache.maven.plugins:maven-dependency-plugin:3.8.1:{goal}"), option])
        .arg(format!("-DoutputDirectory={}", folder.join("lib").display()))
        .current_dir(folder))
}
