//! The rules by which a sync notices that a store has lost tables or writes.

use super::metadata::{MetadataStore, Presence, TableRecord};
use crate::api::errors::missed_messages;
use crate::api::{GroupReceipts, Health, Recovery, SourceTime, TargetCheckpoint, TargetContext, WriterProgress};
use crate::util::now_ms;
use rowtide_core::capture::TargetStatus;
use rowtide_core::guard::Meta;
use rowtide_core::{Error, Receipts, Result, TableName, Version};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// Between two looks for lost tables: this long, or this many times as long as the last one took.
const LOOK_INTERVAL: Duration = Duration::from_secs(10);
const LOOK_REST_FACTOR: u32 = 200;

pub(super) struct StoreHealth<M> {
    metadata: M,
    recovery: Recovery,
    /// The last that was recorded.
    progress: WriterProgress,
    next_look: Instant,
}

impl<M: MetadataStore> StoreHealth<M> {
    pub fn new(metadata: M, context: &TargetContext<'_>) -> Self {
        let source_time = SourceTime { source: context.database.clone().unwrap_or_default(), ..SourceTime::default() };
        Self {
            metadata,
            recovery: context.recovery.clone(),
            progress: WriterProgress { source_time, ..WriterProgress::default() },
            next_look: Instant::now() + LOOK_INTERVAL,
        }
    }

    fn may_be_ours(&self, table: &TableRecord) -> bool {
        self.recovery.own_tables.as_ref().is_none_or(|filter| filter.admits(&table.source))
    }

    /// Without its progress, every other state finds that the target is not intact.
    fn forget(&mut self, table: &TableRecord, state_id: &str) -> Result<()> {
        let loss = format!("the target has lost its table {}", table.source.table);
        if !self.recovery.may_forget {
            return Err(missed_messages(loss));
        }
        log::warn!("{loss}");
        self.metadata.forget(table, if self.recovery.finds_lost_tables { state_id } else { "" })
    }

    fn store(&mut self, progress: WriterProgress) -> Result<()> {
        if !self.metadata.raise_progress(&progress, self.progress.checkpoint)? {
            return Err(Error::lost("the target was deleted or restored"));
        }
        self.progress = progress;
        Ok(())
    }

    fn source_time_now(&self, time_ms: Option<u64>) -> SourceTime {
        SourceTime { time_ms, noted_ms: now_ms(), ..self.progress.source_time.clone() }
    }
}

impl<M: MetadataStore> Health for StoreHealth<M> {
    fn probe(&mut self, state_id: &str, saved: &TargetCheckpoint) -> Result<TargetStatus> {
        let mut status = TargetStatus { lists_all: true, ..TargetStatus::default() };
        for (table, presence) in self.metadata.records()? {
            // Copying it again unasked could race with a restore that is still filling it.
            if presence == Presence::Restored && self.may_be_ours(&table) {
                let cause = format!("the target's table {} was restored from before its last copy", table.source.table);
                return Err(Error::stop(cause).fix("once the restore has ended, drop that table there, and run again"));
            }
            if table.definition.is_some() && presence == Presence::Missing {
                self.forget(&table, state_id)?;
            } else if let Some(Meta { schema, floor }) = table.meta()? {
                status.highest = status.highest.max(schema.generation).max(floor);
                for (source, shard) in if schema.is_merged() { self.metadata.shards(&table)? } else { HashMap::new() } {
                    status.highest = status.highest.max(shard.generation).max(shard.floor);
                    status.generations.insert(table.source.part(&source), shard.generation);
                }
                status.generations.insert(table.source, schema.generation);
            }
        }
        let writers = self.metadata.writers()?;
        status.highest = writers.iter().map(|writer| writer.version).fold(status.highest, Version::max);
        status.checkpoints = writers.iter().map(|writer| (writer.state_id.clone(), writer.checkpoint)).collect();
        let ours = writers.iter().find(|writer| writer.state_id == state_id);
        let checkpoint = ours.map_or(0, |writer| writer.checkpoint);
        status.intact = checkpoint >= saved.count;
        self.progress.checkpoint = if status.intact { checkpoint } else { 0 };
        Ok(status)
    }

    fn record(&mut self, state_id: &str, version: Version, source_time_ms: Option<u64>) -> Result<TargetCheckpoint> {
        let checkpoint = self.progress.checkpoint + 1;
        let source_time = self.source_time_now(source_time_ms);
        self.store(WriterProgress { state_id: state_id.to_owned(), checkpoint, version, source_time })?;
        Ok(TargetCheckpoint { count: checkpoint, ..TargetCheckpoint::default() })
    }

    fn check(&mut self, source_time_ms: Option<u64>) -> Result<()> {
        let mut progress = self.progress.clone();
        // An idle reader of messages must not pass for one that lags, so its time stays as it is.
        if !progress.source_time.source.is_empty() {
            progress.source_time = self.source_time_now(source_time_ms);
        }
        if progress.state_id.is_empty() { Ok(()) } else { self.store(progress) }
    }

