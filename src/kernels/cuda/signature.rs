//! The parameters of a user's kernel, and whether arguments fit them.

use std::ffi::CStr;
use std::fmt;

use crate::base::DType;

/// The C++ that goes before the kernel's source, out of reach of its macros.
pub(super) const SOURCE: &str = include_str!("signature.cuh");

/// A scalar argument of a kernel. It is converted to its parameter's type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Number {
    /// For a floating-point parameter, or an integer or `bool` one that can hold it.
    Int(i128),
    /// For a floating-point parameter.
    Float(f64),
}

/// A type that a parameter may have, or point to.
struct Kind {
    name: &'static str,
    /// The arrays that a pointer to it takes.
    dtype: Option<DType>,
    /// The least and the greatest value of an integer type.
    range: Option<(i128, i128)>,
}

const fn float(name: &'static str, dtype: DType) -> Kind {
    Kind { name, dtype: Some(dtype), range: None }
}

const fn integer(name: &'static str, dtype: Option<DType>, least: i64, most: u64) -> Kind {
    Kind { name, dtype, range: Some((least as i128, most as i128)) }
}

/// No array holds `UInt32` or `UInt64`, so pointers to those take the signed types.
const KINDS: [Kind; 14] = [
    float("float", DType::F32),
    float("double", DType::F64),
    float("__half", DType::F16),
    integer("unsigned char", Some(DType::U8), 0, 0xff),
    integer("int", Some(DType::I32), -0x8000_0000, 0x7fff_ffff),
    integer("signed char", Some(DType::I8), -0x80, 0x7f),
    integer("long long", Some(DType::I64), i64::MIN, i64::MAX as u64),
    integer("bool", Some(DType::Bool), 0, 1),
    integer("short", None, -0x8000, 0x7fff),
    integer("unsigned short", None, 0, 0xffff),
    integer("unsigned int", Some(DType::I32), 0, 0xffff_ffff),
    integer("unsigned long long", Some(DType::I64), 0, u64::MAX),
    Kind { name: "void", dtype: None, range: None },
    Kind { name: "struct", dtype: None, range: None },
];

/// One parameter, as signature.cuh encodes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Parameter(usize);

/// The expression whose symbol spells the parameters of `kernel`.
pub(super) fn probe(kernel: &str) -> String {
    format!("nativeops_signature::probe<decltype(nativeops_signature::describe({kernel}))>")
}

/// The parameters in the symbol of the probe, where each is an integer literal, `Li{code}E`.
pub(super) fn parse(symbol: &CStr) -> Vec<Parameter> {
    let code = |literal: &str| literal.split('E').next()?.parse().ok().map(Parameter);
    symbol.to_string_lossy().split("Li").filter_map(code).collect()
}

impl Parameter {
    fn kind(self) -> &'static Kind {
        &KINDS[self.0 % 16]
    }

    fn is_pointer(self) -> bool {
        self.0 & 16 != 0
    }

    fn is_const(self) -> bool {
        self.0 & 32 != 0
    }

    /// Checks an array that starts `offset` bytes into its storage. An error says what is wrong.
    pub(crate) fn check_array(
        self,
        dtype: DType,
        offset: usize,
        is_output: bool,
    ) -> Result<(), String> {
        let (kind, alignment) = (self.kind(), self.0 / 64);
        if !self.is_pointer() || (kind.dtype != Some(dtype) && kind.name != "void") {
            Err(format!("is an array of {dtype}"))
        } else if is_output && self.is_const() {
            Err("must be writable".to_owned())
        } else if !offset.is_multiple_of(alignment) {
            Err(format!("is a view that is not aligned to {alignment} bytes"))
        } else {
            Ok(())
        }
    }

    /// The word that passes `number`. An error says what is wrong.
    pub(crate) fn word(self, number: Number) -> Result<u64, String> {
        let kind = self.kind();
        let float = kind.dtype.filter(|dtype| dtype.is_float());
        match (number, float, kind.range) {
            _ if self.is_pointer() => Err("is a number".to_owned()),
            (Number::Int(value), Some(dtype), _) => Ok(dtype.word(value as f64)),
            (Number::Float(value), Some(dtype), _) => Ok(dtype.word(value)),
            (Number::Int(value), _, Some((least, most))) if (least..=most).contains(&value) => {
                Ok(value as u64)
            }
            (Number::Int(value), ..) => Err(format!("is {value}, which it cannot hold")),
            (Number::Float(value), ..) => Err(format!("is the floating-point number {value:?}")),
        }
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let qualifier = if self.is_const() { "const " } else { "" };
        write!(f, "{qualifier}{}{}", self.kind().name, if self.is_pointer() { "*" } else { "" })
    }
}
