//! Stores and fields.

use std::path::PathBuf;

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyIndexError, PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PySlice, PyString, PyTuple};
use reelstore::array::{Frames, Rect, Window};
use reelstore::{DType, Layout, Role, Value};

use crate::errors::Raise;
use crate::{arguments, arrays};

type Object<'py> = Bound<'py, PyAny>;

/// Copies from this size on let other Python threads run meanwhile.
const LONG_COPY: usize = 256 << 10;

/// The position of an index that may count from the end.
fn position(store: &reelstore::Store, index: i64) -> PyResult<usize> {
    let position = if index < 0 { index + store.len() as i64 } else { index };
    usize::try_from(position).ok().filter(|&position| position < store.len()).ok_or_else(|| {
        PyIndexError::new_err(format!("index {index} is out of range for a store of {} samples", store.len()))
    })
}

/// The position of the sample that an index or a key names.
fn find(store: &reelstore::Store, sample: &Object<'_>) -> PyResult<usize> {
    match sample.cast::<PyString>() {
        Ok(key) => store.index_of(key.to_str()?).py(),
        Err(_) => match sample.extract() {
            Ok(index) => position(store, index),
            Err(error) if error.is_instance_of::<PyOverflowError>(sample.py()) => {
                Err(PyIndexError::new_err(format!("index {sample} is out of range")))
            }
            Err(error) => Err(error),
        },
    }
}

fn positions(store: &reelstore::Store, indices: PyReadonlyArray1<'_, i64>) -> PyResult<Vec<usize>> {
    indices.as_array().iter().map(|&index| position(store, index)).collect()
}

#[pyclass(frozen, module = "reelstore._native")]
pub(crate) struct Store(pub reelstore::Store);

#[pymethods]
impl Store {
    #[new]
    fn new(py: Python<'_>, paths: Vec<PathBuf>) -> PyResult<Self> {
        py.detach(|| reelstore::Store::open_all(&paths)).map(Self).py()
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn paths(&self) -> Vec<&std::ffi::OsStr> {
        self.0.paths().map(|path| path.as_os_str()).collect()
    }

    fn fingerprint(&self) -> String {
        self.0.fingerprint().to_string()
    }

    fn attributes_json(&self) -> PyResult<String> {
        serde_json::to_string(self.0.attributes().py()?)
            .map_err(|error| PyValueError::new_err(error.to_string()))
    }

    fn fields(&self) -> Vec<Field> {
        self.0.fields().map(Field).collect()
    }

    fn field(&self, name: &str) -> PyResult<Field> {
        self.0.field(name).map(Field).py()
    }

    fn split_names(&self) -> PyResult<Vec<String>> {
        self.0.split_names().py()
    }

    fn split(&self, py: Python<'_>, name: &str) -> PyResult<Self> {
        py.detach(|| self.0.split(name)).map(Self).py()
    }

    fn select(&self, indices: PyReadonlyArray1<'_, i64>) -> PyResult<Self> {
        self.0.select(positions(&self.0, indices)?).map(Self).py()
    }

    fn select_range(&self, start: usize, stop: usize) -> PyResult<Self> {
        if (start, stop) == (0, self.0.len()) {
            Ok(Self(self.0.clone()))
        } else {
            self.0.select(start..stop).map(Self).py()
        }
    }

    /// The samples' numbers in the files: a start and a stop, or an array.
    fn selection<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        if let Some(range) = self.0.sample_range() {
            return (range.start, range.end).into_bound_py_any(py);
        }
        let numbers = (0..self.0.len()).map(|index| self.0.sample_number(index).map(|number| number as i64));
        Ok(PyArray1::from_vec(py, numbers.collect::<reelstore::Result<_>>().py()?).into_any())
    }

    fn keys<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        PyList::new(py, self.0.keys().collect::<reelstore::Result<Vec<_>>>().py()?)
    }

    fn index(&self, sample: &Object<'_>) -> PyResult<usize> {
        find(&self.0, sample)
    }

    fn sample<'py>(&self, sample: &Object<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (py, index) = (sample.py(), find(&self.0, sample)?);
        let dict = PyDict::new(py);
        for field in self.0.all_fields().py()? {
            dict.set_item(field.name(), value(py, &field, index)?)?;
        }
        Ok(dict)
    }

    fn batch<'py>(
        &self,
        indices: PyReadonlyArray1<'py, i64>,
        options: &Object<'py>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (py, indices, options) =
            (options.py(), positions(&self.0, indices)?, arguments::batch_options(options)?);
        arrays::batch_dict(py, py.detach(|| self.0.batch(&indices, &options)).py()?, None)
    }
}

/// `frames` is a start, a step and a count; `rows` and `columns` are a start and a count.
fn window(frames: [usize; 3], rows: [usize; 2], columns: [usize; 2]) -> Window {
    let rect = Rect { y: rows[0], x: columns[0], height: rows[1], width: columns[1] };
    Window { frames: Frames::stepped(frames[0], frames[1], frames[2]), rect }
}

fn copy<'py>(
    py: Python<'py>,
    field: &reelstore::Field,
    index: usize,
    window: &Window,
) -> PyResult<Object<'py>> {
    let array = arrays::filled(py, field.dtype(), &field.shape_of_window(index, window).py()?, |out| {
        let long = out.len() >= LONG_COPY;
        let mut read = || field.read_into(index, window, out);
        if long { py.detach(read) } else { read() }.py()
    })?;
    if field.dtype() == DType::BF16 { arrays::widen_bf16(array) } else { Ok(array) }
}

