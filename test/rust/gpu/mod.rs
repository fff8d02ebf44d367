//! The GPU's tests, in four layers.
//!
//! - `compiler` uses the real NVRTC, and no driver.
//! - `stand_in` uses the real NVRTC and the stand-in driver of test/cuda. It is no GPU result.
//! - `toolkit` is like those two, but is ignored unless asked for, since it installs large packages.
//! - `device` uses a real GPU, and is reported as ignored unless ignored tests are asked for. Asking
//!   for them where there is no GPU makes them fail.
//!
//! A process keeps the first driver that it loads, and a fault lasts as long as the process. So each
//! test runs this program again, for itself alone.

mod backend;
mod benchmark;
mod convolution;
mod expressions;
mod launches;
mod layers;
mod libraries;
mod manual;
mod networks;
mod operators;
mod steering;
mod training;

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::base::{DType, Device, Result, Shape};
use crate::graph::Attrs;
use crate::ndarray::NDArray;
use crate::operator::{Context, Op};

const GPU: Device = Device::Gpu(0);

/// Set in a test's own process, to the stand-ins' folder if it uses them.
const CHILD: &str = "NATIVEOPS_GPU_TEST";

macro_rules! tests {
    (#[$mark:meta] $layer:ident: $($file:ident::$name:ident),* $(,)?) => {$(
        #[test]
        #[$mark]
        fn $name() -> crate::Result<()> {
            let path = concat!(module_path!(), "::", stringify!($name));
            super::isolated(super::Layer::$layer, path, super::$file::$name)
        }
    )*};
}

macro_rules! on_any_driver {
    (#[$mark:meta] $layer:ident) => {
        tests! {
            #[$mark] $layer:
            backend::arrays_move_between_devices,
            backend::memory_is_pooled_and_counted,
            backend::threads_share_the_device,
            backend::a_graphs_constants_follow_its_data,
            backend::other_operators_are_staged,
            backend::a_staged_operator_sets_the_size_of_its_result,
            backend::library_operators_get_the_stream,
            convolution::every_form_matches_the_cpu,
            convolution::views_and_parts_match_the_cpu,
            libraries::halves_are_summed_in_single_precision,
            expressions::every_function_matches_the_cpu,
            expressions::every_conversion_matches_the_cpu,
            launches::kernels_run_in_order,
            launches::arguments_are_checked,
            launches::a_refused_launch_fails_its_outputs,
            launches::a_fault_fails_every_read,
            launches::synchronize_reports_a_fault_once,
            layers::layers_match_the_cpu,
            layers::a_large_mean_does_not_drown_the_variance,
            layers::huge_and_tiny_data_are_normalised,
            layers::random_slopes_are_those_of_the_gradient,
            layers::a_plan_keeps_to_the_device,
            operators::every_sample_matches_the_cpu,
            operators::second_derivatives_match_the_cpu,
            operators::awkward_shapes_match_the_cpu,
            operators::random_numbers_have_their_distributions,
            training::a_network_trains_as_on_the_cpu,
        }
    };
}

mod compiler {
    tests! {
        #[cfg(test)] Compiler:
        backend::a_missing_gpu_is_explained,
        launches::signatures_come_from_the_compiler,
        launches::bad_source_gives_the_log,
    }
}

mod stand_in {
    on_any_driver!(
        #[cfg(test)]
        StandIn
    );
    tests! {
        #[cfg(test)] StandIn:
        steering::calls_return_before_the_device_runs,
        steering::a_recurrent_layer_waits_for_nothing,
        steering::only_indices_that_can_fail_are_checked_and_only_once,
        steering::a_constant_is_uploaded_once_and_holds_nothing_up,
        steering::a_freed_block_outlives_its_kernels,
        steering::running_out_of_memory_empties_the_pool,
        steering::devices_are_apart,
        steering::a_fault_ends_every_device,
        steering::a_fault_is_reported_once_for_all_devices,
        steering::a_library_that_lacks_memory_empties_the_pool,
        convolution::an_algorithm_is_chosen_once,
        convolution::it_is_staged_if_cudnn_is_too_new_for_the_driver,
        convolution::it_is_staged_if_cudnn_is_too_new_for_the_device,
    }
}

