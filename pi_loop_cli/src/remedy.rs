//! What to do about an error or a note of the library's. The library names no command or flag, so that is here.

use std::env;

use camino::Utf8Path;
use pi_loop_core::{Error, LaunchNote, Limit, NameUser, SandboxProblem, StartFailure};

use crate::output;

const WITHOUT_PRICES: &str =
    "use `--max-tokens`, with `--max-cost 0` if there is a limit from before or in your config";

/// The error's message, followed by its remedy and whatever else explains it.
pub fn explain(error: &Error) -> String {
    let mut text = error.to_string();
    if let Some(remedy) = remedy_for(error) {
        text += &format!("; {remedy}");
    }
    if error.needs_force() {
        text += &format!("\nto go ahead all the same: {}", this_command_with_force());
    }
    if let Error::Start { notes, screen, .. } = error {
        for note in notes {
            text += &format!("\nnote: {}", explain_note(note));
        }
        if let Some(screen) = screen {
            text += &format!("\n--- screen ---\n{screen}");
        }
    }
    text
}

pub fn explain_note(note: &LaunchNote) -> String {
    match note {
        LaunchNote::Untrusted => format!("{note}; `--trust` loads them"),
        LaunchNote::SharesTree(_) => format!("{note}; `--worktree` parts them"),
        LaunchNote::LacksIgnored(_) => format!("{note}; `--link PATH` brings one in"),
        LaunchNote::AllowedButReadOnly(_) => format!("{note}; `--allow-write .git` opens it"),
        _ => note.to_string(),
    }
}

fn remedy_for(error: &Error) -> Option<String> {
    Some(match error {
        Error::FixWithoutCheck => "name one with `--check`".into(),
        Error::NoChecks { .. } => "name one with `--check`, at launch or with `send`".into(),
        Error::UnknownSession { .. } => "`pi-loop status` lists the sessions".into(),
        Error::NoSessions { .. } => {
            "launch one first. `--any --everyone` also takes those of other supervisors".into()
        }
        Error::TakenOver {
            left_worktree: Some(path),
            ..
        } => format!("nothing was done. The work that you had not applied is still in `{path}`"),
        Error::TakenOver { .. } => "nothing was done. Launch yours again under another name".into(),
        Error::NameInUse {
            by: NameUser::OtherRepo { .. } | NameUser::OthersNews { .. } | NameUser::OtherSupervisor,
            ..
        } => "choose another name".into(),
        Error::OtherStore { .. } => {
            "name that one in PI_LOOP_STORE, or as `store` in the config".into()
        }
        Error::Damaged { name, .. } => format!("`pi-loop stop {name} --purge --force` removes it"),
        Error::UnappliedWork { name, .. } => {
            format!("`pi-loop apply {name}` keeps it, or names what must be copied by hand")
        }
        Error::WorkerDead {
            name,
            can_resume: true,
        } => format!("`pi-loop resume {name}` restarts it"),
        Error::WorkerDead {
            can_resume: false, ..
        } => "launch it again".into(),
        Error::NoApiKey { name } => format!("mend that, then `pi-loop resume {name}`"),
        Error::WorkerBusy {
            will_rest: true, ..
        } => "wait for its turn to end, or stop it".into(),
        Error::WorkerBusy {
            will_rest: false, ..
        } => "stop it first".into(),
        Error::LeftoverMarkers { .. } => "have the worker solve them first".into(),
        Error::RestsOnUncommitted { .. } => "commit or stage your part first, stage these files by hand, or name the other paths after `--`".into(),
        Error::AlreadyUndone { .. } => "`--redo` takes that back".into(),
        Error::OtherBranch { branch, .. } => format!("switch to `{branch}`, then try again"),
        Error::OldWorker { name } => {
            format!("`pi-loop resume {name}` or `pi-loop stop {name}` upgrades it")
        }
        Error::Conflict { .. } => {
            "take those edits out or merge by hand (`pi-loop diff` has the changes), then try again"
                .into()
        }
        Error::OverBudget { limit, .. } => format!("raise it with `{}`; 0 lifts it", flag_of(*limit)),
        Error::NoPrices { .. } => WITHOUT_PRICES.into(),
        Error::TermsNeedAgent => "leave out `--worker`, or those flags".into(),
        Error::NoReport { name, .. } => format!("`pi-loop log {name}` tells what has happened"),
        Error::ReadOnlyStore { .. } => format!("`status`, `report`, `log` and `diff` work all the same. {}", way_out_of_agents_sandbox().unwrap_or("Make it writable, or name another in PI_LOOP_STORE")),
        Error::Unreachable { message, .. } if message.contains("not permitted") => way_out_of_agents_sandbox()?.into(),
        Error::NoSandbox { problem } => for_sandbox(problem).into(),
        Error::Start { cause, .. } => return remedy_for_start(cause),
        _ => return None,
    })
}

