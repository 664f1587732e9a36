//! Wake-ups that are easy to miss, to give too soon, or to give with the wrong words.

use std::time::Duration;

use serde_json::json;

use crate::assert_has;
use crate::rig::*;

#[test]
fn a_short_cycle_of_calls_is_a_stall() {
    let rig = Rig::new();
    let together = Reply::Calls(vec![bash("echo a"), bash("echo b"), bash("echo c")]);
    for cycle in [vec![bash("echo a"), bash("echo b")], vec![together]] {
        rig.pi(
            "--force",
            vec![cycle; 10].concat().into_iter().chain([hang()]),
        );
        assert_eq!(rig.watch(4, "fix")["stall"], "loop");
    }
}

#[test]
fn a_reply_that_ends_at_the_output_limit_says_so() {
    let rig = Rig::new();
    rig.pi_model(json!({ "id": "scripted", "maxTokens": 100 }));
    assert_has!(
        rig.pi("--wait", [Reply::CutOff("I will now")]),
        "idle: the reply was cut off",
        "I will now"
    );
    rig.model.script([
        Reply::Calls(vec![bash("true")]),
        say("All is well."),
        Reply::CutOff(""),
    ]);
    assert_eq!(rig.round("fix", "More.")["cut_off"], false);
    let report = rig.round("fix", "More.");
    assert_eq!(
        (&report["cut_off"], &report["message"]),
        (&json!(true), &json!(""))
    );
}

/// Every turn's end is followed by a compaction, which gets `reply`.
fn compacting_with(reply: Reply) -> Rig {
    let rig = Rig::new();
    rig.pi_model(json!({ "id": "scripted", "contextWindow": 20_000 }));
    rig.pi_settings(json!({ "compaction": { "keepRecentTokens": 1, "reserveTokens": 19_500 } }));
    rig.model
        .rule(move |request| (!request.is_turn()).then(|| reply.clone()));
    rig
}

#[test]
fn keep_alives_and_a_compaction_that_streams_are_no_stall() {
    let pause = Duration::from_millis(200);
    let rig = compacting_with(Reply::Trickle(30, pause));
    rig.pi("", [Reply::KeepAlive(30, pause)]);
    rig.model.request(1);
    assert_eq!(rig.watch(0, "fix --stall 4s")["message"], "Awake.");
    assert_has!(rig.ok("pi-loop log fix"), "compacting");
}

#[test]
fn a_compaction_that_hangs_wakes_and_can_be_interrupted() {
    let rig = compacting_with(hang());
    rig.pi("", [say("Done."), hang()]);
    rig.await_status("fix", "doing", "compacting");
    assert_has!(rig.exits(4, "pi-watch fix --stall 0.5"), "(compacting)");
    assert_has!(rig.ok("pi-loop send fix --now Onward."), "delivered");
    rig.model.request_with("Onward.");

    // So does one that a person has asked for, between two turns.
    rig.ok("tmux send-keys -t fix Escape");
    rig.watch(0, "fix");
    rig.type_in("fix", "/compact");
    rig.ok("tmux send-keys -t fix Enter");
    rig.await_status("fix", "doing", "compacting");
    rig.watch(4, "fix --stall 0.5");
    rig.ok("pi-loop send fix --now Again.");
    rig.model.request_with("Again.");
}

#[test]
fn a_message_into_an_open_dialog_is_blocked_at_once() {
    let rig = Rig::new();
    rig.write("~/.pi/agent/extensions/ask.ts", "export default (pi) => pi.on('tool_call', async (_, ctx) => { await ctx.ui.confirm('Allow it?', 'ls') })");
    let gate = Gate::default();
    rig.pi("", [gate.then(bash("ls"))]);
    gate.open();
    rig.watch(5, "fix");
    assert_has!(
        rig.exits(5, "pi-loop send fix Hello. --wait"),
        "fix blocked",
        "Allow it?",
        "next: tmux attach"
    );
}

#[test]
fn a_persons_pane_beside_the_worker_outlives_a_resume_and_a_relaunch() {
    let rig = Rig::new();
    rig.pi("--wait", []);
    rig.ok("tmux split-window -t =fix: sleep 611 \\; new-window -t =fix: sleep 612");
    for command in [
        "pi-loop resume fix",
        "pi-launch fix ../brief.md",
        "pi-launch fix ../brief.md --force",
        "pi-loop stop fix; pi-loop resume fix",
    ] {
        rig.ok(&format!("{command} --wait"));
        assert!(rig.runs("sleep 611") && rig.runs("sleep 612"), "{command}");
        assert_eq!(
            rig.ok("tmux list-panes -s -t =fix: | wc -l; tmux display -p -t =fix: '#{pane_width}'"),
            "3\n220\n"
        );
    }
}

#[test]
fn a_broken_key_file_leaves_the_old_worker_untouched() {
    let rig = Rig::new();
    rig.pi("--wait", []);
    let keeper = rig.keeper("fix");
    for broken in ["A=1\nKEY = x\n", "A=1\nKEY=$(false)\n"] {
        rig.write("~/.myserver/deepseek.env", broken);
        for command in [
            "pi-launch fix ../brief.md",
            "pi-launch fix ../brief.md --force",
            "pi-loop resume fix",
        ] {
            rig.fails(command, "broken at line 2");
        }
    }
    assert_eq!(
        (rig.keeper("fix"), &rig.round("fix", "More.")["round"]),
        (keeper, &json!(2))
    );
}

