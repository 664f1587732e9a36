//! The keys that a worker is not given and can still read, because its work may need the files that they are in.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use camino::{Utf8Path, Utf8PathBuf};

use super::sources::{login_in_url, looks_random};
use crate::model::message::TEXT_LIMIT;
use crate::model::variables::Variables;
use crate::store::settings::Settings;
use crate::sys::text;
use crate::tree::git;

/// These count in the user's home folder, and from the worker's folder up to the top of the repository.
const NAMES: [&str; 4] = [".env*", "*.env", ".npmrc", ".yarnrc.yml"];
/// A setting holds a secret if a part of its name ends in one of these, in any case.
const ENDINGS: [&str; 6] = ["token", "key", "secret", "pass", "password", "auth"];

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
    let mut keys = Vec::new();
    for file in files {
        let mut bytes = Vec::new();
        // What cannot be read here, the worker cannot read either.
        let _ =
            File::open(file).and_then(|file| file.take(TEXT_LIMIT as u64).read_to_end(&mut bytes));
        keys.extend(
            String::from_utf8_lossy(&bytes)
                .lines()
                .flat_map(keys_in_line)
                .map(String::from),
        );
    }
    keys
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

/// Only what looks random counts. A password such as `postgres` would be masked all over the code.
fn keys_in_line(line: &str) -> Vec<&str> {
    let end_of_name = [line.find('='), line.find(": ")]
        .into_iter()
        .flatten()
        .min();
    let (name, value) = line.split_at(end_of_name.unwrap_or(0));
    let is_named_secret = name
        .to_lowercase()
        .split(|c: char| !c.is_alphanumeric())
        .any(|part| ENDINGS.iter().any(|ending| part.ends_with(ending)));
    let words = value
        .trim_start_matches(['=', ':'])
        .split([' ', '\t', '"', '\''])
        .flat_map(|word| word.split("\\n"));
    let mut keys = Vec::new();
    for word in words {
        match login_in_url(word) {
            Some((user, password)) => keys.extend([user, password]),
            None if is_named_secret && !Path::new(word).exists() => keys.push(word),
            None => {}
        }
    }
    keys.retain(|key| looks_random(key));
    keys
}

#[cfg(test)]
mod tests {
    use super::keys_in_line;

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
        ] {
            assert_eq!(keys_in_line(&line.replace('@', key)), [key], "{line}");
        }
        let key = "ghp_0123456789abcdefghij";
        for login in ["#", "#:", "#:x-oauth-basic", "me:#"] {
            assert_eq!(
                keys_in_line(&format!(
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
            "no setting 0123456789abcdefghij",
        ] {
            assert_eq!(keys_in_line(line), [""; 0], "{line}");
        }
    }
}
