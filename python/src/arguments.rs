//! Dicts of plain Python values as the library's options. The library checks what they say.

use pyo3::conversion::FromPyObjectOwned;
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use reelstore::batch::PerField;
use reelstore::{BatchOptions, Clip, Crop, Foreground, LoaderOptions, Normalize, Resize, Weights};

use crate::errors::Raise;

type Object<'py> = Bound<'py, PyAny>;

/// The entry `name` of a dict, with errors that name it.
fn get<'py, T: FromPyObjectOwned<'py>>(dict: &Object<'py>, name: &str) -> PyResult<T> {
    let (py, value) = (dict.py(), dict.get_item(name)?);
    value.extract::<T>().map_err(Into::into).map_err(|error: PyErr| {
        match error.is_instance_of::<PyOverflowError>(py) {
            true => PyValueError::new_err(format!("{name}={value:?} is negative or too large")),
            false => PyTypeError::new_err(format!("{name}={value:?} is not valid: {}", error.value(py))),
        }
    })
}

fn optional<'py, T>(
    dict: &Object<'py>,
    name: &str,
    convert: impl FnOnce(Object<'py>) -> PyResult<T>,
) -> PyResult<Option<T>> {
    get::<Option<Object<'py>>>(dict, name)?.map(convert).transpose()
}

fn parsed<T: std::str::FromStr<Err = reelstore::Error>>(text: Object<'_>) -> PyResult<T> {
    text.extract::<String>()?.parse().py()
}

fn per_field<'py, T>(
    dict: &Object<'py>,
    name: &str,
    convert: impl Fn(Object<'py>) -> PyResult<T>,
) -> PyResult<PerField<T>> {
    let setting = optional(dict, name, |value| match value.cast::<PyDict>() {
        Ok(named) => named
            .iter()
            .map(|(name, value)| Ok((name.extract()?, convert(value)?)))
            .collect::<PyResult<_>>()
            .map(PerField::Named),
        Err(_) => convert(value).map(PerField::Images),
    });
    Ok(setting?.unwrap_or_default())
}

pub(crate) fn batch_options(dict: &Object<'_>) -> PyResult<BatchOptions> {
    Ok(BatchOptions {
        fields: get(dict, "fields")?,
        dtype: per_field(dict, "dtype", parsed)?,
        normalize: per_field(dict, "normalize", |pair| {
            pair.extract().map(|(mean, std)| Normalize { mean, std })
        })?,
        axes: optional(dict, "axes", parsed)?,
        ignore: get(dict, "ignore")?,
    })
}

fn clip(dict: Object<'_>) -> PyResult<Clip> {
    Ok(Clip {
        frames: get(&dict, "frames")?,
        step: get(&dict, "step")?,
        mode: optional(&dict, "mode", parsed)?,
        hop: get(&dict, "hop")?,
    })
}

/// One number for both sides, or a height and a width.
fn size(dict: &Object<'_>, name: &str) -> PyResult<Option<(usize, usize)>> {
    optional(dict, name, |value| match value.len() {
        Ok(_) => get::<[usize; 2]>(dict, name).map(Into::into),
        Err(_) => get(dict, name).map(|side| (side, side)),
    })
}

fn resize(dict: Object<'_>) -> PyResult<Resize> {
    match dict.get_item("size")?.len() {
        Ok(_) => get::<[usize; 2]>(&dict, "size").map(|size| Resize::Exact(size.into())),
        Err(_) => get(&dict, "size").map(Resize::ShortSide),
    }
}

fn crop(dict: Object<'_>) -> PyResult<Crop> {
    let (kind, given) = (get::<String>(&dict, "kind")?, size(&dict, "size")?);
    let required = || given.ok_or_else(|| PyTypeError::new_err(format!("{kind} needs a size")));
    let range = |name| get::<[f64; 2]>(&dict, name).map(Into::into);
    Ok(match &*kind {
        "RandomCrop" => Crop::Random(required()?),
        "CenterCrop" => Crop::Center(required()?),
        "RandomResizedCrop" => {
            Crop::RandomResized { size: required()?, scale: range("scale")?, ratio: range("ratio")? }
        }
        "GridCrop" => Crop::Grid { size: required()?, hop: size(&dict, "hop")? },
        _ => Crop::Foreground(Foreground {
            size: given,
            mask: get(&dict, "mask")?,
            probability: get(&dict, "p")?,
            values: get(&dict, "values")?,
            balance: get(&dict, "balance")?,
        }),
    })
}

fn weights(value: Object<'_>) -> PyResult<Weights> {
    if value.is_instance_of::<PyString>() {
        return value.extract().map(Weights::Balance);
    }
    Ok(Weights::PerSample(value.extract::<numpy::PyReadonlyArray1<'_, f64>>()?.as_array().to_vec()))
}

pub(crate) fn loader_options(dict: &Object<'_>) -> PyResult<LoaderOptions> {
    Ok(LoaderOptions {
        batch_size: get(dict, "batch_size")?,
        shuffle: get(dict, "shuffle")?,
        seed: get(dict, "seed")?,
        drop_last: get(dict, "drop_last")?,
        repeat: get(dict, "repeat")?,
        weights: optional(dict, "weights", weights)?,
        bucket: get(dict, "bucket")?,
        clip: optional(dict, "clip", clip)?,
        resize: optional(dict, "resize", resize)?,
        crop: optional(dict, "crop", crop)?,
        hflip: get(dict, "hflip")?,
        vflip: get(dict, "vflip")?,
        batch: batch_options(dict)?,
        threads: get(dict, "threads")?,
        cache_bytes: get(dict, "cache_bytes")?,
        rank: get(dict, "rank")?,
        world_size: get(dict, "world_size")?,
    })
}
