use super::*;
use std::collections::BTreeMap;

type Model = BTreeMap<(Slot, Vec<u8>), Vec<u8>>;

fn open(folder: &Path, mark: Option<IndexMark>) -> IndexFiles {
    let mut index = IndexFiles::open(folder, mark).unwrap();
    index.journal_bytes = 6000;
    index
}

fn mark_of(index: &IndexFiles) -> IndexMark {
    IndexMark { id: index.id(), offset: index.offset(), next_map: 2 }
}

fn entries(model: &Model, wanted: impl Fn(&Slot) -> bool) -> Vec<IndexEntry> {
    let found = model.iter().filter(|((slot, _), _)| wanted(slot));
    found
        .map(|((slot, key), value)| IndexEntry { bucket: slot.bucket, key: key.clone(), value: value.clone() })
        .collect()
}

fn in_pages(mut page: impl FnMut(Option<&IndexEntry>) -> Vec<IndexEntry>) -> Vec<IndexEntry> {
    let mut all = Vec::new();
    loop {
        match page(all.last()) {
            none if none.is_empty() => return all,
            some => all.extend(some),
        }
    }
}

#[test]
fn it_holds_what_a_map_would_through_merges_and_crashes() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let folder = tempfile::tempdir().unwrap();
        let mut index = open(folder.path(), None);
        let mut model = Model::new();
        let mut saved = (None, Model::new());
        let mut coming = None;
        let mut has_merged = false;
        for _ in 0..8000 {
            let slot = Slot { map: random.u32(..2), bucket: random.u64(..30) };
            let key = vec![random.u8(..20); if random.u8(..50) == 0 { 300 } else { 2 }];
            match random.u16(..400) {
                0..4 => coming = Some((Some(mark_of(&index)), model.clone())),
                4..8 if let Some(next) = coming.take() => {
                    index.commit().unwrap();
                    saved = next;
                    index.release(saved.0.unwrap().offset, vec![0, 1]).unwrap();
                    has_merged |= index.merge.is_some();
                }
                8 => {
                    drop(index);
                    index = open(folder.path(), saved.0);
                    model = saved.1.clone();
                    coming = None;
                }
                9 => assert_eq!(
                    in_pages(|after| index.list_map(slot.map, after, 7).unwrap()),
                    entries(&model, |other| other.map == slot.map)
                ),
                10..50 => {
                    let found = in_pages(|after| index.list(slot, after.map_or(&[], |entry| &entry.key), 5).unwrap());
                    assert_eq!(found, entries(&model, |other| *other == slot), "seed {seed}");
                }
                50..150 => {
                    index.put(slot, &key, None).unwrap();
                    model.remove(&(slot, key));
                }
                _ => {
                    let value = vec![random.u8(..); random.usize(..9)];
                    index.put(slot, &key, Some(&value)).unwrap();
                    model.insert((slot, key), value);
                }
            }
        }
        assert!(has_merged, "seed {seed}");
    }
}

#[test]
fn a_damaged_index_begins_anew_or_fails_and_never_answers_wrongly() {
    let slot = Slot { map: 0, bucket: 1 };
    for (ending, place) in [("log", 9), ("run", 9), ("run", usize::MAX), ("json", 0)] {
        let folder = tempfile::tempdir().unwrap();
        let mut index = open(folder.path(), None);
        (0..400_u16).for_each(|number| index.put(slot, &number.to_be_bytes(), Some(b"")).unwrap());
        index.commit().unwrap();
        let mark = mark_of(&index);
        index.release(mark.offset, vec![0]).unwrap();
        let files = fs::read_dir(folder.path()).unwrap().map(|file| file.unwrap().path());
        let path = files.filter(|path| path.extension().unwrap() == ending).min().unwrap();
        let mut bytes = fs::read(&path).unwrap();
        let place = place.min(bytes.len() - 1);
        bytes[place] ^= 1;
        fs::write(path, bytes).unwrap();
        let mut index = open(folder.path(), Some(mark));
        assert!(
            index.id() != mark.id || index.list(slot, &[], 1000).unwrap_err().cause.contains("damaged"),
            "{ending}"
        );
    }
}
