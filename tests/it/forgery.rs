//! Stores and journals that are changed at will and then given matching checksums. The fuzzer uses these too.

use std::fs;
use std::path::Path;

use reelstore::{Array, DType, FieldSpec, Result, Role, Store, Writer, WriterOptions};
use sha2::{Digest, Sha256};

use crate::readings::Readings;

const PAGE: usize = 4096;

/// The frozen files that have samples.
pub const STORES: [&[u8]; 5] = [
    include_bytes!("../../format-spec/samples/v1/tiny.reel"),
    include_bytes!("../../format-spec/samples/v1/roles.reel"),
    include_bytes!("../../format-spec/samples/v1/later_writer.reel"),
    include_bytes!("../../format-spec/samples/v1/layouts.reel"),
    include_bytes!("../../format-spec/samples/v1/dtypes.reel"),
];

/// The little-endian number of `len` bytes at `offset`.
pub fn number(bytes: &[u8], offset: usize, len: usize) -> usize {
    bytes[offset..][..len].iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

fn head_len(file: &[u8]) -> usize {
    number(file, 24, 4) + number(file, 32, 4) * number(file, 28, 4) + number(file, 36, 4)
}

/// The offsets of the words in a sound store that describe its samples: all but data, attributes and reserved ones.
pub fn structure(file: &[u8]) -> Vec<usize> {
    let region = |at| number(file, at, 8)..number(file, at, 8) + number(file, at + 8, 8);
    let mut parts = vec![8..104, region(56)];
    for entry in (0..number(file, 32, 4)).map(|field| number(file, 24, 4) + field * number(file, 28, 4)) {
        parts.extend([entry..entry + 64 + 8 * number(file, entry + 40, 4), entry + 128..entry + 192]);
        parts.extend([144, 160, 176].map(|at| region(entry + at)));
    }
    parts.into_iter().flat_map(|part| part.step_by(8)).collect()
}

/// Recomputes all checksums and the fingerprint of `file`, which was `sound` before some bytes were replaced.
pub fn reseal(file: &mut [u8], sound: &[u8]) {
    let (body, end) = (head_len(sound).next_multiple_of(PAGE), number(sound, 88, 8));
    let checksums: Vec<u8> =
        file[body..end].chunks(PAGE).flat_map(|page| crc32fast::hash(page).to_le_bytes()).collect();
    file[end..].copy_from_slice(&checksums);
    let fits = number(file, 32, 4) <= file.len() && head_len(file) <= file.len();
    let head = if fits { head_len(file) } else { head_len(sound) };
    let table = &file[number(file, 24, 4).min(head)..head];
    let fingerprint =
        Sha256::new().chain_update(&file[40..48]).chain_update(table).chain_update(checksums).finalize();
    file[104..136].copy_from_slice(&fingerprint);
    file[12..16].fill(0);
    let crc = crc32fast::hash(&file[..head]);
    file[12..16].copy_from_slice(&crc.to_le_bytes());
}

/// Reads a frozen store with changed words. The first byte picks it; then each 10 are a place and a mask to XOR.
pub fn read_forged_store(folder: &Path, input: &[u8]) {
    let Some((&choice, changes)) = input.split_first() else { return };
    let sound = STORES[usize::from(choice) % STORES.len()];
    let (mut file, mut places) = (sound.to_vec(), structure(sound));
    places.extend((0..number(sound, 80, 8)).step_by(8).map(|at| number(sound, 72, 8) + at));
    places.extend((PAGE..number(sound, 88, 8)).step_by(PAGE));
    for change in changes.chunks_exact(10) {
        let place = places[number(change, 0, 2) % places.len()];
        file[place..].iter_mut().zip(&change[2..]).for_each(|(byte, mask)| *byte ^= mask);
    }
    reseal(&mut file, sound);
    let path = folder.join("forged.reel");
    fs::write(&path, file).unwrap();
    if let Ok(store) = Store::open(path) {
        Readings::of(&store, choice >= 128);
        let _ = store.verify(|_| {});
    }
}

/// Writes the samples up to number `end`, going on from a commit if there is one.
fn write_up_to(target: &Path, end: usize) -> Result<Writer> {
    let options = WriterOptions { overwrite: true, resume: Some("t".into()), ..WriterOptions::default() };
    let mut writer = Writer::create(target, options)?;
    let image = writer.add_field(FieldSpec::new("image", DType::U8, Role::Image, 3))?;
    let mask = writer.add_field(FieldSpec::new("mask", DType::U8, Role::Mask, 2))?;
    let key = writer.add_field(FieldSpec::text("key"))?;
    let split = writer.add_field(FieldSpec::category("split", Vec::new()))?;
    for sample in writer.len()..end {
        writer.append_array(
            image,
            &Array::new(DType::U8, &[9 + sample, 2050, 1], vec![7; (9 + sample) * 2050])?,
        )?;
        writer.append_array(mask, &Array::new(DType::U8, &[2, 8200], vec![1; 16400])?)?;
        writer.append_text(key, &sample.to_string())?;
        writer.append_text(split, "train")?;
        writer.end_sample()?;
    }
    Ok(writer)
}

/// Resumes a build whose journal is changed. Each 4 bytes are a place, a kind of change, and a byte.
pub fn resume_forged_journal(folder: &Path, input: &[u8]) {
    let target = folder.join("resumed.reel");
    let partial = Writer::partial_folder(&target).unwrap();
    let _ = fs::remove_dir_all(&partial);
    write_up_to(&target, 2).unwrap().commit(b"").unwrap();
    let mut journal = fs::read(partial.join("journal")).unwrap().split_off(4);
    for change in input.chunks_exact(4) {
        let place = number(change, 0, 2) % journal.len();
        match change[2] % 4 {
            // 253 announces a number of 8 bytes.
            0 => drop(journal.splice(place..=place, [253].into_iter().chain([change[3]; 8]))),
            1 => journal.insert(place, change[3]),
            _ => journal[place] = change[3],
        }
    }
    fs::write(partial.join("journal"), [&crc32fast::hash(&journal).to_le_bytes(), &journal[..]].concat())
        .unwrap();
    if write_up_to(&target, 3).and_then(Writer::finish).is_ok() {
        Readings::of(&Store::open(target).expect("a finished store opens"), false);
    }
}
