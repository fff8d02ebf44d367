# Reading the values of `NDArray`s.

# The values of `x`. Unless they will serve only as a `constant`, this refuses an array that is being
# differentiated, since the gradient could not follow them.
function read_values(x::NDArray{T, N}; constant::Bool = false) where {T, N}
    values = Array{T, N}(undef, size(x))
    read_values!(Bulk(values), x, constant)
    return values
end

function read_values!(target::Bulk, @nospecialize(x::NDArray), constant::Bool)
    return with_ticket(() -> @native start_read(x, constant)::Handle) do ticket
        @native copy_out(ticket, target)::Nothing
    end
end

Base.Array{T, N}(x::NDArray{<:Any, N}) where {T, N} = convert(Array{T, N}, read_values(x))
Base.collect(x::NDArray) = read_values(x)

# Whether a gradient is following `x`.
is_tracked(x::AnyNDArray) = @native is_tracked(x)::Bool
