# Runs typical calls while the package precompiles, so that a user's first call compiles little more
# than their own operator.

struct Rehearsal{N} <: NativeOp end
struct DerivedRehearsal <: NativeOp end

list_arguments(::Rehearsal{2}) = ["data", "label"]
infer_shape(::Rehearsal{2}, (data, label)) = ([data, (data[end],)], [data])
forward(::Union{Rehearsal, DerivedRehearsal}, xs, ys) = ys[1] .= xs[1] .+ 1
backward(::Rehearsal, out_grad, in_data, out_data, in_grad) = in_grad[1] .= out_grad[1]

function rehearse(::Type{T}) where {T}
    x, labels = NDArray(Base.ones(T, 3, 2)), NDArray([1, 2])
    params = (W = NDArray(Base.ones(T, 3, 3)), b = zeros(T, 3))
    Array(Rehearsal{1}()(params.b .+ 1))
    wait(Rehearsal{1}()(x))
    (; val, grad) = withgradient(params) do p
        sum(Rehearsal{2}()(relu.(p.W * x .+ p.b), labels))
    end
    val[]
    update!(SGD(; lr = 0.1), params, grad[1])
    params.W .-= T(0.1) .* grad[1].W
    Array(gradient(sum, x)[1])
    foreach(at -> wait(gradient(sum ∘ DerivedRehearsal(), at)[1]), (x, params.b))
    wait((v -> v > 0 ? oftype(v, π) * v^2 : v).(x))
    wait(sinpi.(tanh.(x.^2)) .* 2)
    keep_pace()
    return synchronize()
end

# Loads and runs an ONNX model of `y = x * w`, whose protocol buffer is put together here.
function rehearse_onnx()
    bytes(part) = part isa String ? collect(codeunits(part)) : part
    number(field, value) = UInt8[8field, value]
    function message(field, parts...)
        content = reduce(vcat, map(bytes, parts))
        return UInt8[8field + 2; length(content); content]
    end
    node = message(1, message(1, "x"), message(1, "w"), message(2, "y"), message(4, "Mul"))
    weight = message(5, number(1, 1), number(2, 1), message(8, "w"), message(9, "\0\0\0\0"))
    input = message(11, message(1, "x"), message(2, message(1, number(1, 1))))
    graph = message(7, node, weight, input, message(12, message(1, "y")))
    mktemp() do path, file
        write(file, number(1, 8), graph, message(8, number(2, 18)))
        close(file)
        network, params = load_onnx(path)
        for rank in 2:4
            Array(network(params; x = Base.ones(Float32, ntuple(one, rank))))
        end
    end
    return synchronize()
end

# Nothing of this process may reach the saved module: no task, no handle and no root.
function stop_bridge()
    detach_bridge()
    close(BRIDGE.bell::Base.AsyncCondition)
    BRIDGE.bell, BRIDGE.lender = nothing, nothing
    BRIDGE.awake = BRIDGE.sleepers = BRIDGE.runners = BRIDGE.yielded = 0
    foreach(empty!, (BRIDGE.idle, root_slots(), ROOTS.vacant, SPARE_ENTRIES, SPARE_GRADS))
    return nothing
end

if is_precompiling()
    start_bridge()
    try
        foreach(rehearse, (Float32, Float64))
        rehearse_onnx()
    finally
        stop_bridge()
    end
    precompile(finish_at_exit, (Int32,))
    precompile(report_open_libraries, ())
end
