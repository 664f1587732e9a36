//! The folder that a supervisor and a worker share, with the five files of the shell scripts.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use camino::{Utf8Path, Utf8PathBuf};

use super::format1;
use crate::model::error::{FolderProblem, Result};
use crate::sys::files;
use crate::sys::io_failure::Context;

pub(super) const BRIEF: &str = "brief.md";
pub(super) const SUMMARY: &str = "summary.md";
pub(super) const CLAUDE_TARGET: &str = "claude-target";
pub(super) const PING: &str = "PING";
const PING_LOG: &str = "ping.log";
/// What belongs to one run. `claude-target` outlasts a relaunch.
pub(super) const FILES_OF_A_RUN: [&str; 4] = [PING, PING_LOG, SUMMARY, BRIEF];

/// Where we mark a folder that we launched in. It has the format, so that an older pi-loop keeps out, and the
/// path of the private folder, so that a command which was given another store can say so.
pub(super) const MARK_FOLDER: &str = ".pi-loop";
const OWNER_MARK: &str = "private-folder";

/// A folder with one of these is a session's. `summary.md` is not among them, because many folders have one.
const SIGNS_OF_A_SESSION: [&str; 5] = [MARK_FOLDER, BRIEF, PING, PING_LOG, CLAUDE_TARGET];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SharedFolder {
    path: Utf8PathBuf,
}

/// What is at the path of a shared folder.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Condition {
    Missing,
    /// It is this user's, and is a session's or is empty.
    Usable,
    Unusable(FolderProblem),
    /// Since our session's folder was deleted, something else has put a brief of its own there.
    Replaced,
    /// It belongs to the session with this private folder, in another store.
    Claimed(Utf8PathBuf),
}

impl SharedFolder {
    pub(super) fn new(path: Utf8PathBuf) -> SharedFolder {
        SharedFolder { path }
    }

    pub fn path(&self) -> &Utf8Path {
        &self.path
    }

    pub fn brief(&self) -> Utf8PathBuf {
        self.path.join(BRIEF)
    }

    pub fn summary(&self) -> Utf8PathBuf {
        self.path.join(SUMMARY)
    }

    pub fn ping(&self) -> Utf8PathBuf {
        self.path.join(PING)
    }

    pub fn ping_log(&self) -> Utf8PathBuf {
        self.path.join(PING_LOG)
    }

    pub fn claude_target(&self) -> Utf8PathBuf {
        self.path.join(CLAUDE_TARGET)
    }

    pub(super) fn mark_folder(&self) -> Utf8PathBuf {
        self.path.join(MARK_FOLDER)
    }

    /// Looks at the folder for the session whose private folder is `private`.
    pub(super) fn inspect(&self, private: &Utf8Path) -> Result<Condition> {
        let Some(found) =
            files::optional(self.path.symlink_metadata()).cannot("inspect", &self.path)?
        else {
            return Ok(Condition::Missing);
        };
        let condition = if found.is_symlink() {
            Condition::Unusable(FolderProblem::Symlink)
        } else if !found.is_dir() {
            Condition::Unusable(FolderProblem::NotAFolder)
        } else if found.uid() != rustix::process::geteuid().as_raw() {
            Condition::Unusable(FolderProblem::OtherUser)
        } else if self.holds_only_other_files() {
            Condition::Unusable(FolderProblem::OtherFiles)
        } else {
            self.other_owner(private)
                .map_or(Condition::Usable, Condition::Claimed)
        };
        Ok(condition)
    }

    fn holds_only_other_files(&self) -> bool {
        let has_sign = || {
            SIGNS_OF_A_SESSION
                .iter()
                .any(|file| files::exists(&self.path.join(file)))
        };
        let has_files = || {
            self.path
                .read_dir()
                .is_ok_and(|mut entries| entries.next().is_some())
        };
        // The signs are looked for again, because a launch beside us may have made its first file just now.
        !has_sign() && has_files() && !has_sign()
    }

    /// The private folder that the mark names, if that still exists and is not `private`.
    fn other_owner(&self, private: &Utf8Path) -> Option<Utf8PathBuf> {
        let owner = files::read_short_text(&self.mark_folder().join(OWNER_MARK)).ok()?;
        let owner = Utf8PathBuf::from(owner);
        let is_other =
            owner != private && owner.is_dir() && files::resolve(&owner) != files::resolve(private);
        is_other.then_some(owner)
    }

    pub(super) fn is_marked(&self) -> bool {
        self.mark_folder().join(super::FORMAT_MARK).is_symlink()
    }

    /// Makes the folder if need be, closes it to other users, and marks it as that of the session in `private`.
    pub(super) fn claim(&self, private: &Utf8Path) -> Result<()> {
        if !self
            .mark_folder()
            .symlink_metadata()
            .is_ok_and(|found| found.is_dir())
        {
            files::remove(&self.mark_folder())?;
        }
        files::make_folder(&self.mark_folder())?;
        // Setting the mode is a file event, which would wake a keeper that is trying this again and again.
        if self.path.metadata().cannot("protect", &self.path)?.mode() & 0o777 != 0o700 {
            fs::set_permissions(&self.path, Permissions::from_mode(0o700))
                .cannot("protect", &self.path)?;
        }
        super::write_format(&self.mark_folder())?;
        files::remove(&format1::journal(self))?;
        files::replace(
            &self.mark_folder().join(OWNER_MARK),
            private.as_str().as_bytes(),
        )?;
        Ok(())
    }

    /// Deletes the five files. Any other file stays.
    pub(super) fn remove_session_files(&self) -> Result<()> {
        for name in FILES_OF_A_RUN.into_iter().chain([CLAUDE_TARGET]) {
            let path = self.path.join(name);
            for file in [files::draft_of(&path), path] {
                files::optional(fs::remove_file(&file)).cannot("remove", &file)?;
            }
        }
        Ok(())
    }

    /// Deletes our mark, and the folder too if nothing else is in it.
    pub(super) fn release(&self) -> Result<()> {
        files::remove(&format1::journal(self))?;
        files::remove(&self.mark_folder())?;
        let _ = fs::remove_dir(&self.path);
        Ok(())
    }
}
