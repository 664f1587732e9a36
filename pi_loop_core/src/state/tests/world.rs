//! The processes of a session, acting only on what the state tells them.

use jiff::Timestamp;

use super::rules::Rules;
use super::{Step, view};
use crate::model::message::Delivery;
use crate::model::outcome::{Outcome, Stall};
use crate::model::report::{Check, Usage};
use crate::model::terminal::Terminal;
use crate::state::State;
use crate::state::capability::{Capabilities, Capability};
use crate::state::duty::{Hold, When};
use crate::state::record::{Death, Entry, Origin, Record, RecordId, Snapshot, Writes};
use crate::state::tree::Actor;

/// The kind of session to play.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mode {
    pub plain: bool,
    pub checks: bool,
    pub snapshots: bool,
}

impl Mode {
    fn capabilities(self) -> Capabilities {
        use Capability::*;
        let mut capabilities = Capabilities::from([Keeper]);
        if !self.plain {
            capabilities.extend([Turns, Steer, Interrupt, Resume, Heartbeat]);
        }
        capabilities.extend(self.checks.then_some(Checks));
        capabilities.extend(self.snapshots.then_some(Snapshots));
        capabilities
    }
}

/// What the keeper has begun and not yet recorded. It dies with the keeper.
#[derive(Default)]
struct Keeper {
    snapshot: Option<Snapshot>,
    /// The record that called for the running checks.
    checking: Option<RecordId>,
    /// The `Checked` record of checks that have ended.
    verdict: Option<Record>,
    /// The message for which it began a plain worker's turn.
    typing: Option<RecordId>,
}

#[derive(Default)]
pub struct World {
    pub state: State,
    pub rules: Rules,
    mode: Mode,
    next: RecordId,
    keeper: Keeper,
    has_started: bool,
    has_dialog: bool,
    is_keyless: bool,
    printed_through: Option<RecordId>,
    /// Each of `Rules::happened` that a report has shown.
    pub shown: Vec<RecordId>,
    pub sent: Vec<(RecordId, Delivery)>,
    /// Those of `sent` that were delivered, or rejected for good.
    pub handled: Vec<RecordId>,
    last_instruction: RecordId,
    /// The worker was given something to do, and has neither pinged since nor been reported on.
    pub owes_news: bool,
}

impl World {
    pub fn new(mode: Mode) -> World {
        let mut world = World {
            mode,
            ..World::default()
        };
        world.record(Record::Launched {
            capabilities: mode.capabilities(),
            task: String::new(),
            earlier_usage: Usage::default(),
        });
        world.start();
        world
    }

    pub fn take(&mut self, step: Step) {
        let lives = !self.state.has_exited();
        let pi_lives = lives && !self.mode.plain;
        let pi_works = pi_lives && self.state.is_working();
        let runs_tools = self.may_run_tool();
        match step {
            Step::Ping => self.ping(),
            Step::Send(delivery) if lives && !self.is_keyless => self.send(delivery),
            Step::Type if pi_lives => {
                self.last_instruction = self.record(Record::Typed {
                    text: String::new(),
                });
                self.deliver_to_pi(None);
            }
            Step::Tool if runs_tools => self.finish_tool(self.next.to_string()),
            Step::Tool if pi_works => self.call_tool(),
            Step::Repeat { times } if pi_works => self.repeat_tool(times),
            Step::Block if runs_tools || lives && self.mode.plain => {
                self.record(Record::Blocked {
                    command: String::new(),
                });
            }
            Step::Reply { fails } if pi_works => {
                self.record(Record::Replied {
                    text: "words".into(),
                    error: fails.then(String::new),
                    usage: Usage::default(),
                    cut_off: false,
                });
                self.owes_news |= fails;
            }
            Step::Settle if pi_works => {
                self.record(Record::Settled { aborted: false });
            }
            Step::OpenDialog if pi_lives && !self.has_dialog => {
                self.has_dialog = true;
                self.record(Record::Dialog {
                    title: String::new(),
                });
            }
            Step::CloseDialog if pi_lives && self.has_dialog => {
                self.has_dialog = false;
                self.record(Record::DialogClosed);
            }
            Step::Stall => self.stall(),
            Step::Take if self.mode.plain => self.type_into_plain_worker(),
            Step::Take => match self.state.offer() {
                Some(offer) if offer.when == When::Interrupt => {
                    self.record(Record::Settled { aborted: true });
                }
                Some(offer) => self.deliver_to_pi(Some(offer.id)),
                None => {}
            },
            Step::Reject { keyless } => self.reject(keyless),
            Step::Keep { passes } => self.keep(passes),
            Step::LosePatience => match self.state.held_ping() {
                Some((_, Hold::Calls)) => drop(self.record(Record::CallsOutlastedPing)),
                Some((_, Hold::TurnEnd)) => drop(self.record(Record::Overdue)),
                None => {}
            },
            Step::Stop { replacing } => {
                self.record(Record::Stopping {
                    replacing,
                    cause: None,
                    by_owner: false,
                });
            }
            // A keeper that is told to go while it checks a dead worker's tree records a second exit.
            Step::Die { at_once }
                if lives || at_once && view::checks_due(&self.state).is_some() =>
            {
                self.record(Record::Exited(Death {
                    at_once,
                    ..Death::default()
                }));
            }
            Step::KillKeeper if !self.state.is_over() => {
                self.keeper = Keeper::default();
                self.record(Record::Lost);
            }
            // The old keeper holds its lock until it has recorded its last snapshot.
            Step::Resume if !self.mode.plain && self.state.is_over() && self.is_git_quiet() => {
                self.start();
            }
            Step::Watch => self.watch(false),
            Step::MarkRead => {
                if let Some(through) = self.printed_through.take() {
                    self.record(Record::Read {
                        through,
                        summary: None,
                        changes_through: Some(through),
                        advice: None,
                    });
                }
            }
            _ => {}
        }
    }

