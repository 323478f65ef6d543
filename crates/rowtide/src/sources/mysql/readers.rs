//! The threads that run the copy's jobs.

use crate::lock;
use rowtide_core::capture::{Answer, Capture, Job, JobId};
use rowtide_core::{Error, Result};
use rowtide_mysql::binlog::Position;
use rowtide_mysql::code::TOO_MANY_CONNECTIONS;
use rowtide_mysql::{ChunkReader, LargeRowPermit, LargeRows, Server, Watermark};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

type Assignment = (Job, Watermark);

enum Outcome {
    Ran(Result<(Answer, Option<LargeRowPermit>)>),
    /// The server has no connection for this reader, which has ended.
    TurnedAway(Assignment, Error),
}

/// Its threads end by themselves once it is dropped, so a stop never waits for a slow SELECT.
pub(super) struct Readers {
    jobs: Sender<Assignment>,
    outcomes: Receiver<Outcome>,
    permits: Vec<(JobId, LargeRowPermit)>,
    count: usize,
}

fn work(mut reader: ChunkReader, queue: &Mutex<Receiver<Assignment>>, outbox: &Sender<Outcome>) {
    let next = || lock(queue).recv().ok();
    while let Some((job, read)) = next() {
        let outcome = match reader.run(&job, &read) {
            Err(error) if error.code.is_some_and(|code| TOO_MANY_CONNECTIONS.contains(&code)) => {
                Outcome::TurnedAway((job, read), error)
            }
            outcome => Outcome::Ran(outcome),
        };
        let is_last = matches!(outcome, Outcome::TurnedAway(..));
        if outbox.send(outcome).is_err() || is_last {
            return;
        }
    }
}

impl Readers {
    pub fn new(server: &Server, count: usize) -> Self {
        let ((jobs, queue), (outbox, outcomes)) = (channel(), channel());
        let (queue, large_rows) = (Arc::new(Mutex::new(queue)), LargeRows::default());
        for _ in 0..count {
            let (reader, queue, outbox) = (ChunkReader::new(server, large_rows.clone()), queue.clone(), outbox.clone());
            std::thread::spawn(move || work(reader, &queue, &outbox));
        }
        Self { jobs, outcomes, permits: Vec::new(), count }
    }

    pub fn assign(&mut self, jobs: Vec<Job>, position: &Position, capture: &Capture) {
        self.permits.retain(|(job, _)| capture.holds(*job));
        for job in jobs {
            let _ = self.jobs.send((job, position.into()));
        }
    }

    /// Gives the capture the answers that have come, waiting at most `wait` for the first.
    pub fn collect(&mut self, capture: &mut Capture, wait: Duration) -> Result<()> {
        let first = if wait.is_zero() { None } else { self.outcomes.recv_timeout(wait).ok() };
        for outcome in first.into_iter().chain(self.outcomes.try_iter()) {
            match outcome {
                Outcome::Ran(ran) => {
                    let (answer, permit) = ran?;
                    self.permits.extend(permit.map(|permit| (answer.id, permit)));
                    capture.answer(answer);
                }
                Outcome::TurnedAway(_, error) if self.count == 1 => return Err(error),
                Outcome::TurnedAway(assignment, error) => {
                    self.count -= 1;
                    log::warn!("{}; going on with one reader fewer", error.cause);
                    let _ = self.jobs.send(assignment);
                }
            }
        }
        Ok(())
    }
}
