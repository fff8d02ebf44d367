# GPUs, and kernels in CUDA C.

"""
    NativeOps.cuda_functional()

Whether there is a GPU, with NVIDIA's driver and NVRTC to run it. If not,
`NDArray(a; device = gpu())` says what is missing.

```julia
target = NativeOps.cuda_functional() ? gpu() : cpu()
```
"""
cuda_functional() = @native cuda_functional()::Bool

"""
    CudaKernel(source, name)

The `__global__` function `name` in the CUDA C++ `source`, for [`launch!`](@ref). `name` may be an
instance of a template, such as `"scale<float>"`.

It is compiled here, once for the process, and a mistake throws an `ArgumentError` with the
compiler's log. That needs NVRTC but no GPU. Without NVRTC only a launch throws, so a package can
define a kernel as a `const` and still load anywhere.

```julia
const SCALE = CudaKernel(
    \"\"\"
    __global__ void scale(const float* x, float* y, float a, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] = a * x[i];
    }
    \"\"\",
    "scale",
)
```
"""
mutable struct CudaKernel
    const source::String
    const name::String
    # Precompilation and serialization both leave a handle null.
    @atomic compiled::Handle

    function CudaKernel(source::AbstractString, name::Union{AbstractString, Symbol})
        kernel = new(source, String(name), Handle(C_NULL))
        (@native has_nvrtc()::Bool) && compiled(kernel)
        return kernel
    end
end

function compiled(kernel::CudaKernel)
    handle = @atomic kernel.compiled
    handle.pointer == C_NULL || return handle
    return @atomic kernel.compiled = @native cuda_kernel(kernel.source, kernel.name)::Handle
end

Base.show(io::IO, kernel::CudaKernel) = print(io, "CudaKernel(…, ", repr(kernel.name), ")")
deepcopy_internal(kernel::CudaKernel, ::IdDict) = kernel

const Extent = Union{Integer, Tuple{Vararg{Integer}}}

"""
    launch!(kernel, inputs, outputs, scalars...; grid, block, shared_memory = 0)

Queue a [`CudaKernel`](@ref) like any operator, and return `outputs`.

Its parameters are a pointer for each of `inputs`, which it may only read, one for each of `outputs`,
which it may read and write, and then the `scalars`. `inputs` and `outputs` are each an `NDArray` on a
GPU, or a tuple or vector of them. The kernel sees the elements in column-major order, with no gaps.
The arguments are checked against its signature, and each scalar is converted to its parameter's type.

`grid` counts blocks and `block` the threads of each, as an integer or a tuple of up to three.
`shared_memory` is a block's dynamic shared memory in bytes. If the launch fails, reading an output
throws an [`OperatorError`](@ref).

```jl
source = "__global__ void count(float* y, float step) { y[threadIdx.x] = threadIdx.x * step; }"
y = NativeOps.zeros(4; device = gpu())
launch!(CudaKernel(source, "count"), (), y, 0.5; grid = 1, block = 4)
Array(y)    # [0.0, 0.5, 1.0, 1.5]
```
"""
function launch!(
    kernel::CudaKernel,
    inputs,
    outputs,
    scalars::Vararg{Real, N};
    grid::Extent,
    block::Extent,
    shared_memory::Integer = 0,
) where {N}
    reads, writes = kernel_arrays(kernel, inputs), kernel_arrays(kernel, outputs)
    numbers = map(x -> (x isa Bool ? Int(x) : x, x isa UInt64), scalars)
    blocks, threads = map(Int, Tuple(grid)), map(Int, Tuple(block))
    handle, bytes = compiled(kernel), Int(shared_memory)
    @queue launch(handle, reads, writes, numbers, blocks, threads, bytes)::Nothing
    return outputs
end

kernel_arrays(::CudaKernel, x::Union{NDArray, Row}) = (unwrapped(x),)

function kernel_arrays(kernel::CudaKernel, arrays)
    if arrays isa Union{Tuple, Vector} && all(x -> x isa Union{NDArray, Row}, arrays)
        return map(unwrapped, arrays)
    end
    throw(ArgumentError(
        "$(kernel.name): launch! takes NDArrays on a GPU, not $(typeof(arrays)); in an " *
            "operator's callback, get them by defining NativeOps.uses_ndarrays(op) = true",
    ))
end

log_staging() = foreach(message -> @warn(message), @native take_warnings()::Vector{Any})
