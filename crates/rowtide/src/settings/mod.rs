//! One `Settings` from the flags and the config file.

mod checks;
mod config;
mod endpoint;
mod filter;
mod flags;
mod format;
mod names;
#[cfg(test)]
mod pins;
mod place;
mod queue_url;
mod secrets;
mod store_url;
mod url;

pub use endpoint::{Endpoint, MySqlUrl};
pub use filter::{Filter, Pattern, Selection};
pub use flags::{Command, LogFormat, OnSchemaChange, PartitionBy};
pub use place::StateLocation;
pub use queue_url::{Broker, CanalUrl, QueueUrl};
pub use store_url::{HBaseUrl, SearchUrl};
#[cfg(feature = "kafka")]
pub use url::host_list;

use crate::shape::{TransformRules, Transforms};
use clap::Parser;
use clap::parser::ValueSource;
use flags::{CommandLine, Flags};
use format::FormatSettings;
use rowtide_core::capture::GapPolicy;
use rowtide_core::guard::Feed;
use rowtide_core::{Error, Result, TableName, VERSION_COLUMN};
use rowtide_mysql::binlog::StartAt;
use std::ffi::OsString;
use std::path::PathBuf;

const DEFAULT_READERS: u32 = 4;
const DEFAULT_WRITERS: u32 = 4;

#[derive(Clone)]
pub struct Settings {
    pub from: Endpoint,
    pub to: Endpoint,
    pub config: Option<PathBuf>,
    pub filter: Filter,
    pub shape: Transforms,
    pub state: Option<StateLocation>,
    pub once: bool,
    /// Whether a table is copied when it is new to the sync.
    pub copies_first: bool,
    pub gaps: GapPolicy,
    pub format: FormatSettings,
    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    pub partition_by: PartitionBy,
    pub dead_letter: Option<Endpoint>,
    pub start_at: Option<StartAt>,
    pub on_schema_change: OnSchemaChange,
    pub ignore_cascades: bool,
    pub readers: usize,
    pub writers: usize,
    pub chunk_rows: usize,
    pub copy_rate: Option<u32>,
    pub uncover: bool,
    pub adopt: bool,
    pub version_column: String,
    pub listen: Option<String>,
    pub is_tail: bool,
    pub is_check: bool,
    /// A digest of the flags that decide what is sent, apart from the choice and shaping of tables.
    pub settings_digest: String,
}

/// Reads the process's arguments, and the config file as it is now.
pub fn command_line() -> Result<Command> {
    let expanded = |argument: OsString| {
        argument.to_str().map_or(Ok(argument.clone()), |text| secrets::expand(text).map(OsString::from))
    };
    let mut arguments = std::env::args_os().map(expanded).collect::<Result<Vec<_>>>()?;
    let matches = flags::parser().try_get_matches_from(&arguments).map_err(usage_error)?;
    if let Some((_, given)) = matches.subcommand()
        && let Ok(Some(path)) = given.try_get_one::<PathBuf>("config")
    {
        let is_given = |name: &str| given.value_source(&name.replace('-', "_")) == Some(ValueSource::CommandLine);
        let from_file = config::read(path)?.into_iter().filter(|(name, _)| !is_given(name));
        arguments.splice(2..2, from_file.flat_map(|(_, flags)| flags).map(OsString::from));
    }
    Ok(CommandLine::try_parse_from(arguments).map_err(usage_error)?.command)
}

pub fn reread() -> Result<Settings> {
    Settings::new(command_line()?.flags().cloned().unwrap_or_default())
}

pub fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut flags::parser(), "rowtide", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// `--state` alone will do, and so will nothing at all.
pub fn state_place(flags: Flags) -> Result<StateLocation> {
    if flags.from.is_none() || flags.to.is_none() {
        return StateLocation::parse(flags.state.as_deref().unwrap_or(place::DEFAULT_FOLDER), None);
    }
    Settings::new(flags)?
        .state
        .ok_or_else(|| Error::setup("this sync keeps no state").fix("give it a --state, or watch it with --listen"))
}

/// Help and the version are printed as they are. Errors may quote a URL, so they go the way of all errors.
fn usage_error(error: clap::Error) -> Error {
    if !error.use_stderr() || error.kind() == clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let refusal = Error::setup(error.to_string().trim_start_matches("error: ").trim_end());
    match error.kind() == clap::error::ErrorKind::UnknownArgument && !refusal.cause.contains("argument '-") {
        true => refusal.fix("put --from, --to or --config before it"),
        false => refusal,
    }
}

impl Settings {
    pub fn for_tail(url: Option<String>, Flags { from, tables, exclude, .. }: Flags) -> Result<Self> {
        let url = url.or(from).unwrap_or("-".into());
        if !matches!(Endpoint::parse(&url)?, Endpoint::MySql(_)) {
            return Err(Error::setup("tail watches MySQL").fix("give it mysql://USER:PASSWORD@HOST/DATABASE"));
        }
        let (from, to) = (Some(url), Some("-".into()));
        let flags = Flags {
            from,
            to,
            tables,
            exclude,
            no_snapshot: true,
            accept_gap: true,
            ignore_cascades: true,
            ..Flags::default()
        };
        Ok(Self { is_tail: true, ..Self::new(flags)? })
    }

