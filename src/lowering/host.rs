//! Plain loops as steps of a recipe, for what no core operator computes and no gradient passes.

use std::sync::Arc;

use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus as Generator;

use super::{Lowering, Value};
use crate::base::{DType, Result, Spec};
use crate::operator::{Forward, Names, Operator, Signature, Specs, Traits};

type Fill = dyn Fn(&mut Generator, &[&[f64]], &mut [&mut [f64]]) -> Result<()> + Send + Sync;

struct Loop {
    name: &'static str,
    inputs: usize,
    outputs: Specs,
    random: bool,
    fill: Box<Fill>,
}

impl Operator for Loop {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> Signature<'_> {
        Signature::with_arguments(Names::Numbered("input", self.inputs))
            .outputs(Names::Numbered("output", self.outputs.len()))
    }

    fn traits(&self) -> Traits {
        Traits { differentiable: false, random: self.random, ..Traits::default() }
    }

    fn infer(&self, _: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(self.outputs.clone())
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let inputs = Vec::from_iter(run.inputs.iter().map(|x| x.slice()));
        let mut outputs = Vec::from_iter(run.outputs.iter_mut().map(|y| y.slice_mut()));
        (self.fill)(&mut Generator::seed_from_u64(run.seed), &inputs, &mut outputs)
    }
}

impl Lowering {
    fn call_loop(
        &self,
        name: &'static str,
        inputs: &[Value],
        outputs: &[&[usize]],
        random: bool,
        fill: Box<Fill>,
    ) -> Result<Vec<Value<'_>>> {
        let inputs = inputs.iter().map(|x| x.cast(DType::F64)).collect::<Result<Vec<_>>>()?;
        let outputs = outputs.iter().map(|&dims| Spec::new(DType::F64, dims)).collect();
        self.call_op(Arc::new(Loop { name, inputs: inputs.len(), outputs, random, fill }), &inputs)
    }

    /// `Float64` arrays of the dimensions `outputs`, which start as zeros and which `fill` computes from
    /// the elements of `inputs`. It is not called if they are all empty.
    pub(crate) fn compute_on_host(
        &self,
        name: &'static str,
        inputs: &[Value],
        outputs: &[&[usize]],
        fill: impl Fn(&[&[f64]], &mut [&mut [f64]]) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Vec<Value<'_>>> {
        self.call_loop(name, inputs, outputs, false, Box::new(move |_, x, y| fill(x, y)))
    }

    /// Like `compute_on_host`, with a generator that each run seeds anew.
    pub(crate) fn draw_on_host(
        &self,
        name: &'static str,
        inputs: &[Value],
        outputs: &[&[usize]],
        fill: impl Fn(&mut Generator, &[&[f64]], &mut [&mut [f64]]) -> Result<()>
        + Send
        + Sync
        + 'static,
    ) -> Result<Vec<Value<'_>>> {
        self.call_loop(name, inputs, outputs, true, Box::new(fill))
    }
}
