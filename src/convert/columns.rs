//! The fields that hold one value a sample: the key, the split, captures, table columns and the frame rate.

use super::inputs::{Inputs, Origin};
use super::join::Samples;
use super::table::{self, Cell, Column, Kind, Lookup};
use crate::error::require;
use crate::format::{KEY, SPLIT};
use crate::{Error, Result};

/// Where a column's values come from.
pub(super) enum Values {
    Key,
    /// What the capture of this name took, as text.
    Capture(String),
    Listed(Column),
    /// The frame rate of this field's videos, which is known when they are decoded.
    FrameRate(Origin),
}

/// One column of the store.
pub(super) struct ColumnField {
    pub name: String,
    pub values: Values,
}

impl ColumnField {
    pub fn kind(&self) -> &Kind {
        match &self.values {
            Values::Key | Values::Capture(_) => &Kind::Text,
            Values::Listed(column) => &column.kind,
            Values::FrameRate(_) => &Kind::Float,
        }
    }

    /// A sample's value, as far as it is known without decoding.
    pub fn get<'a>(&'a self, samples: &'a Samples, sample: usize) -> Option<Cell<'a>> {
        match &self.values {
            Values::Key => samples.key(sample).map(Cell::Text),
            Values::Capture(name) => samples.capture(sample, name).map(Cell::Text),
            Values::Listed(column) => column.get(sample),
            Values::FrameRate(_) => None,
        }
    }
}

/// All columns, in the order of the store.
pub(super) struct Columns {
    pub fields: Vec<ColumnField>,
    /// The place of `split` among them.
    split: Option<usize>,
}

/// The samples that lack a row in a table, and the error that names them.
#[derive(Default)]
pub(super) struct Rowless {
    pub samples: Vec<usize>,
    pub error: Option<Error>,
}

impl Columns {
    /// `taken` holds the names of the array fields. `lookup` is needed if there are tables.
    pub fn new<'a>(
        inputs: &'a Inputs,
        lookup: Option<Lookup<'a>>,
        taken: &'a mut Vec<String>,
        notes: &mut Vec<String>,
    ) -> Result<(Self, Rowless)> {
        let (options, samples) = (&inputs.options, &inputs.samples);
        taken.extend([KEY, SPLIT].map(String::from));
        let mut claim = |wanted: &str, what: &str| {
            let others = (2..).map(|number| format!("{wanted}_name{number}"));
            let mut names = [wanted.to_owned(), format!("{wanted}_name")].into_iter().chain(others);
            let name = names.find(|name| !taken.contains(name)).expect("the names never end");
            if name != wanted {
                notes.push(format!(
                    "{what} is stored as the column {name}, because the name {wanted} is taken"
                ));
            }
            taken.push(name.clone());
            name
        };

        let mut fields = Vec::new();
        // A lone `{key}` is the key itself.
        for capture in samples.captures.iter().filter(|_| samples.captures != [KEY]) {
            let name = claim(capture, &format!("{{{capture}}}"));
            let values = if capture == "label" || options.categories.contains(&name) {
                Values::Listed(category(&name, samples, |sample| samples.capture(sample, capture)))
            } else {
                Values::Capture(capture.clone())
            };
            fields.push(ColumnField { name, values });
        }
        if let Some(field) =
            inputs.headers.iter().enumerate().position(|(field, headers)| {
                headers.has_frame_rate() && inputs.is_sequence(Origin::Files(field))
            })
        {
            let name = claim("fps", "the frame rate");
            fields.push(ColumnField { name, values: Values::FrameRate(Origin::Files(field)) });
        }

        let listed =
            |column: Column| ColumnField { name: column.name.clone(), values: Values::Listed(column) };
        let mut joined = table::Joined::default();
        if let Some(lookup) = lookup.filter(|_| !options.tables.is_empty()) {
            let (tables, on, key) = (&options.tables, options.on.as_deref(), options.key.as_deref());
            joined = table::join(
                lookup,
                &table::Request { tables, on, key, categories: &options.categories, taken },
            )?;
        }
        fields.extend(joined.columns.into_iter().map(listed));
        notes.extend(joined.notes);
        let rowless = Rowless { samples: joined.unpaired, error: joined.unpaired_error };
        let has_folders = (0..samples.len()).any(|sample| samples.split(sample).is_some());
        let split = joined
            .split
            .or_else(|| has_folders.then(|| category(SPLIT, samples, |sample| samples.split(sample))));
        let captured =
            (!samples.captures.is_empty()).then(|| ColumnField { name: KEY.into(), values: Values::Key });
        let key = joined.key.map(listed).or(captured);
        let place = split.is_some().then_some(usize::from(key.is_some()));
        fields.splice(0..0, key.into_iter().chain(split.map(listed)));

        for wanted in &options.categories {
            let is_it = |field: &ColumnField| {
                field.name.eq_ignore_ascii_case(wanted) && matches!(field.kind(), Kind::Category(_))
            };
            let names: Vec<_> =
                fields.iter().map(|field| field.name.as_str()).filter(|name| *name != KEY).collect();
            require!(
                fields.iter().any(is_it),
                "--category {wanted} names no capture or table column; there are: {}",
                if names.is_empty() { "none".into() } else { names.join(", ") }
            );
        }
        Ok((Self { fields, split: place }, rowless))
    }

    /// A sample's key, from a table or else from its path.
    pub fn key<'a>(&'a self, samples: &'a Samples, sample: usize) -> Option<&'a str> {
        match self.fields.first().filter(|field| field.name == KEY)?.get(samples, sample)? {
            Cell::Text(key) => Some(key),
            _ => None,
        }
    }

    /// A sample's split, from a table or else from its path.
    pub fn split<'a>(&'a self, samples: &'a Samples, sample: usize) -> Option<&'a str> {
        let field = &self.fields[self.split?];
        match (field.get(samples, sample)?, field.kind()) {
            (Cell::Category(id), Kind::Category(names)) => Some(&names[id as usize]),
            _ => None,
        }
    }
}

fn category<'a>(name: &str, samples: &Samples, text: impl Fn(usize) -> Option<&'a str>) -> Column {
    Column::category(name, &(0..samples.len()).map(text).collect::<Vec<_>>())
}
