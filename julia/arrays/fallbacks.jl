# The functions that have no kernel, and run whole on host copies of their arguments.
#
# One that is not listed is right too, and reads through a mirror. List it if it writes an array of
# the engine element by element, or if BLAS or LAPACK would do its work on an `Array`.

# The other arguments are of known types only. A method for any `AbstractArray` would clash with
# those of packages that are loaded later. Large unions slow the loading of this one: Julia intersects
# each signature with those of the function's other methods, at the cost of the product of their widths.
const MATRICES = (TRIANGLES..., SYMMETRIES..., BANDS..., LinearAlgebra.Diagonal)
const Writable = Union{NDArray, Gathered}
const Wrapped = Union{around(MATRICES, Writable), around(FLIPS, SparseNDArray)}
const WrappedOnHost = around((MATRICES..., FLIPS...), DenseArray)
const Bare = Union{DenseArray, BitArray, SubArray{<:Any, <:Any, <:DenseArray}}
const Setting = Union{Number, Tuple, Pair, Symbol, AbstractRange, PivotingStrategy}
const Others = Vararg{Union{Setting, Stored, Bare}}
const StoredMatrix = Union{NDMatrix, Row, Gathered{2}, SparseNDArray{<:Any, 2}}

# The functions or types with these `names` that `mod` has in this version of Julia.
functions_in(mod::Module, names::String) = Any[
    getfield(mod, Symbol(name))
    for name in split(names)
    if isdefined(mod, Symbol(name))
]

