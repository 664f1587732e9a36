//! I/O errors that name their action and their object.

use std::io;

use camino::{Utf8Path, Utf8PathBuf};

pub(crate) type IoResult<T> = Result<T, IoFailure>;

/// Reads as "cannot ACTION PATH: SOURCE".
#[derive(Debug)]
pub(crate) struct IoFailure {
    pub action: &'static str,
    pub path: Utf8PathBuf,
    pub source: io::Error,
}

/// Turns a bare I/O error into an [`IoFailure`], as in `fs::read(path).cannot("read", path)`.
pub(crate) trait Context<T> {
    fn cannot(self, action: &'static str, path: impl AsRef<Utf8Path>) -> IoResult<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn cannot(self, action: &'static str, path: impl AsRef<Utf8Path>) -> IoResult<T> {
        self.map_err(|source| IoFailure {
            action,
            path: path.as_ref().to_owned(),
            source: source.into(),
        })
    }
}
