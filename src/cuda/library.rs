//! Finding NVRTC, cuBLAS, cuDNN and CUDA's headers, and what calls of those libraries share.
//!
//! cudarc fixes the file names that it tries when it is compiled, and `libnvrtc.so.13` is not among
//! them. One build must serve CUDA 12 and 13, so the libraries are opened here, with cudarc's types.

use std::ffi::{c_int, c_void};
use std::path::PathBuf;

use libloading::Library;

use super::{Stream, driver};
use crate::base::{DType, Error, Result};

/// The variables that may name a CUDA installation.
const ROOTS: [&str; 3] = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"];

/// The folders where CUDA may be installed.
fn roots() -> impl Iterator<Item = PathBuf> {
    let named = ROOTS.into_iter().filter_map(std::env::var_os).filter(|root| !root.is_empty());
    named.map(PathBuf::from).chain(["/usr/local/cuda".into()])
}

/// The folders of CUDA's headers. conda-forge has them only under `targets`, and CUDA 13 has its C++
/// library in `cccl`.
pub(super) fn headers() -> impl Iterator<Item = PathBuf> {
    let target = if cfg!(target_arch = "aarch64") { "sbsa-linux" } else { "x86_64-linux" };
    roots()
        .flat_map(move |root| {
            [root.join("include"), root.join(format!("targets/{target}/include"))]
        })
        .flat_map(|folder| [folder.clone(), folder.join("cccl")])
        .filter(|folder| folder.is_dir())
}

/// The names `lib{stem}.so.N` that the driver can run, the newest first, unless a device is too old
/// for CUDA 13.
pub(super) fn versions(stem: &str) -> Vec<String> {
    let newest = driver::version().map_or(13, |version| version / 1000);
    let mut names = Vec::from_iter((12..=newest).map(|major| format!("lib{stem}.so.{major}")));
    if !driver::has_old_device() {
        names.reverse();
    }
    names
}

/// Opens, as they are asked for, the libraries with each of `names`. They are never closed.
pub(super) fn installed(names: &[String]) -> impl Iterator<Item = &'static Library> {
    let paths = names.iter().flat_map(|name| {
        let folders = roots().flat_map(|root| ["lib64", "lib"].map(|folder| root.join(folder)));
        [PathBuf::from(name)].into_iter().chain(folders.map(move |folder| folder.join(name)))
    });
    // SAFETY: NVIDIA's libraries may be opened at any time.
    let opened = paths.filter_map(|path| unsafe { Library::new(&path) }.ok());
    opened.map(|library| &*Box::leak(Box::new(library)))
}

/// The error for when none of `names` is installed. `package` is what to install.
pub(super) fn missing(names: &[String], package: &str) -> Error {
    Error::argument(format!(
        "{} was not found; install it from NVIDIA or as conda-forge's {package}, and set CUDA_HOME \
         to its folder",
        names.join(" or ")
    ))
}

/// Zero and one as cuBLAS and cuDNN take the factors of a result of `dtype`.
pub(super) fn factors(dtype: DType) -> [*const c_void; 2] {
    static SINGLE: [f32; 2] = [0.0, 1.0];
    static DOUBLE: [f64; 2] = [0.0, 1.0];
    match dtype {
        DType::F64 => DOUBLE.each_ref().map(|x| std::ptr::from_ref(x).cast()),
        _ => SINGLE.each_ref().map(|x| std::ptr::from_ref(x).cast()),
    }
}

/// Frees the device's idle memory.
pub(crate) type MakeRoom<'a> = &'a dyn Fn();

impl Stream {
    /// The status of a library's `call`, which gets a second try if the first `may_lack_memory`.
    pub(super) fn with_room(
        &self,
        make_room: MakeRoom,
        may_lack_memory: impl Fn(c_int) -> bool,
        mut call: impl FnMut() -> c_int,
    ) -> Result<c_int> {
        let status = call();
        if !may_lack_memory(status) {
            return Ok(status);
        }
        make_room();
        // What is freed in stream order is only free for others once the stream has got there.
        self.wait()?;
        Ok(call())
    }
}

/// Declares a table of C functions, with `load` to look them all up in a library. They return a
/// status unless they say otherwise.
macro_rules! functions {
    (@result) => { std::ffi::c_int };
    (@result $result:ty) => { $result };
    ($visible:vis $table:ident { $($name:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        #[allow(non_snake_case)]
        $visible struct $table {
            $($visible $name: unsafe extern "C" fn($($argument),*) -> functions!(@result $($result)?),)*
        }

        impl $table {
            fn load(library: &'static libloading::Library) -> $crate::base::Result<$table> {
                let missing = |error: libloading::Error| $crate::base::Error::runtime(error.to_string());
                // SAFETY: the types are those of NVIDIA's headers, and the library stays open.
                unsafe { Ok($table { $($name: *library.get(stringify!($name)).map_err(missing)?,)* }) }
            }
        }
    };
}

pub(super) use functions;
