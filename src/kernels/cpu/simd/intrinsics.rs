//! What pulp lacks: chiefly reading and writing some of a vector's lanes, without touching the memory
//! under the others.
//!
//! On x86-64, a vector of 64 bytes exists only where the processor has AVX-512, and one of 32 only
//! where it has AVX2. On aarch64, one of 16 bytes is NEON's.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::ops::{BitOrAssign, Range};

use pulp::Simd;

#[cfg(target_arch = "aarch64")]
use super::neon;
use super::{Real, Vector};

/// A set of lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mask(u32);

impl Mask {
    pub(crate) const NONE: Mask = Mask(0);

    /// The first `count` lanes.
    #[inline(always)]
    pub(crate) fn first(count: usize) -> Mask {
        Mask(((1u64 << count) - 1) as u32)
    }

    /// These lanes, for [`Vector::read_spaced`] with this stride.
    pub(crate) fn spaced(lanes: Range<usize>, stride: usize) -> Mask {
        let (scale, kept) = if stride == 2 { (2, 0x5555_5555) } else { (1, u32::MAX) };
        Mask(Mask::first(scale * lanes.end).0 & !Mask::first(scale * lanes.start).0 & kept)
    }

    #[inline(always)]
    pub(crate) fn has(self, lane: usize) -> bool {
        self.0 >> lane & 1 == 1
    }

    #[cfg(target_arch = "aarch64")]
    #[inline(always)]
    pub(super) fn has_first(self, count: usize) -> bool {
        !self.0 & Mask::first(count).0 == 0
    }
}

impl BitOrAssign for Mask {
    fn bitor_assign(&mut self, other: Mask) {
        self.0 |= other.0;
    }
}

impl<S: Simd, T: Real> Vector<S, T> {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    const SIZES: (usize, usize) = (size_of::<T::Raw<S>>(), size_of::<T>());

    /// # Safety
    /// `R` is a register of the same size.
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    #[inline(always)]
    unsafe fn from_register<R>(simd: S, register: R) -> Self {
        // SAFETY: the caller's promise, and any bytes are a vector.
        Vector(simd, unsafe { (&raw const register).cast::<T::Raw<S>>().read() })
    }

    /// # Safety
    /// `R` is a register of the same size.
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    #[inline(always)]
    unsafe fn register<R>(self) -> R {
        // SAFETY: the caller's promise, and any bytes are a register.
        unsafe { (&raw const self.1).cast::<R>().read() }
    }

    /// The same vector. The compiler moves no later load ahead of its computation.
    #[inline(always)]
    pub(crate) fn settled(self) -> Self {
        #[cfg(target_arch = "x86_64")]
        macro_rules! settle {
            ($bytes:literal, $feature:literal, $register:ty, $class:ident) => {
                if const { Self::SIZES.0 == $bytes } {
                    #[inline]
                    #[target_feature(enable = $feature)]
                    fn settle(mut register: $register) -> $register {
                        // SAFETY: there is no instruction.
                        unsafe {
                            std::arch::asm!("/* {0} */", inout($class) register, options(nostack, preserves_flags))
                        };
                        register
                    }
                    // SAFETY: the size of the vector shows what the processor has.
                    return unsafe { Self::from_register(self.0, settle(self.register())) };
                }
            };
        }
        #[cfg(target_arch = "x86_64")]
        {
            settle!(64, "avx512f", __m512, zmm_reg);
            settle!(32, "avx", __m256, ymm_reg);
        }
        #[cfg(target_arch = "aarch64")]
        if const { Self::SIZES.0 == 16 } {
            // SAFETY: the vector has the size of the register.
            return unsafe { Self::from_register(self.0, neon::settled(self.register())) };
        }
        self
    }

    /// Each lane brought within the bounds. NaN passes.
    #[inline(always)]
    pub(crate) fn clamp(self, [least, greatest]: [Self; 2]) -> Self {
        #[cfg(target_arch = "x86_64")]
        if const { Self::SIZES.0 == 32 && Self::SIZES.1 == 4 } {
            // SAFETY: the size of the vector shows what the processor has.
            return unsafe {
                // These give their second operand if either is NaN.
                let raised = _mm256_max_ps(least.register(), self.register());
                Self::from_register(self.0, _mm256_min_ps(greatest.register(), raised))
            };
        }
        #[cfg(target_arch = "aarch64")]
        if const { Self::SIZES.0 == 16 && Self::SIZES.1 == 4 } {
            // SAFETY: the vector has the size of the register.
            return unsafe {
                let bounds = [least.register(), greatest.register()];
                Self::from_register(self.0, neon::clamp(self.register(), bounds))
            };
        }
        let raised = self.if_at_most(least, least, self);
        greatest.if_at_most(raised, greatest, raised)
    }

