# The tape on which tracked numbers note how each follows from earlier ones.

# Where a number stands on the tape that has this key. A constant stands nowhere.
struct Place
    index::Int32
    key::UInt32
end

const NOWHERE = Place(0, 0)

# A number changes `da` times as fast as the one at index `a`, and `db` times as fast as that at `b`.
struct Entry{S}
    a::Int32
    b::Int32
    da::S
    db::S
end

# A step on whole arrays, whose results start at index `first`. `pull!(grads, first)` passes their
# gradients on.
struct Block
    first::Int
    pull!::Any
end

# The slopes, of type `S`, are tracked numbers themselves if this gradient is being differentiated.
# Index 1 stands for the constants. A tape with an `owner` takes no lock, and turns other tasks away.
mutable struct Tape{S}
    const key::UInt32
    const entries::Vector{Entry{S}}
    count::Int
    const blocks::Vector{Block}
    const owner::Union{Nothing, Task}
    const lock::ReentrantLock
    turned_away::Bool
end

# Each open tape stands at the remainder of its key. A full table is replaced, so reading needs no lock.
const OPEN_TAPES = Ref(Vector{Any}(nothing, 8))
const LAST_TAPE_KEY = Ref{UInt32}(0)
const TAPES_LOCK = ReentrantLock()

# Fresh memory costs more than filling it, so the entries and gradients of one small tape are kept for the next.
const SPARE_ENTRIES = Vector{Entry{Float64}}[]
const SPARE_GRADS = Vector{Float64}[]
const MOST_SPARE_ENTRIES = 1 << 20

@inline slot_of(key::UInt32, table::Vector{Any}) = key & (length(table) - 1) + 1

# The open tape with this key. A number that has outlived its tape is a constant.
@inline function tape_of(key::UInt32)
    table = OPEN_TAPES[]
    return @inbounds table[slot_of(key, table)]
end

@inline function tape_of(::Type{S}, place::Place) where {S}
    tape = tape_of(place.key)
    is_there = tape isa Tape{S} && tape.key == place.key && 1 < place.index <= tape.count
    return is_there ? tape : nothing
end

function open_tape(::Type{S}, owner::Union{Nothing, Task}) where {S}
    return @lock TAPES_LOCK begin
        if !any(isnothing, OPEN_TAPES[])
            table = Vector{Any}(nothing, 2 * length(OPEN_TAPES[]))
            foreach(tape -> table[slot_of(tape.key, table)] = tape, OPEN_TAPES[])
            OPEN_TAPES[] = table
        end
        key = LAST_TAPE_KEY[] += 0x01
        while key == 0 || tape_of(key) !== nothing
            key = LAST_TAPE_KEY[] += 0x01
        end
        entries = S === Float64 && !isempty(SPARE_ENTRIES) ?
            pop!(SPARE_ENTRIES) :
            Entry{S}[]
        tape = Tape{S}(key, entries, 1, Block[], owner, ReentrantLock(), false)
        OPEN_TAPES[][slot_of(key, OPEN_TAPES[])] = tape
    end
end

function Base.close(tape::Tape{S}) where {S}
    @lock TAPES_LOCK begin
        OPEN_TAPES[][slot_of(tape.key, OPEN_TAPES[])] = nothing
        # A task that shares a tape might still be writing to it.
        is_reusable = tape.owner !== nothing && length(tape.entries) <= MOST_SPARE_ENTRIES
        S === Float64 &&
            is_reusable &&
            isempty(SPARE_ENTRIES) &&
            push!(SPARE_ENTRIES, tape.entries)
    end
    return nothing
end

# Thrown at a task that is not the owner of a tape. The run is then repeated on a shared one.
struct NotOwner <: Exception end

@inline function writing(f::F, tape::Tape) where {F}
    return tape.owner === current_task() ? f() : writing_shared(f, tape)
end

@noinline function writing_shared(f::F, tape::Tape) where {F}
    tape.owner === nothing && return @lock tape.lock f()
    tape.turned_away = true
    throw(NotOwner())
end

# Adds `count` copies of `entry`, and gives the index of the first.
@inline function add_entries!(tape::Tape{S}, entry::Entry{S}, count::Int) where {S}
    first, last = tape.count + 1, Int32(tape.count + count)
    last <= length(tape.entries) ||
        resize!(tape.entries, min(max(2 * tape.count, last, 256), typemax(Int32)))
    for index in first:last
        @inbounds tape.entries[index] = entry
    end
    tape.count = last
    return first
end

