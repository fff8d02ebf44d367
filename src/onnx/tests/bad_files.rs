//! Files that are damaged, or that ask for what we lack.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::*;
use crate::onnx::operators::FAMILIES;
use crate::onnx::read::MOST_NESTING;
use crate::onnx::registry::{Entry, Lower};

#[track_caller]
fn assert_says(result: Result<Loaded>, words: &[&str]) {
    let message = result.err().expect("it is refused").to_string();
    assert!(words.iter().chain(&["net.onnx"]).all(|word| message.contains(word)), "{message}");
}

fn nested(depth: usize) -> proto::Model {
    let inner = (0..depth).fold(graph("", &[node("y = Neg x", &[])], "y"), |inner, _| {
        let other = graph("", &[node("y = Abs x", &[])], "y");
        graph(
            "",
            &[node("y = If x", &[body("then_branch", inner), body("else_branch", other)])],
            "y",
        )
    });
    model(graph("x", &inner.node, "y"), &[])
}

#[test]
fn an_error_names_the_file_and_the_node() {
    let plain = |texts: &[&str]| {
        model(graph("x", &Vec::from_iter(texts.iter().map(|text| node(text, &[]))), "y"), &[])
    };
    let weighted =
        |tensor| model(with(graph("x", &[node("y = Mul x w", &[])], "y"), [tensor]), &[]);
    let calling =
        |functions: &[Bytes]| model(graph("x", &[node("y = my::F0 x", &[])], "y"), functions);
    let twice = |i: usize| {
        ["t = my::F# x", "y = my::F# t"]
            .map(|text| node(&text.replace('#', &(i + 1).to_string()), &[]))
    };
    let doubling = Vec::from_iter((0..30).map(|i| function(&format!("F{i}"), &twice(i))));
    let listed = |values: &[i64]| proto::Tensor {
        int32_data: varints(values),
        ..tensors::header("w", &Spec::new(DType::I8, [2]))
    };
    assert_eq!(
        results(&load(weighted(listed(&[-3, 100]))).unwrap(), &[2.0]).unwrap(),
        [[-6.0, 200.0]]
    );
    for (model, words) in [
        (plain(&["a = Neg y", "y = Neg a"]), &["node a (Neg)", "cycle"][..]),
        (plain(&["y = Add x z"]), &["node y (Add)", "nothing defines z"]),
        (plain(&["y = Neg x", "y = Abs x"]), &["node y (Abs)", "twice"]),
        (plain(&["y = Add x"]), &["node y (Add)", "input b is missing"]),
        (plain(&["y = Concat x x"]), &["node y (Concat)", "axis is missing"]),
        (
            model(graph("x", &[node("y = Neg x", &[]), Bytes::from_static(b"\xff")], "y"), &[]),
            &["node number 2", "damaged"],
        ),
        (weighted(floats("w", &[1 << 20, 1 << 20], &[1.0])), &["initializer w", "the file has 4"]),
        (
            weighted(proto::Tensor { dims: vec![-1], ..floats("w", &[], &[1.0]) }),
            &["initializer w", "negative"],
        ),
        (
            calling(&[function("F0", &[node("y = my::F0 x", &[])])]),
            &["node y (F0)", "more than 32 deep"],
        ),
        (weighted(listed(&[1])), &["initializer w", "the file has 1"]),
        (weighted(listed(&[-1])), &["initializer w", "not as many"]),
        (weighted(listed(&[1, 2, 3])), &["initializer w", "not as many"]),
        (calling(&doubling), &["too often"]),
        (nested(MOST_NESTING + 1), &["node y (If)", "more than 32 deep"]),
    ] {
        assert_says(load(model), words);
    }
    assert_eq!(results(&load(nested(MOST_NESTING)).unwrap(), &[1.0]).unwrap(), [[-1.0]]);
}

