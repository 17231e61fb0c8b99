//! Settles the fields and attributes of a merged store, or says why the stores do not go together.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};

use serde_json::{Map, Value};

use crate::format::{Attributes, KEY, SPLIT};
use crate::{DType, Error, Field, FieldSpec, Layout, Result, Role, Store};

/// A store's first file, as messages name it.
fn title(store: &Store) -> String {
    store.paths().next().map(|path| path.display().to_string()).unwrap_or_default()
}

/// The merged fields, in order of appearance.
pub(super) fn fields(
    stores: &[Store],
    allow_missing: bool,
    notes: &mut Vec<String>,
) -> Result<Vec<FieldSpec>> {
    let (mut groups, mut positions) = (Vec::<Vec<Field>>::new(), HashMap::new());
    for store in stores {
        for field in store.all_fields()? {
            let position = *positions.entry(field.name().to_owned()).or_insert(groups.len());
            groups.resize(groups.len().max(position + 1), Vec::new());
            groups[position].push(field);
        }
    }
    for first in groups.iter().filter(|group| group.len() < stores.len()).map(|group| &group[0]) {
        let name = first.name();
        let Some(lacking) = stores.iter().find(|store| !store.is_empty() && store.field(name).is_err())
        else {
            continue;
        };
        let problem = format!("field {name:?} of {} is missing in {}", title(first.store()), title(lacking));
        match (name, allow_missing) {
            (KEY, _) => {
                return Err(Error::Invalid(format!("{problem}; either all samples have keys, or none")));
            }
            (_, false) => {
                return Err(Error::Invalid(format!(
                    "{problem}; pass --allow-missing to let its samples lack it"
                )));
            }
            (_, true) => notes.push(problem),
        }
    }
    groups.iter().map(|group| merged_field(group, notes)).collect()
}

fn merged_field(group: &[Field], notes: &mut Vec<String>) -> Result<FieldSpec> {
    let first = &group[0];
    let mut merged = FieldSpec::of(first)?;
    let mut has_new_names = false;
    let mut channels = None;
    for field in group {
        let spec = FieldSpec::of(field)?;
        let differ = |what: &str, one: &dyn std::fmt::Debug, other: &dyn std::fmt::Debug| {
            let (name, here, there) = (&spec.name, title(first.store()), title(field.store()));
            Error::Invalid(format!(
                "field {name:?} has {what} {one:?} in {here}, but {other:?} in {there}; build them alike"
            ))
        };
        let is_number = |spec: &FieldSpec| spec.ndim == 0 && matches!(spec.dtype, DType::I64 | DType::F64);
        let own_channels = field.shape().last().copied().flatten().filter(|_| spec.role == Role::Image);
        channels = channels.or(own_channels);
        if (spec.role, spec.ndim) != (merged.role, merged.ndim)
            || own_channels.is_some_and(|own| Some(own) != channels)
        {
            return Err(differ("the form", first, field));
        } else if spec.ignore != merged.ignore {
            let spell = |ignore: Option<i64>| ignore.map_or("none".into(), |value| value.to_string());
            return Err(differ("the ignore value", &spell(merged.ignore), &spell(spec.ignore)));
        }
        merged.dtype = match spec.role {
            _ if spec.dtype == merged.dtype => spec.dtype,
            Role::Category => DType::I64,
            // A column of one table may hold whole numbers by chance.
            _ if is_number(&spec) && is_number(&merged) => DType::F64,
            _ => return Err(differ("the dtype", &merged.dtype.name(), &spec.dtype.name())),
        };
        if spec.layout != Layout::Plain {
            merged.layout = spec.layout;
        }
        if spec.role == Role::Category {
            has_new_names |= spec.names != merged.names;
        } else if let Err(conflict) = add_mask_names(&mut merged.names, &spec.names) {
            return Err(differ("the class", &conflict[0], &conflict[1]));
        }
    }
    if has_new_names {
        let mut names = BTreeSet::new();
        for field in group {
            names.extend(field.names()?);
        }
        (merged.names, merged.dtype) = (names.into_iter().cloned().collect(), DType::I64);
        let moved = |field: &Field| field.names().is_ok_and(|own| !merged.names.starts_with(own));
        if merged.name != SPLIT && group.iter().any(moved) {
            notes.push(format!(
                "{:?} has {} classes in all, and their ids have changed",
                merged.name,
                merged.names.len()
            ));
        }
    }
    Ok(merged)
}

