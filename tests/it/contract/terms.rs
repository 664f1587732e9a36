//! Budgets, loops, retries and the stronger model. Nobody watches while they take effect.

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::json;

use super::{Worker, for_each_agent};
use crate::assert_has;
use crate::rig::*;

for_each_agent!(
    a_limit_on_tokens_halts_it_until_a_resume_raises_that,
    a_limit_on_cost_needs_a_price,
    a_limit_on_time_ends_a_command,
    a_loop_is_escalated_once_and_then_interrupted,
    an_outage_is_tried_through_for_a_while,
    calls_that_the_agent_refuses_count_for_loops_and_limits,
    failed_checks_go_to_the_stronger_model_for_one_round,
    a_stronger_model_that_does_not_exist_is_named,
);

fn work_for_ever(worker: &Worker) {
    let count = AtomicU32::new(0);
    worker.model.rule(move |request| {
        request.is_turn().then(|| {
            bash(&format!(
                "echo {} >> a.txt",
                count.fetch_add(1, Ordering::SeqCst)
            ))
        })
    });
}

fn a_limit_on_tokens_halts_it_until_a_resume_raises_that(worker: Worker) {
    work_for_ever(&worker);
    worker.write("~/.config/pi-loop/config.toml", "max_tokens = '2.5k'");
    worker.launch("", []);
    worker.await_status("fix", "unread", "over_budget");
    let report = worker.watch(8, "fix");
    assert_eq!(
        (
            &report["limit"],
            &report["usage"]["tokens"],
            &report["changes"][0]["added"]
        ),
        (&json!({ "tokens": 2500 }), &json!(3000), &json!(3))
    );
    // Codex cannot be held between two requests, so it may have begun one more.
    assert!(worker.model.turns().len() <= if worker.agent == "codex" { 4 } else { 3 });

    assert_has!(
        worker.exits(8, "pi-loop send fix Queued. --wait"),
        "queued behind over budget",
        "its limit of 2500 tokens",
        "--max-tokens N"
    );
    worker.fails("pi-loop resume fix", "raise it with `--max-tokens");
    worker.model.rule(|_| None);
    worker.ok("pi-loop resume fix --max-tokens 0 --wait");
    assert_has!(worker.last_turn().body, "echo 2 >>", "Queued.");
}

fn a_limit_on_cost_needs_a_price(worker: Worker) {
    let launch = format!(
        "pi-launch fix ../brief.md --agent {} --max-cost 0.002",
        worker.agent
    );
    match worker.agent {
        "pi" => {
            for flag in ["--escalate free", "--model scripted/unlisted"] {
                worker.fails(&format!("{launch} {flag}"), "--max-tokens");
            }
        }
        "codex" => return drop(worker.fails(&launch, "--max-tokens")),
        _ => {}
    }
    assert_eq!(worker.model.count(), 0);
    work_for_ever(&worker);
    worker.ok(&launch);
    let cost = worker.watch(8, "fix")["usage"]["cost"].as_f64().unwrap();
    let each_request = cost / worker.model.turns().len() as f64;
    assert!(cost >= 0.002 && cost - each_request < 0.002, "{cost}");
    if worker.agent == "pi" {
        worker.fails(
            "pi-loop resume fix --max-cost 1 --model scripted/free",
            "--max-tokens",
        );
        worker.ok("pi-loop resume fix --max-cost 1");
    }
}

fn a_limit_on_time_ends_a_command(worker: Worker) {
    worker.launch("--max-time 5s", [bash("echo half >> a.txt; sleep 602")]);
    worker.await_status("fix", "unread", "over_budget");
    assert_eq!(each(&worker.watch(8, "fix")["changes"], "path"), ["a.txt"]);
    assert_has!(
        worker.ok("pi-loop status fix"),
        "resume fix --wait --max-time DUR"
    );
    worker.eventually("test \"$(git status --short)\" = ' M a.txt'");
    until("the command's end", || {
        (!worker.runs("sleep 602")).then_some(())
    });
    worker.ok("pi-loop resume fix --max-time 1h --wait");
}

