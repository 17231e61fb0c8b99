//! `reelstore info`: what a store holds, for people or as JSON.

use std::path::PathBuf;

use super::terminal::say;
use crate::convert::wording::{byte_size, counted};
use crate::format::SPLIT;
use crate::ops::info::{FieldInfo, Info, Moments};
use crate::{Result, Role, Store};

/// The most rows of any list. JSON has them all.
const SHOWN: usize = 40;

/// Show a store's fields, splits, classes, mask values, mean and std
#[derive(clap::Args)]
pub(super) struct Args {
    /// The store, or the parts of one
    #[arg(required = true, value_name = "STORE")]
    stores: Vec<PathBuf>,
    /// Print everything as JSON, with the offset and shape that np.memmap needs
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: Args) -> Result<()> {
    let info = Info::of(&Store::open_all(&args.stores)?)?;
    say(if args.json { json(&info) } else { report(&info, &args.stores).join("\n\n") });
    Ok(())
}

/// JSON without the control characters that it would let through, and the terminal would not.
fn json(info: &Info) -> String {
    let text = serde_json::to_string_pretty(info).expect("all keys are strings");
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c.is_control() && c != '\n' {
            true => escaped += &format!("\\u{:04x}", c as u32),
            false => escaped.push(c),
        }
    }
    escaped
}

/// The paragraphs of the report.
fn report(info: &Info, paths: &[PathBuf]) -> Vec<String> {
    let others = if paths.len() > 1 { format!(" and {} more", paths.len() - 1) } else { String::new() };
    let (samples, size) = (counted(info.samples, "sample"), byte_size(info.bytes));
    let mut parts = vec![format!("{}{others}: {samples}, {size}", paths[0].display())];
    let fields = info.fields.iter().map(|field| {
        let role = format!("{}{}", field.role, if field.tiled { ", tiled" } else { "" });
        let dtype = if field.role == Role::Text { "" } else { field.dtype };
        vec![
            field.name.clone(),
            role,
            dtype.into(),
            shape(field),
            field.present.to_string(),
            byte_size(field.bytes),
        ]
    });
    parts.push(table(&["field", "role", "dtype", "shape", "samples", "size"], fields, usize::MAX));
    parts.extend(info.unreadable.clone());
    for field in &info.fields {
        parts.extend([classes(field, info), mask_values(field), moments(field)].into_iter().flatten());
    }
    for (title, entries) in [("option", &info.options), ("attribute", &info.attrs)] {
        let rows =
            entries.iter().map(|(name, value)| vec![name.clone(), format!("{:.200}", value.to_string())]);
        parts.extend((!entries.is_empty()).then(|| table(&[title, "value"], rows, SHOWN)));
    }
    let skipped = info.skipped.iter().map(|skipped| vec![skipped.input.clone(), skipped.reason.clone()]);
    let title = format!("{} skipped", counted(info.skipped.len(), "input"));
    parts.extend((!info.skipped.is_empty()).then(|| table(&[&title, "reason"], skipped, SHOWN)));
    parts
}

/// Such as `12-300 x 227 x 227 x 3`.
fn shape(field: &FieldInfo) -> String {
    let axis = |&[least, most]: &[usize; 2]| {
        if least == most { least.to_string() } else { format!("{least}-{most}") }
    };
    let axes: Vec<_> = field.shape_range.iter().filter(|_| field.role != Role::Text).map(axis).collect();
    axes.join(" x ")
}

fn classes(field: &FieldInfo, info: &Info) -> Option<String> {
    let mut header = vec![field.name.as_str(), "id", "samples"];
    header.extend(info.splits.keys().filter(|_| field.name != SPLIT).take(8).map(String::as_str));
    let rows = field.classes.iter().map(|class| {
        let counts = [&class.samples].into_iter().chain(&class.by_split).map(usize::to_string);
        [class.name.clone(), class.id.to_string()].into_iter().chain(counts).collect()
    });
    (!field.classes.is_empty()).then(|| table(&header, rows, SHOWN))
}

fn mask_values(field: &FieldInfo) -> Option<String> {
    let Some(values) = &field.values else {
        return (field.role == Role::Mask).then(|| format!("{} has too many values to list", field.name));
    };
    let total: f64 = values.iter().map(|value| value.pixels as f64).sum();
    let rows = values.iter().map(|value| {
        let share = format!("{:.3}%", 100.0 * value.pixels as f64 / total);
        let name = if field.ignore == Some(value.value) { Some("(ignored)") } else { value.name.as_deref() };
        vec![value.value.to_string(), value.pixels.to_string(), share, name.unwrap_or("").into()]
    });
    Some(table(&[&format!("{} value", field.name), "pixels", "share", ""], rows, SHOWN))
}

fn moments(field: &FieldInfo) -> Option<String> {
    let row = |(name, moments): (&str, &Moments)| {
        let list =
            |values: &[f64]| values.iter().map(|value| format!("{value:.4}")).collect::<Vec<_>>().join(", ");
        vec![name.to_owned(), list(&moments.mean), list(&moments.std)]
    };
    let splits = field.by_split.iter().map(|split| (split.split.as_str(), &split.moments));
    let rows = [("all", field.moments.as_ref()?)].into_iter().chain(splits).map(row);
    Some(table(&[&field.name, "mean", "std"], rows, SHOWN))
}

/// Lines up the first `most` rows under a header. Cells beyond the header's are dropped.
fn table(header: &[&str], mut rows: impl Iterator<Item = Vec<String>>, most: usize) -> String {
    let header = header.iter().map(|name| name.to_string()).collect();
    let one_line = |row: Vec<String>| row.into_iter().map(|cell| cell.replace('\n', "\\n")).collect();
    let shown: Vec<Vec<String>> =
        [header].into_iter().chain(rows.by_ref().take(most)).map(one_line).collect();
    let width =
        |column: usize| shown.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(60);
    let widths: Vec<_> = (0..shown[0].len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: String =
            row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  ")).collect();
        cells.trim_end().to_owned()
    };
    let more =
        Some(rows.count()).filter(|&more| more > 0).map(|more| format!("and {more} more; --json lists all"));
    shown.iter().map(line).chain(more).collect::<Vec<_>>().join("\n")
}
