//! Where each file of a session lives, and who may own them.

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};

use camino::{Utf8Path, Utf8PathBuf};

use crate::error::{Context, Error, Result};
use crate::files::{self, optional};
use crate::name::SessionName;

/// The layout of this folder and of the journal's records.
const FORMAT: &str = "1";

const BRIEF: &str = "brief.md";
const SUMMARY: &str = "summary.md";
const PING: &str = "PING";
const PING_LOG: &str = "ping.log";
const CLAUDE_TARGET: &str = "claude-target";
const JOURNAL: &str = "pi-loop.jsonl";
const PRIVATE: &str = ".pi-loop";
/// What belongs to one run, besides `.pi-loop/run`.
const OF_A_RUN: [&str; 5] = [JOURNAL, PING, PING_LOG, SUMMARY, BRIEF];
/// The name by which a program finds out that it was started through one of our links.
const LINKS: &str = "pi-loop-bin";

/// What a lock stands for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Guarded {
    /// Deciding on the journal and then appending to it; sending and consuming pings.
    State,
    /// A launch, a resume or a stop is under way.
    Launch,
    /// The keeper lives.
    Keeper,
    /// Someone watches. Shared.
    Watchers,
    Snapshots,
    Checks,
    Checkpoint,
}

const LOCKS: [&str; 7] = [
    "state",
    "launch",
    "keeper",
    "watchers",
    "snapshots",
    "checks",
    "checkpoint",
];

/// The folder that a supervisor and a worker share: `ROOT/SESSION`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateDir {
    name: SessionName,
    path: Utf8PathBuf,
}

impl StateDir {
    /// The state root of the shell scripts, and ours unless another is named.
    pub const DEFAULT_ROOT: &str = "/tmp";

    /// Names the folder. Nothing is read or made.
    pub fn new(root: impl AsRef<Utf8Path>, name: SessionName) -> Self {
        let path = root.as_ref().join(name.as_str());
        StateDir {
            path: camino::absolute_utf8(&path).unwrap_or(path),
            name,
        }
    }

    /// The session's name.
    pub fn name(&self) -> &SessionName {
        &self.name
    }

    /// The folder itself.
    pub fn path(&self) -> &Utf8Path {
        &self.path
    }

    /// `summary.md`, which the worker writes.
    pub fn summary(&self) -> Utf8PathBuf {
        self.path.join(SUMMARY)
    }

    /// Keeps `text` in the folder until the session is purged, and says where. For output too long to print.
    pub fn keep(&self, text: &str) -> Result<Utf8PathBuf> {
        let path = self.run(&format!("report-{:08x}.txt", fastrand::u32(..)));
        files::replace(&path, text.as_bytes()).map(|()| path)
    }

    pub(crate) fn at(path: &Utf8Path) -> Result<Self> {
        Ok(StateDir {
            name: path.file_name().unwrap_or_default().parse()?,
            path: path.to_owned(),
        })
    }

    /// The session whose folder of links `folder` is, if it is one.
    pub(crate) fn of_links(folder: &std::path::Path) -> Option<Self> {
        let folder =
            Utf8Path::from_path(folder).filter(|folder| folder.file_name() == Some(LINKS))?;
        StateDir::at(folder.ancestors().nth(3)?).ok()
    }

