//! Chooses where a run keeps its index.

use super::random_secret;
use crate::api::StateLocation;
use crate::state::DEFAULT_FOLDER;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

/// The place of one run's index.
pub struct IndexFolder {
    /// It may not exist yet.
    pub path: PathBuf,
    is_temporary: bool,
    /// Keeps it from a standby that runs in the same folder.
    _lock: Option<File>,
}

impl IndexFolder {
    /// It is in the state's folder, or for a state on a server, in the working folder. Failing those, it is temporary.
    pub fn of(state: Option<&dyn StateLocation>, state_id: &str) -> Self {
        let lasting = |folder: &Path, lock| Self { path: folder.join("index"), is_temporary: false, _lock: lock };
        let local = Path::new(DEFAULT_FOLDER).join(format!("index-{}", state_id.replace('/', "_")));
        let kept = state.and_then(|state| match state.folder() {
            Some(folder) => Some(lasting(folder, None)),
            None => claim(&local).ok().map(|lock| lasting(&local, Some(lock))),
        });
        let temporary = std::env::temp_dir().join(format!("rowtide-index-{}", hex::encode(random_secret())));
        kept.unwrap_or_else(|| Self { path: temporary, is_temporary: true, _lock: None })
    }

    /// Removes the index, and a folder that was made only for it.
    pub fn remove(self) {
        let _ = fs::remove_dir_all(self.path.parent().filter(|_| self._lock.is_some()).unwrap_or(&self.path));
    }
}

fn claim(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let lock = File::create(folder.join("in-use"))?;
    lock.try_lock()?;
    Ok(lock)
}

impl Drop for IndexFolder {
    fn drop(&mut self) {
        if self.is_temporary {
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}
