//! Carries a plan out: feeds the workers' pieces to the writer, and commits so that a build can be resumed.

use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::{Map, Value};

use super::options::OnError;
use super::pipeline;
use super::plan::{Plan, with_advice};
use super::progress::{Progress, Stage};
use super::wording::{Examples, byte_size, counted};
use super::work::{Event, Worker};
use crate::error::require;
use crate::format::Skipped;
use crate::{Error, Result, Writer, WriterOptions};

/// The least time between two commits, unless much has been written.
const COMMIT_EVERY: Duration = Duration::from_secs(1);
/// A commit also comes once this many bytes are written, and whenever their number has doubled.
const FIRST_COMMIT: u64 = 16 << 20;

/// What a finished build did. It prints as a summary.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Built {
    /// The store.
    pub path: PathBuf,
    /// Its length.
    pub bytes: u64,
    /// How many samples it has.
    pub samples: usize,
    /// How many of them an interrupted build had already written.
    pub resumed: usize,
    /// The samples that were left out.
    pub skipped: Vec<Skipped>,
    /// Conversions that only decoding brought to light, beyond the plan's [notes](Plan::notes).
    pub notes: Vec<String>,
}

impl Plan {
    /// Builds the store, or goes on with an interrupted build of the same inputs and options.
    ///
    /// The target is the old file or the complete new one, whatever happens.
    pub fn run(self, report: impl Fn(Progress)) -> Result<Built> {
        let options = &self.inputs.options;
        require!(!options.dry_run, "a dry run's plan cannot be run");
        let path = options.output.clone();
        self.require_disk()?;
        let start = WriterOptions {
            overwrite: options.force,
            resume: Some(self.token()),
            options: self.recorded_options(),
            attrs: Map::new(),
        };
        let mut writer = Writer::create(&path, start)?;
        let resumed = writer.len();
        self.close_unneeded_videos(resumed + writer.skipped().len());

        let worker = Worker::new(&self);
        if let Err(error) = self.write(&worker, &mut writer, report) {
            // After a full disk or a lost connection the same command can go on. A bad input has to change.
            if !matches!(error, Error::Io { .. }) {
                writer.abandon();
            }
            return Err(error);
        }
        let (samples, skipped) = (writer.len(), writer.skipped().to_vec());
        let notes = worker.into_notes();
        // The writer sorts the keys at the end, and needs memory for that.
        drop(self);
        writer.finish()?;
        let bytes = path.metadata().map_err(Error::io(&path))?.len();
        Ok(Built { path, bytes, samples, resumed, skipped, notes })
    }

    fn write(&self, worker: &Worker, writer: &mut Writer, report: impl Fn(Progress)) -> Result<()> {
        for spec in &worker.specs {
            writer.add_field(spec.clone())?;
        }
        let start = writer.len() + writer.skipped().len();
        let done = writer.note().try_into().map_or(0, u64::from_le_bytes);
        let mut sink = Sink {
            plan: self,
            writer,
            fault: None,
            written: done,
            reported: done,
            next_commit: (Instant::now() + COMMIT_EVERY / 2, FIRST_COMMIT.max(2 * done)),
        };
        let total = self.size.total();
        report(Progress { stage: Stage::Decoding, done: done.min(total), total });
        let threads = self.pool.current_num_threads();
        pipeline::run(
            threads,
            self.jobs(start)?,
            |job, outlet| worker.work(job, outlet),
            |event| {
                sink.take(event)?;
                if sink.written - sink.reported > total / 1000 {
                    sink.reported = sink.written;
                    report(Progress { stage: Stage::Decoding, done: sink.written.min(total), total });
                }
                Ok::<_, Error>(())
            },
        )?;
        report(Progress { stage: Stage::Decoding, done: total, total });
        match writer.skipped().first() {
            Some(first) if writer.is_empty() && self.inputs.options.part.is_none() => {
                Err(Error::Invalid(format!("no sample can be used. The first: {}", first.reason)))
            }
            _ => Ok(()),
        }
    }

    /// Ends the decoders that planning left running, unless their samples are the next to be built.
    fn close_unneeded_videos(&self, start: usize) {
        for (field, headers) in self.inputs.headers.iter().enumerate() {
            let next = self.order[start..]
                .iter()
                .take(2)
                .map(|&sample| self.inputs.samples.files(sample as usize, field));
            headers.kept_open().retain(|file, _| next.clone().any(|files| files.contains(file)));
        }
    }

    fn recorded_options(&self) -> Map<String, Value> {
        let patterns = self.inputs.samples.fields.iter().map(|field| {
            (
                field.name.clone(),
                field.patterns.iter().map(|pattern| pattern.relative().to_string()).collect(),
            )
        });
        let mut recorded = self.inputs.options.recorded();
        recorded.insert("patterns".into(), Value::Object(patterns.collect()));
        recorded
    }
}

/// The one thread that writes.
struct Sink<'a> {
    plan: &'a Plan,
    writer: &'a mut Writer,
    /// Why the open sample is being skipped.
    fault: Option<String>,
    written: u64,
    reported: u64,
    /// The time, and the number of bytes, at which to commit.
    next_commit: (Instant, u64),
}

impl Sink<'_> {
    fn take(&mut self, event: Event) -> Result<()> {
        match event {
            Event::End => self.end_sample(),
            _ if self.fault.is_some() => Ok(()),
            Event::Piece(field, piece) => {
                self.written += piece.stored_len() as u64;
                self.writer.append(field, &piece)
            }
            Event::Failed(error) if self.plan.inputs.options.on_error == OnError::Skip => {
                self.fault = Some(self.plan.portable(&error));
                Ok(())
            }
            Event::Failed(error) => Err(with_advice(error, &Examples::default())),
        }
    }

    fn end_sample(&mut self) -> Result<()> {
        let sample = self.plan.order[self.writer.len() + self.writer.skipped().len()] as usize;
        match self.plan.faults.get(&sample).cloned().or(self.fault.take()) {
            Some(reason) => self.writer.skip(Skipped { input: self.plan.label(sample), reason })?,
            None => self.writer.end_sample()?,
        }
        let now = Instant::now();
        if now >= self.next_commit.0 || self.written >= self.next_commit.1 {
            self.writer.commit(&self.written.to_le_bytes())?;
            // On a slow disk, commits come seldom enough to take a fiftieth of the time.
            self.next_commit =
                (Instant::now() + COMMIT_EVERY.max(now.elapsed() * 50), FIRST_COMMIT.max(2 * self.written));
        }
        Ok(())
    }
}

impl fmt::Display for Built {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 10;
        self.notes.iter().try_for_each(|note| writeln!(f, "note     {note}"))?;
        if self.resumed > 0 {
            writeln!(f, "resumed an interrupted build after {}", counted(self.resumed, "sample"))?;
        }
        for Skipped { input, reason } in self.skipped.iter().take(SHOWN) {
            writeln!(f, "skipped {input}: {reason}")?;
        }
        if self.skipped.len() > SHOWN {
            writeln!(f, "skipped {} more; the store's attributes list them all", self.skipped.len() - SHOWN)?;
        }
        write!(f, "wrote {}: {}", self.path.display(), counted(self.samples, "sample"))?;
        if !self.skipped.is_empty() {
            write!(f, " ({} skipped)", self.skipped.len())?;
        }
        write!(f, ", {}", byte_size(self.bytes))
    }
}
