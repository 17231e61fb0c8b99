//! Reads JSON Lines, or one JSON array of objects.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;

use regex::{Captures, Regex};
use serde_json::Value;

use super::delimited::Lines;
use super::grid::{Declared, Grid, MAX_COLUMNS};

/// Marks a string that stands for a number which JSON cannot spell.
const NOT_FINITE: &str = "\0number ";

/// Whether a file is named, or starts, as a JSON table does.
pub(super) fn recognises(path: &Path, text: &str) -> bool {
    if path
        .extension()
        .is_some_and(|own| ["json", "jsonl", "ndjson"].iter().any(|name| own.eq_ignore_ascii_case(name)))
    {
        return true;
    }
    let mut marks = text.chars().filter(|c| !c.is_whitespace());
    matches!((marks.next(), marks.next()), (Some('{'), Some('"' | '}')) | (Some('['), Some('{' | '[' | ']')))
}

pub(super) fn read(text: &str) -> Result<Grid, String> {
    let text = quote_non_finite(text);
    let mut rows = Rows::default();
    let mut lines = Lines::new(&text);
    let mut values = serde_json::Deserializer::from_str(&text).into_iter::<Value>();
    while let Some(value) = values.next() {
        match value.map_err(|error| format!("it is not valid JSON Lines: {error}"))? {
            Value::Array(objects) => {
                (1..).zip(objects).try_for_each(|(row, object)| rows.add(row, object))?
            }
            object => rows.add(lines.at(values.byte_offset()), object)?,
        }
    }
    rows.grid.declared = Some(rows.columns);
    Ok(rows.grid)
}

/// Python writes `NaN` and `Infinity`, which JSON does not have.
fn quote_non_finite(text: &str) -> Cow<'_, str> {
    if !text.contains("NaN") && !text.contains("Infinity") {
        return text.into();
    }
    let tokens = Regex::new(r#""(?:[^"\\]|\\.)*"|-?Infinity|NaN"#).expect("the expression is valid");
    tokens.replace_all(text, |token: &Captures| match &token[0] {
        string if string.starts_with('"') => string.to_owned(),
        number => Value::from(format!("{NOT_FINITE}{number}")).to_string(),
    })
}

#[derive(Default)]
struct Rows {
    grid: Grid,
    columns: Vec<Declared>,
    positions: HashMap<String, usize>,
    cells: Vec<Option<String>>,
}

impl Rows {
    fn add(&mut self, line: usize, object: Value) -> Result<(), String> {
        let Value::Object(object) = object else {
            return Err(format!(r#"row {line} is not an object such as {{"file": "1.jpg", "label": 3}}"#));
        };
        for (name, value) in object {
            let column = *self.positions.entry(name).or_insert_with_key(|name| {
                self.columns.push(Declared { name: name.clone(), only_strings: true });
                self.columns.len() - 1
            });
            if column >= MAX_COLUMNS {
                return Err(format!("it has more than {MAX_COLUMNS} columns; write one object a sample"));
            }
            let (text, is_string) = match value {
                Value::Null => continue,
                Value::String(text) => match text.strip_prefix(NOT_FINITE) {
                    Some(number) => (number.to_owned(), false),
                    None => (text, true),
                },
                other => (other.to_string(), false),
            };
            self.columns[column].only_strings &= is_string;
            self.cells.resize(self.cells.len().max(column + 1), None);
            self.cells[column] = Some(text);
        }
        self.grid.push_row(line, self.cells.drain(..));
        Ok(())
    }
}
