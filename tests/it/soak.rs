//! Pings and messages at random, while every kind of process is killed at random.
//!
//! The choices are seeded (`SOAK_SEED`); their timing is the machine's. Most workers are shell scripts, which
//! are quick; some are real agents, whose messages outlive a resume. Those have a worktree, a check, a budget and
//! a model that runs commands and has outages.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Child;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, RwLock};
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::Value;

use crate::contract::{on_loopback_alone, rig_with_every_agent};
use crate::rig::*;

/// What one session's commands were told, and what reached the other side.
#[derive(Default)]
struct Ledger {
    acknowledged_pings: Vec<String>,
    acknowledged_messages: Vec<String>,
    /// How often each ping was printed, not counting repeats after a watcher that was killed.
    reported: BTreeMap<String, u32>,
    /// Printed by a watcher that was killed, perhaps before it had marked them read.
    half_reported: BTreeSet<String>,
    /// Messages that a plain worker's terminal took, or that died with its run.
    taken: BTreeSet<String>,
    died_queued: usize,
    restarts: usize,
}

struct Soak {
    rig: Rig,
    /// The commands that are running now, and so can be killed.
    running: Mutex<BTreeMap<u32, Child>>,
    kills: Mutex<BTreeMap<&'static str, usize>>,
    pings: AtomicUsize,
    messages: AtomicUsize,
    is_calm: AtomicBool,
    /// Nothing is killed while this has a reader.
    truce: RwLock<()>,
}

impl Soak {
    /// Runs a command that may be killed. Returns its exit code, if it was not, and what it printed.
    fn run(&self, line: &str) -> (Option<i32>, String) {
        let mut child = self.rig.spawn(&format!("{line} 2>&1"));
        let (pid, stdout) = (child.id(), child.stdout.take().unwrap());
        self.running.lock().unwrap().insert(pid, child);
        let printed = std::io::read_to_string(stdout).unwrap();
        let mut child = self.running.lock().unwrap().remove(&pid).unwrap();
        (child.wait().unwrap().code(), printed)
    }

    /// The report, unless the watcher was killed.
    fn watch(&self, name: &str, ledger: &Mutex<Ledger>) -> Option<Value> {
        let (code, printed) = self.run(&format!("pi-watch {name} --json --diff --timeout 0.5"));
        assert!(matches!(code, None | Some(0 | 6 | 124)), "{printed}");
        let report: Value = serde_json::from_str(printed.lines().next()?).ok()?;
        let earlier = report["earlier"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|earlier| earlier["outcome"] == "ping");
        let mut ledger = ledger.lock().unwrap();
        for ping in report["pings"].as_array().unwrap().iter().chain(earlier) {
            let message = ping["message"].as_str().unwrap().to_owned();
            let count = ledger.reported.entry(message.clone()).or_default();
            assert_eq!(*count, 0, "{message:?} was reported again");
            *count += u32::from(code.is_some());
            ledger
                .half_reported
                .extend(code.is_none().then_some(message));
        }
        code.map(|_| report)
    }

    /// A relaunch sets the old run aside with all that is unread, so the caller first stops pinging and reads.
    fn restart(&self, name: &str, ledger: &Mutex<Ledger>) {
        ledger.lock().unwrap().restarts += 1;
        let line = if is_agent(name) {
            format!("pi-loop resume {name} --force")
        } else {
            while self.watch(name, ledger).is_none() {}
            self.note_taken(name, ledger);
            format!(
                "pi-launch {name} ../brief.md --force --worker sh -- -c 'exec cat >> ../typed-{name}'"
            )
        };
        let restart = || self.rig.run(&line).get_output().status.success();
        if !restart() && !restart() {
            // On a busy machine, a start can take longer than any keeper is left alive.
            let _truce = self.truce.read().unwrap();
            until("a restart", || restart().then_some(()));
        }
    }

