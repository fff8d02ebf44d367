# Printing, which waits once and copies once.

# The values of an `NDArray`, under its name.
struct Printed{T, N} <: AbstractArray{T, N}
    values::Array{T, N}
end

Base.size(p::Printed) = size(p.values)
Base.IndexStyle(::Type{<:Printed}) = IndexLinear()
Base.getindex(p::Printed, i::Int) = p.values[i]
showarg(io::IO, ::Printed{T, N}, toplevel) where {T, N} = print(io, NDArray{T, N})

Base.show(io::IO, x::NDArray) = show(io, on_host(x))
Base.show(io::IO, mime::MIME"text/plain", x::NDArray) = show(io, mime, Printed(on_host(x)))
