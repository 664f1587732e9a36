//! Comparing and merging texts line by line. No attribute or merge driver of git's has a say in it.

use std::collections::BTreeSet;
use std::ops::Range;

use bstr::ByteSlice;
use imara_diff::{Algorithm, Diff, InternedInput};

/// git looks this far for a NUL byte.
const BINARY_PROBE: usize = 8000;

pub(crate) fn is_binary(bytes: &[u8]) -> bool {
    bytes[..bytes.len().min(BINARY_PROBE)].contains(&0)
}

pub(super) fn diff(old: &[u8], new: &[u8]) -> Diff {
    let input = InternedInput::new(old, new);
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_lines(&input);
    diff
}

/// How many lines were added and how many removed.
pub(in crate::tree) fn count_lines(old: &[u8], new: &[u8]) -> (u64, u64) {
    let diff = diff(old, new);
    (diff.count_additions().into(), diff.count_removals().into())
}

/// Whether the two sides of a merge may have made the very same change.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::tree) enum SameChange {
    Agrees,
    Conflicts,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::tree) enum Side {
    Ours,
    Theirs,
}

/// Some lines of the base, and what one side has in their place.
struct Edit<'a> {
    side: Side,
    lines: Range<usize>,
    replacement: &'a [&'a [u8]],
}

/// A stretch of a merged text.
enum Region {
    Clean(Vec<u8>),
    Conflict { ours: Vec<u8>, theirs: Vec<u8> },
}

pub(super) fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.lines_with_terminator().collect()
}

pub(super) fn to_range(lines: Range<u32>) -> Range<usize> {
    lines.start as usize..lines.end as usize
}

/// Makes the changes from `base` to `ours` and those from `base` to `theirs`. As in git, changes conflict if no
/// unchanged line is between them.
fn regions(base: &[u8], ours: &[u8], theirs: &[u8], same_change: SameChange) -> Vec<Region> {
    let [base_lines, our_lines, their_lines] = [base, ours, theirs].map(lines);
    let mut edits = Vec::new();
    for (side, text, lines) in [
        (Side::Ours, ours, &our_lines),
        (Side::Theirs, theirs, &their_lines),
    ] {
        for hunk in diff(base, text).hunks() {
            edits.push(Edit {
                side,
                lines: to_range(hunk.before),
                replacement: &lines[to_range(hunk.after)],
            });
        }
    }
    edits.sort_by_key(|edit| (edit.lines.start, edit.lines.end));
    let mut regions = Vec::new();
    let mut done = 0;
    let mut edits = edits.into_iter().peekable();
    while let Some(first) = edits.next() {
        let mut span = first.lines.clone();
        let mut touching = vec![first];
        while let Some(next) = edits.next_if(|next| next.lines.start <= span.end) {
            span.end = span.end.max(next.lines.end);
            touching.push(next);
        }
        let text_of = |side: Side| {
            let mut text = Vec::new();
            let mut at = span.start;
            for edit in touching.iter().filter(|edit| edit.side == side) {
                text.extend(
                    [&base_lines[at..edit.lines.start], edit.replacement]
                        .concat()
                        .concat(),
                );
                at = edit.lines.end;
            }
            [text, base_lines[at..span.end].concat()].concat()
        };
        let [ours, theirs] = [Side::Ours, Side::Theirs].map(text_of);
        regions.push(Region::Clean(base_lines[done..span.start].concat()));
        regions.push(match &touching[..] {
            [only] => Region::Clean(text_of(only.side)),
            _ if ours == theirs && same_change == SameChange::Agrees => Region::Clean(ours),
            _ => Region::Conflict { ours, theirs },
        });
        done = span.end;
    }
    regions.push(Region::Clean(base_lines[done..].concat()));
    regions
}

/// Returns `None` if any changes conflict.
pub(in crate::tree) fn merge(
    base: &[u8],
    ours: &[u8],
    theirs: &[u8],
    same_change: SameChange,
) -> Option<Vec<u8>> {
    let clean = regions(base, ours, theirs, same_change)
        .into_iter()
        .map(|region| match region {
            Region::Clean(text) => Some(text),
            Region::Conflict { .. } => None,
        });
    Some(clean.collect::<Option<Vec<_>>>()?.concat())
}

