# Each built-in operator's outputs, gradients and auxiliary states against MXNet's.
#
# Every file in operators/ is a table: it evaluates to a vector of `Case`s. Give the names of some
# of them as arguments to run only those. Each case also runs under every alias of its operator.
# An operator that is in no table is compared on the samples in its entry in the registry.

using NativeOps, Random, Test

"""
    Case(name, inputs...; attrs = (;), T = Float32, train = true, backward = true, tolerance = 1e-4, differs = ())

One call of an operator. Each input, an argument or then an auxiliary state, is one of:
- a shape in MXNet's order, for values of type `T` between -1 and 1;
- `within(shape, low, high)`, for values in another range;
- `indices(shape, count)`, for whole numbers of type `T` below `count`, whose gradient is ignored;
- an `Array`, in Julia's order.

`tolerance` is relative to the largest finite element of MXNet's array. `differs` has the results,
such as `"gradient1"`, that are known not to be MXNet's, which the manual must then explain.
"""
struct Case
    name::String
    inputs::Vector{Any}
    attrs::Dict{Symbol, Any}
    T::DataType
    train::Bool
    backward::Bool
    tolerance::Float64
    differs::Vector{String}

    function Case(
        name::AbstractString,
        @nospecialize(inputs...);
        @nospecialize(attrs = (;)),
        T::DataType = Float32,
        train::Bool = true,
        backward::Bool = true,
        tolerance::Real = 1.0e-4,
        differs = (),
    )
        return new(
            name,
            collect(Any, inputs),
            Dict(pairs(attrs)),
            T,
            train,
            backward,
            tolerance,
            collect(String, differs),
        )
    end
end

# The case under another name of its operator, or `nothing` if MXNet cannot run that.
function renamed(case::Case, name::String)
    (; attrs, T, train, backward, tolerance, differs) = case
    if name == "_grad_add"
        backward = false
    elseif name == "Convolution_v1"
        length(attrs[:kernel]) != 2 && return nothing
        differs = haskey(attrs, :dilate) ? ["gradient1"] : differs
    end
    return Case(name, case.inputs...; attrs, T, train, backward, tolerance, differs)
end

struct Draw
    shape::Vector{Int}
    low::Float64
    high::Float64
    isindex::Bool
end

within(shape::Tuple, low::Real, high::Real) = Draw(collect(Int, shape), low, high, false)
indices(shape::Tuple, count::Integer) = Draw(collect(Int, shape), 0, count, true)

# An array as a flat vector and a shape in MXNet's order, so that little is compiled for each rank.
struct Flat
    values::Vector
    shape::Vector{Int}
end

Flat(@nospecialize(a::Array)) = Flat(vec(a), reverse!(collect(Int, size(a))))

draw(rng::AbstractRNG, T::DataType, shape::Tuple) = draw(rng, T, within(shape, -1, 1))
draw(::AbstractRNG, ::DataType, a::Array) = Flat(a)

function draw(rng::AbstractRNG, T::DataType, d::Draw)
    values = d.low .+ (d.high - d.low) .* rand(rng, prod(d.shape))
    (d.isindex || T <: Integer) && map!(floor, values, values)
    return Flat(convert(Vector{T}, values), d.shape)
end

ndarray(a::Flat) = NDArray(reshape(a.values, reverse(a.shape)...))

const TYPES = (Float16, Float32, Float64, Int8, UInt8, Int32, Int64, Bool)
typename(T::Type) = lowercase(string(T))

# An array travels as a line with its label, type and shape, and then its bytes.
function put(io::IO, label::String, a::Flat)
    println(io, join([label; typename(eltype(a.values)); string.(a.shape)], ' '))
    return write(io, a.values)
end

function take(io::IO)
    label, name, dims... = split(readline(io))
    T, shape = TYPES[findfirst(T -> typename(T) == name, TYPES)], parse.(Int, dims)
    return String(label) => Flat(read!(io, Vector{T}(undef, prod(shape))), shape)
end

spell(value) = string(value)
spell(::Nothing) = "None"
spell(value::Bool) = value ? "True" : "False"
spell(value::Type) = typename(value)
spell(value::Tuple) = "(" * join(map(spell, value), ", ") * ")"

