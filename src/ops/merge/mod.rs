//! Joins stores into one, sample after sample.

mod schema;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use super::portions::{PORTION, portions};
use crate::array::{Element, with_element};
use crate::convert::pipeline::{self, Outlet};
use crate::convert::wording::byte_size;
use crate::error::require;
use crate::{
    Array, DType, Field, FieldSpec, Piece, Result, Role, Store, Writer, WriterOptions, sys, threads,
};

/// How [`merge`] treats what it finds.
#[derive(Clone, Debug, Default)]
pub struct MergeOptions {
    /// Replace an existing target, which may be one of the stores.
    pub overwrite: bool,
    /// Accept a field that only some stores have. The samples of the others lack it.
    pub allow_missing: bool,
}

/// One field of one store, and where it goes.
struct Source<'a> {
    field: Field,
    target: usize,
    spec: &'a FieldSpec,
    /// For a category, the merged id of each of its own.
    ids: Vec<i64>,
}

/// What workers hand to the writer.
enum Step<'a> {
    Append(usize, Piece<'a>),
    EndSample,
}

/// Writes the samples of `stores`, in order, to a new store, and returns remarks for the user.
///
/// Categories are reconciled by name. The parts of one build merge to the bytes that it would have written
/// whole. `progress` is given each further count of bytes copied.
///
/// ```no_run
/// use reelstore::{Store, ops};
///
/// let stores = [Store::open("january.reel")?, Store::open("february.reel")?.split("train")?];
/// ops::merge(&stores, "all.reel", &ops::MergeOptions::default(), |_| {})?;
/// # Ok::<(), reelstore::Error>(())
/// ```
pub fn merge(
    stores: &[Store],
    target: impl AsRef<Path>,
    options: &MergeOptions,
    mut progress: impl FnMut(u64),
) -> Result<Vec<String>> {
    let target = target.as_ref();
    require!(!stores.is_empty(), "no store was named");
    Writer::check_target(target, options.overwrite)?;
    let mut notes = Vec::new();
    let specs = schema::fields(stores, options.allow_missing, &mut notes)?;
    let attributes = schema::attributes(stores, &mut notes)?;
    schema::check_keys(stores)?;

    let start = WriterOptions {
        overwrite: options.overwrite,
        resume: None,
        options: attributes.options,
        attrs: attributes.user,
    };
    let mut writer = Writer::create(target, start)?;
    let needed: u64 = stores.iter().filter(|store| store.is_whole()).map(Store::file_len).sum();
    let free = sys::free_disk(&Writer::partial_folder(target)?).unwrap_or(u64::MAX);
    require!(
        needed <= free,
        "{} needs {}, but the disk has {} free",
        target.display(),
        byte_size(needed),
        byte_size(free)
    );
    for spec in &specs {
        writer.add_field(spec.clone())?;
    }
    attributes.skipped.into_iter().try_for_each(|skipped| writer.skip(skipped))?;

    let sources = stores.iter().map(|store| sources(store, &specs)).collect::<Result<Vec<_>>>()?;
    let jobs = stores.iter().zip(&sources).flat_map(|(store, sources)| {
        let sample_len = store.file_len() as usize / store.whole().len().max(1);
        let step = (PORTION / (sample_len + sources.len() * size_of::<Step>())).max(1);
        (0..store.len()).step_by(step).map(move |start| (&sources[..], start..store.len().min(start + step)))
    });
    let work = |(sources, samples), outlet: &mut Outlet<_>| {
        if let Err(error) = copy(sources, samples, outlet) {
            outlet.push(Err(error), 0);
        }
    };
    let mut unreported = 0;
    pipeline::run(threads::available(), jobs, work, |step| match step? {
        Step::EndSample => writer.end_sample(),
        Step::Append(field, piece) => {
            unreported += piece.stored_len();
            if unreported >= PORTION {
                progress(std::mem::take(&mut unreported) as u64);
            }
            writer.append(field, &piece)
        }
    })?;
    progress(unreported as u64);
    writer.finish()?;
    Ok(notes)
}

/// A store's fields, the largest first, since the writer streams the first that it gets.
fn sources<'a>(store: &Store, specs: &'a [FieldSpec]) -> Result<Vec<Source<'a>>> {
    let mut sources = Vec::new();
    for (target, spec) in specs.iter().enumerate() {
        let Some(field) = store.try_field(&spec.name)? else { continue };
        let merged: HashMap<_, _> = spec.names.iter().zip(0..).collect();
        let own = if spec.role == Role::Category { field.names()? } else { &[] };
        let ids = own.iter().map(|name| merged[name]).collect();
        sources.push(Source { field, target, spec, ids });
    }
    sources.sort_by_key(|source| Reverse(source.field.data_len()));
    Ok(sources)
}

fn copy<'a>(
    sources: &'a [Source],
    samples: Range<usize>,
    outlet: &mut Outlet<Result<Step<'a>>>,
) -> Result<()> {
    let mut waiting = 0;
    for index in samples {
        for source in sources {
            let Some(stored) = source.field.locate(index)? else { continue };
            let (spec, field) = (source.spec, source.target);
            if spec.role == Role::Category || spec.dtype != source.field.dtype() {
                outlet.push(Ok(Step::Append(field, spec.encode(source.converted(index)?)?)), 0);
                continue;
            }
            for portion in portions(&stored) {
                let piece = portion?.encode(spec)?;
                let len = piece.stored_len();
                outlet.push(Ok(Step::Append(field, piece)), len);
                waiting += len;
                if waiting >= PORTION {
                    waiting = 0;
                    if !outlet.flush() {
                        return Ok(());
                    }
                }
            }
        }
        outlet.push(Ok(Step::EndSample), 0);
    }
    Ok(())
}

impl Source<'_> {
    /// A sample's id among the merged names, or its integer as a float.
    fn converted(&self, index: usize) -> Result<Array> {
        let (value, dtype) = (self.field.integer(index)?.unwrap_or(0), self.spec.dtype);
        if self.spec.role == Role::Category {
            // This fails for an id without a name.
            self.field.category(index)?;
            let id = self.ids[value as usize];
            return Array::new(
                dtype,
                &[],
                with_element!(dtype, T => bytemuck::bytes_of(&T::from_i64(id)).to_vec()),
            );
        }
        require!(
            value as f64 as i128 == i128::from(value),
            "field {:?} is {} in another store, which cannot hold the {value} of {}",
            self.spec.name,
            DType::F64,
            self.field.store().sample_name(index)
        );
        Ok(Array::scalar(value as f64))
    }
}
