# The context says which callback or gradient the current task belongs to: `nothing` at the top
# level, or a handle that Rust turns into a context. Tasks inherit it from the task that starts them.
#
# `dynamic_scope()` captures what else a task inherits, such as its logger, so that a callback can run
# with that of its call.

const TaskContext = Union{Nothing, Handle}

@static if isdefined(Base, :ScopedValues)
    const CONTEXT = Base.ScopedValues.ScopedValue{TaskContext}(nothing)

    const DynamicScope = Union{Nothing, Base.ScopedValues.Scope}

    # Extending a scope is several times quicker than making the first one.
    const EMPTY_SCOPE = Base.ScopedValues.Scope(nothing, CONTEXT => nothing)

    dynamic_scope() = Core.current_scope()::DynamicScope

    current_context()::TaskContext = dynamic_scope() === nothing ? nothing : CONTEXT[]

    # `Base.ScopedValues.with` would extend the current scope, where this needs the caller's.
    @eval @inline function enter_context(
        f::F,
        value::Handle,
        outer::DynamicScope = dynamic_scope(),
    ) where {F}
        parent = something(outer, EMPTY_SCOPE)
        # fatou-ignore unused-binding: the expression below enters it
        scope = Base.ScopedValues.Scope(parent, CONTEXT => value)
        return $(Expr(:tryfinally, :(f()), nothing, :scope))
    end
else
    # Julia 1.10 has no scoped values, but a task inherits its logger. The task that enters also
    # keeps the value in its own storage, where `with_logger` cannot hide it.
    const Logs = Base.CoreLogging

    struct ContextLogger <: Logs.AbstractLogger
        value::Handle
        outer::Logs.LogState
    end

    Logs.min_enabled_level(l::ContextLogger) = l.outer.min_enabled_level
    Logs.shouldlog(l::ContextLogger, args...) = Logs.shouldlog(l.outer.logger, args...)
    Logs.catch_exceptions(l::ContextLogger) = Logs.catch_exceptions(l.outer.logger)
    Logs.handle_message(l::ContextLogger, args...; kwargs...) = Logs.handle_message(
        l.outer.logger,
        args...;
        kwargs...,
    )

    const DynamicScope = Union{Nothing, Logs.LogState}

    dynamic_scope() = current_task().logstate::DynamicScope

    function current_context()::TaskContext
        state = dynamic_scope()
        state === nothing && return nothing
        logger = state.logger
        logger isa ContextLogger && return logger.value
        return get(task_local_storage(), ContextLogger, nothing)
    end

    function enter_context(
        f::F,
        value::Handle,
        outer::DynamicScope = dynamic_scope(),
    ) where {F}
        state = (outer === nothing ? Logs._global_logstate : outer)::Logs.LogState
        logger = state.logger
        logger isa ContextLogger && (state = logger.outer)
        task, storage = current_task(), task_local_storage()
        old_state, old_value = task.logstate, get(storage, ContextLogger, nothing)
        try
            task.logstate = Logs.LogState(
                state.min_enabled_level,
                ContextLogger(value, state),
            )
            storage[ContextLogger] = value
            return f()
        finally
            task.logstate = old_state
            storage[ContextLogger] = old_value
        end
    end
end
