//! Trees as bytes and modes, and what edits make of them. None of this uses the product's code.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;

use camino::{Utf8Path, Utf8PathBuf};

pub const VISIBLE: [&str; 6] = ["one", "two", "three", "d/four", "d/e/five", "six é"];
pub const IGNORED: [&str; 3] = ["a.env", "d/b.env", "data/c"];

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    File { content: String, mode: u32 },
    Link(Utf8PathBuf),
}

pub type Tree = BTreeMap<&'static str, Entry>;

/// One path's change. The author is as reports name it.
#[derive(Clone, Debug)]
pub struct Edit {
    pub by: &'static str,
    pub path: &'static str,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

pub fn read(top: &Utf8Path) -> Tree {
    let entry = |path: &'static str| {
        let file = top.join(path);
        let mode = file.symlink_metadata().ok()?.permissions().mode() & 0o7777;
        let as_file = |_| Entry::File {
            content: fs::read_to_string(&file).unwrap(),
            mode,
        };
        Some((
            path,
            file.read_link_utf8().map_or_else(as_file, Entry::Link),
        ))
    };
    VISIBLE
        .into_iter()
        .chain(IGNORED)
        .filter_map(entry)
        .collect()
}

pub fn differences(by: &'static str, old: &Tree, new: &Tree) -> Vec<Edit> {
    let edit = |path| Edit {
        by,
        path,
        old: old.get(path).cloned(),
        new: new.get(path).cloned(),
    };
    VISIBLE
        .into_iter()
        .chain(IGNORED)
        .map(edit)
        .filter(|edit| edit.old != edit.new)
        .collect()
}

pub fn content_of(entry: Option<&Entry>) -> Option<&str> {
    match entry? {
        Entry::File { content, .. } => Some(content),
        Entry::Link(_) => None,
    }
}

/// What `edits` make of `tree`, and the paths where they do not fit because someone else has been there.
pub fn predict(tree: &Tree, edits: &[Edit]) -> (Tree, BTreeSet<&'static str>) {
    let (mut tree, mut contended) = (tree.clone(), BTreeSet::new());
    for edit in edits {
        if tree.get(edit.path) != edit.old.as_ref() {
            contended.insert(edit.path);
        }
        tree.remove(edit.path);
        tree.extend(edit.new.clone().map(|new| (edit.path, new)));
    }
    (tree, contended)
}

pub fn reversed(edits: &[Edit]) -> Vec<Edit> {
    edits
        .iter()
        .rev()
        .cloned()
        .map(|edit| Edit {
            old: edit.new,
            new: edit.old,
            ..edit
        })
        .collect()
}
