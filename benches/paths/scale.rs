//! Large repositories, the guard, and how the other commands grow with their job.

use std::time::Duration;
use std::{fs, thread};

use pi_loop_core::{PingProtocol, Rounds, Session};

use crate::rig::*;
use crate::table::Target::{AtMost, None};
use crate::table::*;

pub fn repo_of(files: usize) -> Rig {
    let rig = Rig::in_git();
    for n in 0..files {
        rig.write(
            &format!("src/d{}/e{}/f{n}.txt", n / 1000, n / 25 % 40),
            &format!("file {n}\n").repeat(20),
        );
    }
    // A second older than the index, as in any repo that was not made just now.
    thread::sleep(Duration::from_millis(1100));
    rig.ok("git add . && git -c gc.auto=0 commit -qm files");
    rig
}

pub fn many_files() {
    let rig = repo_of(50_000);
    rig.pi("--wait", []);
    let session = crate::open(&rig, "fix");
    let edit = || {
        (0..5).for_each(|n| {
            rig.write(
                &format!("src/d{n}/e0/f{}.txt", n * 1000),
                &format!("{}\n", fastrand::u64(..)),
            )
        })
    };
    let mut status = || time_command(&rig, "git --no-optional-locks status");
    let mut copies = 0;
    let mut copy = || {
        copies += 1;
        time_command(&rig, &format!("cp -a src ../copy-{copies}"))
    };
    let mut first = || {
        rig.ok("pi-loop stop first --purge || true");
        time(|| rig.plain("first", "--wait", "pi-notify x"))
    };
    let [first, floor] = Samples::in_turn(3, [&mut first, &mut copy]);
    row(
        "From a launch to its first report, 50,000 files",
        first.median(),
        ("`cp -a`", floor.median()),
        AtMost(2.0),
    );

    // A worker without tool calls, because a ping would wait for one that runs.
    rig.puppet("fix", "");
    rig.round("fix", "true");
    let mut snapshot = || {
        edit();
        time(|| {
            PingProtocol::new(session.dir().clone())
                .send("x")
                .map(|()| session.watch().unwrap())
        })
    };
    let [snapshot, live, floor] = Samples::in_turn(
        15,
        [
            &mut snapshot,
            &mut || (edit(), time_command(&rig, "pi-loop diff fix")).1,
            &mut status,
        ],
    );
    row(
        "A later snapshot, from ping to report",
        snapshot.median(),
        ("`git status`", floor.median()),
        AtMost(2.0),
    );
    row(
        "`diff` of a running round, 50,000 files",
        live.median(),
        ("`git status`", floor.median()),
        AtMost(2.0),
    );
    rig.ok("pi-loop stop fix");
    let [binary, library] = Samples::in_turn(
        15,
        [&mut || time_command(&rig, "pi-loop diff fix"), &mut || {
            time(|| session.diff(Rounds::Latest).unwrap())
        }],
    );
    row(
        "`diff`, 50,000 files",
        binary.median(),
        ("`git status`", floor.median()),
        AtMost(2.0),
    );
    row(
        "`diff`, 50,000 files, library",
        library.median(),
        ("`git status`", floor.median()),
        AtMost(2.0),
    );
}

pub fn guard() {
    let rig = Rig::in_git();
    rig.plain("fix", "", "command -v git > ../guard; sleep 600");
    let link = until("the guard", || {
        fs::read_to_string(rig.path("../guard"))
            .ok()
            .filter(|path| path.ends_with('\n'))
    });
    let [ours, floor] = Samples::in_turn(
        301,
        [
            &mut || time_command(&rig, &format!("{} rev-parse HEAD", link.trim())),
            &mut || time_command(&rig, "git rev-parse HEAD"),
        ],
    );
    row(
        "`git rev-parse HEAD` through the guard",
        ours.median(),
        ("without it", floor.median()),
        AtMost(2.0),
    );
}

