//! Listing every path of a tree, and judging which are ignored. No file's content is read here.

use super::mount_points::is_mount_point;
use crate::tree::version::TreePath;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::ops::Bound;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::OnceLock;

use bstr::{BString, ByteSlice};
use jiff::{SignedDuration, Timestamp};
use rayon::prelude::*;

use super::caches::{has_output_name, is_cache};
use super::ignore_rules::{IgnoreRules, ignores_itself};
use super::{Purpose, Scan, TICK};
use crate::model::change::UncoveredReason;
use crate::model::error::Result;
use crate::sys::files;
use crate::sys::io_failure::Context;
use crate::tree::git_view::GitView;
use crate::tree::index::{Entries, Index, Node, OthersWork, Progress, Stamp};
use crate::tree::version::{Content, FileIdentity, Version, changed_at, join, on_disk, split};

/// An ignored folder with more entries than this is not looked into.
const MOST_IGNORED_ENTRIES: usize = 100_000;

struct Walk<'a> {
    scan: &'a Scan<'a>,
    git: &'a GitView,
    /// Whether git's index has changed, so that a file may have become tracked.
    has_new_index: bool,
    tracked: OnceLock<BTreeMap<BString, BString>>,
    handwritten: &'a BTreeSet<TreePath>,
    began: Timestamp,
}

/// What holds for everything in one folder.
#[derive(Clone, Copy)]
struct Place<'a> {
    path: &'a [u8],
    before: &'a Entries,
    rules: &'a IgnoreRules<'a>,
    /// The rules may not be those of the scan before, so every path is judged afresh.
    has_new_rules: bool,
    zone: Zone,
    /// The scan before did not look in here, or in a folder above.
    was_unseen: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Zone {
    Visible,
    Ignored,
    /// A cache that we enter only for the files in it that git tracks, or that were written by hand.
    Cache,
}

pub(super) fn list_tree(scan: &Scan, before: &Index, git: &GitView) -> Result<Entries> {
    let has_new_index = git.staged.value != before.git.staged.value;
    let walk = Walk {
        scan,
        git,
        has_new_index,
        tracked: OnceLock::new(),
        handwritten: &before.handwritten,
        began: Timestamp::now(),
    };
    let top = Place {
        path: b"",
        before: &before.top,
        rules: &IgnoreRules::everywhere(&git.excludes, git.config.value.ignores_case),
        has_new_rules: scan.purpose != Purpose::NextSnapshot || git.excludes != before.git.excludes,
        zone: Zone::Visible,
        was_unseen: false,
    };
    // A tree that is gone is an empty one, so that an undo can bring it back.
    Ok(files::optional(walk.list_folder(top))
        .cannot("take a snapshot of", &scan.repo.top)?
        .unwrap_or_default())
}

