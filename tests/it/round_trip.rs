//! Whatever is written reads back as naive indexing of the original arrays would give it.

use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reelstore::array::{Frames, Rect, Window};
use reelstore::{Array, DType, Error, FieldSpec, Layout, Role, Store, Writer, WriterOptions};

/// An array of small whole numbers that follow no short pattern.
fn noise(dtype: DType, dims: &[usize], seed: usize) -> Array {
    let values = if dtype == DType::Bool { 2 } else { 5 };
    let mut bytes = vec![0; dims.iter().product::<usize>() * dtype.size()];
    for (i, element) in bytes.chunks_mut(dtype.size()).enumerate() {
        element[0] = (((i + seed).wrapping_mul(2_654_435_761) >> 13) % values) as u8;
    }
    Array::new(dtype, dims, bytes).unwrap()
}

/// Writes one field, cutting each sample's first axis into pieces of `piece` where that is allowed.
fn write(path: &Path, spec: &FieldSpec, samples: &[Option<Array>], piece: usize) -> Store {
    let mut writer = Writer::create(path, WriterOptions::default()).unwrap();
    let field = writer.add_field(spec.clone()).unwrap();
    let still = !spec.role.is_sequence(spec.ndim);
    for sample in samples {
        if let Some(array) = sample {
            // A sample that is rolled back must leave no trace.
            writer.append_array(field, array).unwrap();
            writer.roll_back().unwrap();
            let (mut dims, step) =
                (array.shape(), if still { piece.saturating_mul(Layout::EDGE) } else { piece });
            let (len, row_len) = (dims[0], array.bytes().len() / dims[0].max(1));
            for start in (0..len.max(1)).step_by(step) {
                dims[0] = step.min(len - start);
                let bytes = &array.bytes()[start * row_len..][..dims[0] * row_len];
                writer
                    .append(field, &spec.encode_bytes(&dims, bytes, if still { start } else { 0 }).unwrap())
                    .unwrap();
            }
        }
        writer.end_sample().unwrap();
    }
    writer.finish().unwrap();
    Store::open(path).unwrap()
}

