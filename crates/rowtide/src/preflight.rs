//! Looks at source and target before anything is changed, and gathers all that is wrong.

use crate::settings::{Endpoint, Settings, StateLocation};
use crate::shape::{self, TableTransform, Transforms};
use crate::sources::SourceOffset;
use crate::state::SavedState;
use crate::{queues, sources, stores};
use rowtide_core::{Error, Fault, Result, Schema, TableName};
use std::collections::HashMap;
use std::path::Path;

#[derive(Default)]
pub struct Diagnostics {
    /// Each would stop a sync.
    pub problems: Vec<Error>,
    /// Each may surprise.
    pub notes: Vec<Error>,
    /// The selected tables that can be synced. Only MySQL tells them beforehand.
    pub tables: Vec<Schema>,
    /// Then any advice about the target's tables would be about the source's.
    pub is_target_the_source: bool,
}

impl Diagnostics {
    pub fn keep<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.problems.push(error)).ok()
    }

    /// Logs the notes, and fails with all problems.
    pub fn conclude(self) -> Result<Vec<Schema>> {
        self.notes.iter().for_each(|note| log::warn!(target: crate::console::ADVICE, "{note}"));
        Error::of_all(self.problems).map_or(Ok(self.tables), |error| Err(error.into_fault(Fault::Setup)))
    }
}

pub fn examine(settings: &Settings, saved: &SavedState) -> Diagnostics {
    let mut diagnostics = Diagnostics::default();
    let examined = sources::examine(settings, saved, &mut diagnostics);
    let knows_tables = diagnostics.keep(examined).is_some() && matches!(settings.from, Endpoint::MySql(_));
    if knows_tables {
        check_rules(settings, saved, &mut diagnostics);
    }
    let goes_by_order = settings.format.is_foreign() || matches!(settings.to, Endpoint::Lines(_));
    if goes_by_order && matches!(settings.state, Some(StateLocation::MySql { .. })) {
        diagnostics.notes.push(
            Error::setup(
                "a leader that is frozen in the middle of a write may finish it after its standby has gone on",
            )
            .fix("have whatever reads these messages go by their version, not by their order"),
        );
    }
    let shaped = shape_all(settings, &mut diagnostics);
    for endpoint in
        [&settings.to].into_iter().filter(|_| !diagnostics.is_target_the_source).chain(&settings.dead_letter)
    {
        let problems = match (endpoint, stores::of(endpoint)) {
            (_, Some(store)) => {
                store.inspector(settings).and_then(|mut store| stores::problems(&mut *store, &shaped, settings))
            }
            (Endpoint::Queue(url), _) => queues::probe(url).map(|()| Vec::new()),
            (Endpoint::Lines(path), _) => check_writable(path).map(|()| Vec::new()),
            _ => Ok(Vec::new()),
        };
        diagnostics.problems.extend(problems.unwrap_or_else(|error| vec![error]));
    }
    diagnostics
}

/// A misspelt rule would let through what it was meant to hide. Once a sync has run, its tables may be dropped.
fn check_rules(settings: &Settings, saved: &SavedState, diagnostics: &mut Diagnostics) {
    let is_new = saved.shaping != *settings.shape.rules();
    // The log that is still to be read has its rows in the schemas that the state remembers.
    let remembered =
        saved.bookmark.iter().flat_map(SourceOffset::tables).flatten().filter_map(|table| table.schema.as_deref());
    let tables: Vec<_> =
        diagnostics.tables.iter().chain(remembered.filter(|schema| settings.filter.selects(&schema.name))).collect();
    let (uncovered, idle) =
        (settings.shape.uncovered_since(&saved.shaping, &tables), settings.shape.idle_rules(&tables));
    if !uncovered.is_empty() && !settings.uncover {
        diagnostics.problems.push(
            Error::setup(format!(
                "this sync has hidden {} so far, and would now send that as it is",
                uncovered.join(", ")
            ))
            .fix("give it its --mask-columns and --exclude-columns")
            .fix("if that is meant, run once with --uncover"),
        );
    }
    for table in diagnostics.tables.iter().map(|table| &table.name).filter(|_| is_new && saved.bookmark.is_some()) {
        let (before, now) = (
            Transforms::parse(saved.shaping.clone()).unwrap_or_default().name_of(table),
            settings.shape.name_of(table),
        );
        if before != now {
            diagnostics.notes.push(
                Error::setup(format!("{table} now goes to {}, and {} stays as it is", now.table, before.table))
                    .fix("drop that in the target, if it is no longer needed"),
            );
        }
    }
    for (rule, is_literal) in idle {
        let idle =
            Error::setup(format!("{rule} matches nothing among the selected tables")).fix("mend it, or leave it out");
        if is_literal && is_new { &mut diagnostics.problems } else { &mut diagnostics.notes }.push(idle);
    }
}

fn shape_all(settings: &Settings, diagnostics: &mut Diagnostics) -> Vec<(TableName, Schema)> {
    let (mut shaped, mut sources) = (Vec::new(), HashMap::new());
    for source in &diagnostics.tables {
        match TableTransform::new(&settings.shape, source).map(|plan| Schema::clone(&plan.schema)) {
            Ok(schema) if let Some(other) = sources.insert(schema.name.clone(), &source.name) => {
                diagnostics.problems.push(shape::same_name(other, &source.name, &schema.name.table));
            }
            Ok(schema) => shaped.push((source.name.clone(), schema)),
            Err(error) => diagnostics.problems.push(error),
        }
    }
    shaped
}

/// Leaves no trace, whether or not the file is there.
pub fn check_writable(path: &Path) -> Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let opened = match path.metadata() {
        // Opening a pipe would wait for its reader, and closing it would send that away.
        Ok(found) if !found.is_file() && !found.is_dir() => Ok(()),
        Ok(_) => std::fs::File::options().append(true).open(path).map(drop),
        Err(_) => tempfile::tempfile_in(folder).map(drop),
    };
    opened.map_err(|error| {
        Error::setup(format!("cannot write {}: {error}", path.display()))
            .fix("check that its folder exists, is writable and has room")
    })
}
