//! A snapshot of single files, for tool calls that can write to nothing else.
//!
//! It neither scans the tree nor rewrites its index. The files that were looked at since the last whole snapshot are in
//! an *excerpt*, which is a small index that is laid over the whole one. Any other change is found by the next whole
//! snapshot, which comes before any command, check or report.

use std::fs;

use jiff::Timestamp;

use super::authors::{self, Evidence};
use super::chain::Chain;
use super::findings;
use super::index::{Index, Node};
use super::scan::contents;
use super::version::{Content, FileIdentity, TreePath, Version, on_disk};
use crate::model::error::Result;
use crate::state::record::{Record, Snapshot};

impl Chain {
    /// Takes the snapshot that the state says is due, of as little as will do.
    pub fn due_snapshot(&mut self) -> Result<()> {
        let Some(snapshot) = self.of_single_files()? else {
            return self.snapshot();
        };
        let excerpt = snapshot.excerpt;
        self.record(Record::Snapshot(snapshot))?;
        Index::remove_excerpts_but(self.journal.files(), excerpt);
        Ok(())
    }

    /// Returns `None` where only a whole snapshot can tell, as for a new file, a link, a file in a cache, or after a commit.
    fn of_single_files(&self) -> Result<Option<Snapshot>> {
        let state = self.journal.state();
        let began = Timestamp::now();
        let in_tree = |file| authors::path_in_tree(self, file);
        let paths: Option<Vec<TreePath>> = state
            .files_due_for_snapshot()
            .and_then(|files| files.into_iter().map(in_tree).collect());
        let (Some(paths), Some(latest)) = (paths, state.tree.latest) else {
            return Ok(None);
        };
        let before = self.excerpt_with(&paths)?;
        if before.git
            != before
                .git
                .refreshed(&self.repo, &self.pack, &self.deadline)?
        {
            return Ok(None);
        }
        let mut now = Index {
            top: before.top.clone(),
            git: before.git.clone(),
            ..Index::default()
        };
        for path in &paths {
            let file = on_disk(&self.repo.top, path);
            match (now.top.find_mut(path), fs::symlink_metadata(&file)) {
                (None, Err(_)) if !before.top.is_in_cache(path) => {}
                (Some(node), Ok(found)) if found.is_file() && is_plain_file(node) => {
                    self.pack.reuse(node.version.blob());
                    node.version = Version::new(
                        contents::save(&self.pack, &file, FileIdentity::of(&found))?,
                        &found,
                    );
                    node.stamp = None;
                }
                _ => return Ok(None),
            }
        }

        let through = self.journal.offset();
        let shares = authors::share_out(
            self,
            before.top.deltas_to(&now.top),
            &state.claims(),
            Evidence::None,
        );
        let findings = findings::in_files(self, &shares, &before, &mut now)?;
        let links = shares
            .into_iter()
            .map(|share| share.into_link(self, &now.git))
            .collect::<Result<_>>()?;
        now.save_as_excerpt(self.journal.files(), through)?;
        Ok(Some(Snapshot {
            through,
            began,
            index: Some(latest.index),
            excerpt: Some(through),
            links,
            uncovered: Vec::new(),
            findings,
        }))
    }

    /// The present excerpt, with these paths too. The whole index is read only for a path that is new to it.
    fn excerpt_with(&self, paths: &[TreePath]) -> Result<Index> {
        let saved = self
            .journal
            .state()
            .tree
            .excerpt
            .map(|id| Index::load_excerpt(self.journal.files(), id))
            .transpose()?;
        match saved {
            Some(saved) if paths.iter().all(|path| saved.top.find(path).is_some()) => Ok(saved),
            saved => {
                let whole = self.index()?;
                let mut excerpt = Index {
                    git: whole.git,
                    ..saved.unwrap_or_default()
                };
                for path in paths {
                    excerpt.top.copy_path_from(&whole.top, path);
                }
                Ok(excerpt)
            }
        }
    }
}

/// An ignored file is not, because only a whole snapshot keeps count of the room for those.
fn is_plain_file(node: &Node) -> bool {
    matches!(node.version.content, Content::File(_)) && !node.version.is_ignored
}
