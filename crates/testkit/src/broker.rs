//! Kafka, RabbitMQ, NSQ and Canal on loopback.

use crate::java::{LEAN, java, output_of};
use crate::process::{await_ready, new_folder};
use crate::{Daemon, Database, free_port, install, make_certificates};
use provision::{Program, Tool};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, RwLock};

/// A running broker, or a Canal server. It is killed when dropped.
pub struct Broker {
    /// Which one it is.
    pub tool: Tool,
    /// Where it listens without TLS.
    pub port: u16,
    /// Takes only TLS, and for Kafka also only the user `reader`.
    pub secure_port: u16,
    /// For whatever else it listens on.
    spare_ports: [u16; 2],
    /// Holds its data, its log and its certificates.
    pub folder: PathBuf,
    /// Those of nsqd, or of Canal's launcher. For a member of a Kafka cluster: its id, and the controller's port if that is another.
    arguments: Vec<String>,
    daemon: Mutex<Option<Daemon>>,
    /// Held for writing by a test that kills it.
    pub calm: RwLock<()>,
}

impl Broker {
    /// Starts Kafka, RabbitMQ or NSQ, and waits until it is ready.
    pub fn start(tool: Tool) -> Self {
        Self::start_with(tool, Vec::new())
    }

    /// Three Kafka brokers, of which two must hold each message. The first is also the controller.
    pub fn kafka_cluster() -> [Self; 3] {
        let first = Self::start_with(Tool::Kafka, vec!["1".into()]);
        let join = |id: &str| Self::start_with(Tool::Kafka, vec![id.into(), first.spare_ports[0].to_string()]);
        let [second, third] = ["2", "3"].map(join);
        [first, second, third]
    }

    /// An nsqd that asks the auth server at this address about each client.
    pub fn nsq_with_auth(address: &str) -> Self {
        Self::start_with(Tool::Nsq, vec![format!("--auth-http-address={address}")])
    }

    /// Canal, following this database from now on, and printing times at +05:45.
    pub fn canal(source: &Database<'_>) -> Self {
        let start = source.server.log_end();
        Self::start_with(
            Tool::Canal,
            [source.server.port.to_string(), source.name.clone()]
                .into_iter()
                .chain(start.split(':').map(str::to_owned))
                .collect(),
        )
    }

    fn start_with(tool: Tool, arguments: Vec<String>) -> Self {
        let folder = new_folder();
        let [port, secure_port, spare_ports @ ..] = [(); 4].map(|()| free_port());
        make_certificates(&folder);
        let broker = Self {
            tool,
            port,
            secure_port,
            spare_ports,
            folder,
            arguments,
            daemon: Mutex::new(None),
            calm: RwLock::new(()),
        };
        broker.restart();
        broker
    }

    /// `kill -9`, if it runs, and a start on its old data.
    pub fn restart(&self) {
        self.kill();
        let (command, ready) = match self.tool {
            Tool::Kafka => (self.kafka(), "Kafka Server started"),
            Tool::RabbitMq => (self.rabbitmq(), "Server startup complete"),
            Tool::Nsq => (self.nsq(), "HTTP: listening"),
            _ => (self.canal_server(), "find start position successfully"),
        };
        let log = self.folder.join("log");
        let _ = std::fs::remove_file(&log);
        *self.daemon.lock().expect("no panic") = Some(Daemon::spawn(&command, &self.folder));
        await_ready(&self.folder, ready, self.port);
    }

    /// `kill -9`.
    pub fn kill(&self) {
        self.daemon.lock().expect("no panic").take().into_iter().for_each(Daemon::kill);
    }

    /// The URL of a topic or a queue. It has a `?`, so options can follow behind `&`.
    pub fn url(&self, name: &str) -> String {
        match self.tool {
            Tool::Kafka => format!("kafka://127.0.0.1:{}/{name}?", self.port),
            Tool::RabbitMq => format!("amqp://reader:hunter2-secret@127.0.0.1:{}/?queue={name}", self.port),
            Tool::Nsq => format!("nsq://127.0.0.1:{}/{name}?http-port={}", self.port, self.spare_ports[0]),
            _ => format!("canal://reader:hunter2-secret@127.0.0.1:{}/{name}?timezone=+05:45", self.port),
        }
    }

