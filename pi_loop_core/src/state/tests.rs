//! The wake rules, over random interleavings of everything that can happen to a session.

use std::collections::BTreeSet;

use jiff::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::duty::When;
use super::{Kind, Phase, State};
use crate::multiplexer::Terminal;
use crate::record::{Death, Delivery, Entry, Id, Mode, Origin, Record, Snapshot};
use crate::report::{Check, Outcome, Usage};

#[derive(Clone, Copy, Debug)]
enum Step {
    Ping,
    Send(Delivery),
    Type,
    Tool,
    Block,
    Reply {
        fails: bool,
    },
    Settle,
    /// The bridge takes what is on offer.
    Take,
    /// The keeper does one duty.
    Keep {
        passes: bool,
    },
    Die,
    KillKeeper,
    Resume,
    /// A watcher looks, and prints if it should.
    Watch,
    /// The watcher that printed marks that read. Anything may have happened since.
    MarkRead,
}

fn step() -> impl Strategy<Value = Step> {
    let delivery = prop_oneof![
        Just(Delivery::Steer),
        Just(Delivery::After),
        Just(Delivery::Now)
    ];
    prop_oneof![
        4 => Just(Step::Ping),
        2 => delivery.prop_map(Step::Send),
        1 => Just(Step::Type),
        2 => Just(Step::Tool),
        1 => Just(Step::Block),
        2 => any::<bool>().prop_map(|fails| Step::Reply { fails }),
        4 => Just(Step::Settle),
        6 => Just(Step::Take),
        10 => any::<bool>().prop_map(|passes| Step::Keep { passes }),
        1 => prop_oneof![Just(Step::Die), Just(Step::KillKeeper)],
        1 => Just(Step::Resume),
        4 => Just(Step::Watch),
        4 => Just(Step::MarkRead),
    ]
}

/// The processes of a session, acting only on what the state tells them.
#[derive(Default)]
struct World {
    state: State,
    next: Id,
    printed_through: Option<Id>,
    /// Each ping and each violation.
    happened: Vec<Id>,
    /// Each of them that a report has shown.
    shown: Vec<Id>,
    sent: Vec<(Id, Delivery)>,
    delivered: Vec<Id>,
    last_instruction: Id,
    /// The worker was given something to do, and has neither pinged since nor been reported on.
    owes_news: bool,
}

impl World {
    fn new(checks: bool, snapshots: bool) -> World {
        let mut world = World::default();
        world.record(Record::Launched {
            mode: Mode {
                plain: false,
                checks,
                snapshots,
            },
            task: String::new(),
        });
        world.start();
        world
    }

    fn record(&mut self, record: Record) -> Id {
        self.state.apply(
            self.next,
            &Entry {
                time: Timestamp::UNIX_EPOCH,
                record,
            },
        );
        self.next += 1;
        self.next - 1
    }

    fn send(&mut self, delivery: Delivery) {
        let id = self.record(Record::Sent {
            text: String::new(),
            delivery,
            origin: Origin::Supervisor,
            summary: None,
        });
        self.sent.push((id, delivery));
        (self.last_instruction, self.owes_news) = (id, true);
    }

    fn start(&mut self) {
        self.send(Delivery::Steer);
        self.record(Record::Starting {
            terminal: Terminal {
                pid: 1,
                handle: String::new(),
            },
        });
        self.record(Record::Ready {
            version: "99".into(),
            conversation: None,
        });
    }

    fn deliver(&mut self, message: Option<Id>) {
        if !self.state.is_working() {
            self.record(Record::Began {
                turn: self.next.to_string(),
                message,
            });
        }
        self.record(Record::Delivered { message });
        self.delivered
            .extend(message.filter(|id| self.sent.iter().any(|(sent, _)| sent == id)));
        self.owes_news = true;
    }

    fn keep(&mut self, passes: bool) {
        if let Some(duty) = self.state.snapshot_duty() {
            let (edge, turn, round, through) = (duty.edge, duty.turn, duty.round, self.next);
            let (tree, uncovered, findings) = (Some(self.next.to_string()), vec![], vec![]);
            self.record(Record::Snapshot(Snapshot {
                edge,
                turn,
                round,
                through,
                tree,
                changes: None,
                uncovered,
                findings,
            }));
        } else if let Some(of) = self.state.checks.due {
            let checks = vec![Check {
                command: String::new(),
                passed: Some(passes),
                output: None,
            }];
            let fix = (!passes && self.state.may_fix(1)).then(String::new);
            self.record(Record::Checked {
                of,
                checks,
                fix,
                uncovered: vec![],
            });
        } else if self.state.held_ping().is_some() && passes {
            self.record(Record::Overdue);
        }
    }

    fn watch(&mut self, even_if_quiet: bool) {
        let state = &self.state;
        if self.printed_through.is_some() || !state.should_wake() && !even_if_quiet {
            return;
        }
        let is_fresh = |notice: &&super::Notice| {
            notice.id > self.last_instruction || notice.kind == Kind::Exited
        };
        assert_eq!(
            state
                .unread
                .iter()
                .find(|notice| !is_fresh(notice))
                .map(|n| n.id),
            None,
            "something stale woke"
        );
        let pings = state
            .unread
            .iter()
            .chain(&state.earlier)
            .filter(|notice| notice.kind.is_ping());
        self.shown.extend(
            pings
                .map(|notice| notice.id)
                .chain(state.violations.iter().copied()),
        );
        self.owes_news &= !state.should_wake() || state.is_working();
        self.printed_through = Some(self.next);
    }

