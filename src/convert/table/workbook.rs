//! Reads the sheets of xlsx, xls and ods workbooks.

use std::io::Cursor;

use calamine::{Data, ExcelDateTime, Reader, SheetType, SheetVisible};

use super::grid::{Grid, trimmed};

/// Whether bytes start as a zip archive or an old Office document does.
pub(super) fn recognises(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0")
}

/// The visible sheets that hold anything.
pub(super) fn read(bytes: &[u8]) -> Result<Vec<Grid>, String> {
    let mut workbook = calamine::open_workbook_auto_from_rs(Cursor::new(bytes))
        .map_err(|_| "it is not a workbook, or is damaged or has a password; save it as xlsx or CSV")?;
    let mut grids = Vec::new();
    for sheet in workbook.sheets_metadata().to_vec() {
        if sheet.visible != SheetVisible::Visible || sheet.typ != SheetType::WorkSheet {
            continue;
        }
        let cells = workbook
            .worksheet_range(&sheet.name)
            .map_err(|error| format!("sheet {:?} cannot be read: {error}", sheet.name))?;
        let first_line = cells.start().map_or(1, |(row, _)| row as usize + 1);
        let mut grid = Grid::default();
        for (line, row) in (first_line..).zip(cells.rows()) {
            grid.push_row(line, row.iter().map(text_of));
        }
        grid.sheet = Some(sheet.name);
        grids.extend((grid.rows() > 0).then_some(grid));
    }
    Ok(grids)
}

/// A cell as CSV would have it. An error such as `#DIV/0!` keeps its text, so it is never taken for a value.
fn text_of(cell: &Data) -> Option<String> {
    match cell {
        Data::Empty => None,
        Data::String(text) => trimmed(text).map(str::to_owned),
        Data::Float(number) if number.abs() >= 1e16 => Some(format!("{number:e}")),
        Data::DateTime(moment) => Some(iso_8601(moment)),
        other => Some(other.to_string()),
    }
}

fn iso_8601(moment: &ExcelDateTime) -> String {
    let clock = |seconds: u64, milli: u64| {
        let fraction = if milli == 0 { String::new() } else { format!(".{milli:03}") };
        format!("{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
    };
    if moment.is_duration() || moment.as_f64() < 1.0 {
        let millis = (moment.as_f64().abs() * 86_400_000.0).round() as u64;
        let sign = if moment.as_f64() < 0.0 { "-" } else { "" };
        return format!("{sign}{}", clock(millis / 1000, millis % 1000));
    }
    let (year, month, day, hour, minute, second, milli) = moment.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    match (u64::from(hour) * 3600 + u64::from(minute) * 60 + u64::from(second), milli) {
        (0, 0) => date,
        (seconds, milli) => format!("{date} {}", clock(seconds, milli.into())),
    }
}
