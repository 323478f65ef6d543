//! The threads that read the chunks of snapshots.

use crate::util::lock;
use rowtide_core::capture::{Answer, Capture, Job, JobId};
use rowtide_core::{Error, Result};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// One reader of a pool. It connects when it gets its first job.
pub trait JobReader: Send + 'static {
    /// How far the log had been read when a job was made.
    type Watermark: Send;
    /// Whatever must be held for as long as the answer's rows are in memory.
    type Permit: Send;

    /// Waits until all up to the watermark is visible, and then reads.
    fn run(&mut self, job: &Job, read: &Self::Watermark) -> Result<(Answer, Option<Self::Permit>)>;

    /// Whether the error says that the server has no connection to spare.
    fn is_turned_away(error: &Error) -> bool;
}

type Assignment<R> = (Job, <R as JobReader>::Watermark);

enum Outcome<R: JobReader> {
    Ran(Result<(Answer, Option<R::Permit>)>),
    /// The server has no connection for this reader, which has ended.
    TurnedAway(Assignment<R>, Error),
}

/// Runs jobs, each on whichever reader is free.
///
/// Its threads end by themselves once it is dropped, so a stop never waits for a slow query.
pub struct ReaderPool<R: JobReader> {
    jobs: Sender<Assignment<R>>,
    outcomes: Receiver<Outcome<R>>,
    permits: Vec<(JobId, R::Permit)>,
    count: usize,
}

fn work<R: JobReader>(mut reader: R, queue: &Mutex<Receiver<Assignment<R>>>, outbox: &Sender<Outcome<R>>) {
    let next = || lock(queue).recv().ok();
    while let Some((job, read)) = next() {
        let outcome = match reader.run(&job, &read) {
            Err(error) if R::is_turned_away(&error) => Outcome::TurnedAway((job, read), error),
            outcome => Outcome::Ran(outcome),
        };
        let is_last = matches!(outcome, Outcome::TurnedAway(..));
        if outbox.send(outcome).is_err() || is_last {
            return;
        }
    }
}

impl<R: JobReader> ReaderPool<R> {
    /// Starts `count` threads, each with a reader of its own.
    pub fn new(count: usize, new_reader: impl Fn() -> R) -> Self {
        let (jobs, queue) = channel();
        let (outbox, outcomes) = channel();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..count {
            let reader = new_reader();
            let queue = queue.clone();
            let outbox = outbox.clone();
            std::thread::spawn(move || work(reader, &queue, &outbox));
        }
        Self { jobs, outcomes, permits: Vec::new(), count }
    }

    /// Queues the jobs, and frees the permits of chunks that have been sent.
    pub fn assign(&mut self, jobs: Vec<Job>, read: impl Fn(&Job) -> R::Watermark, capture: &Capture) {
        self.permits.retain(|(job, _)| capture.holds(*job));
        for job in jobs {
            let read = read(&job);
            let _ = self.jobs.send((job, read));
        }
    }

    /// Gives the capture the answers that have come, waiting at most `timeout` for the first.
    pub fn collect(&mut self, capture: &mut Capture, timeout: Duration) -> Result<()> {
        let first = if timeout.is_zero() { None } else { self.outcomes.recv_timeout(timeout).ok() };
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
