//! A linear recurrence, of which running products and all their derivatives are made.

use smallvec::smallvec;

use super::axes::{lanes, resolve};
use super::elementwise::Formula;
use crate::base::{Element, Result, Spec, with_float};
use crate::kernels::cpu::reduce::Lanes;
use crate::kernels::cuda::scan::recur;
use crate::ndarray::NDArray;
use crate::operator::{Forward, Gradient, Operator, Signature, Slot, Specs};
use crate::operator::{To, Traits, expect, known, only};

/// Along `axis`, each result is its term plus the result before it times the link between the two.
/// There is one link fewer than there are terms.
pub(crate) struct Recurrence {
    pub(crate) name: &'static str,
    pub(crate) axis: isize,
    /// Whether it runs from the end, as the gradient's does.
    pub(crate) backwards: bool,
}

impl Recurrence {
    /// `y` holds the terms at first.
    fn scan<T: Element>(&self, y: &mut [T], links: &[T], Lanes { outer, len, inner }: Lanes) {
        let count = len.saturating_sub(1);
        for (lane, step) in (0..outer).flat_map(|lane| (0..count).map(move |step| (lane, step))) {
            let link = if self.backwards { count - 1 - step } else { step };
            let (low, high) = y[(lane * len + link) * inner..][..2 * inner].split_at_mut(inner);
            let (from, to) = if self.backwards { (high, low) } else { (low, high) };
            for ((to, from), link) in
                to.iter_mut().zip(from).zip(&links[(lane * count + link) * inner..])
            {
                *to = T::from_f64(to.to_f64() + from.to_f64() * link.to_f64());
            }
        }
    }
}

impl Operator for Recurrence {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> Signature<'_> {
        Signature::new(&["terms", "links"])
    }

    fn traits(&self) -> Traits {
        Traits { gpu: true, ..Traits::FLOAT }
    }

    fn infer(&self, inputs: &mut [Option<Spec>]) -> Result<Specs> {
        let terms = known(inputs, 0)?.clone();
        let (axis, mut links) = (resolve(self.axis, &terms.shape)?, terms.clone());
        links.shape[axis] = links.shape[axis].saturating_sub(1);
        expect(&mut inputs[1], "links", links)?;
        Ok(smallvec![terms])
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let (terms, links, y) = (run.inputs[0], run.inputs[1], &mut run.outputs[0]);
        let lanes = lanes(self.axis, terms.shape())?;
        if let Some(gpu) = run.gpu {
            return recur(gpu, [&terms, &links], y, lanes, self.backwards);
        }
        with_float!(terms.dtype(), T => {
            y.slice_mut::<T>().copy_from_slice(terms.slice());
            self.scan(y.slice_mut::<T>(), links.slice(), lanes);
            Ok(())
        })
    }

    fn keeps(&self, slot: Slot, _: &[bool]) -> bool {
        slot != Slot::Input(0)
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        static PRODUCT: Formula = Formula::new("multiply", |x, _| x[0] * x[1]);
        let (cx, links, y) = (step.cx, step.input(1)?, step.output(0)?);
        let op = Recurrence { backwards: !self.backwards, ..*self };
        let by_terms = only(cx.invoke(op, &[step.out_grad(0)?, links.clone()], To::New)?);
        let axis = resolve(self.axis, y.shape())?;
        let ends = |x: &NDArray, high: bool| -> Result<_> {
            Ok(x.view(x.layout().slice(axis, high.into(), links.shape()[axis], 1)?))
        };
        let factors = [ends(y, self.backwards)?, ends(&by_terms, !self.backwards)?];
        let by_links = step.wants(1).then(|| PRODUCT.apply(cx, &factors, &[]));
        Ok(vec![Some(by_terms), by_links.transpose()?])
    }
}
