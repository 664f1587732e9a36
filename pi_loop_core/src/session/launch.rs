//! Launching: beginning a new run under a name.

use std::path::PathBuf;

use super::apply::LeftWorktree;
use super::observer::Observer;
use super::{Session, own_worktree};
use crate::agent;
use crate::model::brief::Brief;
use crate::model::choices::Force;
use crate::model::error::{Error, NameUser, Result};
use crate::model::report::Usage;
use crate::model::start::LaunchNote;
use crate::ping::callback::PinnedPane;
use crate::report::neighbours;
use crate::state::capability::{Capabilities, Capability};
use crate::state::life::Trust;
use crate::state::record::{Origin, Record};
use crate::store::journal::Journal;
use crate::store::owner::Owner;
use crate::store::session_files::{LockKind, SessionFiles};
use crate::store::settings::Settings;
use crate::store::shared_copies;
use crate::sys::files;
use crate::sys::lock::Lock;
use crate::tree::{nested, pack, undo, worktree};

/// A launch that has passed its checks.
pub(super) struct LaunchPlan {
    pub owner: Owner,
    pub brief: Brief,
    pub settings: Settings,
    /// The ignored paths that its worktree is to have.
    pub links: Vec<String>,
    pub helper: PathBuf,
    pub callback_pane: Option<PinnedPane>,
    pub force: Force,
    pub expects_watcher: bool,
}

impl Session {
    pub(super) fn launch(mut self, plan: LaunchPlan) -> Result<Session> {
        let LaunchPlan {
            mut owner,
            brief,
            mut settings,
            links,
            helper,
            callback_pane,
            force,
            expects_watcher,
        } = plan;
        // This is asked before the folders are made, so that a refusal changes nothing. The terminal is asked
        // about first, because a launch that runs beside us writes its journal before it opens its terminal.
        if force == Force::No
            && self.mux.find(self.name())?.is_some()
            && !SessionFiles::has_history(&self.dir)
        {
            return Err(self.name_in_use(NameUser::ForeignTerminal));
        }
        SessionFiles::create(&self.dir)?;
        let (mut observer, _launching) = self.vacate(Some(&owner), force, |files| {
            self.try_key_file(files, &settings)?;
            self.worktree_to_leave(files, force).map(drop)
        })?;
        // A last run that cannot be read is no reason not to begin another.
        let undos = undos_of_last_run(&mut observer).unwrap_or_default();
        let files = observer.files();
        // Once the last run's state is set aside, nothing can apply its worktree.
        let mut left_worktree = None;
        match self.worktree_to_leave(files, force)? {
            LeftWorktree::WithWork(left) => left_worktree = Some(left.path),
            LeftWorktree::Applied(left) => worktree::remove(&left)?,
            LeftWorktree::None => {}
        }
        self.notes
            .extend(left_worktree.clone().map(LaunchNote::WorktreeLeft));
        let mut earlier_usage = Usage::default();
        if let Some(mut before) = Owner::of(files) {
            if before.has_same_repo(&owner) {
                earlier_usage = observer.journal.state().total_usage();
            }
            before.left_worktree = left_worktree;
            owner.succeed(before);
        }

        if undos.is_empty() {
            pack::drop_if_mostly_stale(files)?;
        }
        let state_lock = Lock::exclusive(&files.lock(LockKind::State))?;
        let last_run = files.begin_run()?;
        owner.save(files)?;
        if expects_watcher {
            self = self.expect_watcher()?;
        }
        let mut journal = Journal::open(files)?;
        let launched = Record::Launched {
            capabilities: capabilities(&settings)?,
            task: brief.title().to_owned(),
            earlier_usage,
        };
        journal.record(launched.shortened())?;
        for undo in undos {
            journal.record(undo)?;
        }
        drop(state_lock);

        if let Some(pane) = callback_pane {
            pane.save(files)?;
        }
        self.notes.extend(own_worktree::make(
            files,
            &mut settings,
            links,
            &self.launcher.environment(),
        )?);
        if settings.sandbox.is_some() || settings.worktree.is_some() {
            settings.nested_repositories = nested::repositories_in(settings.tree());
        }
        let rules = agent::standing_rules(files, &settings);
        files::replace(&files.shared().brief(), brief.with_rules(&rules).as_bytes())?;
        settings.save(files)?;
        let state_lock = journal.lock()?;
        shared_copies::update(files)?;
        drop(state_lock);
        super::start::enqueue_once(&journal, brief.task(), Origin::Brief)?;

        if let Err(mut error) = self.start(&mut journal, &settings, &helper) {
            if let Error::Start { notes, .. } = &mut error {
                notes.append(&mut self.notes);
                notes.extend(last_run.map(LaunchNote::StateKept));
            }
            return Err(error);
        }
        if journal.state().life.trust == Trust::Withheld {
            self.notes.push(LaunchNote::Untrusted);
        }
        let allowed_git = settings
            .guardrails
            .allow
            .iter()
            .find(|rule| rule.split(' ').next() == Some("git"));
        if let Some(rule) = allowed_git.filter(|_| !settings.may_write_git_folder()) {
            self.notes
                .push(LaunchNote::AllowedButReadOnly(rule.clone()));
        }
        self.notes.extend(neighbours::note(&journal, &settings));
        Ok(self)
    }
}

fn undos_of_last_run(observer: &mut Observer) -> Result<Vec<Record>> {
    observer.import_old_snapshots()?;
    undo::undos_for_next_run(&observer.journal, &Settings::load(observer.files())?)
}

fn capabilities(settings: &Settings) -> Result<Capabilities> {
    let mut capabilities = Capabilities::from([Capability::Keeper]);
    capabilities.extend(agent::of(settings)?.profile().capabilities);
    if !settings.all_checks().is_empty() {
        capabilities.insert(Capability::Checks);
    }
    if settings.git.is_some() {
        capabilities.insert(Capability::Snapshots);
    }
    Ok(capabilities)
}
