//! Refusing a worktree from which a way leads back to the user's code, so that a check could pass on that.
//!
//! The sandbox closes all such ways, and a [`Relocation`] most. These are the rest.

use std::ffi::OsStr;
use std::fs;
use std::process::Command;
use std::time::Duration;

use camino::{Utf8DirEntry, Utf8Path, Utf8PathBuf};

use crate::model::error::{Error, Result, WayBack};
use crate::model::variables::{self, Variables};
use crate::store::settings::Settings;
use crate::sys::deadline::Deadline;
use crate::sys::{files, program};
use crate::tree::git;
use crate::tree::worktree::relocation::Relocation;

/// A build folder with one of these has the path of its sources in many files.
const CONFIGURED_BUILDS: [&str; 2] = ["CMakeCache.txt", "build.ninja"];
const LIST_SITE_PACKAGES: &str =
    "import site; print(*site.getsitepackages(), site.getusersitepackages(), sep='\\n')";

pub(super) fn refuse_all(
    settings: &Settings,
    links: &[String],
    launcher: &Variables,
) -> Result<()> {
    refuse_in_checks(settings, launcher)?;
    if settings.sandbox.is_none()
        && let Some(way) = way_back(settings, links, launcher)?
    {
        return Err(Error::WorktreeLeadsBack { way });
    }
    Ok(())
}

pub(super) fn refuse_in_checks(settings: &Settings, launcher: &Variables) -> Result<()> {
    let relocation = Relocation::of(settings);
    if relocation.is_empty() {
        return Ok(());
    }
    for command in &settings.checks {
        let expanded = roughly_expanded(command, launcher);
        let way = if relocation.changes(expanded.as_bytes()) {
            Some(WayBack::Check {
                command: command.clone(),
            })
        } else {
            editable_install(&relocation, site_packages_named_in(&expanded))
        };
        if let Some(way) = way {
            return Err(Error::WorktreeLeadsBack { way });
        }
    }
    Ok(())
}

/// A way from the worktree to the user's code that no relocation can close.
fn way_back(
    settings: &Settings,
    links: &[String],
    launcher: &Variables,
) -> Result<Option<WayBack>> {
    let Some(worktree) = &settings.worktree else {
        return Ok(None);
    };
    let top = &worktree.origin.top;
    let relocation = Relocation::of(settings);
    if let Some(link) = links.iter().find(|link| {
        CONFIGURED_BUILDS
            .iter()
            .any(|file| top.join(link).join(file).exists())
    }) {
        return Ok(Some(WayBack::BuildFolder { link: link.clone() }));
    }
    if worktree.path.starts_with(top) && top.join("node_modules").exists() {
        return Ok(Some(WayBack::InsideTheRepo));
    }
    let projects = git::ask(
        &worktree.origin,
        &["ls-files", "--", "*pyproject.toml", "*setup.py"],
        &Deadline::never(),
    )?;
    if projects.is_none_or(|listing| listing.is_empty()) {
        return Ok(None);
    }
    Ok(editable_install(&relocation, site_packages(launcher)))
}

/// An editable install of the user's tree, in one of these `site-packages` that the worktree has no copy of.
fn editable_install(relocation: &Relocation, folders: Vec<Utf8PathBuf>) -> Option<WayBack> {
    let not_copied = folders
        .iter()
        .filter(|folder| !relocation.changes(folder.as_str().as_bytes()));
    let editable = not_copied
        .flat_map(|folder| files::entries_of(folder))
        .map(Utf8DirEntry::into_path)
        .find(|file| {
            let is_pointer = matches!(file.extension(), Some("pth" | "egg-link"))
                || file
                    .file_name()
                    .is_some_and(|name| name.contains("_editable_"));
            is_pointer && fs::read(file).is_ok_and(|text| relocation.changes(&text))
        });
    editable.map(|file| WayBack::EditableInstall { file })
}

/// Those of the virtual environments that a command names, as `. ~/venv/bin/activate` does.
fn site_packages_named_in(command: &str) -> Vec<Utf8PathBuf> {
    let paths = command.split_whitespace().map(Utf8Path::new);
    let folders = paths
        .filter(|path| path.is_absolute())
        .flat_map(Utf8Path::ancestors);
    folders
        .filter(|folder| folder.join("pyvenv.cfg").exists())
        .flat_map(|venv| files::entries_of(&venv.join("lib")))
        .map(|python| python.path().join("site-packages"))
        .collect()
}

/// A shell command without its quoting, and with the home folder spelled out. Other variables are relocated.
fn roughly_expanded(command: &str, launcher: &Variables) -> String {
    let home = launcher
        .get(OsStr::new("HOME"))
        .map(|home| home.to_string_lossy())
        .unwrap_or_default();
    let unquoted = command.replace(['\\', '"', '\''], "");
    ["~/", "$HOME/", "${HOME}/"]
        .iter()
        .fold(unquoted, |text, spelling| {
            text.replace(spelling, &format!("{home}/"))
        })
}

/// Where the launcher's Python has its packages.
fn site_packages(launcher: &Variables) -> Vec<Utf8PathBuf> {
    let path = variables::path_of(launcher);
    let Some(python) = program::find("python3", &path).or_else(|| program::find("python", &path))
    else {
        return Vec::new();
    };
    let mut command = Command::new(python);
    command
        .args(["-c", LIST_SITE_PACKAGES])
        .env_clear()
        .envs(launcher)
        .current_dir("/");
    let printed = program::run(&mut command, b"", &Deadline::after(Duration::from_secs(20)))
        .map(|output| output.stdout);
    String::from_utf8_lossy(&printed.unwrap_or_default())
        .lines()
        .map(Utf8PathBuf::from)
        .collect()
}
