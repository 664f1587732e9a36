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

pub fn ping_to_request() {
    if env::var_os(ON_LOOPBACK).is_none() {
        return assert!(again_on_loopback(&["hook"]).status().unwrap().success());
    }
    let [ours, floor] = [(); 2].map(|()| {
        let mut rig = Rig::in_git();
        install_claude(&mut rig);
        rig
    });
    ours.ok("pi-loop init");
    ours.model.script([bash(
        "pi-launch fix ../brief.md --worker sh -- -c 'sleep 6000'",
    )]);
    let hook = json!({ "type": "command", "command": FIFO_HOOK, "asyncRewake": true });
    floor.write(
        ".claude/settings.local.json",
        &json!({ "hooks": { "Stop": [{ "hooks": [hook] }] } }).to_string(),
    );
    floor.ok("mkfifo ../fifo");
    for rig in [&ours, &floor] {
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
    let [ours, floor] = Samples::in_turn(
        21,
        [&mut || sample(&ours, "pi-notify fix WORD"), &mut || {
            sample(&floor, "sh -c 'echo WORD > ../fifo'")
        }],
    );
    row(
        "Ping, until Claude Code's next request",
        ours.median(),
        ("a hook that waits on a FIFO", floor.median()),
        AtMost(1.2),
    );
}
