//! Getting at a database that rowtide writes to: a target, or the one that keeps a state.

use super::MySqlUrl;
use crate::store::names::OWN_PREFIX;
use rowtide_core::{Error, Result};
use rowtide_mysql::{Connection, Host, code, sql};

/// Each privilege, with a statement that needs it. The server looks at the rights before it looks for the table,
/// so on one that is missing these change nothing.
const TRIALS: [(&str, &str); 8] = [
    ("SELECT", "SELECT 1 FROM {}"),
    ("INSERT", "INSERT INTO {} VALUES ()"),
    ("UPDATE", "UPDATE {} SET a = 1"),
    ("DELETE", "DELETE FROM {}"),
    ("CREATE", "CREATE TABLE {} LIKE {}"),
    ("ALTER", "ALTER TABLE {} ADD a INT"),
    ("DROP", "TRUNCATE TABLE {}"),
    ("INDEX", "CREATE INDEX a ON {} (a)"),
];

/// Connects as `connect_to_host` does.
pub fn connect(url: &MySqlUrl) -> Result<Connection> {
    connect_to_host(url).map(|(_, connection)| connection)
}

/// The first host that answers and can be written to.
pub fn connect_to_host(url: &MySqlUrl) -> Result<(Host, Connection)> {
    rowtide_net::first_to_answer(&url.hosts, |host| {
        let mut connection = Connection::open(host, &url.login)?;
        // Such a server refuses writes under READ COMMITTED. This level is as right for us, with more deadlocks.
        if connection.first("SELECT @@log_bin AND @@binlog_format = 'STATEMENT'")?.text(0) == "1" {
            connection.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")?;
        }
        match url.hosts.len() == 1 || connection.first("SELECT @@read_only = 0")?.text(0) == "1" {
            true => Ok((host.clone(), connection)),
            false => Err(Error::retry(format!("{host} cannot be written to")).fix("turn read_only off there")),
        }
    })
}

/// The name of the URL's database, quoted for a statement.
pub fn database_of(url: &MySqlUrl) -> String {
    sql::name(url.database.as_deref().unwrap_or_default())
}

/// An account may have every right inside the database, and none to create it.
pub fn use_or_create(connection: &mut Connection, url: &MySqlUrl) -> Result<()> {
    let database = database_of(url);
    match connection.execute(format!("USE {database}")) {
        Err(error) if error.code == Some(code::NO_DATABASE) => {
            connection.execute(format!("CREATE DATABASE IF NOT EXISTS {database}; USE {database}"))
        }
        outcome => outcome,
    }
}

/// Adds the remedy, if the account lacks one of the `privileges`.
pub fn advise(error: Error, url: &MySqlUrl, account: &str, privileges: &str) -> Error {
    match error.code {
        Some(code::DATABASE_DENIED | code::TABLE_DENIED | code::COLUMN_DENIED) => {
            error.fix(format!("GRANT {privileges} ON {}.* TO {account};", database_of(url)))
        }
        Some(code::READ_ONLY | code::READ_ONLY_MODE) => error.fix("SET GLOBAL read_only = OFF; or name its primary"),
        _ => error,
    }
}

/// Fails if the account could not use the `privileges` there.
pub fn try_writing(connection: &mut Connection, url: &MySqlUrl, privileges: &str) -> Result<()> {
    let absent = format!("{}.{OWN_PREFIX}_{:016x}", database_of(url), fastrand::u64(..));
    let account = connection.account().to_owned();
    let trials = TRIALS.iter().filter(|(privilege, _)| privileges.contains(privilege));
    let refusals = trials.filter_map(|(_, trial)| connection.execute(trial.replace("{}", &absent)).err());
    refusals
        .map(|error| advise(error, url, &account, privileges))
        .find(|error| !error.fixes.is_empty())
        .map_or(Ok(()), Err)
}
