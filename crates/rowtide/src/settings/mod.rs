//! One `Settings` from the flags and the config file.

mod config;
mod endpoint;
mod filter;
mod flags;
mod format;
mod place;
mod queue_url;
mod secrets;
mod store_url;
mod url;

pub use endpoint::{Endpoint, MySqlUrl};
pub use filter::{Filter, Pattern, Selection};
pub use flags::{Command, LogFormat, OnSchemaChange, PartitionBy};
pub use place::Place;
pub use queue_url::{Broker, CanalUrl, QueueUrl};
pub use store_url::{HBaseUrl, SearchUrl};
#[cfg(feature = "kafka")]
pub use url::host_list;

use crate::shape::{Rules, Shape};
use clap::parser::ValueSource;
use clap::{CommandFactory, Parser};
use flags::{CommandLine, Flags, Tail};
use format::FormatSettings;
use rowtide_core::{Error, Result, TableName, VERSION_COLUMN};
use rowtide_mysql::binlog::StartAt;
use sha2::{Digest, Sha256};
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
    pub shape: Shape,
    pub state: Option<Place>,
    pub once: bool,
    /// Whether a table is copied when it is new to the sync.
    pub copies_first: bool,
    /// Whether it is also copied whenever the log cannot say what it holds.
    pub copies_unasked: bool,
    pub format: FormatSettings,
    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    pub partition_by: PartitionBy,
    pub dead_letter: Option<Endpoint>,
    pub start_at: Option<StartAt>,
    pub accept_gap: bool,
    pub on_schema_change: OnSchemaChange,
    pub ignore_cascades: bool,
    pub readers: usize,
    pub writers: usize,
    pub chunk_rows: usize,
    pub copy_rate: Option<u32>,
    pub adopt: bool,
    pub version_column: String,
    pub listen: Option<String>,
    pub is_tail: bool,
}

