//! `init`, `doctor`, config files, help and completions.

use crate::assert_has;
use crate::rig::*;

const CONFIG: &str = "~/.config/pi-loop/config.toml";

#[test]
fn init_writes_scripts_that_run_the_loop_and_overwrites_nothing() {
    let rig = Rig::new();
    rig.ok(
        "pi-loop init && pi-loop init --user && test -x ~/.claude/skills/pi-loop/scripts/watch.sh",
    );
    let scripts = "bash .claude/skills/pi-loop/scripts";
    rig.ok(&format!(
        "{scripts}/launch.sh pi-loop ../brief.md --worker sh -- -c cat; {scripts}/pi-notify.sh hello"
    ));
    assert_has!(
        rig.ok(&format!("{scripts}/watch.sh pi-loop")),
        "ping: hello"
    );
    assert!(
        rig.read(".claude/skills/pi-loop/SKILL.md")
            .starts_with("---\nname: pi-loop\ndescription: ")
    );

    assert_eq!(rig.ok("pi-loop init").matches("up to date").count(), 5);
    rig.ok("cd .claude/skills/pi-loop; echo mine > scripts/watch.sh; rm SKILL.md");
    rig.fails("pi-loop init", "scripts/watch.sh; `--force`");
    rig.ok("test ! -e .claude/skills/pi-loop/SKILL.md && pi-loop init --force");
    assert_eq!(
        rig.read(".claude/skills/pi-loop/scripts/watch.sh.1.bak"),
        "mine\n"
    );
}

#[test]
fn doctor_passes_a_sound_machine_and_says_how_to_mend_each_fault() {
    let rig = Rig::new().sandboxed();
    assert_has!(
        single_spaced(&rig.ok("chmod 644 ~/.myserver/*; pi-loop doctor")),
        "warn key",
        "chmod 600"
    );
    let sound = rig.ok("chmod 600 ~/.myserver/*; pi-loop doctor");
    assert!(
        sound.matches("ok ").count() == 8 && !sound.contains(KEY),
        "{sound}"
    );
    assert_eq!(rig.ok("ls ../state"), "");
    rig.write("~/.myserver/deepseek.env", "KEY = x");
    assert_has!(
        rig.exits(1, "pi-loop doctor"),
        "FAIL key",
        "broken at line 1"
    );

    rig.write(CONFIG, "\nrot = 1");
    let broken = rig.exits(
        1,
        "rm -r ~/.myserver; PATH=$(dirname $(which pi-loop)) pi-loop doctor",
    );
    assert_has!(
        broken,
        "line 2: unknown field `rot`",
        "install tmux",
        "install git",
        "npm install -g",
        "PI_KEY_ENV"
    );
    rig.program("pi", "echo 0.80.3");
    assert_has!(
        rig.exits(1, "PI_LOOP_ROOT=../brief.md/x pi-loop doctor"),
        "0.80.3 is older",
        "FAIL root"
    );
}

#[test]
fn flags_beat_the_environment_the_repos_file_and_the_users() {
    let mut rig = Rig::in_git();
    rig.env.remove("PI_LOOP_ROOT");
    let user = "\u{feff}root = '~/state'\r\nchecks = ['echo user']\r\ntimeout = 0.2\r\ntmux_socket = 'own.socket'\r\npass_env = ['MY_*']\r\n";
    rig.write(CONFIG, user);
    assert_has!(
        rig.ok("MY_TOKEN=seen pi-launch a ../brief.md --worker sh -- -c 'echo $MY_TOKEN; cat'"),
        "check: echo user\n"
    );
    rig.eventually("pi-loop log a --screen | grep seen");
    rig.exits(124, "pi-watch a");
    rig.ok("test -d ~/state/a && tmux -S ~/.config/pi-loop/own.socket has-session -t a");

    rig.write(".pi-loop.toml", "checks = ['echo repo']\ntimeout = 0");
    assert_has!(
        rig.ok("mkdir sub; pi-launch b ../brief.md sub --worker sh -- -c cat"),
        "check: echo repo\n"
    );
    rig.exits(137, "timeout -s KILL 1 pi-watch b; exit $?");
    rig.exits(124, "pi-watch b --timeout 0.1");
    let printed =
        rig.ok("PI_LOOP_ROOT=../state pi-launch c ../brief.md --check 'echo flag' --worker cat");
    assert!(
        printed.contains("check: echo flag\n")
            && !printed.contains("echo repo")
            && rig.root.join("c").exists()
    );
}

