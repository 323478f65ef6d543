//! Runs a snapshot's jobs against the source. It only reads, on connections of its own, and takes no table locks.

mod querier;
mod select;
mod text_row;

use crate::client::Next;
use crate::code;
use crate::{Charset, Server, Watermark};
use rowtide_core::capture::{Answer, Found, Job, Rows, Task};
use rowtide_core::view::read_documents;
use rowtide_core::{ColumnType, Fault, Key, Result, Schema, Span};
use rowtide_net::{LargeRowPermit, MAX_CHUNK_BYTES, SharedReading};
use select::Select;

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
        if let Some(answer) = self.shared.next_piece(job) {
            return Ok((answer?, None));
        }
        let is_reused = self.server.is_some();
        let mut server = self.server()?;
        let charsets = server.charsets_of(&job.schema)?;
        let low = server.log_end()?;
        if !matches!(job.task, Task::Split { .. }) {
            server.await_visible(read)?;
        }
        if let Some(query) = Select::new(&job.schema).documents(&job.task) {
            self.server = Some(server);
            let found = match read_documents(self, &job.schema, &job.task, &query).map(Found::Rows) {
                Err(error) if matches!(error.fault, Fault::Stop | Fault::Setup) => Found::Refusal(error),
                found => found?,
            };
            return Ok((Answer { id: job.id, low, high: self.with_server(Server::log_end)?, found }, None));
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
        if let Some(query) = Select::new(schema).documents(task) {
            return read_documents(self, schema, task, &query).map(Found::Rows);
        }
        let mut server = self.server()?;
        let charsets = server.charsets_of(schema)?;
        let mut reading = Reading { server: &mut server, reader: self, permit: None, has_unread_rows: false };
        let found = reading.perform(schema, task, &charsets)?;
        self.server = (!reading.has_unread_rows).then_some(server);
        Ok(found)
    }

    /// As [`rowtide_net::rows_of`].
    pub fn rows_of(&mut self, schema: &Schema, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        rowtide_net::rows_of(schema, keys, &mut |task| self.read_now(schema, task))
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
            Task::Range { range, rows: limit } | Task::Reach { range, rows: limit } => {
                let mut rows = self.read(&select.rows(range, *limit), &columns)?;
                rows.cut_short |= rows.spans.len() == *limit;
                Found::Rows(rows)
            }
            Task::Scan { query, is_first: true, rows } => {
                let columns: Vec<_> =
                    columns.iter().map(|(kind, charset)| ((*kind).clone(), (*charset).clone())).collect();
                let mut connection = self.reader.connect()?.connection;
                connection.select(&select.all_rows())?;
                connection.next_length()?;
                Found::Rows(self.reader.shared.scans.begin(*query, *rows, move |out| {
                    let Next::Row(row) = connection.row()? else { return Ok(false) };
                    text_row::push_row(out, row, columns.iter().map(|(kind, charset)| (kind, charset)))?;
                    connection.release();
                    Ok(true)
                })?)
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
            rows.spans.push(Span::of(&mut rows.bytes, |out| text_row::push_row(out, row, columns.iter().copied()))?);
            connection.release();
        }
    }
}
