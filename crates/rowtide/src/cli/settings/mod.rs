//! One `Settings` from the flags and the config file.

mod arguments;
mod config;
mod digest;
mod flags;
#[cfg(test)]
mod pins;
mod state;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod url_tests;
mod variables;

pub(super) use arguments::{command_line, completions};
pub(super) use flags::{Command, Flags, LogFormat};

use crate::api::{Endpoint, Filter, Location, MessageFormat, Purpose, Selection, Source, SourceOptions, StateLocation};
use crate::api::{NamedKeys, RegistryUrl, Target, TargetOptions, Transactions, TransformRules, secret};
use crate::connectors;
use crate::pipeline::{Pipeline, no_place_for_dead_letters};
use crate::transform::Transforms;
use rowtide_core::capture::GapPolicy;
use rowtide_core::{Error, Result};
use std::path::PathBuf;
use std::sync::Arc;

/// All that the user has asked for.
pub(super) struct Settings {
    pub pipeline: Pipeline,
    /// The config file, if there is one.
    pub config: Option<PathBuf>,
    /// Where the page and the metrics are served.
    pub listen: Option<String>,
}

/// The settings as the config file has them now.
pub(super) fn reread() -> Result<Settings> {
    Settings::new(command_line()?.flags().cloned().unwrap_or_default(), Purpose::Sync)
}

/// The state that a command is about, and the sync if the flags describe it. `--state` alone will do, and so will
/// nothing at all.
pub(super) fn state_location(flags: Flags) -> Result<(Arc<dyn StateLocation>, Option<Pipeline>)> {
    if flags.from.is_none() || flags.to.is_none() {
        return Ok((state::parse(flags.state.as_deref().unwrap_or(crate::state::DEFAULT_FOLDER), None)?, None));
    }
    let pipeline = Settings::new(flags, Purpose::Sync)?.pipeline;
    let no_state = || Error::setup("this sync keeps no state").fix("give it a --state, or watch it with --listen");
    Ok((pipeline.state.clone().ok_or_else(no_state)?, Some(pipeline)))
}

impl Settings {
    /// Fills in the defaults, and refuses flags that do not go together. It connects to nothing.
    pub fn new(flags: Flags, purpose: Purpose) -> Result<Self> {
        let from = endpoint("from", flags.from.as_deref(), "mysql://USER@HOST/DATABASE")?;
        let to = endpoint("to", flags.to.as_deref(), "sqlite:shop.db")?;
        let source = from.into_source()?;
        let target = to.into_target()?;
        let target_options = target_options(&flags, &*source, &*target)?;
        let state = state_of(&flags, &*source, &*target)?;
        let transforms = transforms(&flags, &*source)?;
        let pipeline = Pipeline {
            source_options: SourceOptions {
                sync_name: state.as_deref().map(|state| state::sync_name(state, &*target)),
                ..source_options(&flags, purpose, &*source, &transforms, &target_options.format)?
            },
            settings_digest: digest::of(&flags),
            uncover: flags.uncover,
            audit_every: flags.audit_every,
            source,
            transforms,
            target,
            target_options,
            state,
        };
        pipeline.validate()?;
        Ok(Self { pipeline, config: flags.config, listen: flags.listen })
    }
}

/// Reads the URL given to `--flag`. `example` is shown if there is none.
fn endpoint(flag: &str, text: Option<&str>, example: &str) -> Result<Arc<dyn Endpoint>> {
    let missing = || Error::setup("this flag is missing").fix(format!("add it, like --{flag} {example}"));
    text.ok_or_else(missing).and_then(connectors::parse).map_err(|error| error.context(format!("--{flag}")))
}

/// Unless it is asked for, a state is kept only where both ends outlast the process.
fn state_of(flags: &Flags, source: &dyn Source, target: &dyn Target) -> Result<Option<Arc<dyn StateLocation>>> {
    let name = state::default_name(source, target);
    let is_needed = source.capabilities().needs_state() && !matches!(target.location(), Location::StandardStream);
    match &flags.state {
        Some(text) => state::parse(text, Some(&name)).map(Some),
        None => Ok(is_needed.then(|| state::default_folder(&name))),
    }
}

fn source_name(flags: &Flags, source: &dyn Source) -> Result<String> {
    match (flags.source_name.as_deref().map(str::trim), flags.merge.is_empty()) {
        (Some(_), true) => Err(Error::setup("--source-name is for --merge").fix("add that, or leave it out")),
        (Some(""), _) => {
            Err(Error::setup("--source-name is empty").fix("give each server a name of its own, such as eu"))
        }
        (Some(name), _) => Ok(name.to_owned()),
        (None, true) => Ok(String::new()),
        (None, false) => Ok(default_source_name(source)),
    }
}

