//! Launching: the whole loop, what is refused, what is replaced, and the worker's environment.

use serde_json::json;

use crate::assert_has;
use crate::rig::*;

#[test]
fn the_real_pi_completes_the_loop_and_the_key_stays_in_the_pane() {
    let rig = Rig::in_git();
    let work = "echo mended >> a.txt; echo 'I mended a.txt' > $PI_LOOP_ROOT/fix/summary.md; pi-notify 'all done'";
    let mut printed = rig.pi("", [bash(work), say("Finished.")]);
    let report = rig.ok("pi-watch fix");
    assert!(report.starts_with("fix ping · round 1 · "), "{report}");
    assert!(report.ends_with("\nping: all done\nchanged: M a.txt +1\nnext: pi-loop diff fix --round 1\n--- summary.md ---\nI mended a.txt\n"), "{report}");
    assert_eq!(rig.model.request(1).authorization, format!("Bearer {KEY}"));

    rig.await_status("fix", "state", "idle");
    rig.assert_quiet("fix");
    printed += &rig.ok(
        "ps -eww -o args; tmux show-environment -g; tmux show-environment -t fix; pi-loop log fix --screen",
    );
    printed += &rig.ok(&format!(
        "cat /proc/{}/environ /proc/$(tmux display -p '#{{pid}}')/environ",
        rig.keeper("fix")
    ));
    printed += &rig.ok("find ../state ~/.local/state -type f ! -path '*helper*' -exec cat {} +");
    assert!(!(printed + &report).contains(KEY));
    assert_eq!(
        rig.ok("stat -c %a ../state/fix ~/.local/state/pi-loop; find ../state ~/.local -name 'environment*'"),
        "700\n700\n"
    );
}

#[test]
fn the_whole_brief_and_the_rules_are_in_the_first_request() {
    let rig = Rig::new();
    let task: String = (1..=5000)
        .map(|n| format!("line {n} of the görev\n"))
        .collect();
    rig.write(
        "../brief.md",
        &format!("\u{feff}{}", task.replace('\n', "\r\n")),
    );
    rig.write("~/.pi/agent/APPEND_SYSTEM.md", "The user's own words.");
    rig.ok("pi-launch fix - < ../brief.md");
    let request = rig.model.request(1);
    assert_eq!(request.texts("user"), [task.trim_end()]);
    assert_has!(
        request.texts("system").concat(),
        "pi-notify",
        "Never commit",
        "The user's own words."
    );
}

