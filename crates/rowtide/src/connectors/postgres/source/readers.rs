//! The chunk reader of `rowtide-postgres`, as snapshots and `verify` use it.

use crate::api::{DatabaseConnection, TableReader};
use crate::capture::JobReader;
use crate::util::lock;
use rowtide_core::capture::{Answer, Found, Job, LogOffset, Task};
use rowtide_core::{Error, Key, Result, Schema};
use rowtide_net::{LargeRowPermit, SharedReading};
use rowtide_postgres::{ChunkReader, Server, Watermark, code};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// What the log must know of answers before the capture acts on them.
#[derive(Default)]
pub(super) struct News {
    /// The highest watermark, which the stream must get to.
    pub high: LogOffset,
    /// The ids of the tables that could not be read. DDL may explain that.
    pub refused: Vec<u32>,
}

pub(super) struct SnapshotReader {
    pub reader: ChunkReader,
    pub news: Arc<Mutex<News>>,
}

impl JobReader for SnapshotReader {
    type Watermark = Watermark;
    type Permit = LargeRowPermit;

    fn run(&mut self, job: &Job, read: &Watermark) -> Result<(Answer, Option<LargeRowPermit>)> {
        let (answer, permit) = self.reader.run(job, read)?;
        let mut news = lock(&self.news);
        news.high = news.high.max(answer.high);
        if matches!(answer.found, Found::Refusal(_)) {
            news.refused.extend(read.table.iter().map(|table| table.oid));
        }
        Ok((answer, permit))
    }

    fn is_turned_away(error: &Error) -> bool {
        error.code == Some(code::TOO_MANY_CONNECTIONS)
    }
}

impl TableReader for ChunkReader {
    fn read(&mut self, schema: &Schema, task: &Task) -> Result<Found> {
        self.read_now(schema, task)
    }

    fn rows(&mut self, schema: &Schema, keys: &[Key]) -> Result<Vec<Option<Vec<u8>>>> {
        rowtide_net::rows_of(schema, keys, &mut |task| self.read_now(schema, task))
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
