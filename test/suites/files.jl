using NativeOps, Test

struct Gated <: NativeOp
    gate::Base.Event
end
function NativeOps.forward(op::Gated, (x,), (y,))
    wait(op.gate)
    y .= sqrt.(x)
end

@testset "array files" begin
    folder = mktempdir()
    matrix = Float32[1 2 3; 4 5 6]
    x = NDArray(matrix)

    @testset "$extension" for extension in ("params", "safetensors")
        path = joinpath(folder, "größe.$extension")
        arrays = Dict{String, Any}("arg:w" => x, "t" => transpose(x), "plain" => 1:3)
        arrays["scalar"] = fill(true)
        @test save_arrays(path, arrays) === nothing
        loaded = load_arrays(path)
        @test loaded isa Dict{Symbol, NDArray}
        @test Set(keys(loaded)) == Set(Symbol.(keys(arrays)))
        for (name, array) in arrays
            @test Array(loaded[Symbol(name)]) == Array(array)
            @test eltype(loaded[Symbol(name)]) == eltype(array)
        end

        save_arrays(path, (; x))
        @test Array(load_arrays(path)[:x]) == matrix
        for list in ([x, x], (x, x), x)
            save_arrays(path, list)
            loaded = load_arrays(path)
            @test loaded isa Vector{NDArray}
            @test Array.(loaded) == fill(matrix, list === x ? 1 : 2)
        end

        old = read(path)
        gate = Base.Event()
        failing = Gated(gate)(NDArray(-matrix))
        errormonitor(@async notify(gate)) # runs only if saving lets other tasks run
        @test_throws OperatorError save_arrays(path, [x, failing])
        for bad in (
                Dict("a" => x, :a => x),
                (; a = Set([x]), x),
                (; a = UInt64(1), x),
                (; a = nothing),
                ["text"],
                1,
            )
            @test_throws ArgumentError save_arrays(path, bad)
        end
        @test read(path) == old

        write(path, old[1:(end - 9)])
        @test_throws ArgumentError load_arrays(path)
        @test_throws "größe.$extension: " load_arrays(path)
    end

    @testset "containers come back in their form" begin
        path = tempname()
        model = (
            layers = [(w = x, f = relu), Dict(2 => (x .+ 1, [1, 2]))],
            tied = x,
            rate = 0.5,
        )
        save_arrays(path, model)
        @test sort!(string.(keys(load_arrays(path)))) ==
            ["layers[1].w", "layers[2][2][1]", "layers[2][2][2]", "rate", "tied"]
        w, wide = zero(x), NativeOps.zeros(Float64, 2, 3)
        like = (layers = [(; w, f = relu), Dict(2 => (wide, [0, 0]))], tied = w, rate = 0.0)
        loaded = load_arrays(path, like)
        @test loaded == model && typeof(loaded) == typeof(like)
        @test loaded.tied === loaded.layers[1].w
        @test loaded.layers[2][2] isa Tuple{NDArray{Float64, 2}, Vector{Int}}
        @test iszero(Array(w))
        @test_throws "$path: there is no array named v; it has layers[1].w" load_arrays(
            path,
            (; v = w),
        )
        @test_throws "$path: tied has size (2, 3), but must have (3, 2)" load_arrays(
            path,
            (; tied = w'),
        )
        for (saved, like) in (
                x => w,
                (x, x .+ 1) => (w, wide),
                [nothing, x] => [nothing, w],
                Dict(1 => x) => Dict(1 => w),
                Dict("a" => x) => Dict("a" => w),
                Dict("" => x) => Dict("" => w),
            )
            save_arrays(path, saved)
            @test load_arrays(path, like) == saved
        end
    end

    @testset "a container that would lose something is refused" begin
        path, w = tempname(), zero(x)
        save_arrays(path, (params = Dict(:w => x), list = [x, x .+ 1, x], best = 0.25, x))
        for like in (
                nothing,
                Dict{Symbol, NDArray}(),
                (; params = Dict{Symbol, NDArray}()),
                (; list = []),
                (; list = [w, zero(x)]),
                (; best = nothing),
            )
            @test_throws r": it has arrays.* has no place" load_arrays(path, like)
        end
        @test_throws "list[1] and list[2] differ" load_arrays(path, (; list = [w, w, w]))
        @test_throws "x and another view of it differ" load_arrays(
            path,
            (; x = w, list = [view(w, 2:-1:1, :), zero(x), zero(x)]),
        )
        @test_throws "$path: best has a value that is no Int64" load_arrays(
            path,
            (; best = 0),
        )
        @test_throws "$path: best has a value that is no Int32" load_arrays(
            path,
            (; best = NativeOps.zeros(Int32)),
        )
        @test load_arrays(path, (; x = view(zeros(3, 3), 1:2, :))).x::Matrix{Float64} ==
            matrix
        @test_throws "step is a" save_arrays(path, (; x, step = Ref(4)))
    end

    @testset "a value that does not fit is refused" begin
        path = tempname()
        forms = (identity, NDArray, a -> NDArray(a)', a -> view(a, :, :), SparseNDArray)
        for (value, T) in (
                (1.0e300, Float32),
                (-7.0f4, Float16),
                (2^24 + 1, Float32),
                (300, UInt8),
            )
            save_arrays(path, (; number = value, array = fill(value, 1, 1)))
            @test_throws "number has a value that is no $T" load_arrays(
                path,
                (; number = T(0)),
            )
            for form in forms
                like = (; array = form(zeros(T, 1, 1)))
                @test_throws "array has a value that is no $T" load_arrays(path, like)
            end
        end
        save_arrays(path, (; array = [0.1 Inf; NaN 0]))
        for form in forms
            (; array) = load_arrays(path, (; array = form(zeros(Float32, 2, 2))))
            @test isequal(Array(array)::Matrix{Float32}, Float32[0.1 Inf; NaN 0])
        end
    end

    @testset "momentum that is switched off is kept" begin
        path, params, optimiser = tempname(), (; w = copy(x)), SGD(; momentum = 0.9)
        update!(optimiser, params, (; w = x))
        optimiser.momentum = 0
        save_arrays(path, (; optimiser))
        @test load_arrays(path, (; optimiser)).optimiser.state == optimiser.state != Dict()
    end

    @testset "a save holds the values as they were at the call" begin
        path, gate, y = joinpath(folder, "order.params"), Base.Event(), NDArray(matrix)
        slow = Gated(gate)(x)
        writer = @async (notify(gate); copyto!(y, NDArray(-matrix)))
        save_arrays(path, [slow, y])
        wait(writer)
        @test Array.(load_arrays(path)) == [sqrt.(matrix), matrix]
        @test Array(y) == -matrix
    end

    for path in (folder, joinpath(folder, "missing", "a.params"))
        @test_throws "cannot read $path" load_arrays(path)
        @test_throws "cannot write $path" save_arrays(path, [x])
    end
    @test readdir(folder) == ["größe.params", "größe.safetensors", "order.params"]
end
