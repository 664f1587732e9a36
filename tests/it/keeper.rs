//! The keeper goes on, and tells the truth, when what it depends on is slow, broken or gone.

use serde_json::json;

use crate::assert_has;
use crate::rig::*;

/// A repo in which git hangs while `../hang` exists.
fn with_hanging_git() -> Rig {
    let rig = Rig::in_git();
    rig.program(
        "git",
        &format!(
            "test -e {}/hang && sleep 645; exec {} \"$@\"",
            rig.top,
            installed("git")
        ),
    );
    rig
}

#[test]
fn a_death_is_seen_while_git_hangs_and_the_changes_are_known_later() {
    let rig = with_hanging_git();
    rig.plain(
        "fix",
        "",
        "touch ../hang; echo x >> a.txt; pi-notify done; until test -e ../go; do sleep 0.02; done; exit 3",
    );
    until("git to hang", || rig.runs("sleep 645").then_some(()));
    rig.write("../go", "");
    rig.eventually("pi-loop log fix | grep 'exited    code 3'");
    assert_eq!(rig.status("fix")["state"], "exited");
    assert!(
        !rig.ok("pi-loop log fix").contains("failed"),
        "the death waited for git"
    );

    let report = rig.ok("pi-watch fix");
    assert_has!(
        report,
        "ping: done",
        "worker: ended (code 3)",
        "changed: unknown",
        "git failed: no answer within"
    );
    until("git to be ended", || (!rig.runs("sleep 645")).then_some(()));
    assert_has!(
        rig.ok("pi-loop log fix"),
        "failed    taking a snapshot: git failed"
    );
    assert_has!(
        rig.ok("rm ../hang; echo mine > mine; pi-loop diff fix"),
        "+x"
    );
    assert_has!(
        rig.ok("pi-loop undo fix && cat mine"),
        "changed: M a.txt -1\n"
    );
}

#[test]
fn a_slow_filter_holds_nothing_up() {
    let rig = Rig::in_git();
    rig.ok("echo '*.slow filter=slow' > .git/info/attributes; git config filter.slow.clean 'sleep 645; cat'");
    rig.puppet("fix", "");
    assert_eq!(
        each(&rig.round("fix", "echo x > a.slow")["changes"], "path"),
        ["a.slow"]
    );
}

#[test]
fn messages_and_a_stop_get_through_while_git_hangs() {
    let rig = with_hanging_git();
    rig.pi(
        "",
        [bash(
            "touch ../hang; echo x >> a.txt; pi-notify done; sleep 601",
        )],
    );
    until("git to hang", || rig.runs("sleep 645").then_some(()));
    let mut sender = rig.spawn("pi-loop send fix --now Stop.");
    rig.eventually("pi-loop log fix | grep 'settled   interrupted'");
    rig.ok("pi-loop stop fix");
    sender.wait().unwrap();
    let report = rig.watch(6, "fix");
    assert_eq!(
        (&report["changes"], &report["exit"]),
        (&json!(null), &json!({ "code": 0 }))
    );
    assert_eq!(each(&report["failures"], "duty"), ["snapshot"]);
}

#[test]
fn a_duty_that_fails_is_recorded_once_shown_and_tried_again() {
    let rig = Rig::new();
    rig.pi("--wait", []);
    let obstacle = rig.private("fix").join("run/inbox/next.json.draft");
    rig.ok(&format!("mkdir {obstacle}"));
    let mut sender = rig.spawn("pi-loop send fix More.");
    rig.await_status("fix", "unread", "error");
    assert_has!(
        rig.ok("pi-loop status"),
        "failed: handing the worker its messages: cannot write"
    );
    assert_has!(
        rig.exits(3, "pi-watch fix"),
        "failed: handing the worker its messages: cannot write"
    );

    rig.ok(&format!("rmdir {obstacle}"));
    assert_eq!(rig.watch(0, "fix")["failures"], json!([]));
    sender.wait().unwrap();
    assert_eq!(rig.model.last().texts("user"), ["Fix the bug.", "More."]);
    assert_eq!(rig.ok("pi-loop log fix | grep -c ' failed '"), "1\n");
}

