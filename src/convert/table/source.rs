//! Opens a table's file, and picks the reading of it in which a column names the samples.

use std::fs;
use std::path::Path;

use super::delimited::{self, Spaces};
use super::grid::{Grid, MAX_COLUMNS};
use super::layout::Table;
use super::lookup::Lookup;
use super::{json, split, workbook};
use crate::{Error, Result};

/// Decodes a file's text.
pub(crate) fn text_of<'b>(path: &Path, bytes: &'b [u8]) -> Result<std::borrow::Cow<'b, str>> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        _ => Err(Error::input(path, "it is not UTF-8 text; save it again as UTF-8")),
    }
}

/// The table in a file, or several if it is a workbook with a sheet for each split.
pub(super) fn open<'a>(
    path: &'a Path,
    lookup: &Lookup,
    on: Option<&str>,
    notes: &mut Vec<String>,
) -> Result<Vec<Table<'a>>> {
    let bytes = fs::read(path).map_err(Error::io(path))?;
    let table = |grid: Grid| match grid.width {
        0 => Err(Error::input(path, "the table is empty")),
        1..=MAX_COLUMNS => Table::new(path, grid, lookup, on),
        _ => Err(Error::input(path, format!("it has more than {MAX_COLUMNS} columns"))),
    };
    if workbook::recognises(&bytes) {
        let sheets = workbook::read(&bytes).map_err(|problem| Error::input(path, problem))?;
        let name = |sheet: &Grid| sheet.sheet.clone().unwrap_or_default();
        let names: Vec<_> = sheets.iter().map(name).collect();
        let is_split = |sheet: &Grid| split::word_in(&name(sheet)).is_some();
        let tables = if sheets.iter().filter(|sheet| is_split(sheet)).count() > 1 {
            sheets.into_iter().filter(is_split).map(table).collect::<Result<_>>()?
        } else {
            vec![best(sheets.into_iter().map(table), |_| false).unwrap_or_else(|| table(Grid::default()))?]
        };
        for name in
            names.iter().filter(|&name| tables.iter().all(|table| table.grid.sheet.as_ref() != Some(name)))
        {
            notes.push(format!("{}: sheet {name:?} is not used", path.display()));
        }
        return Ok(tables);
    }

    let text = text_of(path, &bytes)?;
    if json::recognises(path, &text) {
        return Ok(vec![table(json::read(&text).map_err(|problem| Error::input(path, problem))?)?]);
    }
    let mut first_error = None;
    for separator in delimited::separators(&text) {
        let grid = delimited::read(&text, separator)
            .map_err(|line| Error::input(path, format!("a quote on line {line} is never closed")));
        // If most rows have this separator, a reading as a list could only hide what is wrong.
        let convincing = grid.as_ref().map_or(true, |grid| {
            2 * (0..grid.rows()).filter(|&row| grid.row_len(row) > 1).count() > grid.rows()
        });
        match grid.and_then(table) {
            Ok(table) if convincing || table.matched > 1 => return Ok(vec![table]),
            Err(error) if convincing => first_error = first_error.or(Some(error)),
            _ => {}
        }
    }
    let lists = [Spaces::All, Spaces::First, Spaces::Last, Spaces::None].into_iter().filter_map(|spaces| {
        let list = table(delimited::read_list(&text, spaces));
        match &list {
            Ok(list) if spaces == Spaces::All && list.is_ragged() => None,
            Ok(list) if first_error.is_some() && list.names_have_separator() => None,
            _ => Some(list),
        }
    });
    let list = best(lists, |list| list.matched == lookup.samples().len().min(list.grid.rows()));
    match (list, first_error) {
        (Some(Ok(list)), _) => Ok(vec![list]),
        (_, Some(error)) | (Some(Err(error)), None) => Err(error),
        (None, None) => unreachable!("only a separator's error can rule out every list"),
    }
}

/// The first reading that names the most samples, or else the first error.
fn best<'a>(
    readings: impl Iterator<Item = Result<Table<'a>>>,
    is_perfect: impl Fn(&Table) -> bool,
) -> Option<Result<Table<'a>>> {
    let score = |reading: &Result<Table>| reading.as_ref().ok().map(|table| table.matched);
    let mut best = None;
    for reading in readings {
        if reading.as_ref().is_ok_and(&is_perfect) {
            return Some(reading);
        }
        if best.as_ref().is_none_or(|best| score(&reading) > score(best)) {
            best = Some(reading);
        }
    }
    best
}
