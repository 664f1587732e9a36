//! The repo's instructions for an agent. Without trust in the repo an agent would not read them, so we do.

use std::fs::File;

use camino::{Utf8Path, Utf8PathBuf};

use crate::agent::{Start, standing_rules};
use crate::model::message::read_text;
use crate::store::settings::Settings;
use crate::sys::{files, text};

/// Our rules and, if the repo is not trusted, its files with these names from its top down to the working folder.
pub(in crate::agent) fn with_rules(start: &Start, names: &[&str]) -> String {
    let mut all = String::new();
    let mut unread = if start.settings.trust {
        Vec::new()
    } else {
        files_called(start.settings, names)
    };
    let mut seen = Vec::new();
    while let Some(file) = unread.pop().map(|file| files::resolve(&file)) {
        // A link or an import must not bring in a file from outside.
        let Ok(inside) = file.strip_prefix(start.settings.tree()) else {
            continue;
        };
        if seen.contains(&file) || !file.is_file() {
            continue;
        }
        if let Some(found) = File::open(&file)
            .ok()
            .and_then(|opened| read_text(opened, inside.as_str()).ok())
        {
            let found = text::without_bom_and_cr(&found);
            let imports = found
                .lines()
                .rev()
                .filter_map(|line| line.trim().strip_prefix('@'));
            unread.extend(imports.map(|import| file.with_file_name("").join(import)));
            all += &format!("The repository's instructions in {inside}:\n\n{found}\n\n");
        }
        seen.push(file);
    }
    all + &standing_rules(start.journal.files(), start.settings)
}

/// The deepest come first. Not all of them exist.
pub(in crate::agent) fn files_called(settings: &Settings, names: &[&str]) -> Vec<Utf8PathBuf> {
    let folders = settings
        .workdir
        .ancestors()
        .take_while(|folder| folder.starts_with(settings.tree()));
    folders
        .flat_map(|folder: &Utf8Path| names.iter().map(|name| folder.join(name)))
        .collect()
}
