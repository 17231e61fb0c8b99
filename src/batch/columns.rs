//! The small columns of a batch: numbers, text, and the reports of what was drawn.

use std::sync::Arc;

use super::{BatchArray, Column, Cut, Draw, REPORT_NAMES, Texts};
use crate::array::DType;
use crate::error::require;
use crate::format::Role;
use crate::pool::Pool;
use crate::{Field, Result, Store, kernels};

/// A field of one number a sample.
pub(super) struct NumberField {
    pub name: Arc<str>,
    pub field: Field,
    /// The type in which gaps can be told from values, and the type delivered.
    gathered: DType,
    dtype: DType,
}

impl NumberField {
    pub fn new(field: Field, complete: bool, dtype: Option<DType>) -> Result<Self> {
        let gathered = match field.dtype() {
            _ if field.role() == Role::Category => DType::I64,
            _ if !complete => DType::F64,
            stored if stored.is_float() || stored == DType::Bool => stored,
            _ => DType::I64,
        };
        let dtype = dtype.unwrap_or(gathered);
        if dtype != gathered {
            check_cast(&field, if complete { field.dtype() } else { gathered }, dtype)?;
        }
        Ok(Self { name: field.name().into(), field, gathered, dtype })
    }

    pub fn gather(&self, draws: &[Draw], pool: &Pool) -> Result<Column> {
        let (stored, shape) = (self.field.dtype(), vec![draws.len()]);
        let mut buffer = pool.take(draws.len() * stored.size())?;
        let (mut gaps, strided) = (Vec::new(), self.field.strided());
        for (item, (draw, out)) in draws.iter().zip(buffer.chunks_exact_mut(stored.size())).enumerate() {
            let bytes = match strided.and_then(|strided| strided.get(draw.index)) {
                None => self.field.locate(draw.index)?.map(|sample| sample.all()).transpose()?,
                quick => quick,
            };
            match bytes {
                // A length that is known makes the copy one instruction.
                Some(bytes) if stored.size() == 8 => out[..8].copy_from_slice(&bytes[..8]),
                Some(bytes) => out.copy_from_slice(bytes),
                None => gaps.push(item),
            }
        }
        let mut array = BatchArray { dtype: stored, shape, buffer }.cast(self.gathered, pool)?;
        let gap = if self.gathered == DType::I64 { (-1i64).to_le_bytes() } else { f64::NAN.to_le_bytes() };
        gaps.into_iter().for_each(|item| array.buffer[8 * item..][..8].copy_from_slice(&gap));
        Ok(Column::Array(array.cast(self.dtype, pool)?))
    }
}

impl BatchArray {
    fn cast(self, dtype: DType, pool: &Pool) -> Result<Self> {
        if dtype == self.dtype {
            return Ok(self);
        }
        let mut buffer = pool.take(self.buffer.len() / self.dtype.size() * dtype.size())?;
        kernels::cast(self.dtype, &self.buffer, dtype, &mut buffer, None);
        Ok(Self { dtype, buffer, ..self })
    }
}

/// Fails if converting a field that is not an image might change a whole number, or cut off a fraction.
pub(super) fn check_cast(field: &Field, from: DType, to: DType) -> Result<()> {
    let safe = match field.values()? {
        _ if from == to || to == DType::Bool => true,
        Some(values) => values.iter().all(|&(value, _)| to.holds(value)),
        None if to.is_float() => true,
        None if from.is_float() => false,
        None if field.role() == Role::Category => to.holds(-1) && to.holds(field.names()?.len() as i64),
        None => to.holds(from.white() as i64) && (to.holds(-1) || !from.holds(-1)),
    };
    require!(
        safe,
        "field {:?} is {}, and {} cannot hold all its values",
        field.name(),
        from.long_name(),
        to.long_name()
    );
    Ok(())
}

/// A text field, or the samples' numbers as the keys of a store that has none.
pub(super) fn texts(store: &Store, field: Option<&Field>, draws: &[Draw]) -> Result<Column> {
    let mut texts = Texts::default();
    for draw in draws {
        match field {
            Some(field) => texts.push(field.text(draw.index)?.unwrap_or("")),
            None => texts.push(&store.key(draw.index)?),
        }
    }
    Ok(Column::Text(texts))
}

/// An int64 array.
pub(super) fn integers(
    shape: Vec<usize>,
    values: impl Iterator<Item = usize>,
    pool: &Pool,
) -> Result<Column> {
    let mut buffer = pool.take(shape.iter().product::<usize>() * 8)?;
    buffer.chunks_exact_mut(8).zip(values).for_each(|(out, value)| out.copy_from_slice(&value.to_le_bytes()));
    Ok(Column::Array(BatchArray { dtype: DType::I64, shape, buffer }))
}

/// The names of the reports.
pub(super) struct Reports([Arc<str>; 4]);

impl Reports {
    pub fn new() -> Self {
        Self(REPORT_NAMES.map(Arc::from))
    }

    /// Adds `_index`, and a column for each part of the cuts that is in use.
    pub fn add(&self, draws: &[Draw], pool: &Pool, columns: &mut Vec<(Arc<str>, Column)>) -> Result<()> {
        let ([index, frames, boxes, flips], items) = (&self.0, draws.len());
        columns.push((index.clone(), integers(vec![items], draws.iter().map(|draw| draw.index), pool)?));
        let cuts = || draws.iter().filter_map(|draw| draw.cut.as_deref());
        let Some(first): Option<&Cut> = cuts().next() else { return Ok(()) };
        if let Some(clip) = first.frames {
            let numbers = cuts().filter_map(|cut| cut.frames).flat_map(|frames| frames.iter());
            columns.push((frames.clone(), integers(vec![items, clip.len()], numbers, pool)?));
        }
        if first.geometry.is_some() {
            let sides = cuts()
                .filter_map(|cut| cut.geometry)
                .flat_map(|(_, rect)| [rect.y, rect.x, rect.height, rect.width]);
            columns.push((boxes.clone(), integers(vec![items, 4], sides, pool)?));
        }
        if first.flip.is_some() {
            let mut buffer = pool.take(2 * items)?;
            buffer
                .iter_mut()
                .zip(cuts().filter_map(|cut| cut.flip).flatten())
                .for_each(|(out, flip)| *out = flip.into());
            columns.push((
                flips.clone(),
                Column::Array(BatchArray { dtype: DType::Bool, shape: vec![items, 2], buffer }),
            ));
        }
        Ok(())
    }
}
