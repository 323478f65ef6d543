//! A connection to a source, and what is known about that server.

use crate::cursor::Malformed;
use crate::{Connection, Login, Lsn, Snapshot, sql};
use rowtide_core::{Error, Result};
use rowtide_net::{Host, Record};
use std::time::{Duration, Instant};

/// The oldest major version that is read.
const OLDEST: u32 = 13;
/// After this long, the server is asked whether a transaction that no query sees still runs.
const VISIBILITY_PATIENCE: Duration = Duration::from_secs(1);
const REPORT_INTERVAL: Duration = Duration::from_secs(60);

/// A primary whose tables and log can be read.
pub struct Server {
    /// For the catalog, and for reads.
    pub connection: Connection,
    /// Which of the URL's hosts it is.
    pub host: Host,
    /// Its major version.
    pub version: u32,
    /// How to open further connections.
    pub login: Login,
    /// When it was last started.
    pub started: String,
    page_bytes: u64,
    segment_bytes: u64,
    /// The last snapshot that `log_end` has seen, and where the log ended when it first saw that.
    end: (Snapshot, Lsn),
}

pub(crate) fn parsed<T: std::str::FromStr>(record: &Record, index: usize) -> Result<T> {
    Ok(record.number(index).ok_or(Malformed)?)
}

impl Server {
    /// Fails unless it is a primary, of a version that rowtide reads.
    pub fn connect(host: &Host, login: &Login) -> Result<Self> {
        let mut connection = Connection::open(host, login)?;
        let found = connection.first(
            "SELECT current_setting('server_version_num')::int / 10000, pg_is_in_recovery(), \
             current_setting('wal_block_size'), pg_size_bytes(current_setting('wal_segment_size')), pg_postmaster_start_time()",
        )?;
        let version = parsed(&found, 0)?;
        if version < OLDEST {
            return Err(
                Error::setup(format!("{host} is PostgreSQL {version}")).fix(format!("upgrade it to {OLDEST} or later"))
            );
        }
        if found.text(1) == "t" {
            return Err(Error::retry(format!("{host} is a standby")).fix("name its primary, or list both hosts"));
        }
        let page_bytes = parsed(&found, 2)?;
        let segment_bytes = parsed(&found, 3)?;
        let end = Default::default();
        Ok(Self {
            connection,
            host: host.clone(),
            version,
            login: login.clone(),
            started: found.text(4),
            page_bytes,
            segment_bytes,
            end,
        })
    }

    /// Its clock, as the time since 1970.
    pub fn now(&mut self) -> Result<Duration> {
        let found = self.connection.first("SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint")?;
        parsed(&found, 0).map(Duration::from_micros)
    }

    /// What its clock showed at an earlier moment, or a little later.
    pub fn now_at(&mut self, moment: Instant) -> Result<Duration> {
        let since = moment.elapsed();
        Ok(self.now()?.saturating_sub(since))
    }

    /// What a query sees now, and a place in the log that all of that lies before.
    ///
    /// The stream gets only as far as the log is flushed. So while no transaction ends, the place stays the same.
    pub fn log_end(&mut self) -> Result<(&Snapshot, Lsn)> {
        let found = self.connection.first(
            "SELECT pg_current_snapshot(), pg_current_wal_insert_lsn(), current_setting('synchronous_standby_names')",
        )?;
        // It can be changed at any time, and a commit would then wait for us while we wait for it.
        self.check_standbys(&found.text(2))?;
        let snapshot = parsed(&found, 0)?;
        if snapshot != self.end.0 {
            self.end = (snapshot, parsed::<Lsn>(&found, 1)?.before_header(self.page_bytes, self.segment_bytes));
        }
        Ok((&self.end.0, self.end.1))
    }

    /// Fails if the server would take a reader of a slot for one of these synchronous standbys.
    pub fn check_standbys(&self, names: &str) -> Result<()> {
        if !names.split([' ', ',', '(', ')', '"']).any(|name| name == "*" || name.eq_ignore_ascii_case("rowtide")) {
            return Ok(());
        }
        let cause =
            format!("{} has synchronous_standby_names='{names}', so its commits would wait for rowtide", self.host);
        Err(Error::setup(cause)
            .fix("ALTER SYSTEM SET synchronous_standby_names = 'THE NAMES OF YOUR STANDBYS'; SELECT pg_reload_conf();"))
    }

    /// Has the server flush its log soon, by ending a transaction.
    pub fn nudge(&mut self) -> Result<()> {
        self.connection
            .execute("SELECT pg_current_xact_id() WHERE pg_current_wal_flush_lsn() < pg_current_wal_insert_lsn()")
    }

    /// Waits until queries see these transactions, or they are rolled back.
    pub fn await_visible(&mut self, xids: &[u32]) -> Result<()> {
        let started = Instant::now();
        let mut next_report = VISIBILITY_PATIENCE * 5;
        let mut unseen = xids.to_vec();
        loop {
            let (snapshot, _) = self.log_end()?;
            unseen.retain(|xid| !snapshot.sees(*xid));
            let waited = started.elapsed();
            if unseen.is_empty() {
                return Ok(());
            } else if waited > VISIBILITY_PATIENCE {
                // An id that a crash has cut off stays above those that have ended, for as long as none is given out.
                let holders = self.connection.query(format!(
                    "SELECT transactionid, pid FROM pg_locks WHERE mode = 'ExclusiveLock' AND transactionid::text::bigint IN ({})",
                    sql::list(&unseen)
                ))?;
                let Some(holder) = holders.first() else { return Ok(()) };
                if waited > next_report {
                    next_report += REPORT_INTERVAL;
                    log::warn!("waiting for transaction {} of process {} to end", holder.text(0), holder.text(1));
                }
            }
            std::thread::sleep((waited / 4).clamp(Duration::from_micros(200), Duration::from_millis(200)));
        }
    }

    /// The role's name, quoted for a statement.
    pub fn role(&self) -> String {
        sql::name(&self.login.user)
    }
}
