//! The digest by which `resync`, and a changed config file, are told from the sync's own settings.

use super::Flags;
use crate::api::{FormatName, OnSchemaChange, PartitionBy};
use crate::util::text::{join, short_hash};

/// A hash of the flags that decide what is sent, apart from the choice of tables and the transforms. States hold it, so
/// the text that is hashed is spelt out, and must never change. A new flag may add to that text only when it is given.
pub(super) fn of(flags: &Flags) -> String {
    let format = match flags.format.unwrap_or_default() {
        FormatName::Rowtide => "Rowtide",
        FormatName::Debezium => "Debezium",
        FormatName::Canal => "Canal",
    };
    let on_schema_change = match flags.on_schema_change.unwrap_or_default() {
        OnSchemaChange::Follow => "Follow",
        OnSchemaChange::Stop => "Stop",
    };
    let partition_by = match flags.partition_by.unwrap_or_default() {
        PartitionBy::Key => "Key",
        PartitionBy::Table => "Table",
        PartitionBy::None => "None",
    };
    let list = |texts: &[String]| join(texts.iter().map(|text| format!("{text:?}")), ", ");
    let keys = if flags.key.is_empty() { String::new() } else { format!(" keys [{}]", list(&flags.key)) };
    let avro = if flags.schema_registry.is_some() { " avro" } else { "" };
    let whole = if flags.whole_transactions { " whole" } else { "" };
    short_hash(&format!(
        "({format}, {on_schema_change}, ([{}], [{}], {partition_by}, {}, {})){keys}{avro}{whole}",
        list(&flags.format_option),
        list(&flags.field),
        flags.ignore_cascades,
        flags.has_initial_snapshot(),
    ))
}
