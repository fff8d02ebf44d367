# Outputs whose size the data decides. `children/promise.jl` has the cases with threads and naive mode.

include("../support/errors.jl")

# An operator with the output sizes `shapes`, whose forward is a closure.
struct Shaped{U} <: NativeOp
    forward::Any
    shapes::Vector{Any}
end

Shaped{U}(forward, shapes::Tuple...) where {U} = Shaped{U}(forward, Any[shapes...])

NativeOps.uses_ndarrays(::Shaped{U}) where {U} = U
NativeOps.list_outputs(op::Shaped) = ["y$i" for i in eachindex(op.shapes)]
NativeOps.infer_shape(op::Shaped, (x,)) = ([x], op.shapes)
NativeOps.forward(op::Shaped, (x,), ys) = (op.forward(x, ys...); nothing)

struct Positives <: NativeOp end
NativeOps.infer_shape(::Positives, (x,)) = ([x], [(nothing,)])
NativeOps.forward(::Positives, (x,), (y,)) = resize!(y, count(>(0), x)) .= x[x .> 0]
NativeOps.backward(::Positives, (dy,), (x,), _, (dx,)) = dx[x .> 0] .= dy

# The sum of `x`, and its columns whose first element is positive.
struct Columns <: NativeOp end
NativeOps.list_outputs(::Columns) = ["total", "kept"]
NativeOps.infer_shape(::Columns, (x,)) = ([x], [(), (x[1], nothing)])

function NativeOps.forward(::Columns, (x,), (total, kept))
    any(isnan, x) && error("not a number")
    total[] = sum(x)
    resize!(kept, size(x, 1), count(>(0), x[1, :]))
    kept .= x[:, x[1, :] .> 0]
end

function NativeOps.backward(::Columns, (dtotal, dkept), (x,), (_, kept), (dx,))
    @assert size(dkept) == size(kept)
    dx .= dtotal
    dx[:, x[1, :] .> 0] .+= dkept
end

const x, m = NDArray([1.0, -2.0, 3.0]), NDArray([1.0 -2 3; 4 5 6])

@testset "the call returns at once, and whoever needs the size waits" begin
    gate = Base.Event()
    gated = Shaped{false}((x, y) -> (wait(gate); resize!(y, 2, 1) .= x[1:2]), (nothing, 1))
    ys = [gated(x) for _ in 1:5]
    @test all(y -> y isa NDArray{Float64, 2} && device(y) == cpu(), ys)
    @test length(NativeOps.pending()) == 5
    free!(ys[5])
    notify(gate)
    @test size(ys[1]) == (2, 1) && Array(ys[2] .+ 1) == [2; -1;;]
    @test Array(operator("abs")(ys[3])) == [1; 2;;] && Array(copy(ys[4])) == [1; -2;;]
    @test says(caught(() -> size(ys[5])), ArgumentError, "free!")
end

@testset "the result is an ordinary array" begin
    y = @inferred Positives()(x)
    @test @inferred(size(y)) == (2,)
    y .*= 2
    view(y, 1:1) .= 7
    @test Array(y) == [7, 6] && repr(Positives()(x)) == "[1.0, 3.0]"
    @test Array(Positives()(Positives()(x))) == Array(deepcopy(Positives()(x))) == [1, 3]
    @test size(Positives()([-1.0])) == size(Positives()(Float64[])) == (0,)
    total, kept = Columns()(m)
    @test total[] == 17 && Array(kept) == [1 3; 4 6]
    @test size(Columns()(-abs.(m))[2]) == (2, 0)
    @test Array(FunctionOp(unique; shape = _ -> (nothing,))([1.0, 1.0, 2.0])) == [1, 2]
    held = Positives()(x)
    @test Array(Shaped{false}(
        (_, y) -> resize!(y, length(held)) .= Array(held),
        (nothing,),
    )(x)) ==
        [1, 3]
    mktempdir() do folder
        save_arrays(joinpath(folder, "y.safetensors"), Dict(:y => Positives()(x)))
        @test Array(load_arrays(joinpath(folder, "y.safetensors"))[:y]) == [1, 3]
    end
end

