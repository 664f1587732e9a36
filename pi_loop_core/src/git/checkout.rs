//! Writing changes into a working tree: all of them or none.
//!
//! git's own checkout deletes a file and then writes it, so a kill or a full disk would lose it. We have git
//! write every file beside the tree first, and then rename each into place. After a kill each file is whole,
//! old or new, and the same command finishes the job, because a merge passes over what is already done.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::Access;

use super::compare::Delta;
use super::{Span, Store, lossy};
use crate::error::{Context, Error, Result};
use crate::files::{self, optional};
use crate::lock::Lock;
use crate::report::Change;

/// In the tree's top folder, because a rename cannot cross file systems.
pub(super) const STAGING: &str = ".pi-loop-staging";
const INDEX: &str = "scratch.index";

impl Store {
    /// Merges the changes of `spans`, in order, into the files as they are now. Returns what that changed.
    pub fn play(&self, spans: &[Span]) -> Result<Vec<Change>> {
        // Other sessions may be applying their work to the same tree.
        let _lock = Lock::exclusive(&self.repo.top)?;
        let mut touched = Vec::new();
        for (from, to) in spans {
            touched.extend(self.deltas(from, to)?.into_iter().map(|delta| delta.path));
        }
        // Forced in: a file that is ignored by now still has to be merged, not overwritten.
        self.seed(INDEX)?;
        let now = self.capture(INDEX, &BTreeSet::new(), &touched)?;
        let target =
            spans.iter().try_fold(now.tree.clone(), |tree, (from, to)| self.merge(from, &tree, to))?;
        let deltas = self.deltas(&now.tree, &target)?;

        let deleted: BTreeSet<&[u8]> =
            deltas.iter().filter(|d| d.status == b'D').map(|d| &d.path[..]).collect();
        let unseen: BTreeSet<&str> = now.uncovered.iter().map(|(path, _)| path.as_str()).collect();
        let in_the_way =
            deltas.iter().filter(|delta| self.is_obstructed(delta, &deleted)).map(|d| lossy(&d.path));
        let unseen = touched.iter().map(|path| lossy(path)).filter(|path| unseen.contains(path.as_str()));
        let paths: BTreeSet<String> = in_the_way.chain(unseen).collect();
        if !paths.is_empty() {
            return Err(Error::Conflict { paths: paths.into_iter().collect() });
        }

        let staging = self.repo.top.join(STAGING);
        let written = self.stage(&deltas).and_then(|()| self.swap(&deltas, deleted));
        written.and(files::remove(&staging))?;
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
                let mut inside =
                    entries.flatten().map(|entry| [path, b"/", entry.file_name().as_bytes()].concat());
                inside.all(|path| self.will_be_free(&path, deleted))
            }),
        }
    }

    fn stage(&self, deltas: &[Delta]) -> Result<()> {
        let staging = self.repo.top.join(STAGING);
        files::remove(&staging)?;
        files::remove(&self.folder.join(INDEX))?;
        fs::create_dir(&staging)
            .and_then(|()| fs::write(staging.join(".gitignore"), "*\n"))
            .cannot("write", &staging)?;
        let entry = |delta: &Delta| {
            [format!("{} {}\t", delta.mode, delta.blob).as_bytes(), &delta.path, b"\0"].concat()
        };
        let entries: Vec<u8> = deltas.iter().filter(|delta| delta.status != b'D').flat_map(entry).collect();
        self.git(INDEX, &["update-index", "-z", "--index-info"], &entries)?;
        self.git(INDEX, &["checkout-index", "--all", &format!("--prefix={STAGING}/files/")], b"").map(drop)
    }

    /// Deletes last, so that a renamed file is never missing under both of its names.
    fn swap(&self, deltas: &[Delta], mut deleted: BTreeSet<&[u8]>) -> Result<()> {
        let staged = self.repo.top.as_std_path().join(STAGING).join("files");
        for delta in deltas.iter().filter(|delta| delta.status != b'D') {
            let (new, file) = (staged.join(OsStr::from_bytes(&delta.path)), self.on_disk(&delta.path));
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
                    Some(old) if old.is_file() && delta.mode.starts_with("100") => {
                        fs::set_permissions(&new, keep_private(old.permissions(), delta.mode == "100755"))?;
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
            let emptied = file.ancestors().skip(1).take_while(|folder| *folder != Path::new(&self.repo.top));
            emptied.map(fs::remove_dir).find(Result::is_err);
        }
        Ok(())
    }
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
