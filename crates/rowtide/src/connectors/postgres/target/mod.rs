//! PostgreSQL as a target.

mod adoption;
mod dates;
mod drafts;
mod inspect;
mod layout;
mod metadata;
mod names;
mod session;
mod tables;
mod types;
mod values;
mod write;

use super::{PostgresUrl, access};
use crate::api::{Inspector, Sink, TargetContext, TargetOptions, WriterProgress};
use crate::store::metadata::TableRecord;
use crate::store::names::OWN_PREFIX;
use crate::store::sql::{Access, SqlAdapter, SqlSession, SqlStore};
use crate::store::{self, RejectedRows, StoreTarget};
use layout::Layouts;
use rowtide_core::guard::{Entry, Folded, Written};
use rowtide_core::{Error, Fault, Result};
use rowtide_postgres::{Connection, code};
use session::Session;
use std::sync::Arc;
use write::Bounds;

/// The server hangs up on a writer that is frozen or cut off while it holds locks, so that the others can go on. A
/// table that has just been filled has no statistics, and looks too small for its index. And the operators of a type
/// such as citext are found only in their extension's schema.
const SETTINGS: &str = "SET idle_in_transaction_session_timeout = '8s'; SET tcp_keepalives_idle = 10; \
    SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3; SET enable_seqscan = off; SET enable_bitmapscan = off; \
    SELECT set_config('search_path', 'public,' || string_agg(DISTINCT extnamespace::regnamespace::text, ','), false) FROM pg_extension";
/// A standby that is promoted, or a backup that is restored, gets a new timeline.
const HISTORY: &str =
    "SELECT system_identifier || left(pg_walfile_name(pg_current_wal_lsn()), 8) FROM pg_control_system()";
/// A transaction locks each of its tables, and the server has room for a few thousand locks.
const TABLES_PER_TRANSACTION: usize = 100;

/// One connection, made when first needed and again after any error.
struct PostgresStore {
    target: Arc<TargetServer>,
    connection: Option<Connection>,
    layouts: Layouts,
    rejected: RejectedRows,
    bounds: Bounds,
}

/// What was learnt of the server as the session began.
struct TargetServer {
    url: PostgresUrl,
    /// Empty if the database did not exist.
    history: String,
}

impl StoreTarget for PostgresUrl {
    const CAN_ADOPT: bool = true;
    const HAS_TRANSACTIONS: bool = true;

    fn connect(&self, context: &TargetContext<'_>) -> Result<Sink> {
        let options = context.options;
        access::check_writable(self)?;
        let mut connection = access::connect_or_create(self)?;
        let target = Arc::new(TargetServer { url: self.clone(), history: set_up(&mut connection)? });
        metadata::create(&mut connection).map_err(|error| target.explain(error))?;
        let rejected = RejectedRows::open(options)?;
        let adapter = |connection| SqlAdapter::new(PostgresStore::new(&target, connection, rejected.clone()), options);
        Ok(store::sql::sink((0..options.writers).map(|_| adapter(None)), adapter(Some(connection)), context))
    }

    fn inspect(&self, options: &TargetOptions) -> Result<Box<dyn Inspector>> {
        let mut connection = match access::connect(self) {
            Err(error) if error.code == Some(code::NO_DATABASE) => None,
            connection => Some(connection?),
        };
        let history = connection.as_mut().map(set_up).transpose()?.unwrap_or_default();
        let target = Arc::new(TargetServer { url: self.clone(), history });
        let store = PostgresStore::new(&target, connection, RejectedRows::default());
        Ok(Box::new(inspect::PostgresInspector(SqlAdapter::new(store, options))))
    }
}

/// Gives the server's history.
fn set_up(connection: &mut Connection) -> Result<String> {
    let rows = connection.query(format!("{SETTINGS}; {}; {HISTORY}", access::DURABLE_COMMITS))?;
    Ok(rows.last().map(|row| row.text(0)).unwrap_or_default())
}

impl TargetServer {
    fn explain(&self, error: Error) -> Error {
        match error.code {
            Some(code::NO_DATABASE | code::NO_SCHEMA | code::NO_TABLE) => {
                error.context("the target has lost a table").into_fault(Fault::Lost)
            }
            Some(code::DUPLICATE) => error
                .of_one_table()
                .context("rows clash in a unique index of the target")
                .fix("drop that index there, and make it again without UNIQUE"),
            Some(_) if error.fault == Fault::Stop => error
                .of_one_table()
                .context("the target refuses")
                .fix("if you have changed that table in the target, undo that, or drop it to have it copied again")
                .fix("leave the table out with --exclude"),
            _ => access::advise(error.context("the target"), &self.url),
        }
    }
}

impl PostgresStore {
    fn new(target: &Arc<TargetServer>, connection: Option<Connection>, rejected: RejectedRows) -> Self {
        Self { target: target.clone(), connection, layouts: Layouts::default(), rejected, bounds: Bounds::ALONE }
    }

