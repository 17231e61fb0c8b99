//! Finds the column of a grid that names the samples, and the header above it, if there is one.

use std::collections::HashSet;
use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use super::column::{is_number, means_missing};
use super::grid::Grid;
use super::lookup::{Found, Lookup, accent_hint, split_extension};
use crate::convert::wording::listed;
use crate::{Error, Result};

/// How far down a header may stand.
const HEADER_ROWS: usize = 100;
/// How many rows are enough to judge a column by.
const PROBE_ROWS: usize = 1000;

/// A grid whose header and naming column are known.
pub(super) struct Table<'a> {
    pub path: &'a Path,
    pub grid: Grid,
    /// The names of the columns, which may be blank or repeated.
    pub header: Option<Vec<String>>,
    /// How many cells a row may have.
    pub header_width: usize,
    first_row: usize,
    /// The column that names the samples. Without one, row i is sample i.
    pub on: Option<usize>,
    /// How many samples it names.
    pub matched: usize,
}

/// How well one column names the samples.
struct Trial {
    column: usize,
    /// The rows that name a sample, and the sample unless several fit.
    hits: Vec<(u32, Option<u32>)>,
    /// How many samples those are.
    matched: usize,
    evidence: Evidence,
}

/// How unlikely it is that cells name samples by chance, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    NumbersWithoutZeros,
    Numbers,
    Text,
}

impl Trial {
    fn run(grid: &Grid, column: usize, rows: Range<usize>, step: usize, lookup: &Lookup) -> Self {
        let find = |row: usize| match lookup.find(grid.get(row, column)?, None) {
            Found::Nothing => None,
            Found::One(sample, fit) => Some((row as u32, sample as u32, true, fit.exact)),
            Found::Several(sample, _) => Some((row as u32, sample as u32, false, true)),
        };
        let (mut hits, mut samples, mut all_exact) = (Vec::new(), Vec::new(), true);
        for (row, sample, sure, exact) in lookup.search_rows(rows, step, find).flatten() {
            hits.push((row, sure.then_some(sample)));
            samples.push(sample);
            all_exact &= exact;
        }
        samples.sort_unstable();
        samples.dedup();
        let is_text = |row: u32| grid.text(row as usize, column).parse::<f64>().is_err();
        let evidence = match hits.iter().any(|hit| is_text(hit.0)) {
            true => Evidence::Text,
            false if all_exact => Evidence::Numbers,
            false => Evidence::NumbersWithoutZeros,
        };
        Self { column, hits, matched: samples.len(), evidence }
    }

    /// Whether the two give a row to different samples, or a sample to different rows.
    fn contradicts(&self, other: &Self) -> bool {
        let their_samples: HashSet<_> = other.hits.iter().filter_map(|hit| hit.1).collect();
        self.hits.iter().filter_map(|&(row, sample)| Some((row, sample?))).any(|(row, ours)| {
            match other.hits.binary_search_by_key(&row, |hit| hit.0) {
                Ok(hit) => other.hits[hit].1.is_some_and(|theirs| theirs != ours),
                Err(_) => their_samples.contains(&ours),
            }
        })
    }
}

impl<'a> Table<'a> {
    pub fn new(path: &'a Path, grid: Grid, lookup: &Lookup, on: Option<&str>) -> Result<Self> {
        let header = grid.declared.as_ref().map(|columns| columns.iter().map(|c| c.name.clone()).collect());
        let mut table =
            Self { path, grid, header, header_width: usize::MAX, first_row: 0, on: None, matched: 0 };
        match on {
            Some(on) => table.use_column(on, lookup)?,
            None => table.find_column(lookup)?,
        }
        Ok(table)
    }

    /// The rows below the header.
    pub fn rows(&self) -> Range<usize> {
        self.first_row..self.grid.rows()
    }

    /// The file, and the sheet if it has sheets.
    pub fn title(&self) -> String {
        let sheet = self.grid.sheet.as_ref().map(|sheet| format!(", sheet {sheet:?}")).unwrap_or_default();
        format!("{}{sheet}", self.path.display())
    }

    pub fn error(&self, problem: impl Display) -> Error {
        let sheet = self.grid.sheet.as_ref().map(|sheet| format!("sheet {sheet:?}: ")).unwrap_or_default();
        Error::input(self.path, format!("{sheet}{problem}"))
    }

    /// The header's name for a column, or the empty string.
    pub fn name(&self, column: usize) -> &str {
        self.header.as_ref().and_then(|names| names.get(column)).map_or("", String::as_str)
    }