let here = @__MODULE__
    base(names) = functions_in(Base, names)
    algebra(names) = functions_in(LinearAlgebra, names)
    statistics(names) = functions_in(Statistics, names)
    by(handler, overrules) = Redirector(here, handler, overrules)
    compute, inspect = by(compute_on_host, false), by(inspect_on_host, false)
    update = by(update_on_host, true)
    pairs = ((Stored, Union{Stored, Bare}), (Bare, Stored))

    compute(base("cumprod extrema unique findmax findmin sortslices invperm"), (Stored,))
    compute(
        base("accumulate mapslices filter unique findmax findmin replace"),
        (Any, Stored),
    )
    compute(base("mapreduce"), (Any, Any, Stored))
    compute(base("partialsort replace union intersect setdiff symdiff"), (Stored, Others))
    compute(base("kron"), (Stored, Stored))
    compute(base("hvncat"), (Tuple, Bool, Stored, Others))
    compute(base("cumsum sort"), (Gathered,))
    compute(base("reverse"), (NDVector, Integer, Integer))
    compute(base("+ -"), (NDMatrix, LinearAlgebra.UniformScaling))
    compute(base("-"), (LinearAlgebra.UniformScaling, NDMatrix))
    compute(
        base(
            """
            inv exp log sqrt cbrt cos sin tan cosh sinh tanh acos asin atan acosh asinh
            atanh sincos
            """,
        ),
        (StoredMatrix,),
    )
    compute(base("\\"), (StoredMatrix, Union{NDVector, StoredMatrix, StridedVecOrMat}))
    compute(base("\\"), (StridedMatrix, Union{NDVector, StoredMatrix}))
    compute(
        algebra(
            """
            det logdet logabsdet pinv rank cond opnorm nullspace factorize lu qr lq svd
            svdvals eigen eigvals eigvecs eigmax eigmin schur hessenberg cholesky
            bunchkaufman lyap sylvester hermitianpart
            """,
        ),
        (StoredMatrix, Others),
    )
    compute(algebra("diagm"), (NDVector,))
    by(read_on_host, false)(
        algebra("inv pinv"),
        (LinearAlgebra.Diagonal{<:Any, <:NDVector},),
    )
    compute(statistics("median"), (Stored,))
    compute(statistics("mean var std"), (Gathered,))
    compute(statistics("cov cor"), (Stored,), pairs...)
    compute(statistics("varm stdm"), (Stored, Union{Number, Stored, Bare}))
    by(read_on_host, false)(statistics("quantile"), (Stored, Any))

    by(count_on_host, false)(base("any all count"), (Stored,), (Function, Stored))
    inspect(base("argmax argmin sortperm findall"), (Stored,))
    inspect(base("findall"), (Function, Stored))
    inspect(base("partialsortperm"), (Stored, Setting))
    inspect(base("== isequal"), (Stored, Union{Stored, Array}), (Array, Stored))
    inspect(base("isapprox"), (Stored, AbstractArray), (AbstractArray, Stored))
    inspect(
        algebra("issymmetric ishermitian isposdef isdiag istriu istril"),
        (StoredMatrix,),
    )

    update(
        base(
            """
            sum! prod! maximum! minimum! any! all! count! cumsum! cumprod! circshift!
            circcopy! permutedims! permute! invpermute! partialsort! sortperm! replace!
            kron!
            """,
        ),
        (Stored, Others),
    )
    update(
        base("sum! prod! maximum! minimum! any! all! count! accumulate! replace!"),
        (Function, Stored, Others),
    )
    update(base("sort! reverse!"), (Gathered,))
    update(base("reverse!"), (NDVector, Integer, Integer))
    update(
        algebra(
            """
            lu! qr! lq! svd! svdvals! eigen! eigvals! schur! hessenberg! cholesky!
            bunchkaufman! isposdef! hermitianpart!
            """,
        ),
        (NDMatrix, Vararg{Union{Setting, NDMatrix}}),
    )
    for W in SYMMETRIES
        update(
            algebra("cholesky! eigen! eigvals! bunchkaufman!"),
            (W{<:Any, <:NDMatrix}, Vararg{Setting}),
        )
    end
    update(algebra("svd! svdvals!"), (LinearAlgebra.Bidiagonal{<:Any, <:NDVector},))
    update(algebra("transpose! adjoint! rotate! reflect!"), (Stored, Others))
    update(algebra("copytrito!"), (Stored, Union{Stored, Bare}, AbstractChar))
    update(algebra("axpy!"), (Number, Union{Stored, Bare}, Stored))
    update(algebra("axpby!"), (Number, Union{Stored, Bare}, Number, Stored))
    update(statistics("mean! median! quantile!"), (Stored, Others))
    update(Any[Random.shuffle!], (Random.AbstractRNG, Stored))

    Engine, Host = Union{Stored, Wrapped}, Union{Bare, WrappedOnHost}
    # `*`, `\` and `/` of structured matrices end in these.
    update(algebra("lmul! ldiv!"), (Number, NDArray), (LinearAlgebra.Diagonal, NDArray))
    update(algebra("rmul! rdiv!"), (NDArray, Number), (NDArray, LinearAlgebra.Diagonal))
    for F in algebra("LU Cholesky BunchKaufman LDLt QRCompactWY QRPivoted SVD")
        update(algebra("ldiv!"), (F, Writable))
    end
    for Q in algebra("QRPackedQ QRCompactWYQ AdjointQ")
        update(algebra("lmul!"), (Q, NDArray))
        update(algebra("rmul!"), (NDMatrix, Q))
    end
    for W in TRIANGLES[1:4]
        Either, Ours = W{<:Any, <:Union{NDArray, DenseArray}}, W{<:Any, <:NDArray}
        update(algebra("lmul! ldiv!"), (Either, NDArray), (Ours, Array))
        update(algebra("rmul! rdiv!"), (NDArray, Either), (Array, Ours))
    end
    Triangle = LinearAlgebra.AbstractTriangular
    update(
        algebra("ldiv!"),
        (NDArray, Triangle, NDArray),
        (NDArray, LinearAlgebra.Diagonal, NDArray),
    )
    update(
        algebra("_rdiv!"),
        (NDMatrix, NDMatrix, Triangle),
        (NDMatrix, NDMatrix, LinearAlgebra.Diagonal),
    )
    # Julia 1.10 multiplies by a triangle without the `mul!` of five arguments.
    update(
        algebra("generic_trimatmul! generic_mattrimul!"),
        (NDArray, Any, Any, Function, AbstractMatrix, AbstractVecOrMat),
    )
    compute(base("\\"), (around(TRIANGLES[1:4], NDArray), Array))
    # These fit inside LinearAlgebra's own two methods, so no further ones have to settle a clash.
    Ours, Theirs = typeintersect.((Engine, Host), AbstractVecOrMat)
    OurVector, TheirVector = typeintersect.((Stored, Bare), AbstractVector)
    by(product!, true)(
        algebra("mul!"),
        (AbstractMatrix, Ours, Union{Ours, Theirs}, Number, Number),
        (AbstractMatrix, Theirs, Ours, Number, Number),
        (AbstractVector, Ours, Union{OurVector, TheirVector}, Number, Number),
        (AbstractVector, Theirs, OurVector, Number, Number),
        (AbstractVector, Union{NDMatrix, Row}, AbstractVector, Number, Number),
        (Stored, Host, Host, Number, Number),
    )
    compute(base("kron"), (Stored, Host), (Host, Stored))
    Reshaped = Union{
        ReshapedArray{<:Any, <:Any, <:Stored},
        PermutedDimsArray{<:Any, <:Any, <:Any, <:Any, <:Stored},
    }
    sources = Union{
        Host,
        Wrapped,
        Reshaped,
        Gathered,
        AbstractRange,
        ReshapedArray{<:Any, <:Any, <:Bare},
        HostArray,
    }
    by(copy_whole!, true)(base("copyto!"), (Writable, sources), (Gathered, NDArray))
    Shaped = Union{around((TRIANGLES..., SYMMETRIES..., BANDS...), Stored), Reshaped}
    by(similar_wrapped, true)(base("similar"), (Shaped, Type), (Shaped, Type, Dims))

    concatenate = by(join_on_engine, false)
    concatenate(base("typed_hcat typed_vcat"), (Type, Shaped, Vararg{AbstractVecOrMat}))
    concatenate(base("typed_hvcat"), (Type, Dims, Shaped, Vararg{Any}))
    concatenate(base("cat"), (Shaped, Vararg{Any}))
    concatenate(base("hvncat"), (Int, Shaped, Vararg{Any}))

    # Writing through a wrapper.
    Triangles, Symmetries = around(TRIANGLES[1:4], Writable), around(SYMMETRIES, Writable)
    Rearranged = Union{
        ReshapedArray{<:Any, <:Any, <:Writable},
        PermutedDimsArray{<:Any, <:Any, <:Any, <:Any, <:Writable},
    }
    Target = Union{Triangles, Rearranged, Gathered, Row}
    update(algebra("lmul! ldiv!"), (Number, Target), (Triangle, Union{Triangles, Gathered}))
    update(algebra("rmul! rdiv!"), (Target, Number), (Union{Triangles, Gathered}, Triangle))
    update(algebra("transpose! adjoint! inv!"), (Triangles,))
    update(
        algebra("mul!"),
        (Triangles, Triangle, Number, Number, Number),
        (Triangles, Number, Triangle, Number, Number),
    )
    Summed = Union{Triangles, Rearranged}
    update(algebra("axpy!"), (Number, AbstractArray, Summed))
    update(algebra("axpby!"), (Number, AbstractArray, Number, Summed))
    overwrite = by(overwrite_on_host, true)
    overwrite(base("fill!"), (Union{Summed, Symmetries}, Number))
    overwrite(base("copyto!"), (Summed, Union{Bare, NDArray, Triangle}))
    by(map_on_host!, false)(
        base("map!"),
        (Function, Union{Rearranged, Gathered}, Union{Bare, NDArray}),
    )
    Mapped, Values = Union{Rearranged, Gathered}, Union{Bare, NDArray, AbstractRange}
    Many = Union{Colon, AbstractArray}
    by(assign_through!, false)(
        base("setindex!"),
        (Mapped, Values, Many, Vararg{Any}),
        (Mapped, Values, Integer, Many, Vararg{Any}),
        (Mapped, Values, Integer, Integer, Many, Vararg{Any}),
    )
    by(broadcast_on_host!, false)(
        Any[Broadcast.materialize!],
        (Union{around(MATRICES, Writable), Rearranged}, Broadcasted),
    )
end
