//! Checks, and sending their failures back.

use camino::Utf8Path;
use serde_json::json;

use crate::assert_has;
use crate::rig::*;

/// The one thing of the real HOME that a build needs: the compiler.
pub fn lend_cargo(rig: &Rig) {
    let sysroot = std::process::Command::new("rustc")
        .args(["--print", "sysroot"])
        .output()
        .unwrap()
        .stdout;
    for name in ["cargo", "rustc", "rustdoc"] {
        rig.link(
            name,
            &Utf8Path::new(str::from_utf8(&sysroot).unwrap().trim())
                .join("bin")
                .join(name),
        );
    }
    rig.link("cc", &installed("cc"));
}

#[test]
fn fix_takes_a_failing_crate_to_green_with_one_wake_up_or_exits_7() {
    let rig = Rig::in_git();
    lend_cargo(&rig);
    rig.write(
        "Cargo.toml",
        "[package]\nname = 'sum'\nedition = '2024'\n[lib]\ndoctest = false\n",
    );
    rig.write(
        "src/lib.rs",
        "#[test]\nfn adds() { assert_eq!(2 - 2, 4); }\n",
    );
    rig.write(".gitignore", "target\n");
    let attempt = |edit: &str| {
        [
            bash(&format!(
                "sed -i '{edit}' src/lib.rs; pi-notify 'all tests pass'"
            )),
            say("Done."),
        ]
    };
    let printed = rig.pi(
        "--check 'cargo test' --fix 3 --wait",
        [attempt("s/2 - 2/2 % 2/"), attempt("s/2 % 2/2 + 2/")].concat(),
    );
    assert_has!(
        printed,
        "check: cargo test\n",
        "fix ping · round 1 ",
        "changed: M src/lib.rs +1 -1\nothers: A Cargo.lock (checks)\ncheck: passed (cargo test)"
    );
    assert_has!(
        rig.model.request(3).texts("user")[1],
        "The check `cargo test` failed",
        "left: 0"
    );
    assert!(
        rig.path("Cargo.lock").exists() && !rig.ok("pi-loop diff fix --all").contains("Cargo.lock")
    );
    rig.assert_quiet("fix");

    // Each instruction has its own three attempts.
    rig.model.script(attempt("s/2 + 2/2 + 3/"));
    assert_has!(
        rig.exits(7, "pi-loop send fix Break. --wait"),
        "round 2 ",
        "check: failed (cargo test)",
        "left: 5"
    );
    assert_eq!(
        rig.model
            .last()
            .texts("user")
            .iter()
            .filter(|text| text.contains("left: 5"))
            .count(),
        3
    );
    rig.assert_quiet("fix");
}

#[test]
fn checks_run_once_for_all_watchers_and_never_see_the_key() {
    let rig = Rig::in_git();
    rig.write(
        ".pi-loop.toml",
        "checks = ['echo \"run $DEEPSEEK_API_KEY$OWN\" >> ../runs; touch artefact', 'false']",
    );
    let gate = Gate::default();
    rig.model.script([gate.then(say("Done."))]);
    rig.ok("OWN=own pi-launch fix ../brief.md; echo 'checks = []' > .pi-loop.toml");
    let watchers = [(); 3].map(|()| rig.watcher("fix", ""));
    gate.open();
    for (code, reports) in watchers.map(reports) {
        assert_eq!(
            (
                code,
                &reports[0]["checks"][0]["passed"],
                &reports[0]["checks"][1]["passed"]
            ),
            (7, &json!(true), &json!(false))
        );
        assert!(!reports[0]["changes"].to_string().contains("artefact"));
    }
    assert_eq!(rig.read("../runs"), "run own\n");
    assert_has!(
        rig.exits(7, "pi-loop stop fix; pi-loop check fix"),
        "check: failed (false)"
    );
    assert_eq!(rig.read("../runs"), "run own\nrun \n");
}

#[test]
fn a_check_that_hangs_is_ended_with_its_children() {
    let rig = Rig::new();
    rig.write(".pi-loop.toml", "check_timeout = 1");
    rig.plain(
        "fix",
        "--check 'echo begun; (setsid sleep 601 &); sleep 602' --check true",
        "pi-notify done; sleep 600",
    );
    let checks = rig.watch(7, "fix")["checks"].clone();
    assert_has!(checks[0]["output"].as_str().unwrap(), "begun", "time limit");
    assert!(!rig.runs("sleep 601") && !rig.runs("sleep 602") && rig.runs("sleep 600"));
    assert_eq!(checks[1]["passed"], true);
}

