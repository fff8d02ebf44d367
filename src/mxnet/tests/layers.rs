//! Known values and refusals. `test/peers/operators` compares many more cases with MXNet.

use super::{Case, cases, parse_attrs};
use crate::base::{Result, Shape, Spec};
use crate::mxnet::operator;
use crate::ndarray::NDArray;
use crate::operator::{Context, Op};

const IMAGE: &[usize] = &[2, 4, 4, 5];

fn build(name: &'static str, attrs: &str) -> Result<Op> {
    operator(name, &parse_attrs(attrs))
}

fn array(values: &[f64], shape: &[usize]) -> NDArray {
    Context::default().array(values, shape).unwrap()
}

fn read(array: &NDArray) -> Vec<f64> {
    Context::default().to_vec(array).unwrap()
}

/// The result in training, and the gradient of its sum with respect to the first input.
fn train(name: &'static str, attrs: &str, inputs: &[NDArray]) -> Result<[Vec<f64>; 2]> {
    let (op, cx) = (build(name, attrs)?, &Context::default());
    let (y, pullback) = cx.pullback(inputs, |cx, xs| cx.call_one(&op, xs))?;
    Ok([cx.to_vec(&y)?, cx.to_vec(pullback.back(cx, None)?[0].as_ref().unwrap())?])
}

#[track_caller]
fn assert_close(found: &[f64], wanted: &[f64]) {
    let close = found.iter().zip(wanted).all(|(found, wanted)| (found - wanted).abs() < 1e-12);
    assert!(close && found.len() == wanted.len(), "{found:?} is not {wanted:?}");
}

/// The shapes of the other inputs and then of the output, as inferred from the data's.
fn infer(name: &'static str, attrs: &str, data: &[usize]) -> Result<Vec<Shape>> {
    let op = build(name, attrs)?;
    let mut inputs = vec![None; op.signature().inputs().count()];
    inputs[0] = Some(Spec::new(crate::DType::F32, data));
    let output = op.infer(&mut inputs)?.swap_remove(0);
    output.bytes()?;
    Ok(inputs
        .into_iter()
        .skip(1)
        .map(Option::unwrap)
        .chain([output])
        .map(|spec| spec.shape)
        .collect())
}

#[test]
fn inference_fills_in_parameters() {
    #[rustfmt::skip]
    let cases: [(_, _, &[&[usize]]); 9] = [
        ("Convolution", "kernel=(3,3); num_filter=6; num_group=2; stride=(1,2); workspace=512; cudnn_tune=off", &[&[6, 2, 3, 3], &[6], &[2, 6, 2, 2]]),
        ("Deconvolution", "kernel=(3,3); num_filter=6; num_group=2; stride=(2,2); adj=(0,1); target_shape=(0,0)", &[&[4, 3, 3, 3], &[2, 6, 9, 12]]),
        ("Pooling", "kernel=(2,2); stride=(2,2); pooling_convention=full", &[&[2, 4, 2, 3]]),
        ("Pooling", "kernel=(7,7); global_pool=True", &[&[2, 4, 1, 1]]),
        ("BatchNorm", "", &[&[4], &[4], &[4], &[4], IMAGE]),
        ("LayerNorm", "", &[&[5], &[5], IMAGE]),
        ("LeakyReLU", "act_type=prelu", &[&[4], IMAGE]),
        ("Embedding", "input_dim=9; output_dim=3", &[&[9, 3], &[2, 4, 4, 5, 3]]),
        ("SoftmaxOutput", "multi_output=True", &[&[2, 20], IMAGE]),
    ];
    for (name, attrs, wanted) in cases {
        let found = infer(name, attrs, IMAGE).unwrap();
        assert!(
            found.iter().map(|shape| &shape[..]).eq(wanted.iter().copied()),
            "{name}: {found:?}"
        );
    }
}

