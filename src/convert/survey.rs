//! Reads the header of every input, so that schema, size and most faults are known before any decoding.

use std::collections::{BTreeMap, HashMap};
use std::fs::Metadata;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use rayon::prelude::*;
use sha2::{Digest, Sha256};

use super::decode::{self, Count, Extras, FileKind, Header, Purpose, Source, file_kind};
use super::discover::Found;
use super::options::Options;
use crate::{DType, Error, Result};

/// How many files are looked at between two reports of progress.
const CHUNK: usize = 4096;
/// How many videos are always opened. They stay open for the build.
const FIRST_VIDEOS: usize = 2;
/// The most other videos that are opened to estimate the size of all.
const SAMPLED_VIDEOS: usize = 100;

/// The headers of one field's files. Most are alike, so each is held once.
///
/// Opening a video costs as much as decoding a short one, so most videos are only taken to be like the
/// few that were opened. What a header with [`Count::About`] says is therefore checked when decoding.
#[derive(Default)]
pub(super) struct Headers {
    distinct: Vec<Header>,
    /// For each file, its place in `distinct`.
    places: Vec<u32>,
    /// Why the other files cannot be read.
    faults: HashMap<usize, String>,
    open: Mutex<HashMap<usize, Source>>,
    /// How many videos were not opened.
    pub guessed: usize,
}

/// What the videos that were opened suggest of the others.
struct Guess {
    header: Header,
    frames_a_byte: f64,
}

impl Guess {
    /// Gives `None` if the videos are of an unusual kind, for then the others may well be of another.
    fn new(field: &Found, opened: &BTreeMap<usize, Result<Header>>) -> Option<Self> {
        let videos: Vec<_> =
            opened.iter().filter_map(|(&file, header)| Some((file, *header.as_ref().ok()?))).collect();
        let header = videos.first()?.1;
        let (mut pixels, mut bytes) = (0.0, 0);
        for (file, Header { shape, dtype, count, .. }) in videos {
            let is_usual =
                matches!((field.purpose, &shape[..]), (Purpose::Image, [_, _, 3]) | (Purpose::Mask, _));
            let (Count::About(frames), DType::U8, true) = (count, dtype, is_usual) else { return None };
            pixels += frames as f64 * (shape[0] * shape[1]) as f64;
            bytes += stamp(&field.path(file)).len;
        }
        Some(Self {
            header,
            frames_a_byte: pixels / (header.shape[0] * header.shape[1]) as f64 / bytes as f64,
        })
    }

    fn header(&self, len: u64) -> Header {
        let count = Count::About((len as f64 * self.frames_a_byte).ceil() as usize);
        Header { count, dropped: Extras::default(), ..self.header }
    }
}

impl Headers {
    /// Reads the headers, adds the files' stamps to `digest`, and calls `advance` with numbers of files done.
    pub fn read(
        field: &Found,
        options: &Options,
        digest: &mut Sha256,
        mut advance: impl FnMut(usize),
    ) -> Self {
        let mut headers = Self::default();
        let decoding = options.decoding(field.purpose);
        let is_video = |file: &usize| file_kind(field.files[*file].relative()) == Some(FileKind::Video);
        let videos: Vec<usize> = (0..field.files.len()).filter(is_video).collect();
        let mut opened = headers.open_videos(field, &videos, options);
        let guess = Guess::new(field, &opened);

        let mut known = HashMap::new();
        for start in (0..field.files.len()).step_by(CHUNK) {
            let chunk = start..field.files.len().min(start + CHUNK);
            let look = |file| {
                let path = field.path(file);
                let is_done = is_video(&file) && (guess.is_some() || opened.contains_key(&file));
                (stamp(&path), (!is_done).then(|| decode::probe(&path, decoding)))
            };
            let seen: Vec<_> = chunk.clone().into_par_iter().map(look).collect();
            for (file, (stamp, header)) in chunk.clone().zip(seen) {
                digest.update(field.files[file].relative().as_os_str().as_encoded_bytes());
                digest.update(stamp.bytes());
                let header = header.or_else(|| opened.remove(&file)).unwrap_or_else(|| {
                    headers.guessed += 1;
                    Ok(guess.as_ref().expect("without a guess every file is opened").header(stamp.len))
                });
                let place = match header {
                    Ok(header) => *known.entry(identity(&header)).or_insert_with(|| {
                        headers.distinct.push(header);
                        headers.distinct.len() as u32 - 1
                    }),
                    Err(error) => {
                        headers.faults.insert(file, without_path(error));
                        u32::MAX
                    }
                };
                headers.places.push(place);
            }
            advance(chunk.len());
        }
        headers
    }

    /// Opens the first videos, and an even spread of the rest that is too thin to slow a build down.
    fn open_videos(
        &self,
        field: &Found,
        videos: &[usize],
        options: &Options,
    ) -> BTreeMap<usize, Result<Header>> {
        let (first, rest) = videos.split_at(videos.len().min(FIRST_VIDEOS));
        let gap = rest.len().div_ceil(SAMPLED_VIDEOS).max(if options.dry_run { 1 } else { 50 });
        let chosen: Vec<usize> =
            first.iter().chain(rest.iter().skip(gap - 1).step_by(gap)).copied().collect();
        let open = |file: usize| {
            let source = Source::open(&field.path(file), options.decoding(field.purpose))?;
            let header = source.header();
            if first.contains(&file) {
                self.kept_open().insert(file, source);
            }
            Ok(header)
        };
        chosen.into_par_iter().map(|file| (file, open(file))).collect()
    }

    /// The videos that are still open, by the number of their file.
    pub fn kept_open(&self) -> MutexGuard<'_, HashMap<usize, Source>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether any file has a frame rate.
    pub fn has_frame_rate(&self) -> bool {
        self.distinct.iter().any(|header| header.frame_rate.is_some())
    }

    /// Why a file cannot be read, if so.
    pub fn fault(&self, file: usize) -> Option<&str> {
        (self.places[file] == u32::MAX).then(|| self.faults[&file].as_str())
    }

    /// The header of a file that has no fault.
    pub fn get(&self, file: usize) -> &Header {
        &self.distinct[self.places[file] as usize]
    }
}

fn identity(header: &Header) -> impl std::hash::Hash + Eq + use<> {
    let count = match header.count {
        Count::Still => None,
        Count::Exactly(frames) => Some((frames, true)),
        Count::About(frames) => Some((frames, false)),
    };
    (header.shape, header.dtype, count, header.frame_rate.map(f64::to_bits), header.dropped)
}

fn without_path(error: Error) -> String {
    match error {
        Error::Input { problem, .. } => problem,
        Error::Io { source, .. } => source.to_string(),
        other => other.to_string(),
    }
}

/// What changes when a file is rewritten or replaced.
#[derive(Clone, Copy, Default)]
pub(super) struct Stamp {
    len: u64,
    /// When it was modified and created, in nanoseconds.
    times: [u64; 2],
}

impl Stamp {
    pub fn bytes(self) -> [u8; 24] {
        bytemuck::cast([self.len, self.times[0], self.times[1]])
    }
}

pub(super) fn stamp(path: &Path) -> Stamp {
    let nanoseconds = |time: std::io::Result<SystemTime>| {
        time.ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok()).map_or(0, |age| age.as_nanos() as u64)
    };
    let of =
        |file: Metadata| Stamp { len: file.len(), times: [file.modified(), file.created()].map(nanoseconds) };
    path.metadata().map(of).unwrap_or_default()
}
