//! The sessions as a table.

use std::collections::BTreeMap;

use anstyle::Style;
use pi_loop_core::{Caller, CheckResult, OutcomeKind, Status, WorkerState};
use unicode_width::UnicodeWidthStr;

use super::status::{doing, style_of};
use crate::output::{BAD, DOUBTFUL, GOOD, styled};
use crate::text::{one_line, within_width};

/// The width where there is no terminal to ask.
pub const USUAL_WIDTH: usize = 100;
const GAP: &str = "  ";
/// With less room than this beside its row, a session's words go below it.
const LEAST_ROOM_FOR_WORDS: usize = 30;

/// A text and its colour.
type Cell = Option<(String, Style)>;
type CellOf = fn(&Status) -> Cell;

/// Each column's heading and cell, from left to right. A narrow table loses those on the right.
const COLUMNS: [(&str, CellOf); 8] = [
    ("SESSION", |status| plain(&status.session)),
    ("STATE", |status| {
        Some((status.state.to_string(), style_of(status.state)))
    }),
    ("LAST", last_outcome),
    ("CHECK", check),
    ("APPLIED", applied),
    ("ROUND", |status| plain(status.round?)),
    ("AGE", |status| plain(age(status.age_seconds?))),
    ("COST", |status| {
        plain(
            super::usage(status.usage)
                .last()?
                .replace(" tokens", " tok"),
        )
    }),
];

struct Column {
    /// The heading comes first.
    cells: Vec<Cell>,
    width: usize,
}

/// A row for each session, and below them what the rows have no room for. No line is wider than `width`, unless
/// a session's name makes it so.
pub fn table(statuses: &[Status], width: usize) -> String {
    let mut lines = vec![rows(statuses, width)];
    lines.extend(
        footnotes(statuses)
            .iter()
            .map(|line| within_width(line, width)),
    );
    lines.join("\n")
}

pub(super) fn rows(statuses: &[Status], width: usize) -> String {
    let columns = columns(statuses, width);
    let room = width.saturating_sub(width_of(&columns) + GAP.len());
    let mut lines = vec![row(&columns, 0).trim_end().to_owned()];
    for (index, status) in statuses.iter().enumerate() {
        let row = row(&columns, index + 1);
        let words = words(status);
        if room >= LEAST_ROOM_FOR_WORDS.min(words.width()) {
            lines.push(format!("{row}{}", within_width(&words, room)));
        } else {
            lines.push(row.trim_end().to_owned());
            lines.push(within_width(&format!("{GAP}{words}"), width));
        }
    }
    lines.join("\n")
}

/// The columns that have something to say, as far as they fit.
fn columns(statuses: &[Status], width: usize) -> Vec<Column> {
    let mut columns = Vec::new();
    for (heading, cell) in COLUMNS {
        let cells: Vec<Cell> = [plain(heading)]
            .into_iter()
            .chain(statuses.iter().map(cell))
            .collect();
        if cells.iter().flatten().count() > 1 {
            let width = cells
                .iter()
                .flatten()
                .map(|(text, _)| text.width())
                .max()
                .unwrap_or(0);
            columns.push(Column { cells, width });
        }
    }
    while columns.len() > 2 && width_of(&columns) > width {
        columns.pop();
    }
    columns
}

fn width_of(columns: &[Column]) -> usize {
    columns
        .iter()
        .map(|column| column.width + GAP.len())
        .sum::<usize>()
        .saturating_sub(GAP.len())
}

fn row(columns: &[Column], index: usize) -> String {
    let mut row = String::new();
    for column in columns {
        let (text, style) = column.cells[index]
            .clone()
            .unwrap_or(("-".into(), Style::new()));
        row += &styled(style, &text);
        row += &" ".repeat(column.width.saturating_sub(text.width()));
        row += GAP;
    }
    row
}

fn plain(text: impl ToString) -> Cell {
    Some((text.to_string(), Style::new()))
}

fn last_outcome(status: &Status) -> Cell {
    let (word, style) = match status.outcome? {
        OutcomeKind::Ping if status.question => ("question".into(), DOUBTFUL),
        outcome @ (OutcomeKind::Ping | OutcomeKind::Idle) => (outcome.to_string(), Style::new()),
        outcome => (outcome.to_string(), BAD),
    };
    Some((
        if status.unread == status.outcome {
            format!("unread {word}")
        } else {
            word
        },
        style,
    ))
}

fn check(status: &Status) -> Cell {
    let style = match status.check? {
        CheckResult::Passed => GOOD,
        CheckResult::Failed => BAD,
        _ => Style::new(),
    };
    Some((status.check?.to_string(), style))
}

fn applied(status: &Status) -> Cell {
    if status.applied? {
        plain("yes")
    } else {
        Some(("no".into(), DOUBTFUL))
    }
}

fn age(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m", seconds / 60),
        3600..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

/// The worker's last ping in quotes, or else what it is doing.
fn words(status: &Status) -> String {
    let is_at_rest =
        matches!(status.state, WorkerState::Idle | WorkerState::Exited) || status.plain;
    match &status.ping {
        Some(ping) if is_at_rest && !ping.is_empty() => format!("\"{}\"", one_line(ping, 600)),
        _ => doing(status),
    }
}

/// Lines such as `model of fix, docs: deepseek/deepseek-flash`. One that holds for all sessions names none.
fn footnotes(statuses: &[Status]) -> Vec<String> {
    let here = Caller::in_folder(".");
    let mut sessions_by_note = BTreeMap::<String, Vec<&str>>::new();
    for status in statuses {
        let notes = [
            status
                .failures
                .last()
                .map(|failure| format!("failed: {failure}")),
            (status.state == WorkerState::Damaged)
                .then(|| "next: pi-loop stop SESSION --purge --force".into()),
            status.model.as_ref().map(|model| format!("model: {model}")),
            status
                .repo
                .as_ref()
                .filter(|repo| !here.works_in(repo))
                .map(|repo| format!("repo: {repo}")),
        ];
        for note in notes.into_iter().flatten() {
            sessions_by_note
                .entry(one_line(&note, 600))
                .or_default()
                .push(status.session.as_str());
        }
    }
    let line = |(note, sessions): (String, Vec<&str>)| {
        if sessions.len() == statuses.len() {
            note
        } else {
            note.replacen(':', &format!(" of {}:", sessions.join(", ")), 1)
        }
    };
    sessions_by_note.into_iter().map(line).collect()
}
