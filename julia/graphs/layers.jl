# The node that `conv` or `conv_transpose` makes, whose operator depends on the size of an input.

# A convolution whose kernel size and filter count are known only once its weight's size is.
struct OpenConvolution{S <: NamedTuple}
    has_bias::Bool
    settings::S
end

opname(op::OpenConvolution) = convolution_name(op.settings)

function complete(op::OpenConvolution, weight::Dims)
    return convolution_operator(weight, op.has_bias, op.settings)
end

function convolution_node(inputs::Tuple{Vararg{Graph}}, settings::NamedTuple)
    frozen(value) = value isa AbstractVector ? Tuple(value) : value
    op = OpenConvolution(length(inputs) == 3, map(frozen, settings))
    declared = @native graph_declared(inputs[2].handle)
    declared === nothing || return complete(op, Tuple(Vector{Int}(declared)))(inputs...)
    lists = (["data", "weight", "bias"][eachindex(inputs)], String[], ["output"])
    return add_node(
        op,
        deferred(op, lists),
        (
            haskey(settings, :outpad) ? "Deconvolution" : "Convolution",
            Pair{String, String}[],
        ),
        inputs,
        nothing,
    )
end

function answer_for(op::OpenConvolution, given::Vector{Any}, ::Bool, ::Function)
    given[2] === nothing && return nothing, given, given[1:1]
    return operator_handle(complete(op, given[2][2])), (), ()
end

function saved_form(op::OpenConvolution, _, sizes::Vector{Any}, place::String)
    if sizes[2] === nothing
        advice = "declare it with Variable(name; shape), or use save_checkpoint"
        throw(ArgumentError(
            "$place cannot be saved without the size of its weight; $advice",
        ))
    end
    convolution = complete(op, sizes[2])
    return convolution.name, convolution.attributes
end
