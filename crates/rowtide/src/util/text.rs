//! Names that are derived from other text, and help with misspelt ones.

use sha2::{Digest, Sha256};
use std::fmt::Display;

/// The word that was probably meant, if one is close enough.
pub fn likely_word<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distance = |word: &&str| strsim::damerau_levenshtein(&typed.to_lowercase(), &word.to_lowercase());
    known.into_iter().min_by_key(distance).filter(|word| distance(word) <= word.len().div_ceil(3))
}

/// A count with its noun, such as `1 row` or `3 rows`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The items with the separator between them.
pub fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// The first few items with commas between them, and how many more there are.
pub fn abridged(items: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 10;
    let mut items = items.into_iter();
    let shown = join(items.by_ref().take(SHOWN), ", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// The last part of a URL, made fit for the name of a folder or a consumer group. Users have stored these.
pub fn label(url: &str) -> String {
    let last = url.rsplit(['/', ':', '=']).next().unwrap_or_default();
    last.chars().map(|character| if character.is_ascii_alphanumeric() { character } else { '_' }).take(24).collect()
}

/// Twelve hexadecimal digits that stand for the text. Users have stored these.
pub fn short_hash(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..6])
}

/// Whether the name has only ASCII letters, digits and the `others`.
pub fn is_plain(name: &str, others: &str) -> bool {
    name.chars().all(|character| character.is_ascii_alphanumeric() || others.contains(character))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_is_cut_short() {
        assert_eq!(abridged(1..3), "1, 2");
        assert_eq!(abridged(1..=500), "1, 2, 3, 4, 5, 6, 7, 8, 9, 10 and 490 more");
    }

    #[test]
    fn only_a_close_word_is_suggested() {
        assert_eq!(likely_word("Oredrs", ["users", "orders"]), Some("orders"));
        assert_eq!(likely_word("items", ["users", "orders"]), None);
    }
}
