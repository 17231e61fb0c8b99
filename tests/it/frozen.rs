//! The frozen files of `format-spec/samples` read as their JSON says, and the writer still makes them.

use std::fs;
use std::path::{Path, PathBuf};

use half::{bf16, f16};
use reelstore::format::Attributes;
use reelstore::{Array, DType, Error, FieldSpec, Layout, Role, Store, Writer, WriterOptions};
use serde::Deserialize;
use serde_json::Value;

/// Those that this version's writer can make come first.
const NAMES: [&str; 7] = ["tiny", "empty", "no_samples", "dtypes", "roles", "layouts", "later_writer"];

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("format-spec/samples/v1/{name}.reel"))
}

#[derive(Deserialize)]
struct Expected {
    samples: usize,
    fingerprint: String,
    attributes: Attributes,
    samples_by_key: Vec<Vec<usize>>,
    unreadable: Vec<String>,
    fields: Vec<ExpectedField>,
}

#[derive(Deserialize)]
struct ExpectedField {
    name: String,
    dtype: DType,
    role: Role,
    tile_edge: usize,
    dims: Vec<Option<usize>>,
    samples: Vec<Option<Sample>>,
}

#[derive(Deserialize)]
struct Sample {
    shape: Vec<usize>,
    text: Option<String>,
    #[serde(default)]
    elements: Vec<Value>,
}

fn expected(name: &str) -> Expected {
    serde_json::from_slice(&fs::read(path(name).with_extension("json")).unwrap()).unwrap()
}

impl ExpectedField {
    fn layout(&self) -> Layout {
        if self.tile_edge == 0 { Layout::Plain } else { Layout::Tiled { edge: self.tile_edge } }
    }

    fn array(&self, sample: usize) -> Option<Array> {
        let Sample { shape, text, elements } = self.samples[sample].as_ref()?;
        let encode = |element: &Value| {
            let float = element.as_f64().unwrap_or_else(|| element.as_str().unwrap().parse().unwrap());
            let bits = match self.dtype {
                DType::F16 => f16::from_f64(float).to_bits().into(),
                DType::BF16 => bf16::from_f64(float).to_bits().into(),
                DType::F32 => (float as f32).to_bits().into(),
                DType::F64 => float.to_bits(),
                _ => element.as_i64().unwrap() as u64,
            };
            bits.to_le_bytes().into_iter().take(self.dtype.size())
        };
        let bytes =
            text.clone().map_or_else(|| elements.iter().flat_map(encode).collect(), String::into_bytes);
        Some(Array::new(self.dtype, shape, bytes).unwrap())
    }
}

#[test]
fn frozen_files_read_as_expected() {
    for name in NAMES {
        let (store, expected) = (Store::open(path(name)).unwrap(), expected(name));
        assert_eq!(store.verify(|_| {}).unwrap(), [], "{name}");
        assert_eq!((store.len(), store.fields().len()), (expected.samples, expected.fields.len()));
        assert_eq!(store.fingerprint().to_string(), expected.fingerprint);
        assert_eq!(store.attributes().unwrap(), &expected.attributes);
        for (field, wanted) in store.fields().zip(&expected.fields) {
            assert_eq!(
                (field.name(), field.dtype(), field.role(), field.layout(), field.shape()),
                (&*wanted.name, wanted.dtype, wanted.role, wanted.layout(), &*wanted.dims)
            );
            for sample in 0..store.len() {
                assert_eq!(field.read(sample).unwrap(), wanted.array(sample), "{name}: {field:?}");
            }
        }
        for (sample, found) in expected.samples_by_key.iter().enumerate() {
            let only = (found.len() == 1).then_some(sample);
            assert_eq!(store.index_of(&store.key(sample).unwrap()).ok(), only);
        }
        for field in &expected.unreadable {
            let error = store.field(field).unwrap_err();
            assert!(matches!(error, Error::Format { .. }) && error.to_string().contains("needs a newer"));
        }
    }
}

#[test]
fn the_writer_makes_the_frozen_bytes() {
    let folder = tempfile::tempdir().unwrap();
    for name in &NAMES[..6] {
        let (Expected { samples, attributes, fields, .. }, made) = (expected(name), folder.path().join(name));
        let options =
            WriterOptions { options: attributes.options, attrs: attributes.user, ..Default::default() };
        let mut writer = Writer::create(&made, options).unwrap();
        for field in &fields {
            let recorded = attributes.fields.get(&field.name).cloned().unwrap_or_default();
            let plain = FieldSpec::new(&field.name, field.dtype, field.role, field.dims.len());
            let spec =
                FieldSpec { layout: field.layout(), names: recorded.names, ignore: recorded.ignore, ..plain };
            writer.add_field(spec).unwrap();
        }
        attributes.skipped.into_iter().for_each(|skipped| writer.skip(skipped).unwrap());
        for sample in 0..samples {
            for (number, field) in fields.iter().enumerate() {
                field.array(sample).inspect(|array| writer.append_array(number, array).unwrap());
            }
            writer.end_sample().unwrap();
        }
        writer.finish().unwrap();
        let (made, frozen) = (fs::read(made).unwrap(), fs::read(path(name)).unwrap());
        assert_eq!(
            Store::open(folder.path().join(name)).unwrap().attributes().unwrap(),
            &expected(name).attributes
        );
        assert!(
            made == frozen,
            "{name} differs at {:x?}",
            (136..made.len()).find(|&at| frozen.get(at) != made.get(at))
        );
    }
}

#[test]
fn points_are_drawn_from_tiles_of_any_size() {
    let mask = Store::open(path("later_writer")).unwrap().field("mask").unwrap();
    let pixels = mask.read(1).unwrap().unwrap().into_bytes();
    let mut drawn: Vec<_> =
        mask.sample_points(1, 500, 0, Some(&[3])).unwrap().iter().map(|p| p.y * 6 + p.x).collect();
    drawn.sort_unstable();
    drawn.dedup();
    assert_eq!(drawn, (0..pixels.len()).filter(|&at| pixels[at] == 3).collect::<Vec<_>>());
}
