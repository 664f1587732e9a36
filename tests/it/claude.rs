//! The real Claude Code as the supervisor, on the scripted model. `tests/run --all` runs these, each in a
//! network namespace with nothing but loopback.

use serde_json::json;

use crate::assert_has;
use crate::contract::on_loopback_alone;
use crate::rig::claude::{install_claude, start_claude, submit};
use crate::rig::model::Request;
use crate::rig::*;

pub fn cut_off(test: impl FnOnce(Rig)) {
    on_loopback_alone(|| {
        let mut rig = Rig::in_git();
        install_claude(&mut rig);
        test(rig);
    });
}

pub fn is_claude(request: &Request) -> bool {
    request.body.get("system").is_some()
}

#[test]
#[ignore = "needs Claude Code: tests/run --all"]
fn the_line_is_submitted_when_idle_and_busy_and_at_no_other_time() {
    cut_off(|rig| {
        start_claude(&rig, "");
        let gate = Gate::default();
        rig.model.script([
            gate.then(say("Seen.")),
            say("Seen again."),
            say("Draft seen."),
            Reply::Call("Bash", json!({ "command": "touch X" })),
        ]);
        let long =
            "a realistic message of some length, about what was changed and how it was verified";
        rig.ok(&format!(
            "mkdir ../state/fix; echo boss:0.0 > ../state/fix/claude-target; pi-notify fix '{long}'"
        ));
        rig.model
            .request_with(&format!("[pi-loop:fix] {long} — review summary.md + diff"));
        rig.await_screen("boss", "esc to interrupt");
        rig.ok("pi-notify fix while-busy");
        rig.await_screen("boss", "while-busy");
        gate.open();
        rig.model.request_with("[pi-loop:fix] while-busy");
        rig.await_screen("boss", "Seen again.");

        rig.type_in("boss", "my draft");
        rig.ok("pi-notify fix over-draft; tmux send-keys -t boss Enter");
        assert!(
            rig.model
                .request_with("my draft")
                .texts("user")
                .last()
                .unwrap()
                .ends_with("my draft")
        );
        rig.await_screen("boss", "Draft seen.");

        submit(&rig, "run it");
        rig.await_screen("boss", "Do you want to proceed?");
        rig.ok("pi-notify fix over-prompt; pi-notify fix over-prompt");
        assert_eq!(rig.ok("pi-loop log fix | grep -c 'not typed'"), "3\n");
        assert_has!(
            rig.ok("test ! -e X && tmux capture-pane -p -t boss:"),
            "Do you want to proceed?"
        );
        assert!(!rig.model.last().mentions("over-"));
    });
}

#[test]
#[ignore = "needs Claude Code: tests/run --all"]
fn claude_code_runs_the_whole_loop_through_the_three_scripts() {
    cut_off(|rig| {
        rig.ok("pi-loop init; rm .claude/settings.local.json");
        start_claude(&rig, "--allowedTools Bash Read");
        let scripts = "bash .claude/skills/pi-loop/scripts";
        let run = |command: String, background| {
            Reply::Call(
                "Bash",
                json!({ "command": command, "run_in_background": background }),
            )
        };
        let pi_may_work = Gate::default();
        let held = pi_may_work.clone();
        let work = format!("echo mended >> a.txt; {scripts}/pi-notify.sh 'mended a.txt'");
        rig.model.rule(
            move |request| match (is_claude(request), request.texts("tool").len()) {
                (true, _) => None,
                (false, 0) => Some(held.then(bash(&work))),
                (false, _) => Some(say("Done.")),
            },
        );
        rig.model.script([
            run(format!("{scripts}/launch.sh pi-loop ../brief.md"), false),
            run(format!("{scripts}/watch.sh pi-loop | tee ../report"), true),
            say("Sleeping now."),
            run(
                "cat ../report; pi-loop diff pi-loop; pi-loop send pi-loop 'Add a test.'".into(),
                false,
            ),
            say("Followed up."),
        ]);
        submit(&rig, "delegate it");
        rig.await_screen("boss", "Sleeping now.");
        assert!(
            rig.model
                .request_with("delegate it")
                .mentions("Hand a coding task to the pi agent")
        );
        rig.await_status("pi-loop", "watched", true);
        pi_may_work.open();
        rig.await_screen("boss", "Followed up.");
        assert!(
            rig.model
                .request_with("ping: mended a.txt")
                .mentions("+mended")
        );
        assert_eq!(rig.watch(0, "pi-loop")["message"], "Done.");
        assert_has!(rig.ok("pi-loop log pi-loop"), "sent      Add a test.");
        assert!(
            !rig.read(&format!("/proc/{}/environ", rig.worker("pi-loop")))
                .contains("made-up")
        );
    });
}
