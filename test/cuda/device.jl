# The Julia interface on a GPU: a real one, or the stand-in whose folder is the argument.

using NativeOps, Test
using Base.Libc.Libdl: dlopen, dlsym

const STAND_INS = [
    dlopen(joinpath(folder, name))
    for folder in ARGS
    for name in ("libcuda.so", "libcublas.so.13", "libcudnn.so.9")
]

if isempty(STAND_INS) && !NativeOps.cuda_functional()
    @testset "GPU (skipped: there is none)" begin
        @test_skip NativeOps.cuda_functional()
    end
    exit()
end

include("../support/errors.jl")
include("../support/manual.jl")

# The manual's examples, which define `AXPY` and `Cube`.
run_blocks(page("docs/gpu.md"), Main; fence = "(?:julia|jl)")
run_blocks(docstring(:launch!); fence = "jl")
run_blocks(docstring(:CudaKernel))

on_gpu(values::Array) = NDArray(values; device = gpu())

struct Halve <: NativeOp end
NativeOps.forward(::Halve, (x,), (y,)) = y .= Array(x) ./ 2
NativeOps.backward(::Halve, (dy,), _, _, (dx,)) = dx .= Array(dy) ./ 2

struct Where <: NativeOp end
NativeOps.uses_ndarrays(::Where) = true
NativeOps.forward(::Where, ctx, (x,), (y,)) = y .+= Float32(
    ctx.device == device(x) == gpu(),
)

struct Refused <: NativeOp end
NativeOps.uses_ndarrays(::Refused) = true
NativeOps.forward(::Refused, (x,), (y,)) = launch!(AXPY, x, y, 1, 1; grid = 1, block = 4096)

