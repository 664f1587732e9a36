//! `init`: the skill for Claude Code, and the three scripts that it knows by name.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;

use camino::{Utf8Path, Utf8PathBuf};

use crate::exit::{Failure, Result};
use crate::{config, output};

const FILES: [(&str, &str); 4] = [
    ("SKILL.md", include_str!("../../skill/SKILL.md")),
    (
        "scripts/launch.sh",
        include_str!("../../skill/scripts/launch.sh"),
    ),
    (
        "scripts/watch.sh",
        include_str!("../../skill/scripts/watch.sh"),
    ),
    (
        "scripts/pi-notify.sh",
        include_str!("../../skill/scripts/pi-notify.sh"),
    ),
];

pub fn init(user: bool, force: bool) -> Result<u8> {
    let base = if user {
        config::home()
    } else {
        Some(Utf8PathBuf::new())
    };
    let folder = base
        .ok_or_else(|| Failure::Other("there is no home directory; set HOME".into()))?
        .join(".claude/skills/pi-loop");
    let files = FILES.map(|(name, text)| (folder.join(name), text));
    let is_current =
        |path: &Utf8Path, text: &str| fs::read(path).is_ok_and(|found| found == text.as_bytes());
    let differs =
        |path: &Utf8Path, text: &str| path.symlink_metadata().is_ok() && !is_current(path, text);

    let differing: Vec<_> = files
        .iter()
        .filter(|(path, text)| differs(path, text))
        .map(|(path, _)| path.as_str())
        .collect();
    if !force && !differing.is_empty() {
        let differing = differing.join(", ");
        return Err(Failure::Other(format!(
            "nothing was written, because these differ: {differing}; `--force` replaces them and keeps copies"
        )));
    }
    for (path, text) in &files {
        let done = match is_current(path, text) {
            true => Ok("is up to date".to_owned()),
            false => write(path, text).map(|copy| {
                copy.map_or("written".into(), |copy| {
                    format!("replaced; the old one is {copy}")
                })
            }),
        };
        let done =
            done.map_err(|error| Failure::Other(format!("cannot write `{path}`: {error}")))?;
        output::line(&format!("{path} {done}"))?;
    }
    Ok(0)
}

/// Returns where the file that was there went, if there was one.
fn write(path: &Utf8Path, text: &str) -> io::Result<Option<Utf8PathBuf>> {
    let mut copies = (1..).map(|n| Utf8PathBuf::from(format!("{path}.{n}.bak")));
    let copy = path
        .symlink_metadata()
        .ok()
        .and_then(|_| copies.find(|copy| copy.symlink_metadata().is_err()));
    copy.iter().try_for_each(|copy| fs::rename(path, copy))?;
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, text)?;
    if path.extension() == Some("sh") {
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
    }
    Ok(copy)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use crate::args::{PiLaunch, PiLoop, PiWatch};

    #[test]
    fn each_command_in_the_skill_parses() {
        let spans = super::FILES[0].1.split('`').skip(1).step_by(2);
        let commands: Vec<_> = spans
            .filter(|span| span.contains("pi-") && span.contains(' ') || span.contains(".sh "))
            .collect();
        assert!(commands.len() > 10, "{commands:?}");
        for command in commands {
            let words = shlex::split(command.split(" <").next().unwrap()).unwrap();
            let words = words.strip_prefix(&["bash".to_owned()]).unwrap_or(&words);
            let parsed = match words[0].rsplit('/').next().unwrap() {
                "pi-launch" | "launch.sh" => PiLaunch::try_parse_from(words).map(drop),
                "pi-watch" | "watch.sh" => PiWatch::try_parse_from(words).map(drop),
                "pi-loop" => PiLoop::try_parse_from(words).map(drop),
                other => panic!("`{other}` is no command of ours"),
            };
            parsed.unwrap_or_else(|error| panic!("{command}: {error}"));
        }
    }
}
