//! Which tests each command runs. A tier is a list of parts.

use crate::areas::{self, AREAS, Area};
use crate::needs::{CERTIFICATES, MARIADB, MYSQL, Need};
use provision::{Program, Result, Tool};

/// A test whose path contains one of these runs only with `--full`.
pub const SLOW: &[&str] = &[
    "long::",
    // These make 24 targets each. The SQL stores do it in the default tier.
    "conformance::hbase::revisions_converge_in_every_order",
    "conformance::search::revisions_converge_in_every_order",
    "conformance::clickhouse::revisions_converge_in_every_order",
    // MySQL runs the same cases in the default tier, and MariaDB those of types and of its own log.
    "cases::mariadb::ddl_",
    "cases::mariadb::fk_",
    "cases::mariadb::key_",
    // These wait out Kafka's timeouts, and hold up the test that kills the broker.
    "kafka::a_capture_notices_that_someone_else_has_made_its_topic_anew",
    "kafka::a_consumer_keeps_its_membership_while_the_target_is_down",
    // It waits for the broker to compact a topic, twice.
    "kafka_topics::a_deleted_key_leaves",
    // It starts a cluster of its own.
    "kafka::three_brokers_",
    // These wait out the timeouts of a call. The SQL stores do it in the default tier.
    "conformance::hbase::a_wedged_connection",
    "conformance::search::a_wedged_connection",
    "conformance::clickhouse::a_wedged_connection",
    "conformance::redis::a_wedged_connection",
    // It starts a search server of its own, twice.
    "search::deletes_and_sweeps_outlast_a_restart",
];

/// The MySQL servers of `--full`: the release series, and whether GTIDs and full row metadata are on.
const OTHER_MYSQL: [(&str, bool); 3] = [("8.4", true), ("8.0", false), ("9.6", true)];
/// These do not care which server the changes came from.
const NOT_ON_OTHER_MYSQL: &[&str] = &["long::", "verify::", "every_order"];

const OLDEST_POSTGRES: u32 = 13;

/// The search servers of `--full`, each with the tests that it is spared.
const OTHER_SEARCH: [(Tool, &[&str]); 4] = [
    (Tool::Elasticsearch("8.19.21"), &["_for_a_minute", "_among_a_million", "_in_elasticsearch"]),
    // This build of it has no data streams.
    (Tool::Elasticsearch("7.17.29"), &["long::", "every_order", "restart", "data_streams"]),
    (Tool::Elasticsearch("9.1.0"), &["long::", "every_order", "restart"]),
    (Tool::OpenSearch("2.19.1"), &["long::", "every_order", "restart"]),
];

pub struct Part {
    pub name: String,
    pub needs: Vec<Need>,
    pub work: Work,
}

pub enum Work {
    /// What plain `cargo test` runs.
    Unit,
    Integration(Selection),
    Packaging,
}

/// Some of the integration tests, and the variables that tell them which servers to use.
pub struct Selection {
    areas: Vec<&'static str>,
    without: &'static [&'static str],
    pub variables: Vec<(&'static str, String)>,
}

impl Selection {
    pub fn covers_area_of(&self, test: &str) -> bool {
        self.areas.contains(&areas::of(test).name)
    }

    pub fn leaves_out(&self, test: &str) -> bool {
        self.without.iter().any(|text| test.contains(text))
    }

    pub fn leaves_out_slow_tests(&self) -> bool {
        self.without == SLOW
    }
}

/// `cargo xtask test`. The areas run as one part, so that they share their servers.
pub fn default_tier() -> Vec<Part> {
    let needs = AREAS.iter().flat_map(|area| area.needs).copied().collect();
    let selection =
        Selection { areas: AREAS.iter().map(|area| area.name).collect(), without: SLOW, variables: Vec::new() };
    vec![unit(), Part { name: "every area".into(), needs, work: Work::Integration(selection) }]
}

