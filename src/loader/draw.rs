//! Which frames, box and flip an item gets: a pure function of the sample and a random generator.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{Clip, ClipMode, Crop, Foreground, LoaderOptions, Resize};
use crate::array::{Frames, Geometry, Rect, Size, centered, scale_short_side};
use crate::batch::{BatchPlan, Cut, Cuts, Draw};
use crate::error::require;
use crate::random::Random;
use crate::store::{Candidates, Wanted};
use crate::{Field, Point, Result, Store};

/// The most frames in a clip, and the most pixels along a crop's or a resize's side.
const MAX_EXTENT: usize = 1 << 20;

/// The frames, height and width that all of a sample's pictures share, as far as they have to.
#[derive(Clone, Copy)]
struct Extent {
    frames: usize,
    size: Size,
}

pub(super) struct Drawer {
    store: Store,
    /// The images and masks that have to line up.
    pictures: Vec<Field>,
    /// The extent of every sample, if it is the same.
    uniform: Option<Extent>,
    clip: Option<(Clip, ClipMode)>,
    resize: Option<Resize>,
    crop: Option<Crop>,
    flips: Option<[f64; 2]>,
    foreground: Option<(Foreground, Field, Wanted)>,
    /// Draws that wanted foreground from a sample that has none.
    pub without_foreground: AtomicU64,
}

/// How many windows of `size`, `hop` apart, cover `len`.
fn window_count(len: usize, size: usize, hop: usize) -> usize {
    len.saturating_sub(size).div_ceil(hop) + 1
}

impl Clip {
    /// From the first frame to the last.
    fn span(&self) -> usize {
        (self.frames - 1) * self.step + 1
    }

    fn hop(&self) -> usize {
        self.hop.unwrap_or(self.frames * self.step)
    }
}

fn check_arguments(options: &LoaderOptions) -> Result<()> {
    let extent = |what: &str, values: &[usize]| {
        let wrong = values.iter().find(|value| !(1..=MAX_EXTENT).contains(value));
        require!(wrong.is_none(), "{what} must be from 1 to {MAX_EXTENT}, not {}", wrong.unwrap_or(&0));
        Ok(())
    };
    let probability = |what: &str, value: f64| {
        require!((0.0..=1.0).contains(&value), "{what} is a probability from 0 to 1, not {value}");
        Ok(())
    };
    probability("hflip", options.hflip)?;
    probability("vflip", options.vflip)?;
    if let Some(Clip { frames, step, mode, hop }) = options.clip {
        extent("a clip's frames, step and hop", &[frames, step, hop.unwrap_or(1)])?;
        require!(hop.is_none() || mode == Some(ClipMode::All), "a clip's hop needs the mode \"all\"");
        require!(step == 1 || mode != Some(ClipMode::Spread), "a clip of the mode \"spread\" has no step");
    }
    match options.resize {
        Some(Resize::ShortSide(side)) => extent("a resize's size", &[side])?,
        Some(Resize::Exact((height, width))) => extent("a resize's size", &[height, width])?,
        None => {}
    }
    let Some(crop) = &options.crop else { return Ok(()) };
    crop.size().map_or(Ok(()), |(height, width)| extent("a crop's size", &[height, width]))?;
    match crop {
        Crop::Grid { hop: Some((down, across)), .. } => extent("a grid's hop", &[*down, *across])?,
        Crop::RandomResized { scale, ratio, .. } => {
            for (what, (low, high)) in [("scale", scale), ("ratio", ratio)] {
                let positive = *low > 0.0 || (what == "scale" && *low == 0.0 && *high > 0.0);
                require!(
                    positive && low <= high && high.is_finite(),
                    "{what} must be a positive (low, high), not ({low}, {high})"
                );
            }
            require!(
                options.resize.is_none(),
                "RandomResizedCrop resizes by itself and cannot follow Resize"
            );
        }
        Crop::Foreground(foreground) => {
            probability("p", foreground.probability)?;
            require!(
                options.resize.is_none(),
                "ForegroundCrop cannot follow Resize, which may drop the chosen pixel"
            );
            require!(
                options.clip.is_none_or(|clip| matches!(clip.mode, None | Some(ClipMode::Random))),
                "ForegroundCrop places the clip itself; leave out the clip's mode"
            );
        }
        _ => {}
    }
    Ok(())
}

