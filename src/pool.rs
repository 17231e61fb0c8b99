//! Buffers that are used again, since faulting in new memory costs more than filling it.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use memmap2::MmapMut;

use crate::format::PAGE;
use crate::{Error, Result, sys};

const HUGE_PAGE: usize = 2 << 20;
/// Idle buffers of one kind are freed once they exceed both this size and their pool's count.
const IDLE_BYTES: usize = 48 << 20;

enum Memory {
    /// Page-aligned from `start` on.
    Heap {
        bytes: Vec<u8>,
        start: usize,
    },
    Mapped(MmapMut),
}

impl Memory {
    fn new(len: usize) -> Result<Self> {
        if len >= HUGE_PAGE {
            let refused = |error| Error::Invalid(format!("cannot allocate {len} bytes: {error}"));
            let map = MmapMut::map_anon(len.saturating_add(HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE)
                .map_err(refused)?;
            sys::prefer_huge_pages(&map);
            return Ok(Self::Mapped(map));
        }
        // Direct reads need whole aligned pages; anything shorter only needs an aligned cache line.
        let align = if len >= PAGE { PAGE } else { 64 };
        let bytes = vec![0; len.next_multiple_of(align) + align];
        Ok(Self::Heap { start: bytes.as_ptr().addr().wrapping_neg() % align, bytes })
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Self::Heap { bytes, start } => &bytes[*start..],
            Self::Mapped(map) => map,
        }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Heap { bytes, start } => &mut bytes[*start..],
            Self::Mapped(map) => map,
        }
    }
}

#[derive(Default)]
struct Idle {
    /// The most recently used last.
    memory: std::collections::VecDeque<Memory>,
    bytes: usize,
}

struct Shelf {
    /// Small buffers and large ones, apart so that the many small ones do not push the large ones out.
    idle: [Mutex<Idle>; 2],
    idle_count: usize,
    process: u32,
}

impl Shelf {
    /// `None` in a forked child, where the lock may be held by a thread that does not exist.
    fn lock(&self, len: usize) -> Option<MutexGuard<'_, Idle>> {
        let idle = &self.idle[usize::from(len >= HUGE_PAGE)];
        (self.process == sys::process_id()).then(|| idle.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// A source of buffers that grows rather than blocks.
#[derive(Clone)]
pub(crate) struct Pool(Arc<Shelf>);

impl Pool {
    pub fn new() -> Self {
        Self::keeping(8)
    }

    fn keeping(idle_count: usize) -> Self {
        Self(Arc::new(Shelf { idle: Default::default(), idle_count, process: sys::process_id() }))
    }

    /// The pool for batches that no loader makes.
    pub fn shared() -> Self {
        thread_local!(static POOL: RefCell<Pool> = RefCell::new(Pool::keeping(2)));
        POOL.with_borrow_mut(|pool| {
            if pool.is_inherited() {
                *pool = Self::keeping(pool.0.idle_count);
            }
            pool.clone()
        })
    }

    /// Whether the pool was made before a `fork`, and so recycles nothing in this process.
    pub fn is_inherited(&self) -> bool {
        self.0.process != sys::process_id()
    }

    /// `len` bytes of unspecified content; page-aligned if they are a page or more.
    pub fn take(&self, len: usize) -> Result<Buffer> {
        let fits = |memory: &Memory| {
            let capacity = memory.bytes().len();
            capacity >= len && capacity <= len.saturating_mul(4).max(256)
        };
        let recycled = self.0.lock(len).and_then(|mut idle| {
            // A new large buffer takes the place of one that does not fit.
            let position = idle.memory.iter().rposition(fits).or((len >= HUGE_PAGE).then_some(0))?;
            let memory = idle.memory.remove(position)?;
            idle.bytes -= memory.bytes().len();
            Some(memory)
        });
        let memory = recycled.filter(fits).map_or_else(|| Memory::new(len), Ok)?;
        Ok(Buffer { memory: Some(memory), len, home: Arc::downgrade(&self.0) })
    }
}

/// Aligned bytes that go back to their pool when dropped, and are never reused before.
pub struct Buffer {
    memory: Option<Memory>,
    len: usize,
    home: Weak<Shelf>,
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.memory.as_ref().map_or(&[], |memory| &memory.bytes()[..self.len])
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.memory.as_mut().map_or(&mut [], |memory| &mut memory.bytes_mut()[..self.len])
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let (Some(shelf), Some(memory)) = (self.home.upgrade(), self.memory.take())
            && let Some(mut idle) = shelf.lock(self.len)
        {
            idle.bytes += memory.bytes().len();
            idle.memory.push_back(memory);
            while idle.bytes > IDLE_BYTES && idle.memory.len() > shelf.idle_count {
                idle.bytes -= idle.memory.pop_front().map_or(0, |oldest| oldest.bytes().len());
            }
        }
    }
}

impl Buffer {
    /// Cuts the buffer into `count` chunks of `chunk_len` bytes, the last of them shorter, for threads to fill.
    pub(crate) fn divide(mut self, chunk_len: usize, count: usize) -> Divided {
        let start = Start(self.as_mut_ptr());
        Divided { buffer: Arc::new(self), start, chunk_len, taken: vec![false; count] }
    }
}

/// The address of a buffer's bytes, which stay in place when the buffer is moved.
#[derive(Clone, Copy)]
struct Start(*mut u8);

// SAFETY: the bytes are reached only through chunks, each of which has its own range and keeps the buffer alive.
unsafe impl Send for Start {}

/// A buffer whose chunks can each be taken once.
pub(crate) struct Divided {
    buffer: Arc<Buffer>,
    start: Start,
    chunk_len: usize,
    taken: Vec<bool>,
}

impl Divided {
    pub fn take(&mut self, number: usize) -> Chunk {
        assert!(!std::mem::replace(&mut self.taken[number], true), "a chunk is taken only once");
        let offset = self.buffer.len.min(number * self.chunk_len);
        let len = self.chunk_len.min(self.buffer.len - offset);
        Chunk { _buffer: self.buffer.clone(), start: Start(self.start.0.wrapping_add(offset)), len }
    }

    /// The whole buffer again. All chunks must have been dropped.
    pub fn join(self) -> Buffer {
        Arc::into_inner(self.buffer).expect("every chunk has been dropped")
    }
}

/// Sole access to a part of a buffer.
pub(crate) struct Chunk {
    _buffer: Arc<Buffer>,
    start: Start,
    len: usize,
}

impl Chunk {
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the range lies within the live buffer, no other chunk has it, and nothing reads a divided buffer.
        unsafe { std::slice::from_raw_parts_mut(self.start.0, self.len) }
    }
}
