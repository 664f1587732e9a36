//! A report accounts for every change, and says whose it is.

use serde_json::{Value, json};

use crate::assert_has;
use crate::review::TREE;
use crate::rig::*;

/// Each item of one of a report's lists, as `STATUS PATH` and its author if it has one.
fn listed(report: &Value, list: &str) -> Vec<String> {
    let words = |item: &Value| {
        let words = ["status", "path", "by"]
            .iter()
            .filter_map(|key| item[key].as_str());
        words.collect::<Vec<_>>().join(" ")
    };
    report[list].as_array().unwrap().iter().map(words).collect()
}

#[test]
fn an_edit_right_after_a_wake_is_never_the_workers() {
    let rig = Rig::in_git();
    rig.pi("--wait", []);
    for round in 0..12 {
        let ping = if round % 2 == 0 {
            "; pi-notify done"
        } else {
            ""
        };
        rig.model
            .script([bash(&format!("echo x > theirs{ping}")), say("Done.")]);
        let wait = if round % 3 == 0 {
            "pi-loop send fix Go. && until test -e theirs && pi-loop status fix --json | grep -c '\"state\":\"idle\"'; do :; done"
        } else {
            "pi-loop send fix Go. --wait"
        };
        rig.ok(&format!(
            "{wait} && echo mine > later-{round} && pi-loop undo fix"
        ));
        rig.ok(&format!("test -e later-{round} -a ! -e theirs"));
    }
}

#[test]
fn what_a_person_saves_while_the_model_thinks_is_reported_once_and_kept() {
    let rig = Rig::in_git();
    let gate = Gate::default();
    rig.pi(
        "",
        [
            bash("sed -i s/^2$/two/ a.txt"),
            gate.then(bash("sed -i s/^18$/eighteen/ a.txt")),
            say("Done."),
        ],
    );
    rig.model.request(2);
    rig.ok("echo mine > notes.md; sed -i s/^10$/mine/ a.txt");
    gate.open();
    assert_has!(
        rig.ok("pi-watch fix"),
        "changed: M a.txt +2 -2\nothers: M a.txt (unknown), A notes.md (unknown)\n"
    );
    assert!(!rig.ok("pi-loop diff fix").contains("mine"));
    assert_eq!(
        rig.ok("pi-loop diff fix --others | grep '^+[a-z]'"),
        "+mine\n+mine\n"
    );
    assert_eq!(rig.round("fix", "Only talk.")["others"], json!([]));
    rig.ok("pi-loop undo fix");
    assert_eq!(rig.ok("grep -h '[a-z]' a.txt notes.md"), "mine\nmine\n");
}

#[test]
fn an_edit_or_write_call_answers_only_for_its_own_path() {
    let rig = Rig::in_git();
    // Writing to a FIFO keeps the reply's calls running until someone reads it.
    rig.ok("mkfifo ../slow; ln -s target.txt dangling");
    let write = |path: &str| Reply::Call("write", json!({ "path": path, "content": "theirs\n" }));
    let edit = json!({ "path": "a.txt", "edits": [{ "oldText": "17", "newText": "theirs" }] });
    let calls = vec![
        write("new/deep/file"),
        write("dangling"),
        Reply::Call("edit", edit),
        write("../slow"),
    ];
    rig.pi("", [Reply::Calls(calls), say("Done.")]);
    rig.eventually("test -e new/deep/file -a -e target.txt && grep theirs a.txt");
    rig.ok("echo mine > notes.md; cat ../slow");
    let report = rig.watch(0, "fix");
    assert_eq!(
        listed(&report, "changes"),
        ["M a.txt", "A new/deep/file", "A target.txt"]
    );
    assert_eq!(listed(&report, "others"), ["A notes.md unknown"]);
}

#[test]
fn a_ping_waits_for_a_short_call_and_a_long_one_wakes_again() {
    let rig = Rig::in_git();
    rig.pi("", [bash("pi-notify early; echo x > last"), say("Done.")]);
    assert_eq!(listed(&rig.watch(0, "fix"), "changes"), ["A last"]);
    rig.await_status("fix", "state", "idle");
    rig.assert_quiet("fix");

    let later = |file: &str| format!("until test -e ../go-{file}; do sleep 0.02; done; rm {file}");
    let in_one_call = bash(&format!("pi-notify x; {}", later("a.txt")));
    let in_two_calls = Reply::Calls(vec![bash("pi-notify x"), bash(&later("b.txt"))]);
    for (reply, file) in [(in_one_call, "a.txt"), (in_two_calls, "b.txt")] {
        rig.model.script([reply, say("Was that right?")]);
        let ping = rig.round("fix", "Go on.");
        assert_eq!(
            (&ping["outcome"], &ping["state"]),
            (&json!("ping"), &json!("working"))
        );
        rig.write(&format!("../go-{file}"), "");
        let end = rig.watch(0, "fix");
        assert_eq!(end["message"], "Was that right?");
        assert_eq!(listed(&end, "changes"), [format!("D {file}")]);
    }
}

