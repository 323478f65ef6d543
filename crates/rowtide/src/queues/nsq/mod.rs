//! NSQ. Messages go over its TCP protocol; its start time and its counts come from its HTTP port.

mod wire;

use super::{Consumer, Delivery, HeldSweep, LossDetector, Producer, SWEEP_GRACE, Tag, TopicCount, Verdict};
use crate::settings::{Broker, QueueUrl};
use crate::sink::TargetCheckpoint;
use rowtide_core::formats::Record;
use rowtide_core::{Error, Result};
use rowtide_net::Host;
use serde_json::{Value, json};
use std::collections::HashSet;
use std::time::{Duration, Instant};
use wire::{Frame, Wire};

/// Well below the server's default limit for one command.
const BUNDLE_BYTES: usize = 512 << 10;
const MOST_IN_FLIGHT: u64 = 2500;
/// What a consumer that died had in flight is delivered again after this long.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(10);
/// A sweep for which there is no room comes again after this long.
const RETURN_DELAY_MS: u32 = 2000;

fn ask(url: &QueueUrl, host: &Host, path: &str) -> Result<Value> {
    let port = if let Broker::Nsq { http_port: Some(port) } = url.broker { port } else { host.port.saturating_add(1) };
    let host = Host { port, ..host.clone() };
    let request =
        ureq::get(format!("http://{host}/{path}")).config().timeout_global(Some(MESSAGE_TIMEOUT)).proxy(None).build();
    let text = request.call().and_then(|mut response| response.body_mut().read_to_string()).map_err(|error| {
        Error::retry(format!("cannot ask nsqd's HTTP port, {host}: {error}"))
            .fix("check that nsqd runs, and name that port with ?http-port=")
    })?;
    Ok(serde_json::from_str(&text).unwrap_or_default())
}

/// What each host says of the topic, if it has that, and with `channel`, that too.
fn statistics(url: &QueueUrl, channel: Option<&str>) -> Result<Vec<Value>> {
    let channel = channel.map(|name| format!("&channel={name}")).unwrap_or_default();
    let path = format!("stats?format=json&include_clients=false&include_mem=false&topic={}{channel}", url.name);
    let topic = |host: &Host| ask(url, host, &path).map(|answer| answer["topics"].get(0).cloned());
    url.hosts.iter().filter_map(|host| topic(host).transpose()).collect()
}

/// nsqd keeps confirmed messages in memory, and does not say whether it stopped in order.
fn incarnation(url: &QueueUrl) -> Result<u32> {
    let started = |host: &Host| Ok(ask(url, host, "info")?["start_time"].as_u64().unwrap_or(0) as u32);
    url.hosts.iter().try_fold(0_u32, |sum, host| started(host).map(|time: u32| sum.wrapping_add(time)))
}

struct NsqLossDetector(QueueUrl);

pub fn loss_detector(url: &QueueUrl) -> Box<dyn LossDetector> {
    Box::new(NsqLossDetector(url.clone()))
}

impl LossDetector for NsqLossDetector {
    fn renew(&mut self, receipt: &mut TargetCheckpoint, _: &[String]) -> Result<()> {
        let Self(url) = self;
        // Publishing makes a deleted topic anew, and that counts from zero.
        let published = statistics(url, None)?.iter().filter_map(|topic| topic["message_count"].as_u64()).sum();
        let (incarnation, earlier) = (incarnation(url)?, receipt.topics.get(&url.name));
        if earlier.is_some() && receipt.seal != incarnation {
            return Err(Error::lost("the broker has restarted, and may have lost messages that it had confirmed"));
        }
        if earlier > Some(&published) {
            return Err(Error::lost(format!("the topic {} was deleted", url.name)));
        }
        receipt.seal = incarnation;
        receipt.topics.insert(url.name.clone(), published);
        Ok(())
    }
}

