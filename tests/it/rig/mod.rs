//! A world for one test: a scratch HOME, state root and repo, a private tmux server, an environment built from
//! empty, and a scripted model for the real pi. The benchmark uses it too.

pub mod claude;
pub mod model;
mod sessions;
mod wire;

use std::collections::BTreeMap;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use assert_cmd::assert::Assert;
use camino::{Utf8Path, Utf8PathBuf};
use pi_loop_core::{StateDir, StateRoot};
use predicates::str::contains;
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

pub use self::model::{Gate, Model, Reply, bash, hang, say};
pub use self::sessions::reports;

pub const KEY: &str = "sk-test-4f9a1c77e2b05d38";
/// Only a test that is failing waits this long.
const DEADLINE: Duration = Duration::from_secs(60);
const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Rig {
    pub top: Utf8PathBuf,
    pub home: Utf8PathBuf,
    pub root: Utf8PathBuf,
    /// The default store, in the scratch HOME.
    pub store: Utf8PathBuf,
    pub repo: Utf8PathBuf,
    pub env: BTreeMap<String, String>,
    pub model: Model,
    /// The user id that every shell line has, in a user namespace, if not that of the tests.
    pub user: Option<u32>,
    _scratch: tempfile::TempDir,
}

/// A program under `target/tools`.
pub fn tool(path: &str) -> Utf8PathBuf {
    let path = Utf8Path::new(PROJECT).join("target/tools").join(path);
    assert!(
        path.exists(),
        "{path} is missing: run tests/run, which installs it"
    );
    path
}

/// A program on this machine's PATH.
pub fn installed(name: &str) -> Utf8PathBuf {
    let found = env::var("PATH")
        .unwrap()
        .split(':')
        .map(|dir| Utf8Path::new(dir).join(name))
        .find(|p| p.is_file());
    found.unwrap_or_else(|| panic!("the tests need {name} on PATH"))
}

pub fn binaries() -> &'static Utf8Path {
    Utf8Path::new(env!("CARGO_BIN_EXE_pi-loop"))
        .parent()
        .unwrap()
}

#[track_caller]
pub fn until<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(100)),
        );
    }
}

pub fn kill(pid: u32, signal: Signal) {
    let _ = rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
}

/// The peak memory in the text of a `/proc/PID/status`.
pub fn peak_memory_kb(status: &str) -> u32 {
    let (_, rest) = status.split_once("VmHWM:").unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

pub fn quote(text: &str) -> String {
    shlex::try_quote(text).unwrap().into_owned()
}

/// A table without its padding.
pub fn single_spaced(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The `field` of each object in a JSON array, as text.
pub fn each(array: &Value, field: &str) -> Vec<String> {
    array
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item[field].as_str().unwrap().to_owned())
        .collect()
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}")))
        .collect()
}

#[macro_export]
macro_rules! assert_has {
    ($text:expr, $($part:expr),+ $(,)?) => {{
        let text = $text.to_string();
        $(assert!(text.contains(&$part[..]), "no {:?} in:\n{text}", $part);)+
    }};
}

impl Rig {
    /// The repo is an empty folder, not yet in git. `../brief.md` is a brief.
    pub fn new() -> Rig {
        // Not in TMPDIR, which can be too long for a socket's path.
        Rig::within("/tmp")
    }

