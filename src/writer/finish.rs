//! Putting the finished file together. Its bytes depend only on the samples, not on how they were written.

use std::cmp::Reverse;
use std::mem::take;

use sha2::Digest;

use super::Writer;
use super::column::Column;
use super::disk::DiskFile;
use super::streams::{Body, Spool, Stream, chunks};
use super::workspace::REORDERED;
use crate::error::require;
use crate::format::{
    Attributes, Entry, FieldAttributes, Fingerprint, Head, KEY, PAGE, Region, Row, SPLIT, push_words, word,
};
use crate::{Error, Result, sys};

/// The file being completed.
struct Output<'a> {
    file: &'a DiskFile,
    spool: &'a mut Spool,
    body: Body,
}

impl Output<'_> {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.body.append(self.file, self.spool, bytes)
    }

    /// Appends whatever `fill` does as a region that starts at a multiple of `align`.
    fn region(&mut self, align: usize, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<Region> {
        self.body.align(self.file, self.spool, align)?;
        let start = self.body.end();
        fill(self)?;
        Ok(if start == self.body.end() { 0..0 } else { start..self.body.end() })
    }

    /// Calls `each` with the bytes of ranges of `from`, or of the spool, and then with `tail`.
    fn drain(
        &mut self,
        from: Option<&DiskFile>,
        (ranges, mut tail): (Vec<Region>, Vec<u8>),
        mut each: impl FnMut(&mut Self, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let mut bytes = Vec::new();
        for chunk in chunks(ranges) {
            bytes.resize(chunk.len(), 0);
            from.unwrap_or(&self.spool.file).read(chunk.start, &mut bytes)?;
            each(self, &mut bytes)?;
        }
        each(self, &mut tail)
    }

    fn stream(&mut self, align: usize, stream: Stream, new_ids: Option<&[usize]>) -> Result<Region> {
        let copy = |output: &mut Self, bytes: &mut [u8]| {
            if let Some(new_ids) = new_ids {
                for id in bytes.chunks_exact_mut(8) {
                    let damaged = || Error::input(&output.spool.file.path, "is damaged; delete its folder");
                    id.copy_from_slice(&new_ids.get(word(id, 0)).ok_or_else(damaged)?.to_le_bytes());
                }
            }
            output.append(bytes)
        };
        if stream.len() == 0 {
            return Ok(0..0);
        }
        self.region(align, |output| output.drain(None, stream.into_parts(), copy))
    }

    /// Writes out the last, partial page.
    fn end_page(&mut self) -> Result<()> {
        self.body.align(self.file, self.spool, PAGE)?;
        self.body.flush(self.file, self.spool)
    }

    /// Appends a field's other regions after its data.
    fn entry(&mut self, column: &mut Column, data: Region, samples: usize) -> Result<Entry> {
        let indexed = column.index.is_some() || column.dims.contains(&None);
        let mut entry = Entry {
            name: column.spec.name.clone(),
            dtype: column.spec.dtype,
            role: column.spec.role,
            layout: column.spec.layout,
            dims: column.dims.clone(),
            present: column.present,
            row_len: if indexed { Row::len(column.spec.ndim) } else { 0 },
            stride: None,
            data,
            index: self.stream(8, column.index.take().unwrap_or_default(), None)?,
            value_table: 0..0,
            value_data: 0..0,
        };
        if column.value_data.len() > 0 {
            entry.value_table = self.stream(8, take(&mut column.value_table), None)?;
            entry.value_data = self.stream(8, take(&mut column.value_data), None)?;
        }
        entry.check_sizes(samples).map_err(Error::Invalid)?;
        Ok(entry)
    }

    /// Appends the samples' numbers in the order of their keys, which are read back from the file.
    fn key_order(&mut self, head: &Head, split_names: &[String]) -> Result<Region> {
        let named = |name| head.entries.iter().find(|entry| entry.name == name);
        let Some(keys) = named(KEY).filter(|_| head.samples > 0) else { return Ok(0..0) };
        self.end_page()?;
        let map = sys::map(&self.file.file).map_err(Error::io(&self.file.path))?;
        let value = |entry: &Entry, sample| {
            let row = entry.row::<String>(sample, |range| Ok(&map[range]));
            row.ok().flatten().map(|row| &map[row.bytes])
        };
        let split =
            |sample| named(SPLIT).and_then(|splits| Some(splits.dtype.read_i64(value(splits, sample)?)));
        let mut order: Vec<usize> = (0..head.samples).collect();
        order.sort_by_key(|&sample| value(keys, sample));
        for same in order.chunk_by(|&a, &b| value(keys, a) == value(keys, b)).filter(|same| same.len() > 1) {
            let mut splits: Vec<_> = same.iter().map(|&sample| (split(sample), sample)).collect();
            splits.sort_unstable();
            for pair in splits.windows(2) {
                let [(split, first), (other, second)] = [pair[0], pair[1]];
                require!(
                    split != other,
                    "samples {first} and {second}{} both have the key {:?}",
                    split
                        .and_then(|id| split_names.get(id as usize))
                        .map_or(String::new(), |name| format!(" of split {name:?}")),
                    String::from_utf8_lossy(value(keys, first).unwrap_or_default())
                );
            }
        }
        self.region(8, |output| {
            order.chunks(PAGE).try_for_each(|samples| {
                let mut bytes = Vec::new();
                push_words(&mut bytes, samples.iter().copied());
                output.append(&bytes)
            })
        })
    }
}

impl Writer {
    pub(super) fn assemble(&mut self) -> Result<()> {
        let start = Head::body_start(self.fields().map(|spec| spec.name.as_str()));
        let Self { options, state, store, spool, workspace, .. } = self;
        // The largest field comes first, so that it is written only once if it was the one that streamed.
        let mut order: Vec<usize> = (0..state.columns.len()).collect();
        order.sort_by_key(|&field| Reverse(state.columns[field].len));
        let in_place = state.streamed == order.first().copied() && state.body.start == start;
        let reordered = if in_place { None } else { Some(workspace.file(REORDERED)?) };
        let file = reordered.as_ref().unwrap_or(store);
        let mut streamed = take(&mut state.body);
        let body = if in_place { take(&mut streamed) } else { Body::new(start) };
        file.set_len(if in_place { body.written } else { 0 })?;
        let mut output = Output { file, spool, body };

        let mut entries = Vec::new();
        for field in order {
            let column = &mut state.columns[field];
            let data = match state.streamed == Some(field) {
                true if column.len == 0 => 0..0,
                true if in_place => start..start + column.len,
                true => output.region(PAGE, |output| {
                    output.drain(Some(store), take(&mut streamed).into_parts(), |output, bytes| {
                        output.append(bytes)
                    })
                })?,
                false => output.stream(PAGE, take(&mut column.data), column.sort_names().as_deref())?,
            };
            entries.push((field, output.entry(column, data, state.samples)?));
        }
        entries.sort_unstable_by_key(|(field, _)| *field);
        let entries = entries.into_iter().map(|(_, entry)| entry).collect();
        let mut head = Head { samples: state.samples, entries, ..Head::default() };

        let fields = state.columns.iter().map(|column| (column.spec.name.clone(), column.attributes()));
        let attributes = Attributes {
            fields: fields.filter(|(_, field)| *field != FieldAttributes::default()).collect(),
            options: take(&mut options.options),
            skipped: take(&mut state.skipped),
            user: take(&mut options.attrs),
        };
        let json = serde_json::to_vec(&attributes).map_err(|error| Error::Invalid(error.to_string()))?;
        // Readers refuse JSON that nests too deeply, and a store must never be written that cannot be read.
        serde_json::from_slice::<Attributes>(&json)
            .map_err(|error| Error::Invalid(format!("the attributes cannot be stored: {error}")))?;
        head.key_order =
            output.key_order(&head, attributes.fields.get(SPLIT).map_or(&[], |split| &split.names))?;
        head.attributes = output.region(8, |output| output.append(&json))?;
        // A file has at least a byte for each sample, even if the samples hold nothing.
        while output.body.end() < head.samples {
            output.append(&[0; PAGE])?;
        }
        output.end_page()?;
        head.body = start..output.body.end();

        let (mut digest, mut offset) = (head.digest(&head.table_bytes()), head.body.end);
        let checksums = take(&mut output.body.checksums).into_parts();
        output.drain(None, checksums, |output, bytes| {
            digest.update(&bytes);
            offset += bytes.len();
            output.file.write(offset - bytes.len(), bytes)
        })?;
        head.fingerprint = Fingerprint(digest.finalize().into());
        let mut bytes = head.to_bytes();
        bytes.resize(start, 0);
        file.write(0, &bytes)?;
        workspace.publish(file)
    }
}
