//! A session's two folders: what outlasts a reboot or a careless worker, and state that is damaged or not ours.

use rustix::process::Signal;
use serde_json::json;

use crate::assert_has;
use crate::rig::*;

/// Kills every process of the rig, and empties what lives in `/tmp`.
fn reboot(rig: &Rig) {
    until("every process to end", || {
        let left = rig.processes();
        left.iter().for_each(|(pid, _)| kill(*pid, Signal::STOP));
        left.iter().for_each(|(pid, _)| kill(*pid, Signal::KILL));
        left.is_empty().then_some(())
    });
    // A process that is dying has lost its environment, by which the rig knows it, before it lets go of its locks.
    rig.eventually(
        "for lock in ~/.local/state/pi-loop/*/*/keeper.lock; do flock -n $lock true || exit; done",
    );
    rig.ok("rm -rf ../state ../tmux-* ../tmp/*");
}

#[test]
fn the_shared_folder_has_the_five_files_and_the_store_has_the_rest() {
    let rig = Rig::in_git();
    rig.puppet("fix", "");
    rig.ok("cd ../state/fix; echo nobody > claude-target; echo words > summary.md; pi-notify fix hello");
    assert_eq!(
        rig.ok("LC_ALL=C ls ../state/fix | xargs"),
        "PING brief.md claude-target ping.log summary.md\n"
    );
    assert_eq!(
        rig.ok("ls ../state/fix/.pi-loop | xargs"),
        "format private-folder\n"
    );
    rig.ok("cd ~/.local/state/pi-loop/*/fix && test -s journal.jsonl -a -s run/settings.json -a -s snapshots/pack");
}

#[test]
fn after_a_reboot_every_command_works() {
    let rig = Rig::in_git();
    rig.puppet("copy", "--worktree");
    rig.round("copy", "echo theirs > new.txt");
    let work = "echo mended >> a.txt; echo 'I mended it.' > $PI_LOOP_ROOT/fix/summary.md; pi-notify mended";
    rig.pi("--check true", [bash(work), say("Done.")]);
    rig.await_status("fix", "state", "idle");
    reboot(&rig);

    assert_has!(
        single_spaced(&rig.ok("pi-loop status")),
        "copy exited",
        "fix exited unread ping passed"
    );
    assert_has!(
        rig.ok("pi-loop log fix"),
        "ping      mended",
        "exited    with no record"
    );
    assert_has!(
        rig.ok("pi-watch fix"),
        "changed: M a.txt +1",
        "--- summary.md ---\nI mended it."
    );
    assert_has!(rig.ok("pi-loop diff fix"), "+mended");
    rig.ok("pi-loop undo fix && git diff --quiet && pi-loop check fix");
    rig.ok("pi-loop apply copy && grep theirs new.txt && pi-loop stop copy --purge");
    rig.ok("test ! -e ../state");

    rig.model
        .script([bash("git stash; pi-notify again"), say("Done.")]);
    let report = rig.ok("pi-loop resume fix More. --wait");
    assert_has!(
        report,
        "round 2",
        "ping: again",
        "violation: blocked git stash"
    );
    assert!(!report.contains("I mended it."), "{report}");
    let told = rig.model.last().texts("user");
    assert_eq!(
        (told[0].as_str(), told.last().unwrap().as_str()),
        ("Fix the bug.", "More.")
    );
    assert_has!(rig.model.last().texts("system").concat(), "Never commit");
    assert_has!(
        rig.read("../state/fix/brief.md"),
        "Fix the bug.",
        "Never commit"
    );
}

#[test]
fn what_takes_the_shared_folders_place_after_a_reboot_is_neither_read_nor_touched() {
    for stranger in [
        "mkdir fix; echo theirs > fix/summary.md",
        "mkdir fix; echo theirs | tee fix/brief.md > fix/summary.md",
        "mkdir ../away; touch ../away/PING; ln -s ../away fix",
    ] {
        let rig = Rig::in_git();
        rig.pi("--wait", [bash("echo mended >> a.txt")]);
        reboot(&rig);
        rig.ok(&format!("mkdir ../state; cd ../state; {stranger}"));
        let before = rig.ok("ls -A ../state/fix/");
        let report = rig.watch(6, "fix");
        assert_eq!(
            (&report["summary"], &report["pings"]),
            (&json!(null), &json!([]))
        );
        rig.fails("pi-loop resume fix", "cannot use");
        if !stranger.contains("brief") {
            rig.fails("pi-notify fix x", "nobody was pinged");
        }
        rig.ok("pi-loop undo fix && pi-loop stop fix --purge");
        assert_eq!(rig.ok("ls -A ../state/fix/"), before);
    }
}

