//! Comparing and merging texts line by line. No attribute or merge driver of git's has a say in it.

use std::ops::Range;

use bstr::ByteSlice;
use imara_diff::{Algorithm, Diff, InternedInput};

/// git looks this far for a NUL byte.
const BINARY_PROBE: usize = 8000;

pub(super) fn is_binary(bytes: &[u8]) -> bool {
    bytes[..bytes.len().min(BINARY_PROBE)].contains(&0)
}

fn diff(old: &[u8], new: &[u8]) -> Diff {
    let input = InternedInput::new(old, new);
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_lines(&input);
    diff
}

/// How many lines were added and how many removed.
pub(super) fn count_lines(old: &[u8], new: &[u8]) -> (u64, u64) {
    let diff = diff(old, new);
    (diff.count_additions().into(), diff.count_removals().into())
}

/// Whether the two sides of a merge may have made the very same change.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::tree) enum SameChange {
    Agrees,
    Conflicts,
}

/// Some lines of the base, and what one side has in their place.
#[derive(PartialEq)]
struct Edit<'a> {
    lines: Range<usize>,
    replacement: &'a [&'a [u8]],
}

/// Makes the changes from `base` to `ours` and those from `base` to `theirs`. As in git, changes conflict if no
/// unchanged line is between them. Returns `None` if any do.
pub(super) fn merge(
    base: &[u8],
    ours: &[u8],
    theirs: &[u8],
    same_change: SameChange,
) -> Option<Vec<u8>> {
    let [base_lines, our_lines, their_lines] =
        [base, ours, theirs].map(|text| text.lines_with_terminator().collect::<Vec<&[u8]>>());
    let mut edits = Vec::new();
    for (text, lines) in [(ours, &our_lines), (theirs, &their_lines)] {
        for hunk in diff(base, text).hunks() {
            let replacement = &lines[hunk.after.start as usize..hunk.after.end as usize];
            edits.push(Edit {
                lines: hunk.before.start as usize..hunk.before.end as usize,
                replacement,
            });
        }
    }
    edits.sort_by_key(|edit| (edit.lines.start, edit.lines.end));
    if same_change == SameChange::Agrees {
        edits.dedup();
    }
    if edits
        .windows(2)
        .any(|pair| pair[0].lines.end >= pair[1].lines.start)
    {
        return None;
    }
    let mut merged = Vec::new();
    let mut done = 0;
    for edit in edits {
        merged.extend(base_lines[done..edit.lines.start].concat());
        merged.extend(edit.replacement.concat());
        done = edit.lines.end;
    }
    merged.extend(base_lines[done..].concat());
    Some(merged)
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
