//! A round's own diff, and taking it back.

use rustix::process::Signal;
use serde_json::json;

use crate::assert_has;
use crate::rig::*;

pub const GIT_FILES: &str = "find .git -type f -print0 | sort -z | xargs -0 cksum";
/// Every file's kind, mode, link target and content.
pub const TREE: &str = "find . -name .git -prune -o ! -type d -printf '%p %y %m %l\\n' -type f -exec cksum {} \\; | sort";

fn changed_lines(rig: &Rig, flags: &str) -> String {
    rig.ok(&format!(
        "pi-loop diff fix {flags} | grep '^[-+][^-+]' | tr '\\n' ' '"
    ))
}

/// Runs `work` as a round: the patch must make its changes again, and undo must bring back each byte.
#[track_caller]
fn round_trip(rig: &Rig, work: &str) -> Vec<String> {
    let (before, git) = (rig.ok(TREE), rig.ok(GIT_FILES));
    rig.puppet("fix", "");
    let report = rig.round("fix", work);
    rig.ok("pi-loop stop fix");
    let after = rig.ok(TREE);
    rig.ok("pi-loop undo fix");
    assert_eq!(rig.ok(TREE), before);
    rig.ok("pi-loop undo fix --redo");
    assert_eq!(rig.ok(TREE), after);
    rig.ok("pi-loop undo fix && pi-loop diff fix | git apply");
    assert_eq!(rig.ok(TREE), after);
    assert_eq!(rig.ok(GIT_FILES), git);
    let changes = report["changes"].as_array().unwrap().iter();
    changes
        .map(|change| {
            format!(
                "{} {}",
                change["status"].as_str().unwrap(),
                change["path"].as_str().unwrap()
            )
        })
        .collect()
}

#[test]
fn three_rounds_of_the_real_pi_in_a_dirty_tree_each_have_their_own_diff() {
    let rig = Rig::in_git();
    rig.ok(
        "sed -i s/^3$/staged/ a.txt; git add a.txt; sed -i s/^7$/unstaged/ a.txt; echo untracked > notes.txt",
    );
    let git = rig.ok(GIT_FILES);
    let works = [
        "sed -i s/^5$/one/ a.txt; echo first > new.txt",
        "sed -i s/^9$/two/ a.txt; echo more >> notes.txt",
        "sed -i s/^1$/three/ b.txt",
    ];
    for (index, work) in works.iter().enumerate() {
        rig.ok(&format!("cp -a . ../before-{index}"));
        rig.model.script([bash(work), say("Done.")]);
        rig.ok(if index == 0 {
            "pi-launch fix ../brief.md"
        } else {
            "pi-loop send fix Next."
        });
        // The supervisor edits before it gets round to watching.
        rig.await_status("fix", "state", "idle");
        rig.ok(&format!(
            "cp -a . ../after-{index}; sed -i s/^1{}$/between/ a.txt; echo mine > mine-{index}",
            1 + 2 * index
        ));
        assert!(!rig.watch(0, "fix")["changes"].to_string().contains("mine"));
    }
    rig.round("fix", "Only talk.");
    for (index, lines) in ["-5 +one +first ", "-9 +two +more ", "-1 +three "]
        .iter()
        .enumerate()
    {
        assert_eq!(
            changed_lines(&rig, &format!("--round {}", index + 1)),
            *lines
        );
        rig.ok(&format!("pi-loop diff fix --round {} | git -C ../before-{index} apply; diff -r ../{{before,after}}-{index}", index + 1));
    }
    assert_eq!(changed_lines(&rig, ""), "-1 +three ");
    assert_eq!(
        changed_lines(&rig, "--all"),
        "-5 +one -9 +two -1 +three +first +more "
    );
    assert_eq!(changed_lines(&rig, "--all -- b.txt"), "-1 +three ");
    assert_has!(rig.ok("pi-loop diff fix --all --stat"), "4 files changed");
    rig.fails("pi-loop diff fix --round 9", "its latest is 4");

    assert_has!(
        rig.ok("pi-loop undo fix --round 1"),
        "changed: M a.txt +1 -1, D new.txt -1",
        "--redo"
    );
    assert_eq!(
        rig.ok("grep -v '^[0-9]' a.txt | xargs; cat notes.txt; head -1 b.txt"),
        "staged unstaged two between between between\nuntracked\nmore\nthree\n"
    );
    assert_eq!(rig.ok(GIT_FILES), git);
    rig.fails("pi-loop undo fix --round 1", "undone already");

    let requests = rig.model.count();
    rig.model.script([hang()]);
    rig.ok("pi-loop send fix Again.");
    let told = rig.model.request(requests + 1).texts("user");
    assert_has!(
        told[told.len() - 2],
        "undid your changes of round 1",
        "a.txt"
    );
    assert_eq!(told[told.len() - 1], "Again.");
    rig.fails("pi-loop undo fix", "is working");
}

