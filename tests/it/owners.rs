//! Two supervisors on one machine: each keeps its own sessions, and hears only of those.

use crate::assert_has;
use crate::rig::*;

const PINGS: &str = "--worker bash -- -c 'pi-notify $PI_LOOP_SESSION; exec cat'";

fn two_repos() -> Rig {
    let rig = Rig::in_git();
    rig.ok("git clone -q . ../other; mkdir sub");
    rig
}

/// The sessions that wake for this line, once each of `sessions` has pinged.
fn woken(rig: &Rig, sessions: &[&str], line: &str) -> Vec<String> {
    for session in sessions {
        rig.ok(&format!("pi-notify {session} again"));
    }
    let reports = json_lines(&rig.ok(&format!("sleep 0.3; {line} --json")));
    each(&reports.into(), "session")
}

#[test]
fn a_name_is_not_taken_over_while_it_has_news_and_the_old_repo_hears_of_a_takeover() {
    let rig = two_repos();
    rig.pi("", [say("Mine.")]);
    rig.await_status("fix", "unread", "idle");
    rig.ok("pi-loop stop fix");
    let launch = "cd ../other; pi-launch fix ../brief.md";
    assert_has!(
        rig.fails(launch, "something unread for another supervisor"),
        rig.repo.as_str(),
        "choose another name",
        "--force"
    );
    assert_eq!(rig.watch(6, "fix")["message"], "Mine.");

    rig.ok(&format!("{launch} --wait"));
    for verb in [
        "send fix Leak.",
        "resume fix Leak.",
        "watch fix",
        "diff fix",
        "undo fix",
        "stop fix",
        "stop fix --purge",
        "status fix",
        "log fix",
    ] {
        assert_has!(
            rig.fails(
                &format!("cd sub; pi-loop {verb}"),
                "`fix` is no longer the session that you had"
            ),
            "/other"
        );
    }
    assert!(rig.model.find("Leak.").is_none());
    rig.ok(&format!(
        "{launch} --wait && pi-loop send fix More. --wait && cd / && pi-loop status fix"
    ));
    rig.fails("pi-loop send fix Leak.", "no longer");
    rig.ok("pi-launch fix ../brief.md --force --wait && pi-loop send fix More.");
    rig.fails("cd ../other; pi-loop send fix Leak.", "no longer");
}

#[test]
fn after_a_forced_takeover_the_old_repo_hears_where_its_work_is() {
    let rig = two_repos();
    rig.pi("--worktree --wait", [bash("touch work")]);
    let worktree = rig.status("fix")["worktree"].as_str().unwrap().to_owned();
    rig.ok("pi-loop stop fix");
    let launch = "cd ../other; pi-launch fix ../brief.md";
    rig.fails(launch, "work that was not applied");
    rig.ok(&format!("{launch} --force && test -e {worktree}/work"));
    rig.fails("pi-loop apply fix", &format!("still in `{worktree}`"));
}

#[test]
fn status_does_not_call_your_own_stop_unread() {
    let rig = Rig::new();
    rig.pi("--wait", [bash("pi-notify done")]);
    rig.ok("pi-loop stop fix");
    assert_has!(
        single_spaced(&rig.ok("pi-loop status")),
        "fix exited ping 1"
    );
    assert_eq!(rig.status("fix")["unread"], "exited");
}

#[test]
fn a_waiting_watcher_does_not_follow_its_name_into_another_repo() {
    let rig = two_repos();
    rig.plain("fix", "", "sleep 600");
    let watcher = rig.watcher("fix", "");
    rig.ok(&format!(
        "cd ../other; pi-launch fix ../brief.md --force {PINGS}"
    ));
    assert_eq!(reports(watcher), (1, vec![]));
    assert_has!(rig.ok("cd ../other; pi-watch fix"), "ping: fix");
}

#[test]
fn any_watches_the_callers_own_sessions_and_a_report_names_another_repo() {
    let rig = two_repos();
    let one = "CLAUDE_CODE_SESSION_ID=one";
    rig.ok(&format!("{one} pi-launch one ../brief.md {PINGS}; CODEX_THREAD_ID=two pi-launch two ../brief.md {PINGS}"));
    rig.ok(&format!("pi-launch sent ../brief.md ../other {PINGS}; cd ../other; pi-launch theirs ../brief.md {PINGS}"));
    let all = ["one", "sent", "theirs", "two"];
    assert_eq!(woken(&rig, &all, "pi-watch --any --everyone"), all);
    assert_eq!(
        woken(&rig, &all, "cd sub; pi-watch --any"),
        ["one", "sent", "two"]
    );
    assert_eq!(
        woken(&rig, &all, "cd ../other; pi-watch --any"),
        ["sent", "theirs"]
    );
    assert_eq!(
        woken(&rig, &all, &format!("cd /; {one} pi-watch --any")),
        ["one"]
    );
    assert_eq!(
        woken(&rig, &all, "CODEX_THREAD_ID=two pi-watch --any"),
        ["two"]
    );
    rig.fails("cd /; pi-watch --any", "--any --everyone");

    // The answer to an instruction goes to the agent that gave it.
    rig.ok(&format!("{one} pi-loop send two hello"));
    assert_eq!(
        woken(&rig, &all, &format!("cd /; {one} pi-watch --any")),
        ["one", "two"]
    );
    assert_has!(
        rig.ok("pi-watch theirs"),
        format!("\nrepo: {}/other\n", rig.top)
    );
    assert!(
        !rig.ok("pi-notify one x; cd sub; pi-watch one")
            .contains("repo:")
    );
}

