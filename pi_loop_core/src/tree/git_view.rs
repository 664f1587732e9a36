//! What a snapshot knows of the repository: its refs, what is staged, and how it ignores files.
//!
//! Starting git takes longer than the rest of a small snapshot. So each part is asked for again only when the
//! files behind it have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::{env, fs};

use bstr::{BString, ByteSlice};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use super::git;
use super::pack::{self, Pack};
use crate::model::blob::{Blob, BlobHash};
use crate::model::error::Result;
use crate::model::repo::Repo;
use crate::sys::deadline::Deadline;
use crate::sys::files;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct GitView {
    /// The git folder is not there. The other fields are then as they last were.
    pub is_gone: bool,
    pub refs: Cached<Refs>,
    /// What `git ls-files --stage -z` prints.
    pub staged: Cached<Option<Blob>>,
    pub config: Cached<GitConfig>,
    /// A hash of the stamps of the hooks.
    pub hooks: BlobHash,
    /// The user's and the repository's own ignore patterns, which hold in every folder. The later ones win.
    pub excludes: BString,
}

/// An answer of git's, and a hash of the stamps of the files that it came from.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Cached<T> {
    pub value: T,
    source: BlobHash,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Refs {
    /// `None` if `HEAD` is detached.
    pub branch: Option<String>,
    /// The commit of each ref by its full name, and of `HEAD` if there is one.
    pub commits: BTreeMap<String, String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct GitConfig {
    excludes_file: Option<Utf8PathBuf>,
    pub ignores_case: bool,
    /// What `git config --local --list -z` prints.
    pub own: Blob,
}

impl<T: Clone> Cached<T> {
    /// Calls `ask` unless `sources` are as they were.
    fn refreshed(
        &self,
        sources: &[Utf8PathBuf],
        ask: impl FnOnce() -> Result<T>,
    ) -> Result<Cached<T>> {
        let source = hash_of_stamps(sources);
        let value = if source == self.source {
            self.value.clone()
        } else {
            ask()?
        };
        Ok(Cached { value, source })
    }
}

fn hash_of_stamps(paths: &[Utf8PathBuf]) -> BlobHash {
    let mut stamps = Vec::new();
    for path in paths {
        add_stamps(path, &mut stamps);
    }
    pack::hash(&stamps)
}

/// git replaces a file whenever it changes it, so the inode or the time of change differs afterwards.
fn add_stamps(path: &Utf8Path, stamps: &mut Vec<u8>) {
    let Ok(found) = path.metadata() else {
        return;
    };
    for number in [
        found.ino().cast_signed(),
        found.len().cast_signed(),
        found.ctime(),
        found.ctime_nsec(),
    ] {
        stamps.extend(number.to_le_bytes());
    }
    if found.is_dir() {
        for entry in files::entries_of(path) {
            add_stamps(entry.path(), stamps);
        }
    }
}

impl GitView {
    pub fn refreshed(&self, repo: &Repo, pack: &Pack, deadline: &Deadline) -> Result<GitView> {
        if !git::is_there(repo) {
            return Ok(GitView {
                is_gone: true,
                ..self.clone()
            });
        }
        let common = |name: &str| repo.common_dir.join(name);
        let ref_files = [
            "packed-refs",
            "refs/heads",
            "refs/remotes",
            "refs/stash",
            "reftable",
        ]
        .map(common);
        let ref_files = [
            &ref_files[..],
            &[repo.git_dir.join("HEAD"), repo.git_dir.join("reftable")],
        ]
        .concat();
        let list_staged = || {
            pack.put(&git::output(
                repo,
                &["ls-files", "--stage", "-z"],
                b"",
                deadline,
            )?)
            .map(Some)
        };
        let (refs, staged) = rayon::join(
            || self.refs.refreshed(&ref_files, || ask_refs(repo, deadline)),
            || {
                self.staged
                    .refreshed(&[repo.git_dir.join("index")], list_staged)
            },
        );
        let config = self
            .config
            .refreshed(&[common("config")], || ask_config(repo, pack, deadline))?;
        let mut excludes = BString::default();
        for file in config
            .value
            .excludes_file
            .iter()
            .chain([&common("info/exclude")])
        {
            excludes.extend(fs::read(file).unwrap_or_default());
            excludes.push(b'\n');
        }
        Ok(GitView {
            is_gone: false,
            refs: refs?,
            staged: staged?,
            config,
            hooks: hash_of_stamps(&[common("hooks")]),
            excludes,
        })
    }

    /// The repository's own settings, each as its name, a line end and its value.
    pub fn own_settings(&self, pack: &Pack) -> Result<BTreeSet<BString>> {
        Ok(git::items(&pack.get(self.config.value.own)?)
            .map(BString::from)
            .collect())
    }

    /// Each tracked path, with the mode and the id of what is staged for it.
    pub fn staged_entries(&self, pack: &Pack) -> Result<BTreeMap<BString, BString>> {
        let listing = self
            .staged
            .value
            .map(|blob| pack.get(blob))
            .transpose()?
            .unwrap_or_default();
        let entries = git::items(&listing).filter_map(|item| item.split_once_str("\t"));
        Ok(entries
            .map(|(staged, path)| (path.into(), staged.into()))
            .collect())
    }
}

fn ask_refs(repo: &Repo, deadline: &Deadline) -> Result<Refs> {
    let listing = git::ask(repo, &["show-ref", "--head"], deadline)?.unwrap_or_default();
    let is_watched = |name: &str| {
        ["HEAD", "refs/stash"].contains(&name)
            || name.starts_with("refs/heads/")
            || name.starts_with("refs/remotes/")
    };
    let refs = listing
        .lines()
        .filter_map(|line| line.split_once(' '))
        .filter(|(_, name)| is_watched(name));
    Ok(Refs {
        branch: git::current_branch(repo, deadline)?,
        commits: refs
            .map(|(commit, name)| (name.to_owned(), commit.to_owned()))
            .collect(),
    })
}

fn ask_config(repo: &Repo, pack: &Pack, deadline: &Deadline) -> Result<GitConfig> {
    let named = git::ask(
        repo,
        &["config", "--type=path", "core.excludesFile"],
        deadline,
    )?;
    let config_home = env::var("XDG_CONFIG_HOME")
        .ok()
        .filter(|folder| !folder.is_empty());
    let config_home = config_home.or_else(|| Some(format!("{}/.config", env::var("HOME").ok()?)));
    let excludes_file = named.or(config_home.map(|folder| format!("{folder}/git/ignore")));
    let ignores_case = git::ask(
        repo,
        &["config", "--type=bool", "core.ignoreCase"],
        deadline,
    )?;
    Ok(GitConfig {
        excludes_file: excludes_file.map(|file| repo.top.join(file)),
        ignores_case: ignores_case.as_deref() == Some("true"),
        own: pack.put(
            git::ask(repo, &["config", "--local", "--list", "-z"], deadline)?
                .unwrap_or_default()
                .as_bytes(),
        )?,
    })
}
