//! The sandbox: bubblewrap, with all that is not the worker's own read-only or hidden.
//!
//! | File | Job |
//! |---|---|
//! | `places.rs` | the tables of caches, logins and sockets |
//! | `machine.rs`, `tree.rs` | the mounts for those, and for the tree |
//! | `git_folder.rs` | a stand-in for `.git`, where git's index must be writable |
//! | `mounts.rs` | the mounts as bubblewrap's arguments |
//! | `trial.rs` | finding out whether this machine can do it |

pub(crate) mod git_folder;
mod machine;
mod mounts;
mod places;
mod tree;
pub(crate) mod trial;

use std::ffi::OsStr;
use std::process::Command;

use camino::{Utf8Path, Utf8PathBuf};

use self::mounts::{Access, Mount, Mounts};
use super::rules::Rules;
use crate::model::error::Result;
use crate::model::sandbox::SandboxSettings;
use crate::model::variables::Variables;
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::sys::files;
use crate::tree::git;

/// What root may still do. None of it reaches past a read-only mount, and without it root could not edit a tree
/// that another user owns, or unpack an archive.
const ROOTS_CAPABILITIES: &str =
    "CAP_CHOWN CAP_DAC_OVERRIDE CAP_FOWNER CAP_KILL CAP_NET_BIND_SERVICE CAP_SETGID CAP_SETUID";

/// git has no helper for this scheme, so a push fails with these words.
const NO_PUSH_CONFIG: &str = "[url \"pi-loop-blocks-git-push://\"]\n\tpushInsteadOf =\n";

/// Who runs in a sandbox.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Occupant {
    Worker,
    Checks,
}

impl Occupant {
    pub fn name(self) -> &'static str {
        match self {
            Occupant::Worker => "worker",
            Occupant::Checks => "checks",
        }
    }
}

/// A sandbox that is ready to start, any number of times but one at a time.
pub(crate) struct Sandbox<'a> {
    bubblewrap: &'a Utf8Path,
    arguments: Vec<String>,
}

impl<'a> Sandbox<'a> {
    /// Makes the folders and files that the sandbox needs. Returns `None` if the session has no sandbox.
    /// `variables` is the occupant's environment.
    pub fn prepare(
        files: &SessionFiles,
        settings: &'a Settings,
        variables: &Variables,
        occupant: Occupant,
    ) -> Result<Option<Sandbox<'a>>> {
        let Some(sandbox) = &settings.sandbox else {
            return Ok(None);
        };
        let mut mounts = Mounts::default();
        machine::open_scratch_space(&mut mounts, variables);
        let secrets = settings.key_file.iter().chain(&sandbox.hidden);
        for secret in secrets.clone() {
            mounts.set(secret, Access::Hidden);
        }
        // A plain worker may be an agent too.
        let own_names = match occupant {
            Occupant::Worker => vec![settings.agent.as_str(), settings.program_name()],
            Occupant::Checks => Vec::new(),
        };
        machine::hide_logins(
            &mut mounts,
            variables,
            &own_names,
            settings.workdir_as_seen(),
        );
        let git_folder = tree::show(&mut mounts, files, settings, occupant)?;
        lift(&mut mounts, sandbox, settings);
        show_session(&mut mounts, files)?;
        mounts.pin_folders_outside(settings.tree_as_seen());
        machine::seal_folders_of_logins(&mut mounts, variables, secrets);

        let empty_file = files.run_file("empty");
        files::touch(&empty_file)?;
        let mut arguments = mounts.arguments(&empty_file);
        arguments.extend(["--chdir".into(), settings.workdir_as_seen().to_string()]);
        let mut added = own_servers();
        if let Some(git_folder) =
            git_folder.filter(|_| !Rules(&settings.guardrails).is_lifted("git push"))
        {
            added.extend(no_push(files, settings, &git_folder, variables)?);
        }
        for (name, value) in added {
            arguments.extend(["--setenv".into(), name, value]);
        }
        Ok(Some(Sandbox {
            bubblewrap: &sandbox.bubblewrap,
            arguments,
        }))
    }

    /// The command that runs the program whose name and arguments are added to it, as process 1 of the sandbox.
    pub fn command(&self) -> Command {
        command(self.bubblewrap, &self.arguments)
    }
}

fn command(bubblewrap: &Utf8Path, arguments: &[String]) -> Command {
    let mut command = Command::new(bubblewrap);
    command.args([
        "--unshare-pid",
        "--unshare-ipc",
        "--as-pid-1",
        "--die-with-parent",
        "--cap-drop",
        "ALL",
    ]);
    if places::user_id() == 0 {
        for capability in ROOTS_CAPABILITIES.split(' ') {
            command.args(["--cap-add", capability]);
        }
    }
    command.args(arguments).arg("--");
    command
}

