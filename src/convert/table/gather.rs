//! Collects the cells of all tables into named, typed columns.

use std::collections::{HashMap, HashSet};

use super::Request;
use super::column::{Column, Hints};
use super::doubt::doubt;
use super::layout::Table;
use super::lookup::Lookup;
use super::pair::{Pair, Stack};
use crate::batch::REPORT_NAMES;
use crate::format::{KEY, SPLIT};
use crate::{Error, Result};

/// Tells a column from the others of its table, and finds it in other tables: its name in lower case, and
/// how many columns before it have that name.
type Identity = (String, usize);

/// The name and identity of each column of a table.
pub(super) fn identities(table: &Table) -> Vec<(String, Identity)> {
    let width = table.header.as_ref().map_or(0, Vec::len).max(table.grid.width);
    let mut seen = HashMap::new();
    let identify = |column| {
        let name = match table.name(column) {
            "" if table.header.is_none()
                && table.on != Some(column)
                && width == 1 + usize::from(table.on.is_some()) =>
            {
                "label".into()
            }
            "" => format!("column_{}", column + 1),
            name => name.to_owned(),
        };
        let before = *seen.entry(name.to_lowercase()).and_modify(|count| *count += 1).or_insert(0);
        let identity = (name.to_lowercase(), before);
        (name, identity)
    };
    (0..width).map(identify).collect()
}

/// One column of the store, and where the tables have it.
struct Gathered {
    name: String,
    /// Its number in the first table that has it, if that gives it no name.
    unnamed: Option<usize>,
    /// By stack, then by table.
    places: Vec<Vec<Option<usize>>>,
    hints: Hints,
    /// It is the naming column wherever it stands.
    names_samples: bool,
}

pub(super) fn columns(
    stacks: &[Stack],
    lookup: &Lookup,
    request: &Request,
    notes: &mut Vec<String>,
) -> Result<Vec<Column>> {
    let gathered = gather(stacks);
    let mut taken: HashSet<_> = request.taken.iter().cloned().chain([KEY, SPLIT].map(String::from)).collect();
    let headers: HashSet<_> = gathered.iter().map(|column| column.name.clone()).collect();
    let mut columns = Vec::new();
    for Gathered { name, unnamed, places, mut hints, names_samples } in gathered {
        if request.key.is_some_and(|key| is_called(&name, key, &headers)) {
            continue;
        }
        let cells = cells_of(stacks, &places, &name)?;
        let clashes = taken.contains(&name) || REPORT_NAMES.contains(&name.as_str());
        let repeats_keys =
            || lookup.samples().zip(&cells).all(|(s, cell)| cell.is_none_or(|cell| cell == s.key));
        let is_blank = cells.iter().all(Option::is_none);
        let only_names = names_samples && (unnamed.is_some() || request.key.is_some() && repeats_keys());
        if only_names || unnamed.is_some() && is_blank {
            continue;
        } else if clashes && !is_blank && repeats_keys() {
            notes.extend(
                (name != KEY)
                    .then(|| format!("table column {name:?} holds the keys, and is stored as {KEY:?}")),
            );
            continue;
        }
        let is_free = |candidate: &String| !taken.contains(candidate) && !headers.contains(candidate);
        let numbered = || (2..).map(|number| format!("{name}_{number}")).find(is_free);
        let stored = clashes.then(numbered).flatten().unwrap_or_else(|| name.clone());
        match unnamed {
            Some(number) => {
                notes.push(format!("table column {number} has no name, and is stored as {stored:?}"))
            }
            None if clashes => {
                notes.push(format!("table column {name:?} is stored as {stored:?}, since its name is in use"))
            }
            None => {}
        }
        let is_asked = |asked: &String| *asked == stored || is_called(&name, asked, &headers);
        hints.category = request.categories.iter().any(is_asked);
        hints.category_if_text = name.eq_ignore_ascii_case("label");
        let column = Column::typed(&stored, &cells, hints);
        if let Some((sample, doubt)) = doubt(&column, &cells, hints).filter(|_| !names_samples) {
            let holder = stacks.iter().zip(&places).find_map(|(stack, places)| {
                Some(stack.place(stack.pairs[sample].filter(|pair| places[pair.table as usize].is_some())?))
            });
            notes.push(format!("{}: column {stored:?} {doubt}", holder.unwrap_or_default()));
        }
        columns.push(column);
        taken.insert(stored);
    }
    Ok(columns)
}

