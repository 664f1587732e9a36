//! From a worker's changes to a commit that has those and nothing else.

use crate::assert_has;
use crate::rig::*;

/// The added and removed lines of a patch, without their context.
pub fn changed_lines(rig: &Rig, patch: &str) -> String {
    rig.ok(&format!(
        "{patch} | grep -v '^+++\\|^---' | grep '^[+-]' | tr -d '\\r' | xargs echo; true"
    ))
    .trim_end()
    .to_owned()
}

pub fn pi_round(rig: &Rig, command: &str) {
    rig.model.script([bash(command), say("Done.")]);
    rig.round("fix", "More.");
}

#[test]
fn three_workers_land_in_one_commit_without_the_users_lines() {
    let rig = Rig::in_git();
    rig.write("lib.sh", "old_name() { :; }\n");
    rig.write(
        "run-tests",
        ". ./lib.sh; set -e; for test in tests/*.sh; do . ./$test; done\n",
    );
    rig.write("tests/first.sh", ":\n");
    rig.ok("git add .; git commit -qm lib; sed -i s/^1$/mine/ a.txt; echo mine > notes; echo staged >> b.txt; git add b.txt");
    let work = [
        (
            "rename",
            "sed -i s/old_name/new_name/ lib.sh; sed -i s/^10$/by-rename/ a.txt",
        ),
        (
            "overlap",
            "sed -i 's/^10$/by-overlap/; s/^15$/also-overlap/' a.txt; echo junk > junk",
        ),
        ("tester", "echo old_name > tests/second.sh"),
    ];
    for (name, command) in work {
        rig.model.script([bash(command), say("Done.")]);
        assert_has!(
            rig.ok(&format!(
                "pi-launch {name} ../brief.md --worktree --check 'sh run-tests' --wait"
            )),
            "check: passed"
        );
    }
    assert_has!(
        rig.ok("pi-loop undo overlap -- junk"),
        "undone in part",
        "changed: D junk -1\n"
    );
    assert!(
        !rig.ok("pi-loop apply rename").contains("check:"),
        "the checks had passed on these very files"
    );

    rig.fails("pi-loop apply overlap", "pi-loop sync overlap");
    assert_has!(
        rig.ok("pi-loop sync overlap"),
        "M lib.sh",
        "conflict: a.txt"
    );
    rig.fails(
        "pi-loop apply overlap",
        "still have conflict markers: a.txt",
    );
    rig.model.script([
        bash("sed -i '/^<<<<<<< /,/^>>>>>>> /c by-both' a.txt"),
        say("Solved."),
    ]);
    rig.round("overlap", "Solve it.");
    assert_has!(
        rig.model.last().texts("user").concat(),
        "undid a part of",
        "junk",
        "conflict markers",
        "a.txt"
    );
    assert_eq!(
        changed_lines(&rig, "pi-loop diff overlap --all"),
        "-by-rename +by-both -15 +also-overlap"
    );
    rig.ok("pi-loop apply overlap");

    assert_has!(
        rig.exits(7, "pi-loop apply tester"),
        "check: failed (sh run-tests)",
        "old_name: not found",
        "pi-loop sync tester"
    );
    rig.model
        .script([bash("echo new_name > tests/second.sh"), say("Mended.")]);
    rig.ok("pi-loop sync tester && pi-loop send tester 'The name has changed.' --wait && pi-loop apply tester && sh run-tests");

    rig.ok("git stash -q; git stash pop -q --index; for name in rename overlap tester; do pi-loop stage $name || exit; done");
    assert_eq!(
        rig.ok("git status --short"),
        "MM a.txt\nM  b.txt\nM  lib.sh\nA  tests/second.sh\n?? notes\n"
    );
    rig.ok("git commit -qm landed");
    assert_eq!(
        changed_lines(&rig, "git show"),
        "-10 +by-both -15 +also-overlap +staged -old_name() { :; } +new_name() { :; } +new_name"
    );
    assert_eq!(changed_lines(&rig, "git diff"), "-1 +mine");
    assert_eq!(
        rig.ok("pi-loop stop --all >&2; pi-loop gc; git worktree list | wc -l"),
        "overlap removed\nrename removed\ntester removed\n1\n"
    );
}

#[test]
fn a_part_of_a_round_is_undone_redone_and_applied() {
    let rig = Rig::in_git();
    rig.pi(
        "--worktree --wait",
        [
            bash("mkdir -p d/e; echo 1 > d/e/f.md; mv b.txt c.txt; echo one >> a.txt"),
            say("Done."),
        ],
    );
    pi_round(&rig, "echo two >> a.txt; echo 2 > two.md");
    let undo = |paths: &str| rig.ok(&format!("pi-loop undo fix -- {paths}"));
    assert_has!(
        undo("a.txt"),
        "round 2 undone in part",
        "changed: M a.txt -1\n"
    );
    assert_has!(undo("a.txt"), "round 1 undone in part");
    assert_has!(undo("c.txt"), "R c.txt → b.txt");
    assert_eq!(changed_lines(&rig, "pi-loop diff fix --all"), "+1 +2");
    rig.ok("pi-loop undo fix --redo");
    assert_has!(undo("'*.md'"), "round 2", "D two.md");
    assert_has!(
        rig.ok("pi-loop apply fix -- d c.txt"),
        "R b.txt → c.txt, A d/e/f.md +1\n"
    );
    assert_has!(rig.ok("pi-loop stage fix"), "a.txt (not applied)");
    rig.fails("pi-loop stop fix --purge", "not applied: a.txt;");
    assert_has!(rig.ok("pi-loop undo fix"), "round 1 undone");
}

