//! Fitting pages into the size that a supervisor gets to see.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use pi_loop_core::StateDir;

use super::page::{Keep, Page, Section};
use crate::text::one_line;

/// Claude Code shows about 30,000 characters of a command's output, and 10,000 if the command fails.
pub const ROOM: usize = 25_000;
pub const ROOM_ON_FAILURE: usize = 9_000;
const CUT_MARK: &str = "[…]";
/// A section with less room than this is left out.
const SMALLEST_SECTION: usize = 20;

/// A section, and the line that goes above it.
struct MarkedSection<'a> {
    marker: String,
    section: &'a Section,
}

/// The pages as one text of fewer than `room` characters. If they take more, the whole is kept with the session.
pub fn fit(pages: &[Page], room: usize, dir: &StateDir) -> String {
    let sections = marked_sections(pages);
    let mut whole = our_lines(pages, usize::MAX);
    for marked in &sections {
        whole += &marked.marker;
        whole += &marked.section.text;
    }
    if size(&whole) + 1 < room {
        return whole;
    }

    let notice = match save_whole(&whole, dir) {
        Ok(path) => format!("cut: the whole of this is in {}", path.display()),
        Err(error) => format!(
            "cut: `pi-loop log --json` has the rest ({})",
            one_line(&error.to_string(), 200)
        ),
    };
    let room = room.saturating_sub(size(&notice) + 3);
    let ours = shortened_lines(
        pages,
        if sections.is_empty() {
            room
        } else {
            room * 2 / 3
        },
    );
    // A single page's `next:` line stays the last of ours.
    let mut text = match ours.rsplit_once("\nnext: ").filter(|_| pages.len() == 1) {
        Some((lines, next)) => format!("{lines}\n{notice}\nnext: {next}"),
        None => format!("{ours}\n{notice}"),
    };
    let shares = share_out(&sections, room.saturating_sub(size(&ours)));
    for (MarkedSection { marker, section }, share) in sections.iter().zip(shares) {
        let room_for_text = share.saturating_sub(size(marker));
        if room_for_text >= size(&section.text).min(SMALLEST_SECTION) {
            text += marker;
            text += &cut(&section.text, room_for_text, section.keep);
        }
    }
    text
}

fn marked_sections(pages: &[Page]) -> Vec<MarkedSection<'_>> {
    let mut marked = Vec::new();
    for page in pages {
        let owner = if pages.len() > 1 {
            format!("{}: ", page.owner)
        } else {
            String::new()
        };
        for section in &page.sections {
            marked.push(MarkedSection {
                marker: format!("\n--- {owner}{} ---\n", section.title),
                section,
            });
        }
    }
    marked
}

/// Gives each section an even share of `room`. The short ones leave what they do not need to the others.
fn share_out(sections: &[MarkedSection], mut room: usize) -> Vec<usize> {
    let mut shortest_first: Vec<usize> = (0..sections.len()).collect();
    shortest_first.sort_by_key(|&index| sections[index].section.text.len());
    let mut shares = vec![0; sections.len()];
    for (served, &index) in shortest_first.iter().enumerate() {
        let needed = size(&sections[index].marker) + size(&sections[index].section.text);
        shares[index] = needed.min(room / (sections.len() - served));
        room -= shares[index];
    }
    shares
}

/// Our lines within `room`. Long lists lose their oldest lines first, and in the end only the titles stay.
fn shortened_lines(pages: &[Page], room: usize) -> String {
    let mut attempts = [200, 50, 10, 3, 1]
        .into_iter()
        .map(|most| our_lines(pages, most));
    attempts
        .find(|lines| size(lines) <= room)
        .unwrap_or_else(|| {
            let titles: Vec<&str> = pages
                .iter()
                .filter_map(|page| page.lines.first())
                .map(String::as_str)
                .collect();
            cut(&titles.join("\n"), room, Keep::Start)
        })
}

/// Our lines, with at most `most` of each run of lines that have the same label.
fn our_lines(pages: &[Page], most: usize) -> String {
    let label = |line: &str| line.split(':').next().unwrap_or_default().to_owned();
    let lines_of = |page: &Page| {
        let mut lines = Vec::new();
        for list in page.lines.chunk_by(|a, b| label(a) == label(b)) {
            let hidden = list.len().saturating_sub(most);
            if hidden > 0 {
                lines.push(format!("{}: ({hidden} more)", label(&list[0])));
            }
            lines.extend_from_slice(&list[hidden..]);
        }
        lines.join("\n")
    };
    pages.iter().map(lines_of).collect::<Vec<_>>().join("\n\n")
}

/// Writes `text` into the session's private folder, with which it is purged.
fn save_whole(text: &str, dir: &StateDir) -> io::Result<PathBuf> {
    let folder = dir.private_path().join("reports");
    fs::create_dir_all(&folder)?;
    let mut file = tempfile::Builder::new()
        .prefix("report-")
        .suffix(".txt")
        .tempfile_in(folder)?;
    file.write_all(anstream::adapter::strip_str(text).to_string().as_bytes())?;
    Ok(file.keep()?.1)
}

fn size(text: &str) -> usize {
    text.chars().count()
}

fn cut(text: &str, room: usize, keep: Keep) -> String {
    if size(text) <= room {
        return text.to_owned();
    }
    let kept = room.saturating_sub(size(CUT_MARK));
    match keep {
        Keep::Start => text.chars().take(kept).chain(CUT_MARK.chars()).collect(),
        Keep::End => CUT_MARK
            .chars()
            .chain(text.chars().skip(size(text) - kept))
            .collect(),
    }
}