fn pictures() -> impl Strategy<Value = (FieldSpec, Vec<Option<Array>>)> {
    let size = (0..4usize, 0..150usize, 0..150usize);
    let sizes = proptest::collection::vec(proptest::option::weighted(0.85, size), 0..4);
    let dtype = proptest::sample::select(&DType::ALL[..]);
    (dtype, any::<[bool; 4]>(), 1..5usize, sizes).prop_map(
        |(dtype, [image, video, tiled, alike], channels, sizes)| {
            let role = if image { Role::Image } else { Role::Mask };
            let axes = usize::from(!video)..3 + usize::from(image);
            let layout = if tiled { Layout::TILED } else { Layout::Plain };
            let samples = sizes.iter().enumerate().map(|(i, size)| {
                let (t, h, w) = if alike { sizes[0]? } else { (*size)? };
                Some(noise(dtype, &[t, h, w, channels][axes.clone()], i))
            });
            (FieldSpec { layout, ..FieldSpec::new("x", dtype, role, axes.len()) }, samples.collect())
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn windows_equal_naive_indexing((spec, samples) in pictures(), cuts in any::<[u8; 6]>()) {
        let folder = tempfile::tempdir().unwrap();
        let store = write(&folder.path().join("a.reel"), &spec, &samples, 1);
        prop_assert_eq!(store.verify(|_| {}).unwrap(), vec![]);
        let field = store.field("x").unwrap();
        for (index, sample) in samples.iter().enumerate() {
            prop_assert_eq!(&field.read(index).unwrap(), sample);
            let (Some(array), Some(whole)) = (sample, field.window(index).unwrap()) else { continue };
            let (frames, Rect { height, width, .. }) = (whole.frames.len(), whole.rect);
            let cut = |i: usize, len: usize| usize::from(cuts[i]) % (len + 1);
            let (t, y, x) = (cut(0, frames), cut(1, height), cut(2, width));
            let step = 1 + cut(3, 1);
            let rect = Rect { y, x, height: cut(4, height - y), width: cut(5, width - x) };
            let window = Window { frames: Frames::stepped(t, step, (frames - t).div_ceil(step)), rect };
            if window.frames.is_empty() {
                continue;
            }
            let pixel = array.bytes().len() / (frames * height * width).max(1);
            let mut expected = Vec::<u8>::new();
            for t in (t..frames).step_by(step) {
                for y in y..rect.bottom() {
                    expected.extend(&array.bytes()[((t * height + y) * width + x) * pixel..][..rect.width * pixel]);
                }
            }
            prop_assert_eq!(field.read_window(index, &window).unwrap().into_bytes(), expected);
        }
    }

    #[test]
    fn the_bytes_do_not_depend_on_how_samples_are_cut((spec, samples) in pictures()) {
        let folder = tempfile::tempdir().unwrap();
        let files = [1, usize::MAX].map(|piece| {
            let path = folder.path().join(format!("{piece}.reel"));
            write(&path, &spec, &samples, piece);
            std::fs::read(path).unwrap()
        });
        prop_assert!(files[0] == files[1]);
    }

    #[test]
    fn drawn_points_have_the_wanted_value((spec, samples) in pictures()) {
        let folder = tempfile::tempdir().unwrap();
        let field = write(&folder.path().join("a.reel"), &spec, &samples, 1).field("x").unwrap();
        for (index, array) in samples.iter().enumerate().filter_map(|(i, sample)| Some((i, sample.as_ref()?))) {
            let values: Vec<f64> = array.bytes().chunks(spec.dtype.size()).map(|e| spec.dtype.read_f64(e)).collect();
            match field.sample_points(index, 40, 3, None) {
                Err(_) => prop_assert!(spec.role != Role::Mask || values.iter().all(|&value| value == 0.0)),
                Ok(points) => {
                    let Rect { height, width, .. } = field.window(index).unwrap().unwrap().rect;
                    prop_assert_eq!(points.len(), 40);
                    prop_assert!(points.iter().all(|p| p.x < width && values[(p.frame * height + p.y) * width + p.x] != 0.0));
                }
            }
        }
    }
}

fn write_keyed(path: &Path, rows: &[(&str, &str)]) -> reelstore::Result<Store> {
    let mut writer = Writer::create(path, WriterOptions::default())?;
    let key = writer.add_field(FieldSpec::text("key"))?;
    let split = writer.add_field(FieldSpec::category("split", Vec::new()))?;
    for row in rows {
        writer.append_text(split, row.0)?;
        writer.append_text(key, row.1)?;
        writer.end_sample()?;
    }
    writer.finish()?;
    Store::open(path)
}

#[test]
fn a_key_that_two_splits_share_needs_a_subset() {
    let folder = tempfile::tempdir().unwrap();
    let rows = [("val", "b"), ("train", "c"), ("val", "a"), ("train", "a")];
    let store = write_keyed(&folder.path().join("a.reel"), &rows).unwrap();
    assert_eq!(store.split_names().unwrap(), ["train", "val"]);
    assert_eq!(store.index_of("c").unwrap(), 1);
    assert!(matches!(store.index_of("a"), Err(Error::Invalid(_))));
    assert!(matches!(store.index_of("d"), Err(Error::NotFound(_))));
    let train = store.split("TRAIN").unwrap();
    assert_eq!(train.sample_number(train.index_of("a").unwrap()).unwrap(), 3);
}

#[test]
fn a_key_repeated_within_a_split_leaves_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let error = write_keyed(&folder.path().join("a.reel"), &[("val", "a"), ("train", "a"), ("val", "a")])
        .unwrap_err();
    assert_eq!(error.to_string(), r#"samples 0 and 2 of split "val" both have the key "a""#);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_resumed_build_equals_an_unbroken_one_even_if_the_largest_field_did_not_stream() {
    let folder = tempfile::tempdir().unwrap();
    let build = |name: &str, stop: usize| {
        let options = WriterOptions { resume: Some("token".into()), ..WriterOptions::default() };
        let mut writer = Writer::create(folder.path().join(name), options).unwrap();
        let fields = ["small", "large"]
            .map(|name| writer.add_field(FieldSpec::new(name, DType::U8, Role::Mask, 2)).unwrap());
        let first = writer.len();
        for sample in first..stop {
            writer.append_array(fields[0], &noise(DType::U8, &[300 + sample, 333], sample)).unwrap();
            writer.append_array(fields[1], &noise(DType::U8, &[500, 333], sample)).unwrap();
            writer.end_sample().unwrap();
            if sample == 4 {
                writer.commit(b"").unwrap();
            }
        }
        if stop == 24 {
            writer.finish().unwrap();
        }
        first
    };
    assert_eq!([build("whole", 24), build("broken", 19), build("broken", 24)], [0, 0, 5]);
    assert!(
        std::fs::read(folder.path().join("whole")).unwrap()
            == std::fs::read(folder.path().join("broken")).unwrap()
    );
    let small = Store::open(folder.path().join("broken")).unwrap().field("small").unwrap();
    assert_eq!(small.read(23).unwrap(), Some(noise(DType::U8, &[323, 333], 23)));
}

#[test]
fn a_store_too_large_to_be_written_through_the_cache_reads_back() {
    let folder = tempfile::tempdir().unwrap();
    // Each is rolled back once, which cuts into pages that have gone to the disk.
    let sample = |value| Some(Array::new(DType::U8, &[7_000_001], vec![value; 7_000_001]).unwrap());
    let (spec, samples) =
        (FieldSpec::new("x", DType::U8, Role::Tensor, 1), Vec::from_iter((1..8).map(sample)));
    let field = write(&folder.path().join("a.reel"), &spec, &samples, usize::MAX).field("x").unwrap();
    assert!(samples.iter().enumerate().all(|(index, sample)| field.read(index).unwrap() == *sample));
}
