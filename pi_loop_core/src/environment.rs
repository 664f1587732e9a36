//! The worker's environment: what is withheld from it, and what is added.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead};
use std::os::unix::ffi::OsStrExt;

use crate::git;
use crate::settings::Settings;
use crate::state_dir::StateDir;
use crate::{program, text};

pub(crate) type Variables = BTreeMap<OsString, OsString>;

/// Set to the run's id, by which its processes can be found even when the keeper is gone.
const RUN: &str = "PI_LOOP_RUN";

/// For a process that has none.
pub(crate) const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

const SUPERVISOR: &[&str] = &["CLAUDECODE", "CLAUDE_*", "ANTHROPIC_*"];
const SECRET: &[&str] = &["*_TOKEN", "*_KEY", "*SECRET*", "*PASSWORD*"];
pub(crate) fn is_among(name: &OsStr, patterns: &[impl AsRef<str>]) -> bool {
    let name = name.to_string_lossy();
    patterns
        .iter()
        .any(|pattern| text::matches(pattern.as_ref(), &name))
}

fn is_private(name: &OsStr) -> bool {
    is_among(&name.to_ascii_uppercase(), SECRET)
        || is_among(name, SUPERVISOR)
        || is_among(name, git::LOCATION_VARIABLES)
}

/// The launcher's environment, parted into what a worker gets and the names of what it does not.
pub(crate) struct Environment {
    pub variables: Variables,
    pub withheld: Vec<String>,
}

impl Environment {
    pub fn new(launcher: &Variables, pass_env: &[String], has_key_file: bool) -> Environment {
        let passes = |name: &OsStr| {
            let is_the_key =
                !has_key_file && is_among(name, &["*_API_KEY"]) && !is_among(name, SUPERVISOR);
            !is_private(name) || is_the_key || is_among(name, pass_env)
        };
        let (variables, withheld): (Variables, Variables) = launcher
            .clone()
            .into_iter()
            .partition(|(name, _)| passes(name));
        Environment {
            variables,
            withheld: withheld
                .keys()
                .map(|name| name.display().to_string())
                .collect(),
        }
    }

    /// The same, with what ties a process to its session: the guard, `pi-notify` and the run's mark.
    pub fn of_worker(launcher: &Variables, dir: &StateDir, settings: &Settings) -> Environment {
        let mut worker =
            Environment::new(launcher, &settings.pass_env, settings.key_file.is_some());
        let ours = [
            ("PI_LOOP_SESSION", dir.name().as_str()),
            ("PI_LOOP_ROOT", dir.root().as_str()),
            (RUN, &settings.run),
            ("PWD", settings.workdir.as_str()),
        ];
        worker
            .variables
            .extend(ours.map(|(name, value)| (name.into(), value.into())));
        put_guard_first(&mut worker.variables, dir);
        worker
    }
}

/// What a multiplexer's server may inherit, should we be the ones to start it. It outlives the session and
/// serves the user's other terminals, so it gets nothing private and nothing of a worker that launches it.
pub(crate) fn for_server(launcher: &Variables) -> Variables {
    let mut variables = launcher.clone();
    variables.retain(|name, _| !is_private(name) && !is_among(name, &[RUN, "PI_LOOP_SESSION"]));
    if let Some(path) = variables.get_mut(OsStr::new("PATH")) {
        *path = env::join_paths(program::unguarded(path)).unwrap_or_default();
    }
    variables
}

/// Leaves out any other session's guard, so that a worker started by a worker passes through only one.
pub(crate) fn put_guard_first(variables: &mut Variables, dir: &StateDir) {
    let rest = path_of(variables);
    let folders = [dir.links().into()]
        .into_iter()
        .chain(program::unguarded(&rest));
    variables.insert(
        "PATH".into(),
        env::join_paths(folders).unwrap_or(rest.clone()),
    );
}

pub(crate) fn path_of(variables: &Variables) -> OsString {
    variables
        .get(OsStr::new("PATH"))
        .cloned()
        .unwrap_or_else(|| USUAL_PATH.into())
}

pub(crate) fn mark(settings: &Settings) -> String {
    format!("{RUN}={}", settings.run)
}

/// Reads `NAME=value` entries, each ended by a NUL, up to an empty one or the end. Says which it was.
pub(crate) fn parse(source: impl BufRead) -> io::Result<(Variables, bool)> {
    let mut variables = Variables::new();
    for entry in source.split(0) {
        let entry = entry?;
        let Some(at) = entry.iter().position(|&byte| byte == b'=') else {
            return Ok((variables, true));
        };
        variables.insert(
            OsStr::from_bytes(&entry[..at]).into(),
            OsStr::from_bytes(&entry[at + 1..]).into(),
        );
    }
    Ok((variables, false))
}
