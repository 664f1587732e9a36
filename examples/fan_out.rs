//! Several workers, each in its own worktree, and one watcher: `cargo run --example fan_out`.
//!
//! A shell script stands in for pi, so this needs no key. Without `.worker(…)` it would be pi.

use std::error::Error;
use std::process::Command;

use camino::Utf8Path;
use pi_loop_core::{Brief, Force, Outcome, Session, Tmux, Watcher};

/// Writes the first line of its brief into a file of its own.
const STAND_IN: &str =
    r#"echo "$0" | head -n 1 > "$PI_LOOP_SESSION.md"; pi-notify "wrote $PI_LOOP_SESSION.md""#;

fn main() -> Result<(), Box<dyn Error>> {
    pi_loop_core::run_helper_if_invoked();

    let scratch = tempfile::tempdir_in("/tmp")?;
    let top =
        Utf8Path::from_path(scratch.path()).ok_or("the scratch folder's path is not UTF-8")?;
    let repo = top.join("app");
    let tmux = Tmux::default().socket(top.join("tmux.socket"));
    let start = "git init -q app && git -C app -c user.name=Demo -c user.email=demo@example.invalid \
        -c commit.gpgSign=false commit -q --allow-empty -m start";
    Command::new("sh")
        .args(["-c", start])
        .current_dir(top)
        .status()?;

    let mut working = Vec::new();
    for topic in ["install", "usage", "faq"] {
        let builder = Session::builder(
            topic.parse()?,
            Brief::new(&format!("Write the {topic} page."))?,
        )
        .repo(&repo)
        .root(top.join("state"))
        .store(top.join("store"))
        .worktree(top.join("worktrees"))
        .check(format!("test -s {topic}.md"))
        .worker(["sh", "-c", STAND_IN]);
        working.push(builder.launch(tmux.clone())?);
    }

    while !working.is_empty() {
        for report in Watcher::new(working.clone()).wait()?.mark_read()? {
            for session in working.extract_if(.., |session| *session.name() == report.session) {
                if report.outcome != Outcome::Ping || report.checks_failed() {
                    return Err(format!("{} ended with {}", report.session, report.outcome).into());
                }
                for change in session.apply()?.changes {
                    println!("{}: applied {change}", report.session);
                }
                session.purge(Force::No)?;
            }
        }
    }
    Ok(())
}
