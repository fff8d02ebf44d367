//! Finding the driver and its devices.

use std::ffi::CStr;
use std::sync::LazyLock;

use cudarc::driver::sys::{self, CUdevice_attribute::*, CUresult};
use cudarc::driver::{DriverError, result};

use crate::base::{Error, Result};

/// What the driver says of one device.
pub(crate) struct Properties {
    #[cfg(test)]
    pub(crate) name: String,
    /// The compute capability, as in `sm_90`.
    pub(crate) architecture: i32,
    /// Whether memory can be taken and freed in stream order.
    pub(super) stream_ordered_memory: bool,
    pub(super) handle: sys::CUdevice,
}

struct Driver {
    version: i32,
    devices: Vec<Properties>,
}

/// The driver, or what is missing.
static DRIVER: LazyLock<Result<Driver, String>> = LazyLock::new(|| {
    // SAFETY: this only tries to open the library. Any other cudarc call would panic without it.
    if !unsafe { sys::is_culib_present() } {
        return Err("the NVIDIA driver's library, libcuda.so.1, was not found".to_owned());
    }
    let failed = |error| format!("the NVIDIA driver did not start: {}", describe(error));
    let mut version = 0;
    // SAFETY: the pointer is to a local.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result().map_err(failed)?;
    let major_version = version / 1000;
    match result::init() {
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => {
            Err("the NVIDIA driver finds no device".to_owned())
        }
        Err(error) => Err(failed(error)),
        Ok(()) if major_version < 12 => {
            Err(format!("the NVIDIA driver is for CUDA {major_version}, and 12 or later is needed"))
        }
        Ok(()) => {
            let count = result::device::get_count().map_err(failed)?;
            let devices = (0..count).map(properties).collect::<Result<_, _>>().map_err(failed)?;
            Ok(Driver { version, devices })
        }
    }
});

fn properties(ordinal: i32) -> Result<Properties, DriverError> {
    let handle = result::device::get(ordinal)?;
    // SAFETY: the handle has just come from the driver.
    let attribute = |attribute| unsafe { result::device::get_attribute(handle, attribute) };
    Ok(Properties {
        #[cfg(test)]
        name: result::device::get_name(handle)?,
        architecture: 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        stream_ordered_memory: attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0,
        handle,
    })
}

/// The devices by ordinal. There are none without a working driver.
pub(crate) fn devices() -> &'static [Properties] {
    DRIVER.as_ref().map_or(&[], |driver| &driver.devices)
}

/// The device `ordinal`, or an error that names what is missing.
pub(super) fn device(ordinal: u16) -> Result<&'static Properties> {
    let unavailable =
        |why: &str| Error::argument(format!("gpu({ordinal}) is not available: {why}"));
    let devices = &DRIVER.as_ref().map_err(|why| unavailable(why))?.devices;
    devices.get(usize::from(ordinal)).ok_or_else(|| {
        unavailable(&format!("the driver finds {} devices, numbered from 0", devices.len()))
    })
}

/// The version of CUDA that the driver supports, as 12040 for 12.4, if there is a driver.
pub(super) fn version() -> Option<i32> {
    DRIVER.as_ref().ok().map(|driver| driver.version)
}

/// Whether CUDA 13 has dropped one of the devices.
pub(super) fn has_old_device() -> bool {
    devices().iter().any(|device| device.architecture < super::nvrtc::DEFAULT_ARCHITECTURE)
}

/// The driver's own words for `error`, and its name.
pub(super) fn describe(error: DriverError) -> String {
    let text = |text: &CStr| text.to_string_lossy().into_owned();
    match (error.error_string(), error.error_name()) {
        (Ok(words), Ok(name)) => format!("{} ({})", text(words), text(name)),
        _ => format!("CUDA error {}", error.0 as u32),
    }
}
