//! Connections to a server, or to each primary of a cluster, and what their refusals mean.

use super::resp::{Commands, Connection, Reply};
use super::scripts::Script;
use super::slots::{SLOTS, slot_of};
use super::url::RedisUrl;
use rowtide_core::{Error, Fault, Result};
use rowtide_net::Host;
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

/// How long a checkpoint waits for the server's disk or a replica. The usual `appendfsync` takes up to a second.
const DURABILITY_MS: &[u8] = b"2000";

/// What `INFO` has said.
struct Info(HashMap<String, String>);

impl Info {
    fn of(connection: &mut Connection) -> Result<Self> {
        let text = checked(connection.ask(&[b"INFO"])?)?.text().unwrap_or_default();
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        Ok(Self(fields.map(|(name, value)| (name.into(), value.into())).collect()))
    }

    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// A row and its version could be evicted one without the other.
    fn check_policy(&self) -> Result<()> {
        let policy = self.get("maxmemory_policy");
        match policy.starts_with("allkeys-") && self.get("maxmemory") != "0" {
            true => Err(Error::setup(format!("its maxmemory-policy is {policy}, so it would drop rows in silence"))
                .fix("CONFIG SET maxmemory-policy volatile-lru, which evicts only keys that expire")
                .fix("CONFIG SET maxmemory-policy noeviction")),
            false => Ok(()),
        }
    }
}

struct Primary {
    host: Host,
    connection: Connection,
    run_id: String,
    /// One of the slots that it serves.
    slot: u16,
}

/// Which server has which slot.
struct Topology {
    primaries: Vec<Primary>,
    /// For each slot, a place in `primaries`. Empty unless it is a cluster.
    owners: Vec<u16>,
}

/// Commands for any of the primaries, in one round trip.
pub(super) struct Pipeline {
    owners: Arc<[u16]>,
    commands: Vec<Commands>,
    /// The primary of each command.
    order: Vec<usize>,
}

impl Pipeline {
    /// Where to add exactly one command, whose keys share a slot with this one.
    pub fn about(&mut self, key: &[u8]) -> &mut Commands {
        let primary = if self.owners.is_empty() { 0 } else { self.owners[usize::from(slot_of(key))].into() };
        self.order.push(primary);
        &mut self.commands[primary]
    }

    /// Begins a script's call. That many `arguments` must follow.
    pub fn call<'a>(
        &mut self,
        script: Script,
        hash: &[u8],
        keys: impl ExactSizeIterator<Item = &'a [u8]>,
        arguments: usize,
    ) -> &mut Commands {
        let commands = self.about(hash);
        commands.begin(4 + keys.len() + arguments);
        for word in [b"EVALSHA", script.digest(), (keys.len() + 1).to_string().as_bytes(), hash] {
            commands.word(word);
        }
        keys.for_each(|key| commands.word(key));
        commands
    }
}

/// It connects when it is first used, and anew after a failure.
pub(super) struct Client {
    pub url: Arc<RedisUrl>,
    primaries: Vec<Primary>,
    owners: Arc<[u16]>,
    /// Those of the primaries as the session began. `None` for a client that only reads.
    run_ids: Option<Arc<OnceLock<BTreeSet<String>>>>,
}

impl Client {
    pub fn reader(url: &RedisUrl) -> Self {
        Self { url: Arc::new(url.clone()), primaries: Vec::new(), owners: Arc::default(), run_ids: None }
    }

    pub fn writer(url: &RedisUrl) -> Self {
        Self { run_ids: Some(Arc::default()), ..Self::reader(url) }
    }

    /// One of the same session, with connections of its own.
    pub fn another(&self) -> Self {
        Self { run_ids: self.run_ids.clone(), ..Self::reader(&self.url) }
    }

    pub fn is_cluster(&mut self) -> Result<bool> {
        self.connect().map(|()| !self.owners.is_empty())
    }

