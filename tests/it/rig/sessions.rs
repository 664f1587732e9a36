//! Launching workers in a rig, and looking at them.

use std::process::Child;
use std::thread;

use serde_json::Value;

use super::{Reply, Rig, json_lines, quote, until};

impl Rig {
    /// Launches the real pi as `fix`, on a model that will give `replies`.
    #[track_caller]
    pub fn pi(&self, flags: &str, replies: impl IntoIterator<Item = Reply>) -> String {
        self.model.script(replies);
        self.ok(&format!("pi-launch fix ../brief.md {flags}"))
    }

    /// Launches a shell script as a plain worker.
    #[track_caller]
    pub fn plain(&self, session: &str, flags: &str, script: &str) -> String {
        self.ok(&format!(
            "pi-launch {session} ../brief.md {flags} --worker bash -- -c {}",
            quote(script)
        ))
    }

    /// Launches a plain worker that runs each line that it is sent, and then pings.
    #[track_caller]
    pub fn puppet(&self, session: &str, flags: &str) -> String {
        self.plain(
            session,
            flags,
            r#"while IFS= read -r line; do (eval "$line") </dev/null; pi-notify "exit $?"; done"#,
        )
    }

    /// Has a puppet run `line` as a round, and returns the report.
    #[track_caller]
    pub fn round(&self, session: &str, line: &str) -> Value {
        json_lines(&self.ok(&format!(
            "pi-loop send {session} {} --wait --json",
            quote(line)
        )))
        .remove(1)
    }

    /// The one report of `pi-watch --json`.
    #[track_caller]
    pub fn watch(&self, code: i32, arguments: &str) -> Value {
        let mut reports = json_lines(&self.exits(code, &format!("pi-watch --json {arguments}")));
        assert_eq!(reports.len(), 1, "{reports:?}");
        reports.remove(0)
    }

    /// Starts `pi-watch --json`, and returns when it is waiting on `session`.
    pub fn watcher(&self, session: &str, flags: &str) -> Child {
        let watcher = self.spawn(&format!("pi-watch --json {session} {flags}"));
        // It has the lock open from the moment that nothing can pass it by.
        self.eventually(&format!(
            "ls -l /proc/{}/fd | grep -c /{session}/watchers.lock",
            watcher.id()
        ));
        watcher
    }

    #[track_caller]
    pub fn assert_quiet(&self, session: &str) {
        assert_eq!(
            self.watch(124, &format!("{session} --timeout 0.3"))["outcome"],
            "timeout"
        );
    }

    pub fn status(&self, session: &str) -> Value {
        json_lines(&self.ok(&format!("pi-loop status {session} --json"))).remove(0)
    }

    #[track_caller]
    pub fn await_status(&self, session: &str, field: &str, value: impl Into<Value>) {
        let value = value.into();
        until(&format!("{session}'s {field} to be {value}"), || {
            (self.status(session)[field] == value).then_some(())
        });
    }

    #[track_caller]
    pub fn await_screen(&self, session: &str, text: &str) {
        self.eventually(&format!(
            "tmux capture-pane -pJ -t ={session}: | grep -cF -- {}",
            quote(text)
        ));
    }

    /// Types as a person would, and waits until it shows.
    pub fn type_in(&self, session: &str, text: &str) {
        self.ok(&format!("tmux send-keys -t ={session}: -l {}", quote(text)));
        self.await_screen(session, text);
    }

    pub fn keeper(&self, session: &str) -> u32 {
        self.ok(&format!("tmux display -p -t ={session}: '#{{pane_pid}}'"))
            .trim()
            .parse()
            .unwrap()
    }

    pub fn worker(&self, session: &str) -> u32 {
        let child_of = |pid: u32| {
            self.ok(&format!("pgrep -o -P {pid}"))
                .trim()
                .parse()
                .unwrap()
        };
        let child: u32 = child_of(self.keeper(session));
        let is_bubblewrap = self.read(&format!("/proc/{child}/comm")) == "bwrap\n";
        if is_bubblewrap {
            child_of(child_of(child))
        } else {
            child
        }
    }
}

/// The exit code and the reports of a watcher that was started earlier.
pub fn reports(mut watcher: Child) -> (i32, Vec<Value>) {
    let stdout = watcher.stdout.take().unwrap();
    let printed = thread::spawn(|| std::io::read_to_string(stdout).unwrap());
    let status = until("the watcher to exit", || watcher.try_wait().unwrap());
    (status.code().unwrap(), json_lines(&printed.join().unwrap()))
}
