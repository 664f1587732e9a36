//! What each record does to the state.

use jiff::Timestamp;

use super::{Kind, Life, Notice, OpenSpan, Phase, Pings, Queued, Round, State, Turn};
use crate::record::{Delivery, Edge, Entry, Id, Origin, Record, Snapshot};
use crate::report::Stall;

/// The same call with the same result this many times running is a loop.
const LOOP: u32 = 10;

impl State {
    pub fn apply(&mut self, id: Id, entry: &Entry) {
        match &entry.record {
            Record::Launched { mode, task } => (self.mode, self.task) = (Some(*mode), task.clone()),
            Record::Starting { terminal } => {
                self.supersede(|_| true);
                self.life = Life {
                    terminal: Some(terminal.clone()),
                    began: Some(entry.time),
                    ..Life::default()
                };
            }
            Record::Adopted { terminal, logged } => {
                let terminal = Some(terminal.clone());
                self.unread.retain(|notice| notice.kind.is_ping());
                *self = State {
                    life: Life {
                        phase: Phase::Working,
                        accepted: true,
                        terminal,
                        ..Life::default()
                    },
                    pings: Pings {
                        logged: *logged,
                        ..self.pings.clone()
                    },
                    unread: std::mem::take(&mut self.unread),
                    summary: self.summary,
                    ..State::default()
                };
            }
            Record::Shares { session } if !self.neighbours.contains(session) => {
                self.neighbours.push(session.clone());
            }
            Record::Started => {
                self.life.started = true;
                self.life.accepted |= self.mode().plain;
            }
            Record::Ready {
                version,
                conversation,
            } => {
                self.life.pi_version = Some(version.clone());
                self.conversation = conversation.clone();
                if self.life.phase == Phase::Starting {
                    self.life.phase = Phase::Idle;
                }
            }
            Record::Untrusted => self.life.untrusted = true,
            Record::Stopping { replacing, .. } if !self.has_exited() => {
                (self.life.stopping, self.life.replacing) = (true, *replacing);
            }
            Record::Exited(death) => self.die(id, entry.time, death.at_once),
            Record::Lost => {
                self.die(id, entry.time, true);
                self.span = None;
                self.unread
                    .iter_mut()
                    .for_each(|notice| notice.needs_snapshot = false);
            }

            Record::Sent {
                delivery,
                origin,
                summary,
                ..
            } => {
                let place = if *origin == Origin::Brief {
                    0
                } else {
                    self.queue.len()
                };
                self.queue.insert(
                    place,
                    Queued {
                        id,
                        delivery: *delivery,
                        origin: *origin,
                    },
                );
                self.summary = summary.or(self.summary);
                if *origin != Origin::Note {
                    self.instruct();
                }
                if *delivery == Delivery::Now {
                    self.checks.due = None;
                }
            }
            Record::Typed { .. } => {
                self.turn.typed = true;
                self.instruct();
            }
            Record::Began { turn, message } if !self.has_exited() => {
                self.begin(turn, *message, entry.time)
            }
            Record::Delivered { message } => self.deliver(*message),
            Record::Rejected {
                message, keyless, ..
            } => {
                // Without a key nothing is wrong with the message, so it waits for a resume.
                self.life.keyless = *keyless;
                self.queue
                    .retain(|queued| *keyless || queued.id != *message);
                self.notify(id, Kind::Error, Some(id));
            }

            Record::Tool { call, text } => {
                self.progress();
                (self.turn.covered, self.turn.last_ping) = (false, None);
                self.turn.tools.push((call.clone(), text.clone()));
            }
            Record::ToolDone { call, digest } => self.finish_tool(id, call, digest),
            Record::Replied { text, error, usage } => {
                self.progress();
                self.usage += *usage;
                self.round.usage += *usage;
                self.turn.failure = error.is_some().then_some(id);
                self.turn.covered &= error.is_none();
                if error.is_none() && !text.trim().is_empty() {
                    self.round.last_words = Some(id);
                }
            }
            Record::Compacting { done } => self.life.compacting = !done,
            Record::Dialog { title } => {
                self.life.dialog = Some(title.clone());
                self.notify(id, Kind::Blocked, Some(id));
            }
            Record::DialogClosed => {
                self.life.dialog = None;
                self.unread.retain(|notice| notice.kind != Kind::Blocked);
            }
            Record::Stalled { stall, pulse } if self.is_working() => {
                self.turn.stalled_at = Some(*pulse);
                self.notify(id, Kind::Stalled(*stall), None);
            }
            Record::Settled { aborted } if self.is_working() => {
                self.settle(id, entry.time, *aborted)
            }

            Record::Ping { logged, .. } => self.ping(id, *logged),
            Record::Lowered => self.pings.raised = false,
            Record::Blocked { .. } => self.violations.push(id),
            Record::Snapshot(snapshot) => self.snapshot(id, snapshot),
            Record::Checked {
                of, checks, fix, ..
            } if self.checks.due == Some(*of) => {
                self.verdict(
                    id,
                    checks.iter().all(|check| check.passed == Some(true)),
                    fix.is_some(),
                );
            }
            Record::Overdue if self.checks.due.is_none() => self.release(),

            Record::Read { through, summary } => {
                self.unread.retain(|notice| notice.id >= *through);
                self.earlier.retain(|notice| notice.id >= *through);
                self.violations.retain(|violation| violation >= through);
                self.summary = summary.or(self.summary);
            }
            Record::Skipped { summary } => {
                self.supersede(|_| true);
                self.summary = summary.or(self.summary);
            }
            _ => {}
        }
    }

