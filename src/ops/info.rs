//! Describes a store: its fields, splits, classes, mask values and statistics.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::format::{SPLIT, Skipped};
use crate::{Field, Layout, Result, Role, Store};

/// What `reelstore info --json` prints.
#[derive(Serialize)]
pub(crate) struct Info {
    pub samples: usize,
    pub bytes: u64,
    pub fingerprint: String,
    /// The number of samples in each.
    pub splits: Map<String, Value>,
    pub fields: Vec<FieldInfo>,
    /// Why a field is not listed, if one needs a newer version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unreadable: Option<String>,
    pub options: Map<String, Value>,
    pub attrs: Map<String, Value>,
    pub skipped: Vec<Skipped>,
}

#[derive(Serialize)]
pub(crate) struct FieldInfo {
    pub name: String,
    /// As numpy spells it. The short `u8` would mean eight bytes there.
    pub dtype: &'static str,
    pub role: Role,
    pub shape: Vec<Option<usize>>,
    /// The least and greatest length of each axis.
    pub shape_range: Vec<[usize; 2]>,
    pub tiled: bool,
    /// How many samples have the field.
    pub present: usize,
    pub bytes: u64,
    /// With `array_shape`, where the field is one array in the file.
    pub offset: Option<u64>,
    pub array_shape: Option<Vec<usize>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<Class>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ignore: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub values: Option<Vec<MaskValue>>,
    #[serde(flatten)]
    pub moments: Option<Moments>,
    /// The moments of each split.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub by_split: Vec<SplitMoments>,
}

#[derive(Serialize)]
pub(crate) struct Class {
    pub id: i64,
    pub name: String,
    pub samples: usize,
    /// In the order of [`Info::splits`].
    pub by_split: Vec<usize>,
}

#[derive(Serialize)]
pub(crate) struct MaskValue {
    pub value: i64,
    pub name: Option<String>,
    pub pixels: u64,
}

/// For each channel, in the units of `normalize`.
#[derive(Serialize)]
pub(crate) struct Moments {
    pub mean: Vec<f64>,
    pub std: Vec<f64>,
}

#[derive(Serialize)]
pub(crate) struct SplitMoments {
    pub split: String,
    #[serde(flatten)]
    pub moments: Moments,
}

impl Info {
    /// Reads the attributes, indexes and categories of a whole store, but no pixels.
    pub fn of(store: &Store) -> Result<Self> {
        let fields = store.fields().map(|field| FieldInfo::of(&field)).collect::<Result<Vec<_>>>()?;
        let splits = fields.iter().filter(|field| field.name == SPLIT).flat_map(|field| &field.classes);
        let mut skipped = Vec::new();
        for attributes in store.attributes_by_file() {
            skipped.extend_from_slice(&attributes?.skipped);
        }
        Ok(Self {
            samples: store.len(),
            bytes: store.file_len(),
            fingerprint: store.fingerprint().to_string(),
            splits: splits.map(|split| (split.name.clone(), split.samples.into())).collect(),
            fields,
            unreadable: store.all_fields().err().map(|error| error.to_string()),
            options: store.attributes()?.options.clone(),
            attrs: store.attributes()?.user.clone(),
            skipped,
        })
    }
}

impl FieldInfo {
    fn of(field: &Field) -> Result<Self> {
        let (offset, array_shape) = field.array_in_file().ok().unzip();
        let names = field.names()?;
        let name_of = |value: i64| names.get(value as usize).filter(|name| !name.is_empty()).cloned();
        let describe = |(value, pixels)| MaskValue { value, name: name_of(value), pixels };
        Ok(Self {
            name: field.name().to_owned(),
            dtype: field.dtype().long_name(),
            role: field.role(),
            shape: field.shape().to_vec(),
            shape_range: shape_range(field)?,
            tiled: field.layout() != Layout::Plain,
            present: field.count()?,
            bytes: field.data_len(),
            offset,
            array_shape,
            classes: classes(field)?,
            ignore: field.ignore()?,
            values: field.values()?.map(|values| values.into_iter().map(describe).collect()),
            moments: moments(field)?,
            by_split: split_moments(field)?,
        })
    }
}

fn shape_range(field: &Field) -> Result<Vec<[usize; 2]>> {
    let mut range: Vec<_> =
        field.shape().iter().map(|dim| dim.map_or([usize::MAX, 0], |dim| [dim; 2])).collect();
    if field.shape().contains(&None) {
        field.request_index();
        for index in 0..field.store().len() {
            for ([least, most], &dim) in range.iter_mut().zip(&*field.shape_of(index)?.unwrap_or_default()) {
                (*least, *most) = (dim.min(*least), dim.max(*most));
            }
        }
    }
    Ok(range.into_iter().map(|[least, most]| [least.min(most), most]).collect())
}

/// The classes of a category, or the values of an integer `label`.
fn classes(field: &Field) -> Result<Vec<Class>> {
    /// A `label` with more values than this is a measurement.
    const MAX_NUMBERED: usize = 100_000;
    let is_label =
        field.name().eq_ignore_ascii_case("label") && field.shape().is_empty() && !field.dtype().is_float();
    if field.role() != Role::Category && !is_label {
        return Ok(Vec::new());
    }
    let split = field.store().try_field(SPLIT)?.filter(|_| field.name() != SPLIT);
    let splits = split.as_ref().map_or(Ok(0), |split| split.names().map(<[_]>::len))?;
    let empty = |id, name| Class { id, name, samples: 0, by_split: vec![0; splits] };
    let mut classes: BTreeMap<_, _> =
        (0..).zip(field.names()?).map(|(id, name)| (id, empty(id, name.clone()))).collect();
    field.request_column();
    for index in 0..field.store().len() {
        let Some(id) = field.integer(index)? else { continue };
        let class = classes.entry(id).or_insert_with(|| empty(id, id.to_string()));
        class.samples += 1;
        let split = split.as_ref().map(|split| split.integer(index)).transpose()?.flatten();
        if let Some(count) = split.and_then(|split| class.by_split.get_mut(split as usize)) {
            *count += 1;
        }
        if field.role() != Role::Category && classes.len() > MAX_NUMBERED {
            return Ok(Vec::new());
        }
    }
    Ok(classes.into_values().collect())
}

/// `None` for a field that has none: not an image, without pixels, or of differing channels.
fn moments(field: &Field) -> Result<Option<Moments>> {
    match field.mean_and_std() {
        Ok((mean, std)) => Ok(Some(Moments { mean, std })),
        Err(crate::Error::Invalid(_)) => Ok(None),
        Err(error) => Err(error),
    }
}

fn split_moments(field: &Field) -> Result<Vec<SplitMoments>> {
    /// Each split costs a pass over the samples.
    const MAX_SPLITS: usize = 16;
    let (splits, mut found) = (field.store().split_names()?, Vec::new());
    if field.role() == Role::Image && splits.len() <= MAX_SPLITS {
        for split in splits {
            let moments = moments(&field.store().split(&split)?.field(field.name())?)?;
            found.extend(moments.map(|moments| SplitMoments { split, moments }));
        }
    }
    Ok(found)
}
