//! NSQ. Messages go over its TCP protocol; its start time and its counts come from its HTTP port.

mod consumer;
mod heartbeats;
mod http;
mod producer;
mod wire;

use crate::api::url::Url;
use crate::api::{Address, Connector, Endpoint, Parsed, TargetOptions};
use crate::queue::{
    Broker, Consumer, ConsumerOptions, HeartbeatReader, HeartbeatWriter, LossDetector, Producer, QueueUrl,
    check_plain_name,
};
use rowtide_core::Result;
use rowtide_net::SslMode;
use serde_json::json;
use std::sync::Arc;
use wire::Wire;

pub(super) const CONNECTOR: Connector = Connector::both("nsq://", parse);

const MAX_NAME_BYTES: usize = 64;

type NsqUrl = QueueUrl<Nsq>;

/// The options that only NSQ's URLs have.
#[derive(Clone)]
struct Nsq {
    /// By default, it is each host's TCP port plus one.
    http_port: Option<u16>,
}

fn parse(address: &Address<'_>) -> Parsed<dyn Endpoint> {
    let take_own = |url: &mut Url| Ok(Nsq { http_port: url.take_count("http-port")? });
    Some(Url::parse(address.under(&["nsq"])?, 4150).and_then(|url| {
        let url = QueueUrl::new(url, SslMode::Disabled, "channel", take_own)?;
        for name in url.group.iter().chain([&url.name]) {
            check_plain_name(name, MAX_NAME_BYTES, "the URL's topic or channel is missing or not valid")?;
        }
        Ok(Arc::new(url) as _)
    }))
}

impl Broker for Nsq {
    const SCHEME: &'static str = "nsq";
    const IS_NUMBERED: bool = true;

    fn probe(url: &NsqUrl) -> Result<()> {
        http::incarnation(url)?;
        url.hosts.iter().try_for_each(|host| Wire::open(url, host, json!({"heartbeat_interval": -1})).map(drop))
    }

    fn producer(url: &NsqUrl, _: &TargetOptions) -> Result<Box<dyn Producer>> {
        producer::open(url)
    }

    fn consumer(url: &NsqUrl, options: ConsumerOptions<'_>) -> Result<Option<Box<dyn Consumer>>> {
        consumer::open(url, options.group, options.creates)
    }

    fn loss_detector(url: &NsqUrl) -> Result<Option<Box<dyn LossDetector>>> {
        Ok(Some(Box::new(http::NsqLossDetector(url.clone()))))
    }

    fn heartbeat_writer(url: &NsqUrl) -> Result<Box<dyn HeartbeatWriter>> {
        Ok(Box::new(heartbeats::Writer::open(url)?))
    }

    fn heartbeat_reader(url: &NsqUrl, _: &str) -> Result<Box<dyn HeartbeatReader>> {
        Ok(Box::new(heartbeats::Reader::open(url)?))
    }
}