    /// Repeats `steps` until they leave nothing more to do.
    pub fn come_to_rest(&mut self, steps: &[Step]) {
        for _ in 0..1000 {
            let seen = self.next;
            steps.iter().for_each(|step| self.take(*step));
            let is_keeper_busy = self.keeper.snapshot.is_some()
                || self.keeper.checking.is_some()
                || self.keeper.verdict.is_some();
            if seen == self.next && !is_keeper_busy {
                return;
            }
        }
        panic!("the session never comes to rest");
    }

    pub fn watch(&mut self, even_if_quiet: bool) {
        let state = &self.state;
        if self.printed_through.is_some() || !state.should_wake() && !even_if_quiet {
            return;
        }
        let unread = view::unread(state);
        for news in &unread {
            assert!(
                news.id > self.last_instruction
                    || matches!(news.outcome, Outcome::Exited | Outcome::Blocked),
                "something stale woke"
            );
        }
        for news in unread.iter().chain(&view::earlier(state)) {
            if self.rules.happened.contains(&news.id) {
                self.shown.push(news.id);
            }
        }
        self.shown.extend(view::violations(state));
        self.owes_news &= !state.should_wake() || state.is_working();
        self.printed_through = Some(self.next);
    }

    fn record(&mut self, record: Record) -> RecordId {
        let id = self.next;
        self.next += 1;
        let entry = Entry {
            time: Timestamp::UNIX_EPOCH,
            record,
        };
        self.state.apply(id, &entry);
        self.rules.note(id, &entry.record, &self.state);
        id
    }

    fn start(&mut self) {
        self.keeper = Keeper::default();
        self.has_dialog = false;
        self.is_keyless = false;
        self.send(Delivery::Steer);
        self.record(Record::Starting {
            terminal: Terminal {
                pid: 1,
                handle: String::new(),
            },
        });
        // A plain worker is started only with its first message, which is its argument.
        if !self.mode.plain {
            self.start_worker();
            self.record(Record::Ready {
                conversation: None,
                patience: None,
            });
        }
    }

    fn start_worker(&mut self) {
        self.has_started = true;
        self.record(Record::Started);
    }

    fn send(&mut self, delivery: Delivery) {
        let id = self.record(Record::Sent {
            text: String::new(),
            delivery,
            origin: Origin::Supervisor,
            summary: None,
        });
        self.sent.push((id, delivery));
        self.last_instruction = id;
        self.owes_news = true;
    }

    fn ping(&mut self) {
        let id = self.record(Record::Ping {
            ask: false,
            message: String::new(),
            logged: 0,
        });
        self.owes_news = false;
        if self.mode.plain && self.mode.checks && self.state.is_working() {
            let due = view::checks_due(&self.state);
            assert_eq!(due, Some(id), "a plain worker's ping called for no checks");
        }
    }

    fn call_tool(&mut self) {
        self.record(Record::Tool {
            call: self.next.to_string(),
            text: String::new(),
            writes: Writes::Anything,
        });
        self.owes_news = true;
    }

