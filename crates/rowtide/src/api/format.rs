//! How messages are written: `--format`, `--format-option` and `--field`.

use super::schema_registry::SchemaRegistry;
use super::{RegistryUrl, SourceCapabilities, TargetCapabilities};
use crate::util::text::likely_word;
use clap::ValueEnum;
use jiff::tz::{Offset, TimeZone};
use rowtide_core::formats::{AvroNames, Canal, Debezium, DebeziumOptions, Decimals, Fields, Format, TopicOf};
use rowtide_core::message::Encoder;
use rowtide_core::{Error, Op, Result};
use std::time::Duration;

/// The formats of messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum FormatName {
    /// rowtide's own, the only one that it also reads
    #[default]
    Rowtide,
    /// Debezium's JSON, or with --schema-registry its Avro
    Debezium,
    /// Canal's flat JSON
    Canal,
}

/// A format with its options, from which each writer builds an encoder.
#[derive(Clone)]
pub struct MessageFormat {
    name: FormatName,
    fields: Fields,
    debezium: DebeziumOptions,
    zone: TimeZone,
    ddl: bool,
    source_has_ddl: bool,
    transactions: bool,
    heartbeat: Option<Duration>,
    registry: Option<RegistryUrl>,
    avro_names: AvroNames,
    /// Whether several tables go to one topic.
    shares_topic: bool,
}

fn pair<'a>(flag: &str, text: &'a str) -> Result<(&'a str, &'a str)> {
    let halves = text.split_once('=').filter(|(name, _)| !name.trim().is_empty());
    halves
        .map(|(name, value)| (name.trim(), value))
        .ok_or_else(|| Error::setup(format!("--{flag} {text} has no value")).fix("write it as NAME=VALUE"))
}

/// Reads a name such as `Asia/Shanghai`, or an offset such as `+08:00`.
pub fn time_zone(text: &str) -> Result<TimeZone> {
    let fixed = || {
        let (hours, minutes) = text.trim().split_once(':')?;
        let seconds = i32::from(hours.parse::<i8>().ok()?).abs() * 3600 + i32::from(minutes.parse::<u8>().ok()?) * 60;
        Offset::from_seconds(if hours.starts_with('-') { -seconds } else { seconds }).ok().map(TimeZone::fixed)
    };
    fixed().or_else(|| TimeZone::get(text.trim()).ok()).ok_or_else(|| {
        Error::setup(format!("this machine knows no time zone {text}"))
            .fix("write it like UTC, +08:00 or Asia/Shanghai")
    })
}

impl Default for MessageFormat {
    fn default() -> Self {
        let debezium = DebeziumOptions {
            name: "rowtide".into(),
            schemas: false,
            decimals: Decimals::Text,
            tombstones: true,
            truncates: false,
            table_in_key: false,
            unsigned_as_decimal: false,
        };
        Self {
            name: FormatName::Rowtide,
            fields: Fields(Default::default()),
            debezium,
            zone: TimeZone::UTC,
            ddl: true,
            source_has_ddl: true,
            transactions: false,
            heartbeat: None,
            registry: None,
            avro_names: AvroNames::Underscores,
            shares_topic: false,
        }
    }
}

impl MessageFormat {
    /// Reads the `NAME=VALUE` pairs of both flags. Unless the source has DDL, Canal's format makes it up from schemas.
    pub fn new(
        name: FormatName,
        options: &[String],
        fields: &[String],
        registry: Option<RegistryUrl>,
        source: SourceCapabilities,
        target: TargetCapabilities,
    ) -> Result<Self> {
        let field = |text: &String| pair("field", text).map(|(name, value)| (name.to_owned(), value.into()));
        let fields = Fields(fields.iter().map(field).collect::<Result<_>>()?);
        let mut format = Self {
            name,
            fields,
            source_has_ddl: source.logs_ddl,
            registry,
            shares_topic: target.mixes_keys,
            ..Self::default()
        };
        format.debezium.table_in_key = target.mixes_keys;
        if format.registry.is_some() {
            if name != FormatName::Debezium || !target.has_partitions {
                return Err(Error::setup("--schema-registry is for Debezium's format in Kafka")
                    .fix("add --format debezium, and write to a kafka:// URL"));
            }
            // As Debezium has it. A schema has the scale, which JSON alone lacks.
            format.debezium.decimals = Decimals::Precise;
        }
        for option in options {
            let (option, value) = pair("format-option", option)?;
            format
                .set(&option.to_lowercase(), value.trim())
                .map_err(|error| error.context(format!("--format-option {option}")))?;
        }
        Ok(format)
    }

