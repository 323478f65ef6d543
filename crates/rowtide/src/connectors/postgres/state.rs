//! PostgreSQL's own SQL for a state that is kept in it.

use super::{PostgresUrl, access};
use crate::api::{Address, Parsed, StateLocation};
use crate::state::{self, StateDatabase};
use rowtide_core::{Error, Result};
use rowtide_net::Record;
use rowtide_postgres::{Connection, code, sql};
use std::time::Duration;

pub(super) fn parse(address: &Address<'_>, default_name: Option<&str>) -> Parsed<dyn StateLocation> {
    Some(super::split(address)?.and_then(|url| state::in_database(url, default_name, PostgresUrl::new)))
}

impl StateDatabase for PostgresUrl {
    type Connection = Connection;
    /// Two sessions that create one table at once would clash, so they take turns.
    const TABLES: &'static str = "DO 'BEGIN PERFORM pg_advisory_xact_lock(hashtext(''_rowtide_states'')); END';
        CREATE TABLE IF NOT EXISTS _rowtide_leases (name text PRIMARY KEY, term bigint NOT NULL DEFAULT 0, holder text,
            expires timestamptz);
        CREATE TABLE IF NOT EXISTS _rowtide_reports (name text PRIMARY KEY, report text);
        CREATE TABLE IF NOT EXISTS _rowtide_states (name text PRIMARY KEY, term bigint NOT NULL DEFAULT 0, holder text,
            document text);
        CREATE TABLE IF NOT EXISTS _rowtide_requests (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
            name text NOT NULL, request text NOT NULL)";
    const NOW: &'static str = "clock_timestamp()";

    fn connect(&self, creates: bool, timeout: Duration) -> Result<Connection> {
        let mut connection = if creates { access::connect_or_create(self) } else { access::connect(self) }?;
        connection.set_timeout(timeout);
        connection.execute(access::DURABLE_COMMITS).map(|()| connection)
    }

    fn query(&self, connection: &mut Connection, statements: &str) -> Result<Vec<Record>> {
        connection.query(statements).map_err(|error| access::advise(error, self))
    }

    fn check_writable(&self) -> Result<()> {
        access::check_writable(self)
    }

    fn is_missing(error: &Error) -> bool {
        matches!(error.code, Some(code::NO_DATABASE | code::NO_TABLE))
    }

    fn literal(text: &str) -> String {
        sql::text(text)
    }

    fn insert_new(rest: &str) -> String {
        format!("INSERT INTO {rest} ON CONFLICT DO NOTHING")
    }

    fn put_report(values: &str) -> String {
        format!(
            "INSERT INTO _rowtide_reports VALUES {values} ON CONFLICT (name) DO UPDATE SET report = excluded.report"
        )
    }
}
