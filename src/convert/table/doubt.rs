//! Spots a column that may not have been read as its author meant, so that the summary can say so.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;

use super::column::{Column, Hints, Kind, ambiguous_point, is_code, is_number, means_missing};

/// The first sample whose cell gives cause for doubt, and what to say of the column.
pub(super) fn doubt(column: &Column, cells: &[Option<&str>], hints: Hints) -> Option<(usize, String)> {
    let given = || (0..cells.len()).filter_map(|i| Some((i, cells[i].filter(|cell| !means_missing(cell))?)));
    let seems_numeric = || 2 * given().filter(|(_, cell)| resembles_number(cell)).count() > given().count();
    match &column.kind {
        Kind::Text | Kind::Category(_) if !hints.category && seems_numeric() => {
            let stray = given().find(|(_, cell)| !is_number(cell));
            Some(match (stray, ambiguous_point(cells).filter(|_| hints.decimal_comma)) {
                (Some((sample, cell)), _) => {
                    (sample, format!("is text, since {cell:?} is not a plain number such as -1234.5"))
                }
                (None, Some(sample)) => {
                    let cell = cells[sample]?;
                    let cure = "remove such points, or save the table with commas between its cells";
                    (sample, format!("is text, since the point of {cell} may mark thousands; {cure}"))
                }
                (None, None) => {
                    (given().next()?.0, "is text, since its numbers are in quotes or too long".into())
                }
            })
        }
        Kind::Category(names) => {
            let [one, other] = look_alikes(names)?;
            let (sample, _) = given().find(|(_, cell)| *cell == other)?;
            Some((sample, format!("has both {one:?} and {other:?}, which are two classes")))
        }
        _ => None,
    }
}

/// Digits with a sign, a unit or marks between thousands. Codes such as `0902`, and dates, are text on purpose.
fn resembles_number(cell: &str) -> bool {
    let core = cell.trim_matches(|c: char| "$€£¥%()+-− ".contains(c));
    let digits = core.split(char::is_whitespace).next().unwrap_or("");
    digits.starts_with(char::is_numeric)
        && digits.chars().all(|c| c.is_numeric() || ".,'".contains(c))
        && core.len() <= digits.len() + 12
        && !is_code(digits)
}

/// Two names that differ only in letter case, in how their letters are encoded, or in spaces and full stops around them.
fn look_alikes(names: &[String]) -> Option<[&str; 2]> {
    let mut seen = HashMap::new();
    names.iter().find_map(|name| {
        let plain = name.nfkc().collect::<String>().trim().trim_end_matches('.').to_lowercase();
        Some([seen.insert(plain, &**name)?, name])
    })
}
