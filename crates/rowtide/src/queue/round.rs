//! The deliveries that make up one batch. They are received first, so that another thread can decode them.

use super::{Consumer, Delivery};
use crate::api::Filter;
use rowtide_core::message::{Decoder, text_of};
use rowtide_core::{Batch, Error, Op};
use std::time::{Duration, Instant};

pub(super) const LINGER: Duration = Duration::from_millis(1);
const MAX_AGE: Duration = Duration::from_millis(20);
/// Messages are about three times the size of their rows, so this fills a batch.
const FULL_BYTES: usize = 3 << 20;
/// If a round took all that the broker hands out at once, the broker would stand still until it is written.
const ROUNDS_IN_FLIGHT: usize = 4;

#[derive(Default)]
pub(super) struct Round {
    pub deliveries: Vec<Delivery>,
    /// Whether more is likely to be waiting.
    pub is_full: bool,
    /// What has ended it. The deliveries before that are good.
    pub failure: Option<Error>,
}

/// What has become of one delivery.
pub(super) enum Decoded {
    /// It is in the batch, or has nothing for it.
    Taken,
    Sweep(Box<Batch>),
    Invalid(Box<Error>),
}

impl Round {
    /// Receives until it is full or old, or the queue pauses. It waits `patience` for the first delivery.
    pub fn receive(consumer: &mut dyn Consumer, patience: Duration) -> Self {
        let most = consumer.max_in_flight().div_ceil(ROUNDS_IN_FLIGHT);
        let mut round = Self::default();
        let mut bytes = 0;
        let mut started = None;
        while !round.is_full && started.is_none_or(|started: Instant| started.elapsed() < MAX_AGE) {
            match consumer.receive(if started.is_some() { LINGER } else { patience }) {
                Ok(Some(delivery)) => {
                    started.get_or_insert_with(Instant::now);
                    bytes += delivery.body.as_ref().map_or(0, Vec::len);
                    round.deliveries.push(delivery);
                    round.is_full = bytes >= FULL_BYTES || round.deliveries.len() >= most;
                }
                ended => return Self { failure: ended.err(), ..round },
            }
        }
        round
    }

    /// Adds its changes to `batch`, apart from sweeps. It stops behind an invalid message, unless it `passes_invalid`.
    pub fn decode(
        &self,
        decoder: &mut Decoder,
        batch: &mut Batch,
        filter: &Filter,
        passes_invalid: bool,
    ) -> Vec<Decoded> {
        let mut outcomes = Vec::with_capacity(self.deliveries.len());
        for Delivery { body, .. } in &self.deliveries {
            let count = batch.changes.len();
            let decode = |body: &Vec<u8>| decoder.decode(text_of(body), batch, |name| filter.admits(name));
            outcomes.push(match body.as_ref().map(decode) {
                Some(Err(error)) => Decoded::Invalid(error.into()),
                _ if batch.changes.get(count).is_some_and(|change| change.op == Op::Sweep) => {
                    Decoded::Sweep(batch.split_off_last().into())
                }
                _ => Decoded::Taken,
            });
            if !passes_invalid && matches!(outcomes.last(), Some(Decoded::Invalid(_))) {
                break;
            }
        }
        outcomes
    }
}
