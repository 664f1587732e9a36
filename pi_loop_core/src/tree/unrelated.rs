//! The edits that were made to a worker's file while the checks ran, and that left the worker's lines alone.
//!
//! In the user's own tree, such an edit may be a formatter's or the user's. Either way it is not the worker's. An edit
//! that touches the worker's lines is taken whole, because a formatter may have moved them anywhere in the file.

use super::compare::merge::{Merge, SameChange, merge};
use super::pack::Pack;
use super::version::{Delta, Version, has_same_content};
use crate::model::error::Result;

/// Those of one file.
#[derive(Default)]
pub(super) struct UnrelatedEdits(Vec<Delta>);

impl UnrelatedEdits {
    /// Notes `edit` if it also fits `without_worker`, the file before it less the worker's changes.
    pub fn add_if_unrelated(
        &mut self,
        pack: &Pack,
        edit: &Delta,
        without_worker: Option<Version>,
    ) -> Result<()> {
        let fits = matches!(
            merge(pack, without_worker, edit, SameChange::Conflicts)?,
            Merge::Clean(_)
        );
        if fits && !has_same_content(edit.old, edit.new) {
            self.0.push(edit.clone());
        }
        Ok(())
    }

    /// Whether `file` has any of these edits.
    pub fn show_in(&self, pack: &Pack, file: Option<Version>) -> Result<bool> {
        for edit in &self.0 {
            if shows(pack, edit, file)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `change` as if these edits had been made, or taken back, just before it.
    pub fn leave_out_of(&self, pack: &Pack, mut change: Delta) -> Result<Delta> {
        for edit in self
            .0
            .iter()
            .flat_map(|edit| [edit.clone(), edit.clone().reversed()])
        {
            if shows(pack, &edit, change.new)?
                && let Merge::Clean(old) = merge(pack, change.old, &edit, SameChange::Agrees)?
            {
                change.old = old;
            }
        }
        Ok(change)
    }
}

fn shows(pack: &Pack, edit: &Delta, file: Option<Version>) -> Result<bool> {
    let merged = merge(pack, file, edit, SameChange::Agrees)?;
    Ok(matches!(merged, Merge::Clean(merged) if has_same_content(merged, file)))
}