    pub fn within(folder: &str) -> Rig {
        let scratch = tempfile::Builder::new()
            .prefix("pi-loop.")
            .tempdir_in(folder)
            .unwrap();
        let top = Utf8Path::from_path(scratch.path())
            .unwrap()
            .canonicalize_utf8()
            .unwrap();
        let [home, root, repo, bin, tmp] =
            ["home", "state", "repo", "bin", "tmp"].map(|name| top.join(name));
        [&home, &root, &repo, &bin, &tmp]
            .iter()
            .for_each(|dir| fs::create_dir(dir).unwrap());
        let env = [
            (
                "PATH",
                format!("{bin}:{}:{PROJECT}/tests/scripts:/usr/bin:/bin", binaries()),
            ),
            ("HOME", home.to_string()),
            ("TMPDIR", tmp.to_string()),
            ("TMUX_TMPDIR", top.to_string()),
            ("PI_LOOP_ROOT", root.to_string()),
            // A sandbox that cannot be made must fail the tests, and not be left out.
            (
                "PI_LOOP_SANDBOX",
                env::var("TEST_SANDBOX").unwrap_or("on".into()),
            ),
            ("PI_OFFLINE", "1".into()),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
            ("LANG", "C.UTF-8".into()),
            ("SHELL", "/bin/sh".into()),
            ("TERM", "xterm-256color".into()),
        ];
        let env = env.map(|(name, value)| (name.to_owned(), value)).into();
        let rig = Rig {
            store: home.join(".local/state/pi-loop"),
            top,
            home,
            root,
            repo,
            env,
            model: Model::start(),
            user: None,
            _scratch: scratch,
        };
        rig.link("node", &tool("bin/node"));
        rig.link("pi", &tool("npm/node_modules/.bin/pi"));
        rig.link("bwrap", &tool("bin/bwrap"));
        rig.link("tmux", &installed("tmux"));
        rig.link("git", &installed("git"));
        rig.write("../brief.md", "Fix the bug.\n");
        rig.write(
            "~/.gitconfig",
            "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n",
        );
        rig.write(
            "~/.myserver/deepseek.env",
            &format!("DEEPSEEK_API_KEY={KEY}\n"),
        );
        rig.pi_model(json!({ "id": "scripted" }));
        rig.pi_settings(json!({}));
        rig
    }

    /// The repo has one commit, with `a.txt` and `b.txt` of twenty numbered lines each.
    pub fn in_git() -> Rig {
        Rig::new().with_git()
    }

    pub fn with_git(self) -> Rig {
        self.ok("git init -q && seq 20 | tee a.txt > b.txt && git add . && git commit -qm start");
        self
    }

    /// For a test of what only a worker outside the sandbox can do.
    pub fn unsandboxed(mut self) -> Rig {
        self.env.insert("PI_LOOP_SANDBOX".into(), "off".into());
        self
    }

    /// For a test of the sandbox, whatever `TEST_SANDBOX` says.
    pub fn sandboxed(mut self) -> Rig {
        self.env.insert("PI_LOOP_SANDBOX".into(), "on".into());
        self
    }

    pub fn pi_model(&self, model: Value) {
        self.pi_models(json!([model]));
    }

    pub fn pi_models(&self, models: Value) {
        let url = format!("http://127.0.0.1:{}/v1", self.model.port);
        let provider = json!({ "baseUrl": url, "api": "openai-completions", "apiKey": "$DEEPSEEK_API_KEY", "models": models });
        self.write(
            "~/.pi/agent/models.json",
            &json!({ "providers": { "scripted": provider } }).to_string(),
        );
    }

    pub fn pi_settings(&self, mut settings: Value) {
        settings["defaultProvider"] = "scripted".into();
        settings["defaultModel"] = "scripted".into();
        settings["retry"] = json!({ "baseDelayMs": 10 });
        self.write("~/.pi/agent/settings.json", &settings.to_string());
    }

    /// From the repo, or from HOME after `~/`.
    pub fn path(&self, path: &str) -> Utf8PathBuf {
        path.strip_prefix("~/")
            .map_or_else(|| self.repo.join(path), |rest| self.home.join(rest))
    }

    pub fn state_root(&self) -> StateRoot {
        StateRoot::new(&self.root).with_store(&self.store)
    }

    /// A session's folder in the store.
    pub fn private(&self, session: &str) -> Utf8PathBuf {
        StateDir::new(self.state_root(), session.parse().unwrap())
            .private_path()
            .to_owned()
    }

