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
    let base = base.ok_or_else(|| Failure::Other("there is no home directory; set HOME".into()))?;
    let files = FILES.map(|(name, text)| (base.join(".claude/skills/pi-loop").join(name), text));

    let differing = files
        .iter()
        .filter(|(path, text)| exists(path) && !holds(path, text));
    let differing: Vec<&str> = differing.map(|(path, _)| path.as_str()).collect();
    if !force && !differing.is_empty() {
        let differing = differing.join(", ");
        return Err(Failure::Other(format!(
            "nothing was written, because these differ: {differing}; `--force` replaces them and keeps copies"
        )));
    }
    for (path, text) in &files {
        let done = install(path, text)
            .map_err(|error| Failure::Other(format!("cannot write `{path}`: {error}")))?;
        output::line(&format!("{path} {done}"))?;
    }
    Ok(0)
}

fn exists(path: &Utf8Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn holds(path: &Utf8Path, text: &str) -> bool {
    fs::read(path).is_ok_and(|found| found == text.as_bytes())
}

/// Writes one file, and says what that did.
fn install(path: &Utf8Path, text: &str) -> io::Result<String> {
    if holds(path, text) {
        return Ok("is up to date".into());
    }
    let mut done = "written".to_owned();
    let mut backups = (1..).map(|number| Utf8PathBuf::from(format!("{path}.{number}.bak")));
    if exists(path)
        && let Some(backup) = backups.find(|backup| !exists(backup))
    {
        fs::rename(path, &backup)?;
        done = format!("replaced; the old one is {backup}");
    }
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    fs::write(path, text)?;
    if path.extension() == Some("sh") {
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
    }
    Ok(done)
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