#[test]
fn all_that_is_unsupported_is_listed_at_once() {
    let mode = proto::Attribute { s: Some("odd".into()), ..attribute("mode", kind::STRING) };
    let inner = || graph("", &[node("t = my::Inner x", &[])], "t");
    let nodes = [
        node("a = my::Magic x", &[]),
        node("b = Unheard a w", &[]),
        node("c = Pad b x", &[mode]),
        node("d = Cast c", &[int("to", 16)]),
        node("e = Neg d", &[int("extra", 1)]),
        node("y = If e", &[body("then_branch", inner()), body("else_branch", inner())]),
    ];
    let text = proto::Tensor { data_type: 8, ..floats("w", &[0], &[]) };
    let lines = [
        "my::Magic, at a",
        "Unheard, at b",
        "mode = odd, at c",
        "BFloat16, at d",
        "extra, at e",
        "my::Inner, at t",
        "String, at w",
        "register_op(",
    ];
    assert_says(load(model(with(graph("x", &nodes, "y"), [text]), &[])), &lines);
    assert_says(load(proto::Model { opset_import: opsets(6), ..growth() }), &["opset 6"]);
}

#[test]
fn external_data_must_lie_in_the_folder_and_in_its_file() {
    let root = tempfile::tempdir().unwrap();
    let (folder, outside) = (root.path().join("model"), root.path().join("outside"));
    std::fs::create_dir(&folder).unwrap();
    for path in [&outside, &folder.join("data")] {
        std::fs::write(path, bytemuck::cast_slice(&[1f32, 2.0, 3.0])).unwrap();
    }
    std::os::unix::fs::symlink(&outside, folder.join("link")).unwrap();
    let load = |location: &str, offset: &str| {
        let external_data = [("location", location), ("offset", offset)]
            .map(|(key, value)| proto::Pair { key: key.into(), value: value.into() });
        let tensor = proto::Tensor {
            external_data: external_data.into(),
            data_location: proto::EXTERNAL,
            ..floats("w", &[2], &[])
        };
        std::fs::write(
            folder.join("net.onnx"),
            encode(model(with(graph("x", &[node("y = Mul x w", &[])], "y"), [tensor]), &[])),
        )
        .unwrap();
        load_file(&folder.join("net.onnx"))
    };
    assert_eq!(results(&load("data", "4").unwrap(), &[2.0]).unwrap(), [[4.0, 6.0]]);
    for location in ["../outside", outside.to_str().unwrap(), "link"] {
        assert_says(load(location, "0"), &["initializer w", "outside the model's folder"]);
    }
    assert_says(load("data", "8"), &["initializer w", "the file has 4"]);
    assert_says(load("absent", "0"), &["initializer w", "absent"]);
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    let bytes = encode(growth());
    (0..bytes.len()).for_each(|len| assert_says(load_bytes(&bytes[..len]), &[]));
    let place = |text: &[u8]| bytes.windows(text.len()).position(|part| part == text).unwrap();
    assert_says(load_bytes(&bytes[..place(b"ReduceSum")]), &["node last", "cut short"]);
    assert_says(load_bytes(&bytes[..place(&3f32.to_le_bytes())]), &["initializer rate"]);
}

