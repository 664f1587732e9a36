//! Naming a session's two folders. Nothing here leaves a trace on the disk.

use std::collections::{BTreeSet, HashSet};
use std::env;
use std::io::ErrorKind;

use camino::{Utf8Path, Utf8PathBuf};
use rustix::fs::OFlags;
use sha2::{Digest, Sha256};

use super::session_files::RUN;
use super::settings;
use super::shared_folder::SharedFolder;
use crate::model::error::{Error, Result};
use crate::model::name::SessionName;
use crate::sys::files;
use crate::sys::io_failure::Context;

/// Where sessions live: a *root* for the folders that workers write in, and a private *store* for the rest.
///
/// Any path converts into a `StateRoot` with the default store. One name under two roots is two sessions.
///
/// ```
/// use pi_loop_core::{StateDir, StateRoot};
/// let root = StateRoot::new("/tmp").with_store("/var/lib/my-tool/pi-loop");
/// assert_eq!(StateDir::new(root, "fix".parse()?).path(), "/tmp/fix");
/// # Ok::<(), pi_loop_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateRoot {
    path: Utf8PathBuf,
    store: Utf8PathBuf,
}

impl StateRoot {
    /// This root, with the store at `$XDG_STATE_HOME/pi-loop`, or else at `~/.local/state/pi-loop`.
    pub fn new(path: impl AsRef<Utf8Path>) -> StateRoot {
        StateRoot {
            path: files::absolute(path.as_ref()),
            store: files::resolve(&default_store()),
        }
    }

    /// The same root with another store. Every program that works on a session must name the same one.
    #[must_use]
    pub fn with_store(mut self, store: impl AsRef<Utf8Path>) -> StateRoot {
        self.store = files::resolve(&files::absolute(store.as_ref()));
        self
    }

    /// The folder that holds each session's state directory.
    pub fn path(&self) -> &Utf8Path {
        &self.path
    }

    /// The folder that holds journals, settings and snapshots, with its links resolved. It should outlast a reboot.
    pub fn store(&self) -> &Utf8Path {
        &self.store
    }

    /// Whether this process may only read the store, as in an agent's sandbox. It is found by trying, because some
    /// sandboxes leave the permissions as they are.
    pub(crate) fn is_read_only(&self) -> bool {
        let nearest = self.store.ancestors().find(|folder| folder.exists());
        let refusal = nearest.and_then(|folder| tempfile::tempfile_in(folder).err());
        refusal.is_some_and(|error| {
            matches!(
                error.kind(),
                ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied
            )
        })
    }

    pub(crate) fn require_writable(&self) -> Result<()> {
        if self.is_read_only() {
            return Err(Error::ReadOnlyStore {
                store: self.store.clone(),
            });
        }
        Ok(())
    }

    /// The folder of the store that holds this root's sessions, such as `tmp-e9671acd244849c5`.
    pub(super) fn folder_in_store(&self) -> Utf8PathBuf {
        // A root that is reached through a link is the same root.
        let real = files::resolve(&self.path);
        let label: String = real
            .file_name()
            .unwrap_or("root")
            .chars()
            .take(20)
            .collect();
        let digest = Sha256::digest(real.as_str());
        let hash: String = digest
            .iter()
            .take(8)
            .map(|byte| format!("{byte:02x}"))
            .collect();
        self.store
            .join(format!("{}-{hash}", label.replace([':', '.'], "_")))
    }

    /// Everything in the root or in the store that has a session's name, in order. Not all are sessions.
    pub(crate) fn candidates(&self) -> Result<Vec<StateDir>> {
        self.candidates_but(&HashSet::new())
    }

