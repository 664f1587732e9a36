//! The mounts for what is outside the tree: temporary folders, caches, logins and sockets.

use std::collections::BTreeSet;
use std::fs::OpenOptions;
use std::io::Write;

use camino::{Utf8Path, Utf8PathBuf};

use super::mounts::{Access, Mount, Mounts};
use super::places::{self, AgentHome, expand};
use crate::model::variables::{self, Variables};
use crate::sys::{files, program};

/// Opens the temporary folders and the caches.
pub(super) fn open_scratch_space(mounts: &mut Mounts, variables: &Variables) {
    set_all(mounts, places::TEMPORARY, variables, Access::Writable);
    set_all(mounts, places::USERS_OWN, variables, Access::ReadOnly);
    // Nothing would work without this one, even if it is someone's home.
    mounts.set("/tmp".as_ref(), Access::Writable);
    let path = variables::path_of(variables);
    for (tool, caches) in places::CACHES {
        if program::find(tool, &path).is_some() {
            for cache in expand(caches, variables) {
                // Where this fails, the tool could not have made it either.
                let _ = files::make_folder(&cache);
            }
        }
        set_all(mounts, caches, variables, Access::Writable);
    }
    set_all(mounts, places::EXISTING_CACHES, variables, Access::Writable);
}

/// Hides every login and socket but the home of the agent that has one of `own_names`.
pub(super) fn hide_logins(
    mounts: &mut Mounts,
    variables: &Variables,
    own_names: &[&str],
    workdir: &Utf8Path,
) {
    set_all(mounts, places::CREDENTIALS, variables, Access::Hidden);
    hide_targets_of_links(mounts, places::CREDENTIALS, variables, |_| true);
    set_all(mounts, places::SOCKETS, variables, Access::Hidden);
    let tmux_folder = format!("tmux-{}", places::user_id());
    for folder in expand("$TMUX_TMPDIR", variables) {
        // Otherwise a server that the user starts later would be within reach.
        let _ = files::make_folder(&folder.join(&tmux_folder));
    }
    set_all(
        mounts,
        &format!("/tmp/{tmux_folder} $TMUX_TMPDIR/{tmux_folder}"),
        variables,
        Access::Hidden,
    );
    for home in places::AGENT_HOMES {
        if own_names.contains(&home.agent) {
            open_agent_home(mounts, home, variables, workdir);
        } else {
            set_all(mounts, home.places, variables, Access::Hidden);
            // Its other links may lead to what agents share, such as one AGENTS.md.
            hide_targets_of_links(mounts, home.places, variables, |name| {
                places::LOGIN_WORDS.iter().any(|word| name.contains(word))
            });
        }
    }
    set_all(mounts, places::READ_ONLY, variables, Access::ReadOnly);
}

/// Keeps hidden the logins in the home folder that are made or renewed while the worker runs. This comes after all
/// other mounts. `more` are the session's own secrets.
pub(super) fn seal_folders_of_logins<'a>(
    mounts: &mut Mounts,
    variables: &Variables,
    more: impl Iterator<Item = &'a Utf8PathBuf>,
) {
    let homes: Vec<Utf8PathBuf> = expand("~", variables)
        .iter()
        .map(|home| files::resolve(home))
        .collect();
    let lists = places::AGENT_HOMES
        .iter()
        .map(|home| home.places)
        .chain([places::CREDENTIALS]);
    let logins = lists
        .flat_map(|list| expand(list, variables))
        .chain(more.cloned());
    // A login that is a folder stays hidden by its own mount. Only a file or a missing path needs its parent sealed.
    let exposed = logins
        .map(|login| files::resolve(&login))
        .filter(|login| !login.is_dir());
    let folders: BTreeSet<Utf8PathBuf> = exposed
        .filter_map(|login| {
            login
                .ancestors()
                .find(|above| above.is_dir())
                .map(Utf8Path::to_owned)
        })
        .collect();
    for folder in folders {
        if folder.parent().is_some() && homes.iter().any(|home| folder.starts_with(home)) {
            mounts.seal(&folder);
        }
    }
}