# Runs the case here, describes it to MXNet on `io`, and returns the results by label.
function perform(io::IO, rng::AbstractRNG, case::Case)
    attrs = [key => spell(value) for (key, value) in case.attrs]
    op = operator(case.name; attrs...)
    inputs = [draw(rng, case.T, input) for input in case.inputs]
    xs, count = NDArray[ndarray(input) for input in inputs], length(list_arguments(op))
    function outputs(arguments)
        ys = with_training(() -> op(arguments..., xs[(count + 1):end]...), case.train)
        return ys isa Tuple ? NDArray[ys...] : NDArray[ys]
    end
    results, dys = Dict{String, Flat}(), Flat[]
    if case.backward && case.T <: AbstractFloat && count > 0
        ys, back = pullback(outputs, xs[1:count])
        append!(dys, [draw(rng, eltype(y), within(reverse(size(y)), 0, 1)) for y in ys])
        for (i, grad) in enumerate(only(back(NDArray[ndarray(dy) for dy in dys])))
            ignored = grad === nothing ||
                (case.inputs[i] isa Draw && case.inputs[i].isindex)
            ignored || (results["gradient$i"] = Flat(Array(grad)))
        end
    else
        ys = outputs(xs[1:count])
    end
    for (i, y) in enumerate(ys)
        results["output$i"] = Flat(Array(y))
    end
    for (i, state) in enumerate(xs[(count + 1):end])
        results["state$i"] = Flat(Array(state))
    end
    fields = [case.name; string(case.train); string.(length.([ys, inputs, dys]))]
    println(io, join([fields; ["$key=$value" for (key, value) in attrs]], '\t'))
    foreach(a -> put(io, "array", a), [inputs; dys])
    return results
end

# What is wrong with `ours`, or `nothing`.
function difference(ours::Flat, theirs::Flat, tolerance::Float64)
    T, S = eltype(ours.values), eltype(theirs.values)
    T == S || return "holds $T, not $S"
    ours.shape == theirs.shape || return "has shape $(ours.shape), not $(theirs.shape)"
    a, b = Vector{Float64}(ours.values), Vector{Float64}(theirs.values)
    limit = T <: Integer ?
        0.0 :
        tolerance * maximum(abs, filter(isfinite, b); init = 1.0e-3)
    i = findfirst(
        i -> !(isequal(a[i], b[i]) || a[i] == b[i] || abs(a[i] - b[i]) <= limit),
        1:length(a),
    )
    return i === nothing ? nothing : "element $i is $(a[i]), not $(b[i])"
end

function compare(io::IO, case::Case, ours::Dict{String, Flat})
    header = readline(io)
    count = tryparse(Int, header)
    count === nothing && return ["MXNet failed: $header"]
    theirs = Dict(take(io) for _ in 1:count)
    faults = [
        "$label is missing"
        for label in keys(theirs)
        if startswith(label, "output") && !haskey(ours, label)
    ]
    for (label, array) in ours
        fault = haskey(theirs, label) ?
            difference(array, theirs[label], case.tolerance) :
            "is extra"
        if label in case.differs
            fault === nothing && push!(faults, "$label is MXNet's after all")
        elseif fault !== nothing
            push!(faults, "$label $fault")
        end
    end
    return faults
end

# The sample calls in an operator's entry in the registry.
function samples(name::String)
    return map(NativeOps.builtin_samples(name)) do (text, inputs)
        parts = (strip.(split(part, '=')) for part in split(text, ';'; keepempty = false))
        attrs = Dict(Symbol(key) => String(value) for (key, value) in parts)
        return Case(name, (Draw(input...) for input in inputs)...; attrs)
    end
end

tables = isempty(ARGS) ? readdir(joinpath(@__DIR__, "operators")) : ARGS .* ".jl"
cases = Case[case for table in tables for case in include(joinpath("operators", table))]
registry = filter(names -> !startswith(names[1], "_nativeops_"), NativeOps.builtin_names())
aliases = Dict(name => names for names in registry for name in names)
if isempty(ARGS)
    covered = Set(first(aliases[case.name]) for case in cases)
    foreach(name -> append!(cases, samples(name)), setdiff(first.(registry), covered))
end
cases = [renamed(case, name) for case in cases for name in aliases[case.name]]
cases = Vector{Case}(filter(!isnothing, cases))
request, reply = joinpath.(mktempdir(), ("request", "reply"))
results = open(io -> [perform(io, Xoshiro(1), case) for case in cases], request, "w")
run(`$(ENV["MXNET_PYTHON"]) $(joinpath(@__DIR__, "operators.py")) $request $reply`)

@testset "operators against MXNet" begin
    isempty(ARGS) && @test isempty(setdiff(keys(aliases), case.name for case in cases))
    manual = read(joinpath(pkgdir(NativeOps), "docs", "mxnet-operators.md"), String)
    explained = match(r"## Differences from MXNet.*?\n## "s, manual).match
    for names in unique(aliases[case.name] for case in cases if !isempty(case.differs))
        @test any(name -> occursin("`$name`", explained), names)
    end
    open(reply) do io
        for (case, ours) in zip(cases, results)
            @testset "$(case.name) $(case.T) $(case.attrs)" begin
                @test isempty(compare(io, case, ours))
            end
        end
    end
end
