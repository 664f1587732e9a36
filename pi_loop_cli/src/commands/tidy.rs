//! `stop` and `gc`.

use pi_loop_core::{Caller, Error, Force, KeptFor, Session, WorkerState};

use crate::args::Stop;
use crate::config::Config;
use crate::exit::{self, Result};
use crate::output::{self, quoted};
use crate::text::printable;

/// One session that fails does not keep the others running.
pub fn stop(config: &Config, args: Stop) -> Result<u8> {
    let mut sessions: Vec<Result<Session>> = args
        .sessions
        .into_iter()
        .map(|name| config.open(name))
        .collect();
    if args.all {
        let caller = Caller::current();
        let is_wanted = |session: &Session| {
            // A script's session is anyone's, and so nobody's own.
            let status = session.status().ok().filter(|status| status.repo.is_some());
            session.belongs_to(&caller)
                && status.is_some_and(|status| args.purge || status.state != WorkerState::Exited)
        };
        let own = Session::list(config.root(), config.tmux())?
            .into_iter()
            .filter(is_wanted);
        sessions.extend(own.map(|session| Ok(session.for_caller(caller.clone()))));
        if sessions.is_empty() {
            output::line("you have no worker to stop")?;
        }
    }
    let mut exit_code = 0;
    for session in sessions {
        let ended = session.and_then(|session| {
            if args.purge {
                session.purge(args.force)?
            } else {
                session.stop()?
            };
            Ok(output::line(&format!(
                "{} {}",
                session.name(),
                if args.purge { "purged" } else { "stopped" }
            ))?)
        });
        if let Err(failure) = ended {
            failure.report();
            exit_code = exit::FAILED;
        }
    }
    Ok(exit_code)
}

pub fn gc(config: &Config, dry_run: bool) -> Result<u8> {
    let mut lines = 0;
    let mut say = |line: String| {
        lines += 1;
        output::line(&printable(&line))
    };
    for session in Session::list(config.root(), config.tmux())? {
        let name = session.name();
        let tidied = session.kept_for().and_then(|kept| {
            match kept {
                _ if dry_run => {}
                Some(_) => session.drop_old_runs()?,
                None => session.purge(Force::No)?,
            }
            Ok(kept)
        });
        match tidied {
            Ok(None) if dry_run => say(format!("{name} would be removed"))?,
            Ok(None) => say(format!("{name} removed"))?,
            Ok(Some(KeptFor::Life | KeptFor::Script)) => {}
            Ok(Some(reason)) => say(format!("{name} kept: {reason}"))?,
            Err(error @ Error::ReadOnlyStore { .. }) => return Err(error.into()),
            Err(error) => say(format!("{name} kept: {error}"))?,
        }
    }
    for orphan in Session::orphaned_worktrees(&config.root(), config.tmux(), &config.worktrees()?)?
    {
        let path = quoted(orphan.as_str());
        let aside = quoted(&format!("{orphan}.aside"));
        say(format!(
            "orphaned worktree, which may hold work: {orphan}\n  to delete it: rm -rf {path} {aside}, then `git worktree prune` in its repo"
        ))?;
    }
    if lines == 0 {
        output::line("nothing to remove")?;
    }
    Ok(0)
}
