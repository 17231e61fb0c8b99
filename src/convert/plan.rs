//! Everything about a build that is decided before a pixel is decoded.

use std::collections::BTreeMap;
use std::path::MAIN_SEPARATOR;

use rayon::{ThreadPool, ThreadPoolBuilder};
use sha2::Digest;

use super::columns::{Columns, Rowless};
use super::discover::natural;
use super::faults::Judge;
use super::inputs::Inputs;
use super::options::{OnError, Options};
use super::progress::Progress;
use super::schema::ArrayField;
use super::summary::Size;
use super::table::Lookup;
use super::wording::{Examples, counted};
use crate::error::require;
use crate::{Error, Result, Writer};

/// The samples, fields and size of a store that is about to be built. It prints as a summary.
///
/// A plan for one [part](Options::part) still looks at all the inputs, so that all parts agree.
pub struct Plan {
    pub(super) inputs: Inputs,
    pub(super) arrays: Vec<ArrayField>,
    pub(super) columns: Columns,
    /// The numbers of the samples to build or to skip, in the order of the store.
    pub(super) order: Vec<u32>,
    /// Why some samples are skipped.
    pub(super) faults: BTreeMap<usize, String>,
    pub(super) notes: Vec<String>,
    pub(super) size: Size,
    pub(super) pool: ThreadPool,
}

impl Plan {
    /// Finds and pairs the inputs, reads their headers, and joins the tables. Nothing is written.
    pub fn new(options: Options, report: impl Fn(Progress) + Sync) -> Result<Self> {
        options.validate()?;
        if !options.dry_run {
            Writer::check_target(&options.output, options.force)?;
            Writer::partial_folder(&options.output)?;
        }
        // The global pool would hang in a forked process.
        let pool = ThreadPoolBuilder::new().num_threads(options.thread_count()).build();
        let pool = pool.map_err(|error| Error::Invalid(format!("threads cannot be started: {error}")))?;
        let mut notes = Vec::new();
        let (inputs, columns, rowless) = pool.install(|| {
            let mut inputs = Inputs::gather(options, &mut notes, &report)?;
            let (columns, rowless) = join_by_name(&mut inputs, &mut notes)?;
            Ok::<_, Error>((inputs, columns, rowless))
        })?;

        let samples = &inputs.samples;
        let mut order: Vec<u32> = (0..samples.len() as u32).collect();
        if !inputs.options.tables.is_empty() {
            let name = |sample: &u32| {
                let sample = *sample as usize;
                (columns.split(samples, sample).unwrap_or(""), columns.key(samples, sample).unwrap_or(""))
            };
            order.sort_by(|a, b| natural(name(a).0, name(b).0).then_with(|| natural(name(a).1, name(b).1)));
        }
        let mut plan = Self {
            inputs,
            arrays: Vec::new(),
            columns,
            order,
            faults: BTreeMap::new(),
            notes,
            size: Size::default(),
            pool,
        };
        plan.find_faults(rowless)?;
        for origin in plan.inputs.origins() {
            let usable = plan
                .order
                .iter()
                .map(|&sample| sample as usize)
                .filter(|sample| !plan.faults.contains_key(sample));
            plan.arrays.extend(ArrayField::settle(&plan.inputs, origin, usable, &mut plan.notes)?);
        }
        if let Some(part) = plan.inputs.options.part {
            plan.order = plan.order[part.range(plan.order.len())].to_vec();
        }
        plan.size = Size::of(&plan);
        if let Some(error) = plan.inputs.options.dry_run.then(|| plan.require_disk().err()).flatten() {
            plan.notes.push(error.to_string());
        }
        Ok(plan)
    }

