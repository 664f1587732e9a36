//! `doctor`: tries each thing that a launch needs, and says how to mend what fails.

use std::env;
use std::fs::DirEntry;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use camino::{Utf8Path, Utf8PathBuf};
use pi_loop_core::{
    AgentKind, Brief, Error, Force, Multiplexer, Requirement, SandboxMode, Session, SessionName,
};
use rustix::fs::Access;

use crate::config::{self, Config, RepoConfig};
use crate::exit::{self, Failure, Result};
use crate::output::{self, BAD, DOUBTFUL, GOOD, styled};
use crate::remedy;
use crate::text::one_line;

/// What was found, or else what is wrong and how to mend it.
type Finding = Result<Found>;

enum Found {
    Sound(String),
    /// It should be mended, but a launch can go on.
    Doubtful(String),
}

use Found::{Doubtful, Sound};

pub fn doctor() -> Result<u8> {
    let config_files = Config::load().and_then(|_| RepoConfig::load(".".as_ref()));
    let config = Config::load().unwrap_or_else(|_| Config::without_file());
    let tmux = check_tmux(&config);
    let root = check_folder(config.root().path(), "PI_LOOP_ROOT");
    let store = check_folder(config.root().store(), "PI_LOOP_STORE");
    let can_launch = tmux.is_ok() && root.is_ok() && store.is_ok();
    let mut findings = vec![
        ("config", config_files.map(|_| Sound("no error".into()))),
        ("tmux", tmux),
        (
            "git",
            Requirement::git().check().map(Sound).map_err(Failure::from),
        ),
    ];
    findings.extend(check_agents(&config));
    findings.extend([
        ("key", check_key(&config, can_launch)),
        ("sandbox", check_sandbox(&config)),
        (
            "root",
            root.and_then(|root| Ok(Sound(format!("{root}, with the store at {}", store?)))),
        ),
        ("disk", Ok(Sound(disk_in_use(&config)))),
    ]);
    for (subject, finding) in &findings {
        let (mark, text) = match finding {
            Ok(Doubtful(found)) => (styled(DOUBTFUL, "warn"), found.clone()),
            Ok(Sound(found)) => (styled(GOOD, "ok  "), found.clone()),
            Err(problem) => (styled(BAD, "FAIL"), problem.to_string()),
        };
        output::line(&format!("{mark} {subject:7} {}", one_line(&text, 1000)))?;
    }
    let is_sound = findings.iter().all(|(_, finding)| finding.is_ok());
    Ok(if is_sound { 0 } else { exit::FAILED })
}

fn check_tmux(config: &Config) -> Finding {
    let version = Requirement::tmux().check()?;
    config.tmux().check()?;
    Ok(Sound(version))
}

/// Only pi is needed. Of the others, those are listed that are installed, and a fault of theirs is a warning.
fn check_agents(config: &Config) -> Vec<(&'static str, Finding)> {
    let mut findings = Vec::new();
    for &agent in AgentKind::ALL {
        let command = config.command_of(agent).unwrap_or_default();
        let is_in = |folder: PathBuf| {
            command
                .first()
                .is_some_and(|program| folder.join(program).is_file())
        };
        let check = || Ok(Sound(agent.requirement(config.command_of(agent)?).check()?));
        if agent == AgentKind::default() {
            findings.push((agent.name(), check()));
        } else if env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(is_in) {
            findings.push((
                agent.name(),
                check().or_else(|fault| Ok(Doubtful(format!("off, because {fault}")))),
            ));
        }
    }
    findings
}

fn disk_in_use(config: &Config) -> String {
    let megabytes = |folder: &Utf8Path| size_on_disk(folder.as_std_path()) as f64 / 1e6;
    let worktrees = config.worktrees().map_or(0.0, |folder| megabytes(&folder));
    format!(
        "{:.1} MB in the store and {worktrees:.1} MB in worktrees; `pi-loop gc` frees what has ended",
        megabytes(config.root().store())
    )
}

