//! The hooks, run as Claude Code runs them, for a process that stands in for it. `claude.rs` has the real one.

use std::process::Child;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::assert_has;
use crate::rig::*;

struct Claude {
    process: Child,
    conversation: &'static str,
}

impl Claude {
    fn new(rig: &Rig, conversation: &'static str) -> Claude {
        Claude {
            process: rig.spawn("sleep 600"),
            conversation,
        }
    }

    /// A shell line, as one of its commands.
    fn line(&self, line: &str) -> String {
        format!(
            "env CLAUDECODE=1 CLAUDE_CODE_ENTRYPOINT=cli CLAUDE_PID={} CLAUDE_CODE_SESSION_ID={} bash -c {}",
            self.process.id(),
            self.conversation,
            quote(line)
        )
    }

    fn hook_line(&self, name: &str, source: &str) -> String {
        let event = json!({ "session_id": self.conversation, "source": source });
        self.line(&format!(
            "exec pi-loop hook {name} <<< {}",
            quote(&event.to_string())
        ))
    }

    fn waiter(&self, rig: &Rig) -> Child {
        let waiter = rig.spawn(&self.hook_line("wait", ""));
        rig.eventually(&format!(
            "ls -l /proc/{}/fd | grep -c turn.lock",
            waiter.id()
        ));
        waiter
    }

    fn launch(&self, rig: &Rig, name: &str, flags: &str) -> String {
        let script = r#"while IFS= read -r line; do (eval "$line") </dev/null; done"#;
        rig.ok(&self.line(&format!(
            "pi-launch {name} ../brief.md {flags} --worker bash -- -c {}",
            quote(script)
        )))
    }

    fn send(&self, rig: &Rig, name: &str, line: &str, flags: &str) -> String {
        rig.ok(&self.line(&format!("pi-loop send {name} {} {flags}", quote(line))))
    }
}

/// The exit code and the standard error.
fn end_of(mut waiter: Child) -> (i32, String) {
    let status = until("the waiter to exit", || waiter.try_wait().unwrap());
    (
        status.code().unwrap(),
        std::io::read_to_string(waiter.stderr.unwrap()).unwrap(),
    )
}

#[track_caller]
fn report_of(waiter: Child) -> String {
    let (code, text) = end_of(waiter);
    assert_eq!(code, 75, "{text}");
    text
}

#[test]
fn a_worker_wakes_its_own_claude_once_with_the_diff() {
    let rig = Rig::in_git();
    let [own, other] = ["one", "two"].map(|id| Claude::new(&rig, id));
    let [first, next, mut others] = [&own, &own, &other].map(|claude| claude.waiter(&rig));
    assert_eq!(rig.ok(&(own.hook_line("wait", "") + " 2>&1")), "");
    rig.puppet("persons", "--worktree");
    rig.ok("pi-loop send persons true");
    rig.await_status("persons", "unread", "ping");

    assert_has!(own.launch(&rig, "fix", ""), "next: end your turn");
    own.send(&rig, "fix", "echo mended >> a.txt; pi-notify first", "");
    assert_has!(
        report_of(first),
        "ping: first",
        "next: review the diff below",
        "--- diff ---\n",
        "\n+mended"
    );
    // No hook has run since, as after Esc.
    own.send(&rig, "fix", "pi-notify --ask second", "");
    let second = report_of(next);
    assert_has!(second, "question: second", "next: pi-loop send fix TEXT\n");
    assert!(!second.contains("first"), "{second}");
    assert!(others.try_wait().unwrap().is_none());
    assert_eq!(rig.status("persons")["unread"], "ping");
    kill(other.process.id(), Signal::KILL);
    assert_eq!(end_of(others), (0, String::new()));
}

#[test]
fn a_waiter_leaves_reports_to_a_watcher_and_reads_none_for_a_dead_claude() {
    let rig = Rig::new();
    let claude = Claude::new(&rig, "one");
    let mut waiter = claude.waiter(&rig);
    let launch = "pi-launch quick ../brief.md --wait --timeout 20 --worker bash -- -c 'pi-notify at-once; sleep 600'";
    assert_has!(rig.ok(&claude.line(launch)), "ping: at-once");
    claude.launch(&rig, "fix", "");
    for _ in 0..10 {
        assert_has!(
            claude.send(&rig, "fix", "pi-notify mine", "--wait --timeout 20"),
            "ping: mine"
        );
    }
    assert!(waiter.try_wait().unwrap().is_none());

    // A watcher that is killed before it has printed leaves the report to the waiter.
    let mut watcher = rig.watcher("fix", "");
    kill(watcher.id(), Signal::STOP);
    claude.send(&rig, "fix", "pi-notify dropped", "");
    rig.await_status("fix", "unread", "ping");
    assert!(waiter.try_wait().unwrap().is_none());
    watcher.kill().unwrap();
    watcher.wait().unwrap();
    assert_has!(report_of(waiter), "ping: dropped");

    let waiters = [claude.waiter(&rig), claude.waiter(&rig)];
    kill(claude.process.id(), Signal::KILL);
    rig.ok("pi-notify fix orphaned");
    assert_eq!(
        waiters.map(end_of),
        [(0, String::new()), (0, String::new())]
    );
    assert_eq!(rig.watch(0, "fix")["pings"][0]["message"], "orphaned");
}

