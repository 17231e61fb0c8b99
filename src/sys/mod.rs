//! Every call that is particular to an operating system. Outside Linux, hints do nothing.

mod memory;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

pub use memory::available_memory;
use rustix::mm::{MapFlags, ProtFlags};

/// Bytes that this user can still write on the file system of `path`.
pub fn free_disk(path: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(path)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// This process's id, without a system call: hot paths compare it to notice a `fork`.
pub(crate) fn process_id() -> u32 {
    static ID: AtomicU32 = AtomicU32::new(0);
    extern "C" fn forget() {
        ID.store(0, Relaxed);
    }
    if ID.load(Relaxed) == 0 {
        // SAFETY: the handler only stores to an atomic. Registering it twice is harmless.
        unsafe { libc::pthread_atfork(None, None, Some(forget)) };
        ID.store(std::process::id(), Relaxed);
    }
    ID.load(Relaxed)
}

/// Maps a whole file for reading.
pub(crate) fn map(file: &File) -> io::Result<memmap2::Mmap> {
    // SAFETY: stores are immutable: writers replace them by renaming, which leaves this inode alone. A program
    // that rewrites one in place breaks that contract, as it would for any mapped file.
    unsafe { memmap2::Mmap::map(file) }
}

/// Takes the lock on `file` that only one process can hold, or returns false.
///
/// `fcntl` locks end with their process, where an `flock` would live on in its forked children.
#[cfg(feature = "write")]
pub(crate) fn try_lock(file: &File) -> io::Result<bool> {
    use rustix::io::Errno;
    match rustix::fs::fcntl_lock(file, rustix::fs::FlockOperation::NonBlockingLockExclusive) {
        // Some cluster file systems are mounted without locks, and stores must still be built on them.
        Ok(()) | Err(Errno::NOSYS | Errno::NOLCK) => Ok(true),
        Err(Errno::AGAIN | Errno::ACCESS) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Zeroed words that forked children share with their parent. Untouched pages cost nothing.
pub(crate) struct SharedWords {
    start: NonNull<AtomicU64>,
    len: usize,
}

// SAFETY: this owns its mapping and hands out only atomics.
unsafe impl Send for SharedWords {}
// SAFETY: as for `Send`.
unsafe impl Sync for SharedWords {}

impl SharedWords {
    pub fn new(len: usize) -> io::Result<Self> {
        let (len, access) = (len.max(1), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the system chooses the address, so no memory in use is affected.
        let start =
            unsafe { rustix::mm::mmap_anonymous(std::ptr::null_mut(), len * 8, access, MapFlags::SHARED)? };
        Ok(Self { start: NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?, len })
    }
}

impl std::ops::Deref for SharedWords {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, zeroed, `len` words long, and lives until `drop`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl Drop for SharedWords {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made in `new`, and nothing borrows it any more.
        let _ = unsafe { rustix::mm::munmap(self.start.as_ptr().cast(), self.len * 8) };
    }
}

#[cfg(target_os = "linux")]
pub(crate) use linux::*;
#[cfg(not(target_os = "linux"))]
pub(crate) use plain::*;

#[cfg(target_os = "linux")]
mod linux {
    use std::num::NonZero;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::OpenOptionsExt;

    use rustix::fs::{Advice, fadvise};

    use super::{File, Range, io};

    /// The kernel silently cuts one request down to the device's read-ahead, which is at least this.
    const ADVICE_STEP: usize = 128 << 10;

    /// Starts reading exactly `range` into the page cache, without waiting.
    pub(crate) fn will_need(file: &File, range: Range<usize>) {
        for start in range.clone().step_by(ADVICE_STEP) {
            let len = ADVICE_STEP.min(range.end - start);
            let _ = fadvise(file, start as u64, NonZero::new(len as u64), Advice::WillNeed);
        }
    }

    /// Asks the page cache to drop `range`. Pages that some process has mapped stay.
    pub(crate) fn evict(file: &File, range: Range<usize>) {
        if let Some(len) = NonZero::new(range.len() as u64) {
            let _ = fadvise(file, range.start as u64, Some(len), Advice::DontNeed);
        }
    }

    /// Turns off read-ahead for plain reads of `file`.
    pub(crate) fn read_exactly(file: &File) {
        let _ = fadvise(file, 0, None, Advice::Random);
    }

    /// Maps in `range` with one call, returning an error where touching it would raise SIGBUS.
    pub(crate) fn populate(map: &memmap2::Mmap, range: Range<usize>) -> io::Result<()> {
        match map.advise_range(memmap2::Advice::PopulateRead, range.start, range.len()) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EFAULT | libc::EHWPOISON)) => {
                Err(io::Error::other("cannot be read: it was truncated while open, or the disk failed"))
            }
            // Kernels before 5.14 lack the call. The pages then fault in as they are touched.
            _ => Ok(()),
        }
    }

    /// Lets the allocator keep freed pictures for the next ones, rather than return them and fault them in again.
    #[cfg(feature = "cli")]
    pub(crate) fn keep_freed_memory() {
        #[cfg(target_env = "gnu")]
        // SAFETY: the calls take no pointers, and only move thresholds.
        unsafe {
            libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
            libc::mallopt(libc::M_TRIM_THRESHOLD, 64 << 20);
        }
    }

    /// Asks for huge pages, which make a large buffer cheaper to fault in and to walk.
    pub(crate) fn prefer_huge_pages(map: &memmap2::MmapMut) {
        let _ = map.advise(memmap2::Advice::HugePage);
    }

    /// Opens the same inode again, whatever has become of its name; if `direct`, around the page cache.
    pub(crate) fn reopen(file: &File, direct: bool) -> io::Result<File> {
        let flags = if direct { libc::O_DIRECT } else { 0 };
        File::options().read(true).custom_flags(flags).open(format!("/proc/self/fd/{}", file.as_raw_fd()))
    }

    /// Whether `file` is on a network or FUSE file system.
    pub(crate) fn is_remote(file: &File) -> bool {
        // NFS, SMB, CIFS, SMB2, Lustre, GPFS, Ceph, BeeGFS, WekaFS, PanFS, 9P and FUSE.
        const REMOTE: [u32; 12] = [
            0x6969,
            0x517b,
            0xff53_4d42,
            0xfe53_4d42,
            0x0bd0_0bd0,
            0x4750_4653,
            0x00c3_6400,
            0x1983_0326,
            0x1803_1977,
            0xaad7_aaea,
            0x0102_1997,
            0x6573_5546,
        ];
        rustix::fs::fstatfs(file).is_ok_and(|system| REMOTE.contains(&(system.f_type as u32)))
    }

    /// A number that rises whenever the calling thread reads from a disk or waits for a page.
    pub(crate) fn disk_activity() -> u64 {
        // SAFETY: all zeros is a valid `rusage`, and the call writes only within it.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
            usage
        };
        (usage.ru_inblock + usage.ru_majflt) as u64
    }

    /// Makes writes to `file` go around the page cache, or through it again.
    #[cfg(feature = "write")]
    pub(crate) fn set_direct(file: &File, direct: bool) -> io::Result<()> {
        let mut flags = rustix::fs::fcntl_getfl(file)?;
        flags.set(rustix::fs::OFlags::DIRECT, direct);
        Ok(rustix::fs::fcntl_setfl(file, flags)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod plain {
    use super::{File, Range, io};

    pub(crate) fn will_need(_: &File, _: Range<usize>) {}
    pub(crate) fn evict(_: &File, _: Range<usize>) {}
    pub(crate) fn read_exactly(_: &File) {}
    #[cfg(feature = "cli")]
    pub(crate) fn keep_freed_memory() {}
    pub(crate) fn prefer_huge_pages(_: &memmap2::MmapMut) {}
    #[cfg(feature = "write")]
    pub(crate) fn set_direct(_: &File, _: bool) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn populate(_: &memmap2::Mmap, _: Range<usize>) -> io::Result<()> {
        Ok(())
    }

    pub(crate) fn reopen(_: &File, _: bool) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn is_remote(_: &File) -> bool {
        false
    }

    pub(crate) fn disk_activity() -> u64 {
        0
    }
}
