//! Named pipes. They carry data between two processes without ever putting it on a disk.

use std::fs::{File, OpenOptions};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use camino::Utf8Path;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::OFlags;

use super::dir_watcher::Waker;
use super::files;
use super::io_failure::{Context, IoResult};

/// Makes a new FIFO and opens both of its ends, so that neither opening nor using it waits for the other side.
pub(crate) fn create(path: &Utf8Path) -> IoResult<File> {
    files::remove(path)?;
    let mode = nix::sys::stat::Mode::S_IRUSR | nix::sys::stat::Mode::S_IWUSR;
    nix::unistd::mkfifo(path.as_std_path(), mode).cannot("create", path)?;
    without_blocking()
        .read(true)
        .write(true)
        .open(path)
        .cannot("open", path)
}

/// Opens a FIFO for reading. Reads wait for data, but find the end at once if the writer is gone.
pub(crate) fn open_for_reading(path: &Utf8Path) -> IoResult<File> {
    let fifo = without_blocking()
        .read(true)
        .open(path)
        .cannot("open", path)?;
    rustix::fs::fcntl_setfl(&fifo, OFlags::empty()).cannot("open", path)?;
    Ok(fifo)
}

fn without_blocking() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.custom_flags(OFlags::NONBLOCK.bits().cast_signed());
    options
}

/// Receives lines through a FIFO. A thread keeps the FIFO empty, so the writer never waits on a busy reader.
pub(crate) struct LineReceiver {
    fifo: File,
    received: Mutex<Vec<u8>>,
}

impl LineReceiver {
    /// Makes the FIFO, and calls `waker` whenever a line is complete. The thread runs until the process ends.
    pub fn start(path: &Utf8Path, waker: Waker) -> IoResult<Arc<LineReceiver>> {
        let receiver = Arc::new(LineReceiver {
            fifo: create(path)?,
            received: Mutex::default(),
        });
        let for_thread = receiver.clone();
        thread::spawn(move || {
            loop {
                // A signal may end the wait early, which costs only an empty read.
                let _ = poll(&mut [PollFd::new(&for_thread.fifo, PollFlags::IN)], None);
                let (received, new_from) = for_thread.drain();
                if received[new_from..].contains(&b'\n') {
                    waker.wake();
                }
            }
        });
        Ok(receiver)
    }

    /// Takes every whole line that was written before this call, each with its line end.
    pub fn take_lines(&self) -> Vec<u8> {
        let (mut received, _) = self.drain();
        let end = received
            .iter()
            .rposition(|&byte| byte == b'\n')
            .map_or(0, |last| last + 1);
        let unfinished = received.split_off(end);
        std::mem::replace(&mut *received, unfinished)
    }

    /// Empties the FIFO. Returns all that was received, and where the new part of that starts.
    fn drain(&self) -> (MutexGuard<'_, Vec<u8>>, usize) {
        let mut received = self.received.lock().unwrap_or_else(PoisonError::into_inner);
        let new_from = received.len();
        // This always ends in a "would block" error, and keeps what it has read.
        let _ = (&self.fifo).read_to_end(&mut received);
        (received, new_from)
    }
}
