//! A small network, trained on both devices from the same start.

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Rng;

use super::{GPU, array, difference, read, run};
use crate::base::{DType, Device, Result};
use crate::ndarray::NDArray;
use crate::operator::{Context, take_warnings};
use crate::training::{Optimiser, Parameter};

/// Learns which quadrant a point lies in. Gives the first and the last loss, and the parameters.
fn train(optimiser: Optimiser, device: Device) -> Result<([f64; 2], Vec<NDArray>)> {
    let (cx, mut rng) = (&Context::default(), Rng::seed_from_u64(3));
    let mut random = |shape: &[usize]| {
        let values: Vec<f64> =
            (0..shape.iter().product()).map(|_| rng.random_range(-1.0..1.0)).collect();
        array(&values, shape, DType::F64, device)
    };
    let points = random(&[32, 2])?;
    let quadrant =
        |point: &[f64]| f64::from(u8::from(point[0] > 0.0) + 2 * u8::from(point[1] > 0.0));
    let labels: Vec<f64> = read(&points)?.chunks(2).map(quadrant).collect();
    let labels = array(&labels, [32], DType::I64, device)?;
    let values = vec![random(&[8, 2])?, random(&[8])?, random(&[4, 8])?, random(&[4])?];
    let states = values.iter().map(|p| optimiser.new_state(cx, p)).collect::<Result<Vec<_>>>()?;
    let mut losses = Vec::new();
    for _ in 0..25 {
        let (loss, pullback) = cx.pullback(&values, |cx, p| {
            let hidden = run(cx, "FullyConnected num_hidden=8", &[&points, &p[0], &p[1]])?;
            let hidden = run(cx, "Activation act_type=relu", &[&hidden])?;
            let scores = run(cx, "FullyConnected num_hidden=4", &[&hidden, &p[2], &p[3]])?;
            let chosen = run(cx, "pick", &[&run(cx, "log_softmax", &[&scores])?, &labels])?;
            run(cx, "negative", &[&run(cx, "mean", &[&chosen])?])
        })?;
        let grads = pullback.back(cx, None)?.into_iter().flatten();
        let parameters = (values.iter().cloned().zip(grads).zip(states.iter().cloned()))
            .map(|((value, grad), state)| Parameter { name: String::new(), value, grad, state });
        optimiser.queue(cx, parameters.collect())?;
        losses.push(loss);
    }
    Ok(([read(&losses[0])?[0], read(&losses[24])?[0]], values))
}

pub(super) fn a_network_trains_as_on_the_cpu() -> Result<()> {
    for optimiser in [
        Optimiser::Sgd { lr: 1.0, momentum: 0.0, weight_decay: 0.0 },
        Optimiser::Sgd { lr: 0.2, momentum: 0.9, weight_decay: 1e-3 },
        Optimiser::Adam { lr: 0.05, betas: [0.9, 0.999], eps: 1e-8, weight_decay: 1e-2 },
    ] {
        let (([first, last], given), (_, wanted)) =
            (train(optimiser, GPU)?, train(optimiser, Device::Cpu)?);
        assert!(last < first / 3.0, "{optimiser:?} went from {first} to {last}");
        assert_eq!(given.iter().zip(&wanted).find_map(|(a, b)| difference(a, b)), None);
    }
    assert_eq!(take_warnings(), [""; 0]);
    Ok(())
}
