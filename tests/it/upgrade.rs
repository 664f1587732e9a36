//! State and workers of release 0.1, which had format 1. `tests/fixtures/make-format-1` says what the fixture holds.

use serde_json::{Value, json};

use crate::assert_has;
use crate::rig::*;

const SESSIONS: [&str; 4] = ["lost", "fix", "copy", "script"];

/// A rig with the fixture's repo and sessions. The name of the fixture's folder is as long as that of a rig's,
/// so it can be replaced without moving a record.
fn with_old_state() -> Rig {
    let rig = Rig::new();
    let archive = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/format-1.tar.gz"
    );
    let rename = format!("s/pi-loop.FORMAT/{}/g", rig.top.file_name().unwrap());
    rig.ok(&format!(
        "cd ..; tar -xzf {archive} --no-same-owner --transform {rename} && \
         grep -rlZ pi-loop.FORMAT state repo home expected | while read -rd '' file; do \
             touch -r \"$file\" tmp/time; sed -i {rename} \"$file\"; touch -r tmp/time \"$file\"; done"
    ));
    // A stop ends every process that has its run's id, which would be the workers of other tests too.
    rig.ok(&format!(
        r#"sed -Ei 's/("run":"[0-9a-f]{{8}})[0-9a-f]{{8}}/\1{:08x}/' ../state/*/.pi-loop/run/settings.json"#,
        fastrand::u32(..)
    ));
    rig
}

/// Each key that the old binaries printed has the same value now.
#[track_caller]
fn assert_as_before(rig: &Rig, file: &str, now: &[Value]) {
    let before = json_lines(&rig.read(&format!("../expected/{file}")));
    assert_eq!(before.len(), now.len(), "{file}: {now:#?}");
    for (before, now) in before.iter().zip(now) {
        // A death that no keeper recorded has the time at which it was found.
        let keys = before
            .as_object()
            .unwrap()
            .keys()
            .filter(|key| !["time", "seconds"].contains(&key.as_str()));
        keys.for_each(|key| assert_eq!(before[key], now[key], "{file}: {key}"));
    }
}

#[test]
fn format_1_opens_whole() {
    let rig = with_old_state();
    assert_eq!(
        rig.ok("pi-loop status | cut -d ' ' -f 1 | xargs"),
        "SESSION copy fix lost script\n"
    );
    // Nothing is left behind that a reboot could take.
    assert_eq!(rig.ok("find ../state -name '*.jsonl' -o -name run"), "");
    rig.ok("rm -r ../state/{fix,copy,lost}");
    for name in SESSIONS {
        let printed =
            |command: &str| json_lines(&rig.ok(&format!("{command} {name} --json; true")));
        assert_as_before(
            &rig,
            &format!("{name}.status.json"),
            &printed("pi-loop status"),
        );
        assert_as_before(&rig, &format!("{name}.log.json"), &printed("pi-loop log"));
        if name != "script" {
            // `--all` used to have a round that was undone.
            let undone = if name == "fix" {
                "pi-loop diff fix --round 2"
            } else {
                "true"
            };
            assert_eq!(
                rig.ok(&format!("pi-loop diff {name} --all; {undone}")),
                rig.read(&format!("../expected/{name}.diff"))
            );
        }
        assert_as_before(&rig, &format!("{name}.report.json"), &printed("pi-watch"));
    }
    assert_has!(
        rig.read(rig.private("fix").join("earlier/1/brief.md").as_str()),
        "Look around."
    );
}

