//! The size of a planned store, whether the disk has room for it, and the plan as it is printed.

use std::collections::BTreeMap;
use std::fmt;

use super::decode::{Count, Purpose};
use super::plan::Plan;
use super::table::{Cell, Kind};
use super::wording::{byte_size, counted};
use crate::format::PAGE;
use crate::{DType, Error, Result, Writer, sys};

/// What the samples of a plan will take.
#[derive(Default)]
pub(super) struct Size {
    /// The bytes of each array field.
    arrays: Vec<u64>,
    /// The bytes of columns, indexes, checksums and padding.
    rest: u64,
    /// What the images would add if they were float32.
    float_surplus: u64,
    /// Whether it counts on the lengths of videos.
    is_estimate: bool,
}

impl Size {
    pub fn of(plan: &Plan) -> Self {
        let (inputs, count) = (&plan.inputs, plan.sample_count() as u64);
        let mut size = Self::default();
        for field in &plan.arrays {
            let elements =
                plan.usable().fold(0, |sum: u64, sample| sum.saturating_add(field.elements(inputs, sample)));
            // No disk is that large, and sums of such numbers do not overflow.
            let elements = elements.min(1 << 52);
            size.arrays.push(elements * field.dtype.size() as u64);
            if field.purpose == Purpose::Image {
                size.float_surplus += elements * DType::F32.size().saturating_sub(field.dtype.size()) as u64;
            }
            size.rest +=
                if field.shape.contains(&None) { count * 8 * (2 + field.shape.len() as u64) } else { 0 };
            size.is_estimate |= plan
                .usable()
                .filter(|&sample| inputs.has(sample, field.origin))
                .any(|sample| matches!(inputs.header(sample, field.origin).count, Count::About(_)));
        }
        for column in &plan.columns.fields {
            let len = |sample| match column.get(&inputs.samples, sample) {
                Some(Cell::Text(text)) => text.len() as u64 + 24,
                _ => 8,
            };
            size.rest += plan.usable().map(len).sum::<u64>();
        }
        let pages = 1 + plan.arrays.len() + plan.columns.fields.len();
        size.rest += size.total() / 1024 + (pages * PAGE) as u64;
        size
    }

    pub fn total(&self) -> u64 {
        self.arrays.iter().sum::<u64>() + self.rest
    }

    /// What the build needs on the disk: all but the first field are written twice, and that too if it is
    /// not the largest.
    fn peak(&self) -> u64 {
        let direct = self.arrays.first().filter(|&first| self.arrays.iter().all(|other| other <= first));
        2 * self.total() - direct.unwrap_or(&0)
    }
}

impl Plan {
    /// About how many bytes the store will have.
    pub fn bytes(&self) -> u64 {
        self.size.total()
    }

    /// Fails if the target's disk is too small.
    pub(super) fn require_disk(&self) -> Result<()> {
        let output = &self.inputs.options.output;
        let partial = Writer::partial_folder(output)?;
        let Ok(free) = sys::free_disk(partial.parent().unwrap_or(&partial)) else { return Ok(()) };
        // An interrupted build's files are either resumed or replaced.
        let files = partial.read_dir().into_iter().flatten().flatten();
        let free = free + files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum::<u64>();
        let doubt = if self.inputs.headers.iter().any(|headers| headers.guessed > 0) { 3 } else { 1 };
        if self.size.peak() / doubt <= free {
            return Ok(());
        }
        let problem = format!(
            "building it takes about {}, but its disk has only {} free; choose another disk, or shrink it \
             with --resize or --every",
            byte_size(self.size.peak()),
            byte_size(free)
        );
        Err(Error::input(output, problem))
    }

    fn write_samples(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        let mut splits: BTreeMap<&str, usize> = BTreeMap::new();
        for split in self.usable().filter_map(|sample| self.columns.split(&self.inputs.samples, sample)) {
            *splits.entry(split).or_default() += 1;
        }
        write!(f, "samples  {}", counted(self.sample_count(), "sample"))?;
        if let Some(part) = self.inputs.options.part {
            write!(f, " in part {part}")?;
        }
        if !splits.is_empty() {
            let shown: Vec<_> =
                splits.iter().take(SHOWN).map(|(name, count)| format!("{name} {count}")).collect();
            write!(f, ": {}{}", shown.join(", "), if splits.len() > SHOWN { ", ..." } else { "" })?;
        }
        match self.order.len() - self.sample_count() {
            0 => writeln!(f),
            skipped => writeln!(f, "; {skipped} more to be skipped"),
        }
    }

    fn write_fields(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (field, bytes) in self.arrays.iter().zip(&self.size.arrays) {
            let dims: Vec<_> =
                field.shape.iter().map(|dim| dim.map_or("?".into(), |dim| dim.to_string())).collect();
            write!(f, "field    {}: {}, {} [{}]", field.name, field.role(), field.dtype, dims.join(", "))?;
            if field.is_tiled {
                write!(f, ", tiled")?;
            }
            if let Some(ignore) = field.ignore {
                write!(f, ", ignore {ignore}")?;
            }
            // Contours are not counted beforehand.
            if *bytes > 0 {
                write!(f, ", {}", byte_size(*bytes))?;
            }
            writeln!(f)?;
        }
        let columns = self.columns.fields.iter().map(|column| match column.kind() {
            Kind::Bool => format!("{} (bool)", column.name),
            Kind::Int => format!("{} (i64)", column.name),
            Kind::Float => format!("{} (f64)", column.name),
            Kind::Text => format!("{} (text)", column.name),
            Kind::Category(names) => format!("{} (category of {})", column.name, names.len()),
        });
        match columns.collect::<Vec<_>>().join(", ") {
            columns if columns.is_empty() => Ok(()),
            columns => writeln!(f, "columns  {columns}"),
        }
    }

    fn write_size(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Size { float_surplus, is_estimate, .. } = self.size;
        write!(f, "size     {}{}", if is_estimate { "about " } else { "" }, byte_size(self.bytes()))?;
        if float_surplus > 0 {
            write!(f, " (float32 would take {})", byte_size(self.bytes() + float_surplus))?;
        }
        match sys::available_memory() {
            Some(memory) if self.bytes() <= memory => {
                write!(f, "; fits in memory ({} available)", byte_size(memory))
            }
            Some(memory) => write!(
                f,
                "; does not fit in memory ({} available), so training will read the rest from disk",
                byte_size(memory)
            ),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for field in &self.inputs.samples.fields {
            for pattern in &field.patterns {
                writeln!(f, "pattern  {}='{pattern}'", field.name)?;
            }
        }
        self.write_samples(f)?;
        self.write_fields(f)?;
        self.write_size(f)?;
        self.notes.iter().try_for_each(|note| write!(f, "\nnote     {note}"))
    }
}
