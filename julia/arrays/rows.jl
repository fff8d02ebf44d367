# A transposed vector. Like Base's, it has a type of its own, so that its product with a vector can be
# a scalar. In every other use it stands for the 1×n `NDArray` that it wraps.

struct Row{T} <: AbstractMatrix{T}
    matrix::NDMatrix{T}
end

unwrapped(x) = x
unwrapped(r::Row) = r.matrix
is_whole(::Row) = true

for f in (:transpose, :adjoint)
    @eval Base.$f(x::NDVector) = Row(reshape(x, 1, length(x)))
    @eval Base.$f(r::Row) = vec(r.matrix)
end

# As in Base, linear arithmetic keeps a row one, and a dot expression does not.
Base.copy(r::Row) = Row(copy(r.matrix))
Base.zero(r::Row) = Row(zero(r.matrix))
Base.:-(r::Row) = Row(-r.matrix)
Base.:+(a::Row, b::Row) = Row(a.matrix + b.matrix)
Base.:-(a::Row, b::Row) = Row(a.matrix - b.matrix)
stop_gradient(r::Row) = Row(stop_gradient(r.matrix))

for Scalar in (Number, NDScalar)
    @eval Base.:*(a::$Scalar, r::Row) = Row(a * r.matrix)
    @eval Base.:*(r::Row, a::$Scalar) = Row(r.matrix * a)
    @eval Base.:/(r::Row, a::$Scalar) = Row(r.matrix / a)
    @eval Base.:\(a::$Scalar, r::Row) = Row(a \ r.matrix)
end

Base.:*(r::Row, v::AbstractVector) = reshape(r.matrix * v, ())
Base.:*(a::Row, b::Row) = Row(a.matrix * b.matrix)

for M in (NDMatrix, HostMatrix, LinearAlgebra.Diagonal)
    @eval Base.:*(r::Row, m::$M) = Row(r.matrix * m)
    @eval Base.:*(m::$M, r::Row) = m * r.matrix
end

# The ways in which an array reaches the engine.
copy_in(r::Row, ::Device) = r.matrix
as_ndarray(::Type{T}, r::Row, ::NDArray) where {T} = as_ndarray(T, r.matrix)
NDArray{T, 2}(r::Row; kwargs...) where {T} = NDArray{T, 2}(r.matrix; kwargs...)
Broadcast.BroadcastStyle(::Type{<:Row}) = NDStyle()
Broadcast.broadcastable(r::Row) = r.matrix
broadcast_into!(r::Row, bc::Broadcasted) = (fuse!(r.matrix, bc); r)
recover!(r::Row) = (recover!(r.matrix); r)

Base.IndexStyle(::Type{<:Row}) = IndexLinear()
Base.size(r::Row) = size(r.matrix)
Base.Array{T, 2}(r::Row) where {T} = Array{T, 2}(r.matrix)
Base.similar(r::Row, ::Type{T}, dims::Dims) where {T} = similar(r.matrix, T, dims)
Base.reshape(r::Row, dims::Dims) = reshape(r.matrix, dims)
Base.repeat(r::Row, counts::Integer...; kwargs...) = repeat(r.matrix, counts...; kwargs...)
Base.permutedims(r::Row, order) = permutedims(r.matrix, order)
LinearAlgebra.norm(r::Row, p::Real = 2) = LinearAlgebra.norm(r.matrix, p)
LinearAlgebra.normalize(r::Row, p::Real = 2) = Row(LinearAlgebra.normalize(r.matrix, p))
Base.map(f, r::Row, others::AbstractArray...) = map(f, r.matrix, others...)
Base.show(io::IO, r::Row) = show(io, r.matrix)
Base.show(io::IO, mime::MIME"text/plain", r::Row) = show(io, mime, r.matrix)

for f in (:(Base.getindex), :(Base.view), :(Base.iterate))
    @eval $f(r::Row, arguments::Vararg{Any, N}) where {N} = $f(r.matrix, arguments...)
end

for f in (:device, :free!, :on_host, :(Base.wait), :(Base.collect), :dataids)
    @eval $f(r::Row) = $f(r.matrix)
end

for f in (:sum, :prod, :maximum, :minimum, :cumsum, :reverse, :sort)
    @eval Base.$f(r::Row; kwargs...) = $f(r.matrix; kwargs...)
end

for Shifts in (Real, DimsInteger, AbstractVector{<:Integer})
    @eval Base.circshift(r::Row, shifts::$Shifts) = circshift(r.matrix, shifts)
end

for f in (:mean, :var, :std)
    @eval Statistics.$f(r::Row; kwargs...) = Statistics.$f(r.matrix; kwargs...)
end

for f in (:(Base.sum), :(Base.prod), :(Base.maximum), :(Base.minimum), :(Statistics.mean))
    @eval $f(g, r::Row; kwargs...) = $f(g, r.matrix; kwargs...)
end

for (A, B) in ((Row, Row), (Row, NDArray), (Row, Array), (NDArray, Row), (Array, Row))
    @eval LinearAlgebra.dot(a::$A, b::$B) = LinearAlgebra.dot(unwrapped(a), unwrapped(b))
end

Base.setindex!(r::Row, values, indices...) = (setindex!(r.matrix, values, indices...); r)
Base.reverse!(r::Row; dims = :) = (reverse!(r.matrix; dims); r)
Base.map!(f, r::Row, x::AbstractArray) = (map!(f, r.matrix, x); r)
LinearAlgebra.normalize!(r::Row, p::Real = 2) = (LinearAlgebra.normalize!(r.matrix, p); r)
Base.fill!(r::Row, value) = (fill!(r.matrix, value); r)

for (A, B) in ((Row, Union{Row, NDArray, HostArray}), (Union{NDArray, Array}, Row))
    @eval Base.copyto!(a::$A, b::$B) = (copyto!(unwrapped(a), unwrapped(b)); a)
end

function Base.copyto!(x::NDArray, to::Integer, r::Row, from::Integer, n::Integer)
    return copyto!(x, to, r.matrix, from, n)
end

Base.vcat(a::Array{<:Element}, r::Row) = vcat(a, r.matrix)
Base.hcat(a::Array{<:Element}, r::Row) = hcat(a, r.matrix)
Base.cat(a::Array{<:Element}, r::Row; dims) = cat(a, r.matrix; dims)
