//! Sleeping until a state directory changes.
//!
//! Events are only hints: they can be lost, and a user can run out of inotify instances. So every wait also
//! ends after a slow re-check, which turns quick when there are no events to be had.

use std::sync::mpsc::{self, Receiver, Sender};
use std::{ffi::OsString, path::PathBuf, time::Duration};

use notify::{Config, EventKindMask, PathOp, RecommendedWatcher, RecursiveMode, Watcher};

use crate::state_dir::StateDir;

const RECHECK: Duration = Duration::from_secs(3);
/// For waits on something that makes no event, such as a lock.
pub(crate) const QUICK_RECHECK: Duration = Duration::from_millis(50);

/// The name of the folder that changed; `None` if it could be any.
type Hint = Option<OsString>;

pub(crate) struct Bell {
    watcher: Option<RecommendedWatcher>,
    watched: Vec<PathBuf>,
    recheck: Duration,
    ringer: Ringer,
    hints: Receiver<Hint>,
}

/// Ends a wait from another thread.
#[derive(Clone, Debug)]
pub(crate) struct Ringer(Sender<Hint>);

impl Ringer {
    /// Whether anyone still listens.
    pub fn ring(&self) -> bool {
        self.0.send(None).is_ok()
    }
}

/// Which folders need another look.
pub(crate) struct Rung(Vec<Hint>);

impl Rung {
    pub fn for_all() -> Rung {
        Rung(vec![None])
    }

    pub fn is_for_all(&self) -> bool {
        self.0.contains(&None)
    }

    pub fn concerns(&self, dir: &StateDir) -> bool {
        self.0
            .iter()
            .any(|hint| hint.as_ref().is_none_or(|name| name == dir.name().as_str()))
    }
}

impl Bell {
    pub fn new() -> Bell {
        let (sender, hints) = mpsc::channel();
        Bell {
            watcher: None,
            watched: Vec::new(),
            recheck: RECHECK,
            ringer: Ringer(sender),
            hints,
        }
    }

    pub fn on(dir: &StateDir) -> Bell {
        let mut bell = Bell::new();
        bell.listen_to(dir);
        bell
    }

    /// Call this before looking at `dir`: a change between the two would wake nobody.
    pub fn listen_to(&mut self, dir: &StateDir) {
        if self.watcher.is_none() {
            let sender = self.ringer.0.clone();
            let relay = move |event: notify::Result<notify::Event>| {
                // By name, because macOS reports `/tmp` as `/private/tmp`.
                let name = event
                    .ok()
                    .and_then(|event| Some(event.paths.first()?.parent()?.file_name()?.into()));
                let _ = sender.send(name);
            };
            // The default mask would report our own reads.
            let config = Config::default().with_event_kinds(EventKindMask::CORE);
            self.watcher = RecommendedWatcher::new(relay, config).ok();
        }
        let path = dir.path().as_std_path();
        match self
            .watcher
            .as_mut()
            .map(|watcher| watcher.watch(path, RecursiveMode::NonRecursive))
        {
            Some(Ok(())) => self.watched.push(path.to_owned()),
            _ => self.recheck = QUICK_RECHECK,
        }
    }

    pub fn ringer(&self) -> Ringer {
        self.ringer.clone()
    }

    /// The longest that a change without an event goes unseen.
    pub fn recheck(&self) -> Duration {
        self.recheck
    }

    /// Sleeps until a change, for at most `limit`.
    pub fn wait(&self, limit: Duration) -> Rung {
        let first = self
            .hints
            .recv_timeout(limit.min(self.recheck))
            .unwrap_or(None);
        let mut hints: Vec<Hint> = [first].into_iter().chain(self.hints.try_iter()).collect();
        hints.dedup();
        Rung(hints)
    }
}

impl Drop for Bell {
    // A process that exits with a live inotify watch stalls for 15 to 25 ms.
    fn drop(&mut self) {
        if let Some(watcher) = &mut self.watcher {
            let _ = watcher.update_paths(self.watched.drain(..).map(PathOp::unwatch).collect());
        }
    }
}
