# The node tests of the `onnx` package. Values are compared with ONNX Runtime's, also after saving each
# model again, and gradients with finite differences.

using NativeOps, Logging, Random, Test

include("../support/manual.jl")
include("../support/onnx.jl")

is_float(@nospecialize(x)) = eltype(x) <: AbstractFloat

# Whether the gradient of a random mix of the outputs has the slope that differences give, or `nothing`
# if they give none. Arrays are passed about as vectors of one type, so that little is compiled.
function has_gradient(net, inputs)
    rng, names = Xoshiro(1), [name for (name, x) in inputs if is_float(x) && name != :roi]
    sizes = [size(inputs[name]) for name in names]
    function results(vectors)
        moved = Dict{Symbol, Any}(zip(
            names,
            Any[reshape(x, dims) for (x, dims) in zip(vectors, sizes)]
        ))
        return NDArray{Float64, 1}[
            Float64.(vec(y))
            for y in outputs(net, merge(inputs, moved))
            if is_float(y)
        ]
    end
    at(points) = Vector{Float64}[Array(y) for y in results(NDArray.(points))]
    mix(xs, ys) = sum(sum(x .* y) for (x, y) in zip(xs, ys))
    start = Vector{Float64}[Array(vec(inputs[name])) for name in names]
    middle = at(start)
    (isempty(start) || isempty(middle)) && return nothing
    weights, directions = ([randn(rng, length(x)) for x in xs] for xs in (middle, start))
    # A step may change a size, or be lost where the model converts to a narrower type. The two sides
    # differ in length, so that a jump at the start does not pass for a slope.
    verdict = nothing
    for step in (
            any(name -> eltype(inputs[name]) == Float16, names) ? 1.0e-2 : 1.0e-7,
            1.0e-3,
        )
        steps = (-step, 2step)
        ends = [at(start + h * directions) for h in steps]
        all(ys -> length.(ys) == length.(middle), ends) || break
        before, after = (mix(ys - middle, weights) / h for (ys, h) in zip(ends, steps))
        isfinite(before) && before != 0 && isapprox(before, after; rtol = 1.0e-2) ||
            continue
        grads, = with_logger(
            () -> gradient(xs -> mix(results(xs), NDArray.(weights)), NDArray.(start)),
            NullLogger(),
        )
        verdict = isapprox(mix(Array.(grads), directions), before; rtol = 2.0e-2)
        verdict && break
    end
    return verdict
end

@testset "ONNX's node tests" begin
    runtime("write", FOLDER)
    names = chopsuffix.(filter(endswith(".onnx"), readdir(FOLDER)), ".onnx")
    refused, failed, gradients = String[], String[], Dict{String, Any}()
    for name in names
        try
            net, params = load_onnx(file(name, "onnx"))
            inputs = load_arrays(file(name, "inputs"))
            submit(name, net, params, inputs)
            occursin("bitcast", name) ||
                (gradients[name] = has_gradient(net, merge(params, inputs)))
        catch exception
            message = sprint(showerror, exception)
            occursin("what is not supported", message) ?
                push!(refused, name) :
                push!(failed, "$name $message")
        end
    end
    append!(failed, runtime("judge", FOLDER))
    foreach(println, failed)
    passed, checked = length(names) - length(refused), count(==(true), values(gradients))
    println(
        "$passed of $(length(names)) node tests load, and $checked have a gradient that was checked",
    )
    @test isempty(failed)
    @test length(names) > 1400 && passed >= 0.98 * length(names)
    @test findall(==(false), gradients) == []
    @test checked > 900
end

@testset "the manual lists every operator" begin
    rows = eachmatch(r"^\| `(\w+)` \| (?:yes|\*\*no)"m, page("docs/onnx-operators.md").text)
    @test symdiff([row[1] for row in rows], runtime("list")) == []
end
