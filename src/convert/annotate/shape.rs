//! What every annotation format is read into.

use super::canvas::{Canvas, Point};

/// The furthest that a point may lie from the image's corner. Beyond it, fine coordinates lose precision.
const MAX_COORDINATE: f64 = 1e8;

/// A region of a picture.
pub(super) enum Outline {
    Contour(Vec<Point>),
    CocoPolygon(Vec<Point>),
    /// Lengths of alternating outside and inside runs, down the columns.
    Runs(Vec<u32>),
    Disc(Point, f64),
    Stroke(Vec<Point>, f64),
    /// A rectangle of pixels, with its top left corner and width. Those that are not zero are inside.
    Patch([i64; 2], usize, Vec<u8>),
}

/// What a region is.
pub(super) enum Class {
    Id(i64),
    /// A class whose id follows from the names in all files.
    Named(String),
    /// Many objects of this class, not told apart.
    Crowd(i64),
    Ignored,
}

pub(super) struct Shape {
    pub outline: Outline,
    pub class: Class,
    /// The frame that it belongs to, if not all.
    pub frame: Option<usize>,
}

/// What a file says about one image or video.
pub(super) struct Record {
    /// The image, as the file names it.
    pub name: Option<String>,
    /// The height and width that the shapes were drawn on.
    pub size: Option<[usize; 2]>,
    pub shapes: Vec<Shape>,
}

/// One annotation file.
pub(super) struct Document {
    pub format: Format,
    pub records: Vec<Record>,
    pub classes: Vec<(i64, String)>,
    /// How many annotations have a box only.
    pub without_outline: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Format {
    Coco,
    LabelMe,
    Contours,
}

impl Outline {
    pub fn paint(&self, canvas: &mut Canvas) {
        match self {
            Self::Contour(points) => canvas.contour(points),
            Self::CocoPolygon(points) => canvas.coco_polygon(points),
            Self::Runs(lengths) => canvas.runs(lengths),
            Self::Disc(centre, radius) => canvas.disc(*centre, *radius),
            Self::Stroke(points, width) => canvas.stroke(points, *width),
            Self::Patch([left, top], width, pixels) => {
                for i in (0..pixels.len()).filter(|&i| pixels[i] != 0) {
                    let (x, y) = (left + (i % width) as i64, top + (i / width) as i64);
                    if (0..canvas.width as i64).contains(&x) && (0..canvas.height as i64).contains(&y) {
                        canvas.row(y as usize, x as usize..x as usize + 1);
                    }
                }
            }
        }
    }
}

/// Refuses points that no image is large enough for.
pub(super) fn checked(points: Vec<Point>) -> Result<Vec<Point>, String> {
    match points.iter().flatten().find(|value| value.abs() > MAX_COORDINATE) {
        Some(value) => {
            Err(format!("the coordinate {value:e} is beyond the limit of {MAX_COORDINATE:e} pixels"))
        }
        None => Ok(points),
    }
}
