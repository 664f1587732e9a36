//! tmux's traps, and a worker's death. `tests/run --all` runs them on tmux 3.6 too.

use rustix::process::Signal;
use serde_json::json;

use crate::assert_has;
use crate::rig::*;

/// Runs `test` beside a session of the user's, which must survive it.
fn beside_users_session(test: impl Fn(&mut Rig)) {
    let mut rig = Rig::new();
    rig.ok("tmux new -d -s users -n fix sleep 6000");
    let before = rig.keeper("users");
    test(&mut rig);
    assert_eq!(rig.keeper("users"), before);
}

fn size(rig: &Rig) -> String {
    rig.ok("tmux display -p -t =fix: '#{window_width}x#{window_height}'")
        .trim()
        .to_owned()
}

#[test]
fn a_name_matches_no_longer_name_and_no_window() {
    beside_users_session(|rig| {
        rig.plain("fix-2", "", "sleep 600");
        rig.exits(6, "mkdir ../state/fix; pi-watch fix");
        rig.plain("fix", "", "sleep 600");
        rig.plain("fix", "--force", "sleep 600");
        rig.ok("pi-loop stop fix");
        assert_eq!(rig.ok("tmux ls -F '#S'"), "fix-2\nusers\n");
    });
}

#[test]
fn a_path_is_never_run_or_expanded() {
    beside_users_session(|rig| {
        let odd = "a b '#(touch RAN)#S$(touch RAN);";
        rig.env.insert(
            "PI_LOOP_ROOT".into(),
            rig.top.join("state").join(odd).into(),
        );
        rig.env.insert("LANG".into(), "C".into());
        rig.write(&format!("{odd}/file"), "");
        rig.ok("tmux set -g default-shell /bin/false 2>/dev/null; tmux set -g base-index 1; tmux set -g pane-base-index 1");
        rig.plain(
            "düzelt",
            &quote(odd),
            "pi-notify \"$PWD\"; echo ğüş; read -r line; pi-notify \"$line\"; read",
        );
        assert_eq!(
            each(&rig.watch(0, "düzelt")["pings"], "message"),
            [rig.repo.join(odd).to_string()]
        );
        assert_eq!(each(&rig.round("düzelt", "x;")["pings"], "message"), ["x;"]);
        assert_has!(rig.ok("pi-loop log düzelt --screen"), "ğüş");
        assert_eq!(
            rig.ok("find .. / -maxdepth 2 -name RAN 2>/dev/null; true"),
            ""
        );
    });
}

#[test]
fn a_global_manual_window_size_crashes_nothing_and_is_kept() {
    beside_users_session(|rig| {
        rig.ok("tmux set -g window-size manual");
        rig.plain("fix", "", "sleep 600");
        assert_eq!(
            (size(rig), rig.ok("tmux show -gv window-size")),
            ("220x50".into(), "manual\n".into())
        );
    });
}

#[test]
fn options_that_end_or_keep_sessions_do_not_touch_the_worker() {
    beside_users_session(|rig| {
        rig.ok("tmux set -t users destroy-unattached off \\; set -g destroy-unattached on \\; set -g remain-on-exit on");
        rig.plain("fix", "", "read");
        rig.assert_quiet("fix");
        rig.ok("tmux send-keys -t =fix: Enter");
        rig.watch(6, "fix");
        rig.eventually("! tmux has-session -t =fix");

        rig.write("~/.tmux.conf", "set -g exit-unattached on\n");
        rig.fails(
            "PI_LOOP_TMUX_SOCKET=../other.socket pi-launch other ../brief.md --worker cat",
            "exit-unattached",
        );
    });
}

#[test]
fn a_small_client_sees_all_of_it_and_does_not_shrink_it_for_good() {
    beside_users_session(|rig| {
        let person = "tmux -L person new -d -x 80 -y 24 env -u TMUX tmux attach -t";
        rig.ok(&format!("{person} users"));
        rig.eventually("tmux list-clients | grep .");
        rig.ok("tmux new-window -t users: 'cd ../repo; pi-launch fix ../brief.md --worker sh -- -c cat; touch ../launched'");
        rig.eventually("test -e ../launched");
        assert_eq!(size(rig), "220x50");
        rig.ok(&format!("{person} fix; tmux select-window -t users:fix"));
        until("the window to fit the client", || {
            size(rig).starts_with("80x").then_some(())
        });
        rig.ok("tmux detach-client -s fix");
        until("the window to grow back", || {
            (size(rig) == "220x50").then_some(())
        });
    });
}

#[test]
fn an_instant_death_is_reported_with_status_and_screen_while_the_server_comes_and_goes() {
    beside_users_session(|rig| {
        // A server of its own, which exits with each worker.
        rig.env.insert(
            "PI_LOOP_TMUX_SOCKET".into(),
            rig.top.join("own.socket").into(),
        );
        for code in 0..25 {
            rig.plain("fix", "", &format!("echo last words {code}; exit {code}"));
            let report = rig.watch(6, "fix");
            assert_eq!(
                (&report["exit"], &report["screen"]),
                (
                    &json!({ "code": code }),
                    &json!(format!("last words {code}"))
                )
            );
        }
    });
}

