//! NEON's forms of what `intrinsics` offers. Every aarch64 processor that the crate builds for has it.
//!
//! A register is passed as four `u32`s. `T` is what its lanes are, `f32` or `f64`.

use std::arch::aarch64::*;
use std::arch::asm;

use super::{Mask, each};

#[inline(always)]
pub(super) fn settled(mut register: uint32x4_t) -> uint32x4_t {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {0:v} */", inout(vreg) register, options(nostack, preserves_flags)) };
    register
}

/// NEON has no masked load, so each lane is loaded by itself unless all are wanted.
///
/// # Safety
/// The values in the lanes of `mask` may be read.
#[inline(always)]
pub(super) unsafe fn read_masked<T>(from: *const T, mask: Mask) -> uint32x4_t {
    let lanes = 16 / size_of::<T>();
    // SAFETY: the caller's promise.
    unsafe {
        if mask.has_first(lanes) {
            return vld1q_u32(from.cast());
        }
        let mut register = vdupq_n_u32(0);
        macro_rules! read_words {
            ($($word:literal)*) => {$(
                if mask.has($word * lanes / 4) {
                    register = vld1q_lane_u32::<$word>(from.cast::<u32>().wrapping_add($word), register);
                }
            )*};
        }
        read_words!(0 1 2 3);
        register
    }
}

/// The even lanes of `first`, and then those of `second`.
#[inline(always)]
pub(super) fn evens<T>(first: uint32x4_t, second: uint32x4_t) -> uint32x4_t {
    // SAFETY: the processor has NEON.
    unsafe {
        match size_of::<T>() {
            4 => vuzp1q_u32(first, second),
            _ => vcombine_u32(vget_low_u32(first), vget_low_u32(second)),
        }
    }
}

/// Covers a block with squares one register wide, of which the last ones may overlap.
///
/// # Safety
/// Both blocks are valid memory, at least 16 bytes each way, and do not overlap.
pub(in crate::kernels::cpu) unsafe fn transpose<T>(
    [rows, columns]: [usize; 2],
    (from, from_stride): (*const T, usize),
    (to, to_stride): (*mut T, usize),
) {
    let side = 16 / size_of::<T>();
    each!(down in rows.div_ceil(side), {
        let row = (down * side).min(rows - side);
        each!(across in columns.div_ceil(side), {
            let column = (across * side).min(columns - side);
            // SAFETY: a square from `row` and `column` lies in the block.
            unsafe {
                let (from, to) = (from.add(row * from_stride + column), to.add(column * to_stride + row));
                let load = |row: usize| vld1q_u32(from.add(row * from_stride).cast());
                // Stores the low halves of two registers in one column, and their high halves in another.
                let store = |[low, high]: [usize; 2], a: uint32x4_t, b: uint32x4_t| {
                    vst1q_u32(to.add(low * to_stride).cast(), vcombine_u32(vget_low_u32(a), vget_low_u32(b)));
                    vst1q_u32(to.add(high * to_stride).cast(), vcombine_u32(vget_high_u32(a), vget_high_u32(b)));
                };
                let (a, b) = (load(0), load(1));
                if side == 2 {
                    store([0, 1], a, b);
                } else {
                    let (c, d) = (load(2), load(3));
                    store([0, 2], vtrn1q_u32(a, b), vtrn1q_u32(c, d));
                    store([1, 3], vtrn2q_u32(a, b), vtrn2q_u32(c, d));
                }
            }
        });
    });
}

/// Each lane of `f32` brought within the bounds. pulp's comparisons go lane by lane until late in the
/// compilation, so a loop of them over a tile is not unrolled, and the tile then lives in memory.
#[inline(always)]
pub(super) fn clamp(values: float32x4_t, [least, greatest]: [float32x4_t; 2]) -> float32x4_t {
    // SAFETY: the processor has NEON.
    unsafe {
        let raised = vbslq_f32(vcleq_f32(values, least), least, values);
        vbslq_f32(vcleq_f32(greatest, raised), greatest, raised)
    }
}

#[inline(always)]
pub(super) fn prefetch(address: *const u8) {
    // SAFETY: the instruction never faults and changes no value.
    unsafe {
        asm!("prfm pldl2keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags))
    }
}
