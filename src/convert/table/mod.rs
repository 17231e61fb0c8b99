//! Joins the rows of CSV files, lists, JSON Lines and workbooks to samples.
//!
//! `source` reads a file into a `grid` of text, `layout` finds its header and the column that names the
//! samples, `pair` gives each sample its row, and `gather` makes typed columns of the cells.

mod column;
mod delimited;
mod doubt;
mod gather;
mod grid;
mod json;
mod layout;
mod lookup;
mod pair;
mod source;
mod split;
mod workbook;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

pub(crate) use column::{Cell, Column, Kind};
use layout::Table;
use lookup::accent_hint;
pub(crate) use lookup::{Fit, Found, Lookup, Names, SampleName};
use pair::Stack;
pub(crate) use source::text_of;
pub(crate) use split::is_split_name;

use super::wording::listed;
use crate::format::{KEY, SPLIT};
use crate::{Error, Result};

/// The tables of a build, and what the user said about them.
pub(crate) struct Request<'a> {
    pub tables: &'a [PathBuf],
    /// The column that names the samples, by name or by number from 1.
    pub on: Option<&'a str>,
    /// The column that gives the samples new keys.
    pub key: Option<&'a str>,
    /// Columns to store as ids. Names that no table has are passed over.
    pub categories: &'a [String],
    /// The names of the fields and captures, which columns must not take.
    pub taken: &'a [String],
}

/// What tables add to the samples.
#[derive(Default)]
pub(crate) struct Joined {
    pub columns: Vec<Column>,
    /// The key of every sample, if [`Request::key`] asks for it. It is text, named `key`.
    pub key: Option<Column>,
    /// The split of every sample, if tables give any sample one.
    pub split: Option<Column>,
    /// The samples without a row, though others of their split have one.
    pub unpaired: Vec<usize>,
    /// The error that names them, if there are any.
    pub unpaired_error: Option<Error>,
    /// Lines for the summary.
    pub notes: Vec<String>,
}

/// Reads the tables and gives each sample its cells.
pub(crate) fn join<'a>(mut lookup: Lookup<'a>, request: &Request<'a>) -> Result<Joined> {
    let mut joined = Joined::default();
    let mut groups: Vec<(Vec<_>, Vec<Table>)> = Vec::new();
    for path in request.tables {
        for table in source::open(path, &lookup, request.on, &mut joined.notes)? {
            let mut columns: Vec<_> = gather::identities(&table).into_iter().map(|named| named.1).collect();
            columns.sort();
            match groups.iter_mut().find(|group| group.0 == columns) {
                Some(group) => group.1.push(table),
                None => groups.push((columns, vec![table])),
            }
        }
    }
    let stacks = groups.into_iter().map(|(_, tables)| Stack::new(tables, &lookup, &mut joined.notes));
    let stacks = stacks.collect::<Result<Vec<_>>>()?;
    lookup.drop_index();
    stacks.iter().try_for_each(check_row_lengths)?;
    place_samples(&stacks, &lookup, request.key, &mut joined)?;
    joined.columns = gather::columns(&stacks, &lookup, request, &mut joined.notes)?;
    Ok(joined)
}

/// Settles the samples' splits and keys, and which samples lack a row.
fn place_samples(stacks: &[Stack], lookup: &Lookup, key: Option<&str>, joined: &mut Joined) -> Result<()> {
    let given = given_splits(stacks, lookup)?;
    let splits = final_splits(&given, lookup);
    let has_splits = given.iter().any(Option::is_some);
    if let Some(name) = key {
        let keys = gather::keys(stacks, lookup, name)?;
        check_keys_are_unique(keys.iter().flatten().copied(), &splits)?;
        joined.key = Some(Column::text(KEY, &keys));
    } else if has_splits && lookup.splits().len() > 1 {
        // A `split` column may bring together samples of one key from different folders.
        check_keys_are_unique(lookup.samples().map(|sample| sample.key), &splits)?;
    }
    if has_splits {
        joined.split = Some(Column::category(SPLIT, &splits));
    }
    for stack in stacks {
        let unpaired = unpaired_in(stack, &given, &splits, lookup);
        if !unpaired.is_empty() && joined.unpaired_error.is_none() {
            let names =
                listed(unpaired.iter().map(|&sample| format!("{:?}", lookup.sample(sample).label())), 10);
            let tables = listed(stack.tables.iter().map(Table::title), 5);
            let hint = accent_hint(unpaired.iter().map(|&sample| lookup.sample(sample).key));
            joined.unpaired_error = Some(Error::Invalid(format!(
                "{tables}: there is no row for {names}; add the rows, or pass --on-error skip to leave out \
                 the samples without one{hint}"
            )));
        }
        joined.unpaired.extend(unpaired);
    }
    joined.unpaired.sort_unstable();
    joined.unpaired.dedup();
    Ok(())
}

