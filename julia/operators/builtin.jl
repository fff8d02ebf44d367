# Operators that are implemented in Rust, by name.

struct Operator
    name::String
    attributes::Vector{Pair{String, String}}
    # Null after precompilation or deserialisation, until `operator_handle` makes it again.
    handle::RefValue{Handle}
end

"""
    operator(name; attributes...)

The built-in operator `name`, or that of an open library (see [`load_library`](@ref)), to be called
like a [`NativeOp`](@ref). The names and attributes are MXNet's, in its dimension order
(the reverse of Julia's) and with zero-based axes.

```julia
clip = operator("clip"; a_min = 0, a_max = 1)
Array(clip(NDArray([-1.0, 0.5, 2.0])))
```
"""
function operator(name::Union{AbstractString, Symbol}; attributes...)
    op = Operator(String(name), spell_attributes(attributes), Ref(Handle(C_NULL)))
    operator_handle(op)
    return op
end

const BUILTINS = IdDict{Any, Operator}()
const BUILTINS_LOCK = ReentrantLock()
const MAX_BUILTINS = 1024

# Like `operator`, for a built-in that a layer asks for at each step, with immutable attributes.
builtin(name::String; attributes...) = builtin((name, values(attributes)))

function builtin(@nospecialize(key::Tuple{String, NamedTuple}))
    return @lock BUILTINS_LOCK begin
        length(BUILTINS) < MAX_BUILTINS || empty!(BUILTINS)
        get!(() -> operator(key[1]; key[2]...), BUILTINS, key)
    end
end

spell_attributes(@nospecialize(attributes)) = Pair{String, String}[
    String(key) => spell(value)
    for (key, value) in pairs(attributes)
]

# A value as Python prints it, which is how MXNet's attributes are spelled.
spell(value) = string(value)
spell(::Nothing) = "None"
spell(flag::Bool) = flag ? "True" : "False"
spell(T::Type) = lowercase(string(nameof(T)))
spell(x::AbstractFloat) = isfinite(x) ?
    replace(string(x), 'f' => 'e') :
    lowercase(string(Float64(x)))
spell(items::Union{Tuple, AbstractVector}) = string(
    "(",
    join(map(spell, items), ", "),
    length(items) == 1 ? ",)" : ")",
)

function operator_handle(op::Operator)
    if op.handle[].pointer == C_NULL
        op.handle[] = @native operator(op.name, op.attributes)::Handle
    end
    return op.handle[]
end

opname(op::Operator) = op.name

signature_names(op::Operator, index::Int) = Vector{String}((
    @native signature(operator_handle(op))::Vector{Any}
)[index])

list_arguments(op::Operator) = signature_names(op, 1)
list_auxiliary_states(op::Operator) = signature_names(op, 2)
list_outputs(op::Operator) = signature_names(op, 3)

function (op::Operator)(inputs...; name = nothing)
    is_symbolic(op, inputs, name) && return compose(op, inputs, name)
    has_tracked(inputs) && return call_tracked(op, inputs)
    outputs = @queue invoke(operator_handle(op), as_ndarrays(op, inputs))
    return outputs isa Vector{Any} ? Tuple(outputs) : outputs
end

function Base.show(io::IO, op::Operator)
    attributes = join(("$key = $(repr(value))" for (key, value) in op.attributes), ", ")
    return print(
        io,
        "operator(",
        repr(op.name),
        isempty(attributes) ? "" : "; ",
        attributes,
        ")",
    )
end