mod toolkit {
    tests! {
        #[ignore = "installs cuDNN; run make test-toolkit"] Toolkit:
        convolution::cudnn_agrees_about_shapes,
        libraries::headers_are_found,
    }
    tests! {
        #[ignore = "installs cuDNN; run make test-toolkit"] TwoCompilers:
        libraries::nvrtc_suits_an_old_device,
        libraries::nvrtc_suits_an_old_driver,
    }
    tests!(#[ignore = "installs PyTorch; run make test-toolkit"] StandIn: benchmark::benchmark);
}

mod device {
    on_any_driver!(
        #[ignore = "needs a GPU"]
        Device
    );
    tests!(#[ignore = "needs a GPU"] Device: benchmark::benchmark);
}

#[derive(Clone, Copy, PartialEq)]
enum Layer {
    Compiler,
    /// Like `Compiler`, with CUDA 13, its headers and cuDNN.
    Toolkit,
    StandIn,
    /// Like `StandIn`, with the NVRTC of both CUDA 12 and 13.
    TwoCompilers,
    Device,
}

/// The path that one of the project's scripts prints.
fn provided_by(script: &str, argument: Option<&str>) -> String {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join(script);
    let output = Command::new(script).args(argument).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn isolated(layer: Layer, path: &str, test: fn() -> Result<()>) -> Result<()> {
    let is_simulated = matches!(layer, Layer::StandIn | Layer::TwoCompilers);
    if std::env::var_os(CHILD).is_none() {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args([
            path.split_once("::").unwrap().1,
            "--exact",
            "--include-ignored",
            "--nocapture",
        ]);
        let folder = is_simulated.then(|| provided_by("test/cuda/build.sh", None));
        child.env(CHILD, folder.unwrap_or_default());
        let tool = |name| provided_by("deps/setup.sh", Some(name));
        if matches!(layer, Layer::Toolkit | Layer::TwoCompilers) {
            child.env("CUDA_HOME", tool("cudnn")).env("CUDA_PATH", tool("nvrtc"));
        } else if layer != Layer::Device && std::env::var_os("CUDA_HOME").is_none() {
            child.env("CUDA_HOME", tool("nvrtc"));
        }
        if matches!(layer, Layer::Compiler | Layer::Toolkit) {
            child.env("CUDA_VISIBLE_DEVICES", "");
        }
        let output = child.output().unwrap();
        let [printed, remarks] =
            [&output.stdout, &output.stderr].map(|b| String::from_utf8_lossy(b));
        eprint!("{remarks}");
        assert!(output.status.success() && printed.contains("1 passed"), "{}", output.status);
        return Ok(());
    }
    for name in ["libcuda.so", "libcublas.so.13", "libcudnn.so.9"].iter().filter(|_| is_simulated) {
        std::mem::forget(open_stand_in(name));
    }
    if layer == Layer::Device {
        crate::cuda::Gpu::get(0)?;
    }
    test()
}

/// The stand-ins' folder, unless this test has a real driver or none.
fn stand_ins() -> Option<PathBuf> {
    std::env::var_os(CHILD).filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

fn open_stand_in(name: &str) -> libloading::Library {
    // SAFETY: it is the project's own library.
    unsafe { libloading::Library::new(stand_ins().unwrap().join(name)) }.unwrap()
}

/// The operator that `call`, such as `"sum axis=(0,1) keepdims=1"`, describes.
fn parse(call: &str) -> Result<Op> {
    let mut words = call.split(' ');
    let name = words.next().unwrap();
    let pairs = words.map(|word| word.split_once('=').unwrap());
    crate::operator(name, &pairs.map(|(k, v)| (k.to_owned(), v.to_owned())).collect::<Attrs>())
}

fn run(cx: &Context, call: &str, inputs: &[&NDArray]) -> Result<NDArray> {
    let inputs: Vec<NDArray> = inputs.iter().copied().cloned().collect();
    Ok(cx.call(&parse(call)?, &inputs)?.swap_remove(0))
}

/// `values`, converted to `dtype` as `as` does, on `device`.
fn array(values: &[f64], shape: impl Into<Shape>, dtype: DType, device: Device) -> Result<NDArray> {
    let cx = Context::default();
    let host = crate::base::with_dtype!(dtype, T => {
        cx.array(&values.iter().map(|&x| <T as crate::Element>::from_f64(x)).collect::<Vec<T>>(), shape)?
    });
    cx.copy_to(&host, device)
}

fn vector(values: &[f64]) -> Result<NDArray> {
    array(values, [values.len()], DType::F32, GPU)
}

fn read(array: &NDArray) -> Result<Vec<f64>> {
    let cx = Context::default();
    cx.to_vec(&cx.convert(&cx.on_host(array)?, DType::F64)?)
}

/// How far results of `dtype` may differ between devices, relative to one more than their size.
fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 4e-3,
        DType::F32 => 2e-5,
        DType::F64 => 1e-11,
        _ => 0.0,
    }
}

/// The first difference between arrays, or their failures, on the GPU and on the CPU.
fn difference(on_gpu: &NDArray, on_cpu: &NDArray) -> Option<String> {
    if (on_gpu.device(), on_gpu.spec()) != (GPU, on_cpu.spec()) {
        return Some(format!("{on_gpu:?} does not match {on_cpu:?}"));
    }
    match (read(on_gpu), read(on_cpu)) {
        (Ok(given), Ok(wanted)) => {
            let allowed = tolerance(on_cpu.dtype());
            let agree = |a: f64, b: f64| {
                let near = b.is_finite() && (a - b).abs() <= allowed * (1.0 + b.abs());
                near || a == b || (a.is_nan() && b.is_nan())
            };
            let index = given.iter().zip(&wanted).position(|(&a, &b)| !agree(a, b))?;
            Some(format!("element {index} is {}, but {} on the CPU", given[index], wanted[index]))
        }
        (Err(given), Err(wanted)) if given.to_string() == wanted.to_string() => None,
        (given, wanted) => {
            let [given, wanted] =
                [given, wanted].map(|r| r.map_or_else(|e| e.to_string(), |_| "values".into()));
            Some(format!("{given}, but {wanted} on the CPU"))
        }
    }
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, words: &str) {
    let message = result.err().map(|error| error.to_string());
    assert!(
        message.as_ref().is_some_and(|text| text.contains(words)),
        "{message:?} lacks {words:?}"
    );
}
