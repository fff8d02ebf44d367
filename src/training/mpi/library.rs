//! Finding an MPI library at run time, and the few calls into it.
//!
//! MPI fixes names but no binary interface, and there are two families. MPICH and the libraries
//! built on it number their handles. Open MPI's handles are addresses that the library exports.
//! Both fit one word, and a C `int` argument is the low half of its word on the supported machines.
//!
//! Errors are left to MPI's default handler, which ends the whole job. So calls here return none.

use std::env;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};

use crate::base::{DType, Error, Result};

type Handle = usize;

const SETTING: &str = "NATIVEOPS_MPI_LIBRARY";
const THREAD_FUNNELED: c_int = 1;

/// The most bytes in one call, whose count is a C `int`.
const PIECE: usize = 1 << 30;

/// What each family's launcher calls the number of ranks, and its library's file names.
const FAMILIES: [(&str, &[&str]); 2] = [
    ("OMPI_COMM_WORLD_SIZE", &["libmpi.so.40", "libmpi.40.dylib"]),
    ("PMI_SIZE", &["libmpi.so.12", "libmpich.so.12", "libmpi.12.dylib"]),
];

/// Each handle in use: its symbol in Open MPI, and its number in MPICH.
const HANDLES: [(&str, Handle); 7] = [
    ("ompi_mpi_comm_world", 0x4400_0000),
    ("ompi_mpi_op_sum", 0x5800_0003),
    ("ompi_mpi_byte", 0x4c00_010d),
    ("ompi_mpi_float", 0x4c00_040a),
    ("ompi_mpi_double", 0x4c00_080b),
    ("ompi_mpi_int32_t", 0x4c00_0439),
    ("ompi_mpi_int64_t", 0x4c00_083a),
];

type Bytes = *mut c_void;
type Query = unsafe extern "C" fn(Handle, *mut c_int) -> c_int;

/// A running MPI. Only the thread that started it may use it.
pub(super) struct Mpi {
    pub(super) rank: usize,
    pub(super) size: usize,
    world: Handle,
    sum: Handle,
    byte: Handle,
    /// `f32`, `f64`, `i32` and `i64`.
    numbers: [Handle; 4],
    iallgather: unsafe extern "C" fn(
        Bytes,
        c_int,
        Handle,
        Bytes,
        c_int,
        Handle,
        Handle,
        *mut Handle,
    ) -> c_int,
    iallreduce:
        unsafe extern "C" fn(Bytes, Bytes, c_int, Handle, Handle, Handle, *mut Handle) -> c_int,
    ibcast: unsafe extern "C" fn(Bytes, c_int, Handle, c_int, Handle, *mut Handle) -> c_int,
    test: unsafe extern "C" fn(*mut Handle, *mut c_int, Bytes) -> c_int,
    finalize: unsafe extern "C" fn() -> c_int,
}

/// Opens the library that the setting names, or else the one of the launcher.
fn open() -> Result<Library> {
    // SAFETY: an MPI library's initialisers are harmless. Its plug-ins need its symbols global.
    let load = |path: &PathBuf| unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL) };
    if let Some(path) = env::var_os(SETTING).filter(|path| !path.is_empty()).map(PathBuf::from) {
        return load(&path).map_err(|error| {
            let reason =
                std::error::Error::source(&error).map_or(error.to_string(), |e| e.to_string());
            Error::argument(format!("cannot load the MPI library that {SETTING} names: {reason}"))
        });
    }
    let launched = FAMILIES.iter().find(|(size, _)| env::var_os(size).is_some());
    let families = launched.map_or(&FAMILIES[..], std::slice::from_ref);
    let names: Vec<&str> = families.iter().flat_map(|(_, names)| *names).copied().collect();
    // A rank's parent is a program of the MPI that launched it, even if that is not on `PATH`.
    let parent = launched.and_then(|_| crate::base::platform::parent_program());
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&path).map(|folder| folder.join("mpirun"));
    let programs = parent.into_iter().chain(on_path);
    let folders =
        programs.filter_map(|p| Some(p.canonicalize().ok()?.parent()?.with_file_name("lib")));
    // The empty folder leaves the search to the system's loader.
    let mut paths = (folders.chain([PathBuf::new()]))
        .flat_map(|folder| names.iter().map(move |name| folder.join(name)));
    paths.find_map(|path| load(&path).ok()).ok_or_else(|| {
        Error::argument(format!(
            "KVStore(:mpi) needs an MPI library, and none of {} was found. Install MPICH or Open \
             MPI and start Julia with its mpirun, or set {SETTING} to the library's path",
            names.join(", ")
        ))
    })
}

