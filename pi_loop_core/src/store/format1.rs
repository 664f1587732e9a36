//! Opening state of format 1, which kept everything in the shared folder.
//!
//! Its files are moved into the store the first time that the session is opened. While a keeper of that format
//! still writes to them, they are used where they are. The journal's bytes never change, because records point
//! to each other by offset; the records that differ are upgraded as they are read, and so are the settings.
//! `tree/format1.rs` imports the snapshots.

use camino::{Utf8Path, Utf8PathBuf};
use serde_json::{Value, json};

use super::session_files::{EARLIER, LockKind, RUN, SessionFiles};
use super::settings::Settings;
use super::shared_folder::{MARK_FOLDER, SharedFolder};
use super::state_dir::StateDir;
use super::{read_format, shared_copies};
use crate::model::error::Result;
use crate::state::capability::{Capabilities, Capability};
use crate::sys::files;
use crate::sys::io_failure::Context;
use crate::sys::lock::Lock;

pub(super) const FORMAT: &str = "1";
/// The pane that a callback was pinned to.
const CALLBACK: &str = "callback.json";

pub(super) fn journal(shared: &SharedFolder) -> Utf8PathBuf {
    shared.path().join("pi-loop.jsonl")
}

/// Whether the folder holds state of format 1. State of a format that is newer than ours is an error.
pub(super) fn is_in(dir: &StateDir) -> Result<bool> {
    Ok(match read_format(&dir.shared().mark_folder())? {
        Some(format) => format == FORMAT,
        // A cleaner of `/tmp` may have taken the mark. If the store has the session, this journal is a leftover.
        None => journal(dir.shared()).exists() && !dir.private_path().exists(),
    })
}

fn in_place(dir: &StateDir) -> SessionFiles {
    SessionFiles::new(
        dir.clone(),
        dir.shared().mark_folder(),
        journal(dir.shared()),
    )
}

pub(super) fn open(dir: &StateDir) -> Result<SessionFiles> {
    let old = in_place(dir);
    // Our own processes take turns by this lock, and those of format 1 keep out by the state lock.
    let migrating = Lock::folder(dir.path())?;
    if is_in(dir)? {
        files::make_folder(old.private_folder())?;
        let _state = Lock::exclusive(&old.lock(LockKind::State))?;
        if old.is_in_use()? {
            return Ok(old);
        }
        migrate(&old)?;
    }
    drop(migrating);
    SessionFiles::open(dir)
}

/// After an upgrade, the links and the keeper of a worker that still runs start the new helper. They name the
/// private folder of format 1, or the shared folder above it.
pub(super) fn for_helper(folder: &Utf8Path) -> Option<Result<SessionFiles>> {
    let shared = if folder.ends_with(MARK_FOLDER) {
        folder.parent()?
    } else {
        folder
    };
    let root = shared
        .parent()
        .filter(|_| shared.join(MARK_FOLDER).join(RUN).is_dir())?;
    let name = shared.file_name()?.parse();
    Some(name.map(|name| in_place(&StateDir::new(root, name))))
}

/// Copies the state into the store, and only then changes the mark and deletes the old files. A migration that
/// is killed before the mark has changed starts over.
fn migrate(old: &SessionFiles) -> Result<()> {
    let dir = old.dir();
    let drafts = dir.private_path().with_file_name(".migrating");
    let draft = SessionFiles::in_folder(dir, &drafts.join(dir.name().as_str()));
    files::remove(draft.private_folder())?;
    draft.make_private_folder()?;
    files::copy_all(old.journal(), draft.journal())?;
    for name in [RUN, EARLIER, CALLBACK] {
        files::copy_all(
            &old.private_folder().join(name),
            &draft.private_folder().join(name),
        )?;
    }
    // The links lead to a program that may be gone. They are made again when they are needed.
    files::remove(&draft.links())?;
    if Settings::exist(&draft) {
        draft.mark_launched()?;
        shared_copies::update(&draft)?;
    }
    if dir.private_path().exists() {
        // An older pi-loop has used the name since the store's session of that name lost its shared folder.
        files::make_folder(&draft.private_folder().join(EARLIER))?;
        files::move_all(dir.private_path(), &draft.free_earlier_folder())?;
    }
    files::move_all(draft.private_folder(), dir.private_path())?;
    let _ = std::fs::remove_dir(drafts);

    let old_files = old
        .private_folder()
        .read_dir_utf8()
        .cannot("list", old.private_folder())?;
    let old_files: Vec<Utf8PathBuf> = old_files.flatten().map(|entry| entry.into_path()).collect();
    dir.shared().claim(dir.private_path())?;
    for file in old_files
        .iter()
        .filter(|file| !file.ends_with(super::FORMAT_MARK))
    {
        files::remove(file)?;
    }
    Ok(())
}

/// Upgrades a record that cannot be read as it is.
pub(super) fn upgrade_record(record: &mut Value) {
    match record["type"].as_str() {
        Some("launched") => upgrade_launch(record),
        Some("snapshot") if record.get("edge").is_some() => {
            record["type"] = json!("format1_snapshot")
        }
        Some("applied") if record.get("tree").is_some() => {
            record["type"] = json!("format1_applied")
        }
        _ => {}
    }
}

/// A launch used to record a `mode`, from which its capabilities follow.
fn upgrade_launch(record: &mut Value) {
    let Some(mode) = record.get("mode") else {
        return;
    };
    let mut capabilities = Capabilities::from([Capability::Keeper]);
    if mode["plain"] == false {
        use Capability::{Heartbeat, Interrupt, Resume, Steer, Turns};
        capabilities.extend([Turns, Steer, Interrupt, Resume, Heartbeat]);
    }
    if mode["checks"] == true {
        capabilities.insert(Capability::Checks);
    }
    if mode["snapshots"] == true {
        capabilities.extend([Capability::Snapshots, Capability::Format1Snapshots]);
    }
    record["capabilities"] = json!(capabilities);
}

/// There used to be two agents, told apart by `plain`, and `callback_programs` had the name `agents`.
pub(super) fn upgrade_settings(settings: &mut Value) {
    let Some(is_plain) = settings.get("plain").and_then(Value::as_bool) else {
        return;
    };
    settings["agent"] = json!(if is_plain { "plain" } else { "pi" });
    settings["callback_programs"] = settings["agents"].take();
}
