//! The command line. The config file takes the same names.

use crate::api::{FormatName, OnSchemaChange, PartitionBy};
use crate::connectors;
use crate::pipeline::AuditEvery;
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum, value_parser};
use std::path::PathBuf;

const EXAMPLES: &str = "Examples:
  rowtide check  --from mysql://user:pw@db/shop --to sqlite:shop.db
  rowtide sync   --from mysql://user:pw@db/shop --to sqlite:shop.db
  rowtide status --from mysql://user:pw@db/shop --to sqlite:shop.db
  rowtide verify --from mysql://user:pw@db/shop --to sqlite:shop.db
  rowtide tail mysql://user:pw@db/shop

`rowtide COMMAND --help` has more.";

const SYNC_EXAMPLES: &str = "Examples:
  rowtide sync --from mysql://user:pw@db/shop --to sqlite:shop.db
  rowtide sync --from mysql://user:pw@db/shop --to postgres://user:pw@other/shop
  rowtide sync --from postgres://user:pw@db/shop --to elasticsearch://es:9200 --listen 9464
  rowtide sync --from 'mysql://user:${PASSWORD}@db/shop' --to changes.jsonl --once
  rowtide sync --from mysql://user:pw@db/shop --to kafka://broker:9092/shop --state mysql://user:pw@other/rowtide
  rowtide sync --from kafka://broker:9092/shop --to mysql://user:pw@other/copy
  rowtide sync --config pipeline.toml";

const CHECK_EXAMPLES: &str = "Examples:
  rowtide check --from mysql://user:pw@db/shop --to elasticsearch://es:9200
  rowtide check --config pipeline.toml";

const VERIFY_EXAMPLES: &str = "Examples:
  rowtide verify --from mysql://user:pw@db/shop --to sqlite:shop.db
  rowtide verify --config pipeline.toml --tables orders --repair
  rowtide verify --from mysql://user:pw@db/shop --to hbase://gateway --repair --state CAPTURE_STATE   # behind a queue";

const STATUS_EXAMPLES: &str = "Examples:
  rowtide status --config pipeline.toml
  rowtide status --state /var/lib/rowtide/shop --json";

const RESYNC_EXAMPLES: &str = "Examples:
  rowtide resync orders --config pipeline.toml
  rowtide resync '*' --from mysql://user:pw@db/shop --to sqlite:shop.db";

const FORGET_EXAMPLES: &str = "Examples:
  rowtide forget --from postgres://user:pw@db/shop --to sqlite:shop.db
  rowtide forget --config pipeline.toml";

const TAIL_EXAMPLES: &str = "Examples:
  rowtide tail mysql://user:pw@db/shop
  rowtide tail mysql://user:pw@db/shop --tables 'orders,log_*'";

const COMPLETIONS_EXAMPLES: &str = "Examples:
  source <(rowtide completions bash)
  rowtide completions fish > ~/.config/fish/completions/rowtide.fish";

/// Change data capture: keeps other stores in step with MySQL and PostgreSQL.
#[derive(Parser)]
#[command(name = "rowtide", version, after_help = EXAMPLES)]
pub struct CommandLine {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Copy the source's tables to the target, then follow their changes
    #[command(after_help = SYNC_EXAMPLES)]
    Sync(Flags),
    /// List all that would stop a sync, with the remedies, and change nothing
    #[command(after_help = CHECK_EXAMPLES)]
    Check(Flags),
    /// Compare the source with the target, while both are written
    #[command(after_help = VERIFY_EXAMPLES)]
    Verify {
        /// Have the sync copy the rows that differ
        #[arg(long)]
        repair: bool,
        #[command(flatten)]
        flags: Flags,
    },
    /// Show how far a sync has come, whether or not it is running
    #[command(after_help = STATUS_EXAMPLES)]
    Status {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        flags: Flags,
    },
    /// Copy some tables again, whether or not their sync is running
    #[command(after_help = RESYNC_EXAMPLES)]
    Resync {
        /// Names or patterns, as for --tables
        #[arg(required = true, value_name = "TABLE", value_delimiter = ',')]
        patterns: Vec<String>,
        #[command(flatten)]
        flags: Flags,
    },
    /// End a sync for good: remove its state, and its slot and publication in PostgreSQL
    #[command(after_help = FORGET_EXAMPLES)]
    Forget(Flags),
    /// Watch changes go by, from now on
    #[command(after_help = TAIL_EXAMPLES)]
    Tail {
        /// mysql://user:pw@host:port/DATABASE, or postgres://…
        url: Option<String>,
        #[command(flatten)]
        flags: Flags,
    },
    /// Print a script that lets a shell complete these commands
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// `None` for a command that takes none.
    pub fn flags(&self) -> Option<&Flags> {
        match self {
            Self::Sync(flags)
            | Self::Check(flags)
            | Self::Forget(flags)
            | Self::Verify { flags, .. }
            | Self::Status { flags, .. }
            | Self::Tail { flags, .. }
            | Self::Resync { flags, .. } => Some(flags),
            Self::Completions { .. } => None,
        }
    }
}

