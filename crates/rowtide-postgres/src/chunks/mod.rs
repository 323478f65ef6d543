//! Runs a snapshot's jobs against the source. It only reads, on connections of its own, and never holds a writer up.

mod querier;
mod select;

use crate::catalog::Table;
use crate::client::ResultColumn;
use crate::cursor::{Cursor, Malformed};
use crate::{Connection, Login, Server, code, sql};
use rowtide_core::capture::{Answer, Found, Job, Rows, Task};
use rowtide_core::view::read_documents;
use rowtide_core::{Cell, Column, Error, Fault, Key, PgType, Result, RowWriter, Schema, Span};
use rowtide_net::{Host, LargeRowPermit, MAX_CHUNK_BYTES, SharedReading};
use select::Select;
use std::sync::Arc;
use std::time::Duration;

/// Left to itself, the planner may sort the whole table for each chunk. Rows in key order are what an index has.
const PLANNING: &str = "SET enable_sort = off; SET max_parallel_workers_per_gather = 0";
/// A read that holds one partition and waits for another must give way before the server takes it for a deadlock, and
/// fails the application's statement.
const GIVING_WAY: &str = "SET lock_timeout = '200ms'";
const NO_SEARCH_PATH: &str = "SET search_path = ''";
const LOCK_PAUSE: Duration = Duration::from_millis(50);
/// The messages that end a result are no longer than this.
const ENDING_BYTES: usize = 32;

/// What the stream knew when a job was made.
#[derive(Clone, Default)]
pub struct Watermark {
    /// The transactions that the read must see, and that no query was known to.
    pub unseen: Vec<u32>,
    /// The table that the job's names must still stand for.
    pub table: Option<Arc<Table>>,
}

/// One reader, with a connection of its own that is made when first needed.
pub struct ChunkReader {
    host: Host,
    login: Login,
    server: Option<Server>,
    shared: SharedReading,
}

/// One read in progress.
struct Reading<'a> {
    schema: &'a Schema,
    table: Option<&'a Table>,
    permit: Option<LargeRowPermit>,
}

impl ChunkReader {
    /// Makes a reader of the same server as `server`. It does not connect yet.
    pub fn new(server: &Server, shared: SharedReading) -> Self {
        Self { host: server.host.clone(), login: server.login.clone(), server: None, shared }
    }

    /// Runs a job between its low and high watermarks.
    ///
    /// If the server refuses the read, or the table is no longer the one that was meant, the answer is
    /// [`Found::Refusal`]. A permit comes with an answer that holds a large row.
    pub fn run(&mut self, job: &Job, read: &Watermark) -> Result<(Answer, Option<LargeRowPermit>)> {
        if let Some(answer) = self.shared.next_piece(job) {
            return Ok((answer?, None));
        }
        self.server()?.await_visible(&read.unseen)?;
        let low = self.server()?.log_end()?.1.into();
        let mut reading = Reading { schema: &job.schema, table: read.table.as_deref(), permit: None };
        let found = match self.perform(&mut reading, &job.task) {
            Err(error) if matches!(error.fault, Fault::Stop | Fault::Setup) => Found::Refusal(error),
            found => found?,
        };
        // A read of keys waits for earlier chunks, whose readers may be waiting for the permit.
        let permit = reading.permit.filter(|_| !matches!(job.task, Task::Keys(_)));
        Ok((Answer { id: job.id, low, high: self.server()?.log_end()?.1.into(), found }, permit))
    }

    /// Reads what the table holds now, with no regard to the log. A refusal is an error here.
    pub fn read_now(&mut self, schema: &Schema, task: &Task) -> Result<Found> {
        self.perform(&mut Reading { schema, table: None, permit: None }, task)
    }

    fn server(&mut self) -> Result<&mut Server> {
        let server = self.server.take().map_or_else(|| self.connect(), Ok)?;
        Ok(self.server.insert(server))
    }

    fn connect(&self) -> Result<Server> {
        let mut server = Server::connect(&self.host, &self.login)?;
        server.connection.execute(format!("{PLANNING}; {GIVING_WAY}")).map(|()| server)
    }

