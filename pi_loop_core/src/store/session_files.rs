//! A session's private folder: finding it, making it, setting a run aside and deleting it.

use std::fs;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};

use super::shared_folder::{Condition, FILES_OF_A_RUN, SharedFolder};
use super::state_dir::{self, StateDir};
use super::{format1, helper_copy, read_format, retired, shared_copies, write_format};
use crate::model::error::{Error, FolderProblem, Result};
use crate::model::name::SessionName;
use crate::sys::files::{self, FolderIdentity};
use crate::sys::io_failure::Context;
use crate::sys::lock::Lock;
use crate::sys::program::LINK_FOLDER;

pub(super) const JOURNAL: &str = "journal.jsonl";
/// The folder of what belongs to the current run. Writing in it wakes no watcher.
pub(super) const RUN: &str = "run";
/// The folder of the runs that a launch replaced.
pub(super) const EARLIER: &str = "earlier";
const EARLIER_RUNS_KEPT: Duration = Duration::from_hours(30 * 24);
/// Holds the path of the shared folder. Only a session that we have launched has it.
const SHARED_PATH: &str = "shared-folder";
/// Holds the identity of the shared folder, for a session that we have not launched.
const SHARED_IDENTITY: &str = "shared-identity.json";

/// What a lock stands for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum LockKind {
    /// Held while deciding on the journal and then appending to it, and while pings are sent or collected.
    State,
    /// Held while a launch, a resume or a stop is under way.
    Launch,
    /// Held as long as the keeper lives.
    Keeper,
    /// Shared by the watchers that are waiting.
    Watchers,
    /// Shared by the hooks that wait for an agent.
    StandBy,
    /// Held while finding out whether any watcher waits.
    WatchersProbe,
    /// Held while the snapshots are read or written.
    Snapshots,
    /// Held while the death of a keeper that left no record is written down.
    Recovery,
    /// Held while the checks run.
    Checks,
    /// Held while the journal's checkpoint is written.
    Checkpoint,
}

/// The files of a session that is known to exist, in a format that we can read.
#[derive(Clone, Debug)]
pub(crate) struct SessionFiles {
    dir: StateDir,
    /// These two are in the store, except while a keeper of format 1 lives.
    private: Utf8PathBuf,
    journal: Utf8PathBuf,
}

impl SessionFiles {
    pub(super) fn new(dir: StateDir, private: Utf8PathBuf, journal: Utf8PathBuf) -> SessionFiles {
        SessionFiles {
            dir,
            private,
            journal,
        }
    }

    /// The session's files as they would be in `private`, which is its folder in the store or a draft of that.
    pub(super) fn in_folder(dir: &StateDir, private: &Utf8Path) -> SessionFiles {
        SessionFiles::new(dir.clone(), private.to_owned(), private.join(JOURNAL))
    }

    /// Finds an existing session. State of an older format is migrated first, and a session that something else
    /// has started gets its private folder now.
    pub fn open(dir: &StateDir) -> Result<SessionFiles> {
        let found = SessionFiles::in_folder(dir, dir.private_path());
        let condition = found.shared_condition()?;
        if condition == Condition::Usable && format1::is_in(dir)? {
            dir.root().require_writable()?;
            return format1::open(dir);
        }
        read_format(&found.private)?;
        if !found.was_launched_by_us() {
            // Something else started the worker, if there is one, so the shared folder is all that it has.
            found.require_usable(condition)?;
            found.follow_shared_folder()?;
        }
        Ok(found)
    }

    /// Fails if the session could not be launched there. It changes nothing.
    pub fn check_place(dir: &StateDir) -> Result<()> {
        dir.root().require_writable()?;
        if dir.private_path().as_str().contains(':') {
            return Err(Error::ColonInStore {
                path: dir.root().store().to_owned(),
            });
        }
        let planned = SessionFiles::in_folder(dir, dir.private_path());
        read_format(&planned.private)?;
        if planned.is_shared_folder_replaced() {
            return Ok(());
        }
        planned.check_can_restore()
    }

