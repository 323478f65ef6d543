//! MySQL's own SQL for a state that is kept in it.

use super::{MySqlUrl, access};
use crate::api::{Address, Parsed, StateLocation};
use crate::state::{self, StateDatabase};
use rowtide_core::{Error, Fault, Result};
use rowtide_mysql::code::{NO_DATABASE, NO_TABLE};
use rowtide_mysql::{Connection, Record, sql};
use std::time::Duration;

const PRIVILEGES: &str = "SELECT, INSERT, UPDATE, DELETE, CREATE";

pub(super) fn parse(address: &Address<'_>, default_name: Option<&str>) -> Parsed<dyn StateLocation> {
    let database = |url| match MySqlUrl::new(url)? {
        MySqlUrl { database: None, .. } => {
            Err(Error::setup("it names no database").fix("add it after the host, like /rowtide"))
        }
        url => Ok(url),
    };
    Some(super::split(address)?.and_then(|url| state::in_database(url, default_name, database)))
}

impl StateDatabase for MySqlUrl {
    type Connection = Connection;
    const TABLES: &'static str = "
    CREATE TABLE IF NOT EXISTS _rowtide_leases (name VARBINARY(255) PRIMARY KEY, term BIGINT NOT NULL DEFAULT 0,
        holder VARBINARY(32), expires DATETIME(6)) ENGINE = InnoDB;
    CREATE TABLE IF NOT EXISTS _rowtide_reports (name VARBINARY(255) PRIMARY KEY, report LONGBLOB) ENGINE = InnoDB;
    CREATE TABLE IF NOT EXISTS _rowtide_states (name VARBINARY(255) PRIMARY KEY, term BIGINT NOT NULL DEFAULT 0,
        holder VARBINARY(32), document LONGBLOB) ENGINE = InnoDB;
    CREATE TABLE IF NOT EXISTS _rowtide_requests (id BIGINT AUTO_INCREMENT PRIMARY KEY, name VARBINARY(255) NOT NULL,
        request LONGBLOB NOT NULL) ENGINE = InnoDB";
    const NOW: &'static str = "UTC_TIMESTAMP(6)";

    fn connect(&self, creates: bool, timeout: Duration) -> Result<Connection> {
        let mut connection = access::connect(self)?;
        connection.set_timeout(timeout);
        let used = match creates {
            true => access::use_or_create(&mut connection, self),
            false => connection.execute(format!("USE {}", access::database_of(self))),
        };
        used.map_err(|error| access::advise(error, self, connection.account(), PRIVILEGES)).map(|()| connection)
    }

    fn query(&self, connection: &mut Connection, statements: &str) -> Result<Vec<Record>> {
        connection.query(statements).map_err(|error| match error.fault {
            Fault::Stop if statements.contains("SET document") => {
                error.fix("check that the state fits the server's max_allowed_packet")
            }
            _ => access::advise(error, self, connection.account(), PRIVILEGES),
        })
    }

    fn check_writable(&self) -> Result<()> {
        access::try_writing(&mut access::connect(self)?, self, PRIVILEGES)
    }

    fn is_missing(error: &Error) -> bool {
        matches!(error.code, Some(NO_DATABASE | NO_TABLE))
    }

    fn literal(text: &str) -> String {
        sql::string(text)
    }

    fn insert_new(rest: &str) -> String {
        format!("INSERT IGNORE INTO {rest}")
    }

    fn put_report(values: &str) -> String {
        format!("REPLACE INTO _rowtide_reports VALUES {values}")
    }
}