    /// The same through TLS, with the certificate and the host's name checked against this authority.
    pub fn secure_url(&self, name: &str, authority: &str) -> String {
        let plain = format!("127.0.0.1:{}", self.port);
        let port = if self.tool == Tool::Nsq { self.port } else { self.secure_port };
        let url = self
            .url(name)
            .replace(&plain, &format!("localhost:{port}"))
            .replace("kafka://", "kafka://reader:hunter2-secret@");
        format!("{url}&ssl-mode=VERIFY_IDENTITY&ssl-ca={}/{authority}.pem", self.folder.display())
    }

    /// Deletes a topic or a queue, with its messages.
    pub fn delete(&self, name: &str) {
        match self.tool {
            Tool::Kafka => {
                self.kafka_tool("TopicCommand", &["--delete", "--topic", name]);
                // The controller answers before the broker has heard of it.
                crate::wait_until("the topic is gone", || {
                    !self.kafka_tool("TopicCommand", &["--list"]).lines().any(|topic| topic == name)
                });
            }
            Tool::RabbitMq => drop(self.rabbitmqctl(&["delete_queue", name])),
            _ => self.post_to_nsq(&format!("topic/delete?topic={name}")),
        }
    }

    /// Drops the messages that wait in RabbitMQ's queue, or in NSQ's topic with the channel of the same name.
    pub fn purge(&self, name: &str) {
        match self.tool {
            Tool::RabbitMq => drop(self.rabbitmqctl(&["purge_queue", name])),
            _ => {
                self.post_to_nsq(&format!("topic/empty?topic={name}"));
                self.post_to_nsq(&format!("channel/empty?topic={name}&channel={name}"));
            }
        }
    }

    /// Makes a request that changes something, such as `channel/delete?topic=a&channel=b`.
    pub fn post_to_nsq(&self, path: &str) {
        let answer = crate::http("POST", &format!("http://127.0.0.1:{}/{path}", self.spare_ports[0]), &[]);
        assert_eq!(answer, Ok((200, String::new())));
    }

