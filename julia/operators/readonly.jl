# Keeping library routines from writing to a read-only view through its pointer.
#
# A pointer does not say whether it will be read or written, and BLAS must go on reading inputs in
# place. So each routine that writes through one gets a method that refuses a read-only view in the
# places that it writes. `cholesky!`, `mul!` and the rest of LinearAlgebra all end in these routines.

const ReadOnlyView = View{<:Any, <:Any, false}
const ReadOnlyPart = Union{ReadOnlyView, SubArray{<:Any, <:Any, <:ReadOnlyView}}
const ReadOnlyRecast = Union{
    ReadOnlyView,
    ReshapedArray{<:Any, <:Any, <:ReadOnlyPart},
    ReinterpretArray{<:Any, <:Any, <:Any, <:ReadOnlyPart},
}

# A read-only view, or one of Base's wrappers that passes its pointer on.
const ReadOnly = Union{ReadOnlyRecast, SubArray{<:Any, <:Any, <:ReadOnlyRecast}}

const WritableMemory = Union{Array, View{<:Any, <:Any, true}}
const NotReadOnly = Union{WritableMemory, SubArray{<:Any, <:Any, <:WritableMemory}}

Base.read!(::IO, ::ReadOnly) = refuse_write(false)

# Which of its `count` arrays a routine writes. One of BLAS writes the last, and one of LAPACK all,
# but for those named here.
function written_arrays(library::Module, routine::Symbol, count::Int)
    name = chopsuffix(chopsuffix(string(routine), "!"), "_rook")
    library === LinearAlgebra.BLAS && return name == "rot" ? (1:count) : (count:count)
    # These solve with, or multiply by, a factorisation that they only read.
    occursin(r"^(..trs|orm..|gebak|gemqrt|trsyl)$", name) && return count:count
    occursin(r"^(..tri|org..|lacpy|syconv)$", name) && return 1:1
    occursin(r"^(..con|laic1|stebz|stein|trrfs)$", name) && return 1:0
    name in ("larf", "tgsen", "trsen") && return 2:count
    name == "trevc" && return 3:count
    name == "gesvx" && return [1, count]
    return 1:count
end

# Each kind of array that a parameter may take, with those of the kind that are read-only and are not.
const ARRAY_KINDS = NTuple{3, Any}[
    (A{T}, typeintersect(ReadOnly, A{T}), typeintersect(NotReadOnly, A{T}))
    for T in (Float32, Float64, BlasInt)
    for A in (AbstractArray, AbstractVecOrMat, AbstractVector, AbstractMatrix)
]

array_kind(@nospecialize(P)) = findfirst(kind -> kind[1] <: P, ARRAY_KINDS)

# The parameter types of `method` for each real element type. A generic method of LAPACK only calls
# one of the others, but one of BLAS may take the pointers itself.
function real_signatures(library::Module, method::Method)
    generic = library === LinearAlgebra.BLAS ? [Float32, Float64] : DataType[]
    signatures = signature_instances(method, generic)
    is_real(P) = !(
        AbstractMatrix{ComplexF32} <: P ||
            AbstractMatrix{ComplexF64} <: P ||
            AbstractVector{ComplexF32} <: P ||
            AbstractVector{ComplexF64} <: P
    )
    lists = [Any[fieldtypes(signature)[2:end]...] for signature in signatures]
    return filter(types -> all(is_real, types), lists)
end

function guard_routine(library::Module, routine::Symbol, method::Method, types::Vector{Any})
    arrays = findall(P -> P <: Union{Ptr, AbstractArray}, types)
    isempty(arrays) && return nothing
    written = arrays[written_arrays(library, routine, length(arrays))]
    filter!(index -> array_kind(types[index]) !== nothing, written)
    keywords = isempty(kwarg_decl(method)) ? () : (Expr(:parameters, :(_...)),)
    # A call with two such views must not be ambiguous, so each combination of places has a method.
    # Where that would be too many to load quickly, each place has one, for plain arrays before it.
    is_few = length(written) <= 3
    for combination in (
            is_few ? (1:(2^length(written) - 1)) : 2 .^ (0:(length(written) - 1))
        )
        guarded = copy(types)
        for (bit, index) in enumerate(written)
            _, read_only, other = ARRAY_KINDS[array_kind(types[index])]
            rest = combination >> (bit - 1)
            if isodd(rest)
                guarded[index] = read_only
            elseif !is_few && rest != 0
                guarded[index] = other
            end
        end
        parameters = [:(::$P) for P in guarded]
        @eval $library.$routine($(keywords...), $(parameters...)) = refuse_write(false)
    end
    return nothing
end

for library in (LinearAlgebra.BLAS, LinearAlgebra.LAPACK), routine in names(
        library;
        all = true,
    )
    occursin(r"^_?[a-z]\w*!$", string(routine)) && isdefined(library, routine) || continue
    f = getglobal(library, routine)
    parentmodule(f) === library || continue
    for method in collect(methods(f, library)), types in real_signatures(library, method)
        guard_routine(library, routine, method, types)
    end
end