#[test]
fn every_kind_of_file_is_diffed_and_undone() {
    let rig = Rig::in_git();
    rig.ok(r"seq 100 200 > moved; echo x > script; printf '\0\1' > blob; ln -s a.txt link; mkdir dir; echo x > dir/in; echo x > flat");
    rig.ok("git add . && git commit -qm more");
    let work = r"rm b.txt; mv moved 'İş planı.txt'; chmod +x script; printf '\0\2' > blob; ln -sfn flat link; rm -r dir flat; \
        echo y > dir; mkdir flat; echo z > flat/in; echo 1 > $'new\nline'; echo 2 > $'latin-\xe9'; echo 3 > ':(glob)*'";
    let changes = round_trip(&rig, &work.replace("\\\n", ""));
    let expected = "A :(glob)*|D b.txt|M blob|A dir|D dir/in|D flat|A flat/in|A latin-\u{fffd}|M link|A new\nline|M script|R İş planı.txt";
    assert_eq!(changes.join("|"), expected);
}

#[test]
fn crlf_files_keep_their_line_ends_under_autocrlf() {
    let rig = Rig::in_git();
    rig.ok("git config core.autocrlf true; git config core.safecrlf true; rm a.txt; git checkout -q a.txt; grep -q $'\\r' a.txt");
    assert_eq!(
        round_trip(&rig, r"sed -i 's/^5\r/five\r/' a.txt"),
        ["M a.txt"]
    );
    assert_eq!(changed_lines(&rig, ""), "-5\r +five\r ");
}

#[test]
fn edits_that_git_would_overlook_are_seen() {
    let rig = Rig::in_git();
    rig.ok(
        "git config core.trustctime false; git config core.splitIndex true; git config diff.noprefix true",
    );
    rig.ok("echo old > same; echo x > hidden; git add .; git update-index --assume-unchanged a.txt --skip-worktree b.txt --split-index");
    // Of the same size, and with the time that the index has for it: as if written in the same instant.
    rig.ok("touch -r same .git/index ../then");
    let work = "echo new > same; touch -r ../then same; echo x >> a.txt; echo x >> b.txt";
    assert_eq!(round_trip(&rig, work), ["M a.txt", "M b.txt", "M same"]);
    // The same again when the index is newer, so that only the file's change time can tell.
    rig.eventually("touch ../now; test $(stat -c %Y ../now) -gt $(stat -c %Z same)");
    rig.ok("git add same; touch .git/index");
    assert_eq!(
        round_trip(&rig, "echo odd > same; touch -r ../then same"),
        ["M same"]
    );
}

#[test]
fn a_repo_with_no_commit_has_diffs() {
    let rig = Rig::new();
    rig.ok("git init -q; seq 5 > mine");
    assert_eq!(
        round_trip(&rig, "echo 6 >> mine; echo x > new"),
        ["M mine", "A new"]
    );
}

#[test]
fn the_repo_may_be_a_subfolder_of_a_linked_worktree_with_the_state_inside() {
    let mut rig = Rig::in_git();
    rig.ok("git worktree add -q ../linked; mkdir ../linked/sub");
    rig.repo = rig.top.join("linked/sub");
    rig.write("../brief.md", "Fix it.");
    rig.env
        .insert("PI_LOOP_ROOT".into(), rig.top.join("linked/state").into());
    rig.puppet("fix", "");
    assert_eq!(
        each(
            &rig.round("fix", "echo in > here; echo out >> ../a.txt")["changes"],
            "path"
        ),
        ["a.txt", "sub/here"]
    );
    assert_eq!(
        [
            changed_lines(&rig, "-- here"),
            changed_lines(&rig, "-- a.txt")
        ],
        ["+in ", "+out "]
    );
    rig.ok(
        "pi-loop stop fix && pi-loop undo fix && cd .. && git diff --quiet && test ! -e sub/here",
    );
}

#[test]
fn a_change_to_gitignore_neither_shows_nor_deletes_the_users_files() {
    let rig = Rig::in_git();
    rig.ok("printf '.env\\nbuild/\\n*.log\\n' > .gitignore; echo SECRET > .env; mkdir build logs; echo x > build/out; echo x > logs/a.log; echo mine > notes");
    let work = "echo notes > .gitignore; touch build/out; echo more >> notes; echo x > logs/readme";
    assert_eq!(
        round_trip(&rig, work),
        ["M .gitignore", "A logs/readme", "M notes"]
    );
    assert!(!rig.ok("pi-loop diff fix").contains("SECRET"));
}

