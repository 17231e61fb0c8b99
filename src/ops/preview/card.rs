//! Draws one sample: its images with their masks laid over them, sequences as strips, and a caption.

use std::collections::BTreeSet;

use super::Style;
use super::picture::{Colour, FAINT_INK, INK, Picture, colour_of, mixed};
use super::thumbnail::{Thumbnail, fitted};
use crate::array::{Frames, Size};
use crate::format::KEY;
use crate::store::Stored;
use crate::{DType, Field, Result, Role, Value};

const GAP: usize = 2;
/// The colour of the stripes over pixels that are not labelled.
pub(super) const IGNORED: Colour = [225, 225, 225];
/// A mask with more values than this holds measurements, such as depths, rather than classes.
const MAX_CLASSES: usize = 256;
/// The largest mask that is searched for its labelled frames.
const MAX_SEARCHED: usize = 256 << 20;

/// A sample's picture, and the mask values in it, each with the number of its field.
pub(super) struct Card {
    pub picture: Picture,
    pub values: BTreeSet<(usize, i64)>,
}

/// One picture field of the sample.
struct Layer<'a> {
    number: usize,
    stored: Stored<'a>,
    ignore: Option<i64>,
    has_classes: bool,
}

impl Card {
    pub fn draw(fields: &[Field], index: usize, style: &Style) -> Result<Self> {
        let mut layers = Vec::new();
        for (number, field) in fields.iter().enumerate().filter(|(_, field)| field.role().is_picture()) {
            let Some(stored) = field.locate(index)?.filter(|stored| !stored.grid().is_empty()) else {
                continue;
            };
            let has_classes = field.values()?.is_some_and(|values| values.len() <= MAX_CLASSES);
            layers.push(Layer { number, stored, ignore: field.ignore()?, has_classes });
        }
        let (masks, plain): (Vec<_>, Vec<_>) = layers.iter().partition(|layer| layer.has_classes);
        let mut views: Vec<_> = plain.iter().map(|&layer| (Some(layer), None)).collect();
        for mask in masks {
            let lies_under = |layer: &Layer| {
                let (under, over) = (layer.stored.grid(), mask.stored.grid());
                layer.stored.entry.role == Role::Image
                    && under.rect() == over.rect()
                    && [1, under.frames].contains(&over.frames)
            };
            match views.iter().position(|view| view.0.is_some_and(lies_under)) {
                Some(view) if views[view].1.is_none() => views[view].1 = Some(mask),
                view => views.push((view.and_then(|view| views[view].0), Some(mask))),
            }
        }

        let mut values = BTreeSet::new();
        let strips = views.iter().map(|&(base, mask)| strip(base, mask, style, &mut values));
        let strips = strips.collect::<Result<Vec<_>>>()?;
        let pictures = Picture::flowed(&strips, GAP, (style.frames.max(2)) * (style.size + GAP));
        let width = pictures.width.max(style.size);
        let key = Picture::text(&fields[0].store().key(index)?, INK, width);
        let details = Picture::text(&details(fields, index, width)?, FAINT_INK, width);
        Ok(Self { picture: Picture::stacked(&[pictures, key, details], 0), values })
    }
}

/// Frames of an image, of a mask, or of both.
fn strip(
    base: Option<&Layer>,
    mask: Option<&Layer>,
    style: &Style,
    seen: &mut BTreeSet<(usize, i64)>,
) -> Result<Picture> {
    let lead = &base.or(mask).expect("a view has a layer").stored;
    let size = fitted(lead, style.size);
    let frames = chosen_frames(lead.grid().frames, mask, style.frames)?;
    let mut pictures = match base {
        Some(base) => shades(base, &frames, size)?,
        None => frames.iter().map(|_| Picture::filled(size, [0; 3])).collect(),
    };
    for (picture, &frame) in pictures.iter_mut().zip(&frames) {
        if let Some(mask) = mask {
            let values = Thumbnail::of(&mask.stored, frame.min(mask.stored.grid().frames - 1), size)?.values;
            let values: Vec<_> = values.into_iter().map(|value| value as i64).collect();
            overlay(picture, &values, mask.ignore, base.is_none());
            seen.extend(values.into_iter().filter(|&value| value != 0).map(|value| (mask.number, value)));
        }
        if lead.entry.role.is_sequence(lead.shape.len()) {
            picture.paste(&Picture::text(&frame.to_string(), INK, usize::MAX), 0, 0);
        }
    }
    Ok(Picture::beside(&pictures, GAP))
}