@testset "GPU" begin
    a = Float32[1 -2 3; 4 5 -6]
    x = on_gpu(a)

    @testset "training" begin
        for make in (
                s -> SGD(; momentum = 0.9, weight_decay = 0.1, state = s),
                s -> Adam(; state = s),
            )
            params, optimiser, path = (host = NDArray(a), gpu = on_gpu(a)),
                make(nothing),
                tempname()
            for step in 1:3
                update!(optimiser, params, (host = a .+ step, gpu = a .+ step))
                save_arrays(path, optimiser.state)
                optimiser = make(load_arrays(path))
            end
            @test Array(params.gpu) == Array(params.host) != a
            save_arrays(path, params)
            loaded = load_arrays(path, params)
            @test map(device, loaded) == (host = cpu(), gpu = gpu())
            @test Array(loaded.gpu) == Array(params.host)
        end
        kv = setupdater!(init!(KVStore(:local), :w, x), SGD(; lr = 1))
        push!(kv, :w, [x, NDArray(a)])
        @test Array.(pull!(kv, :w, [NDArray(a), on_gpu(a)])) == [-a, -a]
    end

    @testset "indexed writes and joins" begin
        for f in (
                m -> (m[:, [3, 1, 3]] = 2m; m),
                m -> (m[[2, 1], :] = m; m),
                m -> (m[[6, 1]] = [7, 8]; m),
                m -> stack([m, circshift(m, (1, 1))]; dims = 2),
                m -> kron(m, m'),
                m -> cumprod(m; dims = 2),
                m -> sort(-m; dims = 1),
            )
            y = f(on_gpu(a))
            @test device(y) == gpu() && Array(y) == f(copy(a))
        end
    end

    @testset "to_device" begin
        w = NDArray(a)
        model = to_device(Ref((; w, same = w, flipped = w', x, plain = a)), gpu())[]
        @test model.same === model.w && model.x === x && model.plain === a
        @test device(model.w) == device(model.flipped) == gpu()
        model.w .*= 2
        @test Array(model.flipped) == 2a' && Array(w) == a
        @test device(to_device(model, cpu()).x) == device(to_device(a, cpu())) == cpu()
        (g,) = gradient(p -> sum(to_device(p, gpu())[] .* x), Ref(w))
        @test device(g.x) == cpu() && Array(g.x) == a
    end

    @testset "arrays" begin
        @test NativeOps.cuda_functional()
        @test device(x) == gpu(0) && Array(x) == a && x[2, 3] == -6
        @test device(NDArray(x; device = cpu())) == cpu()
        @test Array(relu.(x * x' .- 20)) == max.(a * a' .- 20, 0)
        @test Array(sum(x; dims = 2)) == sum(a; dims = 2)
        @test Array(x[:, [3, 1]]) == a[:, [3, 1]]
        @test Array(copyto!(copy(x), NDArray(2a))) == 2a
        @test Array(setindex!(copy(x)', [7, 8, 9], [2, 4, 2])) == [1 8; 9 5; 3 -6]
        @test memory_stats(gpu()).live >= sizeof(a)
        @test_throws "on gpu(0) and on cpu()" x .+ NDArray(a)
        @test_throws OutOfMemoryError NativeOps.zeros(1 << 42; device = gpu())
        @test caught(() -> wait(sqrt.(x))).cause isa DomainError
    end

    @testset "launch!" begin
        y = on_gpu(zero(a))
        @test launch!(AXPY, [x], y, true, UInt64(5); grid = (1, 1), block = 8) === y
        @test Array(y) == [1 -2 3; 4 5 0]
        for (scalars, grid, message) in (
                (
                    (1, 6.0),
                    1,
                    "parameter 4 is int, but scalar 2 is the floating-point number 6.0",
                ),
                ((1, typemax(UInt64)), 1, "is 18446744073709551615, which it cannot hold"),
                ((1, 6), -1, "axpy: grid must be one to three lengths"),
            )
            @test_throws message launch!(AXPY, x, y, scalars...; grid, block = 8)
        end
        @test_throws "uses_ndarrays" launch!(AXPY, a, y, 1, 6; grid = 1, block = 8)
        refused = caught(() -> Array(Refused()(x)))
        @test refused.op == "axpy" && occursin("Refused", sprint(showerror, refused))
    end

    @testset "operators" begin
        y, (dx,) = @test_logs withgradient(x -> sum(Halve()(Cube()(x))), x)
        @test y[] == sum(a.^3) / 2 && device(dx) == gpu() && Array(dx) == 1.5a.^2
        @test all(==(1), Array(Where()(x)))
        boxes = Float32[0 0; 1 2; 0 0; 0 0; 1 1; 1 1]
        suppress = operator("_contrib_box_nms")
        @test_logs (:warn, r"^suppress has no GPU kernel") suppress(on_gpu(boxes))
        @test Array(@test_logs suppress(on_gpu(boxes))) == Array(suppress(NDArray(boxes)))
    end

    @testset "a user's scalar function is one kernel" begin
        root(v) = v < 0 ? -sqrt(-v) : v == 3 ? v : sqrt(v)
        huber(v; δ = 2.5f0) = abs(v) <= δ ? v^2 / 2 : δ * (abs(v) - δ / 2)
        leaky(slope) = v -> v > 0 ? evalpoly(v, (1, slope, 2)) : slope * tanh(v)
        calls(f) = sum(row -> row.calls, NativeOps.trace(f, tempname()))
        one_kernel = calls(() -> abs.(x))
        for f in (root, huber, leaky(0.25f0))
            slopes(x) = pullback(x -> f.(x), x)[2](x)[1]
            @test device(f.(x)) == gpu() && Array(f.(x)) ≈ f.(a)
            @test Array(slopes(x)) ≈ Array(slopes(NDArray(a)))
            @test calls(() -> f.(x) .+ 1) == one_kernel
            @test calls(() -> slopes(x)) == calls(() -> pullback(x -> abs.(x), x)[2](x))
        end
        @test calls(() -> sinc.(x)) > one_kernel
        @test caught(() -> wait((v -> v < 2 ? log(v) : v).(x))).cause isa DomainError
    end

    @testset "running products" begin
        slopes(x) = gradient(x -> sum(cumprod(x; dims = 2)), x)[1]
        @test Array(@test_logs slopes(x)) == Array(slopes(NDArray(a)))
    end

    include("networks.jl")

    @testset "a skipped update" begin
        w = copy(x)
        w .-= sqrt.(x)
        @test_throws OperatorError wait(w)
        recover!(w)
        @test Array(w) == a
    end

    isempty(STAND_INS) ||
        @testset "waiting suspends only the task" begin
            pause(flag::Bool) = ccall(
                dlsym(STAND_INS[1], :stand_in_pause),
                Cvoid,
                (Cint, Cint),
                0,
                flag,
            )
            synchronize()
            pause(true)
            y = Cube()(x)
            tasks = [
                Threads.@spawn(wait(y)),
                Threads.@spawn(Array(y)),
                Threads.@spawn(synchronize()),
            ]
            # Callbacks are served meanwhile.
            @test Array(Halve()(NDArray(a))) == a ./ 2
            sleep(0.05)
            @test !any(istaskdone, tasks)
            pause(false)
            @test fetch.(tasks) == [nothing, a.^3, nothing]
        end

    # It ends the device's work, so it comes last.
    @testset "a fault" begin
        stray = CudaKernel("__global__ void stray(float* y) { y[1ll << 44] = 0; }", "stray")
        y = launch!(stray, (), copy(x); grid = 1, block = 1)
        for wait_for_it in (synchronize, () -> wait(y), () -> Array(x))
            @test caught(wait_for_it).op == "stray"
        end
        @test synchronize() === nothing
    end
end
