//! The command that builds a store from an export, and what that store would not have.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Export, TABLE};
use crate::convert::Pattern;
use crate::format::{KEY, SPLIT};
use crate::{DType, Error, Field, Layout, Result, Role};

/// The store that the command writes, inside the export.
pub(super) const STORE: &str = "rebuilt.reel";

impl Export {
    /// The command, quoted for a POSIX shell. A store of columns alone has none.
    pub fn command(&self) -> Result<Option<String>> {
        let text = self.folder.to_string_lossy();
        // No pattern can spell a star.
        let base = if text.contains('*') { Path::new(".") } else { &self.folder };
        let mut options = vec![("-o".to_owned(), base.join(STORE).display().to_string())];
        for array in &self.arrays {
            if array.field.count()? > 0 {
                let split = if self.split.is_some() { "{split}/" } else { "" };
                let frames = if array.field.is_sequence() { "/*" } else { "" };
                let files = format!("{split}{{key}}{frames}.{}", array.format.extension());
                let pattern = Pattern::below(&base.join(&array.folder), &files)?;
                options
                    .push((format!("--{}", array.field.role()), format!("{}={pattern}", array.field.name())));
            }
        }
        if options.len() == 1 {
            return Ok(None);
        }
        let mut pictures = self.arrays.iter().filter(|array| array.field.role().is_picture()).peekable();
        if pictures.peek().is_some() && pictures.all(|array| array.field.layout() != Layout::Plain) {
            options.push(("--tile".into(), "on".into()));
        }
        options.extend(self.ignore()?.map(|value| ("--ignore".into(), value.to_string())));
        if !self.columns.is_empty() || self.name_column.is_some() {
            options.push(("--table".into(), base.join(TABLE).display().to_string()));
            options.push(("--on".into(), self.name_column.as_deref().unwrap_or(KEY).into()));
            options.extend(self.name_column.as_ref().map(|_| ("--key".into(), KEY.into())));
        }
        let categories =
            self.columns.iter().filter(|field| field.role() == Role::Category && field.name() != SPLIT);
        options.extend(categories.map(|field| ("--category".into(), field.name().into())));

        let quote = |word: &str| {
            shlex::try_quote(word)
                .map(String::from)
                .map_err(|_| Error::Invalid(format!("{word:?} cannot be part of a command")))
        };
        let mut command =
            if base == self.folder { String::new() } else { format!("cd {} && ", quote(&text)?) };
        command += "reelstore build";
        for (option, value) in options {
            command +=
                &format!(" {option}{}{}", if value.starts_with('-') { '=' } else { ' ' }, quote(&value)?);
        }
        Ok(Some(command))
    }

    /// The ignore value of the first mask that has one.
    fn ignore(&self) -> Result<Option<i64>> {
        self.arrays.iter().find_map(|array| array.field.ignore().transpose()).transpose()
    }

    /// How a store built by the command would differ from this one, or why the build would stop.
    pub fn losses(&self) -> Result<Vec<String>> {
        let mut losses = Vec::new();
        for field in self.arrays.iter().map(|array| &array.field).chain(&self.columns) {
            let (role, dtype) = (field.role(), field.dtype());
            let is_number = role == Role::Tensor && field.shape().is_empty();
            let is_array = role != Role::Text && !field.shape().is_empty();
            let is_spectral =
                role == Role::Image && field.shape().last().is_some_and(|&channels| channels > Some(4));
            let found = [
                (
                    is_spectral,
                    "has over four channels, which a build takes for channels only if they are few beside the picture's size",
                ),
                (is_array && dtype == DType::BF16, "is saved as float32, since npy has no bfloat16"),
                (role.is_picture() && dtype == DType::Bool, "would be built again as uint8"),
                (
                    is_number && !matches!(dtype, DType::I64 | DType::F64 | DType::Bool),
                    "would be built again with 64 bits",
                ),
                (
                    role == Role::Text && field.name().eq_ignore_ascii_case("label"),
                    "would be built again as a category",
                ),
                (
                    role == Role::Mask && !field.names()?.is_empty(),
                    "would be built again without its class names",
                ),
                (
                    role == Role::Mask && field.ignore()? != self.ignore()?,
                    "would get the ignore value of another mask",
                ),
                (
                    role == Role::Category && field.name() != SPLIT && !keeps_ids(field)?,
                    "would get other ids, since its names are not all used and sorted",
                ),
                (
                    is_array && self.has_gaps(field)?,
                    "is absent or empty in part of a split, which a build refuses unless it may skip samples",
                ),
            ];
            losses.extend(
                found.iter().filter(|loss| loss.0).map(|(_, loss)| format!("{:?} {loss}", field.name())),
            );
        }
        Ok(losses)
    }

    fn has_gaps(&self, field: &Field) -> Result<bool> {
        let (mut with, mut without) = (BTreeSet::new(), BTreeSet::new());
        for index in 0..self.store.len() {
            let split = self.split.as_ref().map(|split| split.integer(index)).transpose()?;
            let has = field
                .shape_of(index)?
                .is_some_and(|shape| !(field.role().is_picture() && shape.contains(&0)));
            if has { &mut with } else { &mut without }.insert(split);
        }
        Ok(!with.is_disjoint(&without))
    }
}

/// Whether numbering the names in use, sorted, gives them the ids that they have.
fn keeps_ids(field: &Field) -> Result<bool> {
    let mut used = BTreeSet::new();
    for index in 0..field.store().len() {
        used.extend(field.category(index)?);
    }
    Ok(used.into_iter().zip(field.names()?).all(|(used, name)| used == name))
}
