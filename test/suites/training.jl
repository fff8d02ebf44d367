using Serialization

include("../support/children.jl")
include("../support/errors.jl")

struct Checked <: NativeOp end
NativeOps.forward(::Checked, (x,), (y,)) = y .= sqrt.(x)

vector(values...) = NDArray(Float32[values...])
failed() = Checked()(vector(-1, -1))
pulled(kv, key) = Array(pull!(kv, key, vector(0, 0)))

@testset "optimisers" begin
    @testset "containers" begin
        a, b, c, d, e = ws = [vector(1, 2) for _ in 1:5]
        g = vector(2, 4)
        params = (; a, layers = [b, c], named = Dict("d" => d, "e" => e), count = NDArray([
            1,
        ]))
        grads = (; layers = (g, nothing), named = Dict("d" => [2.0, 4.0]), count = nothing)
        optimiser = SGD(; lr = 0.5, momentum = 0.5)
        @test update!(optimiser, params, grads) === params
        optimiser.lr = 1
        update!(optimiser, params, grads)
        @test Array.(ws) == [[1, 2], [-3, -6], [1, 2], [-3, -6], [1, 2]]
        @test Set(string.(keys(optimiser.state))) ==
            Set(["sgd.velocity:layers[1]", "sgd.velocity:named.d"])
        @test repr(optimiser) == "SGD(lr = 1.0, momentum = 0.5, weight_decay = 0.0)"
        @test Array(update!(SGD(; lr = 1), a, g)) == [-1, -2]
    end

    @testset "mistakes" begin
        w, g = vector(1, 2), vector(1, 1)
        cases = Any[
            "SGD: parameter v: its gradient has shape (1,)" => (
                (; w, v = w),
                (; w = g, v = [1]),
            ),
            "with other keys" => ([(; v = w)], [(; w = g)]),
            "the tuple that `gradient` returns" => ((; w), ((; w = g),)),
            "the tuple that `gradient` returns" => (w, (g,)),
            "the tuple that `gradient` returns" => ([w, w], ([g, g],)),
            "must be an NDArray" => ([[1.0, 2.0]], [g]),
            "two parameters" => (Dict("w" => w, :w => w), Dict("w" => g, :w => g)),
        ]
        for (message, (params, grads)) in cases
            optimiser = SGD(; momentum = 0.5)
            @test_throws message update!(optimiser, params, grads)
            @test isempty(optimiser.state)
        end
        @test Array(w) == [1, 2]
        @test_throws "lr is -1" SGD(; lr = -1)
        @test_throws "betas[2] is 1" Adam(; betas = (0.9, 1))
        @test_throws "no state of Adam" Adam(; state = Dict(:w => w))
        @test_throws "being differentiated" gradient(x -> sum(update!(SGD(), x, g)), w)
    end

    makers = (
        state -> SGD(; momentum = 0.9, state),
        state -> Adam(; weight_decay = 1, state),
    )
    @testset "a bad batch and a restart change nothing: $(make(nothing))" for make in makers
        fresh() = Dict{Symbol, NDArray}(:a => vector(1, 2), :b => vector(3, 4))
        grads(step) = Dict(:a => vector(step, -1), :b => vector(2, step^2))
        unbroken, optimiser = fresh(), make(nothing)
        foreach(step -> update!(optimiser, unbroken, grads(step)), 1:6)

        params, optimiser, path = fresh(), make(nothing), tempname()
        for step in 1:6
            update!(optimiser, params, Dict(:a => vector(9, 9), :b => failed()))
            update!(optimiser, params, grads(0))
            @test failure(params[:a]).cause isa DomainError
            recover!(params)
            if step == 4
                save_arrays(path, merge(params, optimiser.state))
                saved = load_arrays(path)
                params, optimiser = Dict(key => saved[key] for key in (:a, :b)), make(saved)
            end
            update!(optimiser, params, grads(step))
        end
        @test all(
            key -> Array(params[key]) == Array(unbroken[key]) != Array(fresh()[key]),
            (:a, :b),
        )
    end

    @testset "nested parameters resume from a .$extension file" for extension in (
            "params",
            "safetensors",
        )
        fresh() = (
            params = [(w = vector(1, 2), f = relu), Dict(7 => (vector(3, 4), nothing))],
            optimiser = Adam(; lr = 0.1),
            step = 0,
        )
        loss(p) = sum(p[1].f.(p[1].w) .* p[2][7][1].^2)
        function trained((; params, optimiser, step), last::Int)
            for _ in (step + 1):last
                update!(optimiser, params, only(gradient(loss, params)))
            end
            return (; params, optimiser, step = last)
        end
        weights(run) = Array.([run.params[1].w, run.params[2][7][1]])
        path, unbroken = "$(tempname()).$extension", weights(trained(fresh(), 5))
        for stop in (0, 3)
            save_arrays(path, trained(fresh(), stop))
            @test weights(trained(load_arrays(path, fresh()), 5)) == unbroken
        end
        @test unbroken != weights(fresh())
        @test_throws "no state of SGD(lr = 0.01, momentum = 0.5" load_arrays(
            path,
            (; optimiser = SGD(; momentum = 0.5)),
        )
        @test_throws "0.0) under other" load_arrays(path, (; other = Adam()))

        (; optimiser) = trained(fresh(), 1)
        save_arrays(path, optimiser)
        @test load_arrays(path, Adam()).state == optimiser.state
    end