    fn perform(&mut self, reading: &mut Reading<'_>, task: &Task) -> Result<Found> {
        let schema = reading.schema;
        let select = Select(schema);
        while let Some(query) = select.documents(task) {
            match read_documents(self, schema, task, &query) {
                Err(error) if error.code == Some(code::LOCK_TIMEOUT) => std::thread::sleep(LOCK_PAUSE),
                rows => return rows.map(Found::Rows),
            }
        }
        let all = Vec::from_iter(0..schema.columns.len());
        Ok(match task {
            Task::Keys(keys) if keys.is_empty() => Found::Rows(Rows::default()),
            Task::Keys(keys) => Found::Rows(self.read(reading, &select.rows_with_keys(keys), &all)?),
            Task::Range { range, rows: limit } => {
                let mut rows = self.read(reading, &select.rows(range, *limit), &all)?;
                rows.cut_short |= rows.spans.len() == *limit;
                Found::Rows(rows)
            }
            Task::Reach { range, rows: limit } => {
                reading.table = None;
                self.server()?.connection.execute("SET enable_sort = on")?;
                let mut rows = self.read(reading, &select.rows(range, *limit), &all)?;
                self.server()?.connection.execute(PLANNING)?;
                rows.cut_short |= rows.spans.len() == *limit;
                Found::Rows(rows)
            }
            Task::Split { range, rows } => {
                let key = Vec::from_iter(schema.key.iter().map(|part| part.column));
                let found = self.read(reading, &select.key_of_row(range, *rows), &key)?;
                Found::Bound((!found.spans.is_empty()).then_some(Key(found.bytes)))
            }
            Task::Scan { query, is_first: true, rows } => {
                let mut connection = Connection::open(&self.host, &self.login)?;
                connection.execute(GIVING_WAY)?;
                find_operators(&mut connection, schema)?;
                // The server takes the query's snapshot before it describes the result.
                let kinds = reading.begin(&mut connection, &select.all_rows(), &all)?;
                Found::Rows(self.shared.scans.begin(*query, *rows, move |out| {
                    connection.row()?.map_or(Ok(false), |row| push_row(out, row, &kinds).map(|()| true))
                })?)
            }
            Task::Scan { query, .. } => Found::Rows(self.shared.scans.next(*query)?),
        })
    }

    /// `places` are those of the selected columns in the schema.
    fn read(&mut self, reading: &mut Reading<'_>, query: &[u8], places: &[usize]) -> Result<Rows> {
        // Unless all rows are read, the connection is dropped: hanging up is quicker than reading the rest.
        let mut server = self.server.take().map_or_else(|| self.connect(), Ok)?;
        let connection = &mut server.connection;
        let has_search_path = find_operators(connection, reading.schema)?;
        let kinds = reading.begin(connection, query, places)?;
        let mut rows = Rows::default();
        loop {
            let length = connection.next_length()?;
            if rows.bytes.len() > MAX_CHUNK_BYTES && length > ENDING_BYTES {
                return Ok(Rows { cut_short: true, ..rows });
            }
            if length > MAX_CHUNK_BYTES && reading.permit.is_none() {
                reading.permit = Some(self.shared.large_rows.acquire());
            }
            let Some(row) = connection.row()? else { break };
            rows.spans.push(Span::of(&mut rows.bytes, |out| push_row(out, row, &kinds))?);
        }
        if has_search_path {
            connection.execute(NO_SEARCH_PATH)?;
        }
        // Its buffer has grown to the size of the large row.
        self.server = reading.permit.is_none().then_some(server);
        Ok(rows)
    }
}

/// Without its own operators, a value such as a citext would be compared as text, and sorted as itself. True if the
/// search path had to be set for that.
fn find_operators(connection: &mut Connection, schema: &Schema) -> Result<bool> {
    let custom = Vec::from_iter(schema.compared_columns().filter_map(custom_type));
    if !custom.is_empty() {
        connection.execute(format!(
            "SELECT set_config('search_path', string_agg(DISTINCT typnamespace::regnamespace::text, ','), false) \
             FROM pg_type WHERE oid = ANY(ARRAY[{}]::regtype[])",
            sql::list(&custom)
        ))?;
    }
    Ok(!custom.is_empty())
}

fn custom_type(column: &Column) -> Option<String> {
    column.kind.as_postgres().filter(|kind| !kind.is_built_in()).map(|kind| sql::text(&kind.cast()))
}

impl Reading<'_> {
    /// Starts the query, and gives the types of its columns.
    fn begin(&self, connection: &mut Connection, query: &[u8], places: &[usize]) -> Result<Vec<PgType>> {
        let found = loop {
            match connection.select(query) {
                Err(error) if error.code == Some(code::LOCK_TIMEOUT) => std::thread::sleep(LOCK_PAUSE),
                found => break found?,
            }
        };
        let is_meant = |table: &Table| {
            let meant =
                |place: &usize| Some(ResultColumn { table: table.oid, number: table.columns.get(*place)?.number });
            places.iter().map(meant).eq(found.iter().copied().map(Some))
        };
        if !self.table.is_none_or(is_meant) {
            return Err(Error::stop("the table, or one of its columns, has been replaced by another of that name"));
        }
        let kind = |place: &usize| self.schema.columns[*place].kind.as_postgres().cloned().ok_or(Malformed);
        Ok(places.iter().map(kind).collect::<Result<_, _>>()?)
    }
}

#[inline]
fn push_row(out: &mut Vec<u8>, mut row: Cursor<'_>, kinds: &[PgType]) -> Result<()> {
    for kind in kinds {
        match row.field()? {
            None => out.push_cell(Cell::Null),
            Some(text) => kind.push_value(out, text).ok_or_else(|| Error::stop("a column's type has changed"))?,
        }
    }
    Ok(())
}