@testset "callbacks on $(U ? "NDArrays" : "views")" for U in (false, true)
    run(forward, shape = (nothing,)) = Shaped{U}(forward, shape)(x)
    free!(NDArray(ones(1000)))
    @test Array(run((_, y) -> resize!(y, (1000,)))) == zeros(1000)
    @test Array(run((x, y) -> (resize!(y, 4); y[1:3] .= x; y[4] = 5; y .+= 1))) ==
        [2, -1, 4, 6]
    @test Array(run(
        (x, y) -> (
            inner = Positives()(x);
            resize!(y, size(inner)) .= (U ? inner : Array(inner))
        ),
    )) ==
        [1, 3]
    for (forward, shape, T, words) in [
            (
                (_, _) -> nothing,
                (nothing,),
                ArgumentError,
                "never resized out_data[1] (y1)",
            ),
            ((_, y) -> (resize!(y, 1); resize!(y, 1)), (nothing,), ArgumentError, "once"),
            ((_, y) -> resize!(y, 1, 1), (nothing,), DimensionMismatch, "each of its dim"),
            ((_, y) -> resize!(y, 1), (2, nothing), DimensionMismatch, "each of its dim"),
            ((_, y) -> resize!(y, -1), (nothing,), ArgumentError, "nonnegative"),
            ((_, y) -> resize!(y, 3, 1), (2, nothing), DimensionMismatch, "(2, nothing)"),
            ((_, y) -> resize!(y, 3), (3,), ArgumentError, "size is fixed"),
            ((x, y) -> y .= x, (nothing,), ArgumentError, "before it had a size"),
            ((_, y) -> y[1] = 1, (nothing,), ArgumentError, "before it had a size"),
            (
                (_, y) -> error(repr(MIME"text/plain"(), y)),
                (nothing,),
                ErrorException,
                "an output of size (nothing,)",
            ),
            ((_, y) -> resize!(y, 2^62), (nothing,), ArgumentError, "too large"),
            ((_, y) -> (resize!(y, 1); error("late")), (nothing,), ErrorException, "late"),
        ]
        y = run(forward, shape)
        @test says(failure(y).cause, T, words)
        shape isa Dims || @test caught(() -> size(y)).cause === failure(y).cause
    end
    kept = Ref{Any}()
    failure(run((_, y) -> kept[] = y))
    @test says(caught(() -> resize!(kept[], 1)), ArgumentError, "has returned")
    @test synchronize() === nothing
end

@testset "failures" begin
    y = Positives()(sqrt.(x))
    @test caught(synchronize).cause isa DomainError
    for use in (
            size,
            repr,
            Array,
            copy,
            sum,
            Positives(),
            operator("abs"),
            y -> fill!(y, 0),
        )
        @test caught(() -> use(y)).cause isa DomainError
    end
    @test says(caught(() -> recover!(y)), ArgumentError, "never written")
    y = Positives()(x)
    y .= sqrt.(-y)
    @test size(y) == (2,) && failure(y).cause isa DomainError
    for shapes in (Any[nothing], Any[(missing,)])
        @test says(
            caught(() -> Shaped{false}(identity, shapes)(x)),
            ArgumentError,
            "(3, nothing)",
        )
    end
end

@testset "gradients" begin
    @test Array(gradient(x -> sum(Positives()(x).^2), x)[1]) == [2, 0, 6]
    @test Array(gradient(x -> sum(Positives()(x)), -abs.(x))[1]) == [0, 0, 0]
    @test Array(pullback(Positives(), x)[2]([5.0, 7.0])[1]) == [5, 0, 7]
    @test Array(gradient(m -> Columns()(m)[1], m)[1]) == ones(2, 3)
    @test check_gradient(Columns(), m)
    @test says(
        caught(() -> check_gradient(Columns(), m .- 1)),
        ArgumentError,
        "size of an output changes",
    )
    overwritten(x) = (y = Positives()(x); y .*= 2; sum(y))
    @test says(caught(() -> gradient(overwritten, x)), ArgumentError, "changed in place")
    # A failed call that the result does not depend on is not waited for.
    @test Array(gradient(m -> (Columns()(m .* NaN); sum(m)), m)[1]) == ones(2, 3)
    @test caught(synchronize).op == "Columns"
    @test caught(() -> gradient(m -> Columns()(m .* NaN)[1], m)).op == "Columns"
    @test synchronize() === nothing
