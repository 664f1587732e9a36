//! The library as an embedder uses it, the examples, and the contract that every multiplexer keeps.

#[allow(dead_code, reason = "the example's own program serves as the host")]
#[path = "../../examples/custom_multiplexer/pty.rs"]
mod pty;

use std::collections::BTreeMap;
use std::sync::Once;
use std::{env, fs, thread};

use camino::Utf8PathBuf;
use pi_loop_core::*;

use crate::assert_has;
use crate::rig::{Rig, binaries, installed, until};

fn example(name: &str) -> Utf8PathBuf {
    static BUILD: Once = Once::new();
    BUILD.call_once(|| {
        let profile = binaries()
            .file_name()
            .filter(|name| *name != "debug")
            .unwrap_or("dev");
        assert_cmd::Command::new(env!("CARGO"))
            .args(["build", "--offline", "--examples", "--profile", profile])
            .assert()
            .success();
    });
    binaries().join("examples").join(name)
}

/// The library reads its own process's environment, so the test `name` runs again in a process with a rig's.
fn inside(name: &str, rig: impl FnOnce() -> Rig, test: impl FnOnce()) {
    if env::var_os("INSIDE_RIG").is_some() {
        return test();
    }
    let again = format!(
        "INSIDE_RIG=1 {} --exact library::{name}",
        crate::rig::quote(env::current_exe().unwrap().to_str().unwrap())
    );
    assert_has!(rig().ok(&again), "1 passed");
}

fn keeps_the_contract(mux: &dyn Multiplexer) {
    let name = |name: &str| name.parse::<SessionName>().unwrap();
    let environment: BTreeMap<_, _> = env::vars_os()
        .filter(|(name, _)| name != "INSIDE_RIG")
        .collect();
    let script = r#"printf '%s|' $$ "${INSIDE_RIG-clean}" "$(stty size)" "$@"; while IFS= read -r line && [ "$line" != bye ]; do printf '<%s>\n' "$line"; done"#;
    let command = ["sh", "-c", script, "sh", "$HOME;", "a b", "#{pid}"].map(String::from);
    let shows = |terminal: &Terminal, text: &str| {
        until(text, || {
            mux.capture(terminal).unwrap().filter(|s| s.contains(text))
        })
    };
    mux.check().unwrap();
    assert_eq!(mux.find(&name("fix")).unwrap(), None);

    let longer = mux.start(&name("fix-2"), &command, &environment).unwrap();
    assert_eq!(mux.find(&name("fix")).unwrap(), None);
    let first = mux.start(&name("fix"), &command, &environment).unwrap();
    assert_eq!(mux.find(&name("fix")).unwrap(), Some(first.clone()));
    shows(
        &first,
        &format!("{}|clean|50 220|$HOME;|a b|#{{pid}}|", first.pid),
    );
    assert!(mux.start(&name("fix"), &command, &environment).is_err());
    for text in ["Enter", "-x ğ; \\", "C-c"] {
        assert!(mux.submit(&first, text).unwrap());
        shows(&first, &format!("<{text}>"));
    }
    mux.restore_size(&first).unwrap();

    // A handle never reaches a later terminal of the same name.
    mux.end(&first).unwrap();
    assert_eq!(mux.find(&name("fix")).unwrap(), None);
    let second = mux.start(&name("fix"), &command, &environment).unwrap();
    assert_eq!(
        (
            mux.capture(&first).unwrap(),
            mux.submit(&first, "lost").unwrap()
        ),
        (None, false)
    );
    mux.end(&first).unwrap();
    assert!(mux.submit(&second, "bye").unwrap());
    until("the terminal to end with its command", || {
        mux.find(&name("fix")).unwrap().is_none().then_some(())
    });
    assert!(!shows(&longer, "clean").contains('<'));
    mux.end(&longer).unwrap();
}

