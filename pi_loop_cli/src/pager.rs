//! Showing a long text through the user's pager.

use std::env;
use std::io::{self, Write};
use std::process::{Command, Stdio};

use crate::output;

/// These are git's own defaults: quit if the text fits, and pass colours through.
const PAGER_DEFAULTS: [(&str, &str); 2] = [("LESS", "FRX"), ("LV", "-c")];

/// `pager` is a shell command. Without one that is installed, the text is printed.
pub fn show(text: &str, pager: Option<&str>) -> io::Result<()> {
    let Some(pager) =
        pager.filter(|pager| !text.is_empty() && *pager != "cat" && is_installed(pager))
    else {
        return output::bytes(text.as_bytes());
    };
    let defaults = PAGER_DEFAULTS
        .into_iter()
        .filter(|(name, _)| env::var_os(name).is_none());
    let mut pager = Command::new("sh")
        .args(["-c", pager])
        .envs(defaults)
        .stdin(Stdio::piped())
        .spawn()?;
    if let Some(mut stdin) = pager.stdin.take() {
        // The reader may quit before the end.
        let _ = stdin.write_all(text.as_bytes());
    }
    pager.wait()?;
    Ok(())
}

fn is_installed(pager: &str) -> bool {
    let program = pager.split_whitespace().next().unwrap_or_default();
    let found = Command::new("sh")
        .args(["-c", r#"command -v "$0""#, program])
        .output();
    found.is_ok_and(|found| found.status.success())
}