    fn notice(&self, id: Id, kind: Kind, words: Option<Id>) -> Notice {
        let shows_changes = !matches!(
            kind,
            Kind::Stalled(_) | Kind::Blocked | Kind::Verdict { .. }
        );
        Notice {
            id,
            round: self.round.number,
            kind,
            words,
            needs_snapshot: shows_changes && self.span.is_some(),
            needs_verdict: shows_changes && self.checks.owed.is_some(),
        }
    }

    fn notify(&mut self, id: Id, kind: Kind, words: Option<Id>) {
        self.unread.push(self.notice(id, kind, words));
    }

    fn supersede(&mut self, is_stale: impl Fn(Kind) -> bool) {
        let stale = self.unread.extract_if(.., |notice| is_stale(notice.kind));
        // A verdict that passed has nothing to add to its ping.
        self.earlier
            .extend(stale.filter(|n| !matches!(n.kind, Kind::Verdict { .. }) || n.words.is_some()));
    }

    /// Nothing that happened before an instruction wakes anyone after it. But no message revives the dead.
    fn instruct(&mut self) {
        self.supersede(|kind| kind != Kind::Exited);
        self.checks.owed = None;
        self.turn.covered = false;
        self.pings.last = None;
        self.release();
    }

    fn release(&mut self) {
        self.unread
            .iter_mut()
            .for_each(|notice| notice.needs_verdict = false);
    }

    /// A silence that nobody has read of is no news once it is over.
    fn progress(&mut self) {
        self.unread
            .retain(|notice| !matches!(notice.kind, Kind::Stalled(Stall::Model | Stall::Command)));
    }

    fn origin(&self, message: Option<Id>) -> Option<Origin> {
        self.queue
            .iter()
            .find(|queued| Some(queued.id) == message)
            .map(|queued| queued.origin)
    }

    fn begin(&mut self, turn: &str, message: Option<Id>, time: Timestamp) {
        self.supersede(|kind| matches!(kind, Kind::Idle | Kind::Error));
        (self.life.phase, self.life.keyless) = (Phase::Working, false);
        self.turn = Turn {
            id: turn.to_owned(),
            message,
            ..Turn::default()
        };
        self.checks.due = None;
        if self.origin(message) == Some(Origin::Fix) {
            (self.round.ended, self.round.verdict, self.round.last_words) = (None, None, None);
        } else {
            let next = Round {
                number: self.round.number + 1,
                began: Some(time),
                ..Round::default()
            };
            self.round.ended.get_or_insert(time);
            self.previous_round = std::mem::replace(&mut self.round, next);
        }
    }

    fn deliver(&mut self, message: Option<Id>) {
        let origin = self.origin(message);
        self.queue.retain(|queued| Some(queued.id) != message);
        if origin != Some(Origin::Note) {
            self.life.accepted = true;
            (self.turn.covered, self.turn.last_ping) = (false, None);
            self.turn.typed &= message.is_some();
            self.turn.repeats = Default::default();
            if origin != Some(Origin::Fix) {
                self.checks.fixes = 0;
            }
        }
    }

    fn finish_tool(&mut self, id: Id, call: &str, digest: &str) {
        self.progress();
        self.turn.tools.retain(|(running, _)| running != call);
        if self.turn.repeats.0 != digest {
            self.turn.repeats = (digest.to_owned(), 0);
            self.unread
                .retain(|notice| notice.kind != Kind::Stalled(Stall::Loop));
        }
        self.turn.repeats.1 = self.turn.repeats.1.saturating_add(1);
        if self.turn.repeats.1 == LOOP {
            self.notify(id, Kind::Stalled(Stall::Loop), None);
        }
    }

