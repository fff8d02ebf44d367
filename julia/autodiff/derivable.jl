# Which operators get a derived gradient.

# Whether a second run of `op` would do what the first did.
@inline function is_repeatable(op::NativeOp, ::Signature{I, A}) where {I, A}
    return !ismutable(op) && fieldcount(A) == 0 && !is_updater(op)
end

# An answer that holds for as long as no method is defined.
mutable struct Verdict
    world::UInt
    value::Bool
end

@generated verdict_of(::Type{T}) where {T} = Verdict(0, false)

# Whether the author of `op`, which has no fitting `backward`, tried to write one. A derived gradient
# would hide that slip.
@inline function attempts_backward(op::NativeOp)
    verdict = verdict_of(typeof(op))
    verdict.world == get_world_counter() || judge!(verdict, op)
    return verdict.value
end

attempts_backward(::FunctionOp) = false

@noinline function judge!(verdict::Verdict, @nospecialize(op))
    world = get_world_counter()
    verdict.value = invokelatest(has_stray_backward, op)::Bool
    verdict.world = world
    return nothing
end

function has_stray_backward(@nospecialize(op))
    isempty(written_methods(backward, op)) || return true
    home = parentmodule(typeof(op))
    isdefined(home, :backward) || return false
    # One that lacks the prefix `NativeOps.` is another function.
    own = written_methods(getglobal(home, :backward), op)
    is_operator(@nospecialize(T)) = T isa Type && T <: NativeOp
    return any(method -> is_operator(argument_types(method)[2]), own)
end
