//! Which operators need the host when their arrays are on a GPU, as found by lowering random nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Rng;

use crate::base::{DType, Element, Shape, Spec, with_dtype};
use crate::lowering::{Composite, Constant, Known};
use crate::onnx::model::{Attribute, Statement};
use crate::onnx::registry::{Entry, Field, Input, OPSETS, REGISTRY};

/// The inputs that are no weights, but are no short settings either. They are never constants here.
const DATA: [&str; 5] = ["x", "indices", "condition", "boxes", "scores"];

/// How many valid nodes of an operator are tried.
const NODES: usize = 60;
const MOST_TRIES: usize = 100_000;

fn attribute(field: &Field, rng: &mut Rng) -> Option<Attribute> {
    let is_word = matches!(field.default, Some(Attribute::Text(_)));
    if !(field.is_required || is_word || (field.default.is_none() && rng.random_ratio(1, 4))) {
        return None;
    }
    let words = Vec::from_iter(field.kind.split('/'));
    Some(match field.kind {
        _ if is_word => Attribute::Text((*words.choose(rng)?).into()),
        "int" | "type" => Attribute::Int(*[1, 1, 6].choose(rng)?),
        "ints" => Attribute::Ints(vec![1; rng.random_range(1..3)].into()),
        "text" => Attribute::Text("i".into()),
        _ => return None,
    })
}

/// Most lengths are 1, which fits nearly everything.
fn input(input: &Input, usual: (DType, usize), rng: &mut Rng) -> Known {
    let rank = if rng.random() { usual.1 } else { rng.random_range(0..3) };
    let rank = rank.clamp(*input.ranks.start(), *input.ranks.end());
    let length = |_| if rng.random_ratio(3, 4) { 1 } else { rng.random_range(2..5) };
    let shape: Shape = (0..rank).map(length).collect();
    let dtype = if input.is_setting && rng.random() { DType::I64 } else { usual.0 };
    let value = f64::from(rng.random_range(0..3));
    let constant = (input.is_setting && !DATA.contains(&input.name)).then(|| {
        with_dtype!(dtype, T => Constant::tabulate(shape.clone(), |_| T::from_f64(value)).unwrap())
    });
    Known { spec: Spec::new(dtype, shape), constant }
}

/// A random node, and whether it needs the host. `None` if it is not valid.
fn try_node(entry: &'static Entry, rng: &mut Rng) -> Option<(Statement, bool)> {
    let signature = entry.signature();
    let fields = signature.fields.iter();
    let attributes = fields.filter_map(|(&key, field)| Some((key.into(), attribute(field, rng)?)));
    let attributes = attributes.collect();
    let usual = (*[DType::F32, DType::F32, DType::U8].choose(rng)?, rng.random_range(0..5));
    let mut declared = Vec::from_iter((0..20).map_while(|index| signature.input(index)));
    declared.dedup_by_key(|input| input.name);
    let (mut names, mut inputs) = (Vec::new(), Vec::new());
    for declared in declared {
        let is_given = !declared.is_optional || rng.random_ratio(1, 4);
        names.push(if is_given { declared.name.to_owned() } else { String::new() });
        inputs.extend(is_given.then(|| input(declared, usual, rng)));
    }
    let node = Statement {
        name: String::new(),
        domain: String::new(),
        op_type: entry.name.into(),
        version: *OPSETS.end(),
        attributes,
        inputs: names,
        outputs: vec!["y".into()],
        captures: Vec::new(),
        entry: Ok(entry),
        stand_in: Default::default(),
    };
    let recipe = Arc::new(node.clone());
    let op = Composite { name: entry.name.into(), inputs: inputs.len(), outputs: 1, recipe };
    let lowered = op.lower(inputs).ok()?;
    Some((
        node,
        lowered.is_none_or(|lowered| lowered.calls.iter().any(|call| !call.op.traits().gpu)),
    ))
}

/// The operator's name, and the words of an attribute if only those make it need the host.
fn describe(entry: &'static Entry) -> Option<String> {
    let rng = &mut Rng::seed_from_u64(1);
    let nodes = Vec::from_iter((0..MOST_TRIES).filter_map(|_| try_node(entry, rng)).take(NODES));
    assert!(!nodes.is_empty(), "no random node of {} is valid", entry.name);
    // For each attribute, its words in the nodes that stay on the device, and in the others.
    let mut words = BTreeMap::<_, [BTreeSet<String>; 2]>::new();
    for (node, is_staged) in &nodes {
        for (key, value) in node.attributes.iter().filter(|(_, x)| matches!(x, Attribute::Text(_)))
        {
            words.entry(key).or_default()[usize::from(*is_staged)].insert(format!("`{value}`"));
        }
    }
    nodes.iter().any(|(_, is_staged)| *is_staged).then(|| {
        match words.into_iter().find(|(_, [stay, go])| !stay.is_empty() && stay.is_disjoint(go)) {
            Some((key, [_, go])) => {
                format!("`{}` (if `{key}` is {})", entry.name, Vec::from_iter(go).join(" or "))
            }
            None => format!("`{}`", entry.name),
        }
    })
}

/// As the manual lists them. Branches and loops are left out, since their bodies decide.
pub(crate) fn staged() -> Vec<String> {
    let has_body = |entry: &Entry| entry.signature().fields.values().any(|x| x.kind == "graph");
    let entries = BTreeMap::from_iter(REGISTRY.iter()).into_values();
    entries.filter(|entry| !has_body(entry)).filter_map(|entry| describe(entry)).collect()
}
