//! What a supervisor does with a [`Session`]. Most files here hold one verb.

pub(crate) mod apply;
pub(crate) mod builder;
mod check;
pub(crate) mod diff;
mod launch;
mod log;
mod observer;
mod own_worktree;
mod ownership;
mod report;
mod resume;
mod sandboxing;
mod send;
mod snapshots;
mod stage;
mod start;
mod status;
mod stop;
pub(crate) mod tidy;
pub(crate) mod undo;
mod vacate;
pub(crate) mod watch;
mod ways_back;

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use camino::Utf8PathBuf;

use self::builder::SessionBuilder;
use self::observer::Observer;
use crate::model::brief::Brief;
use crate::model::caller::Caller;
use crate::model::error::{Error, Result};
use crate::model::name::SessionName;
use crate::model::sandbox::Lifts;
use crate::model::start::LaunchNote;
use crate::model::terms::Budget;
use crate::model::variables::Variables;
use crate::state::capability::Capability;
use crate::store::journal::Journal;
use crate::store::retired;
use crate::store::session_files::{LockKind, SessionFiles};
use crate::store::settings::Settings;
use crate::store::state_dir::{StateDir, StateRoot};
use crate::sys::lock::Lock;
use crate::terminal::Multiplexer;

/// A handle on one worker, living or dead. All its state is on disk, so any number of handles and processes can
/// share a session, and dropping one leaves the worker running.
#[derive(Clone)]
pub struct Session {
    dir: StateDir,
    mux: Arc<dyn Multiplexer>,
    launcher: Launcher,
    caller: Option<Caller>,
    notes: Vec<LaunchNote>,
    /// See [`Session::expect_watcher`].
    watchers_share: Option<Arc<Lock>>,
}

/// What the process that starts a worker, or runs its checks, lends to that.
#[derive(Clone, Default)]
struct Launcher {
    helper: Option<Utf8PathBuf>,
    /// This stands in for the process's own environment.
    environment: Option<Variables>,
    /// A resume uses this in place of the launch's key file.
    key_file: Option<Utf8PathBuf>,
    /// These are added to what the sandbox lets through.
    lifts: Lifts,
    /// A resume uses these in place of the launch's.
    model: Option<String>,
    stronger_model: Option<String>,
    budget: Budget,
    retry: Option<Duration>,
}

impl Launcher {
    fn environment(&self) -> Variables {
        self.environment
            .clone()
            .unwrap_or_else(|| env::vars_os().collect())
    }

    fn set_environment(
        &mut self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) {
        self.environment = Some(
            variables
                .into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        );
    }
}

impl Session {
    /// Prepares the launch of a worker called `name` on `brief`.
    pub fn builder(name: SessionName, brief: Brief) -> SessionBuilder {
        SessionBuilder::new(name, brief)
    }

    /// The session whose state is in `dir`, whoever launched it: this crate or a shell script.
    pub fn open(dir: StateDir, mux: impl Multiplexer + 'static) -> Result<Session> {
        SessionFiles::open(&dir)?;
        Ok(Session::new(dir, Arc::new(mux)))
    }

    /// Every session under `root`, by name. That includes those which are damaged or in a newer format, and
    /// which say so when they are used.
    pub fn list(
        root: impl Into<StateRoot>,
        mux: impl Multiplexer + 'static,
    ) -> Result<Vec<Session>> {
        Session::among(root.into().candidates()?, Arc::new(mux))
    }

    /// Like [`list`](Self::list), without the sessions that have ended, were reported and have no worktree. It is much
    /// quicker where there are many of those, and also returns their number.
    pub fn list_current(
        root: impl Into<StateRoot>,
        mux: impl Multiplexer + 'static,
    ) -> Result<(Vec<Session>, usize)> {
        let root = root.into();
        let done_with = retired::names(&root, retired::Entries::DoneWith);
        let sessions = Session::among(root.candidates_but(&done_with)?, Arc::new(mux))?;
        Ok((sessions, done_with.len()))
    }

    /// Names the helper program for [`resume`](Self::resume) and [`check`](Self::check); see
    /// [`SessionBuilder::helper`].
    #[must_use]
    pub fn helper(mut self, program: impl Into<Utf8PathBuf>) -> Self {
        self.launcher.helper = Some(program.into());
        self
    }