/// # Safety
/// `T` is a pointer to what the library defines under `name`.
unsafe fn symbol<T: Copy>(library: &Library, name: &str) -> Result<T> {
    // SAFETY: the caller's promise.
    unsafe { library.get::<T>(name) }.map(|symbol| *symbol).map_err(|_| {
        Error::argument(format!("the library has no {name}; KVStore(:mpi) needs MPI 3 or later"))
    })
}

fn handles(library: &Library) -> Result<[Handle; 7]> {
    // SAFETY: only the address is used.
    let address = |name| unsafe { symbol::<Bytes>(library, name) }.map(|address| address as Handle);
    if let Ok(addresses) = HANDLES.iter().map(|(name, _)| address(name)).collect::<Result<Vec<_>>>()
    {
        return Ok(std::array::from_fn(|index| addresses[index]));
    }
    let (mut text, mut len, mut abi) = (vec![0u8; 1 << 16], 0, [-1; 2]);
    // SAFETY: these are the standard's signatures, both calls are allowed before MPI starts, and the
    // buffer is larger than any library's longest version.
    unsafe {
        type Version = unsafe extern "C" fn(*mut c_char, *mut c_int) -> c_int;
        type Abi = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
        symbol::<Version>(library, "MPI_Get_library_version")?(text.as_mut_ptr().cast(), &mut len);
        // A build for the interface of MPI 5 bears its maker's name, but has other handles.
        if let Ok(get) = symbol::<Abi>(library, "MPI_Abi_get_version") {
            get(&mut abi[0], &mut abi[1]);
        }
    }
    let version = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
    if abi[0] < 1 && ["MPICH", "MVAPICH", "Intel(R) MPI"].iter().any(|name| version.contains(name))
    {
        return Ok(HANDLES.map(|(_, number)| number));
    }
    Err(Error::argument(format!(
        "this MPI library ({}) has the binary interface of neither MPICH nor Open MPI; set \
         {SETTING} to one that has",
        version.lines().next().unwrap_or_default().trim()
    )))
}

impl Mpi {
    pub(super) fn start() -> Result<Mpi> {
        let library = std::mem::ManuallyDrop::new(open()?);
        let [world, sum, byte, numbers @ ..] = handles(&library)?;
        let (mut started, mut provided, mut rank, mut size) = (0, 0, 0, 0);
        // SAFETY: every signature is the standard's, and the library is never unloaded.
        let mpi = unsafe {
            type Flag = unsafe extern "C" fn(*mut c_int) -> c_int;
            type Init = unsafe extern "C" fn(Bytes, Bytes, c_int, *mut c_int) -> c_int;
            let mpi = Mpi {
                rank: 0,
                size: 0,
                world,
                sum,
                byte,
                numbers,
                iallgather: symbol(&library, "MPI_Iallgather")?,
                iallreduce: symbol(&library, "MPI_Iallreduce")?,
                ibcast: symbol(&library, "MPI_Ibcast")?,
                test: symbol(&library, "MPI_Test")?,
                finalize: symbol(&library, "MPI_Finalize")?,
            };
            symbol::<Flag>(&library, "MPI_Initialized")?(&mut started);
            if started != 0 {
                return Err(Error::argument(
                    "MPI has already been started in this process; KVStore(:mpi) must be its only \
                     user",
                ));
            }
            let init = symbol::<Init>(&library, "MPI_Init_thread")?;
            let code = init(null_mut(), null_mut(), THREAD_FUNNELED, &mut provided);
            if code != 0 {
                return Err(Error::runtime(format!("MPI failed to start, with code {code}")));
            }
            symbol::<Query>(&library, "MPI_Comm_rank")?(world, &mut rank);
            symbol::<Query>(&library, "MPI_Comm_size")?(world, &mut size);
            Mpi { rank: rank as usize, size: size as usize, ..mpi }
        };
        // Under another family's launcher, each process would quietly train by itself.
        let launched = FAMILIES.iter().find_map(|(name, _)| env::var(name).ok()?.parse().ok());
        match launched.filter(|&ranks: &usize| ranks > 1 && mpi.size == 1) {
            None => Ok(mpi),
            Some(ranks) => Err(Error::argument(format!(
                "mpirun started {ranks} ranks, but the MPI library sees one; set {SETTING} to the \
                 library that came with that mpirun"
            ))),
        }
    }