/// A lift of a folder does not reach what is protected further down, such as `~/.ssh` below `~`.
fn lift(mounts: &mut Mounts, sandbox: &SandboxSettings, settings: &Settings) {
    // A path in the user's tree would put the user's files into a worktree.
    let is_outside_view = |path: &&Utf8PathBuf| {
        settings.worktree.is_none() || !path.starts_with(settings.tree_as_seen())
    };
    for path in sandbox.lifts.read.iter().filter(is_outside_view) {
        if mounts.access_at(path) == Access::Hidden {
            mounts.set(path, Access::ReadOnly);
        }
    }
    for path in sandbox.lifts.write.iter().filter(is_outside_view) {
        mounts.set(path, Access::Writable);
    }
}

fn show_session(mounts: &mut Mounts, files: &SessionFiles) -> Result<()> {
    mounts.protect(files.dir().root().store());
    files::make_folder(&files.outbox())?;
    mounts.set(&files.outbox(), Access::Writable);
    // A mount would not follow the folder if that is deleted and made again, so there is none where it can be done without.
    let shared = files::resolve(files.shared().path());
    if !mounts.writes_through(&shared) {
        mounts.put(&shared, Mount::Writable(shared.clone()));
    }
    Ok(())
}

/// A build server from outside would compile the files that it sees there, so the sandbox gets its own.
fn own_servers() -> Vec<(String, String)> {
    vec![
        ("XDG_RUNTIME_DIR".into(), "/dev/shm".into()),
        ("SCCACHE_SERVER_UDS".into(), "/dev/shm/sccache.sock".into()),
    ]
}

/// The variables that make a push from the repository fail, even with a git that the guard never sees. The
/// network is open, and some remotes need no login.
fn no_push(
    files: &SessionFiles,
    settings: &Settings,
    git_folder: &Utf8Path,
    variables: &Variables,
) -> Result<Vec<(String, String)>> {
    let config = files.run_file("no-push.gitconfig");
    if !config.exists() {
        // A remote's own address for pushes is changed only by a rule that holds for fetches too. Those fail anyway
        // while `.git` is read-only.
        let repo = settings
            .users_repo()
            .filter(|_| !settings.may_write_git_folder());
        let addresses = repo.into_iter().flat_map(git::push_addresses);
        let rules: String = addresses
            .map(|address| format!("\tinsteadOf = {}\n", serde_json::json!(address)))
            .collect();
        files::replace(&config, [NO_PUSH_CONFIG, &rules].concat().as_bytes())?;
    }
    let count = variables.get(OsStr::new("GIT_CONFIG_COUNT"));
    let mut count: usize = count
        .and_then(|count| count.to_str()?.parse().ok())
        .unwrap_or(0);
    let pattern = git_folder.as_str().replace(['*', '?', '[', '\\'], "?");
    let mut added = Vec::new();
    for pattern in [pattern.clone(), pattern + "/"] {
        added.push((
            format!("GIT_CONFIG_KEY_{count}"),
            format!("includeIf.gitdir:{pattern}.path"),
        ));
        added.push((format!("GIT_CONFIG_VALUE_{count}"), config.to_string()));
        count += 1;
    }
    added.push(("GIT_CONFIG_COUNT".into(), count.to_string()));
    Ok(added)
}

/// What an agent's own sandbox must let its commands write to, besides the tree.
pub(crate) fn writable_outside_tree(
    files: &SessionFiles,
    variables: &Variables,
) -> Vec<Utf8PathBuf> {
    let caches = places::CACHES
        .iter()
        .flat_map(|(_, caches)| places::expand(caches, variables));
    let ours = [files.shared().path().to_owned(), files.outbox()];
    caches.filter(|cache| cache.exists()).chain(ours).collect()
}

/// The paths for [`SandboxSettings::hidden`].
pub(crate) fn launchers_own(launcher: &Variables) -> Vec<Utf8PathBuf> {
    places::expand(places::LAUNCHERS_OWN, launcher)
}

/// What the brief says of the sandbox.
pub(crate) fn instructions(settings: &Settings) -> Option<String> {
    let sandbox = settings.sandbox.as_ref()?;
    let mut writable = vec![
        format!("{} (but not its .git)", settings.tree_as_seen()),
        "/tmp".into(),
        "tool caches".into(),
    ];
    writable.extend(sandbox.lifts.write.iter().map(ToString::to_string));
    let mut text = format!(
        "- You run in a sandbox. You can write to {}; all else is read-only, and credentials are hidden: they look \
         empty, also to git. If the task needs something that is denied, do not work around it: name the path and the \
         reason in the summary, and ping.",
        writable.join(", ")
    );
    if let Some(worktree) = settings
        .worktree
        .as_ref()
        .filter(|worktree| !worktree.views.is_empty())
    {
        text += &format!(
            " You can change or empty {}, but not remove the folder itself.",
            worktree.views.join(", ")
        );
    }
    Some(text)
}
