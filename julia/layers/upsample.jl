# Enlarging signals, images and volumes.

const Numbers{T} = Union{T, Tuple{T, Vararg{T}}}

"""
    upsample(x, scale; mode = :nearest, align_corners = true)
    upsample(x; size, mode = :nearest, align_corners = true)

Resizes the first dimensions of `x` by a tuple of factors, or to a tuple of lengths. One number is the
factor for all dimensions but those of the channels and the batch.

`:nearest` repeats each element a whole number of times. `:linear`, which may also be spelled `:bilinear`
or `:trilinear`, interpolates along all dimensions but those two, and rounds lengths down. With
`align_corners` the first and last elements keep their values, and otherwise the outer edges of their
cells stay in place.

```julia
x = NDArray(reshape([0.0, 3.0], 2, 1, 1))
Array(vec(upsample(x, 2)))                    # [0.0, 0.0, 3.0, 3.0]
Array(vec(upsample(x, 1.5; mode = :linear)))  # [0.0, 1.5, 3.0]
```
"""
function upsample(
    x::Operand,
    scale::Union{Nothing, Numbers{Real}} = nothing;
    size::Union{Nothing, Numbers{Integer}} = nothing,
    mode::Symbol = :nearest,
    align_corners::Bool = true,
)
    (scale === nothing) == (size === nothing) &&
        throw(ArgumentError("upsample takes either a scale or a size"))
    target = scale === nothing ?
        (; size = reverse(Tuple(size))) :
        scale isa Real ? (; factor = Float64(scale)) : (; scale = reverse(Float64.(scale)))
    mode = mode in (:bilinear, :trilinear) ? :linear : mode
    return layer(:upsample, x; mode, align_corners, target...)
end

for (mode, dims) in pairs((
        nearest = (4, 4),
        linear = (4,),
        bilinear = (4, 4),
        trilinear = (4, 4, 4),
    ))
    name = Symbol(:upsample_, mode)
    text = """
            $name(x, scale)
            $name(x; size)

        NNlib's name for [`upsample`](@ref) with `mode = :$mode`.

        ```julia
        size($name(NativeOps.randn($(join(dims, ", ")), 3, 5), 2))    # $((2 .* dims..., 3, 5))
        ```
        """
    @eval @doc $text function $name(x::Operand, scale = nothing; keywords...)
        return upsample(x, scale; mode = $(QuoteNode(mode)), keywords...)
    end
end
