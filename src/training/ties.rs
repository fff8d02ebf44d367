//! Finding the parameters that share elements, and moving values between two views of them.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ops::Range;

use crate::base::{Error, Layout, Result, Spec};
use crate::ndarray::NDArray;
use crate::operator::Context;

/// Where an array's elements lie in its storage, which this does not keep alive.
pub(crate) struct Footprint {
    layout: Layout,
    capacity: usize,
}

impl Footprint {
    pub(crate) fn of(array: &NDArray) -> Footprint {
        Footprint { layout: array.layout().clone(), capacity: array.capacity() }
    }

    /// `values`, one for each element of this view, in the arrangement of `other`, which is a view
    /// of the same elements.
    pub(crate) fn rearrange(
        &self,
        cx: &Context,
        values: &NDArray,
        other: &Footprint,
    ) -> Result<NDArray> {
        if values.shape() != self.layout.shape() {
            let (given, wanted) = (values.shape(), self.layout.shape());
            return Err(Error::shape(format!("a tied parameter has shape {wanted}, not {given}")));
        }
        if self.layout == other.layout {
            return Ok(values.clone());
        }
        let whole = cx.full(Spec::new(values.dtype(), [self.capacity]), values.device(), 0.0)?;
        cx.assign(&whole.view(self.layout.clone()), values)?;
        cx.copy(&whole.view(other.layout.clone()))
    }
}

/// The positions in its storage that an array covers.
struct Positions<'a> {
    array: &'a NDArray,
    span: Range<isize>,
    /// A bit for each position. Only views with gaps ever need them.
    bits: OnceCell<Vec<u64>>,
}

impl<'a> Positions<'a> {
    fn of(array: &'a NDArray) -> Self {
        let layout = array.layout();
        let mut span = layout.offset() as isize..layout.offset() as isize + 1;
        for (&n, &stride) in layout.shape().iter().zip(layout.strides()) {
            *(if stride < 0 { &mut span.start } else { &mut span.end }) +=
                (n as isize - 1) * stride;
        }
        Positions { array, span, bits: OnceCell::new() }
    }

    fn has_gaps(&self) -> bool {
        self.span.len() != self.array.shape().count() || self.array.layout().repeats()
    }

    fn bits(&self) -> &[u64] {
        fn mark(bits: &mut [u64], at: isize, shape: &[usize], strides: &[isize]) {
            let Some((&n, inner)) = shape.split_first() else {
                return bits[at as usize / 64] |= 1 << (at % 64);
            };
            (0..n as isize).for_each(|i| mark(bits, at + i * strides[0], inner, &strides[1..]));
        }
        self.bits.get_or_init(|| {
            let (mut bits, layout) =
                (vec![0; self.array.capacity().div_ceil(64)], self.array.layout());
            mark(&mut bits, layout.offset() as isize, layout.shape(), layout.strides());
            bits
        })
    }

    /// Nothing if the two share no position, and otherwise whether they share all.
    fn overlap(&self, other: &Positions) -> Option<bool> {
        if self.span.end <= other.span.start || other.span.end <= self.span.start {
            return None;
        }
        if self.array.layout() == other.array.layout() || !(self.has_gaps() || other.has_gaps()) {
            return Some(self.span == other.span);
        }
        let (ours, theirs) = (self.bits(), other.bits());
        ours.iter().zip(theirs).any(|(a, b)| a & b != 0).then(|| ours == theirs)
    }
}

/// Each two of `arrays` that share an element: the earlier index, the later, and whether they share
/// all their elements.
pub(crate) fn overlaps(arrays: &[NDArray]) -> Vec<(usize, usize, bool)> {
    let mut by_storage: HashMap<usize, Vec<(usize, Positions)>> = HashMap::new();
    let mut found = Vec::new();
    for (later, array) in arrays.iter().enumerate().filter(|(_, a)| a.shape().count() > 0) {
        let (seen, ours) = (by_storage.entry(array.var().id()).or_default(), Positions::of(array));
        found
            .extend(seen.iter().filter_map(|(i, theirs)| Some((*i, later, ours.overlap(theirs)?))));
        seen.push((later, ours));
    }
    found
}
