//! Stores at the limits: many columns, offsets past 4 GiB, and samples that hold next to nothing.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use half::f16;
use reelstore::array::{Frames, Rect, Window};
use reelstore::format::MAX_EMPTY_DIM;
use reelstore::{Array, BatchOptions, Crop, DType, Error, FieldSpec, Loader, LoaderOptions, Role, Store};
use reelstore::{Writer, WriterOptions};

use crate::forgery::{STORES, number, reseal};

fn create(path: &Path) -> Writer {
    Writer::create(path, WriterOptions::default()).unwrap()
}

#[test]
fn five_hundred_columns_with_gaps_read_back() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.reel");
    let cell = |sample: usize, column: usize| (sample != column).then_some((sample * 1000 + column) as i64);
    let mut writer = create(&path);
    for column in 0..500 {
        writer.add_field(FieldSpec::new(format!("column {column}"), DType::I64, Role::Tensor, 0)).unwrap();
    }
    for sample in 0..100 {
        for column in 0..500 {
            cell(sample, column).inspect(|&cell| writer.append_array(column, &Array::scalar(cell)).unwrap());
        }
        writer.end_sample().unwrap();
    }
    writer.finish().unwrap();
    let store = Store::open(path).unwrap();
    assert_eq!(store.verify(|_| {}).unwrap(), []);
    for column in 0..500 {
        let field = store.field(&format!("column {column}")).unwrap();
        assert!((0..100).all(|sample| field.integer(sample).unwrap() == cell(sample, column)));
    }
}

#[test]
fn verify_follows_keys_and_rows_through_many_samples() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.reel");
    let mut writer = create(&path);
    writer.add_field(FieldSpec::text("key")).unwrap();
    for sample in 0..70_000 {
        writer.append_text(0, &sample.to_string()).unwrap();
        writer.end_sample().unwrap();
    }
    writer.finish().unwrap();
    assert_eq!(Store::open(&path).unwrap().verify(|_| {}).unwrap(), []);

    // Two neighbours in the key order change places, where one thread's share ends and the next begins.
    let sound = std::fs::read(&path).unwrap();
    let mut file = sound.clone();
    file[number(&sound, 56, 8) + 65_535 * 8..][..16].rotate_left(8);
    reseal(&mut file, &sound);
    std::fs::write(&path, file).unwrap();
    assert!(Store::open(&path).unwrap().verify(|_| {}).unwrap_err().to_string().contains("not sorted"));
}

#[test]
fn a_key_is_found_without_reading_the_other_keys() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.reel");
    let (mut writer, key) = (create(&path), |sample: usize| format!("{sample:04096}"));
    writer.add_field(FieldSpec::text("key")).unwrap();
    for sample in 0..1024 {
        writer.append_text(0, &key(sample)).unwrap();
        writer.end_sample().unwrap();
    }
    writer.finish().unwrap();
    // Each key has a page to itself. A bisection for the first visits only it and the powers of two.
    let offset = Store::open(&path).unwrap().field("key").unwrap().array_in_file().unwrap().0;
    let file = File::options().write(true).open(&path).unwrap();
    for sample in (1..1024u64).filter(|sample| !sample.is_power_of_two()) {
        file.write_all_at(b"!", offset + sample * 4096).unwrap();
    }
    let store = Store::open(&path).unwrap();
    assert_eq!(store.index_of(&key(0)).unwrap(), 0);
    assert!(matches!(store.index_of(&key(700)), Err(Error::Corrupt { .. })));
}