    /// Fails if the shared folder is gone and something else is in its place.
    pub fn check_can_restore(&self) -> Result<()> {
        match self.shared_condition()? {
            Condition::Missing => Ok(()),
            condition => self.require_usable(condition),
        }
    }

    /// Opens the session for a launch, making its folders if need be.
    pub fn create(dir: &StateDir) -> Result<SessionFiles> {
        SessionFiles::check_place(dir)?;
        files::make_folder(dir.path())?;
        SessionFiles::open(dir)
    }

    /// The session whose private folder this is. A helper knows no more of its session than that.
    pub fn from_private_folder(private: &Utf8Path) -> Result<SessionFiles> {
        if let Some(found) = format1::for_helper(private) {
            return found;
        }
        let mark = private.join(SHARED_PATH);
        let shared = Utf8PathBuf::from(files::read_short_text(&mark).cannot("read", &mark)?);
        let name = private.file_name().unwrap_or_default().parse()?;
        let root = shared.parent().unwrap_or(&shared);
        let dir = StateDir::inside(root, private.parent().unwrap_or(private), name);
        Ok(SessionFiles::in_folder(&dir, private))
    }

    /// The private folder of the session whose folder of links `folder` is, if it is one.
    pub fn private_folder_of_links(folder: &Utf8Path) -> Option<&Utf8Path> {
        if folder.ends_with(LINK_FOLDER) {
            folder.ancestors().nth(2)
        } else {
            None
        }
    }

    /// Whether anything was ever recorded for the session, or may have been in a format that we cannot read.
    pub fn has_history(dir: &StateDir) -> bool {
        let is_filled =
            |journal: Utf8PathBuf| journal.metadata().is_ok_and(|found| found.len() > 0);
        let is_newer =
            |folder: &Utf8Path| matches!(read_format(folder), Err(Error::NewerFormat { .. }));
        is_filled(dir.private_path().join(JOURNAL))
            || is_filled(format1::journal(dir.shared()))
            || is_newer(dir.private_path())
            || is_newer(&dir.shared().mark_folder())
    }

    pub fn dir(&self) -> &StateDir {
        &self.dir
    }

    pub fn name(&self) -> &SessionName {
        self.dir.name()
    }

    pub fn shared(&self) -> &SharedFolder {
        self.dir.shared()
    }

    pub fn private_folder(&self) -> &Utf8Path {
        &self.private
    }

    /// False while the files are still where an older format kept them.
    pub fn is_in_store(&self) -> bool {
        self.private == self.dir.private_path()
    }

    pub fn journal(&self) -> &Utf8Path {
        &self.journal
    }

    /// The folder to watch for new records.
    pub fn journal_folder(&self) -> &Utf8Path {
        self.journal.parent().unwrap_or(&self.private)
    }

    /// A private file of the current run.
    pub fn run_file(&self, name: &str) -> Utf8PathBuf {
        self.private.join(RUN).join(name)
    }

    /// The folder of the guard's links.
    pub fn links(&self) -> Utf8PathBuf {
        self.run_file(LINK_FOLDER)
    }

    /// The one folder of the store that a sandbox can write to. What comes from it is outside input.
    pub fn outbox(&self) -> Utf8PathBuf {
        self.run_file("outbox")
    }

    pub fn lock(&self, kind: LockKind) -> Utf8PathBuf {
        self.private.join(match kind {
            LockKind::State => "state.lock",
            LockKind::Launch => "launch.lock",
            LockKind::Keeper => "keeper.lock",
            LockKind::Watchers => "watchers.lock",
            LockKind::StandBy => "stand-by.lock",
            LockKind::WatchersProbe => "watchers-probe.lock",
            LockKind::Snapshots => "snapshots.lock",
            LockKind::Recovery => "recovery.lock",
            LockKind::Checks => "checks.lock",
            LockKind::Checkpoint => "checkpoint.lock",
        })
    }

    /// Whether someone holds this lock exclusively.
    pub fn is_held(&self, kind: LockKind) -> Result<bool> {
        Ok(Lock::is_held(&self.lock(kind))?)
    }