    /// The environment for [`resume`](Self::resume) and [`check`](Self::check); see
    /// [`SessionBuilder::environment`].
    #[must_use]
    pub fn environment(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        self.launcher.set_environment(variables);
        self
    }

    /// The key file for [`resume`](Self::resume), in place of the launch's.
    #[must_use]
    pub fn key_file(mut self, path: impl Into<Utf8PathBuf>) -> Self {
        self.launcher.key_file = Some(path.into());
        self
    }

    /// From the next [`resume`](Self::resume) on, lets the worker and its checks write to this path too.
    #[must_use]
    pub fn allow_write(mut self, path: impl Into<Utf8PathBuf>) -> Self {
        self.launcher.lifts.write.push(path.into());
        self
    }

    /// From the next [`resume`](Self::resume) on, lets the worker and its checks see this hidden path.
    #[must_use]
    pub fn allow_read(mut self, path: impl Into<Utf8PathBuf>) -> Self {
        self.launcher.lifts.read.push(path.into());
        self
    }

    /// Counts as a watcher for as long as this handle or a clone of it lives. A [`StandBy`](crate::StandBy) then
    /// leaves alone a report that comes between an instruction and your watch.
    pub fn expect_watcher(mut self) -> Result<Self> {
        self.watchers_share = Some(Arc::new(Lock::shared(
            &self.files()?.lock(LockKind::Watchers),
        )?));
        Ok(self)
    }

    /// The session's name.
    pub fn name(&self) -> &SessionName {
        self.dir.name()
    }

    /// Where its state is.
    pub fn dir(&self) -> &StateDir {
        &self.dir
    }

    /// What the launch that made this handle found worth telling, such as that the worker runs untrusted.
    pub fn launch_notes(&self) -> &[LaunchNote] {
        &self.notes
    }

    fn new(dir: StateDir, mux: Arc<dyn Multiplexer>) -> Session {
        Session {
            dir,
            mux,
            launcher: Launcher::default(),
            caller: None,
            notes: Vec::new(),
            watchers_share: None,
        }
    }

    /// Those of `candidates` that are sessions.
    fn among(candidates: Vec<StateDir>, mux: Arc<dyn Multiplexer>) -> Result<Vec<Session>> {
        let mut sessions = Vec::new();
        for dir in candidates {
            // Any folder may have a `brief.md`. It is a script's session only if a terminal has its name.
            let is_a_scripts = || -> Result<bool> {
                Ok(dir.shared().brief().exists()
                    && !dir.is_read_only()
                    && mux.find(dir.name())?.is_some())
            };
            if !SessionFiles::has_history(&dir) && !is_a_scripts()? {
                continue;
            }
            let is_not_ours = matches!(
                SessionFiles::open(&dir),
                Err(Error::UnknownSession { .. }
                    | Error::StateDir { .. }
                    | Error::OtherStore { .. })
            );
            if !is_not_ours {
                sessions.push(Session::new(dir, mux.clone()));
            }
        }
        Ok(sessions)
    }

    /// Opens the journal as it is.
    fn observer(&self) -> Result<Observer> {
        Observer::new(&self.files()?, self.mux.clone())
    }

    /// Opens the journal, and brings it up to date with what no keeper could write down.
    fn observe(&self) -> Result<Observer> {
        let mut observer = self.observer()?;
        observer.look()?;
        Ok(observer)
    }

    /// Like [`Session::observe`], for a verb that only reads. It also works where the store is read-only.
    fn peek(&self) -> Result<Observer> {
        let mut observer = Observer::new(&self.files_to_read()?, self.mux.clone())?;
        observer.is_read_only = self.dir.is_read_only();
        observer.look()?;
        Ok(observer)
    }

    /// The settings, for a verb that works only on a session that we launched.
    fn settings(&self, journal: &Journal) -> Result<Settings> {
        if journal.state().has(Capability::Keeper) {
            return Settings::load(journal.files());
        }
        // A script may have launched a worker where we once did, and the work of ours can still be reviewed.
        Settings::find(journal.files())?.ok_or_else(|| Error::Foreign {
            name: self.name().clone(),
        })
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(&self.dir.path()).finish()
    }
}
