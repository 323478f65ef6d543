//! How messages are written: `--format`, `--format-option` and `--field`.

use super::{SourceCapabilities, TargetCapabilities};
use crate::util::text::likely_word;
use clap::ValueEnum;
use jiff::tz::{Offset, TimeZone};
use rowtide_core::formats::{Canal, Debezium, DebeziumOptions, Decimals, Fields, Format};
use rowtide_core::message::Encoder;
use rowtide_core::{Error, Result};

/// The formats of messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum FormatName {
    /// rowtide's own, the only one that it also reads
    #[default]
    Rowtide,
    /// Debezium's JSON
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
        };
        Self {
            name: FormatName::Rowtide,
            fields: Fields(Default::default()),
            debezium,
            zone: TimeZone::UTC,
            ddl: true,
            source_has_ddl: true,
        }
    }
}

impl MessageFormat {
    /// Reads the `NAME=VALUE` pairs of both flags. Unless the source has DDL, Canal's format makes it up from schemas.
    pub fn new(
        name: FormatName,
        options: &[String],
        fields: &[String],
        source: SourceCapabilities,
        target: TargetCapabilities,
    ) -> Result<Self> {
        let field = |text: &String| pair("field", text).map(|(name, value)| (name.to_owned(), value.into()));
        let fields = Fields(fields.iter().map(field).collect::<Result<_>>()?);
        let mut format = Self { name, fields, source_has_ddl: source.logs_ddl, ..Self::default() };
        format.debezium.table_in_key = target.mixes_keys;
        for option in options {
            let (option, value) = pair("format-option", option)?;
            format
                .set(&option.to_lowercase(), value.trim())
                .map_err(|error| error.context(format!("--format-option {option}")))?;
        }
        Ok(format)
    }

    fn set(&mut self, option: &str, value: &str) -> Result<()> {
        let known: &[&str] = match self.name {
            FormatName::Rowtide => {
                return Err(
                    Error::setup("rowtide's own format has no options").fix("add --format debezium or --format canal")
                );
            }
            FormatName::Debezium => &["name", "schemas", "decimals", "tombstones", "truncates", "table-in-key", "ddl"],
            FormatName::Canal => &["timezone", "ddl"],
        };
        let switch = || {
            value
                .to_lowercase()
                .parse()
                .map_err(|_| Error::setup(format!("it cannot be {value}")).fix("use true or false"))
        };
        match (option, value.to_lowercase().as_str()) {
            _ if !known.contains(&option) => {
                let fix = likely_word(option, known.iter().copied())
                    .map_or(format!("use one of {}", known.join(", ")), |likely| format!("did you mean {likely}?"));
                return Err(Error::setup("this format has no such option").fix(fix));
            }
            ("name", _) => self.debezium.name = value.to_owned(),
            ("timezone", _) => self.zone = time_zone(value)?,
            ("table-in-key", _) => self.debezium.table_in_key = switch()?,
            ("schemas", _) => self.debezium.schemas = switch()?,
            ("tombstones", _) => self.debezium.tombstones = switch()?,
            ("truncates", _) => self.debezium.truncates = switch()?,
            ("ddl", _) => self.ddl = switch()?,
            (_, "string") => self.debezium.decimals = Decimals::Text,
            (_, "precise") => self.debezium.decimals = Decimals::Precise,
            (_, "double") => self.debezium.decimals = Decimals::Double,
            _ => return Err(Error::setup(format!("it cannot be {value}")).fix("use string, precise or double")),
        }
        Ok(())
    }

    /// Whether it is another tool's.
    pub fn is_foreign(&self) -> bool {
        self.name != FormatName::Rowtide
    }

    /// Whether it is rowtide's own, with no fields added.
    pub fn is_default(&self) -> bool {
        !self.is_foreign() && self.fields.0.is_empty()
    }

    /// Whether it has messages with the text of DDL.
    pub fn relays_ddl(&self) -> bool {
        self.is_foreign() && self.ddl
    }

    /// Debezium keeps DDL in a Kafka topic of its own.
    pub fn ddl_topic(&self) -> Option<String> {
        (self.name == FormatName::Debezium).then(|| self.debezium.name.clone())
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
