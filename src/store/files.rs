//! The files of a store, seen as one table.

use std::collections::HashMap;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;

use super::file::MappedFile;
use crate::array::DType;
use crate::error::require;
use crate::format::{Entry, Role};
use crate::{Error, Result, sys};

/// Stores smaller than this are taken to fit in memory without asking the system.
const SURELY_FITS: usize = 256 << 20;

/// One field across all files.
pub(super) struct Column {
    pub name: String,
    pub dtype: DType,
    pub role: Role,
    pub dims: Vec<Option<usize>>,
    /// Its place in each file's field table.
    pub slots: Vec<usize>,
    /// The page after the last one read, to notice reading in order.
    pub cursor: AtomicUsize,
}

pub(super) struct Files {
    pub files: Vec<MappedFile>,
    /// The number of each file's first sample, and lastly the total.
    pub starts: Vec<usize>,
    pub columns: Vec<Column>,
    pub by_name: HashMap<String, usize>,
    exceeds_memory: OnceLock<bool>,
}

impl Files {
    pub fn open(paths: &[impl AsRef<Path>]) -> Result<Self> {
        require!(!paths.is_empty(), "no store was named");
        let files = paths.iter().map(|path| MappedFile::open(path.as_ref())).collect::<Result<Vec<_>>>()?;
        let mut starts = vec![0];
        starts.extend(files.iter().scan(0, |total, file| {
            *total += file.head.samples;
            Some(*total)
        }));
        let entries = &files[0].head.entries;
        let by_name: HashMap<_, _> = entries.iter().map(|entry| entry.name.clone()).zip(0..).collect();
        let mut slots = vec![Vec::with_capacity(files.len()); entries.len()];
        for (number, file) in files.iter().enumerate() {
            for (slot, entry) in file.head.entries.iter().enumerate() {
                let column =
                    by_name.get(&entry.name).ok_or_else(|| mismatch(file, &files[0], entry, "is missing"))?;
                slots[*column].push(slot);
            }
            if let Some(lacking) = slots.iter().position(|found| found.len() == number) {
                return Err(mismatch(&files[0], file, &entries[lacking], "is missing"));
            }
        }
        let columns = slots.into_iter().map(|slots| Column::new(&files, slots)).collect::<Result<_>>()?;
        Ok(Self { files, starts, columns, by_name, exceeds_memory: OnceLock::new() })
    }

    /// The number of the file that holds a sample, and the sample's number in it.
    #[inline]
    pub fn find(&self, sample: usize) -> (usize, usize) {
        let file =
            if self.files.len() == 1 { 0 } else { self.starts.partition_point(|&start| start <= sample) - 1 };
        (file, sample - self.starts[file])
    }

    /// Whether pages that were read once may well have left the page cache again.
    #[inline]
    pub fn exceeds_memory(&self) -> bool {
        self.exceeds_memory.get().copied().unwrap_or_else(|| {
            let len: usize = self.files.iter().map(|file| file.raw().len()).sum();
            let exceeds = len > SURELY_FITS && sys::available_memory().is_some_and(|room| len as u64 > room);
            *self.exceeds_memory.get_or_init(|| exceeds)
        })
    }
}

fn mismatch(has: &MappedFile, other: &MappedFile, entry: &Entry, problem: &str) -> Error {
    Error::Invalid(format!(
        "field {:?} of {} {problem} in {}; stores that are opened together need the same fields and categories \
         (`reelstore merge` reconciles categories)",
        entry.name,
        has.path.display(),
        other.path.display()
    ))
}

impl Column {
    fn new(files: &[MappedFile], slots: Vec<usize>) -> Result<Self> {
        let entries = || files.iter().zip(&slots).map(|(file, &slot)| (file, &file.head.entries[slot]));
        let (first_file, first) = (&files[0], &files[0].head.entries[slots[0]]);
        for (file, entry) in entries().skip(1) {
            if (entry.dtype, entry.role, entry.dims.len()) != (first.dtype, first.role, first.dims.len()) {
                return Err(mismatch(
                    first_file,
                    file,
                    first,
                    "has another dtype, role or number of dimensions",
                ));
            }
            let meaning = |file: &MappedFile| {
                let field = file.attributes()?.fields.get(&entry.name);
                Ok::<_, Error>(field.map(|field| (field.names.clone(), field.ignore)).unwrap_or_default())
            };
            if meaning(file)? != meaning(first_file)? {
                return Err(mismatch(first_file, file, first, "has other names or another ignore value"));
            }
        }
        let mut filled = entries().filter(|(_, entry)| entry.present > 0).map(|(_, entry)| &entry.dims);
        let mut dims = filled.next().unwrap_or(&first.dims).clone();
        for other in filled {
            dims.iter_mut().zip(other).for_each(|(dim, other)| *dim = dim.filter(|dim| Some(*dim) == *other));
        }
        Ok(Self {
            name: first.name.clone(),
            dtype: first.dtype,
            role: first.role,
            dims,
            slots,
            cursor: 0.into(),
        })
    }
}