#[test]
fn a_conflict_can_be_merged_by_hand() {
    let rig = Rig::in_git();
    rig.puppet("fix", "--worktree");
    rig.round("fix", "sed -i 's/^5$/theirs/; s/^15$/free/' a.txt");
    rig.fails("sed -i s/^5$/ours/ a.txt; pi-loop apply fix", "conflict");
    rig.fails(
        "sed -i s/^20$/elsewhere/ a.txt; pi-loop apply fix",
        "conflict",
    );
    assert_has!(
        rig.ok("sed -i s/^ours$/both/ a.txt; pi-loop apply fix"),
        "kept your merge by hand in: a.txt"
    );
    assert_eq!(
        changed_lines(&rig, "git diff"),
        "-5 +both -15 +free -20 +elsewhere"
    );
    assert_has!(rig.ok("pi-loop apply fix"), "nothing to apply");

    rig.round("fix", "sed -i s/^9$/theirs/ b.txt");
    rig.ok("sed -i s/^9$/both/ b.txt; pi-loop apply fix --merged && grep both b.txt && pi-loop stop fix --purge");
}

#[test]
fn a_sync_brings_the_users_changes_and_never_sends_them_back() {
    let rig = Rig::in_git();
    rig.ok("printf 'a\\0' > image; echo .env > .gitignore; seq 3 > doomed");
    rig.pi(
        "--worktree --wait",
        [
            bash("sed -i s/^5$/theirs/ a.txt; printf 'b\\0' > image; echo 4 >> doomed"),
            say("Done."),
        ],
    );
    rig.ok("pi-loop apply fix -- a.txt; sed -i s/^15$/mine/ a.txt; rm b.txt doomed; echo mine | tee .env > notes; printf 'c\\0' > image");
    assert_has!(
        rig.ok("pi-loop sync fix"),
        "M a.txt +1 -1, D b.txt -20, M doomed +3, A notes +1",
        "image (both changed it",
        "conflict: doomed"
    );
    pi_round(&rig, "test ! -e .env && rm doomed; printf 'c\\0' > image");
    // The user thinks better of their own changes. The worker's stays theirs to lose.
    rig.ok("git checkout a.txt b.txt; rm notes");
    rig.fails("pi-loop stop fix --purge", "not applied: a.txt;");
    rig.ok("pi-loop apply fix");
    assert_eq!(
        (changed_lines(&rig, "git diff"), rig.ok("ls | xargs")),
        ("-5 +theirs".into(), "a.txt b.txt image\n".into())
    );
}

#[test]
fn a_hunk_that_was_taken_out_stays_out_after_a_sync() {
    let rig = Rig::in_git();
    rig.pi(
        "--worktree --wait",
        [bash("sed -i 's/^3$/kept/; s/^15$/rejected/' a.txt")],
    );
    rig.ok("pi-loop apply fix; sed -i 's/^rejected$/15/; s/^9$/mine/' a.txt; git commit -qam part; pi-loop sync fix");
    pi_round(&rig, "grep mine a.txt >> b.txt; sed -i s/^20$/later/ a.txt");
    assert_has!(rig.ok("pi-loop apply fix"), "not covered: a.txt");
    assert_eq!(changed_lines(&rig, "git diff"), "-20 +later +mine");
    rig.ok("pi-loop apply fix; grep rejected a.txt");
}

#[test]
fn a_later_round_that_was_taken_out_is_still_unapplied_after_a_sync() {
    let rig = Rig::in_git();
    rig.pi("--worktree --wait", [bash("sed -i s/^3$/first/ a.txt")]);
    rig.ok("pi-loop apply fix; git commit -qam first");
    pi_round(&rig, "sed -i s/first/second/ a.txt");
    rig.ok("pi-loop apply fix; git checkout -q a.txt");
    for line in [10, 15] {
        rig.ok(&format!("sed -i s/^{line}$/mine/ a.txt; pi-loop sync fix"));
        rig.fails("pi-loop stop fix --purge", "not applied: a.txt");
    }
    rig.ok("pi-loop apply fix");
    assert_eq!(
        changed_lines(&rig, "git diff"),
        "-first +second -10 +mine -15 +mine"
    );
}

