//! Runs a snapshot's jobs against the source. It only reads, on connections of its own, and takes no table locks.

mod scan;
mod select;
mod text_row;

use crate::client::Next;
use crate::code;
use crate::{Charset, Server, Watermark};
use rowtide_core::capture::{Answer, Found, Job, LogOffset, Rows, Task};
use rowtide_core::{ColumnType, Fault, Key, Result, Schema, Span};
use scan::Scans;
use select::Select;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

/// A chunk ends with the row that takes it past this size.
const MAX_CHUNK_BYTES: usize = 6 << 20;

/// What the readers of one pool share. Give each a clone.
#[derive(Clone, Default)]
pub struct SharedReading {
    large_rows: LargeRows,
    scans: Scans,
}

/// Bounds memory, by letting only one reader at a time hold a row that is larger than a chunk.
#[derive(Clone, Default)]
struct LargeRows(Arc<(Mutex<bool>, Condvar)>);

/// The right to hold a large row. Other readers that meet one block until it is dropped, so drop it as soon as the row
/// has left memory.
pub struct LargeRowPermit(LargeRows);

impl LargeRows {
    fn acquire(&self) -> LargeRowPermit {
        let (taken, freed) = &*self.0;
        let taken = taken.lock().unwrap_or_else(PoisonError::into_inner);
        *freed.wait_while(taken, |taken| *taken).unwrap_or_else(PoisonError::into_inner) = true;
        LargeRowPermit(self.clone())
    }
}

impl Drop for LargeRowPermit {
    fn drop(&mut self) {
        let (taken, freed) = &*self.0.0;
        *taken.lock().unwrap_or_else(PoisonError::into_inner) = false;
        freed.notify_one();
    }
}

/// One reader, with a connection of its own that is made when first needed.
pub struct ChunkReader {
    connect: Box<dyn Fn() -> Result<Server> + Send>,
    server: Option<Server>,
    shared: SharedReading,
}

impl ChunkReader {
    /// Makes a reader of the same server as `server`. It does not connect yet.
    pub fn new(server: &Server, shared: SharedReading) -> Self {
        Self { connect: Box::new(server.connector()), server: None, shared }
    }

    /// Runs a job between its low and high watermarks. `read` is how far the stream had read when the job was made.
    ///
    /// If the server refuses the read, as for a dropped column or a missing privilege, the answer is
    /// [`Found::Refusal`]. After an error the job may be run again, on a new connection. A permit comes with an answer
    /// that holds a large row.
    pub fn run(&mut self, job: &Job, read: &Watermark) -> Result<(Answer, Option<LargeRowPermit>)> {
        // The first piece's watermarks hold for the others too.
        if let Task::Scan { query, is_first: false, .. } = job.task {
            let found = match self.shared.scans.next(query) {
                Err(error) if error.fault == Fault::Stop => Found::Refusal(error),
                rows => Found::Rows(rows?),
            };
            return Ok((Answer { id: job.id, low: LogOffset::default(), high: LogOffset::default(), found }, None));
        }
        let is_reused = self.server.is_some();
        let mut server = self.server()?;
        let charsets = server.charsets_of(&job.schema)?;
        let low = server.log_end()?;
        if !matches!(job.task, Task::Split { .. }) {
            server.await_visible(read)?;
        }
        let mut reading = Reading { server: &mut server, reader: self, permit: None, has_unread_rows: false };
        let found = match reading.perform(&job.schema, &job.task, &charsets) {
            Ok(found) => found,
            Err(error) if error.fault == Fault::Stop || error.code == Some(code::NO_DATABASE) => Found::Refusal(error),
            // A new connection may have rights that this one lacks.
            Err(error) if error.fault == Fault::Setup && is_reused => {
                drop(reading);
                return self.run(job, read);
            }
            Err(error) if error.fault == Fault::Setup => {
                Found::Refusal(reading.server.lacks_select(error, &job.schema.name))
            }
            Err(error) => return Err(error),
        };
        let Reading { permit, has_unread_rows, .. } = reading;
        // A read of keys waits for earlier chunks, whose readers may be waiting for the permit.
        let permit = permit.filter(|_| !matches!(job.task, Task::Keys(_)));
        if has_unread_rows {
            // Hanging up is quicker than reading the rest.
            server = self.server()?;
        }
        let high = server.log_end()?;
        self.server = Some(server);
        Ok((Answer { id: job.id, low, high, found }, permit))
    }

