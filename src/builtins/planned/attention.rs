//! Both products of attention and what lies between them, with the scores never whole in memory.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::base::{DType, Layout, Result, Shape, Spec, Tensor, TensorMut};
use crate::builtins::elementwise::Fused;
use crate::kernels::cpu::attention::{Buffers, attention, softmax_rows};
use crate::operator::{Forward, Names, Operator, Signature, Specs, Traits};

/// Its first inputs hold the queries, the keys and the values, in `Float32`.
pub(crate) struct Attention {
    /// Where those lie in their inputs, with the keys as columns, and then the result in the output.
    pub(crate) layouts: [Layout; 4],
    /// That of the output.
    pub(crate) shape: Shape,
    /// That of all the scores.
    pub(crate) scores: Shape,
    /// The scores are multiplied by this, and by the only element of each of the inputs `factors`.
    pub(crate) scale: f64,
    pub(crate) factors: Range<usize>,
    /// What is applied before the softmax, such as a mask, and what after it.
    pub(crate) adjustments: [Option<Adjustment>; 2],
    pub(crate) inputs: usize,
}

/// A formula of the scores or the weights, and of inputs that broadcast to their shape.
pub(crate) struct Adjustment {
    pub(crate) formula: Fused,
    /// The input for each argument, or `None` for the scores or the weights.
    pub(crate) arguments: Vec<Option<usize>>,
}

impl Attention {
    /// The elements of an input of this shape that go with some rows of one matrix of scores.
    fn part(&self, shape: &Shape, mut matrix: usize, rows: &Range<usize>) -> Result<Layout> {
        let axis = self.scores.rank() - 2;
        let whole = Layout::dense(shape.clone()).broadcast_to(&self.scores)?;
        let mut part = whole.slice(axis, rows.start, rows.len(), 1)?;
        for axis in (0..axis).rev() {
            part = part.slice(axis, matrix % self.scores[axis], 1, 1)?;
            matrix /= self.scores[axis];
        }
        Ok(part.without_repeats())
    }

    fn adjust(
        &self,
        Adjustment { formula, arguments }: &Adjustment,
        inputs: &[Tensor],
        (matrix, rows): (usize, &Range<usize>),
        buffers: &mut Buffers,
    ) -> Result<()> {
        let (mut shape, axis) = (self.scores.clone(), self.scores.rank() - 2);
        shape[..axis].fill(1);
        shape[axis] = rows.len();
        let (own, mut parts) = (Layout::dense(shape), SmallVec::<[_; 3]>::new());
        for &input in arguments {
            let part = input.map(|input| self.part(inputs[input].shape(), matrix, rows));
            parts.push(input.zip(part.transpose()?));
        }
        let [from, to] = buffers.each_mut().map(|buffer| {
            assert_eq!(buffer.len(), own.shape().count());
            // SAFETY: the buffer has these elements, and is borrowed until the formula has run.
            unsafe { Tensor::new(buffer.as_mut_ptr().cast(), DType::F32, &own, true) }
        });
        let arguments: SmallVec<[Tensor; 3]> = (parts.iter())
            .map(|part| part.as_ref().map_or(from, |(input, layout)| inputs[*input].view(layout)))
            .collect();
        // SAFETY: nothing else uses the second buffer.
        formula.evaluate(&arguments, &mut unsafe { TensorMut::new(to) })?;
        buffers.swap(0, 1);
        Ok(())
    }
}

impl Operator for Attention {
    fn name(&self) -> &str {
        "attention"
    }

    fn signature(&self) -> Signature<'_> {
        Signature::with_arguments(Names::Numbered("arg", self.inputs))
    }

    fn traits(&self) -> Traits {
        Traits::BUILTIN
    }

    fn infer(&self, _: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(smallvec![Spec::new(DType::F32, self.shape.clone())])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (inputs, len) = (run.inputs, self.scores[self.scores.rank() - 1]);
        let factors = inputs[self.factors.clone()].iter().map(|x| f64::from(x.slice::<f32>()[0]));
        let weigh = |matrix, rows: Range<usize>, buffers: &mut Buffers| {
            let [before, after] = &self.adjustments;
            before.iter().try_for_each(|by| self.adjust(by, inputs, (matrix, &rows), buffers))?;
            softmax_rows(buffers, len)?;
            after.iter().try_for_each(|by| self.adjust(by, inputs, (matrix, &rows), buffers))
        };
        attention(
            [0, 1, 2].map(|index| (inputs[index].slice(), &self.layouts[index])),
            (self.scale * factors.product::<f64>()) as f32,
            weigh,
            (run.outputs[0].slice_mut(), &self.layouts[3]),
        )
    }
}