#[test]
fn a_sync_takes_the_users_edit_into_a_file_that_the_worker_has_renamed() {
    let rig = Rig::in_git();
    rig.ok("seq 30 50 > b.txt; git commit -qam apart");
    rig.pi(
        "--worktree --wait",
        [bash(
            "mv a.txt c.txt; sed s/^40$/workers/ b.txt > d.txt; rm b.txt",
        )],
    );
    rig.ok("sed -i 's/^15$/mine/; s/^40$/mine/' a.txt b.txt; git commit -qam mine");
    assert_has!(
        rig.ok("pi-loop sync fix"),
        "M c.txt +1 -1",
        "conflict: d.txt\n"
    );
    rig.fails("pi-loop apply fix", "conflict markers: d.txt");
    pi_round(&rig, "sed -i '/^<<<<<<< /,/^>>>>>>> /c both' d.txt");
    assert_eq!(changed_lines(&rig, "pi-loop diff fix --all"), "-mine +both");
    rig.ok("pi-loop apply fix && pi-loop stage fix");
    assert_eq!(
        rig.ok("git status --short"),
        "R  a.txt -> c.txt\nR  b.txt -> d.txt\n"
    );
    assert_eq!(changed_lines(&rig, "git diff --cached -M"), "-mine +both");
    rig.ok("pi-loop stop fix --purge");
}

#[test]
fn a_merged_tree_that_lacks_an_ignored_file_fails_until_it_is_mended() {
    let rig = Rig::in_git();
    rig.ok("echo lib > .gitignore");
    rig.pi(
        "--worktree --check 'test -e lib' --wait",
        [bash("touch lib main")],
    );
    assert_has!(rig.exits(7, "pi-loop apply fix"), "lib (ignored by git)");
    // This passes, in the worktree.
    rig.ok("pi-loop check fix");
    assert_eq!(rig.status("fix")["check"], "failed");
    pi_round(&rig, "true");
    assert_has!(rig.exits(7, "pi-loop apply fix"), "nothing to apply");
    assert_has!(rig.ok("touch lib; pi-loop apply fix"), "check: passed");
    assert_eq!(rig.status("fix")["check"], "passed");
    rig.ok("pi-loop undo fix");
    assert!(rig.status("fix")["check"].is_null());
}

#[test]
fn apply_checks_the_merged_tree_unless_told_not_to() {
    let rig = Rig::in_git();
    rig.puppet(
        "fix",
        "--worktree --check 'test ! -e mine || { touch artefact; false; }'",
    );
    rig.round("fix", "touch one");
    assert_has!(
        rig.exits(7, "touch mine; pi-loop apply fix"),
        "A one",
        "others: A artefact (checks)",
        "check: failed"
    );
    let violations = rig.round("fix", "touch two")["violations"].to_string();
    assert!(
        !violations.contains("A one") && !violations.contains("artefact"),
        "{violations}"
    );
    assert!(!rig.ok("pi-loop apply fix --no-check").contains("check"));
}

#[test]
fn stop_takes_several_and_gc_keeps_what_is_unread_or_unapplied() {
    let rig = Rig::in_git();
    rig.ok("git clone -q . ../other");
    for (name, flags) in [
        ("done", ""),
        ("unread", ""),
        ("unapplied", "--worktree"),
        ("replaced", "--worktree"),
        ("theirs", ""),
    ] {
        rig.puppet(name, flags);
        rig.round(name, &format!("touch {name}"));
    }
    rig.puppet("replaced", "--force");
    rig.ok("cd ../other; pi-launch theirs ../brief.md --force --worker sh -- -c 'sleep 600'; pi-notify unread hello");
    assert_eq!(
        rig.exits(1, "pi-loop stop done typo unread"),
        "done stopped\nunread stopped\n"
    );
    assert_eq!(
        rig.ok("pi-loop stop --all"),
        "replaced stopped\nunapplied stopped\n"
    );
    let earlier = rig.private("theirs").join("earlier/1");
    rig.ok(&format!("touch -d '31 days ago' {earlier}"));

    let planned = rig.ok(&format!(
        "pi-loop gc --dry-run; test -e {earlier} -a -e ../state/done"
    ));
    assert_has!(
        planned,
        "done would be removed",
        "unread kept: it has an unread",
        "unapplied kept: its worktree",
        "orphaned worktree"
    );
    assert_eq!(planned.matches("orphaned").count(), 1);
    assert_eq!(rig.ok("pi-loop gc"), planned.replace("would be ", ""));
    assert_eq!(rig.ok(&format!("test ! -e {earlier}; ls ../state | xargs; ls ~/.local/share/pi-loop/worktrees/*/replaced | wc -l")), "theirs unapplied unread\n1\n");
    assert_has!(rig.ok("pi-loop doctor"), "MB in the store");
}

#[test]
fn a_relaunch_drops_the_snapshots_of_files_that_are_long_gone() {
    let rig = Rig::in_git();
    rig.puppet("fix", "");
    rig.round(
        "fix",
        "for n in 1 2 3; do head -c 30M /dev/urandom > big$n; done",
    );
    rig.round("fix", "rm big*");
    rig.puppet("fix", "--force");
    assert_eq!(
        each(&rig.round("fix", "touch new")["changes"], "path"),
        ["new"]
    );
    assert!(
        rig.private("fix")
            .join("snapshots/pack")
            .metadata()
            .unwrap()
            .len()
            < 1 << 20
    );
}
