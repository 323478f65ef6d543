//! Plain clients of the brokers. They have their messages ready, do nothing with those that they read, and ask for the
//! same guarantees as rowtide.

use futures_core::Stream;
use lapin::options::{BasicAckOptions, BasicPublishOptions, QueueDeclareOptions};
use lapin::{BasicProperties, Channel, Connection};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use std::io::{BufReader, BufWriter, Read, Write};
use std::net::TcpStream;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use testkit::{Broker, Tool};

const TIMEOUT: Duration = Duration::from_secs(60);
/// How many messages are confirmed or acknowledged together.
const ROUND: usize = 2000;
/// About 500 kB.
const NSQ_BUNDLE: usize = 400;

/// A key and a value.
pub type Message<'a> = (&'a str, &'a str);

pub fn send(broker: &Broker, name: &str, messages: &[Message<'_>]) {
    match broker.tool {
        Tool::Kafka => send_to_kafka(broker, name, messages),
        Tool::Nsq => send_to_nsq(broker, name, messages),
        _ => with_rabbitmq(broker, name, async |channel| send_to_rabbitmq(channel, name, messages).await),
    }
}

pub fn read(broker: &Broker, name: &str, count: usize) {
    match broker.tool {
        Tool::Kafka => read_kafka(broker, name, count),
        Tool::Nsq => read_nsq(broker, name, count),
        _ => with_rabbitmq(broker, name, async |channel| read_rabbitmq(channel, name, count).await),
    }
}

fn kafka_config(broker: &Broker, settings: &str) -> ClientConfig {
    let pairs = settings.split(' ').filter_map(|setting| setting.split_once('='));
    let mut config = ClientConfig::from_iter(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())));
    config.set("bootstrap.servers", format!("127.0.0.1:{}", broker.port));
    config
}

