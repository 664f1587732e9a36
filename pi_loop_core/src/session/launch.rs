//! Starting a worker: the first time, or again in its own conversation.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::Session;
use super::builder::check_programs;
use crate::bell::{Bell, QUICK_RECHECK};
use crate::brief::Brief;
use crate::callback::Pin;
use crate::environment::{self, Environment};
use crate::error::{Context, Error, Result};
use crate::handover::Handover;
use crate::journal::Journal;
use crate::lock::Lock;
use crate::observer::{self, Observer};
use crate::ping::PingProtocol;
use crate::record::{Delivery, Mode, Origin, Record};
use crate::report::WorkerState;
use crate::settings::Settings;
use crate::state::{Kind, MIN_PI_VERSION, State, is_at_least};
use crate::state_dir::{Guarded, StateDir, make_folder};
use crate::summary::Summary;
use crate::{files, guard, helper, neighbours, processes, text};

/// For a start that hangs without a word. Every failure that we know of shows much sooner.
const START_LIMIT: Duration = Duration::from_mins(1);
const GO_ON: &str = "You were restarted. Go on with your task from where you stopped.";

/// A launch that has passed its checks.
pub(super) struct Plan {
    pub brief: Brief,
    pub settings: Settings,
    pub helper: PathBuf,
    pub pin: Option<Pin>,
    pub force: bool,
}

impl Session {
    pub(super) fn launch(mut self, plan: Plan) -> Result<Session> {
        let Plan {
            brief,
            mut settings,
            helper,
            pin,
            force,
        } = plan;
        let dir = self.dir.clone();
        // Asked before the folder is made, so that a refusal changes nothing. In this order, because a
        // launch that runs beside us writes its journal before it opens its terminal.
        if !force && self.mux.find(dir.name())?.is_some() && !dir.has_history() {
            return Err(self.not_ours());
        }
        dir.create()?;
        let _launching = self.lock_launch()?;
        self.make_room(&settings, force)?;

        let (mut journal, aside) = {
            let _lock = Lock::exclusive(&dir.lock(Guarded::State))?;
            let aside = dir.set_aside()?;
            let mut journal = Journal::open(&dir)?;
            let (plain, checks) = (settings.plain, !settings.checks.is_empty());
            let mode = Mode {
                plain,
                checks,
                snapshots: settings.git.is_some(),
            };
            journal.record(Record::Launched {
                mode,
                task: text::one_line(brief.title(), 1000),
            })?;
            (journal, aside)
        };
        pin.map(|pin| pin.save(&dir)).transpose()?;
        self.enter_worktree(&mut settings)?;
        files::replace(
            &dir.brief(),
            brief.with_rules(&rules(&dir, &settings)).as_bytes(),
        )?;
        settings.save(&dir)?;
        enqueue(&journal, brief.task(), Origin::Brief)?;
        self.start(&mut journal, &settings, &helper)
            .map_err(|mut error| {
                if let Error::Start { cause, .. } = &mut error {
                    let aside =
                        aside.map(|aside| format!("the last run's state is kept in {aside}"));
                    cause.extend(
                        self.notes
                            .iter()
                            .chain(&aside)
                            .map(|note| format!("\nnote: {note}")),
                    );
                }
                error
            })?;

        if journal.state().life.untrusted {
            let note = "pi runs untrusted, without the repo's own pi settings and extensions; `--trust` loads them";
            self.notes.push(note.into());
        }
        self.notes.extend(neighbours::note(&journal, &settings));
        Ok(self)
    }