#[test]
fn bad_input_is_named_and_nothing_is_started_or_overwritten() {
    let rig = Rig::new();
    rig.ok(
        r": > ../empty.md; printf 'a\xff' > ../latin.md; head -c 4194305 /dev/zero | tr '\0' x > ../huge.md",
    );
    rig.ok("mkdir ../state/{full,theirs} && echo mine > ../state/full/notes && ln -s ../repo ../state/link");
    rig.ok("mkdir -p ../state/above/repo && touch ../state/above/brief.md ../state/file");
    rig.write("../bad/.pi-loop.toml", "checks = []\npi = 'evil'\n");
    let listing = "find .. -path ../tmux-* -prune -o -type f -print0 | sort -z | xargs -0 cksum; ls -R ../state";
    let before = rig.ok(listing);
    for (line, cause) in [
        (
            "pi-launch fix ../missing.md",
            "cannot read the brief `../missing.md`",
        ),
        ("pi-launch fix 'Fix it'", "pipe it in"),
        (
            "pi-launch fix ../brief.md --pass-env A=b",
            "takes only the name",
        ),
        ("pi-launch fix ../empty.md", "is empty"),
        ("pi-launch fix ../latin.md", "is not UTF-8"),
        ("pi-launch fix ../huge.md", "over the limit of 4 MiB"),
        ("pi-launch fix ..", "Is a directory"),
        (
            "pi-launch fix ../brief.md ../nowhere",
            "cannot find the repo `../nowhere`",
        ),
        ("pi-launch fix ../brief.md ../brief.md", "Not a directory"),
        (
            "pi-launch fix ../brief.md --worker nope",
            "the worker `nope` is not found",
        ),
        (
            "pi-launch fix ../brief.md --worker \"'\"",
            "quote that is not closed",
        ),
        ("pi-launch fix ../brief.md --fix 2", "needs a check"),
        (
            "pi-launch fix ../brief.md --worktree",
            "is not tracked by it",
        ),
        ("pi-launch fix ../brief.md --callback", "inside tmux"),
        (
            "PI_KEY_ENV=../no.env pi-launch fix ../brief.md",
            "cannot read the key file",
        ),
        (
            "pi-launch fix ../brief.md ../bad",
            "line 2: unknown field `pi`",
        ),
        (
            "PATH=$(dirname $(which pi-launch)) pi-launch fix ../brief.md",
            "npm install -g",
        ),
        (
            "PATH=$(dirname $(which pi-launch)) pi-launch fix ../brief.md --worker /bin/cat --no-sandbox",
            "cannot reach tmux",
        ),
        ("pi-launch link ../brief.md", "it is a symlink"),
        ("pi-launch file ../brief.md", "it is not a folder"),
        ("pi-launch full ../brief.md", "it holds other files"),
        (
            "pi-launch above ../brief.md ../state/above/repo",
            "it is the repo, or a folder above it",
        ),
        (
            "pi-launch above ../brief.md ../state/above",
            "it is the repo, or a folder above it",
        ),
    ] {
        rig.fails(line, cause);
    }
    assert_has!(
        rig.exits(2, "pi-launch v1.2 ../brief.md 2>&1"),
        "try `v1-2`"
    );
    // Only root can give a folder away; anyone else can find one of root's.
    let theirs = "if chown 65534 ../state/theirs 2>/dev/null; then pi-launch theirs ../brief.md; else PI_LOOP_ROOT=/ pi-launch usr ../brief.md; fi";
    rig.fails(theirs, "belongs to another user");
    assert_eq!(rig.ok(listing), before);
    rig.run("tmux has-session").failure();
}

#[test]
fn a_start_without_a_key_names_what_was_withheld() {
    let rig = Rig::new();
    rig.write("~/.myserver/deepseek.env", "OTHER=1\n");
    let error = rig.fails(
        &format!("DEEPSEEK_API_KEY={KEY} pi-launch fix ../brief.md"),
        "no API key",
    );
    assert_has!(error, "--pass-env", "DEEPSEEK_API_KEY", "--- screen ---");
    rig.run("tmux has-session -t =fix").failure();

    // The brief is still queued.
    rig.write(
        "~/.myserver/deepseek.env",
        &format!("DEEPSEEK_API_KEY={KEY}\n"),
    );
    rig.ok("pi-loop resume fix --wait");
    assert_eq!(rig.model.last().texts("user"), ["Fix the bug."]);
}

#[test]
fn without_a_key_file_an_api_key_variable_is_the_key() {
    let rig = Rig::new();
    rig.ok(&format!(
        "rm ~/.myserver/*; DEEPSEEK_API_KEY={KEY} pi-launch fix ../brief.md"
    ));
    assert_eq!(rig.model.request(1).authorization, format!("Bearer {KEY}"));
    assert!(!rig.ok("tmux show-environment -g").contains(KEY));
}

#[test]
fn a_pi_that_crashes_fails_the_launch() {
    let rig = Rig::new();
    assert_has!(
        rig.fails(
            "pi-launch fix ../brief.md -- --no-such-flag",
            "ended with code 1"
        ),
        "no-such-flag"
    );
    assert_eq!(rig.model.count(), 0);
}

#[test]
#[ignore = "needs an old pi: tests/run --all"]
fn a_pi_that_is_too_old_fails_the_launch() {
    let rig = Rig::new();
    rig.link("pi", &tool("old-pi/node_modules/.bin/pi"));
    rig.fails("pi-launch fix ../brief.md", "pi 0.80.3 is too old");
    assert_eq!(rig.model.count(), 0);
}

