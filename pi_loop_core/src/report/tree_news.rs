//! What a report says about the tree.

use std::collections::BTreeSet;

use crate::model::change::{Author, Change, Uncovered};
use crate::model::error::Result;
use crate::state::record::{Link, Record, RecordId};
use crate::state::{Round, State};
use crate::store::journal::Journal;
use crate::store::settings::Settings;
use crate::tree::compare::listing::Listing;
use crate::tree::pack::Pack;
use crate::tree::version::Delta;
use crate::tree::weakening;

/// Whether the latest snapshot is recent enough for a report.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Freshness {
    Fresh,
    Stale,
}

impl Freshness {
    /// Whether it has all that was changed before what is unread.
    pub fn of_news(state: &State) -> Freshness {
        let covers_news = if state.keeps_chain() {
            !state.unread.is_empty() && state.is_snapshot_after_news()
        } else {
            state.unread.iter().any(|notice| notice.kind.ends_work())
        };
        if covers_news {
            Freshness::Fresh
        } else {
            Freshness::Stale
        }
    }
}

#[derive(Default)]
pub(super) struct TreeNews {
    /// `None` if the changes are not known.
    pub listing: Option<Listing>,
    /// What the snapshots could not look at.
    pub blind_spots: Vec<Uncovered>,
    /// Signs that the tests ask for less.
    pub weakening: Vec<String>,
    pub fix_changes: Vec<Change>,
    /// What the listing's `changes` are made of.
    pub deltas: Vec<Delta>,
    /// The links before this record count as reported once the report is read.
    pub through: Option<RecordId>,
}

impl TreeNews {
    /// The worker's changes of `round`, and every change since the last report.
    pub fn of(
        journal: &Journal,
        round: &Round,
        settings: Option<&Settings>,
        freshness: Freshness,
    ) -> Result<TreeNews> {
        let first_fix = round.first_fix;
        let round = round.number;
        let state = journal.view();
        let tree = &state.tree;
        if let Some(old) = tree.format1 {
            return TreeNews::of_format1(journal, old.latest, round, freshness);
        }
        let blind = tree
            .blind_round
            .filter(|(blind, _)| *blind == round)
            .map(|(_, id)| id);
        if let Some(failure) = tree.failure.or(blind) {
            return Ok(TreeNews {
                blind_spots: blind_spots(journal, failure)?,
                ..TreeNews::default()
            });
        }
        let (Some(latest), true, Freshness::Fresh) = (tree.latest, state.keeps_chain(), freshness)
        else {
            return Ok(TreeNews::default());
        };
        let pack = Pack::for_reading(journal.files())?;
        let is_new = |id: RecordId| id >= tree.reported_through;
        let links = |is_wanted: &dyn Fn(RecordId, &Link) -> bool| -> Vec<&Link> {
            tree.links
                .iter()
                .filter(|(id, link)| is_wanted(*id, link))
                .map(|(_, link)| link)
                .collect()
        };
        let mut listing = Listing::of_links(&pack, links(&|id, _| is_new(id)))?;
        let is_the_rounds = |link: &Link| link.author == Author::Worker && link.round == round;
        let so_far =
            links(&|id, link| is_the_rounds(link) || (is_new(id) && link.author == Author::Worker));
        let deltas = pack.deltas(so_far.iter().map(|link| link.deltas))?;
        let weakening = settings
            .map(|settings| weakening::signs(&pack, deltas.clone(), settings))
            .transpose()?;
        let fixes =
            links(&|id, link| is_the_rounds(link) && first_fix.is_some_and(|first| id > first));
        if !links(&|id, link| !is_new(id) && is_the_rounds(link)).is_empty() {
            listing.changes =
                with_reversals(Listing::of_links(&pack, so_far)?.changes, listing.changes);
        }
        let mut blind_spots = blind_spots(journal, latest.id)?;
        blind_spots.retain(|spot| !matches!(spot, Uncovered::Everything(_)));
        Ok(TreeNews {
            listing: Some(listing),
            blind_spots,
            weakening: weakening.unwrap_or_default(),
            fix_changes: Listing::of_links(&pack, fixes)?.changes,
            deltas,
            through: Some(journal.offset()),
        })
    }

    /// A keeper of format 1 is still at work, and its records have the list ready made.
    fn of_format1(
        journal: &Journal,
        latest: Option<RecordId>,
        round: u32,
        freshness: Freshness,
    ) -> Result<TreeNews> {
        Ok(match journal.optional_record(latest)? {
            Some(Record::Format1Snapshot(snapshot)) if snapshot.round == round => {
                let changes = snapshot.changes.filter(|_| freshness == Freshness::Fresh);
                let listing = changes.map(|changes| Listing {
                    changes,
                    ..Listing::default()
                });
                TreeNews {
                    listing,
                    blind_spots: snapshot.uncovered,
                    ..TreeNews::default()
                }
            }
            _ => TreeNews::default(),
        })
    }
}

fn blind_spots(journal: &Journal, snapshot: RecordId) -> Result<Vec<Uncovered>> {
    Ok(match journal.entry(snapshot)?.record {
        Record::Snapshot(snapshot) => snapshot.uncovered,
        _ => Vec::new(),
    })
}

/// A change that the worker has taken back is not among those of the whole round, but it is news to a reader of the
/// last report.
fn with_reversals(mut of_round: Vec<Change>, since_last_report: Vec<Change>) -> Vec<Change> {
    let paths_of = |change: &Change| {
        [Some(change.path.clone()), change.from.clone()]
            .into_iter()
            .flatten()
    };
    let named: BTreeSet<String> = of_round.iter().flat_map(paths_of).collect();
    let has_unnamed_path = |change: &Change| paths_of(change).any(|path| !named.contains(&path));
    of_round.extend(since_last_report.into_iter().filter(has_unnamed_path));
    of_round.sort_by(|a, b| a.path.cmp(&b.path));
    of_round
}