    /// A column as `--on` would name it.
    pub fn describe(&self, column: usize) -> String {
        match self.name(column) {
            "" => (column + 1).to_string(),
            name => format!("{name:?}"),
        }
    }

    /// Whether rows differ in length without a header to say what the longest hold.
    pub fn is_ragged(&self) -> bool {
        let mut lengths = self.rows().map(|row| self.grid.row_len(row));
        match &self.header {
            Some(names) => lengths.any(|length| length > names.len()),
            None => lengths.next().is_some_and(|first| lengths.any(|length| length != first)),
        }
    }

    /// Whether the naming cells look like whole rows of CSV.
    pub fn names_have_separator(&self) -> bool {
        let divided = |row| self.grid.text(row, self.on.unwrap_or(0)).contains([',', ';', '|']);
        2 * self.rows().filter(|&row| divided(row)).count() > self.rows().len()
    }

    /// Takes the column that `--on` gives by name or by number.
    fn use_column(&mut self, on: &str, lookup: &Lookup) -> Result<()> {
        let position = |names: &[String]| {
            let exact = names.iter().position(|name| name == on);
            exact.or_else(|| names.iter().position(|name| name.to_lowercase() == on.trim().to_lowercase()))
        };
        let number = on.parse::<usize>().ok().filter(|number| (1..=self.grid.width).contains(number));
        let mut column = self.header.as_deref().and_then(position);
        if self.header.is_none() && number.is_none() {
            let mut rows = 0..self.grid.rows().min(HEADER_ROWS);
            if let Some((row, named)) = rows.find_map(|row| Some((row, position(&self.names_in(row))?))) {
                self.set_header(row);
                column = Some(named);
            }
        }
        let Some(column) = column.or(number.map(|number| number - 1)) else {
            let names = self.header.clone().unwrap_or_else(|| self.names_in(0));
            let names = listed(names.iter().map(|name| format!("{name:?}")), 20);
            return Err(self.error(format!("there is no column {on:?} for --on; the first row has {names}")));
        };
        let trial = Trial::run(&self.grid, column, self.rows(), 1, lookup);
        if trial.matched == 0 {
            return Err(self.nothing_fits(&format!("column {on:?} names no sample"), lookup));
        }
        self.adopt(&trial);
        Ok(())
    }

    fn find_column(&mut self, lookup: &Lookup) -> Result<()> {
        let run = |column, step| Trial::run(&self.grid, column, self.rows(), step, lookup);
        let step = self.grid.rows().div_ceil(PROBE_ROWS);
        let mut trials: Vec<_> = (0..self.grid.width).map(|column| run(column, step)).collect();
        let most = |trials: &[Trial]| trials.iter().map(|trial| trial.matched).max().unwrap_or(0);
        if step > 1 {
            // Few hits say little: the samples may be a small part of the table.
            let enough = Some(most(&trials) / 2).filter(|&half| half >= PROBE_ROWS / 20).unwrap_or(0);
            trials = trials.iter().filter(|t| t.matched >= enough).map(|t| run(t.column, 1)).collect();
        }
        let matched = most(&trials);
        if self.take_rows_in_order(matched, lookup) {
            return Ok(());
        }
        if matched == 0 {
            return Err(self.nothing_fits("no column names the samples", lookup));
        }
        // A counter may beat the true column by chance: one of text by much, one of numbers by a few samples.
        let text_leads =
            trials.iter().any(|trial| trial.matched == matched && trial.evidence == Evidence::Text);
        trials.retain(|trial| match trial.evidence {
            Evidence::Text if !text_leads => 2 * trial.matched >= matched,
            _ => 2 * trial.matched > matched && trial.matched + 1 + matched / 10 >= matched,
        });
        let strongest = trials.iter().map(|trial| trial.evidence).max();
        trials.retain(|trial| Some(trial.evidence) == strongest);
        trials.sort_by_key(|trial| std::cmp::Reverse(trial.matched));
        let best = &trials[0];
        self.adopt(best);
        let is_index = |trial: &Trial| self.header.is_some() && self.name(trial.column).is_empty();
        let is_rival =
            |trial: &&Trial| trial.contradicts(best) && !(is_index(trial) && trial.matched < best.matched);
        match trials[1..].iter().find(is_rival) {
            None => Ok(()),
            Some(rival) => {
                let [one, other] = [best, rival].map(|trial| self.describe(trial.column));
                Err(self.error(format!("columns {one} and {other} both name samples; choose one with --on")))
            }
        }
    }