/// The times of `log`, `undo`, `apply`, `resume` and `stop` at `size` times the usual: each by its binary,
/// then by the library.
fn at_size(size: usize) -> Vec<[Samples; 2]> {
    let rig = repo_of(1000 * size);
    let edit = format!(
        "for f in $(find src -type f | sort | head -n {}); do echo $RANDOM >> $f; done",
        10 * size
    );
    let both =
        |prepare: &dyn Fn(), line: &str, call: &dyn Fn()| both_ways(&rig, prepare, line, call);
    rig.pi("--wait", [bash(&edit)]);
    rig.puppet("copy", "--worktree");
    let (session, copy) = (crate::open(&rig, "fix"), crate::open(&rig, "copy"));
    crate::wake::lengthen(&rig, "fix", 1000 * size);
    let go_on = |_| std::ops::ControlFlow::Continue(());
    let log = both(&|| (), "pi-loop log fix", &|| {
        session.log(false, go_on).unwrap()
    });
    let undo = both(
        &|| drop(rig.run("pi-loop undo fix --redo")),
        "pi-loop undo fix",
        &|| drop(session.undo(Option::None).unwrap()),
    );
    let apply = both(
        &|| drop(rig.round("copy", &edit.replace("head", "tail"))),
        "pi-loop apply copy",
        &|| drop(copy.apply().unwrap()),
    );
    (0..10 * size).for_each(|_| drop(rig.round("fix", "One more round.")));
    let stop_first = || drop(rig.ok("pi-loop stop fix"));
    let resume = both(&stop_first, "pi-loop resume fix", &|| {
        session.resume(Option::None, false).unwrap()
    });
    let start = || {
        rig.plain(
            "kids",
            "",
            &format!(
                "for n in $(seq {}); do sleep 600 & done; pi-notify up; wait",
                10 * size
            ),
        );
        rig.watch(0, "kids");
    };
    vec![
        log,
        undo,
        apply,
        resume,
        both(&start, "pi-loop stop kids", &|| {
            crate::open(&rig, "kids").stop().unwrap()
        }),
    ]
}

/// The times of `stage`, `sync`, `report` and `gc` at `size` times the usual: each by its binary, then by the library.
fn landing_at_size(size: usize) -> Vec<[Samples; 2]> {
    let rig = repo_of(1000 * size);
    let edit = |end: &str| {
        format!(
            "for f in $(find src -type f | sort | {end} -n {}); do echo $RANDOM >> $f; done",
            10 * size
        )
    };
    rig.pi("--worktree --wait", [bash(&edit("head"))]);
    rig.ok("pi-loop apply fix");
    let session = crate::open(&rig, "fix");
    let stage = both_ways(
        &rig,
        &|| drop(rig.ok("git reset -q")),
        "pi-loop stage fix",
        &|| drop(session.stage(&[]).unwrap()),
    );
    let sync = both_ways(
        &rig,
        &|| drop(rig.ok(&edit("tail"))),
        "pi-loop sync fix",
        &|| drop(session.sync().unwrap()),
    );
    let report = both_ways(&rig, &|| (), "pi-loop report fix", &|| {
        drop(session.last_report().unwrap())
    });
    let rig = Rig::new();
    let purge_all = || {
        for session in Session::list(rig.state_root(), crate::tmux(&rig)).unwrap() {
            assert!(session.kept_for().unwrap().is_none());
            session.purge(false).unwrap();
        }
    };
    vec![
        stage,
        sync,
        report,
        both_ways(
            &rig,
            &|| crate::wake::end_sessions(&rig, 3 * size),
            "pi-loop gc",
            &purge_all,
        ),
    ]
}

pub fn landing() {
    let files = |command| (command, "100 of 10,000 files", "10 of 1,000");
    growth_rows(
        &[
            files("`stage`"),
            files("`sync`"),
            files("`report`"),
            ("`gc`", "30 sessions", "3"),
        ],
        landing_at_size,
    );
}

/// `prepare` runs before each sample, and is not timed.
fn both_ways(rig: &Rig, prepare: &dyn Fn(), line: &str, call: &dyn Fn()) -> [Samples; 2] {
    Samples::in_turn(
        7,
        [&mut || (prepare(), time_command(rig, line)).1, &mut || {
            (prepare(), time(call)).1
        }],
    )
}

pub fn growth() {
    let jobs = [
        ("`log`", "10,000 records", "1,000"),
        ("`undo`", "100 of 10,000 files", "10 of 1,000"),
        ("`apply`", "100 of 10,000 files", "10 of 1,000"),
        ("`resume`", "100 rounds", "10"),
        ("`stop`", "100 children", "10"),
    ];
    growth_rows(&jobs, at_size);
}

/// Each job has its command, and its size ten times over and as usual.
fn growth_rows(jobs: &[(&str, &str, &str)], at_size: fn(usize) -> Vec<[Samples; 2]>) {
    for ((&(command, large, usual), small), big) in jobs.iter().zip(at_size(1)).zip(at_size(10)) {
        for (index, (way, target)) in [("", AtMost(10.0)), (", library", None)]
            .into_iter()
            .enumerate()
        {
            row(
                &format!("{command}, {large}{way}"),
                big[index].median(),
                (usual, small[index].median()),
                target,
            );
        }
    }
}
