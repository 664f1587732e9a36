//! Nothing is lost and nothing fires twice, also with shell scripts in the other places.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::json;

use crate::assert_has;
use crate::rig::*;

fn sleeping() -> Rig {
    let rig = Rig::new();
    rig.plain("fix", "", "sleep 600");
    rig
}

#[test]
fn ping_before_watch_is_delivered_once() {
    let rig = sleeping();
    rig.ok("pi-notify fix -- '-n two\nlines\t\\ \"ğ\"' && test -e ../state/fix/PING");
    assert_eq!(
        each(&rig.watch(0, "fix")["pings"], "message"),
        ["-n two\nlines\t\\ \"ğ\""]
    );
    assert_eq!(
        rig.ok("test ! -e ../state/fix/PING && wc -l < ../state/fix/ping.log"),
        "1\n"
    );
    rig.assert_quiet("fix");
}

#[test]
fn a_hundred_pings_at_once_are_each_reported_once() {
    let rig = Rig::in_git();
    rig.plain(
        "fix",
        "",
        "for n in $(seq 100); do pi-notify $n & done; sleep 600",
    );
    let mut seen = Vec::new();
    while seen.len() < 100 {
        seen.extend(each(&rig.watch(0, "fix")["pings"], "message"));
    }
    assert_eq!(seen.len(), 100);
    assert_eq!(
        seen.into_iter().collect::<BTreeSet<_>>(),
        (1..=100).map(|n| n.to_string()).collect()
    );
    rig.assert_quiet("fix");
}

#[test]
fn watchers_that_are_waiting_all_wake() {
    let rig = sleeping();
    let (quick, slow) = (rig.watcher("fix", ""), rig.watcher("fix", ""));
    // Until it sleeps it may hold the state lock.
    rig.eventually(&format!(
        "grep -c 'S (sleeping)' /proc/{}/status",
        slow.id()
    ));
    kill(slow.id(), Signal::STOP);
    rig.ok("echo words > ../state/fix/summary.md; pi-notify fix hello");
    let first = reports(quick);
    kill(slow.id(), Signal::CONT);
    for (code, reports) in [first, reports(slow)] {
        assert_eq!(
            (code, each(&reports[0]["pings"], "message")),
            (0, vec!["hello".to_owned()])
        );
        assert_eq!(reports[0]["summary"], "words\n");
    }
    rig.assert_quiet("fix");
}