impl Drawer {
    pub fn new(store: &Store, options: &LoaderOptions) -> Result<Self> {
        check_arguments(options)?;
        let chosen = BatchPlan::chosen(store, &options.batch)?;
        let mut pictures: Vec<Field> =
            chosen.into_iter().map(|(field, _)| field).filter(|field| field.role().is_picture()).collect();
        let flips = (options.hflip > 0.0 || options.vflip > 0.0).then_some([options.hflip, options.vflip]);
        require!(
            !pictures.is_empty() || (flips.is_none() && options.crop.is_none() && options.resize.is_none()),
            "a crop or flip applies to images and masks, and the batch has none; \
             a writer or a cache stores arrays as plain tensors unless roles= names them"
        );
        require!(
            options.clip.is_none() || pictures.iter().any(Field::is_sequence),
            "a clip applies to sequences of images or masks, and the batch has none"
        );
        let foreground = match &options.crop {
            Some(Crop::Foreground(foreground)) => {
                let mask = store.field(&foreground.mask)?;
                let wanted = Wanted::new(
                    &mask,
                    foreground.values.as_deref(),
                    options.batch.ignore.or(mask.ignore()?),
                )?;
                require!(
                    has_foreground(&mask, &wanted)?,
                    "no sample has any foreground in its mask {:?}",
                    mask.name()
                );
                pictures.push(mask.clone());
                Some((foreground.clone(), mask, wanted))
            }
            _ => None,
        };
        let default_mode = if options.is_shuffled() { ClipMode::Random } else { ClipMode::Center };
        let mut drawer = Self {
            store: store.clone(),
            pictures,
            uniform: None,
            clip: options.clip.map(|clip| (clip, clip.mode.unwrap_or(default_mode))),
            resize: options.resize,
            crop: options.crop.clone(),
            flips,
            foreground,
            without_foreground: AtomicU64::new(0),
        };
        let first = drawer.extent(0)?;
        drawer.uniform = drawer.pictures.iter().all(|field| !field.shape().contains(&None)).then_some(first);
        Ok(drawer)
    }

    fn has_geometry(&self) -> bool {
        self.resize.is_some() || self.crop.is_some()
    }

    fn resized(&self, size: Size) -> Size {
        match self.resize {
            None => size,
            Some(Resize::ShortSide(short)) => scale_short_side(size, short),
            Some(Resize::Exact(exact)) => exact,
        }
    }

    /// What the draws can contain.
    pub fn cuts(&self) -> Cuts {
        let side = |axis: usize| {
            self.pictures.iter().find_map(|field| field.shape()[usize::from(field.is_sequence()) + axis])
        };
        let (least, fixed) = match (self.resize, side(0).zip(side(1))) {
            (_, Some(size)) => (self.resized(size), true),
            (Some(Resize::Exact(size)), _) => (size, true),
            (Some(Resize::ShortSide(short)), _) => ((short, short), false),
            (None, None) => ((0, 0), false),
        };
        let may_pad = match self.crop.as_ref().map(|crop| (crop, crop.size())) {
            Some((Crop::RandomResized { .. }, _)) => [false; 2],
            Some((_, Some(size))) => [least.0 < size.0, least.1 < size.1],
            _ => [!fixed; 2],
        };
        Cuts { clips: self.clip.is_some(), resizes_or_crops: self.has_geometry(), may_pad }
    }

