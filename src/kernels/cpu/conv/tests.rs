//! Every path against a plain loop, on random shapes.

use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Random;

use super::work::pieces;
use super::*;
use crate::base::Element;
use crate::kernels::cpu::packed::Packed;
use crate::kernels::cpu::simd::at_each_level;
use crate::kernels::cpu::window::Axis;

/// Calls `visit(input, weight, output)` with the indices of every product in the convolution.
fn each_product(g: &Geometry, mut visit: impl FnMut(usize, usize, usize)) {
    let pairs = |axis: Axis| -> Vec<[usize; 3]> {
        let all = (0..axis.output).flat_map(|o| (0..axis.kernel).map(move |t| (o, t)));
        let read = |(o, t): (usize, usize)| {
            [(o * axis.stride + t * axis.dilation).wrapping_sub(axis.pad), t, o]
        };
        all.map(read).filter(|[i, ..]| *i < axis.input).collect()
    };
    let (ys, xs) = (pairs(g.y), pairs(g.x));
    for plane in 0..g.batch * g.groups * g.filters {
        for channel in 0..g.channels {
            let input = (plane / g.filters * g.channels + channel) * g.y.input;
            let weight = (plane % (g.groups * g.filters) * g.channels + channel) * g.y.kernel;
            for [iy, ty, oy] in &ys {
                for [ix, tx, ox] in &xs {
                    let output = (plane * g.y.output + oy) * g.x.output + ox;
                    visit((input + iy) * g.x.input + ix, (weight + ty) * g.x.kernel + tx, output);
                }
            }
        }
    }
}

fn assert_close<T: Real>(what: &str, g: &Geometry, found: &[T], wanted: &[f64]) {
    let scale = wanted.iter().fold(1.0, |scale: f64, value| scale.max(value.abs()));
    for (i, (found, wanted)) in found.iter().zip(wanted).enumerate() {
        let error = (Element::to_f64(*found) - wanted).abs() / scale;
        assert!(
            error < 64.0 * T::epsilon().to_f64(),
            "{what}[{i}]: {found:?}, not {wanted}: {g:?}"
        );
    }
}

fn check<T: Real>(g: &Geometry, random: &mut Random) {
    let mut values = |len: usize| -> Vec<T> {
        (0..len).map(|_| T::from_f64(random.random_range(-1.0..1.0))).collect()
    };
    let filters = g.groups * g.filters;
    let x = values(g.batch * g.groups * g.channels * g.input_area());
    let w = values(filters * g.channels * g.taps());
    let dy = values(g.batch * filters * g.output_area());
    let affine = values(2 * filters);
    let [mut y, mut dx, mut dw] = [&dy, &x, &w].map(|like| vec![0.0; like.len()]);
    each_product(g, |i, k, o| {
        let (x, w, dy) = (x[i].to_f64(), w[k].to_f64(), dy[o].to_f64());
        y[o] += x * w;
        dx[i] += dy * w;
        dw[k] += dy * x;
    });
    let run = |what, wanted: &[f64], kernel: &dyn Fn(&mut [T]) -> Result<()>| {
        at_each_level(|| {
            let mut found = vec![T::nan(); wanted.len()];
            kernel(&mut found).unwrap();
            assert_close(what, g, &found, wanted);
        });
    };
    run("output", &y, &|to| forward(g, &x, &w, Finish::default(), to));
    run("input gradient", &dx, &|to| input_gradient(g, &w, &dy, to));
    run("weight gradient", &dw, &|to| weight_gradient(g, &x, &dy, to));

    let affine = affine.as_chunks::<2>().0;
    for (o, y) in y.iter_mut().enumerate() {
        let [factor, offset] = affine[o / g.output_area() % filters].map(Element::to_f64);
        *y = (*y * factor + offset + dy[o].to_f64()).clamp(-0.5, 6.0);
    }
    let bounds = Some([-0.5, 6.0].map(T::from_f64));
    let finish = Finish { affine: Some(affine), addend: Some(&dy), bounds };
    run("finished output", &y, &|to| forward(g, &x, &w, finish, to));
}

fn axis(input: usize, kernel: usize, stride: usize, dilation: usize, pad: usize) -> Axis {
    let input = input.max(((kernel - 1) * dilation + 1).saturating_sub(2 * pad));
    let output = (input + 2 * pad - (kernel - 1) * dilation - 1) / stride + 1;
    Axis { input, output, kernel, stride, dilation, pad }
}