fn value<'py>(py: Python<'py>, field: &reelstore::Field, index: usize) -> PyResult<Object<'py>> {
    if field.role() != Role::Text && !field.shape().is_empty() {
        return field
            .window(index)
            .py()?
            .map(|window| copy(py, field, index, &window))
            .transpose()?
            .into_bound_py_any(py);
    }
    match field.get(index).py()? {
        Value::Bool(value) => value.into_bound_py_any(py),
        Value::Integer(value) => value.into_bound_py_any(py),
        Value::Float(value) => value.into_bound_py_any(py),
        Value::Text(value) => value.into_bound_py_any(py),
        Value::Absent | Value::Array(_) => Ok(py.None().into_bound(py)),
    }
}

#[pyclass(frozen, module = "reelstore._native")]
pub(crate) struct Field(reelstore::Field);

impl Field {
    fn viewable(&self) -> PyResult<DType> {
        match self.0.dtype() {
            DType::BF16 => {
                Err(PyTypeError::new_err("numpy cannot view bfloat16; index the field to get float32"))
            }
            dtype => Ok(dtype),
        }
    }
}

#[pymethods]
impl Field {
    /// Name, dtype, role, shape, and whether it is tiled.
    fn describe(&self) -> (&str, &str, &str, Vec<Option<usize>>, bool) {
        let field = &self.0;
        (
            field.name(),
            field.dtype().long_name(),
            field.role().name(),
            field.shape().to_vec(),
            field.layout() != Layout::Plain,
        )
    }

    fn names(&self) -> PyResult<&[String]> {
        self.0.names().py()
    }

    fn ignore(&self) -> PyResult<Option<i64>> {
        self.0.ignore().py()
    }

    fn mean_and_std(&self, py: Python<'_>) -> PyResult<(Vec<f64>, Vec<f64>)> {
        py.detach(|| self.0.mean_and_std()).py()
    }

    fn shape_of<'py>(&self, sample: &Object<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        let shape = self.0.shape_of(find(self.0.store(), sample)?).py()?;
        shape.map(|shape| PyTuple::new(sample.py(), shape.iter())).transpose()
    }

    fn get<'py>(&self, sample: &Object<'py>) -> PyResult<Object<'py>> {
        value(sample.py(), &self.0, find(self.0.store(), sample)?)
    }

    fn window<'py>(
        &self,
        sample: &Object<'py>,
        frames: [usize; 3],
        rows: [usize; 2],
        columns: [usize; 2],
    ) -> PyResult<Object<'py>> {
        copy(sample.py(), &self.0, find(self.0.store(), sample)?, &window(frames, rows, columns))
    }

    /// `field[sample, a:b, ...]` in one call, for slices without a step of the sample's first `axes` axes, which
    /// are the last of frames, rows and columns. `None` for any other index.
    fn block<'py>(&self, index: &Bound<'py, PyTuple>, axes: usize) -> PyResult<Option<Object<'py>>> {
        let sample = find(self.0.store(), &index.get_item(0)?)?;
        let Some(whole) = self.0.window(sample).py()?.filter(|_| index.len() <= 1 + axes) else {
            return Ok(None);
        };
        let mut spans = [whole.frames.len(), whole.rect.height, whole.rect.width].map(|len| [0, len]);
        for (item, span) in index.iter().skip(1).zip(&mut spans[3 - axes..]) {
            match item.cast::<PySlice>().ok().map(|slice| slice.indices(span[1] as isize)).transpose()? {
                Some(slice) if slice.step == 1 => *span = [slice.start as usize, slice.slicelength],
                _ => return Ok(None),
            }
        }
        let [[first, count], rows, columns] = spans;
        copy(index.py(), &self.0, sample, &window([first, 1, count], rows, columns)).map(Some)
    }

    fn view<'py>(this: &Bound<'py, Self>, sample: &Object<'py>) -> PyResult<Option<Object<'py>>> {
        let (field, dtype) = (&this.get().0, this.get().viewable()?);
        let found = field.view_bytes(find(field.store(), sample)?).py()?;
        // SAFETY: these are the sample's bytes in a map that the field keeps alive.
        found.map(|(bytes, shape)| unsafe { arrays::view(this, dtype, &shape, bytes) }).transpose()
    }

    fn memmap<'py>(this: &Bound<'py, Self>) -> PyResult<Object<'py>> {
        let (bytes, shape) = this.get().0.memmap().py()?;
        // SAFETY: these are the field's bytes in a map that it keeps alive.
        unsafe { arrays::view(this, this.get().viewable()?, &shape, bytes) }
    }

    /// Frame, row and column of each point, one after another.
    fn sample_points<'py>(
        &self,
        sample: &Object<'py>,
        count: usize,
        seed: u64,
        values: Option<Vec<i64>>,
    ) -> PyResult<Bound<'py, PyArray1<i64>>> {
        let (py, index) = (sample.py(), find(self.0.store(), sample)?);
        let points = py.detach(|| self.0.sample_points(index, count, seed, values.as_deref())).py()?;
        Ok(PyArray1::from_iter(
            py,
            points.iter().flat_map(|point| [point.frame, point.y, point.x]).map(|at| at as i64),
        ))
    }
}