    fn ping(&mut self, id: Id, logged: u64) {
        self.pings = Pings {
            raised: true,
            logged,
            last: Some(id),
        };
        self.turn.covered = true;
        let mode = self.mode();
        self.turn.last_ping = (!mode.plain).then_some(id);
        if mode.checks && mode.plain && self.is_working() {
            (self.checks.due, self.round.verdict) = (Some(id), None);
        }
        if mode.checks && (self.is_working() || self.checks.due.is_some()) {
            self.checks.owed = Some(true);
        }
        // A plain worker may ping before the keeper has noted that it typed the turn's message.
        let waits = |queued: &Queued| {
            queued.origin == Origin::Supervisor && Some(queued.id) != self.turn.message
        };
        let before_delivery = self.turn.typed || self.queue.iter().any(waits);
        self.notify(id, Kind::Ping { before_delivery }, Some(id));
    }

    /// What the end of a turn and a death have in common.
    fn end_turn(&mut self, time: Timestamp, phase: Phase) {
        self.life.phase = phase;
        self.life.compacting = false;
        self.round.ended.get_or_insert(time);
        self.turn.tools.clear();
        self.turn.typed = false;
        self.unread
            .retain(|notice| !matches!(notice.kind, Kind::Stalled(_)));
    }

    fn settle(&mut self, id: Id, time: Timestamp, aborted: bool) {
        self.end_turn(time, Phase::Idle);
        self.turn.aborted = aborted;
        if self.life.stopping {
            return;
        }
        let failure = self.turn.failure.filter(|_| !aborted);
        let interrupted = self
            .queue
            .iter()
            .any(|queued| queued.delivery == Delivery::Now);
        let goes_on = self.has_instruction();
        if failure.is_some() {
            self.checks.owed = None;
            self.release();
        } else if self.mode().checks && !interrupted {
            self.checks.due = Some(id);
            if !goes_on && !self.turn.covered {
                self.checks.owed.get_or_insert(false);
            }
            // A ping that was overdue, but that nobody has read, can wait for the result after all.
            let owed = self.checks.owed.is_some();
            self.unread
                .iter_mut()
                .filter(|n| n.kind.is_ping())
                .for_each(|ping| ping.needs_verdict = owed);
        }
        let notice = match failure {
            Some(_) => self.notice(id, Kind::Error, failure),
            None if self.turn.covered
                || interrupted
                || goes_on && self.turn.last_ping.is_some() =>
            {
                return;
            }
            None => self.notice(id, Kind::Idle, self.round.last_words),
        };
        // With a message waiting, the worker is about to go on: its pause is no news.
        if goes_on {
            &mut self.earlier
        } else {
            &mut self.unread
        }
        .push(notice);
    }

    fn die(&mut self, id: Id, time: Timestamp, at_once: bool) {
        if at_once || self.life.stopping {
            (self.checks.due, self.checks.owed) = (None, None);
            self.release();
        } else if self.checks.owed.is_some() {
            self.checks.due.get_or_insert(id);
        }
        if !self.has_exited() {
            self.end_turn(time, Phase::Exited);
            (self.life.death, self.life.dialog) = (Some(id), None);
            self.unread.retain(|notice| notice.kind != Kind::Blocked);
            if !self.life.replacing {
                self.notify(id, Kind::Exited, None);
            }
        }
    }

    fn snapshot(&mut self, id: Id, snapshot: &Snapshot) {
        let round = if snapshot.round == self.round.number {
            &mut self.round
        } else {
            &mut self.previous_round
        };
        round.snapshot = Some(id);
        match snapshot.edge {
            Edge::Open => {
                let from = snapshot.tree.clone();
                self.span = Some(OpenSpan {
                    turn: snapshot.turn.clone(),
                    round: snapshot.round,
                    from,
                });
            }
            Edge::Within => {}
            Edge::Close => {
                let span = self
                    .span
                    .take()
                    .and_then(|span| span.from)
                    .zip(snapshot.tree.clone());
                round.spans.extend(span.filter(|(from, to)| from != to));
            }
        }
        if !snapshot.findings.is_empty() {
            self.violations.push(id);
        }
        for notice in &mut self.unread {
            notice.needs_snapshot &= notice.id >= snapshot.through && self.span.is_some();
        }
    }

    fn verdict(&mut self, id: Id, passed: bool, fix: bool) {
        (self.checks.due, self.round.verdict) = (None, Some(id));
        let words = (!passed).then_some(id);
        // The keeper chose to fix before it could see a death or an instruction that has come since.
        if fix && !self.has_exited() && !self.has_instruction() {
            self.instruct();
            self.checks.fixes += 1;
            self.queue.push(Queued {
                id,
                delivery: Delivery::After,
                origin: Origin::Fix,
            });
        } else if let Some(pinged) = self.checks.owed.take() {
            self.release();
            self.notify(id, Kind::Verdict { pinged }, words);
        } else if !passed {
            self.earlier
                .push(self.notice(id, Kind::Verdict { pinged: false }, words));
        }
    }
}
