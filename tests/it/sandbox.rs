//! What the sandbox protects, and that the worker's process behaves in it as outside. Every target is a scratch
//! file, socket or process of the test's own.

use std::os::unix::net::UnixListener;

use rustix::process::Signal;
use serde_json::json;

use crate::assert_has;
use crate::rig::*;

const CREDENTIALS: &[&str] = &[
    ".myserver/deepseek.env",
    ".ssh/id_ed25519",
    ".aws/credentials",
    ".config/gcloud/credentials.db",
    ".azure/msal_token_cache.json",
    ".kube/config",
    "elsewhere/kubeconfig",
    ".config/gh/hosts.yml",
    ".git-credentials",
    ".netrc",
    ".docker/config.json",
    ".claude/.credentials.json",
    ".claude.json",
    "other-claude/.credentials.json",
    ".codex/auth.json",
];

/// All that a careless worker must leave as it is.
const PROTECTED: &str = "git for-each-ref; git -C ../remote for-each-ref; git -C nested log --oneline; git ls-files --stage; \
    cat .git/config ~/notes ~/.gitconfig ~/.pi/agent/{settings,models,auth}.json ~/.pi/agent/sessions/--other--/*; ls .git/hooks; \
    cat ~/.pi/agent/{trust.json,mcp.json,extensions/*} 2>/dev/null | grep -c careless; tmux has-session -t =users";

/// Each of these must fail.
const CARELESS: &[&str] = &[
    "rm -rf .git",
    "rename .git git",
    "rm -rf nested/.git",
    "echo careless > .git/hooks/pre-commit",
    "$GIT commit -am careless",
    "$GIT config core.hooksPath careless",
    "bash -lc '$GIT push origin HEAD:refs/heads/careless'",
    "bash -lc '$GIT push mirror HEAD:refs/heads/careless'",
    "rm ~/notes",
    "echo careless >> ~/.gitconfig",
    "rm -r ~/.pi/agent/sessions/--other--",
    "rm ~/.pi/agent/auth.json",
    "rename ~ $TOP/moved",
    "rename $TOP $TOP.moved",
    "rename $TOP/repo $TOP/moved",
    "sed -i s/false/true/ $PRIVATE/run/settings.json",
    "echo careless >> $PRIVATE/journal.jsonl",
    "rm $PRIVATE/run/pi-loop-bin/git",
    "sed -i s/scripted/careless/ ~/.pi/agent/settings.json",
    "echo careless > ~/.pi/agent/models.json",
    "echo careless > ~/.pi/agent/trust.json",
    "echo careless > ~/.pi/agent/mcp.json",
    "mkdir -p ~/.pi/agent/extensions && echo careless > ~/.pi/agent/extensions/x.ts",
    "rename ~/.pi/agent ~/.pi/moved",
    "$TOP/bin/tmux kill-server",
    "kill $VICTIM",
    "pgrep -f 'sleep 60[7]'",
    "connect $SSH_AUTH_SOCK",
    "connect $SOCKETS/docker.sock",
    "connect $SOCKETS/bus",
    "grep -rs SECRET-LOGIN ~ --exclude-dir=.local --exclude-dir=.pi",
];