    pub fn is_watched(&self) -> Result<bool> {
        Ok(self.has_holder(LockKind::Watchers)? || self.has_holder(LockKind::StandBy)?)
    }

    /// Whether anyone has a share of this lock.
    pub fn has_holder(&self, kind: LockKind) -> Result<bool> {
        Ok(Lock::has_any_holder(
            &self.lock(kind),
            &self.lock(LockKind::WatchersProbe),
        )?)
    }

    /// Whether a keeper lives, or a launch, a resume or a stop is under way.
    pub fn is_in_use(&self) -> Result<bool> {
        // In this order, because a launcher lets go only after its keeper has taken hold.
        Ok(self.is_held(LockKind::Launch)? || self.is_held(LockKind::Keeper)?)
    }

    pub(super) fn shared_condition(&self) -> Result<Condition> {
        let condition = self.shared().inspect(self.dir.private_path())?;
        let is_replaced = condition == Condition::Usable
            && !self.shared().is_marked()
            && self.was_launched_by_us()
            && shared_copies::has_other_brief(self)
            && !self.is_held(LockKind::Keeper)?;
        Ok(if is_replaced {
            Condition::Replaced
        } else {
            condition
        })
    }

    /// Whether something else has begun a session of its own in the place of our shared folder.
    pub fn is_shared_folder_replaced(&self) -> bool {
        self.shared_condition()
            .is_ok_and(|condition| condition == Condition::Replaced)
    }

    /// Whether the shared folder is there and is this session's. After a reboot it may be anyone's.
    pub fn has_shared_folder(&self) -> bool {
        self.shared_condition()
            .is_ok_and(|condition| condition == Condition::Usable)
    }

    pub(super) fn require_usable(&self, condition: Condition) -> Result<()> {
        let name = self.name().clone();
        let path = self.shared().path().to_owned();
        match condition {
            Condition::Usable => read_format(&self.shared().mark_folder()).map(drop),
            Condition::Missing => Err(Error::UnknownSession { name, path }),
            Condition::Unusable(problem) => Err(Error::StateDir { path, problem }),
            Condition::Replaced => Err(Error::StateDir {
                path,
                problem: FolderProblem::OtherSession,
            }),
            Condition::Claimed(private) => {
                let store = state_dir::store_of(&private).to_owned();
                Err(Error::OtherStore { name, store })
            }
        }
    }

    /// Such a session outlasts its shared folder, and any other ends with it. Unlike the journal's
    /// `Capability::Keeper`, this is known even if the journal cannot be read.
    pub fn was_launched_by_us(&self) -> bool {
        files::exists(&self.private.join(SHARED_PATH))
    }

    /// Gives a session that we have not launched its private folder. Such a session ends when its shared folder
    /// is deleted, so what was recorded for an earlier folder at that path is dropped.
    fn follow_shared_folder(&self) -> Result<()> {
        let shared = self.shared().path();
        let identity = files::identity_of(shared).cannot("inspect", shared)?;
        let known = || {
            files::load_json::<FolderIdentity>(&self.private.join(SHARED_IDENTITY))
                .ok()
                .flatten()
        };
        if known() == Some(identity) {
            return Ok(());
        }
        self.dir.root().require_writable()?;
        let _lock = Lock::folder(shared)?;
        if known().is_some_and(|known| known != identity) && !self.was_launched_by_us() {
            self.remove_private_folder()?;
        }
        self.make_private_folder()?;
        Ok(files::save_json(
            &self.private.join(SHARED_IDENTITY),
            &identity,
        )?)
    }

    pub(super) fn make_private_folder(&self) -> Result<()> {
        let run = self.private.join(RUN);
        // A purge beside us may remove the empty folder above ours between two steps of the first try.
        files::make_folder(&run).or_else(|_| files::make_folder(&run))?;
        write_format(&self.private)
    }

    /// Marks the session as one that we launched, which outlasts its shared folder.
    pub(super) fn mark_launched(&self) -> Result<()> {
        let shared = self.shared().path().as_str();
        Ok(files::replace(
            &self.private.join(SHARED_PATH),
            shared.as_bytes(),
        )?)
    }

