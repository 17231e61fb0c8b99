//! The one way a store is written: beside the target, in bounded memory, and published by one rename.

mod column;
mod disk;
#[cfg(test)]
mod faults;
mod finish;
mod piece;
mod state;
mod streams;
mod workspace;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use column::Column;
use disk::{Disk, DiskFile, RealDisk};
pub use piece::{FieldSpec, Piece};
use serde_json::{Map, Value};
use state::State;
use streams::{Body, Spool};
use workspace::Workspace;

use crate::array::{Array, Element, with_element};
use crate::error::require;
use crate::format::{Head, KEY, MAX_FIELDS, Role, SPLIT, Skipped};
use crate::{Error, Result};

/// How a [`Writer`] starts.
#[derive(Clone, Debug, Default)]
pub struct WriterOptions {
    /// Replace an existing file, once the new one is complete.
    pub overwrite: bool,
    /// Identifies the inputs and options. A build with the same token goes on from its last [`Writer::commit`];
    /// any other starts afresh.
    pub resume: Option<String>,
    /// The options that shaped the content, for the store's attributes.
    pub options: Map<String, Value>,
    /// The user's own attributes.
    pub attrs: Map<String, Value>,
}

/// Writes a store, sample by sample.
///
/// Declare fields with [`Writer::add_field`]; then for each sample append its fields and call
/// [`Writer::end_sample`]; then [`Writer::finish`]. The target is always the old file or the complete new one.
/// A writer that is dropped removes its work, unless some was committed under a resume token.
///
/// ```
/// use reelstore::{Array, DType, FieldSpec, Role, Store, Writer, WriterOptions};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("tiny.reel");
/// let mut writer = Writer::create(&path, WriterOptions::default())?;
/// let key = writer.add_field(FieldSpec::text("key"))?;
/// let image = writer.add_field(FieldSpec::new("image", DType::U8, Role::Image, 3))?;
/// writer.append_text(key, "first")?;
/// writer.append_array(image, &Array::from_slice(&[1, 2, 1], &[7u8, 9])?)?;
/// writer.end_sample()?;
/// writer.finish()?;
///
/// let store = Store::open(&path)?;
/// assert_eq!(store.field("image")?.view::<u8>(store.index_of("first")?)?, Some(&[7, 9][..]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Writer {
    options: WriterOptions,
    state: State,
    /// The fields' numbers by name.
    numbers: HashMap<String, usize>,
    store: DiskFile,
    spool: Spool,
    /// The id of the open sample's split.
    split: Option<usize>,
    /// Set by a failed write or sync, after which the files' content is unknown.
    broken: bool,
    // Last, so that the files are closed before it removes them.
    workspace: Workspace,
}

/// The journal's content: the library version, the resume token, the spool's length and the state.
type Journal<S> = (String, Option<String>, usize, S);

impl Writer {
    /// Starts a store, or takes up an interrupted one that has the same resume token.
    ///
    /// Fails with [`Error::Exists`] unless the target may be replaced, and [`Error::Busy`] while another
    /// writer is at work on it.
    pub fn create(path: impl AsRef<Path>, options: WriterOptions) -> Result<Self> {
        Self::create_on(Arc::new(RealDisk), path.as_ref(), options)
    }

    fn create_on(disk: Arc<dyn Disk>, path: &Path, options: WriterOptions) -> Result<Self> {
        let mut workspace = Workspace::open(disk, path, options.overwrite)?;
        let (store, spool) = (workspace.file(workspace::STORE)?, workspace.file(workspace::SPOOL)?);
        let lens = (store.len()?, spool.len()?);
        let resumed =
            workspace.load_journal::<Journal<State>>().filter(|(version, token, spool_len, state)| {
                let intact = lens.1 >= *spool_len && state.is_sound(lens.0, *spool_len);
                version == env!("CARGO_PKG_VERSION") && token.is_some() && *token == options.resume && intact
            });
        workspace.keep = resumed.is_some();
        if resumed.is_none() {
            workspace.forget_journal(lens != (0, 0))?;
        }
        let (_, _, len, state) = resumed.unwrap_or_default();
        store.set_len(state.body.written)?;
        spool.set_len(len)?;
        Ok(Self {
            options,
            numbers: state.columns.iter().map(|column| column.spec.name.clone()).zip(0..).collect(),
            state,
            store,
            spool: Spool { file: spool, len },
            split: None,
            broken: false,
            workspace,
        })
    }

