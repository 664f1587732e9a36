//! Our end of the bridge: the files that `bridge.ts` reads, and the pulse that it writes.

use std::process::Command;
use std::time::Duration;

use camino::Utf8PathBuf;
use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;

use crate::brief::Brief;
use crate::error::{Context, Result};
use crate::files;
use crate::journal::Journal;
use crate::secrets::MASK;
use crate::settings::Settings;
use crate::state::Offer;
use crate::state_dir::{StateDir, make_folder};

const SOURCE: &str = include_str!("bridge.ts");
const PULSE: &str = "pulse";
/// In a folder of its own, which the bridge watches.
const INBOX: &str = "inbox/next.json";
/// pi's options that choose a conversation, and whether each takes a value.
const CHOICES: &[(&str, bool)] = &[
    ("-c", false),
    ("--continue", false),
    ("-r", false),
    ("--resume", false),
    ("--session", true),
    ("--session-id", true),
    ("--fork", true),
];

/// `Config` in `bridge.ts`.
#[derive(Serialize)]
struct Config<'a> {
    journal: Utf8PathBuf,
    inbox: Utf8PathBuf,
    pulse: Utf8PathBuf,
    repo: &'a Utf8PathBuf,
    rules: &'a str,
    secrets: Vec<String>,
    mask: &'a str,
}

/// Gives pi its `arguments`, the bridge, and its own conversation if it has one.
pub(super) fn attach(
    pi: &mut Command,
    arguments: &[String],
    journal: &Journal,
    settings: &Settings,
    secrets: Vec<String>,
) -> Result<()> {
    let dir = journal.dir();
    let brief = std::fs::read_to_string(dir.brief()).cannot("read", dir.brief())?;
    let (rules, repo) = (Brief::split(&brief).1, &settings.repo);
    let (inbox, pulse) = (dir.run(INBOX), dir.run(PULSE));
    make_folder(&dir.run("inbox"))?;
    files::remove(&inbox)?;
    let config = Config {
        journal: dir.journal(),
        inbox,
        pulse,
        repo,
        rules,
        secrets,
        mask: MASK,
    };
    files::save(&dir.run("bridge.json"), &config)?;
    files::replace(&dir.run("bridge.ts"), SOURCE.as_bytes())?;

    // By file: `--continue` would open whichever conversation in this folder is the latest.
    let conversation = journal
        .state()
        .conversation
        .as_ref()
        .filter(|file| file.exists());
    let mut arguments = arguments.iter();
    while let Some(argument) = arguments.next() {
        match CHOICES
            .iter()
            .find(|(option, _)| option == argument && conversation.is_some())
        {
            Some((_, true)) => drop(arguments.next()),
            Some((_, false)) => {}
            None => drop(pi.arg(argument)),
        }
    }
    pi.args(
        conversation
            .into_iter()
            .flat_map(|file| ["--session", file.as_str()]),
    );
    pi.args(settings.trust.then_some("--approve"))
        .arg("-e")
        .arg(dir.run("bridge.ts"));
    pi.env("PI_LOOP_BRIDGE", dir.run("bridge.json"));
    Ok(())
}

/// When pi last made progress, and how long ago that is. The clock is the monotonic one, so neither setting
/// the date nor a suspend looks like silence.
pub(crate) fn pulse(dir: &StateDir) -> Option<(u64, Duration)> {
    let pulse: u64 = std::fs::read_to_string(dir.run(PULSE))
        .ok()?
        .trim()
        .parse()
        .ok()?;
    let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).ok()?;
    Some((pulse, now.saturating_sub(Duration::from_millis(pulse))))
}

/// What the bridge may do next, as last written for it.
#[derive(Default)]
pub(super) struct Inbox(Option<(Option<Offer>, Vec<String>)>);

/// `Inbox` in `bridge.ts`.
#[derive(Serialize)]
struct InboxFile<'a> {
    offer: Option<Offer>,
    text: String,
    cleared: &'a [String],
}

impl Inbox {
    pub fn update(&mut self, journal: &Journal) -> Result<()> {
        let (offer, cleared) = (journal.state().offer(), journal.state().cleared_calls());
        let next = Some((offer, cleared.clone()));
        if self.0 != next {
            let text = offer
                .map(|offer| journal.text(offer.id))
                .transpose()?
                .unwrap_or_default();
            files::save(
                &journal.dir().run(INBOX),
                &InboxFile {
                    offer,
                    text,
                    cleared: &cleared,
                },
            )?;
            self.0 = next;
        }
        Ok(())
    }
}
