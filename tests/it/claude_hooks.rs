//! The hooks and the plugin in the real Claude Code, run like the tests of `claude.rs`.

use serde_json::{Value, json};

use crate::assert_has;
use crate::claude::{cut_off, is_claude};
use crate::rig::claude::{start_claude, submit};
use crate::rig::*;

fn run(command: &str) -> Reply {
    Reply::Call("Bash", json!({ "command": command }))
}

fn tool_calls(messages: &Value) -> Vec<String> {
    let blocks = messages
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|message| message["content"].as_array())
        .flatten();
    blocks
        .filter_map(|block| Some(block["input"]["command"].as_str()?.to_owned()))
        .collect()
}

/// Answers the permission prompt for `command` with the choice of this number.
fn permit(rig: &Rig, command: &str, choice: u32) {
    rig.await_screen("boss", "Do you want to proceed?");
    rig.await_screen("boss", command);
    until("the prompt to go", || {
        let screen = rig.ok(&format!(
            "tmux send-keys -t boss {choice}; sleep 0.5; tmux capture-pane -p -t boss:"
        ));
        let prompt = screen
            .rsplit_once("Bash command")
            .map_or("", |(_, prompt)| prompt);
        (!prompt.contains(command)).then_some(())
    });
}

#[test]
#[ignore = "needs Claude Code: tests/run --all"]
fn three_rounds_take_three_calls() {
    cut_off(|rig| {
        rig.ok("pi-loop init; echo mine >> b.txt");
        start_claude(&rig, "");
        let gates = [Gate::default(), Gate::default(), Gate::default()];
        let held = gates.clone();
        rig.model.rule(move |request| {
            let round = request.texts("user").len();
            let work = format!("echo line-{round} >> a.txt; pi-notify round-{round}-done");
            (!is_claude(request)).then(|| {
                if request.texts("tool").len() < round {
                    held[round - 1].then(bash(&work))
                } else {
                    say("Done.")
                }
            })
        });
        let instructions = [
            "pi-launch fix - --check 'test -s a.txt' --fix 2 <<'EOF'\nAdd a line.\n\nIt's `$urgent`.\nEOF",
            "pi-loop send fix 'Add another.'",
            "pi-loop send fix 'And a third.'",
        ];
        for (index, instruction) in instructions.iter().enumerate() {
            rig.model
                .script([run(instruction), say(&format!("Asleep {}.", index + 1))]);
        }
        rig.model.script([say("May I commit?")]);
        submit(&rig, "delegate it");
        for round in 1..=3 {
            // "Don't ask again" covers the third.
            if round < 3 {
                permit(&rig, ["pi-launch fix", "pi-loop send fix"][round - 1], 2);
            }
            rig.await_screen("boss", &format!("Asleep {round}."));
            gates[round - 1].open();
            let woken = rig.model.request_with(&format!("ping: round-{round}-done"));
            assert_has!(
                woken.body,
                format!("+line-{round}"),
                "check: passed",
                "next: end your turn"
            );
            assert_eq!(tool_calls(&woken.body["messages"]), instructions[..round]);
        }
        rig.await_screen("boss", "May I commit?");
        assert_has!(
            rig.read(".claude/settings.local.json"),
            "Bash(pi-launch",
            "Bash(pi-loop send"
        );

        let reads = [
            "pi-loop status",
            "pi-loop report fix --round 1",
            "pi-loop log fix",
            "pi-loop diff fix --all",
            "pi-watch fix --timeout 0.1",
        ];
        rig.model.script(reads.map(run));
        rig.model.script([
            run("pi-loop stage fix"),
            run("git commit -m 'Add three lines'"),
            say("Committed."),
            run("pi-loop status; touch unasked"),
        ]);
        submit(&rig, "yes, after a look");
        permit(&rig, "pi-loop stage fix", 1);
        permit(&rig, "git commit -m", 1);
        rig.await_screen("boss", "Committed.");
        assert_eq!(
            rig.ok("git show --format= --numstat; git diff --numstat"),
            "3\t0\ta.txt\n1\t0\tb.txt\n"
        );
        submit(&rig, "once more");
        rig.await_screen("boss", "Do you want to proceed?");
        rig.ok("test ! -e unasked");
    });
}