    /// Runs `work` on the connection. After an error its transaction is ended, which frees its locks.
    fn attempt<T>(&mut self, work: impl FnOnce(&mut Connection, &mut Layouts) -> Result<T>) -> Result<T> {
        let target = &self.target;
        let fresh = || {
            if self.bounds == Bounds::JOINED {
                return Err(Error::retry("the connection was lost amid a transaction"));
            }
            let mut connection = access::connect(&target.url)?;
            // A failover may have taken commits that were confirmed after the last checkpoint.
            match ["", &set_up(&mut connection)?].contains(&target.history.as_str()) {
                true => Ok(connection),
                false => Err(Error::new(Fault::StartOver, "it is another server now").fix("send the messages again")),
            }
        };
        let mut connection = self.connection.take().map_or_else(fresh, Ok)?;
        let outcome = work(&mut connection, &mut self.layouts);
        match &outcome {
            Ok(_) => self.connection = Some(connection),
            Err(error) => {
                self.layouts.doubt();
                let is_usable = error.code.is_some()
                    && error.fault == Fault::Stop
                    && connection.execute(self.bounds.roll_back).is_ok();
                self.connection = is_usable.then_some(connection);
            }
        }
        outcome
    }

    fn with<T>(&mut self, work: impl FnOnce(&mut Connection, &mut Layouts) -> Result<T>) -> Result<T> {
        self.attempt(work).map_err(|error| self.target.explain(error))
    }

    /// Writes in one transaction. If the server takes two keys for one, or refuses a value, it goes on in halves.
    fn write_parts(&mut self, parts: &[write::Part<'_>]) -> Result<Written> {
        let bounds = self.bounds;
        let mut written = self.attempt(|connection, layouts| write::write(connection, layouts, parts, true, bounds));
        if written.as_ref().is_err_and(|error| error.code == Some(code::DUPLICATE)) {
            written = self.attempt(|connection, layouts| write::write(connection, layouts, parts, false, bounds));
        }
        let is_about_a_row =
            |code| code == code::KEY_TWICE || (code::is_about_a_value(code) && code != code::DUPLICATE);
        match (written, parts) {
            (Err(error), [part]) if error.code.is_some_and(is_about_a_row) => match part.entries[..] {
                [Entry { row: Some(row), version, .. }] => {
                    let fix = match error.cause.starts_with("index row") {
                        true => "mend the row in the source, or drop the target's index on its long value",
                        false => "mend the row in the source, or the column or its type in the target",
                    };
                    let why = error.fix(fix);
                    self.rejected.take(&part.meta.schema, *version, row, why).map(|()| Written::Done { stale: 0 })
                }
                // The target cannot have a row with that key.
                [_] if error.code.is_some_and(|code| code::class(code) != code::of("23")) => {
                    Ok(Written::Done { stale: 0 })
                }
                [_] => Err(self.target.explain(error)),
                _ => self.write_each(part.halves().iter().map(std::slice::from_ref)),
            },
            (written, _) => written.map_err(|error| self.target.explain(error)),
        }
    }

    fn write_each<'a>(&mut self, groups: impl Iterator<Item = &'a [write::Part<'a>]>) -> Result<Written> {
        let mut all_stale = 0;
        for group in groups {
            let Written::Done { stale } = self.write_parts(group)? else { return Ok(Written::Outdated) };
            all_stale += stale;
        }
        Ok(Written::Done { stale: all_stale })
    }
}

impl SqlStore for PostgresStore {
    const RESERVED_PREFIXES: &'static [&'static str] = &[OWN_PREFIX];

    /// Writers share a lock with the table's name, and whoever alters the table or its record has that alone.
    fn session<T>(&mut self, access: Access<'_>, work: impl FnOnce(&mut dyn SqlSession) -> Result<T>) -> Result<T> {
        self.with(|connection, _| {
            let Access::Alter(table) = access else { return work(&mut Session(connection)) };
            // DDL that waits for a reader holds up all who come after it, so it gives way soon, and tries again.
            connection.execute(format!(
                "BEGIN; SELECT pg_advisory_xact_lock({}); SET LOCAL lock_timeout = '2s'",
                names::lock(table)
            ))?;
            let value = work(&mut Session(connection)).map_err(|error| match error.code {
                Some(code::LOCK_TIMEOUT) => {
                    error.context(format!("another session keeps the target's {} in use", table.table))
                }
                _ => error,
            })?;
            connection.execute("COMMIT").map(|()| value)
        })
    }

    fn write(&mut self, records: &[&TableRecord], tables: &[Folded<'_>]) -> Result<Written> {
        let parts = Vec::from_iter(records.iter().zip(tables).map(|(record, table)| write::Part::new(record, table)));
        self.write_each(parts.chunks(TABLES_PER_TRANSACTION))
    }

    fn begin(&mut self) -> Result<()> {
        self.with(|connection, _| connection.execute("BEGIN"))?;
        self.bounds = Bounds::JOINED;
        Ok(())
    }

    fn end(&mut self, commits: bool) -> Result<()> {
        let ended = self.with(|connection, _| connection.execute(if commits { "COMMIT" } else { "ROLLBACK" }));
        self.bounds = Bounds::ALONE;
        ended
    }

    fn raise_progress(&mut self, progress: &WriterProgress, at_least: u64) -> Result<bool> {
        self.with(|connection, _| metadata::raise_progress(connection, progress, at_least))
    }
}
