//! Every change that the writer makes to the disk, behind a trait so that tests can make any of them fail.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use crate::pool::Pool;
use crate::{Error, Result, sys};

pub(crate) trait Disk: Send + Sync {
    fn write(&self, file: &File, _path: &Path, offset: usize, bytes: &[u8]) -> io::Result<()> {
        file.write_all_at(bytes, offset as u64)
    }

    fn set_len(&self, file: &File, _path: &Path, len: usize) -> io::Result<()> {
        file.set_len(len as u64)
    }

    fn sync(&self, file: &File, _path: &Path) -> io::Result<()> {
        file.sync_all()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        match File::open(folder)?.sync_all() {
            // Some network file systems have no such call for folders, because their renames are synchronous.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            result => result,
        }
    }
}

pub(crate) struct RealDisk;

impl Disk for RealDisk {}

/// An open file whose errors name it. It is written with plain calls: through a map, a full disk would kill.
pub(super) struct DiskFile {
    pub path: PathBuf,
    pub file: Arc<File>,
    disk: Arc<dyn Disk>,
    early_sync: Mutex<Option<EarlySync>>,
}

/// A sync that runs beside the writing, and the process whose thread that is.
struct EarlySync {
    thread: JoinHandle<io::Result<()>>,
    process: u32,
}

impl DiskFile {
    pub fn open(disk: &Arc<dyn Disk>, path: PathBuf) -> Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path);
        let file = Arc::new(file.map_err(Error::io(&path))?);
        Ok(Self { file, path, disk: disk.clone(), early_sync: Mutex::default() })
    }

    pub fn len(&self) -> Result<usize> {
        Ok(self.file.metadata().map_err(Error::io(&self.path))?.len() as usize)
    }

    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(bytes, offset as u64).map_err(Error::io(&self.path))
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.disk.write(&self.file, &self.path, offset, bytes).map_err(Error::io(&self.path))
    }

    /// Writes whole pages straight to the disk, where that is possible and quick.
    ///
    /// That takes a fraction of the processor time of going through the page cache, leaves the inputs cached,
    /// and leaves little for the final sync to wait for.
    pub fn write_around_cache(&self, offset: usize, pages: &[u8]) -> Result<()> {
        let mut aligned = Pool::shared().take(pages.len())?;
        // A network is too slow to wait for at every write.
        if !sys::is_remote(&self.file) && sys::set_direct(&self.file, true).is_ok() {
            aligned.copy_from_slice(pages);
            let written = self.disk.write(&self.file, &self.path, offset, &aligned);
            sys::set_direct(&self.file, false).map_err(Error::io(&self.path))?;
            match written {
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
                written => return written.map_err(Error::io(&self.path)),
            }
        }
        self.write(offset, pages)
    }

    pub fn set_len(&self, len: usize) -> Result<()> {
        self.disk.set_len(&self.file, &self.path, len).map_err(Error::io(&self.path))
    }

    pub fn sync(&self) -> Result<()> {
        self.end_early_sync(true)?;
        self.disk.sync(&self.file, &self.path).map_err(Error::io(&self.path))
    }

    /// Starts a sync without waiting for it, so that a disk with a large cache has little left for the next one.
    pub fn sync_early(&self) -> Result<()> {
        self.end_early_sync(false)?;
        let mut early = self.early_sync.lock().unwrap_or_else(PoisonError::into_inner);
        if early.is_none() {
            let (disk, file, path) = (self.disk.clone(), self.file.clone(), self.path.clone());
            let thread = thread::Builder::new().spawn(move || disk.sync(&file, &path));
            *early = thread.ok().map(|thread| EarlySync { thread, process: sys::process_id() });
        }
        Ok(())
    }

    /// Reports how an early sync ended. Its failure must not be lost: the system reports each only once.
    fn end_early_sync(&self, wait: bool) -> Result<()> {
        let mut early = self.early_sync.lock().unwrap_or_else(PoisonError::into_inner);
        match early.take_if(|early| wait || early.thread.is_finished()) {
            Some(EarlySync { thread, process }) if process == sys::process_id() => {
                let ended = thread.join().unwrap_or_else(|_| Err(io::Error::other("syncing it failed")));
                ended.map_err(Error::io(&self.path))
            }
            // After a `fork` the thread does not exist.
            inherited => {
                std::mem::forget(inherited);
                Ok(())
            }
        }
    }
}

impl Drop for DiskFile {
    fn drop(&mut self) {
        // The file must be closed before its folder is removed.
        let _ = self.end_early_sync(true);
    }
}
