//! What only nsqd's HTTP port tells: its counts, and when it started.

use super::NsqUrl;
use crate::api::TargetCheckpoint;
use crate::queue::LossDetector;
use rowtide_core::{Error, Fault, Result};
use rowtide_net::Host;
use serde_json::Value;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(10);

fn ask(url: &NsqUrl, host: &Host, path: &str) -> Result<Value> {
    let port = url.broker.http_port.unwrap_or(host.port.saturating_add(1));
    let host = Host { port, ..host.clone() };
    let request = ureq::get(format!("http://{host}/{path}")).config().timeout_global(Some(TIMEOUT)).proxy(None).build();
    let text = request.call().and_then(|mut response| response.body_mut().read_to_string()).map_err(|error| {
        Error::retry(format!("cannot ask nsqd's HTTP port, {host}: {error}"))
            .fix("check that nsqd runs, and name that port with ?http-port=")
    })?;
    Ok(serde_json::from_str(&text).unwrap_or_default())
}

fn statistics_path(url: &NsqUrl, channel: Option<&str>) -> String {
    let channel = channel.map(|name| format!("&channel={name}")).unwrap_or_default();
    format!("stats?format=json&include_clients=false&include_mem=false&topic={}{channel}", url.name)
}

/// The topic's statistics from each host that has it. With `channel`, they cover only that one.
pub(super) fn statistics(url: &NsqUrl, channel: Option<&str>) -> Result<Vec<Value>> {
    let path = statistics_path(url, channel);
    let topic = |host: &Host| ask(url, host, &path).map(|answer| answer["topics"].get(0).cloned());
    url.hosts.iter().filter_map(|host| topic(host).transpose()).collect()
}

/// The sum of the hosts' start times, which states hold. Any restart may have lost messages, since nsqd keeps confirmed
/// ones in memory and does not say whether it stopped in order.
pub(super) fn incarnation(url: &NsqUrl) -> Result<u32> {
    let started = |host: &Host| Ok(ask(url, host, "info")?["start_time"].as_u64().unwrap_or(0) as u32);
    url.hosts.iter().try_fold(0_u32, |sum, host| started(host).map(|time: u32| sum.wrapping_add(time)))
}

/// nsqd confirms a message before it gives that to the channels, and drops it if it cannot write it then.
fn storage_failure(url: &NsqUrl) -> Result<Option<Error>> {
    for host in &url.hosts {
        let answer = ask(url, host, &statistics_path(url, None))?;
        if let Some(reason) = answer["health"].as_str().and_then(|health| health.strip_prefix("NOK - ")) {
            let error = Error::setup(format!("nsqd cannot store messages on {host}, and drops them: {reason}"));
            return Ok(Some(error.fix("make room on its disk, and restart it")));
        }
    }
    Ok(None)
}

/// Notices a restart of nsqd, a disk that fails it, and a topic that was deleted.
pub(super) struct NsqLossDetector(pub NsqUrl);

impl LossDetector for NsqLossDetector {
    fn renew(&mut self, checkpoint: &mut TargetCheckpoint, _: &[String]) -> Result<()> {
        let Self(url) = self;
        // Publishing makes a deleted topic anew, and that counts from zero.
        let published = statistics(url, None)?.iter().filter_map(|topic| topic["message_count"].as_u64()).sum();
        let incarnation = incarnation(url)?;
        let earlier = checkpoint.topics.get(&url.name);
        if let Some(error) = storage_failure(url)? {
            // The loss must be saved first. The next session has nothing to lose, and stops.
            return Err(if earlier.is_some() { error.into_fault(Fault::Lost) } else { error });
        }
        if earlier.is_some() && checkpoint.checksum != incarnation {
            return Err(Error::lost("the broker has restarted, and may have lost messages that it had confirmed"));
        }
        if earlier > Some(&published) {
            return Err(Error::lost(format!("the topic {} was deleted", url.name)));
        }
        checkpoint.checksum = incarnation;
        checkpoint.topics.insert(url.name.clone(), published);
        Ok(())
    }
}