    fn take(&mut self, step: Step) {
        let (is_working, lives) = (self.state.is_working(), !self.state.has_exited());
        let runs_tools = !self.state.cleared_calls().is_empty();
        match step {
            Step::Ping => {
                let id = self.record(Record::Ping {
                    message: String::new(),
                    logged: 0,
                });
                self.happened.push(id);
                self.owes_news = false;
            }
            Step::Send(delivery) if lives => self.send(delivery),
            Step::Type if lives => {
                self.last_instruction = self.record(Record::Typed {
                    text: String::new(),
                });
                self.deliver(None);
            }
            Step::Tool if runs_tools => {
                self.record(Record::ToolDone {
                    call: String::new(),
                    digest: self.next.to_string(),
                });
            }
            Step::Tool if is_working => {
                self.record(Record::Tool {
                    call: String::new(),
                    text: String::new(),
                });
                self.owes_news = true;
            }
            Step::Block if runs_tools => {
                let id = self.record(Record::Blocked {
                    command: String::new(),
                });
                self.happened.push(id);
            }
            Step::Reply { fails } if is_working => {
                self.record(Record::Replied {
                    text: "words".into(),
                    error: fails.then(String::new),
                    usage: Usage::default(),
                });
                self.owes_news |= fails;
            }
            Step::Settle if is_working => drop(self.record(Record::Settled { aborted: false })),
            Step::Take => match self.state.offer() {
                Some(offer) if offer.when == When::Interrupt => {
                    self.record(Record::Settled { aborted: true });
                }
                Some(offer) => self.deliver(Some(offer.id)),
                None => {}
            },
            Step::Keep { passes } => self.keep(passes),
            Step::Die if lives => drop(self.record(Record::Exited(Death::default()))),
            Step::KillKeeper if !self.state.is_over() => drop(self.record(Record::Lost)),
            Step::Resume if self.state.is_over() => self.start(),
            Step::Watch => self.watch(false),
            Step::MarkRead => {
                if let Some(through) = self.printed_through.take() {
                    self.record(Record::Read {
                        through,
                        summary: None,
                    });
                }
            }
            _ => {}
        }
    }

    /// Lets every process but the watchers finish what it is doing.
    fn come_to_rest(&mut self, steps: &[Step]) {
        let mut seen = 0;
        while seen != self.next {
            seen = self.next;
            steps.iter().for_each(|step| self.take(*step));
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn nothing_is_lost_nothing_fires_twice_and_no_wait_is_endless(
        (checks, snapshots) in any::<(bool, bool)>(),
        steps in prop::collection::vec(step(), 0..80),
    ) {
        let mut world = World::new(checks, snapshots);
        steps.into_iter().for_each(|step| world.take(step));
        world.take(Step::MarkRead);

        // Even if the turn never ends, the keeper alone makes all that is unread ready.
        world.come_to_rest(&[Step::Keep { passes: true }]);
        prop_assert!(world.state.unread.iter().all(super::Notice::is_ready));
        world.come_to_rest(&[Step::Keep { passes: true }, Step::Take, Step::Settle]);
        prop_assert!(world.state.is_over() || world.state.life.phase == Phase::Idle && world.state.queue.is_empty());
        prop_assert!(world.state.should_wake() || !world.owes_news || world.state.is_over(), "a turn ended in silence");

        world.watch(true);
        world.take(Step::MarkRead);
        prop_assert!(!world.state.should_wake());
        world.shown.sort_unstable();
        prop_assert_eq!(&world.shown, &world.happened);

        let queued = world.state.queue.iter().filter(|queued| queued.origin == Origin::Supervisor).map(|queued| queued.id);
        let accounted: Vec<Id> = world.delivered.iter().copied().chain(queued).collect();
        prop_assert_eq!(accounted.len(), world.sent.len());
        for mode in [Delivery::Steer, Delivery::After, Delivery::Now] {
            let sent: BTreeSet<Id> = world.sent.iter().filter(|(_, sent)| *sent == mode).map(|(id, _)| *id).collect();
            prop_assert!(accounted.iter().filter(|id| sent.contains(id)).eq(&sent));
        }
    }
}

fn outcome_after(steps: &[Step]) -> Option<Outcome> {
    let mut world = World::new(false, false);
    [Step::Take]
        .iter()
        .chain(steps)
        .for_each(|step| world.take(*step));
    world.state.outcome()
}

#[test]
fn a_turns_end_is_silent_only_if_a_ping_covers_it() {
    use Step::*;
    let read = [Ping, Watch, MarkRead];
    let after_ping = |steps: &[Step]| outcome_after(&[&read, steps, &[Settle]].concat());
    assert_eq!(after_ping(&[Reply { fails: false }]), None);
    assert_eq!(after_ping(&[Tool]), Some(Outcome::Idle));
    assert_eq!(after_ping(&[Type]), Some(Outcome::Idle));
    assert_eq!(
        after_ping(&[Send(Delivery::Steer), Settle, Take]),
        Some(Outcome::Idle)
    );
    assert_eq!(
        after_ping(&[Reply { fails: true }, Reply { fails: false }]),
        Some(Outcome::Idle)
    );
    assert_eq!(after_ping(&[Reply { fails: true }]), Some(Outcome::Error));
}

#[test]
fn one_outcome_stands_for_all_that_is_unread() {
    use Step::*;
    assert_eq!(outcome_after(&[Ping, Die]), Some(Outcome::Ping));
    assert_eq!(outcome_after(&[Settle, Die]), Some(Outcome::Exited));
    assert_eq!(
        outcome_after(&[Ping, Reply { fails: true }, Settle]),
        Some(Outcome::Error)
    );
    assert_eq!(
        outcome_after(&[Ping, Reply { fails: true }, Settle, Die]),
        Some(Outcome::Exited)
    );
}