/// Whether the user means this column by `asked`. Letter case counts only if a column has that very name.
fn is_called(name: &str, asked: &str, headers: &HashSet<String>) -> bool {
    name == asked || name.eq_ignore_ascii_case(asked) && !headers.contains(asked)
}

/// Each sample's key: its cell in the column of this name, or the key that it has if there is none.
pub(super) fn keys<'s>(stacks: &'s [Stack], lookup: &'s Lookup, name: &str) -> Result<Vec<Option<&'s str>>> {
    let gathered = gather(stacks);
    let headers = gathered.iter().map(|column| column.name.clone()).collect();
    let column = gathered.iter().find(|column| is_called(&column.name, name, &headers));
    let column = column.ok_or_else(|| Error::Invalid(format!("--key {name} names no column of a table")))?;
    let cells = cells_of(stacks, &column.places, name)?.into_iter().zip(lookup.samples());
    Ok(cells.map(|(cell, sample)| cell.or(Some(sample.key))).collect())
}

fn gather(stacks: &[Stack]) -> Vec<Gathered> {
    let mut gathered = Vec::new();
    let mut positions = HashMap::new();
    for (s, stack) in stacks.iter().enumerate() {
        for (t, table) in stack.tables.iter().enumerate() {
            for (c, (name, identity)) in identities(table).into_iter().enumerate() {
                if stack.split_columns[t] == Some(c) {
                    continue;
                }
                let position = *positions.entry(identity).or_insert_with(|| {
                    gathered.push(Gathered {
                        name,
                        unnamed: table.name(c).is_empty().then_some(c + 1),
                        places: stacks.iter().map(|stack| vec![None; stack.tables.len()]).collect(),
                        hints: Hints { only_strings: true, ..Hints::default() },
                        names_samples: true,
                    });
                    gathered.len() - 1
                });
                let column = &mut gathered[position];
                column.places[s][t] = Some(c);
                column.names_samples &= table.on == Some(c);
                column.hints.only_strings &=
                    table.grid.declared.as_ref().is_some_and(|all| all[c].only_strings);
                column.hints.decimal_comma |= table.grid.decimal_comma;
            }
        }
    }
    gathered
}

/// Each sample's cell of one column. Stacks that share the column must agree, unless it names the samples.
fn cells_of<'s>(
    stacks: &'s [Stack],
    places: &[Vec<Option<usize>>],
    name: &str,
) -> Result<Vec<Option<&'s str>>> {
    let cell_of = |sample: usize| {
        let mut given = stacks.iter().zip(places).filter_map(|(stack, places)| {
            let pair: Pair = stack.pairs[sample]?;
            let (table, column) = (&stack.tables[pair.table as usize], places[pair.table as usize]?);
            Some((table.grid.get(pair.row as usize, column)?, table.on == Some(column), stack, pair))
        });
        let Some((cell, is_name, stack, pair)) = given.next() else { return Ok(None) };
        match given.find(|other| other.0 != cell && !(is_name && other.1)) {
            None => Ok(Some(cell)),
            Some((other, _, other_stack, other_pair)) => Err(Error::Invalid(format!(
                "column {name:?} of one sample is {cell:?} in {}, but {other:?} in {}; rename one of the columns",
                stack.place(pair),
                other_stack.place(other_pair)
            ))),
        }
    };
    (0..stacks[0].pairs.len()).map(cell_of).collect()
}
