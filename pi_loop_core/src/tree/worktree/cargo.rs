//! Keeping a worktree's cargo builds apart from the user's. In one folder, cargo takes either tree's build for the other's.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use crate::model::repo::Worktree;
use crate::model::variables::Variables;

/// Each setting of cargo's config that moves its output, with the variables that override it, the strongest first.
const OUTPUT_SETTINGS: [(&str, &[&str]); 2] = [
    (
        "target-dir",
        &["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR"],
    ),
    ("build-dir", &["CARGO_BUILD_BUILD_DIR"]),
];

/// Points cargo at the worktree's own folder, wherever the user has it build outside the project. `repo` is the
/// folder that the worker was launched on.
pub(crate) fn separate_output(variables: &mut Variables, worktree: &Worktree, repo: &Path) {
    for (setting, names) in OUTPUT_SETTINGS {
        let from_variable = names
            .iter()
            .find_map(|name| variables.get(OsStr::new(name)));
        let is_shared = match from_variable {
            Some(folder) => leads_out(folder.as_ref()),
            None => is_shared_by_config(setting, variables, repo, worktree.origin.top.as_ref()),
        };
        if is_shared {
            variables.insert(names[0].into(), worktree.cargo_target().into());
        }
    }
}

fn leads_out(folder: &Path) -> bool {
    folder.is_absolute() || folder.starts_with("..")
}

/// A relative path is from its config file, so only the project's own config can keep the output in the project.
fn is_shared_by_config(setting: &str, variables: &Variables, repo: &Path, top: &Path) -> bool {
    let variable = |name| variables.get(OsStr::new(name)).map(PathBuf::from);
    let cargo_home = variable("CARGO_HOME").or_else(|| Some(variable("HOME")?.join(".cargo")));
    let folders = repo.ancestors().map(|above| above.join(".cargo"));
    for folder in folders.chain(cargo_home) {
        for file in ["config", "config.toml"] {
            if let Some(output) = build_setting(&folder.join(file), setting) {
                return !folder.starts_with(top) || leads_out(&output);
            }
        }
    }
    false
}

fn build_setting(config: &Path, setting: &str) -> Option<PathBuf> {
    let config: toml::Table = fs::read_to_string(config).ok()?.parse().ok()?;
    Some(config.get("build")?.get(setting)?.as_str()?.into())
}