    pub(crate) fn candidates_but(&self, left_out: &HashSet<String>) -> Result<Vec<StateDir>> {
        let in_store = self.folder_in_store();
        let mut names = BTreeSet::<SessionName>::new();
        for folder in [&self.path, &in_store] {
            let entries = files::optional(folder.read_dir()).cannot("list", folder)?;
            let entries = entries.into_iter().flatten().flatten();
            let found = entries.filter_map(|entry| entry.file_name().into_string().ok());
            let wanted = found.filter(|name| !left_out.contains(name));
            names.extend(wanted.filter_map(|name| name.parse().ok()));
        }
        Ok(names
            .into_iter()
            .map(|name| StateDir::inside(&self.path, &in_store, name))
            .collect())
    }
}

impl<P: AsRef<Utf8Path>> From<P> for StateRoot {
    fn from(path: P) -> StateRoot {
        StateRoot::new(path)
    }
}

/// The store that a session's private folder is in.
pub(super) fn store_of(private: &Utf8Path) -> &Utf8Path {
    private.ancestors().nth(2).unwrap_or(private)
}

fn default_store() -> Utf8PathBuf {
    // The XDG specification says to ignore a path that is not absolute.
    let named = env::var("XDG_STATE_HOME")
        .ok()
        .map(Utf8PathBuf::from)
        .filter(|path| path.is_absolute());
    let home = || env::home_dir().and_then(|home| Utf8PathBuf::try_from(home).ok());
    let state = named.unwrap_or_else(|| home().unwrap_or_else(|| "/".into()).join(".local/state"));
    state.join("pi-loop")
}

/// Where one session is: the folder `ROOT/SESSION` that it shares with its worker, and its folder in the store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateDir {
    name: SessionName,
    shared: SharedFolder,
    private: Utf8PathBuf,
}

impl StateDir {
    /// The state root of the shell scripts, and ours unless another is named.
    pub const DEFAULT_ROOT: &str = "/tmp";

    /// Names the session's folders. Nothing is made.
    pub fn new(root: impl Into<StateRoot>, name: SessionName) -> Self {
        let root = root.into();
        StateDir::inside(&root.path, &root.folder_in_store(), name)
    }

    pub(super) fn inside(root: &Utf8Path, folder_in_store: &Utf8Path, name: SessionName) -> Self {
        StateDir {
            shared: SharedFolder::new(root.join(name.as_str())),
            private: folder_in_store.join(name.as_str()),
            name,
        }
    }

    /// The session's name.
    pub fn name(&self) -> &SessionName {
        &self.name
    }

    /// The folder that the worker writes in, `ROOT/SESSION`.
    pub fn path(&self) -> &Utf8Path {
        self.shared.path()
    }

    /// The session's folder in the store. Files that a program adds there are deleted with the session.
    pub fn private_path(&self) -> &Utf8Path {
        &self.private
    }

    /// `summary.md`, which the worker writes.
    pub fn summary(&self) -> Utf8PathBuf {
        self.shared.summary()
    }

    /// The root and the store that the session is in.
    pub fn root(&self) -> StateRoot {
        let store = store_of(&self.private);
        StateRoot {
            path: self.path().parent().unwrap_or(self.path()).to_owned(),
            store: store.to_owned(),
        }
    }

    /// Like [`StateRoot::is_read_only`]. Opening a file that is there costs far less than making one.
    pub(crate) fn is_read_only(&self) -> bool {
        let known = files::open(&self.private.join(RUN).join(settings::FILE), OFlags::WRONLY);
        known.is_err() && self.root().is_read_only()
    }

    pub(crate) fn require_writable(&self) -> Result<()> {
        if self.is_read_only() {
            return Err(Error::ReadOnlyStore {
                store: self.root().store,
            });
        }
        Ok(())
    }

    /// The session of another name under the same root.
    pub(crate) fn sibling(&self, name: SessionName) -> StateDir {
        StateDir::inside(
            self.root().path(),
            self.private.parent().unwrap_or(&self.private),
            name,
        )
    }

    pub(crate) fn shared(&self) -> &SharedFolder {
        &self.shared
    }
}
