//! Crops that end at the last byte of a map or an allocation. Under valgrind, a read past that byte is an error.

use memmap2::MmapMut;
use reelstore::DType;
use reelstore::array::{Geometry, Plane, Rect};
use reelstore::kernels::{Recipe, Scratch};

const HEIGHT: usize = 3;

#[test]
fn the_bottom_right_corner_depends_on_no_byte_after_the_picture() {
    let pairs =
        [(DType::U8, DType::F16), (DType::U8, DType::U8), (DType::F16, DType::F32), (DType::U16, DType::F16)];
    let mut scratch = Scratch::default();
    for ((from, to), channels) in
        pairs.into_iter().flat_map(|pair| [1, 3, 4].map(|channels| (pair, channels)))
    {
        let recipe = Recipe::image(from, to, None).unwrap();
        // Widths on both sides of each vector length.
        for width in [1, 2, 5, 8, 11, 16, 17, 22, 31, 32, 33, 64, 67] {
            let len = HEIGHT * width * channels * from.size();
            let exact: Box<[u8]> = (0..len).map(|at| (at * 7 % 59) as u8).collect();
            let followed = [&exact[..], &[255; 256]].concat();
            let mut map = MmapMut::map_anon(4096).unwrap();
            map[4096 - len..].copy_from_slice(&exact);

            let corner = Rect { y: 1, x: width / 3, height: HEIGHT - 1, width: width - width / 3 };
            for (size, hflip) in [(2, corner.width), (1, 3), (5, 70)]
                .into_iter()
                .flat_map(|size| [(size, false), (size, true)])
            {
                let geometry = Geometry { hflip, ..Geometry::resize(corner, size) };
                let [a, b, c] = [&exact[..], &followed[..len], &map[4096 - len..]].map(|bytes| {
                    recipe
                        .apply(&Plane::packed(bytes, from, HEIGHT, width, channels), &geometry, &mut scratch)
                        .unwrap()
                });
                assert!(a == b && b == c, "{from} to {to}, {channels} channels, {geometry:?}");
            }
        }
    }
}
