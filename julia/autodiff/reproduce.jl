# Checking that a second run gave what the first did.

# A second run did not reproduce an output of the first.
struct Differs <: Exception
    how::String
end

function Base.showerror(io::IO, e::Differs)
    rule = "it must depend on the inputs, `ctx` and the operator alone, and not on a global that " *
        "changes, `rand()` without `ctx.rng`, or the element type"
    return print(io, "a result of its second run $(e.how); $rule")
end

plain_values(@nospecialize(x)) = x isa Array ? stop_gradient(x) : on_host(x)

largest(@nospecialize(_)) = 0.0

function largest(x::Array{<:AbstractFloat})
    return maximum(v -> isfinite(v) ? Float64(abs(v)) : 0.0, x; init = 0.0)
end

# The first difference of more than rounding on the larger of `scale` and that of its element, or `nothing`.
function mismatch(new::Array{T}, old::Array{T}, scale::Float64) where {T <: AbstractFloat}
    for (a, b) in zip(new, old)
        tolerance = sqrt(eps(T)) * max(scale, isfinite(b) ? abs(b) : 0, floatmin(T))
        isequal(a, b) || abs(a - b) <= tolerance || return Differs("is $a where it was $b")
    end
    return nothing
end

# Rounding may decide a tie between integer results otherwise, and they have no gradient.
mismatch(::Array, ::Array, ::Float64) = nothing

function first_mismatch(results::Vector{Any}, outputs::Vector{Any}, scale::Float64)
    found = Any[
        mismatch(plain_values(new), plain_values(old), scale)
        for (new, old) in zip(results, outputs)
    ]
    return something(found..., Some(nothing))
end

# Throws unless `results` are the `outputs` of the first run, to rounding. A small difference of large
# numbers is rounded on their scale, which is allowed for if `repeats()` shows the run to repeat.
function check_reproduced(
    @nospecialize(repeats),
    results::Vector{Any},
    outputs::Vector{Any},
    inputs::Vector{Any},
)
    found = first_mismatch(results, outputs, 0.0)
    found === nothing && return nothing
    scale = maximum(x -> largest(plain_values(x)), [inputs; outputs]; init = 0.0)::Float64
    is_rounding = first_mismatch(results, outputs, scale) === nothing && repeats()::Bool
    return is_rounding ? nothing : throw(found)
end
