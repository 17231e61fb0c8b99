//! Settles each array field's element type, channels, layout and size from the headers of all its inputs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::decode::{Count, Header, Purpose};
use super::inputs::{Inputs, Origin};
use super::losses::Losses;
use super::options::{Channels, Options, Tile};
use super::sizing::geometry;
use super::wording::counted;
use crate::array::{MAX_DIMS, Shape};
use crate::error::require;
use crate::{DType, Error, Layout, Result, Role};

/// How one image, mask or tensor field is stored.
pub(super) struct ArrayField {
    pub name: String,
    pub origin: Origin,
    pub purpose: Purpose,
    pub dtype: DType,
    /// Of an image field.
    pub channels: usize,
    pub is_sequence: bool,
    pub is_tiled: bool,
    pub ignore: Option<i64>,
    /// The name of each value of a mask, where annotations give them.
    pub names: Vec<String>,
    /// The dimensions, with `None` where samples differ or only decoding will tell.
    pub shape: Vec<Option<usize>>,
}

/// The shape of a source picture after `--resize`.
pub(super) fn stored_shape(options: &Options, purpose: Purpose, mut shape: Shape) -> Shape {
    if purpose != Purpose::Tensor {
        (shape[0], shape[1]) = geometry(options, &shape).canvas;
    }
    shape
}

/// The values that occur of something, each with its number of files and the first of them.
type Census<T> = BTreeMap<T, (usize, PathBuf)>;

fn count<T: Ord>(census: &mut Census<T>, value: T, path: impl FnOnce() -> PathBuf) {
    census.entry(value).or_insert_with(|| (0, path())).0 += 1;
}

/// The two first values, as `a.png is 8, but b.png is 16`.
fn contrast<T>(census: &Census<T>, verb: &str, spell: impl Fn(&T) -> String) -> String {
    let claims =
        census.iter().take(2).map(|(value, (_, path))| format!("{} {verb} {}", path.display(), spell(value)));
    claims.collect::<Vec<_>>().join(", but ")
}

impl ArrayField {
    /// Looks at the field in all usable `samples`. Returns `None` if none of them has it.
    pub fn settle(
        inputs: &Inputs,
        origin: Origin,
        samples: impl Iterator<Item = usize>,
        notes: &mut Vec<String>,
    ) -> Result<Option<Self>> {
        let (options, name, purpose) = (&inputs.options, inputs.name(origin), inputs.purpose(origin));
        let is_sequence = inputs.is_sequence(origin);
        let (mut dtypes, mut depths) = (Census::new(), Census::new());
        let mut losses = Losses::default();
        let (mut shape, mut longest): (Option<Vec<Option<usize>>>, _) = (None, 0);
        for sample in samples.filter(|&sample| inputs.has(sample, origin)) {
            let mut enrol = |header: &Header, path: &dyn Fn() -> PathBuf| {
                losses.add(options, &name, header.dropped, path);
                count(&mut dtypes, header.dtype as usize, path);
                count(
                    &mut depths,
                    if purpose == Purpose::Image { header.shape[2] } else { header.shape.len() },
                    path,
                );
            };
            let header = inputs.header(sample, origin);
            match inputs.frame_files(sample, origin) {
                Some((field, files)) => files.for_each(|file| {
                    enrol(inputs.headers[field].get(file), &|| inputs.samples.fields[field].path(file));
                }),
                None => enrol(&header, &|| inputs.path(sample, origin)),
            }

            let frame = stored_shape(options, purpose, header.shape);
            longest = frame.iter().copied().take(2).fold(longest, usize::max);
            let count =
                inputs.leader(sample, origin).map_or(header, |image| inputs.header(sample, image)).count;
            let length = is_sequence.then(|| (!matches!(count, Count::About(_))).then(|| inputs.kept(count)));
            let dims = length.into_iter().chain(frame.iter().copied().map(Some));
            let common = shape.get_or_insert_with(|| dims.clone().collect());
            common
                .iter_mut()
                .zip(dims)
                .filter(|(known, dim)| *known != dim)
                .for_each(|(known, _)| *known = None);
        }
        let Some(mut shape) = shape else { return Ok(None) };
        require!(
            shape.len() <= MAX_DIMS,
            "{name} would have {} dimensions; the limit is {MAX_DIMS}",
            shape.len()
        );

        notes.extend(losses.notes());
        let ignore = inputs.ignore(origin);
        let dtype = common_dtype(&name, purpose, &dtypes, options.dtype, ignore, notes)?;
        let mut channels = 1;
        if purpose == Purpose::Image {
            channels = common_channels(&name, &depths, options.channels, notes)?;
            shape.splice(shape.len() - 1.., [Some(channels)]);
        } else if matches!(origin, Origin::Points(_)) {
            shape = vec![
                None,
                Some(if inputs.sources().take(1).any(|image| inputs.is_sequence(image)) { 3 } else { 2 }),
            ];
        }
        require!(
            purpose == Purpose::Image || depths.len() == 1,
            "the arrays of {name} must have the same number of dimensions: {}",
            contrast(&depths, "has", usize::to_string)
        );
        let wants_tiles = options.tile == Tile::On
            || (options.tile == Tile::Auto && Layout::auto(longest, longest) == Layout::TILED);
        let is_tiled = wants_tiles && purpose != Purpose::Tensor;
        let names = match origin {
            Origin::Polygons(field) => names_by_value(inputs.polygons[field].1.classes()),
            _ => Vec::new(),
        };
        Ok(Some(Self { name, origin, purpose, dtype, channels, is_sequence, is_tiled, ignore, names, shape }))
    }

