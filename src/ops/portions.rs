//! Reads a sample in portions along its first axis, so that the largest needs little memory.

use std::borrow::Cow;
use std::ops::Range;

use crate::array::{Frames, Rect, Shape, Window};
use crate::store::Stored;
use crate::{Array, FieldSpec, Layout, Piece, Result, Role};

/// The size that a portion aims for.
pub(super) const PORTION: usize = 4 << 20;

/// Some frames of a sequence, or some rows of anything else, in C order.
pub(super) struct Portion<'a> {
    /// The row at which a band of a still picture starts.
    first_row: usize,
    pub shape: Shape,
    pub bytes: Cow<'a, [u8]>,
}

impl<'a> Portion<'a> {
    /// The portion as a piece of a field of another store.
    pub fn encode(self, spec: &FieldSpec) -> Result<Piece<'a>> {
        match self.bytes {
            Cow::Borrowed(bytes) => spec.encode_bytes(&self.shape, bytes, self.first_row),
            Cow::Owned(bytes) => {
                spec.encode_band(Array::new(spec.dtype, &self.shape, bytes)?, self.first_row)
            }
        }
    }
}

fn is_still(stored: &Stored) -> bool {
    stored.entry.role.is_picture() && !stored.entry.role.is_sequence(stored.shape.len())
}

/// The bytes of one step along the first axis.
fn step_len(stored: &Stored) -> usize {
    stored.shape.iter().skip(1).product::<usize>() * stored.entry.dtype.size()
}

/// All of a sample, as one portion or more. Those of a still picture start at whole tiles; text is never cut.
pub(super) fn portions<'a>(stored: &Stored<'a>) -> impl Iterator<Item = Result<Portion<'a>>> {
    let length = stored.shape.first().copied().unwrap_or(1);
    let is_whole = stored.entry.role == Role::Text || stored.bytes.len() <= PORTION;
    let steps = if is_whole { length } else { PORTION / step_len(stored).max(1) };
    let steps = steps.max(1).next_multiple_of(if is_still(stored) { Layout::EDGE } else { 1 });
    (0..length.max(1)).step_by(steps).map(move |start| portion(stored, start..length.min(start + steps)))
}

/// A stretch of the first axis.
pub(super) fn portion<'a>(stored: &Stored<'a>, range: Range<usize>) -> Result<Portion<'a>> {
    let mut shape = stored.shape;
    shape.iter_mut().take(1).for_each(|first| *first = range.len());
    let bytes = if stored.is_tiled() {
        let whole = stored.grid().window();
        let window = match is_still(stored) {
            true => Window { rect: Rect { y: range.start, height: range.len(), ..whole.rect }, ..whole },
            false => Window { frames: Frames::stepped(range.start, 1, range.len()), ..whole },
        };
        stored.request(&window, false);
        stored.to_array(&window)?.into_bytes().into()
    } else {
        let bytes = range.start * step_len(stored)..range.end * step_len(stored);
        read_ahead(stored, &bytes);
        stored.read(bytes)?.into()
    };
    Ok(Portion { first_row: if is_still(stored) { range.start } else { 0 }, shape, bytes })
}

/// Asks for a later stretch of the field whenever `bytes` reach a new one, since samples are read in order.
fn read_ahead(stored: &Stored, bytes: &Range<usize>) {
    const LEAD: usize = 4 * PORTION;
    let [start, end] =
        [bytes.start, bytes.end].map(|offset| (stored.bytes.start + offset) / PORTION * PORTION + LEAD);
    let ahead = start..end.min(stored.entry.data.end);
    if !ahead.is_empty() {
        stored.file.request(&ahead);
    }
}
