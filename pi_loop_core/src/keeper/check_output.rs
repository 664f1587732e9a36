//! Keeping a check's output, in bounded memory.

use std::collections::VecDeque;
use std::io::{PipeReader, Read};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anstream::adapter::strip_str;

use crate::model::message::TEXT_LIMIT;
use crate::policy::secrets::Secrets;

/// Of a longer output, this many bytes of the start are kept, and as many of the end.
const HALF: usize = TEXT_LIMIT / 2;

#[derive(Default)]
struct Kept {
    start: Vec<u8>,
    end: VecDeque<u8>,
    dropped: usize,
}

pub(super) struct CheckOutput {
    kept: Arc<Mutex<Kept>>,
    has_ended: Receiver<()>,
}

impl CheckOutput {
    /// Starts to read `stream`.
    pub fn of(mut stream: PipeReader) -> CheckOutput {
        let kept = Arc::new(Mutex::new(Kept::default()));
        let for_reader = kept.clone();
        let (on_end, has_ended) = mpsc::channel();
        thread::spawn(move || {
            let mut chunk = vec![0; 1 << 16];
            while let Ok(count @ 1..) = stream.read(&mut chunk) {
                let mut kept = for_reader.lock().unwrap_or_else(PoisonError::into_inner);
                let (for_start, for_end) =
                    chunk[..count].split_at(count.min(HALF - kept.start.len()));
                kept.start.extend(for_start);
                let excess = (kept.end.len() + for_end.len()).saturating_sub(HALF);
                kept.end.drain(..excess);
                kept.dropped += excess;
                kept.end.extend(for_end);
            }
            on_end.send(())
        });
        CheckOutput { kept, has_ended }
    }

    /// The output as a terminal would leave it, without colours, and masked.
    pub fn finish(self, secrets: &Secrets) -> String {
        // A daemon that was spared may hold the stream open for good.
        let _ = self.has_ended.recv_timeout(Duration::from_secs(1));
        let Kept {
            mut start,
            end,
            dropped,
        } = std::mem::take(&mut *self.kept.lock().unwrap_or_else(PoisonError::into_inner));
        if dropped == 0 {
            start.extend(end);
            return secrets.mask(plain(&start));
        }
        // Each cut may have left half a key, which no fingerprint matches.
        let start = secrets.mask(plain(&start));
        let end = secrets.mask(plain(&Vec::from(end)));
        format!(
            "{}\n[{dropped} bytes are left out]\n{}",
            &start[..start.floor_char_boundary(start.len().saturating_sub(secrets.margin()))],
            &end[end.ceil_char_boundary(secrets.margin())..]
        )
    }
}

/// A progress bar draws over its line, so only what follows a line's last CR is kept.
fn plain(output: &[u8]) -> String {
    let output = String::from_utf8_lossy(output);
    let mut plain = String::new();
    for line in output.lines() {
        plain.extend(strip_str(
            line.trim_end_matches('\r')
                .rsplit('\r')
                .next()
                .unwrap_or(line),
        ));
        plain.push('\n');
    }
    plain
}