#[test]
fn the_work_in_format_1_can_be_undone_applied_and_resumed() {
    let rig = with_old_state();
    rig.ok("pi-loop undo lost && test ! -e lost.txt");
    rig.ok("pi-loop undo fix --round 1 && pi-loop undo fix --round 2 --redo && pi-loop check fix");
    assert_eq!(
        rig.ok("grep -h by a.txt b.txt new.txt"),
        "20 by the user\n10 by round 3\nby round 2\n"
    );
    rig.fails("pi-loop stop copy --purge", "not applied");
    assert_has!(
        rig.ok("pi-loop apply copy"),
        "changed: A unapplied.txt +1\n"
    );
    rig.ok("pi-loop stop copy --purge && test ! -e ../state/copy");

    rig.model.script([
        bash("git stash; echo more >> b.txt; pi-notify resumed"),
        say("Done."),
    ]);
    let report = json_lines(&rig.ok("pi-loop resume fix --wait --json")).remove(1);
    assert_eq!(
        (&report["round"], each(&report["changes"], "path")),
        (&json!(4), vec!["b.txt".into()])
    );
    assert_eq!(
        each(&report["violations"], "what"),
        ["git commit -am wip", "git stash"]
    );
    assert_eq!(each(&report["earlier"], "message")[0], "edited b.txt");
    let told = rig.model.request(1).texts("user");
    assert_eq!(
        (told[0].as_str(), told.last().unwrap().as_str()),
        ("Fix the bug.", "Then write the docs.")
    );
}

#[test]
fn commands_that_open_format_1_side_by_side_move_it_once() {
    let rig = with_old_state();
    let readers: Vec<_> = (0..8)
        .map(|_| rig.spawn("pi-loop status fix --json"))
        .collect();
    for reader in readers {
        assert_as_before(&rig, "fix.status.json", &reports(reader).1);
    }
    assert_eq!(rig.ok(&format!("ls {}/earlier", rig.private("fix"))), "1\n");
}

#[test]
fn a_migration_that_fails_leaves_the_old_state_whole() {
    let rig = with_old_state();
    rig.write("../script", "mkdir ../small; mount -t tmpfs -o size=16k none ../small; PI_LOOP_STORE=../small pi-loop status fix");
    rig.fails(
        "unshare --map-root-user --mount bash -e ../script",
        "No space left",
    );
    assert_as_before(&rig, "fix.status.json", &[rig.status("fix")]);
}

#[test]
#[ignore = "needs the binaries of release 0.1: tests/run --all"]
fn a_worker_of_the_old_release_goes_on_through_an_upgrade_and_is_then_resumed() {
    let rig = Rig::in_git();
    let gate = Gate::default();
    rig.model.script([
        gate.then(bash("echo one >> a.txt; git stash; pi-notify one")),
        say("Done."),
    ]);
    rig.ok(&format!(
        "cp -r {} ../old; ../old/pi-launch fix ../brief.md --check 'git status'",
        tool("release-0.1/bin")
    ));
    // This is how `cargo install` replaces a binary.
    rig.ok("cp \"$(command -v pi-launch)\" ../old/new; mv ../old/new ../old/pi-launch");
    assert_has!(single_spaced(&rig.ok("pi-loop status")), "fix working");
    let watcher = rig.spawn("pi-watch fix");
    gate.open();
    let report = String::from_utf8(watcher.wait_with_output().unwrap().stdout).unwrap();
    assert_has!(
        report,
        "ping: one",
        "changed: M a.txt +1",
        "blocked git stash",
        "check: passed"
    );
    assert_eq!(rig.round("fix", "Two.")["round"], 2);
    assert_has!(rig.ok("pi-loop diff fix"), "+one");
    rig.fails("pi-loop undo fix", "`pi-loop stop fix` upgrades it");

    rig.ok("pi-loop stop fix; test ! -e ../state/fix/pi-loop.jsonl");
    rig.fails("../old/pi-loop status fix", "upgrade pi-loop");
    rig.ok("pi-loop resume fix Three. --wait && pi-loop undo fix && git diff --quiet");
    assert_eq!(
        rig.model.last().texts("user"),
        ["Fix the bug.", "Two.", "Three."]
    );

    // A resume can also take over from the old keeper directly.
    rig.ok(&format!(
        "{}/pi-launch other ../brief.md --wait",
        tool("release-0.1/bin")
    ));
    rig.ok("pi-loop resume other More. --wait");
    assert_eq!(rig.model.last().texts("user"), ["Fix the bug.", "More."]);
}
