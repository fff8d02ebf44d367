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
    KEEPER_TYPE[] = new_foreign_type(:Keeper, cglobal(:nativeops_sweep_keeper))
    call_after_collections(cglobal(:nativeops_free_swept))
    return nothing
end

@inline function new_keeper(pointer::Ptr{Cvoid})
    type = KEEPER_TYPE[]
    return type === nothing ? savable_keeper(pointer) : new_foreign_object(type, pointer)
end

@noinline function savable_keeper(pointer::Ptr{Cvoid})
    keeper = SavableKeeper(pointer)
    finalizer(cglobal(:nativeops_finalize_keeper), keeper)
    return keeper
end

# A copy shares the Rust value, and another process gets a handle to nothing.
deepcopy_internal(handle::Handle, ::IdDict) = handle

function Serialization.serialize(s::Serialization.AbstractSerializer, ::Handle)
    return serialize_type(s, Handle)
end

Serialization.deserialize(::Serialization.AbstractSerializer, ::Type{Handle}) = Handle(
    C_NULL,
)
