using LinearAlgebra: mul!

include("../support/callback.jl")
include("../support/errors.jl")

const x = NDArray([1.0, 2.0, 3.0])

gradient_of(f, x = x) = Array(only(gradient(f, x)))

@testset "containers" begin
    params = (layer = [x, NDArray([1, 2])], table = Dict(:b => NDArray([5.0])), act = tanh)
    (; val, grad) = withgradient(p -> sum(p.layer[1] .* p.table[:b]), params)
    (grad,) = grad
    @test val[] == 30
    @test Array(grad.layer[1]) == [5, 5, 5] && Array(grad.table[:b]) == [6]
    @test grad.layer[2] === grad.act === nothing
    @test says(caught(() -> gradient(sum, [1.0])), ArgumentError, "pass an NDArray")
    @test says(
        caught(() -> gradient(p -> sum(only(p.w)), (w = Set([x]),))),
        ArgumentError,
        "Set",
    )
end

@testset "what counts as an input" begin
    @test gradient_of(a -> sum(a .* x)) == [1, 2, 3]
    @test gradient_of(a -> sum(a .* stop_gradient(a))) == [1, 2, 3]
    unrelated = _ -> sum(x)
    twice() = (gradient_of(unrelated), gradient_of(unrelated))
    @test (@test_logs (:warn, r"does not depend") twice()) == ([0, 0, 0], [0, 0, 0])
    @test_logs gradient((a, _) -> sum(a), x, x)
    da, db = gradient((a, b) -> sum(a + b), x, x)
    da .+= 1
    @test (Array(da), Array(db)) == ([2, 2, 2], [1, 1, 1])
    @test gradient_of(a -> sum(a .* a), view(x, 3:-2:1)) == [6, 2]
    @test gradient_of(a -> sum(fetch(Threads.@spawn a .* a))) == [2, 4, 6]
    unreached = Callback((_, _, _) -> nothing, (_...) -> error("backward ran off the path"))
    @test gradient_of(a -> (unreached(a); sum(a .* unreached(x)))) == [0, 0, 0]
end

@testset "pullback" begin
    y, back = pullback(a -> (a .* a, sum(a)), x)
    @test Array(back()[1]) == [3, 5, 7]
    @test Array(back(([1.0, 0.0, 0.0], nothing))[1]) == [2, 0, 0]
    @test Array(back((NDArray(Float32[0, 0, 1]), 2))[1]) == [2, 2, 8]
    @test says(caught(() -> back(([1.0], 1))), DimensionMismatch, "(1,)", "(3,)")
end

@testset "views and in-place updates" begin
    function rearranged(a)
        b = 2 .* a
        view(b, 1:1, :) .= view(a, 2:2, :) .* view(a, 1:1, :)
        b .+= transpose(a)
        b[2, 2] = 5
        c = zero(a)
        c[:, 1] = vec(b)[2:3]
        return c .* a .+ b .+ sum(view(b, :, 2))
    end
    @test check_gradient(rearranged, randn(2, 2))
end

@testset "the uses of one array add up wide" begin
    half = NDArray(zeros(Float16, 2))
    for use in (identity, a -> view(a, 1:1))
        many(a) = sum(_ -> sum(use(a)), 1:3000)
        @test gradient_of(many, half)[1] === Float16(3000)
    end
end

@testset "never a silent zero" begin
    changes(a) = (b = a .+ 1; y = sum(b .* b); b .+= 1; y)
    behind_its_back(a) = (b = copy(x); x .= b; sum(a))
    for (f, words) in [
            (a -> a .* a, ("one element", "pullback")),
            (a -> a[1][] * sum(a), ("being differentiated", "stop_gradient")),
            (a -> sum(NDArray(Array(a))), ("being differentiated",)),
            (_ -> 1.0, ("returned a Float64",)),
            (changes, ("changed in place",)),
            (behind_its_back, ("changed in place",)),
        ]
        @test says(caught(() -> gradient(f, x)), ArgumentError, words...)
    end
    @test gradient_of(a -> sum(a .* gradient(b -> sum(b .* b), stop_gradient(a))[1])) ==
        [2, 4, 6]
end

@testset "an array is followed whichever task holds it" begin
    requests, replies = Channel(1), Channel(1)
    worker = @async foreach(
        ((f, v),) -> put!(
            replies,
            try
                invokelatest(f, v)
            catch e
                e
            end,
        ),
        requests,
    )
    ask(f, v) = (put!(requests, (f, v)); take!(replies))
    @test gradient_of(a -> sum(ask(v -> v.^2, a))) == [2, 4, 6]
    @test gradient_of(a -> sum(ask(v -> increment((u -> u^2).(v)), a))) == [2, 4, 6]
    @test gradient_of(a -> (b = 2a; ask(v -> v .+= a, b); sum(b))) == [3, 3, 3]
    @test says(
        caught(() -> gradient(a -> throw(ask(Array, a)), x)),
        ArgumentError,
        "being differentiated",
    )
    @test gradient_of(a -> sum(a .* ask(Array, stop_gradient(a)))) == [1, 2, 3]
    close(requests)
    wait(worker)