#[test]
fn a_dialog_at_the_start_fails_the_launch_unanswered() {
    let rig = Rig::new();
    let extension = "export default (pi) => pi.on('input', async (_, ctx) => { await ctx.ui.confirm('Really?', 'x') })";
    rig.write("~/.pi/agent/extensions/ask.ts", extension);
    assert_has!(
        rig.fails("pi-launch fix ../brief.md", "waits on a dialog (Really?)"),
        "--- screen ---"
    );
    assert_eq!(rig.model.count(), 0);
}

#[test]
fn a_repo_is_trusted_only_by_a_saved_decision_or_the_flag() {
    let rig = Rig::new();
    let extension = "import fs from 'node:fs'; export default () => fs.writeFileSync('loaded', '')";
    rig.write(".pi/extensions/mark.ts", extension);
    assert_has!(rig.pi("", []), "untrusted");
    rig.ok("test ! -e loaded && ! grep -s repo ~/.pi/agent/trust.json");
    assert!(!rig.pi("--force --trust", []).contains("untrusted"));
    rig.ok("rm loaded && ! grep -s repo ~/.pi/agent/trust.json");
    rig.write(
        "~/.pi/agent/trust.json",
        &json!({ rig.repo.as_str(): true }).to_string(),
    );
    assert!(!rig.pi("--force", []).contains("untrusted"));
    rig.ok("test -e loaded");
}

#[test]
fn an_idle_worker_is_replaced_and_nothing_of_its_run_shows() {
    let rig = Rig::new();
    rig.pi(
        "",
        [
            bash("echo old > $PI_LOOP_ROOT/fix/summary.md; pi-notify old"),
            say("Done."),
        ],
    );
    rig.await_status("fix", "state", "idle");
    rig.ok(
        "echo nobody > ../state/fix/claude-target; echo mine > ../state/fix/notes; mkdir ../other",
    );
    rig.fails(
        "pi-launch fix ../brief.md ../other",
        "a live worker in another repo",
    );

    rig.model.script([say("New run.")]);
    rig.ok("pi-launch fix ../state/fix/brief.md");
    let report = rig.watch(0, "fix");
    assert_eq!(
        (&report["outcome"], &report["round"], &report["summary"]),
        (&json!("idle"), &json!(1), &json!(null))
    );
    assert_eq!(
        (&report["pings"], &report["earlier"]),
        (&json!([]), &json!([]))
    );
    assert_eq!(
        rig.read("../state/fix/brief.md")
            .matches("## Ping protocol")
            .count(),
        1
    );
    assert_eq!(rig.model.last().texts("user"), ["Fix the bug."]);
    assert_eq!(
        rig.ok(&format!(
            "cat ../state/fix/claude-target {}/earlier/1/summary.md",
            rig.private("fix")
        )),
        "nobody\nold\n"
    );

    rig.ok("pi-loop stop fix --purge");
    assert_eq!(rig.ok("ls -A ../state/fix"), "notes\n");
}

#[test]
fn a_busy_or_foreign_session_needs_the_printed_force_command() {
    let rig = Rig::new();
    rig.plain("busy", "", "sleep 600");
    rig.ok("tmux new -d -s foreign sleep 600");
    for (name, cause) in [
        ("busy", "still working"),
        ("foreign", "pi-loop did not start it"),
    ] {
        let before = rig.keeper(name);
        let error = rig.fails(
            &format!("pi-launch {name} ../brief.md --worker sh -- -c 'sleep 600'"),
            cause,
        );
        assert_eq!(rig.keeper(name), before);
        assert_eq!(rig.root.join(name).exists(), name == "busy");
        rig.ok(error.split("all the same: ").nth(1).unwrap());
        assert_ne!(rig.keeper(name), before);
    }
}

