//! Writes a store out as PNG or npy files and a JSON Lines table, from which it can be built again.

mod files;
mod names;
mod rebuild;

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use files::Format;
use names::Names;
use serde_json::Value as Json;

use crate::error::require;
use crate::format::{KEY, SPLIT};
use crate::{Error, Field, Result, Role, Store, Value, threads};

const TABLE: &str = "samples.jsonl";

/// A field that is saved as files.
struct ArrayField {
    field: Field,
    folder: String,
    format: Format,
}

/// Where everything goes: `FIELD/[SPLIT/]NAME`.
pub(crate) struct Export {
    store: Store,
    folder: PathBuf,
    arrays: Vec<ArrayField>,
    /// The fields in the table, other than the key.
    columns: Vec<Field>,
    /// The split field, if splits are folders.
    split: Option<Field>,
    /// Each sample's file name, without extension.
    names: Vec<String>,
    /// The column that has those names, if they are not the keys.
    name_column: Option<String>,
}

impl Export {
    /// Plans the export of a store into a folder, which must be new or empty.
    pub fn new(store: &Store, folder: &Path) -> Result<Self> {
        let is_free = !folder.exists() || fs::read_dir(folder).map_err(Error::io(folder))?.next().is_none();
        require!(is_free, "{} is not empty; export into a new folder", folder.display());
        let is_column = |field: &Field| field.role() == Role::Text || field.shape().is_empty();
        let (mut columns, arrays): (Vec<_>, Vec<_>) = store.all_fields()?.into_iter().partition(is_column);
        columns.retain(|field| field.name() != KEY);

        let mut top = Names::default();
        top.claim(0, TABLE);
        top.claim(0, rebuild::STORE);
        let plan = |field: Field| {
            Ok(ArrayField { folder: top.claim(0, field.name()), format: Format::of(&field)?, field })
        };
        let arrays = arrays.into_iter().map(plan).collect::<Result<_>>()?;

        let mut split = store.try_field(SPLIT)?;
        if let Some(field) = &split {
            let are_folders = field.names()?.iter().all(|name| top.claim(1, name) == *name);
            split = (are_folders && field.count()? == store.len()).then(|| field.clone());
        }
        let (mut taken, mut names, mut are_keys) = (Names::default(), Vec::new(), true);
        for (index, key) in store.keys().enumerate() {
            let folder = split.as_ref().map(|split| split.integer(index)).transpose()?.flatten();
            let key = key?;
            names.push(taken.claim(folder.unwrap_or(0) as usize, &key));
            are_keys &= names[index] == key;
        }
        let is_unused = |name: &String| store.fields().all(|field| !field.name().eq_ignore_ascii_case(name));
        let name_column =
            (0..).map(|extra| format!("file{}", "_".repeat(extra))).find(is_unused).filter(|_| !are_keys);
        let folder = std::path::absolute(folder).map_err(Error::io(folder))?;
        Ok(Self { store: store.clone(), folder, arrays, columns, split, names, name_column })
    }

    /// Writes the files and then the table. `progress` is called after each sample.
    pub fn write(&self, progress: impl Fn() + Sync) -> Result<()> {
        fs::create_dir_all(&self.folder).map_err(Error::io(&self.folder))?;
        threads::map(self.store.len(), threads::available(), |index| {
            let split = self.split.as_ref().map(|split| split.category(index)).transpose()?.flatten();
            for array in &self.arrays {
                let Some(stored) = array.field.locate(index)? else { continue };
                let folder = self.folder.join(&array.folder).join(split.unwrap_or(""));
                if !folder.exists() {
                    fs::create_dir_all(&folder).map_err(Error::io(&folder))?;
                }
                array.format.save(&stored, &folder, &self.names[index])?;
            }
            progress();
            Ok(())
        })?;
        let path = self.folder.join(TABLE);
        let mut table = BufWriter::new(File::create_new(&path).map_err(Error::io(&path))?);
        for index in 0..self.store.len() {
            writeln!(table, "{}", self.row(index)?).map_err(Error::io(&path))?;
        }
        table.flush().map_err(Error::io(&path))
    }

    fn row(&self, index: usize) -> Result<String> {
        let quoted = |text: &str| Json::from(text).to_string();
        let mut members = vec![format!("{}: {}", quoted(KEY), quoted(&self.store.key(index)?))];
        members.extend(
            self.name_column
                .iter()
                .map(|column| format!("{}: {}", quoted(column), quoted(&self.names[index]))),
        );
        for field in &self.columns {
            let value = match field.get(index)? {
                Value::Absent | Value::Array(_) => "null".into(),
                Value::Integer(_) if field.role() == Role::Category => {
                    quoted(field.category(index)?.unwrap_or(""))
                }
                Value::Integer(value) => value.to_string(),
                Value::Bool(value) => value.to_string(),
                Value::Text(text) => quoted(text),
                Value::Float(value) if value.is_finite() => Json::from(value).to_string(),
                // As Python spells them. `null` would make them absent values.
                Value::Float(value) => value.to_string().replace("inf", "Infinity"),
            };
            members.push(format!("{}: {value}", quoted(field.name())));
        }
        Ok(format!("{{{}}}", members.join(", ")))
    }
}