#[test]
fn a_watcher_that_could_not_print_leaves_the_ping_unread() {
    let rig = sleeping();
    rig.ok("seq 100000 > ../state/fix/summary.md; pi-notify fix hello");
    // Nobody reads its pipe, so it blocks in the middle of printing.
    let mut blocked = rig.spawn("pi-watch fix --json");
    std::io::Read::read_exact(blocked.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    blocked.kill().unwrap();
    blocked.wait().unwrap();
    rig.run("pi-watch fix --json | head -c 1 > /dev/null")
        .code(141)
        .stderr("");
    rig.fails("pi-watch fix > /dev/full", "cannot write the output");
    assert_eq!(each(&rig.watch(0, "fix")["pings"], "message"), ["hello"]);
}

#[test]
fn a_summary_is_shown_only_when_written_since_the_last_report() {
    let rig = Rig::new();
    rig.puppet("fix", "");
    assert_eq!(
        rig.round("fix", "echo one > ../state/fix/summary.md")["summary"],
        "one\n"
    );
    assert_eq!(rig.round("fix", "true")["summary"], json!(null));
    rig.ok("pi-loop send fix 'echo two > ../state/fix/summary.md'");
    rig.await_status("fix", "unread", "ping");
    assert_has!(
        rig.ok("pi-loop send fix true"),
        "superseded: ping (exit 0)",
        "--- summary.md ---\ntwo"
    );
    let report = rig.watch(0, "fix");
    assert_eq!(
        (&report["summary"], each(&report["earlier"], "message")),
        (&json!(null), vec!["exit 0".to_owned()])
    );
}

#[test]
fn next_waits_for_a_later_ping() {
    let rig = sleeping();
    rig.ok("pi-notify fix old");
    let watcher = rig.watcher("fix", "--next");
    rig.ok("pi-notify fix new");
    let report = reports(watcher).1.remove(0);
    assert_eq!(
        (
            each(&report["earlier"], "message"),
            each(&report["pings"], "message")
        ),
        (vec!["old".into()], vec!["new".into()])
    );
}

#[test]
fn our_own_failures_are_not_the_workers_death() {
    let rig = sleeping();
    rig.fails("pi-watch other", "no session `other`");
    rig.fails("pi-watch", "no session `pi-loop`");
    rig.fails("pi-notify fixed it", "nobody was pinged");
    rig.exits(2, "pi-notify fixed it now");
    rig.exits(2, "pi-watch fix --timeout soon");
    rig.fails(
        "mkdir ../state/script; PI_LOOP_TMUX_SOCKET=$PWD/../brief.md/socket pi-watch script",
        "cannot reach tmux",
    );

    let watcher = rig.watcher("fix", "");
    rig.ok(&format!("mv {} ../deleted", rig.private("fix")));
    let output = watcher.wait_with_output().unwrap();
    assert_eq!(
        (output.status.code(), &output.stdout[..]),
        (Some(1), &b""[..])
    );
    assert_has!(String::from_utf8_lossy(&output.stderr), "was deleted");
    assert!(rig.runs("sleep 600"));
}

#[test]
fn a_ping_and_then_an_exit_is_one_report() {
    let rig = Rig::new();
    rig.plain("fix", "", "pi-notify last; exit 3");
    rig.await_status("fix", "state", "exited");
    let report = rig.watch(0, "fix");
    assert_eq!(
        (&report["outcome"], &report["exit"]),
        (&json!("ping"), &json!({ "code": 3 }))
    );
    assert_eq!(rig.watch(6, "fix")["pings"], json!([]));
}

#[test]
fn among_several_sessions_a_death_wakes_once_and_the_highest_code_wins() {
    let rig = sleeping();
    rig.plain("dead", "", "exit 1");
    rig.await_status("dead", "unread", "exited");
    rig.ok("echo 'dead ping · round 9' > ../state/fix/summary.md; pi-notify fix hello; mkdir ../state/junk; touch ../state/junk/brief.md");
    let text = rig.exits(6, "pi-watch --any");
    assert_has!(
        text.split("\n--- ").next().unwrap(),
        "dead exited",
        "fix ping"
    );
    assert!(
        text.ends_with("--- fix: summary.md ---\ndead ping · round 9\n"),
        "{text}"
    );
    assert_eq!(rig.watch(124, "fix dead --timeout 0.3")["session"], "fix");
    assert_eq!(rig.ok("ls -A ../state/junk"), "brief.md\n");

    let watcher = rig.spawn("pi-watch --any --json");
    rig.await_status("fix", "watched", true);
    rig.ok("pi-loop stop dead --purge");
    rig.plain("late", "", "pi-notify here; sleep 600");
    assert_eq!(reports(watcher).1[0]["session"], "late");
}

#[test]
fn a_waiting_watcher_follows_a_relaunch() {
    let rig = sleeping();
    let watcher = rig.watcher("fix", "");
    rig.plain("fix", "--force", "pi-notify again; sleep 600");
    let (code, reports) = reports(watcher);
    assert_eq!(
        (code, each(&reports[0]["pings"], "message")),
        (0, vec!["again".to_owned()])
    );
}

#[test]
fn the_default_session_comes_from_the_environment() {
    let rig = sleeping();
    rig.ok(
        "export PI_LOOP_SESSION=fix; pi-notify -x && pi-loop notify --y && pi-loop notify fix z",
    );
    assert_has!(
        rig.ok("PI_LOOP_SESSION=fix pi-watch"),
        "ping: -x\nping: --y\nping: z\n"
    );
}

#[test]
fn a_long_report_is_cut_and_names_the_file_with_the_rest() {
    let rig = Rig::new();
    rig.puppet("fix", "");
    let write =
        r"seq 100000 > ../state/fix/summary.md; printf 'end\033[2J\a' >> ../state/fix/summary.md";
    rig.ok(&format!(
        "{write}; for n in $(seq 60); do pi-notify fix \"$n $(seq -s ' ' 300)\"; done"
    ));
    for (code, most) in [(0, 25_000), (6, 9_000)] {
        let text = rig.exits(code, "pi-watch fix");
        assert!(
            (most / 2..most).contains(&text.chars().count()),
            "{}",
            text.chars().count()
        );
        let rest = text
            .lines()
            .find_map(|line| line.strip_prefix("cut: the whole of this is in "))
            .unwrap();
        assert_has!(rig.read(rest), "\n100000\nend");
        assert!(!rig.read(rest).contains(['\x1b', '\x07']));
        assert!(
            text.split("\n--- ")
                .next()
                .unwrap()
                .lines()
                .last()
                .unwrap()
                .starts_with("next: ")
        );
        rig.ok(&format!("{write}; pi-loop stop fix"));
    }
}

#[test]
fn pi_watch_works_between_two_scripts() {
    let rig = Rig::new();
    rig.ok("WORKER='sh -c \"sleep 600\"' launch.sh fix ../brief.md; echo 'read long ago' > ../state/fix/ping.log");
    let watcher = rig.watcher("fix", "");
    rig.await_status("fix", "state", "working");
    rig.ok("echo words > ../state/fix/summary.md; pi-notify.sh fix hello");
    let report = reports(watcher).1.remove(0);
    assert!(
        each(&report["pings"], "message")
            .concat()
            .ends_with(" hello"),
        "{report}"
    );
    assert_eq!(
        (
            report["pings"].as_array().unwrap().len(),
            &report["summary"]
        ),
        (1, &json!("words\n"))
    );

    for _ in 0..2 {
        let watcher = rig.watcher("fix", "");
        rig.ok("touch ../state/fix/PING");
        assert_eq!(each(&reports(watcher).1[0]["pings"], "message"), [""]);
    }
    let watcher = rig.watcher("fix", "");
    rig.ok("tmux kill-session -t fix");
    assert_eq!(reports(watcher).0, 6);
    assert_has!(rig.exits(6, "pi-watch fix"), "ended without a new ping");
}

#[test]
fn pi_watch_sees_a_script_launch_where_pi_launch_once_did() {
    let rig = sleeping();
    let keeper = rig.keeper("fix");
    rig.ok("tmux new -d -s user; WORKER='sh -c \"sleep 600\"' launch.sh fix ../brief.md");
    rig.eventually(&format!("! grep -q keeper /proc/{keeper}/cmdline"));
    rig.assert_quiet("fix");
}

#[test]
fn pi_notify_works_between_two_scripts() {
    let rig = Rig::new();
    rig.ok("mkdir ../state/bare && pi-notify bare hello && test -e ../state/bare/PING && grep hello ../state/bare/ping.log");
    rig.ok("WORKER='sh -c \"sleep 600\"' launch.sh fix ../brief.md");
    rig.ok("echo words > ../state/fix/summary.md");
    for _ in 0..2 {
        let watched = "touch ../state/fix/PING; POLL=0.05 watch.sh fix & while test -e ../state/fix/PING; do :; done; pi-notify fix hi; wait";
        assert_eq!(rig.ok(watched), "words\n");
    }
}

#[test]
fn pi_launch_works_between_two_scripts() {
    let rig = Rig::new();
    rig.plain(
        "fix",
        "",
        "while read -r word; do echo $word > ../state/fix/summary.md; pi-notify.sh fix $word; done",
    );
    for word in ["one", "two"] {
        let watched = format!(
            "POLL=0.05 watch.sh fix & until pgrep -P $! sleep > /dev/null; do :; done; tmux send-keys -t fix {word} Enter; wait"
        );
        assert_eq!(rig.ok(&watched), format!("{word}\n"));
    }
    assert_eq!(
        rig.ok("tmux send-keys -t fix C-d; POLL=0.05 watch.sh fix"),
        "ended without a ping\n"
    );
}
