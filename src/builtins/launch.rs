//! Launching a user's CUDA kernel as an operator.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::base::wording::wording;
use crate::base::{Device, Error, Result, Spec};
use crate::cuda::Grid;
use crate::kernels::cuda::{CudaKernel, Number, Parameter};
use crate::ndarray::NDArray;
use crate::operator::{Context, Forward, Names, Op, Operator, Signature, Specs, To, Traits};

/// The kernel's outputs are read as well as written, so to the engine they are auxiliary states.
struct Launch {
    kernel: CudaKernel,
    inputs: usize,
    outputs: usize,
    scalars: SmallVec<[u64; 4]>,
    grid: Grid,
}

impl Operator for Launch {
    fn name(&self) -> &str {
        &self.kernel.0.name
    }

    fn signature(&self) -> Signature<'_> {
        Signature::with_arguments(Names::Numbered("input", self.inputs))
            .auxiliary(Names::Numbered("output", self.outputs))
            .outputs(Names::Fixed(&[]))
    }

    fn traits(&self) -> Traits {
        Traits { gpu: true, differentiable: false, ..Traits::BUILTIN }
    }

    fn infer(&self, _: &mut [Option<Spec>]) -> Result<Specs> {
        Ok(Specs::new())
    }

    fn forward(&self, run: &mut Forward) -> Result<()> {
        let arguments: SmallVec<[u64; 16]> = (run.inputs.iter().map(|x| x.as_ptr() as u64))
            .chain(run.aux.iter_mut().map(|y| y.as_mut_ptr() as u64))
            .chain(self.scalars.iter().copied())
            .collect();
        let gpu = run.gpu.expect("a launch is only queued on a GPU");
        // SAFETY: `Launch::new` matched the arguments with the parameters.
        unsafe { self.kernel.0.launch(gpu, self.grid, &arguments) }
    }
}

impl Launch {
    /// Checks the arguments against the kernel's parameters.
    fn new(
        kernel: CudaKernel,
        inputs: &[NDArray],
        outputs: &[NDArray],
        scalars: &[Number],
        grid: Grid,
    ) -> Result<Launch> {
        let parameters = &kernel.0.parameters;
        let (ins, arrays) = (inputs.len(), inputs.len() + outputs.len());
        if parameters.len() != arrays + scalars.len() {
            let list: Vec<_> = parameters.iter().map(Parameter::to_string).collect();
            return Err(Error::argument(format!(
                "has {} parameters ({}), but got {} arguments (inputs: {ins}, outputs: {}, scalars: {})",
                list.len(),
                list.join(", "),
                arrays + scalars.len(),
                outputs.len(),
                scalars.len()
            )));
        }
        let misfit = |index: usize, why: String| {
            let (role, first) = [("scalar", arrays), ("output", ins), ("input", 0)]
                .into_iter()
                .find(|(_, first)| index >= *first)
                .unwrap_or_default();
            let (parameter, place) = (parameters[index], index - first + 1);
            Error::argument(format!(
                "parameter {} is {parameter}, but {role} {place} {why}",
                index + 1
            ))
        };
        for (index, array) in inputs.iter().chain(outputs).enumerate() {
            // A strided array is passed as a contiguous copy.
            let offset = if array.layout().is_contiguous() { array.layout().offset() } else { 0 };
            parameters[index]
                .check_array(array.dtype(), offset * array.dtype().size(), index >= ins)
                .map_err(|why| misfit(index, why))?;
        }
        let word = |(index, number): (usize, &Number)| {
            parameters[index].word(*number).map_err(|why| misfit(index, why))
        };
        let scalars = (arrays..).zip(scalars).map(word).collect::<Result<_>>()?;
        Ok(Launch { kernel, inputs: ins, outputs: outputs.len(), scalars, grid })
    }
}

impl Context {
    /// Queues `kernel`. Its parameters are pointers to the contiguous elements of `inputs`, which it
    /// may only read, then to those of `outputs`, which it may read and write, and then `scalars`.
    pub(crate) fn queue_launch(
        &self,
        kernel: CudaKernel,
        inputs: &[NDArray],
        outputs: &[NDArray],
        scalars: &[Number],
        grid: Grid,
    ) -> Result<()> {
        let arrays: SmallVec<[NDArray; 4]> = inputs.iter().chain(outputs).cloned().collect();
        let checked = Launch::new(kernel, inputs, outputs, scalars, grid).and_then(|launch| {
            Err(Error::argument(if arrays.is_empty() {
                "needs at least one array, to tell which GPU it runs on".into()
            } else if arrays.iter().all(|array| array.device() == Device::Cpu) {
                let advice = wording().to_device(Device::Gpu(0));
                format!("runs on a GPU, but its arrays are on cpu(); move them with {advice}")
            } else if arrays.iter().any(|array| self.tracks(array)) {
                "a kernel has no gradient; launch it from the forward of an operator that has a \
                 backward, or pass stop_gradient(x)"
                    .into()
            } else {
                return Ok(launch);
            }))
        });
        let op: Op = Arc::new(checked.map_err(|error| error.at(&kernel.0.name))?);
        self.invoke(&op, &arrays, To::New).map(drop)
    }
}