fn send_to_kafka(broker: &Broker, topic: &str, messages: &[Message<'_>]) {
    let settings = "enable.idempotence=true compression.type=lz4 batch.size=524288 partitioner=murmur2_random";
    let client: ThreadedProducer<DefaultProducerContext> = kafka_config(broker, settings).create().expect("a client");
    for (key, value) in messages {
        while client.send(BaseRecord::to(topic).key(*key).payload(*value)).is_err() {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
    client.flush(TIMEOUT).expect("answers");
}

fn read_kafka(broker: &Broker, topic: &str, count: usize) {
    let settings = "group.id=plain check.crcs=true fetch.queue.backoff.ms=5";
    let client: BaseConsumer = kafka_config(broker, settings).create().expect("a client");
    let metadata = client.fetch_metadata(Some(topic), TIMEOUT).expect("the topic");
    let mut partitions = TopicPartitionList::new();
    for partition in metadata.topics()[0].partitions() {
        partitions.add_partition_offset(topic, partition.id(), Offset::Beginning).expect("an offset");
    }
    client.assign(&partitions).expect("the partitions");
    (0..count).for_each(|_| drop(client.poll(TIMEOUT).expect("a message").expect("no error")));
}

struct Nsq {
    from: BufReader<TcpStream>,
    to: BufWriter<TcpStream>,
    frame: Vec<u8>,
}

impl Nsq {
    fn connect(broker: &Broker) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", broker.port)).expect("a connection");
        socket.set_nodelay(true).expect("an option");
        let to = BufWriter::with_capacity(1 << 20, socket.try_clone().expect("a socket"));
        let mut client = Self { from: BufReader::with_capacity(1 << 18, socket), to, frame: Vec::new() };
        let settings = br#"{"heartbeat_interval":60000,"output_buffer_timeout":25,"output_buffer_size":65536}"#;
        client.write(&[b"  V2IDENTIFY\n", &(settings.len() as u32).to_be_bytes(), settings]);
        client.next_frame();
        client
    }

    fn write(&mut self, pieces: &[&[u8]]) {
        pieces.iter().for_each(|piece| self.to.write_all(piece).expect("a connection"));
    }

    fn next_frame(&mut self) {
        if self.from.buffer().is_empty() {
            self.to.flush().expect("a connection");
        }
        let mut size = [0; 4];
        self.from.read_exact(&mut size).expect("a frame");
        self.frame.resize(u32::from_be_bytes(size) as usize, 0);
        self.from.read_exact(&mut self.frame).expect("a frame");
        assert_ne!(self.frame[3], 1, "{}", self.frame.escape_ascii());
        if self.frame.ends_with(b"_heartbeat_") {
            self.write(&[b"NOP\n"]);
            self.next_frame();
        }
    }
}

fn send_to_nsq(broker: &Broker, topic: &str, messages: &[Message<'_>]) {
    let mut client = Nsq::connect(broker);
    let number = |number: usize| (number as u32).to_be_bytes();
    for round in messages.chunks(ROUND) {
        for bundle in round.chunks(NSQ_BUNDLE) {
            let size = 4 + bundle.iter().map(|(_, value)| 4 + value.len()).sum::<usize>();
            client.write(&[b"MPUB ", topic.as_bytes(), b"\n", &number(size), &number(bundle.len())]);
            bundle.iter().for_each(|(_, value)| client.write(&[&number(value.len()), value.as_bytes()]));
        }
        round.chunks(NSQ_BUNDLE).for_each(|_| client.next_frame());
    }
}

fn read_nsq(broker: &Broker, topic: &str, count: usize) {
    let mut client = Nsq::connect(broker);
    client.write(&[b"SUB ", topic.as_bytes(), b" plain\nRDY 2500\n"]);
    client.next_frame();
    for turn in 0..count {
        client.next_frame();
        let id = client.frame[14..30].to_vec();
        client.write(&[b"FIN ", &id, b"\n"]);
        if turn % NSQ_BUNDLE == 0 {
            client.to.flush().expect("a connection");
        }
    }
}

fn with_rabbitmq(broker: &Broker, queue: &str, work: impl AsyncFnOnce(&Channel) -> lapin::Result<()>) {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a thread");
    let done = runtime.block_on(async {
        let url = broker.url("").replace("?queue=", "%2f");
        let connection = Connection::connect(&url, Default::default()).await?;
        let channel = connection.create_channel().await?;
        channel.queue_declare(queue.into(), QueueDeclareOptions::durable(), Default::default()).await?;
        work(&channel).await?;
        connection.close(200, "done".into()).await
    });
    done.expect("RabbitMQ answers");
}

async fn send_to_rabbitmq(channel: &Channel, queue: &str, messages: &[Message<'_>]) -> lapin::Result<()> {
    channel.confirm_select(Default::default()).await?;
    let options = BasicPublishOptions { mandatory: true, ..Default::default() };
    let properties = BasicProperties::default().with_delivery_mode(2).with_content_type("application/json".into());
    for round in messages.chunks(ROUND) {
        let mut sent = Vec::new();
        for (_, value) in round {
            let mut publish =
                Box::pin(channel.basic_publish("".into(), queue.into(), options, value.as_bytes(), properties.clone()));
            sent.push((publish.as_mut().poll(&mut Context::from_waker(Waker::noop())), publish));
        }
        for (first_poll, publish) in sent {
            let confirm = if let Poll::Ready(confirm) = first_poll { confirm } else { publish.await };
            assert!(confirm?.await?.is_ack());
        }
    }
    Ok(())
}

async fn read_rabbitmq(channel: &Channel, queue: &str, count: usize) -> lapin::Result<()> {
    channel.basic_qos(ROUND as u16, Default::default()).await?;
    let mut deliveries = channel.basic_consume(queue.into(), "".into(), Default::default(), Default::default()).await?;
    for turn in 1..=count {
        let delivery =
            std::future::poll_fn(|context| Pin::new(&mut deliveries).poll_next(context)).await.expect("more")?;
        if turn % (ROUND / 4) == 0 || turn == count {
            channel.basic_ack(delivery.delivery_tag, BasicAckOptions { multiple: true }).await?;
        }
    }
    Ok(())
}
