//! `reelstore._native`: converts types between Python and the library, and nothing more.

mod arguments;
mod arrays;
mod errors;
mod loader;
mod store;
mod writer;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `reelstore` command and returns its exit status.
#[pyfunction]
fn run_command(py: Python<'_>, args: Vec<OsString>) -> i32 {
    py.detach(|| reelstore::cli::run(args))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    errors::register(module)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(run_command, module)?)?;
    module.add_class::<store::Store>()?;
    module.add_class::<store::Field>()?;
    module.add_class::<loader::Loader>()?;
    module.add_class::<loader::Epoch>()?;
    module.add_class::<loader::Receipt>()?;
    module.add_class::<writer::Writer>()?;
    Ok(())
}
