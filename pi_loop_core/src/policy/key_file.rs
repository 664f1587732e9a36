//! Sourcing the key file as a POSIX shell would under `set -a`, without ever showing its text.

use std::fs::File;
use std::io::{self, Write};
use std::process::{Command, Output, Stdio};
use std::time::Duration;
use std::{env, thread};

use camino::Utf8Path;

use crate::model::error::{Error, Result};
use crate::model::message::read_text;
use crate::model::variables::{self, Variables};
use crate::store::session_files::SessionFiles;
use crate::sys::deadline::Deadline;
use crate::sys::io_failure::Context;
use crate::sys::{files, program, text};

/// Runs the file on standard input one whole command at a time, and prints the environment that results. The
/// shell's own errors quote the line, so they are thrown away. The number of each command's first line goes to
/// standard error instead.
const SOURCE_SCRIPT: &str = r#"
exec 3>&1 4>&2 5<&0 </dev/null >/dev/null 2>&1
_n=0 _command=
_source() {
    while IFS= read -r _line <&5; do
        : $((_n += 1))
        [ -n "$_command" ] || echo "$_n" >&4
        _command="$_command$_line
"
        (eval "if false; then :
${_command}fi") || continue
        set -ae
        eval "$_command:" 3>&- 4>&- 5<&-
        set +ae
        _command=
    done
    [ -z "$_command" ] || exit 1
}
_source
/usr/bin/env -0 >&3 && printf '\0' >&3
"#;

const TRIAL_LIMIT: Duration = Duration::from_secs(5);
const NAMES_FILE: &str = "key-names.json";
/// The shell sets these by itself.
const SHELL_VARIABLES: [&str; 4] = ["_", "SHLVL", "PWD", "OLDPWD"];

/// Fails unless `path` is a file that can be opened.
pub(crate) fn check(path: &Utf8Path) -> Result<()> {
    if !path.metadata().cannot("read the key file", path)?.is_file() {
        return Err(Error::KeyFileNotAFile {
            path: path.to_owned(),
        });
    }
    File::open(path).cannot("read the key file", path)?;
    Ok(())
}

#[derive(Default)]
pub(crate) struct KeyFile {
    pub text: String,
    /// What the file sets, on top of this process's variables.
    pub variables: Variables,
}

impl KeyFile {
    /// Checks do not get these variables, and should be able to say so.
    pub fn save_names(&self, files: &SessionFiles) -> Result<()> {
        let names: Vec<String> = self
            .variables
            .keys()
            .map(|name| name.display().to_string())
            .collect();
        Ok(files::save_json(&files.run_file(NAMES_FILE), &names)?)
    }

    pub fn saved_names(files: &SessionFiles) -> Result<Vec<String>> {
        Ok(files.load_json(NAMES_FILE)?.unwrap_or_default())
    }
}

fn read(path: &Utf8Path) -> Result<String> {
    let file = File::open(path).cannot("read the key file", path)?;
    Ok(text::without_bom_and_cr(&read_text(file, &format!("the key file {path}"))?) + "\n")
}

/// Sources the file in a shell that is thrown away, to see whether it is broken. A command that asks for a
/// passphrase waits in vain here, and is left to the worker's terminal.
pub(crate) fn try_out(path: &Utf8Path, environment: &Variables) -> Result<()> {
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", SOURCE_SCRIPT])
        .env_clear()
        .envs(environment);
    match program::run(
        &mut shell,
        read(path)?.as_bytes(),
        &Deadline::after(TRIAL_LIMIT),
    ) {
        Ok(output) => variables_in(&output, path).map(drop),
        Err(_) => Ok(()),
    }
}

fn variables_in(output: &Output, path: &Utf8Path) -> Result<Variables> {
    variables::decode(&output.stdout[..]).map_err(|_| {
        let line_numbers = String::from_utf8_lossy(&output.stderr);
        let line = line_numbers
            .lines()
            .last()
            .and_then(|line| line.parse().ok())
            .unwrap_or(1);
        Error::BrokenKeyFile {
            path: path.to_owned(),
            line,
        }
    })
}

pub(crate) fn source(path: &Utf8Path) -> Result<KeyFile> {
    let script = read(path)?;
    let output = run_shell(script.clone()).map_err(|error| Error::program("sh", error))?;
    let mut variables = variables_in(&output, path)?;
    variables.retain(|name, value| {
        let is_changed = env::var_os(name).as_ref() != Some(value);
        // A key is the file's even if this process had the same one before.
        let assignment = format!("{}=", name.display());
        let is_assigned = script
            .split_whitespace()
            .any(|word| word.starts_with(&assignment));
        (is_changed || is_assigned) && !variables::is_among(name, &SHELL_VARIABLES)
    });
    Ok(KeyFile {
        text: script,
        variables,
    })
}

/// The shell stays in the terminal's foreground, because a command such as `pass` may ask for a passphrase.
fn run_shell(script: String) -> io::Result<Output> {
    let mut shell = Command::new("/bin/sh")
        .args(["-c", SOURCE_SCRIPT])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    if let Some(mut stdin) = shell.stdin.take() {
        thread::spawn(move || stdin.write_all(script.as_bytes()));
    }
    shell.wait_with_output()
}