    pub fn new(flags: Flags) -> Result<Self> {
        let endpoint = |name: &str, text: &Option<String>, example: &str| {
            let missing = || Error::setup("this flag is missing").fix(format!("add it, like --{name} {example}"));
            text.as_deref()
                .ok_or_else(missing)
                .and_then(Endpoint::parse)
                .map_err(|error| error.context(format!("--{name}")))
        };
        let from = endpoint("from", &flags.from, "mysql://USER@HOST/DATABASE")?;
        let to = endpoint("to", &flags.to, "sqlite:shop.db")?;
        checks::check_pair(&from, &to, &flags)?;
        let home = if let Endpoint::MySql(url) = &from { url.database.clone() } else { None };
        let keeps_state = !matches!(from, Endpoint::Standard | Endpoint::Queue(_)) && to != Endpoint::Standard;
        let can_snapshot = matches!(from, Endpoint::MySql(_));
        let has_ddl = matches!(from, Endpoint::MySql(_) | Endpoint::Canal(_));
        let format =
            FormatSettings::new(flags.format.unwrap_or_default(), &flags.format_option, &flags.field, has_ddl)?;
        let copies_first = !flags.no_snapshot && flags.start_at.is_none();
        let dead_letter =
            flags.dead_letter.as_ref().map(|_| endpoint("dead-letter", &flags.dead_letter, "")).transpose()?;
        let state = flags.state.as_deref().map(|text| StateLocation::parse(text, Some((&from, &to)))).transpose()?;
        let settings_digest = (
            &flags.format_option,
            &flags.field,
            flags.partition_by.unwrap_or_default(),
            flags.ignore_cascades,
            copies_first,
        );
        let settings_digest = names::short_hash(&format!(
            "{:?}",
            (flags.format.unwrap_or_default(), flags.on_schema_change.unwrap_or_default(), settings_digest)
        ));
        let Flags { rename_table, rename_column, exclude_columns, mask_columns, .. } = flags;
        let mask_key = flags.mask_key_file.as_deref().map(secrets::read).transpose()?.or(flags.mask_key);
        let rules =
            TransformRules { rename_table, rename_column, exclude_columns, mask_columns, ..TransformRules::default() };
        let settings = Self {
            // A stray space would change every mask in silence.
            shape: Transforms::new(rules, mask_key.as_deref().map(str::trim))?,
            state: state.or_else(|| keeps_state.then(|| StateLocation::default_for(&from, &to))),
            from,
            to,
            config: flags.config,
            filter: Filter::new(Selection { tables: flags.tables, exclude: flags.exclude }, home),
            once: flags.once,
            copies_first,
            gaps: match flags.accept_gap {
                _ if can_snapshot && copies_first && !format.is_foreign() => GapPolicy::Snapshot,
                true => GapPolicy::Accept,
                false => GapPolicy::Stop,
            },
            format,
            partition_by: flags.partition_by.unwrap_or_default(),
            dead_letter,
            start_at: flags.start_at.as_deref().map(StartAt::parse).transpose()?,
            on_schema_change: flags.on_schema_change.unwrap_or_default(),
            ignore_cascades: flags.ignore_cascades,
            readers: flags.readers.unwrap_or(DEFAULT_READERS) as usize,
            writers: flags.writers.unwrap_or(DEFAULT_WRITERS) as usize,
            chunk_rows: flags.chunk_rows.unwrap_or(u32::MAX) as usize,
            copy_rate: flags.copy_rate,
            uncover: flags.uncover,
            adopt: flags.adopt,
            version_column: flags.version_column.filter(|name| !name.is_empty()).unwrap_or(VERSION_COLUMN.into()),
            listen: flags.listen,
            is_tail: false,
            is_check: false,
            settings_digest,
        };
        checks::check_target(&settings).map(|()| settings)
    }

    /// For a command about a sync: unless they are given, it means the tables of that sync.
    pub fn inherit_selection(&mut self, saved: &Selection) {
        if self.filter.selection().is_empty() {
            self.filter = Filter::new(saved.clone(), self.filter.home().map(str::to_owned));
        }
    }

    pub fn feed(&self) -> Feed {
        match self.from {
            Endpoint::MySql(_) | Endpoint::Canal(_) => Feed::Capture,
            // A queue's consumer has no other way past the messages of a state that another has overtaken.
            Endpoint::Queue(_) if self.gaps == GapPolicy::Accept => Feed::MessagesWithGaps,
            _ => Feed::Messages,
        }
    }
}

/// The word that was probably meant.
pub fn likely_word<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distance = |word: &&str| strsim::damerau_levenshtein(&typed.to_lowercase(), &word.to_lowercase());
    known.into_iter().min_by_key(distance).filter(|word| distance(word) <= word.len().div_ceil(3))
}

pub fn name_list(tables: &[TableName]) -> String {
    tables.iter().map(TableName::to_string).collect::<Vec<_>>().join(", ")
}