end

@testset "KVStore" begin
    kv = KVStore(:local)
    @test (NativeOps.rank(kv), NativeOps.nranks(kv)) == (0, 1)

    @testset "key $(repr(key))" for key in (3, "text", :symbol)
        x, y = vector(1, 2), vector(10, 20)
        init!(kv, key, x)
        copyto!(x, y)
        @test pulled(kv, key) == [1, 2]
        push!(kv, key, [x, y, [1.0, 1.0]])
        @test pulled(kv, key) == [21, 41]
        push!(kv, key, x)
        copyto!(x, vector(0, 0))
        @test Array.(pull!(kv, key, [x, y])) == [[10, 20], [10, 20]]
    end

    @test size(pull!(init!(kv, :empty, Float32[]), :empty, vector())) == (0,)

    @testset "mistakes" begin
        for call in (push!, pull!)
            @test_throws "no key :other" call(kv, :other, vector(1, 2))
            @test_throws DimensionMismatch call(kv, 3, [vector(1, 2), vector(1)])
            @test_throws ArgumentError call(
                kv,
                (symbol = vector(0, 0), other = vector(0, 0)),
            )
        end
        @test_throws ArgumentError push!(kv, 3, NDArray[])
        @test_throws ArgumentError init!(kv, 1.5, vector(1))
        @test_throws ArgumentError KVStore(:dist_sync)
        @test pulled(kv, 3) == pulled(kv, :symbol) == [10, 20]
        withenv("NATIVEOPS_MPI_LIBRARY" => joinpath(mktempdir(), "libmpi.so")) do
            @test_throws "cannot load the MPI library" KVStore(:mpi)
        end
    end

    @testset "an updater runs in order, on the main thread, and may write what it captures" begin
        calls, total = [], vector(0, 0)
        setupdater!(kv) do key, incoming, stored
            key == 3 && sleep(0.05)
            push!(calls, (key, Threads.threadid()))
            stored .-= incoming
            total .+= incoming
        end
        foreach(key -> push!(kv, key, vector(1, 2)), (3, "text", :symbol, "text"))
        @test Array(total) == [4, 8]
        @test pulled(kv, "text") == [8, 16]
        @test calls == [(3, 1), ("text", 1), (:symbol, 1), ("text", 1)]
    end

    @testset "an updater's errors belong to its key" begin
        cause = ErrorException("no")
        setupdater!(
            kv,
            (key, incoming, stored) -> key == 3 ? throw(cause) : stored .+= incoming,
        )
        push!(kv, 3, vector(1, 1))
        push!(kv, :symbol, failed())
        push!(kv, "text", vector(1, 1))
        thrown = failure(pull!(kv, 3, vector(0, 0)))
        @test thrown isa OperatorError && thrown.phase == :update && thrown.cause === cause
        @test failure(pull!(kv, :symbol, vector(0, 0))).cause isa DomainError
        @test pulled(kv, "text") == [9, 17]
        init!(kv, 3, vector(5, 5))
        recover!(kv)
        @test (pulled(kv, 3), pulled(kv, :symbol)) == ([5, 5], [9, 18])
    end

    @testset "an optimiser updates, $how" for how in ("itself", "in a function")
        fresh() = (w = vector(1, 2), rest = [vector(3, 4)])
        params, direct, kv = fresh(), fresh(), KVStore(:local)
        optimiser, reference = Adam(; lr = 0.1), Adam(; lr = 0.1)
        step!(key, incoming, stored) = update!(
            optimiser,
            Dict(key => stored),
            Dict(key => incoming),
        )
        init!(kv, params)
        setupdater!(kv, how == "itself" ? optimiser : step!)
        for step in 1:5
            g = vector(step, -1)
            push!(kv, (w = [g, g], rest = [step == 2 ? nothing : g]))
            update!(reference, direct, (w = g .+ g, rest = [step == 2 ? nothing : g]))
            step == 3 && synchronize()
        end
        pull!(kv, params)
        @test Array(params.w) == Array(direct.w) != [1, 2]
        @test Array(params.rest[1]) == Array(direct.rest[1])
        @test keys(optimiser.state) == keys(reference.state)
    end
