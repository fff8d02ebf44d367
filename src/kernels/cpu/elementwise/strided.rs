//! Reading and writing, a block at a time, the arrays that are not laid out like a dense output.

use pulp::Arch;

use super::loops::{Mover, mover};
use crate::base::{Result, Shape, Tensor};
use crate::kernels::cpu::rows::{Rows, Walk};

/// A repeated element fills up to this many places sooner by whole cache lines than by a `Mover`.
const SHORT: usize = 128;

/// An array whose elements do not simply follow those of the output in memory.
pub(super) struct Strided<'a> {
    tensor: Tensor<'a>,
    /// The slot of the plan that it fills or empties.
    pub(super) slot: usize,
    rows: Rows,
    /// After how many elements of the output its values repeat.
    pub(super) period: usize,
}

impl<'a> Strided<'a> {
    pub(super) fn new(tensor: Tensor<'a>, slot: usize, shape: &Shape) -> Result<Self> {
        let layout = tensor.layout().broadcast_to(shape)?;
        let dims = shape.iter().zip(layout.strides());
        let period = dims.skip_while(|&(&n, &stride)| n == 1 || stride == 0).map(|(n, _)| n);
        Ok(Strided { tensor, slot, period: period.product(), rows: Rows::new(&[&layout]) })
    }

    pub(super) fn cursor(&self, start: usize) -> Cursor<'_> {
        let (dtype, first) = (self.tensor.dtype(), self.tensor.as_ptr().cast_mut());
        let (walk, step, copy) = (self.rows.walk(start), self.rows.steps()[0], mover(dtype));
        Cursor { walk, first, size: dtype.size(), step, copy, repeated: None }
    }
}

/// How far a piece of work has come in a strided array.
pub(super) struct Cursor<'a> {
    walk: Walk<'a, 1>,
    first: *mut u8,
    size: usize,
    step: isize,
    copy: Mover,
    /// The offset of the element that the register is full of.
    repeated: Option<isize>,
}

impl Cursor<'_> {
    /// The address of the next `count` elements, which are copied to `register` unless they are
    /// neighbours in memory.
    ///
    /// # Safety
    /// `register` has room for them and a cache line more. It is the same each time, and `count` never grows.
    #[inline(always)]
    pub(super) unsafe fn gather(&mut self, count: usize, register: *mut u8, arch: Arch) -> *mut u8 {
        let (mut result, mut to) = (register, register);
        self.walk.advance(count, |[at], len| {
            let address = self.first.wrapping_offset(at * self.size as isize);
            let repeated = (self.step == 0 && len == count).then_some(at);
            if self.step == 1 && len == count {
                result = address;
            } else if self.step == 0 && self.size == 4 && len <= SHORT {
                // SAFETY: `Rows` stays inside the array, and a register has room to spare.
                unsafe {
                    let values = [address.cast::<u32>().read(); 16];
                    (0..len.div_ceil(16)).for_each(|i| to.cast::<[u32; 16]>().add(i).write(values));
                }
            } else if repeated.is_none() || repeated != self.repeated {
                // SAFETY: `Rows` stays inside the array, and the parts add up to `count`.
                unsafe { (self.copy)(arch, address, self.step, to, 1, len) };
            }
            (self.repeated, to) = (repeated, to.wrapping_add(len * self.size));
        });
        result
    }

    /// # Safety
    /// `values` holds the next `count` elements, which this thread alone may write.
    pub(super) unsafe fn scatter(&mut self, count: usize, mut values: *const u8, arch: Arch) {
        self.walk.advance(count, |[at], len| {
            let address = self.first.wrapping_offset(at * self.size as isize);
            // SAFETY: as in `gather`.
            unsafe { (self.copy)(arch, values, 1, address, self.step, len) };
            values = values.wrapping_add(len * self.size);
        });
    }
}
