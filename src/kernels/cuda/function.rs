//! Kernels that call one function template of a .cuh file. Their parameters are generated from the
//! arguments, so the compiler checks each call.
//!
//! The functions count in `Index`, a signed type that has room for twice any size and array of the call.

use std::fmt::Write;

use smallvec::SmallVec;

use super::Queue;
use super::fused::FUNCTIONS;
use super::queue::type_name;
use crate::base::{DType, Error, Result, Tensor, TensorMut};
use crate::cuda::Grid;

const LANES: &str = include_str!("lanes.cuh");

/// As in lanes.cuh.
pub(super) const THREADS: usize = 256;

/// Below this, sizes are counted in 32 bits.
const NARROW: usize = 1 << 30;

/// What the source of a kernel knows of an argument.
#[derive(Clone, Copy, Hash)]
enum Kind {
    Input(DType),
    Output(DType),
    Number(DType),
    Size,
    Report,
    /// Its value is compiled in.
    Fixed(u8),
}

/// One argument of a function. An array must be contiguous, and one that is written overlaps no other.
#[derive(Clone, Copy)]
pub(super) struct Argument {
    kind: Kind,
    word: u64,
    /// How far the function may have to count for it.
    extent: usize,
}

/// The arguments that these arrays, sizes, flags and `f64`s make.
macro_rules! arguments {
    ($($value:expr),* $(,)?) => { [$($crate::kernels::cuda::function::Argument::from($value)),*] };
}
pub(super) use arguments;

impl Argument {
    /// `value`, rounded to `dtype`.
    pub(super) fn number(dtype: DType, value: f64) -> Argument {
        Argument { kind: Kind::Number(dtype), word: dtype.word(value), extent: 0 }
    }

    /// A number that the kernel is compiled for.
    pub(super) fn fixed(value: u8) -> Argument {
        Argument { kind: Kind::Fixed(value), word: 0, extent: 0 }
    }

    /// A size, from which the function computes numbers up to `extent`.
    pub(super) fn reaching(size: usize, extent: usize) -> Argument {
        Argument { extent: extent.max(size), ..size.into() }
    }

    /// An array to read, or a null pointer to `dtype`.
    pub(super) fn input(array: Option<&Tensor>, dtype: DType) -> Argument {
        array.map_or(Argument { kind: Kind::Input(dtype), word: 0, extent: 0 }, Argument::from)
    }

    /// An array to write, or a null pointer to `dtype`.
    pub(super) fn output(array: Option<&mut TensorMut>, dtype: DType) -> Argument {
        array.map_or(Argument { kind: Kind::Output(dtype), word: 0, extent: 0 }, Argument::from)
    }

    /// What [`Queue::report`] gave, or zero if nothing can fail.
    pub(super) fn report(address: u64) -> Argument {
        Argument { kind: Kind::Report, word: address, extent: 0 }
    }
}

impl From<&Tensor<'_>> for Argument {
    fn from(array: &Tensor) -> Argument {
        assert!(array.layout().is_contiguous(), "the array is strided");
        let (word, extent) = (array.as_ptr() as u64, array.shape().count());
        Argument { kind: Kind::Input(array.dtype()), word, extent }
    }
}

impl From<&mut TensorMut<'_>> for Argument {
    fn from(array: &mut TensorMut) -> Argument {
        Argument { kind: Kind::Output(array.dtype()), ..Argument::from(&array.as_tensor()) }
    }
}

impl From<usize> for Argument {
    fn from(size: usize) -> Argument {
        Argument { kind: Kind::Size, word: size as u64, extent: size }
    }
}

impl From<f64> for Argument {
    fn from(value: f64) -> Argument {
        Argument::number(DType::F64, value)
    }
}

impl From<bool> for Argument {
    fn from(flag: bool) -> Argument {
        Argument::fixed(flag.into())
    }
}

/// How the threads of a kernel find their work.
pub(super) struct Schedule<'a> {
    pub(super) blocks: usize,
    /// The kernel's first parameters, and their values.
    pub(super) parameters: (&'static str, &'a [usize]),
    /// A statement or a condition that declares `work`, the function's first argument.
    pub(super) start: &'static str,
}

impl Queue {
    /// Enqueues `function(i, arguments...)` of `source` for each `i` below `count`, a thread each.
    pub(super) fn for_each(
        &self,
        (source, function): (&'static str, &'static str),
        count: usize,
        arguments: &[Argument],
    ) -> Result<()> {
        let schedule = Schedule {
            blocks: count.div_ceil(THREADS),
            parameters: ("Index count", &[count]),
            start: "if (const Index work = Index(blockIdx.x) * blockDim.x + threadIdx.x; work < count)",
        };
        self.call((source, function), schedule, arguments)
    }

    /// The name of `function` is unique among all files, and determines the form of `schedule`.
    pub(super) fn call(
        &self,
        (source, function): (&'static str, &'static str),
        Schedule { blocks, parameters: (leading, sizes), start }: Schedule,
        arguments: &[Argument],
    ) -> Result<()> {
        if blocks == 0 {
            return Ok(());
        }
        let blocks = i32::try_from(blocks).map_err(|_| Error::argument("it has too many lanes"))?;
        let kinds: SmallVec<[Kind; 24]> = arguments.iter().map(|a| a.kind).collect();
        // Counting costs little beside `Float64` data, and so both widths are in everyday use.
        let is_wide = matches!(kinds[0], Kind::Input(DType::F64))
            || arguments.iter().map(|a| &a.extent).chain(sizes).any(|&extent| extent >= NARROW);
        let kernel = self.kernel((function, &kinds, is_wide), || {
            let (mut declared, mut passed) = (String::new(), String::new());
            for (at, &kind) in kinds.iter().enumerate() {
                let (kind, value) = match kind {
                    Kind::Input(dtype) => {
                        (format!("const {}* __restrict__", type_name(dtype)), None)
                    }
                    Kind::Output(dtype) => (format!("{}* __restrict__", type_name(dtype)), None),
                    Kind::Number(dtype) => (type_name(dtype).to_owned(), None),
                    Kind::Size => ("Index".to_owned(), None),
                    Kind::Report => ("u64*".to_owned(), None),
                    Kind::Fixed(value) => ("u8".to_owned(), Some(value.to_string())),
                };
                let _ = write!(declared, ", {kind} a{at}");
                let _ = write!(passed, ", {}", value.unwrap_or(format!("a{at}")));
            }
            let index = if is_wide { "i64" } else { "i32" };
            format!(
                "typedef {index} Index;\n{FUNCTIONS}\n{LANES}\n{source}
                __global__ void __launch_bounds__({THREADS}) run({leading}{declared}) {{
                    {start} {function}(work{passed});
                }}"
            )
        })?;
        let words = sizes.iter().map(|&size| size as u64).chain(arguments.iter().map(|a| a.word));
        let (blocks, threads) = ([blocks as u32, 1, 1], [THREADS as u32, 1, 1]);
        let grid = Grid { blocks, threads, shared_bytes: 0 };
        // SAFETY: the source declares a parameter for each word, in their order.
        unsafe { self.stream.launch(kernel, grid, &words.collect::<SmallVec<[u64; 32]>>()) }
    }
}