    /// Every wanted folder under `root` that is this user's and looks like a session, by name.
    pub(crate) fn all_under(
        root: &Utf8Path,
        is_wanted: impl Fn(&StateDir) -> bool,
    ) -> Result<Vec<StateDir>> {
        let entries = optional(root.read_dir_utf8()).cannot("list the state root", root)?;
        let names = entries
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().parse().ok());
        let mut dirs: Vec<_> = names.map(|name| StateDir::new(root, name)).collect();
        dirs.retain(|dir| {
            is_wanted(dir) && (dir.has_history() || dir.brief().exists()) && dir.inspect().is_ok()
        });
        dirs.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(dirs)
    }

    pub(crate) fn root(&self) -> &Utf8Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub(crate) fn brief(&self) -> Utf8PathBuf {
        self.path.join(BRIEF)
    }

    pub(crate) fn ping(&self) -> Utf8PathBuf {
        self.path.join(PING)
    }

    pub(crate) fn ping_log(&self) -> Utf8PathBuf {
        self.path.join(PING_LOG)
    }

    pub(crate) fn claude_target(&self) -> Utf8PathBuf {
        self.path.join(CLAUDE_TARGET)
    }

    pub(crate) fn journal(&self) -> Utf8PathBuf {
        self.path.join(JOURNAL)
    }

    pub(crate) fn has_history(&self) -> bool {
        self.journal()
            .metadata()
            .is_ok_and(|journal| journal.len() > 0)
    }

    pub(crate) fn links(&self) -> Utf8PathBuf {
        self.run(LINKS)
    }

    pub(crate) fn lock(&self, guarded: Guarded) -> Utf8PathBuf {
        self.private(&format!("{}.lock", LOCKS[guarded as usize]))
    }

    /// A private file of the current run. Writing one wakes no watcher.
    pub(crate) fn run(&self, file: &str) -> Utf8PathBuf {
        self.private("run").join(file)
    }

    /// A private file that outlasts a relaunch.
    pub(crate) fn private(&self, file: &str) -> Utf8PathBuf {
        self.path.join(PRIVATE).join(file)
    }

    /// Whether the folder exists. Refuses one that is not ours to write in.
    pub(crate) fn inspect(&self) -> Result<bool> {
        let refuse = |problem| {
            Err(Error::StateDir {
                path: self.path.clone(),
                problem,
            })
        };
        let Some(found) = optional(self.path.symlink_metadata()).cannot("inspect", &self.path)?
        else {
            return Ok(false);
        };
        if found.is_symlink() {
            return refuse("it is a symlink");
        } else if !found.is_dir() {
            return refuse("it is not a folder");
        } else if found.uid() != rustix::process::geteuid().as_raw() {
            return refuse("it belongs to another user");
        }
        let mut known = OF_A_RUN.iter().chain(&[CLAUDE_TARGET, PRIVATE]);
        let mut is_state = || known.any(|file| self.path.join(file).symlink_metadata().is_ok());
        if !is_state()
            && self
                .path
                .read_dir()
                .cannot("list", &self.path)?
                .next()
                .is_some()
        {
            // A launch that runs beside us may have made its first file just now.
            if !self.path.join(PRIVATE).exists() {
                return refuse("it holds other files and no state");
            }
        }
        Ok(true)
    }

    /// Makes sure that an existing folder has our private files, in a format that we can read.
    pub(crate) fn open(&self) -> Result<()> {
        if !self.inspect()? {
            return Err(Error::UnknownSession {
                name: self.name.clone(),
                path: self.path.clone(),
            });
        }
        // A link, because it appears whole, and takes no space on a full disk.
        let format = self.private("format");
        let found = optional(fs::read_link(&format)).cannot("read", &format)?;
        if let Some(found) = found.as_ref().filter(|found| found.as_os_str() != FORMAT) {
            return Err(Error::NewerFormat {
                path: self.path.clone(),
                found: found.display().to_string(),
            });
        }
        // Each is checked, because a cleaner of `/tmp` takes old files one by one.
        let locks = LOCKS.map(|lock| self.private(&format!("{lock}.lock")));
        for missing in locks
            .iter()
            .chain([&self.journal()])
            .filter(|path| !path.exists())
        {
            make_folder(&self.run(""))?;
            create(missing)?;
        }
        match found.map_or_else(|| std::os::unix::fs::symlink(FORMAT, &format), |_| Ok(())) {
            Err(_) if format.is_symlink() => Ok(()),
            made => made.cannot("write", &format),
        }
    }

    /// Makes the folder if need be, and makes it private.
    pub(crate) fn create(&self) -> Result<()> {
        make_folder(&self.path)?;
        self.open()?;
        fs::set_permissions(&self.path, Permissions::from_mode(0o700)).cannot("protect", &self.path)
    }

    /// Moves the files of the last run out of the way, and leaves an empty journal. Returns where they went.
    pub(crate) fn set_aside(&self) -> Result<Option<Utf8PathBuf>> {
        let is_used = |file: &&str| match *file {
            JOURNAL => self.has_history(),
            file => self.path.join(file).symlink_metadata().is_ok(),
        };
        let free = (1..)
            .map(|n| self.private(&format!("earlier/{n}")))
            .find(|path| !path.exists());
        let aside = free.filter(|_| OF_A_RUN.iter().any(is_used));
        if let Some(aside) = &aside {
            make_folder(aside)?;
            let moves = OF_A_RUN.map(|file| (self.path.join(file), file));
            for (from, file) in moves.into_iter().chain([(self.private("run"), "run")]) {
                optional(fs::rename(&from, aside.join(file))).cannot("set aside", &from)?;
            }
        }
        make_folder(&self.run(""))?;
        create(&self.journal()).map(|()| aside)
    }

    /// Deletes our files, which include the scripts' five if we `launched` the session. Any other file stays,
    /// and the folder with it.
    pub(crate) fn purge(&self, launched: bool) -> Result<()> {
        let files = OF_A_RUN
            .iter()
            .chain(&[CLAUDE_TARGET])
            .filter(|file| launched || **file == JOURNAL);
        let files = files.map(|file| self.path.join(file));
        for file in files.flat_map(|file| [files::draft_of(&file), file]) {
            optional(fs::remove_file(&file)).cannot("remove", &file)?;
        }
        files::remove(&self.path.join(PRIVATE))?;
        let _ = fs::remove_dir(&self.path);
        Ok(())
    }
}

pub(crate) fn make_folder(path: &Utf8Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .cannot("make the folder", path)
}

fn create(path: &Utf8Path) -> Result<()> {
    use rustix::fs::OFlags;
    files::open(path, OFlags::RDONLY | OFlags::CREATE)
        .map(drop::<File>)
        .cannot("create", path)
}