/// `settle` gets our side and their side of each conflict, and returns what stands for it.
fn merge_settling(
    base: &[u8],
    ours: &[u8],
    theirs: &[u8],
    mut settle: impl FnMut(Vec<u8>, Vec<u8>) -> Vec<u8>,
) -> Vec<u8> {
    let texts = regions(base, ours, theirs, SameChange::Agrees)
        .into_iter()
        .map(|region| match region {
            Region::Clean(text) => text,
            Region::Conflict { ours, theirs } => settle(ours, theirs),
        });
    texts.flatten().collect()
}

pub(in crate::tree) fn merge_preferring(
    base: &[u8],
    ours: &[u8],
    theirs: &[u8],
    side: Side,
) -> Vec<u8> {
    merge_settling(base, ours, theirs, |ours, theirs| {
        if side == Side::Ours { ours } else { theirs }
    })
}

/// Whether our side of each conflict was edited between `then` and `now`. Lines that are as they were do not count
/// as edited just because their neighbours are, unless one of those is a line of theirs.
pub(in crate::tree) fn are_conflicts_edited(
    base: &[u8],
    then: &[u8],
    now: &[u8],
    theirs: &[u8],
) -> bool {
    let conflicts = |ours: &[u8]| {
        let regions = regions(base, ours, theirs, SameChange::Agrees).into_iter();
        regions.filter_map(|region| match region {
            Region::Conflict { ours, theirs } => Some((ours, theirs)),
            Region::Clean(_) => None,
        })
    };
    let before: Vec<Vec<u8>> = conflicts(then)
        .map(|(ours, _)| [b"\n", &ours[..]].concat())
        .collect();
    let base_lines: BTreeSet<&[u8]> = base.lines().collect();
    conflicts(now).all(|(ours, theirs)| {
        let has_line_of_theirs = theirs
            .lines()
            .any(|line| !base_lines.contains(line) && ours.lines().any(|own| own == line));
        let ours = [b"\n", &ours[..]].concat();
        !before.contains(&ours)
            && (has_line_of_theirs || !before.iter().any(|before| ours.contains_str(before)))
    })
}

/// Puts git's markers around each conflict. Our side is the worker's.
pub(in crate::tree) fn merge_marking(base: &[u8], ours: &[u8], theirs: &[u8]) -> Vec<u8> {
    let line_end: &[u8] = if theirs.contains_str("\r\n") {
        b"\r\n"
    } else {
        b"\n"
    };
    merge_settling(base, ours, theirs, |ours, theirs| {
        let parts: [&[u8]; 5] = [
            b"<<<<<<< worker",
            &ours,
            b"=======",
            &theirs,
            b">>>>>>> supervisor",
        ];
        let whole_lines =
            |part: &[u8]| [part, if part.ends_with(b"\n") { b"" } else { line_end }].concat();
        parts
            .into_iter()
            .filter(|part| !part.is_empty())
            .flat_map(whole_lines)
            .collect()
    })
}

pub(in crate::tree) fn count_markers(text: &[u8]) -> usize {
    let is_marker = |line: &&[u8]| {
        line.starts_with(b"<<<<<<< ") || line.starts_with(b">>>>>>> ") || *line == b"======="
    };
    text.lines().filter(is_marker).count()
}