#[test]
fn two_agents_in_one_repo_keep_their_names() {
    let rig = Rig::in_git();
    let mut agent = rig.spawn("sleep 600");
    let first = format!("CLAUDE_PID={} CLAUDE_CODE_SESSION_ID", agent.id());
    let launch = "pi-launch fix ../brief.md";
    rig.ok(&format!("{first}=one {launch} --wait"));
    rig.fails(
        &format!("CLAUDE_CODE_SESSION_ID=two {launch}"),
        "a live worker of another supervisor",
    );
    // After `/clear` the conversation is another, and the process is the same.
    rig.ok(&format!("{first}=cleared {launch} --wait"));
    agent.kill().and_then(|()| agent.wait()).unwrap();
    rig.ok(&format!("CLAUDE_CODE_SESSION_ID=two {launch}"));
    rig.fails(
        "CLAUDE_CODE_SESSION_ID=cleared pi-loop send fix Leak.",
        "no longer",
    );
    rig.ok("pi-loop send fix 'A person may.'");
}

#[test]
fn a_person_and_an_agent_in_one_repo_keep_their_names() {
    let rig = Rig::in_git();
    let [person, agent, other] = ["env", "CODEX_THREAD_ID=one", "CODEX_THREAD_ID=two"];
    let launch = |who| format!("{who} pi-launch fix ../brief.md");
    for (first, second) in [(person, agent), (agent, other), (agent, person)] {
        rig.model.script([bash("pi-notify --ask Which?")]);
        rig.ok(&format!("{} --force", launch(first)));
        rig.await_status("fix", "state", "idle");
        rig.fails(&launch(second), "something unread for another supervisor");
        rig.watch(0, "fix");
        rig.fails(&launch(second), "a live worker of another supervisor");
    }
    rig.ok(&format!("{} --force", launch(person)));
    rig.fails(&format!("{agent} pi-loop send fix Leak."), "no longer");
    assert_has!(rig.ok(&format!("{other} pi-loop stop --all")), "no worker");
}

#[test]
fn dead_sessions_that_were_read_cost_a_watcher_nothing() {
    let rig = Rig::new().unsandboxed();
    rig.write(".pi-loop.toml", "timeout = 0.1");
    rig.ok("for n in $(seq 40); do pi-launch dead$n ../brief.md --worker true --wait; done; rm .pi-loop.toml");
    assert_eq!(rig.watch(6, "--any")["session"], "dead40");
    rig.plain("live", "", "sleep 1; pi-notify late; sleep 600");
    assert_eq!(rig.watch(0, "dead1 live")["session"], "live");
    // Without the list of them, they are opened one at a time.
    for prepare in ["true", "rm -r ~/.local/state/pi-loop/*/.retired"] {
        let printed = rig.ok(&format!(
            "{prepare}; (sleep 1; pi-notify live again) & ulimit -n 30; pi-watch --any"
        ));
        assert_has!(printed, "live ping");
    }
    for ping in ["pi-notify dead7 x", "touch ../state/dead7/PING"] {
        assert_has!(
            rig.ok(&format!("{ping}; pi-loop status")),
            "dead7",
            "39 have ended"
        );
        assert_has!(rig.ok("pi-watch --any"), "dead7 ping");
    }
    rig.ok("WORKER='sh -c \"sleep 600\"' launch.sh dead8 ../brief.md");
    assert_has!(
        single_spaced(&rig.ok("pi-loop status")),
        "dead8 working",
        "39 have ended"
    );
}

#[test]
fn your_own_stop_is_no_news_while_another_worker_lives() {
    let rig = Rig::new();
    for name in ["a", "b", "c"] {
        rig.ok(&format!(
            "CLAUDE_CODE_SESSION_ID=one pi-launch {name} ../brief.md --wait"
        ));
    }
    rig.ok("CLAUDE_CODE_SESSION_ID=one pi-loop stop a");
    assert_eq!(rig.watch(124, "a b --timeout 0.3")["session"], "b");
    // A person's stop is news to the agent.
    rig.ok("pi-loop stop c");
    assert_eq!(rig.watch(6, "a b c")["session"], "c");
    let printed = rig.exits(6, "pi-watch a");
    assert!(
        printed.contains("worker: stopped") && !printed.contains("screen"),
        "{printed}"
    );
}

#[test]
fn a_stop_from_another_pid_namespace_signals_no_stranger() {
    for flag in ["--mount-proc", ""] {
        let rig = Rig::new().unsandboxed();
        rig.ok("tmux new -d -s users sleep 600");
        rig.pi("--wait", []);
        let keeper = rig.keeper("fix");
        let next_id = format!(
            "unshare -m --mount-proc sh -c 'echo {} > /proc/sys/kernel/ns_last_pid'",
            keeper - 1
        );
        let inside = format!(
            "{next_id}; sleep 600 & test $! = {keeper} && pi-loop stop fix && kill -0 $! && pi-loop resume fix"
        );
        rig.ok(&format!("unshare -rpf {flag} bash -c {}", quote(&inside)));
        assert_ne!(rig.keeper("fix"), keeper);
        assert_has!(rig.ok("pi-loop log fix"), "exited    code 0");
    }
}
