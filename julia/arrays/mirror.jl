# Host copies that serve generic code, which reads element by element, from one read of the engine.

# The `values` that an array had at `version`. They are still its values while the engine's
# `counter` of writes stands at `writes`, which costs no call to check.
mutable struct Mirror{V}
    const values::V
    const version::Int
    const scope::DynamicScope
    const counter::Ptr{UInt64}
    @atomic writes::UInt64
end

# fatou-ignore discouraged-function: the counter is a static of the library
load_counter(counter::Ptr{UInt64}) = unsafe_load(counter, :acquire)

version(x::AnyNDArray) = @native version(x)::Int

# The version is taken first, so that a write in between makes the mirror stale and not wrong.
function Mirror(read::F, x::AnyNDArray) where {F}
    counter = Ptr{UInt64}(@native write_counter()::Int)
    writes, current = load_counter(counter), version(x)
    return Mirror(read(x), current, dynamic_scope(), counter, writes)
end

# Another scope may be a callback or a gradient that must not read `x`.
@inline function is_current(mirror::Mirror, x::AnyNDArray)
    mirror.scope === dynamic_scope() && mirror.counter != C_NULL || return false
    writes = load_counter(mirror.counter)
    writes == (@atomic :monotonic mirror.writes) && return true
    version(x) == mirror.version || return false
    @atomic :monotonic mirror.writes = writes
    return true
end

# The element at `i`, which is in bounds.
@inline function read_element(x::NDArray{T, N}, i::Int) where {T, N}
    held = @atomic :acquire x.mirror
    mirror = held === nothing ? nothing : held.value
    mirror isa Mirror{Array{T, N}} && is_current(mirror, x) && return mirror.values[i]
    return read_from_engine(x, i)
end

# Once single reads have cost about what a copy would, `x` gets a mirror. It is held weakly, so that
# it takes memory only until the next garbage collection.
@noinline function read_from_engine(x::NDArray{T}, i::Int) where {T}
    bits = @native peek(x, i - 1)::Union{Nothing, Int}
    bits === nothing && has_followed_elements(x) && return copy(element(x, i))
    value = bits === nothing ? read_values(element(x, i))[] : from_bits(T, bits)
    reads = (@atomic :monotonic x.reads) + (bits === nothing ? 8 : 1)
    is_due = reads >= 16 + sizeof(T) * length(x) ÷ 4096
    @atomic :monotonic x.reads = is_due ? 0 : reads
    is_due && @atomic :release x.mirror = WeakRef(Mirror(read_values, x))
    return value
end

# Under a gradient an element is a 0-dimensional array, which has no further elements to give.
has_followed_elements(x::NDArray{T, N}) where {T, N} = T <: AbstractFloat &&
    N > 0 &&
    is_tracked(x)

element(x::NDArray{T}, i::Int) where {T} = @native element(x, i - 1)::NDArray{T, 0}

from_bits(::Type{Bool}, bits::Int) = bits != 0
from_bits(::Type{T}, bits::Int) where {T <: Integer} = bits % T
from_bits(::Type{T}, bits::Int) where {T <: AbstractFloat} = reinterpret(
    T,
    bits % uinttype(T),
)

# One wait and one copy serve a whole loop, unless its body writes to `x`.
function Base.iterate(x::NDArray{T, N}) where {T, N}
    has_followed_elements(x) || return iterate(x, (Mirror(read_values, x), 1))
    never_current = Mirror(
        Array{T, N}(undef, map(zero, size(x))),
        0,
        nothing,
        Ptr{UInt64}(0),
        UInt64(0),
    )
    return iterate(x, (never_current, 1))
end

@inline function Base.iterate(x::NDArray, (mirror, i)::Tuple{Mirror, Int})
    i > length(x) && return nothing
    return is_current(mirror, x) ? mirror.values[i] : x[i], (mirror, i + 1)
end