    /// Fails unless the sample's pictures line up in whatever is cut.
    fn extent(&self, index: usize) -> Result<Extent> {
        if let Some(extent) = self.uniform {
            return Ok(extent);
        }
        let (mut frames, mut size) = (None, None);
        for field in &self.pictures {
            let Some(stored) = field.locate(index)? else { continue };
            let (grid, name, shape) = (stored.grid(), field.name(), stored.shape);
            let agree = |in_use: bool, known: &mut Option<_>, value: Size| {
                let (first, other_name, other_shape) = *known.get_or_insert((value, name, shape));
                let sample = || self.store.sample_name(index);
                require!(
                    !in_use || (value.0 > 0 && value.1 > 0),
                    "{name:?} of {} is {shape}: there is nothing to cut",
                    sample()
                );
                require!(
                    !in_use || first == value,
                    "the fields of {} do not line up: {other_name:?} is {other_shape}, but {name:?} is {shape}",
                    sample()
                );
                Ok(())
            };
            agree(self.has_geometry(), &mut size, (grid.height, grid.width))?;
            if field.is_sequence() {
                agree(self.clip.is_some(), &mut frames, (grid.frames, 1))?;
            }
        }
        Ok(Extent { frames: frames.map_or(1, |known| known.0.0), size: size.map_or((1, 1), |known| known.0) })
    }

    /// Whether a sample can make more than one item.
    pub fn has_windows(&self) -> bool {
        matches!(self.clip, Some((_, ClipMode::All))) || matches!(self.crop, Some(Crop::Grid { .. }))
    }

    /// A sample's windows in time, down and across.
    fn windows(&self, extent: Extent) -> [usize; 3] {
        let clips = match self.clip {
            Some((clip, ClipMode::All)) => window_count(extent.frames, clip.span(), clip.hop()),
            _ => 1,
        };
        let Some(Crop::Grid { size, hop }) = self.crop else { return [clips, 1, 1] };
        let ((height, width), hop) = (self.resized(extent.size), hop.unwrap_or(size));
        [clips, window_count(height, size.0, hop.0), window_count(width, size.1, hop.1)]
    }

    /// How many items a sample makes.
    pub fn items(&self, index: usize) -> Result<usize> {
        Ok(self.windows(self.extent(index)?).into_iter().fold(1, usize::saturating_mul))
    }

    /// The draw for one of a sample's items.
    #[inline]
    pub fn draw(&self, index: usize, window: usize, random: impl FnOnce() -> Random) -> Result<Draw> {
        let whole = self.clip.is_none() && self.flips.is_none() && !self.has_geometry();
        Ok(Draw {
            index,
            cut: if whole { None } else { Some(Box::new(self.cut(index, window, &mut random())?)) },
        })
    }

    fn cut(&self, index: usize, window: usize, random: &mut Random) -> Result<Cut> {
        let flip = self.flips.map(|chances| chances.map(|chance| random.chance(chance)));
        if self.clip.is_none() && !self.has_geometry() {
            return Ok(Cut { flip, ..Cut::default() });
        }
        let (extent, point) = (self.extent(index)?, self.point(index, random)?);
        let [_, down, across] = self.windows(extent);
        let frames = self.clip.map(|(clip, mode)| {
            let anchor =
                point.filter(|_| self.foreground.as_ref().is_some_and(|(_, mask, _)| mask.is_sequence()));
            clip.place(mode, extent.frames, window / (down * across), anchor.map(|point| point.frame), random)
        });
        let place = (window / across % down, window % across);
        Ok(Cut {
            frames,
            geometry: self.has_geometry().then(|| self.geometry(extent.size, place, point, random)),
            flip,
        })
    }

    /// The foreground pixel that the item has to hold, if any.
    fn point(&self, index: usize, random: &mut Random) -> Result<Option<Point>> {
        let Some((Foreground { probability, balance, .. }, mask, wanted)) = &self.foreground else {
            return Ok(None);
        };
        if !random.chance(*probability) {
            return Ok(None);
        }
        let point = match mask.locate(index)? {
            Some(stored) => Candidates::new(stored, wanted, *balance)?.draw(*balance, random)?,
            None => None,
        };
        if point.is_none() {
            self.without_foreground.fetch_add(1, Relaxed);
        }
        Ok(point)
    }

