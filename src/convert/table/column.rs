//! Gives a column of text cells its type.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use crate::texts::Texts;

/// The type of a column.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    Bool,
    Int,
    Float,
    Text,
    /// Ids into these names, which are sorted by their bytes.
    Category(Vec<String>),
}

/// One sample's value in a column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cell<'a> {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(&'a str),
    Category(u32),
}

/// A value, or none, for each sample.
#[derive(Clone, Debug)]
pub(crate) struct Column {
    pub name: String,
    pub kind: Kind,
    present: Vec<bool>,
    /// The bits of each value; empty for text.
    numbers: Vec<u64>,
    texts: Texts,
}

/// What is known of a column before its cells are seen.
#[derive(Clone, Copy, Default)]
pub(super) struct Hints {
    /// It is a category, whatever it holds.
    pub category: bool,
    /// It is a category unless it holds numbers.
    pub category_if_text: bool,
    /// Its file says that it holds text.
    pub only_strings: bool,
    /// `1,5` may be a number.
    pub decimal_comma: bool,
}

impl Column {
    pub fn get(&self, sample: usize) -> Option<Cell<'_>> {
        self.present[sample].then(|| match self.kind {
            Kind::Bool => Cell::Bool(self.numbers[sample] != 0),
            Kind::Int => Cell::Int(self.numbers[sample] as i64),
            Kind::Float => Cell::Float(f64::from_bits(self.numbers[sample])),
            Kind::Text => Cell::Text(self.texts.get(sample)),
            Kind::Category(_) => Cell::Category(self.numbers[sample] as u32),
        })
    }

    /// The narrowest type that holds every cell unchanged.
    pub(super) fn typed(name: &str, cells: &[Option<&str>], hints: Hints) -> Self {
        if hints.category {
            return Self::category(name, cells);
        }
        let comma = hints.decimal_comma && cells.iter().flatten().any(|cell| proves_decimal_comma(cell));
        let is_ambiguous = || hints.decimal_comma && ambiguous_point(cells).is_some();
        let numeric = || {
            Self::parsed(name, Kind::Int, cells, |cell| integer(cell).map(|value| value as u64)).or_else(
                || {
                    Self::parsed(name, Kind::Float, cells, |cell| float(cell, comma).map(f64::to_bits))
                        .filter(|_| !is_ambiguous())
                },
            )
        };
        let logical = || Self::parsed(name, Kind::Bool, cells, |cell| boolean(cell).map(u64::from));
        let parsed = match hints {
            Hints { only_strings: true, .. } => None,
            Hints { category_if_text: true, .. } => numeric(),
            _ => numeric().or_else(logical),
        };
        parsed.unwrap_or_else(|| match hints.category_if_text {
            true => Self::category(name, cells),
            false => Self::text(name, cells),
        })
    }

    pub(crate) fn category(name: &str, cells: &[Option<&str>]) -> Self {
        let named = || cells.iter().map(|cell| cell.filter(|cell| !cell.is_empty()));
        let mut names = BTreeSet::new();
        names.extend(named().flatten());
        let ids: HashMap<_, _> = names.iter().copied().zip(0..).collect();
        let kind = Kind::Category(names.into_iter().map(str::to_owned).collect());
        Self::of_numbers(name, kind, named().map(|cell| cell.map(|cell| ids[cell])))
    }

    pub(super) fn text(name: &str, cells: &[Option<&str>]) -> Self {
        let mut texts = Texts::default();
        cells.iter().for_each(|cell| texts.push(cell.unwrap_or("")));
        let present = cells.iter().map(Option::is_some).collect();
        Self { name: name.to_owned(), kind: Kind::Text, present, numbers: Vec::new(), texts }
    }

    /// The column, if every cell parses or says that it is missing, and at least one parses.
    fn parsed(
        name: &str,
        kind: Kind,
        cells: &[Option<&str>],
        parse: impl Fn(&str) -> Option<u64>,
    ) -> Option<Self> {
        let values = cells.iter().map(|cell| match cell {
            Some(cell) if !means_missing(cell) => parse(cell).map(Some),
            _ => Some(None),
        });
        let column = Self::of_numbers(name, kind, values.map_while(|value| value));
        (column.present.len() == cells.len() && column.present.contains(&true)).then_some(column)
    }

    fn of_numbers(name: &str, kind: Kind, values: impl Iterator<Item = Option<u64>>) -> Self {
        let (present, numbers) = values.map(|value| (value.is_some(), value.unwrap_or(0))).unzip();
        Self { name: name.to_owned(), kind, present, numbers, texts: Texts::default() }
    }
}

pub(super) fn is_number(cell: &str) -> bool {
    integer(cell).is_some() || float(cell, false).is_some()
}

/// Whether a cell among numbers stands for no value.
pub(super) fn means_missing(cell: &str) -> bool {
    let words = ["", "NA", "N/A", "#N/A", "<NA>", "null", "None", "-", "?"];
    cell.len() <= 4 && words.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

fn boolean(cell: &str) -> Option<bool> {
    [("true", true), ("false", false)]
        .iter()
        .find(|(word, _)| word.eq_ignore_ascii_case(cell))
        .map(|pair| pair.1)
}

/// Whether digits start with a zero that a number would lose.
pub(super) fn is_code(cell: &str) -> bool {
    matches!(cell.trim_start_matches(['-', '+']).as_bytes(), [b'0', b'0'..=b'9', ..])
}

fn ascii_minus(cell: &str) -> Cow<'_, str> {
    cell.strip_prefix('−').map_or(cell.into(), |digits| format!("-{digits}").into())
}

fn integer(cell: &str) -> Option<i64> {
    let cell = ascii_minus(cell);
    cell.parse().ok().filter(|_| !is_code(&cell))
}

fn float(cell: &str, decimal_comma: bool) -> Option<f64> {
    let mut cell = ascii_minus(cell);
    if decimal_comma {
        // Beside `1,5`, the point of `1.234` marks thousands.
        cell = (!cell.contains('.')).then(|| cell.replace(',', ".").into())?;
    }
    let value: f64 = cell.parse().ok()?;
    let whole = cell.bytes().all(|byte| byte.is_ascii_digit() || b"+-".contains(&byte));
    let rounded = whole && value.abs() >= (1u64 << f64::MANTISSA_DIGITS) as f64;
    let overflowed = value.is_infinite() && cell.bytes().any(|byte| byte.is_ascii_digit());
    (!is_code(&cell) && !rounded && !overflowed).then_some(value)
}

/// Whether a cell has a comma that cannot mark thousands, as that of `1,234` can.
fn proves_decimal_comma(cell: &str) -> bool {
    cell.contains(',') && !may_mark_thousands(cell, ',')
}

/// The first cell with a point, if every point could mark thousands, as it often does where `;` divides cells.
pub(super) fn ambiguous_point(cells: &[Option<&str>]) -> Option<usize> {
    let mut pointed = (0..cells.len()).filter_map(|i| Some((i, cells[i].filter(|cell| cell.contains('.'))?)));
    let (first, _) = pointed.clone().next()?;
    pointed.all(|(_, cell)| may_mark_thousands(cell, '.')).then_some(first)
}

/// Whether `mark` stands in a number as the comma of `1,234` does.
fn may_mark_thousands(cell: &str, mark: char) -> bool {
    cell.split_once(mark).is_some_and(|(whole, fraction)| {
        let whole = whole.trim_start_matches(['-', '+', '−']);
        matches!(fraction.as_bytes(), [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9'])
            && whole != "0"
            && (1..=3).contains(&whole.len())
    })
}