    /// Restarts a dead or idle pi in its own conversation, with the key file read again. It gets the
    /// messages that were queued and then `text`; with neither, it is told to go on.
    ///
    /// # Errors
    /// [`Error::NeedsForce`] if pi is working and `force` is not set.
    pub fn resume(&self, text: Option<&str>, force: bool) -> Result<()> {
        text.map(super::send::check_message).transpose()?;
        let (helper, mut settings) = (
            helper::locate(self.host.helper.as_deref())?,
            Settings::load(&self.dir)?,
        );
        if settings.plain {
            return Err(
                self.refuse("is not pi, so it has no conversation to resume; launch it again")
            );
        }
        settings
            .workdir
            .read_dir()
            .cannot("enter the repo", &settings.workdir)?;
        settings.key_file = self.host.key_file.clone().or(settings.key_file);
        check_programs(&mut settings, &self.host)?;
        self.mux.check()?;
        let _launching = self.lock_launch()?;
        let mut journal = self.vacate(&settings, force)?.journal;
        settings.save(&self.dir)?;

        let state = journal.state();
        // pi saves a conversation only once it has a message, and not at all under `--no-session`.
        let has_forgotten = state.round.number > 0
            && !state
                .conversation
                .as_ref()
                .is_some_and(|file| file.exists());
        if has_forgotten {
            enqueue(
                &journal,
                Brief::from_file(self.dir.brief())?.task(),
                Origin::Brief,
            )?;
        }
        if let Some(text) = text.or((!has_forgotten && !state.has_instruction()).then_some(GO_ON)) {
            enqueue(&journal, text, Origin::Supervisor)?;
        }
        self.start(&mut journal, &settings, &helper)
    }

    fn lock_launch(&self) -> Result<Lock> {
        let lock = Lock::exclusive_unless_held(&self.dir.lock(Guarded::Launch))?;
        lock.ok_or_else(|| {
            self.refuse("is being launched or stopped by another process; try again in a moment")
        })
    }

    /// Ends what has this name, unless that would cost someone work.
    fn vacate(&self, settings: &Settings, force: bool) -> Result<Observer> {
        let mut observer = self.observer()?;
        if self.dir.has_history() {
            observer.look_as_launcher()?;
            if !force {
                observer.await_closing_words()?;
                self.refuse_if_in_use(observer.journal.state(), settings)?;
            }
            self.halt(&mut observer, true, None)?;
        }
        // A terminal that is still there is a stranger's, or one that a person opened beside the worker.
        for _ in 0..100 {
            match self.mux.find(self.name())? {
                Some(found) if force => self.mux.end(&found)?,
                Some(_) => return Err(self.not_ours()),
                None => break,
            }
        }
        Ok(observer)
    }

    fn refuse_if_in_use(&self, state: &State, settings: &Settings) -> Result<()> {
        let is_strange = self
            .mux
            .find(self.name())?
            .is_some_and(|found| Some(found) != state.life.terminal);
        if is_strange || state.mode.is_none() && !state.has_exited() {
            return Err(self.not_ours());
        } else if state.has_exited() {
            return Ok(());
        }
        let old = Settings::load(&self.dir)?;
        if old.repo != settings.repo {
            Err(self.needs_force(format!(
                "it is a live worker in another repo, `{}`",
                old.repo
            )))
        } else if state.worker_state() != WorkerState::Idle {
            Err(self.needs_force(format!(
                "it is still working ({})",
                text::one_line(&state.doing(), 100)
            )))
        } else {
            Ok(())
        }
    }

    /// Once the last run's state is set aside, nothing can apply its worktree.
    fn make_room(&mut self, settings: &Settings, force: bool) -> Result<()> {
        self.disposable_worktree(force)?;
        self.vacate(settings, force)?;
        match self.disposable_worktree(true)? {
            Some((worktree, true)) => {
                self.notes.push(format!(
                    "the last run's work was not applied, and stays in {}",
                    worktree.path
                ));
            }
            Some((worktree, false)) => worktree.remove()?,
            None => {}
        }
        Ok(())
    }

    fn enter_worktree(&mut self, settings: &mut Settings) -> Result<()> {
        if let Some(worktree) = &mut settings.worktree {
            let (repo, left_out) = worktree
                .create(&self.dir)
                .inspect_err(|_| drop(worktree.remove()))?;
            let inside = settings
                .repo
                .strip_prefix(&worktree.origin.top)
                .unwrap_or("".as_ref());
            settings.workdir = repo.top.iter().chain(inside).collect();
            make_folder(&settings.workdir)?;
            settings.git = Some(repo);
            self.notes.extend(
                left_out
                    .iter()
                    .map(|path| format!("not copied into the worktree: {path}")),
            );
        }
        Ok(())
    }

