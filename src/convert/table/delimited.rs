//! Reads text whose cells are divided by a separator or by spaces.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::grid::{Grid, trimmed};

/// The separators that the first rows allow, the one that gives most rows the same length first.
pub(super) fn separators(text: &str) -> Vec<u8> {
    let mut scored = Vec::new();
    for separator in *b"\t|;," {
        let mut rows_of_length = BTreeMap::new();
        let mut rows = 0;
        for record in reader(text, separator).byte_records().take(200).flatten() {
            rows += 1;
            if record.len() > 1 {
                *rows_of_length.entry(record.len()).or_insert(0) += 1;
            }
        }
        if let Some(alike) = rows_of_length.into_values().max() {
            scored.push((separator, alike * 1000 / rows));
        }
    }
    scored.sort_by_key(|&(_, score)| Reverse(score));
    scored.into_iter().map(|(separator, _)| separator).collect()
}

fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
}

/// Reads CSV with this separator. The error is the line of a quote that is never closed.
pub(super) fn read(text: &str, separator: u8) -> Result<Grid, usize> {
    let mut grid = Grid::default();
    grid.decimal_comma = separator == b';';
    let mut reader = reader(text, separator);
    let mut record = csv::StringRecord::new();
    let mut lines = Lines::new(text);
    let mut start = 0;
    while reader.read_record(&mut record).expect("text in memory with rows of any length cannot fail") {
        let end = reader.position().byte() as usize;
        let raw = text[start..end].trim_start_matches(['\r', '\n']);
        let line = lines.at(end - raw.len());
        let last = record.iter().next_back().unwrap_or("");
        if end == text.len() && last.trim_end().contains('\n') && raw.matches('"').count() % 2 == 1 {
            return Err(line);
        }
        grid.push_row(line, record.iter().map(unquoted));
        start = end;
    }
    Ok(grid)
}

/// CSV takes the quotes of `a, "b"` for text, because of the space before them.
fn unquoted(cell: &str) -> Option<&str> {
    let inside = || cell.trim().strip_prefix('"')?.strip_suffix('"');
    trimmed(cell.starts_with(' ').then(inside).flatten().unwrap_or(cell))
}

/// Turns rising byte offsets into line numbers.
pub(super) struct Lines<'a> {
    bytes: &'a [u8],
    offset: usize,
    line: usize,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { bytes: text.as_bytes(), offset: 0, line: 1 }
    }

    pub fn at(&mut self, offset: usize) -> usize {
        let ends_line = |&i: &usize| match self.bytes[i] {
            b'\n' => true,
            b'\r' => self.bytes.get(i + 1) != Some(&b'\n'),
            _ => false,
        };
        self.line += (self.offset..offset).filter(ends_line).count();
        self.offset = offset;
        self.line
    }
}

/// Where the spaces of a list divide cells.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spaces {
    /// `video_1 120 7`
    All,
    /// `1.jpg a cat on a mat`
    First,
    /// `my holiday/1.jpg 7`
    Last,
    /// `my holiday/1.jpg`
    None,
}

/// Reads a list that has no separator but spaces.
pub(super) fn read_list(text: &str, spaces: Spaces) -> Grid {
    let mut grid = Grid::default();
    let mut lines = Lines::new(text);
    let mut offset = 0;
    for raw in text.split_inclusive(['\r', '\n']) {
        let (line, row) = (lines.at(offset), raw.trim());
        offset += raw.len();
        // numpy writes its header as a comment.
        let row = row.strip_prefix("# ").unwrap_or(row);
        let halves = match spaces {
            Spaces::All if row.contains('"') => {
                let record = reader(row, b' ').into_records().flatten().next().unwrap_or_default();
                grid.push_row(line, record.iter().filter_map(trimmed).map(Some));
                continue;
            }
            Spaces::All => {
                grid.push_row(line, row.split_whitespace().map(Some));
                continue;
            }
            Spaces::First => row.split_once(char::is_whitespace),
            Spaces::Last => row.rsplit_once(char::is_whitespace),
            Spaces::None => None,
        };
        let (first, second) = halves.unwrap_or((row, ""));
        grid.push_row(line, [first, second].map(trimmed));
    }
    grid
}