/// A row longer than the header has a separator inside a cell, which shifts the cells after it.
fn check_row_lengths(stack: &Stack) -> Result<()> {
    for pair in stack.pairs.iter().flatten() {
        let (table, row) = (&stack.tables[pair.table as usize], pair.row as usize);
        let (length, limit) = (table.grid.row_len(row), table.header_width);
        if length > limit {
            return Err(table.error(format!(
                "line {} has {length} cells, but the header has {limit}; put quotes around cells that hold \
                 the separator, or name every column",
                table.grid.line(row)
            )));
        }
    }
    Ok(())
}

/// The split that tables give each sample: a `split` cell, or the table's name where folders give none.
fn given_splits<'s>(stacks: &'s [Stack], lookup: &Lookup) -> Result<Vec<Option<&'s str>>> {
    let split_of = |sample: usize| {
        let agreed = |split: &dyn Fn(&'s Stack) -> Option<&'s str>| {
            let mut given =
                stacks.iter().filter_map(|stack| Some((split(stack)?, stack, stack.pairs[sample]?)));
            let Some((split, stack, pair)) = given.next() else { return Ok(None) };
            match given.find(|other| split::position(&[split], other.0).is_none()) {
                None => Ok(Some(split)),
                Some((other, other_stack, other_pair)) => Err(Error::Invalid(format!(
                    "{:?} is in split {split:?} by {}, but in {other:?} by {}",
                    lookup.sample(sample).key,
                    stack.place(pair),
                    other_stack.place(other_pair)
                ))),
            }
        };
        match agreed(&|stack| stack.split_cell(sample))? {
            None if lookup.split_of(sample).is_none() => agreed(&|stack| stack.named_split(sample)),
            stated => Ok(stated),
        }
    };
    (0..lookup.samples().len()).map(split_of).collect()
}

/// Each sample's split. Names that differ only in letter case get one spelling, the folders' if they have it.
fn final_splits<'s>(given: &[Option<&'s str>], lookup: &'s Lookup) -> Vec<Option<&'s str>> {
    let mut spellings: HashMap<_, _> =
        lookup.splits().iter().map(|&name| (name.to_lowercase(), name)).collect();
    let mut spell = |name: &'s str| *spellings.entry(name.to_lowercase()).or_insert(name);
    given.iter().zip(lookup.samples()).map(|(given, sample)| given.map(&mut spell).or(sample.split)).collect()
}

fn check_keys_are_unique<'k>(keys: impl Iterator<Item = &'k str>, splits: &[Option<&str>]) -> Result<()> {
    let mut seen = HashSet::new();
    let Some((key, split)) = keys.zip(splits).find(|&name| !seen.insert(name)) else { return Ok(()) };
    let split = split.map(|split| format!(" in split {split:?}")).unwrap_or_default();
    Err(Error::Invalid(format!("the tables give two samples the key {key:?}{split}; rename one")))
}

/// The samples that lack a row in a stack which has rows for others of their split.
fn unpaired_in(
    stack: &Stack,
    given: &[Option<&str>],
    splits: &[Option<&str>],
    lookup: &Lookup,
) -> Vec<usize> {
    let with_row = |wanted| (0..splits.len()).filter(move |&sample| stack.pairs[sample].is_some() == wanted);
    let (mut covered, mut folders) = (HashSet::new(), HashSet::new());
    for sample in with_row(true) {
        covered.insert(splits[sample]);
        folders.insert(lookup.split_of(sample));
    }
    let is_due = |&sample: &usize| {
        covered.contains(&splits[sample])
            || given[sample].is_none() && folders.contains(&lookup.split_of(sample))
    };
    with_row(false).filter(is_due).collect()
}
