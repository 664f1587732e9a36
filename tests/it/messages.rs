//! Messages reach the real pi's model byte for byte, once and in order, whatever is going on.

use rustix::process::Signal;
use serde_json::json;

use crate::assert_has;
use crate::rig::*;

const BRIEF: &str = "Fix the bug.";

fn hard_messages() -> Vec<String> {
    let short = [
        "Enter",
        "C-c",
        "x = 1;",
        "- item",
        "/quit",
        "!touch X",
        "ends in \\",
        "\ta\tb\n\n\n c \n",
        "İğne şıp 🙂‍🚀",
        "\x1b[31mred\x1b[201~\r\n",
    ];
    short
        .map(String::from)
        .into_iter()
        .chain(["0123456789".repeat(10_000)])
        .collect()
}

fn send_all(rig: &Rig, flags: &str) {
    for message in hard_messages() {
        rig.ok(&format!("pi-loop send fix {} {flags}", quote(&message)));
    }
}

/// Waits until pi has nothing left to do, and returns what its model was told.
fn conversation(rig: &Rig) -> Vec<String> {
    rig.await_status("fix", "state", "idle");
    rig.model.last().texts("user")
}

fn brief_and_all() -> Vec<String> {
    [vec![BRIEF.to_owned()], hard_messages()].concat()
}

#[test]
fn hard_texts_arrive_in_copy_mode_and_leave_a_draft_alone() {
    let rig = Rig::new();
    rig.pi("--wait", []);
    rig.type_in("fix", "my own draft");
    rig.ok("tmux copy-mode -t fix");
    send_all(&rig, "--wait");
    assert_eq!(conversation(&rig), brief_and_all());
    rig.ok("test ! -e X; tmux copy-mode -q -t fix; tmux send-keys -t fix Enter");
    assert_eq!(
        rig.model
            .request_with("my own draft")
            .texts("user")
            .last()
            .unwrap(),
        "my own draft"
    );
}

#[test]
fn hard_texts_steer_a_running_turn_and_others_wait_for_its_end() {
    let rig = Rig::new();
    let gate = Gate::default();
    rig.pi("", [gate.then(bash("true"))]);
    assert_has!(
        rig.ok("printf 'Last.' | pi-loop send fix - --after"),
        "queued behind the running turn"
    );
    send_all(&rig, "");
    assert_eq!(rig.status("fix")["queued"], 12);
    gate.open();
    let report = rig.watch(0, "fix");
    assert_eq!(
        (&report["round"], each(&report["earlier"], "outcome")),
        (&json!(2), vec!["idle".to_owned()])
    );
    assert_eq!(
        conversation(&rig),
        [brief_and_all(), vec!["Last.".into()]].concat()
    );
}

#[test]
fn hard_texts_arrive_when_sent_during_start_up() {
    let rig = Rig::new();
    rig.program(
        "pi",
        &format!(
            "until test -e go; do sleep 0.02; done; exec {} \"$@\"",
            tool("npm/node_modules/.bin/pi")
        ),
    );
    let mut launch = rig.spawn("pi-launch fix ../brief.md");
    rig.eventually("pi-loop log fix | grep brief");
    let mut senders = Vec::new();
    for message in hard_messages() {
        senders.push(rig.spawn(&format!("pi-loop send fix {}", quote(&message))));
        rig.await_status("fix", "queued", senders.len() + 1);
    }
    rig.write("go", "");
    assert!(launch.wait().unwrap().success());
    assert!(
        senders
            .into_iter()
            .all(|sender| sender.wait_with_output().unwrap().status.success())
    );
    assert_eq!(conversation(&rig), brief_and_all());
}

#[test]
fn hard_texts_and_the_rules_outlive_a_compaction() {
    let rig = Rig::new();
    rig.pi_settings(json!({ "compaction": { "keepRecentTokens": 1 } }));
    rig.pi("--wait", []);
    rig.round("fix", "Second round.");
    let gate = Gate::default();
    let held = gate.clone();
    rig.model
        .rule(move |request| (!request.is_turn()).then(|| held.then(say("The gist."))));
    rig.type_in("fix", "/compact");
    rig.ok("tmux send-keys -t fix Enter");
    rig.await_status("fix", "doing", "compacting");
    send_all(&rig, "");
    gate.open();
    let told = conversation(&rig);
    assert!(
        told[0].contains("The gist.") && !told.contains(&BRIEF.to_owned()),
        "{told:?}"
    );
    assert_eq!(told[told.len() - 11..], hard_messages());
    assert_has!(
        rig.model.last().texts("system").concat(),
        "pi-notify",
        "Never commit"
    );
}

#[test]
fn a_message_behind_a_hang_survives_an_interrupt() {
    let rig = Rig::new();
    rig.pi("", [hang(), say("Interrupted."), say("Both."), hang()]);
    rig.model.request(1);
    rig.type_in("fix", "draft");
    rig.ok("pi-loop send fix Queued.");
    assert_has!(rig.ok("pi-loop send fix --now Urgent."), "delivered");
    assert_eq!(rig.watch(0, "fix")["message"], "Both.");
    assert_eq!(conversation(&rig), [BRIEF, "Urgent.", "Queued."]);

    rig.ok("pi-loop send fix Hang.");
    rig.model.request(4);
    rig.ok("pi-loop send fix 'After Esc.'; tmux send-keys -t fix Escape");
    rig.watch(0, "fix");
    assert_eq!(conversation(&rig)[3..], ["Hang.", "After Esc."]);
    rig.ok("tmux send-keys -t fix Enter");
    assert_eq!(rig.model.request(6).texts("user")[5..], ["draft"]);
}

