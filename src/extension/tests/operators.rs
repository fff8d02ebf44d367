use std::slice::from_ref;
use std::sync::Arc;

use super::*;
use crate::base::{DType, Spec, Storage};
use crate::operator::Seeds;

#[test]
fn gradients_accumulate_although_the_library_overwrites() {
    let (library, cx) = (Mock::new().load(), Context::default());
    let (add, x, constant) = (op(&library, "add"), vector(&[1.0, 2.0]), vector(&[10.0, 20.0]));
    let (y, pullback) = (cx.pullback(&[x], |cx, xs| {
        let doubled = cx.call_one(&add, &[xs[0].clone(), xs[0].clone()])?;
        let shifted = cx.call_one(&add, &[constant, xs[0].clone()])?;
        cx.call_one(&add, &[doubled, shifted])
    }))
    .unwrap();
    assert_eq!(values(&y), [13.0, 26.0]);
    let grads = pullback.back(&cx, Some(&vector(&[1.0, 5.0]))).unwrap();
    assert_eq!(values(grads[0].as_ref().unwrap()), [3.0, 15.0]);
}

#[test]
fn each_call_has_a_state_that_lasts_until_its_pullback_is_dropped() {
    let (library, cx) = (Mock::new().load(), Context::default());
    let (remember, x) = (op(&library, "remember"), vector(&[3.0]));
    let record =
        |x: f32| cx.pullback(&[vector(&[x])], |cx, xs| cx.call_one(&remember, xs)).unwrap().1;
    let pullbacks = [record(3.0), record(4.0)];
    run(&remember, &[&x]).unwrap();
    assert_eq!(probe(&library, &x)[..2], [2.0, 3.0]);
    for (pullback, first) in pullbacks.into_iter().zip([3.0, 4.0]) {
        assert_eq!(values(pullback.back(&cx, None).unwrap()[0].as_ref().unwrap()), [first]);
    }
    probe(&library, &x);
    assert_eq!(probe(&library, &x)[..2], [0.0, 3.0]);
}

#[test]
fn a_mutable_input_is_an_auxiliary_state_wherever_it_stands() {
    let (library, cx) = (Mock::new().load(), Context::default());
    let (accumulate, total) = (op(&library, "accumulate"), vector(&[100.0]));
    assert_eq!(accumulate.signature().inputs().collect::<Vec<_>>(), ["data1", "data0"]);
    assert_eq!(accumulate.positions(), Some(&[1, 0][..]));
    let step =
        |cx: &Context, xs: &[NDArray]| cx.call_one(&accumulate, &[xs[0].clone(), total.clone()]);
    step(&cx, &[vector(&[1.0])]).unwrap();
    let grads = cx.gradient(&[vector(&[2.0])], step).unwrap();
    assert_eq!((values(&total), values(grads[0].as_ref().unwrap())), (vec![103.0], vec![1.0]));
}

#[test]
fn a_version_changes_exactly_when_the_contents_may_have() {
    let (library, cx, x) = (Mock::new().load(), Context::default(), vector(&[1.0]));
    let version = |x: &NDArray| probe(&library, x)[2];
    let first = version(&x);
    assert_eq!(version(&x), first);
    assert_ne!(version(&vector(&[1.0])), first);
    cx.fill(&x, 2.0).unwrap();
    assert_ne!(version(&x), first);
}

#[test]
fn generators_are_seeded_as_in_mxnet() {
    let probe = op(&Mock::new().load(), "probe");
    let cx = Context { seeds: Some(Arc::new(Seeds::new(0))), ..Context::default() };
    let seeded = |seed| {
        cx.seed(seed);
        cx.call_one(&probe, &[vector(&[0.0])]).unwrap()
    };
    assert_eq!([seeded(5), seeded(2)].map(|facts| values(&facts)[3]), [635.0, 254.0]);
}

