//! With the real pi: launching, sending, and the cost of waiting.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use pi_loop_core::Delivery;
use serde_json::json;

use crate::rig::*;
use crate::table::Target::{AtMost, TimesLess};
use crate::table::*;

/// From the start of `action` until the model has a request with the new word that `action` is given.
pub fn to_model(rig: &Rig, action: impl FnOnce(&str)) -> f64 {
    let word = format!("word{}", fastrand::u64(..));
    rig.write(
        "../brief.md",
        &format!("{}{word}\n", "A line of the task.\n".repeat(40)),
    );
    sleep(Duration::from_millis(200));
    let (start, before) = (Instant::now(), rig.model.count());
    action(&word);
    let request = (before + 1..)
        .map(|number| rig.model.request(number))
        .find(|request| request.mentions(&word));
    (request.unwrap().at - start).as_secs_f64() * 1000.0
}

pub fn launch_and_send() {
    let rig = Rig::in_git();
    // The scripts' prompt only names the brief, so the model has to ask for it.
    let path = rig.root.join("sh/brief.md");
    rig.model.rule(move |request| {
        (request.mentions("Read @") && request.texts("tool").is_empty())
            .then(|| Reply::Call("read", json!({ "path": path })))
    });
    let mut requests = [0, 0];
    let [ours, theirs] = requests.each_mut();
    let launch = |line: &str, requests: &mut usize| {
        rig.run("pi-loop stop fix; tmux kill-session -t =sh");
        let before = rig.model.count();
        let time = to_model(&rig, |_| {
            assert!(bare(&rig, line).status().unwrap().success())
        });
        *requests = rig.model.count() - before;
        time
    };
    let in_library = |_: &str| {
        crate::builder(&rig).launch(crate::tmux(&rig)).unwrap();
    };
    rig.ok("tmux new -d -s user");
    let [binary, library, scripts] = Samples::in_turn(
        15,
        [
            &mut || launch("pi-launch fix ../brief.md", ours),
            &mut || (rig.ok("pi-loop stop fix"), to_model(&rig, in_library)).1,
            &mut || launch("launch.sh sh ../brief.md", theirs),
        ],
    );
    row(
        "Launch, until the model has the brief",
        binary.median(),
        ("scripts", scripts.median()),
        AtMost(1.2),
    );
    row(
        "Launch, library",
        library.median(),
        ("scripts", scripts.median()),
        AtMost(1.2),
    );
    row_in(
        "",
        "Model requests until then",
        requests[0] as f64,
        ("scripts", requests[1] as f64),
        AtMost(0.5),
    );

    rig.pi("--wait", []);
    let session = crate::open(&rig, "fix");
    let run = |line: String| assert!(bare(&rig, &line).status().unwrap().success());
    let [binary, library, floor] = Samples::in_turn(
        31,
        [
            &mut || to_model(&rig, |word| run(format!("pi-loop send fix {word}"))),
            &mut || {
                to_model(&rig, |word| {
                    drop(session.send(word, Delivery::Steer).unwrap())
                })
            },
            &mut || {
                to_model(&rig, |word| {
                    run(format!("tmux send-keys -t sh {word} Enter"))
                })
            },
        ],
    );
    row(
        "`send`, until the model has it",
        binary.median(),
        ("`tmux send-keys`", floor.median()),
        AtMost(2.5),
    );
    row(
        "`send`, library",
        library.median(),
        ("`tmux send-keys`", floor.median()),
        AtMost(2.5),
    );
}

fn proc_file(pid: u32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap()
}

/// In milliseconds, of the threads that it has now.
fn own_cpu(pid: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let nanos = |stat: String| stat.split(' ').next().unwrap().parse::<f64>().unwrap();
    threads
        .map(|thread| nanos(fs::read_to_string(thread.path().join("schedstat")).unwrap()))
        .sum::<f64>()
        / 1e6
}

/// In milliseconds, of the children that it has waited for. Linux counts these in hundredths of a second.
fn childrens_cpu(pid: u32) -> f64 {
    proc_file(pid, "stat")
        .split(' ')
        .skip(15)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap() * 10.0)
        .sum()
}

pub fn waiting() {
    let rig = Rig::in_git();
    rig.pi("", [hang()]);
    rig.ok("WORKER='sh -c \"sleep 600\"' launch.sh sh ../brief.md");
    let mut waiters = ["pi-watch fix", "watch.sh sh"].map(|line| bare(&rig, line).spawn().unwrap());
    let ([watcher, script], keeper) = (
        waiters.each_ref().map(|waiter| waiter.id()),
        rig.keeper("fix"),
    );
    sleep(Duration::from_secs(1));
    let cpu = || [watcher, keeper, script].map(|pid| own_cpu(pid) + childrens_cpu(pid));
    let before = cpu();
    sleep(Duration::from_secs(60));
    let after = cpu();
    let [of_watcher, of_keeper, of_script] =
        std::array::from_fn(|index| after[index] - before[index]);
    row(
        "Waiting 60 s: the watcher's CPU",
        of_watcher,
        ("scripts", of_script),
        TimesLess(50.0),
    );
    row(
        "Waiting 60 s: the keeper's CPU",
        of_keeper,
        ("scripts", of_script),
        Target::None,
    );
    // A child that has come and gone leaves its page faults in its parent's count.
    let had_children = proc_file(watcher, "stat").split(' ').nth(10) != Some("0");
    let children = proc_file(watcher, &format!("task/{watcher}/children"))
        .split_whitespace()
        .count()
        + usize::from(had_children);
    row_in(
        "",
        "Waiting 60 s: child processes",
        children as f64,
        ("the limit", 0.0),
        AtMost(1.0),
    );
    for (name, pid) in [("watcher", watcher), ("keeper", keeper)] {
        let peak = f64::from(crate::rig::peak_memory_kb(&proc_file(pid, "status")));
        row_in(
            "MB",
            &format!("Peak memory of the {name}"),
            peak / 1000.0,
            ("the limit", 8.0),
            AtMost(1.0),
        );
    }
    for waiter in &mut waiters {
        waiter.kill().and_then(|()| waiter.wait()).unwrap();
    }
}