/// `cargo xtask test --full`. Each test is in one area, and each area runs whole here.
pub fn full_tier() -> Vec<Part> {
    let areas = AREAS.iter().map(|area| of_area(area, [area.needs, area.slow_needs].concat(), &[]));
    let packaging = Part { name: "packaging".into(), needs: vec![MYSQL], work: Work::Packaging };
    [unit()]
        .into_iter()
        .chain(areas)
        .chain(OTHER_MYSQL.map(other_mysql))
        .chain([oldest_postgres()])
        .chain(OTHER_SEARCH.map(other_search))
        .chain([packaging])
        .collect()
}

/// `cargo xtask test AREA`
pub fn area_part(name: &str) -> Result<Part> {
    let area = areas::named(name).ok_or_else(|| format!("there is no area {name}\n\n{}", listing()))?;
    Ok(of_area(area, area.needs.to_vec(), SLOW))
}

/// `cargo xtask test --full PART`
pub fn full_part(name: &str) -> Result<Part> {
    let found = full_tier().into_iter().find(|part| part.name == name);
    found.ok_or_else(|| format!("there is no part {name}\n\n{}", listing()))
}

pub fn listing() -> String {
    let area_line = |area: &Area| {
        let servers: Vec<_> = area.needs.iter().filter_map(|need| need.server_name()).collect();
        format!("  {:12}{}\n", area.name, servers.join(", "))
    };
    let parts = full_tier().into_iter().map(|part| part.name).filter(|name| areas::named(name).is_none());
    format!(
        "The areas of `cargo xtask test AREA`, with their servers:\n{}\n\
         The parts of `cargo xtask test --full PART` are each area, with its slow tests, and:\n  {}",
        AREAS.iter().map(area_line).collect::<String>(),
        parts.collect::<Vec<_>>().join("\n  ")
    )
}

fn unit() -> Part {
    Part { name: "unit".into(), needs: Vec::new(), work: Work::Unit }
}

fn of_area(area: &'static Area, needs: Vec<Need>, without: &'static [&'static str]) -> Part {
    let servers: Vec<_> = needs.iter().filter_map(|need| need.server_name()).collect();
    // The testkit refuses any other server, so an area's list cannot go stale.
    let variables = vec![(provision::ALLOWED_SERVERS, servers.join(","))];
    let selection = Selection { areas: vec![area.name], without, variables };
    Part { name: area.name.into(), needs, work: Work::Integration(selection) }
}

fn other_mysql((series, is_tuned): (&'static str, bool)) -> Part {
    let mut variables = vec![("ROWTIDE_TEST_MYSQL", series.to_owned())];
    variables.extend(is_tuned.then(|| ("ROWTIDE_TEST_TUNED", "1".into())));
    let areas = vec!["mysql", "mariadb", "sqlite", "file"];
    Part {
        name: format!("mysql-{series}{}", if is_tuned { "-gtid" } else { "" }),
        needs: vec![Need::MySql(series), MARIADB, CERTIFICATES],
        work: Work::Integration(Selection { areas, without: NOT_ON_OTHER_MYSQL, variables }),
    }
}

fn oldest_postgres() -> Part {
    let variables = vec![("ROWTIDE_TEST_POSTGRES", OLDEST_POSTGRES.to_string())];
    Part {
        name: format!("postgres-{OLDEST_POSTGRES}"),
        needs: vec![Need::Postgres(OLDEST_POSTGRES), MYSQL, MARIADB, CERTIFICATES, Need::Program(Program::UtilLinux)],
        // It syncs no partitioned table, which `postgres::checks` sees to, and cannot publish a schema.
        work: Work::Integration(Selection {
            areas: vec!["postgres"],
            without: &["partitions", "published_schema"],
            variables,
        }),
    }
}

fn other_search((tool, without): (Tool, &'static [&'static str])) -> Part {
    let usual = areas::named("search").map_or(&[][..], |area| area.needs);
    let variables = vec![("ROWTIDE_TEST_SEARCH", tool.name())];
    Part {
        name: tool.name(),
        needs: [usual, &[Need::Tool(tool), MARIADB, CERTIFICATES, Need::Program(Program::Jdk)]].concat(),
        work: Work::Integration(Selection { areas: vec!["search"], without, variables }),
    }
}
