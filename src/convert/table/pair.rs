//! Gives each sample its row in a stack of tables, and the split that the row implies.

use super::layout::Table;
use super::lookup::{Fit, Found, Lookup};
use crate::Result;
use crate::convert::wording::{counted, listed};
use crate::format::SPLIT;

/// The row that a sample has in a stack.
#[derive(Clone, Copy)]
pub(super) struct Pair {
    pub table: u32,
    pub row: u32,
    /// Whether the sample's folder agrees with the row's split, and how well the name fits.
    rank: (bool, Option<Fit>),
}

/// Tables with the same columns, and the row that each sample has in them.
pub(super) struct Stack<'a> {
    pub tables: Vec<Table<'a>>,
    /// For each table, its `split` column.
    pub split_columns: Vec<Option<usize>>,
    /// For each table, the split that it is named for.
    named_splits: Vec<Option<&'a str>>,
    pub pairs: Vec<Option<Pair>>,
}

impl<'a> Stack<'a> {
    pub fn new(tables: Vec<Table<'a>>, lookup: &Lookup<'a>, notes: &mut Vec<String>) -> Result<Self> {
        let split_column = |table: &Table| {
            let named = (0..table.grid.width).filter(|&c| table.name(c).eq_ignore_ascii_case(SPLIT));
            named.filter(|&c| Some(c) != table.on).min_by_key(|&c| table.name(c) != SPLIT)
        };
        let named_split = |table: &Table| {
            let of_sheet = table.grid.sheet.as_ref().and_then(|sheet| lookup.split_in_name(sheet));
            of_sheet.or_else(|| lookup.split_in_name(table.path.file_stem()?.to_str()?))
        };
        let mut stack = Self {
            split_columns: tables.iter().map(split_column).collect(),
            named_splits: tables.iter().map(named_split).collect(),
            tables,
            pairs: vec![None; lookup.samples().len()],
        };
        let mut repeats = Vec::new();
        for table in 0..stack.tables.len() {
            stack.pair_rows(table, lookup, &mut repeats)?;
        }
        // A tie between two rows does not matter if a third fits better.
        repeats.retain(|&(sample, second): &(usize, Pair)| {
            stack.pairs[sample].is_some_and(|first| first.rank == second.rank)
        });
        if let Some(&(_, second)) = repeats.first() {
            let describe = |&(sample, second): &(usize, Pair)| {
                let places = [stack.pairs[sample].unwrap_or(second), second].map(|pair| stack.place(pair));
                format!("{:?} ({})", lookup.sample(sample).label(), places.join(" and "))
            };
            let repeats = listed(repeats.iter().map(describe), 5);
            let problem = format!("a sample can have one row only, but these are repeated: {repeats}");
            return Err(stack.tables[second.table as usize].error(problem));
        }
        stack.report(lookup, notes);
        Ok(stack)
    }

    /// The file and line of a row.
    pub fn place(&self, pair: Pair) -> String {
        let table = &self.tables[pair.table as usize];
        format!("{} line {}", table.title(), table.grid.line(pair.row as usize))
    }

    /// The cell of a sample's `split` column.
    pub fn split_cell(&self, sample: usize) -> Option<&str> {
        let Pair { table, row, .. } = self.pairs[sample]?;
        let cell = self.tables[table as usize].grid.get(row as usize, self.split_columns[table as usize]?);
        cell.filter(|cell| !cell.is_empty())
    }

