//! What a round waits for: the first snapshot, the sandbox, and the snapshots around each tool call.

use serde_json::json;

use crate::rig::*;
use crate::scale::repo_of;
use crate::table::Target::AtMost;
use crate::table::*;

/// From the request that `call` answers to the next one.
fn time_call(rig: &Rig, call: Reply) -> f64 {
    let before = rig.model.count();
    rig.model.script([call]);
    rig.round("fix", "More.");
    (rig.model.request(before + 2).at - rig.model.request(before + 1).at).as_secs_f64() * 1000.0
}

fn time_copy(rig: &Rig, folder: &str) -> f64 {
    let time = time_command(rig, &format!("cp -r {folder} ../copy"));
    rig.ok("rm -r ../copy");
    time
}

/// Our share of a call is what it takes longer than outside git, where there are no snapshots.
pub fn tool_calls() {
    let rigs = [repo_of(50_000), Rig::new()];
    rigs[1].write("a.txt", "1");
    for rig in &rigs {
        rig.pi("--wait", []);
    }
    type MakeCall = fn() -> Reply;
    let calls: [(&str, MakeCall, f64); 3] = [
        (
            "a read",
            || Reply::Call("read", json!({ "path": "a.txt" })),
            0.05,
        ),
        (
            "an edit",
            || {
                Reply::Call(
                    "write",
                    json!({ "path": "a.txt", "content": fastrand::u64(..).to_string() }),
                )
            },
            0.3,
        ),
        ("a command", || bash("echo $RANDOM > a.txt"), 2.5),
    ];
    for (kind, call, target) in calls {
        let [with, without, status] = Samples::in_turn(
            15,
            [
                &mut || time_call(&rigs[0], call()),
                &mut || time_call(&rigs[1], call()),
                &mut || time_command(&rigs[0], "git --no-optional-locks status"),
            ],
        );
        row(
            &format!("Our share of {kind}, 50,000 files"),
            (with.median() - without.median()).max(0.0),
            ("`git status`", status.median()),
            AtMost(target),
        );
    }
}

fn add_small_files(rig: &Rig, folder: &str, count: usize) {
    for n in 0..count {
        rig.write(
            &format!("{folder}/p{}/f{n}.js", n / 30),
            &format!("export const a = {n};\n").repeat(40),
        );
    }
}

/// From a launch of the real pi to the report on a round with one command.
fn time_round(rig: &Rig, flags: &str, command: &str) -> f64 {
    rig.model.script([bash(command)]);
    time_command(rig, &format!("pi-launch fix ../brief.md --wait {flags}"))
}

fn time_first_round(rig: &Rig, flags: &str) -> f64 {
    rig.run("pi-loop stop fix --purge --force");
    time_round(rig, flags, "true")
}

pub fn untracked_files() {
    let [clean, large, small] = [(); 3].map(|()| Rig::in_git());
    large.ok("mkdir data; for n in $(seq 10); do head -c 20M /dev/urandom > data/$n; done");
    add_small_files(&small, "data", 20_000);
    for (rig, what, touched) in [
        (&large, "200 MB of untracked files", "data/1"),
        (&small, "20,000 untracked files", "data/p0/f0.js"),
    ] {
        let [first, base, copy] = Samples::in_turn(
            5,
            [
                &mut || time_first_round(rig, ""),
                &mut || time_first_round(&clean, ""),
                &mut || time_copy(rig, "data"),
            ],
        );
        row(
            &format!("A first round with {what}, less a clean one"),
            (first.median() - base.median()).max(0.0),
            ("`cp -r`", copy.median()),
            AtMost(2.0),
        );

        let size = || {
            rig.private("fix")
                .join("snapshots/pack")
                .metadata()
                .unwrap()
                .len() as f64
                / 1e6
        };
        let before = size();
        let relaunch =
            |rig: &Rig, command: &str| (rig.ok("pi-loop stop fix"), time_round(rig, "", command)).1;
        let [again, base] = Samples::in_turn(
            5,
            [
                &mut || relaunch(rig, &format!("touch {touched}")),
                &mut || relaunch(&clean, "touch a.txt"),
            ],
        );
        row(
            &format!("A relaunch with {what}, one of them touched"),
            again.median(),
            ("a clean one", base.median()),
            AtMost(1.2),
        );
        row_in(
            "MB",
            "The snapshots after five of those",
            size(),
            ("before", before),
            AtMost(1.01),
        );
    }
}

pub fn sandbox() {
    let rigs = [Rig::in_git().sandboxed(), Rig::in_git().unsandboxed()];
    let launch = |rig: &Rig| {
        (
            rig.run("pi-loop stop fix"),
            time_command(rig, "pi-launch fix ../brief.md"),
            rig.watch(0, "fix"),
        )
            .1
    };
    let [inside, outside] =
        Samples::in_turn(15, [&mut || launch(&rigs[0]), &mut || launch(&rigs[1])]);
    row(
        "Launch in the sandbox",
        inside.median(),
        ("without it", outside.median()),
        AtMost(1.15),
    );
    let command = |rig: &Rig| time_call(rig, bash("for n in $(seq 50); do cat a.txt; done"));
    let [inside, outside] =
        Samples::in_turn(31, [&mut || command(&rigs[0]), &mut || command(&rigs[1])]);
    row(
        "A command in the sandbox",
        inside.median(),
        ("without it", outside.median()),
        AtMost(1.05),
    );

    let rig = &rigs[0];
    rig.write(".gitignore", "node_modules\n");
    add_small_files(rig, "node_modules", 30_000);
    let [linked, bare, copy] = Samples::in_turn(
        5,
        [
            &mut || time_first_round(rig, "--worktree --link node_modules"),
            &mut || time_first_round(rig, "--worktree"),
            &mut || time_copy(rig, "node_modules"),
        ],
    );
    row(
        "What a linked `node_modules` of 30,000 files adds",
        (linked.median() - bare.median()).max(0.0),
        ("`cp -r`", copy.median()),
        AtMost(0.1),
    );

    rig.run("pi-loop stop fix --purge --force");
    rig.pi("--check 'sleep 1' --wait", []);
    let round = |call: Option<Reply>| {
        rig.model.script(call);
        time_command(rig, "pi-loop send fix More. --wait")
    };
    let [reused, rerun] =
        Samples::in_turn(5, [&mut || round(None), &mut || round(Some(bash("true")))]);
    row(
        "A round of words alone, with a check of 1 s",
        reused.median(),
        ("one with a command", rerun.median()),
        Target::None,
    );
}
