//! Whether a server's binlog holds every change that is made there.

use crate::Server;
use crate::catalog::SYSTEM_DATABASES;
use rowtide_core::{Error, Fault, Result};

impl Server {
    /// Lists the reasons why the log would miss changes to these databases, or could not be read. The list is empty if
    /// all is well. An error means that the check itself failed.
    pub fn problems(&mut self, databases: &[&str]) -> Result<Vec<Error>> {
        let host = self.host.clone();
        let mariadb = self.dialect.mariadb;
        let mut problems = Vec::new();
        if self.connection.series() < if mariadb { [10, 6] } else { [8, 0] } {
            let problem = Error::setup(format!("{host} runs version {}", self.connection.version()));
            return Ok(vec![problem.fix("use MySQL 8.0 or MariaDB 10.6, or a later one")]);
        }
        if self.variable("log_bin")?.as_deref() != Some("1") {
            problems.push(
                Error::setup(format!("the binlog of {host} is off"))
                    .fix("set log_bin=binlog and binlog_format=ROW in the server's configuration, and restart it"),
            );
        }
        if let Some(format) = self.variable("binlog_format")?.filter(|format| format != "ROW") {
            problems.push(
                Error::setup(format!("{host} has binlog_format={format}, so its log does not hold the rows"))
                    .fix(self.setting("binlog_format = 'ROW'")),
            );
        }
        let status = match self.log_status() {
            Err(error) if error.fault == Fault::Setup => return Ok([problems, vec![error]].concat()),
            status => status?,
        };
        let do_db = status.text(2);
        let ignore_db = status.text(3);
        let listed = |list: &str, database: &str| list.split(',').any(|listed| listed == database);
        for database in
            databases.iter().filter(|name| listed(&ignore_db, name) || !(do_db.is_empty() || listed(&do_db, name)))
        {
            problems.push(
                Error::setup(format!("{host} leaves the database {database} out of its binlog"))
                    .fix("remove binlog-do-db and binlog-ignore-db from the server's configuration"),
            );
        }
        if !self.logs_replicated_changes()? && self.is_replica()? {
            let setting = if mariadb { "log_slave_updates" } else { "log_replica_updates" };
            problems.push(
                Error::setup(format!("{host} is a replica that does not log the changes it applies"))
                    .fix(format!("set {setting}=ON in its configuration, and restart it"))
                    .fix("read from its primary"),
            );
        }
        Ok(problems)
    }

    /// The option by which the log may lack DDL on any table, if the server has one. It filters DDL by the session's
    /// default database, whatever table that names.
    pub fn ddl_filter(&mut self) -> Result<Option<&'static str>> {
        let status = self.log_status()?;
        // No application works from a system database.
        let is_in_use = |database: &str| !database.is_empty() && !SYSTEM_DATABASES.contains(&database);
        Ok(match () {
            () if !status.text(2).is_empty() => Some("binlog-do-db"),
            () if status.text(3).split(',').any(is_in_use) => Some("binlog-ignore-db"),
            () => None,
        })
    }

    /// Whether it would log the changes that it applies as a replica. Only a restart changes that.
    pub fn logs_replicated_changes(&mut self) -> Result<bool> {
        Ok(self.variable("log_slave_updates")?.or(self.variable("log_replica_updates")?).as_deref() != Some("0"))
    }

    /// A text that changes whenever it applies a transaction as a replica. On MySQL that needs GTIDs.
    pub fn replicated_so_far(&mut self) -> Result<String> {
        let name = if self.dialect.mariadb { "gtid_slave_pos" } else { "gtid_executed" };
        let all = self.variable(name)?.unwrap_or_default();
        let is_own = |part: &str| !self.dialect.mariadb && part.starts_with(&self.identity);
        let mut parts: Vec<_> = all.split(',').map(str::trim).filter(|part| !is_own(part)).collect();
        parts.sort_unstable();
        Ok(parts.join(","))
    }

    /// Whether it is set up to follow another server.
    pub fn is_replica(&mut self) -> Result<bool> {
        // MariaDB's plain form leaves out the connections that have a name.
        match self.connection.query(if self.dialect.mariadb {
            "SHOW ALL REPLICAS STATUS"
        } else {
            "SHOW REPLICA STATUS"
        }) {
            // MariaDB keeps that for another grant.
            Err(error) if error.fault == Fault::Setup => {
                Ok(self.connection.first("SHOW GLOBAL STATUS LIKE 'Slaves_running'")?.number::<u32>(1) > Some(0))
            }
            channels => Ok(!channels?.is_empty()),
        }
    }
}
