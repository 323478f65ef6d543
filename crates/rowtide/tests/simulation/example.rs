//! Three chunks with the watermarks 900/1000, 910/1020 and 905/1030.

use crate::source::{self, Table, key_number, offset};
use rowtide_core::capture::{Answer, Capture, Described, GapPolicy, Job, Options, Progress, Rules, Task};
use rowtide_core::{Clock, Key, Op, Span, Step, Version};
use std::time::Duration;

struct Example {
    capture: Capture,
    table: Table,
}

impl Example {
    fn answer(&mut self, job: &Job, low: usize, high: usize) {
        self.capture.answer(Answer {
            id: job.id,
            low: offset(low),
            high: offset(high),
            found: self.table.select(&job.schema, &job.task),
        });
    }

    fn change(&mut self, position: usize, key: i64, before: Option<i64>, after: i64) {
        let mut image = |value: i64| Span::append(self.capture.images(), &self.table.pack(key, &[value]));
        let before = before.map(&mut image);
        let after = Some(image(after));
        self.capture.change(self.capture.ids()[0], before, after, true);
        self.capture.advance(offset(position)).unwrap();
    }

    /// What is sent up to this position: each row's op, key and value.
    fn sent_by(&mut self, position: usize) -> Vec<(Op, i64, i64)> {
        self.capture.advance(offset(position)).unwrap();
        self.capture.flush();
        let mut sent = Vec::new();
        while let Some(step) = self.capture.next_step() {
            let Step::Batch(batch) = step else { continue };
            for (change, row) in batch.changes.iter().filter_map(|change| Some((change, batch.keyed_row(change)?))) {
                let [key, value] = [0, 1].map(|place| key_number(&Key::from_iter([row.cell(place)])));
                sent.push((change.op, key, value));
            }
        }
        sent
    }
}

#[test]
fn a_change_corrects_its_chunk_or_follows_it() {
    let options = Options {
        max_jobs: 6,
        max_chunk_rows: 10,
        copy_rate: None,
        gaps: GapPolicy::Snapshot,
        foreign_format: false,
        row_keys: true,
        once: false,
    };
    let table = Table { schema: source::schema(false), rows: (1..=30).map(|key| (key, vec![0])).collect() };
    let mut example = Example {
        capture: Capture::new(
            Progress::default(),
            Clock::start(std::time::Duration::from_secs(2), Version::ZERO),
            options,
            Rules::default(),
            None,
        ),
        table,
    };
    let id = example.capture.track(&source::name());
    example.capture.catalog_read(
        id,
        Some(Described { left_out_indexes: Vec::new(), schema: source::schema(false), rows: 30, row_bytes: 10 }),
        offset(900),
    );
    let mut chunks = Vec::new();
    for _ in 0..5 {
        example.capture.advance(offset(900)).unwrap();
        for job in example.capture.plan(Duration::ZERO).unwrap() {
            match job.task {
                Task::Split { .. } => example.answer(&job, 900, 900),
                _ => chunks.push(job),
            }
        }
    }
    // The last range is open-ended: it holds the keys past 30, of which there are none yet.
    assert_eq!(chunks.len(), 4);
    for (job, (low, high)) in chunks.iter().zip([(900, 1000), (910, 1020), (905, 1030), (905, 1030)]) {
        example.answer(job, low, high);
    }
    let reads = |keys: std::ops::RangeInclusive<i64>| keys.map(|key| (Op::Read, key, 0)).collect::<Vec<_>>();

    assert_eq!(example.sent_by(999), []);
    assert_eq!(example.sent_by(1000), reads(1..=10));
    example.change(1010, 11, Some(0), 1010);
    assert_eq!(example.sent_by(1019), []);
    assert_eq!(example.sent_by(1020), [vec![(Op::Read, 11, 1010)], reads(12..=20)].concat());
    example.change(1025, 11, Some(1010), 1025);
    example.change(1027, 31, None, 1027);
    assert_eq!(example.sent_by(1029), [(Op::Update, 11, 1025)]);
    assert_eq!(example.sent_by(1030), [reads(21..=30), vec![(Op::Read, 31, 1027)]].concat());
}
