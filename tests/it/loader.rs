//! The loader as a Rust program uses it.

use std::task::Poll;
use std::time::Duration;

use reelstore::{
    Array, Axes, Batch, BatchOptions, Clip, Crop, DType, FieldSpec, Loader, LoaderOptions, Result, Role,
    Store, Writer, WriterOptions,
};

const SAMPLES: usize = 23;
const SHAPE: [usize; 4] = [5, 9, 11, 3];

fn element(sample: usize, [frame, y, x, channel]: [usize; 4]) -> u8 {
    (sample * 101 + frame * 59 + y * 31 + x * 7 + channel * 83) as u8
}

/// Every index of an array of these dimensions, in C order.
fn indices([a, b, c, d]: [usize; 4]) -> impl Iterator<Item = [usize; 4]> {
    (0..a * b * c * d).map(move |i| [i / (b * c * d), i / (c * d) % b, i / d % c, i % d])
}

fn videos() -> Result<(tempfile::TempDir, Store)> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("videos.reel");
    let mut writer = Writer::create(&path, WriterOptions::default())?;
    let frames = writer.add_field(FieldSpec::new("frames", DType::U8, Role::Image, 4))?;
    for sample in 0..SAMPLES {
        let pixels: Vec<u8> = indices(SHAPE).map(|at| element(sample, at)).collect();
        writer.append_array(frames, &Array::from_slice(&SHAPE, &pixels)?)?;
        writer.end_sample()?;
    }
    writer.finish()?;
    Ok((folder, Store::open(&path)?))
}

fn options() -> LoaderOptions {
    LoaderOptions {
        batch_size: 4,
        shuffle: true,
        clip: Some(Clip::new(2)),
        crop: Some(Crop::Random((6, 7))),
        hflip: 0.5,
        batch: BatchOptions { dtype: DType::F32.into(), axes: Some(Axes::Cthw), ..Default::default() },
        ..Default::default()
    }
}

fn numbers(batch: &Batch, name: &str) -> Result<Vec<usize>> {
    Ok(batch.array(name)?.as_slice::<i64>()?.iter().map(|&number| number as usize).collect())
}

fn pixels(batches: impl Iterator<Item = Result<Batch>>) -> Result<Vec<Vec<f32>>> {
    batches.map(|batch| Ok(batch?.array("frames")?.as_slice()?.to_vec())).collect()
}

#[test]
fn an_epoch_holds_each_sample_once_cut_as_reported() -> Result<()> {
    let (_folder, store) = videos()?;
    let mut seen = Vec::new();
    for batch in &Loader::new(&store, options())? {
        let batch = batch?;
        let (frames, boxes) = (numbers(&batch, "_frames")?, numbers(&batch, "_box")?);
        let (clips, flips) = (batch.array("frames")?, &batch.array("_flip")?.buffer);
        assert_eq!(clips.shape, [batch.len(), 3, 2, 6, 7]);
        let mut actual = clips.as_slice::<f32>()?.iter();
        for (item, sample) in numbers(&batch, "_index")?.into_iter().enumerate() {
            for [channel, time, y, x] in indices([3, 2, 6, 7]) {
                let x = if flips[2 * item] == 1 { 6 - x } else { x };
                let at = [frames[2 * item + time], boxes[4 * item] + y, boxes[4 * item + 1] + x, channel];
                assert!((actual.next().unwrap() - f32::from(element(sample, at)) / 255.0).abs() < 1e-6);
            }
            seen.push(sample);
        }
    }
    assert!(!seen.is_sorted());
    seen.sort_unstable();
    assert!(seen.into_iter().eq(0..SAMPLES));
    Ok(())
}

#[test]
fn a_state_resumes_with_other_threads_and_no_cache() -> Result<()> {
    let (_folder, store) = videos()?;
    let loader = Loader::new(&store, LoaderOptions { threads: Some(1), ..options() })?;
    loader.set_epoch(3);
    let mut epoch = loader.iter();
    pixels(epoch.by_ref().take(2))?;

    let resumed = Loader::new(&store, LoaderOptions { threads: Some(4), cache_bytes: Some(0), ..options() })?;
    resumed.load_state(&loader.state())?;
    assert_eq!(pixels(resumed.iter())?, pixels(epoch)?);
    assert_eq!(pixels(resumed.iter())?, pixels(loader.iter())?);
    assert!(
        Loader::new(&store, LoaderOptions { seed: 1, ..options() })?.load_state(&loader.state()).is_err()
    );
    Ok(())
}

#[test]
fn a_batch_that_is_fetched_ahead_counts_once_it_is_confirmed() -> Result<()> {
    let (_folder, store) = videos()?;
    let loader = Loader::new(&store, options())?;
    let mut epoch = loader.iter();
    let mut receipts = Vec::new();
    while receipts.len() < 3 {
        if let Poll::Ready(fetched) = epoch.fetch_within(Duration::from_secs(1)) {
            receipts.push(fetched?.1);
        }
    }
    for (done, receipt) in receipts.into_iter().enumerate() {
        assert_eq!((loader.state().position, loader.stats().batches), (4 * done, done as u64));
        receipt.confirm();
    }
    assert_eq!(loader.state().position, 12);
    Ok(())
}
