//! Signs that a worker has made the tests ask for less.

use bstr::ByteSlice;

use super::compare::{net, renames, text};
use super::pack::Pack;
use super::version::{Delta, split};
use crate::model::error::Result;
use crate::store::settings::Settings;
use crate::sys::text::matches;

const TEST_FOLDERS: &str = "test tests __tests__ spec specs e2e __snapshots__ testdata";
const TEST_FILES: &str = "test_* test.* tests.* *_test.* *_tests.* *.test.* *.spec.* *_spec.* *Test.* *Tests.* *.snap conftest.py";
/// In a Rust file, the tests come after this line.
const INLINE_TESTS: &str = "#[cfg(test)]";
const SKIPS: &str = "mark.skip mark.xfail pytest.skip( pytest.xfail( unittest.skip skipTest( expectedFailure #[ignore \
    t.Skip it.skip test.skip describe.skip .only( it.todo test.todo test.fails xdescribe( \txit( @Disabled @Ignore markTestSkipped";
/// The word after one of these is a script.
const INTERPRETERS: &str = "sh bash zsh python python3 node ruby perl . source";
/// The files that say what a program runs. Where a file has other uses too, only its lines with this word count.
const SCRIPTS_OF_PROGRAMS: &[(&str, &str, &str)] = &[
    ("make", "Makefile GNUmakefile makefile", ""),
    ("just", "justfile Justfile", ""),
    ("npm pnpm yarn bun", "package.json", "\"scripts\""),
    (
        "npm pnpm yarn bun npx vitest jest",
        "vitest.config.* jest.config.*",
        "",
    ),
    ("pytest tox", "pytest.ini tox.ini conftest.py", ""),
    ("pytest", "pyproject.toml setup.cfg", "pytest"),
    ("pre-commit", ".pre-commit-config.yaml", ""),
];

/// One remark for each sign, such as `tests/a.py lost 3 lines`. `deltas` are the worker's, in order.
pub(crate) fn signs(pack: &Pack, deltas: Vec<Delta>, settings: &Settings) -> Result<Vec<String>> {
    let mut all: Vec<Delta> = net::join(pack, deltas)?.into_values().flatten().collect();
    all.retain(|delta| delta.is_worth_naming() && !delta.is_ignored());
    // A test that was only moved is judged by what has changed in it.
    let moves: Vec<(Delta, Delta)> = renames::find(pack, all.iter())?
        .into_iter()
        .filter(|(from, to)| is_test_file(&to.path) && !is_switched_off(&from.path, &to.path))
        .map(|(from, to)| (from.clone(), to.clone()))
        .collect();
    for (from, to) in moves {
        all.retain(|delta| delta.path != from.path && delta.path != to.path);
        all.push(Delta {
            old: from.old,
            ..to
        });
    }
    let mut signs = Vec::new();
    for delta in &all {
        let name = delta.name();
        let is_test = is_test_file(&delta.path);
        let is_script = is_checks_script(pack, delta, settings)?;
        if is_script {
            signs.push(format!("the check's own script {name} was changed"));
        } else if is_test && delta.new.is_none() {
            signs.push(format!("{name} was deleted"));
        } else if (is_test || name.ends_with(".rs"))
            && let Some([old, new]) = pack.texts(delta.files())?
        {
            let [old, new] =
                [&old, &new].map(|text| if is_test { text } else { inline_tests(text) });
            let (_, lost) = text::count_lines(old, new);
            let skips = count_skips(new).saturating_sub(count_skips(old));
            signs.extend((lost > 0).then(|| {
                format!(
                    "{name} lost {lost} line{}",
                    if lost == 1 { "" } else { "s" }
                )
            }));
            signs.extend((skips > 0).then(|| {
                format!(
                    "{name} has {skips} new skip{}",
                    if skips == 1 { "" } else { "s" }
                )
            }));
        }
    }
    Ok(signs)
}

fn is_among(name: &str, patterns: &str) -> bool {
    patterns.split(' ').any(|pattern| matches(pattern, name))
}

fn is_test_file(path: &[u8]) -> bool {
    let (folder, name) = split(path);
    is_among(&name.to_str_lossy(), TEST_FILES)
        || folder
            .to_str_lossy()
            .split('/')
            .any(|part| is_among(part, TEST_FOLDERS))
}

/// Whether a runner that finds its tests by their names would find the file before this rename, and not after.
fn is_switched_off(from: &[u8], to: &[u8]) -> bool {
    let [from, to] = [from, to].map(|path| split(path).1.to_str_lossy());
    let has_same_ending = from.rsplit('.').next() == to.rsplit('.').next();
    !has_same_ending || (is_among(&from, TEST_FILES) && !is_among(&to, TEST_FILES))
}

fn inline_tests(text: &[u8]) -> &[u8] {
    text.find(INLINE_TESTS).map_or(&[], |start| &text[start..])
}

fn count_skips(text: &[u8]) -> usize {
    let is_skip = |line: &&[u8]| {
        SKIPS
            .split(' ')
            .any(|skip| [b"\t", line.trim_ascii_start()].concat().contains_str(skip))
    };
    text.lines().filter(is_skip).count()
}

fn is_checks_script(pack: &Pack, delta: &Delta, settings: &Settings) -> Result<bool> {
    let file = settings.tree().join(delta.name());
    let name = file.file_name().unwrap_or_default();
    for command in settings
        .checks
        .iter()
        .flat_map(|check| check.split(['&', '|', ';', '(', '\n']))
    {
        let words = shlex::split(command).unwrap_or_default();
        let mut words = words
            .iter()
            .map(String::as_str)
            .filter(|word| !word.starts_with('-') && !word.contains('='));
        let Some(mut program) = words.next() else {
            continue;
        };
        if is_among(program, INTERPRETERS) {
            program = words.next().unwrap_or(program);
        }
        // The check may have changed folders before, or may find the script on `PATH`.
        let script = program.trim_start_matches("../").trim_start_matches("./");
        if file.ends_with(script) && delta.old.is_some() {
            return Ok(true);
        }
        let used: Vec<&str> = [program]
            .into_iter()
            .chain(words)
            .filter_map(|word| word.rsplit('/').next())
            .collect();
        for (programs, scripts, word) in SCRIPTS_OF_PROGRAMS {
            if is_among(name, scripts) && used.iter().any(|used| is_among(used, programs)) {
                let [old, new] = pack.texts(delta.files())?.unwrap_or_default();
                if section_with(&old, word) != section_with(&new, word) {
                    return Ok(true);
                }
            }
        }
    }
    Ok(false)
}

/// From the first line that has `word` to the end of its JSON object or its TOML table. Without a word, everything.
fn section_with<'a>(text: &'a [u8], word: &str) -> Vec<&'a [u8]> {
    let mut lines = text.lines().skip_while(|line| !line.contains_str(word));
    let first = lines.next();
    let is_inside = |line: &&[u8]| {
        word.is_empty() || !(line.starts_with(b"[") || line.trim_ascii_start().starts_with(b"}"))
    };
    first
        .into_iter()
        .chain(lines.take_while(is_inside))
        .collect()
}
