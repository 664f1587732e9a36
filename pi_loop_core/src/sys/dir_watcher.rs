//! Sleeping until a folder changes.
//!
//! File events are only hints: they can be lost, and a user can run out of inotify instances. So every wait
//! also ends after a slow re-check, which turns quick when there are no events to be had.
//!
//! macOS tells of a write only when the file is closed. Whoever wants to wake others must close what it wrote.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use camino::Utf8Path;
use notify::{Config, Event, EventKindMask, PathOp, RecommendedWatcher, RecursiveMode, Watcher};

use super::files::{self, FolderIdentity};

const SLOW_RECHECK: Duration = Duration::from_secs(3);
/// How often to look at something that makes no event, such as a lock.
pub(crate) const QUICK_RECHECK: Duration = Duration::from_millis(50);

/// Why a wait ended.
#[derive(Debug, PartialEq)]
enum Hint {
    /// Something changed in a folder of this name. It is a name and not a path, because macOS reports `/tmp`
    /// as `/private/tmp`.
    Folder(OsString),
    Anything,
}

pub(crate) struct DirWatcher {
    watcher: Option<RecommendedWatcher>,
    watched: BTreeMap<PathBuf, FolderIdentity>,
    recheck: Duration,
    waker: Waker,
    hints: Receiver<Hint>,
}

/// Ends a [`DirWatcher`]'s wait from another thread.
#[derive(Clone, Debug)]
pub(crate) struct Waker(Sender<Hint>);

impl Waker {
    pub fn wake(&self) {
        let _ = self.0.send(Hint::Anything);
    }

    fn relay(&self, event: notify::Result<Event>) {
        let Some(path) = event.ok().and_then(|event| event.paths.into_iter().next()) else {
            return self.wake();
        };
        // The path is that of a file in a watched folder, or that of the folder itself.
        for name in path.iter().rev().take(2) {
            let _ = self.0.send(Hint::Folder(name.to_owned()));
        }
    }
}

/// Which folders need another look.
pub(crate) struct Changed(Vec<Hint>);

impl Changed {
    pub fn everything() -> Changed {
        Changed(vec![Hint::Anything])
    }

    pub fn is_everything(&self) -> bool {
        self.0.contains(&Hint::Anything)
    }

    pub fn includes(&self, folder_name: &str) -> bool {
        self.0.iter().any(|hint| match hint {
            Hint::Folder(name) => name == folder_name,
            Hint::Anything => true,
        })
    }
}

impl DirWatcher {
    pub fn new() -> DirWatcher {
        let (sender, hints) = mpsc::channel();
        DirWatcher {
            watcher: None,
            watched: BTreeMap::new(),
            recheck: SLOW_RECHECK,
            waker: Waker(sender),
            hints,
        }
    }

    /// Starts to watch `folder`, unless it is watched already or is not there. Returns whether it started.
    ///
    /// Look at the folder after this call: a change between a look and the call would wake nobody.
    pub fn watch(&mut self, folder: &Utf8Path) -> bool {
        let Ok(identity) = files::identity_of(folder) else {
            return false;
        };
        let path = folder.as_std_path();
        if self.watched.insert(path.to_owned(), identity) == Some(identity) {
            return false;
        }
        if self.watcher.is_none() {
            let waker = self.waker();
            // The default mask would report our own reads.
            let config = Config::default().with_event_kinds(EventKindMask::CORE);
            self.watcher = RecommendedWatcher::new(move |event| waker.relay(event), config).ok();
        }
        let has_events = self
            .watcher
            .as_mut()
            .is_some_and(|watcher| watcher.watch(path, RecursiveMode::NonRecursive).is_ok());
        if !has_events {
            self.recheck = QUICK_RECHECK;
        }
        true
    }

    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// The longest that a change without an event goes unseen.
    pub fn recheck(&self) -> Duration {
        self.recheck
    }

    /// Sleeps until a change, for at most `limit`.
    pub fn wait(&self, limit: Duration) -> Changed {
        let first = self.hints.recv_timeout(limit.min(self.recheck));
        let mut hints = vec![first.unwrap_or(Hint::Anything)];
        for hint in self.hints.try_iter() {
            if !hints.contains(&hint) {
                hints.push(hint);
            }
        }
        Changed(hints)
    }
}

impl Drop for DirWatcher {
    // A process that exits with a live inotify watch stalls for 15 to 25 ms.
    fn drop(&mut self) {
        if let Some(watcher) = &mut self.watcher {
            let paths = std::mem::take(&mut self.watched).into_keys();
            let _ = watcher.update_paths(paths.map(PathOp::unwatch).collect());
        }
    }
}
