//! The loader and its epochs.

use std::sync::{Mutex, TryLockError};
use std::task::Poll;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::Raise;
use crate::store::Store;
use crate::{arguments, arrays};

/// How long a wait for a batch goes without looking for Ctrl-C.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

#[pyclass(frozen, module = "reelstore._native")]
pub(crate) struct Loader {
    loader: reelstore::Loader,
    /// Makes a framework's bf16 array of the bits.
    bf16: Option<Py<PyAny>>,
}

fn invalid(error: serde_json::Error) -> PyErr {
    PyValueError::new_err(format!("this is not a loader's state: {error}"))
}

#[pymethods]
impl Loader {
    #[new]
    fn new(store: &Store, options: &Bound<'_, PyAny>, bf16: Option<Py<PyAny>>) -> PyResult<Self> {
        let (py, options) = (options.py(), arguments::loader_options(options)?);
        Ok(Self { loader: py.detach(|| reelstore::Loader::new(&store.0, options)).py()?, bf16 })
    }

    fn __len__(&self) -> usize {
        self.loader.len()
    }

    fn items(&self) -> usize {
        self.loader.items()
    }

    fn epoch(&self, py: Python<'_>) -> Epoch {
        Epoch {
            epoch: Mutex::new(self.loader.iter()),
            bf16: self.bf16.as_ref().map(|convert| convert.clone_ref(py)),
        }
    }

    fn set_epoch(&self, epoch: u64) {
        self.loader.set_epoch(epoch);
    }

    fn set_ranks(&self, rank: usize, world_size: usize) -> PyResult<()> {
        self.loader.set_ranks(rank, world_size).py()
    }

    fn state_json(&self) -> PyResult<String> {
        serde_json::to_string(&self.loader.state()).map_err(invalid)
    }

    fn load_state_json(&self, state: &str) -> PyResult<()> {
        self.loader.load_state(&serde_json::from_str(state).map_err(invalid)?).py()
    }

    fn stats_json(&self) -> String {
        let stats = self.loader.stats();
        let mut json = serde_json::json!(stats);
        json["wait_fraction"] = stats.wait_fraction().into();
        json["bottleneck"] = stats.bottleneck().into();
        json.to_string()
    }

    fn take<'py>(&self, py: Python<'py>, items: Vec<usize>, key: u64) -> PyResult<Bound<'py, PyDict>> {
        arrays::batch_dict(py, py.detach(|| self.loader.take(&items, key)).py()?, self.bf16.as_ref())
    }
}

#[pyclass(frozen, module = "reelstore._native")]
pub(crate) struct Epoch {
    epoch: Mutex<reelstore::loader::Epoch>,
    bf16: Option<Py<PyAny>>,
}

impl Epoch {
    fn wait<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Option<Bound<'py, PyDict>>, reelstore::loader::Receipt)> {
        loop {
            let fetched = py.detach(|| match self.epoch.try_lock() {
                Ok(mut epoch) => Ok(epoch.fetch_within(SIGNAL_INTERVAL)),
                Err(TryLockError::Poisoned(_)) => Err(PyValueError::new_err("this iterator has failed")),
                Err(TryLockError::WouldBlock) => {
                    Err(PyValueError::new_err("another thread is already waiting on this iterator"))
                }
            });
            if let Poll::Ready(fetched) = fetched? {
                let (batch, receipt) = fetched.py()?;
                let dict = batch.map(|batch| arrays::batch_dict(py, batch, self.bf16.as_ref()));
                return Ok((dict.transpose()?, receipt));
            }
            py.check_signals()?;
        }
    }
}

#[pymethods]
impl Epoch {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        let (batch, receipt) = self.wait(py)?;
        receipt.confirm();
        Ok(batch)
    }

    /// The next batch, or `None` at the end. It counts as delivered once the receipt is confirmed.
    fn fetch<'py>(&self, py: Python<'py>) -> PyResult<(Option<Bound<'py, PyDict>>, Receipt)> {
        self.wait(py).map(|(batch, receipt)| (batch, Receipt(Some(receipt))))
    }
}

#[pyclass(module = "reelstore._native")]
pub(crate) struct Receipt(Option<reelstore::loader::Receipt>);

#[pymethods]
impl Receipt {
    fn confirm(&mut self, wait_seconds: f64, away_seconds: f64) {
        if let Some(mut receipt) = self.0.take() {
            receipt.set_times(wait_seconds, away_seconds);
            receipt.confirm();
        }
    }
}
