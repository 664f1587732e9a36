//! The worktree of a launch: planning it, and making it.

use std::ffi::OsStr;
use std::os::unix::fs::symlink;

use camino::{Utf8Path, Utf8PathBuf};

use super::snapshots::open_chain;
use super::ways_back;
use crate::model::error::{Error, Result};
use crate::model::start::LaunchNote;
use crate::model::variables::{self, Variables};
use crate::policy::sandbox::trial;
use crate::store::session_files::SessionFiles;
use crate::store::settings::Settings;
use crate::sys::deadline::Deadline;
use crate::sys::io_failure::Context;
use crate::sys::{files, program};
use crate::tree::worktree::relocation::Relocation;
use crate::tree::worktree::{self, links, seed};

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
    ways_back::refuse_all(settings, &links, launcher)?;
    Ok(links)
}

fn active_venv(launcher: &Variables) -> Option<&Utf8Path> {
    let venv = Utf8Path::new(launcher.get(OsStr::new("VIRTUAL_ENV"))?.to_str()?);
    (venv.is_absolute() && venv.join("pyvenv.cfg").exists()).then_some(venv)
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
    for entry in on_path.flat_map(|folder| files::entries_of(&folder)) {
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
