//! numpy arrays over the library's memory, and batches as dicts of them.

use std::ffi::c_int;
use std::ptr::null_mut;

use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use reelstore::batch::{BatchArray, Buffer, Column};
use reelstore::{Batch, DType};

/// numpy has no bf16, so those elements are shown as their bits.
fn descriptor(py: Python<'_>, dtype: DType) -> Bound<'_, PyArrayDescr> {
    match dtype {
        DType::Bool => numpy::dtype::<bool>(py),
        DType::U8 => numpy::dtype::<u8>(py),
        DType::I8 => numpy::dtype::<i8>(py),
        DType::U16 | DType::BF16 => numpy::dtype::<u16>(py),
        DType::I16 => numpy::dtype::<i16>(py),
        DType::U32 => numpy::dtype::<u32>(py),
        DType::I32 => numpy::dtype::<i32>(py),
        DType::I64 => numpy::dtype::<i64>(py),
        DType::F16 => numpy::dtype::<half::f16>(py),
        DType::F32 => numpy::dtype::<f32>(py),
        DType::F64 => numpy::dtype::<f64>(py),
    }
}

/// A C-order array over `data`, which `owner` keeps alive; or, without them, one that has its own memory.
///
/// # Safety
/// `data` must hold the elements of `shape` for as long as `owner` lives, and be writable if `flags` say so.
unsafe fn new_array<'py>(
    py: Python<'py>,
    dtype: DType,
    shape: &[usize],
    borrowed: Option<(*const u8, c_int, Bound<'py, PyAny>)>,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let (data, flags) =
        borrowed.as_ref().map_or((null_mut(), 0), |(data, flags, _)| (data.cast_mut().cast(), *flags));
    // SAFETY: numpy only reads the dimensions, which have the size of its own; it takes over the references to the
    // descriptor and to the owner.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor(py, dtype).into_dtype_ptr(),
            shape.len() as c_int,
            shape.as_ptr().cast::<npy_intp>().cast_mut(),
            null_mut(),
            data,
            flags,
            null_mut(),
        );
        let array: Bound<'py, PyUntypedArray> =
            Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked();
        if let Some((_, _, owner)) = borrowed {
            PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), owner.into_ptr());
        }
        Ok(array)
    }
}

/// A read-only array over mapped bytes.
///
/// # Safety
/// `bytes` must be the elements of `shape`, and stay mapped for as long as `owner` lives.
pub(crate) unsafe fn view<'py>(
    owner: &Bound<'py, PyAny>,
    dtype: DType,
    shape: &[usize],
    bytes: &[u8],
) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: the caller's promise; the array is not marked writable.
    Ok(unsafe { new_array(owner.py(), dtype, shape, Some((bytes.as_ptr(), 0, owner.clone())))? }.into_any())
}

/// A new array, every byte of which `fill` must write.
pub(crate) fn filled<'py>(
    py: Python<'py>,
    dtype: DType,
    shape: &[usize],
    fill: impl FnOnce(&mut [u8]) -> PyResult<()>,
) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: numpy allocates exactly these bytes, and nothing else refers to the array yet.
    unsafe {
        let array = new_array(py, dtype, shape, None)?;
        fill(std::slice::from_raw_parts_mut(
            (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast(),
            array.len() * dtype.size(),
        ))?;
        Ok(array.into_any())
    }
}

/// bf16 bits as the float32 values that they stand for.
pub(crate) fn widen_bf16(bits: Bound<'_, PyAny>) -> PyResult<Bound<'_, PyAny>> {
    bits.call_method1("astype", ("uint32",))?.lshift(16)?.call_method1("view", ("float32",))
}

/// Returns a batch's buffer to its pool when the last array over it is gone.
#[pyclass(frozen, module = "reelstore._native")]
struct Lease(#[expect(dead_code, reason = "held only to be dropped")] Buffer);

/// A dict of the batch's columns. bf16 arrays become what `bf16` makes of their bits, by default float32.
pub(crate) fn batch_dict<'py>(
    py: Python<'py>,
    batch: Batch,
    bf16: Option<&Py<PyAny>>,
) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    for (name, column) in batch.into_columns() {
        let value = match column {
            Column::Text(texts) => PyList::new(py, texts.iter())?.into_any(),
            Column::Array(BatchArray { dtype, shape, mut buffer }) => {
                let data = buffer.as_mut_ptr().cast_const();
                let lease = Bound::new(py, Lease(buffer))?.into_any();
                // SAFETY: the lease owns the buffer, whose bytes stay in place and are used by nothing else.
                let array =
                    unsafe { new_array(py, dtype, &shape, Some((data, NPY_ARRAY_WRITEABLE, lease)))? }
                        .into_any();
                match (dtype, bf16) {
                    (DType::BF16, Some(convert)) => convert.bind(py).call1((array,))?,
                    (DType::BF16, None) => widen_bf16(array)?,
                    _ => array,
                }
            }
        };
        dict.set_item(&*name, value)?;
    }
    Ok(dict)
}
