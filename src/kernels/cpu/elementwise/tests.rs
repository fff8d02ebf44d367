//! The loops that come from libraries, against scalar functions, over the whole range of their types.

use half::f16;
use pulp::Arch;

use super::block::{Block, Loop};
use super::loops::{function, half_cast};
use crate::base::DType;
use crate::kernels::expr::Func;

fn through<T, R: Default + Clone>(run: Loop, x: &[T]) -> Vec<R> {
    through_pairs(run, x, x)
}

fn through_pairs<T, R: Default + Clone>(run: Loop, a: &[T], b: &[T]) -> Vec<R> {
    let (mut y, args) =
        (vec![R::default(); a.len()], [a, b, a, a].map(|x| x[..a.len()].as_ptr().cast()));
    // SAFETY: the tests pass the types that they chose the loop for, and all have one length.
    run(&unsafe { Block::new(Arch::new(), y.as_mut_ptr().cast(), args, a.len()) });
    y
}

#[test]
fn a_remainder_is_exact() {
    macro_rules! check {
        ($t:ty, $dtype:expr) => {
            let edges = [
                0.0,
                <$t>::from_bits(3),
                1e-30,
                0.1,
                0.3,
                1.0,
                3.0,
                <$t>::MAX,
                <$t>::INFINITY,
                <$t>::NAN,
            ];
            let multiples = (0..400).map(|i| 0.1 * <$t>::powi(1.11, i).round());
            let near = multiples.flat_map(|x| [x.next_down(), x, x.next_up()]).chain(edges);
            let x = Vec::from_iter(near.flat_map(|x| [x, -x]));
            for y in edges.into_iter().flat_map(|y| [y, -y]) {
                let found: Vec<$t> =
                    through_pairs(function(Func::Rem, $dtype).0, &x, &vec![y; x.len()]);
                for (x, found) in x.iter().zip(found) {
                    assert_eq!(format!("{found:?}"), format!("{:?}", x % y), "{x} % {y}");
                }
            }
        };
    }
    check!(f32, DType::F32);
    check!(f64, DType::F64);
}

#[test]
fn vectorised_functions_match_scalar_ones_everywhere() {
    let spread = (0..1 << 14).map(|i: u64| i.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let spread = spread.flat_map(|bits| [f64::from_bits(bits), f32::from_bits(bits as u32).into()]);
    let edges = [0.0, 5e-324, 1e-45, 1.0, f32::MAX.into(), f64::MAX, f64::INFINITY, f64::NAN];
    let x = spread.chain((0..3300).map(|i| f64::from(i) / 3.0)).chain(edges);
    let wide = Vec::from_iter(x.flat_map(|x| [x, -x]));
    let narrow = Vec::from_iter(wide.iter().map(|&x| x as f32));
    type Scalar = fn(f64) -> f64;
    let in_both: [(Func, Scalar); 7] = [
        (Func::Exp2, f64::exp2),
        (Func::Log2, f64::log2),
        (Func::Log10, f64::log10),
        (Func::Tan, f64::tan),
        (Func::Asin, f64::asin),
        (Func::Acos, f64::acos),
        (Func::Atan, f64::atan),
    ];
    let only_wide: [(Func, Scalar); 7] = [
        (Func::Exp, f64::exp),
        (Func::Log, f64::ln),
        (Func::Sin, f64::sin),
        (Func::Cos, f64::cos),
        (Func::Tanh, f64::tanh),
        (Func::Sigmoid, |x| x.min(0.0).exp() / (1.0 + (-x.abs()).exp())),
        (Func::Softplus, |x| x.max(0.0) + (-x.abs()).exp().ln_1p()),
    ];
    for (func, exact) in in_both.into_iter().chain(only_wide) {
        for (&x, y) in wide.iter().zip(through::<_, f64>(function(func, DType::F64).0, &wide)) {
            let is_near = y.to_bits().abs_diff(exact(x).to_bits()) <= 4
                || y == 0.0 && exact(x).abs().next_down() == 0.0;
            assert!(is_near || y.is_nan() && exact(x).is_nan(), "{func:?} of {x:e} is {y:e}");
        }
    }
    for (func, exact) in in_both {
        for (&x, y) in narrow.iter().zip(through::<_, f32>(function(func, DType::F32).0, &narrow)) {
            let wanted = exact(x.into()) as f32;
            let is_near = y.to_bits().abs_diff(wanted.to_bits()) <= 1
                || y == 0.0 && wanted.abs().next_down() == 0.0;
            assert!(is_near || y.is_nan() && wanted.is_nan(), "{func:?} of {x:e} is {y:e}");
        }
    }
}

#[test]
fn whole_powers_and_their_logarithms_are_exact() {
    let exponents = Vec::from_iter((0..=22).map(f64::from));
    let powers = |base: f64| Vec::from_iter(exponents.iter().map(|&n| base.powf(n)));
    let apply = |func, x: &[f64]| through::<_, f64>(function(func, DType::F64).0, x);
    assert_eq!(apply(Func::Exp2, &exponents), powers(2.0));
    assert_eq!(apply(Func::Log2, &powers(2.0)), exponents);
    assert_eq!(apply(Func::Log10, &powers(10.0)), exponents);
}

#[test]
fn halves_convert_exactly_and_round_to_even_in_short_and_long_blocks() {
    let halves = Vec::from_iter((0..=u16::MAX).map(f16::from_bits));
    let ties = halves.windows(2).map(|pair| (pair[0].to_f32() + pair[1].to_f32()) / 2.0);
    let ties = ties.chain([65520.0, -65520.0, 1e30, 1e-30]);
    let singles = Vec::from_iter(ties.flat_map(|tie| [tie.next_down(), tie, tie.next_up()]));
    let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
    for len in [3, 512] {
        let widened = halves.chunks(len).flat_map(|x| through::<_, f32>(half_cast(DType::F16), x));
        halves.iter().zip(widened).for_each(|(x, y)| assert!(same(x.to_f32(), y), "{x}"));
        let rounded = singles.chunks(len).flat_map(|x| through::<_, f16>(half_cast(DType::F32), x));
        for (&x, y) in singles.iter().zip(rounded) {
            assert!(same(f16::from_f32(x).to_f32(), y.to_f32()), "{x} gives {y}");
        }
    }
}