#[test]
fn impossible_attributes_are_errors() {
    #[rustfmt::skip]
    let cases = [
        ("Convolution", "kernel=(5,5); num_filter=1", "does not fit"),
        ("Convolution", "kernel=(1,1); num_filter=3; num_group=3", "4 channels"),
        ("Convolution", "kernel=(1,1); num_filter=3; num_group=0", "0 groups"),
        ("Convolution", "kernel=(1,1); num_filter=1; stride=(0,1)", "stride is"),
        ("Convolution", "kernel=(1,1); num_filter=1; pad=(1,)", "as many entries"),
        ("Convolution", "kernel=(1,); num_filter=1", "needs 3 dimensions"),
        ("Convolution", "kernel=(1,1,1,1); num_filter=1", "must have 1, 2 or 3"),
        ("Convolution", "kernel=(1,1); num_filter=1; layout=NHWC", "layout"),
        ("Convolution", "kernel=(1,1); num_filter=1; pad=(2000000000,2000000000)", "too large"),
        ("Convolution", "kernel=(3,3); num_filter=1; dilate=(1,18446744073709551615)", "dilate is"),
        ("Deconvolution", "kernel=(1,1); num_filter=1; pad=(2,2)", "too small"),
        ("Deconvolution", "kernel=(1,1); num_filter=1; adj=(1,0)", "adj is"),
        ("Pooling", "", "kernel"),
        ("BatchNorm", "axis=4", "out of range"),
        ("LRN", "nsize=4", "odd"),
        ("Dropout", "p=1.5", "between 0 and 1"),
        ("Pad", "mode=reflect; pad_width=(0,0,0,0,4,0,0,0)", "too small to reflect"),
        ("Pad", "mode=edge; pad_width=(0,0,0,0,18446744073709551615,1,0,0)", "too large"),
        ("UpSampling", "scale=0; sample_type=nearest", "scale is 0"),
    ];
    for (name, attrs, wanted) in cases {
        let message = infer(name, attrs, IMAGE).unwrap_err().to_string();
        assert!(message.contains(wanted), "{name} {attrs}: {message}");
    }
}

#[test]
fn batch_norm_learns_its_statistics_only_in_training() {
    let inputs = [
        array(&[1.0, 5.0], &[2, 1]),
        array(&[3.0], &[1]),
        array(&[10.0], &[1]),
        array(&[1.0], &[1]),
        array(&[14.0], &[1]),
    ];
    let attrs = "eps=0; momentum=0.5";
    assert_close(&train("BatchNorm", attrs, &inputs).unwrap()[0], &[9.0, 11.0]);
    let op = build("BatchNorm", "eps=0; fix_gamma=False").unwrap();
    assert_close(&read(&Context::default().call_one(&op, &inputs).unwrap()), &[9.0, 13.0]);
    assert_eq!([read(&inputs[3]), read(&inputs[4])], [[2.0], [9.0]]);
}

#[test]
fn dropout_drops_its_share_in_training_and_nothing_otherwise() {
    let ones = [array(&[1.0; 40_000], &[100, 4, 100])];
    let [y, dx] = train("Dropout", "p=0.75", &ones).unwrap();
    assert_eq!(y, dx);
    assert!(y.iter().all(|y| [0.0, 4.0].contains(y)));
    // Eleven standard deviations.
    assert!((y.iter().sum::<f64>() / 40_000.0 - 1.0).abs() < 0.1);
    assert_ne!(y[..1 << 14], y[1 << 14..2 << 14]);
    let [y, _] = train("Dropout", "axes=(1,)", &ones).unwrap();
    assert!(y.chunks(400).all(|sample| sample[..300] == sample[100..]) && y[..100] != y[400..500]);
    assert_eq!(train("Dropout", "p=1", &ones).unwrap()[0], [0.0; 40_000]);
    let infer = |attrs| {
        read(&Context::default().call_one(&build("Dropout", attrs).unwrap(), &ones).unwrap())
    };
    assert!(infer("") == [1.0; 40_000] && infer("mode=always").contains(&0.0));
}