    /// Reads what the table holds now, with no regard to the log. A refusal is an error here.
    pub fn read_now(&mut self, schema: &Schema, task: &Task) -> Result<Found> {
        let mut server = self.server()?;
        let charsets = server.charsets_of(schema)?;
        let mut reading = Reading { server: &mut server, reader: self, permit: None, has_unread_rows: false };
        let found = reading.perform(schema, task, &charsets)?;
        self.server = (!reading.has_unread_rows).then_some(server);
        Ok(found)
    }

    /// The packed row that each key has now, or `None` if it has none. Keys must match byte for byte, even where the
    /// column's collation would find another spelling.
    pub fn rows_of(&mut self, schema: &Schema, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        let Found::Rows(Rows { bytes, spans, cut_short }) = self.read_now(schema, &Task::Keys(keys.to_vec()))? else {
            return Ok(vec![None; keys.len()]);
        };
        if cut_short && keys.len() > 1 {
            let (front, back) = keys.split_at(keys.len() / 2);
            return Ok([self.rows_of(schema, front)?, self.rows_of(schema, back)?].concat());
        }
        let rows = spans.iter().map(|span| span.row(&bytes));
        let found: foldhash::HashMap<_, _> = rows.map(|row| (schema.key_of(row).identity(), row)).collect();
        Ok(keys.iter().map(|key| found.get(&key.identity()).map(|row| row.0.to_vec())).collect())
    }

    fn server(&mut self) -> Result<Server> {
        self.server.take().map_or_else(|| self.connect(), Ok)
    }

    fn connect(&self) -> Result<Server> {
        let mut server = (self.connect)()?;
        server
            .connection
            .execute("SET character_set_results = binary, max_sort_length = 16384, sort_buffer_size = 8388608")?;
        Ok(server)
    }
}

/// One read in progress.
struct Reading<'a> {
    server: &'a mut Server,
    reader: &'a ChunkReader,
    permit: Option<LargeRowPermit>,
    /// Whether the server still has rows to send.
    has_unread_rows: bool,
}

impl Reading<'_> {
    fn perform(&mut self, schema: &Schema, task: &Task, charsets: &[Charset]) -> Result<Found> {
        let select = Select::new(schema);
        let columns: Vec<_> = schema.columns.iter().map(|column| &column.kind).zip(charsets).collect();
        Ok(match task {
            Task::Keys(keys) => Found::Rows(self.read(&select.rows_with_keys(keys), &columns)?),
            Task::Range { range, rows: limit } => {
                let mut rows = self.read(&select.rows(range, *limit), &columns)?;
                rows.cut_short |= rows.spans.len() == *limit;
                Found::Rows(rows)
            }
            Task::Scan { query, is_first: true, rows } => {
                let columns = columns.iter().map(|(kind, charset)| ((*kind).clone(), (*charset).clone())).collect();
                let scans = &self.reader.shared.scans;
                Found::Rows(scans.begin(*query, self.reader.connect()?, &select.all_rows(), columns, *rows)?)
            }
            Task::Scan { query, .. } => Found::Rows(self.reader.shared.scans.next(*query)?),
            // Finding a bound would cost as much as reading the chunk.
            Task::Split { .. } if select.needs_sorting() => Found::Bound(None),
            Task::Split { range, rows } => {
                let key_columns: Vec<_> = schema.key.iter().map(|part| columns[part.column]).collect();
                let found = self.read(&select.key_of_row(range, *rows), &key_columns)?;
                Found::Bound((!found.spans.is_empty()).then_some(Key(found.bytes)))
            }
        })
    }

    fn read(&mut self, query: &[u8], columns: &[(&ColumnType, &Charset)]) -> Result<Rows> {
        let connection = &mut self.server.connection;
        let mut rows = Rows::default();
        connection.select(query)?;
        self.has_unread_rows = true;
        loop {
            let length = connection.next_length()?;
            // The packet that ends a result has five bytes.
            if rows.bytes.len() > MAX_CHUNK_BYTES && length != 5 {
                rows.cut_short = true;
                return Ok(rows);
            }
            if length > MAX_CHUNK_BYTES && self.permit.is_none() {
                self.permit = Some(self.reader.shared.large_rows.acquire());
            }
            let Next::Row(row) = connection.row()? else {
                self.has_unread_rows = false;
                return Ok(rows);
            };
            rows.spans.push(Span::of(&mut rows.bytes, |out| text_row::push_row(out, row, columns))?);
            connection.release();
        }
    }
}
