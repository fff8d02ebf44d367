# Functions that make several engine calls, and are yet one step in the order of the program.

# Returns `f()`. No other task's write to an `NDArray` among `arrays` gets between the calls of `f`,
# or of the tasks that it starts: such a write waits until `f` has returned. `f` itself may wait.
function one_step(f::F, @nospecialize(arrays...)) where {F}
    step, context = nothing, nothing
    try
        reserved, retry = Any[x for x in arrays if x isa AnyNDArray], Retry()
        while true
            # Ctrl-C must not come between the reservation and the variable that releases it.
            sigatomic_begin()
            step, context = @native start_step(reserved)::Vector{Any}
            sigatomic_end()
            step === nothing || break
            retry = give_way(retry)
        end
        return enter_context(f, context::Handle)
    finally
        release(step)
    end
end
