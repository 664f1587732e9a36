//! Keeping the end of a check's output, in constant memory.

use std::collections::VecDeque;
use std::io::{PipeReader, Read};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use crate::policy::secrets::Secrets;

/// How many bytes from the end are shown.
const TAIL_SIZE: usize = 6000;

pub(super) struct OutputTail {
    kept: Arc<Mutex<VecDeque<u8>>>,
    capacity: usize,
    has_ended: Receiver<()>,
}

impl OutputTail {
    /// Starts to read `stream`.
    pub fn of(mut stream: PipeReader, secrets: &Secrets) -> OutputTail {
        let capacity = TAIL_SIZE + secrets.margin();
        let kept = Arc::new(Mutex::new(VecDeque::new()));
        let for_reader = kept.clone();
        let (on_end, has_ended) = mpsc::channel();
        thread::spawn(move || {
            let mut chunk = vec![0; 1 << 16];
            while let Ok(count @ 1..) = stream.read(&mut chunk) {
                let mut kept = for_reader.lock().unwrap_or_else(PoisonError::into_inner);
                kept.extend(&chunk[count.saturating_sub(capacity)..count]);
                let excess = kept.len().saturating_sub(capacity);
                kept.drain(..excess);
            }
            on_end.send(())
        });
        OutputTail {
            kept,
            capacity,
            has_ended,
        }
    }

    /// The end of the output, masked. It starts with `…` if there was more.
    pub fn finish(self, secrets: &Secrets) -> String {
        // A daemon that was spared may hold the stream open for good.
        let _ = self.has_ended.recv_timeout(Duration::from_secs(1));
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        let text = secrets.mask(String::from_utf8_lossy(kept.make_contiguous()).into_owned());
        if kept.len() < self.capacity {
            return text;
        }
        // The cut may have left half a key, which no fingerprint matches, and half a line.
        let rest = &text[text.ceil_char_boundary(secrets.margin())..];
        let whole_lines = rest
            .split_once('\n')
            .map(|(_, lines)| lines)
            .filter(|lines| lines.len() > TAIL_SIZE / 2);
        format!("…\n{}", whole_lines.unwrap_or(rest))
    }
}
