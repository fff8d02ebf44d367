//! Convolution by cuDNN 9.

mod algorithms;
mod api;
mod descriptors;

use std::collections::HashMap;
use std::ffi::c_int;
use std::ptr::null_mut;

use cudarc::cudnn::sys::cudnnHandle_t;

use super::Stream;
use super::library::{MakeRoom, factors};
use crate::base::{DType, Error, Result};
use algorithms::Algorithm;
use api::{Cudnn, cudnn};
pub(crate) use descriptors::Descriptors;

/// A device forgets its plans when it has this many. Planning again makes the same choices.
const MOST_PLANS: usize = 4096;

/// Succeeds if a cuDNN that serves the driver and its devices is installed, or says what to install.
pub(crate) fn require() -> Result<()> {
    cudnn().map(drop)
}

/// A convolution of contiguous `(batch, channel, height, width)` images.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Problem {
    pub(crate) dtype: DType,
    /// Those of the input, the weight and the output.
    pub(crate) shapes: [[usize; 4]; 3],
    pub(crate) pad: [usize; 2],
    pub(crate) stride: [usize; 2],
    pub(crate) dilation: [usize; 2],
    pub(crate) groups: usize,
}

/// Which of a problem's three arrays, or its gradient, is computed from the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pass {
    Input,
    Weight,
    Output,
}

struct Plan {
    descriptors: Descriptors,
    /// The best one is first. One that cuDNN has refused to run is dropped.
    algorithms: Vec<Algorithm>,
}

/// A cuDNN context that enqueues on one device's stream, and what it has chosen for each problem.
pub(super) struct Handle {
    raw: cudnnHandle_t,
    plans: HashMap<(Problem, Pass), Plan>,
}

impl Stream {
    fn check_cudnn(&self, cudnn: &Cudnn, call: &str, status: c_int) -> Result<()> {
        cudnn.check(call, status).map_err(|error| self.blame(error))
    }

    fn start_cudnn(&self, cudnn: &Cudnn, make_room: MakeRoom) -> Result<Handle> {
        let mut raw = null_mut();
        // SAFETY: the context is current, and the pointer is to a local.
        let create = || unsafe { (cudnn.cudnnCreate)(&mut raw) };
        let status = self.with_room(make_room, |status| status != 0, create)?;
        self.check_cudnn(cudnn, "cudnnCreate", status)?;
        // SAFETY: the handle is new, and the stream is never destroyed.
        let status = unsafe { (cudnn.cudnnSetStream)(raw, self.raw()) };
        self.check_cudnn(cudnn, "cudnnSetStream", status)?;
        Ok(Handle { raw, plans: HashMap::new() })
    }

    /// Enqueues one pass, which overwrites its result or `adds` to it. `workspace` gives the owner
    /// and the address of so many bytes on the device.
    ///
    /// # Safety
    /// `arrays` are the problem's input, weight and output on this device, aligned to 16 bytes, and
    /// the result overlaps neither of the others.
    pub(crate) unsafe fn convolve<Owner>(
        &self,
        (problem, pass): (Problem, Pass),
        [x, w, y]: [*mut u8; 3],
        adds: bool,
        workspace: impl Fn(usize) -> Result<(Owner, *mut u8)>,
        make_room: MakeRoom,
    ) -> Result<()> {
        let (cudnn, mut slot) = (cudnn()?, self.gpu().cudnn.lock());
        let Handle { raw, plans } = match &mut *slot {
            Some(handle) => handle,
            None => slot.insert(self.start_cudnn(cudnn, make_room)?),
        };
        if !plans.contains_key(&(problem, pass)) {
            if plans.len() == MOST_PLANS {
                plans.clear();
            }
            let descriptors = Descriptors::new(&problem)?;
            // SAFETY: the lock gives us the handle alone.
            let ranked = unsafe { algorithms::rank(cudnn, *raw, &problem, pass, &descriptors) };
            let algorithms = ranked.map_err(|error| self.blame(error))?;
            plans.insert((problem, pass), Plan { descriptors, algorithms });
        }
        let Plan { descriptors: d, algorithms } =
            plans.get_mut(&(problem, pass)).expect("it has just been planned");
        let (run, call, [(first, a), (second, b), (result, c)]) = match pass {
            Pass::Output => {
                let arrays = [(d.input.0, x), (d.weight.0, w), (d.output.0, y)];
                (cudnn.cudnnConvolutionForward, "cudnnConvolutionForward", arrays)
            }
            Pass::Input => {
                let arrays = [(d.weight.0, w), (d.output.0, y), (d.input.0, x)];
                (cudnn.cudnnConvolutionBackwardData, "cudnnConvolutionBackwardData", arrays)
            }
            Pass::Weight => {
                let arrays = [(d.input.0, x), (d.output.0, y), (d.weight.0, w)];
                (cudnn.cudnnConvolutionBackwardFilter, "cudnnConvolutionBackwardFilter", arrays)
            }
        };
        let [zero, one] = factors(problem.dtype);
        while let Some(&Algorithm { number, workspace: bytes }) = algorithms.first() {
            let (_owner, scratch) = workspace(bytes)?;
            // SAFETY: the lock gives us the handle alone, the factors have the type that the
            // descriptors ask for, the workspace is as large as cuDNN said, and the rest is the
            // caller's promise.
            #[rustfmt::skip]
            let enqueue = || unsafe {
                run(
                    *raw, one, first, a, second, b, d.convolution.0, number, scratch, bytes,
                    if adds { one } else { zero }, result, c,
                )
            };
            let status = self.with_room(make_room, |s| s == api::OUT_OF_DEVICE_MEMORY, enqueue)?;
            if !api::is_unsupported(status) {
                return self.check_cudnn(cudnn, call, status);
            }
            algorithms.remove(0);
        }
        Err(Error::argument(format!(
            "cuDNN has no deterministic algorithm for {call} of these sizes"
        )))
    }
}
