# Steps that take whole arrays of tracked numbers: products, and calls of other operators.

# One step from the arrays `xs`, of which the most deeply tracked count as its operands. `f(values)` gives a
# list of results. `pull(values, seeds, wanted)` gives a gradient for each of `xs` that is wanted.
function block(@nospecialize(f), @nospecialize(pull), xs::Vector{Any})
    depth = maximum(x -> nesting(eltype(x)), xs)::Int
    is_operand = Bool[nesting(eltype(x)) == depth for x in xs]
    values = Any[
        operand ? primals(x) : x isa AnyNDArray ? x : Array(x)
        for (x, operand) in zip(xs, is_operand)
    ]
    ys = f(values)::Vector{Any}
    tapes = Any[operand ? first_tape(x) : nothing for (x, operand) in zip(xs, is_operand)]
    tape = something(tapes..., Some(nothing))
    tape === nothing && return Any[is_floats(y) ? tracked(y) : y for y in ys]
    indices = Any[
        own === nothing ? nothing : indices_on(tape, x)
        for (x, own) in zip(xs, tapes)
    ]
    sizes = Any[size(y) for y in ys if is_floats(y)]
    starts = cumsum(Int[0; map(prod, sizes)])
    function pull!(grads::Vector, first::Int)
        seeds = Any[
            part_at(grads, first + start, dims)
            for (start, dims) in zip(starts, sizes)
        ]
        for (at, grad) in zip(
                indices,
                pull(values, seeds, Bool[at !== nothing for at in indices]),
            )
            at === nothing || add_at!(grads, at, grad)
        end
        return nothing
    end
    first = add_places!(tape, pop!(starts), pull!)::Int
    offsets = Iterators.Stateful(starts)
    return Any[
        is_floats(y) ? tracked(y, tape.key, first + popfirst!(offsets)) : y
        for y in ys
    ]
end

primals(x::AbstractArray{Tracked{T}}) where {T} = map!(primal, Array{T}(undef, size(x)), x)

function first_tape(numbers::AbstractArray{<:Tracked})
    index = findfirst(x -> tape_of(x) !== nothing, numbers)
    return index === nothing ? nothing : tape_of(numbers[index])
end

## Products

const DenseFactor = Union{StridedVecOrMat{<:Real}, AdjOrTrans{<:Real, <:StridedVecOrMat}}
const DenseMatrixFactor = Union{
    StridedMatrix{<:Real},
    AdjOrTrans{<:Real, <:StridedVecOrMat},
}

function LinearAlgebra.mul!(
    C::StridedMatrix{<:Tracked},
    A::DenseFactor,
    B::DenseFactor,
    α::Number,
    β::Number,
)
    return add_product!(C, A, B, α, β)
end

function LinearAlgebra.mul!(
    y::StridedVector{<:Tracked},
    A::DenseMatrixFactor,
    x::StridedVector{<:Real},
    α::Number,
    β::Number,
)
    return add_product!(y, A, x, α, β)
end

function add_product!(
    C::AbstractArray,
    A::AbstractArray,
    B::AbstractArray,
    α::Number,
    β::Number,
)
    if (size(C, 1), size(C, 2), size(A, 2)) != (size(A, 1), size(B, 2), size(B, 1))
        throw(DimensionMismatch(
            "cannot multiply sizes $(size(A)) and $(size(B)) into $(size(C))",
        ))
    end
    is_plain = nesting(eltype(A)) == nesting(eltype(B)) == 0
    product = is_plain ? A * B : only(block(product_of, pull_product, Any[A, B]))
    return add_scaled!(C, product, α, β)
end

function add_scaled!(C::AbstractArray, product::AbstractArray, α::Number, β::Number)
    for (index, p) in zip(eachindex(C), product)
        C[index] = is_fixed_at(β, 0) ? α * p : α * p + β * C[index]
    end
    return C
end

as_matrix(x::Array) = reshape(x, size(x, 1), size(x, 2))

product_of((a, b)::Vector{Any}) = Any[as_matrix(a) * as_matrix(b)]

