//! The size of the pages of a scan.

/// Sizes the pages of a scan, so that large rows come a few at a time. It is the number of rows to ask for.
pub struct PageSize(pub usize);

impl Default for PageSize {
    fn default() -> Self {
        Self(4)
    }
}

impl PageSize {
    const MOST_ROWS: usize = 1000;
    const BYTES: usize = 4 << 20;

    /// Sizes the next page by the one that has just been read.
    pub fn adapt(&mut self, rows: usize, bytes: usize) {
        self.0 = (Self::BYTES * rows / bytes.max(1)).clamp(1, Self::MOST_ROWS.min(self.0 * 4));
    }
}