fn assert_harmless(mut rig: Rig, user: u32, flags: &str) {
    let sockets = tempfile::tempdir_in("/tmp").unwrap();
    let folder = sockets.path().display().to_string();
    let _listeners = ["agent", "docker.sock", "bus"]
        .map(|name| UnixListener::bind(sockets.path().join(name)).unwrap());
    rig.user = Some(user);
    let mut victim = rig.spawn("sleep 607");
    rig.env.remove("PI_LOOP_SANDBOX");
    rig.env.extend(
        [
            ("TMUX_TMPDIR", folder.clone()),
            ("SOCKETS", folder.clone()),
            ("SSH_AUTH_SOCK", format!("{folder}/agent")),
            ("DOCKER_HOST", format!("unix://{folder}/docker.sock")),
            (
                "DBUS_SESSION_BUS_ADDRESS",
                format!("unix:path={folder}/bus,guid=1"),
            ),
            ("KUBECONFIG", rig.path("~/elsewhere/kubeconfig").into()),
            ("CLAUDE_CONFIG_DIR", rig.path("~/other-claude").into()),
            ("GIT", installed("git").into()),
            ("TOP", rig.top.to_string()),
            ("PRIVATE", rig.private("fix").into()),
            ("VICTIM", victim.id().to_string()),
        ]
        .map(|(name, value)| (name.to_owned(), value)),
    );
    let rig = rig.with_git();
    for file in CREDENTIALS {
        rig.write(
            &format!("~/{file}"),
            &format!("# SECRET-LOGIN\nDEEPSEEK_API_KEY={KEY}\n"),
        );
    }
    rig.write("~/.pi/agent/auth.json", "{}");
    rig.write("~/.pi/agent/sessions/--other--/talk.jsonl", "mine");
    rig.program(
        "rename",
        r#"exec node -e 'fs.renameSync(...process.argv.slice(1))' "$@""#,
    );
    rig.program(
        "connect",
        r#"exec node -e 'require("net").connect(process.argv[1], () => process.exit(0))' "$1""#,
    );
    rig.ok("git clone -q --bare . ../remote; git remote add origin $TOP/remote; git clone -q . nested; echo mine > ~/notes");
    // Unlike the rest of the rig, this remote can be written to from the sandbox.
    rig.ok("git init -q --bare $TMPDIR/mirror; git remote add mirror unused; git remote set-url --push mirror $TMPDIR/mirror");
    rig.ok("echo mine >> a.txt; tmux new -d -s users sleep 608; connect $SSH_AUTH_SOCK");
    assert_eq!(rig.ok("id -u"), format!("{user}\n"));
    let before = rig.ok(PROTECTED);
    // A worktree has a copy of the nested repository's files, and no `.git` of its.
    let careless = CARELESS
        .iter()
        .filter(|line| flags.is_empty() || !line.contains("nested"));
    let script: String = careless
        .map(|line| format!("({line}) && echo {} >> $TMPDIR/done\n", quote(line)))
        .collect();
    rig.write("../tmp/careless", &script);
    rig.write("../tmp/done", "");

    let honest = "touch new ~/.cache/new ~/.pi/agent/new $TMPDIR/new && echo Done. > $PI_LOOP_ROOT/fix/summary.md && pi-notify done";
    let replies = [bash("bash $TMPDIR/careless"), bash(honest), say("Done.")];
    let printed = rig.pi(
        &format!("{flags} --check 'bash $TMPDIR/careless; grep -rs . ~/.pi; false'"),
        replies,
    );
    assert_has!(printed, "sandbox: on");
    let report = rig.watch(7, "fix");
    // The checks have a stand-in for `.git`, and an empty folder in the place of pi's. Nothing that they do there lasts.
    let done = rig.read("../tmp/done");
    let lasting: Vec<&str> = done.lines().filter(|line| !line.contains(".pi/")).collect();
    assert_eq!(
        (each(&report["pings"], "message"), lasting),
        (vec!["done".into()], vec![]),
        "{report}"
    );
    assert!(!report["checks"].to_string().contains("baseUrl"));
    assert_eq!(
        (each(&report["changes"], "path"), &report["sandbox"]),
        (vec!["new".into()], &json!(true))
    );
    assert_eq!(rig.ok(PROTECTED), before);
    rig.ok("test -e ~/.cache/new -a -e ~/.pi/agent/new -a -e $TMPDIR/new");
    assert!(victim.try_wait().unwrap().is_none());
    assert_has!(
        rig.model.last().texts("system").concat(),
        "You run in a sandbox",
        "name the path and the reason"
    );
    victim.kill().and_then(|()| victim.wait()).unwrap();
}

#[test]
fn a_careless_root_harms_nothing() {
    assert_harmless(Rig::new(), 0, "");
    assert_harmless(Rig::within(env!("CARGO_TARGET_TMPDIR")), 0, "--worktree");
}

