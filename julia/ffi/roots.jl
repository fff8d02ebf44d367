# The table that keeps Julia objects alive while Rust holds their ids.

# `objects` is replaced when it grows, and never resized, so reading a slot needs no lock.
mutable struct RootTable
    const lock::Threads.SpinLock
    @atomic objects::Vector{Any}
    const vacant::Vector{Int}
    const released::Vector{Int}
end

const ROOTS = RootTable(Threads.SpinLock(), Any[], Int[], Vector{Int}(undef, 256))

# The fewest slots that are vacant after asking Rust for some, so that it is seldom asked.
const SPARE_ROOTS = 32

@inline function with_roots(f::F) where {F}
    sigatomic_begin()
    @inline lock(ROOTS.lock)
    result = f()
    @inline unlock(ROOTS.lock)
    sigatomic_end()
    return result
end

root_slots() = @atomic :acquire ROOTS.objects

@inline function vacate(id::Int)
    root_slots()[id] = nothing
    push!(ROOTS.vacant, id)
    return nothing
end

function vacate_released()
    ids = ROOTS.released
    while true
        count = @ccall nativeops_released_roots(ids::Ptr{Int}, length(ids)::Int)::Int
        foreach(index -> vacate(ids[index]), 1:count)
        count < length(ids) && return nothing
    end
end

@noinline function find_vacancies()
    vacate_released()
    length(ROOTS.vacant) >= SPARE_ROOTS && return nothing
    old = root_slots()
    new = fill!(Vector{Any}(undef, 2 * length(old) + SPARE_ROOTS), nothing)
    @atomic :release ROOTS.objects = copyto!(new, old)
    append!(ROOTS.vacant, length(new):-1:(length(old) + 1))
    return nothing
end

# The id under which `object` stays alive until Rust, which must get the id exactly once, drops it.
function root(@nospecialize(object))
    sigatomic_begin()
    @inline lock(ROOTS.lock)
    isempty(ROOTS.vacant) && find_vacancies()
    id = pop!(ROOTS.vacant)
    root_slots()[id] = object
    @inline unlock(ROOTS.lock)
    sigatomic_end()
    return id
end

rooted(id::Int) = root_slots()[id]

# Takes back an object whose id Rust has returned.
function unroot(id::Int)
    return with_roots() do
        object = rooted(id)
        vacate(id)
        object
    end
end

# Lets go of what Rust has released, and gives the number of objects that are still rooted.
function sweep_roots()
    return with_roots() do
        vacate_released()
        length(root_slots()) - length(ROOTS.vacant)
    end
end