impl Walk<'_> {
    fn list_folder(&self, outer: Place) -> io::Result<Entries> {
        self.scan.deadline.remaining()?;
        let folder = on_disk(&self.scan.repo.top, outer.path);
        let mut found: Vec<(BString, Metadata)> = Vec::new();
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            // The worker may delete a file between our listing it and our looking at it.
            if let Some(metadata) = files::optional(entry.metadata())? {
                found.push((entry.file_name().into_vec().into(), metadata));
            }
        }
        found.sort_unstable_by(|a, b| a.0.cmp(&b.0));

        let gitignore = found
            .iter()
            .find(|(name, _)| name == ".gitignore")
            .map(|(_, metadata)| stamp_of(metadata));
        let gitignore_before = outer.before.get(b".gitignore").map(|node| node.stamp);
        let own_rules = outer.rules.and_file(outer.path, folder.join(".gitignore"));
        let place = Place {
            rules: if gitignore.is_some() {
                &own_rules
            } else {
                outer.rules
            },
            has_new_rules: outer.has_new_rules || gitignore.map(Some) != gitignore_before,
            ..outer
        };
        let look = |(name, metadata): (BString, Metadata)| {
            Ok(self
                .look_at(place, &name, &metadata)?
                .map(|node| (name, node)))
        };
        // Handing work to another thread pays only for a whole folder.
        let has_folders = found.iter().any(|(_, metadata)| metadata.is_dir());
        let nodes: io::Result<Vec<_>> = if has_folders {
            found.into_par_iter().map(look).collect()
        } else {
            found.into_iter().map(look).collect()
        };
        Ok(Entries(nodes?.into_iter().flatten().collect()))
    }

    /// Returns `None` for what has no place in a snapshot.
    fn look_at(&self, place: Place, name: &[u8], found: &Metadata) -> io::Result<Option<Node>> {
        let path = join(place.path, name);
        let is_special = !found.is_file() && !found.is_dir() && !found.is_symlink();
        if is_special || path == ".git" || self.scan.excluded.contains(&path) {
            return Ok(None);
        }
        let before = place.before.get(name).filter(|before| {
            before.version.content == Content::Cache || before.version.is_folder() == found.is_dir()
        });
        if self.scan.skips_mount_points
            && before.is_none()
            && is_mount_point(&path, found)
            && !self.tracked().contains_key(&path)
        {
            return Ok(None);
        }
        let zone = self.zone_of(place, &path, found, before);
        let mut node = Node {
            version: Version::new(Content::Folder, found),
            stamp: None,
            others_work: before.map_or(OthersWork::NotAsked, |before| before.others_work),
            is_in_cache: zone == Zone::Cache,
            entries: Entries::default(),
            progress: Progress::Done,
        };
        node.version.is_ignored = zone != Zone::Visible;
        let holds_tracked_files = || found.is_dir() && self.has_tracked_files_in(&path);
        if self.scan.purpose == Purpose::Copying && zone != Zone::Visible && !holds_tracked_files()
        {
            return Ok(Some(closed(node, Content::Cache, None)));
        }
        let was_cache = before.is_some_and(|before| before.version.content == Content::Cache);
        let lacks_tracked_files = || (was_cache && !self.has_new_index) || !holds_tracked_files();
        if zone == Zone::Cache && !self.leads_to_handwritten(&path) && lacks_tracked_files() {
            // `moves.rs` recognises a moved cache by this stamp.
            node.stamp = Some(stamp_of(found));
            return Ok(Some(closed(node, Content::Cache, before)));
        }
        if !found.is_dir() {
            self.note_file(&mut node, found, before);
            return Ok(Some(node));
        }
        if let Some(reason) = self.why_not_enter(place, zone, &path) {
            return Ok(Some(closed(node, Content::ClosedFolder(reason), before)));
        }
        let nothing = Entries::default();
        let was_closed_and_ignored = before.is_some_and(|before| {
            before.version.is_ignored && before.version.content != Content::Folder
        });
        let inside = Place {
            path: &path,
            before: before.map_or(&nothing, |before| &before.entries),
            has_new_rules: place.has_new_rules || was_closed_and_ignored,
            zone,
            was_unseen: self.scan.purpose == Purpose::NextSnapshot
                && (place.was_unseen || was_closed_and_ignored),
            ..place
        };
        match self.list_folder(inside) {
            Ok(entries) => Ok(Some(Node { entries, ..node })),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(None)
            }
            Err(error) if error.kind() == ErrorKind::TimedOut => Err(error),
            Err(_) => Ok(Some(closed(
                node,
                Content::ClosedFolder(UncoveredReason::NotReadable),
                before,
            ))),
        }
    }

    fn zone_of(&self, place: Place, path: &[u8], found: &Metadata, before: Option<&Node>) -> Zone {
        let is_folder = found.is_dir();
        let name = split(path).1;
        let was_visible = before.is_some_and(|before| !before.version.is_ignored);
        if was_visible && !place.has_new_rules {
            return Zone::Visible;
        }
        let was_ignored =
            self.scan.purpose == Purpose::NextSnapshot && before.is_some() && !was_visible;
        let is_as_before = was_ignored && !place.has_new_rules;
        let matches_now = place.zone != Zone::Visible
            || name == b".git"
            || place.rules.ignores(path, is_folder)
            || (is_folder && ignores_itself(&on_disk(&self.scan.repo.top, path)));
        // A file does not stop being a secret because `.gitignore` has lost a line.
        let stays_ignored = !is_folder && (was_ignored || (place.was_unseen && before.is_none()));
        // A `build` folder whose files we have seen does not drop out of sight because git has begun to ignore it.
        let is_followed = || {
            let is_on_record = before.is_some_and(|before| {
                before.version.content == Content::Folder && !before.is_in_cache
            });
            self.scan.purpose == Purpose::NextSnapshot && is_on_record && has_output_name(path)
        };
        let may_be_tracked = !is_folder && (!is_as_before || self.has_new_index);
        if !(matches_now || stays_ignored) || (may_be_tracked && self.tracked().contains_key(path))
        {
            Zone::Visible
        } else if !is_folder && self.handwritten.contains(path.as_bstr()) {
            Zone::Ignored
        } else if place.zone == Zone::Cache
            || (is_cache(path, &on_disk(&self.scan.repo.top, path), is_folder) && !is_followed())
        {
            Zone::Cache
        } else {
            Zone::Ignored
        }
    }

    fn why_not_enter(&self, place: Place, zone: Zone, path: &[u8]) -> Option<UncoveredReason> {
        if path.ends_with(b"/.git") {
            return Some(UncoveredReason::NestedRepository);
        }
        let is_outermost_ignored = zone == Zone::Ignored && place.zone == Zone::Visible;
        let is_too_large = is_outermost_ignored
            && count_entries(&on_disk(&self.scan.repo.top, path), MOST_IGNORED_ENTRIES)
                > MOST_IGNORED_ENTRIES
            && !self.has_tracked_files_in(path);
        is_too_large.then_some(UncoveredReason::TooManyFiles)
    }

    /// Takes the content from the scan before if the file is untouched, and otherwise marks it to be read.
    fn note_file(&self, node: &mut Node, found: &Metadata, before: Option<&Node>) {
        let stamp = stamp_of(found);
        match before {
            Some(before) if before.stamp == Some(stamp) && before.version.is_on_record() => {
                node.version.content = before.version.content
            }
            _ => {
                node.version.content = Content::Unsaved(stamp.identity, UncoveredReason::NoRoom);
                node.progress = Progress::NeedsReading;
            }
        }
        // An old file system counts in seconds.
        let tick = if found.ctime_nsec() == 0 {
            SignedDuration::from_secs(2)
        } else {
            TICK
        };
        let changed = changed_at(found).unwrap_or_default();
        node.stamp = (self.began.duration_since(changed) > tick).then_some(stamp);
    }

    /// If the list cannot be read, nothing counts as tracked, which only hides more files from a diff.
    fn tracked(&self) -> &BTreeMap<BString, BString> {
        self.tracked
            .get_or_init(|| self.git.staged_entries(self.scan.pack).unwrap_or_default())
    }

    /// Whether `path` is a handwritten file, or a folder with one.
    fn leads_to_handwritten(&self, path: &TreePath) -> bool {
        let prefix = BString::from([path.as_slice(), b"/"].concat());
        let next = self.handwritten.range::<BString, _>(&prefix..).next();
        self.handwritten.contains(path) || next.is_some_and(|next| next.starts_with(&prefix))
    }

    fn has_tracked_files_in(&self, folder: &[u8]) -> bool {
        let prefix = BString::from([folder, b"/"].concat());
        let mut from_there = self
            .tracked()
            .range::<BString, _>((Bound::Included(&prefix), Bound::Unbounded));
        from_there
            .next()
            .is_some_and(|(path, _)| path.starts_with(&prefix))
    }
}

/// A node that was not looked into keeps what it held before, so that those files are not taken for deleted.
fn closed(mut node: Node, content: Content, before: Option<&Node>) -> Node {
    node.version.content = content;
    node.entries = before
        .map(|before| before.entries.clone())
        .unwrap_or_default();
    node
}

fn stamp_of(found: &Metadata) -> Stamp {
    Stamp {
        identity: FileIdentity::of(found),
        changed: (found.ctime(), found.ctime_nsec()),
    }
}

/// How many entries there are below `folder`, outside caches. It stops counting once there are more than `most`.
fn count_entries(folder: &Path, most: usize) -> usize {
    let mut count = 0;
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        count += 1;
        if count > most {
            break;
        }
        if entry.file_type().is_ok_and(|kind| kind.is_dir())
            && !is_cache(entry.path().as_os_str().as_bytes(), &entry.path(), true)
        {
            count += count_entries(&entry.path(), most - count);
        }
    }
    count
}
