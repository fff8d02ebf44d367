//! Moving arrays between devices, and waiting for a GPU.
//!
//! A call on a GPU counts as done once its work is enqueued there. The operators here are where the
//! host catches up: they run on the device's own thread, and end only when the device has.

use std::slice::from_ref;
use std::sync::Arc;

use super::{Call, Context, Forward, Gradient, Names, Op, Operator, Signature, Slot, Traits};
use crate::base::{DType, Device, Error, Result, Spec};
use crate::cuda::Gpu;
use crate::engine::{Barrier, Engine, Reading};
use crate::ndarray::NDArray;

/// Starting one of these operators only hands it over, whatever its size.
const TRAITS: Traits = Traits { gpu: true, tiny: usize::MAX, ..Traits::BUILTIN };

fn run_on_device_thread(call: Call) {
    let Device::Gpu(ordinal) = call.invocation.device else { return call.run() };
    match Gpu::get(ordinal) {
        Ok(gpu) => gpu.defer(|| call.run()),
        Err(error) => call.finish(Err(error)),
    }
}

/// Copies a contiguous array from the host to a GPU, or back.
struct Transfer {
    from: Device,
}

impl Operator for Transfer {
    fn name(&self) -> &str {
        "copy"
    }

    fn traits(&self) -> Traits {
        TRAITS
    }

    fn start(&self, call: Call) {
        run_on_device_thread(call);
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let stream = &run.gpu.expect("one end of a transfer is a GPU").stream;
        if run.call().invocation.outputs[0].is_unsized() {
            run.resize(0, run.inputs[0].shape().clone())?;
        }
        let (from, to) = (run.inputs[0], run.outputs[0].as_mut_ptr());
        let bytes = from.shape().count() * from.dtype().size();
        // SAFETY: the two arrays are contiguous, have one spec, and are held until this returns.
        unsafe {
            match self.from {
                _ if bytes == 0 => stream.wait(),
                Device::Cpu => stream.upload(to, from.as_ptr(), bytes),
                Device::Gpu(_) => stream.download(to, from.as_ptr(), bytes),
            }
        }
    }

    fn keeps(&self, _: Slot, _: &[bool]) -> bool {
        false
    }

    fn gradient(&self, step: &Gradient) -> Result<Vec<Option<NDArray>>> {
        Ok(vec![Some(step.cx.copy_to(&step.out_grad(0)?, self.from)?)])
    }
}

/// Writes an empty host array once its inputs, and all that was enqueued before, have been computed.
struct Fence {
    inputs: usize,
}

impl Operator for Fence {
    fn name(&self) -> &str {
        "wait"
    }

    fn signature(&self) -> Signature<'_> {
        Signature::with_arguments(Names::Numbered("data", self.inputs))
    }

    fn traits(&self) -> Traits {
        TRAITS
    }

    fn start(&self, call: Call) {
        run_on_device_thread(call);
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        run.gpu.map_or(Ok(()), |gpu| gpu.stream.wait())
    }
}

impl Context {
    /// Writes `source` into `target`, which is on another device and has the same shape.
    pub(super) fn transfer(&self, target: &NDArray, source: &NDArray) -> Result<()> {
        if source.is_sparse() || target.is_sparse() {
            return Err(Error::argument(
                "sparse arrays exist only on cpu(); convert to or from them there",
            ));
        }
        let (_step, cx) = self.lazy().start_step([target, source])?;
        let gpu = match (source.device(), target.device()) {
            (Device::Cpu, gpu) | (gpu, Device::Cpu) => gpu,
            _ => return cx.transfer(target, &cx.copy_to(source, Device::Cpu)?),
        };
        if target.spec() != source.spec() || !target.layout().is_contiguous() {
            return cx.assign(target, &cx.copy_to(source, target.device())?);
        }
        let op: Op = Arc::new(Transfer { from: source.device() });
        cx.submit(&op, &[cx.contiguous(source)?], from_ref(target), gpu)
    }

    /// Gives the unsized `target` on a GPU the size and the values of `source`, an unsized host array.
    pub(super) fn upload_unsized(&self, target: &NDArray, source: &NDArray) -> Result<()> {
        let op: Op = Arc::new(Transfer { from: Device::Cpu });
        self.submit(&op, from_ref(source), from_ref(target), target.device())
    }

    fn fence(&self, arrays: &[NDArray], device: Device) -> Result<NDArray> {
        let token = self.allocate(Spec::new(DType::U8, [0]), Device::Cpu)?;
        let op: Op = Arc::new(Fence { inputs: arrays.len() });
        self.unrecorded().submit(&op, arrays, from_ref(&token), device)?;
        Ok(token)
    }

    /// Queues a turn that comes when `array` has been computed, and that carries its failure.
    pub(crate) fn start_wait(&self, array: &NDArray) -> Result<Reading> {
        match array.device() {
            Device::Cpu => Engine::global()?.read(&self.scope, array.var()),
            gpu => self.start_wait(&self.fence(from_ref(array), gpu)?),
        }
    }

    /// The second half of `synchronize`, for when the engine's barrier has been passed: a wait for
    /// the GPUs that are in use to finish what those calls enqueued. A fault becomes an unseen failure.
    pub(crate) fn start_device_wait(&self) -> Result<Option<Barrier>> {
        let mut fenced = false;
        // A fault that is on record has failed a call already.
        for gpu in Gpu::started().filter(|gpu| gpu.fault().is_none()) {
            self.fence(&[], Device::Gpu(gpu.ordinal))?;
            fenced = true;
        }
        let engine = Engine::global()?;
        Ok(fenced.then(|| engine.barrier(&self.scope)))
    }
}
