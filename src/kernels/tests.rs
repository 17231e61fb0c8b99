//! The pipeline at every instruction set, beside a naive twin in f64.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::lanes::levels;
use super::scale::Scaling;
use super::{Canvas, Normalize, Recipe, Scratch};
use crate::array::{DType, Element, Geometry, Plane, Rect, with_element};
use crate::pool::Pool;
use crate::random::Random;

/// The weight that source position `source` has in resized position `position`, before normalising.
fn triangle(source: usize, position: usize, from: usize, to: usize) -> f64 {
    let scale = from as f64 / to as f64;
    (1.0 - ((source as f64 + 0.5 - (position as f64 + 0.5) * scale) / scale.max(1.0)).abs()).max(0.0)
}

fn naive(plane: &Plane<'_>, geometry: &Geometry, (y, x, channel): (usize, usize, usize)) -> Option<f64> {
    let Geometry { source, resized, keep, hflip, vflip, .. } = *geometry;
    if y >= keep.height || x >= keep.width {
        return None;
    }
    let y = keep.y + if vflip { keep.height - 1 - y } else { y };
    let x = keep.x + if hflip { keep.width - 1 - x } else { x };
    let weights = |position, from, to| {
        (0..from).map(move |i| (i, triangle(i, position, from, to))).filter(|tap| tap.1 > 0.0)
    };
    let (mut sum, mut total) = (0.0, 0.0);
    for (row, down) in weights(y, source.height, resized.0) {
        for (column, across) in weights(x, source.width, resized.1) {
            let at = ((source.x + column) * plane.channels + channel) * plane.dtype.size();
            sum += down * across * plane.dtype.read_f64(&plane.row(source.y + row)[at..]);
            total += down * across;
        }
    }
    Some(sum / total)
}

fn geometries() -> impl Strategy<Value = Geometry> {
    // Rows of 64 and 128 pixels are whole cache lines, which are streamed.
    let widths = prop_oneof![1..70usize, 200..400usize, Just(64), Just(128)];
    let source = (0..3usize, 0..3usize, 1..12usize, widths);
    (source, proptest::option::of((1..12usize, 1..60usize)), any::<[bool; 3]>(), any::<[u8; 4]>()).prop_map(
        |((y, x, height, width), size, [hflip, vflip, crop], cuts)| {
            let size = size.unwrap_or((height, width));
            let geometry = Geometry { hflip, vflip, ..Geometry::resize(Rect { y, x, height, width }, size) };
            let [y, x, height, width] = cuts.map(usize::from);
            let rect = Rect { y: y % size.0, x: x % size.1, height: 1 + height % 10, width: 1 + width % 50 };
            if crop { geometry.crop(rect) } else { geometry }
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 600, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn images_equal_the_naive_pipeline_at_every_instruction_set(
        geometry in geometries(),
        from in proptest::sample::select(&[DType::U8, DType::U8, DType::U8, DType::U16, DType::I16, DType::F16, DType::BF16, DType::F32, DType::F64][..]),
        to in proptest::sample::select(&[DType::U8, DType::U16, DType::F16, DType::BF16, DType::F32, DType::F64][..]),
        channels in prop_oneof![4 => 1..5usize, 1 => 5..19usize],
        [planar, normalized] in any::<[bool; 2]>(),
    ) {
        let (height, width, mut random) = (geometry.source.bottom(), geometry.source.right(), Random::new(1));
        let mut bytes = Vec::new();
        for _ in 0..height * width * channels {
            with_element!(from, T => bytes.extend(bytemuck::bytes_of(&T::from_f64(random.between(0.0, from.white())))));
        }
        let plane = Plane::packed(&bytes, from, height, width, channels);
        let mean: Vec<f64> = (0..channels).map(|channel| 0.45 * channel as f64 / channels as f64).collect();
        let normalize = (normalized && to.is_float()).then(|| Normalize { mean: mean.clone(), std: vec![0.5] });
        let gain = if normalize.is_some() { 2.0 } else { 1.0 };
        let rounding = match to {
            DType::U8 | DType::U16 => 0.51 / to.white(),
            DType::F16 => 5e-4,
            DType::BF16 => 4e-3,
            _ => 1e-6,
        };
        let resampling = if !geometry.resizes() { 0.0 } else if from == DType::U8 { 1.1 / 255.0 } else { 1e-5 };

        let (rows, columns) = geometry.canvas;
        for (name, level) in levels() {
            let mut out = Pool::new().take(rows * columns * channels * to.size()).unwrap();
            out.fill(0x55);
            let row_stride = columns * to.size() * if planar { 1 } else { channels };
            let canvas = Canvas { bytes: &mut out, row_stride, plane_stride: planar.then_some(rows * row_stride), is_large: true };
            let recipe = Recipe::image(from, to, normalize.as_ref()).unwrap().with_level(level);
            recipe.paint(&plane.crop(geometry.needs()), &geometry, canvas, &mut Scratch::default()).unwrap();
            for (at, element) in out.chunks(to.size()).enumerate() {
                let place = match planar {
                    true => (at / columns % rows, at % columns, at / (rows * columns)),
                    false => (at / channels / columns, at / channels % columns, at % channels),
                };
                let shift = if normalize.is_some() { mean[place.2] } else { 0.0 };
                let expected = naive(&plane, &geometry, place).map_or(0.0, |value| (value / from.white() - shift) * gain);
                let found = to.read_f64(element) / to.white();
                prop_assert!((found - expected).abs() <= rounding + gain * resampling, "{name} {place:?}: {found} for {expected}");
            }
        }
    }
}

#[test]
fn casts_through_f32_equal_those_of_single_elements_at_every_instruction_set() {
    use DType::{BF16, F16, F32, I8, I16, U8, U16};
    let special = [
        0.5,
        1.5,
        -0.0,
        -2.5,
        127.5,
        254.5,
        300.0,
        -200.0,
        65519.0,
        7e4,
        -4e4,
        1e-7,
        f64::INFINITY,
        f64::NAN,
    ];
    let values: Vec<f64> = special.iter().copied().cycle().take(70).collect();
    let encode = |dtype: DType, values: &[f64]| -> Vec<u8> {
        with_element!(dtype, T => values.iter().flat_map(|&value| bytemuck::bytes_of(&T::from_f64(value)).to_vec()).collect())
    };
    let decode = |dtype: DType, bytes: &[u8]| -> Vec<f64> {
        bytes.chunks(dtype.size()).map(|element| dtype.read_f64(element)).collect()
    };
    let types = [U8, I8, U16, I16, F16, BF16, F32];
    for (from, to) in types.into_iter().flat_map(|from| types.map(|to| (from, to))) {
        for ((name, level), len) in
            levels().into_iter().flat_map(|level| [0, 5, 32, 70].map(|len| (level, len)))
        {
            let bytes = encode(from, &values[..len]);
            let mut out = vec![0x55; len * to.size()];
            Scaling::plain(from, to).run(level, &bytes, &mut out);
            let expected = decode(to, &encode(to, &decode(from, &bytes)));
            // As text, NaN equals NaN and -0 differs from 0.
            assert_eq!(format!("{:?}", decode(to, &out)), format!("{expected:?}"), "{name}: {from} to {to}");
        }
    }
}
