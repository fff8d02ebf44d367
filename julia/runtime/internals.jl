# All that leans on the internals or the version of Julia.

# What a function may do with mutable state that outlives its call.
@enum StateUse STATELESS READS_STATE WRITES_STATE

# The most that inference cannot rule out for `f` on arguments of these types.
function inferred_state_use(@nospecialize(f), @nospecialize(types))
    effects = Base.infer_effects(f, types)
    Core.Compiler.is_inaccessiblememonly(effects) && return STATELESS
    Core.Compiler.is_effect_free(effects) || return WRITES_STATE
    return Core.Compiler.is_consistent(effects) ? STATELESS : READS_STATE
end

@static if isdefined(Core, :GenericMemory)
    is_memory(@nospecialize(T)) = T <: Core.GenericMemory
else
    is_memory(@nospecialize(T)) = false
end
