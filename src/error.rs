//! The one error type.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Everything that can go wrong. Each message says what, where and, if it can, what to do.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operating system refused to open, read or write a file.
    #[error("{}: {source}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },

    /// A file is not a store, is truncated or malformed, or needs a newer version of reelstore.
    #[error("{}: {problem}", path.display())]
    Format {
        /// The store.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },

    /// Bytes of a store do not match their checksum.
    #[error(
        "{}: {place} is damaged (checksum mismatch in the page at byte {offset}); copy or build the store again",
        path.display()
    )]
    Corrupt {
        /// The store.
        path: PathBuf,
        /// The sample and field, or the other part of the file, that was being read.
        place: String,
        /// Where the damaged page starts in the file.
        offset: u64,
    },

    /// An image, video, table or folder given to the converter cannot be used.
    #[error("{}: {problem}", path.display())]
    Input {
        /// The input.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },

    /// The target exists and may not be replaced.
    #[error("{} already exists; pass --force (overwrite=True in Python) to replace it", path.display())]
    Exists {
        /// The target.
        path: PathBuf,
    },

    /// Another writer is at work on the target.
    #[error("{} is being written by another build; wait for it or choose another name", path.display())]
    Busy {
        /// The target.
        path: PathBuf,
    },

    /// A sample, frame or pixel number lies outside what there is.
    #[error("{0}")]
    OutOfRange(String),

    /// No field, split or key has this name.
    #[error("{0}")]
    NotFound(String),

    /// An argument or a sample cannot be used as given.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    /// Attaches a path to an I/O error: `File::open(path).map_err(Error::io(path))`.
    pub fn io(path: &Path) -> impl FnOnce(io::Error) -> Self + '_ {
        move |source| Self::Io { path: path.to_owned(), source }
    }

    /// An [`Error::Input`].
    pub fn input(path: &Path, problem: impl Display) -> Self {
        Self::Input { path: path.to_owned(), problem: problem.to_string() }
    }

    /// An [`Error::Format`].
    pub fn format(path: &Path, problem: impl Display) -> Self {
        Self::Format { path: path.to_owned(), problem: problem.to_string() }
    }
}

/// Returns an [`Error::Invalid`] with a formatted message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use require;