#[test]
fn random_shapes_match_a_plain_loop() {
    let random = &mut Random::seed_from_u64(1);
    for case in 0..120 {
        let mut up_to = |most: usize| random.random_range(1..=most);
        let mut any_axis = |most| axis(up_to(most), up_to(4), up_to(3), up_to(3), up_to(4) - 1);
        let (y, x) = (any_axis(7), any_axis(20));
        let (batch, groups, channels, filters) = (up_to(2), up_to(3), up_to(3), up_to(9));
        let g = Geometry { batch, groups, channels, filters, y, x };
        if case % 2 == 0 { check::<f32>(&g, random) } else { check::<f64>(&g, random) }
    }
}

#[test]
fn random_depthwise_shapes_match_a_plain_loop() {
    let random = &mut Random::seed_from_u64(3);
    for case in 0..60 {
        let mut up_to = |most: usize| random.random_range(1..=most);
        let mut any_axis = |most| axis(up_to(most), up_to(4), up_to(2), up_to(3), up_to(4) - 1);
        let (y, x) = (any_axis(20), any_axis(40));
        // A window three rows high has a loop of its own.
        let y = if case % 3 == 0 { axis(y.input, 3, x.stride, 1, y.pad) } else { y };
        let g = Geometry { batch: up_to(2), groups: 3 + up_to(2), channels: 1, filters: 1, y, x };
        assert!(depthwise::applies(&g));
        if case % 2 == 0 { check::<f32>(&g, random) } else { check::<f64>(&g, random) }
    }
}

#[test]
fn batches_of_tiny_images_match_a_plain_loop() {
    let random = &mut Random::seed_from_u64(5);
    for (batch, side, stride) in
        [(7, 4, 1), (5, 2, 1), (33, 5, 1), (2, 3, 1), (11, 8, 2), (3, 1, 1)]
    {
        let y = axis(side, 3, stride, 1, 1);
        let g = Geometry { batch, groups: 1, channels: 19, filters: 13, y, x: y };
        check::<f32>(&g, random);
        check::<f64>(&g, random);
    }
}

#[test]
fn gradients_by_dot_products_match_a_plain_loop() {
    let random = &mut Random::seed_from_u64(4);
    let cases = [
        ([33, 1, 5, 3], axis(12, 5, 1, 1, 0), axis(12, 5, 1, 1, 0)),
        ([3, 2, 2, 10], axis(47, 3, 2, 1, 1), axis(32, 2, 1, 2, 1)),
        ([1, 1, 37, 2], axis(72, 2, 1, 1, 1), axis(48, 1, 1, 1, 0)),
        ([23, 2, 3, 3], axis(8, 1, 1, 1, 0), axis(12, 1, 1, 1, 0)),
    ];
    for ([batch, groups, channels, filters], y, x) in cases {
        let g = Geometry { batch, groups, channels, filters, y, x };
        if crate::kernels::cpu::simd::lanes::<f32>() >= 8 {
            assert!(dots::stage_if_quicker::<f32>(&g.simplified()).unwrap().is_some(), "{g:?}");
        }
        check::<f32>(&g, random);
        check::<f64>(&g, random);
    }
}

#[test]
fn shapes_that_are_cut_up_or_take_another_path_match_a_plain_loop() {
    let random = &mut Random::seed_from_u64(2);
    let same = |input| axis(input, 3, 1, 1, 1);
    let point = |input| axis(input, 1, 1, 1, 0);
    let cases = [
        ("depthwise, with many planes", [2, 70, 1, 1], same(7), same(9), false),
        ("small groups, in several runs", [2, 70, 1, 2], same(7), same(9), false),
        (
            "depthwise and strided, in several runs",
            [2, 7, 1, 1],
            axis(31, 3, 2, 1, 1),
            axis(34, 3, 2, 1, 1),
            false,
        ),
        ("pointwise, with two blocks of channels", [1, 1, 521, 7], point(3), point(5), false),
        (
            "horizontal taps copied apart",
            [1, 1, 2, 50],
            axis(9, 3, 2, 1, 1),
            axis(13, 3, 2, 1, 1),
            false,
        ),
        ("several bands", [1, 1, 130, 2], axis(23, 2, 1, 1, 0), point(17), false),
        (
            "a batch summed in parts",
            [9, 1, 1, 10],
            axis(14, 2, 1, 1, 0),
            axis(17, 2, 1, 1, 0),
            false,
        ),
        (
            "bands that share their moves",
            [1, 1, 40, 1],
            axis(70, 3, 2, 1, 2),
            axis(65, 2, 2, 1, 1),
            false,
        ),
        ("pointwise, with outputs left over", [2, 1, 150, 8], point(7), point(5), false),
        (
            "strided, with an output left over",
            [1, 1, 9, 40],
            axis(14, 3, 2, 1, 1),
            axis(14, 3, 2, 1, 1),
            false,
        ),
        ("no channels", [1, 1, 0, 2], same(3), same(3), false),
        ("no images", [0, 1, 2, 2], same(3), same(3), false),
        ("Winograd, ragged", [1, 1, 67, 17], same(6), same(7), true),
        (
            "Winograd, unevenly padded",
            [2, 1, 16, 16],
            axis(2, 3, 1, 1, 5),
            axis(6, 3, 1, 1, 0),
            true,
        ),
        ("Winograd, small images in two groups of tiles", [5, 1, 16, 16], same(4), same(9), true),
        ("Winograd, in two blocks", [3, 1, 16, 16], axis(5, 3, 1, 1, 0), same(89), true),
    ];
    for (name, [batch, groups, channels, filters], y, x, is_winograd) in cases {
        let g = Geometry { batch, groups, channels, filters, y, x };
        assert_eq!(winograd::pays(&g), is_winograd, "{name}");
        check::<f32>(&g, random);
        if g.multiplications() < 1 << 19 {
            check::<f64>(&g, random);
        }
    }
}

