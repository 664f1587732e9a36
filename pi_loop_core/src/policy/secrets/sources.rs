//! Which values are secrets: those of the key file, and some of the worker's environment.

use std::ffi::{OsStr, OsString};

use crate::model::variables::{self, GIT_LOCATION_VARIABLES, Variables, is_among};

/// A word that is this long, and has digits among its letters, may be a key.
const SHORTEST_RANDOM_WORD: usize = 20;

/// The values that a worker with these variables is trusted with. `passed` are the names that its user let through.
pub(super) fn in_environment(variables: &Variables, passed: &[String]) -> Vec<OsString> {
    let mut values = Vec::new();
    for (name, value) in variables {
        let is_named = passed.iter().any(|passed| OsStr::new(passed) == name)
            && !is_among(name, GIT_LOCATION_VARIABLES);
        if is_named || variables::is_secret(name) {
            values.push(value.clone());
        }
        values.extend(
            value
                .to_str()
                .and_then(login_in_url)
                .map(|(_, password)| password.into()),
        );
    }
    values
}

/// The user's name and the password. The latter may be empty.
pub(super) fn login_in_url(url: &str) -> Option<(&str, &str)> {
    let host = url.split_once("://")?.1.split('/').next()?;
    let login = host.rsplit_once('@')?.0;
    Some(login.split_once(':').unwrap_or((login, "")))
}

pub(super) fn looks_random(word: &str) -> bool {
    word.len() >= SHORTEST_RANDOM_WORD
        && word.contains(char::is_numeric)
        && word.contains(char::is_alphabetic)
}

/// The values that a key file has in its text, also in lines that a later one overrides and in comments.
pub(super) fn in_key_file(text: &str) -> Vec<OsString> {
    let mut values = Vec::new();
    for line in text.lines() {
        let uncommented = line.replace('#', " ");
        let words = shlex::split(&uncommented)
            .unwrap_or_else(|| uncommented.split_whitespace().map(String::from).collect());
        for word in words.iter().chain(
            shlex::split(line.trim_start_matches(['#', ' ']))
                .iter()
                .flatten(),
        ) {
            let value = match word.split_once('=') {
                Some((name, value)) if is_name(name) => value,
                _ if looks_like_a_key(word) => word,
                _ => continue,
            };
            // What the shell would expand is no value yet.
            let is_literal = !value.contains(['$', '`']) || line.contains(&format!("'{value}'"));
            if is_literal {
                values.push(value.trim_end_matches(';').into());
            }
        }
    }
    values
}

fn is_name(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// A comment may have an old key without its name.
fn looks_like_a_key(word: &str) -> bool {
    let is_one_token = word
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    is_one_token && looks_random(word)
}
