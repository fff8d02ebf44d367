//! The parts of attention. Its arrays have the axes batch, head, position and feature.

use super::{Value, map};
use crate::base::{Error, Result};
use crate::kernels::cpu::reduce::Fold;

impl Value<'_> {
    /// From the axes batch, position, and the features of all heads.
    pub(crate) fn split_heads(self, heads: usize) -> Result<Self> {
        self.dims::<3>()?;
        self.grouped(2, heads)?.permute(&[0, 2, 1, 3])
    }

    pub(crate) fn join_heads(self) -> Result<Self> {
        self.permute(&[0, 2, 1, 3])?.merged(2..4)
    }

    /// Repeats each head for the group of `heads` that shares it.
    pub(crate) fn share_heads(self, heads: usize) -> Result<Self> {
        let own = self.shape()[1];
        if own == 0 || !heads.is_multiple_of(own) {
            return Err(Error::shape(format!("{heads} heads cannot share {own}")));
        }
        self.repeat_each(1, heads / own)
    }

    /// The softmax of scores to which `bias` has been added. Where that rules out every key with
    /// `-Inf`, the weights are zero.
    pub(crate) fn attention_weights(self, bias: Option<Self>) -> Result<Self> {
        let last = self.rank() - 1;
        let Some(bias) = bias else { return self.softmax(last, false) };
        let (scores, top) = (self, bias.reduce(Fold::Max, &[bias.rank() - 1], true)?);
        let is_open = map!(top => top.ne(f64::NEG_INFINITY))?;
        let weights = map!(scores, is_open => scores.only_if(is_open))?.softmax(last, false)?;
        map!(weights, is_open => weights.only_if(is_open))
    }
}
