//! Writing changes into a working tree: all of them or none.
//!
//! git's own checkout deletes a file and then writes it, so a kill or a full disk would lose it. We have git
//! write every file beside the tree first, and then rename each into place. After a kill each file is whole,
//! old or new, and the same command finishes the job, because a merge passes over what is already done.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::compare::Delta;
use super::git::lossy;
use super::{Snapshots, Span};
use crate::model::change::Change;
use crate::model::error::{Error, Result};
use crate::sys::files::{self, optional};
use crate::sys::io_failure::Context;
use crate::sys::lock::Lock;

/// In the tree's top folder, because a rename cannot cross file systems.
pub(super) const STAGING: &str = ".pi-loop-staging";
const INDEX: &str = "scratch.index";
/// How the mode of a regular file starts.
const REGULAR: &str = "100";

impl Snapshots {
    /// Merges the changes of `spans`, in order, into the files as they are now. Returns what that changed.
    pub fn apply_spans(&self, spans: &[Span]) -> Result<Vec<Change>> {
        // Other sessions may be applying their work to the same tree.
        let _lock = Lock::folder(&self.repo.top)?;
        let mut touched = Vec::new();
        for (from, to) in spans {
            touched.extend(self.deltas(from, to)?.into_iter().map(|delta| delta.path));
        }
        // Forced in: a file that is ignored by now still has to be merged, not overwritten.
        self.seed(INDEX)?;
        let now = self.capture(INDEX, &BTreeSet::new(), &touched)?;
        let target = spans
            .iter()
            .try_fold(now.tree.clone(), |tree, (from, to)| {
                self.merge(from, &tree, to)
            })?;
        let deltas = self.deltas(&now.tree, &target)?;

        let deleted: BTreeSet<&[u8]> = deltas
            .iter()
            .filter(|d| d.status == b'D')
            .map(|d| &d.path[..])
            .collect();
        let unseen: BTreeSet<&str> = now
            .uncovered
            .iter()
            .map(|(path, _)| path.as_str())
            .collect();
        let in_the_way = deltas
            .iter()
            .filter(|delta| self.is_obstructed(delta, &deleted))
            .map(|d| lossy(&d.path));
        let unseen = touched
            .iter()
            .map(|path| lossy(path))
            .filter(|path| unseen.contains(path.as_str()));
        let paths: BTreeSet<String> = in_the_way.chain(unseen).collect();
        if !paths.is_empty() {
            return Err(Error::Conflict {
                paths: paths.into_iter().collect(),
            });
        }

        let staging = self.repo.top.join(STAGING);
        let written = self
            .stage(&deltas)
            .and_then(|()| self.swap(&deltas, deleted));
        let removed = files::remove(&staging);
        written?;
        removed?;
        self.changes(&[(now.tree, target)])
    }

    /// Whether something that no snapshot holds stands in the way, or the folder is read-only.
    fn is_obstructed(&self, delta: &Delta, deleted: &BTreeSet<&[u8]>) -> bool {
        let file = self.on_disk(&delta.path);
        let folder = file.ancestors().skip(1).find(|folder| folder.is_dir());
        if folder.is_none_or(|folder| rustix::fs::access(folder, Access::WRITE_OK).is_err()) {
            return true;
        }
        match self.file_above(&delta.path) {
            Some(above) => !deleted.contains(above),
            None => delta.status == b'A' && !self.will_be_free(&delta.path, deleted),
        }
    }

    fn will_be_free(&self, path: &[u8], deleted: &BTreeSet<&[u8]>) -> bool {
        let file = self.on_disk(path);
        match file.symlink_metadata() {
            Err(_) => true,
            Ok(found) if !found.is_dir() => deleted.contains(path),
            Ok(_) => fs::read_dir(file).is_ok_and(|entries| {
                let mut inside = entries
                    .flatten()
                    .map(|entry| [path, b"/", entry.file_name().as_bytes()].concat());
                inside.all(|path| self.will_be_free(&path, deleted))
            }),
        }
    }

