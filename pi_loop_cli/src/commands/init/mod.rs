//! `init`: the skill and the hooks, from the same files that the plugin has.

mod hooks;
mod skill;

use camino::Utf8PathBuf;

use self::hooks::SettingsFile;
use crate::args::Init;
use crate::exit::{Failure, Result};
use crate::{config, output};

pub fn init(args: &Init) -> Result<u8> {
    let no_home = || Failure::Other("there is no home directory; set HOME".into());
    let (base, claude, settings) = if args.user {
        let home = config::home().ok_or_else(no_home)?;
        let claude =
            config::variable("CLAUDE_CONFIG_DIR").map_or(home.join(".claude"), Utf8PathBuf::from);
        (home, claude, "settings.json")
    } else {
        (Utf8PathBuf::new(), ".claude".into(), "settings.local.json")
    };
    let mut skills = vec![claude.join("skills")];
    // Codex and pi read the same folder.
    if args.codex || args.pi || args.remove {
        skills.push(base.join(".agents/skills"));
    }
    // All that can be refused comes before the first write.
    let settings = SettingsFile::read(claude.join(settings))?;
    if args.remove {
        output::line(&settings.remove_hooks()?)?;
        skill::remove(&skills)?;
    } else {
        skill::install(&skills, args.force)?;
        output::line(&settings.add_hooks()?)?;
    }
    Ok(0)
}

fn cannot_write(path: &camino::Utf8Path) -> impl FnOnce(std::io::Error) -> Failure {
    move |error| Failure::Other(format!("cannot write `{path}`: {error}"))
}
