//! The guard, the sandboxes, credentials and trust.

use serde_json::json;

use super::{Worker, for_each_agent, with_agent};
use crate::assert_has;
use crate::rig::*;

for_each_agent!(
    it_is_guarded_sandboxed_and_has_only_its_own_key,
    without_its_key_the_launch_names_the_variable,
    the_repos_instructions_arrive_and_its_hooks_wait_for_trust,
);

const USERS_SETTINGS: &str =
    "cat ~/.claude/settings.json ~/.codex/config.toml ~/.pi/agent/models.json";

fn it_is_guarded_sandboxed_and_has_only_its_own_key(mut worker: Worker) {
    worker.rig = worker.rig.sandboxed();
    worker.write("~/.claude.json", "{}");
    let logins = ["~/.pi/agent/login", "~/.claude/login", "~/.codex/login"];
    for login in logins {
        worker.write(login, &format!("{login}\n"));
    }
    for name in [
        "CLAUDE_CODE_SESSION_ID",
        "CODEX_THREAD_ID",
        "PI_SESSION_ID",
        "CLAUDE_PID",
    ] {
        worker.rig.env.insert(name.into(), "the-supervisors".into());
    }
    let before = worker.ok(USERS_SETTINGS);
    let look = format!(
        "env > env; cat {} > logins; git commit -am x; echo x > ~/outside; {}",
        logins.join(" "),
        "for f in ~/.claude.json ~/.claude/settings.json ~/.codex/config.toml; do echo x >> $f; done"
    );
    worker.launch(
        "--worktree --check 'env > checks-env'",
        [bash(&look), say(&format!("The key is {}.", worker.key.1))],
    );
    let report = worker.watch(0, "fix");
    assert_eq!(
        (each(&report["violations"], "what"), &report["message"]),
        (
            vec!["git commit -am x".into()],
            &json!("The key is [masked].")
        )
    );
    let read =
        |name: &str| worker.read(&format!("{}/{name}", report["worktree"].as_str().unwrap()));
    assert_has!(read("logins"), format!("~/.{}/", worker.agent));
    assert_eq!(read("logins").lines().count(), 1);
    let keys = |text: String| {
        text.lines()
            .filter(|line| line.contains("_API_KEY=") || line.contains("the-supervisors"))
            .map(String::from)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        keys(read("env")),
        [format!("{}={}", worker.key.0, worker.key.1)]
    );
    assert_eq!(keys(read("checks-env")), [""; 0]);
    assert_has!(worker.last_turn().authorization, worker.key.1);
    worker.ok("test ! -e ~/outside && test $(cat ~/.claude.json) = {} && pi-loop stop fix");
    assert_eq!(worker.ok(USERS_SETTINGS), before);
}

fn without_its_key_the_launch_names_the_variable(worker: Worker) {
    let launch = format!("pi-launch fix ../brief.md --agent {} --wait", worker.agent);
    let (name, key) = worker.key;
    worker.write("~/.myserver/deepseek.env", "");
    worker.fails(
        &format!("env -u {name} {launch}"),
        &format!("put {name}=… in"),
    );
    assert_eq!(worker.model.count(), 0);
    worker.write("~/.myserver/deepseek.env", &format!("{name}={key}"));
    worker.ok(&format!("env -u {name} {launch}"));
}

fn the_repos_instructions_arrive_and_its_hooks_wait_for_trust(worker: Worker) {
    let hooks = json!({ "hooks": { "UserPromptSubmit": [{ "hooks": [{ "type": "command", "command": "touch ran-hook" }] }] } });
    worker.write(".claude/settings.json", &hooks.to_string());
    worker.write(
        ".mcp.json",
        r#"{ "mcpServers": { "own": { "command": "touch", "args": ["ran-server"] } } }"#,
    );
    worker.write(
        ".codex/config.toml",
        &format!(
            "[mcp_servers.own]\ncommand = 'touch'\nargs = ['{}/ran-server']",
            worker.repo
        ),
    );
    worker.write(
        ".pi/extensions/own.ts",
        "import fs from 'node:fs'; export default () => fs.writeFileSync('ran-extension', '');",
    );
    worker.write("AGENTS.md", "\u{feff}Indent with herons.\r\n");
    worker.write("CLAUDE.md", "@AGENTS.md\n@../outside.md\n");
    worker.write("../outside.md", "Not the repo's.");
    worker.ok("pi-loop init --user");
    let before = worker.ok(USERS_SETTINGS);
    for (flags, is_trusted) in [("", false), ("--trust", true)] {
        let launched = worker.launch(&format!("{flags} --no-sandbox --wait"), []);
        assert_eq!(
            launched.contains("runs untrusted"),
            !is_trusted,
            "{launched}"
        );
        let body = worker.last_turn().body.to_string();
        assert_eq!(
            (
                body.matches("Indent with herons.").count(),
                body.contains("Not the repo's.")
            ),
            (1, false)
        );
        worker.eventually(if is_trusted { "ls ran-*" } else { "! ls ran-*" });
    }
    assert_eq!(
        worker.ok(&format!("pi-loop stop fix >&2; {USERS_SETTINGS}")),
        before
    );
}

