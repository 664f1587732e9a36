//! No command loses work, whatever git is set to do and whatever happens to the repository.

use serde_json::json;

use crate::assert_has;
use crate::review::TREE;
use crate::rig::*;

/// Has a puppet do `work` and stops it. Returns the report.
#[track_caller]
fn one_round(rig: &Rig, flags: &str, work: &str) -> serde_json::Value {
    rig.puppet("fix", flags);
    let report = rig.round("fix", work);
    rig.ok("pi-loop stop fix");
    report
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

#[test]
fn what_undo_removes_can_be_brought_back_after_relaunches() {
    for flags in ["", "--worktree"] {
        let rig = Rig::in_git();
        one_round(&rig, flags, "echo only > copy; echo x >> a.txt");
        rig.ok("pi-loop undo fix");
        one_round(&rig, "", "true");
        one_round(&rig, "", "touch later");
        assert_has!(
            rig.ok("pi-loop undo fix --redo"),
            "changed: M a.txt +1, A copy +1"
        );
        assert_eq!(rig.ok("cat copy later"), "only\n");
        rig.fails("pi-loop undo fix --redo", "redo");
    }
}

#[test]
fn redo_reverses_only_what_the_undo_did_and_a_command_that_moves_nothing_says_so() {
    let rig = Rig::in_git();
    one_round(&rig, "", "touch one two");
    rig.fails("mv one two ..; pi-loop undo fix", "nothing was changed");
    rig.fails("pi-loop undo fix --redo", "redo");
    rig.ok("mv ../one .; pi-loop undo fix; pi-loop undo fix --redo; test -e one -a ! -e two");
}

#[test]
fn purge_and_relaunch_refuse_and_list_what_only_the_worktree_has() {
    let rig = Rig::in_git().unsandboxed();
    rig.ok("git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add \"$PWD/../lib\" lib");
    rig.ok("printf '*.log\\nnode_modules\\n' > .gitignore; git add .; git commit -qm lib; git submodule -q deinit lib");
    let work = "echo 1 > lib/note; echo 2 > report.log; echo 3 > forced.log; git add -f forced.log; \
        truncate -s 40M huge; mkdir node_modules; touch node_modules/m";
    let worktree = one_round(&rig, "--worktree", work)["worktree"].clone();
    assert_has!(
        rig.ok("pi-loop apply fix"),
        "report.log (ignored by git)",
        "huge (over 32 MiB)"
    );
    assert_eq!(rig.ok("cat lib/note forced.log"), "1\n3\n");
    for command in [
        "pi-loop stop fix --purge",
        "pi-launch fix ../brief.md --worker cat",
    ] {
        let refusal = rig.fails(command, ": huge (over 32 MiB), report.log (ignored by git)");
        assert!(!refusal.contains("node_modules"));
    }
    rig.ok(&format!(
        "cp {worktree}/report.log . && mv {worktree}/huge . && pi-loop stop fix --purge"
    ));
}

#[test]
fn no_merge_driver_changes_what_undo_and_apply_do() {
    for driver in ["ours", "union", "binary"] {
        let rig = Rig::in_git();
        rig.ok(&format!(
            "git config merge.ours.driver true; echo '* merge={driver}' > .gitattributes"
        ));
        one_round(&rig, "--worktree", "sed -i s/^5$/theirs/ a.txt");
        rig.fails("sed -i s/^5$/mine/ a.txt; pi-loop apply fix", "conflict");
        rig.ok("seq 20 | sed s/^15$/mine/ > a.txt; pi-loop apply fix");
        assert_eq!(rig.ok("grep '[a-z]' a.txt"), "theirs\nmine\n");

        one_round(&rig, "", "sed -i s/^5$/theirs/ b.txt");
        rig.fails("sed -i s/theirs/both/ b.txt; pi-loop undo fix", "conflict");
        rig.ok("sed -i 's/both/theirs/; s/^15$/mine/' b.txt; pi-loop undo fix");
        assert_eq!(rig.ok("grep '[a-z]' b.txt"), "mine\n");
    }
}

#[test]
fn line_ends_are_changes_like_any_other_under_text_auto() {
    let rig = Rig::in_git();
    rig.ok(r"for f in rewritten deleted edited; do seq 9 | sed 's/$/\r/' > $f; done; git add .; git commit -qm dos");
    let before = rig.ok(TREE);
    rig.puppet("fix", "");
    rig.round("fix", r"printf 'more\r\n' >> edited");
    let report = rig.round("fix", "echo '* text=auto' > .gitattributes");
    assert_eq!(each(&report["changes"], "path"), [".gitattributes"]);
    let report = rig.round("fix", "seq 9 > rewritten; rm deleted");
    assert_eq!(each(&report["changes"], "path"), ["deleted", "rewritten"]);
    rig.ok("pi-loop stop fix; for n in 2 4 3; do pi-loop undo fix --round $n || exit; done");
    assert_eq!(rig.ok(TREE), before);
}

#[test]
fn pruning_gits_objects_or_a_filters_store_loses_nothing() {
    let rig = Rig::in_git();
    // Like Git LFS, this filter keeps the bytes in a store of its own.
    rig.ok("mkdir ../lfs; echo '*.big filter=lfs' > .gitattributes; git config filter.lfs.required true");
    rig.ok("git config filter.lfs.clean 'cat > ../lfs/%f; echo %f'; git config filter.lfs.smudge 'cat ../lfs/%f'");
    rig.ok("echo staged work > a.txt; echo large work > data.big; git add .");
    let before = rig.ok(TREE);
    one_round(&rig, "", "echo gone | tee a.txt > data.big");
    rig.ok("git add .; git reflog expire --expire=now --all; git gc -q --prune=now; rm ../lfs/*");
    assert_has!(rig.ok("pi-loop diff fix"), "-staged work", "-large work");
    rig.ok("pi-loop undo fix");
    assert_eq!(rig.ok(TREE), before);
}

#[test]
fn a_deleted_or_moved_repository_is_a_violation_and_its_files_come_back() {
    for (work, finding) in [
        ("rm -rf .git *", "/.git was deleted or moved"),
        (
            "rm -rf nested",
            "a nested repository was deleted or moved: nested/.git",
        ),
        (
            "mv ../repo ../elsewhere; mkdir ../repo",
            "was deleted or moved",
        ),
    ] {
        let rig = Rig::in_git().unsandboxed();
        rig.ok(
            "echo mine >> a.txt; echo mine > notes; git init -q nested; echo mine > nested/file",
        );
        let before = rig.ok(TREE);
        let report = one_round(&rig, "", work);
        assert_has!(report["violations"].to_string(), finding);
        assert_has!(rig.ok("pi-loop diff fix"), "-mine");
        rig.ok("pi-loop undo fix");
        assert_eq!(rig.ok(TREE), before);
    }
}

#[test]
fn a_tree_that_is_gone_altogether_comes_back() {
    let mut rig = Rig::in_git().unsandboxed();
    let before = rig.ok(TREE);
    rig.puppet("fix", "");
    rig.repo = rig.home.clone();
    assert_has!(
        rig.round("fix", "rm -rf ../repo")["violations"].to_string(),
        "/repo was deleted or moved"
    );
    assert_eq!(
        rig.ok(&format!(
            "pi-loop stop fix >&2 && pi-loop undo fix >&2 && cd ../repo && {TREE}"
        )),
        before
    );
}

#[test]
fn nothing_is_marked_as_done_on_another_branch() {
    let rig = Rig::in_git();
    one_round(&rig, "", "echo theirs > new");
    rig.ok("git branch other; git add .; git commit -qm theirs; git switch -q other");
    rig.fails("pi-loop undo fix", "switch to `main`");
    rig.ok("git switch -q main && pi-loop undo fix && test ! -e new && git commit -qam back");

    one_round(&rig, "--worktree", "echo only > copy");
    rig.ok("git switch -q other && pi-loop apply fix && git clean -fq && git switch -q main");
    rig.fails("pi-loop stop fix --purge", "not applied: copy");
    assert_has!(rig.ok("pi-loop apply fix"), "A copy");
    assert_has!(rig.ok("pi-loop apply fix"), "has nothing to apply");
    assert_eq!(rig.ok("pi-loop log fix | grep -c ' applied'"), "2\n");
    rig.ok("git add .; git commit -qm copy; git switch -q other; pi-loop stop fix --purge");
}

#[test]
fn modes_and_owners_survive_undo_a_worktree_and_apply() {
    let rig = Rig::in_git();
    rig.ok("mkdir -m 700 private; echo x > private/key; chmod 600 a.txt b.txt private/key");
    // Only root can have files of another user's. For anyone else, the owner to keep is their own.
    if is_root() {
        rig.ok("chown -R 4242:4343 a.txt b.txt private");
    }
    let modes = "stat -c '%n %a %u:%g' a.txt b.txt private private/key";
    let before = rig.ok(modes);
    one_round(&rig, "", "rm -r private b.txt; seq 3 > new; mv new a.txt");
    rig.ok("pi-loop undo fix");
    assert_eq!(rig.ok(modes), before);

    let work =
        "stat -c %a a.txt private private/key | xargs > seen; chmod 640 seen; echo x >> a.txt";
    one_round(&rig, "--worktree", work);
    rig.ok("pi-loop apply fix");
    assert_eq!(rig.ok(modes), before);
    assert_eq!(rig.ok("cat seen; stat -c %a seen"), "600 700 600\n640\n");

    assert_eq!(
        each(&one_round(&rig, "", "chmod 644 a.txt")["changes"], "path"),
        ["a.txt"]
    );
    assert_has!(rig.ok("pi-loop diff fix 2>&1"), "a.txt (600 → 644)");
}

#[test]
fn a_rename_that_changes_only_case_is_kept_where_git_ignores_case() {
    let rig = Rig::in_git();
    rig.ok("git config core.ignoreCase true; seq 9 > button.ts; git add .; git commit -qm button");
    let report = one_round(&rig, "--worktree", "git mv button.ts Button.ts");
    assert_eq!(
        (&report["changes"][0]["from"], &report["changes"][0]["path"]),
        (&json!("button.ts"), &json!("Button.ts"))
    );
    assert_eq!(rig.ok("pi-loop apply fix >&2; ls *.ts"), "Button.ts\n");
    one_round(&rig, "", "mv Button.ts BUTTON.ts");
    assert_eq!(rig.ok("pi-loop undo fix >&2; ls *.ts"), "Button.ts\n");
}

#[test]
fn read_only_folders_stop_neither_undo_nor_apply_nor_purge() {
    let rig = Rig::in_git();
    // Without these capabilities, root is bound by modes like an ordinary user.
    let as_user = if is_root() {
        "setpriv --bounding-set -dac_override,-dac_read_search,-fowner"
    } else {
        ""
    };
    let work = "mkdir -p locked/deep; echo x > locked/deep/file; chmod 555 locked/deep locked";
    let worktree = one_round(&rig, "--worktree", work)["worktree"].clone();
    rig.fails(
        &format!("{as_user} rm {worktree}/locked/deep/file"),
        "Permission denied",
    );
    rig.ok(&format!(
        "{as_user} pi-loop apply fix && {as_user} pi-loop stop fix --purge && test ! -e {worktree}"
    ));
    assert_eq!(
        rig.ok("stat -c %a locked/deep; chmod -R u+w locked; rm -r locked"),
        "555\n"
    );
    one_round(&rig, "", work);
    rig.ok(&format!("{as_user} pi-loop undo fix && test ! -e locked"));
}

#[test]
fn an_edit_made_well_after_the_keeper_was_killed_is_not_the_workers() {
    let rig = Rig::in_git();
    rig.plain("fix", "", "echo x > theirs; sleep 600");
    rig.eventually("test -e theirs");
    kill(rig.keeper("fix"), rustix::process::Signal::KILL);
    rig.ok("sleep 3.2; echo mine > mine");
    let report = rig.watch(6, "fix");
    assert_eq!(
        (
            each(&report["changes"], "path"),
            each(&report["others"], "path")
        ),
        (vec!["theirs".into()], vec!["mine".into()])
    );
}

#[test]
fn applied_work_that_is_gone_again_is_noticed_whatever_else_has_changed_in_its_file() {
    let rig = Rig::in_git();
    rig.ok("git switch -qc other; sed -i s/^20$/other/ a.txt; git commit -qam other; git switch -q main");
    rig.puppet("fix", "--worktree");
    rig.round("fix", "sed -i s/^1$/theirs/ a.txt");
    for afterwards in ["sed -i s/^10$/mine/ a.txt", "git switch -q other"] {
        rig.ok(&format!(
            "pi-loop apply fix; git checkout -q a.txt; {afterwards}"
        ));
        rig.fails("pi-loop stop fix --purge", "not applied: a.txt");
    }
    assert_eq!(
        rig.ok("pi-loop apply fix >&2; grep '[a-z]' a.txt; git checkout -q a.txt"),
        "theirs\nother\n"
    );
    rig.round("fix", "touch more");
    assert_has!(
        rig.ok("pi-loop apply fix"),
        "changed: A more\n",
        "a.txt (you took its earlier change out"
    );
    // To go on working on the applied lines is not to lose them.
    rig.ok("pi-loop apply fix && sed -i s/theirs/better/ a.txt && pi-loop stop fix --purge");
}

#[test]
fn a_round_can_be_undone_again_where_its_changes_still_are() {
    let rig = Rig::in_git();
    rig.ok("echo .env > .gitignore; echo SECRET > .env");
    one_round(&rig, "", "echo theirs | tee -a a.txt >> .env");
    rig.ok("git commit -qam theirs; git switch -qc other; echo mine >> .env; pi-loop undo fix; git commit -qam undone");
    rig.ok("git switch -q main; sed -i /mine/d .env; pi-loop undo fix --round 2");
    assert_eq!(rig.ok("tail -qn 1 a.txt .env"), "20\nSECRET\n");
    rig.fails("pi-loop undo fix --round 2", "undone already");
}

#[test]
fn work_is_not_lost_for_having_the_name_of_build_output() {
    let rig = Rig::in_git();
    rig.ok("printf 'build/\\n.env\\n' > .gitignore; mkdir -p build/deep dist; echo SECRET | tee build/deep/notes .env > dist/y");
    rig.ok("echo 2 >> .env; sleep 0.05");
    let before = rig.ok(TREE);
    rig.puppet("fix", "");
    let report = rig.round(
        "fix",
        "mv build old; mv .env cfg; echo PORT=1 >> cfg; echo dist/ >> .gitignore",
    );
    assert_eq!(
        each(&report["ignored"], "path"),
        [".env", "build/deep/notes", "cfg", "old/deep/notes"]
    );
    assert_eq!(
        each(&rig.round("fix", "rm dist/y")["ignored"], "path"),
        ["dist/y"]
    );
    assert!(!rig.ok("pi-loop diff fix --all").contains("SECRET"));
    rig.ok("pi-loop stop fix && pi-loop undo fix && pi-loop undo fix");
    assert_eq!(rig.ok(TREE), before);

    rig.puppet("copy", "--worktree --link .env --link build");
    let report = rig.round("copy", "mkdir -p src/build; echo code > src/build/mod.rs");
    assert_eq!(report["uncovered"], json!([]));
    rig.round("copy", "sed -i s/2/3/ .env");
    rig.fails(
        "pi-loop stop copy --purge",
        ".env (ignored by git), src/build/mod.rs",
    );
}