    /// Opens the terminal, and waits until the worker in it has taken its first message.
    fn start(&self, journal: &mut Journal, settings: &Settings, helper: &Path) -> Result<()> {
        let launcher = self.host.environment();
        guard::install(
            &self.dir,
            helper,
            &settings.guardrails,
            &environment::path_of(&launcher),
        )?;
        let Environment {
            variables,
            withheld,
        } = Environment::of_worker(&launcher, &self.dir, settings);
        let mut handover = Handover::open(&self.dir, &variables)?;
        let command = helper::command_line(helper, "pane", &self.dir);
        let terminal =
            self.mux
                .start(self.name(), &command, &environment::for_server(&launcher))?;
        let leader = terminal.pid;
        journal.append(Record::Starting { terminal })?;
        handover.push();
        neighbours::meet(journal, settings)?;

        let (bell, began) = (Bell::on(&self.dir), Instant::now());
        let cause = loop {
            let is_gone = processes::ends_within(leader, Duration::ZERO);
            journal.refresh()?;
            let life = &journal.state().life;
            if life.started && life.accepted {
                return Ok(());
            } else if let Some(cause) = failure(journal, settings, &withheld)? {
                break cause;
            } else if is_gone {
                break format!(
                    "its terminal closed before the helper `{}` could start it",
                    helper.display()
                );
            } else if began.elapsed() > START_LIMIT {
                break "it did not take its first message within a minute".into();
            }
            handover.push();
            bell.wait(QUICK_RECHECK);
        };
        let screen = observer::screen(journal, &*self.mux)
            .ok()
            .flatten()
            .filter(|screen| !screen.is_empty());
        self.halt(&mut self.observer()?, false, Some(cause.clone()))?;
        Err(Error::Start {
            name: self.name().clone(),
            cause,
            screen,
        })
    }

    fn not_ours(&self) -> Error {
        self.needs_force("a terminal session has that name, and pi-loop did not start it")
    }
}

/// What the worker is told besides its task.
fn rules(dir: &StateDir, settings: &Settings) -> String {
    let mut rules =
        PingProtocol::new(dir.clone()).instructions() + "\n" + &settings.guardrails.instructions();
    if let Some(worktree) = &settings.worktree {
        let (origin, copy) = (&worktree.origin.top, &worktree.path);
        rules += &format!(
            "\n- {copy} is your own copy of {origin}. Edit only the copy, whichever the task names."
        );
    }
    rules
}

fn enqueue(journal: &Journal, text: &str, origin: Origin) -> Result<()> {
    // A resume that failed has left its message in the queue, and is now being tried again.
    for queued in &journal.state().queue {
        if journal.text(queued.id)? == text {
            return Ok(());
        }
    }
    let summary = Summary::superseded(journal)?.stamp;
    journal
        .append(Record::Sent {
            text: text.to_owned(),
            delivery: Delivery::Steer,
            origin,
            summary,
        })
        .map(drop)
}

/// Why the start has failed, if the journal shows that it has.
fn failure(journal: &Journal, settings: &Settings, withheld: &[String]) -> Result<Option<String>> {
    let (state, life) = (journal.state(), &journal.state().life);
    let rejection = state
        .unread
        .iter()
        .find(|notice| notice.kind == Kind::Error);
    Ok(Some(
        if let Some(version) = life
            .pi_version
            .as_deref()
            .filter(|version| !is_at_least(version, MIN_PI_VERSION))
        {
            format!(
                "pi {version} is too old; pi-loop needs {MIN_PI_VERSION} or later, so run `pi update`"
            )
        } else if life.keyless {
            let place = settings
                .key_file
                .as_ref()
                .map_or("a key file (`pi-loop doctor` says where)".into(), |file| {
                    format!("`{file}`")
                });
            let withheld = match withheld.join(", ") {
                names if names.is_empty() => names,
                names => {
                    format!(". Withheld from the worker, unless `--pass-env` names them: {names}")
                }
            };
            format!("pi has no API key for its model; put it in {place}{withheld}")
        } else if let Some(rejection) = rejection {
            journal.text(rejection.id)?
        } else if let Some(title) = &life.dialog {
            format!(
                "pi waits on a dialog ({}); run pi by hand once and answer it",
                text::one_line(title, 100)
            )
        } else if let Some(id) = life.death {
            let Record::Exited(death) = journal.entry(id)?.record else {
                return Ok(None);
            };
            let exit = death
                .exit
                .map_or("no status".into(), |exit| exit.to_string());
            death.failure.unwrap_or(format!(
                "the worker ended with {exit} before it took its first message"
            ))
        } else {
            return Ok(None);
        },
    ))
}
