//! Whose a session is, and whose its name was before.

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use super::session_files::{LockKind, SessionFiles};
use super::settings::Settings;
use crate::model::caller::Caller;
use crate::model::error::{Error, Result};
use crate::sys::files;
use crate::sys::lock::Lock;

const FILE: &str = "owner.json";
/// How many earlier owners of a name are remembered.
const MOST_DISPLACED: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Owner {
    /// The folder that the session was launched for.
    pub repo: Utf8PathBuf,
    pub supervisor: Caller,
    /// The worktree with unapplied work that was left when the name was taken from this owner.
    pub left_worktree: Option<Utf8PathBuf>,
    /// The owners from whom the name was taken, the latest first.
    displaced: Vec<Owner>,
}

impl Owner {
    pub fn new(repo: Utf8PathBuf, supervisor: Caller) -> Owner {
        Owner {
            repo,
            supervisor,
            left_worktree: None,
            displaced: Vec::new(),
        }
    }

    /// Returns `None` for a session that a script has started, which is anyone's.
    pub fn of(files: &SessionFiles) -> Option<Owner> {
        let saved = files.load_json(FILE).ok().flatten();
        // Format 1 knew only the repo.
        saved.or_else(|| {
            let repo = Settings::find(files).ok()??.repo;
            Some(Owner::new(repo.clone(), Caller::in_folder(repo)))
        })
    }

    /// The caller holds the state lock.
    pub fn save(&self, files: &SessionFiles) -> Result<()> {
        Ok(files::save_json(&files.run_file(FILE), self)?)
    }

    pub fn update(files: &SessionFiles, change: impl FnOnce(&mut Caller)) -> Result<()> {
        let _lock = Lock::exclusive(&files.lock(LockKind::State))?;
        if let Some(before) = Owner::of(files) {
            let mut owner = before.clone();
            change(&mut owner.supervisor);
            if owner != before {
                owner.save(files)?;
            }
        }
        Ok(())
    }

    pub fn is(&self, caller: &Caller) -> bool {
        if caller.is_agent() {
            return self.supervisor.is_same_agent(caller);
        }
        self.shares_place_with(caller)
    }

    /// Unlike [`Owner::is`], this tells a person from the agent that works beside them.
    pub fn is_exactly(&self, caller: &Caller) -> bool {
        self.supervisor.is_same_agent(caller) || !(self.supervisor.is_agent() || caller.is_agent())
    }

    fn shares_place_with(&self, caller: &Caller) -> bool {
        caller.place() == self.supervisor.place() || caller.works_in(&self.repo)
    }

    pub fn has_same_repo(&self, other: &Owner) -> bool {
        Caller::in_folder(&self.repo).works_in(&other.repo)
    }

    /// Notes that the name was `before`'s.
    pub fn succeed(&mut self, mut before: Owner) {
        let earlier = std::mem::take(&mut before.displaced);
        let others = [before]
            .into_iter()
            .chain(earlier)
            .filter(|other| !self.has_same_repo(other) || !self.is_exactly(&other.supervisor));
        self.displaced = others.take(MOST_DISPLACED).collect();
    }

    /// Fails if `caller` means a session that had this name before.
    pub fn require_not_displaced(files: &SessionFiles, caller: Option<&Caller>) -> Result<()> {
        let Some((caller, owner)) = caller.and_then(|caller| Some((caller, Owner::of(files)?)))
        else {
            return Ok(());
        };
        let was_the_callers = |before: &&Owner| {
            before.supervisor.is_same_agent(caller)
                || (before.shares_place_with(caller) && !owner.shares_place_with(caller))
        };
        match owner.displaced.iter().find(was_the_callers) {
            Some(before) if !owner.is(caller) => Err(Error::TakenOver {
                name: files.name().clone(),
                old_repo: before.repo.clone(),
                new_repo: owner.repo.clone(),
                left_worktree: before.left_worktree.clone().filter(|path| path.exists()),
            }),
            _ => Ok(()),
        }
    }
}
