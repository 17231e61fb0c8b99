//! The writer, fed a whole sample at a time.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods, npyffi};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PySlice, PyString};
use reelstore::format::{KEY, SPLIT};
use reelstore::{DType, FieldSpec, Layout, Role, WriterOptions};

use crate::errors::Raise;

type Object<'py> = Bound<'py, PyAny>;

/// The bytes of a large array that are made contiguous, encoded and written at a time.
const BAND: usize = 16 << 20;
/// Appending this many bytes lets other Python threads run meanwhile.
const LONG_WRITE: usize = 64 << 10;

/// What a new field is to be: its dtype, role, whether it is tiled (`None` for by size), names and ignore value.
#[derive(FromPyObject)]
struct Declaration(String, String, Option<bool>, Vec<String>, Option<i64>);

/// A field's name, its value as text or an array, and its declaration if it is new.
type Entry<'py> = (String, Object<'py>, Option<Declaration>);

impl Declaration {
    fn spec(self, name: &str, value: &Object<'_>) -> PyResult<FieldSpec> {
        let Self(dtype, role, tiled, names, ignore) = self;
        let (dtype, role): (DType, Role) = (dtype.parse().py()?, role.parse().py()?);
        let shape = match value.cast::<PyUntypedArray>() {
            Ok(array) => array.shape(),
            Err(_) if role == Role::Category => &[],
            Err(_) => &[0],
        };
        let mut spec = FieldSpec { names, ignore, ..FieldSpec::new(name, dtype, role, shape.len()) };
        spec.check().py()?;
        if role.is_picture() {
            let sides = &shape[usize::from(role.is_sequence(shape.len()))..];
            spec.layout = match tiled {
                None => Layout::auto(sides[0], sides[1]),
                Some(true) => Layout::TILED,
                Some(false) => Layout::Plain,
            };
        }
        Ok(spec)
    }
}

/// Remembers 128-bit digests of the keys, so that memory does not grow with their length.
#[derive(Default)]
struct Keys {
    hashers: [RandomState; 2],
    seen: HashSet<[u64; 2]>,
}

impl Keys {
    /// The digest of a sample's split and key, which must be new.
    fn check(&self, entries: &[Entry<'_>]) -> PyResult<Option<[u64; 2]>> {
        let text = |wanted| entries.iter().find(|entry| entry.0 == wanted).map(|entry| entry.1.to_string());
        let (Some(key), split) = (text(KEY), text(SPLIT)) else { return Ok(None) };
        let digest = self.hashers.each_ref().map(|hasher| hasher.hash_one((&split, &key)));
        if self.seen.contains(&digest) {
            let place = split.map_or(String::new(), |split| format!(" of split {split:?}"));
            return Err(PyValueError::new_err(format!("an earlier sample{place} has the key {key:?}")));
        }
        Ok(Some(digest))
    }
}

#[pyclass(module = "reelstore._native")]
pub(crate) struct Writer {
    open: Option<reelstore::Writer>,
    keys: Keys,
}

fn closed() -> PyErr {
    PyValueError::new_err("the writer is closed")
}

fn json_object(text: &str) -> PyResult<serde_json::Map<String, serde_json::Value>> {
    serde_json::from_str(text)
        .map_err(|error| PyValueError::new_err(format!("the attributes cannot be stored: {error}")))
}

#[pymethods]
impl Writer {
    #[new]
    fn new(path: PathBuf, overwrite: bool, attrs_json: &str, resume: Option<String>) -> PyResult<Self> {
        let options =
            WriterOptions { overwrite, resume, attrs: json_object(attrs_json)?, ..Default::default() };
        Ok(Self { open: Some(reelstore::Writer::create(path, options).py()?), keys: Keys::default() })
    }

    fn __len__(&self) -> PyResult<usize> {
        Ok(self.open.as_ref().ok_or_else(closed)?.len())
    }

    /// Name, dtype, role and number of dimensions of each field.
    fn fields(&self) -> PyResult<Vec<(&str, &str, &str, usize)>> {
        let fields = self.open.as_ref().ok_or_else(closed)?.fields();
        Ok(fields.map(|spec| (&*spec.name, spec.dtype.long_name(), spec.role.name(), spec.ndim)).collect())
    }

    fn note(&self) -> PyResult<&[u8]> {
        Ok(self.open.as_ref().ok_or_else(closed)?.note())
    }

    /// Adds a sample; or fails, and neither the sample nor the fields that it brought are kept.
    fn add(&mut self, entries: Vec<Entry<'_>>) -> PyResult<()> {
        let writer = self.open.as_mut().ok_or_else(closed)?;
        let (key, fields) = (self.keys.check(&entries)?, writer.fields().len());
        if let Err(error) = append_sample(writer, entries).and_then(|()| writer.end_sample().py()) {
            // This fails only after a failed write, which `error` describes better.
            let _ = writer.roll_back_to_fields(fields);
            return Err(error);
        }
        self.keys.seen.extend(key);
        Ok(())
    }