    fn lost_tables(&mut self) -> Result<Vec<TableName>> {
        let started = Instant::now();
        if !self.recovery.watches_tables || started < self.next_look {
            return Ok(Vec::new());
        }
        let mut tables = self.metadata.records()?;
        self.next_look = Instant::now() + LOOK_INTERVAL.max(started.elapsed() * LOOK_REST_FACTOR);
        tables.retain(|(table, presence)| {
            table.definition.is_some() && *presence != Presence::Present && self.may_be_ours(table)
        });
        Ok(tables.into_iter().map(|(table, _)| table.source).collect())
    }

    fn merge_receipts(&mut self, new: &GroupReceipts) -> Result<Option<Receipts>> {
        self.metadata.merge_receipts(new).map(Some)
    }

    fn name_sources(&mut self, sources: &str) {
        sources.clone_into(&mut self.progress.source_time.source);
    }

    fn close(&mut self, source_time_ms: Option<u64>) -> Result<()> {
        self.check(source_time_ms).and_then(|()| self.metadata.make_visible())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::TargetOptions;
    use rowtide_core::Fault;
    use rowtide_core::guard::Feed;

    const DEFINITION: &str = r#"{"generation":"5","revision":1,"key":["id"],"columns":[[1,"id","int"]]}"#;
    const CAPTURE: Recovery =
        Recovery { finds_lost_tables: true, may_forget: true, watches_tables: true, own_tables: None };

    #[derive(Default)]
    struct Memory {
        tables: Vec<(TableRecord, Presence)>,
        writers: Vec<WriterProgress>,
    }

    impl MetadataStore for Memory {
        fn records(&mut self) -> Result<Vec<(TableRecord, Presence)>> {
            Ok(self.tables.clone())
        }

        fn shards(&mut self, _: &TableRecord) -> Result<HashMap<String, crate::store::merge::ShardMark>> {
            Ok(HashMap::new())
        }

        fn forget(&mut self, table: &TableRecord, spared: &str) -> Result<()> {
            self.tables.retain(|(other, _)| other.source != table.source);
            self.writers.retain(|writer| writer.state_id == spared);
            Ok(())
        }

        fn writers(&mut self) -> Result<Vec<WriterProgress>> {
            Ok(self.writers.clone())
        }

        fn raise_progress(&mut self, progress: &WriterProgress, at_least: u64) -> Result<bool> {
            let held = self.writers.extract_if(.., |writer| writer.state_id == progress.state_id).next();
            self.writers.push(progress.clone());
            Ok(held.map_or(0, |held| held.checkpoint) >= at_least)
        }

        fn merge_receipts(&mut self, new: &GroupReceipts) -> Result<Receipts> {
            Ok(new.receipts.clone())
        }

        fn make_visible(&mut self) -> Result<()> {
            Ok(())
        }
    }

    /// The state "ours" has recorded 3 checkpoints, and the table `orders` has the generation 5.
    fn store(presence: Presence, recovery: Recovery) -> StoreHealth<Memory> {
        let record =
            TableRecord { definition: Some(DEFINITION.into()), ..TableRecord::new(TableName::new("shop", "orders")) };
        let ours = WriterProgress { state_id: "ours".into(), checkpoint: 3, version: Version(9), ..Default::default() };
        let context = TargetContext {
            options: &TargetOptions::default(),
            feed: Feed::Capture,
            database: None,
            recovery,
            heartbeats: None,
        };
        StoreHealth::new(Memory { tables: vec![(record, presence)], writers: vec![ours] }, &context)
    }

    fn probe(health: &mut StoreHealth<Memory>, count: u64) -> Result<TargetStatus> {
        health.probe("ours", &TargetCheckpoint { count, ..TargetCheckpoint::default() })
    }

    #[test]
    fn a_store_is_intact_unless_it_is_short_of_the_saved_checkpoint() {
        let status = probe(&mut store(Presence::Present, CAPTURE), 3).unwrap();
        assert!(status.intact);
        assert_eq!(status.highest, Version(9));
        assert_eq!(Vec::from_iter(status.generations.into_values()), [Version(5)]);
        assert!(!probe(&mut store(Presence::Present, CAPTURE), 4).unwrap().intact);
    }

    #[test]
    fn a_lost_table_costs_a_capture_that_table_and_a_file_reader_all() {
        let status = probe(&mut store(Presence::Missing, CAPTURE), 3).unwrap();
        assert!(status.intact && status.generations.is_empty());
        assert!(
            !probe(&mut store(Presence::Missing, Recovery { finds_lost_tables: false, ..CAPTURE }), 3).unwrap().intact
        );
    }

    #[test]
    fn a_consumer_stops_at_a_lost_table_and_leaves_it_on_record() {
        let mut health = store(Presence::Missing, Recovery { may_forget: false, ..CAPTURE });
        assert_eq!(probe(&mut health, 3).unwrap_err().cause, "the target has lost its table orders");
        assert_eq!(health.metadata.tables.len(), 1);
    }

    #[test]
    fn a_store_that_is_emptied_while_it_is_written_is_lost() {
        let mut health = store(Presence::Present, CAPTURE);
        probe(&mut health, 3).unwrap();
        assert_eq!(health.record("ours", Version(10), None).unwrap().count, 4);
        health.metadata = Memory::default();
        assert_eq!(health.check(None).unwrap_err().fault, Fault::Lost);
    }
}
