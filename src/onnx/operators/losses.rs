//! Losses of classifiers.

use crate::base::Result;
use crate::lowering::{Value, map};
use crate::onnx::call::Call;
use crate::onnx::registry::{Entry, many, one};

const LOSS: &str = "scores:2+ #labels:1+ #weights:1?; ignore_index:int reduction=mean/sum/none";

pub(super) static ENTRIES: [Entry; 2] = [
    one("NegativeLogLikelihoodLoss", LOSS, |n| likelihood(n, n[0])).widened(),
    many("SoftmaxCrossEntropyLoss", LOSS, cross_entropy).widened(),
];

fn cross_entropy<'a>(n: &Call<'a>) -> Result<Vec<Value<'a>>> {
    let logs = n[0].softmax(1, true)?;
    Ok(vec![likelihood(n, logs)?, logs])
}

fn likelihood<'a>(n: &Call<'a>, logs: Value<'a>) -> Result<Value<'a>> {
    let shape = logs.shape();
    let label = n[1].expect(&[&shape[..1], &shape[2..]].concat())?;
    let ignored = n.to.vector(&[n.maybe_int("ignore_index").unwrap_or(i64::MIN)])?;
    let counts = map!(label, ignored => label.ne(ignored))?;
    let label = map!(label, counts => label.only_if(counts))?;
    let weight = n.or_full(2, &shape[1..2], 1.0)?.expect(&shape[1..2])?.take(0, label)?;
    let log = logs.pick(1, label.unsqueeze(1)?)?.at(1, 0)?;
    let losses = map!(log, weight, counts => (-log * weight).only_if(counts))?;
    let total = |x: Value<'a>| x.flatten()?.sum(&[0], false);
    match n.text("reduction") {
        "none" => Ok(losses),
        "sum" => total(losses),
        _ => {
            let (loss, weight) =
                (total(losses)?, total(map!(weight, counts => weight.only_if(counts))?)?);
            map!(loss, weight => loss / weight)
        }
    }
}
