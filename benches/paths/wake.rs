//! From a signal to the waiter's exit.

use std::fmt::Write;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use pi_loop_core::{PingProtocol, Session, Watcher};
use rustix::process::Signal;

use crate::rig::*;
use crate::table::Target::{AtMost, None, TimesLess};
use crate::table::*;

/// For a waiter to start and fall asleep.
const SETTLE: Duration = Duration::from_millis(60);
const SAMPLES: usize = 100;

/// Starts `waiter`, pauses, and times from the start of `signal` to the waiter's exit.
fn wake(rig: &Rig, waiter: &str, pause: Duration, signal: impl FnOnce()) -> f64 {
    let mut waiter = bare(rig, waiter).spawn().unwrap();
    sleep(pause);
    assert!(
        waiter.try_wait().unwrap().is_none(),
        "the waiter did not wait"
    );
    let exit = thread::spawn(move || waiter.wait().map(|_| Instant::now()).unwrap());
    let start = Instant::now();
    signal();
    (exit.join().unwrap() - start).as_secs_f64() * 1000.0
}

fn wake_by(rig: &Rig, waiter: &str, pause: Duration, signal: &str) -> f64 {
    let mut signal = bare(rig, signal);
    wake(rig, waiter, pause, || {
        assert!(signal.status().unwrap().success())
    })
}

fn wake_in_library(sessions: Vec<Session>, pause: Duration, signal: impl FnOnce()) -> f64 {
    let woken = thread::spawn(|| {
        Watcher::new(sessions)
            .wait()
            .unwrap()
            .mark_read()
            .map(|_| Instant::now())
            .unwrap()
    });
    sleep(pause);
    let start = Instant::now();
    signal();
    (woken.join().unwrap() - start).as_secs_f64() * 1000.0
}

/// A poller is caught at a random point of its period.
fn phase(period: f64) -> Duration {
    SETTLE + Duration::from_secs_f64(period * fastrand::f64())
}

/// Ten sessions at a time, or the scripts alone would take minutes. They sleep nearly all the while.
fn scripts(rig: &Rig, poll: f64, signal: impl Fn(&str) -> String + Sync) -> Samples {
    let sample = |name: &str| {
        rig.ok(&format!(
            "WORKER='sh -c \"sleep 600\"' launch.sh {name} ../brief.md; touch ../state/{name}/summary.md"
        ));
        wake_by(
            rig,
            &format!("env POLL={poll} watch.sh {name}"),
            phase(poll) + SETTLE,
            &signal(name),
        )
    };
    thread::scope(|scope| {
        let lanes: Vec<_> = (0..10)
            .map(|n| {
                scope.spawn(move || {
                    (0..SAMPLES / 10)
                        .map(|_| sample(&format!("sh{n}")))
                        .collect::<Vec<_>>()
                })
            })
            .collect();
        lanes
            .into_iter()
            .flat_map(|lane| lane.join().unwrap())
            .collect()
    })
}

fn workmux() -> Option<Samples> {
    let program = std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|dir| dir.join("workmux"))
        .find(|file| file.exists())?;
    let mut rig = Rig::in_git();
    rig.link("workmux", program.as_path().try_into().unwrap());
    rig.write("~/.config/workmux/config.yaml", "nerdfont: false\n");
    rig.ok(
        "tmux new -d -s main; workmux add job --background --no-pane-cmds --parent-session main",
    );
    let pane = rig.ok("tmux list-panes -a -F '#{socket_path},#{pid},0 #{pane_id}' | tail -1");
    rig.env.extend(
        ["TMUX", "TMUX_PANE"]
            .map(String::from)
            .into_iter()
            .zip(pane.split_whitespace().map(String::from)),
    );
    Some(Samples::of(21, || {
        rig.ok("workmux set-window-status working");
        wake_by(
            &rig,
            "workmux wait job",
            phase(2.0),
            "workmux set-window-status done",
        )
    }))
}

