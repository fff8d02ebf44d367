//! Evaluating elementwise programs.
//!
//! The output is cut into blocks that fit the first-level cache, and each step of a [`Plan`] is one
//! vectorised loop over a block. Intermediate values thus never reach memory. Contiguous arrays are
//! read and written where they lie, and others are gathered into a register or scattered from one.

mod block;
mod loops;
mod plan;
mod special;
mod strided;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::ops::Range;

use pulp::Arch;
use smallvec::SmallVec;

use crate::base::{DType, Element, Result, Tensor, TensorMut, with_dtype};
use crate::kernels::expr::Scalar;
use crate::pool::try_parallel_for;
use block::Block;
pub(super) use loops::mover;
pub(crate) use plan::Plan;
use plan::{Action, Step};
use strided::Strided;

/// The most elements in a block.
const BLOCK: usize = 512;

/// Elements times steps in one piece of parallel work.
const PIECE: usize = 1 << 16;

/// Room for one block of any type. The padding keeps registers from sharing cache sets.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Register([u64; BLOCK + 24]);

/// The most registers that a thread keeps between calls.
const KEPT_REGISTERS: usize = 64;

thread_local! {
    static REGISTERS: RefCell<Vec<Register>> = const { RefCell::new(Vec::new()) };
}

/// One call of a plan.
struct Evaluation<'a> {
    plan: &'a Plan,
    scalars: &'a [Scalar],
    /// The inputs that are laid out like a dense output, with their slots.
    dense: SmallVec<[(usize, Tensor<'a>); 4]>,
    strided: Vec<Strided<'a>>,
    output: Tensor<'a>,
    strided_output: Option<Box<Strided<'a>>>,
    second: Option<(usize, Tensor<'a>)>,
    block: usize,
    arch: Arch,
}

impl Plan {
    /// Fills `output`, to whose shape the inputs broadcast. An input may be the very elements of the
    /// output, but must not overlap it otherwise.
    ///
    /// # Panics
    /// If the element types are not those of the program.
    pub(crate) fn run(
        &self,
        inputs: &[Tensor],
        scalars: &[Scalar],
        output: &mut TensorMut,
    ) -> Result<()> {
        self.run_pair(inputs, scalars, output, None)
    }

    /// Like `run`. A second result is dense and like the first, and overlaps nothing.
    pub(crate) fn run_pair(
        &self,
        inputs: &[Tensor],
        scalars: &[Scalar],
        output: &mut TensorMut,
        second: Option<&mut TensorMut>,
    ) -> Result<()> {
        assert!(inputs.iter().map(Tensor::dtype).eq(self.inputs.iter().copied()));
        assert_eq!(output.dtype(), self.dtype);
        let output = output.as_tensor();
        let (shape, count) = (output.shape(), output.shape().count());
        if count == 0 {
            return Ok(());
        }
        let mut call = Evaluation {
            plan: self,
            scalars,
            dense: SmallVec::new(),
            strided: Vec::new(),
            output,
            strided_output: None,
            second: self.second.zip(second.map(|second| second.as_tensor())),
            block: BLOCK,
            arch: Arch::new(),
        };
        for (slot, input) in inputs.iter().enumerate() {
            if input.layout().is_contiguous() && input.shape().count() == count {
                call.dense.push((slot, *input));
            } else {
                call.strided.push(Strided::new(*input, slot, shape)?);
            }
        }
        if !output.layout().is_contiguous() {
            call.strided_output = Some(Box::new(Strided::new(output, self.result, shape)?));
        }
        // In blocks of whole periods, a bias is the same each time and is gathered only once.
        if let Some(period) = call.strided.iter().map(|s| s.period).filter(|&p| p <= BLOCK).max() {
            call.block -= BLOCK % period;
        }
        let work = self.cost + call.strided.len();
        if count.saturating_mul(work) <= PIECE {
            return call.piece(0..count);
        }
        let piece = (PIECE / work).max(8 * BLOCK).next_multiple_of(call.block);
        try_parallel_for(count.div_ceil(piece), |index| {
            call.piece(index * piece..count.min((index + 1) * piece))
        })
    }
}

impl Evaluation<'_> {
    /// Computes the elements at `range`, which starts at a whole number of blocks.
    fn piece(&self, range: Range<usize>) -> Result<()> {
        REGISTERS.with_borrow_mut(|registers| {
            let needed = self.plan.registers + self.strided.len();
            if registers.len() < needed {
                registers.resize(needed, Register([0; _]));
            }
            let result = self.blocks(range, &mut registers[..needed]);
            if needed > KEPT_REGISTERS {
                *registers = Vec::new();
            }
            result
        })
    }

    fn blocks(&self, range: Range<usize>, registers: &mut [Register]) -> Result<()> {
        let plan = self.plan;
        let (own, gathered) = registers.split_at_mut(plan.registers);
        // The address of the current block of each input, and then of each register.
        let (mut few, mut many) = ([std::ptr::null_mut::<u8>(); 16], Vec::new());
        let count = plan.inputs.len() + own.len();
        let slots = few.get_mut(..count).unwrap_or_else(|| {
            many.resize(count, std::ptr::null_mut());
            &mut many
        });
        for (slot, register) in slots[plan.inputs.len()..].iter_mut().zip(own) {
            *slot = register.0.as_mut_ptr().cast();
        }
        let spare = slots[plan.result];
        let at = |tensor: &Tensor, start: usize| {
            tensor.as_ptr().wrapping_add(start * tensor.dtype().size()).cast_mut()
        };

        for step in &plan.setup {
            let len = if matches!(step.action, Action::Splat(_)) { range.len() } else { 1 };
            // SAFETY: these steps use only registers.
            unsafe { self.step(step, slots, len.min(self.block)) }?;
        }
        let mut start = range.start;
        let mut sources = Vec::from_iter(self.strided.iter().map(|input| input.cursor(start)));
        let mut sink = self.strided_output.as_ref().map(|output| output.cursor(start));
        while start < range.end {
            let block = start..range.end.min(start + self.block);
            for (slot, array) in self.dense.iter().chain(&self.second) {
                slots[*slot] = at(array, start);
            }
            for ((input, source), register) in
                self.strided.iter().zip(&mut sources).zip(&mut *gathered)
            {
                if start == range.start
                    || input.period > self.block
                    || !self.block.is_multiple_of(input.period)
                {
                    let register = register.0.as_mut_ptr().cast();
                    // SAFETY: a register has room for a block and its padding.
                    slots[input.slot] = unsafe { source.gather(block.len(), register, self.arch) };
                }
            }
            // A loop must not write what it reads, so an update in place goes through a register.
            let target = at(&self.output, start);
            let direct = self.strided_output.is_none()
                && plan.last_reads.iter().all(|&slot| slots[slot] != target);
            slots[plan.result] = if direct { target } else { spare };
            for step in &plan.steps {
                // SAFETY: every slot now addresses this block of its value.
                unsafe { self.step(step, slots, block.len()) }?;
            }
            start = block.end;
            // SAFETY: the register holds the block's results, and no other piece writes this block.
            unsafe {
                match &mut sink {
                    Some(sink) => sink.scatter(block.len(), spare, self.arch),
                    None if direct => {}
                    None => target.copy_from_nonoverlapping(spare, block.len() * plan.dtype.size()),
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// Each slot that `step` names addresses `len` elements of the type that the plan gave it, and
    /// the one that it writes overlaps no other.
    #[inline(always)]
    unsafe fn step(&self, step: &Step, slots: &[*mut u8], len: usize) -> Result<()> {
        let (out, args) = (slots[step.out], step.args.map(|slot| slots[slot].cast_const()));
        // SAFETY: the caller's promise. Words are written to registers, which are aligned.
        unsafe {
            match step.action {
                Action::Word(bits) => out.cast::<u64>().write(bits),
                Action::Scalar(index) => out.cast::<u64>().write(self.scalars[index].to_bits()),
                Action::Splat(dtype) => mover(dtype)(self.arch, args[0], 0, out, 1, len),
                Action::Loop(run) => run(&Block::new(self.arch, out, args, len)),
                Action::Check(fault, dtype) => {
                    let failed = std::slice::from_raw_parts(args[1], len);
                    if failed.iter().fold(0, |any, flag| any | flag) != 0 {
                        let index = failed.iter().take_while(|&&flag| flag == 0).count();
                        return Err(fault.error(element(args[0], dtype, index)));
                    }
                }
            }
        }
        Ok(())
    }
}

/// # Safety
/// `values` holds more than `index` elements of `dtype`.
unsafe fn element(values: *const u8, dtype: DType, index: usize) -> f64 {
    // SAFETY: the caller's promise.
    with_dtype!(dtype, T => unsafe { *values.cast::<T>().add(index) }.to_f64())
}