#[test]
fn random_winograd_shapes_match_a_plain_loop() {
    let random = &mut Random::seed_from_u64(4);
    for case in 0..8 {
        let mut up_to = |most: usize| random.random_range(1..=most);
        let (y, x) = (axis(2 + up_to(2), 3, 1, 1, 1), axis(11 + 4 * case + up_to(3), 3, 1, 1, 1));
        let g =
            Geometry { batch: 1, groups: 1, channels: 15 + up_to(3), filters: 15 + up_to(3), y, x };
        assert!(winograd::pays(&g));
        if case % 2 == 0 { check::<f32>(&g, random) } else { check::<f64>(&g, random) }
    }
}

#[test]
fn every_band_is_staged_as_its_taps_expect() {
    let random = &mut Random::seed_from_u64(5);
    for case in 0..200 {
        let mut up_to = |most: usize| random.random_range(1..=most);
        let mut any_axis = |most| axis(up_to(most), up_to(4), up_to(3), up_to(2), up_to(5) - 1);
        let (y, x) = (any_axis(20), any_axis(if case % 4 < 2 { 5 } else { 36 }));
        let (g, least) =
            (Geometry { batch: 1, groups: 1, channels: 2, filters: 1, y, x }, up_to(40));
        let image = Vec::from_iter((1..=2 * g.input_area()).map(|i| i as f32));
        let place = |axis: Axis, output: usize, tap: usize| {
            (output * axis.stride + tap * axis.dilation)
                .checked_sub(axis.pad)
                .filter(|&i| i < axis.input)
        };
        at_each_level(|| {
            let stage = stage::Stage::new::<f32>(&g, case % 2 == 0, 0, least).unwrap();
            for band in 0..stage.bands() {
                let mut staged = vec![f32::NAN; 2 * stage.channel];
                stage.fill(band, &image, &mut staged);
                assert!(!staged.iter().any(|value| value.is_nan()), "{g:?}");
                for (tap, offset) in stage.taps().into_iter().enumerate() {
                    for (row, output) in stage.rows(band).enumerate() {
                        for column in 0..x.output {
                            let pixel = place(y, output, tap / x.kernel).zip(place(
                                x,
                                column,
                                tap % x.kernel,
                            ));
                            let wanted =
                                pixel.map_or(0.0, |(i, j)| image[g.input_area() + i * x.input + j]);
                            let found = staged[stage.channel + offset + row * stage.pitch + column];
                            assert_eq!(found, wanted, "band {band} of {g:?}");
                        }
                    }
                }
            }
        });
    }
}

#[test]
fn bounds_let_nan_through() {
    let g = Geometry {
        batch: 1,
        groups: 1,
        channels: 1,
        filters: 1,
        y: Axis::UNIT,
        x: axis(3, 1, 1, 1, 0),
    };
    let finish = Finish { bounds: Some([0.0, 6.0]), ..Finish::default() };
    let mut y = [1.0f32; 3];
    forward(&g, &[-1.0, f32::NAN, 7.0], &[1.0], finish, &mut y).unwrap();
    assert!(y[0] == 0.0 && y[1].is_nan() && y[2] == 6.0);
}