#[test]
fn one_name_under_two_roots_is_two_sessions_and_a_link_to_a_root_is_that_root() {
    let rig = Rig::new();
    let other = "PI_LOOP_ROOT=../other PI_LOOP_TMUX_SOCKET=../other.socket";
    rig.plain("fix", "", "pi-notify first; sleep 600");
    rig.ok(&format!(
        "{other} pi-launch fix ../brief.md --worker sh -- -c 'pi-notify second; sleep 600'"
    ));
    assert_has!(
        rig.ok(&format!("{other} pi-watch fix")),
        "\nping: second\nnote"
    );
    rig.ok(&format!("{other} pi-loop stop fix --purge"));
    assert_has!(
        rig.ok("ln -s state ../link; PI_LOOP_ROOT=../link pi-watch fix"),
        "\nping: first\nnote"
    );
}

#[test]
fn the_store_can_be_named_and_a_command_with_another_says_so() {
    let rig = Rig::new();
    let launch = |name: &str| {
        format!("pi-launch {name} ../brief.md --worker sh -- -c 'pi-loop log {name} > {name}; cat'")
    };
    rig.ok(&format!(
        "XDG_STATE_HOME=~/xdg {}; test -d ~/xdg/pi-loop/*/a",
        launch("a")
    ));
    rig.ok(&format!(
        "XDG_STATE_HOME=relative {}; test -d ~/.local/state/pi-loop/*/b",
        launch("b")
    ));
    rig.write("~/.config/pi-loop/config.toml", "store = '~/mağaza bir'");
    rig.ok(&format!("{}; test -d ~/'mağaza bir'/*/c", launch("c")));
    rig.ok(&format!(
        "PI_LOOP_STORE=../named {}; test -d ../named/*/d",
        launch("d")
    ));
    rig.eventually("grep 'Fix the bug' d");

    rig.ok("pi-notify d hello; PI_LOOP_STORE=../named pi-watch d | grep hello");
    for command in [
        "pi-watch d",
        "pi-loop stop d --purge",
        "pi-launch d ../brief.md --force",
    ] {
        assert_has!(
            rig.fails(command, "another store"),
            "named`",
            "PI_LOOP_STORE"
        );
    }
    assert_eq!(rig.ok("pi-loop status --json | cut -d '\"' -f 4"), "c\n");
    rig.fails(
        &format!("PI_LOOP_STORE=../a:b {}", launch("e")),
        "a `:` in its path",
    );
}

#[test]
fn a_store_inside_the_repo_is_in_no_diff() {
    let mut rig = Rig::in_git();
    rig.env
        .insert("PI_LOOP_STORE".into(), rig.repo.join("store").into());
    rig.puppet("fix", "");
    let report = rig.round("fix", "touch new");
    assert_eq!(
        (each(&report["changes"], "path"), &report["uncovered"]),
        (vec!["new".into()], &json!([]))
    );
}

#[test]
fn a_worker_that_deletes_the_shared_folder_loses_nothing() {
    for delete in [
        "rm -rf $PI_LOOP_ROOT/fix",
        "rm -rf $PI_LOOP_ROOT/fix/*",
        // The folder may be back before `rm` has come to its parent.
        "(rm -rf $PI_LOOP_ROOT || true)",
        "rm -r $PI_LOOP_ROOT/fix/.pi-loop; touch $PI_LOOP_ROOT/fix/.pi-loop",
    ] {
        let rig = Rig::in_git();
        rig.ok("echo mine >> b.txt; mkdir ../state/fix; echo nobody > ../state/fix/claude-target");
        let first = "echo x >> a.txt; echo words > $PI_LOOP_ROOT/fix/summary.md; pi-notify before";
        let second = format!("{delete} && git reset --hard");
        rig.pi(
            "",
            [
                bash(&format!("{first}; {second}")),
                bash("pi-notify after"),
                say("Done."),
            ],
        );
        rig.await_status("fix", "state", "idle");

        assert_eq!(
            rig.ok("cd ../state/fix; cat claude-target summary.md; head -1 brief.md"),
            "nobody\nwords\nFix the bug.\n"
        );
        let report = rig.watch(0, "fix");
        assert_eq!(each(&report["pings"], "message"), ["before", "after"]);
        assert_eq!(each(&report["violations"], "what"), ["git reset --hard"]);
        assert_eq!(
            (each(&report["changes"], "path"), &report["summary"]),
            (vec!["a.txt".into()], &json!("words\n"))
        );
        assert_has!(rig.ok("pi-loop log fix"), "restored");
        rig.assert_quiet("fix");
        rig.ok("grep mine b.txt && pi-loop stop fix --purge && test ! -e ../state/fix");
    }
}