#[test]
fn a_background_jobs_edit_is_in_the_next_report_of_any_kind() {
    let rig = Rig::in_git();
    let job = "(until test -e ../go; do sleep 0.02; done; echo late >> a.txt) > /dev/null 2>&1 &";
    rig.pi("--wait", [bash(job), say("Done.")]);
    rig.write("../go", "");
    rig.eventually("grep late a.txt");
    assert_eq!(
        listed(&rig.watch(124, "fix --timeout 0.1"), "others"),
        ["M a.txt unknown"]
    );
    assert_has!(rig.ok("pi-loop diff fix --others"), "+late");
    assert_eq!(rig.watch(124, "fix --timeout 0.1")["others"], json!([]));
}

#[test]
fn a_change_that_the_worker_takes_back_after_a_report_is_news() {
    let rig = Rig::in_git();
    let gate = Gate::default();
    rig.pi(
        "--wait",
        [
            bash("touch one two; pi-notify half"),
            gate.then(bash("rm one")),
            say("Done."),
        ],
    );
    gate.open();
    assert_eq!(listed(&rig.watch(0, "fix"), "changes"), ["D one", "A two"]);
}

#[test]
fn ignored_files_are_named_never_printed_and_restored() {
    let rig = Rig::in_git();
    rig.ok("printf '.env\\ndata/\\nkept/\\n*.db\\nnode_modules\\n__pycache__\\ntarget\\n' > .gitignore; echo blank > .env.example");
    rig.ok("mkdir data kept node_modules; for f in .env data/a kept/b live.db node_modules/m; do echo SECRET > $f; done; chmod 600 .env");
    rig.ok("truncate -s 40M big.db moved.db");
    rig.puppet("fix", "");
    let work = "cp .env.example .env; rm -r data big.db; mv kept fixtures; mv moved.db there.db; echo 1 >> live.db; \
        echo x >> node_modules/m; mkdir target __pycache__; touch target/out __pycache__/x.pyc";
    let report = rig.round("fix", work);
    assert_eq!(report["changes"], json!([]));
    assert_eq!(
        listed(&report, "ignored").join("|").replace(" worker", ""),
        "M .env|D big.db|D data/a|D kept/b|M live.db|D moved.db|A fixtures/b|A there.db"
    );
    let shown = rig.ok("pi-loop diff fix 2>&1; pi-loop log fix");
    assert!(
        shown.contains("M .env") && !shown.contains("SECRET"),
        "{shown}"
    );

    let undone = rig.ok("pi-loop stop fix; echo 2 >> live.db; pi-loop undo fix");
    assert_has!(
        undone,
        "ignored: M .env",
        "big.db (over 32 MiB)",
        "live.db (changed again since)"
    );
    assert_eq!(
        rig.ok("cat .env data/a kept/b live.db | xargs; stat -c %a .env; ls -d *.db; test ! -e fixtures"),
        "SECRET SECRET SECRET SECRET 1 2\n600\nlive.db\nmoved.db\n"
    );
}

#[test]
fn the_checks_edits_are_shown_apart_and_undone_with_their_round() {
    let rig = Rig::in_git();
    let before = rig.ok(TREE);
    let formatter = "--check 'sed -i \"s/^ugly$/pretty/; s/^20$/twenty/\" *.txt'";
    let printed = rig.pi(
        &format!("{formatter} --wait"),
        [bash("sed -i s/^5$/ugly/ a.txt"), say("Done.")],
    );
    assert_has!(
        printed,
        "changed: M a.txt +1 -1\nothers: M a.txt (checks), M b.txt (checks)\n"
    );
    assert_has!(
        rig.ok("pi-loop diff fix --others"),
        "-ugly\n+pretty",
        "+twenty"
    );
    rig.ok("pi-loop undo fix");
    assert_eq!(rig.ok(TREE), before);

    rig.ok("pi-loop check fix");
    assert_has!(
        rig.exits(124, "pi-watch fix --timeout 0.1"),
        "M b.txt (checks)"
    );

    rig.puppet(
        "copy",
        &format!("--worktree {}", formatter.replace("20", "19")),
    );
    assert_eq!(
        listed(&rig.round("copy", "true"), "others"),
        ["M a.txt checks", "M b.txt checks"]
    );
}