end

@testset "a mask" begin
    @test x[x .> 0]::Vector{Float64} == [1, 3]
    for mask in (m .> 2, Array(m) .> 2, vec(Array(m) .> 2))
        (; val, grad) = withgradient(m -> sum(m[mask] .* NDArray([1.0, 2, 3, 4])), m)
        @test val[] == 47 && Array(grad[1]) == [0 0 3; 1 2 4]
    end
    @test Array(pullback(m -> m'[m' .> 2], m)[1]) == [3, 4, 5, 6]
    @test Array(gradient(x -> sum(x[x .> 9]), x)[1]) == [0, 0, 0]
    slope(x) = sum(gradient(x -> sum(x[x .> 0].^3), x)[1])
    @test Array(gradient(slope, x)[1]) == [6, 0, 18]
    @test_throws BoundsError gradient(m -> sum(m[m' .> 0]), m)
    @test_throws BoundsError gradient(x -> sum(x[[true, false]]), x)
end

@testset "graphs" begin
    data = Variable(:data)
    last = Positives()(data .* 2; name = :last)
    @test infer_shape(last; data = (3,)).outputs == Dict(:last_output => (nothing,))
    gate = Base.Event()
    y = last(; data = Shaped{false}((x, y) -> (wait(gate); y .= x), (3,))(x))
    notify(gate)
    @test Array(y) == [2, 6]
    a, b = Graph([last, last])(; data = x)
    a .= 0
    @test Array(b) == [2, 6]

    # Another task's write to a variable comes after the whole run.
    started, gate, w = Base.Event(), Base.Event(), copy(x)
    slow = Shaped{false}(
        (x, y) -> (notify(started); wait(gate); resize!(y, 3) .= x),
        (nothing,),
    )
    reader = @async (slow(data) .+ data)(; data = w)
    wait(started)
    writer = @async w .= 0
    yield()
    notify(gate)
    wait(writer)
    @test Array(fetch(reader)) == [2, -4, 6] && Array(w) == [0, 0, 0]

    early = data .+ 1
    twice = Graph([early, Positives()(last .- 3) .* sum(early), last, data])
    for values in ([1.0, -2, 3], [2.0, 4, 3], [-1.0, -1, -1], [1.0, -2, 3], [1.0, -2, 3])
        kept = filter(>(0), 2values)
        expected = (values .+ 1, filter(>(0), kept .- 3) .* sum(values .+ 1), kept, values)
        @test Array.(twice(; data = values)) == expected
    end
    @test Array(gradient(x -> sum(twice(; data = x)[2]), x)[1]) == [3, 3, 13]

    columns = Columns()(data; name = :columns)
    net = operator("FullyConnected"; num_hidden = 4)(columns[2]; name = :fc)
    sizes = infer_shape(net; data = (2, 3))
    @test sizes.arguments[:fc_weight] == (2, 4) && sizes.outputs[:fc_output] == (4, nothing)
    params = init_params(net; data = m)
    expected = Array(params[:fc_weight])' * [1 3; 4 6]
    @test Array(net(params; data = m)) ≈ expected
    poisoned = m .* NaN
    @test caught(() -> net(params; data = poisoned)).op == "Columns"
    # The run that failed has let go of its variables.
    @test Array(copyto!(poisoned, m)) == Array(m)
    fixed = last .+ Variable(:other)
    @test says(
        caught(() -> init_params(fixed; data = (3,))),
        ArgumentError,
        "size of other",
    )
    @test says(caught(() -> fixed(; data = x, other = x)), DimensionMismatch, "(2,)")

    register_op("columns", Columns)
    mktempdir() do folder
        save_checkpoint(joinpath(folder, "net"), 1, net, params)
        loaded, weights = load_checkpoint(joinpath(folder, "net"), 1)
        @test Array(loaded(weights; data = m)) ≈ expected
    end
    @test synchronize() === nothing
end
