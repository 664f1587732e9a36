//! A broken machine, broken state, and input at and past the limits.

use serde_json::json;

use crate::assert_has;
use crate::rig::*;

fn puppet() -> Rig {
    let rig = Rig::in_git();
    rig.puppet("fix", "");
    rig
}

/// Runs `script` as root of namespaces of its own, where it may mount and lower limits.
fn in_namespace(rig: &Rig, script: &str) -> String {
    rig.write("../script", script);
    rig.ok("unshare --map-root-user --mount bash -e ../script 2>&1")
}

#[test]
fn a_torn_last_record_is_passed_over() {
    let rig = puppet();
    rig.ok(&format!(
        r#"printf '\n{{"time":"2027-01-01T00:00:00Z","type":"ping","mess' >> {}"#,
        rig.journal("fix")
    ));
    rig.write(
        rig.private("fix")
            .join("run/state-checkpoint.json")
            .as_str(),
        "{",
    );
    assert_eq!(rig.status("fix")["unread"], json!(null));
    assert_eq!(
        each(&rig.round("fix", "true")["pings"], "message"),
        ["exit 0"]
    );
}

#[test]
fn state_from_a_newer_format_is_refused_and_left_alone() {
    for is_in_store in [true, false] {
        let rig = puppet();
        let folder = if is_in_store {
            rig.private("fix")
        } else {
            rig.root.join("fix/.pi-loop")
        };
        rig.ok(&format!("pi-loop stop fix; ln -sfn 3 {folder}/format"));
        let listing = "find ../state ~/.local/state -type f ! -path '*helper*' -exec cksum {} +";
        let before = rig.ok(listing);
        for command in [
            "pi-watch fix",
            "pi-watch --any",
            "pi-notify fix x",
            "pi-launch fix ../brief.md --force",
            "pi-loop stop fix --purge",
            "pi-loop log fix",
            "pi-loop status fix",
        ] {
            rig.fails(command, "upgrade pi-loop");
        }
        let status = rig.ok("pi-loop status 2>&1");
        assert_has!(status, "fix: ", "format 3", "upgrade pi-loop");
        assert!(!status.contains("no sessions"));
        assert_eq!(rig.ok(listing), before);
    }
}

#[test]
fn a_full_disk_refuses_clearly_and_loses_nothing() {
    let rig = Rig::new();
    let script = r#"
        mount -t tmpfs -o size=1m none ../state
        export PI_LOOP_STORE=$PWD/../state/.store
        pi-launch fix ../brief.md --worker sh -- -c 'cat > typed' > /dev/null
        pi-notify fix before
        cat /dev/zero > ../state/filler 2>/dev/null || true
        big=$(seq -s ' ' 5000)
        pi-notify fix "$big" || echo "notify: $?"
        seq 5000 | pi-loop send fix - || echo "send: $?"
        pi-launch other ../brief.md --worker cat || echo "launch: $?"
        pi-watch fix
        rm ../state/filler
        pi-notify fix after
        pi-watch fix | grep -v before
        pi-loop send fix whole
        until test -s typed; do sleep 0.02; done
        cat /dev/zero > ../state/filler 2>/dev/null || true
        pi-loop stop fix --purge
    "#;
    let printed = in_namespace(&rig, script);
    assert_has!(
        printed,
        "cannot append to ping log",
        "notify: 1",
        "send: 1",
        "launch: 1",
        "ping: before\n",
        "ping: after\n",
        "fix purged"
    );
    assert!(
        !printed.contains("ping: 2027") && !printed.contains(" 2 3 "),
        "{printed}"
    );
    assert_eq!(rig.read("typed"), "whole\n");
}

#[test]
fn the_real_pi_works_with_no_inotify_and_a_noexec_root_behind_a_symlink() {
    let rig = Rig::in_git();
    rig.model.script([
        bash("git commit --allow-empty -m x; echo x >> a.txt; pi-notify done"),
        say("Done."),
    ]);
    let script = r#"
        echo 0 > /proc/sys/user/max_inotify_instances
        mount -t tmpfs -o noexec none ../state
        ln -s state ../link; export PI_LOOP_ROOT=$PWD/../link PI_LOOP_STORE=$PWD/../link/.store
        pi-launch fix ../brief.md --check true --wait
        pi-loop send fix More. --wait
        ls -l /proc/$(tmux display -p -t fix: '#{pane_pid}')/fd | grep -c inotify || true
        pi-loop stop fix
    "#;
    assert_has!(
        in_namespace(&rig, script),
        "ping: done\nchanged: M a.txt +1\nviolation: blocked git commit",
        "fix idle · round 2",
        "\n0\n"
    );
}

#[test]
fn a_clock_that_jumps_and_a_suspend_are_no_stall() {
    let rig = Rig::new();
    rig.pi("", [hang()]);
    rig.model.request(1);
    // A suspend moves the boot-time clock and the date, and not the monotonic clock.
    let journal = rig.journal("fix");
    rig.ok(&format!(
        "sed 's/\"time\":\"20../\"time\":\"2001/' {journal} > ../old; cat ../old 1<> {journal}"
    ));
    rig.ok("find ../state ~/.local/state -type f -exec touch -d 2001-01-01 {} +");
    let watch = |clock: &str| {
        format!("unshare --map-root-user --time --fork --{clock} 36000 pi-watch fix --timeout 0.5")
    };
    rig.exits(124, &watch("boottime"));
    rig.exits(4, &watch("monotonic"));
}

