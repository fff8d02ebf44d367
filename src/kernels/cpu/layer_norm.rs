//! Normalising each lane to a mean of zero and a variance of one. The sums are taken in `f64`.

use parking_lot::Mutex;

use super::along::{fold, share, update};
use super::reduce::Lanes;
use super::simd::Real;
use crate::base::Element;

/// Sets `z` to the lanes of `x` less their means. Gives those, and the standard deviations.
#[inline(always)]
fn centre<T: Real>(x: &[T], z: &mut [T], lanes: Lanes, eps: f64) -> [Vec<f64>; 2] {
    let means = means(x, lanes, Element::to_f64);
    let rounded: Vec<T> = means.iter().map(|&mean| T::from_f64(mean)).collect();
    update(z, x, &rounded, lanes, |_, x, mean| x - mean);
    let mut deviations = self::means(z, lanes, |z| z.to_f64() * z.to_f64());
    deviations.iter_mut().for_each(|variance| *variance = (*variance + eps).sqrt());
    [means, deviations]
}

#[inline(always)]
fn means<T: Real>(x: &[T], lanes: Lanes, term: impl Fn(T) -> f64 + Copy) -> Vec<f64> {
    let mut sums = fold(x, lanes, term, |a, b| a + b);
    sums.iter_mut().for_each(|sum| *sum /= lanes.len as f64);
    sums
}

#[inline(always)]
fn reciprocals<T: Real>(values: &[f64]) -> Vec<T> {
    values.iter().map(|value| T::from_f64(value.recip())).collect()
}

/// `y = f(y, x, a, b)` at each element, with the `a` and `b` of its position in its lane.
#[inline(always)]
fn by_position<T: Copy>(
    y: &mut [T],
    x: &[T],
    [a, b]: [&[T]; 2],
    Lanes { len, inner, .. }: Lanes,
    f: impl Fn(T, T, T, T) -> T,
) {
    for (y, x) in y.chunks_exact_mut(len * inner).zip(x.chunks_exact(len * inner)) {
        if inner == 1 {
            let all = y.iter_mut().zip(x).zip(a).zip(b);
            all.for_each(|(((y, &x), &a), &b)| *y = f(*y, x, a, b));
            continue;
        }
        let rows = y.chunks_exact_mut(inner).zip(x.chunks_exact(inner));
        for ((y, x), (&a, &b)) in rows.zip(a.iter().zip(b)) {
            y.iter_mut().zip(x).for_each(|(y, &x)| *y = f(*y, x, a, b));
        }
    }
}

/// The sum of `values` at each position in the lanes.
#[inline(always)]
fn position_sums<T: Real>(values: &[T], Lanes { len, inner, .. }: Lanes) -> Vec<f64> {
    let mut sums = vec![0.0; len];
    for matrix in values.chunks_exact(len * inner) {
        if inner == 1 {
            sums.iter_mut().zip(matrix).for_each(|(sum, &x)| *sum += x.to_f64());
            continue;
        }
        let rows =
            fold(matrix, Lanes { outer: len, len: inner, inner: 1 }, Element::to_f64, |a, b| a + b);
        sums.iter_mut().zip(rows).for_each(|(sum, row)| *sum += row);
    }
    sums
}

/// What the pieces of a kernel found, joined in their order whichever thread ran each.
fn in_order<V>(found: Mutex<Vec<(usize, V)>>) -> impl Iterator<Item = V> {
    let mut found = found.into_inner();
    found.sort_unstable_by_key(|(start, _)| *start);
    found.into_iter().map(|(_, value)| value)
}

/// Normalises `x`, then scales and shifts it. Gives each lane's mean and standard deviation.
pub(crate) fn layer_norm<T: Real>(
    [x, gamma, beta]: [&[T]; 3],
    y: &mut [T],
    lanes: Lanes,
    eps: f64,
) -> impl Iterator<Item = (f64, f64)> + use<T> {
    let found = Mutex::new(Vec::new());
    share(
        y,
        lanes,
        #[inline(always)]
        |start, y| {
            let x = &x[start..][..y.len()];
            let [means, deviations] = centre(x, y, lanes, eps);
            update(y, x, &reciprocals::<T>(&deviations), lanes, |y, _, factor| y * factor);
            by_position(y, x, [gamma, beta], lanes, |y, _, gamma, beta| y * gamma + beta);
            found.lock().push((start, means.into_iter().zip(deviations)));
        },
    );
    in_order(found).flatten()
}

/// Fills `dx`, and gives the gradients of the scale and of the shift.
pub(crate) fn layer_norm_backward<T: Real>(
    [x, gamma, dy]: [&[T]; 3],
    dx: &mut [T],
    lanes: Lanes,
    eps: f64,
) -> [Vec<f64>; 2] {
    let found = Mutex::new(Vec::new());
    share(
        dx,
        lanes,
        #[inline(always)]
        |start, dx| {
            let (x, dy) = (&x[start..][..dx.len()], &dy[start..][..dx.len()]);
            let mut z = vec![T::zero(); dx.len()];
            let factors = reciprocals::<T>(&centre(x, &mut z, lanes, eps)[1]);
            update(&mut z, x, &factors, lanes, |z, _, factor| z * factor);
            dx.iter_mut().zip(&z).zip(dy).for_each(|((dx, &z), &dy)| *dx = z * dy);
            let by_position_sums = [position_sums(dx, lanes), position_sums(dy, lanes)];
            found.lock().push((start, by_position_sums));
            by_position(dx, dy, [gamma; 2], lanes, |product, _, gamma, _| product * gamma);
            let slopes = means(dx, lanes, Element::to_f64);
            by_position(dx, dy, [gamma; 2], lanes, |_, dy, gamma, _| dy * gamma);
            let offsets = means(dx, lanes, Element::to_f64);
            let terms: Vec<[T; 3]> = (0..factors.len())
                .map(|i| [T::from_f64(offsets[i]), T::from_f64(slopes[i]), factors[i]])
                .collect();
            update(dx, &z, &terms, lanes, |dz, z, [offset, slope, factor]| {
                (dz - offset - z * slope) * factor
            });
        },
    );
    let mut totals = [vec![0.0; lanes.len], vec![0.0; lanes.len]];
    for sums in in_order(found) {
        for (total, sum) in totals.iter_mut().zip(sums) {
            total.iter_mut().zip(sum).for_each(|(total, sum)| *total += sum);
        }
    }
    totals
}
