//! What a round waits for: the first snapshot, the sandbox, and the snapshots around each tool call.

use std::time::Instant;

use pi_loop_core::{Delivery, SandboxMode, SessionBuilder};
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

/// Through which interface a row goes.
#[derive(Clone, Copy)]
enum Way {
    Binaries,
    Library,
}

const WAYS: [(Way, &str); 2] = [(Way::Binaries, ""), (Way::Library, ", library")];

/// The choices of a launch, as flags and for the library.
#[derive(Clone, Copy)]
struct Choices(&'static str, fn(SessionBuilder, &Rig) -> SessionBuilder);

const USUAL: Choices = Choices("", |builder, _| builder);
const NO_SANDBOX: Choices = Choices("--no-sandbox", |builder, _| {
    builder.sandbox(SandboxMode::Off)
});
const WORKTREE: Choices = Choices("--worktree", |builder, rig| {
    builder.worktree(rig.path("~/worktrees"))
});
const LINKED: Choices = Choices("--worktree --link node_modules", |builder, rig| {
    WORKTREE.1(builder, rig).link("node_modules")
});

/// Launches the real pi in the place of the last one. Returns the time until it has the brief, and until the report
/// on a round with one command.
fn time_launch(rig: &Rig, way: Way, choices: Choices, command: &str) -> (f64, f64) {
    rig.run("pi-loop stop fix");
    rig.model.script([bash(command)]);
    let start = Instant::now();
    let launched;
    match way {
        Way::Binaries => {
            launched = time_command(rig, &format!("pi-launch fix ../brief.md {}", choices.0));
            time_command(rig, "pi-watch fix");
        }
        Way::Library => {
            let session = choices.1(crate::builder(rig), rig)
                .launch(crate::tmux(rig))
                .unwrap();
            launched = since(start);
            session.watch().unwrap();
        }
    }
    (launched, since(start))
}

fn time_first_round(rig: &Rig, way: Way, choices: Choices) -> f64 {
    rig.run("pi-loop stop fix --purge --force");
    time_launch(rig, way, choices, "true").1
}

pub fn untracked_files() {
    let [clean, large, small] = [(); 3].map(|()| Rig::in_git());
    large.ok("mkdir data; for n in $(seq 10); do head -c 20M /dev/urandom > data/$n; done");
    add_small_files(&small, "data", 20_000);
    for (rig, what, touched) in [
        (&large, "200 MB of untracked files", "data/1"),
        (&small, "20,000 untracked files", "data/p0/f0.js"),
    ] {
        for (way, suffix) in WAYS {
            let [first, base, copy] = Samples::in_turn(
                5,
                [
                    &mut || time_first_round(rig, way, USUAL),
                    &mut || time_first_round(&clean, way, USUAL),
                    &mut || time_copy(rig, "data"),
                ],
            );
            row(
                &format!("A first round with {what}, less a clean one{suffix}"),
                (first.median() - base.median()).max(0.0),
                ("`cp -r`", copy.median()),
                AtMost(2.0),
            );
        }
        let size = || {
            rig.private("fix")
                .join("snapshots/pack")
                .metadata()
                .unwrap()
                .len() as f64
                / 1e6
        };
        let before = size();
        for (way, suffix) in WAYS {
            let relaunch =
                |rig: &Rig, file: &str| time_launch(rig, way, USUAL, &format!("touch {file}"));
            let pairs: Vec<[[f64; 2]; 2]> = (0..9)
                .map(|_| [relaunch(rig, touched), relaunch(&clean, "a.txt")].map(Into::into))
                .collect();
            for (part, span) in ["A relaunch", "A relaunch and its round"]
                .into_iter()
                .enumerate()
            {
                let [again, base] = [0, 1].map(|side| {
                    pairs
                        .iter()
                        .map(|pair| pair[side][part])
                        .collect::<Samples>()
                });
                row(
                    &format!("{span} with {what}, one of them touched{suffix}"),
                    again.median(),
                    ("a clean one", base.median()),
                    AtMost(1.2),
                );
            }
        }
        row_in(
            "MB",
            "The snapshots after all of those",
            size(),
            ("before", before),
            AtMost(1.01),
        );
    }
}

pub fn sandbox() {
    let rigs = [(); 2].map(|()| Rig::in_git().sandboxed());
    for rig in &rigs {
        // The sandbox has a mount for each entry of these folders.
        rig.ok("mkdir -p ~/folder-{1..60} ~/.config/tool-{1..40} ~/.local/share/tool-{1..20}");
    }
    for (way, suffix) in WAYS {
        let [inside, outside] = Samples::in_turn(
            15,
            [
                &mut || time_launch(&rigs[0], way, USUAL, "true").0,
                &mut || time_launch(&rigs[1], way, NO_SANDBOX, "true").0,
            ],
        );
        row(
            &format!("Launch in the sandbox{suffix}"),
            inside.median(),
            ("without it", outside.median()),
            AtMost(1.15),
        );
    }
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
    for (way, suffix) in WAYS {
        let [linked, bare, copy] = Samples::in_turn(
            5,
            [
                &mut || time_first_round(rig, way, LINKED),
                &mut || time_first_round(rig, way, WORKTREE),
                &mut || time_copy(rig, "node_modules"),
            ],
        );
        row(
            &format!("What a linked `node_modules` of 30,000 files adds{suffix}"),
            (linked.median() - bare.median()).max(0.0),
            ("`cp -r`", copy.median()),
            AtMost(0.1),
        );
    }
}

pub fn reused_checks() {
    let rig = Rig::in_git();
    rig.pi("--check 'sleep 1' --wait", []);
    let session = crate::open(&rig, "fix");
    for (way, suffix) in WAYS {
        let round = |call: Option<Reply>| {
            rig.model.script(call);
            match way {
                Way::Binaries => time_command(&rig, "pi-loop send fix More. --wait"),
                Way::Library => time(|| {
                    session
                        .send("More.", Delivery::Steer)
                        .and_then(|_| session.watch())
                        .unwrap()
                }),
            }
        };
        let [reused, rerun] =
            Samples::in_turn(5, [&mut || round(None), &mut || round(Some(bash("true")))]);
        row(
            &format!("A round of words alone, with a check of 1 s{suffix}"),
            reused.median(),
            ("one with a command", rerun.median()),
            Target::None,
        );
    }
}
