//! The edits that were made to a worker's file while the checks ran, away from the worker's lines.
//!
//! In the user's own tree, such an edit may be a formatter's or the user's. Either way it is not the worker's.

use super::compare::merge::{Merge, SameChange, merge};
use super::compare::text::{self, Side};
use super::pack::Pack;
use super::version::{Content, Delta, Version, has_same_content};
use crate::model::error::Result;

/// Those of one file.
#[derive(Default)]
pub(super) struct UnrelatedEdits(Vec<Delta>);

impl UnrelatedEdits {
    /// Notes the hunks of `change` that also fit `without_worker`, the file before it less the worker's changes.
    pub fn add(
        &mut self,
        pack: &Pack,
        change: &Delta,
        without_worker: Option<Version>,
    ) -> Result<()> {
        let texts = pack.texts([change.old, without_worker, change.new])?;
        if let (Some([before, without, after]), Some(like), Some(_)) =
            (texts, without_worker, change.new)
        {
            let with_unrelated = text::merge_preferring(&before, &without, &after, Side::Ours);
            self.0.push(Delta {
                path: change.path.clone(),
                old: without_worker,
                new: Some(Version {
                    content: Content::File(pack.put(&with_unrelated)?),
                    ..like
                }),
            });
        }
        Ok(())
    }

    /// `change` as if these edits had been made, or taken back, just before it.
    pub fn leave_out_of(&self, pack: &Pack, mut change: Delta) -> Result<Delta> {
        for edit in self
            .0
            .iter()
            .flat_map(|edit| [edit.clone(), edit.clone().reversed()])
        {
            let with_edit = |version| merge(pack, version, &edit, SameChange::Agrees);
            if let (Merge::Clean(old), Merge::Clean(new)) =
                (with_edit(change.old)?, with_edit(change.new)?)
                && has_same_content(new, change.new)
            {
                change.old = old;
            }
        }
        Ok(change)
    }
}