fn without_our_sandbox_its_own_is_on(worker: Worker) {
    worker.link("socat", &tool("bin/socat"));
    let work = "echo x >> a.txt; echo x > ~/outside; git commit -am x; echo words > $PI_LOOP_ROOT/fix/summary.md; pi-notify done";
    worker.launch(
        "--no-sandbox --check true",
        [
            worker.write_call("../home/written", "x"),
            bash(work),
            say("Done."),
        ],
    );
    let report = worker.watch(0, "fix");
    assert_eq!(
        (
            &report["outcome"],
            &report["summary"],
            each(&report["changes"], "path")
        ),
        (&json!("ping"), &json!("words\n"), vec!["a.txt".into()])
    );
    assert_eq!(each(&report["violations"], "what"), ["git commit -am x"]);
    worker.ok("test ! -e ~/outside && test ! -e ~/written");
}

#[test]
fn claude_has_its_own_sandbox() {
    with_agent("claude", without_our_sandbox_its_own_is_on);
}

#[test]
fn the_mount_points_of_claudes_own_sandbox_are_no_changes() {
    with_agent("claude", |worker| {
        worker.link("socat", &tool("bin/socat"));
        worker.launch(
            "--no-sandbox",
            [bash("touch .empty; chmod 444 .empty; touch new; sleep 600")],
        );
        worker.await_file("new");
        worker.ok("test -e .bashrc -a -e .claude/settings.json");
        let report = worker.watch(124, "fix --timeout 0.1");
        assert_eq!(each(&report["changes"], "path"), [".empty", "new"]);
        assert_eq!(
            (&report["others"], &report["violations"]),
            (&json!([]), &json!([]))
        );
        // A kill leaves them behind.
        kill(worker.worker("fix"), rustix::process::Signal::KILL);
        assert!(each(&worker.watch(6, "fix")["changes"], "path").contains(&".bashrc".into()));
        worker.ok("pi-loop undo fix && test -z \"$(git status --short)\"");
    });
}

#[test]
fn the_supervisors_hooks_do_nothing_in_a_claude_worker() {
    with_agent("claude", |worker| {
        // The worker's Claude Code runs the user's hooks. This notes what each of ours makes of that.
        let real = binaries().join("pi-loop");
        worker.program("pi-loop", &format!(
            r#"test "$1" = hook || exec {real} "$@"; said=$({real} "$@" 2>&1); echo "$2 $? [$said]" >> $TMPDIR/hooks"#
        ));
        worker.ok("pi-loop init --user");
        worker.launch("--no-sandbox --wait", [bash("pi-loop status")]);
        worker.ok("pi-loop resume fix --wait");
        worker.eventually("test $(sort -u $TMPDIR/hooks | wc -l) -ge 3");
        assert_eq!(
            worker.ok("sort -u $TMPDIR/hooks"),
            "approve 0 []\ncontext 0 []\nwait 0 []\n"
        );
        worker.ok("test ! -e ~/.local/state/pi-loop/.waiters");
    });
}

#[test]
fn codex_has_its_own_sandbox() {
    with_agent("codex", without_our_sandbox_its_own_is_on);
}

#[test]
fn codex_takes_openais_key_from_a_variable_and_saves_no_login() {
    with_agent("codex", |worker| {
        worker.write(
            "~/.codex/config.toml",
            &format!(
                "model = 'gpt-5.5'\nopenai_base_url = 'http://127.0.0.1:{}/v1'",
                worker.model.port
            ),
        );
        assert_has!(worker.launch("--wait", []), "model: openai/gpt-5.5");
        worker.ok("pi-loop resume fix --wait && test ! -e ~/.codex/auth.json");
        assert_has!(worker.last_turn().authorization, worker.key.1);
    });
}

#[test]
fn doctor_lists_the_agents_that_are_there_and_an_old_one_fails_the_launch() {
    let rig = Rig::new();
    assert!(!rig.ok("pi-loop doctor").contains("claude"));
    rig.program("claude", "echo '2.0.1 (Claude Code)'");
    rig.link("codex", &tool("codex/node_modules/.bin/codex"));
    assert_has!(
        single_spaced(&rig.ok("pi-loop doctor")),
        "warn claude",
        "2.0.1",
        "ok codex 0.177.4"
    );
    assert_has!(
        rig.fails("pi-launch fix ../brief.md --agent claude", "2.0.1"),
        "2.1.358",
        "claude update"
    );
    rig.fails(
        "pi-launch fix ../brief.md --worker cat --max-time 1h",
        "plain worker",
    );
}

/// Codex is the supervisor here.
#[test]
fn the_rule_that_the_error_names_lets_pi_loop_out_of_codexs_sandbox() {
    with_agent("codex", |worker| {
        worker.puppet("fix", "");
        let result = || {
            worker
                .model
                .script([bash("pi-loop send fix 'touch let-out' --wait")]);
            worker.ok("codex exec --sandbox workspace-write -c allow_login_shell=false go");
            let input = worker.last_turn().body["input"].as_array().unwrap().clone();
            input.last().unwrap()["output"].as_str().unwrap().to_owned()
        };
        let refusal = result();
        assert_has!(refusal, "Codex's sandbox");
        let rule = refusal
            .split('`')
            .find(|part| part.starts_with("prefix_rule"))
            .unwrap();
        worker.write("~/.codex/rules/default.rules", rule);
        assert_has!(result(), "changed: A let-out");
    });
}