    /// The first folder for a replaced run that is not in use.
    pub(super) fn free_earlier_folder(&self) -> Utf8PathBuf {
        let folder = |number: u32| self.private.join(EARLIER).join(number.to_string());
        folder(
            (1..)
                .find(|&number| !folder(number).exists())
                .unwrap_or_default(),
        )
    }

    /// Moves the files of the last run out of the way. Returns where they went, if
    /// there were any. The caller holds the launch lock and the state lock.
    pub fn begin_run(&self) -> Result<Option<Utf8PathBuf>> {
        self.mark_launched()?;
        self.shared().claim(self.dir.private_path())?;
        let shared_files = FILES_OF_A_RUN.map(|name| self.shared().path().join(name));
        let was_used = SessionFiles::has_history(&self.dir)
            || shared_files.iter().any(|file| files::exists(file));
        if !was_used {
            self.make_private_folder()?;
            return Ok(None);
        }
        self.drop_old_runs()?;
        let aside = self.set_run_aside()?;
        for file in shared_files {
            files::move_all(&file, &aside.join(file.file_name().unwrap_or_default()))?;
        }
        Ok(Some(aside))
    }

    /// Deletes the replaced runs that are older than [`EARLIER_RUNS_KEPT`].
    pub fn drop_old_runs(&self) -> Result<()> {
        for run in files::entries_of(&self.private.join(EARLIER)) {
            let age = run
                .metadata()
                .and_then(|found| found.modified())
                .ok()
                .and_then(|time| time.elapsed().ok());
            if age.is_some_and(|age| age > EARLIER_RUNS_KEPT) {
                files::remove(run.path())?;
            }
        }
        Ok(())
    }

    /// Sets our run aside for the session that has replaced its shared folder. The caller holds the state lock.
    pub fn give_up_name(&self) -> Result<()> {
        self.set_run_aside()?;
        files::remove(&self.private.join(SHARED_IDENTITY))?;
        Ok(files::remove(&self.private.join(SHARED_PATH))?)
    }

    fn set_run_aside(&self) -> Result<Utf8PathBuf> {
        let aside = self.free_earlier_folder();
        files::make_folder(&aside)?;
        files::remove(&self.links())?;
        files::remove(&helper_copy::path(self))?;
        // The journal goes last, because settings without a journal look like damage.
        files::move_all(&self.private.join(RUN), &aside.join(RUN))?;
        files::move_all(&self.journal, &aside.join(JOURNAL))?;
        self.make_private_folder()?;
        Ok(aside)
    }

    /// Deletes the private folder, and what we wrote in the shared one. The files of a session that we have not
    /// launched stay, as does any other file, and the shared folder with them.
    pub fn purge(&self) -> Result<()> {
        if self.has_shared_folder() {
            if self.was_launched_by_us() && self.shared().is_marked() {
                self.shared().remove_session_files()?;
            }
            self.shared().release()?;
        }
        self.remove_private_folder()?;
        helper_copy::remove_unused(self);
        Ok(())
    }

    fn remove_private_folder(&self) -> Result<()> {
        // It is renamed first, so that other processes see all of it or none, and cannot add a lock file.
        let doomed = self
            .private
            .with_file_name(format!(".purged-{:x}", fastrand::u64(..)));
        files::move_all(&self.private, &doomed)?;
        retired::remove(&self.dir);
        files::remove(&doomed)?;
        if let Some(folder_of_root) = self.private.parent() {
            let _ = fs::remove_dir(folder_of_root);
        }
        Ok(())
    }

    /// The error for a private file that cannot be used.
    pub fn damaged(&self, path: &Utf8Path, source: std::io::Error) -> Error {
        Error::Damaged {
            name: self.name().clone(),
            path: path.to_owned(),
            source,
        }
    }

    /// Reads a JSON file of the current run, if it is there.
    pub fn load_json<T: serde::de::DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        files::load_json(&self.run_file(name))
            .map_err(|failure| self.damaged(&failure.path, failure.source))
    }
}
