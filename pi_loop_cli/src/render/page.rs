//! Laying out our lines and the worker's words, within the size that a supervisor gets to see.
//!
//! All our lines come first, even for several sessions, and the worker's words only after a marker. So nothing
//! that it writes can pass for ours.

use std::fmt::Display;

use pi_loop_core::{StateDir, one_line, printable};

/// Claude Code shows about 30,000 characters of a command's output, and 10,000 if it fails.
pub const LONG: usize = 25_000;
pub const SHORT: usize = 9_000;
/// The longest of our lines, after its label.
pub const LINE: usize = 600;
const CUT: &str = "[…]";

pub struct Page {
    /// Tells its sections from those of other pages.
    owner: String,
    lines: Vec<String>,
    sections: Vec<Section>,
}

struct Section {
    title: String,
    text: String,
    /// Whether its end matters more than its start.
    keep_end: bool,
}

impl Page {
    pub fn new(title: String) -> Page {
        let owner = title.split(' ').next().unwrap_or_default().to_owned();
        Page {
            owner,
            lines: vec![title],
            sections: Vec::new(),
        }
    }

    /// A line `label: value` for each value, whatever characters that holds.
    pub fn lines(&mut self, label: &str, values: impl IntoIterator<Item = impl Display>) {
        self.lines.extend(
            values
                .into_iter()
                .map(|value| format!("{label}: {}", one_line(&value.to_string(), LINE))),
        );
    }

    pub fn section(&mut self, title: &str, text: Option<&str>) {
        self.add(title, text, false);
    }

    /// A section that loses its start if it must be cut.
    pub fn tail(&mut self, title: &str, text: Option<&str>) {
        self.add(title, text, true);
    }

    fn add(&mut self, title: &str, text: Option<&str>, keep_end: bool) {
        let text = text
            .map(|text| printable(text.trim_end()))
            .filter(|text| !text.is_empty());
        self.sections.extend(text.map(|text| Section {
            title: one_line(title, 100),
            text,
            keep_end,
        }));
    }
}

/// The pages as one text of fewer than `room` characters. If they take more, all of it is kept in `dir`.
pub fn fit(pages: &[Page], room: usize, dir: &StateDir) -> String {
    let ours = pages
        .iter()
        .map(|page| page.lines.join("\n"))
        .collect::<Vec<_>>()
        .join("\n\n");
    let sections: Vec<(String, &Section)> = pages
        .iter()
        .flat_map(|page| page.sections.iter().map(move |section| (page, section)))
        .map(|(page, section)| match pages.len() {
            1 => (format!("\n--- {} ---\n", section.title), section),
            _ => (
                format!("\n--- {}: {} ---\n", page.owner, section.title),
                section,
            ),
        })
        .collect();
    let whole = sections
        .iter()
        .fold(ours.clone(), |text, (marker, section)| {
            text + marker + &section.text
        });
    if size(&whole) + 1 < room {
        return whole;
    }

    let kept = dir.keep(&anstream::adapter::strip_str(&whole).to_string());
    let notice = match kept {
        Ok(path) => format!("cut: the whole of this is in {path}"),
        Err(error) => {
            format!(
                "cut: `pi-loop log --json` has the rest ({})",
                one_line(&error.to_string(), 200)
            )
        }
    };
    let room = room.saturating_sub(size(&notice) + 3);
    let ours = shorten_lines(
        pages,
        if sections.is_empty() {
            room
        } else {
            room * 2 / 3
        },
    );
    // Before the `next:` line, which ends ours.
    let mut text = match ours.rsplit_once("\nnext: ").filter(|_| pages.len() == 1) {
        Some((lines, next)) => format!("{lines}\n{notice}\nnext: {next}"),
        None => format!("{ours}\n{notice}"),
    };
    // Each section gets an even share, and the short ones leave theirs to the others.
    let mut left = room.saturating_sub(size(&ours));
    let mut order: Vec<usize> = (0..sections.len()).collect();
    order.sort_by_key(|&index| sections[index].1.text.len());
    let mut shares = vec![0; sections.len()];
    for (done, &index) in order.iter().enumerate() {
        let (marker, section) = &sections[index];
        shares[index] = (size(marker) + size(&section.text)).min(left / (sections.len() - done));
        left -= shares[index];
    }
    for ((marker, section), share) in sections.iter().zip(shares) {
        if let Some(share) = share
            .checked_sub(size(marker))
            .filter(|share| *share >= size(&section.text).min(20))
        {
            text = text + marker + &cut(&section.text, share, section.keep_end);
        }
    }
    text
}

/// Our lines, less those from the middle of the longest lists. A page's first and last lines stay longest.
fn shorten_lines(pages: &[Page], room: usize) -> String {
    let label = |line: &str| line.split(':').next().unwrap_or_default().to_owned();
    let with_at_most = |most: usize| {
        let page = |page: &Page| {
            let lists = page
                .lines
                .chunk_by(|a, b| label(a) == label(b))
                .flat_map(|list| {
                    let hidden = list.len().saturating_sub(most);
                    let count =
                        (hidden > 0).then(|| format!("{}: ({hidden} more)", label(&list[0])));
                    count.into_iter().chain(list[hidden..].iter().cloned())
                });
            lists.collect::<Vec<_>>().join("\n")
        };
        pages.iter().map(page).collect::<Vec<_>>().join("\n\n")
    };
    let titles = || {
        pages
            .iter()
            .map(|page| page.lines[0].as_str())
            .collect::<Vec<_>>()
            .join("\n")
    };
    let fitting = [200, 50, 10, 3, 1]
        .into_iter()
        .map(with_at_most)
        .find(|lines| size(lines) <= room);
    fitting.unwrap_or_else(|| cut(&titles(), room, false))
}

fn size(text: &str) -> usize {
    text.chars().count()
}

fn cut(text: &str, room: usize, keep_end: bool) -> String {
    let keep = room.saturating_sub(size(CUT));
    match size(text).checked_sub(keep) {
        _ if size(text) <= room => text.to_owned(),
        Some(excess) if keep_end => CUT.chars().chain(text.chars().skip(excess)).collect(),
        _ => text.chars().take(keep).chain(CUT.chars()).collect(),
    }
}
