# Non-maximum suppression: an operator whose result has as many columns as the data decides.

using NativeOps

"Keeps the best of each group of overlapping boxes. A box is a column: left, top, right, bottom."
struct Suppress <: NativeOp
    max_overlap::Float64
end

NativeOps.list_arguments(::Suppress) = ["boxes", "scores"]
NativeOps.list_outputs(::Suppress) = ["kept", "positions"]
NativeOps.infer_type(::Suppress, (T, _)) = ([T, T], [T, Int64])
NativeOps.infer_shape(::Suppress, ((_, n), _)) = (
    [(4, n), (n,)],
    [(4, nothing), (nothing,)],
)

area(box) = prod(max.(box[3:4] .- box[1:2], 0))

function overlap(a, b)
    shared = area([max.(a[1:2], b[1:2]); min.(a[3:4], b[3:4])])
    return shared / (area(a) + area(b) - shared)
end

function NativeOps.forward(op::Suppress, (boxes, scores), (kept, positions))
    best = Int[]
    for i in sortperm(scores; rev = true)
        all(j -> overlap(boxes[:, i], boxes[:, j]) <= op.max_overlap, best) &&
            push!(best, i)
    end
    resize!(kept, 4, length(best)) .= boxes[:, best]
    resize!(positions, length(best)) .= best
end

# Three detections of one object, and two of another.
boxes = NDArray(Float32[0 1 0 20 21; 0 1 2 20 20; 10 11 10 30 31; 10 11 12 30 30])
scores = NDArray(Float32[0.6, 0.9, 0.5, 0.7, 0.3])

kept, positions = Suppress(0.5)(boxes, scores)                # returns at once
println(size(kept, 2), " boxes are left: ", Array(positions)) # waits
@assert Array(positions) == [2, 4] && Array(kept) == Array(boxes)[:, [2, 4]]

# Only the boxes that were kept get a gradient.
(dboxes,) = gradient(boxes -> sum(first(Suppress(0.5)(boxes, scores))), boxes)
@assert Array(dboxes) == repeat([0 1 0 1 0], 4)

# In a graph, what follows the operator is planned once the size is known.
net = sum(Suppress(0.5)(Variable(:boxes), Variable(:scores))[1]; dims = 2)
@assert vec(Array(net(; boxes, scores))) == [21, 21, 41, 41]