    /// Fails at a sample that cannot be used, or lists all of them if they are to be skipped.
    fn find_faults(&mut self, rowless: Rowless) -> Result<()> {
        let stop = self.inputs.options.on_error == OnError::Stop;
        if let Some(error) = rowless.error.filter(|_| stop) {
            return Err(error);
        }
        let reason = || "no table has a row for it".to_owned();
        let mut faults: BTreeMap<_, _> =
            rowless.samples.into_iter().map(|sample| (sample, reason())).collect();
        let judge = Judge::new(&self.inputs, &self.columns, &mut self.notes)?;
        let (mut first, mut others) = (None, Examples::default());
        for sample in self.order.iter().map(|&sample| sample as usize) {
            let Err(error) = judge.check(sample) else { continue };
            if !stop {
                faults.entry(sample).or_insert_with(|| self.portable(&error));
            }
            match (&first, error) {
                (None, error) => first = Some(error),
                (_, Error::Input { path, .. }) => others.push(path.display()),
                _ => others.push(self.label(sample)),
            }
        }
        match first {
            Some(error) if stop => Err(with_advice(error, &others)),
            first => {
                let example = first.map_or_else(reason, |error| error.to_string());
                require!(faults.len() < self.order.len(), "no sample can be used. The first: {example}");
                self.faults = faults;
                Ok(())
            }
        }
    }

    /// How many samples the store will have, unless decoding finds more to skip.
    pub fn sample_count(&self) -> usize {
        self.usable().count()
    }

    /// What the user should know: files left out, conversions, renamed columns.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The samples to build.
    pub(super) fn usable(&self) -> impl Iterator<Item = usize> + Clone {
        self.order.iter().map(|&sample| sample as usize).filter(|sample| !self.faults.contains_key(sample))
    }

    /// A sample's split and key, or its number.
    pub(super) fn label(&self, sample: usize) -> String {
        let key = self.inputs.samples.key(sample).map_or_else(|| sample.to_string(), str::to_owned);
        self.columns.split(&self.inputs.samples, sample).map_or(key.clone(), |split| format!("{split}/{key}"))
    }

    /// An error's message without the folders in which the data happens to lie, so that it can be stored.
    pub(super) fn portable(&self, error: &Error) -> String {
        let options = &self.inputs.options;
        let patterns = self.inputs.samples.fields.iter().flat_map(|field| &field.patterns);
        let patterns = patterns.chain(options.polygons.iter().map(|field| &field.source));
        let mut folders: Vec<_> = patterns.map(|pattern| pattern.base()).collect();
        folders.extend(options.rows.iter().filter_map(|field| field.source.parent()));
        folders.sort_unstable();
        let mut message = format!(" {error}");
        for folder in folders.into_iter().rev().filter(|folder| !folder.as_os_str().is_empty()) {
            for before in [" ", "file:"] {
                message = message.replace(&format!("{before}{}{MAIN_SEPARATOR}", folder.display()), before);
            }
        }
        message.split_off(1)
    }

    /// Differs whenever inputs or options do, so that only the same build is resumed.
    pub(super) fn token(&self) -> String {
        let shaping = Options { force: false, threads: None, ..self.inputs.options.clone() };
        let digest =
            self.inputs.digest.clone().chain_update(format!("{} {shaping:?}", env!("CARGO_PKG_VERSION")));
        format!("{:02x?}", &digest.finalize()[..])
    }
}

/// Adds to a sample's error how many more there are, and the way past them.
pub(super) fn with_advice(error: Error, others: &Examples) -> Error {
    let Error::Input { path, mut problem } = error else { return error };
    if others.count() > 0 {
        problem += &format!("\n{} cannot be used either: {others}", counted(others.count(), "other sample"));
    }
    Error::input(&path, problem + "\nTo leave such samples out, pass --on-error skip")
}

/// Joins what refers to samples by name: annotations, then tables.
fn join_by_name(inputs: &mut Inputs, notes: &mut Vec<String>) -> Result<(Columns, Rowless)> {
    let options = &inputs.options;
    let mut taken: Vec<String> = inputs.sources().map(|origin| inputs.name(origin)).collect();
    if options.tables.is_empty() && options.polygons.is_empty() {
        return Columns::new(inputs, None, &mut taken, notes);
    }
    let mut digest = inputs.digest.clone();
    let lookup = Lookup::new(&inputs.samples);
    let polygons = inputs.load_polygons(&lookup, &mut digest)?;
    for (name, polygons) in &polygons {
        let points = format!("{name}_points");
        require!(
            !taken.contains(&points),
            "the contours of {name} need the name {points}; rename that field"
        );
        taken.extend([name.clone()].into_iter().chain(polygons.has_points().then_some(points)));
        notes.extend(polygons.notes().iter().cloned());
    }
    let columns = Columns::new(inputs, Some(lookup), &mut taken, notes)?;
    (inputs.polygons, inputs.digest) = (polygons, digest);
    Ok(columns)
}
