//! Rounds as the journal has them: writing their snapshots into it, and reading their spans back.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Error, Result};
use crate::git::Span;
use crate::journal::Journal;
use crate::record::{Edge, Record, Snapshot};
use crate::secrets::Secrets;
use crate::settings::Settings;
use crate::state::SnapshotDuty;

#[derive(Default)]
pub(crate) struct Past {
    pub spans: Vec<Span>,
    pub uncovered: BTreeSet<String>,
    pub undone: bool,
}

/// Takes the snapshot that `duty` asks for. A failure is part of it: the session goes on without.
pub(crate) fn snapshot(journal: &Journal, settings: &Settings, duty: SnapshotDuty) -> Snapshot {
    let (SnapshotDuty { edge, turn, round }, state) = (duty, journal.state());
    let take = || -> Result<_> {
        let (store, closed) = (settings.store(journal.dir())?, &state.round(round).spans);
        let so_far = match state.span.as_ref().map(|span| span.from.as_deref()) {
            None => store.open_span(closed)?,
            Some(Some(from)) => store.review_span(closed, from)?,
            Some(None) => {
                return Err(Error::program(
                    "the round's first snapshot",
                    "the log says why",
                ));
            }
        };
        let secrets = Secrets::load(journal.dir())?;
        let [uncovered, findings] = [so_far.uncovered, so_far.findings]
            .map(|texts| texts.iter().map(|text| secrets.mask(text)).collect());
        Ok((
            Some(so_far.tree),
            Some(secrets.mask_paths(so_far.changes)),
            uncovered,
            findings,
        ))
    };
    let (tree, changes, uncovered, findings) = take().unwrap_or_else(|error| {
        (
            None,
            None,
            vec![format!("everything ({error})")],
            Vec::new(),
        )
    });
    Snapshot {
        edge,
        turn,
        round,
        through: journal.offset(),
        tree,
        changes,
        uncovered,
        findings,
    }
}

/// Every round, by number. The state keeps only the last two, so that it stays small.
pub(crate) fn history(journal: &Journal) -> Result<BTreeMap<u32, Past>> {
    let (mut rounds, mut from, mut latest) = (BTreeMap::<u32, Past>::new(), None, 0);
    journal.scan(
        0,
        &["snapshot", "checked", "undone"],
        |_, entry| match entry.record {
            Record::Snapshot(snapshot) => {
                latest = snapshot.round;
                let past = rounds.entry(latest).or_default();
                past.uncovered.extend(snapshot.uncovered);
                match snapshot.edge {
                    Edge::Open => from = snapshot.tree,
                    Edge::Close => past.spans.extend(
                        from.take()
                            .zip(snapshot.tree)
                            .filter(|(from, to)| from != to),
                    ),
                    Edge::Within => {}
                }
            }
            Record::Checked { uncovered, .. } => rounds
                .entry(latest)
                .or_default()
                .uncovered
                .extend(uncovered),
            Record::Undone { round, redo } => rounds.entry(round).or_default().undone = !redo,
            _ => {}
        },
    )?;
    Ok(rounds)
}
