//! Getting at a database that rowtide writes to: a target, or the one that keeps a state.

use super::PostgresUrl;
use rowtide_core::{Error, Result};
use rowtide_postgres::{Connection, Login, Server, code, sql};

/// Has a commit wait until it is on disk, or for more if the server is set up so.
pub const DURABLE_COMMITS: &str =
    "SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off'";

/// The first host that answers and is no standby.
pub fn primary(url: &PostgresUrl) -> Result<Server> {
    rowtide_net::first_to_answer(&url.hosts, |host| Server::connect(host, &url.login))
}

/// A session in which rowtide's own tables need no schema.
pub fn connect(url: &PostgresUrl) -> Result<Connection> {
    let mut connection = primary(url)?.connection;
    connection.execute("SET search_path = public").map(|()| connection)
}

/// A session in the database that every server has.
fn connect_beside(url: &PostgresUrl) -> Result<Connection> {
    connect(&PostgresUrl { login: Login { database: "postgres".into(), ..url.login.clone() }, ..url.clone() })
}

fn cannot_create(url: &PostgresUrl) -> Error {
    let database = sql::name(&url.login.database);
    let role = sql::name(&url.login.user);
    Error::setup(format!("there is no database {database}, and {role} may not create it"))
        .fix(format!("CREATE DATABASE {database} OWNER {role};"))
}

/// Creates the database if it is missing.
pub fn connect_or_create(url: &PostgresUrl) -> Result<Connection> {
    match connect(url) {
        Err(error) if error.code == Some(code::NO_DATABASE) => {
            let create =
                format!("CREATE DATABASE {} TEMPLATE template0 ENCODING 'UTF8'", sql::name(&url.login.database));
            let created = connect_beside(url).and_then(|mut connection| connection.execute(create));
            // Another process may have been first.
            connect(url).map_err(|error| match created {
                Err(refusal) if refusal.code != Some(code::DENIED) => cannot_create(url).context(refusal.cause),
                Err(_) => cannot_create(url),
                Ok(()) => error,
            })
        }
        outcome => outcome,
    }
}

/// Adds the remedy, if the role lacks a privilege.
pub fn advise(error: Error, url: &PostgresUrl) -> Error {
    let database = sql::name(&url.login.database);
    let role = sql::name(&url.login.user);
    match error.code {
        Some(code::DENIED) => error
            .fix(format!("GRANT CREATE ON DATABASE {database} TO {role}; GRANT ALL ON SCHEMA public TO {role};"))
            .fix(format!("if it is about a table that is there, make {role} its owner")),
        Some(code::READ_ONLY) => error.fix("turn default_transaction_read_only off, or name the primary"),
        _ => error,
    }
}

/// Fails if the role could not make rowtide's own tables there. Changes nothing.
pub fn check_writable(url: &PostgresUrl) -> Result<()> {
    let role = sql::name(&url.login.user);
    let mut connection = match connect(url) {
        Err(error) if error.code == Some(code::NO_DATABASE) => {
            let may = "SELECT rolcreatedb OR rolsuper FROM pg_roles WHERE rolname = current_user";
            let found = connect_beside(url).and_then(|mut connection| connection.first(may));
            return if found.is_ok_and(|found| found.text(0) == "t") { Ok(()) } else { Err(cannot_create(url)) };
        }
        connection => connection?,
    };
    let found = connection.first(
        "SELECT (SELECT has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE') FROM pg_namespace \
         WHERE nspname = 'public'), current_setting('transaction_read_only'), current_setting('server_encoding')",
    )?;
    match [0, 1, 2].map(|index| found.text(index)).each_ref().map(String::as_str) {
        ["", ..] => Err(Error::setup("the database has no schema public")
            .fix(format!("CREATE SCHEMA public AUTHORIZATION {role};"))),
        ["f", ..] => {
            Err(Error::setup(format!("{role} may not create tables"))
                .fix(format!("GRANT ALL ON SCHEMA public TO {role};")))
        }
        [_, "on", _] => Err(Error::setup(format!("{role} may only read"))
            .fix(format!("ALTER ROLE {role} SET default_transaction_read_only = off;"))),
        [.., "UTF8" | "SQL_ASCII"] => Ok(()),
        [.., encoding] => Err(Error::setup(format!("the database is in {encoding}, which lacks most characters"))
            .fix("name one in UTF8, or a new one")),
    }
}
