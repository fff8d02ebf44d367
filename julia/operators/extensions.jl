# Operators, passes and partitioners from shared libraries.

struct Library
    handle::Handle
    path::String
    version::Int
    operators::Vector{String}
    partitioners::Vector{String}
    passes::Vector{String}
end

"""
    load_library(path; mxnet_version = v"1.9.1")
    load_library(f, path)

Load a shared library that implements MXNet's extension interface (`lib_api.h`, version 7, 10 or
11). Until it is closed, [`operator`](@ref) and [`load_graph`](@ref) find its operators by name. The
second form calls `f(lib)` and then closes the library.

The result has the fields `path`, `operators`, `partitioners` and `passes`. `mxnet_version` is what
the library's `initialize` is told. Loading runs the library's code, so load only what you trust.

```jl
lib = load_library("liblayers.so")
y = operator(lib, "swish"; beta = 2)(NDArray(Float32[-1, 0, 1]))
close(lib)
```
"""
function load_library(path::AbstractString; mxnet_version::VersionNumber = v"1.9.1")
    code = 10_000 * Int(mxnet_version.major) +
        100 * mxnet_version.minor +
        mxnet_version.patch
    handle, file, version, names = @native load_library(path, code)::Vector{Any}
    return Library(handle, file, version, names...)
end

function load_library(f, path::AbstractString; kwargs...)
    lib = load_library(path; kwargs...)
    try
        return f(lib)
    finally
        close(lib)
    end
end

"""
    close(lib)

Stop finding operators in a library from [`load_library`](@ref). Queued calls, and the operators and
graphs already made from it, go on working.
"""
Base.close(lib::Library) = @native close_library(lib.handle)::Nothing

Base.isopen(lib::Library) = @native is_library_open(lib.handle)::Bool

function Base.show(io::IO, lib::Library)
    return print(io, "Library(", repr(lib.path), isopen(lib) ? ")" : ", closed)")
end

function Base.show(io::IO, ::MIME"text/plain", lib::Library)
    print(io, isopen(lib) ? "Library " : "Closed library ", lib.path)
    print(io, " (interface version ", lib.version, ")")
    for kind in (:operators, :partitioners, :passes)
        names = getfield(lib, kind)
        isempty(names) || print(io, "\n  ", kind, ": ", join(names, ", "))
    end
    return nothing
end

"""
    operator(lib, name; attributes...)

The operator `name` of a library from [`load_library`](@ref). The library gets the attributes as
Python would spell them, and shapes in MXNet's order, the reverse of Julia's.
"""
function operator(lib::Library, name::Union{AbstractString, Symbol}; attributes...)
    spelled = spell_attributes(attributes)
    handle = @native library_operator(lib.handle, String(name), spelled)::Handle
    return Operator(String(name), spelled, Ref(handle))
end

"""
    optimize_for(g::Graph, params, lib, name; options...) -> (g, params)

Rewrite `g` with the partitioner or graph pass `name` of a library from [`load_library`](@ref), which
gets `options` as text. It waits for the parameters, and changes neither argument: the new `params`
holds copies of those that the new graph uses, and any that a pass made.

A library sees the shapes and types that follow from `params`. To tell it those of an input, add
the input's size, as for [`infer_shape`](@ref).

```jl
fast, fast_params = optimize_for(net, merge(params, Dict(:data => (784, 100))), lib, "fuse")
```
"""
function optimize_for(
    g::Graph,
    params,
    lib::Library,
    name::Union{AbstractString, Symbol};
    options...,
)
    return rewrite(g, params, lib, String(name), spell_attributes(options))
end

function rewrite(
    g::Graph,
    @nospecialize(params),
    lib::Library,
    name::String,
    options::Vector,
)
    inference = start_inference(g, params, (;))
    try
        finish_inference(g, inference)
    catch e
        # A library has to make do with the shapes that are known.
        is_partial = any(isnothing, variable_values(g, params))
        is_partial && e isa Union{ArgumentError, DimensionMismatch} || rethrow()
    end
    arrays = Any[x isa AbstractArray ? x : nothing for x in variable_values(g, params)]
    adopt_values!(arrays, outline(g).variables)
    parameters, copies = @queue copy_parameters(g.handle, arrays)::Vector{Any}
    foreach(wait, copies)
    handle, entries = @native optimize(lib.handle, name, inference, parameters, options)
    return Graph(handle), parameter_table(entries)
end

function report_open_libraries()
    for path in @native open_library_paths()::Vector{Any}
        @debug "A library is still open at exit" path
    end
    return nothing
end