#[test]
fn a_worker_goes_on_when_the_binaries_are_deleted() {
    let rig = Rig::in_git();
    let gate = Gate::default();
    rig.model.script([
        gate.then(bash("git stash; git status && pi-notify done")),
        say("Done."),
    ]);
    rig.ok("mkdir ../old; cp \"$(command -v pi-launch)\" ../old; ../old/pi-launch fix ../brief.md --check true; rm -r ../old");
    gate.open();
    assert_has!(
        rig.ok("pi-watch fix"),
        "ping: done",
        "violation: blocked git stash",
        "check: passed (true)"
    );

    // Runs of one build share one copy, which goes with the last of them.
    let copies = "find ~/.local/state -path '*helper*' -type f -printf '%i\\n' | sort -u | wc -l";
    rig.plain("a", "", "sleep 600");
    rig.plain("b", "", "sleep 600");
    assert_eq!(rig.ok(copies), "2\n");
    rig.ok("for name in fix a b; do pi-loop stop $name --purge; done");
    assert_eq!(rig.ok(copies), "0\n");
}

#[test]
fn a_brief_that_quotes_our_divider_gets_the_protocol_and_the_guardrails() {
    let rig = Rig::new();
    rig.plain("first", "", "true");
    let divider = rig.ok("grep -m 1 '^<!--' ../state/first/brief.md");
    let task = format!("Why is this line there?\n{divider}Explain.");
    rig.write("../brief.md", &task);
    rig.pi("--wait", []);
    rig.ok("pi-launch fix ../state/fix/brief.md --wait");
    for request in [rig.model.request(1), rig.model.request(2)] {
        assert_eq!(request.texts("user"), [task.as_str()]);
        assert_has!(
            request.texts("system").concat(),
            "## Ping protocol",
            "Never commit"
        );
    }
}

/// macOS tells of a write only when the file is closed, so a file that stays open would wake nobody there.
#[test]
#[cfg(target_os = "linux")]
fn every_write_that_should_wake_someone_is_followed_by_a_close() {
    use std::collections::BTreeMap;
    use std::mem::MaybeUninit;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    let rig = Rig::in_git();
    rig.pi("--check true --wait", []);
    let events = inotify::init(CreateFlags::NONBLOCK).unwrap();
    for folder in [
        rig.private("fix"),
        rig.private("fix").join("run/inbox"),
        rig.root.join("fix"),
    ] {
        inotify::add_watch(
            &events,
            folder.as_str(),
            WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE,
        )
        .unwrap();
    }
    // The keeper makes the last record here, and the sender and the keeper both live on.
    rig.model
        .script([bash("echo x >> a.txt; pi-notify done"), hang()]);
    let mut sender = rig.spawn("pi-loop send fix More. --wait");
    rig.eventually("pi-loop log fix | grep 'changed   M a.txt'");

    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut reader = inotify::Reader::new(&events, &mut buffer);
    let mut is_closed = BTreeMap::new();
    until("each written file to be closed", || {
        while let Ok(event) = reader.next() {
            let name = event.file_name().unwrap().to_str().unwrap().to_owned();
            is_closed.insert(name, event.events().contains(ReadFlags::CLOSE_WRITE));
        }
        is_closed.values().all(|closed| *closed).then_some(())
    });
    assert!(
        is_closed.contains_key("journal.jsonl") && is_closed.contains_key("ping.log"),
        "{is_closed:?}"
    );
    for pid in [rig.keeper("fix"), rig.worker("fix"), sender.id()] {
        assert_eq!(
            rig.ok(&format!(
                "ls -l /proc/{pid}/fd | grep -c '^l.w.*journal' || true"
            )),
            "0\n"
        );
    }
    sender.kill().and_then(|()| sender.wait()).unwrap();
}

#[test]
#[ignore = "needs Bun: tests/run --all"]
fn pi_on_bun_completes_the_loop_and_is_not_taken_for_stalled() {
    let rig = Rig::in_git();
    let pi = tool("npm/node_modules/.bin/pi")
        .canonicalize_utf8()
        .unwrap();
    rig.program(
        "pi",
        &format!("exec {} {pi} \"$@\"", tool("bun/node_modules/.bin/bun")),
    );
    let gate = Gate::default();
    rig.pi(
        "",
        [
            gate.then(bash("echo x >> a.txt; pi-notify done")),
            say("Done."),
        ],
    );
    assert_has!(
        rig.ok(&format!("readlink /proc/{}/exe", rig.worker("fix"))),
        "/bun"
    );
    rig.model.request(1);
    assert!(rig.status("fix")["silent_seconds"].as_u64().unwrap() < 60);
    rig.watch(124, "fix --stall 60 --timeout 0.5");
    assert_eq!(rig.watch(4, "fix --stall 0.5")["stall"], "model");
    gate.open();
    assert_has!(rig.ok("pi-watch fix"), "ping: done\nchanged: M a.txt +1");
    assert_eq!(rig.round("fix", "More.")["outcome"], "idle");
}