    fn geometry(
        &self,
        stored: Size,
        place: (usize, usize),
        point: Option<Point>,
        random: &mut Random,
    ) -> (Geometry, Rect) {
        let (whole, (height, width)) = (Rect::whole(stored.0, stored.1), self.resized(stored));
        let size = self.crop.as_ref().and_then(Crop::size).unwrap_or((height, width));
        let slack = (height.saturating_sub(size.0), width.saturating_sub(size.1));
        let (y, x) = match (&self.crop, point) {
            (Some(Crop::RandomResized { scale, ratio, .. }), _) => {
                let rect = random_box(stored, *scale, *ratio, random);
                return (Geometry::resize(rect, size), rect);
            }
            (Some(Crop::Center(_)), _) => {
                let Rect { y, x, .. } = centered((height, width), size);
                (y, x)
            }
            (Some(Crop::Grid { hop, .. }), _) => {
                let hop = hop.unwrap_or(size);
                (slack.0.min(place.0 * hop.0), slack.1.min(place.1 * hop.1))
            }
            (_, Some(point)) => {
                let mut around = |at: usize, len: usize, slack: usize| {
                    let first = (at + 1).saturating_sub(len);
                    first + random.below(at.min(slack) - first + 1)
                };
                (around(point.y, size.0, slack.0), around(point.x, size.1, slack.1))
            }
            _ => (random.below(slack.0 + 1), random.below(slack.1 + 1)),
        };
        let geometry =
            Geometry::resize(whole, (height, width)).crop(Rect { y, x, height: size.0, width: size.1 });
        (geometry, geometry.keep)
    }
}

impl Clip {
    /// The frames of a sequence of `len`: of window number `window`, or such that `anchor` is among them.
    fn place(
        &self,
        mode: ClipMode,
        len: usize,
        window: usize,
        anchor: Option<usize>,
        random: &mut Random,
    ) -> Frames {
        let slack = len.saturating_sub(self.span());
        let start = match (anchor, mode) {
            (Some(frame), _) => {
                // The anchor's position in the clip, such that the clip fits if it can.
                let most = (frame / self.step).min(self.frames - 1);
                let least = frame.saturating_sub(slack).div_ceil(self.step).min(most);
                frame - (least + random.below(most - least + 1)) * self.step
            }
            (None, ClipMode::Random) => random.below(slack + 1),
            (None, ClipMode::Center) => slack / 2,
            (None, ClipMode::All) => slack.min(window * self.hop()),
            (None, ClipMode::Spread) => return Frames::spread(len, self.frames),
        };
        Frames::stepped(start, self.step, self.frames).repeating(len - 1)
    }
}

/// Ten tries at a box of random area and proportions, and then the largest centred one that `ratio` allows.
fn random_box((height, width): Size, scale: (f64, f64), ratio: (f64, f64), random: &mut Random) -> Rect {
    let whole = |side: f64| side.round_ties_even() as usize;
    for _ in 0..10 {
        let area = (height * width) as f64 * random.between(scale.0, scale.1);
        let aspect = random.between(ratio.0.ln(), ratio.1.ln()).exp();
        let (rows, columns) = (whole((area / aspect).sqrt()), whole((area * aspect).sqrt()));
        if (1..=height).contains(&rows) && (1..=width).contains(&columns) {
            return Rect {
                y: random.below(height - rows + 1),
                x: random.below(width - columns + 1),
                height: rows,
                width: columns,
            };
        }
    }
    let (rows, columns) =
        (whole(width as f64 / ratio.0).clamp(1, height), whole(height as f64 * ratio.1).clamp(1, width));
    Rect { y: (height - rows) / 2, x: (width - columns) / 2, height: rows, width: columns }
}

fn has_foreground(mask: &Field, wanted: &Wanted) -> Result<bool> {
    for index in 0..mask.store().len() {
        if let Some(stored) = mask.locate(index)?
            && Candidates::new(stored, wanted, false)?.total() > 0
        {
            return Ok(true);
        }
    }
    Ok(false)
}