    /// One slot of each primary of a cluster.
    pub fn slot_of_each(&mut self) -> Result<Vec<u16>> {
        let is_cluster = self.is_cluster()?;
        Ok(self.primaries.iter().filter(|_| is_cluster).map(|primary| primary.slot).collect())
    }

    pub fn pipeline(&mut self) -> Result<Pipeline> {
        self.connect()?;
        let commands = self.primaries.iter().map(|_| Commands::default()).collect();
        Ok(Pipeline { owners: self.owners.clone(), commands, order: Vec::new() })
    }

    /// The replies, in the order of the commands. Fails if any is a refusal.
    pub fn run(&mut self, pipeline: Pipeline) -> Result<Vec<Reply>> {
        self.on_primaries(|primaries| {
            for (primary, commands) in primaries.iter_mut().zip(&pipeline.commands) {
                primary.connection.send(commands).map_err(|error| error.context(&primary.host))?;
            }
            let mut replies = Vec::new();
            for (primary, commands) in primaries.iter_mut().zip(&pipeline.commands) {
                let received = primary.connection.receive(commands);
                let accepted = received.and_then(|all| all.into_iter().map(checked).collect::<Result<Vec<_>>>());
                replies.push(accepted.map_err(|error| error.context(&primary.host))?.into_iter());
            }
            Ok(pipeline.order.iter().filter_map(|primary| replies[*primary].next()).collect())
        })
    }

    /// One command, whose second word is its key.
    pub fn ask(&mut self, words: &[&[u8]]) -> Result<Reply> {
        let mut pipeline = self.pipeline()?;
        pipeline.about(words[1]).push(words);
        Ok(self.run(pipeline)?.pop().unwrap_or_default())
    }

    /// Waits until what this client has written is on each primary's disk and on a replica, where it has those. So is
    /// all that came before. It also looks at their policies again.
    pub fn await_durable(&mut self) -> Result<()> {
        self.connect()?;
        self.on_primaries(|primaries| {
            primaries.iter_mut().try_for_each(|Primary { host, connection, .. }| {
                let info = Info::of(connection).and_then(|info| info.check_policy().map(|()| info));
                let info = info.map_err(|error| error.context(host))?;
                // Should either fall short or be refused, a later loss still shows in the marks.
                if info.get("aof_enabled") == "1" {
                    connection.ask(&[b"WAITAOF", b"1", b"0", DURABILITY_MS])?;
                }
                if !matches!(info.get("connected_slaves"), "" | "0") {
                    connection.ask(&[b"WAIT", b"1", DURABILITY_MS])?;
                }
                Ok(())
            })
        })
    }

    fn on_primaries<T>(&mut self, work: impl FnOnce(&mut [Primary]) -> Result<T>) -> Result<T> {
        work(&mut self.primaries).inspect_err(|_| self.primaries.clear())
    }

    fn connect(&mut self) -> Result<()> {
        if !self.primaries.is_empty() {
            return Ok(());
        }
        let Topology { primaries, owners } = rowtide_net::first_to_answer(&self.url.hosts, |host| self.discover(host))?;
        let run_ids = BTreeSet::from_iter(primaries.iter().map(|primary| primary.run_id.clone()));
        // It may have confirmed writes that it no longer has.
        if self.run_ids.as_ref().is_some_and(|first| !first.get_or_init(|| run_ids.clone()).is_superset(&run_ids)) {
            return Err(Error::new(Fault::StartOver, "Redis has restarted, or another server has taken its place"));
        }
        self.primaries = primaries;
        self.owners = owners.into();
        Ok(())
    }

