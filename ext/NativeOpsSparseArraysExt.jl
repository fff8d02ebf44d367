# MXNet's CSR has the bytes of a `SparseMatrixCSC` with the dimensions reversed.
module NativeOpsSparseArraysExt

using NativeOps: NativeOps, Device, Entries, LinearAlgebra, NDArray, SparseNDArray
using SparseArrays: SparseArrays, SparseMatrixCSC, nnz, nonzeros, rowvals

function NativeOps.Entries(a::SparseMatrixCSC{T}) where {T}
    stored, offsets = 1:nnz(a), Vector{Int}(SparseArrays.getcolptr(a))
    return Entries{T}(nonzeros(a)[stored], rowvals(a)[stored], offsets)
end

SparseArrays.SparseMatrixCSC{T, Int}(
    entries::Entries{T},
    dims::Dims{2},
) where {T} = SparseMatrixCSC(dims..., entries.offsets, entries.indices, entries.values)

NativeOps.host_type(::Type{SparseNDArray{T, 2, :csr}}) where {T} = SparseMatrixCSC{T, Int}

NativeOps.SparseNDArray(a::SparseMatrixCSC; storage::Symbol = :csr) = NativeOps.from_host(
    a,
    storage,
)

NativeOps.storage(::SparseMatrixCSC) = :csr

NativeOps.copy_in(a::SparseMatrixCSC, ::Device) = SparseNDArray(a)

SparseArrays.sparse(x::SparseNDArray{T, 2, :csr}) where {T} = SparseMatrixCSC{T, Int}(
    Entries(x),
    size(x),
)

function SparseArrays.sparse(x::SparseNDArray{T, 2, :row_sparse}) where {T}
    (; values, indices) = Entries(x)
    rows, columns = repeat(1:size(x, 1), length(indices)),
        repeat(indices; inner = size(x, 1))
    return SparseArrays.dropzeros!(SparseArrays.sparse(rows, columns, values, size(x)...))
end

function SparseArrays.sparse(x::SparseNDArray{T, 1}) where {T}
    (; values, indices) = Entries(x)
    return SparseArrays.SparseVector(length(x), indices, values)
end

Base.copyto!(
    target::SparseNDArray{<:Any, 2},
    source::SparseArrays.AbstractSparseMatrixCSC,
) = copyto!(target, SparseNDArray(source))

SparseArrays.sparse(x::NDArray{<:Any, 2}) = SparseArrays.sparse(SparseNDArray(x))
SparseArrays.SparseMatrixCSC(x::SparseNDArray{<:Any, 2}) = SparseArrays.sparse(x)
SparseArrays.issparse(::SparseNDArray) = true
SparseArrays.nnz(x::SparseNDArray) = length(NativeOps.cached_entries(x).values)

# Products and reductions of a sparse array of the engine cost what it stores.
function NativeOps.values_for(
    ::Union{typeof(LinearAlgebra.mul!), typeof(mapreduce)},
    x::SparseNDArray{<:Any, 2},
    ::Bool,
)
    return SparseArrays.sparse(x)
end

NativeOps.triplets(a::SparseMatrixCSC) = SparseArrays.findnz(a)

NativeOps.settle(@__MODULE__, copy(NativeOps.REDIRECTS), SparseArrays)

let Bare = Union{SparseMatrixCSC, SparseArrays.SparseVector}, Stored = NativeOps.Stored
    wrappers = (NativeOps.FLIPS..., NativeOps.SYMMETRIES..., NativeOps.TRIANGLES...)
    Sparse = Union{Bare, NativeOps.around(wrappers, SparseMatrixCSC)}
    by(handler) = NativeOps.Redirector(@__MODULE__, handler, true)
    by(NativeOps.product!)(
        Any[LinearAlgebra.mul!],
        (AbstractVecOrMat, Sparse, Stored, Number, Number),
        (AbstractVecOrMat, Stored, Sparse, Number, Number),
    )
    Flipped = Union{SparseMatrixCSC, NativeOps.around(NativeOps.FLIPS, SparseMatrixCSC)}
    by(NativeOps.unless_followed)(
        Any[*],
        (Union{NativeOps.NDMatrix, NativeOps.Row}, Flipped),
    )
    by(NativeOps.copy_whole!)(Any[copyto!], (NDArray, Bare))
    by(NativeOps.compute_on_host)(Any[\], (SparseMatrixCSC, NDArray))
    by(NativeOps.read_on_host)(Any[kron], (Bare, NDArray), (NDArray, Bare))
end

end
