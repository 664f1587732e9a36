//! Recognising ignored files that were moved to a name that git does not ignore.
//!
//! To a scan such a file is new. A diff would then print it, and an undo would delete the only one there is.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use camino::Utf8Path;
use jiff::Timestamp;

use super::index::Index;
use super::scan::TICK;
use super::version::{Content, Delta, FileIdentity, TreePath, Version, join, on_disk};

/// Two snapshots of the tree at `top`, the first of which was begun at `since`.
pub(super) struct Moves<'a> {
    pub top: &'a Utf8Path,
    pub before: &'a Index,
    pub now: &'a mut Index,
    pub since: Timestamp,
}

impl Moves<'_> {
    pub fn recognise(&mut self, deltas: &mut Vec<Delta>) {
        if deltas.iter().any(|delta| delta.old.is_none()) {
            deltas.extend(self.deletions_from_moved_caches(deltas));
            self.keep_ignored(deltas);
        }
    }

    fn look_at(&self, path: &[u8]) -> Option<Metadata> {
        on_disk(self.top, path).symlink_metadata().ok()
    }

    /// No snapshot has the files of a cache. Once it is moved into view, we know what its old place has lost.
    fn deletions_from_moved_caches(&self, deltas: &[Delta]) -> Vec<Delta> {
        let mut vanished: Vec<(FileIdentity, TreePath)> = Vec::new();
        self.before.top.for_each(b"", &mut |folder, name, node| {
            if let (Content::Cache, Some(stamp)) = (node.version.content, node.stamp)
                && self.now.top.find(&join(folder, name)).is_none()
            {
                vanished.push((stamp.identity, join(folder, name)));
            }
        });
        if vanished.is_empty() {
            return Vec::new();
        }
        let added: BTreeMap<&TreePath, Option<Version>> = deltas
            .iter()
            .filter(|delta| delta.old.is_none())
            .map(|delta| (&delta.path, delta.new))
            .collect();
        let mut deletions = Vec::new();
        for new_place in added.keys() {
            let identity = self
                .look_at(new_place)
                .map(|found| FileIdentity::of(&found));
            let Some((_, old_place)) = vanished.iter().find(|(cache, _)| Some(*cache) == identity)
            else {
                continue;
            };
            for (path, version) in &added {
                let rest = path.strip_prefix(new_place.as_slice());
                if let Some(rest) = rest.filter(|rest| rest.is_empty() || rest.starts_with(b"/")) {
                    let old = version.map(|version| Version {
                        is_ignored: true,
                        ..version
                    });
                    deletions.push(Delta {
                        path: [old_place, rest].concat().into(),
                        old,
                        new: None,
                    });
                }
            }
        }
        deletions
    }

    /// A new file is a moved one if it has the bytes of an ignored file that has gone, or is that very file.
    fn keep_ignored(&mut self, deltas: &mut [Delta]) {
        let mut hashes = BTreeSet::new();
        let mut inodes = BTreeSet::new();
        for gone in deltas
            .iter()
            .filter(|delta| delta.new.is_none() && delta.is_ignored())
        {
            let blob = gone.old.and_then(|old| old.blob());
            hashes.extend(blob.filter(|blob| blob.size > 0).map(|blob| blob.hash));
            inodes.extend(match gone.old.map(|old| old.content) {
                Some(Content::Unsaved(identity, _)) => Some(identity.inode),
                _ => self
                    .before
                    .top
                    .find(&gone.path)
                    .and_then(|node| Some(node.stamp?.identity.inode)),
            });
        }
        if hashes.is_empty() && inodes.is_empty() {
            return;
        }
        for delta in deltas.iter_mut().filter(|delta| delta.old.is_none()) {
            let has_same_bytes = delta
                .new
                .and_then(|new| new.blob())
                .is_some_and(|blob| hashes.contains(&blob.hash));
            let is_same_file =
                |found: Metadata| inodes.contains(&found.ino()) && self.is_old(&found);
            if (has_same_bytes || self.look_at(&delta.path).is_some_and(is_same_file))
                && let (Some(new), Some(node)) =
                    (&mut delta.new, self.now.top.find_mut(&delta.path))
            {
                new.is_ignored = true;
                node.version.is_ignored = true;
            }
        }
    }

    /// A new file can get the inode of one that was deleted, so its age must tell them apart. File times lag behind
    /// the clock by up to a tick.
    fn is_old(&self, found: &Metadata) -> bool {
        let born = found.created().or(found.modified());
        let born = born.ok().and_then(|born| Timestamp::try_from(born).ok());
        born.is_some_and(|born| self.since.duration_since(born) > TICK)
    }
}
