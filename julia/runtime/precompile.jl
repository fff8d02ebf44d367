# Runs typical calls while the package precompiles, so that a user's first call compiles little more
# than their own operator.

struct Rehearsal{N} <: NativeOp end
struct DerivedRehearsal <: NativeOp end

list_arguments(::Rehearsal{2}) = ["data", "label"]
infer_shape(::Rehearsal{2}, (data, label)) = ([data, (data[end],)], [data])
forward(::Union{Rehearsal, DerivedRehearsal}, in_data, out_data) = out_data[1] .= in_data[
    1,
] .+
    1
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

# Nothing of this process may reach the saved module: no task, no handle and no root.
function stop_bridge()
    detach_bridge()
    close(BRIDGE.bell::Base.AsyncCondition)
    BRIDGE.bell, BRIDGE.lender = nothing, nothing
    BRIDGE.awake = BRIDGE.sleepers = BRIDGE.runners = BRIDGE.yielded = 0
    foreach(empty!, (BRIDGE.idle, root_slots(), ROOTS.vacant, SPARE_ENTRIES))
    return nothing
end

if is_precompiling() && isfile(LIBRARY)
    start_bridge()
    try
        foreach(rehearse, (Float32, Float64))
    finally
        stop_bridge()
    end
    precompile(finish_at_exit, (Int32,))
    precompile(report_open_libraries, ())
end
