# All that leans on the internals or the version of Julia. Other files use only documented names and
# those of this file, so this is the one to check against a new version.

# Names that Julia does not document.
using Base: BitInteger_types, DimsInteger, RefValue, ReinterpretArray, ReshapedArray, Slice
using Base: GenericCondition, show_backtrace, sigatomic_begin, sigatomic_end
using Base: get_world_counter, invoke_in_world, inferencebarrier, promote_op
using Base: isvarargtype, isvatuple, morespecific, promote_typejoin, uinttype, uniontypes
using Base: kwarg_decl, loaded_modules_array, method_argnames, setindex_shape_check
using Base: add_sum, mul_prod
using Base.Broadcast: broadcast_shape, check_broadcast_axes
using Core: Builtin, MethodInstance, SSAValue, SimpleVector, SlotNumber, TypeName, Typeof
using Core: GotoIfNot, GotoNode, NewvarNode, ReturnNode
using LinearAlgebra: AdjOrTrans, BlasInt, PivotingStrategy
using Random: CloseOpen01
using Serialization: serialize_cycle_header, serialize_type

# Undocumented functions to which the package adds methods.
import Base: dataids, decompose, deepcopy_internal, indexed_iterate, showarg, unaliascopy
import Base: typed_hcat, typed_hvcat, typed_vcat
import Printf: tofloat

## Loading

const JULIA_SERIES = "$(VERSION.major).$(VERSION.minor)"

# Since Julia 1.11, Pkg needs a registry to resolve Statistics, though Julia still ships it. So that
# this package installs without one, it is not in Project.toml and is loaded by its UUID. Julia
# 1.10 then finds its dependencies only through the load path, which `Pkg.test` narrows.
const Statistics = try
    push!(LOAD_PATH, "@stdlib")
    Base.require(Base.PkgId(
        Base.UUID("10745b16-79ce-11e8-11f9-7d13ad32a3b2"),
        "Statistics",
    ))
finally
    pop!(LOAD_PATH)
end

# Julia 1.10 cannot parse the keyword.
declare_public(names::Tuple) = VERSION >= v"1.11" && eval(Expr(:public, names...))

# Whether this process is precompiling a package: this one, or one that uses it.
is_precompiling() = ccall(:jl_generating_output, Cint, ()) == 1

## Linear algebra

# Whether a product with a triangular matrix comes to the `mul!` of five arguments.
const MULTIPLIES_TRIANGLES_BY_MUL = VERSION >= v"1.11"

## Memory

address_of(@nospecialize(x)) = @ccall jl_value_ptr(x::Any)::Ptr{Cvoid}

# Whether `T` is the storage that lies behind an `Array` since Julia 1.11.
@static if isdefined(Core, :GenericMemory)
    is_memory(@nospecialize(T)) = T <: Core.GenericMemory
else
    is_memory(@nospecialize(T)) = false
end

# A type whose instances the collector passes to the C function `sweep` as it frees them.
function new_foreign_type(name::Symbol, sweep::Ptr{Cvoid})
    return @ccall jl_new_foreign_type(
        name::Any,
        (@__MODULE__)::Any,
        Any::Any,
        C_NULL::Ptr{Cvoid},
        sweep::Ptr{Cvoid},
        0::Cint,
        0::Cint,
    )::Any
end

@inline function new_foreign_object(@nospecialize(type), content::Ptr{Cvoid})
    thread, size = Core.getptls(), sizeof(content)
    x = @ccall jl_gc_alloc_typed(thread::Ptr{Cvoid}, size::Csize_t, type::Any)::Any
    GC.@preserve x unsafe_store!(Ptr{Ptr{Cvoid}}(address_of(x)), content)
    @ccall jl_gc_schedule_foreign_sweepfunc(thread::Ptr{Cvoid}, x::Any)::Cvoid
    return x
end

function call_after_collections(f::Ptr{Cvoid})
    return @ccall jl_gc_set_cb_post_gc(f::Ptr{Cvoid}, 1::Cint)::Cvoid
end

# What a stream has written or read so far, and the key there of the object that it is now reading.
stream_table(s::Serialization.AbstractSerializer) = s.table
take_slot!(s::Serialization.AbstractSerializer) = pop!(s.pending_refs)