#[test]
fn the_users_index_is_not_the_workers_to_change() {
    let rig = Rig::in_git().unsandboxed();
    rig.ok("echo .env > .gitignore; echo SECRET > .env; echo x >> b.txt; git diff > ../patch; git config alias.a add");
    let staged = rig.ok("git ls-files --stage");
    let commands = [
        "git add -f .env",
        "git add -A",
        "git add -N .",
        "git a .",
        "git stage .",
        "git rm a.txt",
        "git rm --cached a.txt",
        "git mv a.txt c.txt",
        "git update-index --add .env",
        "git read-tree --empty",
        "git apply --cached ../patch",
    ];
    rig.puppet("fix", "");
    let report = rig.round("fix", &format!("({}) 2> ../said", commands.join("; ")));
    assert_eq!(
        report["violations"].as_array().unwrap().len(),
        commands.len()
    );
    assert_has!(rig.read("../said"), "Use plain `mv` and `rm`");
    let own_index = rig.round("fix", "GIT_INDEX_FILE=$HOME/index git add -A");
    assert_eq!(each(&own_index["pings"], "message"), ["exit 0"]);
    rig.puppet("copy", "--worktree");
    assert_eq!(
        listed(&rig.round("copy", "git mv a.txt c.txt"), "changes"),
        ["R c.txt"]
    );
    assert_eq!(rig.ok("git ls-files --stage"), staged);

    let past_the_guard = rig.round("fix", &format!("{} add -f .env", installed("git")));
    assert_has!(
        past_the_guard["violations"].to_string(),
        "what is staged was changed",
        ".env"
    );
    assert!(!rig.ok("pi-loop diff fix --all").contains("SECRET"));
}

#[test]
fn undo_needs_force_where_two_workers_commands_overlapped() {
    let rig = Rig::in_git();
    rig.pi(
        "",
        [
            bash("touch ours; until test -e ../go; do sleep 0.02; done"),
            say("Done."),
        ],
    );
    rig.eventually("test -e ours");
    rig.puppet("other", "");
    rig.round("other", "touch theirs");
    rig.write("../go", "");
    rig.watch(0, "fix");
    let refusal = rig.fails("pi-loop undo fix", "`other` was working in the same tree");
    assert_has!(refusal, "theirs", "pi-loop undo fix --force");
    rig.ok("test -e theirs && pi-loop undo fix --force && test ! -e ours");
}

#[test]
fn an_edit_looks_only_at_its_file_and_still_gives_each_change_its_author() {
    let rig = Rig::in_git();
    rig.ok("mkdir sub; seq 20 > sub/c.txt; echo secret > .gitignore; git add .; git commit -qm more; echo mine >> b.txt; touch secret");
    let edit = |path: &str, old: &str, new: &str| {
        Reply::Call(
            "edit",
            json!({ "path": path, "edits": [{ "oldText": old, "newText": new }] }),
        )
    };
    let thinking = Gate::default();
    let replies = [
        edit("sub/c.txt", "20", "twenty"),
        edit("b.txt", "mine\n", ""),
        thinking.then(edit("sub/c.txt", "12", "twelve")),
        edit(".gitignore", "secret", "other"),
        edit("a.txt", "19", "x"),
        edit("a.txt", "x", "19"),
        say("Done."),
    ];
    rig.pi("", replies);
    rig.model.request(3);
    rig.ok("sed -i 1s/1/one/ sub/c.txt; echo mine > notes; echo x > other");
    thinking.open();
    let report = rig.watch(0, "fix");
    assert_eq!(
        each(&report["changes"], "path"),
        [".gitignore", "b.txt", "sub/c.txt"]
    );
    assert_eq!(
        (
            each(&report["others"], "path"),
            each(&report["ignored"], "path")
        ),
        (
            vec!["notes".into(), "sub/c.txt".into()],
            vec!["other".into()]
        )
    );
    assert_eq!(
        each(&report["violations"], "what"),
        ["uncommitted work was discarded (undo brings it back): b.txt"]
    );
    assert_eq!(
        rig.ok(&format!("grep -c '\"excerpt\"' {}", rig.journal("fix"))),
        "12\n"
    );
    assert_eq!(
        rig.ok("pi-loop undo fix >&2; git diff --numstat"),
        "1\t0\tb.txt\n1\t1\tsub/c.txt\n"
    );
}