    /// Waits for the operation that `start` begins. MPI's own waits spin, which would take a core
    /// from the backward pass, so a `patient` wait sleeps between its looks.
    fn complete(&self, patient: bool, start: impl FnOnce(*mut Handle) -> c_int) {
        let (mut request, mut finished, mut status) = (0, 0, [0u64; 16]);
        let (mut code, began) = (start(&mut request), Instant::now());
        while code == 0 {
            // SAFETY: the request is live, and `status` is larger than any library's.
            code = unsafe { (self.test)(&mut request, &mut finished, status.as_mut_ptr().cast()) };
            match began.elapsed() {
                _ if finished != 0 && code == 0 => return,
                waited if patient && waited > Duration::from_micros(100) => {
                    std::thread::sleep((waited / 8).min(Duration::from_millis(2)));
                }
                _ => std::thread::yield_now(),
            }
        }
        // MPI may still be using the buffers, and the other ranks are waiting for this one.
        eprintln!("NativeOps: MPI failed with code {code} on rank {}", self.rank);
        std::process::abort();
    }

    /// Every rank's `value`.
    pub(super) fn gather(&self, mut value: u64) -> Vec<u64> {
        let mut values = vec![0u64; self.size];
        let (from, to) = ((&raw mut value).cast(), values.as_mut_ptr().cast());
        // SAFETY: there are eight bytes to send and eight for each rank, until it completes.
        self.complete(true, |request| unsafe {
            (self.iallgather)(from, 8, self.byte, to, 8, self.byte, self.world, request)
        });
        values
    }

    /// Replaces `bytes`, of one length on all ranks, with those of rank `root`.
    pub(super) fn broadcast(&self, bytes: &mut [u8], root: usize) {
        for piece in bytes.chunks_mut(PIECE) {
            let (data, count) = (piece.as_mut_ptr().cast(), piece.len() as c_int);
            // SAFETY: the piece has `count` bytes, and is borrowed until this completes.
            self.complete(false, |request| unsafe {
                (self.ibcast)(data, count, self.byte, root as c_int, self.world, request)
            });
        }
    }

    /// Fills `to` with the sum over all ranks of `from`, which holds 32-bit or 64-bit numbers.
    pub(super) fn sum(&self, from: &[u8], to: &mut [u8], dtype: DType) {
        let index =
            [DType::F32, DType::F64, DType::I32, DType::I64].iter().position(|t| *t == dtype);
        let number = self.numbers[index.expect("narrower types are widened for a sum")];
        for (from, to) in from.chunks(PIECE).zip(to.chunks_mut(PIECE)) {
            let count = (from.len().min(to.len()) / dtype.size()) as c_int;
            let (from, to) = (from.as_ptr().cast_mut().cast(), to.as_mut_ptr().cast());
            // SAFETY: both pieces have `count` elements, and are borrowed until this completes.
            self.complete(false, |request| unsafe {
                (self.iallreduce)(from, to, count, number, self.sum, self.world, request)
            });
        }
    }

    pub(super) fn finalize(self) {
        // SAFETY: this thread started MPI, no operation is pending, and none can follow.
        unsafe { (self.finalize)() };
    }
}
