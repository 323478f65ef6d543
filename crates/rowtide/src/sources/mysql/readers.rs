//! The threads that run the copy's jobs.

use crate::lock;
use rowtide_core::Result;
use rowtide_core::capture::{Answer, Capture, Job, JobId};
use rowtide_mysql::binlog::Position;
use rowtide_mysql::{ChunkReader, LargeRowPermit, LargeRows, Server, Watermark};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Its threads end by themselves once it is dropped, so a stop never waits for a slow SELECT.
pub(super) struct Readers {
    jobs: Sender<(Job, Watermark)>,
    answers: Receiver<Result<(Answer, Option<LargeRowPermit>)>>,
    permits: Vec<(JobId, LargeRowPermit)>,
}

impl Readers {
    pub fn new(server: &Server, count: usize) -> Self {
        let ((jobs, queue), (outbox, answers)) = (channel::<(Job, Watermark)>(), channel());
        let (queue, large_rows) = (Arc::new(Mutex::new(queue)), LargeRows::default());
        for _ in 0..count {
            let (mut reader, queue, outbox) =
                (ChunkReader::new(server, large_rows.clone()), queue.clone(), outbox.clone());
            let next = move || lock(&queue).recv().ok();
            std::thread::spawn(
                move || while next().is_some_and(|(job, read)| outbox.send(reader.run(&job, &read)).is_ok()) {},
            );
        }
        Self { jobs, answers, permits: Vec::new() }
    }

    pub fn assign(&mut self, jobs: Vec<Job>, position: &Position, capture: &Capture) {
        self.permits.retain(|(job, _)| capture.holds(*job));
        for job in jobs {
            let _ = self.jobs.send((job, position.into()));
        }
    }

    /// Gives the capture the answers that have come, waiting at most `wait` for the first.
    pub fn collect(&mut self, capture: &mut Capture, wait: Duration) -> Result<()> {
        let first = if wait.is_zero() { None } else { self.answers.recv_timeout(wait).ok() };
        for outcome in first.into_iter().chain(self.answers.try_iter()) {
            let (answer, permit) = outcome?;
            self.permits.extend(permit.map(|permit| (answer.id, permit)));
            capture.answer(answer);
        }
        Ok(())
    }
}