    /// Samples that are rows of an array have no names, so a table of as many rows goes with them in order.
    fn take_rows_in_order(&mut self, matched: usize, lookup: &Lookup) -> bool {
        let count = lookup.samples().len();
        let Some(extra) = self.grid.rows().checked_sub(count) else { return false };
        let has_header = extra == 1 && self.header.is_none() && !self.grid.row(0).all(is_number);
        let in_order = matched < count && (extra == 0 || has_header);
        if !in_order || lookup.samples().any(|sample| sample.file.is_some()) {
            return false;
        }
        if has_header {
            self.set_header(0);
        } else if self.header.is_none()
            && self.heads_numbers(0, &self.rows().skip(1).take(PROBE_ROWS).collect::<Vec<_>>())
        {
            return false;
        }
        self.matched = count;
        true
    }

    fn nothing_fits(&self, problem: &str, lookup: &Lookup) -> Error {
        let row = self.rows().take(2).next_back();
        let cells = listed(row.iter().flat_map(|&row| self.grid.row(row)).map(|cell| format!("{cell:?}")), 6);
        let keys = listed(lookup.samples().map(|sample| format!("{:?}", sample.key)), 3);
        let line = match row {
            Some(row) if self.grid.rows() > 1 => format!("line {}", self.grid.line(row)),
            Some(_) => "its only row".into(),
            None => return self.error("there are no rows below the header"),
        };
        let hint = accent_hint(lookup.samples().map(|sample| sample.key));
        self.error(format!(
            "{problem} by key or file name: {line} has {cells}, and the keys are {keys}{hint}"
        ))
    }

    fn adopt(&mut self, trial: &Trial) {
        (self.on, self.matched) = (Some(trial.column), trial.matched);
        if self.header.is_some() {
            return;
        }
        let known: Vec<_> = trial.hits.iter().take(PROBE_ROWS).map(|hit| hit.0 as usize).collect();
        let above = (0..known[0].min(HEADER_ROWS))
            .take_while(|&row| self.is_caption(row, &known) || !self.is_like_data(row, &known, trial.column));
        let filled = |&row: &usize| self.grid.row(row).filter(|cell| !cell.is_empty()).count();
        let above: Vec<_> = above.collect();
        match above.iter().copied().filter(|&row| !self.is_caption(row, &known)).max_by_key(filled) {
            Some(row) => self.set_header(row),
            None => self.first_row = above.len(),
        }
    }

    /// Whether a row is a title or a remark: a lone cell at the left of wider rows.
    fn is_caption(&self, row: usize, known: &[usize]) -> bool {
        self.grid.row_len(row) == 1 && known.iter().any(|&row| self.grid.row_len(row) > 1)
    }

    /// Whether a row that names no sample looks like the `known` rows that do, rather than like a header.
    fn is_like_data(&self, row: usize, known: &[usize], on: usize) -> bool {
        if self.heads_numbers(row, known) {
            return false;
        }
        let has_digit = |cell: &str| cell.bytes().any(|byte| byte.is_ascii_digit());
        let name = self.grid.text(row, on);
        let below = |column| known.iter().map(move |&row| self.grid.text(row, column));
        if split_extension(name).is_some() && below(on).all(|cell| split_extension(cell).is_some()) {
            return true;
        }
        if below(on).all(has_digit) {
            // pandas numbers the columns of a table that has no names.
            let counts = self.grid.row(row).zip(0..).all(|(cell, i)| cell == i.to_string());
            return has_digit(name) && (!counts || below(on).all(is_number));
        }
        let cells: HashSet<_> = self.grid.row(row).collect();
        let is_value = |(column, cell): (usize, &str)| {
            !cell.is_empty() && (is_number(cell) || below(column).any(|other| other == cell))
        };
        cells.len() > 1 && self.grid.row(row).enumerate().any(is_value)
    }

    /// Whether a row has a word above a column of numbers.
    fn heads_numbers(&self, row: usize, known: &[usize]) -> bool {
        self.grid.row(row).enumerate().any(|(column, cell)| {
            let mut below =
                known.iter().map(|&row| self.grid.text(row, column)).filter(|c| !means_missing(c)).peekable();
            !is_number(cell) && !means_missing(cell) && below.peek().is_some() && below.all(is_number)
        })
    }

    fn names_in(&self, row: usize) -> Vec<String> {
        let mut names: Vec<_> = self.grid.row(row).map(str::to_owned).collect();
        if let Some(name) = names[0].strip_prefix("# ") {
            names[0] = name.to_owned();
        }
        names
    }

    fn set_header(&mut self, row: usize) {
        self.header = Some(self.names_in(row));
        self.header_width = self.grid.declared_len(row);
        self.first_row = row + 1;
    }
}
