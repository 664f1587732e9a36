//! Sets of environment variables, and which names are private.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead};
use std::os::unix::ffi::OsStrExt;

use crate::sys::text;

pub(crate) type Variables = BTreeMap<OsString, OsString>;

/// Holds the name of the session that a process works for.
pub(crate) const SESSION_VARIABLE: &str = "PI_LOOP_SESSION";
/// Holds the id of the run, by which its processes can be found even when the keeper is gone.
pub(crate) const RUN_VARIABLE: &str = "PI_LOOP_RUN";

/// Holds the names of the variables that were withheld, separated by spaces.
pub(crate) const WITHHELD_VARIABLE: &str = "PI_LOOP_WITHHELD";

/// These would point git at another repository than the one in the current folder.
pub(crate) const GIT_LOCATION_VARIABLES: &[&str] = &[
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
    "GIT_GRAFT_FILE",
    "GIT_SHALLOW_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_QUARANTINE_PATH",
];
/// These hold the identity and the login of a supervising agent.
pub(crate) const SUPERVISOR_VARIABLES: &[&str] = &[
    "CLAUDECODE",
    "CLAUDE_*",
    "ANTHROPIC_*",
    "CODEX_THREAD_ID",
    "PI_SESSION_*",
];
const SECRET_VARIABLES: &[&str] = &[
    "TOKEN",
    "*_TOKEN",
    "*_KEY",
    "*_PAT",
    "*_PASS",
    "*_PWD",
    "*SECRET*",
    "*PASSWORD*",
    "*PASSWD*",
    "*PASSPHRASE*",
    "*APIKEY*",
    "*API_KEY_*",
    "*AUTHTOKEN*",
    "*BEARER_TOKEN*",
];

/// The `PATH` of a process that has none.
const USUAL_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Whether `name` matches one of `patterns`, each of which may start or end with `*`.
pub(crate) fn is_among(name: &OsStr, patterns: &[impl AsRef<str>]) -> bool {
    let name = name.to_string_lossy();
    patterns
        .iter()
        .any(|pattern| text::matches(pattern.as_ref(), &name))
}

pub(crate) fn is_secret(name: &OsStr) -> bool {
    is_among(&name.to_ascii_uppercase(), SECRET_VARIABLES)
}

/// Whether a variable is the launcher's own business, and not that of a program which it starts.
pub(crate) fn is_private(name: &OsStr) -> bool {
    is_secret(name)
        || is_among(name, SUPERVISOR_VARIABLES)
        || is_among(name, GIT_LOCATION_VARIABLES)
}

pub(crate) fn path_of(variables: &Variables) -> OsString {
    variables
        .get(OsStr::new("PATH"))
        .cloned()
        .unwrap_or_else(|| USUAL_PATH.into())
}

/// The `PATH` of this process.
pub(crate) fn own_path() -> OsString {
    std::env::var_os("PATH").unwrap_or_else(|| USUAL_PATH.into())
}

/// Writes `NAME=value` entries, each ended by a NUL, and then an empty entry that marks the end.
pub(crate) fn encode(variables: &Variables) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (name, value) in variables {
        bytes.extend([name.as_bytes(), b"=", value.as_bytes(), b"\0"].concat());
    }
    bytes.push(0);
    bytes
}

/// Reads what [`encode`] wrote. It is an error if the source ends before the mark.
pub(crate) fn decode(source: impl BufRead) -> io::Result<Variables> {
    let mut variables = Variables::new();
    for entry in source.split(0) {
        let entry = entry?;
        let Some(at) = entry.iter().position(|&byte| byte == b'=') else {
            return Ok(variables);
        };
        variables.insert(
            OsStr::from_bytes(&entry[..at]).into(),
            OsStr::from_bytes(&entry[at + 1..]).into(),
        );
    }
    Err(io::Error::other("its writer is gone"))
}
