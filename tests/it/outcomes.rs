//! Every way in which the real pi stops, and the ways that are no stop.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::assert_has;
use crate::rig::*;

#[test]
fn a_turn_without_a_ping_is_idle_with_its_last_words() {
    let rig = Rig::new();
    rig.pi("", [bash("true"), say("Which database?")]);
    let report = rig.ok("pi-watch fix");
    assert!(
        report.starts_with("fix idle · round 1 · ") && report.contains("2k tokens\n"),
        "{report}"
    );
    assert_has!(
        report,
        "no diff",
        "next: pi-loop send fix TEXT --wait\n--- last words ---\nWhich database?\n"
    );
    assert_eq!(
        rig.status("fix")["usage"],
        json!({ "tokens": 2000, "cost": null })
    );
    rig.assert_quiet("fix");
}

#[test]
fn a_json_report_has_every_key_and_a_known_cost() {
    let rig = Rig::in_git();
    rig.pi_model(
        json!({ "id": "scripted", "cost": { "input": 20, "output": 120, "cacheRead": 0, "cacheWrite": 0 } }),
    );
    rig.pi("", [say("Hello.")]);
    let report = rig.watch(0, "fix");
    let expected = json!({
        "session": "fix", "outcome": "idle", "round": 1, "pings": [], "earlier": [], "summary": null, "message": "Hello.",
        "screen": null, "exit": null, "changes": [], "checks": [], "violations": [],
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(report.get(key), Some(value), "{key}");
    }
    assert_has!(rig.ok("pi-loop status fix"), "1k tokens · $0.03");
    let typed: pi_loop_core::Report = serde_json::from_value(report.clone()).unwrap();
    assert_eq!(serde_json::to_value(typed).unwrap(), report);
}

#[test]
fn a_provider_error_wakes_once_when_retries_are_over() {
    let rig = Rig::new();
    rig.pi("", [Reply::Fail(401, "Incorrect API key")]);
    assert_has!(
        rig.exits(3, "pi-watch fix"),
        "fix error",
        "next: pi-loop resume fix",
        "Incorrect API key"
    );
    rig.assert_quiet("fix");

    rig.model.script([
        Reply::Fail(500, "Internal server error"),
        Reply::Fail(500, "Internal server error"),
        say("Cured."),
    ]);
    let report = rig.round("fix", "Again.");
    assert_eq!(
        (&report["outcome"], &report["message"], &report["round"]),
        (&json!("idle"), &json!("Cured."), &json!(2))
    );
}

#[test]
fn a_silent_model_is_a_stall_once() {
    let rig = Rig::new();
    rig.pi("", [hang()]);
    rig.model.request(1);
    assert_has!(
        rig.exits(4, "pi-watch fix --stall 0.5"),
        "no data from the model",
        "next: pi-loop send fix --now"
    );
    let report = rig.watch(124, "fix --stall 0.5 --timeout 1.5");
    assert_eq!(report["doing"], "waiting for the model");
}

#[test]
fn a_silent_command_is_a_stall_by_the_repos_limit() {
    let rig = Rig::new();
    rig.write(".pi-loop.toml", "stall = '1s'");
    rig.pi("", [bash("sleep 600")]);
    rig.await_status("fix", "doing", "bash: sleep 600");
    let report = rig.watch(4, "fix");
    assert_eq!(
        (&report["stall"], &report["doing"]),
        (&json!("command"), &json!("bash: sleep 600"))
    );
}

#[test]
fn a_slow_stream_and_a_command_that_prints_are_no_stall() {
    let rig = Rig::new();
    rig.pi(
        "",
        [
            bash("for n in $(seq 40); do echo $n; sleep 0.2; done"),
            Reply::Trickle(40, Duration::from_millis(200)),
        ],
    );
    assert_eq!(rig.watch(0, "fix --stall 5s")["outcome"], "idle");
}

#[test]
fn the_same_call_with_the_same_result_is_a_stall_at_the_tenth() {
    let rig = Rig::new();
    let (gate, counting) = (Gate::default(), vec![bash("echo >> n; wc -l < n"); 12]);
    let same = |times| vec![bash("ls none"); times];
    rig.pi(
        "",
        [
            counting,
            same(9),
            vec![gate.then(bash("ls none"))],
            same(3),
            vec![hang()],
        ]
        .concat(),
    );
    rig.model.request(22);
    rig.assert_quiet("fix");
    gate.open();
    assert_eq!(rig.watch(4, "fix")["stall"], "loop");
    rig.model.request(26);
    rig.assert_quiet("fix");
}

#[test]
fn an_extensions_dialog_blocks_and_shows_the_screen() {
    let rig = Rig::new();
    let extension = "export default (pi) => pi.on('tool_call', async (_, ctx) => { await ctx.ui.confirm('Allow it?', 'ls') })";
    rig.write("~/.pi/agent/extensions/ask.ts", extension);
    let gate = Gate::default();
    rig.pi("", [gate.then(bash("ls")), say("Allowed.")]);
    gate.open();
    let report = rig.watch(5, "fix");
    assert_has!(report["screen"].as_str().unwrap(), "Allow it?");
    assert_eq!(rig.status("fix")["state"], "blocked");
    assert_eq!(
        rig.watch(124, "fix --stall 0.1 --timeout 0.5")["state"],
        "blocked"
    );
    rig.ok("tmux send-keys -t fix Enter");
    assert_eq!(rig.watch(0, "fix")["message"], "Allowed.");
}

#[test]
fn pi_that_quits_is_killed_or_is_stopped_has_exited() {
    let rig = Rig::new();
    rig.pi("--wait", []);
    rig.ok("tmux send-keys -t fix C-d");
    assert_has!(
        rig.exits(6, "pi-watch fix"),
        "ended without a new ping (code 0)",
        "next: pi-loop resume fix",
        "--- screen ---"
    );
    rig.fails("pi-loop send fix hello", "pi-loop resume fix");

    rig.model.script([bash("sleep 601"), bash("sleep 602")]);
    rig.ok("pi-loop resume fix");
    until("the command", || rig.runs("sleep 601").then_some(()));
    kill(rig.worker("fix"), Signal::KILL);
    let report = rig.watch(6, "fix");
    assert_eq!(report["exit"], json!({ "signal": 9 }));
    assert_has!(report["screen"].as_str().unwrap(), "sleep 601");
    assert!(!rig.runs("sleep 601"));

    rig.ok("pi-loop resume fix");
    until("the command", || rig.runs("sleep 602").then_some(()));
    let watcher = rig.watcher("fix", "");
    rig.ok("pi-loop stop fix");
    let report = reports(watcher).1.remove(0);
    assert_eq!(
        (&report["stopped"], &report["exit"]),
        (&json!(true), &json!({ "code": 0 }))
    );
    assert_has!(rig.ok("pi-loop log fix"), "ended     sleep 602");
    assert!(!rig.runs("sleep 602"));
}

#[test]
fn a_ping_does_not_cover_a_later_tool_call_or_error() {
    let rig = Rig::new();
    for (code, after, words) in [
        (0, vec![bash("true"), say("More.")], "More."),
        (3, vec![Reply::Fail(400, "Too bad")], "Too bad"),
    ] {
        let gate = Gate::default();
        let replies = [
            vec![bash("pi-notify early"), gate.then(after[0].clone())],
            after[1..].to_vec(),
        ];
        rig.pi("--force", replies.concat());
        assert_eq!(rig.watch(0, "fix")["outcome"], "ping");
        gate.open();
        assert_has!(rig.watch(code, "fix")["message"].as_str().unwrap(), words);
    }
}

#[test]
fn a_message_during_the_closing_words_makes_the_answer_wake() {
    let rig = Rig::new();
    let gate = Gate::default();
    rig.pi(
        "",
        [
            bash("pi-notify done"),
            gate.then(say("Closing words.")),
            say("Text only."),
        ],
    );
    assert_eq!(rig.watch(0, "fix")["outcome"], "ping");
    rig.model.request(2);
    assert_has!(
        rig.ok("pi-loop send fix 'One question.'"),
        "queued behind the closing words"
    );
    gate.open();
    let report = rig.watch(0, "fix");
    assert_eq!(
        (&report["outcome"], &report["message"]),
        (&json!("idle"), &json!("Text only."))
    );
}

#[test]
fn a_ping_that_comes_before_the_message_is_delivered_is_marked() {
    let rig = Rig::new();
    let gate = Gate::default();
    rig.pi("", [gate.then(bash("pi-notify old-news")), hang()]);
    rig.ok("pi-loop send fix --after 'Next task.'");
    gate.open();
    assert_has!(
        rig.ok("pi-watch fix"),
        "ping (before your message was delivered): old-news"
    );
}

#[test]
fn what_a_person_types_supersedes_what_is_unread() {
    let rig = Rig::new();
    let gate = Gate::default();
    rig.pi(
        "",
        [
            bash("pi-notify first"),
            say("Done."),
            gate.then(say("Second.")),
        ],
    );
    rig.await_status("fix", "state", "idle");
    rig.type_in("fix", "By hand.");
    rig.ok("tmux send-keys -t fix Enter");
    rig.model.request(3);
    rig.eventually("test ! -e ../state/fix/PING");
    gate.open();
    let report = rig.watch(0, "fix");
    assert_eq!(
        (&report["message"], &report["round"]),
        (&json!("Second."), &json!(2))
    );
    assert_eq!(each(&report["earlier"], "message"), ["first"]);
}

#[test]
fn a_waiting_watcher_shows_one_live_line_on_a_terminal() {
    let rig = Rig::new();
    rig.pi(
        "",
        [bash("until test -e go; do sleep 0.05; done"), say("Done.")],
    );
    rig.ok("tmux new -d -s person 'pi-watch fix; cat'");
    rig.await_screen("person", "fix: bash: until test");
    assert_eq!(rig.ok("tmux capture-pane -p -t person: | grep -c ."), "1\n");
    rig.write("go", "");
    rig.await_screen("person", "Done.");
    let screen = rig.ok("tmux capture-pane -pe -t person:");
    assert!(
        screen.starts_with("fix \x1b[") && !screen.contains("until test"),
        "{screen}"
    );
}

#[test]
fn a_busy_pi_that_is_hung_up_on_or_told_to_end_has_exited_and_was_never_idle() {
    let rig = Rig::new();
    for ending in [
        "tmux kill-session -t fix",
        "kill $WORKER",
        "tmux send-keys -t fix C-d",
    ] {
        rig.pi("", [bash("sleep 601")]);
        until("the command", || rig.runs("sleep 601").then_some(()));
        let watcher = rig.watcher("fix", "");
        rig.ok(&format!("WORKER={}; {ending}", rig.worker("fix")));
        assert_eq!(reports(watcher).0, 6, "{ending}");
    }
}
