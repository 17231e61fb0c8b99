//! From draws to a batch: shapes first, then the arrays in groups of items that any thread can fill.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use super::arrays::ArrayField;
use super::columns::{self, NumberField, Reports};
use super::{Batch, BatchArray, BatchOptions, Column, Draw};
use crate::array::{Shape, Window};
use crate::error::require;
use crate::format::{KEY, Role};
use crate::kernels::Scratch;
use crate::pool::{Chunk, Divided, Pool};
use crate::store::{Fetched, Stored};
use crate::{Error, Field, Result, Store, threads};

/// About this many bytes of a batch are filled in one go: enough to be worth handing to a thread.
const GROUP_BYTES: usize = 1 << 20;
/// Below this many groups, starting threads for a single batch costs more than it gains.
const GROUPS_A_THREAD: usize = 2;
/// A batch of this size has left the caches before anyone reads it.
const LARGE_BYTES: usize = 8 << 20;

/// What the draws for a plan may contain.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cuts {
    pub clips: bool,
    pub resizes_or_crops: bool,
    /// Whether heights and widths can differ between items, or fall short of the crop.
    pub may_pad: [bool; 2],
}

/// One thread's working memory.
#[derive(Default)]
pub(crate) struct Workbench {
    pub(super) scratch: Scratch,
    pub(super) gathered: Vec<u8>,
    /// Whether the batch at hand is too large for the caches.
    pub(super) is_large: bool,
}

enum Output {
    Array(usize),
    Number(NumberField),
    Text(Arc<str>, Option<Field>),
}

/// The columns that batches of a store will have, and how each is made.
pub(crate) struct BatchPlan {
    store: Store,
    outputs: Vec<Output>,
    arrays: Vec<ArrayField>,
    reports: Reports,
}

/// A batch whose small columns are done and whose arrays are still to be filled.
pub(crate) struct Pending {
    draws: Vec<Draw>,
    /// For each array field, the shape to which its items are padded.
    slots: Vec<Shape>,
    /// The batch's columns, with `None` in the place of each array field.
    columns: Mutex<Vec<(Arc<str>, Option<Column>)>>,
    group_len: usize,
    /// The bytes that filling reads or writes, whichever is more: a small output of a large picture is much work.
    pub work: usize,
    is_large: bool,
    /// Taken from the pool only when filling starts, since draws run far ahead of that.
    buffers: Mutex<Vec<Divided>>,
}

impl BatchPlan {
    /// The fields that `options` ask for and that some sample of the store has, each with whether all have it.
    pub fn chosen(store: &Store, options: &BatchOptions) -> Result<Vec<(Field, bool)>> {
        let fields = match &options.fields {
            None => store.all_fields()?,
            Some(names) => {
                let has_keys = store.try_field(KEY)?.is_some();
                names
                    .iter()
                    .filter(|name| has_keys || *name != KEY)
                    .map(|name| store.field(name))
                    .collect::<Result<_>>()?
            }
        };
        let mut chosen = Vec::new();
        for field in fields {
            let count = field.count()?;
            if count > 0 || store.is_empty() {
                chosen.push((field, count == store.len()));
            }
        }
        Ok(chosen)
    }

    pub fn new(store: &Store, options: &BatchOptions, cuts: Cuts) -> Result<Self> {
        let chosen = Self::chosen(store, options)?;
        check_options(store, options, &chosen)?;
        let (mut outputs, mut arrays) = (Vec::new(), Vec::new());
        for (field, complete) in chosen {
            outputs.push(if field.role() == Role::Text {
                Output::Text(field.name().into(), Some(field))
            } else if field.shape().is_empty() {
                let dtype = options.dtype.get(field.name(), false).copied();
                Output::Number(NumberField::new(field, complete, dtype)?)
            } else {
                arrays.push(ArrayField::new(field, options, cuts)?);
                Output::Array(arrays.len() - 1)
            });
        }
        if store.try_field(KEY)?.is_none()
            && options.fields.as_ref().is_none_or(|names| names.iter().any(|name| name == KEY))
        {
            outputs.push(Output::Text(KEY.into(), None));
        }
        let plan = Self { store: store.clone(), outputs, arrays, reports: Reports::new() };

        let mut names = HashSet::new();
        let padding =
            plan.arrays.iter().filter_map(|array| array.padding.as_ref()).flatten().map(|name| &**name);
        for name in
            plan.outputs.iter().map(|output| &**plan.name(output)).chain(padding).chain(super::REPORT_NAMES)
        {
            require!(
                names.insert(name),
                "a batch would have two columns named {name:?}; leave one out with fields="
            );
        }
        Ok(plan)
    }

    fn name<'a>(&'a self, output: &'a Output) -> &'a Arc<str> {
        match output {
            Output::Array(number) => &self.arrays[*number].name,
            Output::Number(NumberField { name, .. }) | Output::Text(name, _) => name,
        }
    }