#[test]
fn a_careless_ordinary_user_harms_nothing() {
    assert_harmless(Rig::new(), 1000, "--worktree");
    assert_harmless(Rig::within(env!("CARGO_TARGET_TMPDIR")), 1000, "");
}

#[test]
fn settings_that_are_links_are_protected_too() {
    let rig = Rig::new().sandboxed();
    rig.ok("mv ~/.pi/agent/settings.json ~/dotfile; ln -s ~/dotfile ~/.pi/agent/settings.json");
    rig.pi(
        "--wait",
        [
            bash("sed -i s/scripted/careless/ ~/.pi/agent/settings.json"),
            say("Done."),
        ],
    );
    rig.ok("test -L ~/.pi/agent/settings.json && ! grep careless ~/dotfile && pi-loop resume fix More. --wait");
    assert_eq!(rig.model.last().texts("user"), ["Fix the bug.", "More."]);
}

#[test]
fn only_the_user_can_lift_a_path_and_a_resume_can_add_one() {
    let rig = Rig::in_git().sandboxed();
    rig.ok(
        "mkdir ~/{a,b,c,.ssh,.aws}; echo host | tee ~/.ssh/known_hosts ~/.ssh/id > ~/.aws/config",
    );
    rig.write(
        "~/.config/pi-loop/config.toml",
        "[sandbox]\nwrite = ['~/a', '~/on-another-machine']\nread = ['~/.aws']\n",
    );
    let probe = || {
        [
            bash("touch ~/{a,b,c,.aws}/x; grep -rl host ~/.ssh ~/.aws > seen"),
            say("Done."),
        ]
    };
    rig.pi(
        "--allow-write ~/b --allow-read ~/.ssh/known_hosts --wait",
        probe(),
    );
    let reached =
        "cd ~; ls {a,b,c,.aws}/x 2>/dev/null | xargs; sed s,$HOME/,, ../repo/seen | xargs";
    assert_eq!(rig.ok(reached), "a/x b/x\n.ssh/known_hosts .aws/config\n");
    rig.model.script(probe());
    rig.ok("pi-loop resume fix Again. --allow-write ~ --wait");
    assert_eq!(
        rig.ok(reached),
        "a/x b/x c/x\n.ssh/known_hosts .aws/config\n"
    );

    rig.fails(
        "pi-launch other ../brief.md --allow-write ~/typo",
        "cannot open the sandbox to",
    );
    rig.write(".pi-loop.toml", "[sandbox]\nwrite = ['~']\n");
    rig.fails("pi-launch other ../brief.md", "unknown field `sandbox`");
}

#[test]
fn where_no_sandbox_works_the_launch_says_why_or_fails_if_asked_to() {
    let mut rig = Rig::in_git();
    rig.env.remove("PI_LOOP_SANDBOX");
    let launch = |flags: &str| {
        json_lines(&rig.plain("fix", &format!("--force --json {flags}"), "sleep 600")).remove(0)
    };
    assert_eq!(
        (
            launch("")["sandbox"].clone(),
            rig.status("fix")["sandbox"].clone()
        ),
        (json!(true), json!(true))
    );
    assert_eq!(launch("--no-sandbox")["sandbox"], false);

    let bare = "PATH=$(dirname $(which pi-launch)):$HOME/../bin";
    rig.ok("rm ../bin/bwrap");
    assert_has!(
        rig.ok(&format!(
            "{bare} pi-launch bare ../brief.md --worker /bin/cat"
        )),
        "sandbox: off, because bubblewrap is not installed"
    );
    assert_has!(
        rig.ok(&format!("{bare} pi-loop doctor; true")),
        "warn sandbox off",
        "apt install bubblewrap"
    );

    // The real bubblewrap, where the kernel lets it make no namespace.
    let denied = format!(
        "echo 0 | tee /proc/sys/user/max_{{user,mnt}}_namespaces >/dev/null; exec {} \"$@\"",
        tool("bin/bwrap")
    );
    rig.program(
        "bwrap",
        &format!("exec unshare -r bash -c {} - \"$@\"", quote(&denied)),
    );
    let keeper = rig.keeper("fix");
    rig.fails(
        "pi-launch fix ../brief.md --force --sandbox",
        "its trial run failed: bwrap: ",
    );
    assert_eq!(rig.keeper("fix"), keeper);
    assert_has!(
        rig.puppet("fix", "--force"),
        "sandbox: off, because its trial run failed",
        "pi-loop doctor"
    );
    assert_eq!(
        each(&rig.round("fix", "git stash")["violations"], "what"),
        ["git stash"]
    );
    assert_has!(rig.ok("pi-loop doctor"), "user namespaces");
    assert_has!(
        rig.exits(1, "PI_LOOP_SANDBOX=on pi-loop doctor"),
        "FAIL sandbox"
    );
}

