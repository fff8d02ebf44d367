//! Attention, and the rotation of its queries and keys.

use crate::base::{DType, Error, Result};
use crate::kernels::expr::Func;
use crate::lowering::{Value, map};
use crate::onnx::call::{Call, length};
use crate::onnx::registry::{Entry, many, one};

#[rustfmt::skip]
pub(super) static ENTRIES: [Entry; 3] = [
    many("Attention", "query key value #mask:1+? past_key:4? past_value:4? #lengths:1?; is_causal=0 q_num_heads:int kv_num_heads:int \
        scale:float softcap=0.0 softmax_precision:type qk_matmul_output_mode=0 left_window_size=-1 right_window_size=-1", attention).widened(),
    many("LinearAttention", "query:3 key:3 value:3 state:4? decay:3? beta:3?; q_num_heads:int! kv_num_heads:int! scale=0.0 chunk_size:int \
        update_rule=gated_delta/linear/gated/delta", linear).widened(),
    one("RotaryEmbedding", "x #cosines #sines #positions:2?; interleaved=0 num_heads:int rotary_embedding_dim=0", rotate).widened(),
];

/// Input `index` with an axis for the heads, whose number is the attribute `key`.
fn heads<'a>(n: &Call<'a>, index: usize, key: &str) -> Result<Value<'a>> {
    if n[index].rank() == 4 { Ok(n[index]) } else { n[index].split_heads(n.size(key)?) }
}

/// What is added to the scores of these many queries and keys, if anything.
fn bias<'a>(n: &Call<'a>, queries: usize, keys: usize) -> Result<Option<Value<'a>>> {
    let restrict = |bias: Option<Value<'a>>, is_seen: Value<'a>| {
        let bias = bias.map_or_else(|| n.to.full(n[0].dtype(), &[], 0.0), Ok)?;
        map!(is_seen, bias => is_seen.select(bias, f64::NEG_INFINITY)).map(Some)
    };
    let mut bias = match n.get(3) {
        Some(mask) if mask.dtype() == DType::Bool => restrict(None, mask)?,
        mask => mask,
    };
    if let Some(mask) = bias {
        let missing = keys.saturating_sub(mask.shape()[mask.rank() - 1]);
        bias = Some(mask.pad(mask.rank() - 1, [0, missing as i64], f64::NEG_INFINITY)?);
    }
    let key = n.to.positions(keys)?;
    // Where the first query stands among the keys.
    let mut first = n.to.vector(&[n.get(4).map_or(0, |past| past.shape()[2] as i64)])?;
    if let Some(len) = n.get(6).map(|lengths| lengths.trailing(3)).transpose()? {
        let queries = queries as f64;
        (bias, first) =
            (restrict(bias, map!(key, len => key.lt(len))?)?, map!(len; queries => len - queries)?);
    }
    let reach = |key| length(n.int(key)).map_or(f64::INFINITY, |reach| reach as f64);
    let (left, right) = (
        reach("left_window_size"),
        if n.flag("is_causal") { 0.0 } else { reach("right_window_size") },
    );
    if left.is_finite() || right.is_finite() {
        let query = n.to.positions(queries)?.trailing(1)?;
        bias = restrict(
            bias,
            map!(query, first, key; left, right => {
                let ahead = key - query - first;
                ahead.le(right) & ahead.ge(-left)
            })?,
        )?;
    }
    Ok(bias)
}

