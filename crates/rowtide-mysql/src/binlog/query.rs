//! The event that holds a statement's text.

use super::compressed;
use super::event::{Event, kind};
use crate::cursor::{Cursor, Malformed, Parsed, lossy};
use crate::ddl::Session;
use crate::{Charset, Dialect, Server};
use rowtide_core::{Collation, Result};
use std::borrow::Cow;

#[derive(Debug, Default)]
pub struct Query<'a> {
    pub thread: u32,
    pub start: Option<u64>,
    /// The session's default database.
    pub database: String,
    /// In the character set of `client_collation`.
    pub text: Cow<'a, [u8]>,
    /// It failed partway, or is one phase of an ALTER that MariaDB logs twice. So its text does not say what it did.
    pub incomplete: bool,
    /// It may be about a temporary table that hides the real one.
    pub session_bound: bool,
    sql_mode: u64,
    client_collation: u16,
    connection_collation: u16,
    /// Logged only if the statement depended on it.
    time_zone: Option<String>,
    explicit_timestamp_defaults: bool,
    status: &'a [u8],
}

impl<'a> Query<'a> {
    pub fn parse(event: &Event<'a>) -> Parsed<Self> {
        let mut body = Cursor(event.body);
        let (thread, _duration, database_length) = (body.le(4)? as u32, body.take(4)?, body.byte()?);
        let (error, status_length) = (body.le(2)?, body.le(2)?);
        if event.kind == kind::EXECUTE_LOAD_QUERY {
            body.take(13)?;
        }
        let status = body.take(status_length as usize)?;
        let (database, _terminator) = (body.take(database_length.into())?, body.byte()?);
        let mut text = Cow::Borrowed(body.0);
        if event.kind == kind::QUERY_COMPRESSED {
            text = Cow::Owned(Vec::new());
            compressed::inflate(body.0, text.to_mut())?;
        }
        let (incomplete, session_bound) = (error != 0, event.is_session_bound());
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

    /// The text, and whether its strings are sure to read as the server stored them.
    pub fn decoded(&self, server: &mut Server) -> Result<(String, bool)> {
        let dialect = server.dialect.clone();
        let [client, connection] =
            [self.client_collation, self.connection_collation].map(|id| dialect.collation(id.into()));
        let (text, exact) = client.map_or(Ok(Charset::Utf8), |client| server.charset(client))?.decode(&self.text);
        let converted = client.map(Collation::charset) != connection.map(Collation::charset)
            || client == Some(&Collation::binary());
        Ok((text, self.text.is_ascii() || (exact && !converted)))
    }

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

    fn read_setting(&mut self, status: &mut Cursor<'_>) -> Parsed<()> {
        const MARIADB_EXPLICIT_DEFAULTS: u64 = 1 << 24;
        const TOO_MANY_DATABASES: u8 = 254;
        match status.byte()? {
            0 => self.explicit_timestamp_defaults = status.le(4)? & MARIADB_EXPLICIT_DEFAULTS != 0,
            1 => self.sql_mode = status.le(8)?,
            4 => {
                (self.client_collation, self.connection_collation) = (status.le(2)? as u16, status.le(2)? as u16);
                status.take(2)?;
            }
            5 => self.time_zone = Some(lossy(status.counted(1)?)),
            6 => drop(status.counted(1)?),
            11 => drop((status.counted(1)?, status.counted(1)?)),
            12 => {
                for _ in 0..Some(status.byte()?).filter(|count| *count != TOO_MANY_DATABASES).unwrap_or(0) {
                    status.take(memchr::memchr(0, status.0).ok_or(Malformed)? + 1)?;
                }
            }
            16 => self.explicit_timestamp_defaults = status.byte()? != 0,
            130 => self.incomplete |= status.byte()? & 0b1110 != 0,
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
