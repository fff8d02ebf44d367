# What the functions that run on the host do instead when a gradient follows one of their arguments.
#
# A method `queued(f, arguments...)` makes `f(arguments...)` out of calls of the engine. The handlers
# of `host.jl` look for one, and so does `unless_followed` for the calls that never reach them.

function queued end

is_followed(@nospecialize(arguments::Tuple)) = any(is_tracked, engine_arrays(arguments))

# The `queued` version of the call if it is needed and there is one, or else `nothing`.
function try_queued(f, @nospecialize(arguments...); kwargs...)
    is_followed(arguments) || return nothing
    arguments = map(join_elements, arguments)
    exists = isempty(kwargs) ?
        applicable(queued, f, arguments...) :
        hasmethod(queued, typeof((f, arguments...)), keys(kwargs))
    exists || return nothing
    return one_step(() -> queued(f, arguments...; kwargs...), engine_arrays(arguments)...)
end

# Outside a gradient, this calls the method that `f` has for arrays in general. So `general_type`
# must widen some argument of each pattern below, or the call would come back here.
function unless_followed(f, arguments...; kwargs...)
    return @something(
        try_queued(f, arguments...; kwargs...),
        invoke(f, Tuple{map(general_type, arguments)...}, arguments...; kwargs...),
    )
end

general_type(a) = typeof(a)
general_type(::Union{NDArray{T, N}, SparseNDArray{T, N}}) where {T, N} = AbstractArray{T, N}
general_type(::Row{T}) where {T} = AbstractMatrix{T}
general_type(::Pair{K, <:NDVector{T}}) where {K, T} = Pair{K, <:AbstractVector{T}}
general_type(a::Gathered{N}) where {N} = SubArray{eltype(a), N}

for W in (TRIANGLES..., SYMMETRIES..., LinearAlgebra.Diagonal, LinearAlgebra.Cholesky)
    @eval general_type(::$W{T, <:Stored}) where {T} = $W{T}
end

## Wrappers

# `a` as an `NDArray`, which is on the device of `like` if `a` is on the host.
on_engine(a, like) = NDArray(a; device = device(first(engine_arrays((like, a)))))
on_engine(x::Union{NDArray, Row}, _) = unwrapped(x)
on_engine(a) = on_engine(a, a)

# A differentiable copy of a wrapper. Base arranges the positions of the stored elements, which start
# at 2 because a wrapper may add zeros and ones of its own.
function unwrap_followed(@nospecialize(a::AbstractArray))
    arrays = engine_arrays((a,))
    parts = Any[on_engine(eltype(a)[0, 1], a)]
    function number(x)
        start = sum(length, parts)
        push!(parts, vec(dense(x)))
        return collect(reshape(range(start; length = length(x)), size(x)))
    end
    return one_step(arrays...) do
        places = Array(rewrap(number, a))
        reduce(vcat, parts)[places .+ 1]
    end
end

# A differentiable copy of `a` if a gradient follows something inside it, and otherwise `a`.
function followed_whole(@nospecialize(a::AbstractArray))
    return is_followed((a,)) ? unwrap_followed(a) : join_elements(a)
end

followed_whole(part::Gathered) = is_tracked(parent(part)) ? copy(part) : part

## The calls that would not reach a handler of `host.jl`

let (; Cholesky, Diagonal, LU, Symmetric, UniformScaling) = LinearAlgebra
    hook(names, patterns...) = Redirector(@__MODULE__, unless_followed, false)(
        functions_in(LinearAlgebra, names),
        patterns...,
    )
    Symmetries, Triangles = around(SYMMETRIES, NDArray), around(TRIANGLES[1:4], NDArray)
    Diagonals, Factor = Diagonal{<:Any, <:NDArray}, Cholesky{<:Any, <:NDArray}
    Dense, Ours = Union{Symmetries, Triangles}, Union{NDVector, NDMatrix}

    hook("cholesky det logdet", (Symmetries,))
    hook("logabsdet", (Union{Symmetries, Diagonals},))
    hook("inv", (Dense,), (Factor,))
    hook("logdet", (Factor,))
    hook("sum norm", (Dense,))
    hook("norm", (Gathered,))
    hook("+", (Dense, UniformScaling))
    hook(
        "*",
        (Union{Dense, Diagonals, Gathered{2}}, VecOrMat),
        (Matrix, Union{Dense, Diagonals}),
    )
    if !MULTIPLIES_TRIANGLES_BY_MUL
        Triangle = around(TRIANGLES[1:4], Union{NDArray, Matrix})
        hook("*", (NDMatrix, Triangle), (Triangle, Ours))
    end
    hook("*", (Union{NDMatrix, Row}, SparseNDArray{<:Any, 2}))
    hook("\\", (Union{Symmetries, Diagonals, Factor}, Union{VecOrMat, Ours}))
    hook("\\", (around((Symmetric, Cholesky, LU), Matrix), Ours))
    hook("/", (Union{Matrix, NDMatrix}, Union{Triangles, Diagonals, Factor}))
    hook("/", (NDMatrix, Diagonal{<:Any, <:Vector}))
    hook("diagm", (Pair{<:Integer, <:NDVector}, Vararg{Pair{<:Integer, <:AbstractVector}}))
    Inner = Union{Matrix, NDMatrix, Symmetric{<:Any, <:Union{Matrix, NDMatrix}}}
    hook(
        "dot",
        (NDVector, Inner, Union{Vector, NDVector}),
        (Vector, NDMatrix, Union{Vector, NDVector}),
    )
    hook("dot", (Gathered, Array), (Array, Gathered))

    # Base makes a concatenation like its first part.
    Plain, Rest = Union{Number, Array}, Vararg{Union{Number, Array, NDArray, Row}}
    for count in 1:3
        parts = (fill(Plain, count)..., Union{NDArray, Row}, Rest)
        hook("vcat hcat", parts)
        hook("hvcat", (Dims, parts...))
    end
    for count in 4:8
        hook(
            "hvcat",
            (Dims, fill(Number, count)..., NDScalar, Vararg{Union{Number, NDScalar}}),
        )
    end
end

Broadcast.broadcastable(a::Union{Gathered, around(MATRICES, NDArray)}) = followed_whole(a)