#[test]
fn inference_fills_in_an_unknown_input() {
    let (add, spec) = (op(&Mock::new().load(), "add"), Spec::new(DType::F32, [2, 3]));
    let mut inputs = [Some(spec.clone()), None];
    assert_eq!(add.infer(&mut inputs).unwrap()[0], spec);
    assert_eq!(inputs[1], Some(spec));
    assert!(add.infer(&mut [None, None]).is_err());
}

#[test]
fn each_fault_has_its_own_error_and_only_its_own_message() {
    let (mock, cx, x) = (Mock::new(), Context::default(), vector(&[1.0]));
    let library = mock.load();
    let faulty = |name, fault| library.operator(name, &attrs(&[("fault", fault)]));
    let (add, deep) = (op(&library, "add"), cx.array(&[1.0f32], [1, 1, 1, 1]).unwrap());
    let (doubles, flags) = (cx.array(&[1.0f64], [1]).unwrap(), cx.array(&[true], [1]).unwrap());
    let sparse = cx.cast_storage(&x, Storage::RowSparse).unwrap();
    let on_x = |name, fault, count| run(&faulty(name, fault)?, &vec![&x; count]);
    for (result, text) in [
        (on_x("add", "fail", 2), "the operator failed: failed on request"),
        (on_x("add", "throw", 2), "the operator threw: thrown on request"),
        (on_x("add", "workspace", 2), "it asked for -1 bytes of workspace"),
        (on_x("add", "parse", 2), "parsing the attributes threw: thrown on request"),
        (on_x("add", "type", 2), "it asks for element type 12, which is not supported"),
        (on_x("remember", "state", 1), "creating its state gave a null pointer"),
        (on_x("sum_subgraph", "", 1), "only optimize_for can put it into a graph"),
        (on_x("subtract", "", 2), "add, probe, remember, sum_subgraph, twice"),
        (run(&add, &[&deep, &deep]), "failed: it takes at most three dimensions"),
        (run(&add, &[&doubles, &doubles]), "failed: it takes only Float32"),
        (run(&add, &[&flags, &flags]), "cannot take Bool arrays; convert them to UInt8"),
        (run(&add, &[&x, &vector(&[1.0, 2.0])]), "input 1 has shape (1,), but must have (2,)"),
        (run(&add, &[&x, &sparse]), "but got dense, row_sparse; convert with cast_storage"),
    ] {
        let message = refused(result, &mock.0, text);
        assert!(message.ends_with(text), "{message}");
    }
    let probe = op(&library, "probe");
    let (_, pullback) = cx.pullback(from_ref(&x), |cx, xs| cx.call_one(&probe, xs)).unwrap();
    refused(pullback.back(&cx, None), &mock.0, "it has no backward");
    assert_eq!(run(&add, &[&x, &x]).unwrap(), [2.0]);
}

#[test]
fn sparse_arrays_pass_through_forward_and_backward() {
    let (mock, cx) = (Mock::new(), Context::default());
    let (library, x) = (mock.load(), cx.array(&[0.0f32, 2.0, 0.0, 0.0, 5.0, 6.0], [3, 2]).unwrap());
    let twice = op(&library, "twice");
    for storage in [Storage::Csr, Storage::RowSparse] {
        let (y, pullback) = (cx.pullback(from_ref(&x), |cx, xs| {
            let doubled = cx.call_one(&twice, &[cx.cast_storage(&xs[0], storage)?])?;
            assert_eq!(doubled.storage(), storage);
            cx.cast_storage(&doubled, Storage::Dense)
        }))
        .unwrap();
        assert_eq!(values(&y), [0.0, 4.0, 0.0, 0.0, 10.0, 12.0]);
        assert_eq!(values(pullback.back(&cx, None).unwrap()[0].as_ref().unwrap()), [2.0; 6]);
        for (fault, text) in [("offsets", "offsets, but a"), ("indices", "malformed")] {
            let faulty = library.operator("twice", &attrs(&[("fault", fault)])).unwrap();
            let y = cx.call_one(&faulty, &[cx.cast_storage(&x, storage).unwrap()]).unwrap();
            refused(cx.wait(&y), &mock.0, text);
        }
    }
}
