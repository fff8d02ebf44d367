//! Calls of the array operators for the test of every gradient.

use crate::builtins::Sample;

pub(in crate::builtins) fn samples() -> Vec<Sample> {
    let mut samples = Vec::new();
    let mut unary = |names: &[&'static str], variants: &[&str]| {
        for (name, attrs) in names.iter().flat_map(|name| variants.iter().map(move |a| (name, a))) {
            samples.push(Sample::new(name, attrs, &[&[2, 1, 3, 2]]));
        }
    };
    let reductions = ["sum", "mean", "prod", "max", "min", "norm"];
    unary(&reductions, &["", "axis=(0, -1)", "axis=2; keepdims=True"]);
    unary(&reductions[..5], &["axis=2; exclude=True"]);
    unary(&["max", "min"], &["axis=2; __share_ties__=True"]);
    unary(&["norm"], &["ord=1; axis=0"]);
    unary(&["argmax", "argmin", "_npi_argmax", "_npi_argmin"], &["axis=2"]);
    unary(&["softmax", "log_softmax"], &["", "axis=2; temperature=0.5"]);
    unary(&["cumsum"], &["", "axis=2"]);
    unary(&["SoftmaxActivation"], &["", "mode=channel"]);
    unary(&["Flatten", "squeeze", "transpose", "zeros_like", "ones_like"], &[""]);
    unary(&["cast_storage"], &["stype=default"]);
    unary(&["Reshape"], &["shape=(-3, -1)"]);
    unary(&["expand_dims", "reverse"], &["axis=2"]);
    unary(&["transpose"], &["axes=(2, 0, 1, 3)"]);
    unary(&["SwapAxis"], &["dim1=0; dim2=2"]);
    unary(&["slice"], &["begin=(1, 0, None); end=(2, 1, None); step=(1, 1, -2)"]);
    unary(&["slice_axis"], &["axis=2; begin=1; end=None"]);
    unary(&["broadcast_to"], &["shape=(0, 3, 0, 0)"]);
    unary(&["broadcast_axis"], &["axis=1; size=2"]);
    unary(&["tile"], &["reps=(2, 1, 2)"]);
    unary(&["SliceChannel"], &["num_outputs=2; axis=0", "num_outputs=3; axis=2; squeeze_axis=1"]);

    for (ta, tb) in [(false, false), (false, true), (true, false), (true, true)] {
        let attrs = &format!("transpose_a={ta}; transpose_b={tb}");
        let lhs = if ta { [2, 4, 3] } else { [2, 3, 4] };
        let rhs = if tb { [2, 5, 4] } else { [2, 4, 5] };
        samples.push(Sample::new("batch_dot", attrs, &[&lhs, &rhs]));
        samples.push(Sample::new("dot", attrs, &[&lhs[1..], &rhs[1..]]));
    }
    let data: &[usize] = &[2, 3, 2];
    samples.extend([
        Sample::new("dot", "", &[data, &[2]]),
        Sample::new("dot", "", &[&[3], &[3]]),
        Sample::new("FullyConnected", "num_hidden=4", &[data, &[4, 6], &[4]]),
        Sample::new("FullyConnected", "num_hidden=4; no_bias=1; flatten=0", &[data, &[4, 2]]),
        Sample::new("Concat", "num_args=3", &[data, &[2, 0, 2], &[2, 1, 2]]),
        Sample::new("stack", "num_args=2; axis=-2", &[data, data]),
        Sample::new("broadcast_like", "", &[&[1, 3, 1], data]),
        Sample::new("take", "axis=1", &[data, &[2, 3]]).indices(1, 3),
        Sample::new("pick", "axis=1", &[data, &[2, 2]]).indices(1, 3),
        Sample::new("one_hot", "depth=3", &[&[4]]).indices(0, 3),
        Sample::new("_full", "shape=2; value=3", &[]),
        Sample::new("_random_randint", "low=0; high=3", &[]),
    ]);
    let fresh = ["_zeros", "_ones", "_random_uniform", "_random_normal"];
    samples.extend(fresh.map(|name| Sample::new(name, "shape=2", &[])));
    samples
}
