//! Calling the supervisor back. The real pi stands in for the supervising agent here; `claude.rs` has the
//! real Claude Code.

use crate::assert_has;
use crate::rig::*;

const LINE: &str = "[pi-loop:fix] done — review summary.md + diff";

/// A pi in the tmux session `boss`, started through a wrapper script, and named in `claude-target`.
fn with_boss() -> Rig {
    let rig = Rig::new();
    rig.program(
        "wrapper",
        "set -a; . ~/.myserver/deepseek.env; pi; sleep 600",
    );
    rig.ok("git init -qb fix/cancel-order; tmux new -d -s boss -x 100 -y 30 wrapper; mkdir ../state/fix; echo boss:0.0 > ../state/fix/claude-target");
    rig.await_screen("boss", "(scripted)");
    rig.await_screen("boss", "extended-keys");
    rig
}

fn await_log(rig: &Rig, text: &str) {
    rig.eventually(&format!("pi-loop log fix | grep -F -- {}", quote(text)));
}

#[test]
fn a_ping_is_submitted_to_an_idle_agent_with_or_without_a_keeper() {
    let rig = with_boss();
    rig.await_screen("boss", "(fix/cancel-order)");
    rig.ok("pi-notify fix done");
    assert_eq!(rig.model.request(1).texts("user"), [LINE]);
    rig.plain("fix", "", "pi-notify 'now a -> a.txt; `x`'; sleep 600");
    assert_eq!(
        rig.model.request(2).texts("user")[1],
        "[pi-loop:fix] now a - a.txt x — review summary.md + diff"
    );
}

#[test]
fn a_draft_and_a_dialog_get_nothing() {
    let rig = with_boss();
    rig.type_in("boss", "/model");
    rig.ok("pi-notify fix draft; tmux send-keys -t boss Enter");
    rig.await_screen("boss", "Model Name");
    rig.ok("pi-notify fix dialog");
    assert_eq!(
        rig.ok("pi-loop log fix | grep -c 'not typed: `boss:0.0` shows a draft or a dialog'"),
        "2\n"
    );
    assert!(
        rig.model.count() == 0 && !rig.ok("tmux capture-pane -p -t boss:").contains("pi-loop:")
    );
}

#[test]
fn a_shell_an_editor_and_a_missing_pane_get_nothing() {
    let rig = Rig::new();
    // Each shows what looks like an agent's empty input box.
    rig.program("box", r"printf '────\n\n────\033[A\r'");
    rig.program("claude", "sleep 600");
    rig.ok("mkdir ../state/fix; cp /bin/cat ../bin/vim");
    rig.ok("tmux new -d -s shell 'box; PS1= exec sh' \\; new -d -s editor 'box; exec vim - claude' \\; new -d -s gone-2 'box; cat'");
    rig.ok("tmux new -d -s behind \"exec sh -c 'set -m; (exec bash -c \\\"exec -a claude sleep 600\\\") & box; cat'\"");
    for (target, why) in [
        ("shell:0.0", "is not an agent"),
        ("editor", "is not an agent"),
        ("behind", "is not an agent"),
        ("gone", "there is no pane"),
        ("shell:9.9", "there is no pane"),
    ] {
        rig.ok(&format!(
            "echo {target} > ../state/fix/claude-target; pi-notify fix done"
        ));
        assert_has!(
            rig.ok("pi-loop log fix | grep callback | tail -1"),
            why,
            target
        );
    }
    assert!(
        !rig.ok("for s in shell editor behind gone-2; do tmux capture-pane -p -t $s:; done")
            .contains("pi-loop")
    );

    rig.write("~/.config/pi-loop/config.toml", "agents = ['vim']");
    rig.ok("printf '\u{feff}editor\\r\\n' > ../state/fix/claude-target; pi-notify fix done");
    rig.await_screen("editor", LINE);
}

#[test]
fn a_ping_succeeds_even_if_tmux_hangs() {
    let rig = Rig::new();
    rig.program("tmux", "exec sleep 600");
    rig.ok("mkdir ../state/fix; echo boss > ../state/fix/claude-target; pi-notify fix done; test -e ../state/fix/PING");
    assert_has!(rig.read(rig.journal("fix").as_str()), "no answer within");
    until("the call to be ended", || {
        (!rig.runs("sleep 600")).then_some(())
    });
}

#[test]
fn the_launchers_pane_hears_of_an_ending_only_if_nobody_watches() {
    let rig = with_boss();
    let gate = Gate::default();
    let held = gate.clone();
    rig.model.rule(move |request| {
        request
            .mentions("Fix the bug")
            .then(|| held.then(say("No ping.")))
    });
    // Variables alone prove nothing: the daemon that runs a second Codex's commands has those of the first.
    let inside = "TMUX=$(tmux display -p -t boss: '#{socket_path},0,0') TMUX_PANE=$(tmux display -p -t boss: '#{pane_id}')";
    rig.ok("rm ../state/fix/claude-target");
    rig.fails(
        &format!("{inside} pi-launch fix ../brief.md --callback"),
        "does not descend from a tmux pane",
    );
    rig.type_in(
        "boss",
        "!!TMUX_PANE=%99 pi-launch fix ../brief.md --callback",
    );
    rig.ok("tmux send-keys -t boss Enter");
    rig.await_screen("boss", "fix started");
    assert_eq!(rig.read("../state/fix/claude-target"), "boss:0.0\n");
    // The same pane, though `boss:0.0` now names another.
    rig.ok("tmux move-window -s boss:0 -t boss:5; tmux new-window -d -t boss:0");
    let watcher = rig.watcher("fix", "");
    gate.open();
    assert_eq!(reports(watcher).0, 0);

    rig.ok("pi-loop send fix Again.");
    assert_eq!(
        rig.model.request_with("[pi-loop:fix]").texts("user"),
        ["[pi-loop:fix] idle — run pi-watch fix"]
    );
    rig.await_screen("boss", " ok");
    rig.ok("tmux send-keys -t fix C-d");
    await_log(&rig, "callback  [pi-loop:fix] exited — run pi-watch fix");
    assert_eq!(rig.ok("pi-loop log fix | grep -c callback"), "2\n");
}