/// `HOST:PORT`. PostgreSQL's tables lie in schemas, so its database follows.
fn default_source_name(source: &dyn Source) -> String {
    let Location::Servers([first, ..]) = source.location() else { return String::new() };
    let identity = source.identity();
    let path =
        identity.splitn(4, '/').nth(3).filter(|path| !path.is_empty() && Some(*path) != source.default_database());
    // Each server of shards may have a sync beside it.
    let host = if first.is_loopback() { gethostname::gethostname().display().to_string() } else { first.name.clone() };
    format!("{host}:{}{}", first.port, path.map(|path| format!("/{path}")).unwrap_or_default())
}

fn transforms(flags: &Flags, source: &dyn Source) -> Result<Transforms> {
    let rules = TransformRules {
        rename_table: flags.rename_table.clone(),
        rename_column: flags.rename_column.clone(),
        exclude_columns: flags.exclude_columns.clone(),
        mask_columns: flags.mask_columns.clone(),
        conditions: flags.conditions.clone(),
        embed: flags.embed.clone(),
        merge: flags.merge.clone(),
        source_name: source_name(flags, source)?,
        ..TransformRules::default()
    };
    let key = flags.mask_key_file.as_deref().map(secret::read).transpose()?.or(flags.mask_key.clone());
    // A stray space would change every mask in silence.
    Transforms::new(rules, key.as_deref().map(str::trim))
}

fn source_options(
    flags: &Flags,
    purpose: Purpose,
    source: &dyn Source,
    transforms: &Transforms,
    format: &MessageFormat,
) -> Result<SourceOptions> {
    let usual = SourceOptions::default();
    let selection = Selection { tables: flags.tables.clone(), exclude: flags.exclude.clone() };
    let initial_snapshot = flags.has_initial_snapshot();
    let (shards, embeds) = transforms.followed();
    Ok(SourceOptions {
        purpose,
        sync_name: None,
        keys: NamedKeys::parse(&flags.key)?,
        filter: Filter::new(selection, source.default_database().map(str::to_owned)).following(shards, embeds),
        rules: transforms.rules().clone(),
        once: flags.once,
        initial_snapshot,
        accept_gap: flags.accept_gap,
        gaps: match flags.accept_gap {
            // Other tools' formats have no sweep, so a second snapshot would leave deleted rows behind.
            _ if source.capabilities().can_snapshot && initial_snapshot && !format.is_foreign() => GapPolicy::Snapshot,
            true => GapPolicy::Accept,
            false => GapPolicy::Stop,
        },
        start_at: flags.start_at.clone(),
        on_schema_change: flags.on_schema_change.unwrap_or_default(),
        ignore_cascades: flags.ignore_cascades,
        readers: flags.readers.map_or(usual.readers, |count| count as usize),
        chunk_rows: flags.chunk_rows.map_or(usual.chunk_rows, |count| count as usize),
        snapshot_rate: flags.copy_rate,
        foreign_format: format.is_foreign(),
        relays_ddl: format.relays_ddl() || purpose == Purpose::Tail,
        transactions: match () {
            () if flags.whole_transactions => Transactions::Whole,
            () if format.marks_transactions() => Transactions::Marked,
            () => Transactions::Ignored,
        },
        heartbeat: format.heartbeat(),
    })
}

fn target_options(flags: &Flags, source: &dyn Source, target: &dyn Target) -> Result<TargetOptions> {
    let usual = TargetOptions::default();
    let format_name = flags.format.unwrap_or_default();
    let dead_letters =
        |text| endpoint("dead-letter", Some(text), "")?.into_target().map_err(|_| no_place_for_dead_letters());
    let registry = flags.schema_registry.as_deref().map(RegistryUrl::parse).transpose();
    Ok(TargetOptions {
        writers: flags.writers.map_or(usual.writers, |count| count as usize),
        whole_transactions: flags.whole_transactions,
        adopt: flags.adopt,
        version_column: flags.version_column.clone().filter(|name| !name.is_empty()).unwrap_or(usual.version_column),
        format: MessageFormat::new(
            format_name,
            &flags.format_option,
            &flags.field,
            registry.map_err(|error| error.context("--schema-registry"))?,
            source.capabilities(),
            target.capabilities(),
        )?,
        partition_by: flags.partition_by.unwrap_or_default(),
        dead_letters: flags.dead_letter.as_deref().map(dead_letters).transpose()?,
    })
}
