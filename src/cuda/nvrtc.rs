//! Compiling CUDA C++ at run time. It needs no GPU.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use cudarc::nvrtc::sys::nvrtcProgram;

use super::driver;
use super::library::{self, functions};
use crate::base::{Error, Result};

functions!(Nvrtc {
    nvrtcVersion(*mut c_int, *mut c_int);
    nvrtcGetNumSupportedArchs(*mut c_int);
    nvrtcGetSupportedArchs(*mut c_int);
    nvrtcCreateProgram(
        *mut nvrtcProgram, *const c_char, *const c_char, c_int, *const *const c_char,
        *const *const c_char
    );
    nvrtcDestroyProgram(*mut nvrtcProgram);
    nvrtcAddNameExpression(nvrtcProgram, *const c_char);
    nvrtcCompileProgram(nvrtcProgram, c_int, *const *const c_char);
    nvrtcGetLoweredName(nvrtcProgram, *const c_char, *mut *const c_char);
    nvrtcGetProgramLogSize(nvrtcProgram, *mut usize);
    nvrtcGetProgramLog(nvrtcProgram, *mut c_char);
    nvrtcGetPTXSize(nvrtcProgram, *mut usize);
    nvrtcGetPTX(nvrtcProgram, *mut c_char);
    nvrtcGetCUBINSize(nvrtcProgram, *mut usize);
    nvrtcGetCUBIN(nvrtcProgram, *mut c_char);
});

struct Compiler {
    nvrtc: Nvrtc,
    /// As 12040 for 12.4.
    version: i32,
    architectures: Vec<i32>,
}

impl Compiler {
    fn load(library: &'static libloading::Library) -> Result<Compiler> {
        let (nvrtc, [mut major, mut minor, mut count]) = (Nvrtc::load(library)?, [0; 3]);
        // SAFETY: the pointers are to locals.
        unsafe {
            check((nvrtc.nvrtcVersion)(&mut major, &mut minor))?;
            check((nvrtc.nvrtcGetNumSupportedArchs)(&mut count))?;
        }
        let mut architectures = vec![0; count as usize];
        // SAFETY: there is room for as many as it has just counted.
        check(unsafe { (nvrtc.nvrtcGetSupportedArchs)(architectures.as_mut_ptr()) })?;
        Ok(Compiler { nvrtc, version: 1000 * major + 10 * minor, architectures })
    }

    /// What it compiles for, for a device of `architecture`. Anything older than the device means PTX.
    fn target(&self, architecture: i32) -> Option<i32> {
        self.architectures.iter().copied().filter(|known| *known <= architecture).max()
    }

    /// Machine code runs on any driver of the same major version, but PTX only on one that is at least
    /// as new as the compiler.
    fn serves(&self, architecture: i32) -> bool {
        let reads_ptx = driver::version().is_some_and(|driver| driver >= self.version);
        self.target(architecture).is_some_and(|target| target == architecture || reads_ptx)
    }
}

/// The first that serves every device, or else the first that is installed.
static NVRTC: LazyLock<Result<Compiler>> = LazyLock::new(|| {
    let (names, mut first) = (library::versions("nvrtc"), None);
    for compiler in library::installed(&names).map(Compiler::load) {
        let serves = |c: &Compiler| driver::devices().iter().all(|d| c.serves(d.architecture));
        if compiler.as_ref().is_ok_and(serves) {
            return compiler;
        }
        first.get_or_insert(compiler);
    }
    first.unwrap_or_else(|| Err(library::missing(&names, "cuda-nvrtc")))
});

/// What code is compiled for when there is no device: the oldest that CUDA 13 supports.
pub(crate) const DEFAULT_ARCHITECTURE: i32 = 75;

/// Code that the driver can load.
pub(crate) struct Image {
    /// Machine code, or PTX that ends in a NUL.
    pub(super) bytes: Vec<u8>,
    /// The symbol of each function that was asked for.
    pub(crate) symbols: Vec<CString>,
}

fn check(status: c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(Error::runtime(format!("NVRTC failed with status {status}"))),
    }
}

/// Succeeds if NVRTC is installed, and otherwise says what to install.
pub(crate) fn require() -> Result<()> {
    NVRTC.as_ref().map(drop).map_err(Error::clone)
}

struct Program(&'static Nvrtc, nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is ours, and is not used again.
        unsafe { (self.0.nvrtcDestroyProgram)(&mut self.1) };
    }
}

impl Program {
    /// One of the results, through the pair of functions that measure it and copy it.
    fn fetch(
        &self,
        measure: unsafe extern "C" fn(nvrtcProgram, *mut usize) -> c_int,
        copy: unsafe extern "C" fn(nvrtcProgram, *mut c_char) -> c_int,
    ) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the program is alive, and the pointer is to a local.
        check(unsafe { measure(self.1, &mut size) })?;
        let mut bytes = vec![0u8; size];
        // SAFETY: there is room for as many bytes as it has just measured.
        check(unsafe { copy(self.1, bytes.as_mut_ptr().cast()) })?;
        Ok(bytes)
    }
}

/// Compiles `source` for a device of `architecture`, and finds the symbols of the `__global__`
/// `functions`, which are C++ expressions. A mistake in the source gives the compiler's log.
pub(crate) fn compile(
    source: &str,
    functions: &[&str],
    options: &[&str],
    architecture: i32,
) -> Result<Image> {
    let compiler = NVRTC.as_ref().map_err(Error::clone)?;
    let text = |text: &str| CString::new(text).map_err(|_| Error::argument("it holds a NUL byte"));
    let (nvrtc, Some(target)) = (&compiler.nvrtc, compiler.target(architecture)) else {
        return Err(Error::argument(format!(
            "this NVRTC does not support sm_{architecture}; install the one of CUDA 12"
        )));
    };
    let machine_code = target == architecture;
    let kind = if machine_code { "sm" } else { "compute" };
    let headers = library::headers();
    let options = (options.iter().map(|option| text(option)))
        .chain([text(&format!("--gpu-architecture={kind}_{target}"))])
        .chain(headers.map(|path| text(&format!("--include-path={}", path.display()))))
        .collect::<Result<Vec<_>>>()?;
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    let functions = functions.iter().map(|name| text(name)).collect::<Result<Vec<_>>>()?;
    let (source, file, mut handle) = (text(source)?, c"kernel.cu".as_ptr(), null_mut());

    // SAFETY: every string ends in a NUL and outlives the call that takes it, the counts are those
    // of the lists, and a lowered name is copied while its program is alive.
    unsafe {
        check((nvrtc.nvrtcCreateProgram)(&mut handle, source.as_ptr(), file, 0, null(), null()))?;
        let program = Program(nvrtc, handle);
        for function in &functions {
            check((nvrtc.nvrtcAddNameExpression)(handle, function.as_ptr()))?;
        }
        if (nvrtc.nvrtcCompileProgram)(handle, options.len() as c_int, options.as_ptr()) != 0 {
            let log = program.fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)?;
            let log = String::from_utf8_lossy(&log);
            let log = log.trim_end_matches(['\0', '\n']);
            return Err(Error::argument(format!("the source does not compile:\n{log}")));
        }
        let symbol = |function: &CString| {
            let mut symbol = null();
            check((nvrtc.nvrtcGetLoweredName)(handle, function.as_ptr(), &mut symbol))?;
            Ok(CStr::from_ptr(symbol).to_owned())
        };
        let bytes = match machine_code {
            true => program.fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)?,
            false => program.fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)?,
        };
        Ok(Image { bytes, symbols: functions.iter().map(symbol).collect::<Result<_>>()? })
    }
}
