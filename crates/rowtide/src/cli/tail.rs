//! `rowtide tail`: one short line for each change, for a person to watch.

use super::console::{self, printable, time_as};
use super::settings::{Flags, Settings};
use super::sync;
use crate::api::{Endpoint, Location, Purpose, Sink, Target, TargetCapabilities, TargetContext, TargetOptions, Writer};
use crate::connectors;
use ::console::{Style, style};
use rowtide_core::{Batch, Cell, Change, Error, Key, Op, Result, Schema, Span, TableName};
use std::fmt;
use std::sync::Arc;

const MAX_VALUE_CHARACTERS: usize = 40;

/// Of all the flags, it heeds only the source and the choice of tables.
pub(super) fn run(url: Option<String>, Flags { from, tables, exclude, .. }: Flags) -> Result<()> {
    console::hush_capture();
    let url = url.or(from).unwrap_or("-".into());
    if !connectors::parse(&url)?.into_source().is_ok_and(|source| source.capabilities().can_snapshot) {
        return Err(Error::setup("tail watches MySQL").fix("give it mysql://USER:PASSWORD@HOST/DATABASE"));
    }
    let flags = Flags {
        from: Some(url),
        to: Some("-".into()),
        tables,
        exclude,
        no_snapshot: true,
        accept_gap: true,
        ignore_cascades: true,
        ..Flags::default()
    };
    let mut settings = Settings::new(flags, Purpose::Tail)?;
    settings.pipeline.target = Arc::new(Tail);
    sync::run(settings)
}

/// Standard output, as a target of lines for people.
struct Tail;

impl fmt::Display for Tail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("-")
    }
}

impl Endpoint for Tail {
    fn location(&self) -> Location<'_> {
        Location::StandardStream
    }

    fn into_target(self: Arc<Self>) -> Result<Arc<dyn Target>> {
        Ok(self)
    }
}

impl Target for Tail {
    fn capabilities(&self) -> TargetCapabilities {
        TargetCapabilities::STREAM
    }

    fn check(&self, _: &[(TableName, Schema)], _: &TargetOptions) -> Result<Vec<Error>> {
        Ok(Vec::new())
    }

    fn open(&self, _: &TargetContext<'_>) -> Result<Sink> {
        Ok(Sink::unrecorded(Box::new(Self)))
    }
}

fn value(cell: Cell<'_>) -> String {
    let front = |bytes: &'_ [u8]| bytes.len().min(4 * MAX_VALUE_CHARACTERS + 4);
    let cut = match cell.as_plain() {
        Cell::Text(text) => Cell::Text(&text[..front(text)]),
        Cell::Bytes(bytes) => Cell::Bytes(&bytes[..front(bytes)]),
        cell => cell,
    };
    ::console::truncate_str(&format!("{:?}", Key::from_iter([cut])), MAX_VALUE_CHARACTERS, "…").into_owned()
}

fn line(batch: &Batch, change: &Change) -> Option<String> {
    let schema = &batch.schemas[change.schema];
    let colour = match change.op {
        Op::Insert => Style::new().green(),
        Op::Update | Op::Read => Style::new().yellow(),
        Op::Delete | Op::Truncate => Style::new().red(),
        Op::Ddl => Style::new().magenta(),
        Op::Schema | Op::Sweep => return None,
    };
    let origin = &batch.origins[change.origin];
    let time = style(time_as("%T%.3f", origin.time_ms)).dim();
    let mut words = vec![format!(
        "{time} {} {}",
        colour.apply_to(format!("{:<6}", change.op.name())),
        style(one_line(&schema.name.to_string())).bold()
    )];
    words.extend(origin.ddl.iter().filter(|_| change.op == Op::Ddl).map(|ddl| format!("{:.200}", one_line(&ddl.text))));
    let cells = |span: Option<Span>| span.map(|span| span.row(&batch.bytes).collect::<Vec<_>>());
    let before = cells(change.before);
    let after = cells(change.after);
    let others = (0..schema.columns.len()).filter(|place| !schema.is_key(*place));
    for place in schema.key.iter().map(|part| part.column).chain(others) {
        let name = one_line(&schema.columns[place].name);
        words.extend(match (before.as_ref().map(|row| row[place]), after.as_ref().map(|row| row[place])) {
            (Some(cell), _) | (_, Some(cell)) if schema.is_key(place) => {
                Some(style(format!("{name}={}", value(cell))).cyan().to_string())
            }
            (Some(old), Some(new)) if old != new => {
                Some(format!("{name}: {} → {}", style(value(old)).dim(), value(new)))
            }
            (None, Some(new)) if new != Cell::Null => Some(format!("{name}={}", value(new))),
            _ => None,
        });
    }
    Some(words.join("  ") + "\n")
}

fn one_line(text: &str) -> String {
    printable(&text.split_whitespace().collect::<Vec<_>>().join(" "))
}

impl Writer for Tail {
    fn write(&mut self, batches: &[Batch]) -> Result<()> {
        batches.iter().try_for_each(|batch| {
            console::output(&batch.changes.iter().filter_map(|change| line(batch, change)).collect::<String>())
        })
    }
}
