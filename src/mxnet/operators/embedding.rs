//! `Embedding`, which is `take` with its arguments swapped and the table's shape declared.

use std::sync::Arc;

use smallvec::smallvec;

use crate::base::{DType, Result, Spec};
use crate::builtins::gather::Gather;
use crate::mxnet::attrs::AttrReader;
use crate::mxnet::registry::{Entry, Sample};
use crate::ndarray::NDArray;
use crate::operator::{Forward, Gradient, Op, Operator, Signature, Slot, Specs, Traits};
use crate::operator::{expect, known};

#[rustfmt::skip]
pub(super) const ENTRIES: &[Entry] = &[
    Entry { names: &["Embedding"], build, samples: &[
        Sample::new("input_dim=4; output_dim=3", &[&[2, 3], &[4, 3]]).indices(0, 4),
    ] },
];

struct Embedding {
    table: [usize; 2],
    /// The type of the table, where it is not given.
    dtype: DType,
}

fn build(_: &'static str, attrs: &AttrReader) -> Result<Op> {
    attrs.ignore(&["sparse_grad"]);
    Ok(Arc::new(Embedding {
        table: [attrs.required("input_dim")?, attrs.required("output_dim")?],
        dtype: attrs.or("dtype", DType::F32)?,
    }))
}

impl Operator for Embedding {
    fn name(&self) -> &str {
        "Embedding"
    }

    fn signature(&self) -> Signature<'_> {
        Signature::new(&["data", "weight"])
    }

    fn traits(&self) -> Traits {
        Gather::ROWS.traits()
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let dtype = inputs[1].as_ref().map_or(self.dtype, |weight| weight.dtype);
        expect(&mut inputs[1], "weight", Spec::new(dtype, self.table))?;
        Ok(smallvec![Spec::new(dtype, [&known(inputs, 0)?.shape[..], &self.table[1..]].concat())])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let inputs = &[run.inputs[1], run.inputs[0]];
        Gather::ROWS.forward(&mut Forward {
            inputs,
            aux: &mut [],
            outputs: &mut *run.outputs,
            ..*run
        })
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        slot == Slot::Input(0)
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        Ok(vec![None, Gather::ROWS.gradient_of(step, 1, 0)?])
    }
}
