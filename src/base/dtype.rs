use std::fmt;

use half::f16;

/// An element type. The discriminants are MXNet's type codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DType {
    F32 = 0,
    F64 = 1,
    F16 = 2,
    U8 = 3,
    I32 = 4,
    I8 = 5,
    I64 = 6,
    Bool = 7,
}

impl DType {
    /// Every element type, in the order of its code.
    pub(crate) const ALL: [DType; 8] = {
        use DType::*;
        [F32, F64, F16, U8, I32, I8, I64, Bool]
    };

    /// The type with MXNet's code `code`.
    pub(crate) fn from_code(code: i64) -> Option<DType> {
        Self::ALL.get(usize::try_from(code).ok()?).copied()
    }

    /// The type with this name, in either case.
    pub(crate) fn from_name(name: &str) -> Option<DType> {
        DType::ALL.into_iter().find(|dtype| dtype.to_string().eq_ignore_ascii_case(name))
    }

    /// Bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            DType::U8 | DType::I8 | DType::Bool => 1,
            DType::F16 => 2,
            DType::F32 | DType::I32 => 4,
            DType::F64 | DType::I64 => 8,
        }
    }

    /// Whether arrays of this type have gradients.
    pub const fn is_float(self) -> bool {
        matches!(self, DType::F16 | DType::F32 | DType::F64)
    }

    /// The common type of the two, by Julia's `promote_type`.
    pub(crate) fn promote(self, other: DType) -> DType {
        use DType::*;
        let rank = |t| [Bool, I8, U8, I32, I64, F16, F32, F64].iter().position(|&u| u == t);
        if rank(self) >= rank(other) { self } else { other }
    }

    /// Eight bytes that start with `value` as an element of this type, converted as `as` does.
    pub(crate) fn word(self, value: f64) -> u64 {
        let mut word = 0u64;
        // SAFETY: no element is larger, or more aligned, than the word.
        super::with_dtype!(self, T => unsafe { (&raw mut word).cast::<T>().write(T::from_f64(value)) });
        word
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = ["Float32", "Float64", "Float16", "UInt8", "Int32", "Int8", "Int64", "Bool"];
        f.write_str(names[*self as usize])
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that arrays can hold.
pub trait Element:
    Copy + Default + PartialOrd + fmt::Debug + Send + Sync + sealed::Sealed + 'static
{
    /// The matching element type.
    const DTYPE: DType;
    /// Converts as `as` does: rounding for floats, saturating for integers.
    fn from_f64(value: f64) -> Self;
    /// Converts as `as` does.
    fn to_f64(self) -> f64;
}

macro_rules! element {
    ($($t:ty => $dtype:ident, $from:expr, $to:expr;)*) => {$(
        impl sealed::Sealed for $t {}
        impl Element for $t {
            const DTYPE: DType = DType::$dtype;
            #[inline(always)]
            fn from_f64(value: f64) -> Self {
                ($from)(value)
            }
            #[inline(always)]
            fn to_f64(self) -> f64 {
                ($to)(self)
            }
        }
    )*};
}

element! {
    f32 => F32, |v| v as f32, f64::from;
    f64 => F64, |v| v, |v| v;
    f16 => F16, f16::from_f64, f64::from;
    u8 => U8, |v| v as u8, f64::from;
    i32 => I32, |v| v as i32, f64::from;
    i8 => I8, |v| v as i8, f64::from;
    i64 => I64, |v| v as i64, |v| v as f64;
    bool => Bool, |v| v != 0.0, |v| f64::from(u8::from(v));
}
