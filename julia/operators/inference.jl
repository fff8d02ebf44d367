# Running a `NativeOp`'s lists and inference, and checking what they return. A *spec* is a pair of an
# element type and a size.

const ListOf = Union{Tuple, AbstractVector}

@inline function name_count(op::NativeOp, list::Function, names)
    is_name(name) = name isa Union{AbstractString, Symbol}
    names isa Names ||
        (names isa ListOf && all(is_name, names)) ||
        bad_names(op, list, names)
    return length(names)::Int
end

@noinline function bad_names(op::NativeOp, list::Function, @nospecialize(names))
    advice = "return a vector of strings or symbols, such as [\"data\"]"
    throw(ArgumentError("$(opname(op)): $list returned $(repr(names)); $advice"))
end

# How many arguments, states and outputs a call with `count` inputs has.
@inline function arity(op::NativeOp, count::Int)
    arguments = name_count(op, list_arguments, argument_names(op, count))
    states = name_count(op, list_auxiliary_states, list_auxiliary_states(op))
    outputs = name_count(op, list_outputs, list_outputs(op))
    count == arguments + states || wrong_arity(op, count)
    return count - states, states, outputs
end

input_names(op::NativeOp, count::Int) = String[
    string.(argument_names(op, count))...,
    string.(list_auxiliary_states(op))...,
]

@noinline function wrong_arity(op::NativeOp, count::Int)
    names = input_names(op, count)
    takes = "$(length(names)) input$(length(names) == 1 ? "" : "s") ($(join(names, ", ")))"
    advice = "pass those, or define NativeOps.list_arguments"
    throw(ArgumentError("$(opname(op)) takes $takes, but got $count; $advice"))
end

is_length(n) = n isa Integer && 0 <= n <= typemax(Int)

is_valid(::typeof(infer_shape), x) = x isa ListOf && all(is_length, x)
is_valid(::typeof(infer_type), x) = x isa Type && x <: Element && isconcretetype(x)

is_valid_input(infer::F, x) where {F} = x === nothing || is_valid(infer, x)

is_valid_output(infer::F, x) where {F} = is_valid(infer, x)
is_valid_output(::typeof(infer_shape), x) = x isa ListOf &&
    all(n -> n === nothing || is_length(n), x)

@inline function is_valid_list(is_item::V, infer::F, list, count::Int) where {V, F}
    return list isa ListOf && length(list) == count && all(x -> is_item(infer, x), list)
end

# Calls `infer`, which is `infer_shape` or `infer_type`, and gives its three lists.
@inline function inferred(
    infer::F,
    op::NativeOp,
    given::Tuple,
    states::Int,
    outputs::Int,
) where {F}
    result = infer(op, given)
    well_formed = result isa ListOf &&
        2 <= length(result) <= 3 &&
        is_valid_list(is_valid_input, infer, result[1], length(given)) &&
        is_valid_list(is_valid_output, infer, result[2], outputs) &&
        (length(result) == 2 || is_valid_list(is_valid_input, infer, result[3], states))
    well_formed || malformed(infer, op, result, (length(given), outputs, states))
    return result[1], result[2], length(result) == 3 ? result[3] : repeated(nothing, states)
end

@noinline function malformed(
    infer::Function,
    op::NativeOp,
    @nospecialize(result),
    counts::Dims{3},
)
    items = if infer === infer_shape
        "sizes such as (3, 4), or for an output (3, nothing)"
    else
        "element types (Float16, Float32, Float64, Int8, UInt8, Int32, Int64 or Bool)"
    end
    inputs, outputs, states = counts
    throw(ArgumentError(
        "$(opname(op)): $infer returned $(repr(result)); return (in, out) or (in, out, aux), " *
            "which are lists of $items, here with $inputs, $outputs and $states entries",
    ))
end

as_length(n) = n === nothing ? nothing : Int(n)
as_dims(shape::Tuple) = map(as_length, shape)
as_dims(shape::AbstractVector) = Tuple(map(as_length, shape))

# Checks what inference wants of the inputs from position `offset + 1` on against what is `given`.
@inline function check_inputs(op::NativeOp, wanted, given::Tuple, offset::Int, place)
    wanted === given && return nothing
    for (index, want) in enumerate(wanted)
        have = given[offset + index]
        if want !== nothing &&
                have !== nothing &&
                (want isa Type ? want : as_dims(want)) != have
            wrong_input(
                op,
                input_names(op, length(given))[offset + index],
                want,
                have,
                place,
            )
        end
    end
    return nothing
end

@noinline function wrong_input(
    op::NativeOp,
    name::String,
    @nospecialize(want),
    @nospecialize(have),
    @nospecialize(place),
)
    if want isa Type
        advice = "convert it, or change NativeOps.infer_type"
        throw(ArgumentError(
            "$(place(op)): $name holds $have, but must hold $want; $advice",
        ))
    end
    problem = "$name has size $have, but infer_shape requires $(as_dims(want))"
    throw(DimensionMismatch("$(place(op)): $problem"))
end

# Runs inference for inputs (the arguments, then the states) of these sizes and types, which may be
# `nothing` in a graph. Gives the three lists of sizes and the three of types. The error for an
# input that does not fit starts with `place(op)`.
@inline function infer_lists(op::NativeOp, shapes::Tuple, types::Tuple, place = opname)
    arguments, states, outputs = arity(op, length(shapes))
    leading(list) = states == 0 ? list : list[1:arguments]
    sizes = inferred(infer_shape, op, leading(shapes), states, outputs)
    elements = inferred(infer_type, op, leading(types), states, outputs)
    check_inputs(op, sizes[1], shapes, 0, place)
    check_inputs(op, sizes[3], shapes, arguments, place)
    check_inputs(op, elements[1], types, 0, place)
    check_inputs(op, elements[3], types, arguments, place)
    return sizes, elements
end

# For a graph: the specs of the inputs, filled in where they can be and else `nothing`, and those of
# the outputs. `given` has a spec or `nothing` for each input.
function infer_specs(@nospecialize(op::NativeOp), given::AbstractVector, place = opname)
    part(index) = Tuple(spec === nothing ? nothing : spec[index] for spec in given)
    shapes, types = part(2), part(1)
    sizes, elements = infer_lists(op, shapes, types, place)
    wanted_sizes, wanted_types = [sizes[1]..., sizes[3]...],
        [elements[1]..., elements[3]...]
    inputs = map(eachindex(given)) do index
        given[index] === nothing || return given[index]
        wanted_sizes[index] === nothing && return nothing
        return (
            something(wanted_types[index], types[1], Float32),
            as_dims(wanted_sizes[index]),
        )
    end
    outputs = [(T, as_dims(shape)) for (T, shape) in zip(elements[2], sizes[2])]
    return inputs, with_output_storage(op, inputs, outputs)
end