/// A login may be kept elsewhere, as with the user's dotfiles, and have only a link in one of these folders.
fn hide_targets_of_links(
    mounts: &mut Mounts,
    folders: &str,
    variables: &Variables,
    is_login: fn(&str) -> bool,
) {
    for folder in expand(folders, variables) {
        for entry in files::entries_of(&folder) {
            if !entry.path().is_symlink() || !is_login(entry.file_name()) {
                continue;
            }
            let target = files::resolve(entry.path());
            let leads_up = files::resolve(&folder).starts_with(&target);
            if !leads_up {
                set_one(mounts, &target, Access::Hidden);
            }
        }
    }
}

fn set_all(mounts: &mut Mounts, places: &str, variables: &Variables, access: Access) {
    for path in expand(places, variables) {
        set_one(mounts, &path, access);
    }
}

fn set_one(mounts: &mut Mounts, path: &Utf8Path, access: Access) {
    // What is in a hidden folder is gone already.
    if access != Access::Hidden || mounts.access_at(&files::resolve(path)) != Access::Hidden {
        mounts.set(path, access);
    }
}

fn open_agent_home(
    mounts: &mut Mounts,
    home: &AgentHome,
    variables: &Variables,
    workdir: &Utf8Path,
) {
    let Some(folder) = expand(home.places, variables)
        .first()
        .map(|folder| files::resolve(folder))
    else {
        return;
    };
    make_blanks(&folder, home);
    set_all(mounts, home.places, variables, Access::Writable);
    if let Some(login) = home.login {
        mounts.set(&folder.join(login), Access::Writable);
    }
    if let Some(conversations) = home.conversations {
        protect_other_conversations(mounts, &folder.join(conversations), workdir);
    }
    let settings: Vec<_> = home
        .settings
        .split_whitespace()
        .flat_map(|name| {
            if name.starts_with('~') {
                expand(name, variables)
            } else {
                vec![folder.join(name)]
            }
        })
        .collect();
    // No mount can keep a link from being replaced. Such a folder is rebuilt from its entries instead.
    if settings
        .iter()
        .any(|setting| setting.starts_with(&folder) && setting.is_symlink())
    {
        mounts.put(&folder, Mount::EmptyFolder);
        for entry in files::entries_of(&folder) {
            if entry.path().exists() && entry.path().extension() != Some("lock") {
                mounts.put(entry.path(), Mount::Writable(files::resolve(entry.path())));
            }
        }
    }
    for setting in settings.iter().filter(|setting| setting.exists()) {
        let real = files::resolve(setting);
        mounts.put(
            if setting.starts_with(&folder) {
                setting
            } else {
                &real
            },
            Mount::ReadOnly(real.clone()),
        );
    }
}

/// Agents name a project's folder after its path, each with punctuation of its own, and may cut a long name short.
fn protect_other_conversations(mounts: &mut Mounts, conversations: &Utf8Path, workdir: &Utf8Path) {
    let letters = |name: &str| {
        name.chars()
            .filter(char::is_ascii_alphanumeric)
            .take(100)
            .collect::<String>()
    };
    let _ = files::make_folder(conversations);
    for entry in files::entries_of(conversations) {
        if entry.path().is_dir() && letters(entry.file_name()) != letters(workdir.as_str()) {
            mounts.set(entry.path(), Access::ReadOnly);
        }
    }
}

/// What we cannot make here, the worker cannot make either.
fn make_blanks(folder: &Utf8Path, home: &AgentHome) {
    let _ = files::make_folder(folder);
    for (name, text) in home.blanks {
        if name.ends_with('/') {
            let _ = files::make_folder(&folder.join(name));
        } else if let Ok(mut file) = OpenOptions::new()
            .write(true)
            .create_new(true)
            .open(folder.join(name))
        {
            let _ = file.write_all(text.as_bytes());
        }
    }
}
