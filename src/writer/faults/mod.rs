//! Tests that break each of the writer's calls to the disk in turn, with and without a power cut afterwards.

mod fake_disk;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;
use std::{fs, io};

use fake_disk::{FakeDisk, Fault};

use super::disk::Disk;
use super::{FieldSpec, Writer, WriterOptions, workspace};
use crate::format::Skipped;
use crate::random::Random;
use crate::{Array, DType, Error, Result, Role, Store};

const SAMPLES: usize = 7;

/// What a build writes. Builds with different seeds differ in every page.
#[derive(Clone, Copy, Debug)]
struct Job {
    seed: u8,
    /// The rows of an image and of a mask. The image streams into the store, which is wrong if it is smaller.
    rows: [usize; 2],
    /// The rows of an image that is written and then skipped.
    skipped_rows: usize,
}

const STREAMED: Job = Job { seed: 1, rows: [20, 14], skipped_rows: 1 };

/// How far a build got.
#[derive(Default)]
struct Progress {
    resumed: usize,
    committed: usize,
}

impl Job {
    fn run(self, disk: &Arc<FakeDisk>, target: &Path, progress: &mut Progress) -> Result<()> {
        let options =
            WriterOptions { overwrite: true, resume: Some(format!("{self:?}")), ..Default::default() };
        let mut writer = Writer::create_on(disk.clone(), target, options)?;
        let image = writer.add_field(FieldSpec::new("image", DType::U8, Role::Image, 3))?;
        let mask = writer.add_field(FieldSpec::new("mask", DType::U8, Role::Mask, 2))?;
        let key = writer.add_field(FieldSpec::text("key"))?;
        let split = writer.add_field(FieldSpec::category("split", Vec::new()))?;
        let filled = |dims: &[usize], value| Array::new(DType::U8, dims, vec![value; dims.iter().product()]);
        progress.resumed = writer.len();
        for sample in writer.len()..SAMPLES {
            let value = self.seed * 16 + sample as u8;
            if sample == 3 {
                writer.append_array(image, &filled(&[self.skipped_rows, 999, 1], 255)?)?;
                writer.skip(Skipped { input: "bad".into(), reason: "it is".into() })?;
            }
            writer.append_array(image, &filled(&[self.rows[0] + sample, 999, 1], value)?)?;
            if sample != 4 {
                writer.append_array(mask, &filled(&[self.rows[1], 999], value)?)?;
            }
            writer.append_text(key, &format!("{}", 200 - value))?;
            writer.append_text(split, ["val", "train"][sample % 2])?;
            writer.end_sample()?;
            if sample % 3 == 2 {
                writer.commit(&[value])?;
                progress.committed = writer.len();
            }
        }
        writer.finish()
    }

    /// The bytes of an unbroken build.
    fn bytes(self) -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        let target = folder.path().join("a.reel");
        self.run(&Arc::default(), &target, &mut Progress::default()).unwrap();
        assert_eq!(Store::open(&target).unwrap().verify(|_| {}).unwrap(), []);
        fs::read(target).unwrap()
    }
}

/// What a power cut spares of the changes that were not synced.
#[derive(Clone, Copy, Debug)]
enum Spared {
    Nothing,
    Names,
    Bytes,
    Some,
}

impl Spared {
    fn cut(self, disk: &FakeDisk, root: &Path, seed: usize) {
        let coin = |always: bool| {
            let mut random = Random::new(seed as u64).derive(u64::from(always));
            move || always || (matches!(self, Self::Some) && random.below(2) == 0)
        };
        disk.cut_power(root, coin(matches!(self, Self::Bytes)), coin(matches!(self, Self::Names)));
    }
}

/// Breaks `job` at each call in each way, then runs `next` to its end. Returns the first broken promise.
///
/// `prepare` sets the scene; whatever it leaves at the target is the old store.
fn sweep(
    new_disk: fn() -> FakeDisk,
    prepare: impl Fn(&Arc<FakeDisk>, &Path),
    job: Job,
    next: Job,
) -> Result<(), String> {
    let cuts = [None, Some(Spared::Nothing), Some(Spared::Names), Some(Spared::Bytes), Some(Spared::Some)];
    let ways = [Fault::Fail, Fault::Tear, Fault::Kill].map(|fault| cuts.map(|cut| (fault, cut))).concat();
    let (new, last) = (Some(job.bytes()), Some(next.bytes()));
    for call in 0.. {
        for &(fault, cut) in &ways {
            let folder = tempfile::tempdir().unwrap();
            let root = folder.path().canonicalize().unwrap();
            let (disk, target) = (Arc::new(new_disk()), root.join("a.reel"));
            let found = || fs::read(&target).ok();
            prepare(&disk, &target);
            let old = found();

            let (mut broken, mut resumed) = (Progress::default(), Progress::default());
            disk.arm(call, fault);
            let result = job.run(&disk, &target, &mut broken);
            let Some(struck) = disk.restart() else {
                println!("{} faults injected into {call} calls", call * ways.len());
                return Ok(());
            };
            let promise = |kept: bool, promise: &str| {
                kept.then_some(())
                    .ok_or_else(|| format!("{promise}: {fault:?} at call {call} ({struck}), {cut:?} spared"))
            };
            // Only the tidying after the work may fail unnoticed.
            promise(matches!(result, Err(Error::Io { .. })) || struck == "remove", "the fault is reported")?;
            let published = found() == new;
            cut.inspect(|cut| cut.cut(&disk, &root, call));
            promise(found() == new || (found() == old && result.is_err()), "the target is old or new")?;

            promise(next.run(&disk, &target, &mut resumed).is_ok(), "the next build succeeds")?;
            promise(found() == last, "the next build gives the bytes of an unbroken one")?;
            let same_job = job.seed == next.seed;
            promise(resumed.resumed >= broken.committed || published || !same_job, "commits are kept")?;
            promise(root.read_dir().unwrap().count() == 1, "nothing is left beside the target")?;
            Spared::Nothing.cut(&disk, &root, call);
            promise(found() == last, "a finished build is durable")?;
        }
    }
    unreachable!("a build makes a finite number of calls")
}

