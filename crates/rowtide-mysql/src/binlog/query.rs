//! Parses the event that holds a statement's text, and the settings of the session that ran it.

use super::compressed;
use super::event::{Event, kind};
use crate::cursor::{Cursor, Malformed, Parsed, lossy};
use crate::ddl::Session;
use crate::{Charset, Dialect, Server};
use rowtide_core::{Collation, Result};
use std::borrow::Cow;

/// A statement as the log holds it.
#[derive(Debug, Default)]
pub struct Query<'a> {
    /// The id of the connection that ran it.
    pub thread: u32,
    /// The offset at which its event begins, as [`Event::start`] gives it.
    pub start: Option<u64>,
    /// The session's default database. It is empty if there was none.
    pub database: String,
    /// The statement in the client's character set. [`Query::decoded`] gives it as UTF-8.
    pub text: Cow<'a, [u8]>,
    /// Whether its text may not say what it did: it failed partway, or is one phase of an ALTER that MariaDB logs
    /// twice.
    pub incomplete: bool,
    /// Whether it may be about a temporary table that hides the real one.
    pub session_bound: bool,
    sql_mode: u64,
    client_collation: u16,
    connection_collation: u16,
    /// The session's zone, which is logged only if the statement depended on it.
    time_zone: Option<String>,
    explicit_timestamp_defaults: bool,
    status: &'a [u8],
}

impl<'a> Query<'a> {
    /// Parses a query event, and inflates its text if that is compressed. The session's settings are left at their
    /// defaults: they are read only for a statement that reaches a [`Listener`](super::Listener).
    pub fn parse(event: &Event<'a>) -> Parsed<Self> {
        let mut body = Cursor(event.body);
        let thread = body.le(4)? as u32;
        let _duration = body.take(4)?;
        let database_length = body.byte()?;
        let error = body.le(2)?;
        let status_length = body.le(2)?;
        if event.kind == kind::EXECUTE_LOAD_QUERY {
            body.take(13)?;
        }
        let status = body.take(status_length as usize)?;
        let database = body.take(database_length.into())?;
        let _terminator = body.byte()?;
        let mut text = Cow::Borrowed(body.0);
        if event.kind == kind::QUERY_COMPRESSED {
            text = Cow::Owned(Vec::new());
            compressed::inflate(body.0, text.to_mut())?;
        }
        let incomplete = error != 0;
        let session_bound = event.is_session_bound();
        Ok(Self {
            thread,
            start: event.start(),
            database: lossy(database),
            text,
            incomplete,
            session_bound,
            status,
            ..Self::default()
        })
    }

    /// The text as UTF-8, and whether its strings are sure to read as the server stored them. It may have to fetch a
    /// character set from the server.
    pub fn decoded(&self, server: &mut Server) -> Result<(String, bool)> {
        let dialect = server.dialect.clone();
        let client = dialect.collation(self.client_collation.into());
        let connection = dialect.collation(self.connection_collation.into());
        let (text, exact) = client.map_or(Ok(Charset::Utf8), |client| server.charset(client))?.decode(&self.text);
        let converted = client.map(Collation::charset) != connection.map(Collation::charset)
            || client == Some(&Collation::binary());
        // In these, even ASCII has other bytes, and a binary column takes those.
        let is_wide = |connection: &Collation| ["ucs2", "utf16", "utf16le", "utf32"].contains(&connection.charset());
        let is_ascii = self.text.is_ascii() && !connection.is_some_and(is_wide);
        Ok((text, is_ascii || (exact && !converted)))
    }

    /// The settings under which the text must be parsed.
    pub fn session<'b>(&'b self, dialect: &'b Dialect) -> Session<'b> {
        let Self { sql_mode, explicit_timestamp_defaults, .. } = *self;
        Session {
            dialect,
            database: &self.database,
            sql_mode,
            time_zone: self.time_zone.as_deref(),
            explicit_timestamp_defaults,
        }
    }

    /// Fills in the session's settings. They have no lengths, so reading ends at the first that we do not know.
    pub(super) fn read_session(&mut self) {
        let mut status = Cursor(self.status);
        while self.read_setting(&mut status).is_ok() {}
    }

    /// Reads one status variable. Those that do not matter are skipped by their size.
    fn read_setting(&mut self, status: &mut Cursor<'_>) -> Parsed<()> {
        const MARIADB_EXPLICIT_DEFAULTS: u64 = 1 << 24;
        const TOO_MANY_DATABASES: u8 = 254;
        const FLAGS: u8 = 0;
        const SQL_MODE: u8 = 1;
        const COLLATIONS: u8 = 4;
        const TIME_ZONE: u8 = 5;
        const CATALOG: u8 = 6;
        const INVOKER: u8 = 11;
        const UPDATED_DATABASES: u8 = 12;
        const EXPLICIT_DEFAULTS: u8 = 16;
        const MARIADB_ALTER_PHASE: u8 = 130;
        match status.byte()? {
            FLAGS => self.explicit_timestamp_defaults = status.le(4)? & MARIADB_EXPLICIT_DEFAULTS != 0,
            SQL_MODE => self.sql_mode = status.le(8)?,
            COLLATIONS => {
                let mut ids = Cursor(status.take(4)?);
                self.client_collation = ids.le(2)? as u16;
                self.connection_collation = ids.le(2)? as u16;
                status.take(2)?;
            }
            TIME_ZONE => self.time_zone = Some(lossy(status.counted(1)?)),
            CATALOG => drop(status.counted(1)?),
            INVOKER => drop((status.counted(1)?, status.counted(1)?)),
            UPDATED_DATABASES => {
                for _ in 0..Some(status.byte()?).filter(|count| *count != TOO_MANY_DATABASES).unwrap_or(0) {
                    status.take(memchr::memchr(0, status.0).ok_or(Malformed)? + 1)?;
                }
            }
            EXPLICIT_DEFAULTS => self.explicit_timestamp_defaults = status.byte()? != 0,
            MARIADB_ALTER_PHASE => self.incomplete |= status.byte()? & 0b1110 != 0,
            19 | 20 => drop(status.take(1)?),
            7 | 8 | 18 => drop(status.take(2)?),
            13 | 128 => drop(status.take(3)?),
            3 | 10 => drop(status.take(4)?),
            9 | 17 | 129 => drop(status.take(8)?),
            _ => return Err(Malformed),
        }
        Ok(())
    }
}