/// The flag that sets a limit, with a word for its value.
pub fn flag_of(limit: Limit) -> &'static str {
    match limit {
        Limit::Cost(_) => "--max-cost USD",
        Limit::Tokens(_) => "--max-tokens N",
        _ => "--max-time DUR",
    }
}

fn way_out_of_agents_sandbox() -> Option<&'static str> {
    if env::var_os("CODEX_THREAD_ID")
        .or(env::var_os("CODEX_SANDBOX_NETWORK_DISABLED"))
        .is_some()
    {
        Some(
            "The cause is Codex's sandbox. The user can let pi-loop out of it with the line \
             `prefix_rule(pattern=[[\"pi-loop\", \"pi-launch\", \"pi-watch\"]], decision=\"allow\")` in ~/.codex/rules/default.rules",
        )
    } else {
        env::var_os("CLAUDECODE").map(|_| "The cause is Claude Code's sandbox. The user can let pi-loop out of it with \
             `\"sandbox\": {\"excludedCommands\": [\"pi-loop *\", \"pi-launch *\", \"pi-watch *\"]}` in its settings. \
             A command with a here-document stays inside, so give the brief as a file")
    }
}

pub fn for_sandbox(problem: &SandboxProblem) -> &'static str {
    match problem {
        SandboxProblem::NotLinux => "for a sandbox, run pi-loop in a Linux virtual machine",
        SandboxProblem::NotInstalled => "install it, as with `sudo apt install bubblewrap`",
        _ => {
            "bubblewrap needs user namespaces. On Ubuntu, give it an AppArmor profile, such as \
             `bwrap-userns-restrict` of the package apparmor-profiles. In a container, lift the seccomp, AppArmor \
             and /proc restrictions. Elsewhere, see `sysctl user.max_user_namespaces`"
        }
    }
}

fn remedy_for_start(cause: &StartFailure) -> Option<String> {
    match cause {
        StartFailure::NoApiKey {
            variables,
            key_file,
            withheld,
            ..
        } => Some(remedy_for_key(variables, key_file.as_deref(), withheld)),
        StartFailure::NoPrice { .. } => Some(WITHOUT_PRICES.into()),
        StartFailure::Sandbox => {
            Some("its message is on the screen below; `--no-sandbox` goes without".into())
        }
        StartFailure::TerminalClosed { .. } => {
            Some("if your tmux config sets `destroy-unattached`, name another `tmux_socket`".into())
        }
        _ => None,
    }
}

/// `variables` are those in which the agent has looked for its key.
fn remedy_for_key(
    variables: &[String],
    key_file: Option<&Utf8Path>,
    withheld: &[String],
) -> String {
    let file = key_file.map_or("a key file (`pi-loop doctor` says where)".into(), |file| {
        format!("`{file}`")
    });
    if let Some(name) = variables.iter().find(|name| withheld.contains(name)) {
        return format!(
            "your {name} was withheld from it. Pass `--pass-env {name}`, or put the key in {file}"
        );
    }
    match variables
        .iter()
        .find(|name| name.ends_with("_KEY"))
        .or(variables.first())
    {
        Some(name) => format!("put {name}=… in {file}"),
        None if withheld.is_empty() => format!("put it in {file}"),
        None => format!(
            "put it in {file}. Withheld from the worker, unless `--pass-env` names them: {}",
            withheld.join(", ")
        ),
    }
}

fn this_command_with_force() -> String {
    let mut words: Vec<String> = env::args_os()
        .map(|word| output::quoted(&word.to_string_lossy()))
        .collect();
    // What follows `--` is the worker's.
    let end_of_ours = words
        .iter()
        .position(|word| word == "--")
        .unwrap_or(words.len());
    words.insert(end_of_ours, "--force".into());
    words.join(" ")
}