## Tasks

function main_thread_task(f::Function)
    task = Task(f)
    task.sticky = true
    ccall(:jl_set_task_tid, Cint, (Any, Cint), task, 0)
    return task
end

# `yieldto(task)`, for one that has not ended. Each frame that a switch returns through costs a
# mispredicted jump, and those of `yieldto` are a tenth of a small call.
@inline function switch_to(task::Task)
    current = current_task()
    is_timed(t) = hasfield(Task, :metrics_enabled) && t.metrics_enabled
    (is_timed(current) || is_timed(task)) && return (yieldto(task); nothing)
    ccall(:jl_set_next_task, Cvoid, (Any,), task)
    ccall(:jl_switch, Cvoid, ())
    result, is_thrown = current.result, current._isexception
    current.result, current._isexception = nothing, false
    is_thrown && throw(result)
    return nothing
end

in_finalizer() = ccall(:jl_gc_is_in_finalizer, Int8, ()) != 0

is_scheduled(task::Task) = task.queue !== nothing

# The task that runs what the user typed, if any does.
function foreground_task()
    isinteractive() || return Base.roottask
    backend = isdefined(Base, :active_repl_backend) ? Base.active_repl_backend : nothing
    backend === nothing && return Base.roottask
    return backend.in_eval ? backend.backend_task::Task : nothing
end

# The addresses of a C function and of its argument, with which any thread can notify `condition`.
function wake_up_call(condition::Base.AsyncCondition)
    return UInt(cglobal(:uv_async_send)), UInt(condition.handle)
end

# The descriptor on which the event loop sleeps. It watches nothing until the loop has had a turn.
function event_poller()
    Base.process_events()
    return UInt(@ccall uv_backend_fd(Base.eventloop()::Ptr{Cvoid})::Cint)
end

# Sets whether `condition` keeps the event loop running to `is_live()`, under the lock of that loop.
function set_live(is_live::Function, condition::Base.AsyncCondition)
    Base.iolock_begin()
    if is_live()
        @ccall uv_ref(condition.handle::Ptr{Cvoid})::Cvoid
    else
        @ccall uv_unref(condition.handle::Ptr{Cvoid})::Cvoid
    end
    Base.iolock_end()
    return nothing
end

# The context says which callback or gradient the current task belongs to: `nothing` at the top
# level, or a handle that Rust turns into a context. Tasks inherit it from the task that starts them.
#
# `dynamic_scope()` captures what else a task inherits, such as its logger, so that a callback can run
# with that of its call.

const TaskContext = Union{Nothing, Handle, Errand}

# An errand that asks for its context needs the engine.
function current_context()::Union{Nothing, Handle}
    context = stored_context()
    return context isa Errand ? adopted_request(context) : context
end

@static if isdefined(Base, :ScopedValues)
    const CONTEXT = Base.ScopedValues.ScopedValue{TaskContext}(nothing)

    const DynamicScope = Union{Nothing, Base.ScopedValues.Scope}

    const LONE_TRIE = Base.ScopedValues.Scope(nothing, CONTEXT => nothing).values.trie

    # The scope that holds nothing else. Copying the form of one is several times quicker than hashing.
    @eval @inline function lone_scope(value::Union{Handle, Errand})
        leaves = similar(LONE_TRIE.data, 1)
        @inbounds leaves[1] = $(typeof(only(LONE_TRIE.data)))(CONTEXT, value)
        # fatou-ignore unused-binding: the expression below holds it
        trie = typeof(LONE_TRIE)(leaves, LONE_TRIE.bitmap)
        return Base.ScopedValues.Scope($(Expr(:new, Base.ScopedValues.ScopeStorage, :trie)))
    end

    dynamic_scope() = Core.current_scope()::DynamicScope

    stored_context()::TaskContext = dynamic_scope() === nothing ? nothing : CONTEXT[]

    # `Base.ScopedValues.with` would extend the current scope, where this needs the caller's.
    @eval @inline function enter_context(
        f::F,
        value::Union{Handle, Errand},
        outer::DynamicScope = dynamic_scope(),
    ) where {F}
        # fatou-ignore unused-binding: the expression below enters it
        scope = outer === nothing ?
            lone_scope(value) :
            Base.ScopedValues.Scope(outer, CONTEXT => value)
        return $(Expr(:tryfinally, :(f()), nothing, :scope))
    end
