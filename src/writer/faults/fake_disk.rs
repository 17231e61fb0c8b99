//! A disk that fails on a chosen call, and knows what a power cut would leave.
//!
//! Changes go to real files, which stand for the page cache. Beside them it keeps what has been synced.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::mem::take;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use crate::writer::disk::Disk;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The call does nothing and fails. A failed sync loses the bytes it should have saved, as on Linux.
    Fail,
    /// A write stores half of its bytes, any other call takes effect, and then it fails.
    Tear,
    /// The process dies half-way through the call, so no later call has any effect.
    Kill,
}

enum Change {
    Write(usize, Vec<u8>),
    SetLen(usize),
}

#[derive(Default)]
struct Content {
    synced: Vec<u8>,
    unsynced: Vec<Change>,
}

impl Content {
    fn settle(&mut self, mut survives: impl FnMut() -> bool) {
        for change in take(&mut self.unsynced).into_iter().filter(|_| survives()) {
            match change {
                Change::SetLen(len) => self.synced.resize(len, 0),
                Change::Write(offset, bytes) => {
                    self.synced.resize(self.synced.len().max(offset + bytes.len()), 0);
                    self.synced[offset..][..bytes.len()].copy_from_slice(&bytes);
                }
            }
        }
    }
}

/// A file is created, renamed or removed.
struct Naming {
    file: usize,
    from: Option<PathBuf>,
    to: Option<PathBuf>,
}

impl Naming {
    fn apply(&self, names: &mut HashMap<PathBuf, usize>) {
        names.retain(|name, file| (Some(name), *file) != (self.from.as_ref(), self.file));
        names.extend(self.to.clone().map(|to| (to, self.file)));
    }
}

#[derive(Default)]
struct State {
    files: Vec<Content>,
    names: HashMap<PathBuf, usize>,
    synced_names: HashMap<PathBuf, usize>,
    unsynced_names: Vec<Naming>,
    /// The fault, and how many calls pass before it.
    armed: Option<(usize, Fault)>,
    struck: Option<&'static str>,
    dead: bool,
}

impl State {
    fn name(&mut self, naming: Naming) {
        naming.apply(&mut self.names);
        self.unsynced_names.push(naming);
    }

    fn file(&mut self, path: &Path) -> usize {
        if !self.names.contains_key(path) {
            self.files.push(Content::default());
            self.name(Naming { file: self.files.len() - 1, from: None, to: Some(path.into()) });
        }
        self.names[path]
    }

    fn content(&mut self, path: &Path) -> &mut Content {
        let file = self.file(path);
        &mut self.files[file]
    }
}

#[derive(Default)]
pub struct FakeDisk {
    state: Mutex<State>,
    /// Syncs of files with this name report success and do nothing.
    ignores_syncs_of: Option<&'static str>,
}

impl FakeDisk {
    pub fn ignoring_syncs_of(name: &'static str) -> Self {
        Self { ignores_syncs_of: Some(name), ..Self::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn arm(&self, calls_before: usize, fault: Fault) {
        self.state().armed = Some((calls_before, fault));
    }

    /// Gets ready for the next process, and returns the kind of call that the fault struck, if it did.
    pub fn restart(&self) -> Option<&'static str> {
        let mut state = self.state();
        (state.armed, state.dead) = (None, false);
        state.struck.take()
    }

    /// Leaves in `root` what was synced, and those unsynced changes of bytes and of names that survive.
    pub fn cut_power(&self, root: &Path, mut bytes: impl FnMut() -> bool, mut names: impl FnMut() -> bool) {
        let state = &mut *self.state();
        state.files.iter_mut().for_each(|file| file.settle(&mut bytes));
        for naming in take(&mut state.unsynced_names).iter().filter(|_| names()) {
            naming.apply(&mut state.synced_names);
        }
        state.names = state.synced_names.clone();
        fs::remove_dir_all(root).unwrap();
        fs::create_dir(root).unwrap();
        for (path, &file) in &state.names {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, &state.files[file].synced).unwrap();
        }
    }

    /// Runs one call. `effect` is told of the fault that strikes it.
    fn call(
        &self,
        kind: &'static str,
        effect: impl FnOnce(&mut State, Option<Fault>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut state = self.state();
        if state.dead {
            return Err(io::Error::other("killed"));
        }
        let fault = state.armed.filter(|armed| armed.0 == 0).map(|armed| armed.1);
        state.armed = state.armed.and_then(|(left, fault)| Some((left.checked_sub(1)?, fault)));
        let result =
            if fault == Some(Fault::Fail) && kind != "sync" { Ok(()) } else { effect(&mut state, fault) };
        let Some(fault) = fault else { return result };
        (state.struck, state.dead) = (Some(kind), fault == Fault::Kill);
        Err(io::ErrorKind::StorageFull.into())
    }
}

impl Disk for FakeDisk {
    fn write(&self, file: &File, path: &Path, offset: usize, bytes: &[u8]) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.call("write", |state, fault| {
            let bytes = &bytes[..if fault.is_some() { bytes.len() / 2 } else { bytes.len() }];
            // Pages reach the disk one by one.
            for (page, part) in bytes.chunks(4096).enumerate() {
                state.content(path).unsynced.push(Change::Write(offset + page * 4096, part.into()));
            }
            file.write_all_at(bytes, offset as u64)
        })
    }

    fn set_len(&self, file: &File, path: &Path, len: usize) -> io::Result<()> {
        self.call("set_len", |state, _| {
            state.content(path).unsynced.push(Change::SetLen(len));
            file.set_len(len as u64)
        })
    }

    fn sync(&self, _: &File, path: &Path) -> io::Result<()> {
        self.call("sync", |state, fault| {
            if fault != Some(Fault::Kill) && !self.ignores_syncs_of.is_some_and(|name| path.ends_with(name)) {
                state.content(path).settle(|| fault != Some(Fault::Fail));
            }
            Ok(())
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.call("rename", |state, _| {
            let file = state.file(from);
            state.name(Naming { file, from: Some(from.into()), to: Some(to.into()) });
            fs::rename(from, to)
        })
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.call("remove", |state, _| {
            if let Some(&file) = state.names.get(path) {
                state.name(Naming { file, from: Some(path.into()), to: None });
            }
            fs::remove_file(path)
        })
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        self.call("sync_folder", |state, fault| {
            let within = |naming: &mut Naming| {
                fault != Some(Fault::Kill)
                    && naming.to.iter().chain(&naming.from).next().unwrap().parent() == Some(folder)
            };
            state
                .unsynced_names
                .extract_if(.., within)
                .for_each(|naming| naming.apply(&mut state.synced_names));
            Ok(())
        })
    }
}