/// Evenly spaced frames. Where only some are labelled, those come first.
fn chosen_frames(length: usize, mask: Option<&Layer>, count: usize) -> Result<Vec<usize>> {
    let spread = |length: usize, count: usize| Frames::spread(length, count.min(length)).iter();
    let mut labelled = Vec::new();
    if let Some(Layer { stored, ignore: Some(ignore), .. }) = mask.filter(|_| length > count) {
        let (grid, dtype, mut scratch) = (stored.grid(), stored.entry.dtype, Vec::new());
        for frame in (0..grid.frames).take_while(|_| stored.bytes.len() <= MAX_SEARCHED && grid.frames > 1) {
            let plane = stored.plane(frame, grid.rect(), &mut scratch)?;
            let mut pixels = (0..plane.height).flat_map(|y| plane.row(y).chunks_exact(dtype.size()));
            labelled.extend(pixels.any(|pixel| dtype.read_i64(pixel) != *ignore).then_some(frame));
        }
    }
    let mut chosen: BTreeSet<_> = spread(labelled.len(), count).map(|number| labelled[number]).collect();
    for frame in spread(length, count - chosen.len()).chain(spread(length, count)) {
        if chosen.len() < count {
            chosen.insert(frame);
        }
    }
    Ok(chosen.into_iter().collect())
}

/// Frames in grey or colour. u8 images, and floats from 0 to 1, are shown as they are; others are stretched.
fn shades(layer: &Layer, frames: &[usize], size: Size) -> Result<Vec<Picture>> {
    let thumbnails = frames.iter().map(|&frame| Thumbnail::of(&layer.stored, frame, size));
    let thumbnails = thumbnails.collect::<Result<Vec<_>>>()?;
    let counts = |value: &f64| value.is_finite() && layer.ignore.is_none_or(|ignore| *value != ignore as f64);
    let values = || thumbnails.iter().flat_map(|thumbnail| &thumbnail.values).copied().filter(counts);
    let (low, high) = (values().fold(f64::INFINITY, f64::min), values().fold(f64::NEG_INFINITY, f64::max));
    let entry = layer.stored.entry;
    let is_unit = entry.role == Role::Image
        && (entry.dtype == DType::U8 || entry.dtype.is_float() && low >= 0.0 && high <= 1.0);
    let (low, high) = if is_unit || low >= high { (0.0, 1.0) } else { (low, high) };
    let shade = |value: f64| ((value - low) / (high - low) * 255.0).round() as u8;
    let picture = |Thumbnail { size, channels, values }: &Thumbnail| {
        let pixels =
            values.chunks(*channels).map(|pixel| [0, 1, 2].map(|channel| shade(pixel[channel % channels])));
        Picture { height: size.0, width: size.1, pixels: pixels.collect() }
    };
    Ok(thumbnails.iter().map(picture).collect())
}

/// Tints each region and draws its rim. Pixels that are not labelled are striped.
fn overlay(picture: &mut Picture, values: &[i64], ignore: Option<i64>, is_solid: bool) {
    let width = picture.width;
    for (at, (pixel, &value)) in picture.pixels.iter_mut().zip(values).enumerate() {
        let (y, x) = (at / width, at % width);
        let neighbours = [
            (x > 0).then(|| at - 1),
            (x + 1 < width).then_some(at + 1),
            at.checked_sub(width),
            Some(at + width),
        ];
        let is_rim = neighbours
            .into_iter()
            .flatten()
            .any(|other| values.get(other).is_some_and(|&other| other != value));
        *pixel = match value {
            _ if Some(value) == ignore && (x + y) % 8 == 0 => mixed(*pixel, IGNORED),
            _ if Some(value) == ignore || value == 0 => *pixel,
            _ if is_rim || is_solid => colour_of(value),
            _ => mixed(*pixel, colour_of(value)),
        };
    }
}

/// The sample's categories, then its other columns as far as they fit.
fn details(fields: &[Field], index: usize, width: usize) -> Result<String> {
    let (mut categories, mut others) = (Vec::new(), Vec::new());
    let key = fields[0].store().key(index)?;
    for field in fields
        .iter()
        .filter(|field| field.name() != KEY && (field.role() == Role::Text || field.shape().is_empty()))
    {
        let name = field.name();
        match field.get(index)? {
            _ if field.role() == Role::Category => {
                categories.extend(field.category(index)?.map(str::to_owned))
            }
            Value::Integer(value) => others.push(format!("{name}={value}")),
            Value::Bool(value) => others.push(format!("{name}={value}")),
            Value::Float(value) => others.push(format!("{name}={}", value as f32)),
            // Captures and file names only repeat the key.
            Value::Text(text) if !key.contains(text) && !text.contains(&*key) => {
                others.push(format!("{text:.60}"))
            }
            _ => {}
        }
    }
    let mut line = categories.join(" ");
    for other in others {
        if line.is_empty() {
            line = other;
        } else if (line.chars().count() + 1 + other.chars().count()) * super::picture::LETTER <= width {
            line = format!("{line} {other}");
        }
    }
    Ok(line)
}