/// `current` without what is left in it of the change from `old` to `new`. Of each hunk, the lines that it added go,
/// and those that it removed come back. A hunk of which nothing is left stays as someone else has made it.
pub(in crate::tree) fn take_out(current: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let [current_lines, old_lines, new_lines] = [current, old, new].map(lines);
    let since = diff(new, current);
    let mut unchanged = (0..current_lines.len()).filter(|line| !since.is_added(*line as u32));
    // Where each line of `new` is now.
    let places: Vec<Option<usize>> = (0..new_lines.len())
        .map(|line| {
            (!since.is_removed(line as u32))
                .then(|| unchanged.next())
                .flatten()
        })
        .collect();
    let mut result: Vec<&[u8]> = Vec::new();
    let mut done = 0;
    for hunk in diff(new, old).hunks() {
        let added = to_range(hunk.before);
        let left: Vec<usize> = places[added.clone()].iter().flatten().copied().collect();
        let start = places[..added.start]
            .iter()
            .rev()
            .find_map(|place| Some((*place)? + 1))
            .unwrap_or(0)
            .max(done);
        let end = places[added.end..]
            .iter()
            .find_map(|place| *place)
            .unwrap_or(current_lines.len());
        let says_something = |line: &[u8]| !line.trim_ascii().is_empty();
        let is_gone = new_lines[added].iter().any(|line| says_something(line))
            && !left.iter().any(|line| says_something(current_lines[*line]));
        if is_gone {
            continue;
        }
        let mut others: Vec<&[u8]> = (start..end)
            .filter(|line| left.binary_search(line).is_err())
            .map(|line| current_lines[line])
            .collect();
        let first = left.first().copied().unwrap_or(start);
        result.extend(&current_lines[done..first]);
        for line in &old_lines[to_range(hunk.after)] {
            match others.iter().position(|other| other == line) {
                // Someone has put it back already.
                Some(position) => drop(others.remove(position)),
                None => result.push(line),
            }
        }
        done = left.last().map_or(first, |last| last + 1);
        result.extend(
            (first..done)
                .filter(|line| left.binary_search(line).is_err())
                .map(|line| current_lines[line]),
        );
    }
    result.extend(&current_lines[done..]);
    let mut text = Vec::new();
    for line in result {
        if text.last().is_some_and(|last| *last != b'\n') {
            text.push(b'\n');
        }
        text.extend(line);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(ours: &str, theirs: &str, same_change: SameChange) -> Option<String> {
        merge(
            b"1\n2\n3\n4\n5",
            ours.as_bytes(),
            theirs.as_bytes(),
            same_change,
        )
        .map(|text| String::from_utf8(text).unwrap())
    }

    #[test]
    fn only_what_is_left_of_a_change_is_taken_out() {
        let spelled = |letters: &str| {
            letters
                .chars()
                .flat_map(|letter| [letter as u8, b'\n'])
                .collect::<Vec<u8>>()
        };
        // The change replaces b, adds Y and Z, and removes f.
        for (current, without) in [
            ("aXcdYZeg", "abcdefg"),
            ("abcdYZeg", "abcdefg"),
            ("aXcdefg", "abcdefg"),
            ("1aX2cdYZeg3", "1ab2cdefg3"),
            ("a1cdY2eg", "a1cd2efg"),
            ("abcdefg", "abcdefg"),
        ] {
            let rest = take_out(&spelled(current), &spelled("abcdefg"), &spelled("aXcdYZeg"));
            assert_eq!(rest.as_bstr(), spelled(without).as_bstr(), "{current}");
        }
    }

    #[test]
    fn changes_merge_unless_they_touch() {
        for (ours, theirs, expected) in [
            (
                "one\n2\n3\n4\n5",
                "1\n2\nthree\r\n4\n5\n6",
                Some("one\n2\nthree\r\n4\n5\n6"),
            ),
            ("2\n3\n4\n5", "1\n2\n3\nnew\n4\n5", Some("2\n3\nnew\n4\n5")),
            (
                "one\n2\n3\n4\n5",
                "one\n2\n3\n4\nfive",
                Some("one\n2\n3\n4\nfive"),
            ),
            ("one\n2\n3\n4\n5", "1\ntwo\n3\n4\n5", None),
            ("1\na\n2\n3\n4\n5", "1\nb\n2\n3\n4\n5", None),
            ("", "1\n2\nthree\n4\n5", None),
        ] {
            assert_eq!(
                merged(ours, theirs, SameChange::Agrees).as_deref(),
                expected
            );
            assert_eq!(
                merged(theirs, ours, SameChange::Agrees).as_deref(),
                expected
            );
        }
        assert_eq!(
            merged(
                "one\n2\n3\n4\n5",
                "one\n2\n3\n4\nfive",
                SameChange::Conflicts
            ),
            None
        );
    }
}