pub fn ping() {
    let rig = Rig::in_git();
    let by_script = |name: &str| format!("pi-notify.sh {name} done");
    let (slow, quick) = (scripts(&rig, 1.0, by_script), scripts(&rig, 0.1, by_script));
    rig.ok("for n in $(seq 100); do seq $n > file-$n; done; git add .; git commit -qm more");
    rig.plain("fix", "", "sleep 6000");
    let edit = || rig.write("a.txt", &format!("{}\n", fastrand::u64(..)));
    let session = crate::open(&rig, "fix");
    let send = |session: &Session| {
        PingProtocol::new(session.dir().clone())
            .send("done")
            .unwrap()
    };
    let [binary, library] = Samples::in_turn(
        SAMPLES,
        [
            &mut || {
                (
                    edit(),
                    wake_by(&rig, "pi-watch fix", SETTLE, "pi-notify fix done"),
                )
                    .1
            },
            &mut || {
                (
                    edit(),
                    wake_in_library(vec![session.clone()], SETTLE, || send(&session)),
                )
                    .1
            },
        ],
    );
    let peer = workmux();
    for (path, ours) in [("Ping, in git", binary), ("Ping, in git, library", library)] {
        row(
            path,
            ours.median(),
            ("scripts", slow.median()),
            TimesLess(50.0),
        );
        row(
            &format!("{path}, p99"),
            ours.p99(),
            ("scripts", slow.p99()),
            TimesLess(10.0),
        );
        row(
            path,
            ours.median(),
            ("scripts at 0.1 s", quick.median()),
            None,
        );
        peer.iter().for_each(|peer| {
            row(
                path,
                ours.median(),
                ("workmux", peer.median()),
                TimesLess(100.0),
            )
        });
    }
    rig.ok("echo x >> b.txt; echo x > new.txt; pi-notify fix 'fixed the off-by-one, added a test'");
    row_in(
        "chars",
        "Our lines in a usual report",
        rig.ok("pi-watch fix").chars().count() as f64,
        ("the limit", 500.0),
        AtMost(1.0),
    );

    let rig = Rig::new();
    rig.plain("fix", "", "sleep 6000");
    let session = crate::open(&rig, "fix");
    let [binary, library, floor] = Samples::in_turn(
        SAMPLES,
        [
            &mut || wake_by(&rig, "pi-watch fix", SETTLE, "pi-notify fix done"),
            &mut || wake_in_library(vec![session.clone()], SETTLE, || send(&session)),
            &mut || wake_by(&rig, "tmux wait-for ping", SETTLE, "tmux wait-for -S ping"),
        ],
    );
    row(
        "Ping, outside git",
        binary.median(),
        ("`tmux wait-for`", floor.median()),
        AtMost(3.0),
    );
    row(
        "Ping, outside git, library",
        library.median(),
        ("`tmux wait-for`", floor.median()),
        AtMost(3.0),
    );
}

pub fn ending() {
    let rig = Rig::in_git();
    let slow = scripts(&rig, 1.0, |name| format!("tmux kill-session -t ={name}"));
    let baseline = ("scripts, a death", slow.median());
    let doomed = || {
        rig.plain("fix", "", "echo x >> a.txt; exec sleep 600");
        let worker = rig.worker("fix");
        move || kill(worker, Signal::KILL)
    };
    let [binary, library] = Samples::in_turn(
        31,
        [
            &mut || wake(&rig, "pi-watch fix", SETTLE, doomed()),
            &mut || {
                let signal = doomed();
                wake_in_library(vec![crate::open(&rig, "fix")], SETTLE, signal)
            },
        ],
    );
    row("A death", binary.median(), baseline, TimesLess(20.0));
    row(
        "A death, library",
        library.median(),
        baseline,
        TimesLess(20.0),
    );

    rig.pi("--wait", []);
    let ending = || {
        let (gate, requests) = (Gate::default(), rig.model.count());
        rig.model
            .script([bash("echo x >> a.txt"), gate.then(say("Done."))]);
        rig.ok("pi-loop send fix More.");
        rig.model.request(requests + 2);
        move || gate.open()
    };
    let [binary, library] = Samples::in_turn(
        31,
        [
            &mut || wake(&rig, "pi-watch fix", SETTLE, ending()),
            &mut || wake_in_library(vec![crate::open(&rig, "fix")], SETTLE, ending()),
        ],
    );
    row("pi's turn ends", binary.median(), baseline, TimesLess(20.0));
    row(
        "pi's turn ends, library",
        library.median(),
        baseline,
        TimesLess(20.0),
    );
}

pub fn many_sessions() {
    let rig = Rig::new();
    for n in 0..200 {
        rig.plain(
            &format!("w{n}"),
            &quote(rig.ok(&format!("mktemp -d {}/w.XXXX", rig.top)).trim()),
            "exec sleep 6000",
        );
    }
    let all = || Session::list(rig.state_root(), crate::tmux(&rig)).unwrap();
    let send = || {
        PingProtocol::new(crate::open(&rig, "w7").dir().clone())
            .send("done")
            .unwrap()
    };
    let pause = SETTLE * 4;
    let [one, many, one_in_library, many_in_library] = Samples::in_turn(
        31,
        [
            &mut || wake_by(&rig, "pi-watch w7", pause, "pi-notify w7 done"),
            &mut || wake_by(&rig, "pi-watch --any", pause, "pi-notify w7 done"),
            &mut || wake_in_library(vec![crate::open(&rig, "w7")], pause, send),
            &mut || wake_in_library(all(), pause, send),
        ],
    );
    row(
        "Ping, 200 sessions in one watcher",
        many.median(),
        ("one session", one.median()),
        AtMost(2.0),
    );
    row(
        "Ping, 200 sessions, library",
        many_in_library.median(),
        ("one session", one_in_library.median()),
        AtMost(2.0),
    );
    let instances =
        rig.ok("pi-watch --any >/dev/null & sleep 1; ls -l /proc/$!/fd | grep -c inotify; kill $!");
    row_in(
        "",
        "inotify instances for 200 sessions",
        instances.trim().parse().unwrap(),
        ("the limit", 1.0),
        AtMost(1.0),
    );

    let [binary, library, floor] = Samples::in_turn(
        31,
        [
            &mut || time_command(&rig, "pi-loop status"),
            &mut || {
                time(|| {
                    all()
                        .iter()
                        .map(|session| session.status().unwrap())
                        .collect::<Vec<_>>()
                })
            },
            &mut || time_command(&rig, "tmux list-sessions"),
        ],
    );
    row(
        "`status`, 200 sessions",
        binary.median(),
        ("`tmux list-sessions`", floor.median()),
        AtMost(5.0),
    );
    row(
        "`status`, 200 sessions, library",
        library.median(),
        ("`tmux list-sessions`", floor.median()),
        AtMost(5.0),
    );
}

