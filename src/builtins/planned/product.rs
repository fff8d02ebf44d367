//! A product with packed weights, and the layers after it applied before its results leave the cache.

use smallvec::smallvec;

use super::packing::packed_weights;
use crate::base::{DType, Layout, Result, Shape, Spec};
use crate::kernels::cpu::gaussian::gelu;
use crate::kernels::cpu::packed::{Epilogue, Product, panel_width};
use crate::operator::{Forward, Names, Operator, Signature, Specs, Traits};

/// Its inputs are the data, the weights, the bias and the addend, all of `Float32`.
pub(crate) struct FusedProduct {
    pub(crate) name: &'static str,
    /// The right operand, within the weights.
    pub(crate) matrix: Layout,
    /// That of the result.
    pub(crate) shape: Shape,
    pub(crate) has_bias: bool,
    /// Whether an array like the result is added.
    pub(crate) adds: bool,
    pub(crate) bounds: Option<[f64; 2]>,
    pub(crate) gelu: bool,
}

impl Operator for FusedProduct {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> Signature<'_> {
        let count = 2 + usize::from(self.has_bias) + usize::from(self.adds);
        Signature::with_arguments(Names::Numbered("arg", count))
    }

    fn traits(&self) -> Traits {
        Traits::BUILTIN
    }

    fn infer(&self, _: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![Spec::new(DType::F32, self.shape.clone())])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (left, shape) = (run.inputs[0].slice(), self.matrix.shape());
        let product = Product {
            left,
            starts: &Vec::from_iter((0..left.len()).step_by(shape[0])),
            runs: &[0],
            right: &*packed_weights(run, &self.matrix, panel_width())?,
            pitch: shape[1],
            epilogue: Epilogue {
                factors: None,
                offsets: self.has_bias.then(|| run.inputs[2].slice()),
                addend: self.adds.then(|| run.inputs[run.inputs.len() - 1].slice()),
                bounds: self.bounds.map(|bounds| bounds.map(|bound| bound as f32)),
            },
            activation: self.gelu.then_some(|x, y| gelu(x, None, y)),
        };
        product.write(run.outputs[0].slice_mut())
    }
}