#[test]
fn a_resume_after_a_new_conversation_does_not_run_the_brief_again() {
    let rig = Rig::new();
    rig.pi("--wait", []);
    rig.type_in("fix", "/new");
    rig.ok("tmux send-keys -t fix Enter");
    rig.eventually("test $(grep -ac '\"ready\"' ~/.local/state/pi-loop/*/fix/journal.jsonl) = 2");
    rig.ok("pi-loop resume fix 'Only this.' --wait");
    assert_eq!(
        (rig.model.count(), rig.model.last().texts("user")),
        (2, vec!["Only this.".into()])
    );
}

#[test]
fn the_report_has_what_a_person_typed_after_esc() {
    let rig = Rig::new();
    rig.pi("", [hang(), say("As you say.")]);
    rig.model.request(1);
    rig.ok("tmux send-keys -t fix Escape");
    rig.await_status("fix", "state", "idle");
    rig.type_in("fix", "Use SQLite instead.");
    rig.ok("tmux send-keys -t fix Enter");
    rig.model.request(2);
    assert_has!(
        rig.ok("pi-watch fix"),
        "typed into the worker: Use SQLite instead.",
        "As you say."
    );
    assert_eq!(rig.round("fix", "More.")["typed"], json!([]));
}

#[test]
fn a_report_and_the_status_after_it_give_the_same_advice() {
    let rig = Rig::in_git();
    let outage = vec![Reply::Fail(503, "Service unavailable"); 4];
    for (replies, advice) in [
        (outage, "resume"),
        (vec![bash("touch new"), say("Done.")], "diff"),
        (vec![say("Why?")], "send fix TEXT"),
        (vec![hang()], "--now"),
    ] {
        rig.pi("--force", replies);
        let stall = if advice == "--now" { "--stall 0.5" } else { "" };
        let report = rig.ok(&format!("pi-watch fix {stall} | grep ^next:; true"));
        assert_has!(report, advice);
        assert_has!(rig.ok("pi-loop status fix"), report.trim());
    }
}

#[test]
fn a_tmux_hook_that_destroys_unattached_sessions_spares_the_worker() {
    let rig = Rig::new();
    rig.write("~/.tmux.conf", "set-hook -g session-created 'set destroy-unattached on'\nset-hook -g client-attached 'set destroy-unattached on'\n");
    rig.pi("--wait", []);
    rig.ok("echo | tmux -C attach -t =fix");
    assert_eq!(rig.round("fix", "More.")["outcome"], "idle");
}

#[test]
fn a_check_that_signals_its_own_process_group_keeps_its_own_exit_code() {
    for flag in ["--sandbox", "--no-sandbox"] {
        let rig = Rig::new();
        rig.program(
            "with-server",
            "trap 'exit $code' TERM; trap 'code=$?; kill 0' EXIT; sleep 600 & exit $1",
        );
        let endings = [
            ("trap 'kill 0' EXIT; sleep 600 & true", ""),
            ("trap 'kill 0' EXIT; exit 3", "(exit status: 3)"),
            ("with-server 0 && with-server 0", ""),
            ("with-server 4 && true", "(exit status: 4)"),
            ("with-server 0 skills", ""),
            (
                "trap true EXIT; false ||kill 0; true",
                "(signal: 15 (SIGTERM))",
            ),
            (
                "sh -c 'false || kill 0' 2>/dev/null; true",
                "(exit status: 143)",
            ),
            ("true", ""),
        ];
        let checks = endings.map(|(check, _)| format!("--check {}", quote(check)));
        rig.pi(&format!("{flag} {}", checks.join(" ")), []);
        let checks = &rig.watch(7, "fix")["checks"];
        assert_eq!(
            each(checks, "output"),
            endings.map(|(_, ending)| ending),
            "{flag}"
        );
    }
}

#[test]
fn ctrl_z_leaves_pi_with_its_keyboard() {
    let rig = Rig::new();
    rig.pi("--wait", []);
    rig.ok("tmux send-keys -t fix C-z");
    // What is typed in the moment that pi has let go of the terminal is lost.
    until("pi to take what is typed", || {
        rig.ok("tmux send-keys -t fix 'Still there?' Enter; sleep 0.2");
        rig.model.find("Still there?")
    });
}

#[test]
fn a_message_that_waits_behind_a_stall_wakes_its_sender() {
    let rig = Rig::new();
    rig.pi("", [bash("sleep 600")]);
    rig.await_status("fix", "doing", "bash: sleep 600");
    rig.watch(4, "fix --stall 0.3");
    rig.assert_quiet("fix --stall 0.1");
    assert_has!(
        rig.exits(4, "pi-loop send fix Hello. --wait --stall 0.3"),
        "next: pi-loop send fix --now"
    );
    rig.assert_quiet("fix --stall 0.1");
}

#[test]
fn a_ping_whose_checks_died_with_the_worker_is_no_success() {
    let rig = Rig::new();
    rig.pi("--check 'sleep 600'", [bash("pi-notify done")]);
    rig.await_status("fix", "doing", "running checks");
    rig.ok("pi-loop stop fix");
    assert_has!(rig.exits(6, "pi-watch fix"), "ping: done", "check: not run");
}