    fn set(&mut self, option: &str, value: &str) -> Result<()> {
        const MARKERS: [&str; 2] = ["transactions", "heartbeat"];
        const DEBEZIUM: [&str; 7] =
            ["name", "decimals", "tombstones", "truncates", "table-in-key", "ddl", "bigint-unsigned"];
        let known: &[&str] = match self.name {
            FormatName::Rowtide => &MARKERS,
            FormatName::Debezium if self.registry.is_some() => &[&DEBEZIUM[..], &MARKERS, &["names"]].concat(),
            FormatName::Debezium => &[&DEBEZIUM[..], &MARKERS, &["schemas"]].concat(),
            FormatName::Canal => &["timezone", "ddl"],
        };
        let cannot_be = |wanted: &str| Error::setup(format!("it cannot be {value}")).fix(format!("use {wanted}"));
        let switch = || value.to_lowercase().parse().map_err(|_| cannot_be("true or false"));
        match (option, value.to_lowercase().as_str()) {
            _ if !known.contains(&option) => {
                let fix = likely_word(option, known.iter().copied())
                    .map_or(format!("use one of {}", known.join(", ")), |likely| format!("did you mean {likely}?"));
                let error = Error::setup("this format has no such option").fix(fix);
                return Err(if self.is_foreign() {
                    error
                } else {
                    error.fix("add --format debezium or --format canal")
                });
            }
            ("name", _) => self.debezium.name = value.to_owned(),
            ("timezone", _) => self.zone = time_zone(value)?,
            ("table-in-key", _) => self.debezium.table_in_key = switch()?,
            ("schemas", _) => self.debezium.schemas = switch()?,
            ("tombstones", _) => self.debezium.tombstones = switch()?,
            ("truncates", _) => self.debezium.truncates = switch()?,
            ("ddl", _) => self.ddl = switch()?,
            ("transactions", _) => self.transactions = switch()?,
            ("heartbeat", text) => {
                let seconds =
                    text.trim_end_matches('s').parse::<u16>().map_err(|_| cannot_be("a number of seconds"))?;
                self.heartbeat = (seconds > 0).then(|| Duration::from_secs(seconds.into()));
            }
            ("names", "avro") => self.avro_names = AvroNames::Underscores,
            ("names", "avro_unicode") => self.avro_names = AvroNames::Unicode,
            ("names", _) => return Err(cannot_be("avro or avro_unicode")),
            ("bigint-unsigned", text @ ("long" | "precise")) => self.debezium.unsigned_as_decimal = text == "precise",
            ("bigint-unsigned", _) => return Err(cannot_be("long or precise")),
            (_, "string") => self.debezium.decimals = Decimals::Text,
            (_, "precise") => self.debezium.decimals = Decimals::Precise,
            (_, "double") => self.debezium.decimals = Decimals::Double,
            _ => return Err(cannot_be("string, precise or double")),
        }
        Ok(())
    }

    /// Whether it is another tool's.
    pub fn is_foreign(&self) -> bool {
        self.name != FormatName::Rowtide
    }

    /// Whether it is rowtide's own, with nothing added.
    pub fn is_default(&self) -> bool {
        !self.is_foreign() && self.fields.0.is_empty() && !self.transactions && self.heartbeat.is_none()
    }

    /// Whether it has messages with the text of DDL.
    pub fn relays_ddl(&self) -> bool {
        self.is_foreign() && self.ddl
    }

    /// Whether it says where transactions begin and end.
    pub fn marks_transactions(&self) -> bool {
        self.transactions
    }

    /// How often it has a heartbeat.
    pub fn heartbeat(&self) -> Option<Duration> {
        self.heartbeat
    }

    /// Debezium keeps what is no row in Kafka topics of its own.
    pub fn own_topic(&self, op: Op) -> Option<String> {
        let name = Some(&self.debezium.name).filter(|_| self.name == FormatName::Debezium)?;
        match op {
            Op::Ddl => Some(name.clone()),
            Op::Transaction => Some(format!("{name}.transaction")),
            Op::Heartbeat => Some(format!("__debezium-heartbeat.{name}")),
            _ => None,
        }
    }

    /// Fails if it has a schema registry that cannot be used.
    pub fn probe(&self) -> Result<()> {
        self.registry.iter().try_for_each(|url| SchemaRegistry::new(url)?.probe())
    }

    /// An encoder for a queue, where `topic_of` names the subjects of a schema registry.
    pub fn build_for_topics(&self, topic_of: Box<TopicOf>) -> Result<Format> {
        Ok(match (self.build(), &self.registry) {
            (Format::Debezium(debezium), Some(url)) => Format::Debezium(debezium.with_avro(
                Box::new(SchemaRegistry::new(url)?),
                topic_of,
                self.shares_topic,
                self.avro_names,
            )),
            (format, _) => format,
        })
    }

    /// An encoder for one writer.
    pub fn build(&self) -> Format {
        let fields = self.fields.clone();
        match self.name {
            FormatName::Rowtide => Format::Rowtide(Encoder::new(fields)),
            FormatName::Debezium => Format::Debezium(Debezium::new(self.debezium.clone(), fields)),
            FormatName::Canal => Format::Canal(Canal::new(self.zone.clone(), fields, self.ddl && !self.source_has_ddl)),
        }
    }
}
