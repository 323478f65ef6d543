//! What is done to a round. Each fault is over before the next begins.

use super::bank::Bank;
use super::round::Round;
use crate::{Proxy, Target};
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    KillCapture,
    KillConsumer,
    StopCapture,
    FreezeCapture,
    FreezeConsumer,
    CutConnections,
    RestartSource,
    RestartBroker,
    RestartTarget,
    FillDisk,
    SetClockBack,
}

use Fault::*;

impl Fault {
    pub fn name(self) -> &'static str {
        match self {
            KillCapture => "capture killed",
            KillConsumer => "consumer killed",
            StopCapture => "capture stopped and started",
            FreezeCapture => "capture frozen",
            FreezeConsumer => "consumer frozen",
            CutConnections => "connections cut",
            RestartSource => "source killed",
            RestartBroker => "broker killed",
            RestartTarget => "target killed",
            FillDisk => "state's disk full",
            SetClockBack => "clock set back",
        }
    }

    pub fn choose(round: &mut Round<'_>, may_crash: bool) -> Self {
        let mut possible = vec![StopCapture, FreezeCapture, CutConnections, CutConnections, RestartSource, FillDisk];
        possible.extend(matches!(round.source, Bank::MySql(_)).then_some(SetClockBack));
        possible.extend([KillCapture; 4].iter().filter(|_| may_crash));
        possible.extend(
            [KillConsumer, KillConsumer, FreezeConsumer, RestartBroker].iter().filter(|_| round.broker.is_some()),
        );
        possible.extend((!matches!(round.target, Target::Sqlite(_))).then_some(RestartTarget));
        possible[round.random.usize(..possible.len())]
    }

    pub fn strike(self, round: &mut Round<'_>) {
        let time = Duration::from_millis(round.random.u64(500..6000));
        let consumer = round.random.usize(..2);
        let is_for_consumer = matches!(self, KillConsumer | FreezeConsumer);
        let signal = |round: &Round<'_>, name: &str| {
            if is_for_consumer { &round.consumers[consumer] } else { &round.capture }.running.signal(name)
        };
        match self {
            KillCapture | KillConsumer | StopCapture => {
                signal(round, if self == StopCapture { "INT" } else { "KILL" });
                let process = if is_for_consumer { &mut round.consumers[consumer] } else { &mut round.capture };
                let code = crate::eventually(|| process.running.exit_code().ok_or_else(|| process.running.log()));
                assert_eq!(code, if self == StopCapture { 0 } else { -1 }, "{}", process.running.log());
                process.running = process.command.spawn();
                process.running.await_log(if is_for_consumer { "reading" } else { "following" });
            }
            FreezeCapture | FreezeConsumer => {
                signal(round, "STOP");
                // At times for longer than servers wait for it.
                round.watch(time * 2);
                signal(round, "CONT");
            }
            CutConnections => round.proxies.iter().for_each(Proxy::cut),
            RestartSource => {
                round.source.restart();
                round.renew_load();
            }
            RestartBroker => round.broker.iter().for_each(|broker| broker.restart()),
            RestartTarget => match &round.target {
                Target::MySql(database) => database.server.restart(),
                Target::Postgres(database) => database.server.restart(),
                Target::Search(server, ..) => server.restart(),
                Target::HBase(server, ..) => server.restart(),
                Target::ClickHouse(server, ..) => server.restart(),
                Target::Redis(server, ..) => server.restart(0),
                Target::Sqlite(_) => {}
            },
            FillDisk => {
                // Every saving begins with this file.
                let draft = round.folder.path().join("state/state.new");
                crate::wait_until("the sync is between two savings", || {
                    std::os::unix::fs::symlink("/dev/full", &draft).is_ok()
                });
                round.watch(time);
                std::fs::remove_file(draft).expect("the link is there");
            }
            SetClockBack => {
                let Bank::MySql(source) = &round.source else { return };
                let mut client = source.client();
                // Root's sessions are spared, and so the clock goes back for the capture alone, once it has connected anew.
                let then = client.value(&format!("SELECT UNIX_TIMESTAMP() - {}", round.random.u32(2..100_000)));
                client.run(format!("SET GLOBAL init_connect = 'SET timestamp = {then}'"));
                round.proxies[0].cut();
                round.watch(time);
                client.run("SET GLOBAL init_connect = ''");
            }
        }
    }
}
