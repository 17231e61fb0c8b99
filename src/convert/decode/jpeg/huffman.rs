//! The entropy coding of a baseline JPEG.
//!
//! Each table look-up has to wait for the one before, so the time goes by their number. One look-up
//! here usually gives two coefficients, and nothing but the end of a block is a branch.

use std::cell::RefCell;
use std::hint::select_unpredictable;
use std::rc::Rc;

use super::idct::{BLOCK_SPAN, LANES};

/// The bits that index a table. Longer codes are rare, and are searched for.
const LOOKAHEAD: usize = 11;
/// How far the end-of-block symbol advances: past any coefficient.
const END_OF_BLOCK: u8 = 64;

/// The data of a scan, without its stuffed bytes and restart markers.
pub(super) struct Scan {
    /// Followed by padding, so that the last bits can be loaded like the others.
    data: Vec<u8>,
    /// Where each restart interval starts, and then where the last one ends.
    bounds: Vec<usize>,
}

impl Scan {
    /// Reads up to the marker that ends the picture.
    pub(super) fn new(stored: &[u8]) -> Option<Self> {
        let (mut data, mut bounds, mut start) = (Vec::with_capacity(stored.len() + 8), vec![0], 0);
        for mark in memchr::memchr_iter(0xff, stored) {
            let code = *stored.get(mark + 1)?;
            data.extend_from_slice(&stored[start..mark + usize::from(code == 0)]);
            start = mark + 2;
            if code == 0 {
                continue;
            }
            bounds.push(data.len());
            if code == 0xd9 {
                data.extend([0; 8]);
                return Some(Self { data, bounds });
            }
            if usize::from(code) != 0xd0 + (bounds.len() - 2) % 8 {
                break;
            }
        }
        None
    }

    pub(super) fn intervals(&self) -> impl Iterator<Item = Bits<'_>> {
        let bits =
            |bounds: &[usize]| Bits { data: &self.data[bounds[0]..bounds[1] + 8], position: 0, buffer: 0 };
        self.bounds.windows(2).map(bits)
    }
}

/// Reads one restart interval, most significant bit first.
#[derive(Clone, Copy)]
pub(super) struct Bits<'a> {
    /// The interval and eight more bytes.
    data: &'a [u8],
    /// How many bits have been read, and those that come next.
    position: usize,
    buffer: u64,
}

impl Bits<'_> {
    /// Fills the buffer with at least 57 bits.
    #[inline(always)]
    fn refill(&mut self) -> Option<()> {
        let byte = self.position / 8;
        self.buffer =
            u64::from_be_bytes(self.data.get(byte..byte + 8)?.try_into().ok()?) << (self.position % 8);
        Some(())
    }

    #[inline(always)]
    fn peek(&self) -> usize {
        (self.buffer >> (64 - LOOKAHEAD)) as usize
    }

    #[inline(always)]
    fn skip(&mut self, len: u8) {
        self.buffer <<= len;
        self.position += usize::from(len);
    }

    /// Whether exactly the interval has been read, but for the padding of its last byte.
    pub(super) fn is_finished(&self) -> bool {
        self.position.div_ceil(8) + 8 == self.data.len()
    }
}

/// What the next bits stand for: a coefficient whose value is known, then one whose value is still to be
/// taken from the bits. Where only one symbol fits, both are the same coefficient.
#[derive(Clone, Copy, Default)]
#[repr(align(8))]
struct Entry {
    /// The bits of both, and of the first alone. Zero if the code is longer than the look-ahead.
    len: u8,
    first_len: u8,
    /// How far each lies after the coefficient before it, in zigzag order.
    first_step: u8,
    second_step: u8,
    first_value: i16,
    /// Selects the second's value from the last of the bits.
    mask: u16,
}

impl Entry {
    /// One symbol: a run of zeros, and the number of bits in the value after it.
    fn single(code_len: u8, symbol: u8) -> Self {
        let (run, size) = (symbol >> 4, symbol & 15);
        let first_step = if size == 0 && run < 15 { END_OF_BLOCK } else { run + 1 };
        let len = code_len + size;
        Self { len, first_len: len, first_step, second_step: 0, first_value: 0, mask: (1 << size) - 1 }
    }

    /// The last value within `bits`, which start with this entry's. Values that start with 0 are negative.
    #[inline(always)]
    fn value(self, bits: u64) -> i16 {
        let raw = bits.rotate_left(self.len.into()) as u32 & u32::from(self.mask);
        select_unpredictable(2 * raw > self.mask.into(), raw, raw.wrapping_sub(self.mask.into())) as i16
    }
}

/// One Huffman code.
struct Table {
    entries: [Entry; 1 << LOOKAHEAD],
    /// For each code length: the first 16 bits beyond its codes, and what leads from a code to its symbol.
    lengths: [(u32, u32); 17],
    /// The number of codes of each length, then their symbols, as the file has them.
    definition: Vec<u8>,
    pairs: bool,
}

