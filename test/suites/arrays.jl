# Array functions against the same calls on plain arrays.

using LinearAlgebra, Random, Statistics

include("../support/table.jl")

const TYPES = (Float16, Float32, Float64, Int8, UInt8, Int32, Int64, Bool)
const RNG = Xoshiro(1)

# Small whole numbers, which every element type holds.
whole(dims::Int...) = Float64.(rand(RNG, 1:4, dims))
sample(dims::Int...) = Array{Float32}(whole(dims...))

# Whether `ours` has the size and the values of `theirs`, and elements of type `T`, or of `Int64` in
# place of `UInt64`.
function agrees(@nospecialize(ours), @nospecialize(theirs), T::Type = eltype(theirs))
    ours isa NDArray || return typeof(ours) == typeof(theirs) && ours == theirs
    eltype(ours) == (T == UInt64 ? Int64 : T) && size(ours) == size(theirs) || return false
    a, b = Array(NDArray{Float64}(vec(ours))), flat(collect(theirs))
    return isapprox(a, b; rtol = T <: Integer ? 0.0 : 8.0 * eps(T), nans = true)
end

flat(@nospecialize(a::Array)) = Float64[a[i] for i in eachindex(a)]

# The calls of `table`, which are functions of `arrays`, that give something else for `NDArray`s.
function disagreements(table::Vector{Any}, arrays::Vector{Any}; queued::Bool = true)
    labels = String[]
    for (label, f) in table
        ours = NativeOps.unwrapped(f(Any[NDArray(a) for a in arrays]...))
        agrees(ours, f(deepcopy(arrays)...)) && (ours isa NDArray || !queued) ||
            push!(labels, label)
    end
    return labels
end

@testset "every element type" begin
    a = Float64[1 0 1; 1 1 0]
    for T in TYPES
        x, unit = NDArray{T}(a), one(T)
        # The values come from `a`, and the types from Base's functions on numbers.
        cases = Any[
            (x * x', a * a', unit * unit + unit * unit),
            (sum(x), sum(a), sum(unit)),
            (prod(x; dims = 1), prod(a; dims = 1), prod(unit)),
            (minimum(x; dims = 1), minimum(a; dims = 1), unit),
            (mean(x), mean(a), unit / 1),
            (x[:, [3, 1]], a[:, [3, 1]], unit),
        ]
        @test all(case -> agrees(case[1], case[2], typeof(case[3])), cases)
        x[3] = 1
        @test x[1, 2] === unit
    end
end

