//! An RGB picture to draw on: pasting, text, and the colours of mask values.

use font8x8::{BASIC_FONTS, GREEK_FONTS, HIRAGANA_FONTS, LATIN_FONTS, UnicodeFonts};

use crate::array::Size;

pub(super) type Colour = [u8; 3];

pub(super) const PAPER: Colour = [24, 24, 28];
pub(super) const INK: Colour = [235, 235, 235];
pub(super) const FAINT_INK: Colour = [160, 160, 168];
/// The width of a letter, and the height of a line.
pub(super) const LETTER: usize = 8;
pub(super) const LINE: usize = 11;

pub(super) struct Picture {
    pub height: usize,
    pub width: usize,
    pub pixels: Vec<Colour>,
}

impl Picture {
    pub fn filled((height, width): Size, colour: Colour) -> Self {
        Self { height, width, pixels: vec![colour; height * width] }
    }

    /// Copies in a picture, as far as it fits.
    pub fn paste(&mut self, other: &Self, y: usize, x: usize) {
        let width = other.width.min(self.width.saturating_sub(x));
        for (row, from) in (y..self.height).zip(other.pixels.chunks(other.width.max(1))).filter(|_| width > 0)
        {
            self.pixels[row * self.width + x..][..width].copy_from_slice(&from[..width]);
        }
    }

    /// Pictures side by side, `gap` pixels apart.
    pub fn beside(pictures: &[Self], gap: usize) -> Self {
        Self::flowed(pictures, gap, usize::MAX)
    }

    /// Pictures below each other.
    pub fn stacked(pictures: &[Self], gap: usize) -> Self {
        Self::flowed(pictures, gap, 0)
    }

    /// Pictures in rows no wider than `limit`, unless one alone is.
    pub fn flowed(pictures: &[Self], gap: usize, limit: usize) -> Self {
        let (mut y, mut x, mut size) = (0, 0, (0, 0));
        let mut places = Vec::new();
        for picture in pictures {
            if x > 0 && x + picture.width > limit {
                (y, x) = (size.0 + gap, 0);
            }
            places.push((y, x));
            size = (size.0.max(y + picture.height), size.1.max(x + picture.width));
            x += picture.width + gap;
        }
        let mut whole = Self::filled(size, PAPER);
        pictures.iter().zip(places).for_each(|(picture, (y, x))| whole.paste(picture, y, x));
        whole
    }

    /// This picture on paper of another size, with a margin above and to its left.
    pub fn framed(&self, size: Size, margin: usize) -> Self {
        let mut paper = Self::filled(size, PAPER);
        paper.paste(self, margin, margin);
        paper
    }

    /// A line of text. What does not fit `width` is left out of its middle.
    pub fn text(text: &str, colour: Colour, width: usize) -> Self {
        let (mut letters, room) = (text.chars().collect::<Vec<_>>(), (width / LETTER).max(1));
        if letters.len() > room {
            letters.splice(room / 2..letters.len() - (room - 1) / 2, ['~']);
        }
        let mut line = Self::filled((LINE, letters.len() * LETTER), PAPER);
        for (number, letter) in letters.into_iter().enumerate() {
            let known = |c| {
                BASIC_FONTS.get(c).or(LATIN_FONTS.get(c)).or(GREEK_FONTS.get(c)).or(HIRAGANA_FONTS.get(c))
            };
            for (y, bits) in known(letter).or(known('?')).into_iter().flatten().enumerate() {
                for x in (0..LETTER).filter(|x| bits >> x & 1 == 1) {
                    line.pixels[(y + 2) * line.width + number * LETTER + x] = colour;
                }
            }
        }
        line
    }
}

/// The colour of a mask value. Neighbouring values are far apart in hue.
pub(super) fn colour_of(value: i64) -> Colour {
    const GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
    let hue = (value.wrapping_sub(1).rem_euclid(1 << 20) as f64 * GOLDEN_RATIO).fract() * 6.0;
    let lowest = [20.0, 20.0, 20.0, 110.0][(value.rem_euclid(20) / 5) as usize];
    [0.0, 4.0, 2.0].map(|turn: f64| {
        let strength = (((hue + turn) % 6.0 - 3.0).abs() - 1.0).clamp(0.0, 1.0);
        (lowest + strength * (255.0 - lowest)) as u8
    })
}

/// The even mix of two colours.
pub(super) fn mixed(one: Colour, other: Colour) -> Colour {
    [0, 1, 2].map(|channel| one[channel].midpoint(other[channel]))
}