    fn commit(&mut self, py: Python<'_>, note: &[u8]) -> PyResult<()> {
        let writer = self.open.as_mut().ok_or_else(closed)?;
        py.detach(|| writer.commit(note)).py()
    }

    fn finish(&mut self, py: Python<'_>, options_json: &str) -> PyResult<()> {
        let mut writer = self.open.take().ok_or_else(closed)?;
        self.keys = Keys::default();
        writer.options_mut().options = json_object(options_json)?;
        py.detach(|| writer.finish()).py()
    }

    /// Closes it without a store. What was committed stays for a later writer if `keep` is set.
    fn close(&mut self, keep: bool) {
        if let Some(writer) = self.open.take().filter(|_| !keep) {
            writer.abandon();
        }
    }
}

fn append_sample(writer: &mut reelstore::Writer, entries: Vec<Entry<'_>>) -> PyResult<()> {
    let mut values = Vec::new();
    for (name, value, declaration) in entries {
        let field = match declaration {
            Some(declaration) => writer.add_field(declaration.spec(&name, &value)?).py()?,
            None => writer.position(&name).ok_or_else(|| PyValueError::new_err("undeclared field"))?,
        };
        values.push((field, value));
    }
    // The first array to be appended is the one that is written only once.
    let len = |value: &Object<'_>| value.cast::<PyUntypedArray>().map_or(0, byte_len);
    values.sort_by_cached_key(|(_, value)| std::cmp::Reverse(len(value)));
    values.iter().try_for_each(|(field, value)| match value.cast::<PyString>() {
        Ok(text) => writer.append_text(*field, text.to_str()?).py(),
        Err(_) => append_array(writer, *field, value.cast()?),
    })
}

fn byte_len(array: &Bound<'_, PyUntypedArray>) -> usize {
    array.len() * array.dtype().itemsize()
}

fn append_array(
    writer: &mut reelstore::Writer,
    field: usize,
    array: &Bound<'_, PyUntypedArray>,
) -> PyResult<()> {
    let spec = writer.fields().nth(field).expect("the field is declared");
    // Encoding needs no names, of which there may be many.
    let spec =
        FieldSpec { layout: spec.layout, ..FieldSpec::new(&spec.name, spec.dtype, spec.role, spec.ndim) };
    if byte_len(array) <= BAND || array.ndim() != spec.ndim {
        return append_band(writer, field, &spec, array, 0);
    }
    let (py, rows) = (array.py(), array.shape()[0]);
    let still = spec.role.is_picture() && !spec.role.is_sequence(spec.ndim);
    let step =
        (BAND / (byte_len(array) / rows)).max(1).next_multiple_of(if still { Layout::EDGE } else { 1 });
    (0..rows).step_by(step).try_for_each(|start| {
        py.check_signals()?;
        let band = array.get_item(PySlice::new(py, start as isize, (start + step) as isize, 1))?;
        append_band(writer, field, &spec, band.cast()?, if still { start } else { 0 })
    })
}

fn append_band(
    writer: &mut reelstore::Writer,
    field: usize,
    spec: &FieldSpec,
    band: &Bound<'_, PyUntypedArray>,
    first_row: usize,
) -> PyResult<()> {
    let (py, shape) = (band.py(), band.shape().to_vec());
    let packed = packed(band, spec.dtype)?;
    // SAFETY: these are the elements of a contiguous array, which `packed` keeps alive.
    let bytes: &[u8] = unsafe {
        let data = (*npyffi::_PyArray_GET_ITEM_DATA(packed.as_array_ptr())).data;
        if packed.is_empty() { &[] } else { std::slice::from_raw_parts(data.cast(), byte_len(&packed)) }
    };
    let mut append = || writer.append(field, &spec.encode_bytes(&shape, bytes, first_row)?);
    if bytes.len() >= LONG_WRITE { py.detach(append) } else { append() }.py()
}

/// The array in C order and little-endian, copied only if it is not.
fn packed<'py>(array: &Bound<'py, PyUntypedArray>, dtype: DType) -> PyResult<Bound<'py, PyUntypedArray>> {
    let mut array = array.clone();
    if dtype == DType::Bool && array.ndim() > 0 {
        // numpy takes any byte but 0 for true, and Pillow writes 255.
        array = array.call_method1("view", ("uint8",))?.call_method1("__ne__", (0,))?.cast_into()?;
    }
    if array.is_c_contiguous() && array.dtype().is_native_byteorder() != Some(false) {
        return Ok(array);
    }
    let little_endian = array.dtype().call_method1("newbyteorder", ("<",))?;
    Ok(array.call_method1("astype", (little_endian, "C"))?.cast_into()?)
}
