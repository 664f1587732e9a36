//! Outcomes, messages and resuming.

use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use super::{Worker, for_each_agent};
use crate::assert_has;
use crate::rig::*;

for_each_agent!(
    a_round_has_its_ping_changes_checks_and_usage,
    messages_arrive_byte_for_byte_in_each_mode,
    errors_stalls_and_deaths_wake_and_a_resume_remembers,
    a_message_outlives_a_kill_right_after_its_delivery,
    a_person_reads_and_types_in_the_pane,
    no_message_costs_a_reply,
    the_longest_message_arrives,
    a_file_that_is_written_by_hand_into_a_cache_is_reported,
);

fn a_round_has_its_ping_changes_checks_and_usage(worker: Worker) {
    let thinking = Gate::default();
    let replies = [
        bash("echo mended >> a.txt"),
        thinking.then(worker.write_call("new.txt", "new")),
        bash("echo words > $PI_LOOP_ROOT/fix/summary.md; pi-notify done"),
        say("Done."),
    ];
    assert_has!(
        worker.launch("--check 'grep -q mended a.txt'", replies),
        format!("/{}\n", worker.models[0])
    );
    assert_has!(
        worker.model.request_with("Fix the bug.").body,
        "pi-notify --ask"
    );
    until("the second request", || {
        worker.model.turns().get(1).cloned()
    });
    worker.eventually("pi-loop log fix | grep -c 'M a.txt'");
    worker.ok("echo mine >> b.txt");
    thinking.open();
    let report = worker.watch(0, "fix");
    assert_eq!(
        (
            &report["outcome"],
            &report["summary"],
            &report["checks"][0]["passed"]
        ),
        (&json!("ping"), &json!("words\n"), &json!(true))
    );
    assert_eq!(each(&report["changes"], "path"), ["a.txt", "new.txt"]);
    assert_eq!(each(&report["others"], "path"), ["b.txt"]);
    assert_eq!(report["usage"]["tokens"], 4000);
    assert_eq!(report["usage"]["cost"].is_null(), worker.agent == "codex");

    worker.ok("pi-loop undo fix -- new.txt");
    worker.model.script([say("Which database?")]);
    let report = worker.round("fix", "More.");
    assert_eq!(
        (&report["outcome"], &report["message"], &report["round"]),
        (&json!("idle"), &json!("Which database?"), &json!(2))
    );
    assert_eq!(report["usage"]["tokens"], 1000);
    assert!(worker.last_turn().mentions("undid a part of"));
}

fn messages_arrive_byte_for_byte_in_each_mode(worker: Worker) {
    let awkward =
        |word: &str| format!("/quit {word} !rm @a.txt \"ü\" \\n\ttab\n\n  $HOME `x` \u{1b}[2J end");
    let send = |flags: &str, word: &str| {
        worker.ok(&format!(
            "pi-loop send fix {flags} {}",
            quote(&awkward(word))
        ))
    };
    let count_in = |request: &model::Request, word: &str| {
        let as_json = json!(awkward(word)).to_string();
        request
            .body
            .to_string()
            .matches(as_json.trim_matches('"'))
            .count()
    };
    worker.launch(
        "",
        [
            bash("touch running; until test -e go; do sleep 0.05; done"),
            say("Steered."),
            say("After."),
        ],
    );
    worker.await_file("running");
    assert_has!(send("--after", "later"), "queued");
    send("", "steer");
    worker.ok("sleep 0.2; touch go");
    let report = worker.watch(0, "fix");
    assert_eq!(
        (&report["message"], &report["round"]),
        (&json!("After."), &json!(2))
    );
    let turns = worker.model.turns();
    assert_eq!(
        (count_in(&turns[1], "steer"), count_in(&turns[1], "later")),
        (1, 0)
    );
    assert_eq!(
        (count_in(&turns[2], "steer"), count_in(&turns[2], "later")),
        (1, 1)
    );

    worker.model.script([
        bash("touch sleeping; sleep 601"),
        say("Interrupted."),
        say("And the rest."),
    ]);
    assert_has!(send("", "idle"), "delivered");
    worker.await_file("sleeping");
    send("", "pending");
    assert_has!(send("--now", "now"), "delivered");
    worker.model.request_with("/quit pending");
    worker.await_status("fix", "state", "idle");
    let last = worker.last_turn();
    assert_eq!(
        ["idle", "now", "pending"].map(|word| count_in(&last, word)),
        [1, 1, 1]
    );
    until("the command's end", || {
        (!worker.runs("sleep 601")).then_some(())
    });

    let long = "0123456789\n".repeat(20_000) + "end";
    worker.write("../long", &long);
    worker.ok("pi-loop send fix - --wait < ../long");
    assert!(
        worker
            .last_turn()
            .texts("user")
            .iter()
            .any(|text| text.contains(&long))
    );
}

