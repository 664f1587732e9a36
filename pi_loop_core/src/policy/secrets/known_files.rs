//! The keys that a worker is not given and can still read, because its work may need the files that they are in.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use camino::{Utf8DirEntry, Utf8Path, Utf8PathBuf};

use super::sources::{login_in_url, looks_random};
use crate::model::message::TEXT_LIMIT;
use crate::model::repo::Repo;
use crate::model::variables::Variables;
use crate::store::settings::Settings;
use crate::sys::deadline::Deadline;
use crate::sys::{files, text};
use crate::tree::git;

/// These count in the user's home folder, and in the repository above and a little below the worker's folder.
const NAMES: [&str; 4] = [".env*", "*.env", ".npmrc", ".yarnrc.yml"];
/// The packages of a monorepo are this near to its top, as in `apps/web`.
const LEVELS_BELOW: usize = 2;
/// The launch waits for the search, so it ends after this many folders of a level.
const MOST_FOLDERS: usize = 200;
/// A setting holds a secret if a part of its name ends in one of these, in any case.
const ENDINGS: [&str; 6] = ["token", "key", "secret", "pass", "password", "auth"];
/// But not if its last part is one of these, as in `TOKEN_URL`.
const PLACES: [&str; 7] = ["url", "uri", "endpoint", "host", "file", "path", "dir"];

pub(super) fn keys(settings: &Settings, variables: &Variables) -> BTreeSet<String> {
    let repo = settings.users_repo();
    let top = repo.map_or(&settings.repo, |repo| &repo.top);
    let mut secret = BTreeSet::new();
    let mut public = BTreeSet::new();
    for file in files_around(&settings.repo, top) {
        let keys = keys_in_file(&file);
        let is_ignored = |repo: &Repo| git::is_ignored(repo, &file).unwrap_or(true);
        match repo {
            Some(repo) if !keys.is_empty() && !is_ignored(repo) => {
                public.extend(committed_keys(repo, &file));
            }
            _ => secret.extend(keys),
        }
    }
    secret.retain(|key| !public.contains(key));

    let home = variables
        .get(OsStr::new("HOME"))
        .and_then(|home| home.to_str());
    let in_home = home
        .into_iter()
        .flat_map(|home| list(home.as_ref()).key_files);
    let git_config = repo.map(|repo| repo.common_dir.join("config"));
    secret.extend(
        in_home
            .chain(git_config)
            .flat_map(|file| keys_in_file(&file)),
    );
    secret
}

/// What is committed, as in `.env.example`, is there for all to see. A copy that a worker has made of `.env` is not.
fn committed_keys(repo: &Repo, file: &Utf8Path) -> Vec<String> {
    let object = format!("HEAD:{}", file.strip_prefix(&repo.top).unwrap_or(file));
    let answer = git::ask(repo, &["cat-file", "blob", &object], &Deadline::never());
    let text = answer.ok().flatten().unwrap_or_default();
    keys_in_text(&text).into_iter().map(String::from).collect()
}

fn files_around(workdir: &Utf8Path, top: &Utf8Path) -> Vec<Utf8PathBuf> {
    let above = workdir
        .ancestors()
        .skip(1)
        .take_while(|folder| folder.starts_with(top));
    let mut files: Vec<Utf8PathBuf> = above.flat_map(|folder| list(folder).key_files).collect();
    let mut level = vec![workdir.to_owned()];
    for _ in 0..=LEVELS_BELOW {
        let mut next_level = Vec::new();
        for folder in level.iter().take(MOST_FOLDERS) {
            let listing = list(folder);
            files.extend(listing.key_files);
            next_level.extend(listing.package_folders);
        }
        level = next_level;
    }
    files
}

#[derive(Default)]
struct Listing {
    /// The files that have one of [`NAMES`].
    key_files: Vec<Utf8PathBuf>,
    /// The folders that may be a package's.
    package_folders: Vec<Utf8PathBuf>,
}

fn list(folder: &Utf8Path) -> Listing {
    let may_be_package = |entry: &Utf8DirEntry| {
        let name = entry.file_name();
        entry.file_type().is_ok_and(|kind| kind.is_dir())
            && !name.starts_with('.')
            && name != "node_modules"
    };
    let mut listing = Listing::default();
    for entry in files::entries_of(folder) {
        if may_be_package(&entry) {
            listing.package_folders.push(entry.into_path());
        } else if NAMES
            .iter()
            .any(|name| text::matches(name, entry.file_name()))
            && entry.path().is_file()
        {
            listing.key_files.push(entry.into_path());
        }
    }
    listing
}

