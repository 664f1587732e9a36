//! Joining the deltas of many links into as few as tell the same.

use std::collections::BTreeMap;

use super::merge::{Merge, SameChange, merge};
use crate::model::error::Result;
use crate::tree::pack::Pack;
use crate::tree::version::{Delta, TreePath, is_same};

/// The deltas of each path, oldest first. A path has several where someone else changed it in between.
pub(crate) type Net = BTreeMap<TreePath, Vec<Delta>>;

/// Joins each delta with the next of its path if nothing happened to the path between them.
pub(crate) fn join_adjacent(deltas: Vec<Delta>) -> Net {
    let mut net = Net::new();
    for delta in deltas {
        let of_path = net.entry(delta.path.clone()).or_default();
        match of_path.last_mut() {
            Some(last) if is_same(last.new, delta.old) => last.new = delta.new,
            _ => of_path.push(delta),
        }
        of_path.pop_if(|last| is_same(last.old, last.new));
    }
    net.retain(|_, of_path| !of_path.is_empty());
    net
}

/// Also joins deltas that someone else's change has come between, leaving that change out. Where it touches the
/// same lines as they do, no one delta can leave it out, and they stay apart.
pub(crate) fn join(pack: &Pack, deltas: Vec<Delta>) -> Result<Net> {
    let mut net = join_adjacent(deltas);
    for of_path in net.values_mut() {
        let mut joined: Vec<Delta> = Vec::new();
        for delta in of_path.drain(..) {
            // A delta that takes the other's change back would vanish in a merge that lets the two agree.
            if let Some(last) = joined.last_mut()
                && let Merge::Clean(merged) = merge(pack, last.new, &delta, SameChange::Conflicts)?
                && !is_same(last.old, merged)
            {
                last.new = merged;
            } else {
                joined.push(delta);
            }
        }
        *of_path = joined;
    }
    Ok(net)
}
