//! Listing the files below a folder, through symbolic links but not around their loops.

use std::io;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::decode::file_kind;
use super::pattern::Pattern;
use crate::{Error, Result};

/// Folders that operating systems and file servers leave among the user's own.
const LITTER: [&str; 5] = ["__MACOSX", "@eaDir", "lost+found", "$RECYCLE.BIN", "System Volume Information"];

/// The files below `base`, relative to it and in no particular order. Hidden ones are left out.
///
/// Where `pattern` spells out a folder's name, the folders beside it are not entered, and the walk ends one
/// level below its files, where strays are still worth a mention. A broken link counts as a file, so that it is reported if it was meant as an input.
pub(super) fn files<'a>(
    base: &'a Path,
    pattern: Option<&'a Pattern>,
) -> impl Iterator<Item = Result<PathBuf>> + 'a {
    let root = if base.as_os_str().is_empty() { Path::new(".") } else { base };
    let wanted = move |entry: &DirEntry| {
        let (name, is_folder) = (entry.file_name(), entry.file_type().is_dir());
        let visible = !name.as_encoded_bytes().starts_with(b".");
        if !is_folder {
            return visible && entry.file_type().is_file();
        }
        match pattern.and_then(|pattern| pattern.fixed_folder(entry.depth())) {
            Some(fixed) => name == fixed,
            None => visible && !LITTER.iter().any(|litter| name == *litter) && !leads_back(entry),
        }
    };
    let relative = move |path: &Path| path.strip_prefix(root).unwrap_or(path).to_owned();
    let depth = pattern.map_or(usize::MAX, Pattern::depth);
    let reach = depth.saturating_add(pattern.is_some_and(|pattern| !pattern.is_literal()).into());
    let entries =
        WalkDir::new(root).min_depth(1).max_depth(reach).follow_links(true).into_iter().filter_entry(wanted);
    entries.filter_map(move |entry| match entry {
        Ok(entry) => entry.file_type().is_file().then(|| Ok(relative(entry.path()))),
        Err(error) if error.loop_ancestor().is_some() => None,
        Err(error) => {
            let path = error.path().unwrap_or(root).to_owned();
            if error.depth() > 0 && path.file_name()?.as_encoded_bytes().starts_with(b".") {
                None
            } else if error.depth() > 0 && path.is_symlink() && !path.exists() {
                Some(Ok(relative(&path)))
            } else if error.depth() >= depth && path.is_dir() {
                None
            } else {
                let source = error.into_io_error().unwrap_or_else(|| io::ErrorKind::Other.into());
                Some(Err(Error::Io { path, source }))
            }
        }
    })
}

/// Whether a listed file is a broken link that may have stood for a folder.
pub(super) fn is_lost_folder(path: &Path) -> bool {
    path.extension().is_none() && !path.exists()
}

/// Whether a link points to a folder that holds it. The walk itself sees only loops within its root.
fn leads_back(entry: &DirEntry) -> bool {
    let real = |path: &Path| path.canonicalize().ok();
    entry.path_is_symlink()
        && real(entry.path())
            .zip(entry.path().parent().and_then(real))
            .is_some_and(|(target, folder)| folder.starts_with(target))
}

/// The few files whose paths look most like a pattern that matched nothing.
pub(super) fn nearest(pattern: &Pattern) -> Vec<PathBuf> {
    const LOOKED_AT: usize = 50_000;
    let exists = |folder: &&Path| folder.as_os_str().is_empty() || folder.is_dir();
    // The root of the file system is no neighbourhood.
    let Some(folder) = pattern.base().ancestors().find(exists).filter(|f| *f != Path::new("/")) else {
        return Vec::new();
    };
    let wanted = pattern.to_string().to_lowercase();
    let score = |path: PathBuf| {
        let likeness = strsim::sorensen_dice(&wanted, &path.to_string_lossy().to_lowercase());
        (likeness + f64::from(file_kind(&path).is_some()) / 4.0, path)
    };
    let mut scored: Vec<_> =
        files(folder, None).take(LOOKED_AT).flatten().map(|path| score(folder.join(path))).collect();
    scored.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    scored.into_iter().take(3).map(|(_, path)| path).collect()
}
