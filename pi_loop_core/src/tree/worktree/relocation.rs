//! Making the paths that lead into the user's tree lead into the worktree.
//!
//! The sandbox does that for all paths at once, by showing the worktree in the tree's place. Without it, each
//! variable, link and installed script must be changed, or a check would pass on the user's code.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use bstr::ByteSlice;
use camino::{Utf8Path, Utf8PathBuf};

use crate::store::settings::Settings;
use crate::sys::files;

/// Installers write the project's path into the small text files that are right in these folders: scripts, and
/// the files of an editable Python install.
const INSTALLERS_FOLDERS: [&str; 3] = ["bin", ".bin", "site-packages"];
const LONGEST_PATH: usize = 4096;
const LARGEST_FILE_TO_MEND: u64 = 1 << 20;

/// Each old path with its new one. It is empty if there is nothing to change.
#[derive(Default)]
pub(crate) struct Relocation(Vec<(Utf8PathBuf, Utf8PathBuf)>);

impl Relocation {
    pub fn of(settings: &Settings) -> Relocation {
        let Some(worktree) = settings
            .worktree
            .as_ref()
            .filter(|_| settings.sandbox.is_none())
        else {
            return Relocation::default();
        };
        let mut moves = vec![(worktree.origin.top.clone(), worktree.path.clone())];
        moves.extend(
            worktree
                .outside_venv
                .clone()
                .map(|venv| (venv, worktree.venv_copy())),
        );
        Relocation(moves)
    }

    /// `text` with the new path wherever an old one stands as a whole name, or as the start of a longer path. The
    /// old one may be spelled with a link.
    pub fn of_text(&self, text: &[u8]) -> Vec<u8> {
        let mut changed = Vec::new();
        let mut rest = text;
        while let Some((&first, others)) = rest.split_first() {
            // An option may be joined to its path, as in `-I/src`.
            let follows_option = changed.len() >= 2 && changed[changed.len() - 2] == b'-';
            let starts_path = first == b'/'
                && others.first() != Some(&b'/')
                && (follows_option || !is_in_name(changed.last()));
            match (starts_path && !self.is_empty())
                .then(|| self.old_path_at(rest))
                .flatten()
            {
                Some((length, new)) => {
                    changed.extend(new.as_str().bytes());
                    rest = &rest[length..];
                }
                None => {
                    changed.push(first);
                    rest = others;
                }
            }
        }
        changed
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `text` has an old path.
    pub fn changes(&self, text: &[u8]) -> bool {
        self.of_text(text) != text
    }

    /// The length and the new place of the shortest old path that `text` starts with. A name may have spaces, so
    /// each place where one could end is tried.
    fn old_path_at(&self, text: &[u8]) -> Option<(usize, Utf8PathBuf)> {
        let line = text[..text.len().min(LONGEST_PATH)].lines().next()?;
        for end in (2..=line.len()).filter(|end| !is_in_name(line.get(*end))) {
            let path = Utf8Path::new(line[..end].to_str().ok()?);
            if path.exists() {
                if let Some(new) = self.of_real_path(path) {
                    return Some((end, new));
                }
            } else if line.get(end) == Some(&b'/') {
                break;
            }
        }
        None
    }

    /// The new place of the file that `path` leads to, if it has one.
    pub fn of_real_path(&self, path: &Utf8Path) -> Option<Utf8PathBuf> {
        let real = files::resolve(path);
        self.0.iter().find_map(|(old, new)| {
            Some(
                new.iter()
                    .chain(real.strip_prefix(files::resolve(old)).ok()?)
                    .collect(),
            )
        })
    }

    /// Copies a file, or a link with its target changed.
    pub(super) fn copy(&self, from: &Path, to: &Path) -> io::Result<()> {
        match fs::read_link(from) {
            Ok(target) => symlink(
                OsStr::from_bytes(&self.of_text(target.as_os_str().as_bytes())),
                to,
            ),
            Err(_) => fs::copy(from, to).map(drop),
        }
    }

    /// Like [`Relocation::mend_file`], if an installer has written the file.
    pub(super) fn mend_installed_file(&self, file: &Path) -> io::Result<bool> {
        let is_installers = file
            .parent()
            .is_some_and(|folder| INSTALLERS_FOLDERS.iter().any(|name| folder.ends_with(name)));
        Ok(is_installers && self.mend_file(file)?)
    }

    /// Changes the paths in a small text file. Returns whether there were any.
    pub(super) fn mend_file(&self, file: &Path) -> io::Result<bool> {
        if self.is_empty() || file.metadata()?.len() > LARGEST_FILE_TO_MEND {
            return Ok(false);
        }
        let text = fs::read(file)?;
        let changed = self.of_text(&text);
        if changed == text || text.contains(&0) {
            return Ok(false);
        }
        // The file may be read-only.
        let permissions = file.metadata()?.permissions();
        fs::remove_file(file)?;
        fs::write(file, changed)?;
        fs::set_permissions(file, permissions)?;
        Ok(true)
    }
}

fn is_in_name(byte: Option<&u8>) -> bool {
    byte.is_some_and(|byte| {
        byte.is_ascii_alphanumeric() || b"-_.".contains(byte) || !byte.is_ascii()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_are_changed_however_they_are_spelled() {
        let scratch = tempfile::tempdir().unwrap();
        let top = files::resolve(Utf8Path::from_path(scratch.path()).unwrap());
        fs::create_dir(top.join("my app")).unwrap();
        symlink(top.join("my app"), top.join("link")).unwrap();
        let relocation = Relocation(vec![(top.join("my app"), "/new".into())]);
        let text = "@/my app:@/my app/bin @/my app2 @/my app.git /x@/my app -I@/link/h '@/link' file://@/my app";
        assert_eq!(
            relocation
                .of_text(text.replace('@', top.as_str()).as_bytes())
                .as_bstr(),
            &"/new:/new/bin @/my app2 @/my app.git /x@/my app -I/new/h '/new' file:///new"
                .replace('@', top.as_str())
        );
    }
}
