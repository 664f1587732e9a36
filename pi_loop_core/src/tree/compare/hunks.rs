//! The hunks of a unified diff, for the patch in a report. Starting git for that would double the time to wake.

use std::ops::Range;

use bstr::ByteSlice;

use super::text::{diff, lines, to_range};

/// How many unchanged lines are shown around a change.
const CONTEXT: usize = 3;
const LONGEST_HEADING: usize = 80;

/// Some lines of the old text, and those that the new one has in their place.
type Edit = (Range<usize>, Range<usize>);

/// It stops after the hunk that takes the text past `most_chars`.
pub(crate) fn draw(old: &[u8], new: &[u8], most_chars: usize) -> String {
    let edits: Vec<Edit> = diff(old, new)
        .hunks()
        .map(|hunk| (to_range(hunk.before), to_range(hunk.after)))
        .collect();
    let (old, new) = (lines(old), lines(new));
    let are_near = |first: &Edit, second: &Edit| second.0.start - first.0.end <= 2 * CONTEXT;
    let mut text = String::new();
    for edits in edits.chunk_by(are_near) {
        text += &draw_hunk(&old, &new, edits);
        if text.chars().count() > most_chars {
            break;
        }
    }
    text
}

fn draw_hunk(old: &[&[u8]], new: &[&[u8]], edits: &[Edit]) -> String {
    let (Some(first), Some(last)) = (edits.first(), edits.last()) else {
        return String::new();
    };
    let before = first.0.start.min(CONTEXT);
    let after = (old.len() - last.0.end).min(CONTEXT);
    let old_span = first.0.start - before..last.0.end + after;
    let new_span = first.1.start - before..last.1.end + after;
    let mut hunk = format!(
        "@@ -{} +{} @@{}\n",
        position(&old_span),
        position(&new_span),
        heading(&old[..old_span.start])
    );
    let mut done = old_span.start;
    for (removed, added) in edits {
        add_lines(&mut hunk, ' ', &old[done..removed.start]);
        add_lines(&mut hunk, '-', &old[removed.clone()]);
        add_lines(&mut hunk, '+', &new[added.clone()]);
        done = removed.end;
    }
    add_lines(&mut hunk, ' ', &old[done..old_span.end]);
    hunk
}

fn position(span: &Range<usize>) -> String {
    match span.len() {
        0 => format!("{},0", span.start),
        1 => span.end.to_string(),
        count => format!("{},{count}", span.start + 1),
    }
}

/// Like git, takes the nearest line above that starts with a word for the name of the function.
fn heading(above: &[&[u8]]) -> String {
    let found = above.iter().rfind(|line| {
        line.first()
            .is_some_and(|first| first.is_ascii_alphabetic() || b"_$".contains(first))
    });
    found.map_or(String::new(), |line| {
        format!(
            " {}",
            line[..line.len().min(LONGEST_HEADING)].trim_end().as_bstr()
        )
    })
}

fn add_lines(hunk: &mut String, sign: char, lines: &[&[u8]]) {
    for line in lines {
        hunk.push(sign);
        hunk.push_str(&line.to_str_lossy());
        if !line.ends_with(b"\n") {
            hunk.push_str("\n\\ No newline at end of file\n");
        }
    }
}
