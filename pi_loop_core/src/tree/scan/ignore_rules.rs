//! The ignore patterns that hold in a folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bstr::ByteSlice;
use gix_ignore::glob::pattern::Case;
use gix_ignore::glob::{Pattern, wildmatch};

/// The patterns of one file, on top of those of the folders above it.
pub(in crate::tree) struct IgnoreRules<'a> {
    outer: Option<&'a IgnoreRules<'a>>,
    /// How many bytes of a path are above the folder that the patterns are for.
    prefix_length: usize,
    file: Option<PathBuf>,
    /// The file is read only if a path must be judged, which most snapshots never do.
    patterns: OnceLock<Vec<Pattern>>,
    case: Case,
}

impl<'a> IgnoreRules<'a> {
    /// The patterns in `excludes`, which hold in every folder.
    pub fn everywhere(excludes: &[u8], ignores_case: bool) -> IgnoreRules<'a> {
        let case = if ignores_case {
            Case::Fold
        } else {
            Case::Sensitive
        };
        IgnoreRules {
            outer: None,
            prefix_length: 0,
            file: None,
            patterns: parse(excludes).into(),
            case,
        }
    }

    /// These rules, and the `.gitignore` that `folder` has at `file`.
    pub fn and_file(&'a self, folder: &[u8], file: PathBuf) -> IgnoreRules<'a> {
        let prefix_length = if folder.is_empty() {
            0
        } else {
            folder.len() + 1
        };
        IgnoreRules {
            outer: Some(self),
            prefix_length,
            file: Some(file),
            patterns: OnceLock::new(),
            case: self.case,
        }
    }

    /// The last pattern that matches decides, and the innermost file comes last.
    pub fn ignores(&self, path: &[u8], is_folder: bool) -> bool {
        let patterns = self
            .patterns
            .get_or_init(|| self.file.as_deref().map(read).unwrap_or_default());
        let inside = path[self.prefix_length..].as_bstr();
        let name_start = inside.rfind_byte(b'/').map(|slash| slash + 1);
        let mode = wildmatch::Mode::NO_MATCH_SLASH_LITERAL;
        let matches = |pattern: &&Pattern| {
            pattern.matches_repo_relative_path(inside, name_start, Some(is_folder), self.case, mode)
        };
        match patterns.iter().rfind(matches) {
            Some(pattern) => !pattern.is_negative(),
            None => self
                .outer
                .is_some_and(|outer| outer.ignores(path, is_folder)),
        }
    }
}

/// Whether a folder hides from git by a `.gitignore` of its own that ends in `*`, as those of pytest, uv and Python's
/// `venv` do. In a nested repository that line is for its own git.
pub(in crate::tree) fn ignores_itself(folder: &Path) -> bool {
    read(&folder.join(".gitignore")).last() == parse(b"*").last() && !folder.join(".git").exists()
}

/// Like git, this follows no symlink. Reading a FIFO would never end.
fn read(file: &Path) -> Vec<Pattern> {
    if !file.symlink_metadata().is_ok_and(|found| found.is_file()) {
        return Vec::new();
    }
    parse(&fs::read(file).unwrap_or_default())
}

fn parse(text: &[u8]) -> Vec<Pattern> {
    gix_ignore::parse(text, false)
        .map(|(pattern, _line, _kind)| pattern)
        .collect()
}
