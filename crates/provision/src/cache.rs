//! The folder that everything is installed into, and that several processes may fill at once.

use crate::Result;
use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// The file that marks a folder as complete.
const MARK: &str = "installed";

/// `ROWTIDE_CACHE`, or else `rowtide` in the user's cache folder.
pub fn cache() -> PathBuf {
    let home = || env::home_dir().unwrap_or_else(env::temp_dir).join(".cache");
    let usual = || env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("rowtide");
    let folder = env::var_os("ROWTIDE_CACHE").map_or_else(usual, PathBuf::from);
    // The installers run in other folders.
    std::path::absolute(&folder).unwrap_or(folder)
}

pub(crate) fn is_installed(folder: &Path) -> bool {
    folder.join(MARK).exists()
}

fn cannot_write(folder: &Path) -> impl Fn(std::io::Error) -> String + Copy {
    move |error| format!("cannot write {}: {error}; set ROWTIDE_CACHE to another folder", folder.display())
}

pub(crate) fn create_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).map_err(cannot_write(folder))
}

/// Runs `make` to fill `folder`, unless that was done before. Other processes wait meanwhile.
pub fn once(folder: &Path, make: impl FnOnce() -> Result<()>) -> Result<()> {
    let failed = cannot_write(folder);
    create_folder(folder.parent().unwrap_or(folder))?;
    let lock = File::create(folder.with_added_extension("lock")).map_err(failed)?;
    lock.lock().map_err(failed)?;
    if !is_installed(folder) {
        let _ = fs::remove_dir_all(folder);
        make()?;
        File::create(folder.join(MARK)).map_err(failed)?;
    }
    Ok(())
}

/// [`once`], with a line that tells the user what takes so long.
pub(crate) fn install(folder: &Path, make: impl FnOnce() -> Result<()>) -> Result<()> {
    once(folder, || {
        eprintln!("installing {} into {}", folder.file_name().unwrap_or_default().display(), folder.display());
        make()
    })
}
