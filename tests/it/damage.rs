//! A damaged store gives an error or the right data, through every way of reading it.
//!
//! The ignored tests are the same over all frozen files, with loaders throughout.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use reelstore::{Array, DType, Error, FieldSpec, Role, Store, Writer, WriterOptions};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::forgery::{STORES, number, read_forged_store, reseal, resume_forged_journal, structure};
use crate::readings::Readings;

/// A scratch file that holds one version of a store after another.
struct Copy(NamedTempFile);

impl Copy {
    fn of(bytes: &[u8]) -> Self {
        let copy = Self(NamedTempFile::new().unwrap());
        copy.write(0, bytes);
        copy
    }

    fn write(&self, offset: usize, bytes: &[u8]) {
        self.0.as_file().write_all_at(bytes, offset as u64).unwrap();
    }

    fn open(&self) -> reelstore::Result<Store> {
        Store::open(self.0.path())
    }
}

fn is_sound(store: &Store) -> bool {
    store.verify(|_| {}).is_ok_and(|damage| damage.is_empty())
}

fn truncate_everywhere(sound: &[u8]) {
    let copy = Copy::of(&[sound, &[0]].concat());
    for len in (0..=sound.len() + 1).rev().filter(|&len| len != sound.len()) {
        copy.0.as_file().set_len(len as u64).unwrap();
        let error = copy.open().unwrap_err();
        assert!(matches!(error, Error::Format { .. }), "{error}");
        assert!(
            !(8..sound.len()).contains(&len) || error.to_string().contains("truncated"),
            "{len}: {error}"
        );
    }
    println!("{} lengths tried", sound.len() + 1);
}

/// Flips a bit of each `step`th byte. Loaders read every `loader_step`th of those copies.
fn flip_bytes(sound: &[u8], step: usize, loader_step: usize) {
    let copy = Copy::of(sound);
    let expected = Readings::of(&copy.open().unwrap(), true);
    for (count, offset) in (0..sound.len()).step_by(step).enumerate() {
        copy.write(offset, &[sound[offset] ^ 1 << (count % 8)]);
        if let Ok(store) = copy.open() {
            let found = Readings::of(&store, count % loader_step == 0);
            assert!(found.wrong(&expected).is_empty(), "byte {offset}: {:?}", found.wrong(&expected));
            assert!(!is_sound(&store), "byte {offset}");
        }
        copy.write(offset, &sound[offset..=offset]);
    }
    println!("{} bytes flipped", sound.len().div_ceil(step));
}

/// Gives each word and half word of the structure absurd values, and values near its own.
fn forge_words(sound: &[u8], loader_step: usize) {
    let copy = Copy::of(sound);
    let (expected, mut count) = (Readings::of(&copy.open().unwrap(), false), 0);
    for offset in structure(sound) {
        let old = number(sound, offset, 8);
        let near = [0, old.wrapping_sub(1), old.wrapping_add(1), old.wrapping_add(4096), old << 1, old >> 1];
        let halves = [old | 0xffff_ffff, old | 0xffff_ffff << 32, old ^ 1 << 32, 1 << 24, usize::MAX];
        let absurd = [
            1 << 31,
            1 << 40,
            1 << 62,
            (1 << 63) - 1,
            1 << 63,
            (old | 8).wrapping_neg() | 1 << 63,
            usize::MAX - 1,
        ];
        for value in [&near[..], &halves, &absurd].concat().into_iter().filter(|&value| value != old) {
            let mut file = sound.to_vec();
            file[offset..][..8].copy_from_slice(&value.to_le_bytes());
            reseal(&mut file, sound);
            copy.write(0, &file);
            count += 1;
            let Ok(store) = copy.open() else { continue };
            let found = Readings::of(&store, count % loader_step == 0);
            let known = |key: &&(String, &str, usize)| key.1 == "read" && expected.0.contains_key(key);
            let wrong: Vec<_> = found.wrong(&expected).into_iter().filter(known).collect();
            // A plausible value may describe another store, which then only has to be read without harm.
            assert!(wrong.is_empty() || !absurd.contains(&value), "{value:#x} at {offset:#x}: {wrong:?}");
            let _ = store.verify(|_| {});
        }
    }
    println!("{count} words forged");
}

#[test]
fn the_loaders_that_read_damaged_stores_all_work_on_a_sound_one() {
    let readings = Readings::of(&Copy::of(STORES[3]).open().unwrap(), true).0;
    let batches = || readings.iter().filter(|(key, _)| ["batch", "loader"].contains(&key.1));
    assert_eq!(Vec::from_iter(batches().filter(|(_, hash)| hash.is_none())), []);
    assert!(batches().count() > 30);
}

#[test]
fn a_store_of_any_other_length_is_refused() {
    truncate_everywhere(STORES[0]);
}

#[test]
fn a_flipped_bit_never_gives_wrong_data_and_verify_finds_it() {
    flip_bytes(STORES[0], 1, 509);
    STORES[1..4].iter().for_each(|sound| flip_bytes(sound, 1021, 4));
}

#[test]
fn absurd_numbers_under_matching_checksums_never_give_wrong_samples() {
    forge_words(STORES[0], 5);
    forge_words(STORES[2], 11);
}

#[test]
#[ignore = "takes minutes"]
fn every_frozen_file_survives_every_truncation_and_flip() {
    for sound in STORES {
        truncate_everywhere(sound);
        flip_bytes(sound, 1, 61);
    }
}

