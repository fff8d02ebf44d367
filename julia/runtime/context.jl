# The ambient value says which callback or gradient the current task belongs to: `nothing` at the top
# level, or a handle that Rust turns into a context. Tasks inherit it from the task that starts them.
#
# `surroundings()` captures what else a task inherits, such as its logger, so that a callback can run
# with that of its call.

const Ambient = Union{Nothing, Handle}

@static if isdefined(Base, :ScopedValues)
    const AMBIENT = Base.ScopedValues.ScopedValue{Ambient}(nothing)

    const Surroundings = Union{Nothing, Base.ScopedValues.Scope}

    # Extending a scope is several times quicker than making the first one.
    const EMPTY_SCOPE = Base.ScopedValues.Scope(nothing, AMBIENT => nothing)

    surroundings() = Core.current_scope()::Surroundings

    ambient()::Ambient = surroundings() === nothing ? nothing : AMBIENT[]

    # `Base.ScopedValues.with` would extend the current scope, where this needs the caller's.
    @eval @inline function with_ambient(
        f::F,
        value::Handle,
        outer::Surroundings = surroundings(),
    ) where {F}
        parent = something(outer, EMPTY_SCOPE)
        # fatou-ignore unused-binding: the expression below enters it
        scope = Base.ScopedValues.Scope(parent, AMBIENT => value)
        return $(Expr(:tryfinally, :(f()), nothing, :scope))
    end
else
    # Julia 1.10 has no scoped values, but a task inherits its logger. The task that enters also
    # keeps the value in its own storage, where `with_logger` cannot hide it.
    const Logs = Base.CoreLogging

    struct AmbientLogger <: Logs.AbstractLogger
        value::Handle
        outer::Logs.LogState
    end

    Logs.min_enabled_level(l::AmbientLogger) = l.outer.min_enabled_level
    Logs.shouldlog(l::AmbientLogger, args...) = Logs.shouldlog(l.outer.logger, args...)
    Logs.catch_exceptions(l::AmbientLogger) = Logs.catch_exceptions(l.outer.logger)
    Logs.handle_message(l::AmbientLogger, args...; kwargs...) = Logs.handle_message(
        l.outer.logger,
        args...;
        kwargs...,
    )

    const Surroundings = Union{Nothing, Logs.LogState}

    surroundings() = current_task().logstate::Surroundings

    function ambient()::Ambient
        state = surroundings()
        state === nothing && return nothing
        logger = state.logger
        logger isa AmbientLogger && return logger.value
        return get(task_local_storage(), AmbientLogger, nothing)
    end

    function with_ambient(
        f::F,
        value::Handle,
        outer::Surroundings = surroundings(),
    ) where {F}
        state = (outer === nothing ? Logs._global_logstate : outer)::Logs.LogState
        logger = state.logger
        logger isa AmbientLogger && (state = logger.outer)
        task, storage = current_task(), task_local_storage()
        old_state, old_value = task.logstate, get(storage, AmbientLogger, nothing)
        try
            task.logstate = Logs.LogState(
                state.min_enabled_level,
                AmbientLogger(value, state),
            )
            storage[AmbientLogger] = value
            return f()
        finally
            task.logstate = old_state
            storage[AmbientLogger] = old_value
        end
    end
end
