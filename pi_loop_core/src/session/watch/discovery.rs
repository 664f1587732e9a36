//! Finding the sessions for a watcher that has named none.

use std::sync::Arc;

use super::watched::Watched;
use crate::model::caller::Caller;
use crate::model::error::{Error, Result};
use crate::session::Session;
use crate::store::retired;
use crate::store::state_dir::{StateDir, StateRoot};
use crate::terminal::Multiplexer;

pub(super) struct Discovery {
    pub root: StateRoot,
    pub mux: Arc<dyn Multiplexer>,
    /// Only this one's sessions are wanted.
    pub caller: Option<Caller>,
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
        skip_unread: bool,
    ) -> Result<Vec<Watched>> {
        let retired = retired::names(&self.root);
        let is_retired = |dir: &StateDir| {
            retired.contains(dir.name()) && (search == Search::Quick || retired::still_holds(dir))
        };
        let is_new = |dir: &StateDir| {
            !is_retired(dir) && !watched.iter().any(|watched| watched.dir() == dir)
        };
        let mut found = Vec::new();
        let mut unreadable = None;
        for session in Session::list_where(&self.root, &self.mux, is_new)?
            .iter()
            .filter(|session| self.wants(session))
        {
            let opened = session.retire_if_over().and_then(|is_over| {
                (!is_over)
                    .then(|| Watched::open(session, skip_unread))
                    .transpose()
            });
            match opened {
                Ok(opened) => found.extend(opened),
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
        self.caller
            .as_ref()
            .is_none_or(|caller| session.belongs_to(caller))
    }

    /// The wanted session that was retired last. It stands for all when none lives.
    pub fn last_retired(&self) -> Result<Watched> {
        let names = retired::names(&self.root).into_iter();
        let mut dirs: Vec<StateDir> = names
            .map(|name| StateDir::new(self.root.clone(), name))
            .collect();
        dirs.sort_by_cached_key(retired::since);
        let sessions = dirs
            .into_iter()
            .rev()
            .map(|dir| Session::new(dir, self.mux.clone()));
        for session in sessions.filter(|session| self.wants(session)) {
            match Watched::open(&session, false) {
                Err(Error::UnknownSession { .. } | Error::Deleted { .. }) => {}
                opened => return opened,
            }
        }
        Err(Error::NoSessions {
            root: self.root.path().to_owned(),
        })
    }
}
