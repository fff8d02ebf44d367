# Training as Flux does it, with Zygote and Optimisers.

import Optimisers

@testset "a model that holds a graph and operators trains" begin
    net = operator("FullyConnected"; num_hidden = 4)(Variable(:data); name = :fc)
    x, y = Float32[1 2 3 4; 1 0 1 0] ./ 4, Float32[1 3 2 4] ./ 4
    NativeOps.seed!(1)
    params = init_params(net; data = (2, 1))
    for params in (NamedTuple(name => Array(w) for (name, w) in params), params)
        mix = Product(Matrix{Float32}(I, 4, 4))
        model = (; net, params, tanh = operator("tanh"), mix, head = ones(Float32, 1, 4))
        loss(m) = sum(abs2, m.head * Array(m.mix(m.tanh(m.net(m.params, x)))) .- y)
        state = Optimisers.setup(Optimisers.Adam(0.02), model)
        for _ in 1:200
            state, model = Optimisers.update!(state, model, Zygote.gradient(loss, model)[1])
        end
        @test loss(model) < 0.01 && model.net === net && model.mix.w != I
    end
end
