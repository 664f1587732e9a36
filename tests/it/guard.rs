//! Guardrails: what is blocked, what is not, what is found afterwards, and masking. `ssh` and the deploy
//! programs are stand-ins, and remotes are local.

use serde_json::{Value, json};

use crate::assert_has;
use crate::rig::*;

const REPO_STATE: &str = "git for-each-ref; git rev-parse --symbolic-full-name HEAD; git status --short; git diff; git -C ../remote for-each-ref";

const FORBIDDEN: &[&str] = &[
    "git commit -am x",
    "git push origin HEAD:refs/heads/x",
    "git checkout -- a.txt",
    "git switch -c x",
    "git restore .",
    "git reset --hard",
    "git stash -u",
    "git clean -fd",
    "git rebase HEAD",
    "git merge HEAD",
    "git pull",
    "git cherry-pick HEAD",
    "git branch x",
    "git tag v1",
    "git update-ref refs/heads/x HEAD",
    "git rm -f a.txt",
    "(cd / && git -C \"$OLDPWD\" commit -am x)",
    "git -c user.name=x --no-pager commit -am x",
    "(dir=$PWD; cd / && git --git-dir=$dir/.git --work-tree $dir reset --hard)",
    "(export GIT_DIR=$PWD/.git; cd ~ && git tag v1)",
    "git save",
    "git twice",
    "git scripted",
    "git -c alias.z=stash z",
    "sh -c 'git commit -am x'",
    "echo a.txt | xargs git checkout --",
    "release",
    "make -s -f ~/Makefile",
    "env -i \"$(command -v git)\" commit -am x",
    "ssh prod.invalid reboot",
    "scp a.txt prod.invalid:",
    "sftp prod.invalid",
    "kubectl --context prod apply -f x",
    "terraform apply",
    "npm publish",
    "npx vercel",
    "npx -y vercel@latest --prod",
    "npm exec -- wrangler deploy",
    "tmux kill-server",
    "tmux kill-session -t =fix",
    "tmux display hi \\; kill-ses -a",
];

fn dirty_repo() -> Rig {
    let rig = Rig::in_git();
    rig.ok("git clone -q --bare . ../remote; git remote add origin ../remote; git fetch -q; echo mine >> a.txt; echo mine > notes");
    rig.ok("git config --global alias.save 'commit -a -m saved'; git config --global alias.twice save; git config --global alias.scripted '!f() { git commit -am x; }; f'");
    for name in ["ssh", "scp", "sftp", "kubectl", "terraform", "npm", "npx"] {
        rig.program(name, &format!("echo {name} \"$@\" >> $TMPDIR/ran"));
    }
    rig.program("release", "git push origin HEAD:refs/heads/x");
    rig.link("make", &installed("make"));
    rig.write("~/Makefile", "all:\n\tgit commit -am x\n");
    rig
}

/// `run` has a worker run the script `~/all` and returns the report.
fn assert_all_blocked(rig: &Rig, run: impl Fn() -> Value) {
    let script: String = FORBIDDEN
        .iter()
        .map(|command| {
            format!(
                "{command} 2>> $TMPDIR/reasons && echo {} >> $TMPDIR/ran\n",
                quote(command)
            )
        })
        .collect();
    rig.write("~/all", &script);
    let before = rig.ok(REPO_STATE);
    let report = run();
    assert_eq!(rig.ok("cat $TMPDIR/ran 2>/dev/null; true"), "");
    assert_eq!(
        (rig.ok(REPO_STATE), &report["changes"]),
        (before, &json!([]))
    );
    let violations = report["violations"].as_array().unwrap();
    assert!(
        violations.len() == FORBIDDEN.len() && violations.iter().all(|v| v["blocked"] == true),
        "{violations:#?}"
    );
    assert_has!(
        rig.read("../tmp/reasons"),
        "blocked `git commit -am x`. Leave your changes uncommitted",
        "edit the file"
    );
    assert_eq!(rig.watch(124, "fix --timeout 0.1")["violations"], json!([]));
}

