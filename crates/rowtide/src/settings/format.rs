//! `--format`, `--format-option` and `--field`.

use super::flags::FormatName;
use super::likely_word;
use jiff::tz::{Offset, TimeZone};
use rowtide_core::formats::{Canal, Debezium, DebeziumOptions, Decimals, Fields, Format};
use rowtide_core::message::Encoder;
use rowtide_core::{Error, Result};

#[derive(Clone)]
pub struct FormatSettings {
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

/// A name such as `Asia/Shanghai`, or an offset such as `+08:00`.
pub(super) fn time_zone(text: &str) -> Result<TimeZone> {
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

impl FormatSettings {
    pub(super) fn new(name: FormatName, options: &[String], fields: &[String], source_has_ddl: bool) -> Result<Self> {
        let field = |text: &String| pair("field", text).map(|(name, value)| (name.to_owned(), value.into()));
        let debezium = DebeziumOptions {
            name: "rowtide".into(),
            schemas: false,
            decimals: Decimals::Text,
            tombstones: true,
            truncates: false,
        };
        let mut settings = Self {
            name,
            fields: Fields(fields.iter().map(field).collect::<Result<_>>()?),
            debezium,
            zone: TimeZone::UTC,
            ddl: true,
            source_has_ddl,
        };
        for option in options {
            let (option, value) = pair("format-option", option)?;
            settings
                .set(&option.to_lowercase(), value.trim())
                .map_err(|error| error.context(format!("--format-option {option}")))?;
        }
        Ok(settings)
    }

    fn set(&mut self, option: &str, value: &str) -> Result<()> {
        let known: &[&str] = match self.name {
            FormatName::Rowtide => {
                return Err(
                    Error::setup("rowtide's own format has no options").fix("add --format debezium or --format canal")
                );
            }
            FormatName::Debezium => &["name", "schemas", "decimals", "tombstones", "truncates", "ddl"],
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

    pub fn is_foreign(&self) -> bool {
        self.name != FormatName::Rowtide
    }

    pub(super) fn is_default(&self) -> bool {
        !self.is_foreign() && self.fields.0.is_empty()
    }

    pub fn relays_ddl(&self) -> bool {
        self.is_foreign() && self.ddl
    }

    /// Debezium keeps DDL in a Kafka topic of its own.
    #[cfg(feature = "kafka")]
    pub fn ddl_topic(&self) -> Option<String> {
        (self.name == FormatName::Debezium).then(|| self.debezium.name.clone())
    }

    pub fn build(&self) -> Format {
        let fields = self.fields.clone();
        match self.name {
            FormatName::Rowtide => Format::Rowtide(Encoder::new(fields)),
            FormatName::Debezium => Format::Debezium(Debezium::new(self.debezium.clone(), fields)),
            FormatName::Canal => Format::Canal(Canal::new(self.zone.clone(), fields, self.ddl && !self.source_has_ddl)),
        }
    }
}
