//! Choosing some paths of a tree, by name or by pattern.

use std::collections::BTreeSet;

use bstr::ByteSlice;
use camino::Utf8Path;
use gix_ignore::glob::wildmatch;

use super::compare::renames;
use super::pack::Pack;
use super::scan::IgnoreRules;
use super::version::{Delta, TreePath};
use crate::model::error::{Error, Result};
use crate::store::settings::Settings;

/// Files, folders and patterns such as `*.md`, from the top of the tree. With none, everything is chosen.
pub(crate) struct Selection(Vec<String>);

impl Selection {
    pub fn new(paths: &[String], settings: &Settings) -> Selection {
        let from_top = |path: &String| {
            let path = inside_either_tree(path, settings).unwrap_or(path.as_ref());
            path.iter()
                .filter(|part| *part != ".")
                .collect::<Vec<_>>()
                .join("/")
        };
        Selection(paths.iter().map(from_top).collect())
    }

    pub fn is_everything(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, path: &[u8]) -> bool {
        self.is_everything() || self.0.iter().any(|chosen| is_match(chosen, path))
    }

    /// The chosen paths among those of `deltas`. A renamed file is chosen under both of its names, and a folder
    /// with what is in it.
    ///
    /// # Errors
    /// [`Error::NoChangeThere`] if a part of the selection chooses nothing, which is most likely a typo.
    pub fn among(&self, pack: &Pack, deltas: &[Delta]) -> Result<BTreeSet<TreePath>> {
        if let Some(unused) = self
            .0
            .iter()
            .find(|chosen| !deltas.iter().any(|delta| is_match(chosen, &delta.path)))
        {
            return Err(Error::NoChangeThere {
                path: unused.clone(),
            });
        }
        let mut chosen: BTreeSet<TreePath> = deltas
            .iter()
            .map(|delta| delta.path.clone())
            .filter(|path| self.has(path))
            .collect();
        if !self.is_everything() {
            for (deletion, addition) in renames::find(pack, deltas.iter())? {
                if self.has(&deletion.path) || self.has(&addition.path) {
                    chosen.extend([deletion.path.clone(), addition.path.clone()]);
                }
            }
            let folders: Vec<TreePath> = chosen
                .iter()
                .flat_map(|path| path.find_iter("/").map(|slash| path[..slash].into()))
                .collect();
            chosen.extend(folders);
        }
        Ok(chosen)
    }
}

fn is_match(chosen: &str, path: &[u8]) -> bool {
    let is_inside = path
        .strip_prefix(chosen.as_bytes())
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(b"/"));
    chosen.is_empty()
        || is_inside
        || wildmatch(chosen.into(), path.as_bstr(), wildmatch::Mode::empty())
}

/// An absolute path in the user's repo means the same file in the worker's worktree.
pub(crate) fn inside_either_tree<'a>(path: &'a str, settings: &Settings) -> Option<&'a Utf8Path> {
    let origin = settings.users_repo().map(|repo| repo.top.as_path());
    [settings.tree()]
        .into_iter()
        .chain(origin)
        .find_map(|top| Utf8Path::new(path).strip_prefix(top).ok())
}

/// Says of each path whether the session protects it. A pattern is like a line of a `.gitignore`, which counts both
/// at the top of the tree and in the folder that the worker was launched on.
pub(crate) fn is_protected(settings: &Settings) -> impl Fn(&[u8]) -> bool {
    let as_line = |pattern: &String| {
        let from_top = inside_either_tree(pattern, settings).map(Utf8Path::as_str);
        match from_top.or(pattern.strip_prefix("./")) {
            Some(path) => format!("/{path}"),
            None => pattern.clone(),
        }
    };
    let lines: Vec<String> = settings.protect.iter().map(as_line).collect();
    let rules = IgnoreRules::everywhere(lines.join("\n").as_bytes(), false);
    let covers = move |path: &[u8]| {
        rules.ignores(path, false)
            || path
                .find_iter("/")
                .any(|slash| rules.ignores(&path[..slash], true))
    };
    let subfolder = settings
        .workdir
        .strip_prefix(settings.tree())
        .unwrap_or("".as_ref());
    let subfolder = format!("{subfolder}/");
    move |path| covers(path) || path.strip_prefix(subfolder.as_bytes()).is_some_and(&covers)
}
