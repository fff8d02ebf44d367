# Going between the many forms of a tangent and plain gradients.

# The tangent of `x`, given those of its leaves by their paths.
function structural(
    @nospecialize(x),
    tangents::Dict{Tuple, Any},
    path::Tuple = (),
    entered::Set{Tuple} = branches(keys(tangents)),
)
    path in entered || return get(tangents, path, NoTangent())
    parts = Pair{Any, Any}[
        key => structural(item, tangents, extended(path, key), entered)
        for (key, item) in entries(x)
    ]
    x isa Array && return reshape(map(last, parts), size(x))
    x isa Tuple && return Tangent{typeof(x)}(map(last, parts)...)
    x isa AbstractDict && return Tangent{typeof(x)}(Dict{keytype(x), Any}(parts))
    return Tangent{typeof(x)}(; parts...)
end

# The part of the tangent `dx` that belongs to the leaf at `path`.
function tangent_at(@nospecialize(dx), path::Tuple)
    dx = unthunk(dx)
    dx === nothing && return ZeroTangent()
    (isempty(path) || dx isa Union{AbstractZero, NotImplemented}) && return dx
    key = first(path)
    key isa Int || haskey(dx, key) || return ZeroTangent()
    return tangent_at(dx[key], Base.tail(path))
end

# `dx` as a tangent of the array or number `x`: of its type and size, and where its values live.
function projected(@nospecialize(x), @nospecialize(dx))
    dx = tangent_at(dx, ())
    dx isa Union{AbstractZero, NotImplemented} && return dx
    unwrapped(x) isa NDArray && return projected_in_engine(x, unwrapped(dx))
    values = on_host(unwrapped(dx))
    return ProjectTo(x)(x isa Number && values isa AbstractArray ? only(values) : values)
end

function projected_in_engine(@nospecialize(x), @nospecialize(dx))
    T, target = eltype(x), device(unwrapped(x))
    T <: AbstractFloat || return NoTangent()
    fits = dx isa NDArray{T} && size(dx) == size(x) && device(dx) == target
    own = fits ? dx : NDArray(dense(T, unwrapped(x), dx); device = target)
    return NativeOps.wrapped_like(x, own)
end

no_gradient(dx::NotImplemented) = ArgumentError(
    "a gradient is needed that a rule lacks: $dx",
)

# The tangent `dx` of `x` as an `Array{T}`.
function dense(::Type{T}, @nospecialize(x), @nospecialize(dx)) where {T}
    dx = on_host(unwrapped(tangent_at(dx, ())))
    dx isa NotImplemented && throw(no_gradient(dx))
    own = ProjectTo(x)(x isa Number && dx isa AbstractArray ? only(dx) : dx)
    own isa AbstractZero && return zeros(T, size(x))
    return own isa Array{T} ? own : copyto!(Array{T}(undef, size(x)), own)
end

# The tangent of floats that the engine cannot follow. Zygote drops such a one in silence, hence the
# warning, which only those get who ask for the tangent.
function unfollowed(what::String, advice::String)
    return @thunk begin
        message = "$what gets no gradient; $advice"
        otherwise = "If it is meant to be constant, use ChainRulesCore.ignore_derivatives."
        @warn "$message. $otherwise" maxlog = 1 _id = Symbol(what)
        @not_implemented(message)
    end
end