#[test]
fn a_waiting_watcher_and_a_scripts_ping_outlive_the_shared_folder() {
    let rig = Rig::new();
    rig.plain("fix", "", "pi-notify first; sleep 600");
    rig.watch(0, "fix");
    let watcher = rig.watcher("fix", "");
    rig.ok("rm -rf ../state/fix");
    rig.eventually("test -e ../state/fix/brief.md");
    rig.ok("pi-notify.sh fix 'a second ping, which is longer than all that the old log had'");
    assert_has!(
        each(&reports(watcher).1[0]["pings"], "message").concat(),
        " a second ping"
    );
}

#[test]
fn a_file_that_was_deleted_on_purpose_does_not_come_back() {
    let rig = Rig::new();
    rig.plain("fix", "", "sleep 600");
    let copy = rig.private("fix").join("run/shared/claude-target");
    rig.ok("echo nobody > ../state/fix/claude-target");
    rig.eventually(&format!("test -e {copy}"));
    rig.ok("rm ../state/fix/claude-target");
    rig.eventually(&format!("test ! -e {copy}"));
    rig.ok("rm -rf ../state/fix; pi-notify fix x; test ! -e ../state/fix/claude-target");
}

#[test]
fn a_scripts_session_ends_with_its_folder() {
    let rig = Rig::new();
    rig.ok("WORKER='sh -c \"sleep 600\"' launch.sh fix ../brief.md");
    let watcher = rig.watcher("fix", "");
    rig.ok("rm -rf ../state/fix");
    assert_has!(
        String::from_utf8_lossy(&watcher.wait_with_output().unwrap().stderr),
        "was deleted"
    );
    assert_has!(rig.ok("pi-loop status"), "no sessions");

    rig.ok("mkdir ../state/fix; pi-notify fix stale; mv ../state/fix ../old; mkdir ../state/fix; pi-notify fix fresh");
    assert_eq!(each(&rig.watch(0, "fix")["pings"], "message"), ["fresh"]);
}

#[test]
fn a_damaged_session_is_shown_as_such_hides_no_other_and_can_be_purged() {
    for (damage, file) in [
        (": > run/settings.json", "settings.json"),
        ("echo '{\"run\": 1}' > run/settings.json", "settings.json"),
        ("rm run/settings.json", "settings.json"),
        ("echo x > run/fingerprints.json", "fingerprints.json"),
        (": > journal.jsonl", "journal.jsonl"),
        ("rm journal.jsonl; mkdir journal.jsonl", "journal.jsonl"),
    ] {
        let rig = Rig::in_git();
        rig.plain("broken", "", "sleep 601");
        rig.plain("sound", "", "pi-notify fine; sleep 600");
        rig.await_status("sound", "unread", "ping");
        rig.ok(&format!("cd {}; {damage}", rig.private("broken")));
        assert_has!(
            single_spaced(&rig.ok("pi-loop status")),
            format!("broken damaged - - - cannot read `{file}`"),
            "sound working"
        );
        assert_eq!(rig.status("broken")["state"], "damaged");
        assert_eq!(rig.watch(0, "--any")["session"], "sound");
        rig.fails(
            "pi-loop diff broken",
            "`pi-loop stop broken --purge --force` removes it",
        );
        rig.ok("pi-loop stop broken --purge --force; test ! -e ../state/broken");
        assert!(
            !rig.private("broken").exists() && !rig.runs("sleep 601"),
            "{damage}"
        );
    }
}

#[test]
fn a_worker_whose_settings_are_damaged_is_still_heard() {
    let rig = Rig::new();
    rig.puppet("fix", "");
    rig.write(rig.private("fix").join("run/settings.json").as_str(), "");
    assert_has!(
        rig.ok("pi-loop send fix true --wait"),
        "ping: exit 0",
        "failed: reading the settings: `fix` is damaged"
    );
}