/// A node of `entry` with random attributes and inputs, many of which make no sense.
fn random_model(entry: &Entry, rng: &mut Xoshiro256PlusPlus) -> proto::Model {
    let wild = rng.random_bool(0.3);
    let number = |rng: &mut Xoshiro256PlusPlus| match wild && rng.random_bool(0.3) {
        true => [i64::MIN, i64::MAX, -5, 1 << 40][rng.random_range(0..4)],
        false => [-1, 0, 1, 1, 1, 2, 2, 3][rng.random_range(0..8)],
    };
    let (signature, rank, usual) =
        (entry.signature(), rng.random_range(0..5), rng.random_range(1..4));
    let (mut attributes, mut arrays, mut inputs) = (Vec::new(), Vec::new(), String::new());
    for (&key, field) in &signature.fields {
        let (value, words) = (number(rng), Vec::from_iter(field.kind.split('/')));
        let text = |text: &'static str| proto::Attribute {
            s: Some(text.into()),
            ..attribute(key, kind::STRING)
        };
        let made = match field.kind {
            "int" => int(key, value),
            "type" => int(key, [1, 2, 7, 9, 10][rng.random_range(0..5)]),
            "float" => proto::Attribute { f: Some(value as f32), ..attribute(key, kind::FLOAT) },
            "ints" => proto::Attribute {
                ints: (0..rng.random_range(0..5)).map(|_| number(rng)).collect(),
                ..attribute(key, kind::INTS)
            },
            "graph" => body(key, graph("a b", &[node("c = Sub a a", &[])], "c c")),
            "text" => {
                text(["ii->i", "...j,j", "ab,bc->ca", "a...->...", ","][rng.random_range(0..5)])
            }
            _ if field.default.is_some() => text(words[rng.random_range(0..words.len())]),
            _ => continue,
        };
        attributes.extend((field.is_required || rng.random_bool(0.3)).then_some(made));
    }
    for (index, input) in (0..9).map_while(|index| signature.input(index)).enumerate() {
        if (input.is_optional && rng.random_bool(0.5))
            || (index > 1 && signature.input(99).is_some())
        {
            inputs += if input.is_optional { " _" } else { "" };
            continue;
        }
        let rank =
            if input.is_setting || rng.random_bool(0.1) { rng.random_range(0..3) } else { rank };
        let len = |_| if rng.random_bool(0.7) { usual } else { rng.random_range(0..5) };
        let (name, dims) = (
            format!("x{index}"),
            Vec::from_iter((0..rank.clamp(*input.ranks.start(), *input.ranks.end())).map(len)),
        );
        let values = Vec::from_iter((0..dims.iter().product()).map(|_| number(rng)));
        arrays.push(match rng.random_bool(if input.is_setting { 0.8 } else { 0.1 }) {
            true => proto::Tensor {
                int64_data: varints(&values),
                ..tensors::header(&name, &Spec::new(DType::I64, dims))
            },
            false => {
                floats(&name, &dims, &Vec::from_iter(values.iter().map(|&value| value as f32)))
            }
        });
        inputs += &format!(" {name}");
    }
    let outputs = if matches!(entry.lower, Lower::Many(_)) && rng.random() { "y z" } else { "y" };
    let main =
        graph("", &[node(&format!("{outputs} = {}{inputs}", entry.name), &attributes)], outputs);
    proto::Model {
        opset_import: opsets([8, 10, 18, 29][rng.random_range(0..4)]),
        ..model(with(main, arrays), &[])
    }
}

#[test]
fn a_node_that_makes_no_sense_gives_an_error() {
    let (cx, mut panics) = (Context::default(), Vec::new());
    let count = std::env::var("CASES").map_or(40, |text| text.parse().unwrap());
    for entry in FAMILIES.iter().copied().flatten() {
        for seed in 0..count {
            let model = random_model(entry, &mut Xoshiro256PlusPlus::seed_from_u64(seed));
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                run(&cx, &load(model)?, &cx.array(&[0f32], [1])?)?
                    .iter()
                    .try_for_each(|y| cx.wait(y))
            }));
            if !result.is_ok_and(|result| {
                result.err().is_none_or(|error| !error.to_string().contains("panicked"))
            }) {
                panics.push((entry.name, seed));
            }
        }
    }
    assert_eq!(panics, []);
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn changed_bytes_give_an_error_or_a_graph(edits in prop::collection::vec((any::<Index>(), any::<u8>()), 1..4)) {
        let mut bytes = encode(growth()).to_vec();
        edits.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        match load_bytes(&bytes) {
            Ok((graph, _)) => prop_assert!(graph.topology().is_ok()),
            Err(error) => prop_assert!(error.to_string().contains("net.onnx")),
        }
    }
}
