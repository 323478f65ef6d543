//! Settings that make no sense together.

use super::flags::Flags;
use super::{Broker, Endpoint, MySqlUrl, OnSchemaChange, PartitionBy, QueueUrl, Settings};
use rowtide_core::{Error, Result, VERSION_COLUMN};

pub(super) fn check_pair(from: &Endpoint, to: &Endpoint, flags: &Flags) -> Result<()> {
    let refuse = |cause: &str, fix: &str| Err(Error::setup(cause).fix(fix));
    let steers_log =
        flags.no_snapshot || flags.start_at.is_some() || flags.on_schema_change == Some(OnSchemaChange::Stop);
    match (from, to) {
        (Endpoint::Sqlite(_) | Endpoint::Search(_) | Endpoint::HBase(_), _) => {
            refuse(&format!("{from} can only be a target"), "swap --from and --to")
        }
        (_, Endpoint::Canal(_)) => {
            refuse("Canal can only be a source", "for its format, add --format canal to a queue or a file")
        }
        (Endpoint::MySql(MySqlUrl { database: None, .. }), _) if flags.tables.is_empty() => {
            refuse("--from names no database", "add it after the host, like /shop, or give --tables 'shop.*'")
        }
        (_, Endpoint::MySql(MySqlUrl { database: None, .. })) => {
            refuse("--to names no database", "add it after the host, like /copy")
        }
        (Endpoint::Lines(_) | Endpoint::Queue(_), _) if from.identity() == to.identity() => {
            refuse("--from and --to are the same", "write to another")
        }
        (Endpoint::MySql(_), _) => Ok(()),
        _ if steers_log => refuse(
            "--no-snapshot, --start-at and --on-schema-change are for a MySQL source",
            "give them to the sync that writes these messages",
        ),
        _ => Ok(()),
    }
}

pub(super) fn check_target(
    Settings { from, to, dead_letter, format, partition_by, adopt, version_column, .. }: &Settings,
) -> Result<()> {
    let is_read_back = |end: &Endpoint| match (from, end) {
        (Endpoint::Queue(from), Endpoint::Queue(to)) if from.name.contains('{') => {
            from.hosts.iter().any(|host| to.hosts.contains(host)) && from.names_topic(&to.topic_of("a", "a"))
        }
        _ => false,
    };
    let faults = [
        (
            dead_letter.iter().chain([to]).any(is_read_back),
            "what is written would be read again, since the source's name matches that topic too",
            "write to a topic whose name begins otherwise",
        ),
        (
            (*adopt || version_column != VERSION_COLUMN)
                && !matches!(to, Endpoint::MySql(_) | Endpoint::Sqlite(_) | Endpoint::HBase(_)),
            "--adopt and --version-column are for a table in MySQL, SQLite or HBase",
            "leave them out. In place of an index of your own, fill a new one with --rename-table, and move your alias",
        ),
        (
            crate::stores::of(to).is_some() && !format.is_default(),
            "--format and --field are about messages, and this target takes rows",
            "leave them out: only rowtide's own format is read",
        ),
        (
            *partition_by != PartitionBy::Key
                && !matches!(to, Endpoint::Queue(QueueUrl { broker: Broker::Kafka { .. }, .. })),
            "--partition-by is for a kafka:// target",
            "leave it out",
        ),
        (
            !matches!(dead_letter, None | Some(Endpoint::Lines(_) | Endpoint::Queue(_))),
            "--dead-letter is no file or queue",
            "name a .jsonl file, or a kafka://, amqp:// or nsq:// URL",
        ),
        (
            dead_letter.as_ref().is_some_and(|dead| [from, to].iter().any(|end| end.identity() == dead.identity())),
            "--dead-letter is the source or the target itself",
            "name another file or queue",
        ),
    ];
    faults.into_iter().find(|(holds, ..)| *holds).map_or(Ok(()), |(_, cause, fix)| Err(Error::setup(cause).fix(fix)))
}