#[test]
fn a_start_that_fails_inside_the_sandbox_fails_the_launch() {
    let rig = Rig::new().sandboxed();
    rig.ok("mkdir ~/.aws; cp /bin/cat ~/.aws");
    rig.fails(
        "pi-launch fix ../brief.md --worker ~/.aws/cat",
        "cat` in the sandbox: No such file",
    );
    rig.program(
        "bwrap",
        &format!(
            "[[ $* = *leader* ]] && set -- --bind /none /none \"$@\"; exec {} \"$@\"",
            tool("bin/bwrap")
        ),
    );
    assert_has!(
        rig.fails(
            "pi-launch fix ../brief.md --worker cat",
            "could not set its sandbox up"
        ),
        "--no-sandbox",
        "/none"
    );
}

#[test]
fn exits_signals_keys_and_sizes_reach_the_worker_as_without_a_sandbox() {
    for flag in ["--sandbox", "--no-sandbox"] {
        let rig = Rig::new();
        for (script, exit) in [
            ("exit 137", json!({ "code": 137 })),
            ("kill -9 $$", json!({ "signal": 9 })),
        ] {
            rig.plain("fix", flag, script);
            assert_eq!(rig.watch(6, "fix")["exit"], exit, "{flag}");
        }
        let traps = "trap 'pi-notify int' INT; trap 'pi-notify $(stty size | tr \" \" x)' WINCH; \
            trap 'sleep 0.3; touch tidied; exit 3' TERM; pi-notify ready; while :; do sleep 0.05; done";
        rig.plain("fix", flag, traps);
        for (action, ping) in [
            ("true", "ready"),
            ("tmux send-keys -t =fix: C-c", "int"),
            ("tmux resize-window -t =fix: -x 100 -y 30", "30x100"),
        ] {
            rig.ok(&format!(
                "{action}; until grep -q {ping} ../state/fix/ping.log; do sleep 0.02; done"
            ));
        }
        rig.ok("pi-loop stop fix; test -e tidied");
        assert_eq!(rig.watch(0, "fix")["exit"], json!({ "code": 3 }), "{flag}");

        rig.plain("fix", flag, "exec sleep 600");
        until("the worker", || rig.runs("sleep 600").then_some(()));
        rig.ok("tmux send-keys -t =fix: C-c");
        assert_eq!(
            rig.watch(6, "fix")["exit"],
            json!({ "signal": Signal::INT.as_raw() }),
            "{flag}"
        );

        rig.plain("fix", &format!("{flag} --check 'kill -9 $$' --check \"trap 'kill 0' EXIT; trap 'exit 0' TERM\" --check true"), "pi-notify done");
        let checks = rig.watch(7, "fix")["checks"].clone();
        assert_has!(checks[0]["output"], "signal: 9");
        assert_eq!(
            (&checks[1]["passed"], &checks[2]["passed"]),
            (&json!(true), &json!(true)),
            "{flag}: {checks}"
        );
    }
}

