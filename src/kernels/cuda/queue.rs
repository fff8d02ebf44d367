//! What one call of an operator enqueues on a GPU.

use std::hash::{Hash, Hasher};

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::base::{DType, Device, Error, Result};
use crate::cuda::{Function, Gpu, Stream, nvrtc};
use crate::storage::Buffer;

const PRELUDE: &str = include_str!("prelude.cuh");

/// Products and sums round one by one, as they do on the CPU.
const OPTIONS: [&str; 3] = ["--std=c++17", "--fmad=false", "--device-as-default-execution-space"];

/// The words that `fail` in the prelude writes.
type Report = [u64; 4];

/// A kernel's report of a value that it could not compute, to be read once the kernel has run.
pub(crate) struct Check {
    report: Buffer,
    explain: Box<dyn FnOnce(u32, f64) -> Error + Send>,
}

impl Check {
    /// Waits for the kernel, and gives the error of its first failed element.
    pub(crate) fn verify(self, stream: &Stream) -> Result<()> {
        let mut report = Report::default();
        let (to, from) = (report.as_mut_ptr().cast(), self.report.address()?);
        // SAFETY: both are the size of a report, and ours.
        unsafe { stream.download(to, from, size_of::<Report>()) }?;
        if report[0] == u64::MAX {
            return Ok(());
        }
        let [code, low, middle, high] = report.map(|word| word & 0xff_ffff);
        Err((self.explain)(code as u32, f64::from_bits(low | middle << 24 | high << 48)))
    }
}

/// The stream that a call enqueues on, and the checks that must pass before the call counts as done.
pub(crate) struct Queue {
    pub(crate) stream: Stream,
    checks: Mutex<Vec<Check>>,
}

/// Collects the very bytes that a value would be hashed from.
#[derive(Default)]
struct Key(SmallVec<[u8; 256]>);

impl Hasher for Key {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("the bytes themselves are the key")
    }
}

impl Queue {
    pub(crate) fn new(ordinal: u16) -> Result<Queue> {
        Ok(Queue { stream: Gpu::get(ordinal)?.stream()?, checks: Mutex::default() })
    }

    pub(crate) fn into_checks(self) -> Vec<Check> {
        self.checks.into_inner()
    }

    /// Memory for a kernel's own use. It may be dropped as soon as that kernel is enqueued.
    pub(crate) fn workspace(&self, bytes: usize) -> Buffer {
        Buffer::new(Device::Gpu(self.stream.gpu().ordinal), bytes)
    }

    /// Gives the pool's idle memory back, for a library that allocates its own.
    pub(super) fn make_room(&self) {
        crate::storage::empty_pool(Device::Gpu(self.stream.gpu().ordinal));
    }

    /// The kernel called `run` in `source`, which `key` determines. Keys start with a name.
    pub(super) fn kernel(
        &self,
        key: impl Hash,
        source: impl FnOnce() -> String,
    ) -> Result<Function> {
        let (gpu, mut bytes) = (self.stream.gpu(), Key::default());
        key.hash(&mut bytes);
        gpu.function(&bytes.0, || {
            let source = format!("{PRELUDE}\n{}", source());
            let architecture = gpu.properties.architecture;
            self.stream.load(&nvrtc::compile(&source, &["run"], &OPTIONS, architecture)?)
        })
    }

    /// The address of a report for one kernel to `fail` into. `explain` gets the code and the value.
    pub(super) fn report(
        &self,
        explain: impl FnOnce(u32, f64) -> Error + Send + 'static,
    ) -> Result<u64> {
        let report = self.workspace(size_of::<Report>());
        let address = report.address()?;
        // SAFETY: the buffer is this large.
        unsafe { self.stream.set(address, 0xff, size_of::<Report>()) }?;
        self.checks.lock().push(Check { report, explain: Box::new(explain) });
        Ok(address as u64)
    }
}

/// The prelude's name for an element type.
pub(super) fn type_name(dtype: DType) -> &'static str {
    ["f32", "f64", "f16", "u8", "i32", "i8", "i64", "bool"][dtype as usize]
}