/// Reads the process's arguments, and the config file as it is now.
pub fn command_line() -> Result<Command> {
    let expanded = |argument: OsString| {
        argument.to_str().map_or(Ok(argument.clone()), |text| secrets::expand(text).map(OsString::from))
    };
    let mut arguments = std::env::args_os().map(expanded).collect::<Result<Vec<_>>>()?;
    let matches = CommandLine::command().try_get_matches_from(&arguments).map_err(usage_error)?;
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
    clap_complete::generate(shell, &mut CommandLine::command(), "rowtide", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// `--state` alone will do.
pub fn state_place(flags: Flags) -> Result<Place> {
    if let (Some(state), None) = (&flags.state, flags.from.as_ref().and(flags.to.as_ref())) {
        return Place::parse(state, None);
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
    Error::setup(error.to_string().trim_start_matches("error: ").trim_end())
}

impl Settings {
    pub fn for_tail(Tail { url, tables, exclude }: Tail) -> Result<Self> {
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
            let missing = || Error::setup("it is missing").fix(format!("add it, like --{name} {example}"));
            text.as_deref()
                .ok_or_else(missing)
                .and_then(Endpoint::parse)
                .map_err(|error| error.context(format!("--{name}")))
        };
        let from = endpoint("from", &flags.from, "mysql://USER@HOST/DATABASE")?;
        let to = endpoint("to", &flags.to, "sqlite:shop.db")?;
        check_pair(&from, &to, &flags)?;
        let home = if let Endpoint::MySql(url) = &from { url.database.clone() } else { None };
        let keeps_state = !matches!(from, Endpoint::Standard | Endpoint::Queue(_)) && to != Endpoint::Standard;
        let has_ddl = matches!(from, Endpoint::MySql(_) | Endpoint::Canal(_));
        let format =
            FormatSettings::new(flags.format.unwrap_or_default(), &flags.format_option, &flags.field, has_ddl)?;
        let copies_first = !flags.no_snapshot && flags.start_at.is_none();
        let dead_letter =
            flags.dead_letter.as_ref().map(|_| endpoint("dead-letter", &flags.dead_letter, "")).transpose()?;
        let state = flags.state.as_deref().map(|text| Place::parse(text, Some((&from, &to)))).transpose()?;
        let Flags { rename_table, rename_column, exclude_columns, mask_columns, .. } = flags;
        let mask_key = flags.mask_key_file.as_deref().map(secrets::read).transpose()?.or(flags.mask_key);
        let rules = Rules { rename_table, rename_column, exclude_columns, mask_columns, ..Rules::default() };
        let settings = Self {
            shape: Shape::new(rules, mask_key.as_deref())?,
            state: state.or_else(|| keeps_state.then(|| Place::default_for(&from, &to))),
            from,
            to,
            config: flags.config,
            filter: Filter::new(Selection { tables: flags.tables, exclude: flags.exclude }, home),
            once: flags.once,
            copies_first,
            copies_unasked: copies_first && !format.is_foreign(),
            format,
            partition_by: flags.partition_by.unwrap_or_default(),
            dead_letter,
            start_at: flags.start_at.as_deref().map(StartAt::parse).transpose()?,
            accept_gap: flags.accept_gap,
            on_schema_change: flags.on_schema_change.unwrap_or_default(),
            ignore_cascades: flags.ignore_cascades,
            readers: flags.readers.unwrap_or(DEFAULT_READERS) as usize,
            writers: flags.writers.unwrap_or(DEFAULT_WRITERS) as usize,
            chunk_rows: flags.chunk_rows.unwrap_or(u32::MAX) as usize,
            copy_rate: flags.copy_rate,
            adopt: flags.adopt,
            version_column: flags.version_column.filter(|name| !name.is_empty()).unwrap_or(VERSION_COLUMN.into()),
            listen: flags.listen,
            is_tail: false,
        };
        settings.check_messages().map(|()| settings)
    }

    fn check_messages(&self) -> Result<()> {
        let refuse = |cause: &str, fix: &str| Err(Error::setup(cause).fix(fix));
        let is_kafka = matches!(self.to, Endpoint::Queue(QueueUrl { broker: Broker::Kafka { .. }, .. }));
        let is_read_back = |end: &Endpoint| match (&self.from, end) {
            (Endpoint::Queue(from), Endpoint::Queue(to)) if from.name.contains('{') => {
                from.hosts.iter().any(|host| to.hosts.contains(host)) && from.names_topic(&to.topic_of("a", "a"))
            }
            _ => false,
        };
        match &self.dead_letter {
            dead if dead.iter().chain([&self.to]).any(is_read_back) => refuse(
                "what is written would be read again, since the source's name matches that topic too",
                "write to a topic whose name begins otherwise",
            ),
            _ if (self.adopt || self.version_column != VERSION_COLUMN)
                && !matches!(self.to, Endpoint::MySql(_) | Endpoint::Sqlite(_) | Endpoint::HBase(_)) =>
            {
                refuse(
                    "--adopt and --version-column are for a table in MySQL, SQLite or HBase",
                    "leave them out. In place of an index of your own, fill a new one with --rename-table, and move your alias",
                )
            }
            _ if crate::stores::of(&self.to).is_some() && !self.format.is_default() => refuse(
                "--format and --field are about messages, and this target takes rows",
                "leave them out: only rowtide's own format is read",
            ),
            _ if self.partition_by != PartitionBy::Key && !is_kafka => {
                refuse("--partition-by is for a kafka:// target", "leave it out")
            }
            Some(Endpoint::Lines(_) | Endpoint::Queue(_)) | None => {
                match self
                    .dead_letter
                    .as_ref()
                    .is_some_and(|dead| [&self.from, &self.to].iter().any(|end| end.identity() == dead.identity()))
                {
                    true => refuse("--dead-letter is the source or the target itself", "name another file or queue"),
                    false => Ok(()),
                }
            }
            Some(_) => {
                refuse("--dead-letter is no file or queue", "name a .jsonl file, or a kafka://, amqp:// or nsq:// URL")
            }
        }
    }

    /// A queue's consumer has no other way past the messages of a state that another has overtaken.
    pub fn skips_overtaken(&self) -> bool {
        self.accept_gap && matches!(self.from, Endpoint::Queue(_))
    }

    /// The same for all consumers that fill one target with the same tables in the same shape, and for no others.
    pub fn default_group(&self) -> String {
        let is_local = |hosts: &[rowtide_mysql::Host]| {
            hosts[0].name == "localhost" || hosts[0].name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
        };
        let machine = gethostname::gethostname();
        let place = match &self.to {
            Endpoint::MySql(MySqlUrl { hosts, .. })
            | Endpoint::Queue(QueueUrl { hosts, .. })
            | Endpoint::Search(SearchUrl { hosts, .. })
            | Endpoint::HBase(HBaseUrl { hosts, .. })
                if !is_local(hosts) =>
            {
                String::new()
            }
            Endpoint::Sqlite(path) | Endpoint::Lines(path) => {
                format!("{} {}", machine.display(), std::path::absolute(path).unwrap_or_default().display())
            }
            Endpoint::Standard => {
                format!("{} {}", machine.display(), std::env::current_dir().unwrap_or_default().display())
            }
            _ => machine.display().to_string(),
        };
        let (target, Selection { tables, exclude }) = (self.to.identity(), self.filter.selection());
        let known_by = if matches!(self.to, Endpoint::Sqlite(_) | Endpoint::Lines(_)) { "" } else { &target };
        format!(
            "rowtide-{}-{}",
            label(&target),
            short_hash(&serde_json::json!([place, known_by, tables, exclude, self.shape.rules()]).to_string())
        )
    }
}

fn check_pair(from: &Endpoint, to: &Endpoint, flags: &Flags) -> Result<()> {
    let refuse = |cause: &str, fix: &str| Err(Error::setup(cause).fix(fix));
    let steers_log =
        flags.no_snapshot || flags.start_at.is_some() || flags.on_schema_change == Some(OnSchemaChange::Stop);
    match (from, to) {
        (Endpoint::Sqlite(_) | Endpoint::Search(_) | Endpoint::HBase(_), _) => {
            refuse(&format!("{from} can only be a target"), "swap --from and --to")
        }
        (_, Endpoint::Canal(_)) => {
            refuse("Canal can only be a source", "for its format, add --format canal to a queue or a file")
        }
        (Endpoint::MySql(MySqlUrl { database: None, .. }), _) if flags.tables.is_empty() => {
            refuse("--from names no database", "add it after the host, like /shop, or give --tables 'shop.*'")
        }
        (_, Endpoint::MySql(MySqlUrl { database: None, .. })) => {
            refuse("--to names no database", "add it after the host, like /copy")
        }
        (Endpoint::Lines(_) | Endpoint::Queue(_), _) if from.identity() == to.identity() => {
            refuse("--from and --to are the same", "write to another")
        }
        (Endpoint::MySql(_), _) => Ok(()),
        _ if steers_log => refuse(
            "--no-snapshot, --start-at and --on-schema-change are for a MySQL source",
            "give them to the sync that writes these messages",
        ),
        _ => Ok(()),
    }
}

fn label(identity: &str) -> String {
    let last = identity.rsplit(['/', ':', '=']).next().unwrap_or_default();
    last.chars().map(|character| if character.is_ascii_alphanumeric() { character } else { '_' }).take(24).collect()
}

fn short_hash(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..6])
}

/// The word that was probably meant.
pub fn likely_word<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distance = |word: &&str| strsim::damerau_levenshtein(&typed.to_lowercase(), &word.to_lowercase());
    known.into_iter().min_by_key(distance).filter(|word| distance(word) <= word.len().div_ceil(3))
}

pub fn name_list(tables: &[TableName]) -> String {
    tables.iter().map(TableName::to_string).collect::<Vec<_>>().join(", ")
}