/// Appends tool calls, as the bridge would.
pub fn lengthen(rig: &Rig, session: &str, records: usize) {
    let mut lines = String::new();
    for n in 0..records / 2 {
        let head = r#"{"time":"2027-01-01T00:00:00Z","type":"tool"#;
        writeln!(
            lines,
            "\n{head}\",\"call\":\"{n}\",\"text\":\"bash: cargo test case_{n}\"}}"
        )
        .unwrap();
        writeln!(
            lines,
            "\n{head}_done\",\"call\":\"{n}\",\"digest\":\"{n:016}\"}}"
        )
        .unwrap();
    }
    rig.write("../records", &lines);
    rig.ok(&format!(
        "cat ../records >> {}; pi-loop status {session}",
        rig.journal(session)
    ));
}

pub fn long_journal() {
    let rig = Rig::new();
    for name in ["long", "empty"] {
        rig.plain(name, "", "sleep 6000");
    }
    lengthen(&rig, "long", 100_000);
    let ping = |name: &str| {
        wake_by(
            &rig,
            &format!("pi-watch {name}"),
            SETTLE,
            &format!("pi-notify {name} done"),
        )
    };
    let status = |name: &str| time_command(&rig, &format!("pi-loop status {name}"));
    let in_library = |name: &str| time(|| crate::open(&rig, name).status().unwrap());
    let paths = [
        ("Ping", &ping as &dyn Fn(&str) -> f64),
        ("`status`", &status),
        ("`status`, library", &in_library),
    ];
    for (path, sample) in paths {
        let [long, empty] = Samples::in_turn(51, [&mut || sample("long"), &mut || sample("empty")]);
        row(
            &format!("{path}, 100,000 records"),
            long.median(),
            ("a new journal", empty.median()),
            AtMost(1.5),
        );
    }
}

/// Makes this many sessions that have ended and were reported.
pub fn end_sessions(rig: &Rig, count: usize) {
    rig.ok(&format!("for n in $(seq {count}); do pi-launch old$n ../brief.md --no-sandbox --worker true --wait; test $? = 6 || exit; done"));
}

pub fn ended_sessions() {
    let rigs = [Rig::new(), Rig::new()];
    end_sessions(&rigs[0], 1000);
    for rig in &rigs {
        rig.plain("fix", "", "sleep 6000");
    }
    let ping = |rig: &Rig| rig.ok("pi-notify fix done");
    let any = |rig: &Rig| {
        Watcher::any(rig.state_root(), crate::tmux(rig))
            .wait()
            .unwrap()
            .mark_read()
            .unwrap()
    };
    let statuses = |rig: &Rig| {
        Session::list_current(rig.state_root(), crate::tmux(rig))
            .unwrap()
            .0[0]
            .status()
            .unwrap()
    };
    let paths = [
        (
            "`status`",
            &(|rig: &Rig| time_command(rig, "pi-loop status")) as &dyn Fn(&Rig) -> f64,
        ),
        ("`status`, library", &|rig| time(|| statuses(rig))),
        ("`--any` with a ping unread", &|rig| {
            (
                ping(rig),
                sleep(SETTLE),
                time_command(rig, "pi-watch --any"),
            )
                .2
        }),
        ("`--any` with a ping unread, library", &|rig| {
            (ping(rig), sleep(SETTLE), time(|| any(rig))).2
        }),
    ];
    for (path, sample) in paths {
        let [many, none] =
            Samples::in_turn(31, [&mut || sample(&rigs[0]), &mut || sample(&rigs[1])]);
        row(
            &format!("{path}, beside 1,000 ended sessions"),
            many.median(),
            ("beside none", none.median()),
            AtMost(2.0),
        );
    }
}
