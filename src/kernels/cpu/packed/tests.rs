//! Products against a plain loop, on random shapes.

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Random;

use super::*;
use crate::kernels::cpu::matmul::{Accum, Products, batched};
use crate::kernels::cpu::simd::at_each_level;
use crate::pool::on_threads;

/// Small whole numbers make every order of summation exact.
fn check([m, n, len, runs]: [usize; 4], random: &mut Random) {
    let has: [bool; 6] = random.random();
    let (k, pitch, spread) =
        (len * runs, n + random.random_range(0..3), 1 + isize::from(random.random::<bool>()));
    let mut values =
        |count| Vec::from_iter((0..count).map(|_| f32::from(random.random_range(-3i8..4))));
    let (left, right) = (values(3 * m + (len + 1) * runs), values(2 * k * n));
    let (factors, offsets, addend) = (values(n), values(n), values(m * pitch));
    let (starts, runs) =
        (Vec::from_iter((0..m).map(|i| 3 * i)), Vec::from_iter((0..runs).map(|i| i * (len + 1))));
    let layout = match has[5] {
        true => Layout::dense([k, 2 * n].into()).slice(1, 1, n, spread),
        false => {
            Layout::dense([n, 2 * k].into()).slice(1, 0, k, spread).and_then(|l| l.permute(&[1, 0]))
        }
    };
    let layout = layout.unwrap();
    let epilogue = Epilogue {
        factors: has[0].then_some(&factors[..]),
        offsets: has[1].then_some(&offsets[..]),
        addend: has[2].then_some(&addend[..]),
        bounds: has[3].then_some([-20.0, 30.0]),
    };
    let negate: fn(&[f32], &mut [f32]) = |x, y| y.iter_mut().zip(x).for_each(|(y, x)| *y = -x);
    let (mut wanted, (_, [down, across])) = (vec![0.5; m * pitch], matrix_axes(&layout));
    for (i, j) in (0..m).flat_map(|i| (0..n).map(move |j| (i, j))) {
        let term = |l: usize| {
            left[starts[i] + runs[l / len] + l % len]
                * right[layout.offset() + l * down + j * across]
        };
        let sum = (0..k).map(term).sum::<f32>() * epilogue.factors.map_or(1.0, |x| x[j])
            + epilogue.offsets.map_or(0.0, |x| x[j])
            + epilogue.addend.map_or(0.0, |x| x[i * pitch + j]);
        let sum = epilogue.bounds.map_or(sum, |[low, high]| sum.clamp(low, high));
        wanted[i * pitch + j] = if has[4] { -sum } else { sum };
    }
    at_each_level(|| {
        let (right, mut found) =
            (&Packed::of(&right, &layout, panel_width()).unwrap(), vec![0.5; m * pitch]);
        let (left, starts, runs, activation) = (&left, &starts, &runs, has[4].then_some(negate));
        Product { left, starts, runs, right, pitch, epilogue, activation }
            .write(&mut found)
            .unwrap();
        assert!(found == wanted, "{m} x {n} x {k} with {has:?}");
    });
}

#[test]
fn products_match_a_plain_loop() {
    let random = &mut Random::seed_from_u64(1);
    for _ in 0..60 {
        check([14, 80, 12, 4].map(|most| random.random_range(1..most)), random);
    }
    for size in [[150, 5, 3, 1], [2, 400, 2, 1], [29, 3100, 3, 2], [7, 19, 401, 2], [3, 70, 150, 5]]
        .repeat(2)
    {
        check(size, random);
    }
}

#[test]
fn rounding_does_not_depend_on_the_threads() {
    let product = || {
        let values: Vec<f32> = (0..45_000u32).map(|i| (i as f32).sin()).collect();
        let right = &Packed::of(&values, &Layout::dense([500, 70].into()), panel_width()).unwrap();
        let (starts, mut out) = (&Vec::from_iter((0..90).map(|i| 500 * i)), vec![0.0; 90 * 70]);
        let (left, epilogue) = (&values, Epilogue::default());
        let product =
            Product { left, starts, runs: &[0], right, pitch: 70, epilogue, activation: None };
        product.write(&mut out).unwrap();
        out
    };
    assert!(on_threads(1, product) == on_threads(5, product));
}

#[test]
fn products_with_transposed_operands_match_faers() {
    let values = |count: usize| Vec::from_iter((0..count).map(|i| (i * i % 7) as f32 - 3.0));
    for (batch, m, n, k) in [(1, 37, 21, 45), (3, 13, 35, 9), (1, 70, 3, 1030)] {
        let (lhs, rhs) = (values(batch * m * k), values(batch * k * n));
        for transposed in [[false, false], [true, false], [false, true], [true, true]] {
            let (of, mut wanted) =
                (Products { batch, m, n, k, transposed }, vec![0.0; batch * m * n]);
            batched(&mut wanted, Accum::Replace, &lhs, &rhs, of);
            let few_rows = (batch, transposed) == (1, [false, true]);
            at_each_level(|| {
                for multiply in
                    &[awkward::each_packed, awkward::few_rows][..1 + usize::from(few_rows)]
                {
                    let mut found = vec![f32::NAN; wanted.len()];
                    multiply(&mut found, &lhs, &rhs, of).unwrap();
                    assert_eq!(found, wanted);
                }
            });
        }
    }
}
