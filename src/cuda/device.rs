//! One device: its context, its stream, the kernels loaded on it, and the thread that waits for it.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock};

use crossbeam_channel::Sender;
use cudarc::driver::sys::{self, CUstream_flags};
use cudarc::driver::{DriverError, result};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::driver::{self, Properties, describe};
use super::fault::{FAULT, Faults};
use super::{blas, cudnn, nvrtc};
use crate::base::{Error, Result};

/// A kernel that is loaded on one device, for the rest of the process.
#[derive(Clone, Copy)]
pub(crate) struct Function(pub(super) sys::CUfunction);

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Function {}
// SAFETY: as above.
unsafe impl Sync for Function {}

type Deferred = Box<dyn FnOnce() + Send>;

/// A device that is in use. It stays so for the rest of the process.
pub(crate) struct Gpu {
    pub(crate) ordinal: u16,
    pub(crate) properties: &'static Properties,
    pub(super) context: sys::CUcontext,
    pub(super) stream: sys::CUstream,
    pub(super) faults: Faults,
    pub(super) blas: Mutex<Option<blas::Handle>>,
    pub(super) cudnn: Mutex<Option<cudnn::Handle>>,
    functions: Mutex<HashMap<Vec<u8>, Arc<OnceCell<Function>>>>,
    deferred: Sender<Deferred>,
}

// SAFETY: the driver's handles may be used from any thread, and the libraries' are behind locks.
unsafe impl Send for Gpu {}
// SAFETY: as above.
unsafe impl Sync for Gpu {}

static GPUS: LazyLock<Vec<OnceCell<Gpu>>> =
    LazyLock::new(|| driver::devices().iter().map(|_| OnceCell::new()).collect());

impl Gpu {
    /// The device `ordinal`, which is started on first use.
    pub(crate) fn get(ordinal: u16) -> Result<&'static Gpu> {
        let properties = driver::device(ordinal)?;
        // A start that fails, as when another process has all the memory, may be tried again.
        GPUS[usize::from(ordinal)].get_or_try_init(|| Gpu::start(ordinal, properties))
    }

    /// The devices that have been started. Asking does not load the driver.
    pub(crate) fn started() -> impl Iterator<Item = &'static Gpu> {
        LazyLock::get(&GPUS).into_iter().flatten().filter_map(OnceCell::get)
    }

    fn start(ordinal: u16, properties: &'static Properties) -> Result<Gpu> {
        let failed = |why: String| Error::runtime(format!("gpu({ordinal}) did not start: {why}"));
        nvrtc::require()
            .map_err(|error| error.at(format_args!("gpu({ordinal}) is not available")))?;
        // SAFETY: the handle is the driver's, the pointers are to locals, and the context is current
        // between the push and the pop.
        let open = || unsafe {
            let context = result::primary_ctx::retain(properties.handle)?;
            sys::cuCtxPushCurrent_v2(context).result()?;
            // The default flag also orders it with a library's work on the null stream.
            let (mut stream, flags) = (null_mut(), CUstream_flags::CU_STREAM_DEFAULT as u32);
            let faults =
                sys::cuStreamCreate(&mut stream, flags).result().and_then(|()| Faults::new());
            sys::cuCtxPopCurrent_v2(&mut null_mut()).result()?;
            Ok::<_, DriverError>((context, stream, faults?))
        };
        let (context, stream, faults) = open().map_err(|error| failed(describe(error)))?;
        let (deferred, jobs) = crossbeam_channel::unbounded::<Deferred>();
        let serve = move || jobs.iter().for_each(|job| drop(catch_unwind(AssertUnwindSafe(job))));
        crate::base::process::spawn(&format!("gpu{ordinal}"), serve)
            .map_err(|error| failed(error.to_string()))?;
        let (blas, cudnn, functions) = Default::default();
        Ok(Gpu { ordinal, properties, context, stream, faults, blas, cudnn, functions, deferred })
    }

    /// Runs `job` on the device's own thread, the only one that may wait for the device for long.
    pub(crate) fn defer(&self, job: impl FnOnce() + Send + 'static) {
        self.deferred.send(Box::new(job)).expect("the device's thread runs as long as the process");
    }

    /// The fault that ended the work of all devices, if one has been noticed.
    pub(crate) fn fault(&self) -> Option<&Error> {
        FAULT.get()
    }

    /// The function that is cached under `key`. The first caller runs `load`, and others wait.
    pub(crate) fn function(
        &self,
        key: &[u8],
        load: impl FnOnce() -> Result<Function>,
    ) -> Result<Function> {
        let mut functions = self.functions.lock();
        let slot = match functions.get(key) {
            Some(slot) => slot.clone(),
            None => functions.entry(key.to_owned()).or_default().clone(),
        };
        drop(functions);
        slot.get_or_try_init(load).copied()
    }
}