@testset "products" begin
    plain, column = whole(3, 3), sample(3)
    table = @table (x, v) begin
        x' * x
        x * v
        v' * x'
        v * v'
        v' * v
        transpose(v) * column
        column' * v
        v' * x' * x * v
        (v' * x') * (x * v)
        (column' * x') * (x * v)
        (v' * Diagonal(column)) * v
        (-v' * 2 + copy(v') / 4 - 3v') * v
        2 * v' * v
        (v' .* 2) * v
        reshape(v, 1, 3) * v
        view(x, :, 1:2:3) * view(x, :, 2)
        x * plain'
        plain * v
        x * (1:3)
        column' * x'
        Diagonal(column) * x'
        mul!(similar(x, 2, 2)', x, x')
        mul!(x * v, x, v, 2, 3)
        x[:, 1:0] * x[1:0, :]
        dot(v, column)
        norm(x)
        norm(v, 3)
        norm(v, 1)
        norm(v, 0)
        tr(x * x')
    end
    @test disagreements(table, Any[sample(2, 3), sample(3)]) == []
    @test_throws DimensionMismatch NativeOps.ones(2, 3) * NativeOps.ones(2, 3)
    @test only(gradient(v -> sqrt(v' * v), NDArray([3.0, 4.0]))) ≈ [0.6, 0.8]
end

@testset "a transposed vector is an array of the engine" begin
    plain = whole(1, 3)
    table = @table (v, m) begin
        (v')'
        v' .* m
        v' + plain
        plain' * v'
        vcat(v', m)
        vcat(plain, v')
        stack([v', v'])
        v'[:, 2:3]
        vec(v')
        permutedims(v')
        repeat(v', 2)
        sum(abs2, v'; dims = 2)
        mean(v')
        norm(v')
        normalize(v')
        circshift(v', (0, 1))
        dot(v', v)
        map(abs2, v')
        mul!(zero(v)', v', m' * m)
        setindex!(copy(m), v', 1:1, :)
        (w = copy(v); w' .*= plain; w)
        (w = zero(v); copyto!(w', v'); w)
    end
    v, m = whole(3), whole(2, 3)
    @test disagreements(table, Any[v, m]) == []
    # Reading values under a gradient throws, so these would if anything left the engine.
    for (label, f) in table
        @test size(only(gradient(v -> sum(f(v, NDArray(m))), NDArray(v)))) == (3,)
    end

    row = NDArray(v)'
    @test Array(row) == v' && row == Array(v') && device(row) == cpu()
    @test Array(operator("negative")(row)) == -v'
    (grad,) = gradient(r -> r * NDArray(v), row)
    @test update!(SGD(; lr = 1), row, grad) === row && iszero(Array(row))
    @test only(pullback(adjoint, NDArray(v))[2](NDArray(v)')) == v
end

@testset "positions of extremes in a large array of $T" for T in (
        Float32,
        Float16,
        Int8,
        Bool,
    )
    a = T.(T == Bool ? rand(0:1, 70, 3, 40) : rand(-1:1, 70, 3, 40))
    arrays = Any[a, vec(a)]
    if T <: AbstractFloat
        push!(arrays, a .* 0, ifelse.(rand(size(a)...) .< 0.02, T(NaN), a))
    end
    for b in arrays, f in (argmax, argmin), dims in (:, 1, 2, 3, (1, 3))
        found, wanted = f(NDArray(b); dims), f(b; dims)
        @test found == wanted && typeof(found) == typeof(wanted)
    end
    for b in arrays, f in (findmax, findmin), dims in (:, 2, (1, 3))
        found, wanted = f(NDArray(b); dims), f(Array(b); dims)
        @test isequal(found, wanted) && typeof(found) == typeof(wanted)
    end
    @test all(b -> isequal(extrema(NDArray(b)), extrema(b)), arrays)
    @test extrema(NDArray(a); dims = 2) == extrema(a; dims = 2)
    turned = NDArray(reshape(a, 70, :))'
    @test argmax(turned) == argmax(Array(turned))
end

# Its dot expression is an array that it keeps.
struct Held <: Function
    values::NDArray
end

Broadcast.broadcasted(f::Held, ::NDArray) = f.values

@testset "the terms of a sum are freed without a collection" begin
    x = NativeOps.ones(1 << 18)
    GC.gc()
    synchronize()
    before = memory_stats().live
    totals = [sum(abs2, x)[], dot(x, x)[], maximum(identity, x)[]]
    synchronize()
    @test totals == [1 << 18, 1 << 18, 1] && memory_stats().live < before + (1 << 19)
    @test sum(x)[] == 1 << 18
    held = NDArray([1.0, 2.0])
    @test sum(Held(held), x)[] == 3 && Array(held) == [1, 2]
end

@testset "a result that is freed leaves nothing behind" begin
    table = @table m begin
        m[:, [3, 1, 2]]
        m[end:-1:1, [3, 1, 2]]
        circshift(m, (1, 1))
        stack([m, m])
    end
    x = NativeOps.ones(1 << 16, 3)
    for (_, f) in table
        GC.gc()
        synchronize()
        before = memory_stats().live
        GC.enable(false)
        free!(f(x))
        synchronize()
        grown = memory_stats().live - before
        GC.enable(true)
        @test grown < 1 << 16
    end
end

@testset "elements are taken from many rows" begin
    a = sample(7, 9000)
    for rows in ([5], [7, 1, 7], rand(RNG, 1:7, 11))
        @test Array(NDArray(a)[rows, :]) == a[rows, :]
    end
    places = rand(RNG, 1:9000, 40_000)
    @test Array(NDArray(a')[places, 1:2]) == a'[places, 1:2]
end

@testset "clamp is Julia's at the edges in $T" for T in (Float16, Float32, Float64)
    a = T[-Inf, -2, -0.0, 0, 0.25, 0.5, 2, 2048, 2052, 2^24, 2^24 + 2, 2^24 + 4, Inf, NaN]
    for bounds in (
            (0, T(0.5)),
            (-0.0, 0.0),
            (-1, 2^24 + 1),
            (2049, 2^24 + 3),
            (T(NaN), 1),
            (4000, 2051),
            (2^25, 2^24 + 3),
        )
        @test isequal(Array(clamp.(NDArray(a), bounds...)), clamp.(a, bounds...))
    end
end

@testset "a repeat that is too large is refused at once" begin
    @test_throws ArgumentError repeat(NDArray([1.0]), 2^62)
    @test_throws ArgumentError repeat(NDArray([1.0]); inner = -1)
end

@testset "a NaN changes no other column's mean" begin
    a = rand(Float32, 1000, 50)
    clean = Array(mean(NDArray(a); dims = 1))
    a[3, 1] = clean[1] = NaN
    @test isequal(Array(mean(NDArray(a); dims = 1)), clean)
end

@testset "shapes, indices and reductions" begin
    plain = sample(2, 3)
    table = @table (x, m) begin
        reshape(x, 6, :)
        vec(m')
        dropdims(x[:, 2:2, :]; dims = 2)
        permutedims(x, (3, 1, 2))
        selectdim(x, 3, 2)
        reverse(x; dims = 2)
        x[2, :, end:-2:1]
        x[5:9]
        m[:, :, 1]
        m[[1 2; 2 2], [true, false, true]]
        m[:, NDArray([3, 3])]
        m[[CartesianIndex(2, 1), CartesianIndex(1, 3)]]
        copy(view(m, :, [2, 1]))
        [m; m]
        [plain m]
        cat(x, m; dims = 3)
        cat(x, 2x, x[:, :, 1:1]; dims = 3)
        cat(m, 2m; dims = 3)
        cat(m, 2m; dims = 4)
        cat(m, 2m; dims = (1, 2))
        hcat(m[:, 1], m[:, 3])
        stack([m, 2m, m])
        stack([m', 2m']; dims = 2)
        stack([m[1:0, :], m[1:0, :]]; dims = 1)
        reduce(hcat, [m[:, 3], m[:, 1]])
        reduce(vcat, [m, m[1:1, :], m[1:0, :]])
        reduce(vcat, [m[:, 1], m[1, :]])
        circshift(x, (1, -4, 8))
        circshift(m', [0, 1])
        circshift(m, 2)
        circshift(m[1:0, :], (1, 1, 1))
        [m plain; plain m]
        [m m[:, 1]; m[1, :]' 1.0f0]
        [m;;; plain]
        triu(m)
        tril(m, 1)
        triu(m' .> 2, -1)
        kron(m, m')
        kron(m[:, 1], m .> 2)
        kron(m, m[1, :])
        kron(m[1, :], m[:, 2])
        kron(m[1:0, :], m)
        sort(x; dims = 2, rev = true)
        sort(m[1, :]; by = -)
        cumprod(m[1, :])
        cumprod(x; dims = 1)
        cumprod(m'; dims = 1)
        cumprod(x; dims = 2)
        cumprod(m; dims = 3)
        cumprod(m[1:0, :]; dims = 1)
        rotl90(m)
        rotr90(m)
        rot180(m)
        repeat(m, 2)
        repeat(m, 1, 0, 2)
        repeat(m'; inner = [2, 1], outer = (1, 3, 2))
        repeat(m[:, 1]; inner = 3)
        repeat(x; inner = (1, 2, 1, 2))
        zero(m)
        sum(x; dims = (1, 3))
        sum(m; dims = 3)
        sum(abs2, m)
        sum(m; init = 1.0)
        sum(m[1:0, :])
        prod(m[1:0, :]; dims = 1)
        maximum(m[1:0, :]; init = 0.0f0)
        minimum(m')
        mean(x; dims = 2)
        std(m; dims = 2)
        cumsum(m; dims = 2)
        inv(m * m' + I)
    end
    @test disagreements(table, Any[sample(2, 3, 4), sample(2, 3)]) == []
    x = NDArray(plain)
    @test_throws BoundsError x[3, 1]
    @test_throws BoundsError x[:, [1, 4]]
    @test_throws DimensionMismatch reshape(x, 4, 2)
    @test_throws ArgumentError circshift(x, (1, 1, 1))
    @test_throws DimensionMismatch stack([x, x'])
    @test_throws ArgumentError stack([x, x]; dims = 4)
    @test_throws ArgumentError maximum(x[1:0, :])
    @test_throws ArgumentError sum(x; dims = 0)
end

@testset "writes" begin
    table = @table m begin
        (m[:, 2] = [7, 8]; m)
        (m[:, 2:3] = view(m, :, 1:2); m)
        (m[[1, 4, 1]] = [7, 8, 9]; m)
        (m[:, [3, 1, 3]] = [5 6 7; 8 9 10]; m)
        (m[:, [3, 1]] = view(m, :, 1:2); m)
        (m[:, :, [1]] = 2m; m)
        (m[:, [3, 2, 1]] = m; m)
        (m[[2, 1], :] = view(m, :, :); m)
        (vec(m)[[2, 3, 4, 5, 6, 1]] = vec(m); m)
        (m[parentindices(view(zeros(1, 3), :, [3, 1]))...] = [7 8]; m)
        (m[:, Int[]] = zeros(2, 0); m)
        (m'[:, [2, 1]] = [5 6; 7 8; 9 10]; m)
        (view(m, :, 2:3)[:, [2, 1]] = [5 6; 7 8]; m)
        (view(m, 1:0, :)[:, [2, 1]] = zeros(0, 2); m)
        (m'[2:4] = [7, 8, 9]; m)
        (m[m .> 2] .= 0; m)
        (m[:, [3, 1]] .*= m[:, 2]; m)
        (m'[m' .> 2] .= 0; m)
        (m'[2:4] .= 0; m)
        (m'[3, 1] = 9; m)
        (fill!(view(vec(m), 2:2:6), 9); m)
        (foreach(column -> column .*= 2, eachcol(m)); m)
        (m[[2, 1]] = view(vec(m), 1:2); m)
        (view(m, 2:-1:1, 2:3)[[4, 1]] = [7, 8]; m)
        (m[Int[]] = Float32[]; m)
        (copyto!(view(m, :, [3, 1]), [7, 8, 9]); m)
        triu!(m, 1)
        copyto!(m, [7, 8, 9])
        copyto!(m, 2, m, 1, 4)
    end
    @test disagreements(table, Any[sample(2, 3)]) == []
    @test disagreements(table, Any[Float32[1 3 2; 4 0 5]]) == []
    x = NDArray([1 2; 3 4])
    @test copyto!(zeros(5), x) == [1, 3, 2, 4, 0]
    @test fill!(x, typemax(Int64) - 1)[4] == typemax(Int64) - 1
    @test_throws InexactError x[1] = 0.5
    @test_throws DimensionMismatch x[:, 1] = [1, 2, 3]
    @test_throws "copy" vec(x')[1] = 0
    steps = NDArray([1, 0, 0])
    @test [(i < 3 && (steps[i + 1] = 2 * step); step) for (i, step) in enumerate(steps)] ==
        [1, 2, 4]
end

@testset "results on the host" begin
    table = @table m begin
        m[m .> 2]
        findall(m .> 2)
        argmax(m)
        extrema(m)
        any(>(3), m)
        count(m .> 2)
        (m == copy(m), m == 2 * m, m ≈ m .+ 1.0f-7, m ≈ 2 * m)
        repr(m)
    end
    a = sample(2, 3)
    @test disagreements(table, Any[a]; queued = false) == []
    text(x) = repr(MIME"text/plain"(), x)
    @test text(NDArray(a)) ==
        replace(text(a), "Matrix{Float32}" => string(NDArray{Float32, 2}))
    gradient(x -> (@test(text(x) == text(NDArray(a))); sum(x)), NDArray(a))
end

@testset "softmax and onecold" begin
    a = sample(3, 2)
    for dims in (1, 2, :)
        expected = exp.(a) ./ sum(exp.(a); dims)
        @test agrees(softmax(NDArray(a .+ 1000); dims), expected)
        @test agrees(logsoftmax(NDArray(a); dims), log.(expected))
    end
    @test agrees(onecold(NDArray(Float32[1 9; 5 2; 5 3])), [2, 1])
end

@testset "new arrays" begin
    @test agrees(NativeOps.zeros(2, 3), zeros(Float32, 2, 3))
    @test agrees(NativeOps.ones(Int8, (2, 0)), ones(Int8, 2, 0))
    @test agrees(NDArray{Float32}(undef, 2, 3), zeros(Float32, 2, 3))
    @test agrees(NDArray{Float32, 2}(undef, (2, 3)), zeros(Float32, 2, 3))
    draws = map(1:2) do _
        NativeOps.seed!(7)
        return Array(NativeOps.rand(100)), Array(NativeOps.randn(100))
    end
    @test draws[1] == draws[2] && Array(NativeOps.rand(100)) != draws[1][1]
    @test sort(unique(Array(NativeOps.rand(1:6, 200)))) == 1:6
    @test extrema(Array(NativeOps.rand(Int8, 9000))) == (-128, 127)
    @test_throws ArgumentError NativeOps.zeros(Int16, 2)
end

@testset "gradients" begin
    table = @table m begin
        m' * m * m[1, :]
        view(m, :, 3:-2:1)'
        m[:, [1, 3, 1]]
        vec(m')
        [m; 2 * m]
        (y = copy(m); y[[1, 2, 1]] = m[2, :]; y[4] = 0; y)
        (y = copy(m); y[:, [3, 1]] .*= m[:, 2]; y)
        (y = copy(m); y[:, [3, 1, 3]] = m .* m; y)
        cumsum(m; dims = 2)
        (y = copy(m); y[:, [2, 3, 1]] = y; y .* m)
        circshift(m, 1)
        circshift(m, (1, -1))
        stack([m, m .* m]; dims = 2)
        reduce(hcat, [m[:, 3], m[:, 1]])
        [m 2m; m m]
        triu(m)
        diff(m; dims = 2)
        (y = copy(m); view(y, :, 2:3)[[4, 1]] = m[[1, 2]]; y)
        maximum(m; dims = 1)
        std(m)
        norm(m, 3)
    end
    a = rand(RNG, 2, 3)
    wrong = filter(table) do (_, f)
        weights = rand(RNG, Float64, size(f(a)))
        nudged(i, by) = sum(f(setindex!(copy(a), a[i] + by, i)) .* weights)
        expected = [(nudged(i, 1.0e-6) - nudged(i, -1.0e-6)) / 2.0e-6 for i in 1:6]
        _, back = pullback(f, NDArray(a))
        return !isapprox(vec(Array(only(back(NDArray(weights))))), expected; rtol = 1.0e-6)
    end
    @test first.(wrong) == []
    @test Array(only(gradient(maximum, NDArray([1.0, 3.0, 3.0])))) == [0, 0.5, 0.5]
    for (f, expected) in (
            (x -> x[1], [4, 1]),
            (x -> first(extrema(x)), [4, 1]),
            (x -> cumprod(x), [6, 4]),
            (x -> [v for v in x], [2, 4]),
        )
        @test only(gradient(x -> sum(x .* f(x)), NDArray([1.0, 2.0]))) == expected
    end
end

@testset "a call is one step, whatever other tasks do" begin
    each(f, n) = foreach(wait, [Threads.@spawn(f(i)) for i in 1:n])
    x = NativeOps.zeros(400)
    each(i -> x[[i]] = [1.0f0], 400)
    @test x == ones(400)
    # The other task gets its turn wherever these wait.
    slow(v) = (yield(); v + 1)
    each(_ -> view(x, [1, 3]) .= slow.(view(x, [1, 3])), 20)
    each(_ -> replace!(slow, view(x, 4:5)), 20)
    each(_ -> axpy!(1, [1.0f0], view(x, 6:6)), 20)
    @test x[1:7] == [21, 1, 21, 21, 21, 21, 1]
    y = NDArray([3, 2, 1])
    each(i -> isodd(i) ? sort!(y; by = slow) : y .+= 1, 20)
    @test y == [11, 12, 13]
end

@testset "an indexed write costs what it writes" begin
    x, flags = NativeOps.zeros(1 << 20), NDArray([true, false, false])
    synchronize()
    before = memory_stats().live
    GC.enable(false)
    x[[5, 2, 5]] = Float32[1, 2, 3]
    wait(x)
    grown = memory_stats().live - before
    GC.enable(true)
    @test grown < 4096 && x[1:6] == [0, 2, 0, 0, 3, 0]
    @test setindex!(flags, [true], [3]) == [true, false, true]
    # A write that is skipped leaves the old values.
    x[[1]] = sqrt.(NDArray([-1.0f0]))
    @test_throws OperatorError wait(x)
    recover!(x)
    @test x[1:2] == [0, 2]
end

@testset "sums accumulate wide" begin
    repeats(T, n) = only(gradient(
        w -> sum(w[:, fill(1, n)] .* T(0.1)),
        NativeOps.zeros(T, 1, 2),
    ))
    @test agrees(repeats(Float16, 6000), Float16[6000 * Float64(Float16(0.1)) 0])
    @test agrees(repeats(Float32, 3_000_000), Float32[3.0e5 0])
    x, large = NDArray(repeat(Float16[0, 1], 35_000)), NDArray(Float16[6.0e4, 6.0e4])
    cases = Any[
        (var(x), Float16(0.25)),
        (std(x), Float16(0.5)),
        (std(NDArray(Float16[-300, 0, 300])), Float16(300)),
        (mean(large), Float16(6.0e4)),
        (norm(x .+ 1), Float16(sqrt(175_000))),
        (norm(one.(x), 3), Float16(cbrt(70_000))),
        (normalize(large)[1:1], Float16[sqrt(0.5)]),
        (dot(large, NDArray(Float16[2, -1.5])), Float16(3.0e4)),
        (cumsum(x)[end:end], Float16[35_000]),
        (logsoftmax(zero(x); dims = :)[1:1], Float16[-log(70_000)]),
        (sum(large; init = 0.0), 1.2e5),
        (sum(large; init = Float16(-6.0e4)), Float16(6.0e4)),
        (prod(large; init = 1.0), 3.6e9),
        (sum(NDArray([typemax(Int64), typemax(Int64)]); init = 0.0), 2.0^64),
    ]
    @test findall(case -> !agrees(case...), cases) == []
end

@testset "what was not selected has no say in a gradient" begin
    grad(f, a) = Array(only(gradient(f, NDArray(a))))
    @test grad(std, [2.0f0, 2, 2]) == [0, 0, 0]
    @test grad(x -> sum(std(x; dims = 2)), [2.0 2 2; 1 2 3]) ≈ [0 0 0; -0.5 0 0.5]
    @test grad(x -> norm(x, 3), [0.0, 0]) == [0, 0]
    @test grad(x -> sqrt(maximum(x)), [-1.0, 0]) == [0, Inf]
    @test grad(minimum, [Inf, 1.0]) == [0, 1]
    @test grad(maximum, [1.0, NaN]) == [0, 1]
end

@testset "inference" begin
    x, v = NativeOps.ones(2, 2), NativeOps.ones(2)
    calls = Any[
        Any[*, x, v],
        Any[adjoint, x],
        Any[*, v', v],
        Any[Core.kwcall, (; dims = 1), sum, x],
        Any[mean, x],
        Any[getindex, NDArray([1 2]), 1, 2],
        Any[getindex, x, [1, 2], :],
        Any[view, x, 1, :],
        Any[reshape, x, :],
        Any[vcat, x, x],
        Any[softmax, x],
        Any[onecold, x],
    ]
    is_inferred(f, args) = Base.return_types(f, map(typeof, args)) == [typeof(f(args...))]
    @test [first(call) for call in calls if !is_inferred(call[1], call[2:end])] == []
    # An element of floats is a 0-dimensional array under a gradient.
    element = only(Base.return_types(getindex, (typeof(x), Int, Int)))
    @test element == Union{Float32, NDArray{Float32, 0}}
end

@testset "large arrays are permuted in tiles" begin
    for T in (Float32, Int64, Float16), dims in ((70, 131, 3), (3, 1500, 2), (65, 1, 65))
        a = T.(reshape(1:prod(dims), dims) .% 2039)
        x = NDArray(a)
        for order in ([2, 1, 3], [3, 2, 1], [2, 3, 1], [3, 1, 2], [1, 3, 2])
            @test Array(permutedims(x, order)) == permutedims(a, order)
        end
        part = (2:dims[1], :, dims[3]:-1:1)
        @test Array(permutedims(view(x, part...), (2, 1, 3))) ==
            permutedims(a[part...], (2, 1, 3))
    end
end

@testset "many positions in an NDArray" begin
    values = randn(Float32, 30, 20)
    places = rand(1:600, 100, 50)
    source = NDArray(values)
    @test Array(source[NDArray(places)]) == values[places]
    @test Array(transpose(source)[NDArray{Int32}(vec(places))]) ==
        transpose(values)[vec(places)]
    (counts,) = gradient(x -> sum(x[NDArray(places)]), source)
    @test vec(Array(counts)) == [count(==(i), places) for i in 1:600]
    for outside in (0, 601, typemin(Int))
        places[end] = outside
        @test_throws BoundsError source[NDArray(places)]
    end
end

@testset "questions about large arrays" begin
    zeros = Base.zeros(Float32, 100, 70)
    odd(value) = setindex!(copy(zeros), value, 6543)
    arrays = (zeros, odd(-0.0), odd(NaN), odd(-Inf), zeros .+ 1, Matrix(zeros'))
    for a in arrays
        x = NDArray(a)
        @test [x == NDArray(b) for b in arrays] == [a == b for b in arrays]
        for f in (any, all, count), question in (isnan, isinf, isfinite, iszero)
            @test f(question, x) === f(question.(x)) === f(question, a)
            @test Array(f(question, x; dims = 1)) == f(question, a; dims = 1)
        end
    end
end

@testset "scaling and adding in place" begin
    table = @table (x, y) begin
        axpy!(2, x, y)
        axpy!(0.5, y, y)
        axpy!(0, x ./ 0, y)
        axpy!(2, vec(x), y)
        axpby!(2, x, -3, y)
        axpby!(2, x, 0, y)
        axpby!(0, x, 3, y)
        (axpy!(2, view(x, :, 1), view(y, :, 3)); y)
        (lmul!(3, x); x)
        (rmul!(view(x, 2, :), 0.1); x)
    end
    @test disagreements(table, Any[sample(2, 3), sample(2, 3)]) == []
    @test_throws DimensionMismatch axpy!(1, NativeOps.ones(2), NativeOps.ones(3))
end

@testset "an element that fills short rows" begin
    for len in (2, 15, 16, 17, 49, 128, 129)
        x, scales = sample(len, 90), sample(1, 90) .* (1:90)'
        @test Array(NDArray(x) .* NDArray(scales)) == x .* scales
    end
end
