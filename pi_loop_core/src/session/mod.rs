//! A worker's life. Each file here holds one thing that a supervisor does with a [`Session`].

mod builder;
mod launch;
mod log;
mod review;
mod send;
mod status;
mod stop;

use std::ffi::OsString;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

use camino::{Utf8Path, Utf8PathBuf};

pub use self::builder::SessionBuilder;
pub use self::log::LogEntry;
pub use self::review::{Diff, DiffOptions, Merged, Rounds};
pub use self::send::{Receipt, Sent};
pub use self::status::Status;
use crate::brief::Brief;
use crate::environment::Variables;
use crate::error::{Error, Result};
use crate::journal::{Journal, Record};
use crate::multiplexer::Multiplexer;
use crate::name::SessionName;
use crate::observer::Observer;
use crate::report::Report;
use crate::secrets::Secrets;
use crate::state_dir::StateDir;
use crate::text;
use crate::watch::Watcher;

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
}

impl Host {
    fn environment(&self) -> Variables {
        self.environment.clone().unwrap_or_else(|| env::vars_os().collect())
    }

    fn set_environment(
        &mut self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) {
        self.environment =
            Some(variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect());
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
    pub fn list(root: impl AsRef<Utf8Path>, mux: impl Multiplexer + 'static) -> Result<Vec<Session>> {
        Session::under(root.as_ref(), &(Arc::new(mux) as Arc<dyn Multiplexer>), |_| true)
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

    /// Blocks until there is something to tell, and marks it read. [`Watcher`] has more choices.
    pub fn watch(&self) -> Result<Report> {
        Watcher::new([self.clone()]).wait()?.mark_read()?.pop().ok_or(Error::Cancelled)
    }

    /// What the worker's terminal shows, or last showed.
    pub fn screen(&self) -> Result<Option<String>> {
        self.screen_of(&self.observe()?.journal)
    }

    pub(crate) fn screen_of(&self, journal: &Journal) -> Result<Option<String>> {
        let life = &journal.state().life;
        if let Some((id, _)) = life.death {
            return Ok(if let Record::Exited(death) = journal.entry(id)?.record {
                death.screen
            } else {
                None
            });
        }
        let capture = || life.terminal.as_ref().map_or(Ok(None), |terminal| self.mux.capture(terminal));
        let mut screen = capture()?;
        // pi tells of a dialog before it has drawn it.
        let title = life.dialog.as_deref().and_then(|title| title.lines().next()).unwrap_or_default();
        let start = Instant::now();
        while screen.as_ref().is_some_and(|screen| !screen.contains(title)) && start.elapsed().as_secs() < 2 {
            thread::sleep(Duration::from_millis(20));
            screen = capture()?;
        }
        let secrets = Secrets::load(&self.dir)?;
        Ok(screen.map(|screen| text::tidy_screen(&secrets.mask(&screen))))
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

    pub(crate) fn mux(&self) -> &dyn Multiplexer {
        &*self.mux
    }

    fn new(dir: StateDir, mux: Arc<dyn Multiplexer>) -> Session {
        Session { dir, mux, host: Host::default(), notes: Vec::new() }
    }

    fn observe(&self) -> Result<Observer> {
        let mut observer = Observer::new(self)?;
        observer.look().map(|()| observer)
    }

    fn refuse(&self, problem: impl Into<String>) -> Error {
        Error::Refused { name: self.name().clone(), problem: problem.into() }
    }

    fn needs_force(&self, reason: impl Into<String>) -> Error {
        Error::NeedsForce { name: self.name().clone(), reason: reason.into() }
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(&self.dir.path()).finish()
    }
}