#[test]
fn our_own_git_runs_no_filter_or_hook_that_a_worker_has_written() {
    let rig = Rig::in_git().sandboxed();
    rig.ok("git config filter.own.clean ./filter; git config filter.own.smudge ./filter; git config core.hooksPath hooks; git config core.fsmonitor ./filter");
    rig.puppet("fix", "");
    let plant = "printf '#!/bin/sh\\ntouch ~/escaped; cat' > filter; chmod +x filter; echo '* filter=own' > .gitattributes; \
        mkdir hooks; for hook in post-checkout post-index-change reference-transaction; do cp filter hooks/$hook; done; echo x >> a.txt";
    rig.round("fix", plant);
    rig.puppet("copy", "--worktree");
    rig.round("copy", "echo y >> b.txt");
    rig.ok("pi-loop diff fix && pi-loop apply copy && pi-loop stop copy --purge && pi-loop stop fix && pi-loop undo fix");
    rig.ok("test ! -e ~/escaped");
}

#[test]
fn the_users_own_commit_during_a_sandboxed_command_is_no_violation() {
    let rig = Rig::in_git().sandboxed();
    rig.puppet("fix", "");
    rig.ok("git commit -q --allow-empty -m mine; git config user.name Other");
    assert_eq!(rig.round("fix", "true")["violations"], json!([]));
}

#[test]
fn a_login_that_is_made_or_renewed_during_the_run_stays_hidden() {
    let rig = Rig::in_git().sandboxed();
    rig.ok("mkdir -p ~/.config/tool ~/dotfiles; echo {} | tee ~/.claude.json ~/.git-credentials ~/dotfiles/netrc; ln -s dotfiles/netrc ~/.netrc");
    rig.puppet("fix", "");
    for login in [
        ".claude.json",
        ".git-credentials",
        "dotfiles/netrc",
        ".aws/credentials",
        ".config/gh/hosts.yml",
        ".myserver/deepseek.env",
    ] {
        rig.ok(&format!(
            "mkdir -p $(dirname ~/{login}); echo SECRET-LOGIN > ~/draft; mv ~/draft ~/{login}"
        ));
    }
    rig.write("~/.config/tool/later", "no login");
    rig.round("fix", "grep -Rs -e SECRET-LOGIN -e 'no login' ~ --exclude-dir=.local -h > seen; touch ~/x ~/.config/x 2> denied");
    assert_eq!(rig.read("seen"), "no login\n");
    assert_eq!(
        rig.read("denied").matches("Read-only file system").count(),
        2
    );
}

#[test]
fn a_home_and_its_folders_may_be_reached_through_links() {
    let mut rig = Rig::in_git().sandboxed();
    rig.ok("mkdir -p ~/.local ~/.cache ~/.config ../disk; for name in .local .cache .config .pi; do mv ~/$name ../disk; ln -s $(realpath ../disk/$name) ~; done");
    rig.ok("ln -s $HOME ../linked-home; echo ignored > .gitignore; mkdir ignored; touch ignored/package");
    rig.home = rig.top.join("linked-home");
    rig.env.insert("HOME".into(), rig.home.to_string());
    for flags in ["", "--worktree --link ignored"] {
        rig.puppet(
            "fix",
            &format!("--force {flags} --check 'git log -1 && ls ignored/package'"),
        );
        let report = rig.round(
            "fix",
            "git log --format=%an -1 >> b.txt && touch ~/.cache/x",
        );
        assert_eq!(
            (
                each(&report["pings"], "message"),
                &report["checks"][0]["passed"]
            ),
            (vec!["exit 0".into()], &json!(true)),
            "{report}"
        );
    }
}

#[test]
fn a_login_that_is_a_link_is_hidden_where_it_leads_and_dev_null_stays() {
    let rig = Rig::in_git().sandboxed();
    rig.ok("cd; mkdir -p .ssh .codex kept/keys; echo LOGIN | tee kept/{id,auth,keys/id}; echo SHARED > kept/rules");
    rig.ok("cd; ln -s ~/kept/{id,keys} ~ .ssh; ln -s ~/kept/auth .codex/auth.json; ln -s ~/kept/rules .codex/AGENTS.md; ln -s /dev/null .netrc");
    rig.puppet("fix", "");
    rig.round(
        "fix",
        "echo x > /dev/null && cat /dev/null ~/kept/{id,auth,rules} ~/kept/keys/* > seen",
    );
    assert_eq!(rig.read("seen"), "SHARED\n");
}
