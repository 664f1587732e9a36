//! Workers in worktrees of their own, and applying their work.

use crate::assert_has;
use crate::rig::*;

#[test]
fn three_workers_in_three_worktrees_are_all_applied() {
    let rig = Rig::in_git();
    rig.ok("sed -i s/^1$/mine/ a.txt; echo notes > notes; rm b.txt; echo deps/ > .gitignore; mkdir deps; echo lib > deps/lib");
    let status = rig.ok("git status --short");
    rig.model.rule(|request| {
        let line = request.texts("user")[0].clone();
        let work = format!(
            "test ! -e b.txt && cat notes deps/lib > saw-{line} && sed -i s/^{line}$/by-{line}/ a.txt"
        );
        request.texts("tool").is_empty().then(|| bash(&work))
    });
    let launches = [5, 10, 15].map(|n| {
        rig.spawn(&format!(
            "pi-launch w{n} - --worktree --link deps/ --wait <<< {n}"
        ))
    });
    for launch in launches {
        let printed = String::from_utf8(launch.wait_with_output().unwrap().stdout).unwrap();
        assert_has!(
            printed,
            "changed: M a.txt +1 -1, A saw-",
            format!("worktree: {}/.local/share/pi-loop/worktrees/w", rig.home)
        );
        assert!(!printed.contains("shares"));
    }
    assert_eq!(rig.ok("git status --short"), status);

    let applies = [5, 10, 15].map(|n| rig.spawn(&format!("pi-loop apply w{n}")));
    assert!(
        applies
            .into_iter()
            .all(|apply| apply.wait_with_output().unwrap().status.success())
    );
    assert_eq!(
        rig.ok("grep '[a-z]' a.txt | xargs; cat saw-10; git rev-list --count HEAD"),
        "mine by-5 by-10 by-15\nnotes\nlib\n1\n"
    );
    assert_has!(rig.ok("pi-loop apply w5"), "changed: nothing");
    rig.ok("for n in 5 10 15; do pi-loop stop w$n --purge || exit; done");
    assert_eq!(
        rig.ok("git worktree list | wc -l; ls ~/.local/share/pi-loop/worktrees; cat deps/lib"),
        "1\nlib\n"
    );
}

#[test]
fn a_conflicting_apply_changes_nothing_and_unapplied_work_is_kept() {
    let rig = Rig::in_git();
    rig.puppet("fix", "--worktree");
    let worktree = rig.round("fix", "sed -i s/^5$/theirs/ a.txt b.txt")["worktree"]
        .as_str()
        .unwrap()
        .to_owned();
    rig.fails(
        "sed -i s/^5$/ours/ b.txt; pi-loop apply fix",
        "conflict with other edits: b.txt",
    );
    assert_eq!(rig.ok("git status --short"), " M b.txt\n");

    rig.fails("pi-loop stop fix --purge", "pi-loop apply fix");
    assert_eq!(rig.status("fix")["state"], "working");
    rig.fails(
        "pi-loop stop fix; pi-launch fix ../brief.md --worker cat",
        "pi-loop apply fix",
    );
    assert_has!(
        rig.puppet("fix", "--force --worktree"),
        "not applied",
        worktree
    );
    assert_has!(rig.read(&format!("{worktree}/a.txt")), "theirs");

    let second = rig.round("fix", "touch new")["worktree"]
        .as_str()
        .unwrap()
        .to_owned();
    rig.ok(&format!(
        "pi-loop stop fix --purge --force && test ! -e {second}"
    ));
}

#[test]
fn apply_does_not_delete_or_overwrite_what_became_ignored() {
    let rig = Rig::in_git();
    rig.ok(
        "echo mine > notes; echo .env > .gitignore; echo SECRET > .env; mkdir sub; echo x > sub/x",
    );
    rig.puppet("fix", "sub --worktree");
    rig.round("fix", "test -e x && echo notes > ../.gitignore");
    rig.ok("pi-loop apply fix");
    assert_eq!(rig.ok("cat .gitignore notes .env"), "notes\nmine\nSECRET\n");
    rig.round("fix", "echo theirs > ../.env");
    rig.fails("pi-loop apply fix", ".env");
    assert_eq!(rig.read(".env"), "SECRET\n");
}

#[test]
fn an_apply_that_is_killed_can_be_run_again() {
    let rig = Rig::in_git();
    rig.puppet("fix", "--worktree");
    let worktree = rig.round(
        "fix",
        "mkdir d; for n in $(seq 1500); do seq $n > d/$n; done; rm b.txt",
    )["worktree"]
        .clone();
    let mut apply = rig.spawn("pi-loop apply fix");
    while !rig.path("d").exists() {
        assert!(apply.try_wait().unwrap().is_none() || rig.path("d").exists());
    }
    apply.kill().unwrap();
    apply.wait().unwrap();
    rig.ok(&format!(
        "pi-loop apply fix && diff -r -x .git . {worktree}"
    ));
}

#[test]
fn a_worktree_that_cannot_be_made_is_refused_before_anything_changes() {
    let rig = Rig::new();
    rig.fails(
        "git init -q; pi-launch fix ../brief.md --worktree",
        "needs a commit",
    );
    rig.ok("touch a; git add a; git commit -qm a");
    for (link, cause) in [
        ("none", "does not exist"),
        ("a", "is not ignored"),
        ("../home", "not inside the repository"),
    ] {
        rig.fails(
            &format!("pi-launch fix ../brief.md --worktree --link {link}"),
            cause,
        );
    }
    assert_eq!(rig.ok("ls ../state; git worktree list | wc -l"), "1\n");
    rig.puppet("fix", "");
    rig.fails("pi-loop apply fix", "has no worktree");
}
