//! Branches, loops, functions, weights and external data.

use super::*;
use crate::graph::Inference;
use crate::onnx::{Export, Role};

#[test]
fn a_loop_runs_as_long_as_its_data_says_and_has_a_gradient() -> Result<()> {
    let (loaded, cx) = (load(growth())?, Context::default());
    assert_eq!(results(&loaded, &[1.0, 4.0])?, [vec![27.0, 108.0], vec![15.0, 45.0, 135.0]]);
    assert_eq!(results(&loaded, &[10.0, 40.0])?, [vec![30.0, 120.0], vec![150.0]]);
    let inputs = [cx.array(&[1f32, 4.0], [2])?, loaded.1[0].1.clone()];
    let (_, back) = cx.pullback(&inputs, |cx, inputs| {
        Ok(run(cx, &(loaded.0.clone(), vec![("rate".into(), inputs[1].clone())]), &inputs[0])?
            .remove(0))
    })?;
    let grads = Vec::from_iter(back.back(&cx, None)?.into_iter().flatten());
    assert_eq!(
        (cx.to_vec::<f32>(&grads[0])?, cx.to_vec::<f32>(&grads[1])?),
        (vec![27.0; 2], vec![135.0])
    );
    Ok(())
}

#[test]
fn a_long_loop_is_taken_up_where_it_stopped() -> Result<()> {
    let (graph, _) = load(growth())?;
    let rate = Context::default().array(&[2f32.powf(1.0 / 256.0)], [1])?;
    let sums = results(&(graph, vec![("rate".into(), rate)]), &[0.1])?.remove(1);
    assert_eq!(sums.len(), (256.0 * 1000f32.log2()).ceil() as usize);
    assert!(sums.is_sorted());
    Ok(())
}

#[test]
fn each_run_takes_its_own_branch_and_shapes_stay_known_after_it() -> Result<()> {
    let branch = |name, node| body(name, graph("", &[node], "t"));
    let (negate, repeat) = (node("t = Neg x", &[]), node("t = Concat x x", &[int("axis", 0)]));
    let nodes = [
        node("s = Shape x", &[]),
        node("m = ReduceMax x", &[]),
        node("c = Cast m", &[int("to", 9)]),
        node("y = If c", &[branch("then_branch", negate), branch("else_branch", repeat)]),
        node("z = Expand m s", &[]),
    ];
    let (cx, loaded) = (Context::default(), load(model(graph("x", &nodes, "s y z"), &[]))?);
    for (x, y, z) in
        [([1f32, 2.0], &[-1f32, -2.0][..], 2f32), ([0.0, -1.0], &[0.0, -1.0, 0.0, -1.0], 0.0)]
            .repeat(2)
    {
        let outputs = run(&cx, &loaded, &cx.array(&x, [2])?)?;
        assert_eq!(
            (cx.to_vec::<f32>(&outputs[1])?, cx.to_vec::<f32>(&outputs[2])?),
            (y.to_vec(), vec![z; 2])
        );
    }
    Ok(())
}

#[test]
fn each_call_of_a_function_has_its_own_names_and_attributes() -> Result<()> {
    let slope = |name: &str| proto::Attribute {
        ref_attr_name: "slope".into(),
        ..attribute(name, kind::FLOAT)
    };
    let inner =
        function("Leak", &[node("t = LeakyRelu x", &[slope("alpha")]), node("y = Add t t", &[])]);
    let outer = function(
        "Outer",
        &[node("t = my::Leak x", &[slope("slope")]), node("y = Identity t", &[])],
    );
    let given = proto::Attribute { f: Some(0.25), ..attribute("slope", kind::FLOAT) };
    let nodes = [node("t = my::Outer x", &[given]), node("y = my::Outer t", &[])];
    assert_eq!(
        results(&load(model(graph("x", &nodes, "t y"), &[inner, outer]))?, &[-200.0])?,
        [[-100.0], [-2.0]]
    );
    Ok(())
}

#[test]
fn settings_and_scalars_are_no_weights() -> Result<()> {
    let nodes =
        ["a = Mul x weight", "b = Mul a half", "both = Identity scales", "y = Resize b _ both"]
            .map(|text| node(text, &[]));
    let arrays = [
        floats("weight", &[1], &[6.0]),
        floats("half", &[], &[0.5]),
        floats("scales", &[1], &[2.0]),
        floats("idle", &[1], &[0.0]),
    ];
    let loaded = load(model(with(graph("x weight", &nodes, "y"), arrays), &[]))?;
    assert_eq!(Vec::from_iter(loaded.1.iter().map(|(name, _)| &**name)), ["weight"]);
    assert_eq!(results(&loaded, &[1.0, 2.0])?, [[3.0, 3.0, 6.0, 6.0]]);
    Ok(())
}

#[test]
fn a_model_over_the_limit_is_saved_with_external_data() -> Result<()> {
    let ramp = Vec::from_iter((0..300).map(|i| i as f32));
    let nodes = [node("a = Mul x w", &[]), node("b = Add a v", &[]), node("y = Add b small", &[])];
    let arrays = [
        floats("w", &[300], &ramp),
        floats("v", &[300], &[0.5; 300]),
        floats("small", &[], &[1.0]),
    ];
    let loaded = load(model(with(graph("x", &nodes, "y"), arrays), &[]))?;
    let inference =
        Inference::new(&loaded.0, vec![Some(Spec::new(DType::F32, [1])), None, None])?.finish()?;
    let roles = [Role::Input(vec![(Some(1), String::new())]), Role::Weight, Role::Weight];
    let mut export = Export::new(&loaded.0, &roles, &[&inference], None, &Default::default())?;
    // SAFETY: loading has written the weights, and nothing else does.
    let values =
        Vec::from_iter(loaded.1.iter().map(|(_, array)| unsafe { array.tensor() }.unwrap()));
    let folder = tempfile::tempdir().unwrap();
    let (path, data) = (folder.path().join("net.onnx"), folder.path().join("net.onnx.data"));
    for (limit, is_external) in [(4000, false), (2000, true)] {
        export.limit = limit;
        export.save(&path, &values)?;
        assert_eq!(data.exists(), is_external);
        assert_eq!(
            results(&load_file(&path)?, &[2.0])?,
            [Vec::from_iter(ramp.iter().map(|w| 2.0 * w + 1.5))]
        );
    }
    export.limit = 10;
    assert!(export.save(&path, &values).is_err() && load_file(&path).is_ok());
    Ok(())
}
