//! A small dataset of drawn frames, whose every pixel is known and so can be checked after loading.

use std::fs::{self, File};
use std::io::BufWriter;
use std::path::Path;

use crate::error::require;
use crate::{Batch, Error, Result, threads};

pub(crate) const VIDEOS: usize = 48;
pub(crate) const SIDE: usize = 128;

/// The videos are of unequal length.
pub(crate) fn frames_of(video: usize) -> usize {
    12 + video * 7 % 13
}

/// A disc that moves over a gradient.
fn pixel(video: usize, frame: usize, y: usize, x: usize) -> [u8; 3] {
    let centre = (20 + (video * 17 + frame * 2) % 88, 20 + (video * 29 + frame * 3) % 88);
    if y.abs_diff(centre.0).pow(2) + x.abs_diff(centre.1).pow(2) < 18 * 18 {
        [255, 255 - 8 * frame as u8, 5 * video as u8]
    } else {
        [(2 * x) as u8, (2 * y) as u8, (4 * video + frame) as u8]
    }
}

/// Writes `{train,val}/NUMBER/frameN.png` into `folder`.
pub(crate) fn draw_videos(folder: &Path) -> Result<()> {
    let draw = |video: usize| {
        let folder = folder.join(if video % 6 == 5 { "val" } else { "train" }).join(video.to_string());
        fs::create_dir_all(&folder).map_err(Error::io(&folder))?;
        (0..frames_of(video)).try_for_each(|frame| {
            let path = folder.join(format!("frame{frame}.png"));
            let pixels: Vec<_> =
                (0..SIDE * SIDE).flat_map(|at| pixel(video, frame, at / SIDE, at % SIDE)).collect();
            write_png(&path, &pixels).map_err(Error::io(&path))
        })
    };
    threads::map(VIDEOS, threads::available(), draw).map(drop)
}

fn write_png(path: &Path, pixels: &[u8]) -> std::io::Result<()> {
    let mut encoder = png::Encoder::new(BufWriter::new(File::create(path)?), SIDE as u32, SIDE as u32);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fast);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(pixels)?;
    Ok(writer.finish()?)
}

/// Compares cropped and flipped clips, as stored, with what was drawn where the batch says they are from.
pub(crate) fn check_clips(batch: &Batch) -> Result<()> {
    let numbers = |name: &str| {
        Ok::<_, Error>(batch.array(name)?.as_slice::<i64>()?.iter().map(|&n| n as usize).collect::<Vec<_>>())
    };
    let (frames, boxes, flips) = (numbers("_frames")?, numbers("_box")?, &batch.array("_flip")?.buffer);
    let (clips, clip_len) = (batch.array("frames")?.as_slice::<u8>()?, frames.len() / batch.len());
    let items =
        batch.texts("key")?.iter().zip(clips.chunks(clips.len() / batch.len())).zip(frames.chunks(clip_len));
    for (item, ((key, loaded), frames)) in items.enumerate() {
        let video = key.parse().map_err(|_| Error::Invalid(format!("no video {key:?} was drawn")))?;
        let [top, left, height, width] = [0, 1, 2, 3].map(|side| boxes[4 * item + side]);
        let column = |x: usize| left + if flips[2 * item] != 0 { width - 1 - x } else { x };
        let drawn = frames.iter().flat_map(|&frame| {
            (0..height * width).flat_map(move |at| pixel(video, frame, top + at / width, column(at % width)))
        });
        require!(
            drawn.eq(loaded.iter().copied()),
            "a clip of video {key} differs from the frames that were drawn"
        );
    }
    Ok(())
}
