//! Running a session's checks.
//!
//! A run is a process of its own, so that it can adopt and end whatever the checks start. It lives only as
//! long as its standard input is open, and so never outlives the one who asked for it.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use crate::bell::QUICK_RECHECK;
use crate::environment::Variables;
use crate::error::{Context, Error, Result};
use crate::lock::Lock;
use crate::processes::{self, Sweep};
use crate::report::Check;
use crate::secrets::Secrets;
use crate::settings::Settings;
use crate::state_dir::{Guarded, StateDir};
use crate::text;

/// How much of the end of a check's output is kept.
const TAIL: usize = 6000;

/// The asker's handle on a run.
pub(crate) struct Run {
    child: Child,
    results: File,
}

impl Run {
    /// In this process's environment, unless another is given.
    pub fn start(helper: &Path, dir: &StateDir, environment: Option<&Variables>) -> Result<Run> {
        let mut command = super::command(helper, "checks", dir);
        if let Some(environment) = environment {
            command.env_clear().envs(environment);
        }
        let mut start = || -> io::Result<Run> {
            let results = tempfile::tempfile_in(dir.run(""))?;
            command
                .stdin(Stdio::piped())
                .stdout(results.try_clone()?)
                .stderr(results.try_clone()?);
            Ok(Run {
                child: command.spawn()?,
                results,
            })
        };
        start().cannot("run the checks of", dir.path())
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for the run to end.
    pub fn results(mut self) -> Result<Vec<Check>> {
        let _lifeline = self.child.stdin.take();
        // The keeper may have reaped it already.
        let _ = self.child.wait();
        let mut results = String::new();
        let read = self
            .results
            .rewind()
            .and_then(|()| self.results.read_to_string(&mut results));
        let parsed = read.ok().and_then(|_| serde_json::from_str(&results).ok());
        parsed.ok_or_else(|| Error::program("running the checks", text::one_line(&results, 300)))
    }

    pub fn cancel(mut self) {
        // `wait` closes standard input first.
        let _ = self.child.wait();
    }
}

enum Event {
    Exited(usize, ExitStatus),
    Cancelled,
}

/// The run itself. It prints the results as JSON.
pub(super) fn serve(dir: &StateDir) -> Result<()> {
    // Away from the terminal: a check must neither read the worker's keys nor die of its Ctrl-C.
    let _ = rustix::process::setsid();
    processes::adopt_orphans();
    let (sender, events) = mpsc::channel();
    let lifeline = sender.clone();
    thread::spawn(move || {
        io::copy(&mut io::stdin(), &mut io::sink()).map(|_| lifeline.send(Event::Cancelled))
    });
    // One run at a time. The asker may give up while we wait for another's.
    let _lock = loop {
        match Lock::exclusive_if_free(&dir.lock(Guarded::Checks))? {
            Some(lock) => break lock,
            None if events.recv_timeout(QUICK_RECHECK).is_ok() => return Ok(()),
            None => {}
        }
    };
    let (settings, secrets) = (Settings::load(dir)?, Secrets::load(dir)?);
    let limit = if settings.check_timeout.is_zero() {
        Duration::MAX
    } else {
        settings.check_timeout
    };

    let mut checks = Vec::new();
    for (index, command) in settings.checks.iter().enumerate() {
        let (output, input) = io::pipe().cannot("run the check", command)?;
        let start = |input: io::PipeWriter| {
            let mut sh = Command::new("/bin/sh");
            sh.args(["-c", command])
                .current_dir(&settings.workdir)
                .stdin(Stdio::null());
            sh.stdout(input.try_clone()?).stderr(input).spawn()
        };
        let (mut child, sender) = (
            start(input).cannot("run the check", command)?,
            sender.clone(),
        );
        thread::spawn(move || {
            child
                .wait()
                .map(|status| sender.send(Event::Exited(index, status)))
        });
        let tail = Tail::of(output, TAIL + secrets.margin());
        // An earlier check that ran out of time reports its exit late.
        let is_current =
            |event: &Event| !matches!(event, Event::Exited(other, _) if *other != index);
        let event = std::iter::from_fn(|| events.recv_timeout(limit).ok()).find(is_current);
        Sweep {
            children: true,
            marked: None,
            spare: &settings.spare,
            spare_pid: None,
        }
        .run();
        let (passed, ending) = match event {
            Some(Event::Cancelled) => return Ok(()),
            Some(Event::Exited(_, status)) if status.success() => (true, String::new()),
            Some(Event::Exited(_, status)) => (false, format!("\n({status})")),
            None => (false, format!("\n(ended at the time limit of {limit:?})")),
        };
        let output = format!("{}{ending}", tail.finish(&secrets).trim_end())
            .trim_start_matches('\n')
            .to_owned();
        checks.push(Check {
            command: secrets.mask(command),
            passed: Some(passed),
            output: Some(output),
        });
    }
    serde_json::to_writer(io::stdout(), &checks)
        .cannot("write the results of the checks in", dir.path())
}

/// The end of a stream, in constant memory.
struct Tail {
    kept: Arc<Mutex<VecDeque<u8>>>,
    size: usize,
    ended: mpsc::Receiver<()>,
}

impl Tail {
    fn of(stream: io::PipeReader, size: usize) -> Tail {
        let (kept, (end, ended)) = (Arc::new(Mutex::new(VecDeque::new())), mpsc::channel());
        let shared = kept.clone();
        thread::spawn(move || {
            let (mut stream, mut chunk, _end) = (BufReader::new(stream), vec![0; 1 << 16], end);
            while let Ok(read @ 1..) = stream.read(&mut chunk) {
                let mut kept = shared.lock().unwrap_or_else(PoisonError::into_inner);
                kept.extend(&chunk[read.saturating_sub(size)..read]);
                let excess = kept.len().saturating_sub(size);
                kept.drain(..excess);
            }
        });
        Tail { kept, size, ended }
    }

    fn finish(self, secrets: &Secrets) -> String {
        // A daemon that was spared may hold the stream open for good.
        let _ = self.ended.recv_timeout(Duration::from_secs(1));
        let mut kept = self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        let text = secrets.mask(&String::from_utf8_lossy(kept.make_contiguous()));
        if kept.len() < self.size {
            return text;
        }
        // The cut may have left half a key, which no fingerprint matches, and half a line.
        let rest = &text[text.ceil_char_boundary(secrets.margin())..];
        format!(
            "…\n{}",
            rest.split_once('\n')
                .map(|(_, lines)| lines)
                .filter(|l| l.len() > TAIL / 2)
                .unwrap_or(rest)
        )
    }
}
