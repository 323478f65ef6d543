//! The name of a collation, which also names its character set.

use serde::{Deserialize, Serialize};

/// A collation's name. It holds only letters, digits and `_`, so it is safe in SQL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collation(String);

impl Collation {
    /// Lowers the name's case, and spells `utf8_` as `utf8mb3_`. `None` if it is empty or has other characters.
    pub fn new(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let plain = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        plain.then(|| Self(name.strip_prefix("utf8_").map_or(name.clone(), |rest| format!("utf8mb3_{rest}"))))
    }

    /// The collation of byte strings. A text type that is given it becomes the matching binary type.
    pub fn binary() -> Self {
        Self("binary".into())
    }

    /// The canonical name, such as `utf8mb4_bin`.
    pub fn name(&self) -> &str {
        &self.0
    }

    /// The name of its character set, which is the part before the first `_`.
    pub fn charset(&self) -> &str {
        self.0.split('_').next().unwrap_or_default()
    }

    pub(crate) fn widens_to(&self, other: &Self) -> bool {
        self.charset() == other.charset() || (self.charset(), other.charset()) == ("utf8mb3", "utf8mb4")
    }
}