    /// The split that the table of a sample's row is named for.
    pub fn named_split(&self, sample: usize) -> Option<&'a str> {
        self.named_splits[self.pairs[sample]?.table as usize]
    }

    fn pair_rows(&mut self, number: usize, lookup: &Lookup, repeats: &mut Vec<(usize, Pair)>) -> Result<()> {
        let table = &self.tables[number];
        let (named, split_column) = (self.named_splits[number], self.split_columns[number]);
        // A table named for a split is kept to the folders of that split, if folders give splits at all.
        let confined = named.filter(|_| !lookup.splits().is_empty()).map(|name| lookup.split_called(name));
        let find = |row: usize| {
            let Some(on) = table.on else { return (true, Found::Nothing) };
            let name = table.grid.text(row, on);
            let stated = split_column.and_then(|column| lookup.split_called(table.grid.get(row, column)?));
            match (stated.map_or(Found::Nothing, |split| lookup.find(name, Some(split))), confined) {
                (Found::Nothing, Some(None)) => (false, Found::Nothing),
                (Found::Nothing, _) => (false, lookup.find(name, confined.flatten())),
                (found, _) => (true, found),
            }
        };
        let found = lookup.search_rows(table.rows(), 1, find);
        let mut any = false;
        for (position, (row, (in_split, found))) in table.rows().zip(found).enumerate() {
            let line = table.grid.line(row);
            let (sample, fit) = match found {
                _ if table.on.is_none() => (position, None),
                Found::Nothing => continue,
                Found::One(sample, fit) => (sample, Some(fit)),
                Found::Several(one, other) => {
                    let cure = match lookup.split_of(one) == lookup.split_of(other) {
                        true => "give its folder and extension too",
                        false => "add a split column, or name the table for its split, as in train.csv",
                    };
                    let name = table.grid.text(row, table.on.unwrap_or(0));
                    let [one, other] = [one, other].map(|sample| lookup.sample(sample).label());
                    return Err(table
                        .error(format!("{name:?} on line {line} fits both {one:?} and {other:?}; {cure}")));
                }
            };
            any = true;
            let pair = Pair { table: number as u32, row: row as u32, rank: (in_split, fit) };
            match self.pairs[sample] {
                Some(earlier) if earlier.rank == pair.rank => repeats.push((sample, pair)),
                Some(earlier) if earlier.rank > pair.rank => {}
                _ => self.pairs[sample] = Some(pair),
            }
        }
        match named {
            Some(split) if !any => Err(table.error(format!(
                "it is named for the split {split:?}, but none of its rows names a sample of that split \
                 (the folders give {}); rename it",
                listed(lookup.splits().iter(), 10)
            ))),
            _ => Ok(()),
        }
    }

    fn report(&self, lookup: &Lookup, notes: &mut Vec<String>) {
        let mut used: Vec<_> = self.tables.iter().map(|table| vec![false; table.grid.rows()]).collect();
        let mut loose = vec![None; self.tables.len()];
        for (sample, pair) in self.pairs.iter().enumerate() {
            let Some(pair) = pair else { continue };
            used[pair.table as usize][pair.row as usize] = true;
            if pair.rank.1.is_some_and(|fit| !fit.exact) {
                loose[pair.table as usize].get_or_insert((pair.row as usize, sample));
            }
        }
        for ((table, used), loose) in self.tables.iter().zip(used).zip(loose) {
            let (title, count) = (table.title(), counted(used.iter().filter(|&&used| used).count(), "row"));
            let Some(on) = table.on else {
                notes.push(format!("{title}: {count} joined to the samples in order"));
                continue;
            };
            notes.push(format!("{title}: {count} joined on column {}", table.describe(on)));
            if let Some((row, sample)) = loose {
                let (cell, key) = (table.grid.text(row, on), lookup.sample(sample).key);
                notes.push(format!(
                    "{title}: letter case and leading zeros are ignored, so {cell:?} is {key:?}"
                ));
            }
            let surplus: Vec<_> = table.rows().filter(|&row| !used[row]).collect();
            if !surplus.is_empty() {
                let describe =
                    |&row: &usize| format!("{:?} (line {})", table.grid.text(row, on), table.grid.line(row));
                let rows = counted(surplus.len(), "surplus row");
                let examples = listed(surplus.iter().map(describe), 5);
                notes.push(format!("{title}: {rows} without a sample: {examples}"));
            }
        }
    }
}