impl Table {
    fn new(definition: &[u8], pairs: bool) -> Option<Rc<Self>> {
        let (counts, symbols) = definition.split_at_checked(16)?;
        let entries = [Entry::default(); 1 << LOOKAHEAD];
        let mut shared =
            Rc::new(Self { entries, lengths: [(0, 0); 17], definition: definition.to_vec(), pairs });
        let table = Rc::get_mut(&mut shared)?;
        let (mut code, mut index, mut short) = (0u32, 0u32, Vec::new());
        for (len, &count) in (1..=16).zip(counts) {
            let end = code + u32::from(count);
            if end > 1 << len {
                return None;
            }
            table.lengths[len] = (end << (16 - len), index.wrapping_sub(code));
            if len <= LOOKAHEAD {
                let coded = (code as usize..end as usize).zip(&symbols[index as usize..]);
                short.extend(coded.map(|(code, &symbol)| (code, len, Entry::single(len as u8, symbol))));
            }
            (code, index) = (end << 1, index + u32::from(count));
        }
        for &(code, len, first) in &short {
            let (start, span) = (code << (LOOKAHEAD - len), 1 << (LOOKAHEAD - len));
            table.entries[start..start + span].fill(first);
            let spare = LOOKAHEAD.saturating_sub(first.len.into());
            if !pairs || spare == 0 || first.first_step == END_OF_BLOCK {
                continue;
            }
            for start in (start..start + span).step_by(1 << spare) {
                let first_value = first.value((start as u64) << (64 - LOOKAHEAD));
                for &(code, len, second) in short.iter().take_while(|(_, len, _)| *len <= spare) {
                    let (second_step, mask) = (second.first_step, second.mask);
                    let pair = Entry { len: first.len + second.len, second_step, first_value, mask, ..first };
                    table.entries[start + (code << (spare - len))..][..1 << (spare - len)].fill(pair);
                }
            }
        }
        Some(shared)
    }

    /// Like [`Self::new`], but most files of a dataset have the same few codes.
    fn cached(definition: &[u8], pairs: bool) -> Option<Rc<Self>> {
        thread_local!(static RECENT: RefCell<Vec<Rc<Table>>> = const { RefCell::new(Vec::new()) });
        RECENT.with_borrow_mut(|recent| {
            let known =
                recent.iter().position(|table| table.pairs == pairs && table.definition == definition);
            let table = known.map(|place| recent.remove(place)).or_else(|| Self::new(definition, pairs))?;
            recent.truncate(7);
            recent.insert(0, Rc::clone(&table));
            Some(table)
        })
    }

    /// The entry for a code that is longer than the look-ahead.
    #[inline(always)]
    fn search(&self, bits: u64) -> Option<Entry> {
        let code = (bits >> 48) as u32;
        let len =
            LOOKAHEAD + 1 + self.lengths[LOOKAHEAD + 1..].iter().filter(|(end, _)| code >= *end).count();
        let index = self.lengths.get(len)?.1.wrapping_add(code >> (16 - len));
        Some(Entry::single(len as u8, *self.definition.get(16 + index as usize)?))
    }
}

/// The codes of one component.
pub(super) struct Tables {
    dc: Rc<Table>,
    ac: Rc<Table>,
}

impl Tables {
    pub(super) fn new([dc, ac]: &[Vec<u8>; 2]) -> Option<Self> {
        Some(Self { dc: Table::cached(dc, false)?, ac: Table::cached(ac, true)? })
    }
}

/// Reads one block's coefficients, in zigzag order and [`LANES`] apart, into a block of zeros.
#[inline(always)]
pub(super) fn read_block(
    bits: &mut Bits,
    tables: &Tables,
    last_dc: &mut i16,
    block: &mut [i16; BLOCK_SPAN],
) -> Option<()> {
    let Tables { dc, ac } = tables;
    bits.refill()?;
    let mut entry = dc.entries[bits.peek()];
    if entry.len == 0 {
        entry = dc.search(bits.buffer)?;
    }
    *last_dc = last_dc.wrapping_add(entry.value(bits.buffer));
    bits.skip(entry.len);

    let mut position = 0;
    loop {
        // An entry takes at most 31 bits, so the look-up need not wait for the refill.
        let mut entry = ac.entries[bits.peek()];
        bits.refill()?;
        if entry.len == 0 {
            entry = ac.search(bits.buffer)?;
        }
        let first = position + usize::from(entry.first_step);
        position = first + usize::from(entry.second_step);
        if position >= 63 {
            // What lies beyond the block goes where the DC coefficient is about to be written.
            block[select_unpredictable(first < 64, first, 0) % 64 * LANES] = entry.first_value;
            block[select_unpredictable(position < 64, position, 0) % 64 * LANES] = entry.value(bits.buffer);
            block[0] = *last_dc;
            // After a block's last coefficient, what looked like a second one belongs to the next block.
            bits.skip(select_unpredictable(first >= 63, entry.first_len, entry.len));
            return Some(());
        }
        block[first * LANES] = entry.first_value;
        block[position * LANES] = entry.value(bits.buffer);
        bits.skip(entry.len);
    }
}
