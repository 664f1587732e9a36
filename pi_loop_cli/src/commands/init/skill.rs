//! Writing and removing the skill, and the three scripts that come with it.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;

use camino::{Utf8Path, Utf8PathBuf};

use super::cannot_write;
use crate::exit::{Failure, Result};
use crate::output;

const FILES: [(&str, &str); 4] = [
    (
        "SKILL.md",
        include_str!("../../../plugin/skills/pi-loop/SKILL.md"),
    ),
    (
        "scripts/launch.sh",
        include_str!("../../../plugin/skills/pi-loop/scripts/launch.sh"),
    ),
    (
        "scripts/watch.sh",
        include_str!("../../../plugin/skills/pi-loop/scripts/watch.sh"),
    ),
    (
        "scripts/pi-notify.sh",
        include_str!("../../../plugin/skills/pi-loop/scripts/pi-notify.sh"),
    ),
];

pub fn install(folders_of_skills: &[Utf8PathBuf], force: bool) -> Result<()> {
    let files = files_in(folders_of_skills);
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
        let done = install_file(path, text).map_err(cannot_write(path))?;
        output::line(&format!("{path} {done}"))?;
    }
    Ok(())
}

/// A file that differs from ours may have the user's edits, and stays.
pub fn remove(folders_of_skills: &[Utf8PathBuf]) -> Result<()> {
    for (path, text) in files_in(folders_of_skills) {
        if holds(&path, text) {
            fs::remove_file(&path).map_err(cannot_write(&path))?;
            output::line(&format!("{path} removed"))?;
            // Only empty folders go. Even an empty `.agents/skills` makes pi ask whether to trust the repo.
            for folder in path.ancestors().skip(1) {
                if fs::remove_dir(folder).is_err() || folder.ends_with("skills") {
                    break;
                }
            }
        } else if exists(&path) {
            output::line(&format!("{path} stays, because it differs from ours"))?;
        }
    }
    Ok(())
}

fn files_in(folders_of_skills: &[Utf8PathBuf]) -> Vec<(Utf8PathBuf, &'static str)> {
    let files =
        |folder: &Utf8PathBuf| FILES.map(|(name, text)| (folder.join("pi-loop").join(name), text));
    folders_of_skills.iter().flat_map(files).collect()
}

fn exists(path: &Utf8Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn holds(path: &Utf8Path, text: &str) -> bool {
    fs::read(path).is_ok_and(|found| found == text.as_bytes())
}

/// Writes one file, and says what that did.
fn install_file(path: &Utf8Path, text: &str) -> io::Result<String> {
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
        let skill = super::FILES[0].1;
        let spans = skill
            .split('`')
            .skip(1)
            .step_by(2)
            .chain(skill.lines().map(str::trim));
        let commands: Vec<_> = spans
            .filter(|span| span.starts_with("pi-") && span.contains(' '))
            .collect();
        assert!(commands.len() > 10, "{commands:?}");
        for command in commands {
            let words = shlex::split(command.split(" <").next().unwrap()).unwrap();

            let parsed = match words[0].as_str() {
                "pi-launch" => PiLaunch::try_parse_from(words).map(drop),
                "pi-watch" => PiWatch::try_parse_from(words).map(drop),
                "pi-loop" => PiLoop::try_parse_from(words).map(drop),
                other => panic!("`{other}` is no command of ours"),
            };
            parsed.unwrap_or_else(|error| panic!("{command}: {error}"));
        }
    }
}
