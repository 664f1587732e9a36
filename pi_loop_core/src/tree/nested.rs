//! Finding the repositories inside a tree, before any snapshot has looked at it.

use camino::{Utf8Path, Utf8PathBuf};

use super::scan::is_cache;
use crate::sys::files;

/// The search goes level by level, and ends after this many folders.
const MOST_FOLDERS: usize = 20_000;

/// The `.git` of each repository below `top`, from there. Those in caches are left out: tools make and delete them.
pub(crate) fn repositories_in(top: &Utf8Path) -> Vec<Utf8PathBuf> {
    let mut found = Vec::new();
    let mut folders = vec![Utf8PathBuf::new()];
    let mut next = 0;
    while let Some(folder) = folders.get(next).filter(|_| next < MOST_FOLDERS).cloned() {
        next += 1;
        let entries: Vec<_> = files::entries_of(&top.join(&folder)).collect();
        if next > 1
            && is_cache(
                folder.as_str().as_bytes(),
                top.join(&folder).as_std_path(),
                true,
            )
        {
            continue;
        }
        for entry in entries {
            if entry.file_name() == ".git" {
                found.extend((next > 1).then(|| folder.join(".git")));
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(folder.join(entry.file_name()));
            }
        }
    }
    found
}
