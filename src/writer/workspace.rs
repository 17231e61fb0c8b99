//! The folder beside the target in which a store is built: its lock, its journal, and the final rename.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use bincode::Options;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::disk::{Disk, DiskFile};
use crate::{Error, Result, sys};

pub(super) const STORE: &str = "store";
pub(super) const SPOOL: &str = "spool";
/// Where the store is put together if the field that was streamed turns out not to be the largest.
pub(super) const REORDERED: &str = "reordered";
const JOURNAL: &str = "journal";
const NEXT_JOURNAL: &str = "journal.next";
const LOCK: &str = "lock";

/// The folders in use, with the process that took each: an `fcntl` lock does not exclude its own process.
static IN_USE: Mutex<Vec<(u32, PathBuf)>> = Mutex::new(Vec::new());

pub(super) struct Workspace {
    pub target: PathBuf,
    /// Whether the folder stays when this is dropped, for a later build to go on from.
    pub keep: bool,
    folder: PathBuf,
    overwrite: bool,
    disk: Arc<dyn Disk>,
    process: u32,
    lock: Option<File>,
}

/// The folder in which `target` is built.
pub(super) fn folder_of(target: &Path) -> Result<(PathBuf, PathBuf)> {
    let target = std::path::absolute(target).map_err(Error::io(target))?;
    // Through a symbolic link the file that it names is replaced, on that file's own disk.
    let target = target.canonicalize().or_else(|_| {
        let (parent, name) = (target.parent().unwrap_or(&target), target.file_name().unwrap_or_default());
        parent.canonicalize().map(|parent| parent.join(name)).map_err(Error::io(parent))
    })?;
    let mut folder = target.clone().into_os_string();
    folder.push(".partial");
    Ok((target, folder.into()))
}

pub(super) fn check_target(target: &Path, overwrite: bool) -> Result<()> {
    match target.metadata() {
        Ok(found) if !found.is_file() => {
            Err(Error::input(target, "is not a file, so a store cannot take its place"))
        }
        Ok(_) if !overwrite => Err(Error::Exists { path: target.to_owned() }),
        _ => Ok(()),
    }
}

impl Workspace {
    pub fn open(disk: Arc<dyn Disk>, target: &Path, overwrite: bool) -> Result<Self> {
        check_target(target, overwrite)?;
        let (target, folder) = folder_of(target)?;
        let process = sys::process_id();
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        let lock = if in_use.contains(&(process, folder.clone())) { None } else { lock(&folder)? };
        let Some(lock) = lock else { return Err(Error::Busy { path: target }) };
        in_use.push((process, folder.clone()));
        Ok(Self { target, keep: true, folder, overwrite, disk, process, lock: Some(lock) })
    }

    pub fn file(&self, name: &str) -> Result<DiskFile> {
        DiskFile::open(&self.disk, self.folder.join(name))
    }

    /// What was last saved, unless there is nothing or it is damaged.
    pub fn load_journal<T: DeserializeOwned>(&self) -> Option<T> {
        let bytes = fs::read(self.folder.join(JOURNAL)).ok()?;
        let (crc, body) = bytes.split_first_chunk()?;
        let options = bincode::options().with_limit(body.len() as u64);
        (crc32fast::hash(body) == u32::from_le_bytes(*crc)).then(|| options.deserialize(body).ok())?
    }

    /// Replaces the journal in one step. The data that it describes must be synced already.
    pub fn save_journal(&self, state: &impl Serialize) -> Result<()> {
        let body = bincode::options().serialize(state).map_err(|error| Error::Invalid(error.to_string()))?;
        let next = self.file(NEXT_JOURNAL)?;
        next.set_len(0)?;
        next.write(0, &[&crc32fast::hash(&body).to_le_bytes(), &body[..]].concat())?;
        next.sync()?;
        self.disk.rename(&next.path, &self.folder.join(JOURNAL)).map_err(Error::io(&next.path))?;
        self.disk.sync_folder(&self.folder).map_err(Error::io(&self.folder))
    }

    /// Removes the journal for good, before the data that it describes is overwritten.
    pub fn forget_journal(&self, stale_data: bool) -> Result<()> {
        let removed = match self.disk.remove(&self.folder.join(JOURNAL)) {
            // A build that was killed may have removed it without making that durable.
            Err(error) if error.kind() == ErrorKind::NotFound && stale_data => Ok(()),
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            removed => removed,
        };
        removed.and_then(|()| self.disk.sync_folder(&self.folder)).map_err(Error::io(&self.folder))
    }

    /// Makes a finished file the target.
    pub fn publish(&mut self, store: &DiskFile) -> Result<()> {
        store.sync()?;
        check_target(&self.target, self.overwrite)?;
        if let Ok(old) = self.target.metadata() {
            // A store that was private must not become readable by being rebuilt.
            store.file.set_permissions(old.permissions()).map_err(Error::io(&store.path))?;
        }
        self.disk.rename(&store.path, &self.target).map_err(Error::io(&self.target))?;
        self.keep = false;
        let parent = self.target.parent().unwrap_or(&self.target);
        self.disk.sync_folder(parent).map_err(Error::io(parent))
    }
}

/// Makes the folder and locks it, or returns `None` if another process has.
fn lock(folder: &Path) -> Result<Option<File>> {
    let path = folder.join(LOCK);
    loop {
        fs::create_dir_all(folder).map_err(Error::io(folder))?;
        let file = match File::options().write(true).create(true).truncate(false).open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound && !folder.exists() => continue,
            file => file.map_err(Error::io(&path))?,
        };
        if !sys::try_lock(&file).map_err(Error::io(&path))? {
            return Ok(None);
        }
        // The last holder may have removed this very file between the opening and the locking.
        let inode = file.metadata().map_err(Error::io(&path))?.ino();
        if path.metadata().is_ok_and(|named| named.ino() == inode) {
            return Ok(Some(file));
        }
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        if self.process != sys::process_id() {
            return;
        }
        if !self.keep {
            for name in [JOURNAL, NEXT_JOURNAL, STORE, REORDERED, SPOOL, LOCK] {
                let _ = self.disk.remove(&self.folder.join(name));
            }
            let _ = fs::remove_dir(&self.folder);
        }
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        // Closing the file later would release a lock that another thread has taken meanwhile.
        self.lock = None;
        in_use.retain(|(process, folder)| (*process, folder) != (self.process, &self.folder));
    }
}
