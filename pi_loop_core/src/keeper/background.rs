//! Work that runs beside the keeper's loop.

use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;

use crate::state::record::Record;
use crate::sys::dir_watcher::Waker;

/// A thread whose result is some records.
pub(super) struct Background(Receiver<Vec<Record>>);

impl Background {
    /// Starts `work`, and calls `waker` when it has ended.
    pub fn start(waker: Waker, work: impl FnOnce() -> Vec<Record> + Send + 'static) -> Background {
        let (sender, result) = mpsc::channel();
        thread::spawn(move || {
            let _ = sender.send(work());
            waker.wake();
        });
        Background(result)
    }

    /// The records, once the work has ended. Work that has panicked has none.
    pub fn result(&self) -> Option<Vec<Record>> {
        match self.0.try_recv() {
            Ok(records) => Some(records),
            Err(TryRecvError::Empty) => None,
            Err(TryRecvError::Disconnected) => Some(Vec::new()),
        }
    }
}