    /// The fields that hold arrays.
    pub fn array_fields(&self) -> impl Iterator<Item = &Field> {
        self.arrays.iter().map(|array| &array.field)
    }

    /// The fields of numbers and text.
    pub fn small_fields(&self) -> impl Iterator<Item = &Field> {
        self.outputs.iter().filter_map(|output| match output {
            Output::Array(_) => None,
            Output::Number(number) => Some(&number.field),
            Output::Text(_, field) => field.as_ref(),
        })
    }

    /// Works out the shapes, and gathers everything but the arrays.
    pub fn prepare(&self, draws: Vec<Draw>, pool: &Pool) -> Result<Pending> {
        let items = draws.len();
        let mut columns = Vec::with_capacity(self.outputs.len() + 4);
        let (mut slots, mut others, mut len, mut read) =
            (Vec::with_capacity(self.arrays.len()), Vec::new(), 0usize, 0);
        for output in &self.outputs {
            let column = match output {
                Output::Number(number) => Some(number.gather(&draws, pool)?),
                Output::Text(_, field) => Some(columns::texts(&self.store, field.as_ref(), &draws)?),
                Output::Array(_) => None,
            };
            columns.push((self.name(output).clone(), column));
        }
        for array in &self.arrays {
            let (mut slot, mut shapes) = (array.uniform.unwrap_or_default(), Vec::new());
            if array.uniform.is_none() {
                slot = array
                    .field
                    .shape()
                    .iter()
                    .map(|dim| if items == 0 { dim.unwrap_or(0) } else { 0 })
                    .collect();
                for draw in &draws {
                    let stored = array.field.require(draw.index)?;
                    let part = array.part(&stored, draw.cut.as_deref());
                    let [shape, padded] = array.shapes(&stored, &part);
                    slot.iter_mut().zip(&*padded).for_each(|(most, &dim)| *most = dim.max(*most));
                    shapes.push(shape);
                    read += stored.window_shape(&part.window()).iter().product::<usize>();
                }
            }
            if let Some([length, shape]) = &array.padding {
                let shapes = || (0..items).map(|item| shapes.get(item).unwrap_or(&slot));
                others.push((
                    length.clone(),
                    columns::integers(vec![items], shapes().map(|shape| shape[0]), pool)?,
                ));
                let dims = shapes().flat_map(|shape| shape.iter().copied());
                others.push((shape.clone(), columns::integers(vec![items, slot.len()], dims, pool)?));
            }
            let total = slot
                .byte_len(array.dtype().size())
                .and_then(|item| item.checked_mul(items)?.checked_add(len));
            len = total.ok_or_else(|| {
                Error::Invalid(format!("{items} items of {slot} are too large for a batch"))
            })?;
            slots.push(slot);
        }
        self.reports.add(&draws, pool, &mut others)?;
        columns.extend(others.into_iter().map(|(name, column)| (name, Some(column))));
        let work = len.max(read);
        let groups = work.div_ceil(GROUP_BYTES).clamp(1, items.max(1));
        let group_len = items.div_ceil(groups).max(1);
        Ok(Pending {
            draws,
            slots,
            columns: columns.into(),
            group_len,
            work,
            is_large: len >= LARGE_BYTES,
            buffers: Mutex::default(),
        })
    }

