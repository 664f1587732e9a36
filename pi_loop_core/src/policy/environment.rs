//! The worker's environment: what is withheld from it, and what is added.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use crate::model::variables::{
    self, RUN_VARIABLE, SESSION_VARIABLE, SUPERVISOR_VARIABLES, Variables, WITHHELD_VARIABLE,
    is_among,
};
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::sys::program;
use crate::tree::worktree::cargo;
use crate::tree::worktree::relocation::Relocation;

/// These keep their values in a worktree, even if they lead into the user's tree.
const NOT_THE_PROJECTS: &[&str] = &["HOME", "XDG_*", "PI_*", "TMPDIR", "TMUX*"];

/// The launcher's environment, parted into what a worker gets and the names of what it does not.
pub(crate) struct WorkerEnvironment {
    pub variables: Variables,
    pub withheld: Vec<String>,
}

impl WorkerEnvironment {
    pub fn new(
        launcher: &Variables,
        files: &SessionFiles,
        settings: &Settings,
    ) -> WorkerEnvironment {
        let (mut variables, withheld): (Variables, Variables) = launcher
            .clone()
            .into_iter()
            .partition(|(name, _)| may_pass(name, settings));
        let withheld: Vec<String> = withheld
            .keys()
            .map(|name| name.display().to_string())
            .collect();
        point_at_worktree(&mut variables, settings);
        let root = files.dir().root();
        let added = [
            (SESSION_VARIABLE, files.name().as_str()),
            ("PI_LOOP_ROOT", root.path().as_str()),
            ("PI_LOOP_STORE", root.store().as_str()),
            (RUN_VARIABLE, &settings.run),
            (WITHHELD_VARIABLE, &withheld.join(" ")),
            ("PWD", settings.workdir_as_seen().as_str()),
        ];
        for (name, value) in added {
            variables.insert(name.into(), value.into());
        }
        put_guard_first(&mut variables, files);
        WorkerEnvironment {
            variables,
            withheld,
        }
    }
}

fn point_at_worktree(variables: &mut Variables, settings: &Settings) {
    let Some(worktree) = &settings.worktree else {
        return;
    };
    let relocation = Relocation::of(settings);
    for (name, value) in variables.iter_mut() {
        if !is_among(name, NOT_THE_PROJECTS) {
            *value = OsString::from_vec(relocation.of_text(value.as_bytes()));
        }
    }
    cargo::separate_output(variables, worktree, settings.repo.as_ref());
    if worktree.programs().exists() {
        let mut path = OsString::from(format!("{}:", worktree.programs()));
        path.push(variables::path_of(variables));
        variables.insert("PATH".into(), path);
    }
}

fn may_pass(name: &OsStr, settings: &Settings) -> bool {
    // Without a key file, the worker's key can only be in the environment.
    let is_the_key = settings.own_variables.is_none()
        && settings.key_file.is_none()
        && is_among(name, &["*_API_KEY", "AWS_BEARER_TOKEN_BEDROCK"])
        && !is_among(name, SUPERVISOR_VARIABLES);
    !variables::is_private(name)
        || is_the_key
        || is_agents_own(name, settings)
        || is_among(name, &settings.pass_env)
}

fn is_agents_own(name: &OsStr, settings: &Settings) -> bool {
    is_among(name, settings.own_variables.as_deref().unwrap_or_default())
}

/// Whether the worker gets this variable of the key file, which may also hold the keys of other agents.
pub(crate) fn is_for_agent(name: &OsStr, settings: &Settings) -> bool {
    settings.own_variables.is_none()
        || is_agents_own(name, settings)
        || is_among(name, &settings.pass_env)
}

/// Whether the checks go without this variable of the worker's.
pub(crate) fn is_kept_from_checks(name: &OsStr, settings: &Settings) -> bool {
    variables::is_secret(name)
        && is_agents_own(name, settings)
        && !is_among(name, &settings.pass_env)
}

/// Any other session's guard is left out, so that a worker started by a worker passes through only one.
pub(crate) fn put_guard_first(variables: &mut Variables, files: &SessionFiles) {
    let path = variables::path_of(variables);
    let folders = [files.links().into()]
        .into_iter()
        .chain(program::real_folders(&path));
    if let Ok(guarded) = env::join_paths(folders) {
        variables.insert("PATH".into(), guarded);
    }
}

/// The entry that every process of this run has in its environment.
pub(crate) fn mark_of_run(settings: &Settings) -> String {
    format!("{RUN_VARIABLE}={}", settings.run)
}
