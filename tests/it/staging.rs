//! `stage` puts the worker's changes into the index, and nobody else's.

use crate::assert_has;
use crate::landing::{changed_lines, pi_round};
use crate::rig::*;

#[test]
fn diff_all_and_stage_have_only_what_is_left_of_the_workers_changes() {
    let rig = Rig::in_git();
    rig.ok("sed -i s/^1$/mine/ a.txt");
    rig.pi("--wait", [bash("sed -i 's/^7$/seven/; s/^12$/twelve/; /^17$/d' a.txt; echo new > new; echo gone > gone"), say("Done.")]);
    pi_round(&rig, "sed -i s/^seven$/undone/ a.txt; rm b.txt");
    rig.ok("pi-loop undo fix; sed -i s/^twelve$/12/ a.txt; rm gone");
    pi_round(&rig, "chmod +x b.txt; printf '\\0' > binary");
    let expected = "-7 +seven -17 +new";
    assert_eq!(changed_lines(&rig, "pi-loop diff fix --all"), expected);
    assert_eq!(
        rig.ok("pi-loop diff fix --all 2>&1 >../patch; git apply --cached --check ../patch"),
        ""
    );

    assert_has!(
        rig.ok("mkdir sub; cd sub; pi-loop stage fix -- ../new"),
        "changed: A new +1\n"
    );
    rig.fails(
        "pi-loop stage fix -- typo",
        "no change of the worker's at `typo`",
    );
    rig.ok("pi-loop stage fix");
    assert_eq!(
        (
            changed_lines(&rig, "git diff --cached"),
            changed_lines(&rig, "git diff")
        ),
        (expected.into(), "-1 +mine".into())
    );
    assert_eq!(
        rig.ok("git status --short"),
        "MM a.txt\nM  b.txt\nA  binary\nA  new\n"
    );

    // A later round may change the very lines that are committed or staged by then.
    for (before, word, commit) in [
        ("seven", "sieben", "git commit -qm one"),
        ("sieben", "sept", "true"),
    ] {
        rig.ok(commit);
        pi_round(&rig, &format!("sed -i s/^{before}$/{word}/ a.txt"));
        rig.ok("pi-loop stage fix");
        assert_eq!(
            changed_lines(&rig, "git diff --cached"),
            format!("-seven +{word}")
        );
    }
    assert_has!(rig.ok("pi-loop stage fix"), "nothing more to stage");
    assert_eq!(changed_lines(&rig, "git diff"), "-1 +mine");
}

#[test]
fn a_hunk_that_rests_on_the_users_work_stages_nothing() {
    let rig = Rig::in_git();
    rig.ok("sed -i s/^5$/mine/ a.txt; echo mine > notes");
    rig.puppet("fix", "");
    rig.round(
        "fix",
        "sed -i s/mine/ours/ a.txt; echo more | tee -a notes >> b.txt",
    );
    rig.fails(
        "pi-loop stage fix",
        "rest on uncommitted work of yours: a.txt, notes",
    );
    assert_eq!(rig.ok("git diff --cached"), "");
    rig.ok("git add a.txt notes; pi-loop stage fix");
    assert_eq!(rig.ok("git diff"), "");
}

#[test]
fn stage_goes_through_gits_filters_and_line_ends_and_leaves_what_is_ignored() {
    let rig = Rig::in_git();
    rig.link("git-crypt", &tool("bin/git-crypt"));
    rig.ok("git-crypt init; printf 'secret filter=git-crypt diff=git-crypt\\n*.bat text=auto\\n' > .gitattributes; echo .env > .gitignore");
    rig.ok("seq 20 > secret; seq 20 | sed 's/$/\\r/' > 'ü b.bat'; git add . 2>&1; git commit -qm more; sed -i '1s/1/mine/' secret *.bat");
    rig.puppet("fix", "--check 'sed -i s/ten/TEN/ secret; touch lock'");
    rig.round("fix", "sed -i s/^10/ten/ secret *.bat; echo x > .env");
    assert_has!(rig.ok("pi-loop stage fix"), ".env (ignored by git)");
    assert_eq!(
        changed_lines(&rig, "git diff --cached"),
        "-10 +TEN -10 +ten"
    );
    rig.ok("! git show :secret | grep -a TEN && ! git show ':ü b.bat' | grep $'\\r'");

    rig.ok("git config filter.own.clean 'sh ./clean.sh'");
    rig.round("fix", "echo cat > clean.sh");
    rig.fails("pi-loop stage fix", "would run `clean.sh` as a filter");
}