fn errors_stalls_and_deaths_wake_and_a_resume_remembers(worker: Worker) {
    worker
        .model
        .rule(|request| request.is_turn().then_some(Reply::Fail(401, "wrong key")));
    worker.launch("--retry 1h", []);
    assert_has!(worker.watch(3, "fix")["message"], "401");
    assert!(worker.model.turns().len() <= 2);

    worker.model.rule(|_| None);
    worker.model.script([bash("echo half >> a.txt"), hang()]);
    worker.ok("pi-loop send fix 'Remember the heron.'");
    worker.eventually("pi-loop log fix | grep -c 'M a.txt'");
    for (code, flags) in [(4, "--stall 1"), (124, "--timeout 0.2")] {
        assert_eq!(
            each(
                &worker.watch(code, &format!("fix {flags}"))["changes"],
                "path"
            ),
            ["a.txt"]
        );
    }
    kill(worker.worker("fix"), Signal::KILL);
    assert_eq!(worker.watch(6, "fix")["next"], "resume");

    worker.model.script([say("Back.")]);
    let resumed = json_lines(&worker.ok(&format!(
        "pi-loop resume fix 'Go on.' --model {} --wait --json",
        worker.models[1]
    )))
    .remove(1);
    assert_eq!(
        (&resumed["message"], &resumed["usage"]["tokens"]),
        (&json!("Back."), &json!(1000))
    );
    let request = worker.last_turn();
    assert_eq!(request.body["model"], worker.models[1]);
    assert_eq!(
        ["Remember the heron.", "Fix the bug."].map(|text| request
            .body
            .to_string()
            .matches(text)
            .count()),
        [1, 1]
    );
    // After an orderly end, an agent may remember what it had used.
    worker
        .model
        .script([bash("echo again >> b.txt"), say("Done.")]);
    let resumed = json_lines(&worker.ok("pi-loop resume fix --wait --json")).remove(1);
    assert_eq!(
        (
            each(&resumed["changes"], "path"),
            &resumed["usage"]["tokens"]
        ),
        (vec!["b.txt".into()], &json!(2000))
    );
    assert_has!(worker.ok("pi-loop log fix | tail"), "echo again");
}

fn a_message_outlives_a_kill_right_after_its_delivery(worker: Worker) {
    worker.launch("--wait", []);
    let send_and_kill = |word: &str, flag: &str, is_busy: bool, pause: Duration| {
        let pid = worker.worker("fix");
        if is_busy {
            worker
                .model
                .script([bash("touch busy; until rm go; do sleep 0.01; done")]);
            worker.ok("rm -f go; pi-loop send fix Work.");
            worker.eventually("rm busy");
        }
        worker.model.script([hang()]);
        worker.ok(&format!("pi-loop send fix {flag} {word}; touch go"));
        worker.model.request_with(word);
        thread::sleep(pause);
        kill(pid, Signal::KILL);
        worker.await_status("fix", "state", "exited");
        worker.ok("pi-loop resume fix --wait");
    };
    send_and_kill("heron", "", false, Duration::ZERO);
    send_and_kill("flamingo", "", true, Duration::ZERO);
    send_and_kill("pelican", "--now", true, Duration::ZERO);
    // What the agent has had the time to save must not come again.
    send_and_kill("cormorant", "", true, Duration::from_secs(1));
    let conversation = worker.last_turn().body.to_string();
    let counts = ["heron", "flamingo", "pelican", "cormorant"]
        .map(|word| conversation.matches(word).count());
    assert_eq!(counts, [1; 4]);
}

fn no_message_costs_a_reply(worker: Worker) {
    let thinking = Gate::default();
    worker.launch(
        "",
        [
            thinking.then(bash("touch running; until test -e go; do sleep 0.05; done")),
            say("Done."),
        ],
    );
    worker.model.request_with("Fix the bug.");
    worker.ok("pi-loop send fix steer-1; sleep 0.3");
    thinking.open();
    worker.await_file("running");
    worker.ok("pi-loop send fix steer-2; pi-loop send fix steer-3; sleep 0.3; touch go");
    let report = worker.watch(0, "fix");
    assert_eq!(
        (&report["round"], &report["usage"]["tokens"]),
        (&json!(1), &json!(worker.model.turns().len() * 1000))
    );
    assert_has!(worker.last_turn().body, "steer-1", "steer-2", "steer-3");

    for word in ["heron", "stork", "crane"] {
        worker.model.script([hang(), say(word)]);
        worker.ok(&format!("pi-loop send fix before-{word}"));
        worker.model.request_with(&format!("before-{word}"));
        assert_has!(
            worker.ok("pi-loop send fix --now Enough. --wait"),
            format!("---\n{word}")
        );
    }
}

