//! Tells which texts a collation takes as equal, by the server's own weights.
//!
//! Most collations weigh most characters one by one, so each of those is asked for once. Any other text is asked for whole.

use crate::{Server, sql};
use foldhash::HashMap;
use rowtide_core::capture::Collator;
use rowtide_core::{Cell, Collation, Result};

/// The endings of the collations that have no rules for pairs of letters.
const PLAIN: [&str; 11] = [
    "_general_ci",
    "_general_nopad_ci",
    "_unicode_ci",
    "_unicode_520_ci",
    "utf8mb4_0900_ai_ci",
    "mb4_uca1400_ai_ci",
    "mb3_uca1400_ai_ci",
    "latin1_swedish_ci",
    "gbk_chinese_ci",
    "_japanese_ci",
    "_korean_ci",
];
const MAX_REMEMBERED: usize = 10_000;

/// Whether no collation in `PLAIN` weighs it together with a neighbour, as they do accents that stand alone.
fn stands_alone(character: char) -> bool {
    matches!(character, ' '..='\u{b6}' | '\u{b8}'..='\u{2af}' | '\u{388}'..='\u{47f}' | '\u{3041}'..='\u{3096}' | '\u{30a1}'..='\u{30fa}' | '\u{4e00}'..='\u{9fff}' | '\u{ac00}'..='\u{d7a3}')
}

/// What is known of one collation.
struct Weights {
    /// The collation to ask. It may take more texts as equal.
    coarser: Collation,
    is_plain: bool,
    characters: HashMap<char, Vec<u8>>,
    texts: HashMap<Vec<u8>, Vec<u8>>,
}

/// A [`Collator`] with a connection of its own, which is made when first needed.
pub struct ServerCollator {
    connect: Box<dyn Fn() -> Result<Server>>,
    server: Option<Server>,
    weights: Vec<(Collation, Weights)>,
}

impl ServerCollator {
    /// It asks the same server as `server`.
    pub fn new(server: &Server) -> Self {
        Self { connect: Box::new(server.connector()), server: None, weights: Vec::new() }
    }
}

fn weigh<'a>(
    server: &mut Server,
    collation: &Collation,
    texts: impl Iterator<Item = Cell<'a>>,
) -> Result<Vec<Vec<u8>>> {
    let charset = collation.charset();
    let expression = |text: Cell<'_>| {
        let from = if matches!(text, Cell::Inexact { .. }) { charset } else { "utf8mb4" };
        format!(
            "WEIGHT_STRING(CONVERT(_{from} x'{}' USING {charset}) COLLATE {})",
            hex::encode(text.identity()),
            collation.name()
        )
    };
    let record = server.connection.first(format!("SELECT {}", sql::list(texts.map(expression))))?;
    Ok((0..record.0.len()).map(|place| record.bytes(place).unwrap_or_default().to_vec()).collect())
}

impl Weights {
    fn new(collation: &Collation, server: &Server) -> Self {
        // With accents or case, a weight has several levels, and a text's is not that of its characters in a row.
        let first_level =
            ["_as_cs_ks", "_as_cs", "_as_ci", "_ai_cs"].iter().find_map(|levels| collation.name().strip_suffix(levels));
        let coarser = first_level.and_then(|stem| Collation::new(&format!("{stem}_ai_ci")));
        let coarser = coarser.filter(|coarser| server.dialect.has_collation(coarser)).unwrap_or(collation.clone());
        let is_plain = PLAIN.iter().any(|ending| coarser.name().ends_with(ending));
        Self { coarser, is_plain, characters: HashMap::default(), texts: HashMap::default() }
    }

    fn learn(&mut self, server: &mut Server, text: &str) -> Result<()> {
        let mut unknown: Vec<_> = text.chars().filter(|character| !self.characters.contains_key(character)).collect();
        unknown.sort_unstable();
        unknown.dedup();
        for some in unknown.chunks(1000) {
            let texts: Vec<_> = some.iter().map(char::to_string).collect();
            let weights = weigh(server, &self.coarser, texts.iter().map(|text| Cell::Text(text.as_bytes())))?;
            self.characters.extend(some.iter().copied().zip(weights));
        }
        Ok(())
    }

    fn append(&mut self, server: &mut Server, cell: Cell<'_>, out: &mut Vec<u8>) -> Result<()> {
        let text = str::from_utf8(cell.identity()).ok().filter(|_| self.is_plain && matches!(cell, Cell::Text(_)));
        if let Some(text) = text.filter(|text| text.chars().all(stands_alone)) {
            self.learn(server, text)?;
            text.chars().for_each(|character| out.extend_from_slice(&self.characters[&character]));
            return Ok(());
        }
        if !self.texts.contains_key(cell.identity()) {
            if self.texts.len() >= MAX_REMEMBERED {
                self.texts.clear();
            }
            let weight = weigh(server, &self.coarser, [cell].into_iter())?.concat();
            self.texts.insert(cell.identity().to_vec(), weight);
        }
        out.extend_from_slice(&self.texts[cell.identity()]);
        Ok(())
    }
}

impl Collator for ServerCollator {
    /// Spaces at the end never count, whether or not the collation pads.
    fn fold(&mut self, text: Cell<'_>, collation: &Collation, out: &mut Vec<u8>) -> Result<()> {
        let trimmed = match text {
            Cell::Text(bytes) => {
                Cell::Text(&bytes[..bytes.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1)])
            }
            other => other,
        };
        if collation.name().ends_with("_bin") && matches!(text, Cell::Text(_)) {
            out.extend_from_slice(trimmed.identity());
            return Ok(());
        }
        let server = match &mut self.server {
            Some(server) => server,
            none => none.insert((self.connect)()?),
        };
        let place = self.weights.iter().position(|(known, _)| known == collation).unwrap_or_else(|| {
            self.weights.push((collation.clone(), Weights::new(collation, server)));
            self.weights.len() - 1
        });
        let weights = &mut self.weights[place].1;
        weights.append(server, trimmed, out)?;
        weights.learn(server, " ")?;
        let space = &weights.characters[&' '];
        while !space.is_empty() && out.ends_with(space) {
            out.truncate(out.len() - space.len());
        }
        Ok(())
    }
}
