//! Drawing deltas as a git patch.
//!
//! git draws it, in a scratch repository that has only the files that differ. So no attribute, filter or setting
//! of the user's repository can make a patch that is not exact.

use std::fs;
use std::process::Command;

use camino::Utf8Path;

use super::listing::can_be_shown;
use super::net::Net;
use crate::model::error::{Error, Result};
use crate::sys::deadline::Deadline;
use crate::sys::io_failure::Context;
use crate::tree::git;
use crate::tree::pack::Pack;
use crate::tree::version::{Content, Delta, Version};

pub(crate) struct PatchStyle<'a> {
    /// Options for `git diff-tree`.
    pub flags: &'a [&'a str],
    /// Settings for git, each as `NAME=value`.
    pub settings: &'a [String],
    /// Only the files that these pathspecs match are shown, or all if there are none.
    pub pathspecs: &'a [String],
}

/// One patch for the first delta of each path, another for the second of those that have one, and so on. Only
/// those that are not empty are returned.
pub(crate) fn draw(pack: &Pack, net: &Net, style: &PatchStyle) -> Result<Vec<Vec<u8>>> {
    let mut layers: Vec<Vec<&Delta>> = Vec::new();
    for of_path in net.values() {
        for (depth, delta) in of_path
            .iter()
            .filter(|delta| can_be_shown(delta))
            .enumerate()
        {
            layers.resize_with(layers.len().max(depth + 1), Vec::new);
            layers[depth].push(delta);
        }
    }
    let mut patches = layers
        .iter()
        .map(|layer| draw_layer(pack, layer, style))
        .collect::<Result<Vec<_>>>()?;
    patches.retain(|patch| !patch.is_empty());
    Ok(patches)
}

/// The changes of mode that a git patch has no way to show, each like `a.txt (644 → 600)`.
pub(crate) fn unshown_modes(net: &Net) -> Vec<String> {
    let modes = net
        .values()
        .flatten()
        .filter(|delta| can_be_shown(delta))
        .filter_map(|delta| {
            let [old, new] = delta.files();
            let (old, new) = (old?, new?);
            is_mode_change_unshown(old, new)
                .then(|| format!("{} ({:o} → {:o})", delta.path, old.mode, new.mode))
        });
    modes.collect()
}

pub(crate) fn is_mode_change_unshown(old: Version, new: Version) -> bool {
    git_mode(old) == git_mode(new) && old.mode != new.mode
}

fn draw_layer(pack: &Pack, deltas: &[&Delta], style: &PatchStyle) -> Result<Vec<u8>> {
    let scratch = tempfile::tempdir().cannot("make", "a temporary folder")?;
    let not_utf8 = || Error::program("git", "the temporary folder's path is not UTF-8");
    let repository = Utf8Path::from_path(scratch.path()).ok_or_else(not_utf8)?;
    for folder in ["objects", "refs"] {
        fs::create_dir(repository.join(folder)).cannot("write in", repository)?;
    }
    fs::write(repository.join("HEAD"), "ref: refs/heads/old\n").cannot("write in", repository)?;

    let mut stream = Vec::new();
    for (side, branch) in ["old", "new"].into_iter().enumerate() {
        stream.extend(
            format!("commit refs/heads/{branch}\ncommitter pi-loop <> 0 +0000\ndata 0\n").bytes(),
        );
        for delta in deltas {
            if let Some(version) = delta.files()[side] {
                add_file(&mut stream, pack, &delta.path, version)?;
            }
        }
    }
    let mut import = scratch_git(repository, &[])?;
    git::succeed(
        import.args(["fast-import", "--quiet"]),
        &stream,
        &Deadline::never(),
    )?;
    let mut diff = scratch_git(repository, style.settings)?;
    diff.args(["diff-tree", "-r"])
        .args(style.flags)
        .args(["old", "new", "--"])
        .args(style.pathspecs);
    git::succeed(&mut diff, b"", &Deadline::never())
}

fn scratch_git(repository: &Utf8Path, settings: &[String]) -> Result<Command> {
    let mut command = git::command(repository, &["--bare"])?;
    let ours = [
        "core.attributesFile=/dev/null",
        "core.compression=0",
        "core.fsync=none",
        "fastimport.unpackLimit=0",
    ];
    for setting in ours.into_iter().chain(settings.iter().map(String::as_str)) {
        command.args(["-c", setting]);
    }
    command
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .env("GIT_ATTR_NOSYSTEM", "1");
    Ok(command)
}

/// Adds a file to a commit in the stream of `git fast-import`.
fn add_file(stream: &mut Vec<u8>, pack: &Pack, path: &[u8], version: Version) -> Result<()> {
    let bytes = version
        .blob()
        .map(|blob| pack.get(blob))
        .transpose()?
        .unwrap_or_default();
    let quoted: String = path.iter().map(|byte| format!("\\{byte:03o}")).collect();
    stream.extend(
        format!(
            "M {} inline \"{quoted}\"\ndata {}\n",
            git_mode(version),
            bytes.len()
        )
        .bytes(),
    );
    stream.extend(bytes);
    stream.push(b'\n');
    Ok(())
}

pub(crate) fn git_mode(version: Version) -> &'static str {
    match version.content {
        Content::Link(_) => "120000",
        _ if version.mode & 0o100 != 0 => "100755",
        _ => "100644",
    }
}
