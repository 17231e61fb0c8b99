//! Rows of text cells, as every table reader delivers them.

use crate::texts::Texts;

/// The most columns that a table may have.
pub(super) const MAX_COLUMNS: usize = 16_384;

/// A column that the file itself declares, as JSON does.
#[derive(Clone, Debug)]
pub(super) struct Declared {
    pub name: String,
    /// Every value was a string, so `"12"` is not a number.
    pub only_strings: bool,
}

/// One way to read a table's file. Rows may differ in length, and none is empty.
#[derive(Default)]
pub(super) struct Grid {
    cells: Texts,
    /// The cells of each row that were given, but hold no text, such as `""` in JSON. In order.
    given_empty: Vec<usize>,
    row_ends: Vec<usize>,
    lines: Vec<u32>,
    /// How many empty cells were dropped from the end of each row.
    dropped: Vec<u16>,
    /// The length of the longest row.
    pub width: usize,
    /// The columns, if the header is not one of the rows.
    pub declared: Option<Vec<Declared>>,
    /// The sheet of a workbook.
    pub sheet: Option<String>,
    /// Whether `1,5` is a number here.
    pub decimal_comma: bool,
}

impl Grid {
    /// Adds a row, without its empty cells at the end, unless nothing is left of it.
    pub fn push_row<S: AsRef<str>>(&mut self, line: usize, cells: impl IntoIterator<Item = Option<S>>) {
        let start = self.cells.len();
        let mut gaps = 0;
        for cell in cells {
            let Some(cell) = cell else {
                gaps += 1;
                continue;
            };
            (0..std::mem::take(&mut gaps)).for_each(|_| self.cells.push(""));
            if cell.as_ref().is_empty() {
                self.given_empty.push(self.cells.len());
            }
            self.cells.push(cell.as_ref());
        }
        if self.cells.len() > start {
            self.width = self.width.max(self.cells.len() - start);
            self.row_ends.push(self.cells.len());
            self.lines.push(line as u32);
            self.dropped.push(gaps.min(MAX_COLUMNS) as u16);
        }
    }

    pub fn rows(&self) -> usize {
        self.row_ends.len()
    }

    /// The line of the file on which a row starts, from 1.
    pub fn line(&self, row: usize) -> usize {
        self.lines[row] as usize
    }

    fn start(&self, row: usize) -> usize {
        row.checked_sub(1).map_or(0, |before| self.row_ends[before])
    }

    pub fn row_len(&self, row: usize) -> usize {
        self.row_ends[row] - self.start(row)
    }

    /// The length of a row with the empty cells at its end.
    pub fn declared_len(&self, row: usize) -> usize {
        self.row_len(row) + usize::from(self.dropped[row])
    }

    /// A cell's text, unless it is absent.
    pub fn get(&self, row: usize, column: usize) -> Option<&str> {
        let index = self.start(row) + column;
        let text = (index < self.row_ends[row]).then(|| self.cells.get(index))?;
        (!text.is_empty() || self.given_empty.binary_search(&index).is_ok()).then_some(text)
    }

    /// A cell's text, which is empty if the cell is absent.
    pub fn text(&self, row: usize, column: usize) -> &str {
        self.get(row, column).unwrap_or("")
    }

    pub fn row(&self, row: usize) -> impl Iterator<Item = &str> {
        (0..self.row_len(row)).map(move |column| self.text(row, column))
    }
}

/// A cell without the spaces around it, unless nothing is left.
pub(super) fn trimmed(cell: &str) -> Option<&str> {
    Some(cell.trim()).filter(|cell| !cell.is_empty())
}
