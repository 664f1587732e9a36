//! The worktree of a launch: planning it, refusing one whose checks could pass on the user's code, and making it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};

use super::snapshots::open_chain;
use crate::model::error::{Error, Result, WayBack};
use crate::model::start::LaunchNote;
use crate::model::variables::{self, Variables};
use crate::policy::sandbox::trial;
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::sys::deadline::Deadline;
use crate::sys::io_failure::Context;
use crate::sys::{files, program};
use crate::tree::git;
use crate::tree::worktree::relocation::Relocation;
use crate::tree::worktree::{self, links, seed};

/// A build folder with one of these has the path of its sources in many files.
const CONFIGURED_BUILDS: [&str; 2] = ["CMakeCache.txt", "build.ninja"];
const LIST_SITE_PACKAGES: &str =
    "import site; print(*site.getsitepackages(), site.getusersitepackages(), sep='\\n')";

/// Adds a worktree at `path` to the settings, and returns its checked links. Nothing is made.
pub(super) fn plan(
    settings: &mut Settings,
    path: Utf8PathBuf,
    links: &[Utf8PathBuf],
    launcher: &Variables,
) -> Result<Vec<String>> {
    let origin = settings
        .git
        .clone()
        .ok_or_else(|| Error::WorktreeNeedsGit {
            repo: settings.repo.clone(),
        })?;
    let mut planned = worktree::plan(&origin, path)?;
    let mut links = links.to_vec();
    // The worker's `python` is that of the active environment, so it must come along.
    if let Some(venv) = active_venv(launcher) {
        let real = files::resolve(venv.parent().unwrap_or(venv))
            .join(venv.file_name().unwrap_or_default());
        if !real.starts_with(&origin.top) {
            planned.outside_venv = settings.sandbox.is_none().then(|| venv.to_owned());
        } else if links::is_ignored(&origin, &real)? {
            links.push(real);
        }
    }
    let links = links::check(&origin, &settings.repo, &links)?;
    settings.worktree = Some(planned);
    refuse_checks_of_users_tree(settings, launcher)?;
    if settings.sandbox.is_none()
        && let Some(way) = way_back(settings, &links, launcher)?
    {
        return Err(Error::WorktreeLeadsBack { way });
    }
    Ok(links)
}

pub(super) fn refuse_checks_of_users_tree(settings: &Settings, launcher: &Variables) -> Result<()> {
    let relocation = Relocation::of(settings);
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

fn active_venv(launcher: &Variables) -> Option<&Utf8Path> {
    let venv = Utf8Path::new(launcher.get(OsStr::new("VIRTUAL_ENV"))?.to_str()?);
    (venv.is_absolute() && venv.join("pyvenv.cfg").exists()).then_some(venv)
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
        .flat_map(|folder| entries_of(folder))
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
        .flat_map(|venv| entries_of(&venv.join("lib")))
        .map(|python| python.join("site-packages"))
        .collect()
}

fn entries_of(folder: &Utf8Path) -> Vec<Utf8PathBuf> {
    let entries = folder.read_dir_utf8().into_iter().flatten().flatten();
    entries.map(|entry| entry.into_path()).collect()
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

/// Makes the worktree that the settings plan, if any, and points them at it.
pub(super) fn make(
    files: &SessionFiles,
    settings: &mut Settings,
    links: Vec<String>,
    launcher: &Variables,
) -> Result<Vec<LaunchNote>> {
    let made = make_and_fill(files, settings, links, launcher);
    if let (Err(_), Some(planned)) = (&made, &settings.worktree) {
        let _ = worktree::remove(planned);
    }
    made
}

fn make_and_fill(
    files: &SessionFiles,
    settings: &mut Settings,
    links: Vec<String>,
    launcher: &Variables,
) -> Result<Vec<LaunchNote>> {
    let Some(planned) = &mut settings.worktree else {
        return Ok(Vec::new());
    };
    let repo = worktree::add(planned)?;
    let aside = planned.aside();
    links::sort_out(planned, links, |folder| match &settings.sandbox {
        Some(sandbox) => trial::can_copy_on_write(&sandbox.bubblewrap, folder, &aside),
        None => Ok(false),
    })?;
    let made = planned.clone();
    let subfolder = settings
        .repo
        .strip_prefix(&made.origin.top)
        .unwrap_or("".as_ref());
    settings.workdir = repo.top.iter().chain(subfolder).collect();
    settings.git = Some(repo);
    let lacking = seed::seed(&mut open_chain(files, settings, &Deadline::never())?, &made)?;
    files::make_folder(&settings.workdir)?;
    if settings.sandbox.is_none() {
        relink_programs(
            &Relocation::of(settings),
            &variables::path_of(launcher),
            &made.programs(),
        )?;
    }
    let mut notes: Vec<LaunchNote> = lacking
        .not_copied
        .into_iter()
        .map(LaunchNote::NotCopied)
        .collect();
    notes.extend(made.links.into_iter().map(LaunchNote::LinkShared));
    notes
        .extend((!lacking.ignored.is_empty()).then_some(LaunchNote::LacksIgnored(lacking.ignored)));
    Ok(notes)
}

/// A program on `PATH` may be a link into the user's tree, as `npm link` makes them. This puts a link to the
/// worktree's version of each into `folder`.
fn relink_programs(relocation: &Relocation, path: &OsStr, folder: &Utf8Path) -> Result<()> {
    let on_path =
        program::real_folders(path).filter_map(|folder| Utf8PathBuf::try_from(folder).ok());
    for entry in on_path.flat_map(|folder| folder.read_dir_utf8().into_iter().flatten().flatten()) {
        let link = folder.join(entry.file_name());
        if entry.file_type().is_ok_and(|kind| kind.is_symlink())
            && let Some(own) = relocation
                .of_real_path(entry.path())
                .filter(|own| own.is_file())
            && program::find(entry.file_name(), path).is_some_and(|first| first == entry.path())
            && !files::exists(&link)
        {
            files::make_folder(folder)?;
            symlink(own, &link).cannot("link", &link)?;
        }
    }
    Ok(())
}
