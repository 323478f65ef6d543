//! The command line. The config file takes the same names.

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use std::path::PathBuf;

const EXAMPLES: &str = "Examples:
  rowtide sync --from mysql://user:pw@db/shop --to sqlite:shop.db
  rowtide sync --from mysql://user:pw@db/shop --to changes.jsonl --once
  rowtide sync --from changes.jsonl --to mysql://user:pw@other/copy
  rowtide sync --from mysql://user:pw@db/shop --to kafka://broker:9092/shop
  rowtide sync --from kafka://broker:9092/shop --to sqlite:shop.db
  rowtide sync --config pipeline.toml
  rowtide resync orders --config pipeline.toml";

/// Keeps other stores in step with MySQL.
#[derive(Parser)]
#[command(name = "rowtide", version, after_help = EXAMPLES)]
pub struct CommandLine {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Copy the source's tables to the target, then follow their changes
    #[command(after_help = EXAMPLES)]
    Sync(Flags),
    /// Copy some tables again, whether or not their sync is running
    Resync {
        /// Names or patterns, as for --tables
        #[arg(required = true, value_name = "TABLE", value_delimiter = ',')]
        patterns: Vec<String>,
        #[command(flatten)]
        flags: Flags,
    },
}

impl Command {
    pub fn flags(&self) -> &Flags {
        let (Command::Sync(flags) | Command::Resync { flags, .. }) = self;
        flags
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum FormatName {
    #[default]
    Rowtide,
    Debezium,
    Canal,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum PartitionBy {
    #[default]
    Key,
    Table,
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum OnSchemaChange {
    #[default]
    Follow,
    Stop,
}

#[derive(Args, Clone, Default)]
pub struct Flags {
    /// The source: mysql://user:pw@host:port/DATABASE, a queue, canal://, PATH.jsonl, or - for standard input
    #[arg(long, value_name = "URL")]
    pub from: Option<String>,
    /// The target: sqlite:PATH, mysql://user:pw@host:port/DATABASE, kafka://, amqp://, nsq://, PATH.jsonl, or - for standard output
    #[arg(long, value_name = "URL")]
    pub to: Option<String>,
    /// A TOML file with any of these settings; flags win over it
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Which tables, such as a,log_*,db_*.b [default: all of the source's database]
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    pub tables: Vec<String>,
    /// Tables to leave out
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    pub exclude: Vec<String>,
    /// Where progress is kept [default: a folder under .rowtide/]
    #[arg(long, value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// Catch up with the source as it is now, then exit
    #[arg(long)]
    pub once: bool,
    /// Follow the log from now on, and copy nothing unasked
    #[arg(long)]
    pub no_snapshot: bool,
    /// Follow the log from there, and copy nothing unasked
    #[arg(long, value_name = "FILE:POS|GTIDSET")]
    pub start_at: Option<String>,
    /// Go on where only a copy could bring the missing changes
    #[arg(long)]
    pub accept_gap: bool,
    /// What to do when the schema of a selected table changes [default: follow]
    #[arg(long, value_enum, ignore_case = true, value_name = "ACTION")]
    pub on_schema_change: Option<OnSchemaChange>,
    /// Do not copy a table again after a foreign key may have changed its rows
    #[arg(long)]
    pub ignore_cascades: bool,
    /// The most connections that copy at once [default: 4]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=256))]
    pub readers: Option<u32>,
    /// The most connections that write at once [default: 4]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=256))]
    pub writers: Option<u32>,
    /// The most rows in a chunk [default: about 3 MB of them]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub chunk_rows: Option<u32>,
    /// What is written to files and queues [default: rowtide]
    #[arg(long, value_enum, ignore_case = true)]
    pub format: Option<FormatName>,
    /// A variant of the format, such as schemas=true, decimals=precise, name=PREFIX or timezone=+08:00
    #[arg(long, value_name = "NAME=VALUE")]
    pub format_option: Vec<String>,
    /// A field of your own for every message, such as region=eu
    #[arg(long, value_name = "NAME=VALUE")]
    pub field: Vec<String>,
    /// What decides a message's partition in Kafka [default: key]
    #[arg(long, value_enum, ignore_case = true, value_name = "WHAT")]
    pub partition_by: Option<PartitionBy>,
    /// A file or a queue for messages that cannot be read
    #[arg(long, value_name = "URL")]
    pub dead_letter: Option<String>,
    /// Also log each chunk, with its watermarks
    #[arg(long, short)]
    pub verbose: bool,
}
