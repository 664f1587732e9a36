//! Deltas as the lists that a report has.

use std::collections::BTreeMap;

use super::net::{self, Net};
use super::{renames, text};
use crate::model::change::{
    Author, Change, ChangeKind, IgnoredChange, OtherChange, Uncovered, UncoveredReason,
};
use crate::model::error::Result;
use crate::state::record::Link;
use crate::tree::pack::Pack;
use crate::tree::version::{Content, Delta, Version};

/// Each change is in exactly one of these lists.
#[derive(Default)]
pub(crate) struct Listing {
    pub changes: Vec<Change>,
    pub others: Vec<OtherChange>,
    pub ignored: Vec<IgnoredChange>,
    pub uncovered: Vec<Uncovered>,
}

impl Listing {
    /// Lists what `links` have changed, which are in the chain's order.
    pub fn of_links<'a>(pack: &Pack, links: impl IntoIterator<Item = &'a Link>) -> Result<Listing> {
        let mut by_author = BTreeMap::<Author, Vec<_>>::new();
        for link in links {
            by_author.entry(link.author).or_default().push(link.deltas);
        }
        let mut listing = Listing::default();
        for (author, lists) in by_author {
            listing.add(pack, author, pack.deltas(lists)?)?;
        }
        listing.uncovered.sort();
        listing.uncovered.dedup();
        Ok(listing)
    }

    /// Adds the deltas of one author. Only the worker's get their lines counted.
    pub fn add(&mut self, pack: &Pack, author: Author, deltas: Vec<Delta>) -> Result<()> {
        let mut shown = net::join(pack, deltas)?;
        shown.retain(|_, of_path| {
            of_path.retain(Delta::is_worth_naming);
            !of_path.is_empty() && !self.add_if_not_shown(author, of_path)
        });
        // A line of text has room for only the first, and many new logs must not hide a file that was harmed.
        self.ignored
            .sort_by_key(|change| change.status == ChangeKind::Added);
        if author == Author::Worker {
            self.changes.extend(changes(pack, &shown)?);
        } else {
            let change = |of_path: &Vec<Delta>| OtherChange {
                path: of_path[0].name(),
                status: kind(of_path),
                by: author,
            };
            self.others.extend(shown.values().map(change));
        }
        Ok(())
    }

    /// Adds a path that no patch can show, and says whether it is one.
    fn add_if_not_shown(&mut self, by: Author, of_path: &[Delta]) -> bool {
        let path = of_path[0].name();
        let status = kind(of_path);
        if of_path.iter().any(Delta::is_ignored) {
            let lost = of_path[0]
                .old
                .is_some_and(|old| old.why_unsaved().is_some());
            self.ignored.push(IgnoredChange {
                path,
                status,
                by,
                lost,
            });
            return true;
        }
        let Some(reason) = of_path
            .iter()
            .flat_map(Delta::files)
            .find_map(|version| version?.why_unsaved())
        else {
            return false;
        };
        self.uncovered.push(Uncovered::path(
            path,
            if status == ChangeKind::Deleted {
                UncoveredReason::Gone
            } else {
                reason
            },
        ));
        true
    }
}

/// Whether a patch can show the delta.
pub(crate) fn can_be_shown(delta: &Delta) -> bool {
    let has_copies = delta
        .files()
        .iter()
        .flatten()
        .all(|version| version.why_unsaved().is_none());
    delta.is_worth_naming() && has_copies && !delta.is_ignored()
}

/// What the deltas of one path come to.
pub(in crate::tree) fn kind(of_path: &[Delta]) -> ChangeKind {
    let is_link = |version: Version| matches!(version.content, Content::Link(_));
    let old = of_path.first().and_then(|first| first.files()[0]);
    let new = of_path.last().and_then(|last| last.files()[1]);
    match (old, new) {
        (_, None) => ChangeKind::Deleted,
        (None, Some(_)) => ChangeKind::Added,
        (Some(old), Some(new)) if is_link(old) != is_link(new) => ChangeKind::TypeChanged,
        (Some(_), Some(_)) => ChangeKind::Modified,
    }
}

fn changes(pack: &Pack, net: &Net) -> Result<Vec<Change>> {
    let single = net.values().filter(|of_path| of_path.len() == 1).flatten();
    let mut changes = BTreeMap::new();
    let mut renamed_away = Vec::new();
    for (deletion, addition) in renames::find(pack, single)? {
        let moved = Delta {
            path: addition.path.clone(),
            old: deletion.old,
            new: addition.new,
        };
        let change = Change {
            status: ChangeKind::Renamed,
            from: Some(deletion.name()),
            ..change(pack, &[moved])?
        };
        changes.insert(&addition.path, change);
        renamed_away.push(&deletion.path);
    }
    renamed_away.sort();
    for (path, of_path) in net {
        if !changes.contains_key(path) && renamed_away.binary_search(&path).is_err() {
            changes.insert(path, change(pack, of_path)?);
        }
    }
    Ok(changes.into_values().collect())
}

fn change(pack: &Pack, of_path: &[Delta]) -> Result<Change> {
    let mut counts = Some((0, 0));
    for delta in of_path {
        let [old, new] = delta
            .files()
            .map(|version| version.and_then(|version| version.blob()));
        if old == new {
            continue;
        }
        let [old, new] = pack.contents(delta.files())?;
        let more = (!text::is_binary(&old) && !text::is_binary(&new))
            .then(|| text::count_lines(&old, &new));
        counts = counts
            .zip(more)
            .map(|(sum, more)| (sum.0 + more.0, sum.1 + more.1));
    }
    Ok(Change {
        path: of_path[0].name(),
        status: kind(of_path),
        from: None,
        added: counts.map(|(added, _)| added),
        removed: counts.map(|(_, removed)| removed),
    })
}