#[test]
#[ignore = "needs Claude Code: tests/run --all"]
fn with_the_plugin_and_init_claude_wakes_once_whatever_has_happened() {
    cut_off(|rig| {
        rig.ok(&format!(
            "claude plugin marketplace add {} && claude plugin install pi-loop@pi-loop",
            quote(env!("CARGO_MANIFEST_DIR"))
        ));
        rig.ok("CLAUDE_CODE_ENTRYPOINT=cli timeout 60 claude -p hello");
        let flags = "--allowedTools Bash";
        start_claude(&rig, flags);
        rig.model.script([
            say("Nothing yet."),
            run("pi-launch fix ../brief.md --worker sh -- -c 'sleep 600'"),
            say("Launched."),
        ]);
        submit(&rig, "no workers");
        rig.await_screen("boss", "Nothing yet.");
        let quiet = rig.model.request_with("no workers");
        assert!(
            quiet.mentions("Hand a coding task to the pi agent")
                && !quiet.mentions("Your pi-loop workers")
                && !quiet.mentions("hook success")
        );
        submit(&rig, "launch");
        rig.await_screen("boss", "Launched.");

        let wakes = |word: &str| {
            rig.model.script([say(&format!("Seen {word}."))]);
            rig.ok(&format!("pi-notify fix {word}"));
            rig.await_screen("boss", &format!("Seen {word}."));
            let body = rig
                .model
                .request_with(&format!("ping: {word}"))
                .body
                .to_string();
            assert_eq!(body.matches(&format!("ping: {word}")).count(), 1, "{body}");
            body.matches("Your pi-loop workers").count()
        };
        wakes("by-the-plugin");
        let restart = || {
            submit(&rig, "/exit");
            rig.eventually("! tmux has-session -t =boss && ! pgrep -f '^pi-loop hook wait' --ns $$ --nslist net");
            start_claude(&rig, &format!("{flags} --continue"));
        };
        rig.ok("pi-loop init");
        restart();
        assert_eq!(wakes("after-resume"), 1);

        rig.model.script([hang()]);
        submit(&rig, "think long");
        rig.model.request_with("think long");
        rig.ok("tmux send-keys -t boss Escape");
        rig.eventually("! tmux capture-pane -p -t boss: | grep -c 'esc to interrupt'");
        wakes("after-escape");
        rig.ok("tmux send-keys -t boss C-u");

        rig.model.rule(|request| {
            request
                .mentions("fail now")
                .then_some(Reply::Fail(400, "scripted refusal"))
        });
        submit(&rig, "fail now");
        rig.await_screen("boss", "scripted refusal");
        rig.model.rule(|_| None);
        wakes("after-an-error");

        submit(&rig, "/compact");
        rig.await_screen("boss", "Compacted");
        assert_eq!(wakes("after-compact"), 1);
        submit(&rig, "/clear");
        rig.eventually("! tmux capture-pane -p -t boss: | grep -c Seen");
        assert_eq!(wakes("after-clear"), 1);
        restart();
        wakes("after-clear-and-resume");
    });
}

#[test]
#[ignore = "needs Claude Code: tests/run --all"]
fn in_claudes_own_sandbox_the_error_names_a_setting_that_works() {
    cut_off(|rig| {
        rig.link("socat", &tool("bin/socat"));
        rig.puppet("fix", "");
        rig.round("fix", "echo mended >> a.txt");
        let results = |settings: Value, commands: &[&str]| {
            rig.model
                .script(commands.iter().map(|command| run(command)));
            rig.ok(&format!(
                "claude -p go --allowedTools Bash --settings {}",
                quote(&settings.to_string())
            ));
            rig.model.last().body["messages"].to_string()
        };
        let mut settings = json!({ "sandbox": { "enabled": true, "failIfUnavailable": true } });
        let inside = results(
            settings.clone(),
            &[
                "pi-loop status",
                "pi-loop report fix",
                "pi-loop log fix",
                "pi-loop diff fix",
                "pi-loop send fix true",
            ],
        );
        assert_has!(
            inside,
            "SESSION",
            "ping: exit 0",
            "now: fix working",
            "+mended",
            "The cause is Claude Code's sandbox"
        );
        assert_eq!(inside.matches("error: ").count(), 1, "{inside}");
        settings["sandbox"]["excludedCommands"] = json!(["pi-loop *", "pi-launch *", "pi-watch *"]);
        let launch = "pi-launch other ../brief.md --worker sh -- -c 'sleep 600'";
        assert_has!(
            results(
                settings,
                &["pi-loop send fix 'touch let-out' --wait", launch]
            ),
            "changed: A let-out",
            "other started"
        );
    });
}
