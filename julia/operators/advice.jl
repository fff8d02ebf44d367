# Saying why a `forward` or `backward` method does not fit the way that it is called.

written_methods(@nospecialize(f), @nospecialize(op)) = collect(
    Method,
    methods(f, Tuple{typeof(op), Vararg{Any}}),
)

location(method::Method) = "$(basename(string(method.file))):$(method.line)"

data_names(@nospecialize(f)) = f === forward ?
    ["in_data", "out_data"] :
    ["out_grad", "in_data", "out_data", "in_grad"]

# How many arguments `method` takes after the operator.
data_count(method::Method) = argument_count(method) - 2

function tuple_advice(@nospecialize(f))
    example = f === forward ? "(x,), (y,)" : "(dy,), (x,), (y,), (dx,)"
    return "$(join(data_names(f), ", ", " and ")) are tuples of arrays, even if there is only " *
        "one array; unpack them, as in NativeOps.$f(op, $example)"
end

# The error for an operator that has no method of `f` for `signature`.
@noinline function missing_method(
    @nospecialize(f),
    @nospecialize(op),
    @nospecialize(signature),
)
    name, candidates = opname(op), written_methods(f, op)
    form = "NativeOps.$f(op::$name, [ctx,] $(join(data_names(f), ", ")))"
    if isempty(candidates)
        other = ", or NativeOps.differentiable(op) = false if its outputs are constants"
        advice = "define $form with the NativeOps. prefix$(f === forward ? "" : other)"
        is_never_derived = f === backward && !is_repeatable(op, signature)
        why = is_never_derived ?
            ", and none is derived for an operator that is mutable or has auxiliary states" :
            ""
        return ArgumentError("$name has no $f$why; $advice")
    end
    inputs = invokelatest(input_types, op, signature)
    reasons = [
        "\n  the method at $(location(m)) $(misfit(f, m, inputs))"
        for m in candidates
    ]
    return ArgumentError("$name has no $f that fits $form:$(join(reasons))")
end

input_types(op, signature) = fieldtype(
    method_types(typeof(op), signature, Val(false))[2],
    2,
)

function misfit(@nospecialize(f), method::Method, @nospecialize(inputs))
    count, needed = data_count(method), length(data_names(f))
    if !takes_varargs(method) && !(count in (needed, needed + 1))
        arguments = count == 1 ? "1 argument" : "$count arguments"
        return "takes $arguments after the operator, but must take $needed, or $(needed + 1) with ctx"
    end
    types = argument_types(method)[max(3, end - needed + 1):end]
    takes_array(T) = T isa Type && T <: AbstractArray
    any(takes_array, types) && return "takes arrays, but $(tuple_advice(f))"
    return "does not accept in_data of type $inputs, or another argument; leave the tuples untyped"
end

# Whether `method` is meant to take `ctx`, but is one argument short and so passes for the other form.
mistakes_context(@nospecialize(f), method::Method) = data_count(method) ==
    length(data_names(f)) &&
    method_argnames(method)[3] === :ctx

context_advice(
    @nospecialize(f),
    method::Method,
) = "the $f at $(location(method)) has one argument " *
    "too few, so its `ctx` is really $(first(data_names(f))); write " *
    "NativeOps.$f(op, ctx, $(join(data_names(f), ", ")))"

# Functions that write to their first argument, which therefore cannot be a tuple.
const WRITERS = (
    broadcast!,
    copy!,
    copyto!,
    fill!,
    map!,
    Broadcast.materialize!,
    LinearAlgebra.mul!,
    setindex!,
)

# What to add to the exception `e` of a callback, if its cause is the way that the method is written.
function failure_advice(
    @nospecialize(f),
    @nospecialize(op),
    @nospecialize(signature),
    @nospecialize(e),
)
    forms = method_types(typeof(op), signature, Val(f === backward))
    index = findfirst(types -> hasmethod(f, types), forms)
    index === nothing && return nothing
    method = which(f, forms[index])
    mistakes_context(f, method) && return context_advice(f, method)
    source = source_of(method)
    uses = source === nothing ? Use[] : argument_trail(source, argument_count(method)).uses
    if any(use -> is_first_argument(use, (setindex!,)), uses) && e isa MethodError
        return "$(tuple_advice(f)), and write into a result with `.=`"
    end
    Operand = Union{View, NDArray, Unsized}
    is_data(x) = x isa Tuple{Operand, Vararg{Union{Nothing, Operand}}}
    is_for_arrays = any(use -> is_first_argument(use, WRITERS), uses) ||
        (e isa MethodError && e.args isa Tuple && any(is_data, e.args))
    return is_for_arrays ? tuple_advice(f) : nothing
end