#[test]
fn however_the_worker_ends_its_descendants_end_too() {
    beside_users_session(|rig| {
        let endings = [
            "pi-loop stop fix",
            "tmux kill-session -t =fix",
            "kill -9 $WORKER",
            "kill -9 $KEEPER",
        ];
        for (flag, ending) in ["--sandbox", "--no-sandbox"]
            .into_iter()
            .flat_map(|flag| endings.map(|ending| (flag, ending)))
        {
            rig.plain(
                "fix",
                flag,
                "nohup sleep 601 >/dev/null & (setsid bash -c 'trap \"\" TERM; exec sleep 602' &); wait",
            );
            until("the children", || {
                (rig.runs("sleep 601") && rig.runs("sleep 602")).then_some(())
            });
            rig.ok(&format!(
                "WORKER={} KEEPER={}; {ending}",
                rig.worker("fix"),
                rig.keeper("fix")
            ));
            let report = rig.watch(6, "fix");
            assert!(
                ending.contains("KEEPER") || report["stopped"] == ending.contains("stop"),
                "{ending}"
            );
            if flag == "--sandbox" && ending.contains("KEEPER") {
                // The kernel ends a sandbox with its keeper, and nobody is left to name what was in it.
                until("the sandbox to end", || {
                    (!rig.runs("sleep 601") && !rig.runs("sleep 602")).then_some(())
                });
                continue;
            } else if ending.contains("KEEPER") {
                rig.ok("pi-loop stop fix");
            }
            assert!(!rig.runs("sleep 601") && !rig.runs("sleep 602"), "{ending}");
            assert_has!(
                rig.ok("pi-loop log fix"),
                "ended     sleep 601",
                "ended     sleep 602"
            );
        }
    });
}

#[test]
fn a_worker_that_dies_at_once_leaves_no_orphan_but_shared_daemons_stay() {
    beside_users_session(|rig| {
        rig.write("~/.config/pi-loop/config.toml", "spare = ['*sleep 603*']");
        let spared = "setsid sleep 603 & until pgrep -s $! sleep; do :; done; tmux -L workers new -d sleep 604";
        rig.plain(
            "fix",
            "--no-sandbox",
            &format!("{spared}; setsid sleep 601 & kill -9 $$"),
        );
        assert_eq!(rig.watch(6, "fix")["exit"], json!({ "signal": 9 }));
        rig.ok("pi-loop stop fix; tmux -L workers has-session");
        assert!(!rig.runs("sleep 601") && !rig.runs("setsid") && rig.runs("sleep 603"));
    });
}

#[test]
fn a_killed_keeper_is_noticed() {
    beside_users_session(|rig| {
        rig.plain("fix", "", "sleep 600");
        let watcher = rig.watcher("fix", "");
        kill(rig.keeper("fix"), Signal::KILL);
        let (code, reports) = reports(watcher);
        assert_eq!((code, &reports[0]["exit"]), (6, &json!(null)));
    });
}

#[test]
fn a_pane_id_that_a_new_server_reuses_is_not_ours() {
    beside_users_session(|rig| {
        let other = format!("tmux -S {}", rig.top.join("own.socket"));
        rig.env.insert(
            "PI_LOOP_TMUX_SOCKET".into(),
            rig.top.join("own.socket").into(),
        );
        rig.plain("fix", "", "sleep 600");
        rig.ok(&format!("{other} kill-server"));
        rig.watch(6, "fix");
        rig.eventually(&format!("{other} new -d -s fix sleep 600"));
        rig.ok(&format!("pi-loop stop fix && {other} has-session -t fix"));
        rig.fails("pi-launch fix ../brief.md --worker cat", "did not start it");
    });
}

#[test]
fn a_message_is_typed_as_text_into_that_pane_alone() {
    beside_users_session(|rig| {
        rig.plain("fix", "", "cat > typed");
        rig.ok(
            "tmux split-window -d -t =fix: 'cat > ../repo/beside' \\; set -w -t =fix: synchronize-panes on",
        );
        let mut expected = String::new();
        for text in [
            "Enter",
            "C-c",
            "-l x;",
            "a\tb \\",
            "ğ 🙂 #{pane_id}",
            "bell\x07 \x03\x1b[201~",
        ] {
            rig.ok("tmux copy-mode -t =fix:.0");
            assert_has!(
                rig.ok(&format!("pi-loop send fix -- {}", quote(text))),
                "unconfirmed"
            );
            expected += &(text.replace(['\x07', '\x03', '\x1b'], "") + "\n");
        }
        until("the text", || (rig.read("typed") == expected).then_some(()));
        rig.fails("seq -s ' ' 2000 | pi-loop send fix -", "takes no line over");
        rig.fails(
            "tmux select-pane -d -t =fix:.0; pi-loop send fix lost",
            "takes no input",
        );
        assert_eq!(rig.ok("cat beside; tmux list-buffers"), "");
    });
}

#[test]
fn ctrl_c_goes_to_the_worker_and_not_to_its_keeper() {
    beside_users_session(|rig| {
        rig.plain(
            "fix",
            "",
            "trap 'pi-notify interrupted' INT; echo ready; while :; do sleep 0.1; done",
        );
        rig.await_screen("fix", "ready");
        rig.ok("tmux send-keys -t =fix: C-z C-c");
        let report = rig.watch(0, "fix");
        assert_eq!(
            (each(&report["pings"], "message"), &report["state"]),
            (vec!["interrupted".into()], &json!("working"))
        );
    });
}

#[test]
fn a_terminal_that_goes_while_a_message_is_typed_is_a_death() {
    let rig = Rig::new();
    let tmux = installed("tmux");
    // Deaf to the hang-up, which reaches the keeper's whole process group.
    rig.program(
        "tmux",
        &format!(
            "trap '' HUP; case $* in *load-buffer*) {tmux} kill-server; esac; exec {tmux} \"$@\""
        ),
    );
    rig.plain("fix", "", "sleep 600");
    rig.fails(
        "pi-loop send fix hello",
        "exited before the message was typed",
    );
    assert_eq!(rig.watch(6, "fix")["message"], json!(null));
}