    /// The lanes of `mask`, and zeros in the others.
    ///
    /// # Safety
    /// The values in those lanes may be read.
    #[inline(always)]
    pub(crate) unsafe fn read_masked(simd: S, from: *const T, mask: Mask) -> Self {
        // SAFETY: the caller's promise, and the size of the vector shows what the processor has.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if const { Self::SIZES.0 == 64 && Self::SIZES.1 == 4 } {
                return Self::from_register(
                    simd,
                    _mm512_maskz_loadu_ps(mask.0 as u16, from.cast()),
                );
            } else if const { Self::SIZES.0 == 64 } {
                return Self::from_register(simd, _mm512_maskz_loadu_pd(mask.0 as u8, from.cast()));
            } else if const { Self::SIZES.0 == 32 } {
                // The instruction looks at the top bit of every four bytes.
                let shifts = match size_of::<T>() {
                    4 => _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24),
                    _ => _mm256_setr_epi32(31, 31, 30, 30, 29, 29, 28, 28),
                };
                let signs = _mm256_sllv_epi32(_mm256_set1_epi32(mask.0 as i32), shifts);
                return Self::from_register(simd, _mm256_maskload_ps(from.cast(), signs));
            }
            #[cfg(target_arch = "aarch64")]
            if const { Self::SIZES.0 == 16 } {
                return Self::from_register(simd, neon::read_masked(from, mask));
            }
            Self::gather(simd, from, 1, mask)
        }
    }

    /// Every `stride`th value from `from` in the lanes of `mask`, and zeros in the others.
    ///
    /// # Safety
    /// `mask` comes from [`Mask::spaced`] with this stride, and those lanes' values may be read.
    #[inline(always)]
    pub(crate) unsafe fn read_spaced(simd: S, from: *const T, stride: usize, mask: Mask) -> Self {
        // SAFETY: the caller's promise. The mask for a stride of two spans two vectors.
        unsafe {
            match stride {
                1 => Self::read_masked(simd, from, mask),
                2 => {
                    let (next, rest) =
                        (from.wrapping_add(Self::LANES), Mask(mask.0 >> Self::LANES));
                    Self::read_masked(simd, from, mask).evens(Self::read_masked(simd, next, rest))
                }
                _ => Self::gather(simd, from, stride, mask),
            }
        }
    }

    /// # Safety
    /// For each lane of `mask`, the value that many strides after `from` may be read.
    #[inline(always)]
    unsafe fn gather(simd: S, from: *const T, stride: usize, mask: Mask) -> Self {
        let mut vector = Self::splat(simd, T::zero());
        let mut left = mask.0 & Mask::first(Self::LANES).0;
        while left != 0 {
            let lane = left.trailing_zeros() as usize;
            // SAFETY: the caller's promise, and the vector has this lane.
            unsafe {
                *(&raw mut vector.1).cast::<T>().add(lane) = *from.wrapping_add(lane * stride)
            };
            left &= left - 1;
        }
        vector
    }

    /// The even lanes of `self`, and then those of `next`.
    #[inline(always)]
    fn evens(self, next: Self) -> Self {
        let simd = self.0;
        // SAFETY: the size of the vector shows what the processor has, and the pair has twice its lanes.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if const { Self::SIZES.0 == 64 } {
                let order = match size_of::<T>() {
                    4 => {
                        _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30)
                    }
                    _ => {
                        _mm512_setr_epi32(0, 1, 4, 5, 8, 9, 12, 13, 16, 17, 20, 21, 24, 25, 28, 29)
                    }
                };
                let evens = _mm512_permutex2var_ps(self.register(), order, next.register());
                return Self::from_register(simd, evens);
            } else if const { Self::SIZES.0 == 32 } {
                let halves = match size_of::<T>() {
                    4 => _mm256_shuffle_ps::<0x88>(self.register(), next.register()),
                    _ => _mm256_shuffle_ps::<0x44>(self.register(), next.register()),
                };
                let evens = _mm256_permute4x64_pd::<0xd8>(_mm256_castps_pd(halves));
                return Self::from_register(simd, evens);
            }
            #[cfg(target_arch = "aarch64")]
            if const { Self::SIZES.0 == 16 } {
                return Self::from_register(
                    simd,
                    neon::evens::<T>(self.register(), next.register()),
                );
            }
            let pair = [self.1, next.1];
            Self::gather(simd, pair.as_ptr().cast(), 2, Mask::first(Self::LANES))
        }
    }

    /// The first `len` lanes, and zeros in the others.
    ///
    /// # Safety
    /// `len` is at most `LANES`, and that many values may be read.
    #[inline(always)]
    pub(crate) unsafe fn read_first(simd: S, from: *const T, len: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::read_masked(simd, from, Mask::first(len)) }
    }

    /// Writes the first `len` lanes.
    ///
    /// # Safety
    /// `len` is at most `LANES`, and that many values may be written.
    #[inline(always)]
    pub(crate) unsafe fn write_first(self, to: *mut T, len: usize) {
        // SAFETY: the caller's promise, and the size of the vector shows what the processor has.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            if const { Self::SIZES.0 == 64 && Self::SIZES.1 == 4 } {
                return _mm512_mask_storeu_ps(
                    to.cast(),
                    Mask::first(len).0 as u16,
                    self.register(),
                );
            } else if const { Self::SIZES.0 == 64 } {
                return _mm512_mask_storeu_pd(to.cast(), Mask::first(len).0 as u8, self.register());
            }
            // AVX2's masked store is slow on many processors, and NEON has none.
            if len == Self::LANES {
                self.write(to)
            } else {
                T::raw_store_part(self.0, std::slice::from_raw_parts_mut(to, len), self.1)
            }
        }
    }
}