    /// Runs RabbitMQ's own tool, and gives its output.
    pub fn rabbitmqctl(&self, arguments: &[&str]) -> String {
        let mut control = Command::new("sh");
        control.args(["-c", r#"PATH="$0/bin:$PATH" exec "$0/lib/rabbitmq/sbin/rabbitmqctl" "$@""#]);
        let server = self.rabbitmq();
        control.envs(server.get_envs().filter_map(|(name, value)| Some((name, value?))));
        output_of(control.arg(install::tool(Tool::RabbitMq)).args(arguments))
    }

    /// Sends it a signal, such as `STOP`.
    pub fn signal(&self, name: &str) {
        self.daemon.lock().expect("no panic").iter_mut().for_each(|daemon| daemon.signal(name));
    }

    /// Runs one of Kafka's own tools, such as `consumer.ConsoleConsumer`.
    pub fn kafka_tool(&self, class: &str, arguments: &[&str]) -> String {
        let mut tool = java(Tool::Kafka, &LEAN, &format!("org.apache.kafka.tools.{class}"));
        output_of(tool.args(["--bootstrap-server", &format!("127.0.0.1:{}", self.port)]).args(arguments))
    }

    fn write(&self, name: &str, text: String) -> PathBuf {
        std::fs::write(self.folder.join(name), text).expect("a file in its folder");
        self.folder.join(name)
    }

    fn kafka(&self) -> Command {
        let Self { port, secure_port, spare_ports: [controller, _], .. } = self;
        let folder = self.folder.display();
        let id = self.arguments.first().map_or("1", String::as_str);
        let (replicas, in_sync) = if self.arguments.is_empty() { (1, 1) } else { (3, 2) };
        let (roles, controller, own_listener) = match self.arguments.get(1) {
            Some(theirs) => ("broker", theirs.clone(), String::new()),
            None => ("broker,controller", controller.to_string(), format!(",CONTROLLER://127.0.0.1:{controller}")),
        };
        let settings = format!(
            "process.roles={roles}\nnode.id={id}\nmin.insync.replicas={in_sync}\nlog.dirs={folder}/data
            controller.quorum.voters=1@127.0.0.1:{controller}\ncontroller.listener.names=CONTROLLER
            listeners=PLAINTEXT://127.0.0.1:{port}{own_listener},SASL_SSL://localhost:{secure_port}
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL
            ssl.keystore.type=PEM\nssl.keystore.location={folder}/server.both\nsasl.enabled.mechanisms=PLAIN
            listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_reader=\"hunter2-secret\";
            offsets.topic.replication.factor={replicas}\noffsets.topic.num.partitions=1\ngroup.initial.rebalance.delay.ms=0
            transaction.state.log.replication.factor=1\ntransaction.state.log.min.isr=1
            authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\nsuper.users=User:ANONYMOUS
            allow.everyone.if.no.acl.found=true\ncreate.topic.policy.class.name=CappedTopics\nlog.cleaner.backoff.ms=500
            broker.session.timeout.ms=5000\nbroker.heartbeat.interval.ms=500\nlog.cleaner.dedupe.buffer.size=16777216"
        );
        let settings = self.write("server.properties", settings);
        // This compiles it, and puts it where the broker looks.
        java(Tool::Kafka, &[], "CappedTopics");
        if !self.folder.join("data").exists() {
            output_of(
                java(Tool::Kafka, &LEAN, "kafka.tools.StorageTool")
                    .args(["format", "-t", "cm93dGlkZS10ZXN0LTAwMQ", "-c"])
                    .arg(&settings),
            );
        }
        let mut command = java(Tool::Kafka, &LEAN, "kafka.Kafka");
        command.arg(settings);
        command
    }

    fn rabbitmq(&self) -> Command {
        let Self { port, secure_port, spare_ports: [mapper, distribution], .. } = self;
        let folder = self.folder.display();
        let settings = format!(
            "listeners.tcp.1 = 127.0.0.1:{port}\nlisteners.ssl.1 = 127.0.0.1:{secure_port}\ndefault_user = reader\ndefault_pass = hunter2-secret
            ssl_options.certfile = {folder}/server.pem\nssl_options.keyfile = {folder}/server.key\nssl_options.verify = verify_none\n"
        );
        let home = install::tool(Tool::RabbitMq);
        // It is several processes, so they get a group, which is killed as one.
        let mut command = Command::new(install::program(Program::UtilLinux, "setsid"));
        command
            .args([
                "sh",
                "-c",
                r#""$0"/lib/erlang/erts-*/bin/epmd & PATH="$0/bin:$PATH" exec "$0/lib/rabbitmq/sbin/rabbitmq-server""#,
            ])
            .arg(home);
        command
            .env("RABBITMQ_CONFIG_FILE", self.write("rabbitmq.conf", settings))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", self.write("plugins", "[].".into()));
        command.envs(
            [("HOME", ""), ("RABBITMQ_LOG_BASE", ""), ("RABBITMQ_MNESIA_BASE", "data"), ("RABBITMQ_PID_FILE", "pid")]
                .map(|(name, path)| (name, self.folder.join(path))),
        );
        command.env("ERL_EPMD_PORT", mapper.to_string()).env("RABBITMQ_DIST_PORT", distribution.to_string());
        command.envs([
            ("ERL_EPMD_ADDRESS", "127.0.0.1"),
            ("RABBITMQ_NODENAME", "rabbit@localhost"),
            ("RABBITMQ_LOGS", "-"),
            ("LANG", "C.UTF-8"),
        ]);
        command.envs([
            ("RABBITMQ_SCHEDULER_BIND_TYPE", "u"),
            ("ERL_AFLAGS", "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"),
        ]);
        command
    }

    fn nsq(&self) -> Command {
        let mut command = Command::new(install::tool(Tool::Nsq).join("nsqd"));
        let folder = self.folder.display();
        command.args([
            format!("--tcp-address=127.0.0.1:{}", self.port),
            format!("--http-address=127.0.0.1:{}", self.spare_ports[0]),
        ]);
        command.args([
            format!("--data-path={folder}"),
            format!("--tls-cert={folder}/server.pem"),
            format!("--tls-key={folder}/server.key"),
        ]);
        command.args(&self.arguments).args(["--https-address=", "--broadcast-address=127.0.0.1"]);
        command
    }

    fn canal_server(&self) -> Command {
        let opens = ["java.nio", "sun.nio.ch", "java.lang", "java.util"]
            .map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED"));
        let flags: Vec<_> = opens.iter().map(String::as_str).chain(LEAN).chain(["-Duser.timezone=GMT+05:45"]).collect();
        let mut command = java(Tool::Canal, &flags, "CanalServer");
        command.arg(&self.folder).arg(self.port.to_string()).args(&self.arguments);
        command
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}
