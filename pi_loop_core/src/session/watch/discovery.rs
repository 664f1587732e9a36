//! Finding the sessions for a watcher that has named none.

use std::sync::Arc;

use super::watched::{Manner, Watched};
use crate::model::caller::Caller;
use crate::model::error::{Error, Result};
use crate::session::Session;
use crate::store::retired;
use crate::store::state_dir::{StateDir, StateRoot};
use crate::terminal::Multiplexer;

pub(super) struct Discovery {
    pub root: StateRoot,
    pub mux: Arc<dyn Multiplexer>,
    pub whose: Whose,
}

/// Whose sessions are wanted.
pub(super) enum Whose {
    Everyones,
    Callers(Caller),
    /// Not even those of a person who works beside this agent.
    Agents(Caller),
}

/// How far to trust the list of retired sessions.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Search {
    /// This costs nothing for a retired session, and misses one that a script has pinged or launched since.
    Quick,
    Thorough,
}

impl Discovery {
    /// Opens each wanted session that lives or has news, but for those that are watched already.
    pub fn find(
        &self,
        watched: &[Watched],
        search: Search,
        manner: Manner,
        skip_unread: bool,
    ) -> Result<Vec<Watched>> {
        let trusted = match search {
            Search::Quick => retired::Entries::All,
            Search::Thorough => retired::Entries::Untouched,
        };
        let mut candidates = self
            .root
            .candidates_but(&retired::names(&self.root, trusted))?;
        // What an agent has launched is in the store, and the rest would take a question to the multiplexer.
        let may_be_wanted =
            |dir: &StateDir| !matches!(self.whose, Whose::Agents(_)) || dir.private_path().exists();
        candidates.retain(|dir| {
            may_be_wanted(dir) && !watched.iter().any(|watched| watched.dir() == dir)
        });
        let mut found = Vec::new();
        let mut unreadable = None;
        for session in Session::among(candidates, self.mux.clone())?
            .iter()
            .filter(|session| self.wants(session))
        {
            let opened = session.retire_if_over().and_then(|is_over| {
                (!is_over)
                    .then(|| Watched::open(session, manner, skip_unread))
                    .transpose()
            });
            match opened {
                Ok(opened) => found.extend(opened),
                // One session's trouble must not end the wait for the others.
                Err(_) if manner == Manner::StandingBy => {}
                Err(error @ (Error::Damaged { .. } | Error::NewerFormat { .. })) => {
                    unreadable = Some(error)
                }
                // It was purged just now.
                Err(Error::UnknownSession { .. } | Error::Deleted { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        match unreadable {
            Some(error) if watched.is_empty() && found.is_empty() => Err(error),
            _ => Ok(found),
        }
    }

    pub fn wants(&self, session: &Session) -> bool {
        match &self.whose {
            Whose::Everyones => true,
            Whose::Callers(caller) => session.belongs_to(caller),
            Whose::Agents(agent) => session.answers_to(agent),
        }
    }

    /// The wanted session that was retired last. It stands for all when none lives.
    pub fn last_retired(&self) -> Result<Watched> {
        let sessions = retired::latest_first(&self.root)
            .into_iter()
            .map(|dir| Session::new(dir, self.mux.clone()));
        for session in sessions.filter(|session| self.wants(session)) {
            match Watched::open(&session, Manner::Watching, false) {
                Err(Error::UnknownSession { .. } | Error::Deleted { .. }) => {}
                opened => return opened,
            }
        }
        Err(Error::NoSessions {
            root: self.root.path().to_owned(),
        })
    }
}