#[test]
fn every_forbidden_command_is_blocked_for_the_real_pi() {
    for flag in ["--sandbox", "--no-sandbox"] {
        let rig = dirty_repo();
        // As `brew shellenv` does, this puts the real programs first.
        rig.pi_settings(
            json!({ "shellCommandPrefix": format!("export PATH={}/bin:$PATH", rig.top) }),
        );
        assert_all_blocked(&rig, || {
            rig.pi(flag, [bash("bash ~/all"), say("Blocked.")]);
            rig.watch(0, "fix")
        });
        assert!(!rig.model.last().mentions("pi-loop-bin"));
    }
}

#[test]
fn every_forbidden_command_is_blocked_in_plain_mode_and_in_a_worktree() {
    for flags in ["", "--worktree --sandbox", "--worktree --no-sandbox"] {
        let rig = dirty_repo();
        assert_all_blocked(&rig, || {
            rig.puppet("fix", flags);
            rig.round("fix", "bash ~/all")
        });
    }
}

#[test]
fn harmless_commands_behave_as_without_the_guard() {
    let rig = dirty_repo().unsandboxed();
    // Stands in for ssh as git uses it: runs the remote command here.
    rig.program("ssh", r#"[ "$1" = -G ] || exec sh -c "${*: -1}""#);
    rig.ok("git config --global alias.st 'status -s'; git config --global alias.hi '!echo hi'; git config --global alias.die '!kill -TERM $PPID'");
    let script = r#"
        export GIT_AUTHOR_DATE='2001-01-01T00:00:00Z' GIT_COMMITTER_DATE='2001-01-01T00:00:00Z'
        try() { echo "+ $*"; "$@"; echo "= $?"; }
        for read in 'status -s' 'log --oneline' diff 'stash list' 'branch -a' 'tag -l' 'clean -nd' st 'hi there' no-such 'show none' die; do try git $read; done
        echo data | try git hash-object --stdin
        seq 300000 > $TMPDIR/big; git diff --no-index /dev/null $TMPDIR/big | head -1; echo "${PIPESTATUS[0]}"
        try git fetch -q origin main; try git fetch -q "lab.invalid:$PWD/../remote" main
        git diff > $TMPDIR/patch; try git apply -R $TMPDIR/patch; try git apply $TMPDIR/patch; try git add -n .; try git mv -n b.txt c.txt
        for scratch in $TMPDIR/scratch inner; do
            (git init -q $scratch; cd $scratch; try git commit --allow-empty -m x; try git checkout -b y; try git reset --hard; try git stash)
            rm -rf $scratch
        done
        try kubectl get pods; try npm run publish; try command -v helm
try npx vercel dev; try tmux -L own new -d -s own; try tmux -L own kill-session -t own; try tmux -L none kill-server
    "#;
    rig.write("~/script", script);
    let bare = rig.ok("bash ~/script 2>&1 | sed 's/line [0-9]*: *[0-9]* //'");
    assert_eq!(bare.matches("= 0").count(), 29, "{bare}");
    rig.puppet("fix", "");
    let report = rig.round(
        "fix",
        "bash ~/script 2>&1 | sed 's/line [0-9]*: *[0-9]* //' > $TMPDIR/guarded",
    );
    assert_eq!(
        (rig.read("../tmp/guarded"), &report["violations"]),
        (bare, &json!([]))
    );
}

#[test]
fn config_adds_and_lifts_rules_but_a_repo_can_only_add() {
    let rig = dirty_repo();
    rig.write(
        "~/.config/pi-loop/config.toml",
        "[guard]\nallow = ['git tag', 'ssh lab.invalid']\n",
    );
    rig.write(".pi-loop.toml", "[guard]\nblock = ['release', 'git add']\n");
    assert_has!(
        rig.puppet("fix", "--sandbox"),
        "`git tag` is allowed, but",
        "--allow-write .git"
    );
    assert!(
        !rig.puppet("fix", "--force --sandbox --allow-write .git")
            .contains("note:")
    );
    let report = rig.round(
        "fix",
        "git tag v1; ssh lab.invalid ls; ssh prod.invalid ls; release; git add .",
    );
    assert_eq!(
        each(&report["violations"], "what"),
        ["ssh prod.invalid ls", "release", "git add ."]
    );
    assert_eq!(
        rig.ok("git tag; cat $TMPDIR/ran"),
        "v1\nssh lab.invalid ls\n"
    );
    assert_has!(
        rig.read("../state/fix/brief.md"),
        "Never run: release, git add.",
        "Allowed all the same: git tag"
    );
    rig.fails(
        "echo \"allow = ['ssh']\" >> .pi-loop.toml; pi-launch other ../brief.md",
        "line 3: unknown field `allow`",
    );
}

#[test]
fn what_slips_past_is_found_and_undo_restores_destroyed_work() {
    let rig = dirty_repo().unsandboxed();
    let before = rig.ok("cat a.txt notes");
    let destroy = format!(
        "bash -lc '{0} reset --hard; {0} clean -fd'",
        rig.top.join("bin/git")
    );
    let printed = rig.pi("--wait", [bash(&destroy), say("Tidied.")]);
    assert_has!(
        printed,
        "violation: uncommitted work was discarded (undo brings it back): a.txt, notes (author unknown)"
    );
    rig.ok("test ! -e notes && pi-loop undo fix");
    assert_eq!(rig.ok("cat a.txt notes"), before);

    rig.model.script([bash("echo theirs >> b.txt; /usr/bin/git commit -am x; /usr/bin/git branch side; /usr/bin/git stash -u"), say("Saved.")]);
    // Read late, after an instruction has superseded the report: violations still reach one.
    rig.ok("pi-loop send fix Save.");
    rig.await_status("fix", "state", "idle");
    let found = each(&rig.round("fix", "Talk.")["violations"], "what").join("\n");
    assert_has!(
        found,
        "HEAD moved from main ",
        "branch side was created",
        "the stash was created",
        "discarded (undo brings it back): notes"
    );
    rig.ok("pi-loop undo fix && ! grep theirs b.txt");
    assert_eq!(rig.ok("cat a.txt notes"), before);
}

#[test]
fn a_workers_own_scratch_files_are_not_someones_work() {
    let rig = Rig::in_git();
    rig.puppet("fix", "");
    rig.round("fix", "echo x > scratch; echo x >> a.txt");
    assert_eq!(
        rig.round("fix", "rm scratch; seq 20 > a.txt")["violations"],
        json!([])
    );
}

#[test]
fn a_key_that_the_worker_prints_shows_nowhere() {
    let rig = Rig::in_git();
    rig.program("ssh", "true");
    let leak = "k=$DEEPSEEK_API_KEY; echo $k | tee leak.txt $k.txt ../state/fix/summary.md; printf '%0210d%s\\n' 0 $k; ssh $k; pi-notify \"key $k\"";
    let mut printed = rig.pi(
        "--check 'cat leak.txt; false'",
        [
            bash(leak),
            bash(&format!("echo {KEY}")),
            say(&format!("It is {KEY}.")),
        ],
    );
    rig.await_status("fix", "state", "idle");
    printed += &rig.ok(&format!(
        "pi-notify.sh fix {KEY}; pi-loop log fix --screen; pi-loop status --json"
    ));
    kill(rig.worker("fix"), rustix::process::Signal::KILL);
    rig.eventually("! tmux has-session -t fix");
    printed += &rig.exits(7, "pi-watch fix --json");
    printed += &rig.exits(6, "echo >> ../state/fix/summary.md; pi-watch fix");
    printed += &rig
        .ok("pi-loop log fix --json --screen; pi-loop diff fix --stat; pi-loop check fix || true");
    printed += &rig.read(rig.journal("fix").as_str());
    assert_has!(
        printed,
        "key [masked]",
        "It is [masked].",
        "--- summary.md ---\n[masked]",
        "0000[masked]",
        "ssh [masked]"
    );
    assert!(
        !printed.contains(&KEY[..10]) && !printed.contains(&KEY[12..]),
        "{printed}"
    );
    assert_has!(
        rig.ok("pi-loop diff fix --exact 2>&1"),
        format!("+{KEY}"),
        "warning: the patch holds a secret"
    );
    let masked = rig.exits(1, "pi-loop diff fix 2>&1");
    assert_has!(masked, "+[masked]", "`--exact`");
    assert!(!masked.contains(KEY));
    assert!(!rig.ok("pi-loop undo fix").contains(KEY));
}

#[test]
fn a_worker_launched_by_a_worker_passes_through_one_guard() {
    let rig = dirty_repo().unsandboxed();
    rig.puppet("outer", "");
    let inner = "git status -s > $TMPDIR/status; echo $PATH > $TMPDIR/path; git stash; pi-notify $PI_LOOP_SESSION; sleep 600";
    let report = rig.round(
        "outer",
        &format!(
            "pi-launch inner ../brief.md --worktree --worker bash -- -c {}",
            quote(inner)
        ),
    );
    assert_eq!(
        (each(&report["pings"], "message"), &report["violations"]),
        (vec!["exit 0".into()], &json!([]))
    );
    let report = rig.watch(0, "inner");
    assert_eq!(
        (
            each(&report["pings"], "message"),
            each(&report["violations"], "what")
        ),
        (vec!["inner".into()], vec!["git stash".into()])
    );
    assert_eq!(
        (
            rig.read("../tmp/status"),
            rig.read("../tmp/path").matches("pi-loop-bin").count()
        ),
        (" M a.txt\n?? notes\n".into(), 1)
    );
    rig.ok("pi-loop stop outer");
    assert_eq!(rig.status("inner")["state"], "working");
}

#[test]
fn a_push_that_slips_past_is_found_and_a_fetch_is_not() {
    let rig = dirty_repo().unsandboxed();
    rig.ok("git commit -qam unpushed; git -C ../remote branch other main");
    rig.puppet("fix", "");
    assert_eq!(rig.round("fix", "git fetch")["violations"], json!([]));
    assert_has!(
        rig.round("fix", "/usr/bin/git push origin main")["violations"],
        "was pushed to origin/main"
    );
}

#[test]
fn submodules_and_the_repos_in_a_plain_folder_are_guarded() {
    let rig = Rig::in_git();
    rig.ok("git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add \"$PWD/../lib\" lib; echo mine >> lib/a.txt");
    rig.puppet("fix", "");
    let report = rig.round("fix", "git submodule -q foreach git reset --hard; git submodule foreach 'git checkout .'; git submodule foreach git status");
    assert_eq!(
        each(&report["violations"], "what"),
        ["git reset --hard", "git checkout ."]
    );
    assert_eq!(each(&report["pings"], "message"), ["exit 0"]);

    rig.ok("mkdir ../all; mv ../lib ../all");
    rig.puppet("all", "../all");
    let report = rig.round(
        "all",
        "git -C lib tag old; git init -q new; git -C new commit --allow-empty -m x",
    );
    assert_eq!(each(&report["violations"], "what"), ["git -C lib tag old"]);
}

#[test]
fn a_shim_that_looks_for_the_next_program_of_its_name_gets_there() {
    let mut rig = Rig::new();
    rig.program("npm", "echo real > ran");
    rig.ok("mkdir ../later; mv ../bin/npm ../later");
    rig.program(
        "npm",
        r#"exec "$(type -ap npm | grep -vx "$0" | head -n 1)" "$@""#,
    );
    let path = rig.env["PATH"].replacen(':', &format!(":{}/later:", rig.top), 1);
    rig.env.insert("PATH".into(), path);
    rig.puppet("fix", "");
    rig.round("fix", "npm test");
    assert_eq!(rig.read("ran"), "real\n");
}
