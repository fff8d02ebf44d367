# `update!` and the calls of a `KVStore` are each one step, whichever tasks make them.

using NativeOps, Test

together(f, count::Int) = foreach(wait, [Threads.@spawn f(task) for task in 1:count])

@testset "first steps of one optimiser" begin
    for _ in 1:50
        whole, optimiser = NativeOps.zeros(Float64, 4), SGD(; lr = 1, momentum = 1)
        w = view(whole, 1:2:4)
        together(_ -> update!(optimiser, (w, w), ([1, 1], [1, 1])), 4)
        @test Array(whole) == [-20, 0, -20, 0]
    end
end

@testset "a pull sees all of a push or none" begin
    both(value) = (a = NDArray([value]), b = NDArray([value]))
    kv, torn = init!(KVStore(:local), both(0)), Threads.Atomic{Int}(0)
    together(4) do task
        for round in 1:500
            (round % 10 == 0 ? init! : push!)(kv, both(1000task + round))
            (; a, b) = pull!(kv, both(0))
            a == b || Threads.atomic_add!(torn, 1)
        end
    end
    @test torn[] == 0
end
