//! Refuses settings that make no sense together, before anything is connected to.

use super::{AuditEvery, Pipeline};
use crate::api::{OnSchemaChange, PartitionBy, Target, Transactions};
use rowtide_core::{Error, Result, VERSION_COLUMN};

/// The error for a `--dead-letter` that cannot take any.
pub fn no_place_for_dead_letters() -> Error {
    Error::setup("--dead-letter is no file or queue").fix("name a .jsonl file, or a kafka://, amqp:// or nsq:// URL")
}

fn refuse_if(is_wrong: bool, cause: &str, fix: &str) -> Result<()> {
    if is_wrong { Err(Error::setup(cause).fix(fix)) } else { Ok(()) }
}

impl Pipeline {
    /// Fails if the source or the target cannot do what the options ask of it.
    pub fn validate(&self) -> Result<()> {
        self.validate_source()?;
        self.validate_target()?;
        self.validate_transactions()?;
        self.audit_obstacle()
            .filter(|_| matches!(self.audit_every, Some(AuditEvery::Period(_))))
            .map_or(Ok(()), Err)?;
        self.target_options.dead_letters.as_deref().map_or(Ok(()), |output| self.validate_dead_letters(output))
    }

    fn validate_source(&self) -> Result<()> {
        let options = &self.source_options;
        let source = self.source.capabilities();
        // Standard input is not standard output, and a database finds out by itself whether it is its own target.
        refuse_if(
            source.can_reopen && !source.captures && self.source.identity() == self.target.identity(),
            "--from and --to are the same",
            "write to another",
        )?;
        refuse_if(
            !source.can_snapshot && (!options.initial_snapshot || options.on_schema_change == OnSchemaChange::Stop),
            "--no-snapshot, --start-at and --on-schema-change are for a database as the source",
            "give them to the sync that writes these messages",
        )?;
        refuse_if(
            !source.can_snapshot && options.rules.needs_database(),
            "--where, --embed and --merge are for a database as the source",
            "give them to the sync that reads the database",
        )?;
        self.source.validate(options, &Vec::from_iter(self.outputs()))
    }

    fn validate_target(&self) -> Result<()> {
        let options = &self.target_options;
        let target = self.target.capabilities();
        refuse_if(
            (options.adopt || options.version_column != VERSION_COLUMN) && !target.can_adopt,
            "--adopt and --version-column are for a table in MySQL, PostgreSQL, SQLite or HBase",
            "leave them out. Fill a new table or index with --rename-table, and move your readers or your alias to that",
        )?;
        refuse_if(
            target.is_store && !options.format.is_default(),
            "--format, --format-option and --field are about messages, and this target takes rows",
            "leave them out: only rowtide's own format is read",
        )?;
        refuse_if(
            options.partition_by != PartitionBy::Key && !target.has_partitions,
            "--partition-by is for a kafka:// target",
            "leave it out",
        )
    }

    fn validate_transactions(&self) -> Result<()> {
        let options = &self.source_options;
        let source = self.source.capabilities();
        refuse_if(
            !source.captures && (options.transactions == Transactions::Marked || options.heartbeat.is_some()),
            "transactions=true and heartbeat are for a database's log as the source",
            "give them to the sync that reads the database",
        )?;
        if options.transactions != Transactions::Whole {
            return Ok(());
        }
        let refuse =
            |is_wrong, why: &str, fix| refuse_if(is_wrong, &format!("--whole-transactions cannot hold: {why}"), fix);
        refuse(
            !self.target.capabilities().has_transactions,
            "this target has no transactions",
            "write to MySQL, PostgreSQL or SQLite. For messages, use --format-option transactions=true",
        )?;
        refuse(
            !source.can_snapshot,
            "this source may repeat its changes, or bring them in any order",
            "sync straight from MySQL or PostgreSQL",
        )?;
        refuse(
            !options.rules.embed.is_empty(),
            "a document is read after the transaction that has changed it",
            "leave --embed out, and join the tables in the target",
        )?;
        refuse(
            self.target_options.dead_letters.is_some(),
            "a row that goes to the dead letters would be missing from its transaction",
            "leave --dead-letter out",
        )
    }

    fn validate_dead_letters(&self, output: &dyn Target) -> Result<()> {
        if !output.capabilities().takes_dead_letters {
            return Err(no_place_for_dead_letters());
        }
        refuse_if(
            [self.source.identity(), self.target.identity()].contains(&output.identity()),
            "--dead-letter is the source or the target itself",
            "name another file or queue",
        )
    }
}
