# Freeing Rust's handles. Each has a *keeper*, which its wrapper holds, and is freed when the keeper has
# been collected. `src/julia/keeper.rs` has the other half.
#
# A keeper is of a foreign type, whose instances Julia's collector reports as it sweeps them. A
# finalizer would instead keep its object through one collection, which promotes it, and a stream of
# small arrays would then cause a stream of full collections. In exchange, each collection looks at
# every live keeper, which takes a few nanoseconds for each.

# The foreign type, or `nothing` while a package precompiles: its instances cannot be saved.
const KEEPER_TYPE = Ref{Any}(nothing)

mutable struct SavableKeeper
    const pointer::Ptr{Cvoid}
end

function start_keepers()
    is_precompiling() && return nothing
    KEEPER_TYPE[] = @ccall jl_new_foreign_type(
        :Keeper::Any,
        (@__MODULE__)::Any,
        Any::Any,
        C_NULL::Ptr{Cvoid},
        cglobal((:nativeops_sweep_keeper, LIBRARY))::Ptr{Cvoid},
        0::Cint,
        0::Cint,
    )::Any
    after = cglobal((:nativeops_free_swept, LIBRARY))
    @ccall jl_gc_set_cb_post_gc(after::Ptr{Cvoid}, 1::Cint)::Cvoid
    return nothing
end

@inline function new_keeper(pointer::Ptr{Cvoid})
    type = KEEPER_TYPE[]
    type === nothing && return savable_keeper(pointer)
    thread = Core.getptls()
    keeper = @ccall jl_gc_alloc_typed(
        thread::Ptr{Cvoid},
        sizeof(pointer)::Csize_t,
        type::Any,
    )::Any
    GC.@preserve keeper begin
        unsafe_store!(
            Ptr{Ptr{Cvoid}}(@ccall jl_value_ptr(keeper::Any)::Ptr{Cvoid}),
            pointer,
        )
    end
    @ccall jl_gc_schedule_foreign_sweepfunc(thread::Ptr{Cvoid}, keeper::Any)::Cvoid
    return keeper
end

@noinline function savable_keeper(pointer::Ptr{Cvoid})
    keeper = SavableKeeper(pointer)
    finalizer(cglobal((:nativeops_finalize_keeper, LIBRARY)), keeper)
    return keeper
end

# A copy shares the Rust value, and another process gets a handle to nothing.
Base.deepcopy_internal(handle::Handle, ::IdDict) = handle

function Serialization.serialize(s::Serialization.AbstractSerializer, ::Handle)
    return Serialization.serialize_type(s, Handle)
end

Serialization.deserialize(::Serialization.AbstractSerializer, ::Type{Handle}) = Handle(
    C_NULL,
)
