//! The library's errors as Python exceptions.

use pyo3::create_exception;
use pyo3::exceptions::{
    PyBlockingIOError, PyException, PyFileExistsError, PyIndexError, PyKeyError, PyOSError, PyValueError,
};
use pyo3::prelude::*;

create_exception!(reelstore, Error, PyException, "The base of reelstore's own exceptions.");
create_exception!(
    reelstore,
    FormatError,
    Error,
    "A file is not a store, is truncated, or needs a newer reelstore."
);
create_exception!(reelstore, CorruptError, Error, "Bytes of a store do not match their checksum.");

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    module.add("Error", py.get_type::<Error>())?;
    module.add("FormatError", py.get_type::<FormatError>())?;
    module.add("CorruptError", py.get_type::<CorruptError>())
}

pub(crate) fn exception(error: reelstore::Error) -> PyErr {
    use reelstore::Error as E;
    let message = error.to_string();
    match error {
        E::Io { path, source } => match source.raw_os_error() {
            // Given a number, `OSError` turns into the subclass for it, such as `FileNotFoundError`.
            Some(number) => {
                let reason = source.to_string().replace(&format!(" (os error {number})"), "");
                PyOSError::new_err((number, reason, path.into_os_string()))
            }
            None => PyOSError::new_err(message),
        },
        E::Format { .. } => FormatError::new_err(message),
        E::Corrupt { .. } => CorruptError::new_err(message),
        E::Exists { .. } => PyFileExistsError::new_err(message),
        E::Busy { .. } => PyBlockingIOError::new_err(message),
        E::OutOfRange(_) => PyIndexError::new_err(message),
        E::NotFound(_) => PyKeyError::new_err(message),
        E::Invalid(_) => PyValueError::new_err(message),
        _ => Error::new_err(message),
    }
}

/// `result.py()?` raises the library's error in Python.
pub(crate) trait Raise<T> {
    fn py(self) -> PyResult<T>;
}

impl<T> Raise<T> for reelstore::Result<T> {
    fn py(self) -> PyResult<T> {
        self.map_err(exception)
    }
}
