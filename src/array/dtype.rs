//! Element types, and the Rust types that stand for them.

use std::fmt;
use std::str::FromStr;

use bytemuck::Pod;
use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use crate::Error;

/// The type of a field's elements. All are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DType {
    /// One byte, 0 or 1.
    Bool,
    /// Unsigned, 8 bits.
    U8,
    /// Signed, 8 bits.
    I8,
    /// Unsigned, 16 bits.
    U16,
    /// Signed, 16 bits.
    I16,
    /// Unsigned, 32 bits.
    U32,
    /// Signed, 32 bits.
    I32,
    /// Signed, 64 bits.
    I64,
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`.
    BF16,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
}

impl DType {
    /// Every element type.
    pub const ALL: [Self; 12] = {
        use DType::*;
        [Bool, U8, I8, U16, I16, U32, I32, I64, F16, BF16, F32, F64]
    };

    /// Bytes an element.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 2,
            Self::U32 | Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    /// The name in a store's field table, such as `u8`.
    pub const fn name(self) -> &'static str {
        ["bool", "u8", "i8", "u16", "i16", "u32", "i32", "i64", "f16", "bf16", "f32", "f64"][self as usize]
    }

    /// The name in numpy and torch, such as `uint8`.
    pub const fn long_name(self) -> &'static str {
        [
            "bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "int64", "float16", "bfloat16",
            "float32", "float64",
        ][self as usize]
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// The value of an image element at full brightness: an integer type's maximum, and 1 for floats.
    pub const fn white(self) -> f64 {
        match self {
            Self::U8 => u8::MAX as f64,
            Self::I8 => i8::MAX as f64,
            Self::U16 => u16::MAX as f64,
            Self::I16 => i16::MAX as f64,
            Self::U32 => u32::MAX as f64,
            Self::I32 => i32::MAX as f64,
            Self::I64 => i64::MAX as f64,
            _ => 1.0,
        }
    }

    /// Whether `value` is exactly representable.
    pub fn holds(self, value: i64) -> bool {
        match self {
            Self::Bool => matches!(value, 0 | 1),
            _ => with_element!(self, T => T::from_i64(value).to_f64() == value as f64),
        }
    }

    /// Reads the element at the start of `bytes`, truncating a float.
    pub fn read_i64(self, bytes: &[u8]) -> i64 {
        with_element!(self, T => T::read(bytes).to_i64())
    }

    /// Reads the element at the start of `bytes`.
    pub fn read_f64(self, bytes: &[u8]) -> f64 {
        with_element!(self, T => T::read(bytes).to_f64())
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let named = |dtype: &Self| [dtype.name(), dtype.long_name()].contains(&text);
        Self::ALL.into_iter().find(named).ok_or_else(|| {
            let known = Self::ALL.map(Self::long_name).join(", ");
            Error::Invalid(format!("dtype {text:?} is not supported; use one of {known}"))
        })
    }
}

/// A Rust type that a field's elements can be viewed as. `bool` fields are viewed as `u8`.
pub trait Element: Pod + PartialEq + Send + Sync {
    /// The element type that this Rust type stands for.
    const DTYPE: DType;

    /// The value as a float.
    fn to_f64(self) -> f64;
    /// The value as an integer, truncating a float.
    fn to_i64(self) -> i64;
    /// The nearest value; integers saturate.
    fn from_f64(value: f64) -> Self;
    /// The nearest float, or the low bits for an integer.
    fn from_i64(value: i64) -> Self;

    /// Reads the element at the start of `bytes`, which need not be aligned.
    #[inline(always)]
    fn read(bytes: &[u8]) -> Self {
        bytemuck::pod_read_unaligned(&bytes[..size_of::<Self>()])
    }

    /// Reads every element of `bytes`, which need not be aligned.
    #[inline(always)]
    fn read_all(bytes: &[u8]) -> impl DoubleEndedIterator<Item = Self> + ExactSizeIterator {
        bytes.chunks_exact(size_of::<Self>()).map(Self::read)
    }
}

macro_rules! elements {
    ($($t:ty: $dtype:ident),+; $widen:expr, $narrow:expr, $to_int:expr, $from_int:expr) => {$(
        #[allow(clippy::unnecessary_cast, reason = "each cast is needed for all types but one")]
        impl Element for $t {
            const DTYPE: DType = DType::$dtype;
            #[inline(always)]
            fn to_f64(self) -> f64 { ($widen as fn(Self) -> f64)(self) }
            #[inline(always)]
            fn to_i64(self) -> i64 { ($to_int as fn(Self) -> i64)(self) }
            #[inline(always)]
            fn from_f64(value: f64) -> Self { ($narrow as fn(f64) -> Self)(value) }
            #[inline(always)]
            fn from_i64(value: i64) -> Self { ($from_int as fn(i64) -> Self)(value) }
        }
    )+};
}

elements!(u8: U8, i8: I8, u16: U16, i16: I16, u32: U32, i32: I32, i64: I64;
    |v| v as f64, |v| v.round_ties_even() as Self, |v| v as i64, |v| v as Self);
elements!(f32: F32, f64: F64; |v| v as f64, |v| v as Self, |v| v as i64, |v| v as Self);
elements!(f16: F16, bf16: BF16;
    f64::from, Self::from_f64, |v| f32::from(v) as i64, |v| Self::from_f64(v as f64));

/// Evaluates an expression with `$t` bound to the [`Element`] type of a [`DType`].
macro_rules! with_element {
    ($dtype:expr, $t:ident => $body:expr) => {{
        use $crate::array::DType as D;
        match $dtype {
            D::Bool | D::U8 => {
                type $t = u8;
                $body
            }
            D::I8 => {
                type $t = i8;
                $body
            }
            D::U16 => {
                type $t = u16;
                $body
            }
            D::I16 => {
                type $t = i16;
                $body
            }
            D::U32 => {
                type $t = u32;
                $body
            }
            D::I32 => {
                type $t = i32;
                $body
            }
            D::I64 => {
                type $t = i64;
                $body
            }
            D::F16 => {
                type $t = half::f16;
                $body
            }
            D::BF16 => {
                type $t = half::bf16;
                $body
            }
            D::F32 => {
                type $t = f32;
                $body
            }
            D::F64 => {
                type $t = f64;
                $body
            }
        }
    }};
}
pub(crate) use with_element;