pub fn probe(url: &QueueUrl) -> Result<()> {
    incarnation(url)?;
    url.hosts.iter().try_for_each(|host| Wire::open(url, host, json!({"heartbeat_interval": -1})).map(drop))
}

struct NsqProducer {
    wire: Wire,
    topic: String,
    /// Messages, each behind its length.
    bundle: Vec<u8>,
    bundled: u32,
    awaited: usize,
    topic_count: TopicCount,
}

pub fn producer(url: &QueueUrl) -> Result<Box<dyn Producer>> {
    let found = u64::from(!statistics(url, None)?.is_empty());
    let open = |host: &Host| {
        // A channel misses what was published before it was made, and subscribing makes it.
        if let Some(channel) = &url.group {
            subscribe(url, host, channel)?;
        }
        Wire::open(url, host, json!({"heartbeat_interval": -1}))
    };
    Ok(Box::new(NsqProducer {
        wire: rowtide_net::first_to_answer(&url.hosts, open)?.0,
        topic: url.name.clone(),
        bundle: Vec::new(),
        bundled: 0,
        awaited: 0,
        topic_count: TopicCount { found, known: found },
    }))
}

impl NsqProducer {
    fn publish(&mut self) -> Result<()> {
        if self.bundled == 0 {
            return Ok(());
        }
        let (count, bundle) = (std::mem::take(&mut self.bundled), std::mem::take(&mut self.bundle));
        self.wire.command(&format!("MPUB {}", self.topic), &[&count.to_be_bytes(), &bundle]);
        self.awaited += 1;
        self.topic_count.known = 1;
        self.wire.flush().or_else(|error| self.confirm().and(Err(error)))
    }
}

impl Producer for NsqProducer {
    fn send(&mut self, record: &Record<'_>) -> Result<()> {
        let Some(body) = record.value else { return Ok(()) };
        if self.bundle.len() + body.len() > BUNDLE_BYTES {
            self.publish()?;
        }
        self.bundle.extend((body.len() as u32).to_be_bytes());
        self.bundle.extend_from_slice(body);
        self.bundled += 1;
        Ok(())
    }

    fn confirm(&mut self) -> Result<()> {
        self.publish()?;
        (0..std::mem::take(&mut self.awaited)).try_for_each(|_| self.wire.response().map(drop))
    }

    fn topic_count(&self) -> TopicCount {
        self.topic_count
    }
}

/// Also returns how many messages it may have in flight.
fn subscribe(url: &QueueUrl, host: &Host, channel: &str) -> Result<(Wire, u64)> {
    let wishes = json!({"heartbeat_interval": 5000, "msg_timeout": MESSAGE_TIMEOUT.as_millis(), "output_buffer_timeout": 25, "output_buffer_size": 65536});
    let (mut wire, settings) = Wire::open(url, host, wishes)?;
    wire.command(&format!("SUB {} {channel}", url.name), &[]);
    wire.response()?;
    Ok((wire, settings["max_rdy_count"].as_u64().unwrap_or(1).min(MOST_IN_FLIGHT)))
}

struct NsqConsumer {
    url: QueueUrl,
    channel: String,
    /// One for each host.
    wires: Vec<(Wire, u64)>,
    turn: usize,
    in_flight: HashSet<Tag>,
    last_touch: Instant,
    /// Since when nothing has been waiting in the queue, as seen by a held sweep.
    empty_since: Option<Instant>,
}

pub fn consumer(url: &QueueUrl, channel: &str, creates: bool) -> Result<Option<Box<dyn Consumer>>> {
    if !creates && statistics(url, Some(channel))?.iter().all(|topic| topic["channels"][0].is_null()) {
        return Ok(None);
    }
    let wires = url.hosts.iter().map(|host| subscribe(url, host, channel)).collect::<Result<_>>()?;
    let (url, channel) = (url.clone(), channel.to_owned());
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
        let (room, mut returned) =
            (self.wires.iter().map(|(_, most)| *most as usize / 2).min().unwrap_or(0), Vec::new());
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