#[test]
fn offsets_past_4_gib_reach_the_right_bytes() {
    // The tiny store as a sparse file, in which the first video starts with 2^30 + 1024 more frames of zeros.
    const HOLE: usize = (1 << 32) + 4096;
    let mut bytes = STORES[0].to_vec();
    let (header, key, mask) = ([48, 56, 72, 88], [0x180], [0x380, 0x390, 0x3a0, 0x3b0]);
    let frames = [0x288, 0x290, 0x1018, 0x1040];
    let moved = [&header[..], &key, &mask, &frames].concat().into_iter().map(|at| (at, HOLE));
    for (at, more) in moved.chain([(48, HOLE / 1024), (96, HOLE / 1024), (0x1020, HOLE / 4)]) {
        let value = number(&bytes, at, 8) + more;
        bytes[at..][..8].copy_from_slice(&value.to_le_bytes());
    }
    bytes[12..16].fill(0);
    let crc = crc32fast::hash(&bytes[..0x40d]);
    bytes[12..16].copy_from_slice(&crc.to_le_bytes());
    let (head, body) = bytes[..0x5000].split_at(4096);
    let checksum = |page: &[u8]| crc32fast::hash(page).to_le_bytes();
    let checksums =
        [checksum(&[0; 4096]).repeat(HOLE / 4096), body.chunks(4096).flat_map(checksum).collect()];
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().write_all_at(head, 0).unwrap();
    file.as_file().write_all_at(&[body, &checksums.concat()].concat(), (4096 + HOLE) as u64).unwrap();

    let store = Store::open(file.path()).unwrap();
    let (frames, second) = (store.field("frames").unwrap(), [100, 107, 114, 121]);
    assert_eq!(frames.view::<u8>(store.index_of("a").unwrap()).unwrap().unwrap(), second);
    let window = Window {
        frames: Frames::stepped(HOLE / 4 - 1, 1, 3),
        rect: Rect { y: 1, x: 1, height: 1, width: 1 },
    };
    assert_eq!(frames.read_window(0, &window).unwrap().bytes(), [0, 31, 59]);
    assert_eq!(store.field("mask").unwrap().sample_points(0, 9, 0, Some(&[0])).unwrap()[0].x, 0);
    for cache_bytes in [None, Some(0)] {
        let batch = BatchOptions { fields: Some(vec!["frames".into()]), ..BatchOptions::default() };
        let options =
            LoaderOptions { crop: Some(Crop::Center((2, 2))), cache_bytes, batch, ..Default::default() };
        let batch =
            Loader::new(&store.select([1]).unwrap(), options).unwrap().iter().next().unwrap().unwrap();
        assert_eq!(batch.array("frames").unwrap().as_slice::<u8>().unwrap(), second);
    }
}

#[test]
fn many_samples_without_any_bytes_read_back() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.reel");
    let mut writer = create(&path);
    writer.add_field(FieldSpec::new("x", DType::F32, Role::Tensor, 2)).unwrap();
    let empty = |width| Array::new(DType::F32, &[0, width], Vec::new()).unwrap();
    assert!(matches!(writer.append_array(0, &empty(MAX_EMPTY_DIM + 1)), Err(Error::Invalid(_))));
    for _ in 0..20_000 {
        writer.append_array(0, &empty(MAX_EMPTY_DIM)).unwrap();
        writer.end_sample().unwrap();
    }
    writer.finish().unwrap();
    let store = Store::open(path).unwrap();
    assert_eq!(store.verify(|_| {}).unwrap(), []);
    assert_eq!(store.field("x").unwrap().read(19_999).unwrap(), Some(empty(MAX_EMPTY_DIM)));
}

#[test]
fn a_float_mask_beyond_the_integers_goes_without_a_value_index() {
    let folder = tempfile::tempdir().unwrap();
    let masks = [
        Array::from_slice(&[1, 2], &[f16::ZERO, f16::INFINITY]),
        Array::from_slice(&[1, 2], &[0.0, 2f32.powi(63)]),
    ];
    for mask in masks.map(Result::unwrap) {
        let path = folder.path().join(mask.dtype().name());
        let mut writer = create(&path);
        writer.add_field(FieldSpec::new("x", mask.dtype(), Role::Mask, 2)).unwrap();
        writer.append_array(0, &mask).unwrap();
        writer.end_sample().unwrap();
        writer.finish().unwrap();
        let field = Store::open(path).unwrap().field("x").unwrap();
        assert_eq!(field.values().unwrap(), None);
        assert_eq!(field.sample_points(0, 1, 0, None).unwrap()[0].x, 1);
    }
}
