# Single elements under a gradient, where `x[i]` is a 0-dimensional array.

# Whether `a` is what `[x[1], 2x[2], 0]` gives under a gradient.
holds_elements(_) = false
holds_elements(@nospecialize(bc::Broadcasted)) = any(holds_elements, operands_of(bc))

function holds_elements(a::Array)
    isbitstype(eltype(a)) && return false
    return all(x -> x isa Union{Number, NDScalar}, a) &&
        any(x -> x isa NDScalar && is_tracked(x), a)
end

# Such an array as an `NDArray`. Anything else stays as it is.
function join_elements(@nospecialize(a))
    holds_elements(a) || return a
    like = a[findfirst(x -> x isa NDScalar, a)]
    result = similar(like, mapreduce(eltype, promote_type, a), size(a))
    one_step(() -> foreach(i -> result[i] = a[i], eachindex(a)), a...)
    return result
end

# Base's method asserts that the diagonal holds numbers.
for W in SYMMETRIES
    @eval function Base.getindex(a::$W{<:Any, <:NDMatrix}, i::Int, j::Int)
        checkbounds(a, i, j)
        return (a.uplo == 'U') == (i <= j) ? parent(a)[i, j] : parent(a)[j, i]
    end
end

# Library code skips zeros, and takes a matrix that happens to be triangular for one that must be. Its
# result would be right and its gradient wrong, so it may not learn that such a test has passed.
function guard_shortcut(passed, @nospecialize(arguments...))
    passed === true && is_followed(arguments) || return passed
    frames = within_library(stacktrace())
    any(frame -> occursin(r"LinearAlgebra|SparseArrays", string(frame.file)), frames) ||
        return true
    name = reader(frames)
    return startswith(string(name), "is") || name in (:(==), :!=, :≈, :≉) || refuse_read()
end