# Makes room for `count` numbers that follow from no others, or through the block of `pull!`.
function add_places!(tape::Tape{S}, count::Int, @nospecialize(pull!) = nothing) where {S}
    return writing(tape) do
        first = add_entries!(tape, Entry{S}(1, 1, zero(S), zero(S)), count)
        pull! === nothing || push!(tape.blocks, Block(first, pull!))
        return first
    end
end

# Whether `x` is `value`, and would be for any inputs.
is_fixed_at(x::Real, value::Int) = x == value

# The place of a number that follows from those at `a` and `b` with these slopes.
@inline enter(a::Place, da::S, b::Place, db::S) where {S} = enter_any(a, da, b, db)

# The usual case is inlined: the task's own tape has room, and has each operand that is no constant.
@inline function enter(first::Place, da::Float64, second::Place, db::Float64)
    a, a_key, b, b_key = first.index, first.key, second.index, second.key
    if a_key == 0
        b_key == 0 && return NOWHERE
        a, a_key, da, b, b_key, db = b, b_key, db, a, a_key, da
    end
    tape = tape_of(a_key)
    if tape isa Tape{Float64} && tape.key == a_key && tape.owner === current_task()
        (; entries, count) = tape
        is_usual = (da != 0) & ((b_key == 0) | (b_key == a_key) & (db != 0))
        if is_usual & (max(a, b) <= count < length(entries))
            @inbounds entries[count + 1] = Entry{Float64}(a, max(b, Int32(1)), da, db)
            tape.count = count + 1
            return Place((count + 1) % Int32, a_key)
        end
    end
    return enter_any(Place(a, a_key), da, Place(b, b_key), db)
end

@noinline function enter_any(a::Place, da::S, b::Place, db::S) where {S}
    of_a = a === NOWHERE || is_fixed_at(da, 0) ? nothing : tape_of(S, a)
    of_b = b === NOWHERE || is_fixed_at(db, 0) ? nothing : tape_of(S, b)
    if of_a === nothing
        of_b === nothing && return NOWHERE
        is_fixed_at(db, 1) && return b
        return enter!(of_b, Entry{S}(b.index, 1, db, zero(S)))
    elseif of_b === nothing
        is_fixed_at(da, 1) && return a
        return enter!(of_a, Entry{S}(a.index, 1, da, zero(S)))
    end
    of_a === of_b || mixed_tapes()
    return enter!(of_a, Entry{S}(a.index, b.index, da, db))
end

@inline function enter!(tape::Tape{S}, entry::Entry{S}) where {S}
    return Place(writing(() -> add_entries!(tape, entry, 1), tape) % Int32, tape.key)
end

@noinline mixed_tapes() = error(
    "it uses a number from another call that is being differentiated",
)

# Gives `f(grads)`, with a gradient of zero for each index of `tape`. It must not keep the vector.
with_grads(f::F, tape::Tape{S}) where {F, S} = f(Base.zeros(S, tape.count))

function with_grads(f::F, tape::Tape{Float64}) where {F}
    grads = @lock TAPES_LOCK isempty(SPARE_GRADS) ? Float64[] : pop!(SPARE_GRADS)
    result = f(fill!(resize!(grads, tape.count), 0))
    is_small = length(grads) <= MOST_SPARE_ENTRIES
    @lock TAPES_LOCK is_small && isempty(SPARE_GRADS) && push!(SPARE_GRADS, grads)
    return result
end

# Passes the gradients in `grads`, one for each index, back to the start of the tape.
function sweep!(grads::Vector{S}, tape::Tape{S}) where {S}
    last = length(grads)
    for block in Iterators.reverse(tape.blocks)
        sweep!(grads, tape.entries, last:-1:(block.first))
        block.pull!(grads, block.first)
        last = block.first - 1
    end
    return sweep!(grads, tape.entries, last:-1:2)
end

# A gradient of zero stays zero even through an infinite slope.
function sweep!(grads::Vector{S}, entries::Vector{Entry{S}}, indices::StepRange) where {S}
    @inbounds for index in indices
        grad, entry = grads[index], entries[index]
        (entry.a == 1 || is_fixed_at(grad, 0)) && continue
        grads[entry.a] = passed_on(grad, entry.da, grads[entry.a])
        entry.b == 1 || (grads[entry.b] = passed_on(grad, entry.db, grads[entry.b]))
    end
    return grads
end

# A plain gradient of zero has been skipped, but a tracked one may still move.
passed_on(grad::Float64, slope::Float64, total::Float64) = muladd(grad, slope, total)
passed_on(grad::Real, slope::Real, total::Real) = total + annul(grad * slope, grad)
