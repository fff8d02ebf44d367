//! The normalisations, of numbers whose squares are beyond `Float32`.

use super::*;

/// For each output of `text`, its elements and then the gradient by `x` of a weighted sum of them. The
/// weight `w` has a number for each channel, and `v` for each column.
fn outcome(
    text: &str,
    settings: &[proto::Attribute],
    scale: f64,
    dtype: DType,
) -> Result<Vec<Vec<f64>>> {
    let (cx, (outputs, _)) = (Context::default(), text.split_once('=').unwrap());
    let weights = [floats("w", &[4], &[1.0, 2.0, 3.0, 4.0]), floats("v", &[40], &[0.5; 40])];
    let typed = int("to", tensors::code(dtype).into());
    let nodes = [node("z = Cast x", &[typed]), node(text, settings)];
    let main = with(graph("x", &nodes, outputs), weights);
    let loaded = load(proto::Model { opset_import: opsets(23), ..model(main, &[]) })?;
    let wave = |count: usize, rate: f64, scale: f64| {
        Vec::from_iter((0..count).map(|i| ((1.5 + (rate * (i * i) as f64).sin()) * scale) as f32))
    };
    let (x, mut results) = ([cx.array(&wave(960, 1.0, scale), [2, 4, 3, 40])?], Vec::new());
    for index in 0..words(outputs).len() {
        let (y, back) = cx.pullback(&x, |cx, x| Ok(run(cx, &loaded, &x[0])?.remove(index)))?;
        let dy = cx.array(&wave(y.shape().count(), 2.0, 1.0), y.shape().clone())?;
        let dx = back.back(&cx, Some(&cx.convert(&dy, y.dtype())?))?.remove(0).unwrap();
        for array in [y, dx] {
            results.push(cx.to_vec(&cx.convert(&array, DType::F64)?)?);
        }
    }
    Ok(results)
}

#[test]
fn huge_numbers_are_normalised_as_in_float64() -> Result<()> {
    let mut faults = Vec::new();
    for (text, settings) in [
        ("y mean variance = BatchNormalization z w w w w", vec![int("training_mode", 1)]),
        ("y mean precision = LayerNormalization z v v", vec![]),
        ("y = LayerNormalization z z", vec![]),
        ("y = RMSNormalization z v", vec![]),
        ("y = InstanceNormalization z w w", vec![]),
        ("y = GroupNormalization z w w", vec![int("num_groups", 2)]),
        ("y = MeanVarianceNormalization z", vec![]),
        ("y = LpNormalization z", vec![int("p", 1)]),
        ("y = LpNormalization z", vec![int("axis", 1)]),
        ("y = LRN z", vec![int("size", 3)]),
        ("y = LRN z", vec![int("size", 2)]),
    ] {
        // At the last, even the sums overflow. So do the results if the scale is `z` too.
        for power in [0, 66, 100, 126].into_iter().filter(|&p| p < 126 || !text.ends_with("z z")) {
            let outcome = |dtype| outcome(text, &settings, 2f64.powi(power), dtype);
            let pairs = outcome(DType::F32)?.into_iter().zip(outcome(DType::F64)?);
            for (index, (given, wanted)) in pairs.enumerate() {
                let largest = wanted.iter().fold(0.0, |most, x| x.abs().max(most));
                let allowed = 1e-4 * largest.max(f32::MIN_POSITIVE.into());
                let agree = |a: f64, b: f64| (a - b).abs() <= allowed || a as f32 == b as f32;
                let fault = given.into_iter().zip(wanted).find(|&(a, b)| !agree(a, b));
                faults
                    .extend(fault.map(|pair| format!("{text} at 2^{power}: {index} has {pair:?}")));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}