/// The parser. Every command takes all flags, so that one config file serves, but its help shows those that matter.
pub fn parser() -> clap::Command {
    const COMPARED: &str = "from to config tables exclude key state readers copy_rate rename_table rename_column \
        exclude_columns mask_columns mask_key mask_key_file where embed merge source_name log_format repair";
    let shown = [
        ("status", "from to config state json"),
        ("forget", "from to config state"),
        ("tail", "url from config tables exclude"),
        ("verify", COMPARED),
    ];
    shown.into_iter().fold(CommandLine::command(), |parser, (name, shown)| {
        let is_hidden = |flag: &clap::Arg| !shown.split_whitespace().any(|id| flag.get_id() == id);
        parser.mut_subcommand(name, |command| {
            command.mut_args(|flag| if is_hidden(&flag) { flag.hide(true) } else { flag })
        })
    })
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

fn source_help() -> String {
    format!("The source, where - is standard input: {}", connectors::list(|connector| connector.source_syntax))
}

fn target_help() -> String {
    format!("The target, where - is standard output: {}", connectors::list(|connector| connector.target_syntax))
}

#[derive(Args, Clone, Default)]
pub struct Flags {
    #[arg(long, value_name = "URL", help = source_help())]
    pub from: Option<String>,
    #[arg(long, value_name = "URL", help = target_help())]
    pub to: Option<String>,
    /// A TOML file with any of these settings; flags win over it, but add to its filters, exclusions and masks
    #[arg(long, short, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Which tables, such as a,log_*,db_*.b [default: all of the source's database]
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    pub tables: Vec<String>,
    /// Tables to leave out
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    pub exclude: Vec<String>,
    /// Where progress is kept: a folder, or for a standby, mysql://user:pw@host/DATABASE [default: under .rowtide/]
    #[arg(long, value_name = "DIR|URL")]
    pub state: Option<String>,
    /// Catch up with the source as it is now, then exit
    #[arg(long)]
    pub once: bool,
    /// Follow the log from now on, and copy nothing unasked
    #[arg(long, help_heading = "Following the log")]
    pub no_snapshot: bool,
    /// Follow the log from there, and copy nothing unasked
    #[arg(long, value_name = "FILE:POS|GTIDSET", help_heading = "Following the log")]
    pub start_at: Option<String>,
    /// Go on where only a copy could bring the missing changes
    #[arg(long, help_heading = "Following the log")]
    pub accept_gap: bool,
    /// What to do when the schema of a selected table changes [default: follow]
    #[arg(long, value_enum, ignore_case = true, value_name = "ACTION", help_heading = "Following the log")]
    pub on_schema_change: Option<OnSchemaChange>,
    /// The key of a table, such as 'events=day,device'. Give it once for each table
    #[arg(long, value_name = "TABLE=COLUMNS", help_heading = "Following the log")]
    pub key: Vec<String>,
    /// Do not follow what foreign keys do to child rows
    #[arg(long, help_heading = "Following the log")]
    pub ignore_cascades: bool,
    /// The most connections that copy at once [default: 4]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=256), help_heading = "Speed")]
    pub readers: Option<u32>,
    /// The most connections that write at once [default: 4]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=256), help_heading = "Speed")]
    pub writers: Option<u32>,
    /// The most rows in a chunk [default: about 3 MB of them]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Speed")]
    pub chunk_rows: Option<u32>,
    /// The most rows that copies read in a second [default: no limit]
    #[arg(long, value_name = "ROWS", value_parser = value_parser!(u32).range(1..), help_heading = "Speed")]
    pub copy_rate: Option<u32>,
    /// Another name for a table, such as orders=purchases, or for all, such as {database}_{table}. In SQL, {database}.{table} keeps the databases
    #[arg(long, value_name = "[TABLE=]NAME", value_delimiter = ',', help_heading = "Shaping")]
    pub rename_table: Vec<String>,
    /// Another name for a column, such as orders.note=remark
    #[arg(long, value_name = "TABLE.COLUMN=NAME", value_delimiter = ',', help_heading = "Shaping")]
    pub rename_column: Vec<String>,
    /// Columns to leave out, such as users.password,*.secret_*
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',', help_heading = "Shaping")]
    pub exclude_columns: Vec<String>,
    /// Columns whose values are replaced by a keyed hash
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',', help_heading = "Shaping")]
    pub mask_columns: Vec<String>,
    /// The key of that hash; write it as '${NAME}' to take it from the environment
    #[arg(long, value_name = "SECRET", conflicts_with = "mask_key_file", help_heading = "Shaping")]
    pub mask_key: Option<String>,
    /// A file that holds that key
    #[arg(long, value_name = "FILE", help_heading = "Shaping")]
    pub mask_key_file: Option<PathBuf>,
    /// Only these rows, such as 'accounts: balance > 0'
    #[arg(long = "where", id = "where", value_name = "TABLE: CONDITION", help_heading = "Shaping")]
    pub conditions: Vec<String>,
    /// Related rows to put inside each row, such as orders.lines=items, or 'orders.lines.product=products(id=product_id)'
    #[arg(long, value_name = "TABLE.NAME=TABLE", help_heading = "Shaping")]
    pub embed: Vec<String>,
    /// Shards that become one table, such as 'shop_*.orders_*=orders'
    #[arg(long, value_name = "PATTERN=NAME", value_delimiter = ',', help_heading = "Shaping")]
    pub merge: Vec<String>,
    /// What tells this server's shards from those of others [default: its first HOST:PORT]
    #[arg(long, value_name = "NAME", help_heading = "Shaping")]
    pub source_name: Option<String>,
    /// Send columns as they are that this sync has masked or left out so far
    #[arg(long, help_heading = "Shaping")]
    pub uncover: bool,
    /// Have a SQL target show only whole source transactions, in their order
    #[arg(long, conflicts_with = "writers", help_heading = "Following the log")]
    pub whole_transactions: bool,
    /// Take over tables that you have made in the target. Rows that the source lacks are removed from them
    #[arg(long, help_heading = "Tables of your own")]
    pub adopt: bool,
    /// The column that holds each row's version, in tables that are new to the target [default: _version]
    #[arg(long, value_name = "NAME", help_heading = "Tables of your own")]
    pub version_column: Option<String>,
    /// What is written to files and queues [default: rowtide]
    #[arg(long, value_enum, ignore_case = true, help_heading = "Files and queues")]
    pub format: Option<FormatName>,
    /// A variant of the format, such as schemas=true, decimals=precise, name=PREFIX, transactions=true or heartbeat=10
    #[arg(long, value_name = "NAME=VALUE", help_heading = "Files and queues")]
    pub format_option: Vec<String>,
    /// With --format debezium into Kafka: write Avro, and keep its schemas in this registry
    #[arg(long, value_name = "URL", help_heading = "Files and queues")]
    pub schema_registry: Option<String>,
    /// A field of your own for every message, such as region=eu
    #[arg(long, value_name = "NAME=VALUE", help_heading = "Files and queues")]
    pub field: Vec<String>,
    /// What decides a message's partition in Kafka [default: key]
    #[arg(long, value_enum, ignore_case = true, value_name = "WHAT", help_heading = "Files and queues")]
    pub partition_by: Option<PartitionBy>,
    /// A file or a queue for messages that cannot be read, and rows that the target rejects
    #[arg(long, value_name = "URL", help_heading = "Files and queues")]
    pub dead_letter: Option<String>,
    /// How often each table of the target is compared with the source, and mended [default: 24h]
    #[arg(long, value_name = "TIME|off", value_parser = AuditEvery::parse, help_heading = "Watching")]
    pub audit_every: Option<AuditEvery>,
    /// Serve a live page, /metrics, /healthz and /readyz, on loopback unless a host is given
    #[arg(long, value_name = "[HOST:]PORT", help_heading = "Watching")]
    pub listen: Option<String>,
    /// How log lines are written [default: text]
    #[arg(long, value_enum, ignore_case = true, value_name = "FORMAT", help_heading = "Watching")]
    pub log_format: Option<LogFormat>,
    /// Also log each chunk, with its watermarks
    #[arg(long, short, help_heading = "Watching")]
    pub verbose: bool,
}

impl Flags {
    /// Whether a table that is new to the sync begins with a snapshot.
    pub fn has_initial_snapshot(&self) -> bool {
        !self.no_snapshot && self.start_at.is_none()
    }
}
