//! The publication, which lists the tables whose changes the log shows.

use crate::catalog::Table;
use crate::{Server, code, sql};
use rowtide_core::{Error, Result};

/// Publications that end with their run have names that begin so.
const TEMPORARY_PREFIX: &str = "rowtide_tmp_";
/// A statement locks each table that it names, and the server has room for a few thousand locks.
const TABLES_PER_STATEMENT: usize = 200;
/// Writers never queue behind the lock that publishing takes. But a statement that holds some tables and waits for
/// another must give up before the server takes it for a deadlock, and fails the application's DDL.
const SHORT_WAIT_MS: u32 = 50;
/// Just long enough for an autovacuum to give way.
const LONG_WAIT_MS: u32 = 1500;

/// A publication, which need not exist yet.
#[derive(Clone, Debug, Default)]
pub struct Publication {
    /// Its name, unquoted.
    pub name: String,
    /// Whether rowtide has made it, or will. Any other is never changed.
    pub is_own: bool,
    /// `None` if it does not exist.
    pub oid: Option<u32>,
    slot: String,
    omits_changes: bool,
}

impl Publication {
    /// A name for a slot and a publication that end with their run.
    pub fn temporary_name(random: u64) -> String {
        format!("{TEMPORARY_PREFIX}{random:016x}")
    }

    /// Marks it as ours, and tells an operator what it is for.
    fn comment(&self) -> String {
        format!("rowtide keeps this up to date for the slot {}", self.slot)
    }

    /// Looks it up. It is ours if it was made for this slot.
    pub fn find(server: &mut Server, name: &str, slot: &str) -> Result<Self> {
        let found = server.connection.first(format!(
            "SELECT oid, obj_description(oid, 'pg_publication'), pubinsert AND pubupdate AND pubdelete AND pubtruncate \
             FROM pg_publication WHERE pubname = {}",
            sql::text(name)
        ))?;
        let omits_changes = found.text(2) == "f";
        let publication =
            Self { name: name.into(), is_own: true, oid: found.number(0), slot: slot.into(), omits_changes };
        Ok(Self { is_own: publication.oid.is_none() || found.text(1) == publication.comment(), ..publication })
    }

    /// The one that has its name now.
    pub fn find_again(&self, server: &mut Server) -> Result<Self> {
        Self::find(server, &self.name, &self.slot)
    }

    /// Makes it, with no tables.
    pub fn create(&mut self, server: &mut Server) -> Result<()> {
        let name = sql::name(&self.name);
        let generated = if server.version >= 18 { ", publish_generated_columns = stored" } else { "" };
        let created = server.connection.first(format!(
            "SET LOCAL synchronous_commit = local; \
             CREATE PUBLICATION {name} WITH (publish_via_partition_root = true{generated}); \
             COMMENT ON PUBLICATION {name} IS {}; SELECT oid FROM pg_publication WHERE pubname = {}",
            sql::text(&self.comment()),
            sql::text(&self.name)
        ));
        self.oid = created
            .map_err(|error| if error.code == Some(code::DENIED) { cannot_create(server) } else { error })?
            .number(0);
        Ok(())
    }

    /// Fails if it leaves a kind of change out, or if it is missing and the role could not make it.
    pub fn check(&self, server: &mut Server) -> Result<()> {
        if self.omits_changes {
            return Err(Error::setup(format!("the publication {} leaves some kinds of change out", self.name)).fix(
                format!(
                    "ALTER PUBLICATION {} SET (publish = 'insert, update, delete, truncate');",
                    sql::name(&self.name)
                ),
            ));
        }
        let found = server.connection.first("SELECT has_database_privilege(current_database(), 'CREATE')")?;
        if self.oid.is_some() || found.text(0) == "t" { Ok(()) } else { Err(cannot_create(server)) }
    }

    /// Adds tables, or with `DROP` removes them. Gives the refusal if some are left, as while DDL has them locked.
    pub fn alter(&self, server: &mut Server, verb: &str, tables: &[&Table]) -> Result<Option<Error>> {
        let mut attempt = |tables: &[&Table], wait_ms: u32| {
            let names = sql::list(tables.iter().map(|table| format!("ONLY {}", sql::table(&table.name))));
            let settings = format!("SET LOCAL lock_timeout = {wait_ms}; SET LOCAL synchronous_commit = local");
            match server
                .connection
                .execute(format!("{settings}; ALTER PUBLICATION {} {verb} TABLE {names}", sql::name(&self.name)))
            {
                Err(error) if error.code.is_some() => Ok(Some(error)),
                outcome => outcome.map(|()| None),
            }
        };
        let mut refusal = None;
        for some in tables.chunks(TABLES_PER_STATEMENT) {
            if attempt(some, SHORT_WAIT_MS)?.is_some() {
                for one in some.chunks(1) {
                    refusal = attempt(one, if refusal.is_none() { LONG_WAIT_MS } else { SHORT_WAIT_MS })?.or(refusal);
                }
            }
        }
        Ok(refusal)
    }

    /// Drops it, if it is ours. True if it did.
    pub fn remove(&self, server: &mut Server) -> Result<bool> {
        let is_there = self.is_own && self.oid.is_some();
        if is_there {
            server.connection.execute(format!("DROP PUBLICATION IF EXISTS {}", sql::name(&self.name)))?;
        }
        Ok(is_there)
    }

    /// Marks a temporary one as in use for as long as this connection lasts, and drops those that are not.
    pub fn claim_temporary(&self, server: &mut Server) -> Result<()> {
        let name = sql::text(&self.name);
        server.connection.execute(format!("SELECT pg_advisory_lock(hashtextextended({name}, 0))"))?;
        let left = server.connection.query(format!(
            "SELECT pubname FROM pg_publication WHERE CASE WHEN starts_with(pubname, '{TEMPORARY_PREFIX}') \
             AND pubname <> {name} AND pg_has_role(pubowner, 'USAGE') THEN pg_try_advisory_xact_lock(hashtextextended(pubname, 0)) END"
        ))?;
        left.iter().try_for_each(|name| Self::find(server, &name.text(0), &name.text(0))?.remove(server).map(drop))
    }
}

fn cannot_create(server: &Server) -> Error {
    let database = sql::name(&server.login.database);
    Error::setup(format!("{} may not make a publication in {database}", server.role()))
        .fix(format!("GRANT CREATE ON DATABASE {database} TO {};", server.role()))
        .fix("have the tables' owner make one, and name it with ?publication=")
}