#[test]
fn the_fallback_is_only_for_a_worker_at_work_and_a_death_wakes_once() {
    let rig = Rig::new();
    rig.write("~/.config/pi-loop/config.toml", "timeout = '1s'");
    let claude = Claude::new(&rig, "one");
    let gate = Gate::default();
    rig.model.script([gate.then(say("Done."))]);
    rig.ok(&claude.line("pi-launch fix ../brief.md"));
    assert_has!(
        report_of(rig.spawn(&claude.hook_line("wait", ""))),
        "fix timeout",
        "waiting for the model"
    );
    gate.open();
    rig.await_status("fix", "unread", "idle");
    assert_has!(
        report_of(rig.spawn(&claude.hook_line("wait", ""))),
        "fix idle"
    );
    let stays_silent = || rig.exits(124, &format!("timeout 2 {}", claude.hook_line("wait", "")));
    stays_silent();
    kill(rig.worker("fix"), Signal::KILL);
    assert_has!(
        report_of(rig.spawn(&claude.hook_line("wait", ""))),
        "fix exited",
        "next: pi-loop resume fix\n"
    );
    stays_silent();
}

#[test]
fn the_fallback_does_not_count_the_rest_before_an_instruction() {
    let rig = Rig::new();
    let limit = Duration::from_secs(2);
    rig.write("~/.config/pi-loop/config.toml", "timeout = '2s'");
    let claude = Claude::new(&rig, "one");
    rig.ok(&claude.line("pi-launch fix ../brief.md"));
    rig.watch(0, "fix --timeout 0");
    thread::sleep(limit);
    // This holds the moment between an instruction and the round that it starts.
    kill(rig.worker("fix"), Signal::STOP);
    let waiter = claude.waiter(&rig);
    let sent = Instant::now();
    let mut sender = rig.spawn("pi-loop send fix More.");
    assert_has!(report_of(waiter), "fix timeout");
    assert!(sent.elapsed() >= limit);
    kill(rig.worker("fix"), Signal::CONT);
    assert!(sender.wait().unwrap().success());
}

#[test]
fn a_claude_keeps_its_workers_through_clear_and_resume() {
    let rig = Rig::new();
    let mut claude = Claude::new(&rig, "one");
    assert_eq!(rig.ok(&claude.hook_line("context", "startup")), "");
    assert_has!(claude.launch(&rig, "fix", ""), "next: pi-watch fix");
    rig.puppet("persons", "");

    claude.conversation = "cleared";
    let context = rig.ok(&claude.hook_line("context", "clear"));
    assert_has!(context, "Your pi-loop workers", "\nfix ");
    assert!(!context.contains("persons"), "{context}");
    // The plugin and `init` may both have installed the hook.
    assert_eq!(rig.ok(&claude.hook_line("context", "clear")), "");

    let resumed = Claude::new(&rig, "cleared");
    assert_eq!(rig.ok(&resumed.hook_line("context", "resume")), "");
    kill(claude.process.id(), Signal::KILL);
    claude.process.wait().unwrap();
    rig.ok("pi-notify fix meanwhile");
    assert_has!(
        rig.ok(&resumed.hook_line("context", "resume")),
        "unread ping"
    );
    assert_has!(
        report_of(rig.spawn(&resumed.hook_line("wait", ""))),
        "ping: meanwhile"
    );
}

#[test]
fn init_keeps_the_users_settings_and_takes_out_only_its_own() {
    let rig = Rig::new();
    let own = json!({ "zebra": 1.5, "hooks": { "Stop": [{ "hooks": [{ "type": "command", "command": "say ünd" }] }] }, "apple": [] });
    let pretty = serde_json::to_string_pretty(&own).unwrap() + "\n";
    rig.write(
        "../dotfiles/settings.json",
        &format!("\u{feff}{}", pretty.replace('\n', "\r\n")),
    );
    rig.ok("mkdir .claude; chmod 640 ../dotfiles/*; ln -s ../../dotfiles/settings.json .claude/settings.local.json");
    assert_has!(
        rig.ok("pi-loop init --codex"),
        "new hooks for SessionStart",
        ".agents/skills/pi-loop/SKILL.md written"
    );
    assert_has!(rig.ok("pi-loop init"), "settings.local.json is up to date");
    let merged: Value = serde_json::from_str(&rig.read("../dotfiles/settings.json")).unwrap();
    assert_eq!(merged["hooks"]["Stop"][0], own["hooks"]["Stop"][0]);
    assert_has!(merged["hooks"]["Stop"][1], "pi-loop hook wait");

    rig.ok("echo mine >> .claude/skills/pi-loop/SKILL.md; pi-loop init --remove");
    assert_eq!(rig.read("../dotfiles/settings.json"), pretty);
    assert_eq!(
        rig.ok("stat -c %a ../dotfiles/*; find . -type f"),
        "640\n./.claude/skills/pi-loop/SKILL.md\n"
    );

    for broken in ["{ \"a\": 1, }", "[]", "{ \"hooks\": { \"Stop\": 1 } }"] {
        rig.write("~/.claude/settings.json", broken);
        rig.fails("pi-loop init --user", "nothing was written");
        assert_eq!(rig.ok("cat ~/.claude/*"), broken);
    }
    rig.ok("rm ~/.claude/*; pi-loop init --user --pi; grep -c 'pi-loop hook' ~/.claude/settings.json; test -s ~/.agents/skills/pi-loop/SKILL.md");
    rig.ok("pi-loop init --user --pi --remove; test ! -e ~/.agents/skills");
}
