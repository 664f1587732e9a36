//! Where a session's files are, and how they are read and written.
//!
//! A session has two folders, split by who writes them:
//!
//! - The *shared folder*, `ROOT/SESSION`, has the five files that the shell scripts know. The worker writes
//!   there, and a reboot may empty it, so all that comes from it is outside input.
//! - The *private folder*, in the store, has the journal, the settings and the snapshots. It is the truth.

mod format1;
pub(crate) mod heartbeat;
pub(crate) mod helper_copy;
pub(crate) mod journal;
mod journal_reader;
pub(crate) mod keeper_sign;
pub(crate) mod owner;
pub(crate) mod retired;
pub(crate) mod session_files;
pub(crate) mod settings;
pub(crate) mod shared_copies;
pub(crate) mod shared_folder;
pub(crate) mod state_dir;
pub(crate) mod waiters;

use camino::Utf8Path;

use crate::model::error::{Error, Result};
use crate::sys::files;
use crate::sys::io_failure::Context;

/// The version of the folders' layout and of the journal's records. A change under which older state cannot
/// be read needs a new number, and a migration like `format1.rs`.
const FORMAT: &str = "2";
/// The name of the link whose target is the format. A link appears whole, and takes no space on a full disk.
const FORMAT_MARK: &str = "format";

/// The format that is marked in `folder`, if any. One that we do not know is an error.
fn read_format(folder: &Utf8Path) -> Result<Option<String>> {
    let mark = folder.join(FORMAT_MARK);
    // What a worker has put in the mark's place is no mark.
    let Ok(found) = mark.read_link_utf8() else {
        return Ok(None);
    };
    if found != FORMAT && found != format1::FORMAT {
        return Err(Error::NewerFormat {
            path: folder.to_owned(),
            found: found.into(),
        });
    }
    Ok(Some(found.into()))
}

/// Marks `folder` as being in our format.
fn write_format(folder: &Utf8Path) -> Result<()> {
    if read_format(folder)?.as_deref() == Some(FORMAT) {
        return Ok(());
    }
    let mark = folder.join(FORMAT_MARK);
    // The draft has a name of its own, because launches of one name can run side by side.
    let draft = folder.join(format!("{FORMAT_MARK}.{:x}", fastrand::u32(..)));
    std::os::unix::fs::symlink(FORMAT, &draft).cannot("write", &mark)?;
    if !mark.is_symlink() {
        files::remove(&mark)?;
    }
    std::fs::rename(&draft, &mark).cannot("write", &mark)?;
    Ok(())
}