#[test]
#[ignore = "takes minutes"]
fn every_frozen_file_survives_absurd_numbers() {
    STORES.iter().for_each(|sound| forge_words(sound, 1));
}

/// The JSON pointers of `value` and of everything within it.
fn pointers(value: &Value, here: String) -> Vec<String> {
    let parts: Vec<_> = match value {
        Value::Object(members) => members.iter().map(|(name, part)| (name.clone(), part)).collect(),
        Value::Array(parts) => {
            parts.iter().take(2).enumerate().map(|(i, part)| (i.to_string(), part)).collect()
        }
        _ => Vec::new(),
    };
    let inner = parts.into_iter().flat_map(|(name, part)| pointers(part, format!("{here}/{name}")));
    inner.chain([here.clone()]).collect()
}

#[test]
fn absurd_attributes_never_change_a_sample() {
    let (sound, mut count) = (STORES[1], 0);
    let (copy, start) = (Copy::of(sound), number(sound, 72, 8));
    let expected = Readings::of(&copy.open().unwrap(), false);
    let attributes: Value = serde_json::from_slice(&sound[start..][..number(sound, 80, 8)]).unwrap();
    let deep = (0..500).fold(json!(0), |inner, _| Value::Array(vec![inner]));
    let values =
        [json!(null), json!(0), json!(i64::MIN), json!(u64::MAX), json!(-1e308), json!(""), json!([]), deep];
    for pointer in pointers(&attributes, String::new()) {
        for value in &values {
            let (mut changed, mut file) = (attributes.clone(), sound.to_vec());
            *changed.pointer_mut(&pointer).unwrap() = value.clone();
            let text = changed.to_string();
            file[start..][..text.len()].copy_from_slice(text.as_bytes());
            file[80..88].copy_from_slice(&text.len().to_le_bytes());
            reseal(&mut file, sound);
            copy.write(0, &file);
            let found =
                Readings::of(&copy.open().unwrap(), pointer.contains("mask") || pointer.contains("label"));
            assert!(found.wrong(&expected).iter().all(|key| key.1 != "read"), "{pointer} = {value}");
            count += 1;
        }
    }
    println!("{count} attributes forged");
}

#[test]
fn inputs_that_the_fuzzer_found_do_no_harm() {
    let folder = tempfile::tempdir().unwrap();
    for (name, target) in
        [("store", read_forged_store as fn(&Path, &[u8])), ("journal", resume_forged_journal)]
    {
        for input in Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/inputs").join(name).read_dir().unwrap()
        {
            target(folder.path(), &fs::read(input.unwrap().path()).unwrap());
        }
    }
}

/// A store of `count` samples of 10,000 bytes, the offset of the first, and the file to damage them through.
fn rows(path: &Path, count: usize) -> (Store, u64, File) {
    let mut writer = Writer::create(path, WriterOptions::default()).unwrap();
    let (key, x) = (FieldSpec::text("key"), FieldSpec::new("x", DType::U8, Role::Tensor, 1));
    let [key, x] = [key, x].map(|spec| writer.add_field(spec).unwrap());
    for sample in 0..count {
        writer.append_array(x, &Array::from_slice(&[10_000], &[7u8; 10_000]).unwrap()).unwrap();
        writer.append_text(key, &format!("row{sample}")).unwrap();
        writer.end_sample().unwrap();
    }
    writer.finish().unwrap();
    let store = Store::open(path).unwrap();
    let offset = store.field("x").unwrap().array_in_file().unwrap().0;
    (store, offset, File::options().write(true).open(path).unwrap())
}

#[test]
fn verify_and_reads_name_exactly_the_samples_on_damaged_pages() {
    let folder = tempfile::tempdir().unwrap();
    let (store, offset, file) = rows(&folder.path().join("a.reel"), 300);
    // The middle of one sample, and a page that two others share.
    for at in [35_000, 2_500_000] {
        file.write_all_at(&[0], offset + at).unwrap();
    }
    let damage = store.verify(|_| {}).unwrap();
    assert_eq!(Vec::from_iter(damage.iter().map(|part| part.sample)), [Some(3), Some(249), Some(250)]);
    assert_eq!(damage[0].place, r#"field "x" of sample 3 ("row3")"#);
    let field = store.field("x").unwrap();
    assert_eq!(Vec::from_iter((0..300).filter(|&sample| field.read(sample).is_err())), [3, 249, 250]);
    assert!(matches!(field.read(3), Err(Error::Corrupt { place, .. }) if place == damage[0].place));
}

#[test]
fn a_store_that_is_truncated_while_open_gives_errors_for_what_was_not_yet_read() {
    let folder = tempfile::tempdir().unwrap();
    let (store, offset, file) = rows(&folder.path().join("a.reel"), 30);
    file.set_len(offset + 20_000).unwrap();
    let readings = Readings::of(&store, true);
    assert!(
        readings.0.iter().all(|(key, hash)| hash.is_none() || !["read", "batch", "loader"].contains(&key.1))
    );
    assert!(store.field("x").unwrap().read(9).unwrap_err().to_string().contains("truncated"));
    assert!(store.verify(|_| {}).is_err());
}

#[test]
fn keys_that_need_a_newer_version_are_not_replaced_by_numbers() {
    let mut file = STORES[0].to_vec();
    file[256 + 24..][..4].copy_from_slice(b"zstd");
    reseal(&mut file, STORES[0]);
    let store = Copy::of(&file).open().unwrap();
    assert!(store.key(0).unwrap_err().to_string().contains("needs a newer"));
    assert!(store.field("frames").unwrap().read(0).is_ok());
}
