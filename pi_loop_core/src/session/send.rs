//! Sending the worker a message. The journal is the queue, so a message outlives any crash.

use std::time::{Duration, Instant};

use super::Session;
use super::observer::Observer;
use crate::model::error::{Error, Result};
use crate::model::message::{Behind, Delivery, Message, Obstacle, Receipt, Sent};
use crate::ping::ping_files;
use crate::ping::summary::Summary;
use crate::report::compose;
use crate::state::State;
use crate::state::capability::Capability;
use crate::state::life::{ApiKey, Phase};
use crate::state::record::{Origin, Record, RecordId};
use crate::store::journal::Journal;
use crate::sys::dir_watcher::DirWatcher;
use crate::sys::text;

/// How long a sender waits for a delivery that should be at once.
const PATIENCE: Duration = Duration::from_secs(15);

impl Session {
    /// Sends `text`, which reaches the model byte for byte and once, as text and never as a command.
    ///
    /// # Errors
    /// [`Error::WorkerDead`], and [`Error::BadText`] unless `text` is a valid [`Message`].
    pub fn send(&self, text: &str, delivery: Delivery) -> Result<Sent> {
        let text = Message::new(text)?.as_str().to_owned();
        let mut observer = self.observe()?;
        let journal = &mut observer.journal;
        self.hand_to_caller(journal.files())?;
        let lock = journal.lock()?;
        self.require_listener(journal.state())?;
        let summary = Summary::superseded(journal)?;
        let earlier_before = journal.state().earlier.last().map(|notice| notice.id);
        let id = journal.record(Record::Sent {
            text,
            delivery,
            origin: Origin::Supervisor,
            summary: summary.stamp,
        })?;
        // The message is stored. From here on, a failure must not make the caller send it again.
        let _ = ping_files::reconcile_locked(journal);
        drop(lock);

        let earlier = &journal.state().earlier;
        let first_new = earlier
            .iter()
            .position(|notice| Some(notice.id) == earlier_before)
            .map_or(0, |at| at + 1);
        let superseded = compose::earlier(journal, &earlier[first_new..])?;
        Ok(Sent {
            receipt: self.await_delivery(&mut observer, id, delivery)?,
            superseded,
            summary: summary.text,
        })
    }

    pub(super) fn require_listener(&self, state: &State) -> Result<()> {
        let name = self.name().clone();
        if !state.has(Capability::Keeper) {
            Err(Error::Foreign { name })
        } else if state.has_exited() {
            Err(Error::WorkerDead {
                name,
                can_resume: state.has(Capability::Resume),
            })
        } else if state.life.key == ApiKey::Missing {
            Err(Error::NoApiKey { name })
        } else {
            Ok(())
        }
    }

    /// Waits for the message `id` to leave the queue, if it is about to.
    fn await_delivery(
        &self,
        observer: &mut Observer,
        id: RecordId,
        delivery: Delivery,
    ) -> Result<Receipt> {
        let mut dir_watcher = DirWatcher::new();
        let start = Instant::now();
        while let Some(ahead) = observer
            .journal
            .state()
            .queue
            .iter()
            .position(|queued| queued.id == id)
        {
            let state = observer.journal.state();
            if state.has_exited() && !state.has(Capability::Resume) {
                return Err(Error::DiedBeforeDelivery {
                    name: self.name().clone(),
                });
            }
            if !is_delivery_imminent(state, delivery) || start.elapsed() > PATIENCE {
                return Ok(Receipt::Queued(Behind {
                    messages: ahead,
                    obstacle: obstacle(state, delivery),
                }));
            }
            // A watch that has only just begun may have missed the delivery, so it is followed by a look at once.
            if !dir_watcher.watch(observer.files().journal_folder()) {
                dir_watcher.wait(PATIENCE);
            }
            let _ = observer.look();
        }
        if let Some(reason) = reason_for_rejection(&observer.journal, id)? {
            return Err(Error::NotDelivered {
                name: self.name().clone(),
                reason,
            });
        }
        let is_confirmed = observer.journal.state().has(Capability::Turns);
        Ok(if is_confirmed {
            Receipt::Delivered
        } else {
            Receipt::Typed
        })
    }
}

fn reason_for_rejection(journal: &Journal, id: RecordId) -> Result<Option<String>> {
    let mut found = None;
    journal.scan(id, &["rejected"], |_, entry| {
        if let Record::Rejected {
            message,
            reason,
            keyless: false,
        } = entry.record
            && message == id
        {
            found = Some(reason);
        }
    })?;
    Ok(found)
}

/// Whether the worker is about to take a message, so that waiting for it is worth a moment.
fn is_delivery_imminent(state: &State, delivery: Delivery) -> bool {
    let life = &state.life;
    let is_beginning_turn = state
        .queue
        .iter()
        .any(|queued| Some(queued.id) == state.turn.message);
    let interrupts = delivery == Delivery::Now && state.has(Capability::Interrupt);
    let is_held_up = state.checks.due.is_some()
        || life.dialog.is_some()
        || state.limit_reached().is_some()
        || (state.is_compacting() && !interrupts)
        || life.key == ApiKey::Missing;
    match life.phase {
        Phase::Exited => false,
        _ if is_beginning_turn => true,
        _ if is_held_up => false,
        Phase::Working => interrupts || !state.has(Capability::Turns),
        Phase::Starting | Phase::Idle => true,
    }
}

fn obstacle(state: &State, delivery: Delivery) -> Obstacle {
    let doing = text::shorten(&state.doing(), 100);
    match state.life.phase {
        Phase::Exited => Obstacle::Death,
        _ if state.checks.due.is_some() => Obstacle::Checks,
        Phase::Working if state.is_closing() => Obstacle::ClosingWords,
        Phase::Working if delivery == Delivery::After => Obstacle::Turn(doing),
        Phase::Working => Obstacle::Step(doing),
        Phase::Starting | Phase::Idle => Obstacle::Other(doing),
    }
}