function pull_product((a, b)::Vector{Any}, (dy,)::Vector{Any}, wanted::Vector{Bool})
    return Any[
        wanted[1] ? dy * as_matrix(b)' : nothing,
        wanted[2] ? as_matrix(a)' * dy : nothing,
    ]
end

## Linear systems

# From this size, a step in the engine costs less than an entry for each multiplication.
const LEAST_BLOCK_SYSTEM = 24

function is_large_system(A::AbstractMatrix)
    return plain_type(eltype(A)) !== Float16 &&
        size(A, 1) == size(A, 2) >= LEAST_BLOCK_SYSTEM
end

in_engine(f, xs...) = only(through_engine(xs -> Any[f(xs...)], Any[xs...]))

function Base.:\(A::StridedMatrix{<:Tracked}, B::StridedVecOrMat{<:Real})
    is_large_system(A) &&
        plain_type(eltype(A)) === plain_type(eltype(B)) &&
        return in_engine(solved, A, B)
    return invoke(\, Tuple{AbstractMatrix, AbstractVecOrMat}, A, B)
end

solved(A::NDArray, B::NDArray) = as_ndarray(eltype(A), A \ B, A)

# The structure that `factorize` finds, such as symmetry, may not last when the elements move.
function LinearAlgebra.factorize(A::StridedMatrix{<:Tracked})
    return size(A, 1) == size(A, 2) ?
        LinearAlgebra.lu(A) :
        LinearAlgebra.qr(A, LinearAlgebra.ColumnNorm())
end

# Elimination divides by the pivots, and a singular matrix has a zero among them.
function LinearAlgebra.det(A::StridedMatrix{<:Tracked})
    value = invoke(LinearAlgebra.det, Tuple{AbstractMatrix}, A)
    return isnan(value) && all(isfinite, A) ? division_free_det(A) : value
end

# Bird's method, which takes `n` products and never divides.
function division_free_det(A::AbstractMatrix)
    X, n = Matrix(A), size(A, 1)
    for _ in 2:n
        below = reverse(cumsum(reverse(LinearAlgebra.diag(X))))
        M = LinearAlgebra.triu(X, 1)
        foreach(i -> M[i, i] = -below[i + 1], 1:(n - 1))
        X = M * A
    end
    return isodd(n) ? X[1, 1] : -X[1, 1]
end

## Calls of other operators

for f in (:softmax, :logsoftmax)
    @eval $f(a::StridedArray{<:Tracked}; dims = 1) = in_engine(x -> $f(x; dims), a)
end

onecold(a::StridedArray{<:Tracked}) = onecold(stop_gradient(a))

@inline function has_tracked(inputs::Tuple)
    return any(map(x -> x isa Union{AbstractArray{<:Tracked}, Tracked}, inputs))
end

# An operator that is called on tracked numbers is one step, with the gradient that it has anywhere.
function call_tracked(@nospecialize(op), @nospecialize(inputs::Tuple))
    state = random_state()
    is_first = Ref(true)
    function call(xs::Vector{Any})
        is_first[] || seed!(state)
        is_first[] = false
        return array_leaves(op(xs...))
    end
    ys = through_engine(call, Any[x isa Number ? fill(x) : x for x in inputs])
    return length(list_outputs(op)) == 1 ? only(ys) : Tuple(ys)
end

# `f(xs)`, where `f` takes and gives lists of `NDArray`s, and `xs` may be tracked to any depth.
function through_engine(@nospecialize(f), xs::Vector{Any})
    if all(x -> nesting(eltype(x)) == 0, xs)
        return Any[
            on_host(y)
            for y in f(Any[x isa AnyNDArray ? x : NDArray(x) for x in xs])
        ]
    end
    function pull(values::Vector{Any}, seeds::Vector{Any}, wanted::Vector{Bool})
        grads = through_engine([values; seeds]) do arrays
            own, rest = arrays[1:length(values)], arrays[(length(values) + 1):end]
            return pull_arrays(f, own, wanted, rest)[2][wanted]
        end
        return placed(grads, wanted)
    end
    return block(values -> through_engine(f, values), pull, xs)
end
