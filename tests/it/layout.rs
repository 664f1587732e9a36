//! The core's folders import in one direction, as ARCHITECTURE.md says.

use std::fs;

use camino::{Utf8Path, Utf8PathBuf};

/// Each may use only those after it.
const FOLDERS: [&str; 12] = [
    "session", "keeper", "agent", "report", "ping", "policy", "terminal", "tree", "store", "state",
    "model", "sys",
];

fn core() -> Utf8PathBuf {
    Utf8Path::new(env!("CARGO_MANIFEST_DIR")).join("pi_loop_core/src")
}

/// Each line of code under `path`, with its file.
fn code_lines(path: &Utf8Path) -> Vec<(Utf8PathBuf, String)> {
    if path.is_dir() {
        return path
            .read_dir_utf8()
            .unwrap()
            .flat_map(|entry| code_lines(entry.unwrap().path()))
            .collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let code = text
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    code.map(|line| (path.to_owned(), line.to_owned()))
        .collect()
}

#[test]
fn each_folder_imports_only_from_those_below_it() {
    let mut found: Vec<String> = core()
        .read_dir_utf8()
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into())
        .collect();
    found.retain(|name| !FOLDERS.contains(&name.as_str()));
    assert_eq!(found, ["lib.rs"]);

    for (level, folder) in FOLDERS.iter().enumerate() {
        for (file, line) in code_lines(&core().join(folder)) {
            assert!(!line.contains("super::super"), "{file}: {line}");
            for path in line.split("crate::").skip(1) {
                let is_allowed = FOLDERS[level..]
                    .iter()
                    .any(|lower| path.split([':', ';', ')']).next() == Some(lower));
                assert!(is_allowed, "{file}: {line}");
            }
        }
    }
}

#[test]
fn only_the_builder_names_an_agent() {
    let mut lines = code_lines(&core());
    lines.retain(|(file, line)| {
        !file.starts_with(core().join("agent"))
            && (line.contains("AgentKind::") || line.contains("::PLAIN"))
    });
    assert!(
        lines.len() == 2
            && lines
                .iter()
                .all(|(file, _)| file.ends_with("session/builder.rs")),
        "{lines:?}"
    );
}
