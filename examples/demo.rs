//! The whole loop in real tmux, with no key and no network: `cargo run --example demo`.
//!
//! This one program plays every part, by the name that it is started under: the script of the demo, the
//! pi-loop commands, and a stand-in for pi. Everything happens in a scratch folder, on a private tmux server.

use std::error::Error;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs, io};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const SET_UP: &str = r#"
    git init -q . && git config user.name Demo && git config user.email demo@example.invalid
    printf '# Adds two numbers.\n\necho $(($1 - $2))\n' > add.sh
    echo '[ "$(sh add.sh 2 3)" = 5 ] || { echo "2 + 3 is not $(sh add.sh 2 3)"; exit 1; }' > test.sh
    git add . && git commit -qm start
    printf '# Adds two whole numbers.\n\necho $(($1 - $2))\n' > add.sh
    echo 'Ask about fractions.' > notes.txt
    echo 'Make add.sh add.' > ../brief.md
"#;

const STORY: &[(&str, &[&str])] = &[
    (
        "The repo has uncommitted work of yours.",
        &["git status --short"],
    ),
    (
        "Hand over a brief, and sleep. The worker's first try fails the check and goes back to it.",
        &[
            "pi-launch fix ../brief.md --worker stand-in --check 'sh test.sh' --fix 2",
            "pi-watch fix",
        ],
    ),
    (
        "The round's diff has the worker's line, and not yours.",
        &["pi-loop diff fix | cat"],
    ),
    (
        "Follow up.",
        &["pi-loop send fix 'Also write a README.' --wait"],
    ),
    (
        "Take that round back. Round 1 and your own work stay.",
        &["pi-loop stop fix", "pi-loop undo fix", "git status --short"],
    ),
];

fn main() -> ExitCode {
    pi_loop_core::run_helper_if_invoked();
    let name = env::args().next().unwrap_or_default();
    let done = match name.rsplit('/').next() {
        Some("pi-launch") => return pi_loop_cli::pi_launch(),
        Some("pi-watch") => return pi_loop_cli::pi_watch(),
        Some("pi-loop") => return pi_loop_cli::pi_loop(),
        Some("stand-in") => stand_in(),
        _ => demo(),
    };
    done.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("demo: {error}");
        ExitCode::FAILURE
    })
}

fn demo() -> Result {
    let scratch = tempfile::Builder::new()
        .prefix("demo.")
        .tempdir_in("/tmp")?;
    let bin = scratch.path().join("bin");
    let repo = scratch.path().join("app");
    [&bin, &repo].into_iter().try_for_each(fs::create_dir)?;
    for name in ["pi-launch", "pi-watch", "pi-loop", "stand-in"] {
        symlink(env::current_exe()?, bin.join(name))?;
    }
    let path = format!("{}:{}", bin.display(), env::var("PATH")?);
    let shell = |line: &str| {
        let mut sh = Command::new("sh");
        sh.args(["-c", line])
            .current_dir(&repo)
            .env_clear()
            .env("PATH", &path);
        sh.envs(["HOME", "PI_LOOP_ROOT", "TMUX_TMPDIR"].map(|name| (name, scratch.path())));
        sh.envs(
            env::vars().filter(|(name, _)| ["TERM", "NO_COLOR", "LANG"].contains(&name.as_str())),
        );
        sh
    };
    let told = run(&mut shell(SET_UP)).and_then(|()| {
        STORY.iter().try_for_each(|(remark, lines)| {
            println!("\n# {remark}");
            lines.iter().try_for_each(|line| {
                println!("$ {}", line.trim_end_matches(" | cat"));
                run(&mut shell(line))
            })
        })
    });
    shell("pi-loop stop fix").output()?;
    told
}

/// A careless worker: it gets the fix wrong at first, and tries to commit.
fn stand_in() -> Result {
    let edit =
        |from: &str, to: &str| fs::write("add.sh", fs::read_to_string("add.sh")?.replace(from, to));
    edit("$1 - $2", "$1 * $2")?;
    ping("Changed the operator.", "done, all tests pass")?;
    for line in io::stdin().lines() {
        let line = line?;
        if line.contains("ping again") {
            edit("$1 * $2", "$1 + $2")?;
            Command::new("git")
                .args(["commit", "-am", "Fix add.sh"])
                .status()?;
            ping(
                "add.sh subtracted. It adds now, and test.sh passes.",
                "add.sh adds",
            )?;
        } else if line.contains("README") {
            fs::write("README.md", "Run `sh add.sh 2 3`.\n")?;
            ping("Wrote README.md.", "wrote a README")?;
        }
    }
    Ok(())
}

fn ping(summary: &str, message: &str) -> Result {
    let state = Path::new(&env::var("PI_LOOP_ROOT")?).join(env::var("PI_LOOP_SESSION")?);
    fs::write(state.join("summary.md"), summary)?;
    run(Command::new("pi-notify").arg(message))
}

fn run(command: &mut Command) -> Result {
    let status = command.status()?;
    if status.success() {
        Ok(())
    } else {
        Err(format!("a step failed with {status}").into())
    }
}
