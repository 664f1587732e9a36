//! Telling which deleted file became which new one.

use std::collections::HashMap;

use super::text;
use crate::model::error::Result;
use crate::tree::pack::Pack;
use crate::tree::version::{Content, Delta};

/// Files that were also edited are looked for only among this many pairs of a deleted and a new file.
const MOST_PAIRS: usize = 2500;

/// Pairs of a deletion and an addition, of files that have the same bytes or half of their lines in common.
pub(in crate::tree) fn find<'a>(
    pack: &Pack,
    deltas: impl Iterator<Item = &'a Delta>,
) -> Result<Vec<(&'a Delta, &'a Delta)>> {
    let mut deleted = HashMap::<_, Vec<_>>::new();
    let mut added = Vec::new();
    for delta in deltas.filter(|delta| !delta.is_ignored()) {
        match delta.files().map(|version| Some(version?.content)) {
            [Some(Content::File(blob)), None] if blob.size > 0 => {
                deleted.entry(blob.hash).or_default().push((delta, blob))
            }
            [None, Some(Content::File(blob))] => added.push((delta, blob)),
            _ => {}
        }
    }
    let mut pairs = Vec::new();
    added.retain(
        |(addition, blob)| match deleted.get_mut(&blob.hash).and_then(Vec::pop) {
            Some((deletion, _)) => {
                pairs.push((deletion, *addition));
                false
            }
            None => true,
        },
    );
    let mut deleted: Vec<_> = deleted.into_values().flatten().collect();
    deleted.sort_by_key(|(delta, _)| &delta.path);
    if deleted.len() * added.len() > MOST_PAIRS {
        return Ok(pairs);
    }
    for (deletion, old_blob) in deleted {
        let old = pack.get(old_blob)?;
        let mut best = None;
        for (position, (_, new_blob)) in added.iter().enumerate() {
            let is_near_in_size =
                new_blob.size <= 2 * old_blob.size && old_blob.size <= 2 * new_blob.size;
            if is_near_in_size {
                best = best.max(Some((
                    percent_in_common(&old, &pack.get(*new_blob)?),
                    position,
                )));
            }
        }
        if let Some((50.., position)) = best {
            pairs.push((deletion, added.remove(position).0));
        }
    }
    Ok(pairs)
}

fn percent_in_common(old: &[u8], new: &[u8]) -> u64 {
    if text::is_binary(old) || text::is_binary(new) {
        return 0;
    }
    let (added, removed) = text::count_lines(old, new);
    let common =
        (old.split_inclusive(|&byte| byte == b'\n').count() as u64).saturating_sub(removed);
    100 * common / (common + added.max(removed)).max(1)
}