else
    # Julia 1.10 has no scoped values, but a task inherits its logger. The task that enters also
    # keeps the value in its own storage, where `with_logger` cannot hide it.
    const Logs = Base.CoreLogging

    struct ContextLogger <: Logs.AbstractLogger
        value::Union{Handle, Errand}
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

    function stored_context()::TaskContext
        state = dynamic_scope()
        state === nothing && return nothing
        logger = state.logger
        logger isa ContextLogger && return logger.value
        return get(task_local_storage(), ContextLogger, nothing)
    end

    function enter_context(
        f::F,
        value::Union{Handle, Errand},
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

## Backtraces

function frames_of(backtrace::Vector{Any})
    return stacktrace(convert(Vector{Union{Ptr{Nothing}, Base.InterpreterIP}}, backtrace))
end

# Whether a frame's file belongs to Base or a standard library.
function is_library_file(file::String)
    isabspath(file) && return occursin("/julia/stdlib/", file)
    return isfile(joinpath(Sys.BINDIR, Base.DATAROOTDIR, "julia", "base", file))
end

# `frames` as far as the innermost top-level statement, if there is one.
function within_statement(frames::Vector{Base.StackTraces.StackFrame})
    top = findfirst(frame -> frame.func === Symbol("top-level scope"), frames)
    top === nothing && return frames
    # Julia's interpreter lists the macros of a top-level statement after it, outermost first.
    beyond = findnext(frame -> frame.func !== Symbol("macro expansion"), frames, top + 1)
    return reverse!(frames[1:(something(beyond, length(frames) + 1) - 1)], top)
end

## Types and methods

# Whether `f` has a method for the argument types `T`. Unlike `hasmethod`, this folds away whole.
@generated takes(f, ::Type{T}) where {T <: Tuple} = :(
    Core._hasmethod($(Tuple{f, fieldtypes(T)...}))
)

# What a function may do with mutable state that outlives its call.
@enum StateUse STATELESS READS_STATE WRITES_STATE

# The most that inference cannot rule out for `f` on arguments of these types.
function inferred_state_use(@nospecialize(f), @nospecialize(types))
    effects = Base.infer_effects(f, types)
    Core.Compiler.is_inaccessiblememonly(effects) && return STATELESS
    Core.Compiler.is_effect_free(effects) || return WRITES_STATE
    return Core.Compiler.is_consistent(effects) ? STATELESS : READS_STATE
end

@nospecialize

type_parameters(T::DataType) = T.parameters
only_instance(T::DataType) = T.instance

method_signature(method::Method) = method.sig
takes_varargs(method::Method) = method.isva

# The function itself counts as the first argument.
argument_count(method::Method) = Int(method.nargs)

function argument_types(method::Method)
    types = Base.unwrap_unionall(method.sig).parameters
    return Any[Base.rewrap_unionall(T, method.sig) for T in types]
end

# Whether a real call can match `signature`. An intersection may hold only for arrays of `Union{}`.
function is_callable(signature::Type)
    types = Base.unwrap_unionall(signature).parameters
    return !any(T -> !isvarargtype(T) && Base.has_bottom_parameter(T), types)
end

# The signature of `method` if it has no type variable, or if it has one, for each of `types` that fits.
function signature_instances(method::Method, types::Vector{DataType})
    method.sig isa DataType && return Any[method.sig]
    method.sig.body isa DataType || return Any[]
    return Any[method.sig{T} for T in types if T <: method.sig.var.ub]
end

# The declarations of the type variables of `signature`, and its types, in which those are free.
function opened_signature(signature::Type)
    variables = Any[]
    while signature isa UnionAll
        push!(variables, declaration(signature.var))
        signature = signature.body
    end
    return variables, collect(Any, signature.parameters)
end

# A type as an expression, in which its free variables are names.
spelled(v::TypeVar) = Symbol(v.name, objectid(v))

function spelled(T)
    isvarargtype(T) && return :(Vararg{$(spelled(Base.unwrapva(T)))})
    T isa Type && Base.has_free_typevars(T) || return QuoteNode(T)
    T isa Union && return :(Union{$(spelled(T.a)), $(spelled(T.b))})
    T isa UnionAll && return Expr(:where, spelled(T.body), declaration(T.var))
    return Expr(:curly, T.name.wrapper, Any[spelled(p) for p in T.parameters]...)
end

declaration(v::TypeVar) = :($(spelled(v.lb)) <: $(spelled(v)) <: $(spelled(v.ub)))

## Structs

# A mutable `T` with no field set, and an immutable one with its first fields set to `values`.
new_unset(T::DataType) = @ccall jl_new_struct_uninit(T::Any)::Any
new_struct(T::DataType, values::Vector{Any}) = @ccall jl_new_structv(
    T::Any,
    values::Ptr{Any},
    length(values)::UInt32,
)::Any

# Sets even a constant or atomic field. The value must be of the field's type.
set_field!(x, index::Int, value) = @ccall jl_set_nth_field(
    x::Any,
    (index - 1)::Csize_t,
    value::Any,
)::Cvoid

# `T` with the parameters that give some fields, by index, other types. It is `T` if there are none.
function with_field_types(T::DataType, changed::Vector{Pair{Int, Any}})
    declared, found = Base.unwrap_unionall(T.name.wrapper), IdDict{Any, Any}()
    for (index, S) in changed
        match_parameters!(found, Base.datatype_fieldtypes(declared)[index], S)
    end
    parameters = Any[get(found, v, p) for (v, p) in zip(declared.parameters, T.parameters)]
    try
        return isempty(found) ? T : T.name.wrapper{parameters...}
    catch e
        e isa TypeError || rethrow()
        return T
    end
end

# Notes what each type variable in `pattern` stands for in `actual`.
function match_parameters!(found::IdDict{Any, Any}, pattern, actual)
    if pattern isa TypeVar
        found[pattern] = actual
        match_parameters!(found, pattern.ub, actual)
    elseif pattern isa UnionAll
        match_parameters!(found, pattern.body, actual)
    elseif pattern isa Union
        foreach(side -> match_parameters!(found, side, actual), (pattern.a, pattern.b))
    elseif isvarargtype(pattern)
        match_parameters!(found, Base.unwrapva(pattern), actual)
    elseif pattern isa DataType && actual isa DataType && actual !== Any
        pattern.name === actual.name ||
            return match_parameters!(found, pattern, supertype(actual))
        for (inner, value) in zip(pattern.parameters, actual.parameters)
            match_parameters!(found, inner, value)
        end
    end
    return nothing
end

## Lowered code

# Whether Julia made this name up, as it does for a closure.
is_generated_name(name::Symbol) = startswith(string(name), '#')

# The statements of `method` and the names of its variables, or `nothing` if it is always generated.
function lowered_code(method::Method)
    isdefined(method, :source) && method.source !== nothing || return nothing
    info = Base.uncompressed_ast(method)
    return info.code, info.slotnames
end

# The method that a call of this signature runs and the values of its type variables, or `nothing`.
function method_for(signature::Type)
    found = Base._which(signature; raise = false)
    return found === nothing ? nothing : (found.method, collect(Any, found.sparams))
end

# The built-in functions behind `f(xs...)` and `ifelse`, and others that depend on their arguments alone.
const apply_iterate, builtin_ifelse = Core._apply_iterate, Core.ifelse
const PURE_BUILTINS = (
    typeof,
    isa,
    ===,
    <:,
    typeassert,
    nfields,
    fieldtype,
    Core.apply_type,
    Base.not_int,
)

is_handler(statement) = Meta.isexpr(statement, :enter) ||
    (isdefined(Core, :EnterNode) && statement isa Core.EnterNode)

is_return_of(statement, value) = statement isa ReturnNode &&
    isdefined(statement, :val) &&
    statement.val === value

# The statements that can run after `statement`, which stands at `at`, unless it throws.
function successors(statement, at::Int)
    statement isa GotoNode && return [statement.label]
    statement isa GotoIfNot && return [statement.dest, at + 1]
    return statement isa ReturnNode ? Int[] : [at + 1]
end

@specialize