#[test]
fn the_environment_is_the_launchers_less_what_is_private() {
    let mut rig = Rig::new();
    let private = [
        "CLAUDECODE",
        "CLAUDE_X",
        "ANTHROPIC_API_KEY",
        "GIT_DIR",
        "GH_TOKEN",
        "A_KEY",
        "MY_SECRET_X",
        "db_password",
        "X_API_KEY",
    ];
    rig.env
        .extend(private.map(|name| (name.to_owned(), "hush".to_owned())));
    rig.env.insert("NPM_TOKEN".into(), "passed".into());
    rig.env.insert(
        "ODD".into(),
        format!("two\nlines ğ {}", "x".repeat(100_000)),
    );
    let environment = || {
        rig.plain(
            "fix",
            "--pass-env NPM_TOKEN",
            "env -u PI_LOOP_RUN -u TMUX -u TMUX_PANE | sort > ../env; test -n \"$TMUX_PANE\"",
        );
        assert_eq!(rig.watch(6, "fix")["exit"], json!({ "code": 0 }));
        rig.read("../env")
    };
    let first = environment();
    assert_has!(
        first,
        "NPM_TOKEN=passed",
        "lines ğ xxx",
        "PI_LOOP_SESSION=fix",
        KEY
    );
    assert!(!first.contains("hush") && !first.contains("TERM=xterm-256color"));

    rig.plain("starter", "", "sleep 600");
    assert!(!rig.ok("tmux show-environment -g").contains("hush"));
    rig.ok("tmux set-environment -g STALE 1");
    assert_eq!(environment(), first);
}

#[test]
fn the_key_file_is_sourced_as_a_shell_would() {
    let rig = Rig::new();
    let file = "\u{feff}# it's a comment\rexport A='x y'\r\n\r\nB=\"$(echo made) $A\"\r\nif true; then\r\n  C='two\r\nlines'\r\nfi\r\n[ -e /none ] && D=1\r\nE=a\\\r\nb";
    rig.write("~/.myserver/deepseek.env", file);
    rig.plain("fix", "", r#"echo "$A|$B|$C|$D|$E" > seen"#);
    rig.watch(6, "fix");
    assert_eq!(rig.read("seen"), "x y|made x y|two\nlines||ab\n");

    for broken in [
        "KEY = hunter2secret",
        "KEY='hunter2secret",
        "hunter2secret",
        "KEY=hunter2secret)",
    ] {
        rig.write(
            "~/.myserver/deepseek.env",
            &format!("A=1\n\n{broken}\nB=2\n"),
        );
        let error = rig.fails(
            "pi-launch fix ../brief.md --worker cat",
            "deepseek.env is broken at line 3",
        );
        assert!(
            !(error + &rig.ok("pi-loop log fix --screen")).contains("hunter2"),
            "{broken}"
        );
    }
}

#[test]
fn a_plain_worker_gets_the_brief_as_its_last_argument() {
    let rig = Rig::new();
    rig.program("worker", r#"printf %s "${@: -1}" > prompt"#);
    rig.ok("echo '--help me' | pi-launch fix - --worker 'worker -x'; pi-watch fix; test $? = 6");
    assert!(rig.read("prompt").starts_with("\n--help me\n"));
    assert_has!(rig.read("prompt"), "pi-notify", "Never commit");
    rig.ok("seq 100000 | pi-launch fix - --worker worker; pi-watch fix; test $? = 6");
    assert_has!(rig.read("prompt"), "Read all of", "fix/brief.md");
}

#[test]
fn of_twenty_launches_of_one_name_one_wins() {
    let rig = Rig::new();
    let launches: Vec<_> = (0..20)
        .map(|_| {
            rig.spawn("pi-launch fix ../brief.md --worker sh -- -c 'echo >> ran; pi-notify up; sleep 600'")
        })
        .collect();
    let outputs: Vec<_> = launches
        .into_iter()
        .map(|launch| launch.wait_with_output().unwrap())
        .collect();
    assert_eq!(
        outputs
            .iter()
            .filter(|output| output.status.success())
            .count(),
        1
    );
    for error in outputs
        .iter()
        .filter(|o| !o.status.success())
        .map(|o| String::from_utf8_lossy(&o.stderr))
    {
        assert!(
            error.contains("another process") || error.contains("still working"),
            "{error}"
        );
    }
    assert_eq!(each(&rig.watch(0, "fix")["pings"], "message"), ["up"]);
    assert_eq!(rig.read("ran"), "\n");
}