fn attention<'a>(n: &Call<'a>) -> Result<Vec<Value<'a>>> {
    let with_past = |index: usize| {
        let parts = n.get(index + 3).into_iter().chain([heads(n, index, "kv_num_heads")?]);
        Value::concat(&Vec::from_iter(parts), 2)
    };
    let (query, key, value) = (heads(n, 0, "q_num_heads")?, with_past(1)?, with_past(2)?);
    let [_, count, queries, features] = query.dims()?;
    let (scale, cap) =
        (n.maybe_float("scale").unwrap_or((features as f64).powf(-0.5)), n.float("softcap"));
    let raw =
        map!(query; scale => query * scale)?.product(key.share_heads(count)?, [false, true])?;
    let capped = if cap > 0.0 { map!(raw; cap => cap * (raw / cap).map(Func::Tanh))? } else { raw };
    let bias = bias(n, queries, key.shape()[2])?;
    let biased = bias.map_or(Ok(capped), |bias| capped.plus(bias)?.expect(&capped.shape()))?;
    let weights = biased.attention_weights(bias)?;
    let y = weights.matmul(value.share_heads(count)?)?;
    let shown =
        [raw, capped, biased, weights].get(length(n.int("qk_matmul_output_mode"))?).copied();
    let shown =
        shown.ok_or_else(|| Error::argument("qk_matmul_output_mode must be from 0 to 3"))?;
    Ok(vec![if n[0].rank() == 4 { y } else { y.join_heads()? }, key, value, shown])
}

fn linear<'a>(n: &Call<'a>) -> Result<Vec<Value<'a>>> {
    let (count, shared) = (n.size("q_num_heads")?, n.size("kv_num_heads")?);
    let (query, key, value) =
        (n[0].split_heads(count)?, n[1].split_heads(shared)?, n[2].split_heads(shared)?);
    let ([batch, _, steps, features], rule) = (key.dims()?, n.text("update_rule"));
    if (rule.contains("gated"), rule.contains("delta")) != (n.get(4).is_some(), n.get(5).is_some())
    {
        return Err(Error::argument(format!("its decay and beta do not fit the rule {rule}")));
    }
    let decay = n.get(4).map(|decay| decay.split_heads(shared)).transpose()?;
    let beta = n.get(5).map(|beta| beta.split_heads(beta.shape()[2])).transpose()?;
    let dims = [batch, shared, features, value.shape()[3]];
    let (mut state, mut outputs) = (n.or_full(3, &dims, 0.0)?.expect(&dims)?, Vec::new());
    for step in 0..steps {
        let row = |x: Value<'a>| x.slice(2, step, 1);
        let (key, mut value) = (row(key)?, row(value)?);
        if let Some(decay) = decay {
            let decay = row(decay)?.move_axis(3, 2)?;
            state = map!(state, decay => state * decay.exp())?;
        }
        if let Some(beta) = beta {
            let (beta, recalled) = (row(beta)?, key.matmul(state)?);
            value = map!(beta, value, recalled => beta * (value - recalled))?;
        }
        state = state.plus(key.product(value, [true, false])?)?;
        outputs.push(row(query)?.matmul(state.share_heads(count)?)?);
    }
    let scale = Some(n.float("scale"))
        .filter(|&scale| scale != 0.0)
        .unwrap_or((features as f64).powf(-0.5));
    let y = Value::concat(&outputs, 2)?.join_heads()?;
    Ok(vec![map!(y; scale => y * scale)?, state])
}

fn rotate<'a>(n: &Call<'a>) -> Result<Value<'a>> {
    let x = heads(n, 0, "num_heads")?;
    let features = x.shape()[3];
    let turned =
        Some(length(n.int("rotary_embedding_dim"))?).filter(|&count| count > 0).unwrap_or(features);
    let table = |index: usize| {
        let rows = n
            .get(3)
            .map_or(Ok(n[index]), |positions| n[index].expect_rank(2)?.gather(0, positions))?;
        rows.expect_rank(3)?.slice(2, 0, turned / 2)?.unsqueeze(1)
    };
    let (cos, sin) = (table(1)?, table(2)?);
    let (pairs, axis) =
        if n.flag("interleaved") { ([turned / 2, 2], 4) } else { ([2, turned / 2], 3) };
    let paired = x.slice(3, 0, turned)?.splice(3..4, &pairs)?;
    let (a, b) = (paired.at(axis, 0)?, paired.at(axis, 1)?);
    let parts =
        [map!(a, b, cos, sin => cos * a - sin * b)?, map!(a, b, cos, sin => sin * a + cos * b)?];
    let y = Value::concat(
        &[Value::stack(&parts, axis)?.merged(3..5)?, x.slice(3, turned, features - turned)?],
        3,
    )?;
    if n[0].rank() == 4 { Ok(y) } else { y.join_heads() }
}
