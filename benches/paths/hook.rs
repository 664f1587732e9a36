//! From a ping to the next request of the real Claude Code.

use std::env;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::agent::to_model;
use crate::rig::claude::*;
use crate::rig::*;
use crate::table::Target::AtMost;
use crate::table::*;

/// The quickest hook there can be: it passes on a line from a FIFO.
const FIFO_HOOK: &str = "flock -n ../lock cat ../fifo >&2 || exit 0; exit 2";
const FIFO_SIGNAL: &str = "sh -c 'echo WORD > ../fifo'";

fn install_fifo_hook(rig: &Rig, events: &[&str]) {
    let mut settings = json!({});
    for event in events {
        settings["hooks"][event] = json!([{ "hooks": [{ "type": "command", "command": FIFO_HOOK, "asyncRewake": true }] }]);
    }
    rig.write(".claude/settings.local.json", &settings.to_string());
    rig.ok("mkfifo ../fifo");
}

pub fn ping_to_request() {
    if env::var_os(ON_LOOPBACK).is_none() {
        return assert!(again_on_loopback(&["hook"]).status().unwrap().success());
    }
    let [ours, floor, at_stop] = [(); 3].map(|()| {
        let mut rig = Rig::in_git();
        install_claude(&mut rig);
        rig
    });
    ours.ok("pi-loop init");
    ours.model.script([bash(
        "pi-launch fix ../brief.md --worker sh -- -c 'sleep 6000'",
    )]);
    // Like ours, the first also starts at each wake-up. Otherwise an Esc would leave nothing waiting.
    install_fifo_hook(&floor, &["UserPromptSubmit", "Stop"]);
    install_fifo_hook(&at_stop, &["Stop"]);
    for rig in [&ours, &floor, &at_stop] {
        start_claude(rig, "--allowedTools Bash");
    }
    let sample = |rig: &Rig, signal: &str| {
        // Claude Code holds back the tenth wake-up in a row without a word from its user.
        let word = format!("go{}", fastrand::u32(..));
        submit(rig, &word);
        rig.model.request_with(&word);
        sleep(Duration::from_secs(1));
        rig.write("a.txt", &word);
        let time = to_model(rig, |word| {
            time_command(rig, &signal.replace("WORD", word));
        });
        sleep(Duration::from_millis(300));
        time
    };
    let [ours, floor, at_stop] = Samples::in_turn(
        21,
        [
            &mut || sample(&ours, "pi-notify fix WORD"),
            &mut || sample(&floor, FIFO_SIGNAL),
            &mut || sample(&at_stop, FIFO_SIGNAL),
        ],
    );
    row(
        "Ping, until Claude Code's next request",
        ours.median(),
        ("a hook that waits on a FIFO", floor.median()),
        AtMost(1.2),
    );
    row(
        "Ping, until Claude Code's next request",
        ours.median(),
        ("that hook, at `Stop` alone", at_stop.median()),
        AtMost(1.2),
    );
}
