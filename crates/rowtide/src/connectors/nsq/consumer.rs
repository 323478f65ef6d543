//! Reads one channel from every nsqd of the URL.

use super::NsqUrl;
use super::http::statistics;
use super::wire::{Frame, Wire};
use crate::queue::{Consumer, Delivery, HeldSweep, SWEEP_GRACE, Tag, Verdict};
use rowtide_core::Result;
use rowtide_net::Host;
use serde_json::json;
use std::collections::HashSet;
use std::time::{Duration, Instant};

const MOST_IN_FLIGHT: u64 = 2500;
/// What a consumer that died had in flight is delivered again after this long.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(10);
/// A sweep for which there is no room comes again after this long.
const RETURN_DELAY_MS: u32 = 2000;

/// Also returns how many messages it may have in flight.
pub(super) fn subscribe(url: &NsqUrl, host: &Host, channel: &str) -> Result<(Wire, u64)> {
    let wishes = json!({"heartbeat_interval": 5000, "msg_timeout": MESSAGE_TIMEOUT.as_millis(), "output_buffer_timeout": 25, "output_buffer_size": 65536});
    let (mut wire, settings) = Wire::open(url, host, wishes)?;
    wire.command(&format!("SUB {} {channel}", url.name), &[]);
    wire.response()?;
    Ok((wire, settings["max_rdy_count"].as_u64().unwrap_or(1).min(MOST_IN_FLIGHT)))
}

struct NsqConsumer {
    url: NsqUrl,
    channel: String,
    /// One for each host.
    wires: Vec<(Wire, u64)>,
    turn: usize,
    in_flight: HashSet<Tag>,
    last_touch: Instant,
    /// Since when nothing has been waiting in the queue, as seen by a held sweep.
    empty_since: Option<Instant>,
}

pub(super) fn open(url: &NsqUrl, channel: &str, creates: bool) -> Result<Option<Box<dyn Consumer>>> {
    if !creates && statistics(url, Some(channel))?.iter().all(|topic| topic["channels"][0].is_null()) {
        return Ok(None);
    }
    let wires = url.hosts.iter().map(|host| subscribe(url, host, channel)).collect::<Result<_>>()?;
    let url = url.clone();
    let channel = channel.to_owned();
    let mut consumer = NsqConsumer {
        url,
        channel,
        wires,
        turn: 0,
        in_flight: HashSet::new(),
        last_touch: Instant::now(),
        empty_since: None,
    };
    consumer.set_paused(false)?;
    Ok(Some(Box::new(consumer)))
}

impl NsqConsumer {
    fn tell(&mut self, verb: &str, tags: impl IntoIterator<Item = Tag>, argument: &str) -> Result<()> {
        for tag in tags {
            self.wires[tag.lane]
                .0
                .outgoing
                .extend([verb.as_bytes(), b" ", &tag.id.to_be_bytes(), argument.as_bytes(), b"\n"].concat());
        }
        self.wires.iter_mut().try_for_each(|(wire, _)| wire.flush())
    }

    /// How many messages wait, how many all consumers have in flight, and how many sweeps they have returned.
    fn counts(&self) -> Result<[u64; 3]> {
        let topics = statistics(&self.url, Some(&self.channel))?;
        let sum = |path: &str| topics.iter().filter_map(|topic| topic.pointer(path)?.as_u64()).sum::<u64>();
        Ok([
            sum("/depth") + sum("/channels/0/depth"),
            sum("/channels/0/in_flight_count"),
            sum("/channels/0/deferred_count"),
        ])
    }
}

impl Consumer for NsqConsumer {
    fn receive(&mut self, wait: Duration) -> Result<Option<Delivery>> {
        if self.last_touch.elapsed() > MESSAGE_TIMEOUT / 4 {
            self.last_touch = Instant::now();
            self.tell("TOUCH", self.in_flight.clone(), "")?;
        }
        let count = self.wires.len();
        for _ in 0..count {
            if let Some(Frame::Message { id, body }) = self.wires[self.turn].0.frame(wait / count as u32)? {
                let tag = Tag { lane: self.turn, id: u128::from_be_bytes(id) };
                self.in_flight.insert(tag);
                return Ok(Some(Delivery { tag, body, after: None }));
            }
            self.turn = (self.turn + 1) % count;
        }
        Ok(None)
    }

    fn set_paused(&mut self, paused: bool) -> Result<()> {
        self.wires.iter_mut().try_for_each(|(wire, most)| {
            wire.command(&format!("RDY {}", if paused { 0 } else { *most }), &[]);
            wire.flush()
        })
    }

    fn acknowledge(&mut self, done: &[Tag], _: &[Tag]) -> Result<()> {
        let done: Vec<_> = done.iter().copied().filter(|tag| self.in_flight.remove(tag)).collect();
        self.tell("FIN", done, "")
    }

    /// NSQ keeps no order, so a sweep waits until the queue has run empty behind it.
    fn review(&mut self, sweeps: &[&HeldSweep]) -> Result<Vec<Verdict>> {
        let [waiting, in_flight, _] = self.counts()?;
        let newest = sweeps.iter().map(|sweep| sweep.since).max();
        let others_hold_nothing = waiting == 0 && in_flight <= self.in_flight.len() as u64;
        let is_overdue = |since: &Instant| since.elapsed() > SWEEP_GRACE + MESSAGE_TIMEOUT;
        let overdue = self.empty_since.take_if(|since| is_overdue(since));
        if waiting == 0 && self.empty_since.is_none_or(|since| sweeps.iter().all(|sweep| sweep.since > since)) {
            self.empty_since = newest.map(|_| Instant::now());
        }
        // Held sweeps count as in flight. If they took all the room, the queue would never run empty.
        let room = self.wires.iter().map(|(_, most)| *most as usize / 2).min().unwrap_or(0);
        let mut returned = Vec::new();
        let verdict = |(place, sweep): (usize, &&HeldSweep)| {
            if others_hold_nothing || overdue.is_some_and(|since| sweep.since < since) {
                Verdict::Apply
            } else if waiting > 0 && place >= room {
                returned.extend(self.in_flight.take(&sweep.tag));
                Verdict::Returned
            } else {
                Verdict::Hold
            }
        };
        let verdicts = sweeps.iter().enumerate().map(verdict).collect();
        self.tell("REQ", returned, &format!(" {RETURN_DELAY_MS}")).map(|()| verdicts)
    }

    fn is_drained(&mut self, is_idle: bool) -> Result<bool> {
        Ok(is_idle && self.counts()? == [0; 3])
    }

    fn place_of(&self, tag: Tag) -> String {
        format!(
            "topic {}, channel {}, id {}",
            self.url.name,
            self.channel,
            String::from_utf8_lossy(&tag.id.to_be_bytes())
        )
    }
}