fn with_old_store(disk: &Arc<FakeDisk>, target: &Path) {
    Job { seed: 9, rows: [1, 1], skipped_rows: 1 }.run(disk, target, &mut Progress::default()).unwrap();
}

/// Leaves the work of a build that was killed between two commits.
fn interrupt(job: Job, disk: &Arc<FakeDisk>, target: &Path) {
    let mut progress = Progress::default();
    disk.arm(16, Fault::Kill);
    assert!(job.run(disk, target, &mut progress).is_err() && progress.committed == 3);
    disk.restart();
}

#[test]
fn a_first_build_survives_any_fault() {
    sweep(FakeDisk::default, |_, _| {}, STREAMED, STREAMED).unwrap();
}

#[test]
fn a_rebuild_whose_fields_must_be_reordered_survives_any_fault() {
    let job = Job { rows: [5, 17], ..STREAMED };
    sweep(FakeDisk::default, with_old_store, job, job).unwrap();
}

#[test]
fn a_build_that_cuts_back_written_pages_survives_any_fault() {
    let job = Job { rows: [2, 1], skipped_rows: 4200, ..STREAMED };
    sweep(FakeDisk::default, |_, _| {}, job, job).unwrap();
}

#[test]
fn a_resumed_build_survives_any_further_fault() {
    sweep(FakeDisk::default, |disk, target| interrupt(STREAMED, disk, target), STREAMED, STREAMED).unwrap();
}

#[test]
fn work_that_another_build_began_to_overwrite_is_never_resumed() {
    let other = Job { seed: 2, ..STREAMED };
    sweep(FakeDisk::default, |disk, target| interrupt(STREAMED, disk, target), other, STREAMED).unwrap();
}

#[test]
fn the_sweep_notices_a_missing_sync_of_any_file() {
    let disks: [fn() -> FakeDisk; 3] = [
        || FakeDisk::ignoring_syncs_of("store"),
        || FakeDisk::ignoring_syncs_of("spool"),
        || FakeDisk::ignoring_syncs_of("journal.next"),
    ];
    for disk in disks {
        assert!(sweep(disk, |_, _| {}, STREAMED, STREAMED).is_err());
    }
}

#[test]
fn a_writer_whose_write_failed_cannot_be_finished() {
    let (folder, disk) = (tempfile::tempdir().unwrap(), Arc::new(FakeDisk::default()));
    let mut writer =
        Writer::create_on(disk.clone(), &folder.path().join("a.reel"), Default::default()).unwrap();
    let field = writer.add_field(FieldSpec::new("x", DType::U8, Role::Tensor, 1)).unwrap();
    disk.arm(0, Fault::Tear);
    let large = Array::new(DType::U8, &[5 << 20], vec![1; 5 << 20]).unwrap();
    assert!(matches!(writer.append_array(field, &large), Err(Error::Io { .. })));
    assert!(writer.roll_back().is_err());
    assert!(writer.finish().is_err());
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_failure_of_a_sync_that_ran_beside_the_writing_is_not_lost() {
    /// Fails its first sync, and reports success from then on, as Linux does.
    struct FailsOnce(AtomicBool);

    impl Disk for FailsOnce {
        fn sync(&self, _: &fs::File, path: &Path) -> io::Result<()> {
            let fails = path.ends_with(workspace::STORE) && !self.0.swap(true, Ordering::SeqCst);
            if fails { Err(io::Error::other("lost")) } else { Ok(()) }
        }
    }

    let (folder, disk) = (tempfile::tempdir().unwrap(), Arc::new(FailsOnce(false.into())));
    let mut writer =
        Writer::create_on(disk.clone(), &folder.path().join("a.reel"), Default::default()).unwrap();
    let field = writer.add_field(FieldSpec::new("x", DType::U8, Role::Tensor, 1)).unwrap();
    writer.append_array(field, &Array::new(DType::U8, &[40 << 20], vec![1; 40 << 20]).unwrap()).unwrap();
    writer.end_sample().unwrap();
    // A commit or `finish` would sync too, so this waits for the one that nobody asked for.
    let start = Instant::now();
    while !disk.0.load(Ordering::SeqCst) {
        assert!(start.elapsed().as_secs() < 60, "no sync was started");
        std::thread::yield_now();
    }
    assert!(matches!(writer.finish(), Err(Error::Io { .. })));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
