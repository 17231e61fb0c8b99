//! The start of a file: header, field table and names.

use std::collections::HashSet;
use std::fmt;

use bytemuck::{Pod, Zeroable};
use sha2::{Digest, Sha256};

use super::entry::RawEntry;
use super::{Entry, KEY, MAX_FIELDS, MAX_NAME_LEN, PAGE, Parsed, RawRegion, Region, VERSION};

const MAGIC: [u8; 8] = *b"\x89REL\r\n\x1a\n";
pub(crate) const HEADER_LEN: usize = size_of::<RawHeader>();
const ENTRY_LEN: usize = size_of::<RawEntry>();
const CRC: Region = 12..16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RawHeader {
    magic: [u8; 8],
    version: u32,
    crc: u32,
    required_features: u64,
    header_len: u32,
    entry_len: u32,
    fields: u32,
    names_len: u32,
    samples: u64,
    file_len: u64,
    key_order: RawRegion,
    attributes: RawRegion,
    checksums: RawRegion,
    fingerprint: [u8; 32],
    reserved: [u8; 120],
}

/// A SHA-256 digest that tells stores apart. Prints as hexadecimal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub [u8; 32]);

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// Everything that is validated when a file is opened.
#[derive(Clone, Debug, Default)]
pub(crate) struct Head {
    pub samples: usize,
    pub entries: Vec<Entry>,
    /// Fields that only a later version can read: the name, and what is unknown about it.
    pub unreadable: Vec<(String, String)>,
    /// The field table and the names.
    pub table: Region,
    pub key_order: Region,
    pub attributes: Region,
    /// The pages that have checksums. The checksums follow them and end the file.
    pub body: Region,
    pub fingerprint: Fingerprint,
}

fn head_crc(head: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    [&head[..CRC.start], &[0; 4], &head[CRC.end..]].iter().for_each(|part| crc.update(part));
    crc.finalize()
}

impl Head {
    /// Where the body of a file with fields of these names starts.
    pub fn body_start<'a>(names: impl Iterator<Item = &'a str>) -> usize {
        (HEADER_LEN + names.map(|name| ENTRY_LEN + name.len()).sum::<usize>()).next_multiple_of(PAGE)
    }

    /// The checksums of the pages in `pages`, which is a page-aligned part of the body.
    pub fn checksums(&self, pages: &Region) -> Region {
        let at = |offset| self.body.end + (offset - self.body.start) / PAGE * 4;
        at(pages.start)..at(pages.end)
    }

    /// The fingerprint's digest, fed with all but the checksums.
    pub fn digest(&self, table: &[u8]) -> Sha256 {
        Sha256::new().chain_update((self.samples as u64).to_le_bytes()).chain_update(table)
    }

    /// The bytes of the field table and the names.
    pub fn table_bytes(&self) -> Vec<u8> {
        let (mut table, mut names) = (Vec::new(), Vec::new());
        for entry in &self.entries {
            table.extend(bytemuck::bytes_of(&entry.to_raw(names.len())));
            names.extend(entry.name.bytes());
        }
        [table, names].concat()
    }

    /// The bytes of header, field table and names.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (table, checksums) = (self.table_bytes(), self.checksums(&self.body));
        let header = RawHeader {
            magic: MAGIC,
            version: VERSION,
            header_len: HEADER_LEN as u32,
            entry_len: ENTRY_LEN as u32,
            fields: self.entries.len() as u32,
            names_len: (table.len() - self.entries.len() * ENTRY_LEN) as u32,
            samples: self.samples as u64,
            file_len: checksums.end as u64,
            key_order: RawRegion::new(&self.key_order),
            attributes: RawRegion::new(&self.attributes),
            checksums: RawRegion::new(&checksums),
            fingerprint: self.fingerprint.0,
            ..Zeroable::zeroed()
        };
        let mut bytes = [bytemuck::bytes_of(&header), &table].concat();
        let crc = head_crc(&bytes);
        bytes[CRC].copy_from_slice(&crc.to_le_bytes());
        bytes
    }

    /// Validates the head of a whole file, touching none of its other bytes.
    pub fn parse(file: &[u8]) -> Parsed<Self> {
        let (header, table) = checked_header(file)?;
        let samples = header.samples as usize;
        // Whatever a reader spends on each sample is thus bounded by the size of the file.
        if samples > file.len() {
            return Err(format!("the header claims {samples} samples in {} bytes", file.len()));
        }
        let body = table.end.next_multiple_of(PAGE)..header.checksums.offset as usize;
        let checksums_len = body.len() / PAGE * 4;
        if body.start > body.end
            || body.end % PAGE != 0
            || header.checksums.len != checksums_len as u64
            || body.end.checked_add(checksums_len) != Some(file.len())
        {
            return Err("the checksums are misplaced".into());
        }
        let mut head = Self {
            samples,
            key_order: header.key_order.check("the key order", &body, 8)?,
            attributes: header.attributes.check("the attribute region", &body, 8)?,
            fingerprint: Fingerprint(header.fingerprint),
            table: table.clone(),
            body,
            ..Self::default()
        };

        let (entries, names) = file[table].split_at(header.fields as usize * header.entry_len as usize);
        let mut seen = HashSet::new();
        for entry in entries.chunks_exact(header.entry_len as usize) {
            let raw: RawEntry = bytemuck::pod_read_unaligned(&entry[..ENTRY_LEN]);
            let name =
                (names.get(raw.name_offset as usize..).and_then(|rest| rest.get(..raw.name_len as usize)))
                    .filter(|name| (1..=MAX_NAME_LEN).contains(&name.len()))
                    .and_then(|name| str::from_utf8(name).ok())
                    .ok_or("a field's name is malformed")?;
            if !seen.insert(name) {
                return Err(format!("two fields are named {name:?}"));
            }
            match Entry::parse(&raw, name, samples, &head.body)? {
                Ok(entry) => head.entries.push(entry),
                Err(unknown) => head.unreadable.push((name.to_owned(), unknown)),
            }
        }
        if head.key_order.len() != if seen.contains(KEY) { samples * 8 } else { 0 } {
            return Err(format!(
                "a key order of {} bytes does not fit {samples} samples",
                head.key_order.len()
            ));
        }
        head.check_regions_apart()?;
        Ok(head)
    }

    fn check_regions_apart(&self) -> Parsed<()> {
        let of_fields = (self.entries.iter())
            .flat_map(|entry| [&entry.data, &entry.index, &entry.value_table, &entry.value_data]);
        let mut regions: Vec<_> = of_fields.chain([&self.key_order, &self.attributes]).collect();
        regions.retain(|region| !region.is_empty());
        regions.sort_unstable_by_key(|region| region.start);
        match regions.windows(2).find(|pair| pair[0].end > pair[1].start) {
            Some(pair) => Err(format!("two regions overlap at offset {}", pair[1].start)),
            None => Ok(()),
        }
    }
}