fn a_person_reads_and_types_in_the_pane(worker: Worker) {
    worker.launch("--wait", [bash("echo out$((40 + 2))"), say("All mended.")]);
    for text in [
        "Fix the bug.",
        "echo out$((40 + 2))",
        "out42",
        "All mended.",
    ] {
        worker.await_screen("fix", text);
    }
    worker.model.script([say("Heard.")]);
    worker.type_in("fix", "by hand, ü");
    worker.ok("tmux send-keys -t fix: Enter");
    let report = worker.watch(0, "fix");
    assert_eq!(
        (&report["typed"], &report["message"]),
        (&json!(["by hand, ü"]), &json!("Heard."))
    );
    assert!(worker.last_turn().mentions("by hand, ü"));
}

fn a_file_that_is_written_by_hand_into_a_cache_is_reported(worker: Worker) {
    worker.write(".gitignore", "build\n");
    worker.write("build/made.js", "by a tool");
    worker.launch("", [worker.write_call("build/deploy.sh", "by hand")]);
    let ignored = &worker.watch(0, "fix")["ignored"];
    assert_eq!(
        [each(ignored, "path"), each(ignored, "by")],
        [["build/deploy.sh"], ["worker"]]
    );
}

fn the_longest_message_arrives(worker: Worker) {
    worker.launch("--wait", []);
    let longest = if worker.agent == "codex" {
        1 << 20
    } else {
        4 << 20
    };
    let text = "0123456789abcde ".repeat(longest / 16 - 1) + "this is the end.";
    worker.write("../long", &format!("+{text}"));
    worker.fails(
        "pi-loop send fix - < ../long",
        if worker.agent == "codex" {
            "1048576"
        } else {
            "4 MiB"
        },
    );
    worker.write("../long", &text);
    worker.ok("pi-loop send fix - < ../long");
    assert!(
        worker
            .model
            .request_with("this is the end.")
            .mentions(&text)
    );
}

/// `wake_ups.rs` has this for pi.
#[test]
fn claude_asks_for_the_rest_of_a_reply_that_was_cut_off_and_then_gives_up() {
    super::with_agent("claude", |worker| {
        worker
            .model
            .rule(|request| request.is_turn().then_some(Reply::CutOff("Half a")));
        worker.launch("", []);
        assert_has!(worker.watch(3, "fix")["message"], "output token maximum");
        assert_has!(
            worker.ok("pi-loop log fix"),
            "(cut off at the output limit) Half a"
        );
        assert_eq!(worker.model.turns().len(), 4);
    });
}

#[test]
fn claude_is_blocked_by_a_rule_that_asks() {
    super::with_agent("claude", |worker| {
        worker.write(
            "~/.claude/settings.json",
            r#"{ "permissions": { "ask": ["Bash(touch *)"] } }"#,
        );
        a_question_waits_for_a_person(&worker, "");
    });
}

#[test]
fn codex_is_blocked_by_a_policy_that_asks() {
    super::with_agent("codex", |worker| {
        worker.write(
            "~/.codex/rules/default.rules",
            "prefix_rule(pattern=['touch'], decision='prompt')",
        );
        a_question_waits_for_a_person(&worker, "-- -c approval_policy=on-request");
    });
}

/// pi's dialogs come from its extensions, and `outcomes.rs` has those.
fn a_question_waits_for_a_person(worker: &Worker, flags: &str) {
    worker.launch(
        flags,
        [bash("touch refused"), bash("touch allowed"), say("Done.")],
    );
    for (file, answer) in [("refused", "no"), ("allowed", "y")] {
        assert_has!(
            worker.watch(5, "fix")["screen"],
            format!("touch {file}"),
            "Type y"
        );
        worker.ok(&format!("tmux send-keys -t fix: {answer} Enter"));
    }
    assert_eq!(
        each(&worker.watch(0, "fix")["changes"], "path"),
        ["allowed"]
    );
}