    fn note_taken(&self, name: &str, ledger: &Mutex<Ledger>) {
        let journal = self.rig.read(self.rig.journal(name).as_str());
        let sent = journal
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|r| r["type"] == "sent");
        let mut ledger = ledger.lock().unwrap();
        ledger
            .taken
            .extend(sent.map(|record| record["text"].as_str().unwrap().to_owned()));
        ledger.died_queued += self.rig.status(name)["queued"].as_u64().unwrap() as usize;
    }

    fn drive(&self, name: &str, mut rng: Rng, (pings, messages): (usize, usize)) -> Ledger {
        let (ledger, turn, done) = (
            Mutex::new(Ledger::default()),
            Mutex::new(()),
            AtomicBool::new(false),
        );
        thread::scope(|scope| {
            let watcher = scope.spawn(|| {
                while !done.load(SeqCst) {
                    if self
                        .watch(name, &ledger)
                        .is_some_and(|report| report["state"] == "exited")
                    {
                        let _no_pings = turn.lock().unwrap();
                        self.restart(name, &ledger);
                    }
                }
            });
            for n in 0.. {
                if self.pings.load(SeqCst) >= pings && self.messages.load(SeqCst) >= messages
                    || watcher.is_finished()
                {
                    break;
                }
                thread::sleep(Duration::from_millis(rng.u64(1..20)));
                let (_turn, text) = (turn.lock().unwrap(), format!("{name}-{n}."));
                if rng.usize(..10) > 0 {
                    let (code, printed) = self.run(&format!("pi-notify {name} {text}"));
                    assert!(matches!(code, None | Some(0)), "{printed}");
                    self.pings.fetch_add(code.is_some().into(), SeqCst);
                    ledger
                        .lock()
                        .unwrap()
                        .acknowledged_pings
                        .extend(code.map(|_| text));
                } else if self
                    .run(&format!(
                        "pi-loop send {name} {text} {}",
                        ["", "--after", "--now"][rng.usize(..3)]
                    ))
                    .0
                    == Some(0)
                {
                    self.messages.fetch_add(1, SeqCst);
                    ledger.lock().unwrap().acknowledged_messages.push(text);
                }
            }
            self.is_calm.store(true, SeqCst);
            done.store(true, SeqCst);
        });
        ledger.into_inner().unwrap()
    }

    fn kill_at_random(&self, mut rng: Rng, pause: u64) {
        while !self.is_calm.load(SeqCst) {
            thread::sleep(Duration::from_millis(rng.u64(..pause)));
            let _no_truce = self.truce.write().unwrap();
            let (kind, starts) = match rng.usize(..400) {
                0 => ("tmux server", "tmux"),
                1..12 => ("keeper", "/pi-loop"),
                12..20 => ("worker", "cat"),
                20..22 => ("pi", "pi"),
                22 => ("claude", "claude"),
                23 => ("codex", "codex"),
                _ => ("command", ""),
            };
            let mut running = self.running.lock().unwrap();
            let victim = if kind == "command" {
                rng.choice(running.values_mut().collect::<Vec<_>>())
                    .map(|child| child.id())
            } else if kind == "tmux server" {
                String::from_utf8_lossy(
                    &self.rig.run("tmux display -p '#{pid}'").get_output().stdout,
                )
                .trim()
                .parse()
                .ok()
            } else {
                let all = self.rig.processes().into_iter().filter(|(_, line)| {
                    line.split(' ')
                        .next()
                        .is_some_and(|program| program.ends_with(starts))
                });
                rng.choice(
                    all.filter(|(_, line)| kind != "keeper" || line.contains(" keeper "))
                        .collect::<Vec<_>>(),
                )
                .map(|(pid, _)| pid)
            };
            if let Some(pid) = victim {
                let name = std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
                let command = ["pi-watch", "pi-notify", "pi-loop"]
                    .into_iter()
                    .find(|known| *known == name.trim() && kind == "command");
                kill(pid, Signal::KILL);
                *self
                    .kills
                    .lock()
                    .unwrap()
                    .entry(command.unwrap_or(kind))
                    .or_default() += 1;
            }
        }
    }

    /// Checks a session's ledger, and returns how many of its messages were repeated, and how many never read.
    fn audit(&self, name: &str, ledger: Ledger) -> (Ledger, usize, usize) {
        let (ledger, is_real) = (Mutex::new(ledger), is_agent(name));
        until("the session to come to rest", || {
            let report = self.watch(name, &ledger)?;
            if report["state"] == "exited" && is_real {
                self.restart(name, &ledger);
            }
            let is_quiet =
                report["outcome"] == "timeout" || report["outcome"] == "exited" && !is_real;
            (is_quiet && (!is_real || report["state"] == "idle")).then_some(())
        });
        self.note_taken(name, &ledger);
        let ledger = ledger.into_inner().unwrap();
        let is_lost = |ping: &&String| {
            ledger.reported.get(*ping) != Some(&1) && !ledger.half_reported.contains(*ping)
        };
        assert_eq!(ledger.acknowledged_pings.iter().find(is_lost), None);
        assert!(
            !ledger.reported.contains_key(""),
            "a ping came from nowhere"
        );
        assert_eq!(
            ledger
                .acknowledged_messages
                .iter()
                .find(|text| !ledger.taken.contains(*text)),
            None
        );

        let got: Vec<String> = if is_real {
            self.rig.round(name, &format!("last-of-{name}."));
            // An agent may wrap a message, or join it with others.
            let request = self
                .rig
                .model
                .request_with(&format!("last-of-{name}."))
                .body
                .to_string();
            let words = request.replace("\\n", " ");
            words.split([' ', '"']).map(String::from).collect()
        } else {
            self.rig
                .read(&format!("../typed-{name}"))
                .lines()
                .map(String::from)
                .collect()
        };
        let times = |text: &String| got.iter().filter(|got| *got == text).count();
        let (lost, twice) = [0, 2]
            .map(|n| {
                ledger
                    .acknowledged_messages
                    .iter()
                    .filter(|text| times(text).min(2) == n)
                    .count()
            })
            .into();
        // Typing is unconfirmed: a plain worker can die with a line in its terminal, or still queued.
        assert!(
            lost <= if is_real {
                0
            } else {
                ledger.restarts + ledger.died_queued + 1
            },
            "{name} lost {lost} messages"
        );
        assert!(
            twice <= if is_real { ledger.restarts } else { 0 },
            "{name} got {twice} messages twice"
        );
        (ledger, twice, lost)
    }
}

