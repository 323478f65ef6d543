//! Finds out whether a consumer may see all of its topics. Kafka leaves the others out of every list, with no word.

use super::KafkaUrl;
use super::client::{ClientErrors, partition_count};
use crate::api::Filter;
use rdkafka::ClientContext;
use rdkafka::client::Client;
use rowtide_core::{Fault, Result};
use std::collections::BTreeSet;

/// Stands for a database's name while that is looked for in a topic's.
const BLANK: &str = "\0";

/// Fails for a topic that is asked for by name, and may not be seen. Warns if a pattern may miss others.
pub(super) fn check<C: ClientContext>(
    client: &Client<C>,
    client_errors: &ClientErrors,
    url: &KafkaUrl,
    filter: &Filter,
    visible: &[&str],
) -> Result<()> {
    let look_up = |topic: &str| partition_count(client, topic, client_errors).map(drop);
    if !url.is_pattern() {
        return look_up(&url.name);
    }
    let named: Vec<_> = filter.patterns().iter().filter(|pattern| pattern.is_literal()).collect();
    let tables: Vec<_> =
        named.iter().map(|pattern| pattern.text.split_once('.').unwrap_or((BLANK, &pattern.text))).collect();
    // A table that is named without its database is looked for in those of the others.
    let mut databases = BTreeSet::from_iter(tables.iter().map(|(database, _)| *database));
    for template in tables.iter().map(|(_, table)| url.topic_of(BLANK, table)) {
        let (front, back) = template.split_once(BLANK).unwrap_or((BLANK, BLANK));
        databases.extend(visible.iter().filter_map(|topic| topic.strip_prefix(front)?.strip_suffix(back)));
    }
    for (database, table) in &tables {
        let candidates = databases.iter().filter(|candidate| *database == BLANK || *candidate == database);
        let topics = candidates.filter(|name| **name != BLANK || !url.name.contains("{database}"));
        topics.into_iter().try_for_each(|database| look_up(&url.topic_for(database, table)))?;
    }
    let names_all = !named.is_empty() && named.len() == filter.patterns().len();
    if !names_all && look_up(&url.topic_of("any", "any")).is_err_and(|error| error.fault == Fault::Setup) {
        log::warn!(
            "this user may not see every topic that {} stands for, and reads only those that it may\n  \
             fix: grant it READ on their prefix, or name the tables in --tables",
            url.name
        );
    }
    Ok(())
}
