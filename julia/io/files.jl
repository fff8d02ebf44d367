# Array files: MXNet's `.params`, and safetensors.

"""
    load_arrays(path)

Read a file of arrays, in MXNet's format or as safetensors. Returns a `Dict{Symbol,NDArray}`, or a
`Vector{NDArray}` if the arrays have no names. Their dimensions are the file's reversed, and bfloat16
is widened to `Float32`. A damaged file throws an `ArgumentError` that says where.

```julia
path = tempname()
save_arrays(path, (; w = NDArray([1.0, 2.0])))
Array(load_arrays(path)[:w])    # [1.0, 2.0]
```
"""
function load_arrays(path::AbstractString)
    arrays, names = @queue load_arrays(path)::Vector{Any}
    T = all(x -> x isa NDArray, arrays::Vector{Any}) ? NDArray : AbstractArray
    names === nothing && return Vector{T}(arrays::Vector{Any})
    return Dict{Symbol, T}(zip(map(Symbol, names::Vector{Any}), arrays::Vector{Any}))
end

# Whether a file has the parts of `x` under names of their own. Outside a model, a struct without
# `NDArray`s is a constant, and an array is one entry whatever it is made of.
function is_saved_in_parts(@nospecialize(x), in_struct::Bool)
    is_collection(x) && return true
    is_struct(x) || return false
    in_struct || return !is_array(x) && holds_arrays(x)
    return x isa RefValue || holds_arrays(x) || holds_plain_floats(x)
end

# Whether a file has an array for this leaf. Any other is a constant, as it is to `gradient`.
function is_saved(name::Symbol, @nospecialize(leaf), in_struct::Bool)
    leaf isa Union{Element, AnyNDArray, Row, Array, BitArray} && return true
    in_struct && !(leaf isa AbstractSet && holds_arrays(leaf)) && return false
    is_array(leaf) && return true
    leaf isa Union{Number, AbstractArray, RefValue} || holds_arrays(leaf) || return false
    advice = leaf isa Number ?
        "convert it to Int64 or Float64" :
        "put its values in a tuple, named tuple, vector or dictionary"
    place = name === ROOT_NAME ? "the argument" : name
    throw(ArgumentError("$place is a $(typeof(leaf)), which a file cannot hold; $advice"))
end

# Stands for the state of an optimiser that has none, to tell it from one that was not saved.
const NO_STATE = :no_state

"""
    save_arrays(path, arrays)

Wait for `arrays` and write them to `path`: as safetensors if it ends in `.safetensors`, and otherwise
in MXNet's format. If an array has failed or the disk is full, this throws and leaves an existing file
as it was.

`arrays` is an array, or nested structs, tuples, named tuples, vectors and dictionaries of them, which
get names such as `layers[2].weight`. A flat vector or tuple is a list without names. Numbers and
the state of optimisers are saved too; other values, such as functions, are left out.
[`load_arrays`](@ref)`(path, like)` gives the container back.

```julia
path = joinpath(mktempdir(), "model.safetensors")
save_arrays(path, (; layers = [(; w = NDArray([1.0, 2.0]))]))
collect(keys(load_arrays(path)))    # [Symbol("layers[1].w")]
```
"""
function save_arrays(path::AbstractString, @nospecialize(arrays))
    is_list = is_lone_array(arrays) ||
        arrays isa Union{Tuple, Array} && all(is_array, arrays)
    leaves = placed_leaves(
        (x, _, in_struct) -> (@nospecialize; is_saved_in_parts(x, in_struct)),
        arrays,
    )
    items = Pair{Symbol, Any}[]
    for (name, leaf, in_struct) in leaves
        if leaf isa Optimiser
            state = isempty(leaf.state) ? Dict(NO_STATE => UInt8[0]) : leaf.state
            append!(items, named_leaves(state, name))
        elseif is_saved(name, leaf, in_struct)
            push!(items, Pair{Symbol, Any}(name, leaf))
        end
    end
    if arrays isa Number || isempty(items) && !isempty(leaves)
        throw(ArgumentError("save_arrays: there is no array in this $(typeof(arrays))"))
    end
    is_list || sort!(items; by = first)
    names = is_list ? nothing : Any[name for (name, _) in items]
    list = Any[x isa AnyNDArray ? x : copy_in(x, cpu()) for (_, x) in items]
    # Ctrl-C could not end a wait for a size inside `with_ticket`.
    foreach(size, list)
    return with_ticket(() -> @native start_snapshot(list, names)::Handle) do ticket
        @native save_arrays(ticket, path)::Nothing
    end
end
