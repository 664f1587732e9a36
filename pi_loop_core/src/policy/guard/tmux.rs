//! Telling the user's tmux server from one that the worker has started for itself.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

use jiff::Timestamp;

use crate::store::journal::Journal;
use crate::store::session_files::SessionFiles;

/// The options before a command whose value is the next argument.
const OPTIONS_WITH_VALUE: &[&str] = &["-c", "-f", "-L", "-S", "-T"];

/// The options that choose the server, and then each command of the line with its name in full.
pub(super) fn parse(arguments: &[String]) -> (&[String], Vec<Vec<String>>) {
    let mut first = 0;
    while let Some(option) = arguments.get(first).filter(|word| word.starts_with('-')) {
        first += if OPTIONS_WITH_VALUE.contains(&option.as_str()) {
            2
        } else {
            1
        };
    }
    let (options, rest) = arguments.split_at(first.min(arguments.len()));
    let commands = rest
        .split_inclusive(|word| word.ends_with(';'))
        .map(|words| {
            let mut words: Vec<String> = words
                .iter()
                .map(|word| word.trim_end_matches(';').to_owned())
                .collect();
            if let Some(name) = words.first_mut() {
                *name = full_name(name);
            }
            words
        });
    (options, commands.collect())
}

/// tmux takes any start of a name that fits only one command.
fn full_name(name: &str) -> String {
    let names = [
        ("kill-ser", "kill-server"),
        ("kill-ses", "kill-session"),
        ("kill-w", "kill-window"),
        ("killw", "kill-window"),
        ("kill-p", "kill-pane"),
        ("killp", "kill-pane"),
    ];
    let found = names.iter().find(|(start, _)| name.starts_with(start));
    found.map_or(name, |(_, full)| full).to_owned()
}

/// Whether the server that these options choose was there when the worker started.
pub(super) fn is_users_server(tmux: &Path, options: &[String], files: &SessionFiles) -> bool {
    let reply = Command::new(tmux)
        .args(options)
        .args(["display", "-p", "#{socket_path}"])
        .stdin(Stdio::null())
        .output();
    let socket = reply
        .map(|reply| String::from_utf8_lossy(&reply.stdout).trim_end().to_owned())
        .unwrap_or_default();
    let Ok(made) = Path::new(&socket)
        .metadata()
        .and_then(|socket| socket.modified())
    else {
        // The sandbox hides the server of the worker's own pane, and the worker should still hear why.
        let names_a_server = options
            .iter()
            .any(|option| option.starts_with("-L") || option.starts_with("-S"));
        return !names_a_server && env::var_os("TMUX").is_some_and(|server| !server.is_empty());
    };
    let began = Journal::open(files)
        .ok()
        .and_then(|journal| journal.state().life.began);
    began
        .zip(Timestamp::try_from(made).ok())
        .is_none_or(|(began, made)| made <= began)
}