#[test]
fn what_a_diff_cannot_cover_is_named_and_not_copied() {
    let rig = Rig::in_git().unsandboxed();
    rig.ok("git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add \"$PWD/../lib\" lib; git commit -qm lib");
    rig.ok("git init -q nested; echo x > nested/file; truncate -s 2G huge.bin; truncate -s 1G shrinks.bin");
    let git = rig.ok(GIT_FILES);
    rig.puppet("fix", "");
    let report = rig.round(
        "fix",
        "echo x >> lib/a.txt; echo x >> a.txt; rm -rf nested/.git; echo x >> huge.bin; echo small > shrinks.bin",
    );
    assert_eq!(each(&report["changes"], "path"), ["a.txt", "lib/a.txt"]);
    assert_has!(
        report["uncovered"].to_string(),
        "huge.bin (over 32 MiB)",
        "shrinks.bin (over 32 MiB)"
    );
    assert_eq!(
        report["ignored"],
        json!([{ "path": "nested/.git/", "status": "D", "by": "worker", "lost": true }])
    );
    assert_has!(
        rig.ok("pi-loop diff fix 2>&1 >/dev/null"),
        "huge.bin",
        "nested/.git/",
        "shrinks.bin"
    );
    rig.ok("pi-loop stop fix && pi-loop undo fix && test -e nested/file -a -e shrinks.bin -a -e huge.bin");
    assert!(
        rig.ok("du -sck --exclude='*helper*' ../state ~/.local/state | tail -1 | cut -f1")
            .trim()
            .parse::<u32>()
            .unwrap()
            < 1024
    );
    assert_eq!(rig.ok(GIT_FILES), git);
}

#[test]
fn a_conflicting_undo_changes_nothing_and_names_the_files() {
    let rig = Rig::in_git();
    rig.puppet("fix", "");
    rig.round("fix", "sed -i s/^5$/five/ a.txt b.txt; echo new > c.txt");
    rig.ok(
        "pi-loop stop fix; sed -i s/five/FIVE/ a.txt; echo c.txt > .gitignore; echo mine >> c.txt",
    );
    let before = rig.ok(TREE);
    rig.fails(
        "pi-loop undo fix",
        "conflict with other edits: a.txt, c.txt",
    );
    assert_eq!(rig.ok(TREE), before);
}

#[test]
fn an_undo_keeps_a_private_file_private_and_spares_ignored_files_in_its_way() {
    let rig = Rig::in_git();
    rig.ok("chmod 600 a.txt; echo '*.log' > .gitignore");
    rig.puppet("fix", "");
    rig.round(
        "fix",
        "echo x >> a.txt; rm b.txt; mkdir b.txt; echo x > b.txt/new",
    );
    rig.fails(
        "pi-loop stop fix; echo mine > b.txt/my.log; pi-loop undo fix",
        "b.txt",
    );
    assert_eq!(
        rig.ok("mv b.txt/my.log . && pi-loop undo fix >/dev/null && stat -c %a a.txt"),
        "600\n"
    );
}

#[test]
fn an_undo_that_is_killed_loses_nothing_and_can_be_run_again() {
    let rig = Rig::in_git();
    rig.ok("mkdir d; for n in $(seq 1500); do seq $n $((n + 30)) > d/$n; done");
    let sums = "cksum d/* | sort";
    let before = rig.ok(sums);
    rig.puppet("fix", "");
    rig.round("fix", "sed -i 2s/.*/changed/ d/*; mv d/1 d/renamed");
    let after = rig.ok(&format!("pi-loop stop fix >/dev/null; {sums}"));
    // Killed as soon as the first file is back.
    let mut undo = rig.spawn("pi-loop undo fix");
    while !rig.path("d/1").exists() {
        assert!(undo.try_wait().unwrap().is_none() || rig.path("d/1").exists());
    }
    kill(undo.id(), Signal::KILL);
    undo.wait().unwrap();
    let between = rig.ok(sums);
    assert!(
        between.lines().count() >= 1500
            && between
                .lines()
                .all(|line| before.contains(line) || after.contains(line))
    );
    // It refuses if the kill came too late.
    rig.run("pi-loop undo fix");
    assert_eq!(rig.ok(sums), before);
    rig.ok("test ! -e .pi-loop-staging");
}

#[test]
fn a_round_whose_keeper_was_killed_still_has_its_diff() {
    let rig = Rig::in_git();
    rig.plain("fix", "", "echo late >> a.txt; sleep 600");
    rig.eventually("pi-loop diff fix | grep +late");
    kill(rig.keeper("fix"), Signal::KILL);
    assert_eq!(
        rig.watch(6, "fix")["changes"],
        json!([{ "path": "a.txt", "status": "M", "from": null, "added": 1, "removed": 0 }])
    );
}

