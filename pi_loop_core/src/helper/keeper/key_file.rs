//! Sourcing the key file as a POSIX shell would under `set -a`, without ever showing its text.

use std::fs::File;
use std::process::Command;

use camino::Utf8Path;

use crate::environment::{self, Variables};
use crate::error::{Context, Error, Result};
use crate::{program, text};

/// Runs the file on standard input one whole command at a time. The shell's own errors quote the line, so
/// they are thrown away; the number of each command's first line goes to standard error instead.
const SOURCE: &str = r#"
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
exec /usr/bin/env -0 >&3
"#;

/// The variables that the file sets, on top of this process's.
pub(super) fn source(path: &Utf8Path) -> Result<Variables> {
    let what = format!("the key file {path}");
    let file = File::open(path).cannot("read the key file", path)?;
    let script = text::as_typed(&text::read_text(file, &what)?) + "\n";
    let output = program::run(
        Command::new("/bin/sh").args(["-c", SOURCE]),
        script.as_bytes(),
        None,
    );
    let output = output.map_err(|error| Error::program("sh", error))?;
    if !output.status.success() || output.stdout.is_empty() {
        let line = String::from_utf8_lossy(&output.stderr)
            .lines()
            .last()
            .unwrap_or("1")
            .to_owned();
        let remedy = "it must be NAME=value, with no space around `=` and each quote closed, or a command that succeeds in sh";
        return Err(Error::input(
            what,
            format!("is broken at line {line}; {remedy}"),
        ));
    }
    let (mut variables, _) = environment::parse(&output.stdout[..]).cannot("source", path)?;
    variables.retain(|name, value| {
        let is_the_shells = ["_", "SHLVL", "PWD", "OLDPWD"]
            .iter()
            .any(|own| name == own);
        let assignment = format!("{}=", name.display());
        let is_assigned = || {
            script
                .split_whitespace()
                .any(|word| word.starts_with(&assignment))
        };
        !is_the_shells && (std::env::var_os(name).as_ref() != Some(value) || is_assigned())
    });
    Ok(variables)
}