end

@testset "containers that change meanwhile" begin
    params = Dict(Symbol(:p, i) => NDArray([1.0 * i]) for i in 1:10)
    loss(p) = sum(i * sum(p[Symbol(:p, i)]) for i in 1:10)
    grow!(d) = foreach(i -> d[Symbol(:extra, i)] = x, 1:20)
    right(grads) = length(grads) == 10 && all(i -> Array(grads[Symbol(:p, i)]) == [i], 1:10)
    own = copy(params)
    @test right(gradient(p -> (grow!(own); loss(p)), own)[1])
    @test right(gradient(p -> (grow!(p); loss(p)), params)[1])
    _, back = pullback(loss, params)
    grow!(params)
    @test right(back()[1])
    ys, back = pullback(a -> [2a, 3a], x)
    reverse!(push!(ys, x))
    @test Array(back([1, 0])[1]) == [2, 2, 2]
end

@testset "a state that is a part of a followed array" begin
    function normalised(p)
        buffer = 1 .* p
        y = batchnorm(
            view(buffer, 1:1),
            view(buffer, 2:2),
            reshape(x, 1, 3),
            view(buffer, 3:3),
            NDArray([1.0]),
        )
        return sum(y) + 10 * sum(buffer)
    end
    @test gradient_of(normalised, NDArray(ones(4))) ≈ [10, 13, 0, 10]
end

@testset "gradients of gradients" begin
    @test gradient_of(a -> sum(gradient(sum, a)[1])) == [0, 0, 0]
    @test gradient_of(a -> sum(gradient(b -> sum(a .* b), x)[1])) == [1, 1, 1]
    slope(f) = a -> sum(gradient(f, a)[1])
    @test gradient_of(slope(slope(a -> sum(a.^4)))) == 24 .* [1, 2, 3]
    # The inner gradient takes the outer one's variable for a constant.
    @test gradient_of(a -> sum(a .* gradient(b -> sum(a .+ b), a)[1])) == [1, 1, 1]
    _, back = pullback(a -> a.^2, x)
    @test gradient_of(dy -> sum(back(dy)[1])) == [2, 4, 6]
    filters, image = NDArray(randn(2, 2, 2, 3)), NDArray(randn(4, 3, 2, 2))
    for (f, at) in (
            (a -> sum(tanh.(a .* a') ./ (2 .+ sin.(a))), randn(3)),
            (a -> sum(abs2, a * a' * a[:, 1]), randn(3, 2)),
            (a -> prod(a) + sum(abs2, prod(a; dims = 2)), [1.0 0 3; 2 -1 4]),
            (a -> maximum(a) * sum(a)^2 + sum(abs2, cumsum(a)), [1.0, 4, 2]),
            (a -> sum(a[[1, 1, 3]].^3 .* a[3:-1:1]) + sum(vcat(a, a).^4), randn(3)),
            (a -> (b = 2a; b[[2]] = a[1:1].^2; sum(b.^3)), randn(3)),
            (w -> sum(tanh, conv(image, w; pad = 1) ./ 4), Array(filters)),
            (
                a -> sum(tanh, conv(a, filters .* sum(a; dims = 1:4) ./ 9) ./ 4),
                Array(image),
            ),
        )
        @test check_gradient(a -> gradient(f, a)[1], at)
    end
    # The backward of an operator may depend on its input through what it saved.
    remembers = Callback(
        (ctx, x, y) -> (ctx.saved = 2x; y .= x.^2),
        (ctx, dy, _, _, dx) -> dx .= dy .* ctx.saved,
    )
    @test Array(gradient(slope(sum ∘ remembers), x)[1]) == [2, 2, 2]
    @test Array(gradient(slope(sum ∘ increment), x)[1]) == [0, 0, 0]
end

@testset "check_gradient" begin
    square(slope) = Callback(
        (_, x, y) -> y .= x.^2,
        (_, dy, x, _, dx) -> dx .= slope .* x .* dy,
    )
    @test check_gradient(square(2), Float32[1, 2, 3])
    for slope in ([2, 2.02, 2], [2, NaN, 2], [2.1, 0, 2])
        wrong = caught(() -> check_gradient(square(slope), x))
        @test says(wrong, ErrorException, "Callback", "input 1 (data)", "element [2]")
    end
    rounding = Callback(
        (_, x, y) -> y .= sin.(Float32.(x)),
        (_, dy, x, _, dx) -> dx .= cos.(x) .* dy,
    )
    @test check_gradient(rounding, x)
    random = Callback(
        (ctx, x, y) -> y .= x .* (ctx.saved = rand(ctx.rng)),
        (ctx, dy, _, _, dx) -> dx .= dy .* ctx.saved,
    )
    @test check_gradient(random, x)
    scribbles = Callback((_, x, _) -> unsafe_store!(pointer(x), 0), (_...) -> nothing)
    @test says(
        caught(() -> check_gradient(scribbles, x)),
        ErrorException,
        "changed its input 1",
    )
end
