//! A worker's life. Each file here holds one thing that a supervisor does with a [`Session`].

mod apply;
mod builder;
mod check;
mod diff;
mod launch;
mod log;
mod send;
mod status;
mod stop;
mod undo;

use std::ffi::OsString;
use std::sync::Arc;
use std::{env, fmt};

use camino::{Utf8Path, Utf8PathBuf};

pub use self::builder::SessionBuilder;
pub use self::diff::{Diff, DiffOptions, Rounds};
pub use self::log::LogEntry;
pub use self::send::{Receipt, Sent};
pub use self::status::Status;
pub use self::undo::Merged;
use crate::brief::Brief;
use crate::environment::Variables;
use crate::error::{Error, Result};
use crate::multiplexer::Multiplexer;
use crate::name::SessionName;
use crate::observer::{self, Observer};
use crate::state_dir::StateDir;

/// A handle on one worker, living or dead. All its state is on disk, so any number of handles and processes
/// can share a session, and dropping one leaves the worker running.
#[derive(Clone)]
pub struct Session {
    dir: StateDir,
    mux: Arc<dyn Multiplexer>,
    host: Host,
    notes: Vec<String>,
}

/// What the process that starts a worker lends it.
#[derive(Clone, Default)]
struct Host {
    helper: Option<Utf8PathBuf>,
    environment: Option<Variables>,
    /// For a resume, in place of the launch's.
    key_file: Option<Utf8PathBuf>,
}

impl Host {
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
        dir.open()?;
        Ok(Session::new(dir, Arc::new(mux)))
    }

    /// Every session under `root`, by name.
    pub fn list(
        root: impl AsRef<Utf8Path>,
        mux: impl Multiplexer + 'static,
    ) -> Result<Vec<Session>> {
        Session::under(
            root.as_ref(),
            &(Arc::new(mux) as Arc<dyn Multiplexer>),
            |_| true,
        )
    }

    /// Names the helper program for [`resume`](Self::resume) and [`check`](Self::check); see
    /// [`SessionBuilder::helper`].
    #[must_use]
    pub fn helper(mut self, program: impl Into<Utf8PathBuf>) -> Self {
        self.host.helper = Some(program.into());
        self
    }

    /// The environment for [`resume`](Self::resume) and [`check`](Self::check); see
    /// [`SessionBuilder::environment`].
    #[must_use]
    pub fn environment(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        self.host.set_environment(variables);
        self
    }

    /// The key file for [`resume`](Self::resume), in place of the launch's.
    #[must_use]
    pub fn key_file(mut self, path: impl Into<Utf8PathBuf>) -> Self {
        self.host.key_file = Some(path.into());
        self
    }

    /// The session's name.
    pub fn name(&self) -> &SessionName {
        self.dir.name()
    }

    /// Where its state is.
    pub fn dir(&self) -> &StateDir {
        &self.dir
    }

    /// What the launch that made this handle found worth telling, such as that pi runs untrusted.
    pub fn launch_notes(&self) -> &[String] {
        &self.notes
    }

    /// What the worker's terminal shows, or last showed.
    pub fn screen(&self) -> Result<Option<String>> {
        observer::screen(&self.observe()?.journal, &*self.mux)
    }

    pub(crate) fn under(
        root: &Utf8Path,
        mux: &Arc<dyn Multiplexer>,
        is_wanted: impl Fn(&StateDir) -> bool,
    ) -> Result<Vec<Session>> {
        let mut sessions = Vec::new();
        for dir in StateDir::all_under(root, is_wanted)? {
            // Any folder may have a `brief.md`. It is a script's session only if a terminal has its name.
            if (dir.has_history() || mux.find(dir.name())?.is_some()) && dir.open().is_ok() {
                sessions.push(Session::new(dir, mux.clone()));
            }
        }
        Ok(sessions)
    }

    fn new(dir: StateDir, mux: Arc<dyn Multiplexer>) -> Session {
        Session {
            dir,
            mux,
            host: Host::default(),
            notes: Vec::new(),
        }
    }

    pub(crate) fn observer(&self) -> Result<Observer> {
        Observer::new(&self.dir, self.mux.clone())
    }

    fn observe(&self) -> Result<Observer> {
        let mut observer = self.observer()?;
        observer.look().map(|()| observer)
    }

    fn refuse(&self, problem: impl Into<String>) -> Error {
        Error::Refused {
            name: self.name().clone(),
            problem: problem.into(),
        }
    }

    fn needs_force(&self, reason: impl Into<String>) -> Error {
        Error::NeedsForce {
            name: self.name().clone(),
            reason: reason.into(),
        }
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(&self.dir.path()).finish()
    }
}