#[test]
fn a_check_that_prints_a_gigabyte_costs_no_memory() {
    let rig = Rig::new();
    let check = "yes 0123456789 | head -c 1G; echo; grep VmHWM /proc/$PPID/status; false";
    rig.plain(
        "fix",
        &format!("--no-sandbox --check {}", quote(check)),
        "pi-notify done; sleep 600",
    );
    let output = rig.watch(7, "fix")["checks"][0]["output"]
        .as_str()
        .unwrap()
        .to_owned();
    let peak_kb = peak_memory_kb(&output);
    assert!(output.len() < 7000 && peak_kb < 30_000, "{peak_kb} kB");
}

#[test]
fn a_ping_in_a_long_turn_is_reported_pending_and_the_result_wakes_later() {
    let rig = Rig::new();
    let gate = Gate::default();
    rig.pi(
        "--check false",
        [bash("pi-notify early"), gate.then(say("Done."))],
    );
    rig.await_status("fix", "unread", "ping");
    assert_has!(
        rig.ok("pi-watch fix"),
        "ping: early\ncheck: pending (false)",
        "next: pi-watch fix"
    );
    gate.open();
    assert_has!(rig.exits(7, "pi-watch fix"), "check: failed (false)");
}

#[test]
fn a_message_waits_for_the_checks_unless_it_interrupts() {
    let rig = Rig::new();
    rig.pi("--check 'test -e once || { touch once; sleep 601; }'", []);
    until("the check", || rig.runs("sleep 601").then_some(()));
    assert_has!(
        rig.ok("pi-loop send fix Later."),
        "queued behind the checks"
    );
    rig.ok("pi-loop send fix --now Now. --wait");
    assert_eq!(
        rig.model.last().texts("user"),
        ["Fix the bug.", "Now.", "Later."]
    );
    assert!(!rig.runs("sleep 601"));
}

#[test]
fn a_plain_worker_is_checked_at_each_ping_even_its_last() {
    let rig = Rig::in_git();
    let worker = "pi-notify first; until read -r line && [[ $line = Mend* ]]; do :; done; touch mended; pi-notify second";
    rig.plain(
        "fix",
        "--check 'touch artefact; test -e mended' --fix 1",
        worker,
    );
    let report = rig.watch(0, "fix");
    assert_eq!(
        (each(&report["pings"], "message"), &report["round"]),
        (vec!["second".into()], &json!(1))
    );
    assert_eq!(
        (
            each(&report["changes"], "path"),
            &report["checks"][0]["passed"]
        ),
        (vec!["mended".into()], &json!(true))
    );
    assert_eq!(
        report["others"],
        json!([{ "path": "artefact", "status": "A", "by": "checks" }])
    );
}

#[test]
fn a_plain_workers_edits_during_a_check_that_never_ends_are_in_the_diff() {
    let rig = Rig::in_git();
    rig.plain(
        "fix",
        "--check 'touch ../begun; sleep 601'",
        "pi-notify x; until test -e ../begun; do :; done; echo late >> a.txt; cat",
    );
    rig.eventually("grep late a.txt");
    assert_has!(rig.ok("pi-loop stop fix; pi-loop diff fix"), "+late");
}

#[test]
fn a_check_on_demand_does_not_hold_up_the_keeper() {
    let rig = Rig::new();
    rig.plain("fix", "--check 'sleep 601'", "sleep 600");
    let mut on_demand = rig.spawn("pi-loop check fix");
    until("the check", || rig.runs("sleep 601").then_some(()));
    rig.ok("pi-notify fix x");
    rig.eventually(&format!("pgrep -P {} -f checks", rig.keeper("fix")));
    rig.ok("pi-loop stop fix");
    assert_eq!(rig.watch(6, "fix")["exit"], json!({ "signal": 15 }));
    on_demand.wait().unwrap();
}

#[test]
fn a_result_is_reused_only_if_no_command_ran_and_nothing_changed() {
    let rig = Rig::in_git();
    rig.pi(
        "--check 'echo >> $TMPDIR/runs; ! grep -q bad a.txt' --wait",
        [],
    );
    let round = |code, replies: Vec<Reply>, runs: usize| {
        rig.model.script(replies);
        let report = rig.exits(code, "pi-loop send fix More. --wait");
        assert_eq!(rig.read("../tmp/runs").len(), runs, "{report}");
        report.contains("not run again")
    };
    assert!(round(
        0,
        vec![Reply::Call("read", serde_json::json!({ "path": "a.txt" }))],
        1
    ));
    assert!(!round(0, vec![bash("true")], 2));
    rig.ok("echo bad >> a.txt");
    assert!(!round(7, vec![], 3));
    assert!(round(7, vec![], 3));
    assert!(!round(
        0,
        vec![Reply::Call(
            "write",
            serde_json::json!({ "path": "a.txt", "content": "good" })
        )],
        4
    ));
    rig.ok("pi-loop check fix");
    assert!(!round(0, vec![], 6));
    assert_has!(
        rig.ok("pi-loop send fix More. --check true --wait"),
        "check: passed (true)\n"
    );
}