/// The header of a whole file of a known version, and where its field table and names lie.
fn checked_header(file: &[u8]) -> Parsed<(RawHeader, Region)> {
    let cut_short = |expected| {
        format!("the store is truncated: it has {} of {expected} bytes; copy or build it again", file.len())
    };
    if file.starts_with(&MAGIC[..4]) && file.len() >= MAGIC.len() && !file.starts_with(&MAGIC) {
        return Err("the store is damaged, as by a transfer in text mode; copy it again as binary".into());
    } else if !file.starts_with(&MAGIC) {
        return Err("not a reelstore file; `reelstore build` makes one".into());
    }
    let header: RawHeader =
        bytemuck::pod_read_unaligned(file.get(..HEADER_LEN).ok_or_else(|| cut_short(HEADER_LEN))?);
    if header.version > VERSION {
        return Err(format!(
            "format version {} needs a newer reelstore; this one reads {VERSION}",
            header.version
        ));
    }
    let (header_len, entry_len, fields) =
        (header.header_len as usize, header.entry_len as usize, header.fields as usize);
    let damaged = "the header is damaged; copy or build the store again";
    // These bounds come first, so that a damaged length cannot make the checksum read a whole large file.
    let bounded = (HEADER_LEN..=PAGE).contains(&header_len)
        && (ENTRY_LEN..=PAGE).contains(&entry_len)
        && fields <= MAX_FIELDS
        && header.names_len as usize <= fields * MAX_NAME_LEN;
    if header.version == 0 || !bounded {
        return Err(damaged.into());
    }
    let table = header_len..header_len + fields * entry_len + header.names_len as usize;
    let file_len = header.file_len as usize;
    match file.get(..table.end) {
        None if file.len() < file_len => Err(cut_short(file_len)),
        head if head.map(head_crc) != Some(header.crc) => Err(damaged.into()),
        _ if header.required_features != 0 => Err(format!(
            "the store needs a newer reelstore (required features {:#x})",
            header.required_features
        )),
        _ if file.len() < file_len => Err(cut_short(file_len)),
        _ if file.len() > file_len => {
            Err(format!("the store should have {file_len} bytes, but has {}", file.len()))
        }
        _ => Ok((header, table)),
    }
}
