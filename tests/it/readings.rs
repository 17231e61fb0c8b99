//! Reads a store in every way there is, so that a damaged copy can be compared with the sound one.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};

use reelstore::array::{Frames, Rect, Window};
use reelstore::batch::{Column, PerField};
use reelstore::{Batch, BatchOptions, Clip, ClipMode, Crop, DType, Field, Foreground, Loader, LoaderOptions};
use reelstore::{Resize, Result, Role, Store, Weights};

/// Samples looked at, and the most elements to which one may be padded. Padding can make a small store's batch large.
const SAMPLES: usize = 8;
const PADDED: usize = 1 << 18;

/// What each reading gave: a hash of its result, or `None` for an error.
#[derive(Default)]
pub struct Readings(pub BTreeMap<(String, &'static str, usize), Option<u64>>);

impl Readings {
    fn add<T: Hash>(&mut self, subject: &str, way: &'static str, number: usize, result: Result<T>) {
        let hash = match result {
            Ok(value) => {
                let mut hasher = DefaultHasher::new();
                value.hash(&mut hasher);
                Some(hasher.finish())
            }
            Err(error) => {
                // The loader's threads turn a panic or a refused allocation into an error.
                let message = error.to_string();
                assert!(!message.contains("a bug in") && !message.contains("cannot allocate"), "{message}");
                None
            }
        };
        self.0.insert((subject.into(), way, number), hash);
    }

    /// Reads by index, key and split; with `batches`, through loaders too.
    pub fn of(store: &Store, batches: bool) -> Self {
        let mut all = Self::default();
        all.add("", "attributes", 0, printed(store.attributes()));
        for index in 0..store.len().min(SAMPLES) {
            all.add("", "key", index, store.key(index));
            all.add("", "index_of", index, store.key(index).and_then(|key| store.index_of(&key)));
        }
        for split in ["train", "val"] {
            all.add(
                split,
                "split",
                0,
                store.split(split).and_then(|split| printed(split.keys().collect::<Result<Vec<_>>>())),
            );
        }
        let some = store.select((0..store.len().min(SAMPLES)).rev()).unwrap();
        for (field, of_some) in store.fields().zip(some.fields()) {
            all.add_field(&field);
            all.add(field.name(), "mean of a subset", 0, printed(of_some.mean_and_std()));
            if batches && pads_modestly(&of_some) {
                all.add_batches(&of_some);
            }
        }
        all
    }

    fn add_field(&mut self, field: &Field) {
        let name = field.name();
        self.add(name, "count", 0, field.count());
        self.add(name, "values", 0, field.values());
        self.add(name, "mean", 0, printed(field.mean_and_std()));
        self.add(name, "memmap", 0, field.memmap().map(|(bytes, dims)| (bytes.len(), dims)));
        for index in 0..field.store().len().min(SAMPLES) {
            let array = field.read(index).map(|array| array.map(|array| (array.shape(), array.into_bytes())));
            self.add(name, "read", index, array);
            self.add(name, "view", index, field.view_bytes(index));
            if field.shape().len() < 2 {
                self.add(name, "get", index, printed(field.get(index)));
                self.add(name, "category", index, field.category(index));
            }
            if let Ok(Some(Window { frames, rect })) = field.window(index) {
                let (y, x) = (rect.height / 2, rect.width / 2);
                let rect = Rect { y, x, height: rect.height - y, width: rect.width - x };
                let corner = Window { frames: Frames::stepped(frames.len().max(1) - 1, 1, 1), rect };
                self.add(
                    name,
                    "window",
                    index,
                    field.read_window(index, &corner).map(|part| part.into_bytes()),
                );
            }
            self.add(name, "points", index, field.sample_points(index, 4, 0, None));
        }
    }

    fn add_batches(&mut self, field: &Field) {
        let (store, name) = (field.store(), field.name());
        let having = (0..store.len()).filter(|&index| !matches!(field.shape_of(index), Ok(None)));
        let store = &if field.shape().is_empty() { store.clone() } else { store.select(having).unwrap() };
        let batch = BatchOptions { fields: Some(vec![name.into()]), ..BatchOptions::default() };
        self.add(name, "batch", 0, store.batch(&Vec::from_iter(0..store.len()), &batch).map(contents));

        let plain = LoaderOptions { batch_size: 3, threads: Some(1), batch, ..LoaderOptions::default() };
        let clip = |mode| field.is_sequence().then_some(Clip { mode: Some(mode), ..Clip::new(2) });
        let cropped = |crop| LoaderOptions {
            crop: Some(crop),
            clip: clip(ClipMode::Random),
            hflip: 0.5,
            ..plain.clone()
        };
        let mut loaders = vec![LoaderOptions { shuffle: true, bucket: true, ..plain.clone() }];
        if field.role().is_picture() {
            let mut resized = cropped(Crop::random_resized((5, 7)));
            resized.batch.dtype = PerField::Named(vec![(name.into(), DType::F16)]);
            loaders.extend([
                resized,
                // Without room in the cache, the bytes are read with system calls.
                LoaderOptions { cache_bytes: Some(0), ..cropped(Crop::Random((3, 9))) },
                LoaderOptions {
                    clip: clip(ClipMode::All),
                    ..cropped(Crop::Grid { size: (40, 40), hop: None })
                },
                LoaderOptions {
                    resize: Some(Resize::Exact((4, 4))),
                    clip: clip(ClipMode::Spread),
                    ..plain.clone()
                },
            ]);
        }
        if field.role() == Role::Mask {
            let foreground = Foreground { mask: name.into(), balance: true, ..Foreground::new((2, 2)) };
            loaders.push(cropped(Crop::Foreground(foreground)));
        } else if field.role() == Role::Category {
            loaders.push(LoaderOptions { weights: Some(Weights::Balance(name.into())), ..plain });
        }
        for (number, options) in loaders.into_iter().enumerate() {
            let epoch =
                |loader: Loader| loader.iter().take(SAMPLES).map(|batch| batch.map(contents)).collect();
            self.add::<Vec<_>>(name, "loader", number, Loader::new(store, options).and_then(epoch));
        }
    }

    /// The readings that succeeded with another result than those of `sound`.
    pub fn wrong<'a>(&'a self, sound: &Self) -> Vec<&'a (String, &'static str, usize)> {
        let differs = |key, hash: &Option<u64>| hash.is_some() && sound.0.get(key) != Some(hash);
        self.0.iter().filter(|(key, hash)| differs(*key, hash)).map(|(key, _)| key).collect()
    }
}

fn printed(result: Result<impl Debug>) -> Result<String> {
    result.map(|value| format!("{value:?}"))
}

fn pads_modestly(field: &Field) -> bool {
    let shapes: Vec<_> = (0..field.store().len()).filter_map(|index| field.shape_of(index).ok()?).collect();
    let longest = |axis: usize| shapes.iter().map(|shape| shape[axis]).max().unwrap_or(0).max(1);
    (0..field.shape().len()).map(longest).fold(1, usize::saturating_mul) <= PADDED
}

fn contents(batch: Batch) -> Vec<(Vec<usize>, Vec<u8>)> {
    let content = |column: &Column| match column {
        Column::Array(array) => (array.shape.clone(), array.buffer.to_vec()),
        Column::Text(texts) => {
            (texts.iter().map(str::len).collect(), texts.iter().flat_map(str::bytes).collect())
        }
    };
    batch.columns().map(|(_, column)| content(column)).collect()
}
