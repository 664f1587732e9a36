//! The wake rules, over random interleavings of everything that can happen to a session.

mod rules;
mod view;
mod world;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use self::world::{Mode, World};
use super::record::RecordId;
use crate::model::message::Delivery;
use crate::model::outcome::Outcome;

const SEEDS: u64 = 16;
const CASES_FOR_EACH_SEED: u32 = 1500;

/// One thing that one process does. A step that is not possible just now does nothing.
#[derive(Clone, Copy, Debug)]
enum Step {
    Ping,
    Send(Delivery),
    /// A person types a message into pi.
    Type,
    /// pi calls a tool, or the running one returns something new.
    Tool,
    /// pi makes the same call, with the same result, several times.
    Repeat {
        times: u32,
    },
    /// The guard blocks a command.
    Block,
    Reply {
        fails: bool,
    },
    Settle,
    OpenDialog,
    CloseDialog,
    /// A watcher finds that the worker was silent for too long.
    Stall,
    /// The bridge takes what is on offer. For a plain worker the keeper does, in two such steps.
    Take,
    /// The worker does not take what is on offer.
    Reject {
        keyless: bool,
    },
    /// The keeper begins a snapshot or records it, or starts the checks, sees them end or records that.
    Keep {
        passes: bool,
    },
    /// The keeper stops holding a ping back for the end of its turn.
    LosePatience,
    /// A command announces that it will end the worker.
    Stop {
        replacing: bool,
    },
    Die {
        at_once: bool,
    },
    KillKeeper,
    Resume,
    /// A watcher looks, and prints if it should.
    Watch,
    /// The watcher that printed marks that read. Anything may have happened since.
    MarkRead,
}

/// Each step is listed as many times as its weight. Picking from a list is much faster than a tree of
/// strategies in a debug build.
fn step() -> impl Strategy<Value = Step> {
    let weights = [
        (12, Step::Ping),
        (2, Step::Send(Delivery::Steer)),
        (2, Step::Send(Delivery::After)),
        (2, Step::Send(Delivery::Now)),
        (3, Step::Type),
        (6, Step::Tool),
        (2, Step::Repeat { times: 1 }),
        (4, Step::Repeat { times: 9 }),
        (3, Step::Block),
        (3, Step::Reply { fails: false }),
        (3, Step::Reply { fails: true }),
        (12, Step::Settle),
        (3, Step::OpenDialog),
        (4, Step::CloseDialog),
        (4, Step::Stall),
        (20, Step::Take),
        (3, Step::Reject { keyless: false }),
        (3, Step::Reject { keyless: true }),
        (32, Step::Keep { passes: false }),
        (32, Step::Keep { passes: true }),
        (4, Step::LosePatience),
        (1, Step::Stop { replacing: false }),
        (1, Step::Stop { replacing: true }),
        (1, Step::Die { at_once: false }),
        (1, Step::Die { at_once: true }),
        (1, Step::KillKeeper),
        (8, Step::Resume),
        (12, Step::Watch),
        (12, Step::MarkRead),
    ];
    let steps: Vec<Step> = weights
        .into_iter()
        .flat_map(|(weight, step)| std::iter::repeat_n(step, weight))
        .collect();
    (0..steps.len()).prop_map(move |index| steps[index])
}

fn mode() -> impl Strategy<Value = Mode> {
    let plain = prop::bool::weighted(0.3);
    (plain, any::<bool>(), any::<bool>()).prop_map(|(plain, checks, snapshots)| Mode {
        plain,
        checks,
        snapshots,
    })
}

#[test]
fn nothing_is_lost_nothing_fires_twice_and_no_wait_is_endless() {
    let sessions = (mode(), prop::collection::vec(step(), 0..160));
    for seed in 1..=SEEDS {
        let mut runner = TestRunner::new(Config {
            cases: CASES_FOR_EACH_SEED,
            rng_seed: RngSeed::Fixed(seed),
            failure_persistence: None,
            ..Config::default()
        });
        let result = runner.run(&sessions, |(mode, steps)| {
            play_to_the_end(mode, &steps);
            Ok(())
        });
        if let Err(failure) = result {
            panic!("seed {seed}: {failure}");
        }
    }
}

/// `Rules` checks the state after each record. This adds what must hold once everything has come to rest.
fn play_to_the_end(mode: Mode, steps: &[Step]) {
    let mut world = World::new(mode);
    steps.iter().for_each(|step| world.take(*step));
    world.take(Step::MarkRead);

    // Even if the turn never ends, the keeper alone makes all that is unread ready.
    let keep = Step::Keep { passes: true };
    world.come_to_rest(&[keep, Step::LosePatience]);
    let unread = view::unread(&world.state);
    assert!(
        unread.iter().all(|news| news.is_ready),
        "news waits for ever"
    );
    assert_eq!(world.state.should_wake(), !unread.is_empty());

    // A stop that was announced is carried out. An open dialog would wake, and so hide a silent turn.
    if world.rules.is_stopping {
        world.take(Step::Die { at_once: true });
    }
    world.take(Step::CloseDialog);
    world.come_to_rest(&[keep, Step::LosePatience, Step::Take, Step::Settle]);
    let state = &world.state;
    if !state.is_over() {
        assert!(view::is_queue_empty(state), "a message waits for ever");
        if mode.plain {
            assert!(state.is_working(), "a plain worker works while it lives");
        } else {
            assert!(view::is_idle(state), "pi never became idle");
            assert!(
                state.should_wake() || !world.owes_news,
                "a turn ended in silence"
            );
        }
    }

    world.watch(true);
    world.take(Step::MarkRead);
    assert!(!world.state.should_wake(), "what was read wakes again");
    world.shown.sort_unstable();
    assert_eq!(world.shown, world.rules.happened, "each is shown once");

    // Each message was delivered, was rejected for good or still waits, and the order holds within each mode.
    let mut accounted = world.handled.clone();
    accounted.extend(view::queued_from_supervisor(&world.state));
    assert_eq!(accounted.len(), world.sent.len());
    for delivery in [Delivery::Steer, Delivery::After, Delivery::Now] {
        let sent: Vec<RecordId> = world
            .sent
            .iter()
            .filter(|(_, sent)| *sent == delivery)
            .map(|(id, _)| *id)
            .collect();
        assert!(accounted.iter().filter(|id| sent.contains(id)).eq(&sent));
    }
}

fn outcome_after(steps: &[Step]) -> Option<Outcome> {
    let mut world = World::new(Mode::default());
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
    assert_eq!(
        outcome_after(&[Ping, Die { at_once: false }]),
        Some(Outcome::Ping)
    );
    assert_eq!(
        outcome_after(&[Settle, Die { at_once: false }]),
        Some(Outcome::Exited)
    );
    assert_eq!(
        outcome_after(&[Ping, Reply { fails: true }, Settle]),
        Some(Outcome::Error)
    );
    assert_eq!(
        outcome_after(&[Ping, Reply { fails: true }, Settle, Die { at_once: false }]),
        Some(Outcome::Exited)
    );
}
