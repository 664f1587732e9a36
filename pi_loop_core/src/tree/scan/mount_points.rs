//! Telling a sandbox's mount points from someone's files.
//!
//! On Linux, Claude Code's own sandbox keeps a command from making certain files by mounting over their paths. For
//! as long as the command runs, bubblewrap has an empty, read-only file in the tree for each of those.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use crate::tree::version::split;

const NAMES: &str = ".bash_profile .bashrc .claude .gitconfig .gitmodules .idea .mcp.json .profile .ripgreprc \
    .vscode .zprofile .zshrc";

pub(super) fn is_mount_point(path: &[u8], found: &Metadata) -> bool {
    let (folder, name) = split(path);
    let has_such_a_name =
        || split(folder).1 == b".claude" || NAMES.split(' ').any(|known| known.as_bytes() == name);
    found.is_file() && found.len() == 0 && found.mode() & 0o777 == 0o444 && has_such_a_name()
}
