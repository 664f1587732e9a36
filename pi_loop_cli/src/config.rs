//! Settings from the environment and the two config files. Flags are laid over them by each command.
//!
//! A repo's file is read with a narrower type than the user's: a repository that was only cloned must not
//! choose the program that runs, the secrets that it sees, or the rules that it may break.

use std::env;
use std::io::ErrorKind;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use pi_loop_core::{
    AgentKind, Brief, Budget, Caller, Guardrails, Limits, SandboxMode, Session, SessionBuilder,
    SessionName, StandBy, StateDir, StateRoot, Tmux,
};
use serde::{Deserialize, de::DeserializeOwned};

use crate::exit::{Failure, Result};
use crate::{amount, duration};

const DEFAULT_KEY_FILE: &str = ".myserver/deepseek.env";

/// `~/.config/pi-loop/config.toml`, with the environment laid over it.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pi: Option<String>,
    claude: Option<String>,
    codex: Option<String>,
    #[serde(deserialize_with = "amount::deserialize_cost")]
    max_cost: Option<f64>,
    #[serde(deserialize_with = "amount::deserialize_tokens")]
    max_tokens: Option<u64>,
    #[serde(deserialize_with = "duration::deserialize")]
    max_time: Option<Duration>,
    pub max_repeats: Option<u32>,
    #[serde(deserialize_with = "duration::deserialize")]
    pub retry: Option<Duration>,
    #[serde(rename = "key_file")]
    pub named_key_file: Option<Utf8PathBuf>,
    pub pass_env: Vec<String>,
    pub tmux_socket: Option<Utf8PathBuf>,
    root: Option<Utf8PathBuf>,
    store: Option<Utf8PathBuf>,
    worktrees: Option<Utf8PathBuf>,
    pub spare: Vec<String>,
    pub agents: Vec<String>,
    pub checks: Vec<String>,
    pub protect: Vec<String>,
    pub links: Vec<Utf8PathBuf>,
    #[serde(deserialize_with = "duration::deserialize")]
    timeout: Option<Duration>,
    #[serde(deserialize_with = "duration::deserialize")]
    stall: Option<Duration>,
    #[serde(deserialize_with = "duration::deserialize")]
    pub check_timeout: Option<Duration>,
    pub on_wake: Option<String>,
    pub guard: Guardrails,
    pub sandbox: SandboxConfig,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxConfig {
    mode: SandboxMode,
    pub write: Vec<Utf8PathBuf>,
    pub read: Vec<Utf8PathBuf>,
}

/// The repo's `.pi-loop.toml`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RepoConfig {
    pub checks: Option<Vec<String>>,
    pub protect: Vec<String>,
    pub links: Option<Vec<Utf8PathBuf>>,
    #[serde(deserialize_with = "duration::deserialize")]
    timeout: Option<Duration>,
    #[serde(deserialize_with = "duration::deserialize")]
    stall: Option<Duration>,
    #[serde(deserialize_with = "duration::deserialize")]
    pub check_timeout: Option<Duration>,
    pub guard: AddedRules,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AddedRules {
    pub block: Vec<String>,
}

impl Config {
    pub fn load() -> Result<Config> {
        let folders = [
            variable("XDG_CONFIG_HOME").map(Utf8PathBuf::from),
            home().map(|home| home.join(".config")),
        ];
        let path = folders
            .into_iter()
            .flatten()
            .map(|folder| folder.join("pi-loop/config.toml"))
            .find(|path| path.exists());
        let Some(path) = path else {
            return Ok(Config::without_file());
        };
        Ok(read::<Config>(&path, "")?.with_environment(path.parent().unwrap_or(&path)))
    }

    pub fn without_file() -> Config {
        Config::default().with_environment("".as_ref())
    }

    /// Relative paths in the file are from its `folder`.
    fn with_environment(mut self, folder: &Utf8Path) -> Config {
        for (setting, name) in [
            (&mut self.named_key_file, Some("PI_KEY_ENV")),
            (&mut self.root, Some("PI_LOOP_ROOT")),
            (&mut self.store, Some("PI_LOOP_STORE")),
            (&mut self.tmux_socket, Some("PI_LOOP_TMUX_SOCKET")),
            (&mut self.worktrees, None),
        ] {
            let written = setting
                .take()
                .map(|path| folder.join(expand_home(path.as_str())));
            *setting = name
                .and_then(variable)
                .map(|path| expand_home(&path))
                .or(written);
        }
        for paths in [&mut self.sandbox.write, &mut self.sandbox.read] {
            // One config may serve machines of which only some have the path.
            let written = paths
                .iter()
                .map(|path| folder.join(expand_home(path.as_str())));
            *paths = written.filter(|path| path.exists()).collect();
        }
        self
    }

    pub fn root(&self) -> StateRoot {
        let root = StateRoot::new(
            self.root
                .as_deref()
                .unwrap_or(StateDir::DEFAULT_ROOT.as_ref()),
        );
        match &self.store {
            Some(store) => root.with_store(store),
            None => root,
        }
    }

    /// Prepares a launch under our root and into our store.
    pub fn builder(&self, session: SessionName, brief: Brief) -> SessionBuilder {
        let root = self.root();
        Session::builder(session, brief)
            .root(root.path())
            .store(root.store())
            .caller(Caller::current())
    }

    pub fn tmux(&self) -> Tmux {
        match &self.tmux_socket {
            Some(socket) => Tmux::default().socket(socket),
            None => Tmux::default(),
        }
    }

    /// Whether the caller is an agent that our hooks wake, so that it has no need to watch.
    pub fn is_caller_woken(&self) -> bool {
        StandBy::new(self.root(), self.tmux(), Caller::current())
            .is_some_and(|stand_by| stand_by.is_in_place())
    }