#[test]
fn outside_git_there_is_no_diff_and_it_says_so() {
    let rig = Rig::new();
    rig.puppet("fix", "");
    assert_eq!(rig.round("fix", "touch x")["changes"], json!(null));
    rig.fails("pi-loop diff fix", "not tracked by git");
    rig.fails("pi-loop undo fix", "not tracked by git");
}

#[test]
fn on_a_terminal_diff_uses_gits_colour_and_pager() {
    let rig = Rig::in_git();
    rig.puppet("fix", "");
    rig.round("fix", r"printf 'evil\033]0;title\a\n' >> a.txt");
    let paged = |setting: &str| {
        rig.ok(&format!(
            "rm -f ../paged; git config core.pager 'cat > ../paging; mv ../paging ../paged'; {setting}"
        ));
        rig.ok("tmux new -d 'pi-loop diff fix'");
        rig.eventually("test -e ../paged");
        rig.read("../paged")
    };
    assert_has!(
        paged("git config color.diff.new blue"),
        "\x1b[34m+",
        "evil^[]0;title"
    );
    assert!(!paged("git config color.ui never").contains('\x1b'));
    assert_has!(rig.ok("pi-loop diff fix"), "+evil\x1b]0;title\x07");
}

#[test]
fn a_supervisor_that_acts_during_the_closing_words_is_between_rounds() {
    let rig = Rig::in_git();
    let (first, second) = (Gate::default(), Gate::default());
    let round = |name: &str, gate: &Gate| {
        [
            bash(&format!("echo x > {name}; pi-notify {name}")),
            gate.then(say("Done.")),
        ]
    };
    rig.pi(
        "--wait",
        [round("one", &first), round("two", &second)].concat(),
    );
    rig.eventually("pi-loop log fix | grep 'changed   A one'");
    rig.ok("echo mine > mine; git add one; git commit -qm accepted; pi-loop send fix Next.");
    first.open();
    let report = rig.watch(0, "fix");
    assert_eq!(
        (&report["round"], each(&report["changes"], "path")),
        (&json!(2), vec!["two".to_owned()])
    );
    assert_eq!(
        (&report["violations"], &report["earlier"]),
        (&json!([]), &json!([]))
    );

    let undo = rig.spawn("pi-loop undo fix");
    second.open();
    assert_has!(
        String::from_utf8(undo.wait_with_output().unwrap().stdout).unwrap(),
        "changed: D two -1\n"
    );
}

#[test]
fn work_after_a_ping_is_in_the_same_round_and_the_supervisors_edit_is_not() {
    let rig = Rig::in_git();
    let gate = Gate::default();
    rig.pi(
        "--wait",
        [
            bash("echo x > one; pi-notify half"),
            gate.then(bash("echo x > two")),
            say("Done."),
        ],
    );
    rig.eventually("pi-loop log fix | grep 'changed   A one'");
    rig.ok("echo mine > mine; pi-loop send fix Steer.");
    gate.open();
    let report = rig.watch(0, "fix");
    assert_eq!(
        (&report["round"], each(&report["changes"], "path")),
        (&json!(1), vec!["one".into(), "two".into()])
    );
}

#[test]
fn undo_keeps_what_gits_conversions_drop() {
    let rig = Rig::in_git();
    rig.ok("git config filter.strip.clean 'grep -v ^output'; printf '*.nb filter=strip\\n*.dos text=auto\\n' > .gitattributes");
    rig.ok(
        r"(echo output 1; seq 9) > n.nb; seq 9 | sed 's/$/\r/' > d.dos; git add . 2>&1; git commit -qm more",
    );
    let before = rig.ok(TREE);
    rig.puppet("fix", "");
    rig.round("fix", r"echo cell >> n.nb; printf 'line\r\n' >> d.dos");
    rig.round("fix", "echo cell > new.nb");
    rig.fails(
        "pi-loop stop fix; echo output 2 >> new.nb; pi-loop undo fix",
        "new.nb",
    );
    rig.ok("rm new.nb; pi-loop undo fix --round 2");
    assert_eq!(rig.ok(TREE), before);
}

#[test]
fn a_folder_that_git_ignores_has_no_diff() {
    let rig = Rig::in_git();
    rig.ok("echo scratch > .gitignore; mkdir scratch");
    rig.fails(
        "pi-launch fix ../brief.md scratch --worktree",
        "not tracked",
    );
    rig.puppet("inside", "scratch");
    assert_eq!(rig.round("inside", "touch new")["changes"], json!(null));
}
