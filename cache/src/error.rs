use std::io;

use camino::{Utf8Path, Utf8PathBuf};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {path}: {cause}")]
pub struct Error {
    pub action: &'static str,
    pub path: Utf8PathBuf,
    pub cause: io::Error,
}

pub(crate) trait Doing<T> {
    fn doing(self, action: &'static str, path: &Utf8Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for std::result::Result<T, E> {
    fn doing(self, action: &'static str, path: &Utf8Path) -> Result<T> {
        self.map_err(|cause| Error { action, path: path.to_owned(), cause: cause.into() })
    }
}