    /// Fails as [`Writer::create`] would because of what is at `path`, without touching the disk.
    pub fn check_target(path: &Path, overwrite: bool) -> Result<()> {
        workspace::check_target(path, overwrite)
    }

    /// The folder that holds the unfinished work for `path`.
    pub fn partial_folder(path: &Path) -> Result<PathBuf> {
        Ok(workspace::folder_of(path)?.1)
    }

    /// The number of ended samples, those of a resumed build included.
    pub fn len(&self) -> usize {
        self.state.samples
    }

    /// Whether no sample has been ended.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The note of the last commit: empty unless there was one, in this run or the one it resumes.
    pub fn note(&self) -> &[u8] {
        &self.state.note
    }

    /// The declared fields, in the order of their numbers.
    pub fn fields(&self) -> impl ExactSizeIterator<Item = &FieldSpec> {
        self.state.columns.iter().map(|column| &column.spec)
    }

    /// The attributes that the store will record. They are not part of a commit.
    pub fn options_mut(&mut self) -> &mut WriterOptions {
        &mut self.options
    }

    /// Declares a field and returns its number. Samples that were ended before lack it.
    ///
    /// Declaring the same field again, as a resumed build does, returns the same number.
    pub fn add_field(&mut self, spec: FieldSpec) -> Result<usize> {
        spec.check()?;
        if let Some(number) = self.position(&spec.name) {
            require!(
                self.state.columns[number].spec == spec,
                "there is already a field named {:?}",
                spec.name
            );
            return Ok(number);
        }
        require!(self.state.columns.len() < MAX_FIELDS, "a store can have at most {MAX_FIELDS} fields");
        require!(
            spec.name != KEY || self.is_empty(),
            "the first sample had no key, so no sample can have one"
        );
        self.guarded(|writer| {
            let mut column = Column::new(spec);
            (0..writer.len()).try_for_each(|sample| column.end_sample(&mut writer.spool, sample, ""))?;
            writer.numbers.insert(column.spec.name.clone(), writer.state.columns.len());
            writer.state.columns.push(column);
            Ok(writer.state.columns.len() - 1)
        })
    }