#[test]
fn tmux_keeps_the_multiplexer_contract() {
    inside("tmux_keeps_the_multiplexer_contract", Rig::new, || {
        keeps_the_contract(&Tmux::default());

        // Pasting into a dead pane would crash the server of tmux 3.3a.
        let sh = |line: &str| {
            std::process::Command::new("sh")
                .args(["-c", line])
                .status()
                .unwrap()
                .success()
        };
        until("a session", || {
            sh("tmux new -d -s dead 'head -n 1' \\; set -w remain-on-exit on").then_some(())
        });
        let dead = Tmux::default()
            .find(&"dead".parse().unwrap())
            .unwrap()
            .unwrap();
        assert!(Tmux::default().submit(&dead, "die").unwrap());
        until("its death", || {
            sh("tmux display -p -t dead: '#{pane_dead}' | grep -q 1").then_some(())
        });
        assert!(!Tmux::default().submit(&dead, "lost").unwrap());
        assert!(sh(
            "tmux has-session -t dead && ! tmux list-buffers | grep ."
        ));
    });
}

#[test]
fn the_examples_multiplexer_keeps_the_same_contract() {
    let rig = || {
        let rig = Rig::new();
        rig.link("host", &example("custom_multiplexer"));
        rig
    };
    inside(
        "the_examples_multiplexer_keeps_the_same_contract",
        rig,
        || {
            keeps_the_contract(&pty::Pty {
                folder: env::temp_dir().join("terminals"),
                host: installed("host").into(),
            });
        },
    );
}

#[test]
fn an_embedder_runs_the_real_pi_and_cancels_a_watch() {
    inside(
        "an_embedder_runs_the_real_pi_and_cancels_a_watch",
        Rig::in_git,
        || {
            let (root, home) = (env::var("PI_LOOP_ROOT").unwrap(), env::var("HOME").unwrap());
            let builder =
                || Session::builder("fix".parse().unwrap(), Brief::new("Go.").unwrap()).root(&root);
            assert!(matches!(
                builder().launch(Tmux::default()),
                Err(Error::NoHelper)
            ));
            assert_eq!(fs::read_dir(&root).unwrap().count(), 0);

            drop(
                builder()
                    .helper("pi-loop")
                    .key_file(format!("{home}/.myserver/deepseek.env"))
                    .launch(Tmux::default())
                    .unwrap(),
            );
            let session = Session::open(
                StateDir::new(&root, "fix".parse().unwrap()),
                Tmux::default(),
            )
            .unwrap();
            drop(Watcher::new([session.clone()]).wait().unwrap());
            assert_eq!(session.watch().unwrap().outcome, Outcome::Idle);
            assert_eq!(
                session.send("More.", Delivery::Steer).unwrap().receipt,
                Receipt::Delivered
            );
            assert_eq!(session.watch().unwrap().round, Some(2));
            assert_eq!(session.diff(Rounds::All).unwrap().to_string(), "");

            let watcher = Watcher::new([session.clone()]);
            let canceller = watcher.canceller();
            let waiting = thread::spawn(move || watcher.wait());
            until("the watcher", || {
                session.status().unwrap().watched.then_some(())
            });
            canceller.cancel();
            assert!(matches!(waiting.join().unwrap(), Err(Error::Cancelled)));
            assert!(!session.status().unwrap().watched);
        },
    );
}

#[test]
fn the_examples_run_with_no_key_and_leave_nothing_running() {
    let rig = Rig::new();
    let run = |name| rig.ok(&format!("rm -rf ~/.myserver; {}", example(name)));
    assert_has!(
        run("fan_out"),
        "install: applied A install.md +1",
        "usage: applied",
        "faq: applied"
    );
    assert_has!(
        run("custom_multiplexer"),
        "ping\nexited with Some(Code(3))",
        "I was told: no tmux here"
    );
    until("the examples' processes to end", || {
        rig.processes().is_empty().then_some(())
    });
}

#[test]
fn the_readme_has_the_demos_real_transcript() {
    let steady = |text: &str| -> Vec<String> {
        let lines = text
            .trim()
            .lines()
            .filter(|line| !line.starts_with("repo: /") && !line.starts_with("sandbox: "));
        lines
            .map(|line| {
                line.split(" · ")
                    .take(2)
                    .collect::<String>()
                    .trim_end()
                    .to_owned()
            })
            .collect()
    };
    let transcript = include_str!("../../README.md")
        .split("```console\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    assert_eq!(
        steady(&Rig::new().ok(example("demo").as_str())),
        steady(transcript)
    );
}

/// Fails to compile if a public type stops being `Send`.
const _: fn() = || {
    fn is_send<T: Send>() {}
    is_send::<(
        Session,
        SessionBuilder,
        Watcher,
        Wake,
        Canceller,
        Report,
        Status,
        Error,
        PingProtocol,
        Tmux,
    )>();
};