    pub fn role(&self) -> Role {
        match self.purpose {
            Purpose::Image => Role::Image,
            Purpose::Mask => Role::Mask,
            Purpose::Tensor => Role::Tensor,
        }
    }

    /// The stored shape of one picture of this source shape.
    pub fn frame_shape(&self, options: &Options, source: Shape) -> Shape {
        let mut shape = stored_shape(options, self.purpose, source);
        if self.purpose == Purpose::Image {
            shape[2] = self.channels;
        }
        shape
    }

    /// How many elements a sample takes. For a video that is an estimate.
    pub fn elements(&self, inputs: &Inputs, sample: usize) -> u64 {
        if !inputs.has(sample, self.origin) {
            return 0;
        }
        let header = inputs.header(sample, self.origin);
        let count =
            inputs.leader(sample, self.origin).map_or(header, |image| inputs.header(sample, image)).count;
        let mut shape = self.frame_shape(&inputs.options, header.shape);
        if self.is_tiled {
            shape[..2].iter_mut().for_each(|side| *side = side.next_multiple_of(Layout::EDGE));
        }
        shape.iter().fold(inputs.kept(count) as u64, |elements, &dim| elements.saturating_mul(dim as u64))
    }
}

/// A list in which each class's name stands at its id. Ids too large for a list go without.
fn names_by_value(classes: &[(i64, String)]) -> Vec<String> {
    let mut names = Vec::new();
    for (id, name) in classes.iter().filter(|(id, _)| (0..1 << 20).contains(id)) {
        names.resize(names.len().max(*id as usize + 1), String::new());
        names[*id as usize].clone_from(name);
    }
    names
}

fn common_dtype(
    name: &str,
    purpose: Purpose,
    census: &Census<usize>,
    wanted: Option<DType>,
    ignore: Option<i64>,
    notes: &mut Vec<String>,
) -> Result<DType> {
    let found: Vec<DType> = census.keys().map(|&dtype| DType::ALL[dtype]).collect();
    let mixed = |advice: &str| {
        let contrast = contrast(census, "is", |&dtype| DType::ALL[dtype].to_string());
        Error::Invalid(format!("{name} mixes depths: {contrast}; {advice}"))
    };
    match (purpose, wanted, &found[..]) {
        (Purpose::Image, Some(dtype), _) | (Purpose::Image | Purpose::Tensor, _, &[dtype]) => Ok(dtype),
        (Purpose::Image, ..) => Err(mixed("pass --dtype to choose one")),
        (Purpose::Tensor, ..) => Err(mixed("save the arrays with one element type")),
        // Labels are never scaled, so a type that holds them all loses nothing.
        (Purpose::Mask, ..) => {
            let suits = |wide: &DType| {
                found.iter().all(|&dtype| holds_all(*wide, dtype))
                    && ignore.is_none_or(|value| wide.holds(value))
            };
            let dtype = found.iter().copied().chain(DType::ALL).find(suits);
            let dtype = dtype.ok_or_else(|| mixed("no type holds all their values and the ignore value"))?;
            if found != [dtype] {
                let reason =
                    if found.len() > 1 { "its files differ in depth" } else { "the ignore value needs it" };
                notes
                    .push(format!("{name} is stored as {dtype} with its values unchanged, because {reason}"));
            }
            Ok(dtype)
        }
    }
}

/// Whether every value of `narrow` is also one of `wide`.
pub(super) fn holds_all(wide: DType, narrow: DType) -> bool {
    let is_signed = |dtype: DType| dtype.holds(-1);
    let is_wider = wide.size() > narrow.size();
    wide == narrow
        || narrow == DType::Bool
        || (is_wider && (wide.is_float() || (!narrow.is_float() && (is_signed(wide) || !is_signed(narrow)))))
}

fn common_channels(
    name: &str,
    census: &Census<usize>,
    wanted: Option<Channels>,
    notes: &mut Vec<String>,
) -> Result<usize> {
    let (&most, (_, deepest)) = census.last_key_value().expect("some sample has the field");
    if wanted.is_none() && census.len() == 1 {
        return Ok(most);
    }
    if most > 4 {
        let problem = format!(
            "it has {most} channels, which cannot be converted; all images of {name} must have as many, without --channels"
        );
        return Err(Error::input(deepest, problem));
    }
    let channels = match wanted {
        Some(Channels::Gray) => 1,
        Some(Channels::Rgb) => 3,
        Some(Channels::Rgba) => 4,
        None => {
            let kind = |channels: usize| ["empty", "grey", "grey and alpha", "RGB", "RGBA"][channels];
            let channels = if most > 2 { 3 } else { 1 };
            let kinds: Vec<_> = census
                .iter()
                .map(|(&channels, (files, _))| counted(*files, &format!("{} file", kind(channels))))
                .collect();
            notes.push(format!(
                "{name} mixes {}; all become {} (see --channels)",
                kinds.join(", "),
                kind(channels)
            ));
            channels
        }
    };
    Ok(channels)
}
