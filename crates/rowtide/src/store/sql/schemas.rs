//! Brings a table and its record to a new schema together. The caller holds the table's lock throughout.
//!
//! Where DDL has no transactions, the record first names the coming schema as `pending`, which stops all writers.
//! Whoever finds that after a crash asks the table whether the DDL ran.
//!
//! A generation that would blank a column or empty the table is built in a *draft*, which takes the table's name at its
//! sweep.

use super::{HeldIndex, SqlSession, adoption, records};
use crate::store::metadata::{TableRecord, check_succession};
use crate::store::names::{check_version_column, collision, not_ours};
use rowtide_core::guard::{Meta, Migration};
use rowtide_core::message::schema_to_json;
use rowtide_core::{Error, Index, Result, Schema, TableName};
use std::sync::Arc;

/// Finishes or takes back what a writer that died has begun. Gives the record, unless the table is yet to be created.
pub(super) fn recover(session: &mut dyn SqlSession, table: &TableName) -> Result<Option<TableRecord>> {
    let Some(mut record) = records::find(session, table)? else { return Ok(None) };
    if let Some(pending) = record.pending.take() {
        let schema = record.schema(&pending)?;
        if session.has_migrated(&record, &record.placed(&schema))? {
            let meta = Meta { schema: schema.clone(), floor: record.floor };
            publish_if_built(session, &mut record, &meta)?;
            records::set_schema(session, &record, &schema)?;
            record.definition = Some(pending);
        } else {
            records::set_pending(session, &record, None)?;
        }
    }
    if record.definition.is_none() {
        return records::remove(session, &record).map(|()| None);
    }
    Ok(Some(record))
}

/// Gives a table its record. If the user has made a table of that name, it is adopted or refused.
pub(super) fn register(
    session: &mut dyn SqlSession,
    schema: &Schema,
    version_column: &str,
    adopts: bool,
) -> Result<TableRecord> {
    let table = &schema.name;
    let name = session.stored_name(schema);
    if let Some(holder) = records::holder(session, &name)? {
        return Err(collision(table, &holder.source, &name));
    }
    let is_adopted = session.is_taken(schema)?;
    if is_adopted {
        if !adopts {
            return Err(not_ours(table, &table.table));
        }
        let problem = Error::of_all(adoption::problems(session, schema, version_column)?);
        problem.map_or(Ok(()), |problem| Err(problem.of_one_table()))?;
        log::info!("adopting the target's table {}; the copy removes the rows that the source lacks", table.table);
    }
    let record = TableRecord { version_column: version_column.into(), is_adopted, ..TableRecord::of(name, schema) };
    let has_schema = is_adopted || session.has_transactional_ddl();
    records::insert(session, &record, schema, has_schema)?;
    let stored = records::find(session, table)?;
    let stored = stored.ok_or_else(|| Error::lost(format!("the target has lost its record of {table}")))?;
    let definition = stored.definition.clone().filter(|_| is_adopted);
    Ok(TableRecord { definition, is_qualified: schema.traits.qualified, ..stored })
}

/// Moves the schema and the floor up to `to`, if they are below it. Gives what holds then.
pub(super) fn raise(session: &mut dyn SqlSession, record: &mut TableRecord, to: &Meta) -> Result<Meta> {
    let held = record.meta()?;
    held.iter().try_for_each(|held| check_succession(&held.schema, &to.schema))?;
    let mut raised = held.as_ref().map_or(to.clone(), |held| held.raised_to(to));
    // A table stays where it was made.
    if raised.schema.traits.qualified != record.is_qualified {
        Arc::make_mut(&mut raised.schema).traits.qualified = record.is_qualified;
    }
    let old = held.as_ref().map(|held| &*held.schema);
    let new = &raised.schema;
    let is_newer = old.is_none_or(|old| old.age() < new.age());
    let has_ddl = is_newer || (record.is_draft && !raised.is_being_built());
    check_version_column(new, &record.version_column)?;
    if has_ddl && !session.has_transactional_ddl() {
        records::set_pending(session, record, Some(new))?;
    }
    let blanked = old.filter(|old| is_newer && raised.is_being_built() && Migration::between(old, new).blanks());
    if let Some(old) = blanked.filter(|_| !record.is_draft) {
        record.is_draft = session.create_draft(record, old, new)?;
        if !record.is_draft {
            log::warn!(
                "the target's {} has columns, triggers or foreign keys of yours, so it is changed in place, and may lack values until its copy ends",
                new.name.table
            );
            session.migrate(record, Some(old), new)?;
        }
    } else if is_newer {
        session.migrate(record, old.map(|old| record.placed(old)).as_ref(), &record.placed(new))?;
    }
    // The new floor tells every writer that the draft is gone.
    if record.floor != raised.floor {
        records::set_floor(session, record, raised.floor)?;
    }
    if has_ddl {
        publish_if_built(session, record, &raised)?;
        records::set_schema(session, record, new)?;
        record.definition = Some(schema_to_json(new, false));
    }
    Ok(raised)
}

fn publish_if_built(session: &mut dyn SqlSession, record: &mut TableRecord, meta: &Meta) -> Result<()> {
    if record.is_draft && !meta.is_being_built() {
        session.publish_draft(record, &meta.schema.name)?;
        record.is_draft = false;
    }
    Ok(())
}

/// Adds those of the indexes whose columns no index of the table has yet.
pub(super) fn add_indexes(session: &mut dyn SqlSession, schema: &Schema, wanted: &[Index]) -> Result<()> {
    let Some(record) = records::find(session, &schema.name)? else { return Ok(()) };
    // The parts refer to this schema only, and a newer one brings its own indexes.
    if record.meta()?.is_none_or(|held| held.schema.age() != schema.age()) {
        return Ok(());
    }
    let schema = &record.placed(schema);
    let mut present = session.indexes(schema)?;
    let mut missing = Vec::new();
    for index in wanted {
        let columns = index.parts.iter().map(|part| schema.columns[part.column].name.clone()).collect();
        let held = HeldIndex { columns, is_fulltext: index.is_fulltext };
        if !present.contains(&held) {
            missing.push(index);
            present.push(held);
        }
    }
    session.add_indexes(schema, &missing)
}