fn is_agent(name: &str) -> bool {
    !name.starts_with("sh")
}

fn soak(rig: Rig, plain: usize, agents: &[&str], goal: (usize, usize), pause: u64) {
    let seed = env::var("SOAK_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut rng, start) = (Rng::with_seed(seed), Instant::now());
    let requests = AtomicUsize::new(0);
    rig.model
        .rule(move |request| match requests.fetch_add(1, SeqCst) {
            _ if !request.is_turn() => None,
            count if count % 50 == 49 => Some(Reply::Fail(503, "busy")),
            count if count % 3 == 0 => Some(bash(&format!("echo {count} >> a.txt"))),
            _ => None,
        });
    let names: Vec<_> = (0..plain)
        .map(|n| format!("sh{n}"))
        .chain(
            agents
                .iter()
                .enumerate()
                .map(|(n, agent)| format!("{agent}{n}")),
        )
        .collect();
    for name in &names {
        let worker = if is_agent(name) {
            let agent = name.trim_end_matches(char::is_numeric);
            format!(
                "--agent {agent} --worktree --check true --max-tokens 900M --max-time 9h --retry 1h"
            )
        } else {
            format!("--worker sh -- -c 'exec cat >> ../typed-{name}'")
        };
        rig.ok(&format!("pi-launch {name} ../brief.md {worker}"));
    }
    let soak = Soak {
        rig,
        running: Mutex::default(),
        kills: Mutex::default(),
        pings: 0.into(),
        messages: 0.into(),
        is_calm: false.into(),
        truce: RwLock::default(),
    };
    let ledgers: Vec<Ledger> = thread::scope(|scope| {
        let (soak, killer) = (&soak, rng.fork());
        scope.spawn(move || soak.kill_at_random(killer, pause));
        let drivers: Vec<_> = names
            .iter()
            .map(|name| (name, rng.fork()))
            .map(|(name, rng)| scope.spawn(move || soak.drive(name, rng, goal)))
            .collect();
        let ledgers: Vec<_> = drivers.into_iter().map(|driver| driver.join()).collect();
        soak.is_calm.store(true, SeqCst);
        ledgers.into_iter().map(Result::unwrap).collect()
    });
    let audits: Vec<_> = names
        .iter()
        .zip(ledgers)
        .map(|(name, ledger)| soak.audit(name, ledger))
        .collect();

    let rig = &soak.rig;
    assert_eq!(rig.ok("tmux list-buffers 2>/dev/null; true"), "");
    names
        .iter()
        .for_each(|name| drop(rig.ok(&format!("pi-loop stop {name} --purge --force"))));
    until("every process to end", || {
        rig.processes().is_empty().then_some(())
    });
    assert_eq!(
        rig.ok("ls -A ../state; find ~/.local/state -type f; git status --short; ls ../tmp | grep -v 'jiti\\|node-compile-cache\\|claude-\\|cc-socks\\|codex-'; true"),
        ""
    );
    let sum = |count: fn(&(Ledger, usize, usize)) -> usize| audits.iter().map(count).sum::<usize>();
    println!(
        "seed {seed}, {:.0?}: {:?} pings and {:?} messages acknowledged ({} to agents); {} restarts; kills {:?}; \
         {} pings printed by a watcher that was then killed; {} messages repeated; \
         {} died unread with a plain worker",
        start.elapsed(),
        soak.pings,
        soak.messages,
        names
            .iter()
            .zip(&audits)
            .filter(|(name, _)| is_agent(name))
            .map(|(_, a)| a.0.acknowledged_messages.len())
            .sum::<usize>(),
        sum(|(ledger, ..)| ledger.restarts),
        soak.kills.lock().unwrap(),
        sum(|(ledger, ..)| ledger.half_reported.len()),
        sum(|(_, twice, _)| *twice),
        sum(|(.., unread)| *unread),
    );
}

#[test]
fn a_short_soak_loses_and_repeats_nothing() {
    soak(Rig::in_git(), 5, &["pi"], (500, 50), 30);
}

#[test]
#[ignore = "takes minutes: tests/run --all"]
fn a_long_soak_loses_and_repeats_nothing() {
    let agents = ["pi", "pi", "pi", "claude", "claude", "codex", "codex"];
    on_loopback_alone(|| soak(rig_with_every_agent(), 13, &agents, (10_000, 1000), 100));
}
