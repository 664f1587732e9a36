//! Making a delta's change to a version that may have changed in other ways.

use super::text;
pub(in crate::tree) use super::text::SameChange;
use crate::model::error::Result;
use crate::tree::pack::Pack;
use crate::tree::version::{Content, Delta, Version, has_same_content};

pub(in crate::tree) enum Merge {
    /// What the path holds afterwards.
    Clean(Option<Version>),
    Conflict,
}

/// `current` with the change of `delta`. The content and the mode merge each by itself.
pub(in crate::tree) fn merge(
    pack: &Pack,
    current: Option<Version>,
    delta: &Delta,
    same_change: SameChange,
) -> Result<Merge> {
    let merged = if has_same_content(delta.old, delta.new) {
        current
    } else if has_same_content(current, delta.old) {
        delta.new
    } else if has_same_content(current, delta.new) && same_change == SameChange::Agrees {
        current
    } else if !delta.is_worth_naming() {
        // A folder that has come or gone by itself is no reason to stop.
        current
    } else {
        match merge_texts(pack, current, delta, same_change)? {
            Some(merged) => Some(merged),
            None => return Ok(Merge::Conflict),
        }
    };
    Ok(Merge::Clean(
        merged.map(|merged| with_merged_mode(merged, current, delta)),
    ))
}

/// An ignored file is never merged by line. It may be a database, and nobody reviews the result.
fn merge_texts(
    pack: &Pack,
    current: Option<Version>,
    delta: &Delta,
    same_change: SameChange,
) -> Result<Option<Version>> {
    let versions = [delta.old, current, delta.new];
    if delta.is_ignored() || versions.contains(&None) {
        return Ok(None);
    }
    let Some([base, ours, theirs]) = pack.texts(versions)? else {
        return Ok(None);
    };
    let Some(merged) = text::merge(&base, &ours, &theirs, same_change) else {
        return Ok(None);
    };
    let content = Content::File(pack.put(&merged)?);
    Ok(current.map(|current| Version { content, ..current }))
}

/// Only the bits that the delta has changed are taken from it, so a file that was made private stays so.
fn with_merged_mode(mut merged: Version, current: Option<Version>, delta: &Delta) -> Version {
    let is_same_kind = |version: &Version| {
        let is_link = |version: &Version| matches!(version.content, Content::Link(_));
        version.is_folder() == merged.is_folder() && is_link(version) == is_link(&merged)
    };
    if let [Some(current), Some(old), Some(new)] =
        [current, delta.old, delta.new].map(|version| version.filter(is_same_kind))
    {
        let changed_bits = old.mode ^ new.mode;
        merged.mode = (current.mode & !changed_bits) | (new.mode & changed_bits);
    }
    merged
}