    fn finish_tool(&mut self, digest: String) {
        self.record(Record::ToolDone {
            call: view::cleared_call(&self.state).unwrap(),
            digest,
        });
    }

    fn repeat_tool(&mut self, times: u32) {
        for _ in 0..times {
            self.call_tool();
            if !self.may_run_tool() {
                return;
            }
            self.finish_tool("the same".into());
        }
    }

    fn stall(&mut self) {
        let stall = match self.state.possible_stall(None) {
            Some((stall, _)) => {
                assert!(!self.mode.plain, "a plain worker's silence was a stall");
                assert!(!self.has_dialog, "the wait on a dialog was a stall");
                stall
            }
            // The watcher saw the silence, but the turn ended before it could write that down.
            None if !self.mode.plain && !self.state.is_working() => Stall::Model,
            None => return,
        };
        let pulse = self.next;
        self.record(Record::Stalled { stall, pulse });
    }

    fn begin_turn(&mut self, message: Option<RecordId>) {
        self.is_keyless = false;
        self.record(Record::Began { message });
    }

    fn deliver(&mut self, message: Option<RecordId>) {
        self.record(Record::Delivered { message });
        if let Some(message) = message {
            self.note_handled(message);
        }
        self.owes_news = true;
    }

    fn note_handled(&mut self, message: RecordId) {
        if self.sent.iter().any(|(sent, _)| *sent == message) {
            self.handled.push(message);
        }
    }

    fn deliver_to_pi(&mut self, message: Option<RecordId>) {
        if !self.state.is_working() {
            self.begin_turn(message);
        }
        self.deliver(message);
    }

    /// The keeper begins the turn in one step. It types in a later one, when the turn's tree is on record.
    fn type_into_plain_worker(&mut self) {
        let Some(offer) = self.state.offer() else {
            return;
        };
        let due = view::checks_due(&self.state);
        assert_eq!(due, None, "a message was offered during the checks");
        if self.keeper.typing != Some(offer.id) {
            self.keeper.typing = Some(offer.id);
            self.begin_turn(Some(offer.id));
        } else if self.state.may_start(&Actor::Turn) {
            self.deliver(Some(offer.id));
            if !self.has_started {
                self.start_worker();
            }
        }
    }

    fn reject(&mut self, keyless: bool) {
        let Some(offer) = self.state.offer() else {
            return;
        };
        if offer.when != When::Idle || !self.has_started || self.is_keyless {
            return;
        }
        // Only pi needs a key.
        self.is_keyless = keyless && !self.mode.plain;
        self.record(Record::Rejected {
            message: offer.id,
            keyless: self.is_keyless,
            reason: String::new(),
        });
        if !self.is_keyless {
            self.note_handled(offer.id);
        }
    }

    fn may_run_tool(&self) -> bool {
        view::cleared_call(&self.state).is_some()
    }

    /// Whether no snapshot is due or in flight.
    fn is_git_quiet(&self) -> bool {
        self.keeper.snapshot.is_none() && !self.state.is_snapshot_due()
    }

    /// Does the next half of a duty. Snapshots come first, so checks start only while git is quiet.
    fn keep(&mut self, passes: bool) {
        let due = view::checks_due(&self.state);
        // Checks that nobody waits for any more are cancelled.
        self.keeper.checking.take_if(|of| Some(*of) != due);
        if let Some(snapshot) = self.keeper.snapshot.take() {
            self.record(Record::Snapshot(snapshot));
        } else if let Some(verdict) = self.keeper.verdict.take() {
            self.record(verdict);
        } else if self.state.is_snapshot_due() {
            self.keeper.snapshot = Some(Snapshot {
                excerpt: None,
                index: Some(0),
                uncovered: vec![],
                ..Snapshot::failed(self.next, "")
            });
        } else if let Some(of) = self.keeper.checking.take() {
            self.end_checks(of, passes);
        } else if due.is_some() {
            self.keeper.checking = due;
        }
    }

    /// The keeper chooses here whether to ask for a fix. Anything may happen before it records that.
    fn end_checks(&mut self, of: RecordId, passes: bool) {
        self.keeper.verdict = Some(Record::Checked {
            escalates: false,
            of,
            checks: vec![Check::new("", Some(passes), None)],
            fix: (!passes && self.state.may_fix(1)).then(String::new),
        });
    }
}
