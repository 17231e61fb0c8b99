//! Reading stores: the map, checked reads, views and subsets.

mod fetch;
mod field;
mod file;
mod files;
mod keys;
mod points;
mod selection;
mod statistics;
mod stored;
mod strided;
mod structure;
mod verify;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub(crate) use fetch::{Fetched, whole_pages};
pub use field::{Field, Value};
pub(crate) use file::MappedFile;
use files::Files;
pub use points::Point;
pub(crate) use points::{Candidates, Wanted};
use selection::Selection;
use sha2::{Digest, Sha256};
pub(crate) use stored::Stored;
pub use verify::Damage;

use crate::format::{Attributes, Fingerprint, SPLIT};
use crate::{Error, Result};

/// An immutable table of samples by named fields: one file, several, or a subset of either.
///
/// Cloning is cheap, and subsets share the files' maps.
#[derive(Clone)]
pub struct Store {
    files: Arc<Files>,
    selection: Selection,
    /// For each field, one more than the number of samples that have it, once that has been counted.
    counts: Arc<[AtomicUsize]>,
}

impl Store {
    /// Opens a store, reading only its header and field table.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_all(&[path])
    }

    /// Opens stores with the same fields and categories as one.
    pub fn open_all(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let files = Files::open(paths)?;
        Ok(Self::new(Arc::new(files), None))
    }

    /// These samples of the files, or all.
    fn new(files: Arc<Files>, selection: Option<Selection>) -> Self {
        let selection = selection.unwrap_or(Selection::Range(0..files.starts[files.files.len()]));
        Self { counts: files.columns.iter().map(|_| AtomicUsize::new(0)).collect(), files, selection }
    }

    /// The number of samples.
    pub fn len(&self) -> usize {
        self.selection.len()
    }

    /// Whether there are no samples.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The absolute paths of the files.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.files.iter().map(|file| file.path.as_path())
    }

    /// The size of the files in bytes, whatever the subset.
    pub fn file_len(&self) -> u64 {
        self.files.files.iter().map(|file| file.raw().len() as u64).sum()
    }

    /// The fields in the order they were written, `key` and `split` among them.
    pub fn fields(&self) -> impl ExactSizeIterator<Item = Field> {
        (0..self.files.columns.len()).map(|column| Field::new(self.clone(), column))
    }

    /// The field of this name.
    pub fn field(&self, name: &str) -> Result<Field> {
        self.try_field(name)?.ok_or_else(|| {
            let names: Vec<_> = self.files.columns.iter().map(|column| &column.name).collect();
            Error::NotFound(format!("there is no field {name:?}; the fields are {names:?}"))
        })
    }

    /// The field of this name, if there is one. Fails for a field that needs a newer version.
    pub fn try_field(&self, name: &str) -> Result<Option<Field>> {
        self.refuse_unreadable(|unreadable| unreadable == name)?;
        Ok(self.files.by_name.get(name).map(|&column| Field::new(self.clone(), column)))
    }

    /// Like [`Store::fields`], but fails rather than leave out a field that needs a newer version.
    pub fn all_fields(&self) -> Result<Vec<Field>> {
        self.refuse_unreadable(|_| true)?;
        Ok(self.fields().collect())
    }

    fn refuse_unreadable(&self, wanted: impl Fn(&str) -> bool) -> Result<()> {
        for file in &self.files.files {
            if let Some((name, unknown)) = file.head.unreadable.iter().find(|(name, _)| wanted(name)) {
                let problem = format!("field {name:?} has the {unknown}, which needs a newer reelstore");
                return Err(Error::format(&file.path, problem));
            }
        }
        Ok(())
    }

    /// What the first file records besides its samples.
    pub fn attributes(&self) -> Result<&Attributes> {
        self.files.files[0].attributes()
    }

    /// What each file records besides its samples.
    pub fn attributes_by_file(&self) -> impl Iterator<Item = Result<&Attributes>> {
        self.files.files.iter().map(MappedFile::attributes)
    }

    /// Tells these files' content from any other, whatever the subset.
    pub fn fingerprint(&self) -> Fingerprint {
        match &self.files.files[..] {
            [file] => file.head.fingerprint,
            files => {
                let digest =
                    files.iter().fold(Sha256::new(), |sha, file| sha.chain_update(file.head.fingerprint.0));
                Fingerprint(digest.finalize().into())
            }
        }
    }

    /// The samples at these positions, in this order.
    pub fn select(&self, indices: impl IntoIterator<Item = usize>) -> Result<Self> {
        let samples = indices.into_iter().map(|index| self.sample_number(index)).collect::<Result<_>>()?;
        Ok(Self::new(self.files.clone(), Some(Selection::new(samples))))
    }

    /// The number that the sample at `index` has among all samples of the files.
    #[inline]
    pub fn sample_number(&self, index: usize) -> Result<usize> {
        self.selection.get(index).ok_or_else(|| {
            Error::OutOfRange(format!("index {index} is out of range for a store of {} samples", self.len()))
        })
    }

    /// The samples' numbers as one range, if they are consecutive.
    pub fn sample_range(&self) -> Option<std::ops::Range<usize>> {
        match &self.selection {
            Selection::Range(range) => Some(range.clone()),
            Selection::List(_) => None,
        }
    }

    /// Every sample of this store's files.
    pub fn whole(&self) -> Self {
        Self::new(self.files.clone(), None)
    }

    /// Whether this is every sample of its files, in order.
    pub fn is_whole(&self) -> bool {
        self.sample_range() == Some(0..self.files.starts[self.files.files.len()])
    }

    /// The names of the files' splits. A subset may have no samples of some.
    pub fn split_names(&self) -> Result<Vec<String>> {
        self.try_field(SPLIT)?.map_or(Ok(Vec::new()), |split| Ok(split.names()?.to_vec()))
    }

    /// The samples of one split. Its name matches in any letter case.
    pub fn split(&self, name: &str) -> Result<Self> {
        let (names, lower) = (self.split_names()?, name.to_lowercase());
        let wanted: Vec<bool> = names.iter().map(|known| known.to_lowercase() == lower).collect();
        if !wanted.contains(&true) {
            let known = if names.is_empty() {
                "the store has none".into()
            } else {
                format!("the splits are {names:?}")
            };
            return Err(Error::NotFound(format!("there is no split {name:?}; {known}")));
        }
        let (split, mut indices) = (self.field(SPLIT)?, Vec::new());
        split.request_column();
        for index in 0..self.len() {
            if split.integer(index)?.is_some_and(|id| wanted.get(id as usize) == Some(&true)) {
                indices.push(index);
            }
        }
        self.select(indices)
    }

    /// A sample as messages name it.
    pub(crate) fn sample_name(&self, index: usize) -> String {
        match self.key(index) {
            Ok(key) if key != index.to_string() => format!("sample {index} ({key:?})"),
            _ => format!("sample {index}"),
        }
    }

    /// Whether pages that were read once may well have left the page cache again.
    pub(crate) fn exceeds_memory(&self) -> bool {
        self.files.exceeds_memory()
    }

    pub(crate) fn mapped_files(&self) -> &[MappedFile] {
        &self.files.files
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Store").field("paths", &self.paths().collect::<Vec<_>>()))
            .field("len", &self.len())
            .field("fields", &self.fields().collect::<Vec<_>>())
            .finish()
    }
}
