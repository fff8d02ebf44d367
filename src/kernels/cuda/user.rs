//! Kernels that users write.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::Queue;
use super::signature::{self, Parameter};
use crate::base::{Phase, Result};
use crate::cuda::nvrtc::{self, Image};
use crate::cuda::{self, Grid};

/// A `__global__` function in CUDA C++, compiled at run time.
#[derive(Clone, Copy)]
pub(crate) struct CudaKernel(pub(crate) &'static Compiled);

/// A kernel lasts as long as the process, like the code that the driver has loaded for it.
pub(crate) struct Compiled {
    pub(crate) name: String,
    pub(crate) parameters: Vec<Parameter>,
    source: String,
    /// The code for each architecture that it has been compiled for.
    images: Mutex<HashMap<i32, Arc<Image>>>,
}

type Slot = Arc<OnceCell<CudaKernel>>;

/// By source and name.
static CACHE: LazyLock<Mutex<HashMap<(String, String), Slot>>> = LazyLock::new(Mutex::default);

fn compile(source: &str, name: &str, architecture: i32) -> Result<Image> {
    let source = format!("{}\n#line 1 \"kernel.cu\"\n{source}", signature::SOURCE);
    nvrtc::compile(&source, &[name, &signature::probe(name)], &[], architecture)
        .map_err(|error| error.at(name))
}

impl CudaKernel {
    /// Compiles the kernel `name` in `source`, unless this process has already. `name` may be an
    /// instance of a template, such as `scale<float>`. This needs NVRTC, but no GPU.
    pub(crate) fn new(source: &str, name: &str) -> Result<CudaKernel> {
        let slot = CACHE.lock().entry((source.to_owned(), name.to_owned())).or_default().clone();
        let kernel = slot.get_or_try_init(|| {
            let first = cuda::devices().first();
            let architecture = first.map_or(nvrtc::DEFAULT_ARCHITECTURE, |gpu| gpu.architecture);
            let image = compile(source, name, architecture)?;
            let compiled = Compiled {
                name: name.to_owned(),
                parameters: signature::parse(&image.symbols[1]),
                source: source.to_owned(),
                images: Mutex::new(HashMap::from([(architecture, Arc::new(image))])),
            };
            Ok(CudaKernel(Box::leak(Box::new(compiled))))
        });
        kernel.copied()
    }
}

impl Compiled {
    fn image(&self, architecture: i32) -> Result<Arc<Image>> {
        let mut images = self.images.lock();
        if let Some(image) = images.get(&architecture) {
            return Ok(image.clone());
        }
        let image = Arc::new(compile(&self.source, &self.name, architecture)?);
        Ok(images.entry(architecture).or_insert(image).clone())
    }

    /// Enqueues the kernel, and takes the blame if it faults.
    ///
    /// # Safety
    /// There is an argument for each parameter.
    pub(crate) unsafe fn launch(&self, gpu: &Queue, grid: Grid, arguments: &[u64]) -> Result<()> {
        let (stream, device) = (&gpu.stream, gpu.stream.gpu());
        // It is shorter than the key of any built-in kernel.
        let key = (std::ptr::from_ref(self) as usize).to_le_bytes();
        let load = || stream.load(&*self.image(device.properties.architecture)?);
        let function = device.function(&key, load)?;
        // SAFETY: the caller's promise, and the function was loaded on this device.
        stream.watch(&self.name, Phase::Forward, || unsafe {
            stream.launch(function, grid, arguments)
        })
    }
}
