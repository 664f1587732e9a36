//! Copying files into the pack, within the limits on size.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use rayon::prelude::*;
use rustix::fs::{Mode, OFlags};

use super::Scan;
use crate::model::change::UncoveredReason;
use crate::model::error::Result;
use crate::sys::io_failure::Context;
use crate::tree::index::{Entries, Index, Node, Progress};
use crate::tree::pack::Pack;
use crate::tree::version::{Content, FileIdentity, TreePath, join, on_disk};

const MIB: u64 = 1 << 20;
/// A larger file is named instead of copied.
pub(in crate::tree) const LARGEST_FILE: u64 = 32 * MIB;
/// How much one snapshot copies, of the files that git does not ignore and of those that it does.
const ROOM_FOR_VISIBLE: u64 = 4096 * MIB;
const ROOM_FOR_IGNORED: u64 = 256 * MIB;
/// Ignored files above this size also share [`ROOM_FOR_IGNORED`] over a whole run. Otherwise a live database
/// would be copied at every snapshot.
const LARGE_IGNORED_FILE: u64 = MIB;
/// Below this many bytes, writing a file that the pack has already costs less than looking for it there.
const WORTH_DEDUPLICATING: u64 = 64 << 10;

/// A file that the walk has marked to be read.
struct Unread<'a> {
    path: TreePath,
    identity: FileIdentity,
    node: &'a mut Node,
}

pub(super) fn save_new_files(scan: &Scan, before: &Index, index: &mut Index) -> Result<()> {
    let mut unread = Vec::new();
    collect_unread(b"", &mut index.top, &mut unread);
    // Where there is no room for all, the smallest files are the most likely to be someone's work.
    unread.sort_by_key(|file| file.identity.size);
    let mut room = Room {
        visible: ROOM_FOR_VISIBLE,
        ignored: ROOM_FOR_IGNORED,
        large_ignored_bytes: &mut index.large_ignored_bytes,
    };
    unread.retain_mut(|file| {
        let content_before = before.top.find(&file.path).map(|node| node.version.content);
        let reason = match content_before {
            // A file that is as it was must not look changed because there is room for it now.
            Some(Content::Unsaved(known, reason @ UncoveredReason::NoRoom))
                if known == file.identity =>
            {
                Some(reason)
            }
            _ => room.take(file),
        };
        if let Some(reason) = reason {
            file.node.version.content = Content::Unsaved(file.identity, reason);
        }
        reason.is_none()
    });
    if unread.iter().map(|file| file.identity.size).sum::<u64>() > WORTH_DEDUPLICATING {
        let mut known = Vec::new();
        before
            .top
            .for_each(b"", &mut |_, _, node| known.extend(node.version.blob()));
        scan.pack.reuse(known);
    }
    unread.into_par_iter().try_for_each(|file| {
        scan.deadline
            .remaining()
            .cannot("take a snapshot of", &scan.repo.top)?;
        file.node.version.content = save(
            scan.pack,
            &on_disk(&scan.repo.top, &file.path),
            file.identity,
        )?;
        Ok(())
    })
}

fn collect_unread<'a>(folder: &[u8], entries: &'a mut Entries, unread: &mut Vec<Unread<'a>>) {
    for (name, node) in &mut entries.0 {
        if let (Progress::NeedsReading, Content::Unsaved(identity, _)) =
            (node.progress, node.version.content)
        {
            node.progress = Progress::Done;
            unread.push(Unread {
                path: join(folder, name),
                identity,
                node,
            });
        } else if node.version.content == Content::Folder {
            collect_unread(&join(folder, name), &mut node.entries, unread);
        }
    }
}

/// How many more bytes may be copied.
struct Room<'a> {
    visible: u64,
    ignored: u64,
    large_ignored_bytes: &'a mut u64,
}

impl Room<'_> {
    /// Takes the room for a file, or says why there is none.
    fn take(&mut self, file: &Unread) -> Option<UncoveredReason> {
        let size = file.identity.size;
        if size > LARGEST_FILE {
            return Some(UncoveredReason::TooLarge);
        }
        let is_ignored = file.node.version.is_ignored;
        let room = if is_ignored {
            &mut self.ignored
        } else {
            &mut self.visible
        };
        let for_the_run = if is_ignored && size > LARGE_IGNORED_FILE {
            size
        } else {
            0
        };
        if size > *room || *self.large_ignored_bytes + for_the_run > ROOM_FOR_IGNORED {
            return Some(UncoveredReason::NoRoom);
        }
        *room -= size;
        *self.large_ignored_bytes += for_the_run;
        None
    }
}

/// Copies a file or a link into the pack. Only a failure to write is an error.
pub(in crate::tree) fn save(pack: &Pack, file: &Path, identity: FileIdentity) -> Result<Content> {
    if identity.size > LARGEST_FILE {
        return Ok(Content::Unsaved(identity, UncoveredReason::TooLarge));
    }
    // It may have become a link or a FIFO since it was listed, so opening neither follows nor waits.
    let opened = rustix::fs::open(
        file,
        OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC,
        Mode::empty(),
    );
    let content = match opened
        .map_err(io::Error::from)
        .and_then(|opened| read(opened.into(), identity.size))
    {
        Ok(bytes) if bytes.len() as u64 > LARGEST_FILE => {
            Content::Unsaved(identity, UncoveredReason::TooLarge)
        }
        Ok(bytes) => Content::File(pack.put(&bytes)?),
        Err(_) => match fs::read_link(file) {
            Ok(target) => Content::Link(pack.put(&target.into_os_string().into_vec())?),
            Err(_) => Content::Unsaved(identity, UncoveredReason::NotReadable),
        },
    };
    Ok(content)
}

fn read(file: File, expected_size: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(expected_size as usize + 1);
    file.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
