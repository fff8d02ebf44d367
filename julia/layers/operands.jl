# What the layers have in common. They have NNlib's names, and take arrays or graphs.

const Operand = Union{AbstractArray, Symbolic}
const Optional = Union{Nothing, Operand}

opname(name::Symbol) = name

# The arrays with a common floating-point type. Graphs stay as they are.
function promote_floats(@nospecialize(xs...))
    any(x -> x isa Symbolic, xs) && return xs
    T = float(promote_type(map(eltype, xs)...))
    return map(x -> eltype(x) == T ? x : T.(x), xs)
end

# Calls an operator of `src/mxnet/operators/nnlib/` on those `inputs` that are not `nothing`.
function layer(name::Symbol, @nospecialize(inputs...); attributes...)
    given = filter(!isnothing, inputs)
    op = builtin("_nativeops_$name"; attributes...)
    is_symbolic(name, given, nothing) && return compose(op, given, nothing)
    has_tracked(given) && return op(given...)
    return op(as_ndarrays(name, given)...)
end

# The axes for Julia's `dims`, or `nothing` for all. Those past an array's last dimension are left out.
own_axes(::Operand, ::Colon) = nothing
own_axes(::Symbolic, dims::Union{Integer, Tuple, AbstractVector}) = Tuple(axes_of(dims))
own_axes(x::AbstractArray, dims::Union{Integer, Tuple, AbstractVector}) = Tuple(filter(
    >=(-ndims(x)),
    axes_of(dims),
))
