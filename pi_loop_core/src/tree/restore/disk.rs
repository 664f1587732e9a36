//! Looking at single paths of a tree as it is now.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;

use bstr::{BString, ByteSlice};
use camino::Utf8Path;

use crate::model::change::UncoveredReason;
use crate::model::error::Result;
use crate::sys::files;
use crate::sys::io_failure::Context;
use crate::tree::pack::Pack;
use crate::tree::scan::contents;
use crate::tree::version::{Content, FileIdentity, TreePath, Version, on_disk, split};

/// Each folder and each file is read once, and then remembered.
pub(in crate::tree) struct Disk<'a> {
    pub pack: &'a Pack,
    pub top: &'a Utf8Path,
    names: HashMap<TreePath, Rc<BTreeSet<BString>>>,
    versions: HashMap<TreePath, Option<Version>>,
}

impl<'a> Disk<'a> {
    pub fn new(pack: &'a Pack, top: &'a Utf8Path) -> Disk<'a> {
        Disk {
            pack,
            top,
            names: HashMap::new(),
            versions: HashMap::new(),
        }
    }

    pub fn path_of(&self, path: &[u8]) -> PathBuf {
        on_disk(self.top, path)
    }

    /// What is in `folder`, which is nothing unless that is a real folder.
    pub fn names_in(&mut self, folder: &[u8]) -> Rc<BTreeSet<BString>> {
        if let Some(names) = self.names.get(folder.as_bstr()) {
            return names.clone();
        }
        let is_folder = folder.is_empty()
            || self
                .metadata_at(folder)
                .is_ok_and(|found| found.is_some_and(|found| found.is_dir()));
        let entries = is_folder
            .then(|| fs::read_dir(self.path_of(folder)).ok())
            .flatten()
            .into_iter()
            .flatten();
        let names: Rc<BTreeSet<BString>> = Rc::new(
            entries
                .flatten()
                .map(|entry| entry.file_name().into_vec().into())
                .collect(),
        );
        self.names.insert(folder.into(), names.clone());
        names
    }

    /// The path is looked up in the lists of its folders. Otherwise a link above it would be followed, and a file
    /// system that ignores case would find `button.ts` where there is `Button.ts`.
    fn metadata_at(&mut self, path: &[u8]) -> Result<Option<Metadata>> {
        let (folder, name) = split(path);
        if !self.names_in(folder).contains(name.as_bstr()) {
            return Ok(None);
        }
        Ok(files::optional(self.path_of(path).symlink_metadata())
            .cannot("inspect", path.to_str_lossy().as_ref())?)
    }

    pub fn identity_at(&mut self, path: &[u8]) -> Result<Option<FileIdentity>> {
        Ok(self
            .metadata_at(path)?
            .filter(Metadata::is_file)
            .as_ref()
            .map(FileIdentity::of))
    }

    /// A file is copied into the pack, so that it can be brought back after it is replaced.
    pub fn version_at(&mut self, path: &[u8]) -> Result<Option<Version>> {
        if let Some(known) = self.versions.get(path.as_bstr()) {
            return Ok(*known);
        }
        let mut version = None;
        if let Some(found) = self.metadata_at(path)? {
            let content = if found.is_dir() {
                Content::Folder
            } else if found.is_file() || found.is_symlink() {
                contents::save(self.pack, &self.path_of(path), FileIdentity::of(&found))?
            } else {
                Content::Unsaved(FileIdentity::of(&found), UncoveredReason::NotReadable)
            };
            version = Some(Version::new(content, &found));
        }
        self.versions.insert(path.into(), version);
        Ok(version)
    }

    /// A version that a snapshot had no room for gets its content, if it is the very file that is at `path` now.
    pub fn recognise(&mut self, path: &[u8], version: Option<Version>) -> Result<Option<Version>> {
        if let Some(
            unsaved @ Version {
                content: Content::Unsaved(identity, _),
                ..
            },
        ) = version
            && self.identity_at(path)? == Some(identity)
        {
            return Ok(self.version_at(path)?.map(|now| Version {
                content: now.content,
                ..unsaved
            }));
        }
        Ok(version)
    }

    /// The owner of what is at `path`, or else of the nearest folder above it.
    pub fn owner_around(&self, path: &[u8]) -> (u32, u32) {
        let found = self
            .path_of(path)
            .ancestors()
            .find_map(|path| path.symlink_metadata().ok());
        found
            .map(|found| (found.uid(), found.gid()))
            .unwrap_or_default()
    }
}