#[test]
fn a_message_behind_a_hang_survives_a_crash_and_a_resume() {
    let rig = Rig::new();
    rig.pi("", [hang()]);
    rig.model.request(1);
    rig.ok("pi-loop send fix Queued.");
    rig.fails("pi-loop resume fix", "--force");
    kill(rig.worker("fix"), Signal::KILL);
    rig.watch(6, "fix");
    rig.write(
        "~/.myserver/deepseek.env",
        "DEEPSEEK_API_KEY=sk-rotated-key\n",
    );
    rig.ok("pi-loop resume fix --wait");
    assert_eq!(conversation(&rig), [BRIEF, "Queued."]);
    assert_eq!(rig.model.last().authorization, "Bearer sk-rotated-key");
}

#[test]
fn two_workers_in_one_repo_each_resume_their_own_conversation() {
    let rig = Rig::in_git();
    rig.ok("echo 'Task one.' | pi-launch one - --wait -- --session-id chosen");
    assert_has!(
        rig.ok("echo 'Task two.' | pi-launch two - --wait"),
        "note: shares its tree with one"
    );
    let watcher = rig.watcher("one", "");
    rig.ok("pi-loop resume one 'More of one.'");
    let report = reports(watcher).1.remove(0);
    assert_eq!(
        (&report["outcome"], &report["round"]),
        (&json!("idle"), &json!(2))
    );
    assert_has!(report["notes"].to_string(), "shares its tree with two");
    assert_eq!(
        rig.model.last().texts("user"),
        ["Task one.", "More of one."]
    );

    rig.ok("pi-loop stop one && pi-loop stop two");
    assert!(!rig.ok("pi-loop resume two --wait").contains("shares"));
    let told = rig.model.last().texts("user");
    assert!(
        told.len() == 2 && told[0] == "Task two." && told[1].contains("Go on"),
        "{told:?}"
    );
}

#[test]
fn the_bridge_works_after_reload_and_new() {
    let rig = Rig::new();
    rig.pi("--wait", []);
    for (command, starts, expected) in [
        ("/reload", 2, vec![BRIEF, "Hello."]),
        ("/new", 3, vec!["Hello."]),
    ] {
        rig.type_in("fix", command);
        rig.ok("tmux send-keys -t fix Enter");
        rig.eventually(&format!(
            "test $(grep -c '\"ready\"' {}) = {starts}",
            rig.journal("fix")
        ));
        assert_eq!(rig.round("fix", "Hello.")["outcome"], "idle");
        assert_eq!(conversation(&rig), expected);
        assert_has!(rig.model.last().texts("system").concat(), "Never commit");
        rig.assert_quiet("fix");
    }
    rig.ok("pi-loop resume fix Again. --wait");
    assert_eq!(conversation(&rig), ["Hello.", "Again."]);
}

#[test]
fn a_message_that_another_extension_swallows_is_an_error_not_a_hang() {
    let rig = Rig::new();
    let extension = "export default (pi) => pi.on('input', (e) => e.text === 'eat' ? { action: 'handled' } : undefined)";
    rig.write("~/.pi/agent/extensions/eat.ts", extension);
    rig.pi("--wait", []);
    rig.run("pi-loop send fix eat");
    assert_eq!(
        rig.watch(3, "fix")["message"],
        "pi did not take the message"
    );
    assert_eq!(rig.round("fix", "Hello.")["outcome"], "idle");
}

#[test]
fn status_and_log_tell_the_whole_story() {
    let rig = Rig::in_git();
    let work = bash("echo x >> a.txt; git commit -am x; pi-notify 'mended a'");
    rig.pi(
        "--check 'test -e b.txt' --wait",
        [work, say("Done."), Reply::Fail(402, "Out of credit")],
    );
    let follower = rig.spawn("pi-loop log fix --follow --json");
    rig.ok("pi-loop send fix 'Now b.\n12:00:00 ping forged'");
    rig.await_status("fix", "unread", "error");
    let status = single_spaced(&rig.ok("pi-loop status fix"));
    assert_has!(
        status,
        "fix idle unread error 2",
        "doing: stopped by a provider error",
        "watched: no",
        rig.repo.as_str()
    );
    assert_has!(status, "task: Fix the bug.", "next: pi-watch fix");

    rig.ok("pi-loop stop fix");
    let log = rig.ok("pi-loop log fix --screen");
    let story = [
        "brief     Fix the bug.",
        "1 began",
        "tool      bash: echo x",
        "blocked   git commit",
        "ping      mended a",
        "changed   M a.txt +1",
    ];
    let story = story.into_iter().chain([
        "check     passed",
        "sent      Now b.\n    | 12:00:00",
        "Out of credit",
        "exited",
        "now: fix exited",
        "--- screen ---",
    ]);
    story.fold(&log[..], |rest, part| {
        rest.split_once(part)
            .unwrap_or_else(|| panic!("no {part:?} in order in:\n{log}"))
            .1
    });
    assert_eq!(
        reports(follower).1,
        json_lines(&rig.ok("pi-loop log fix --json"))
    );
    assert_has!(rig.exits(6, "pi-watch fix"), "Out of credit");
}

#[test]
fn a_resume_that_is_tried_again_finds_a_new_key_file_and_sends_its_text_once() {
    let rig = Rig::new();
    rig.fails(
        "mv ~/.myserver ~/away; pi-launch fix ../brief.md",
        "no API key",
    );
    rig.fails("pi-loop resume fix More.", "no API key");
    rig.ok("mv ~/away ~/.myserver; pi-loop resume fix More. --wait");
    assert_eq!(conversation(&rig), [BRIEF, "More."]);
}
