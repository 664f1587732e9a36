//! The hook that Codex runs before each tool call. It tells the keeper of the call, and waits until that may run.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::thread;
use std::time::{Duration, Instant};

use camino::{Utf8Path, Utf8PathBuf};
use serde_json::{Value, json};

use crate::agent::headless::Link;
use crate::model::error::Result;
use crate::store::session_files::SessionFiles;
use crate::sys::io_failure::Context;
use crate::sys::text;

/// The method of the line that the hook writes.
pub(super) const METHOD: &str = "pi-loop/call";
/// Linux writes a line of this many bytes into a FIFO at once, so that no other hook's can split it.
const LONGEST_LINE: usize = 4000;
const LONGEST_DESCRIPTION: usize = 600;
/// In a patch of Codex's, the name of a file follows each of these.
const FILE_HEADINGS: [&str; 4] = [
    "*** Add File: ",
    "*** Update File: ",
    "*** Delete File: ",
    "*** Move to: ",
];

/// The keeper lets a call run by making a file in here.
pub(super) fn passes(files: &SessionFiles) -> Utf8PathBuf {
    files.run_file("passes")
}

pub(crate) fn serve(files: &SessionFiles) -> Result<()> {
    let call: Value =
        serde_json::from_reader(io::stdin().lock()).cannot("read", "the tool call")?;
    let input = &call["tool_input"];
    let subject = input["command"]
        .as_str()
        .map_or_else(|| input.to_string(), String::from);
    let description = format!(
        "{}: {subject}",
        call["tool_name"]
            .as_str()
            .unwrap_or_default()
            .to_lowercase()
    );
    let ticket = fastrand::u64(..);
    let text = text::shorten(&description, LONGEST_DESCRIPTION);
    let mut line = json!({ "method": METHOD, "params": { "call": call["tool_use_id"], "text": text, "ticket": ticket } });
    if call["tool_name"] == "apply_patch" {
        let files = json!(files_of_patch(
            &subject,
            call["cwd"].as_str().unwrap_or_default().as_ref()
        ));
        if line.to_string().len() + files.to_string().len() < LONGEST_LINE {
            line["params"]["files"] = files;
        }
    }
    let fifo = files.run_file(Link::HOOKS_FIFO);
    // While we are a reader ourselves, opening it cannot hang.
    let mut keeper = OpenOptions::new()
        .read(true)
        .write(true)
        .open(&fifo)
        .cannot("open", &fifo)?;
    keeper
        .write_all(format!("{line}\n").as_bytes())
        .cannot("write to", &fifo)?;

    let start = Instant::now();
    let passes = passes(files);
    while passes.exists() && !passes.join(ticket.to_string()).exists() {
        thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_micros(200), Duration::from_millis(100)),
        );
    }
    Ok(())
}

fn files_of_patch(patch: &str, folder: &Utf8Path) -> Vec<Utf8PathBuf> {
    let names = patch.lines().filter_map(|line| {
        FILE_HEADINGS
            .iter()
            .find_map(|heading| line.trim().strip_prefix(heading))
    });
    names.map(|name| folder.join(name)).collect()
}