#[test]
fn threads_do_not_change_the_results() {
    fn all_three(g: Geometry) -> [Vec<f32>; 3] {
        let values = |len: usize| Vec::from_iter((0..len).map(|i| (i as f32).sin()));
        let x = values(g.batch * g.groups * g.channels * g.input_area());
        let w = values(g.groups * g.filters * g.channels * g.taps());
        let dy = values(g.batch * g.groups * g.filters * g.output_area());
        let affine = values(2 * g.groups * g.filters);
        let finish = Finish { affine: Some(affine.as_chunks().0), ..Finish::default() };
        let [mut y, mut dx, mut dw] = [&dy, &x, &w].map(|like| vec![f32::NAN; like.len()]);
        forward(&g, &x, &w, finish, &mut y).unwrap();
        input_gradient(&g, &w, &dy, &mut dx).unwrap();
        weight_gradient(&g, &x, &dy, &mut dw).unwrap();
        [y, dx, dw]
    }
    let pool = crate::pool::Pool::new(3).unwrap();
    let cases = [
        ([1, 1, 20, 40], axis(12, 3, 1, 1, 1)),
        ([1, 1, 20, 50], axis(20, 3, 2, 1, 1)),
        ([6, 2, 3, 8], axis(14, 5, 1, 1, 0)),
        ([1, 1, 130, 100], axis(7, 1, 1, 1, 0)),
        ([2, 50, 1, 1], axis(26, 3, 1, 1, 1)),
    ];
    for ([batch, groups, channels, filters], y) in cases {
        let g = Geometry { batch, groups, channels, filters, y, x: y };
        assert!(pieces(&g) > 1);
        let (sender, receiver) = std::sync::mpsc::channel();
        pool.spawn(move || sender.send(all_three(g)).unwrap());
        assert!(receiver.recv().unwrap() == all_three(g), "{g:?}");
    }
    pool.close();
}

/// Compares the kernels for channels last with the others, which the plain loop has checked.
fn check_channels_last(g: &Geometry, random: &mut Random) {
    let mut values = |len: usize| Vec::from_iter((0..len).map(|_| random.random_range(-1f32..1.0)));
    let (channels, filters) = (g.groups * g.channels, g.groups * g.filters);
    let (x, w) =
        (values(g.batch * channels * g.input_area()), values(filters * g.channels * g.taps()));
    let (addend, affine) = (values(g.batch * filters * g.output_area()), values(2 * filters));
    let turned = |images: &[f32], channels: usize| {
        let area = images.len() / g.batch / channels;
        let source =
            |i: usize| (i / channels / area * channels + i % channels) * area + i / channels % area;
        Vec::from_iter((0..images.len()).map(|i| images[source(i)]))
    };
    let (affine, bounds) = (Some(affine.as_chunks().0), Some([-0.5, 6.0]));
    let (finish, mut y) = (Finish { affine, addend: Some(&addend), bounds }, addend.clone());
    forward(g, &x, &w, finish, &mut y).unwrap();
    let wanted = Vec::from_iter(turned(&y, filters).into_iter().map(f64::from));
    let (x, addend) = (turned(&x, channels), turned(&addend, filters));
    at_each_level(|| {
        let pack = |layout: &_, width| Packed::of(&w, layout, width).map(Arc::new);
        assert!(last::applies(g), "{g:?}");
        y.fill(f32::NAN);
        last::forward(g, &x, pack, Finish { addend: Some(&addend), ..finish }, &mut y).unwrap();
        assert_close("channels last", g, &y, &wanted);
    });
}

#[test]
fn channels_last_gives_the_same_outputs() {
    let random = &mut Random::seed_from_u64(4);
    for case in 0..60 {
        let mut up_to = |most: usize| random.random_range(1..=most);
        let mut any_axis = |most| axis(up_to(most), up_to(4), up_to(3), up_to(2), up_to(4) - 1);
        let (y, x) = (any_axis(5), any_axis(16));
        let (groups, channels, filters) =
            if case % 2 == 0 { (1, up_to(4), 23 + up_to(9)) } else { (15 + up_to(30), 1, 1) };
        check_channels_last(&Geometry { batch: up_to(2), groups, channels, filters, y, x }, random);
    }
    for case in 0..24 {
        let (y, x) =
            (axis(4, 3, 1 + case % 2, 1, 1), axis(15 + case / 4, 3, 1 + case % 2, 1, case / 2 % 2));
        check_channels_last(
            &Geometry { batch: 2, groups: 19, channels: 1, filters: 1, y, x },
            random,
        );
    }
    for (batch, channels, filters, sides, pad) in [(2, 16, 64, [7, 6], 1), (1, 80, 32, [5, 18], 2)]
    {
        let [y, x] = sides.map(|side| axis(side, 3, 1, 1, pad));
        let g = Geometry { batch, groups: 1, channels, filters, y, x };
        assert!(winograd::pays(&g));
        check_channels_last(&g, random);
    }
}