    /// Has git write each file as it will be, under `new`, and as git believes that it is, under `old`.
    fn stage(&self, deltas: &[Delta]) -> Result<()> {
        let staging = self.repo.top.join(STAGING);
        files::remove(&staging)?;
        let made =
            fs::create_dir(&staging).and_then(|()| fs::write(staging.join(".gitignore"), "*\n"));
        made.cannot("write", &staging)?;
        for (side, absent) in [("old", b'A'), ("new", b'D')] {
            let entry = |delta: &Delta| {
                [
                    if absent == b'A' {
                        &delta.old
                    } else {
                        &delta.new
                    }
                    .as_bytes(),
                    b"\t",
                    &delta.path,
                    b"\0",
                ]
                .concat()
            };
            let entries: Vec<u8> = deltas
                .iter()
                .filter(|delta| delta.status != absent)
                .flat_map(entry)
                .collect();
            files::remove(&self.folder.join(INDEX))?;
            self.git(INDEX, &["update-index", "-z", "--index-info"], &entries)?;
            self.git(
                INDEX,
                &[
                    "checkout-index",
                    "--all",
                    &format!("--prefix={STAGING}/{side}/"),
                ],
                b"",
            )?;
        }
        let mut paths = Vec::new();
        for delta in deltas.iter().filter(|delta| delta.old.starts_with(REGULAR)) {
            if !self
                .keep_what_git_drops(delta)
                .cannot("merge", lossy(&delta.path))?
            {
                paths.push(lossy(&delta.path));
            }
        }
        if paths.is_empty() {
            Ok(())
        } else {
            Err(Error::Conflict { paths })
        }
    }

    /// A snapshot lacks what git's conversions take out of a file: its line ends, or a notebook's output under a
    /// clean filter. This carries that over into the staged file. Returns false if it cannot.
    fn keep_what_git_drops(&self, delta: &Delta) -> io::Result<bool> {
        let (file, old, new) = (
            self.on_disk(&delta.path),
            self.staged("old", delta),
            self.staged("new", delta),
        );
        let (actual, believed) = (fs::read(&file)?, fs::read(&old)?);
        if actual == believed {
            return Ok(true);
        } else if !delta.new.starts_with(REGULAR) {
            return Ok(with_line_ends(&actual, b"\n") == with_line_ends(&believed, b"\n"));
        }
        if let Some(end) = [&b"\n"[..], b"\r\n"]
            .into_iter()
            .find(|end| with_line_ends(&believed, end) == actual)
        {
            return fs::write(&new, with_line_ends(&fs::read(&new)?, end)).map(|()| true);
        }
        let merge = [
            "merge-file".as_ref(),
            new.as_os_str(),
            old.as_os_str(),
            file.as_os_str(),
        ];
        Ok(self.git(INDEX, &merge, b"").is_ok())
    }

    fn staged(&self, side: &str, delta: &Delta) -> PathBuf {
        self.on_disk(&[STAGING.as_bytes(), side.as_bytes(), &delta.path].join(&b'/'))
    }

    /// Deletes last, so that a renamed file is never missing under both of its names.
    fn swap(&self, deltas: &[Delta], mut deleted: BTreeSet<&[u8]>) -> Result<()> {
        for delta in deltas.iter().filter(|delta| delta.status != b'D') {
            let (new, file) = (self.staged("new", delta), self.on_disk(&delta.path));
            let mut put = || -> io::Result<()> {
                if let Some(above) = self.file_above(&delta.path) {
                    deleted.remove(above);
                    fs::remove_file(self.on_disk(above))?;
                }
                match optional(file.symlink_metadata())? {
                    // It holds nothing but files that are to be deleted.
                    Some(old) if old.is_dir() => {
                        deleted.retain(|path| !self.on_disk(path).starts_with(&file));
                        fs::remove_dir_all(&file)?;
                    }
                    Some(old) if old.is_file() && delta.new.starts_with(REGULAR) => {
                        fs::set_permissions(
                            &new,
                            keep_private(old.permissions(), delta.new.starts_with("100755")),
                        )?;
                    }
                    _ => file.parent().map_or(Ok(()), fs::create_dir_all)?,
                }
                fs::rename(&new, &file)
            };
            put().cannot("write", lossy(&delta.path))?;
        }
        for path in deleted {
            let file = self.on_disk(path);
            optional(fs::remove_file(&file)).cannot("remove", lossy(path))?;
            let emptied = file
                .ancestors()
                .skip(1)
                .take_while(|folder| *folder != Path::new(&self.repo.top));
            emptied.map(fs::remove_dir).find(Result::is_err);
        }
        Ok(())
    }
}

fn with_line_ends(text: &[u8], end: &[u8]) -> Vec<u8> {
    let lines = text.split_inclusive(|&byte| byte == b'\n');
    let parts =
        lines.flat_map(
            |line| match line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")) {
                Some(bare) => [bare, end],
                None => [line, b""],
            },
        );
    parts.flatten().copied().collect()
}

/// git knows only whether a file is executable. Who may read it stays as it was.
fn keep_private(old: Permissions, executable: bool) -> Permissions {
    let mode = old.mode() & 0o777;
    Permissions::from_mode(match (executable, mode & 0o100 != 0) {
        (true, false) => mode | (mode & 0o444) >> 2,
        (false, true) => mode & !0o111,
        _ => mode,
    })
}
