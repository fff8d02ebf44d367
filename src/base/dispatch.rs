//! Choosing a Rust type by an element type that is known only at run time.

/// Evaluates `$body` with `$t` naming the Rust type of `$dtype`.
macro_rules! with_dtype {
    ($dtype:expr, $t:ident => $body:expr) => {
        $crate::base::with_dtype!(@arms $dtype, $t, $body,
            F32 => f32, F64 => f64, F16 => half::f16, U8 => u8, I32 => i32, I8 => i8, I64 => i64,
            Bool => bool)
    };
    (@arms $dtype:expr, $t:ident, $body:expr, $($($name:ident)|+ => $rust:ty),*) => {
        match $dtype {
            $($($crate::base::DType::$name)|+ => {
                type $t = $rust;
                $body
            })*
        }
    };
}

/// Evaluates `$body`, a `Result`, with `$t` naming `f32` or `f64`. Other types are an error.
macro_rules! with_float {
    ($dtype:expr, $t:ident => $body:expr) => {
        match $dtype {
            $crate::base::DType::F32 => {
                type $t = f32;
                $body
            }
            $crate::base::DType::F64 => {
                type $t = f64;
                $body
            }
            other => Err($crate::base::Error::argument(format!(
                "needs Float32 or Float64 elements, not {other}"
            ))),
        }
    };
}

pub(crate) use {with_dtype, with_float};