#[test]
fn loss_layers_give_the_gradient_of_their_loss() {
    let (zeros, labels) = (array(&[0.0; 4], &[2, 2]), array(&[1.0, -1.0], &[2]));
    let gradient = |name, attrs, label: &NDArray| {
        train(name, attrs, &[zeros.clone(), label.clone()]).map(|[_, dx]| dx)
    };
    let attrs = "use_ignore=True; normalization=valid; grad_scale=2";
    assert_close(&gradient("SoftmaxOutput", attrs, &labels).unwrap(), &[1.0, -1.0, 0.0, 0.0]);
    let op = build("SoftmaxOutput", "out_grad=True").unwrap();
    let (cx, inputs) = (&Context::default(), [zeros.clone(), array(&[1.0, 0.0], &[2])]);
    let (_, pullback) = cx.pullback(&inputs, |cx, xs| cx.call_one(&op, xs)).unwrap();
    let grads = pullback.back(cx, Some(&array(&[2.0, 4.0, 6.0, 8.0], &[2, 2]))).unwrap();
    assert_close(&read(grads[0].as_ref().unwrap()), &[1.0, -2.0, -3.0, 4.0]);
    let one_based = gradient("SoftmaxOutput", "", &array(&[1.0, 2.0], &[2])).unwrap_err();
    assert!(one_based.to_string().contains("numbered from zero"), "{one_based}");
    let target = array(&[1.0, 0.0, 0.0, 2.0], &[2, 2]);
    assert_close(
        &gradient("LinearRegressionOutput", "", &target).unwrap(),
        &[-0.5, 0.0, 0.0, -1.0],
    );
    assert_close(
        &gradient("LogisticRegressionOutput", "", &target).unwrap(),
        &[-0.25, 0.25, 0.25, -0.75],
    );
    assert_close(&train("MakeLoss", "normalization=valid", &[target]).unwrap()[1], &[0.5; 4]);
}

#[test]
fn pad_and_upsampling_copy_the_right_elements() {
    let x = [array(&[1.0, 2.0, 3.0], &[1, 1, 1, 3])];
    let pad = |mode| format!("mode={mode}; constant_value=9; pad_width=(0,0,0,0,0,0,2,1)");
    assert_eq!(train("Pad", &pad("constant"), &x).unwrap()[0], [9.0, 9.0, 1.0, 2.0, 3.0, 9.0]);
    assert_eq!(train("Pad", &pad("edge"), &x).unwrap()[0], [1.0, 1.0, 1.0, 2.0, 3.0, 3.0]);
    assert_eq!(train("Pad", &pad("reflect"), &x).unwrap()[0], [3.0, 2.0, 1.0, 2.0, 3.0, 2.0]);
    let [y, _] = train("UpSampling", "scale=2; sample_type=nearest", &x).unwrap();
    assert_eq!(y, [1.0, 1.0, 2.0, 2.0, 3.0, 3.0].repeat(2));
}

#[test]
fn an_empty_batch_goes_through_every_layer() {
    let cx = &Context::default();
    #[rustfmt::skip]
    let layers = [
        "BatchNorm", "Convolution", "Deconvolution", "Dropout", "Embedding", "L2Normalization", "LayerNorm",
        "LeakyReLU", "LinearRegressionOutput", "LogisticRegressionOutput", "LRN", "MakeLoss", "make_loss",
        "Pad", "Pooling", "SoftmaxOutput", "UpSampling",
    ];
    let is_layer = |case: &Case| layers.contains(&case.name.trim_end_matches("_v1"));
    for Case { name, attrs, .. } in
        cases().filter(|case| is_layer(case) && !case.attrs.contains_key("num_args"))
    {
        let op = operator(name, &attrs).unwrap();
        let fitted = (2..=5).find_map(|rank| {
            let mut specs = vec![None; op.signature().inputs().count()];
            specs[0] = Some(Spec::new(crate::DType::F32, &[0, 2, 6, 6, 6][..rank]));
            op.infer(&mut specs).ok().map(|_| specs)
        });
        let full = |spec: Option<Spec>| cx.full(spec.unwrap(), crate::Device::Cpu, 1.0).unwrap();
        let inputs: Vec<NDArray> = fitted.expect(name).into_iter().map(full).collect();
        let (_, pullback) = cx.pullback(&inputs, |cx, xs| cx.call_one(&op, xs)).unwrap();
        for grad in pullback.back(cx, None).unwrap().into_iter().flatten() {
            assert!(
                cx.to_vec::<f32>(&grad).expect(name).iter().all(|&value| value == 0.0),
                "{name}"
            );
        }
    }
}