fn keys_in_file(file: &Utf8Path) -> Vec<String> {
    let mut bytes = Vec::new();
    // What cannot be read here, the worker cannot read either.
    let _ = File::open(file).and_then(|file| file.take(TEXT_LIMIT as u64).read_to_end(&mut bytes));
    let text = String::from_utf8_lossy(&bytes);
    keys_in_text(&text).into_iter().map(String::from).collect()
}

/// Only what looks random counts. A password such as `postgres` would be masked all over the code.
fn keys_in_text(text: &str) -> Vec<&str> {
    let mut keys = Vec::new();
    let mut start_of_line = 0;
    for line in text.split_inclusive('\n') {
        let end_of_name = [line.find('='), line.find(": ")]
            .into_iter()
            .flatten()
            .min();
        let (name, value) = line.split_at(end_of_name.unwrap_or(0));
        let logins = words(value).filter_map(login_in_url);
        keys.extend(logins.flat_map(|(user, password)| [user, password]));
        if is_secrets_name(name) {
            let rest_of_text = &text[start_of_line + name.len() + 1..];
            keys.extend(keys_in_value(
                quoted_value(rest_of_text).unwrap_or(&value[1..]),
            ));
        }
        start_of_line += line.len();
    }
    keys.retain(|key| looks_random(key));
    keys
}

fn is_secrets_name(name: &str) -> bool {
    let name = name.trim().to_lowercase();
    let parts: Vec<&str> = name.split(|c: char| !c.is_alphanumeric()).collect();
    let names_a_place = parts.last().is_some_and(|last| PLACES.contains(last));
    !names_a_place
        && parts
            .iter()
            .any(|part| ENDINGS.iter().any(|ending| part.ends_with(ending)))
}

/// What is between the quotes that `text` starts with. That may have several lines, as a private key has.
fn quoted_value(text: &str) -> Option<&str> {
    let text = text.trim_start_matches([' ', '\t']);
    let quote = text.chars().next().filter(|first| "\"'".contains(*first))?;
    Some(text[1..].split_once(quote)?.0)
}

/// The random words of a secret's value, or else all of it, which may be a passphrase.
fn keys_in_value(value: &str) -> Vec<&str> {
    let is_no_key = |word: &str| login_in_url(word).is_some() || Path::new(word).exists();
    let random: Vec<&str> = words(value).filter(|word| looks_random(word)).collect();
    if random.is_empty() {
        let without_comment = value.split(" #").next().unwrap_or(value);
        return vec![without_comment.trim()];
    }
    random.into_iter().filter(|word| !is_no_key(word)).collect()
}

fn words(value: &str) -> impl Iterator<Item = &str> {
    value
        .split([' ', '\t', '\r', '\n', '"', '\''])
        .flat_map(|word| word.split("\\n"))
}

#[cfg(test)]
mod tests {
    use super::keys_in_text;

    #[test]
    fn a_key_is_found_however_its_line_is_written() {
        let key = "/wJa1r+XUtnFEMI7MDENGbPx==";
        for line in [
            "A_KEY=@",
            "export SECRET = '@' # old",
            "  npmAuthToken: \"@\"",
            "//host:81/:_auth=@",
            "AUTH_HEADER=\"Bearer @\"",
            "PRIVATE_KEY=\"--BEGIN--\\n@\\n--END--\"",
            "PRIVATE_KEY='--BEGIN--\r\n@\r\n--END--'\r\nBUILD=0123456789abcdefghij\r\n",
        ] {
            assert_eq!(keys_in_text(&line.replace('@', key)), [key], "{line}");
        }
        let passphrase = "correct horse 4 battery staple";
        for line in ["DB_PASSWORD=\"@\"\n", "DB_PASSWORD=@ # old\n"] {
            assert_eq!(keys_in_text(&line.replace('@', passphrase)), [passphrase]);
        }
        let key = "ghp_0123456789abcdefghij";
        for login in ["#", "#:", "#:x-oauth-basic", "me:#"] {
            assert_eq!(
                keys_in_text(&format!(
                    "\turl = https://{}@host/x",
                    login.replace('#', key)
                )),
                [key]
            );
        }
        for line in [
            "AUTH0_DOMAIN=dev-abc12345.us.example.com",
            "GIT_AUTHOR_NAME=someone-0123456789abcdef",
            "DB_PASSWORD=postgres",
            "DB_PASSWORD=postgres # since version 17 of the image",
            "TOKEN_URL=https://login.example.com/oauth2/token",
            "SECRET_KEY_FILE = config/secrets/2026/signing.pem",
            "no setting 0123456789abcdefghij",
        ] {
            assert_eq!(keys_in_text(line), [""; 0], "{line}");
        }
    }
}