#[test]
fn what_was_staged_and_then_taken_back_leaves_the_index() {
    for (flags, apply) in [("", "true"), ("--worktree", "pi-loop apply fix")] {
        for mine in ["true", "sed -i s/^1$/mine/ a.txt"] {
            let rig = Rig::in_git();
            rig.ok(mine);
            rig.pi(
                &format!("--wait {flags}"),
                [
                    bash("sed -i s/^10$/good/ a.txt; echo kept > kept"),
                    say("Done."),
                ],
            );
            pi_round(
                &rig,
                "sed -i 's/^20$/bad/; s/good/worse/' a.txt; echo bad > new; rm b.txt",
            );
            let stage = || rig.ok(&format!("{apply} >&2 && pi-loop stage fix"));
            stage();
            rig.ok("pi-loop undo fix");
            assert_has!(stage(), "M a.txt +2 -2, A b.txt +20, D new -1\n");
            assert_eq!(changed_lines(&rig, "git diff --cached"), "-10 +good +kept");

            rig.ok("git commit -qm first");
            pi_round(&rig, "sed -i s/good/10/ a.txt; rm kept");
            stage();
            assert_eq!(changed_lines(&rig, "git diff --cached"), "-good +10 -kept");
            assert_eq!(
                changed_lines(&rig, "git diff"),
                if mine == "true" { "" } else { "-1 +mine" }
            );
        }
    }
}

#[test]
fn what_stage_leaves_of_the_workers_it_names() {
    let rig = Rig::in_git();
    rig.ok("echo 'mine  too' > mine; seq 40 60 > notes");
    rig.puppet("fix", "--worktree --check 'sed -i s/too/TOO/ mine'");
    rig.round(
        "fix",
        "sed -i s/^10$/ten/ a.txt b.txt; seq 5 > new; mv notes moved",
    );
    rig.ok("pi-loop apply fix; sed -i s/ten/zehn/ a.txt; mv b.txt c.txt; echo user >> new");
    rig.fails("pi-loop stage fix", "uncommitted work of yours: moved;");
    let staged = rig.ok("git add moved; pi-loop stage fix");
    assert_has!(
        staged,
        "A new +5",
        "mine (not the worker's change)",
        "a.txt (your edits touch",
        "b.txt (your edits touch"
    );
    assert_eq!(
        rig.ok("git diff --cached --numstat"),
        "21\t0\tmoved\n5\t0\tnew\n"
    );
}

#[test]
fn an_edit_beside_a_conflict_is_no_merge_by_hand() {
    let rig = Rig::in_git();
    rig.puppet("fix", "--worktree");
    rig.round("fix", "sed -i 's/^10$/workers/; s/^20$/clean/' a.txt");
    for line in [10, 11, 9] {
        rig.fails(
            &format!(
                "sed -i s/^{line}$/users-{line}/ a.txt; git commit -qam mine; pi-loop apply fix"
            ),
            "conflict",
        );
    }
    rig.ok("sed -i '/users-10/a workers' a.txt; pi-loop apply fix");
    assert_has!(rig.ok("pi-loop stage fix"), "a.txt (your edits touch");
}

#[test]
fn a_deleted_file_is_named_from_the_current_folder() {
    let rig = Rig::in_git();
    rig.ok("mkdir sub; cp a.txt sub");
    rig.puppet("fix", "");
    rig.round("fix", "echo more >> a.txt; rm sub/a.txt");
    assert_has!(
        rig.ok("pi-loop stop fix; cd sub; pi-loop undo fix -- a.txt"),
        "changed: A sub/a.txt +20\n"
    );
}

#[test]
fn what_is_saved_during_the_checks_away_from_the_workers_lines_is_not_staged() {
    let rig = Rig::in_git();
    let check = "touch $TMPDIR/began; until test -e $TMPDIR/saved; do sleep 0.02; done";
    rig.pi(
        &format!("--check {}", quote(check)),
        [bash("sed -i s/^3$/three/ a.txt")],
    );
    rig.eventually("test -e $TMPDIR/began");
    rig.ok("sed -i s/^15$/mine/ a.txt; touch $TMPDIR/saved; pi-watch fix");
    for (action, left) in [
        ("true", "-3 +three"),
        ("pi-loop undo fix", ""),
        ("pi-loop undo fix --redo", "-3 +three"),
    ] {
        rig.ok(action);
        assert_eq!(
            changed_lines(&rig, "pi-loop diff fix --all"),
            left,
            "{action}"
        );
    }
    assert_has!(
        rig.ok("pi-loop stage fix"),
        "a.txt (other lines changed during a check"
    );
    assert_eq!(changed_lines(&rig, "git diff --cached"), "-3 +three");
    assert_eq!(changed_lines(&rig, "git diff"), "-15 +mine");
}

#[test]
fn a_line_that_a_check_moves_stays_the_workers() {
    let rig = Rig::in_git();
    rig.pi(
        "--check 'sort -n -o a.txt a.txt' --wait",
        [bash("echo 0 >> a.txt")],
    );
    rig.ok("pi-loop stage fix && git diff --quiet");
    assert_eq!(changed_lines(&rig, "pi-loop diff fix --all"), "+0");
}

#[test]
fn a_protected_file_is_put_back_even_if_a_check_had_formatted_it() {
    let rig = Rig::in_git();
    let replies = [
        bash("sed -i s/^3$/three/ a.txt"),
        say("Done."),
        bash("git show HEAD:a.txt > a.txt"),
    ];
    let flags = "--protect a.txt --check 'sed -i s/^15$/formatted/ a.txt' --fix 1 --wait";
    assert_has!(
        rig.pi(flags, replies),
        "check: passed (protect a.txt) after 1 fix"
    );
}
