//! Dividing each element by a power of the squares near it in its lane. The arithmetic is in `f64`.

use super::along::{by_parts, fold, update};
use super::reduce::Lanes;
use super::simd::{Real, each};
use super::squares::{checked_sum, square};
use crate::base::Result;

/// `y = x * (offset + weight * s) ^ -power`, where `s` sums the squares of `x`'s neighbours.
#[derive(Clone, Copy)]
pub(crate) struct Division {
    pub(crate) lanes: Lanes,
    /// How far along its lane an element's neighbours reach, if not all the way.
    pub(crate) radius: Option<usize>,
    /// The offset, the weight and the power.
    pub(crate) numbers: [f64; 3],
}

#[inline(always)]
fn zip_with<A: Copy, B: Copy>(a: &[A], b: &[B], f: impl Fn(A, B) -> f64) -> Vec<f64> {
    let (mut results, b) = (vec![0.0; a.len()], &b[..a.len()]);
    each!(i in a.len(), { results[i] = f(a[i], b[i]) });
    results
}

impl Division {
    /// The sums of `terms` over each element's neighbours. Without a radius a lane has just one.
    #[inline(always)]
    fn nearby(&self, terms: &[f64]) -> Vec<f64> {
        let Some(radius) = self.radius else { return fold(terms, self.lanes, 0.0, |a, b| a + b) };
        let (Lanes { len, inner, .. }, mut sums) = (self.lanes, terms.to_vec());
        for (sums, terms) in sums.chunks_exact_mut(len * inner).zip(terms.chunks_exact(len * inner))
        {
            for gap in (1..=radius.min(len - 1)).map(|rows| rows * inner) {
                for [to, from] in [[0, gap], [gap, 0]] {
                    for (sum, term) in sums[to..].iter_mut().zip(&terms[from..]) {
                        *sum += term;
                    }
                }
            }
        }
        sums
    }

    /// `y = f(y, x, number)`, with `numbers` laid out like the sums of `nearby`.
    #[inline(always)]
    fn apply<T: Copy, S: Copy>(
        &self,
        y: &mut [T],
        x: &[T],
        numbers: &[S],
        f: impl Fn(T, T, S) -> T,
    ) {
        if self.radius.is_none() {
            return update(y, x, numbers, self.lanes, f);
        }
        for ((y, &x), &number) in y.iter_mut().zip(x).zip(numbers) {
            *y = f(*y, x, number);
        }
    }

    /// `offset + weight * s` and what `x` is multiplied by, laid out likewise.
    #[inline(always)]
    fn factors<T: Real>(&self, x: &[T]) -> [Vec<f64>; 2] {
        let ([offset, weight, power], sums) =
            (self.numbers, self.nearby(&zip_with(x, x, |x, _| square(x))));
        let bases = zip_with(&sums, &sums, |sum, _| offset + weight * checked_sum(sum));
        // Roots vectorise, and these are the usual powers.
        let factors = match power {
            0.5 => zip_with(&bases, &bases, |base, _| base.sqrt().recip()),
            0.75 => zip_with(&bases, &bases, |base, _| (base.sqrt() * base.sqrt().sqrt()).recip()),
            _ => zip_with(&bases, &bases, |base, _| base.powf(-power)),
        };
        [bases, factors]
    }

    pub(crate) fn forward<T: Real>(self, x: &[T], y: &mut [T]) -> Result<()> {
        by_parts(
            [x],
            y,
            (self.lanes, 1),
            #[inline(always)]
            |_, lanes, [x], y| {
                let part = Division { lanes, ..self };
                part.apply(y, x, &part.factors(x)[1], |_, x, factor| {
                    T::from_f64(x.to_f64() * factor)
                });
            },
        )
    }

    pub(crate) fn backward<T: Real>(self, inputs: [&[T]; 2], dx: &mut [T]) -> Result<()> {
        let [_, weight, power] = self.numbers;
        by_parts(
            inputs,
            dx,
            (self.lanes, 1),
            #[inline(always)]
            |_, lanes, [x, dy], dx| {
                let part = Division { lanes, ..self };
                let [bases, factors] = part.factors(x);
                let slopes =
                    zip_with(&factors, &bases, |factor, base| 2.0 * weight * power * factor / base);
                let (given, mut terms) =
                    (zip_with(x, x, |x, _| x.to_f64()), zip_with(dy, dy, |dy, _| dy.to_f64()));
                let mut grads = terms.clone();
                part.apply(&mut terms, &given, &slopes, |dy, x, slope| dy * x * slope);
                part.apply(&mut grads, &given, &factors, |dy, _, factor| dy * factor);
                part.apply(&mut grads, &given, &part.nearby(&terms), |grad, x, pull| {
                    grad - x * pull
                });
                for (dx, grad) in dx.iter_mut().zip(grads) {
                    *dx = T::from_f64(grad);
                }
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::cpu::simd::at_each_level;

    #[test]
    fn any_lanes_match_a_plain_loop() {
        for ([outer, len, inner], radius, power) in [
            ([30, 700, 1], None, 0.5),
            ([2, 40, 3400], None, 0.6),
            ([2, 40, 3400], Some(2), 0.75),
            ([9, 3, 5], Some(7), 1.5),
            ([2, 0, 5], Some(1), 0.5),
        ] {
            let division =
                Division { lanes: Lanes { outer, len, inner }, radius, numbers: [2.0, 0.3, power] };
            let [x, dy] = [1.0, 0.3]
                .map(|k| Vec::from_iter((0..outer * len * inner).map(|i| (k * i as f64).sin())));
            let (mut y, mut dx, reach) = (x.clone(), vec![0.0; x.len()], radius.unwrap_or(len));
            for i in 0..x.len() {
                let row = i / inner % len;
                let near = (row.saturating_sub(reach)..len.min(row + reach + 1))
                    .map(|at| i + at * inner - row * inner);
                let base = 2.0 + 0.3 * near.clone().map(|j| x[j] * x[j]).sum::<f64>();
                let factor = base.powf(-power);
                (y[i], dx[i]) = (x[i] * factor, dx[i] + dy[i] * factor);
                near.for_each(|j| dx[j] -= dy[i] * y[i] * power / base * 0.6 * x[j]);
            }
            at_each_level(|| {
                let (mut found, mut slopes) = (vec![9.0; x.len()], vec![9.0; x.len()]);
                division.forward(&x, &mut found).unwrap();
                division.backward([&x, &dy], &mut slopes).unwrap();
                let mut pairs = found.iter().zip(&y).chain(slopes.iter().zip(&dx));
                assert!(pairs.all(|(a, b)| (a - b).abs() < 1e-12), "{:?}", division.lanes);
            });
        }
    }
}
