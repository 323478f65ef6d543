//! Works out where transactions begin and end among the changes that are sent, and counts their rows.

use crate::{Batch, Ending, Op, Origin, TableName, Version};

/// What a marker says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MarkerKind {
    /// A transaction's first row follows.
    Begin,
    /// Its last row has been sent. This has how many there were, for each table.
    Commit(Vec<(TableName, u64)>),
    /// The capture is running.
    Heartbeat,
}

/// A message between the changes.
#[derive(Clone, Debug)]
pub struct Marker {
    /// It goes ahead of the first change that has this version or a higher one, or else last.
    pub before: Version,
    /// What it says.
    pub kind: MarkerKind,
    /// That of the transaction. A heartbeat's has only a time.
    pub origin: Origin,
}

/// The markers of a batch. They go by versions, so they hold even if changes are taken out.
#[derive(Clone, Debug, Default)]
pub struct Markers {
    /// In their order.
    pub list: Vec<Marker>,
    /// Each row's place in its transaction, and among its table's rows there. Both count from 1.
    places: Vec<(Version, [u64; 2])>,
}

impl Markers {
    /// Those places for the change with this version, if it is part of a transaction that is marked.
    pub fn place_of(&self, version: Version) -> Option<[u64; 2]> {
        Some(self.places[self.places.binary_search_by_key(&version, |(version, _)| *version).ok()?].1)
    }
}

impl Origin {
    /// The transaction's id, as Debezium spells it.
    pub fn transaction_id(&self) -> String {
        match (&self.gtid, self.xid) {
            (_, Some(xid)) => format!("{xid}:{}", self.position),
            (Some(gtid), _) => gtid.clone(),
            (None, None) => format!("file={},pos={}", self.file, self.position),
        }
    }
}

struct Begun {
    origin: Origin,
    counts: Vec<(TableName, u64)>,
    total: u64,
    last: Version,
}

/// Gives batches their markers. It must see each once, and in order.
#[derive(Default)]
pub struct Marking(Option<Begun>);

impl Marking {
    /// Only a transaction that has rows in these batches is marked.
    pub fn mark(&mut self, batch: &mut Batch) {
        let Batch { changes, origins, schemas, markers, ending, .. } = batch;
        let is_marked = self.0.is_some() || origins.iter().any(|origin| origin.transaction.is_some());
        for change in changes.iter().take_while(|_| is_marked) {
            let origin = &origins[change.origin];
            if self.0.as_ref().is_some_and(|begun| begun.origin.transaction != origin.transaction) {
                self.commit(markers);
            }
            if origin.transaction.is_none() || !matches!(change.op, Op::Insert | Op::Update | Op::Delete) {
                continue;
            }
            let begun = self.0.get_or_insert_with(|| {
                markers.list.push(Marker { before: change.version, kind: MarkerKind::Begin, origin: origin.clone() });
                Begun { origin: origin.clone(), counts: Vec::new(), total: 0, last: change.version }
            });
            let table = &schemas[change.schema].name;
            let place = begun.counts.iter().rposition(|(known, _)| known == table).unwrap_or_else(|| {
                begun.counts.push((table.clone(), 0));
                begun.counts.len() - 1
            });
            begun.counts[place].1 += 1;
            begun.total += 1;
            begun.last = change.version;
            markers.places.push((change.version, [begun.total, begun.counts[place].1]));
        }
        if *ending != Ending::Open {
            self.commit(markers);
        }
    }

    fn commit(&mut self, markers: &mut Markers) {
        markers.list.extend(self.0.take().map(|Begun { origin, counts, last, .. }| Marker {
            before: Version(last.0 + 1),
            kind: MarkerKind::Commit(counts),
            origin,
        }));
    }
}
