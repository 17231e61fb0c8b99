//! Draws a contact sheet of some samples, to check a store by eye.

mod card;
mod picture;
mod thumbnail;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::Path;

use card::{Card, IGNORED};
use picture::{INK, LINE, Picture, colour_of};

use crate::array::Frames;
use crate::error::require;
use crate::{Error, Field, Result, Store, threads};

/// The width that cards are laid out to.
const SHEET_WIDTH: usize = 1400;
const GAP: usize = 10;
const MAX_PIXELS: usize = 100_000_000;
const MAX_LEGEND: usize = 120;
/// The PNG text by which a sheet is known, and may be replaced.
const MARK: [&str; 2] = ["Software", "reelstore preview"];

/// How samples are drawn.
pub(crate) struct Style {
    /// The longer side of each picture.
    pub size: usize,
    /// The most frames in a strip.
    pub frames: usize,
}

/// `count` samples spread evenly over a store; by default, about a screenful.
pub(crate) fn spread(store: &Store, count: Option<usize>) -> Result<Store> {
    let screenful = if store.fields().any(|field| field.is_sequence()) { 8 } else { 32 };
    store.select(Frames::spread(store.len(), count.unwrap_or(screenful).min(store.len())).iter())
}

/// Draws every sample of `store` into a PNG file. Only with `force` does it replace what is not a sheet.
pub(crate) fn write_sheet(store: &Store, style: &Style, path: &Path, force: bool) -> Result<()> {
    if !force && path.exists() && !is_sheet(path) {
        return Err(Error::Invalid(format!(
            "{} exists and is not a preview; pass --force to replace it",
            path.display()
        )));
    }
    let fields: Vec<_> = store.fields().collect();
    let pictures = fields.iter().filter(|field| field.role().is_picture());
    let per_sample: usize = pictures.map(|field| if field.is_sequence() { style.frames } else { 1 }).sum();
    require!(per_sample > 0, "there is nothing to draw: no field has the role image or mask");
    require!(!store.is_empty(), "there is nothing to draw: the store has no samples");
    require!(
        store.len().saturating_mul(per_sample * style.size * style.size) <= MAX_PIXELS,
        "the sheet would have more than {MAX_PIXELS} pixels; lower --samples, --frames or --size"
    );

    let cards = threads::map(store.len(), threads::available(), |index| Card::draw(&fields, index, style))?;
    let values: BTreeSet<_> = cards.iter().flat_map(|card| card.values.iter().copied()).collect();
    let width = cards.iter().map(|card| card.picture.width).fold(style.size, usize::max);
    let cards: Vec<_> =
        cards.into_iter().map(|card| card.picture.framed((card.picture.height, width), 0)).collect();
    let limit = SHEET_WIDTH.max((cards.len() * width * cards[0].height).isqrt());
    let grid = Picture::flowed(&cards, GAP, limit);
    let legend = legend(&fields, &values, grid.width.max(SHEET_WIDTH / 2))?;
    let sheet = Picture::stacked(&[grid, legend], if values.is_empty() { 0 } else { GAP });
    let sheet = sheet.framed((sheet.height + 2 * GAP, sheet.width + 2 * GAP), GAP);
    encode(&sheet).and_then(|bytes| fs::write(path, bytes)).map_err(Error::io(path))
}

/// The colour and name of each mask value on the sheet.
fn legend(fields: &[Field], values: &BTreeSet<(usize, i64)>, width: usize) -> Result<Picture> {
    let mut entries = Vec::new();
    for &(field, value) in values.iter().take(MAX_LEGEND) {
        let field = &fields[field];
        let (colour, name) = match field.ignore()? == Some(value) {
            true => (IGNORED, "ignored (striped)"),
            false => (colour_of(value), field.names()?.get(value as usize).map_or("", String::as_str)),
        };
        let text = Picture::text(format!("{} {value} {name}", field.name()).trim_end(), INK, width / 2);
        entries.push(Picture::beside(&[Picture::filled((LINE, LINE), colour), text], 4));
    }
    Ok(Picture::flowed(&entries, GAP, width))
}

fn encode(sheet: &Picture) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, sheet.width as u32, sheet.height as u32);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fast);
    encoder.add_text_chunk(MARK[0].into(), MARK[1].into())?;
    let mut writer = encoder.write_header()?;
    writer.write_image_data(sheet.pixels.as_flattened())?;
    writer.finish()?;
    Ok(bytes)
}

fn is_sheet(path: &Path) -> bool {
    let file = path.is_file().then(|| File::open(path).ok()).flatten();
    let reader = file.and_then(|file| png::Decoder::new(BufReader::new(file)).read_info().ok());
    reader.is_some_and(|reader| {
        reader.info().uncompressed_latin1_text.iter().any(|text| [&text.keyword, &text.text] == MARK)
    })
}