    pub fn limits(&self) -> Limits {
        Limits {
            timeout: self.timeout,
            stall: self.stall,
        }
    }

    /// The key file to use. One that the user has named must exist, while the default one may be absent.
    pub fn key_file(&self) -> Option<Utf8PathBuf> {
        self.named_key_file
            .clone()
            .or_else(|| Some(home()?.join(DEFAULT_KEY_FILE)).filter(|path| path.exists()))
    }

    pub fn sandbox_mode(&self) -> Result<SandboxMode> {
        let Some(word) = variable("PI_LOOP_SANDBOX") else {
            return Ok(self.sandbox.mode);
        };
        serde_json::from_value(word.as_str().into()).map_err(|_| {
            Failure::Other(format!(
                "PI_LOOP_SANDBOX is `{word}`; make it `auto`, `on` or `off`"
            ))
        })
    }

    pub fn command_of(&self, agent: AgentKind) -> Result<Vec<String>> {
        let named = match agent {
            AgentKind::Pi => self.pi.as_deref(),
            AgentKind::Claude => self.claude.as_deref(),
            AgentKind::Codex => self.codex.as_deref(),
            _ => None,
        };
        split_command(named.unwrap_or(agent.name()))
    }

    pub fn budget(&self) -> Budget {
        Budget {
            cost: self.max_cost,
            tokens: self.max_tokens,
            time: self.max_time,
        }
    }

    /// Worktrees are not under the state root, because `/tmp` is emptied at a reboot, and unapplied work is nowhere else.
    pub fn worktrees(&self) -> Result<Utf8PathBuf> {
        let data = variable("XDG_DATA_HOME")
            .map(Utf8PathBuf::from)
            .or_else(|| Some(home()?.join(".local/share")));
        let found = self
            .worktrees
            .clone()
            .or(data.map(|data| data.join("pi-loop/worktrees")));
        found.ok_or_else(|| Failure::Other("there is no place for a worktree; set HOME".into()))
    }

    /// The state directory of this session, or of the default one.
    pub fn dir(&self, session: Option<SessionName>) -> Result<StateDir> {
        let name = match session {
            Some(name) => name,
            None => variable("PI_LOOP_SESSION")
                .map(|name| name.parse())
                .transpose()?
                .unwrap_or_default(),
        };
        Ok(StateDir::new(self.root(), name))
    }

    pub fn open(&self, session: SessionName) -> Result<Session> {
        Ok(Session::open(self.dir(Some(session))?, self.tmux())?.for_caller(Caller::current()))
    }
}

/// The top of the git repository that `folder` is in, if any.
pub fn top_of_repository(folder: &Utf8Path) -> Option<&Utf8Path> {
    folder.ancestors().find(|above| above.join(".git").exists())
}

impl RepoConfig {
    /// Reads the file in `repo`, or in a folder above it in the same git repository.
    pub fn load(repo: &Utf8Path) -> Result<RepoConfig> {
        let repo = repo.canonicalize_utf8().unwrap_or_else(|_| repo.to_owned());
        let top = top_of_repository(&repo).unwrap_or(&repo);
        let path = repo
            .ancestors()
            .take_while(|folder| folder.starts_with(top))
            .map(|folder| folder.join(".pi-loop.toml"))
            .find(|path| path.exists());
        let hint = "\nWhat only the user may set belongs in ~/.config/pi-loop/config.toml.";
        path.map_or(Ok(RepoConfig::default()), |path| read(&path, hint))
    }

    pub fn limits(&self) -> Limits {
        Limits {
            timeout: self.timeout,
            stall: self.stall,
        }
    }
}

pub fn parse_agent(name: &str) -> std::result::Result<AgentKind, String> {
    let names: Vec<&str> = AgentKind::ALL.iter().map(|agent| agent.name()).collect();
    let found = AgentKind::ALL.iter().find(|agent| agent.name() == name);
    found
        .copied()
        .ok_or_else(|| format!("expected one of {}", names.join(", ")))
}

/// Splits a command as a shell would, without running one.
pub fn split_command(command: &str) -> Result<Vec<String>> {
    let unclosed = || {
        Failure::Other(format!(
            "the command `{command}` has a quote that is not closed"
        ))
    };
    Ok(shlex::split(command)
        .ok_or_else(unclosed)?
        .iter()
        .map(|word| expand_home(word).into_string())
        .collect())
}

pub fn home() -> Option<Utf8PathBuf> {
    env::home_dir().and_then(|home| home.try_into().ok())
}

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn expand_home(path: &str) -> Utf8PathBuf {
    let rest = if path == "~" {
        Some("")
    } else {
        path.strip_prefix("~/")
    };
    rest.and_then(|rest| Some(home()?.join(rest)))
        .unwrap_or_else(|| path.into())
}

fn read<T: DeserializeOwned>(path: &Utf8Path, unknown_key_hint: &str) -> Result<T> {
    let failure = |problem| Failure::Config {
        path: path.to_owned(),
        problem,
    };
    if !path.is_file() {
        return Err(failure("it is not a regular file".into()));
    }
    let text = std::fs::read_to_string(path).map_err(|error| match error.kind() {
        ErrorKind::InvalidData => failure("it is not UTF-8; save it as UTF-8".into()),
        _ => failure(error.to_string()),
    })?;
    // The line is named and not quoted: a repo's file may be a link to a secret one.
    toml::from_str(&text).map_err(|error| {
        let before = error
            .span()
            .and_then(|span| text.get(..span.start))
            .unwrap_or_default();
        let hint = if error.message().starts_with("unknown field") {
            unknown_key_hint
        } else {
            ""
        };
        failure(format!(
            "line {}: {}{hint}",
            before.matches('\n').count() + 1,
            error.message()
        ))
    })
}