#[test]
fn a_repos_file_may_not_set_what_is_the_users() {
    let rig = Rig::new();
    for key in [
        "pi = 'x'",
        "key_file = 'x'",
        "pass_env = []",
        "tmux_socket = 'x'",
        "root = 'x'",
    ] {
        rig.write(".pi-loop.toml", &format!("# ours\n{key}"));
        assert_has!(
            rig.fails("pi-launch fix ../brief.md", "line 2: unknown field"),
            "~/.config/pi-loop/config.toml"
        );
    }
    rig.fails(
        "echo \"stall = 'soon'\" > .pi-loop.toml; pi-launch fix ../brief.md",
        "line 1: `soon` is not a duration",
    );
    assert!(
        !rig.fails(
            "ln -sf ~/.myserver/deepseek.env .pi-loop.toml; pi-launch fix ../brief.md",
            "line 1"
        )
        .contains(KEY)
    );
}

#[test]
fn each_binary_has_help_with_examples_and_a_version() {
    let rig = Rig::new();
    for binary in ["pi-launch", "pi-watch", "pi-notify", "pi-loop"] {
        assert_has!(
            rig.ok(&format!("{binary} --help")),
            "Examples:",
            format!("\n  {binary} ")
        );
        assert_eq!(
            rig.ok(&format!("{binary} --version")),
            format!("{binary} {}\n", env!("CARGO_PKG_VERSION"))
        );
    }
    let complete = "source <(pi-loop completions bash); COMP_WORDS=(pi-loop res); COMP_CWORD=1; _pi__loop pi-loop res pi-loop; echo $COMPREPLY";
    assert_eq!(rig.ok(complete), "resume\n");
    rig.exits(2, "pi-launch fix ../brief.md --timeout 1");
}

#[test]
fn colour_is_for_terminals_and_a_closed_pipe_is_quiet() {
    let rig = Rig::new();
    rig.plain("fix", "", "sleep 600");
    assert!(!rig.ok("pi-loop status").contains('\x1b'));
    for (name, variable, has_colour) in [("usual", "", true), ("plain", "NO_COLOR=1", false)] {
        rig.ok(&format!(
            "tmux new -d -s {name} '{variable} pi-loop status; cat'"
        ));
        rig.await_screen(name, "working");
        assert_eq!(
            rig.ok(&format!("tmux capture-pane -pe -t {name}:"))
                .contains('\x1b'),
            has_colour
        );
    }
    for command in ["status", "log fix", "completions zsh", "doctor", "--help"] {
        rig.run(&format!("exec 3> >(:); wait $!; pi-loop {command} >&3"))
            .stderr("");
    }
}

/// `tests/package` has the install, which is the first block.
#[test]
fn the_walkthrough_runs_as_it_is_written() {
    let rig = Rig::new();
    let blocks = |language: &str| {
        let starts = include_str!("../../docs/walkthrough.md")
            .split(&format!("```{language}\n"))
            .skip(1)
            .collect::<Vec<_>>();
        starts
            .iter()
            .map(|rest| rest.split("```").next().unwrap())
            .collect::<Vec<_>>()
    };
    rig.model.script([
        bash("sed -i 's/1 - /1 + /' add.sh; pi-notify mended"),
        say("Done."),
        bash("echo Adds. > README.md"),
        say("Done."),
    ]);
    let printed = rig.ok(&format!(
        "set -e; rm -r ~/.myserver\n{}",
        blocks("sh")[1..].concat().replace('…', KEY)
    ));
    for shown in blocks("text") {
        assert_has!(printed, shown);
    }
    assert_eq!(
        rig.ok("cd calculator; git show --format= --numstat; git diff --numstat; ls"),
        "1\t1\tadd.sh\n1\t1\tadd.sh\nadd.sh\ntest.sh\n"
    );
}
