//! The chunk reader of `rowtide-mysql`, as snapshots and `verify` use it.

use crate::api::{DatabaseConnection, TableReader};
use crate::capture::JobReader;
use rowtide_core::capture::{Answer, Found, Job, Task};
use rowtide_core::{Error, Key, Result, Schema};
use rowtide_mysql::code::TOO_MANY_CONNECTIONS;
use rowtide_mysql::{ChunkReader, LargeRowPermit, Server, SharedReading, Watermark};
use std::time::Duration;

impl JobReader for ChunkReader {
    type Watermark = Watermark;
    type Permit = LargeRowPermit;

    fn run(&mut self, job: &Job, read: &Watermark) -> Result<(Answer, Option<LargeRowPermit>)> {
        ChunkReader::run(self, job, read)
    }

    fn is_turned_away(error: &Error) -> bool {
        error.code.is_some_and(|code| TOO_MANY_CONNECTIONS.contains(&code))
    }
}

impl TableReader for ChunkReader {
    fn read(&mut self, schema: &Schema, task: &Task) -> Result<Found> {
        self.read_now(schema, task)
    }

    fn rows(&mut self, schema: &Schema, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        self.rows_of(schema, keys)
    }
}

impl DatabaseConnection for Server {
    fn now(&mut self) -> Result<Duration> {
        Server::now(self)
    }

    fn reader(&self) -> Box<dyn TableReader> {
        Box::new(ChunkReader::new(self, SharedReading::default()))
    }
}