#[test]
fn a_summary_may_be_anything() {
    let rig = puppet();
    let summary = |make: &str| {
        let line = format!("cd ../state/fix; rm -rf summary.md; {make}");
        rig.ok(&format!("({line}); pi-notify fix x"));
        json_lines(&rig.ok("ulimit -d 200000; pi-watch fix --json")).remove(0)
    };
    for make in [
        "mkfifo summary.md",
        "ln -s ~/.myserver/deepseek.env summary.md",
        "mkdir summary.md",
    ] {
        let report = summary(make);
        assert_eq!(report["summary"], json!(null));
        assert_has!(
            report["notes"],
            "summary.md is not shown: it is not a regular file"
        );
    }
    assert_eq!(
        summary(r"printf '\xef\xbb\xbfa\xffb' > summary.md")["summary"],
        "a\u{fffd}b"
    );
    let report = summary("yes | head -c 5M > summary.md; truncate -s 1G summary.md");
    assert_eq!(report["summary"].as_str().unwrap().len(), 4 << 20);
    assert_has!(report["notes"], "cut at 4 MiB");
}

#[test]
fn input_at_each_limit_arrives_whole_and_past_it_is_refused_under_a_memory_cap() {
    let rig = Rig::new();
    rig.pi_model(json!({ "id": "scripted", "contextWindow": 100_000_000 }));
    let text = |bytes: usize| {
        format!(
            "ulimit -Sd 100000; head -c {bytes} < <(yes 'A line of a long brief, as long as such lines are.')"
        )
    };
    rig.program(
        "pi",
        &format!(
            "ulimit -Sd unlimited; exec {} \"$@\"",
            tool("npm/node_modules/.bin/pi")
        ),
    );
    rig.ok(&format!("{} | pi-launch fix - --wait", text(4 << 20)));
    rig.ok(&format!("{} | pi-loop send fix - --wait", text(4 << 20)));
    assert_eq!(
        rig.model
            .last()
            .texts("user")
            .iter()
            .map(String::len)
            .collect::<Vec<_>>(),
        [4 << 20; 2]
    );
    rig.ok(&format!("pi-notify fix \"$({})\"", text(64 << 10)));
    assert_eq!(
        each(&rig.watch(0, "fix")["pings"], "message")[0].len(),
        64 << 10
    );

    rig.fails(
        &format!("pi-notify fix \"$({})x\"", text(64 << 10)),
        "64 KiB",
    );
    rig.fails("ulimit -d 100000; pi-loop send fix - < <(yes)", "4 MiB");
    rig.fails("ulimit -d 100000; pi-launch other /dev/zero", "4 MiB");
    rig.fails("pi-loop send fix ' '", "is empty");
    rig.fails(r"printf 'a\xff' | pi-loop send fix -", "not UTF-8");
    rig.assert_quiet("fix");
}

#[test]
fn a_launcher_that_is_killed_leaves_no_environment_and_no_hang() {
    let rig = Rig::new();
    let tmux = installed("tmux");
    rig.program(
        "tmux",
        &format!(
            "{tmux} \"$@\"; code=$?; case $* in *new-session*) kill -9 $PPID; esac; exit $code"
        ),
    );
    rig.run("CANARY=canary-value pi-launch fix ../brief.md --worker cat")
        .failure();
    rig.link("tmux", &tmux);
    rig.watch(6, "fix");
    rig.eventually("! tmux has-session -t fix");
    assert_eq!(
        rig.ok("find ../state ~/.local/state -type f -exec grep -l canary-value {} +; true"),
        ""
    );
    rig.puppet("fix", "");
}

#[test]
fn state_that_a_cleaner_has_thinned_out_can_be_launched_over_and_purged() {
    let rig = puppet();
    rig.ok("pi-loop stop fix; find ../state ~/.local/state -type f -delete");
    rig.puppet("fix", "");
    rig.ok(&format!("rm {}/keeper.lock", rig.private("fix")));
    assert_eq!(rig.status("fix")["state"], "working");
    rig.ok("pi-loop stop fix; find ~/.local/state -name '*.lock' -delete; pi-loop stop fix --purge; test ! -e ../state/fix");
}

#[test]
fn a_ping_survives_a_deleted_log_and_a_broken_config() {
    let rig = puppet();
    rig.write("~/.config/pi-loop/config.toml", "typo = 1");
    rig.ok("pi-notify fix one; rm ~/.config/pi-loop/config.toml");
    for message in ["two", "three, which is longer"] {
        rig.watch(0, "fix");
        rig.ok(&format!(
            "rm ../state/fix/ping.log; pi-notify fix '{message}'"
        ));
        assert_has!(
            rig.ok("pi-loop log fix | grep ' ping  ' | tail -n 1"),
            format!("ping      {message}\n")
        );
    }
}

#[test]
fn stop_leaves_alone_what_merely_has_the_name() {
    let rig = Rig::new();
    rig.fails(
        "mkdir ../state/work; tmux new -d -s work; pi-loop stop work",
        "was not started by pi-loop",
    );
    rig.ok("tmux has-session -t work; mkdir ../state/notes; cd ../state/notes; touch brief.md summary.md");
    assert_eq!(
        rig.ok("pi-loop stop notes --purge > /dev/null; ls -A ../state/notes"),
        "brief.md\nsummary.md\n"
    );
}