/// A file with several names counts for a share under each.
fn size_on_disk(folder: &Path) -> u64 {
    let size = |entry: DirEntry| match entry.metadata() {
        Ok(found) if found.is_dir() => size_on_disk(&entry.path()),
        found => found.map_or(0, |found| found.blocks() * 512 / found.nlink().max(1)),
    };
    folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(size)
        .sum()
}

fn check_sandbox(config: &Config) -> Finding {
    let mode = config.sandbox_mode()?;
    if mode == SandboxMode::Off {
        return Ok(Doubtful(
            "off, as the config or PI_LOOP_SANDBOX asks".into(),
        ));
    }
    match pi_loop_core::try_sandbox() {
        Ok(bubblewrap) => Ok(Sound(format!("on, with {bubblewrap}"))),
        Err(Error::NoSandbox { problem }) if mode == SandboxMode::Auto => Ok(Doubtful(format!(
            "off, because {problem}; {}",
            remedy::for_sandbox(&problem)
        ))),
        Err(error) => Err(error.into()),
    }
}

/// `variable` is the one that names another folder.
fn check_folder(folder: &Utf8Path, variable: &str) -> Result<String> {
    let nearest = folder
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(folder);
    if !nearest.is_dir() || rustix::fs::access(nearest.as_std_path(), Access::WRITE_OK).is_err() {
        return Err(Failure::Other(format!(
            "cannot make folders in `{nearest}`; name another in {variable}"
        )));
    }
    Ok(folder.to_string())
}

fn check_key(config: &Config, can_launch: bool) -> Finding {
    let Some(path) = config.key_file() else {
        let remedy = "write DEEPSEEK_API_KEY=… into ~/.myserver/deepseek.env, or name another file in PI_KEY_ENV";
        let found = key_variable()
            .or_else(pi_login)
            .ok_or(Failure::Other(format!("none found; {remedy}")))?;
        return Ok(Sound(format!("no key file; using {found}")));
    };
    let unreadable = |error| {
        Failure::Other(format!(
            "cannot read `{path}`: {error}; create it, or name another"
        ))
    };
    let mode = path.metadata().map_err(unreadable)?.permissions().mode();
    if can_launch {
        try_key_file(config, &path)?;
    }
    if mode & 0o077 != 0 {
        return Ok(Doubtful(format!(
            "{path}, which others may read: run `chmod 600` on it"
        )));
    }
    Ok(Sound(path.into_string()))
}

fn key_variable() -> Option<String> {
    let mut names = env::vars_os().map(|(name, _)| name.display().to_string());
    names.find(|name| name.ends_with("_API_KEY") && !name.starts_with("ANTHROPIC_"))
}

fn pi_login() -> Option<String> {
    let named = env::var("PI_CODING_AGENT_DIR").ok().map(Utf8PathBuf::from);
    let file = named
        .or_else(|| Some(config::home()?.join(".pi/agent")))?
        .join("auth.json");
    // pi writes `{}` there when it has no login.
    (file.metadata().ok()?.len() > 3).then(|| format!("pi's own login, in {file}"))
}

/// A key file is sourced only in a worker's terminal, so trying it takes a session.
fn try_key_file(config: &Config, path: &Utf8Path) -> Result<()> {
    let name: SessionName = format!("pi-loop-doctor-{}", std::process::id()).parse()?;
    let builder = config.builder(name.clone(), Brief::new("Exit.")?);
    let launched = builder
        .repo("/")
        .sandbox(SandboxMode::Off)
        .worker(["true"])
        .key_file(path)
        .launch(config.tmux());
    if let Ok(session) = Session::open(config.dir(Some(name.clone()))?, config.tmux()) {
        let _ = session.purge(Force::Yes);
    }
    match launched {
        Ok(_) => Ok(()),
        Err(error) => Err(Failure::Other(
            error.to_string().replace(name.as_str(), "a trial session"),
        )),
    }
}