/// Pixels keep their values, so a value must mean the same everywhere. The error is two that do not.
fn add_mask_names(merged: &mut Vec<String>, names: &[String]) -> Result<(), [(usize, String); 2]> {
    if merged == names {
        return Ok(());
    }
    merged.resize(merged.len().max(names.len()), String::new());
    let values: HashMap<_, _> = merged.iter().cloned().zip(0..).collect();
    for (value, name) in names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
        let earlier = if merged[value].is_empty() { values.get(name).copied() } else { Some(value) };
        match earlier {
            None => merged[value].clone_from(name),
            Some(earlier) if merged[value] != *name => {
                return Err([(earlier, merged[earlier].clone()), (value, name.clone())]);
            }
            Some(_) => {}
        }
    }
    Ok(())
}

/// The options on which all stores agree, the user's entries of any, and the skipped inputs of all.
pub(super) fn attributes(stores: &[Store], notes: &mut Vec<String>) -> Result<Attributes> {
    let all = stores.iter().flat_map(Store::attributes_by_file).collect::<Result<Vec<_>>>()?;
    let mut merged = Attributes { options: all[0].options.clone(), ..Attributes::default() };
    let differs = |options: &Map<String, Value>, name: &str| options.get(name) != all[0].options.get(name);
    let names: BTreeSet<_> = all.iter().flat_map(|attributes| attributes.options.keys()).collect();
    for name in names.into_iter().filter(|name| all.iter().any(|other| differs(&other.options, name))) {
        merged.options.shift_remove(name);
        notes.push(format!("the stores were built with different {name:?}"));
    }
    let mut disputed = BTreeSet::new();
    for attributes in all {
        merged.skipped.extend_from_slice(&attributes.skipped);
        for (name, value) in &attributes.user {
            if merged.user.entry(name).or_insert_with(|| value.clone()) != value {
                disputed.insert(name);
            }
        }
    }
    notes.extend(
        disputed.into_iter().map(|name| format!("the attribute {name:?} differs; the first is kept")),
    );
    Ok(merged)
}

/// Finds a key that two stores have in one split, before any data is copied.
pub(super) fn check_keys(stores: &[Store]) -> Result<()> {
    let (state, mut hashes) = (RandomState::new(), Vec::new());
    each_key(stores, |_, name| {
        hashes.push(state.hash_one(name));
        Ok(())
    })?;
    hashes.sort_unstable();
    let Some(repeated) = hashes.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| pair[0]) else {
        return Ok(());
    };
    let mut holders = HashMap::new();
    each_key(stores, |store, name @ (split, key)| {
        let owned = || (split.map(str::to_owned), key.to_owned());
        let Some(earlier) =
            (state.hash_one(name) == repeated).then(|| holders.insert(owned(), title(store))).flatten()
        else {
            return Ok(());
        };
        let split = split.map(|split| format!(" in split {split:?}")).unwrap_or_default();
        Err(Error::Invalid(format!(
            "{earlier} and {} both have the key {key:?}{split}; keys must be unique",
            title(store)
        )))
    })
}

/// Calls `each` with the split and key of every sample that has a key.
fn each_key(
    stores: &[Store],
    mut each: impl FnMut(&Store, (Option<&str>, &str)) -> Result<()>,
) -> Result<()> {
    for store in stores.iter().filter(|store| store.field(KEY).is_ok()) {
        let split = store.try_field(SPLIT)?;
        for (index, key) in store.keys().enumerate() {
            each(store, (split.as_ref().map(|split| split.category(index)).transpose()?.flatten(), &key?))?;
        }
    }
    Ok(())
}
