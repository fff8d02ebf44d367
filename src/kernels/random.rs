//! What a new array is filled with.

#[derive(Clone, Copy)]
pub(crate) enum Values {
    Constant(f64),
    Uniform { low: f64, high: f64 },
    Normal { mean: f64, deviation: f64 },
    Integers { low: i64, last: i64 },
}