fn a_loop_is_escalated_once_and_then_interrupted(worker: Worker) {
    worker.write("~/.config/pi-loop/config.toml", "max_repeats = 3");
    worker
        .model
        .rule(|request| request.is_turn().then(|| bash("cat a.txt")));
    worker.launch(&format!("--escalate {}", worker.models[1]), []);
    worker.await_status("fix", "state", "idle");
    let report = worker.watch(4, "fix");
    assert_eq!(
        (
            &report["stall"],
            &report["interrupted"],
            &report["escalation"]["cause"],
            &report["round"]
        ),
        (&json!("loop"), &json!(true), &json!("loop"), &json!(1))
    );
    // One more request may be under way when a loop is found.
    let [usual, stronger] = worker.models.map(|model| {
        worker
            .models_asked()
            .iter()
            .filter(|asked| **asked == model)
            .count()
    });
    assert!(
        (10..=11).contains(&usual) && (13..=14).contains(&stronger),
        "{usual} {stronger}"
    );
    worker.assert_quiet("fix");
}

fn calls_that_the_agent_refuses_count_for_loops_and_limits(worker: Worker) {
    worker.model.rule(|request| {
        request
            .is_turn()
            .then(|| Reply::Call("bash", json!({ "wrong": "key" })))
    });
    worker.launch("--max-tokens 15k", []);
    worker.await_status("fix", "unread", "over_budget");
    assert!((15..=16).contains(&worker.model.turns().len()));
    assert_eq!(
        worker.exits(
            4,
            "pi-loop resume fix --max-tokens 0 --wait | grep -c 'stalled: '"
        ),
        "1\n"
    );
}

fn an_outage_is_tried_through_for_a_while(worker: Worker) {
    let failures = [
        Reply::Fail(503, "busy"),
        Reply::Drop,
        Reply::Fail(429, "slow down"),
    ];
    worker.model.rule(move |request| {
        let tries = request
            .body
            .to_string()
            .matches("The provider failed.")
            .count();
        failures.get(tries).cloned()
    });
    worker.launch("--retry 5m", [say("Through.")]);
    let report = worker.watch(0, "fix");
    assert_eq!(
        (&report["message"], &report["round"], &report["earlier"]),
        (&json!("Through."), &json!(1), &json!([]))
    );

    worker.model.rule(|_| Some(Reply::Fail(503, "busy")));
    assert_has!(
        worker.exits(3, "pi-loop resume fix --retry 1s --wait"),
        "503"
    );
    assert_eq!(worker.ok("pi-loop log fix | grep -c ' retrying '"), "4\n");
}

fn failed_checks_go_to_the_stronger_model_for_one_round(worker: Worker) {
    let [usual, stronger] = worker.models;
    let settings = "cat ~/.pi/agent/settings.json ~/.claude/settings.json ~/.codex/config.toml | tr -d ' \n' | grep -io 'model.\\{12\\}'";
    let before = worker.ok(settings);
    let replies = [
        say("First."),
        say("Fixed."),
        say("Stronger."),
        bash("touch done"),
        say("Stronger, and fixed."),
    ];
    let report = worker.launch(
        &format!("--check 'test -e done' --fix 1 --escalate {stronger} --wait"),
        replies,
    );
    assert_has!(
        report,
        "round 1",
        "check: passed",
        "escalated: after failed checks, from ",
        format!("/{usual} (2k tokens"),
        format!("to {stronger} (3k tokens")
    );
    assert!(worker.last_turn().mentions("First."));
    assert!(worker.round("fix", "More.").get("escalation").is_none());
    worker.exits(7, "rm done; pi-loop send fix Again. --wait");
    worker.exits(7, "pi-loop resume fix --wait");
    let failing_round = [usual, usual, stronger, stronger];
    assert_eq!(
        worker.models_asked(),
        [
            &[usual, usual, stronger, stronger, stronger, usual][..],
            &failing_round,
            &failing_round
        ]
        .concat()
    );
    assert_eq!(worker.ok(settings), before);
}

fn a_stronger_model_that_does_not_exist_is_named(worker: Worker) {
    worker.model.rule(|request| {
        (request.body["model"] == "misspelt").then_some(Reply::Fail(404, "no model misspelt"))
    });
    let launch = format!(
        "pi-launch fix ../brief.md --agent {} --check false --escalate misspelt --wait",
        worker.agent
    );
    if worker.agent == "pi" {
        worker.fails(&launch, "misspelt");
        return;
    }
    assert_has!(worker.exits(3, &launch), "misspelt");
    worker.model.script([say("On the usual one.")]);
    worker.exits(3, "pi-loop send fix Again. --wait");
    assert_eq!(
        worker.model.request_with("Again.").body["model"],
        worker.models[0]
    );
}