end

@testset "one array is one parameter" begin
    makers = (
        () -> Adam(; lr = 0.1, weight_decay = 0.5),
        () -> SGD(; lr = 0.1, momentum = 0.9, weight_decay = 0.5),
    )
    start, c = [1.0 2 3; 4 5 6], [1.0 -2 3; 0.5 5 -6]
    # Each gives another view of all the elements, and the way back.
    views = (
        identity => identity,
        transpose => transpose,
        vec => v -> reshape(v, 2, 3),
        (w -> view(w, 2:-1:1, :)) => v -> view(v, 2:-1:1, :),
    )
    @testset "$(make()), view $index" for make in makers, (index, (to, back)) in enumerate(
            views,
        )
        loss(a, b) = sum(3 .* a .* a .- NDArray(c) .* b)
        tied(w) = (a = to(w), b = w)
        tied_gradient(p) = only(gradient(p -> loss(back(p.a), p.b), p))
        single, direct, stored = NDArray(start), tied(NDArray(start)), tied(NDArray(start))
        reference, optimiser = make(), make()
        kv = setupdater!(init!(KVStore(:local), stored), make())
        for _ in 1:3
            update!(reference, single, only(gradient(w -> loss(w, w), single)))
            update!(optimiser, direct, tied_gradient(direct))
            pull!(push!(kv, tied_gradient(stored)), stored)
        end
        @test Array(direct.b) ≈ Array(single) && Array(stored.b) ≈ Array(single)
        @test Array(pull!(kv, :a, zero(stored.a))) == Array(stored.a)
        @test length(optimiser.state) == length(reference.state)
    end

    @testset "a gradient may come at either place, or fail" begin
        w, single, g = vector(1, 2), vector(1, 2), vector(1, -3)
        params, optimiser, reference = (a = w, b = w'), Adam(; lr = 0.1), Adam(; lr = 0.1)
        update!(optimiser, params, (a = nothing, b = g'))
        update!(optimiser, params, (a = g, b = failed()'))
        @test failure(w).cause isa DomainError
        recover!(params)
        update!(optimiser, params, (; a = g .* g))
        foreach(g -> update!(reference, single, g), (g, g .* g))
        @test Array(w) == Array(single)
    end

    @testset "a tied run resumes" begin
        fresh(w = vector(1, 2)) = (
            params = Dict(:x => w, :y => w),
            optimiser = Adam(; lr = 0.1),
        )
        step!(run) = update!(
            run.optimiser,
            run.params,
            Dict(:x => run.params[:y], :y => [1, -9]),
        )
        run, path = fresh(), tempname()
        step!(run)
        save_arrays(path, run)
        @test step!(load_arrays(path, fresh())) == step!(run)
    end

    @testset "parts of one array" begin
        w, g = NDArray(start), NativeOps.ones(Float64, 3)
        update!(SGD(; lr = 0.5, weight_decay = 1), (view(w, 1, :), view(w, 2, :)), (g, g))
        @test Array(w) == start ./ 2 .- 0.5
        parts, grads = (view(w, 1, :), view(w, :, 1)), (g, g[1:2])
        @test_throws "share only some" update!(Adam(), parts, grads)
        kv = setupdater!(init!(KVStore(:local), parts), SGD())
        @test_throws "share only some" push!(kv, grads)
        update!(SGD(; lr = 1), parts, grads)
        @test Array(w) == start ./ 2 .- 0.5 .- [2 1 1; 1 0 0]
    end

    @testset "in a KVStore" begin
        w, calls = vector(1, 2), []
        kv = init!(KVStore(:local), (a = w, b = w))
        # With no updater each key keeps its own part, which `update!` will add.
        grads = (a = vector(3, 3), b = vector(-1, -1))
        @test Array.(values(pull!(push!(kv, grads), grads))) == ([3, 3], [-1, -1])
        push!(kv, (a = w, b = w))
        setupdater!((key, incoming, stored) -> (push!(calls, key); stored .-= incoming), kv)
        push!(kv, grads)
        push!(kv, :b, failed())
        @test failure(pull!(kv, :b, zero(w))).cause isa DomainError
        recover!(kv)
        @test pulled(kv, :a) == pulled(kv, :b) == [-1, 0] && calls == [:a]
        push!(init!(kv, :a, w), grads)
        @test (pulled(kv, :a), pulled(kv, :b)) == ([-2, -1], [0, 1])
    end

    @testset "serialize" begin
        w, stream = NDArray(start), IOBuffer()
        cube = PermutedDimsArray(reshape(start, 1, 2, 3), (3, 1, 2))
        tied = (w', w, vec(w)', view(w, :, 3:-1:1), reshape(w', 3, 1, 2))
        serialize(stream, (tied, view(w, 1, :), sum(w), NDArray(Int8[])))
        twins, part, scalar, empty = deserialize(seekstart(stream))
        twins[2] .*= 2
        @test map(Array, twins) == 2 .* (start', start, vec(start)', start[:, 3:-1:1], cube)
        @test Array(part) == start[1, :] && scalar[] == 21 && Array(empty) == Int8[]
    end

    @testset "deepcopy" begin
        w = NDArray(start)
        row, a, b, same = deepcopy((view(w, 1, :)', w, w', w))
        a .*= 2
        @test Array(b) == 2start' && Array(row) == 2start[1:1, :] && same === a
        @test Array(w) == start
        function loss(p)
            (; a, b) = deepcopy(p)
            return sum(3 .* a .- b)
        end
        (grads,) = gradient(loss, (a = view(w, 1, :), b = view(w, 1, :)))
        @test Array(grads.a .+ grads.b) == [2, 2, 2]
        @test Array(fill!(deepcopy(only(gradient(sum, w))), 7)) == fill(7, 2, 3)
    end
end

@testset "under a gradient" begin
    x = vector(1, 2)
    store(updater) = setupdater!(init!(KVStore(:local), :w, vector(1, 1)), updater)
    loss(kv) = sum(pull!(kv, :w, vector(0, 0)))
    for f in (
            x -> sum(update!(SGD(; lr = 0.5), vector(1, 1), x)),
            x -> sum(update!(SGD(), (w = vector(1, 1); (w, w)), (x, [1, 1]))[1]),
            x -> sum(update!(
                SGD(; momentum = 1, state = Dict("sgd.velocity:" => x)),
                vector(1, 1),
                [1, 1],
            )),
            x -> loss(push!(store(SGD()), :w, x)),
            x -> loss(push!(store((_, incoming, stored) -> stored .+= incoming), :w, x)),
            x -> loss(push!(store((_, _, stored) -> stored .+= x), :w, [1, 1])),
            x -> loss(push!(
                init!(store((_, _, stored) -> stored .*= 2), :w, x),
                :w,
                [1, 1],
            )),
        )
        @test_throws ArgumentError gradient(f, x)
    end
    @test Array(only(gradient(x -> loss(push!(store(nothing), :w, [x, x .* x, x])), x))) ==
        [4, 6]
    @test Array(only(gradient(x -> loss(init!(store(nothing), :w, x)), x))) == [1, 1]
    constant(x) = update!(SGD(; lr = 1), vector(5, 5), stop_gradient(x))
    @test Array(only(gradient(x -> sum(x .* constant(x)), x))) == [4, 3]
end

@testset "a store sums Float16 wide" begin
    one = NativeOps.ones(Float16, 1)
    kv = push!(init!(KVStore(:local), :w, one), :w, [2048one, one, one])
    @test Array(pull!(kv, :w, one)) == [2050]
end

@testset "a run with dropout resumes from a .$extension file" for extension in (
        "params",
        "safetensors",
    )
    fresh() = (
        w = NativeOps.ones(64),
        optimiser = Adam(),
        random = NativeOps.random_state(),
    )
    function trained((; w, optimiser), steps::Int)
        for _ in 1:steps
            update!(
                optimiser,
                w,
                only(gradient(w -> sum(dropout(w, 0.5) .* NativeOps.randn(64)), w)),
            )
        end
        return (; w, optimiser, random = NativeOps.random_state())
    end
    path = "$(tempname()).$extension"
    NativeOps.seed!(1)
    unbroken = Array(trained(fresh(), 5).w)
    NativeOps.seed!(1)
    save_arrays(path, trained(fresh(), 2))
    for state in (load_arrays(path, fresh()).random, load_arrays(path)[:random])
        NativeOps.seed!(2)
        run = load_arrays(path, fresh())
        NativeOps.seed!(state)
        @test Array(trained(run, 3).w) == unbroken
    end
    @test_throws ArgumentError NativeOps.seed!([1, 2, 3])
    @test_throws ArgumentError NativeOps.seed!([1.0, 2.0])
end

@testset "tasks share an optimiser and a store" begin
    @test passes(`$(joinpath(@__DIR__, "..", "children", "training.jl"))`; threads = 4)
end