    pub fn journal(&self, session: &str) -> Utf8PathBuf {
        self.private(session).join("journal.jsonl")
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn link(&self, name: &str, program: &Utf8Path) {
        let _ = fs::remove_file(self.top.join("bin").join(name));
        symlink(program, self.top.join("bin").join(name)).unwrap();
    }

    /// Puts a shell script on the PATH.
    pub fn program(&self, name: &str, script: &str) {
        // Copied by another process: a file that this one has open for writing cannot be run while any
        // other test's child is between fork and exec.
        self.write("../tmp/program", &format!("#!/bin/bash\n{script}\n"));
        fs::set_permissions(
            self.path("../tmp/program"),
            fs::Permissions::from_mode(0o755),
        )
        .unwrap();
        self.ok(&format!(
            "rm -f ../bin/{name} && cp -p ../tmp/program ../bin/{name}"
        ));
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(&self.env)
            .current_dir(&self.repo)
            .stdin(Stdio::null());
        command
    }

    fn shell(&self, line: &str) -> Command {
        let mut bash = self.command("/bin/bash");
        if let Some(user) = self
            .user
            .filter(|user| *user != rustix::process::getuid().as_raw())
        {
            bash = self.command(installed("unshare"));
            bash.args([
                format!("--map-user={user}"),
                format!("--map-group={user}"),
                "/bin/bash".into(),
            ]);
        }
        bash.args(["--norc", "-o", "pipefail", "-c", line]);
        bash
    }

    /// Runs a shell line in the repo.
    pub fn run(&self, line: &str) -> Assert {
        assert_cmd::Command::from_std(self.shell(line))
            .timeout(DEADLINE * 2)
            .assert()
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.exits(0, line)
    }

    /// Returns standard output.
    #[track_caller]
    pub fn exits(&self, code: i32, line: &str) -> String {
        String::from_utf8_lossy(&self.run(line).code(code).get_output().stdout).into_owned()
    }

    /// Expects exit 1 and `cause` on standard error, and returns that.
    #[track_caller]
    pub fn fails(&self, line: &str, cause: &str) -> String {
        String::from_utf8_lossy(
            &self
                .run(line)
                .code(1)
                .stderr(contains(cause))
                .get_output()
                .stderr,
        )
        .into_owned()
    }

    #[track_caller]
    pub fn eventually(&self, line: &str) {
        until(line, || {
            self.run(line).get_output().status.success().then_some(())
        });
    }

    /// Starts a shell line, which replaces its shell.
    pub fn spawn(&self, line: &str) -> Child {
        let mut shell = self.shell(&format!("exec {line}"));
        shell
            .process_group(0)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }

    /// The living processes that this rig started, known by their HOME: id and command line.
    pub fn processes(&self) -> Vec<(u32, String)> {
        let mark = format!("HOME={}\0", self.home);
        let read = |pid: u32, file: &str| {
            String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default())
                .into_owned()
        };
        let pids = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter(|&pid| read(pid, "environ").contains(&mark))
            .map(|pid| (pid, read(pid, "cmdline").replace('\0', " ")))
            .collect()
    }

    pub fn runs(&self, command: &str) -> bool {
        self.processes()
            .iter()
            .any(|(_, line)| line.starts_with(command))
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if thread::panicking() {
            let evidence = "for s in ~/.local/state/pi-loop/*-*/*; do tail -n 80 $s/journal.jsonl | grep . | cut -c 20-300; \
                tmux capture-pane -p -t =${s##*/}: | grep '[a-z]'; done 2>&1 | head -n 120";
            eprintln!(
                "{}",
                String::from_utf8_lossy(&self.run(evidence).get_output().stdout)
            );
        }
        for _ in 0..200 {
            let left = self.processes();
            if left.is_empty() {
                break;
            }
            left.iter().for_each(|(pid, _)| kill(*pid, Signal::KILL));
            thread::sleep(Duration::from_millis(5));
        }
    }
}
