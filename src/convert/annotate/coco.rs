//! Reads COCO instance annotations: polygons, and run-length masks in both spellings.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::shape::{Class, Document, Format, Outline, Record, Shape, checked};

#[derive(Deserialize)]
struct File<'a> {
    images: Vec<Image>,
    /// Test sets have none.
    #[serde(default, borrow)]
    annotations: Vec<Annotation<'a>>,
    #[serde(default)]
    categories: Vec<Category>,
}

#[derive(Deserialize)]
struct Image {
    /// A number or a string.
    id: Value,
    file_name: Option<String>,
    /// LVIS has this instead of a file name.
    coco_url: Option<String>,
    height: Option<f64>,
    width: Option<f64>,
}

#[derive(Deserialize)]
struct Annotation<'a> {
    image_id: Value,
    category_id: Whole,
    /// A number or a boolean.
    #[serde(default)]
    iscrowd: Value,
    #[serde(borrow)]
    segmentation: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Category {
    id: Whole,
    name: String,
}

/// An id, which pandas may have written as `3.0`, and others as `"3"`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
struct Whole(i64);

impl TryFrom<Value> for Whole {
    type Error = String;

    fn try_from(id: Value) -> Result<Self, String> {
        id_text(&id).parse().map(Self).map_err(|_| format!("the category id {id} is not a whole number"))
    }
}

#[derive(Deserialize)]
struct RunLengths {
    size: [usize; 2],
    counts: Counts,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Counts {
    Plain(Vec<u32>),
    Packed(String),
}

pub(super) fn read(text: &str) -> Result<Document, String> {
    let file: File = serde_json::from_str(text).map_err(|error| format!("it is not valid COCO: {error}"))?;
    let mut positions = HashMap::new();
    let mut records = Vec::new();
    for image in file.images {
        let id = id_text(&image.id);
        if positions.insert(id.clone(), records.len()).is_some() {
            return Err(format!("two images have the id {id}"));
        }
        let size = image.height.zip(image.width).map(|(height, width)| [height as usize, width as usize]);
        let name = image.file_name.or(image.coco_url).or(Some(id));
        let size = size.filter(|size| !size.contains(&0));
        records.push(Record { name, size, shapes: Vec::new() });
    }
    let (count, mut without_outline) = (file.annotations.len(), 0);
    for annotation in file.annotations {
        let image = id_text(&annotation.image_id);
        let position =
            positions.get(&image).ok_or_else(|| format!("image_id {image} is not among the images"))?;
        let record = &mut records[*position];
        let outlines = outlines(annotation.segmentation.map_or("[]", RawValue::get), &mut record.size)
            .map_err(|problem| format!("a segmentation of image_id {image} cannot be used: {problem}"))?;
        without_outline += usize::from(outlines.is_empty());
        let is_crowd =
            annotation.iscrowd == true || annotation.iscrowd.as_f64().is_some_and(|flag| flag != 0.0);
        let class = if is_crowd { Class::Crowd } else { Class::Id };
        let shape = |outline| Shape { outline, class: class(annotation.category_id.0), frame: None };
        record.shapes.extend(outlines.into_iter().map(shape));
    }
    if count > 0 && without_outline == count {
        return Err("its annotations have no segmentations, only boxes, so there is no mask to draw".into());
    }
    let classes = file.categories.into_iter().map(|category| (category.id.0, category.name)).collect();
    Ok(Document { format: Format::Coco, records, classes, without_outline })
}

fn id_text(id: &Value) -> String {
    id.as_str().map_or_else(|| id.to_string().trim_end_matches(".0").to_owned(), str::to_owned)
}

fn outlines(segmentation: &str, image_size: &mut Option<[usize; 2]>) -> Result<Vec<Outline>, String> {
    if segmentation.starts_with('{') {
        let RunLengths { size, counts } =
            serde_json::from_str(segmentation).map_err(|_| "it needs a size and counts")?;
        let [height, width] = *image_size.get_or_insert(size);
        if size != [height, width] {
            return Err(format!("it is {}x{}, but the image is {height}x{width}", size[0], size[1]));
        }
        let lengths = match counts {
            Counts::Plain(lengths) => lengths,
            Counts::Packed(text) => unpack(&text).ok_or("its counts are not COCO's run-length text")?,
        };
        let total: u128 = lengths.iter().copied().map(u128::from).sum();
        if total > height as u128 * width as u128 {
            return Err(format!("its runs cover {total} pixels, more than {height}x{width}"));
        }
        return Ok(vec![Outline::Runs(lengths)]);
    }
    let polygons: Vec<Vec<f64>> = serde_json::from_str(segmentation)
        .or_else(|_| serde_json::from_str(segmentation).map(|only| vec![only]))
        .map_err(|_| "polygons must be lists such as [[x1, y1, x2, y2, ...]]")?;
    let polygon = |values: &Vec<f64>| match values.as_chunks() {
        (points, []) => Ok(Outline::CocoPolygon(checked(points.to_vec())?)),
        _ => Err("a polygon has an odd number of coordinates".to_owned()),
    };
    polygons.iter().filter(|values| !values.is_empty()).map(polygon).collect()
}

/// Each number is signed, in groups of five bits from the lowest, a character a group; a sixth bit says that
/// more follow. From the fourth on, it is the difference from the run two before.
fn unpack(text: &str) -> Option<Vec<u32>> {
    let mut lengths: Vec<u32> = Vec::new();
    let (mut value, mut bits) = (0i64, 0);
    for byte in text.bytes() {
        let group = byte.checked_sub(b'0').filter(|&group| group < 64 && bits < 40)?;
        value |= i64::from(group & 31) << bits;
        bits += 5;
        if group & 32 == 0 {
            let signed = value << (64 - bits) >> (64 - bits);
            let base = if lengths.len() > 2 { lengths[lengths.len() - 2] } else { 0 };
            lengths.push(u32::try_from(signed + i64::from(base)).ok()?);
            (value, bits) = (0, 0);
        }
    }
    (bits == 0).then_some(lengths)
}