#[test]
fn a_whole_record_that_cannot_be_read_is_named() {
    let rig = Rig::new();
    rig.puppet("fix", "");
    let records = [
        r#"{"time":"2027-01-01T00:00:00Z","type":"ping","message":7,"logged":0}"#,
        r#"{"time":"2027-01-01T00:00:00Z","type":"from_elsewhere"}"#,
        r#"{"time":5,"type":"lowered"}"#,
    ];
    rig.ok(&format!(
        "printf '\\n%s\\n' {} >> {}",
        records.map(quote).join(" "),
        rig.journal("fix")
    ));
    let told = [
        "the `ping` record at byte",
        "invalid type: integer `7`",
        "the `from_elsewhere` record",
        "the `lowered` record",
    ];
    assert_has!(rig.ok("pi-loop status"), "failed: keeping a record");
    for printed in [
        rig.ok("pi-loop log fix"),
        rig.ok("pi-loop send fix true --wait"),
    ] {
        told.iter().for_each(|part| assert_has!(printed, part));
    }
    assert_eq!(rig.round("fix", "true")["failures"], json!([]));
}

#[test]
fn a_strangers_folder_is_no_session_and_nothing_is_written() {
    let rig = Rig::new();
    rig.ok("mkdir ../state/notes ../state/only; cd ../state; echo mine | tee only/summary.md notes/summary.md notes/a.txt");
    let listing = "find ../state ~/.local 2>&1; true";
    let before = rig.ok(listing);
    for name in ["notes", "only"] {
        for command in [
            "pi-loop status",
            "pi-loop log",
            "pi-watch",
            "pi-loop stop --purge",
        ] {
            rig.fails(&format!("{command} {name}"), "is no session");
        }
        rig.fails(&format!("pi-notify {name} x"), "nobody was pinged");
        rig.fails(
            &format!("pi-launch {name} ../brief.md"),
            "holds other files",
        );
    }
    assert_has!(rig.ok("pi-loop status"), "no sessions");
    assert_eq!(rig.ok(listing), before);
}

#[test]
fn a_script_that_takes_the_name_after_a_reboot_inherits_nothing() {
    let rig = Rig::new();
    rig.plain(
        "fix",
        "",
        "echo old > ../state/fix/summary.md; pi-notify old; sleep 600",
    );
    rig.await_status("fix", "unread", "ping");
    reboot(&rig);
    rig.ok("WORKER='sh -c \"sleep 600\"' launch.sh fix ../brief.md; pi-notify fix 'a new ping, longer than the old log was'");
    let report = rig.watch(0, "fix");
    assert_eq!(
        each(&report["pings"], "message"),
        ["a new ping, longer than the old log was"]
    );
    assert_eq!(
        (&report["summary"], &report["earlier"]),
        (&json!(null), &json!([]))
    );
    rig.ok("pi-loop stop fix --purge; test -e ../state/fix/brief.md");
}

#[test]
fn a_scripts_worker_can_ping_without_a_store() {
    let rig = Rig::new();
    rig.ok("mkdir ../state/fix; HOME=$PWD/../brief.md pi-notify fix hello");
    assert_eq!(each(&rig.watch(0, "fix")["pings"], "message"), ["hello"]);
}

#[test]
fn a_ping_calls_back_even_if_the_folder_is_emptied_right_after() {
    let rig = Rig::in_git();
    rig.ok("mkdir ../state/fix; echo nobody > ../state/fix/claude-target");
    rig.plain(
        "fix",
        "--check true",
        "pi-notify done; rm -rf ../state/fix/*",
    );
    rig.eventually("pi-loop log fix | grep 'there is no pane `nobody`'");
    assert!(rig.root.join("fix/brief.md").exists());
}

#[test]
fn a_session_that_is_damaged_during_the_wait_fails_no_watcher_of_all() {
    let rig = Rig::new();
    rig.plain("broken", "", "sleep 600");
    rig.plain("sound", "", "sleep 600");
    let watcher = rig.spawn("pi-watch --any --json");
    rig.await_status("sound", "watched", true);
    rig.ok(&format!(
        ": > {}/run/fingerprints.json; pi-loop stop broken; pi-notify sound x",
        rig.private("broken")
    ));
    assert_eq!(reports(watcher).1[0]["session"], "sound");

    rig.write(rig.private("sound").join("run/settings.json").as_str(), "");
    rig.fails("pi-loop stop sound --purge", "may have a worktree");
}