    /// Calls `each` with every array that a group reads, and the part of it that is read.
    pub fn reads<'a>(
        &'a self,
        pending: &Pending,
        group: usize,
        mut each: impl FnMut(&'a Field, Stored<'a>, Window),
    ) -> Result<()> {
        for draw in &pending.draws[pending.items(group)] {
            for array in &self.arrays {
                let stored = array.field.require(draw.index)?;
                let window = array.part(&stored, draw.cut.as_deref()).window();
                each(&array.field, stored, window);
            }
        }
        Ok(())
    }

    fn chunks(&self, pending: &Pending, group: usize, pool: &Pool) -> Result<Vec<Chunk>> {
        let mut buffers = pending.buffers.lock().unwrap_or_else(PoisonError::into_inner);
        for (array, slot) in self.arrays.iter().zip(&pending.slots).skip(buffers.len()) {
            let item_len = slot.iter().product::<usize>() * array.dtype().size();
            buffers.push(
                pool.take(item_len * pending.draws.len())?
                    .divide(item_len * pending.group_len, pending.groups()),
            );
        }
        Ok(buffers.iter_mut().map(|buffer| buffer.take(group)).collect())
    }

    /// Fills the arrays of one group of items, from `fetched` as far as that has their bytes.
    pub fn fill(
        &self,
        pending: &Pending,
        group: usize,
        fetched: Option<&Fetched>,
        pool: &Pool,
        bench: &mut Workbench,
    ) -> Result<()> {
        let draws = &pending.draws[pending.items(group)];
        bench.is_large = pending.is_large;
        for ((array, slot), mut chunk) in
            self.arrays.iter().zip(&pending.slots).zip(self.chunks(pending, group, pool)?)
        {
            let out = chunk.bytes();
            let item_len = out.len() / draws.len().max(1);
            let locate = |draw: &Draw| Ok::<_, Error>(Stored { fetched, ..array.field.require(draw.index)? });
            if array.takes_whole_samples() {
                let (mut sources, strided) = (Vec::with_capacity(draws.len()), array.field.strided());
                for draw in draws {
                    let quick =
                        strided.filter(|_| fetched.is_none()).and_then(|strided| strided.get(draw.index));
                    sources.push(match quick {
                        Some(bytes) => bytes,
                        None => locate(draw)?.all()?,
                    });
                }
                array.fill_whole(&sources, draws, slot, out, bench)?;
                continue;
            }
            for (item, draw) in draws.iter().enumerate() {
                array.fill(
                    &locate(draw)?,
                    draw.cut.as_deref(),
                    slot,
                    &mut out[item * item_len..][..item_len],
                    bench,
                )?;
            }
        }
        Ok(())
    }

    /// The batch, once every group has been filled.
    pub fn finish(&self, pending: &Pending) -> Batch {
        let buffers = std::mem::take(&mut *pending.buffers.lock().unwrap_or_else(PoisonError::into_inner));
        let columns = std::mem::take(&mut *pending.columns.lock().unwrap_or_else(PoisonError::into_inner));
        let mut arrays =
            self.arrays.iter().zip(&pending.slots).zip(buffers).map(|((array, slot), buffer)| {
                let shape = array.batch_shape(pending.draws.len(), slot);
                Column::Array(BatchArray { dtype: array.dtype(), shape, buffer: buffer.join() })
            });
        let columns =
            columns.into_iter().filter_map(|(name, column)| Some((name, column.or_else(|| arrays.next())?)));
        Batch { len: pending.draws.len(), columns: columns.collect() }
    }

    /// Makes one batch now, on up to `threads` threads.
    pub fn run(&self, draws: Vec<Draw>, threads: usize) -> Result<Batch> {
        draws.iter().try_for_each(|draw| self.store.sample_number(draw.index).map(drop))?;
        let pool = Pool::shared();
        let pending = self.prepare(draws, &pool)?;
        let in_memory = |field: &Field| {
            let strided = field.strided().filter(|_| !self.store.exceeds_memory());
            strided.is_some_and(|strided| pending.draws.iter().all(|draw| strided.get(draw.index).is_some()))
        };
        for group in 0..if self.array_fields().all(in_memory) { 0 } else { pending.groups() } {
            self.reads(&pending, group, |field, stored, window| field.request(&stored, &window))?;
        }
        threads::map(pending.groups(), threads.min(pending.groups() / GROUPS_A_THREAD), |group| {
            thread_local!(static BENCH: std::cell::RefCell<Workbench> = Default::default());
            BENCH.with_borrow_mut(|bench| self.fill(&pending, group, None, &pool, bench))
        })?;
        Ok(self.finish(&pending))
    }
}

impl Pending {
    /// How many groups there are to fill: at least one.
    pub fn groups(&self) -> usize {
        self.draws.len().div_ceil(self.group_len).max(1)
    }

    fn items(&self, group: usize) -> Range<usize> {
        group * self.group_len..self.draws.len().min((group + 1) * self.group_len)
    }
}

/// Refuses options that would silently do nothing.
fn check_options(store: &Store, options: &BatchOptions, chosen: &[(Field, bool)]) -> Result<()> {
    for name in options.dtype.names() {
        require!(store.field(name)?.role() != Role::Text, "dtype names {name:?}, which is text");
    }
    for name in options.normalize.names() {
        let role = store.field(name)?.role();
        require!(
            role == Role::Image,
            "normalize names {name:?}, which is a {role}; only images are normalised"
        );
    }
    let images = || chosen.iter().filter(|(field, _)| field.role() == Role::Image).map(|(field, _)| field);
    let for_images = [
        ("dtype", options.dtype.get("", true).is_some()),
        ("normalize", options.normalize.get("", true).is_some()),
    ];
    for (option, given) in for_images {
        require!(
            !given || images().next().is_some(),
            "{option} applies to image fields, and the batch has none; a dict names other fields one by one"
        );
    }
    if let Some(axes) = options.axes {
        require!(
            images().any(|image| image.shape().len() == axes.name().len()),
            "axes {axes} fit no image field (sequences need a T, stills none); the image fields are {:?}",
            images().collect::<Vec<_>>()
        );
    }
    Ok(())
}
