//! The areas of the integration tests. Each test is in exactly one, which its name decides.

use crate::needs::{CANAL, CERTIFICATES, HBASE, KAFKA, MARIADB, MYSQL, NSQ, Need, OPENSEARCH, POSTGRES, RABBITMQ};
use crate::needs::{CLICKHOUSE, REDIS, SCHEMA_REGISTRY, VALKEY};
use provision::{Program, Tool};

pub struct Area {
    /// A test is in this area if a part of its path has this name, as in `conformance::hbase::...`.
    pub name: &'static str,
    /// Or if its path contains one of these.
    pub also: &'static [&'static str],
    pub needs: &'static [Need],
    /// What only its slow tests need.
    pub slow_needs: &'static [Need],
}

impl Area {
    const fn new(name: &'static str, needs: &'static [Need]) -> Self {
        Self { name, also: &[], needs, slow_needs: &[] }
    }

    const fn also(self, also: &'static [&'static str]) -> Self {
        Self { also, ..self }
    }

    const fn slow_needs(self, slow_needs: &'static [Need]) -> Self {
        Self { slow_needs, ..self }
    }
}

/// PostgreSQL, RabbitMQ, the search servers and Firefox are several processes, which `setsid` makes a group.
const GROUPS: Need = Need::Program(Program::UtilLinux);

/// The first also takes every test that no other area claims, so that none is left out.
pub static AREAS: &[Area] = &[
    // The SQL cases of each product are also written to the other one.
    Area::new("mysql", &[MYSQL, MARIADB, CERTIFICATES]).slow_needs(&[Need::Tool(Tool::FlinkFormats)]),
    Area::new("mariadb", &[MYSQL, MARIADB]).also(&["failover::mariadb_"]),
    Area::new("postgres", &[POSTGRES, MYSQL, MARIADB, CERTIFICATES, GROUPS]),
    Area::new("sqlite", &[MYSQL]).also(&["_sqlite"]),
    Area::new("file", &[MYSQL]).also(&["messages::", "_a_file_", "recovery::a_file_", "shortened_file"]),
    Area::new("kafka", &[MYSQL, POSTGRES, KAFKA, CERTIFICATES, GROUPS])
        .also(&["verify::rows_are_mended_through_a_queue", "peers::debezium_", "kafka_topics::"])
        .slow_needs(&[Need::Tool(Tool::Debezium)]),
    Area::new("rabbitmq", &[MYSQL, RABBITMQ, CERTIFICATES, GROUPS]),
    Area::new("nsq", &[MYSQL, NSQ, CERTIFICATES]),
    Area::new("canal", &[MYSQL, CANAL, CERTIFICATES]),
    Area::new("search", &[MYSQL, POSTGRES, OPENSEARCH, GROUPS])
        .also(&["stores::search_", "in_an_index", "_in_elasticsearch"])
        .slow_needs(&[MARIADB, Need::Tool(Tool::Elasticsearch("8.19.21")), CERTIFICATES]),
    Area::new("hbase", &[MYSQL, POSTGRES, HBASE, GROUPS])
        .also(&["stores::hbase_", "::in_hbase"])
        .slow_needs(&[MARIADB]),
    Area::new("clickhouse", &[MYSQL, POSTGRES, CLICKHOUSE, GROUPS])
        .also(&["stores::clickhouse_"])
        .slow_needs(&[MARIADB]),
    Area::new("redis", &[MYSQL, POSTGRES, REDIS, VALKEY, CERTIFICATES, GROUPS])
        .also(&["stores::redis_", "::redis_cluster"])
        .slow_needs(&[MARIADB]),
    Area::new(
        "avro",
        &[MYSQL, MARIADB, POSTGRES, KAFKA, SCHEMA_REGISTRY, Need::Tool(Tool::ConfluentClient), CERTIFICATES, GROUPS],
    ),
    Area::new("page", &[MYSQL, Need::Browser, GROUPS]),
    Area::new("soak", &[MYSQL, POSTGRES, NSQ, CERTIFICATES, GROUPS]),
    Area::new("upgrade", &[MYSQL, KAFKA, RABBITMQ, NSQ, CANAL, OPENSEARCH, HBASE, CERTIFICATES, GROUPS]),
    Area::new("docs", &[MYSQL]).also(&["getting_started::"]),
];

pub fn named(name: &str) -> Option<&'static Area> {
    AREAS.iter().find(|area| area.name == name)
}

/// The area of the test with this path. The outermost module that names one wins.
pub fn of(test: &str) -> &'static Area {
    let claimed = || AREAS.iter().find(|area| area.also.iter().any(|text| test.contains(text)));
    test.split("::").find_map(named).or_else(claimed).unwrap_or(&AREAS[0])
}