    fn discover(&self, seed: &Host) -> Result<Topology> {
        let (mut connection, info) = self.log_in(seed).map_err(|error| error.context(seed))?;
        if info.get("cluster_enabled") != "1" {
            return Ok(Topology { primaries: vec![self.primary(seed, connection, &info, 0)?], owners: Vec::new() });
        }
        let mut topology = Topology { primaries: Vec::new(), owners: vec![u16::MAX; SLOTS.into()] };
        for range in checked(connection.ask(&[b"CLUSTER", b"SLOTS"])?)?.items() {
            let [first, last, port] = [range.item(0), range.item(1), range.item(2).item(1)]
                .map(|number| number.number().and_then(|number| u16::try_from(number).ok()).unwrap_or_default());
            // A node that does not know its own address leaves it out.
            let name = range.item(2).item(0).text().filter(|name| !name.is_empty()).unwrap_or(seed.name.clone());
            let host = Host { name, port };
            if topology.primaries.iter().all(|primary| primary.host != host) {
                let (connection, info) = self.log_in(&host).map_err(|error| error.context(&host))?;
                topology.primaries.push(self.primary(&host, connection, &info, first % SLOTS)?);
            }
            let place = topology.primaries.iter().position(|primary| primary.host == host).unwrap_or_default();
            topology.owners.get_mut(first.into()..=last.into()).unwrap_or_default().fill(place as u16);
        }
        match topology.owners.contains(&u16::MAX) {
            true => Err(Error::retry(format!("some slots of the cluster of {seed} have no server"))),
            false => Ok(topology),
        }
    }

    fn log_in(&self, host: &Host) -> Result<(Connection, Info)> {
        let RedisUrl { user, password, tls, database, .. } = &*self.url;
        let mut connection = Connection::open(host, tls)?;
        if user.is_some() || !password.is_empty() {
            checked(connection.ask(&[
                b"AUTH",
                user.as_deref().unwrap_or("default").as_bytes(),
                password.as_bytes(),
            ])?)?;
        }
        if *database > 0 {
            checked(connection.ask(&[b"SELECT", database.to_string().as_bytes()])?)
                .map_err(|error| error.into_fault(Fault::Setup).fix("leave the database out, and use ?prefix="))?;
        }
        Info::of(&mut connection).map(|info| (connection, info))
    }

    fn primary(&self, host: &Host, mut connection: Connection, info: &Info, slot: u16) -> Result<Primary> {
        let version = info.get("redis_version");
        if version.split('.').next().and_then(|major| major.parse::<u32>().ok()) < Some(7) {
            return Err(
                Error::setup(format!("{host} has the version {version}")).fix("use Redis 7 or later, or Valkey")
            );
        }
        if info.get("role") != "master" {
            return Err(Error::retry(format!("{host} is a replica")).fix("list its primary in the URL too"));
        }
        info.check_policy().map_err(|error| error.context(host))?;
        for text in Script::TEXTS {
            checked(connection.ask(&[b"SCRIPT", b"LOAD", text.as_bytes()])?).map_err(|error| error.context(host))?;
        }
        Ok(Primary { host: host.clone(), connection, run_id: info.get("run_id").into(), slot })
    }
}

/// A retry connects anew, and so learns where the slots are, and loads the scripts again.
fn checked(reply: Reply) -> Result<Reply> {
    let Reply::Refusal(text) = reply else { return Ok(reply) };
    Err(match text.split(' ').next().unwrap_or_default() {
        "MOVED" | "ASK" | "TRYAGAIN" | "CLUSTERDOWN" | "NOSCRIPT" | "LOADING" | "BUSY" | "READONLY" | "MASTERDOWN"
        | "MISCONF" | "NOREPLICAS" => Error::retry(text),
        "OOM" => Error::retry(format!("{text} Raise its maxmemory, or sync fewer tables")),
        "NOAUTH" | "WRONGPASS" => Error::setup(text).fix("check the user and the password in the URL"),
        _ if text.contains("max number of clients") => Error::retry(text),
        _ if text.starts_with("NOPERM") || text.contains("ACL failure") => {
            Error::setup(text).fix("ACL SETUSER NAME ~* +@read +@write +@scripting +@connection +info +cluster|slots")
        }
        "WRONGTYPE" => Error::stop(format!("a key that rowtide needs for itself holds something else: {text}"))
            .fix("add a ?prefix= to the URL"),
        _ => Error::stop(text),
    })
}
