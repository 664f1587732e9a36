//! The keys that a worker is not given and can still read, because its work may need the files that they are in.

use std::fs::File;

use camino::{Utf8Path, Utf8PathBuf};

use super::sources::{SHORTEST_BARE_KEY, password_in_url};
use crate::model::message::read_text;
use crate::model::variables::Variables;
use crate::store::settings::Settings;
use crate::sys::text;
use crate::tree::git;

/// These count in the user's home folder, and from the worker's folder up to the top of the repository.
const NAMES: [&str; 4] = [".env*", "*.env", ".npmrc", ".yarnrc.yml"];
/// A setting whose name has one of these, in any case, holds a secret.
const WORDS: [&str; 5] = ["token", "key", "secret", "pass", "auth"];

pub(super) fn keys(settings: &Settings, variables: &Variables) -> Vec<String> {
    let repo = settings.users_repo();
    let top = repo.map_or(&settings.repo, |repo| &repo.top);
    let folders = settings
        .repo
        .ancestors()
        .take_while(|folder| folder.starts_with(top));
    let mut files: Vec<Utf8PathBuf> = folders.flat_map(files_in).collect();
    // What git does not ignore, such as `.env.example`, is there for all to see.
    files.retain(|file| repo.is_none_or(|repo| git::is_ignored(repo, file).unwrap_or(true)));
    files.extend(repo.map(|repo| repo.common_dir.join("config")));
    if let Some(home) = variables
        .get(std::ffi::OsStr::new("HOME"))
        .and_then(|home| home.to_str())
    {
        files.extend(files_in(home.as_ref()));
    }
    let texts = files
        .iter()
        .filter_map(|file| read_text(File::open(file).ok()?, file.as_str()).ok());
    texts
        .flat_map(|text| {
            text.lines()
                .filter_map(key_in_line)
                .map(String::from)
                .collect::<Vec<_>>()
        })
        .collect()
}

fn files_in(folder: &Utf8Path) -> Vec<Utf8PathBuf> {
    let entries = folder.read_dir_utf8().into_iter().flatten().flatten();
    let named = entries.filter(|entry| {
        NAMES
            .iter()
            .any(|name| text::matches(name, entry.file_name()))
    });
    named
        .map(|entry| entry.into_path())
        .filter(|file| file.is_file())
        .collect()
}

/// Only a value that looks random counts. A password such as `postgres` would be masked all over the code.
fn key_in_line(line: &str) -> Option<&str> {
    let (name, value) = line.split_once('=').or_else(|| line.split_once(": "))?;
    let value = value.split_whitespace().next()?.trim_matches(['"', '\'']);
    let is_named_secret = WORDS.iter().any(|word| name.to_lowercase().contains(word));
    let key = match value.split_once("://") {
        // A token may also stand in the place of the user's name.
        Some((_, address)) => {
            password_in_url(value).or(Some(address.split('/').next()?.rsplit_once('@')?.0))?
        }
        None if is_named_secret && !value.starts_with(['/', '.', '~', '$']) => value,
        None => return None,
    };
    let looks_random = key.len() >= SHORTEST_BARE_KEY
        && key.contains(char::is_numeric)
        && key.contains(char::is_alphabetic);
    looks_random.then_some(key)
}