    /// The number of the field with this name.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.numbers.get(name).copied()
    }

    fn column(&mut self, field: usize) -> Result<&mut Column> {
        self.state
            .columns
            .get_mut(field)
            .ok_or_else(|| Error::NotFound(format!("there is no field number {field}")))
    }

    /// Runs steps that write, and refuses all later ones if they fail.
    fn guarded<T>(&mut self, steps: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        require!(
            !self.broken,
            "{} cannot be completed after a failed write",
            self.workspace.target.display()
        );
        let result = steps(self);
        self.broken = result.is_err();
        result
    }

    /// Appends a piece to the open sample. Several pieces of one field are joined along the first axis.
    ///
    /// A piece that does not fit is refused and changes nothing.
    pub fn append(&mut self, field: usize, piece: &Piece<'_>) -> Result<()> {
        let column = self.column(field)?;
        column.accept(piece)?;
        let sizeable =
            column.spec.role.is_picture() || (column.spec.role == Role::Tensor && column.spec.ndim > 0);
        let untouched = column.data.len() == 0;
        if column.spec.name == SPLIT {
            self.split = Some(column.spec.dtype.read_i64(&piece.bytes) as usize);
        }
        if self.state.streamed.is_none() && sizeable && untouched {
            self.state.streamed = Some(field);
            self.state.body = Body::new(Head::body_start(self.fields().map(|spec| spec.name.as_str())));
        }
        self.guarded(|Self { state, store, spool, .. }| match state.streamed == Some(field) {
            true => state.body.append(store, spool, &piece.bytes),
            false => state.columns[field].data.append(spool, &piece.bytes),
        })
    }

    /// Encodes an array on this thread and appends it.
    pub fn append_array(&mut self, field: usize, array: &Array) -> Result<()> {
        let spec = &self.column(field)?.spec;
        require!(
            array.dtype() == spec.dtype,
            "field {:?} holds {}, not {}",
            spec.name,
            spec.dtype,
            array.dtype()
        );
        let piece = spec.encode_bytes(&array.shape(), array.bytes(), 0)?;
        self.append(field, &piece)
    }

    /// Appends text to a text field, or a name to a category.
    pub fn append_text(&mut self, field: usize, text: &str) -> Result<()> {
        let column = self.column(field)?;
        let piece = match column.spec.role {
            Role::Text => column.spec.encode_bytes(&[text.len()], text.as_bytes(), 0)?,
            Role::Category => {
                let (id, dtype) = (column.id_of(text)? as i64, column.spec.dtype);
                require!(
                    dtype.holds(id),
                    "category {:?} has more names than {dtype} can count",
                    column.spec.name
                );
                let bytes = with_element!(dtype, T => bytemuck::bytes_of(&T::from_i64(id)).to_vec());
                column.spec.encode(Array::new(dtype, &[], bytes)?)?
            }
            role => {
                return Err(Error::Invalid(format!("field {:?} is a {role}, not text", column.spec.name)));
            }
        };
        self.append(field, &piece)
    }

    /// Ends the open sample. It lacks the fields to which nothing was appended, but cannot lack a declared key.
    pub fn end_sample(&mut self) -> Result<()> {
        let keyed = self.position(KEY).is_none_or(|key| self.state.columns[key].is_open());
        require!(keyed, "sample {} has no key, but the store has keys", self.len());
        let split = self.split.take().and_then(|id| Some((id, self.position(SPLIT)?)));
        let split = split.map(|(id, field)| self.state.columns[field].names[id].clone()).unwrap_or_default();
        self.guarded(|Self { state, spool, .. }| {
            state
                .columns
                .iter_mut()
                .try_for_each(|column| column.end_sample(spool, state.samples, &split))?;
            state.samples += 1;
            Ok(())
        })
    }

    /// Drops whatever was appended since the last sample ended.
    pub fn roll_back(&mut self) -> Result<()> {
        self.split = None;
        self.state.columns.iter_mut().for_each(Column::roll_back);
        self.guarded(|Self { state, store, .. }| match state.streamed {
            Some(field) => state.body.cut(store, state.body.start + state.columns[field].len),
            None => Ok(()),
        })
    }

    /// Drops the open sample and the fields from number `count` on, which no ended sample may have.
    pub fn roll_back_to_fields(&mut self, count: usize) -> Result<()> {
        let unused = self.state.columns.iter().skip(count).all(|column| column.present == 0);
        require!(unused, "a field that a sample has cannot be dropped");
        self.roll_back()?;
        if self.state.streamed.take_if(|field| *field >= count).is_some() {
            self.state.body = Body::default();
            self.guarded(|writer| writer.store.set_len(0))?;
        }
        self.state.columns.truncate(count);
        self.numbers.retain(|_, field| *field < count);
        Ok(())
    }

    /// Drops the open sample, and records that an input was left out.
    pub fn skip(&mut self, skipped: Skipped) -> Result<()> {
        self.state.skipped.push(skipped);
        self.roll_back()
    }

    /// The inputs that were left out so far.
    pub fn skipped(&self) -> &[Skipped] {
        &self.state.skipped
    }

    /// Makes the ended samples durable, so that a build with the same resume token can go on from here.
    ///
    /// That build gets `note` back from [`Writer::note`]. No sample may be open.
    pub fn commit(&mut self, note: &[u8]) -> Result<()> {
        require!(self.options.resume.is_some(), "only a writer with a resume token can commit");
        self.require_no_open_sample()?;
        self.state.note = note.to_vec();
        self.guarded(|Self { options, state, store, spool, workspace, .. }| {
            state.body.flush(store, spool)?;
            if store.len()? < state.body.written {
                store.set_len(state.body.written)?;
            }
            store.sync()?;
            spool.file.sync()?;
            let journal: Journal<&State> =
                (env!("CARGO_PKG_VERSION").into(), options.resume.clone(), spool.len, state);
            workspace.save_journal(&journal)?;
            workspace.keep = true;
            Ok(())
        })
    }

    fn require_no_open_sample(&self) -> Result<()> {
        require!(
            !self.state.columns.iter().any(Column::is_open),
            "a sample is still open; end it or roll it back"
        );
        Ok(())
    }

    /// Completes the store and makes it the target. Fails if two samples of one split have the same key.
    pub fn finish(mut self) -> Result<()> {
        self.require_no_open_sample()?;
        self.guarded(Self::assemble)
    }

    /// Removes all work, committed or not.
    pub fn abandon(mut self) {
        self.workspace.keep = false;
    }
}
