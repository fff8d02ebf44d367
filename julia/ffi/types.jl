# The types that cross into Rust.

# In the order of their codes in Rust, from 0.
const ELEMENT_TYPES = (Float32, Float64, Float16, UInt8, Int32, Int8, Int64, Bool)
const Element = Union{ELEMENT_TYPES...}

for (index, T) in enumerate(ELEMENT_TYPES)
    @eval type_code(::Type{$T}) = $(index - 1)
end

@noinline function type_code(@nospecialize(T::Type))
    supported = "Float16, Float32, Float64, Int8, UInt8, Int32, Int64 or Bool"
    throw(ArgumentError("an NDArray cannot hold $T; convert to $supported"))
end

element_type(code::Integer) = ELEMENT_TYPES[code + 1]

# Owns a Rust value, which lives as long as the keeper (see `keeper.jl`). So does an array.
# Julia clears a pointer when it saves a package. Were the field `const`, compiled code could keep it.
mutable struct Handle
    pointer::Ptr{Cvoid}
    const keeper::Any

    @inline Handle(pointer::Ptr{Cvoid}) = new(
        pointer,
        pointer == C_NULL ? nothing : new_keeper(pointer),
    )
end

# A call of a Julia operator that the engine does not know of yet (see `operators/errands.jl`).
mutable struct Errand
    const call::Any
    const result::Any
    # It also says whether the views are open. Emptying it leaves the memory where it is.
    const memory::Vector{UInt64}
    const dynamic_scope::Any
    @atomic state::Int
    adopter::Union{Nothing, Task}
    request::Union{Nothing, Handle}
end

# Selects the constructor that wraps a new Rust handle.
struct Adopt end

"""
    NDArray(a::AbstractArray; device = cpu())
    NDArray{T}(a)

An array that the engine owns. Making one copies `a`. Operations on it return at once and run in the
background, with the results of running them in order; `Array(x)` waits and copies the values out.

The element type is `Float16`, `Float32`, `Float64`, `Int8`, `UInt8`, `Int32`, `Int64` or `Bool`.

```julia
x = NDArray(Float32[1 2; 3 4])
Array(x * x .+ 1)
```
"""
mutable struct NDArray{T, N} <: AbstractArray{T, N}
    pointer::Ptr{Cvoid}
    const keeper::Any
    # A length that the data decides is negative until `size` has waited for it.
    dims::NTuple{N, Int}
    # A host copy, and the single reads since the last one was made (see `arrays/mirror.jl`).
    @atomic mirror::Union{Nothing, WeakRef}
    @atomic reads::Int

    @inline function NDArray{T, N}(::Adopt, pointer::Ptr{Cvoid}, dims::Dims{N}) where {T, N}
        return new{T, N}(pointer, new_keeper(pointer), dims, nothing, 0)
    end
end

# In the order of their codes in Rust, from 0.
const STORAGE_KINDS = (:dense, :row_sparse, :csr)

"""
    SparseNDArray(a::AbstractArray; storage = :csr)
    SparseNDArray(slices, indices, dims)

A sparse array that the engine owns, for operators that take one. `sparse(x)`, `NDArray(x)` and
`Array(x)` convert it back.

- `:csr` is MXNet's name for what Julia, with the dimensions reversed, calls a `SparseMatrixCSC`.
- `:row_sparse` stores whole slices along the last dimension. The second form makes one of size
  `dims` from the `slices` at the ascending `indices`.

```julia
x = SparseNDArray(Float32[1 3; 2 4], [2, 4], (2, 5))
Array(x)    # [0 1 0 3 0; 0 2 0 4 0]
```
"""
mutable struct SparseNDArray{T, N, S} <: AbstractArray{T, N}
    pointer::Ptr{Cvoid}
    const keeper::Any
    const dims::NTuple{N, Int}
    # The `Mirror` of the `Entries` that were last read by index, or `nothing`.
    @atomic mirror::Any

    SparseNDArray{T, N, S}(
        ::Adopt,
        pointer::Ptr{Cvoid},
        dims::NTuple{N, Int},
    ) where {T, N, S} = new{T, N, S}(pointer, new_keeper(pointer), dims, nothing)
end

const AnyNDArray = Union{NDArray, SparseNDArray}

Base.size(x::SparseNDArray) = x.dims

# Each length changes at most once, so a read that races with that change is either whole or negative.
@inline function Base.size(x::NDArray)
    dims = x.dims
    |(0, dims...) >= 0 && return dims
    invokelatest(await_size, x)
    return x.dims
end

struct Device
    code::Int
end

"""
    cpu()

The device that stands for host memory.

```julia
device(NDArray([1, 2])) == cpu()
```
"""
cpu() = Device(-1)

"""
    gpu(ordinal = 0)

A CUDA device, counted from 0.

```julia
target = NativeOps.cuda_functional() ? gpu() : cpu()
NDArray([1, 2]; device = target)
```
"""
function gpu(ordinal::Integer = 0)
    0 <= ordinal <= typemax(UInt16) ||
        throw(ArgumentError("there is no GPU number $ordinal"))
    return Device(ordinal)
end

Base.show(io::IO, d::Device) = print(io, d == cpu() ? "cpu()" : "gpu($(d.code))")

# A value that stands for an array in a graph. Given one, an operator calls `compose`.
abstract type Symbolic end

const ArrayOrGraph = Union{NDArray, Symbolic}

# `compose(op, inputs::Tuple, name)` makes a graph node.
function compose end
