# Calling Rust. `src/julia/mod.rs` has the other half.
#
#     @native f(args...)::R    calls `nativeops_f`
#     @queue f(args...)::R     the same, for a function that queues work or allocates arrays
#
# Arguments may be `nothing`, numbers, element types, devices, strings, symbols, `NDArray`s, `Handle`s,
# `Bulk(array)`, and tuples, pairs or vectors of them. Tuples cost nothing; vectors allocate. `R` is
# optional. A list comes back as a `Vector{Any}`, and an error is thrown.

struct Word
    tag::UInt32
    count::UInt32
    bits::UInt64
end

const TAG_NOTHING, TAG_INT, TAG_FLOAT, TAG_BOOL, TAG_HANDLE = UInt32.(0:4)
const TAG_VALUE, TAG_TUPLE, TAG_LIST, TAG_ERROR = UInt32.(5:8)

struct Answer
    tag::UInt32
    attention::UInt32
    bits::UInt64
end

# Passes an array's bytes, where a bare vector would be a list.
struct Bulk
    array::Array
end

object_word(@nospecialize(x)) = Word(TAG_VALUE, 0, UInt(address_of(x)))

word(::Nothing) = Word(TAG_NOTHING, 0, 0)
word(x::Bool) = Word(TAG_BOOL, 0, x)
word(x::UInt64) = Word(TAG_INT, 0, x)
word(x::Integer) = Word(TAG_INT, 0, Int64(x) % UInt64)
word(x::Real) = Word(TAG_FLOAT, 0, reinterpret(UInt64, Float64(x)))
word(::Type{T}) where {T} = word(type_code(T))
word(x::Device) = word(x.code)
word(x::Union{Handle, AnyNDArray}) = Word(TAG_HANDLE, 0, UInt(x.pointer))
word(x::Union{String, Symbol}) = object_word(x)
word(x::Bulk) = object_word(x.array)

const OneWord = Union{Nothing, Real, Type, Device, Handle, AnyNDArray, String, Symbol, Bulk}

# The words of a collection whose length its type does not tell, and what they point to.
struct List
    count::Int
    words::Vector{Word}
    targets::Vector{Any}
end

function List(@nospecialize(items))
    items isa Vector{Any} || return List(vec(collect(Any, items))::Vector{Any})
    list = List(length(items), [word(nothing)], Any[])
    for item in items
        append_item!(list, item)
    end
    list.words[1] = word(length(list.words) - 1)
    return list
end

function append_item!(list::List, @nospecialize(item))
    # The commonest items come first, since the general tests of a type are slow.
    if item isa NDArray
        push!(list.targets, item)
        push!(list.words, Word(TAG_HANDLE, 0, UInt(getfield(item, :pointer)::Ptr{Cvoid})))
    elseif item === nothing
        push!(list.words, word(nothing))
    elseif item isa Symbol
        push!(list.words, word(item))
    elseif item isa Vector{Any}
        push!(list.words, Word(TAG_TUPLE, length(item), 0))
        for part in item
            append_item!(list, part)
        end
    elseif item isa Tuple || item isa Pair
        push!(list.words, Word(TAG_TUPLE, nfields(item), 0))
        for index in 1:nfields(item)
            append_item!(list, getfield(item, index))
        end
    else
        target = item isa OneWord ? item : prepare(item)
        push!(list.targets, target)
        push!(list.words, word(target)::Word)
    end
    return nothing
end

word(list::List) = Word(TAG_LIST, list.count, UInt(pointer(list.words) + sizeof(Word)))

prepare(text::AbstractString) = String(text)
prepare(@nospecialize(items)) = List(items)

function flatten!(
    setup::Vector{Any},
    words::Vector{Any},
    source::Expr,
    @nospecialize(T::Type),
)
    if T <: Union{Tuple, Pair} && fieldcount(T) <= 32 && all(is_flat, fieldtypes(T))
        push!(words, Word(TAG_TUPLE, fieldcount(T), 0))
        for index in 1:fieldcount(T)
            flatten!(setup, words, :(getfield($source, $index)), fieldtype(T, index))
        end
    elseif T <: OneWord
        push!(words, :(word($source)))
    else
        name = Symbol(:prepared, length(setup))
        push!(setup, :($name = prepare($source)))
        push!(words, :(word($name)))
    end
    return nothing
end

is_flat(@nospecialize(T::Type)) = isconcretetype(T) || T <: OneWord

# Lays the arguments out on the stack and calls `f`. Ctrl-C must be disabled: it would otherwise be
# thrown across Rust's frames.
@generated function call_native(f::Ptr{Cvoid}, args::Tuple)
    setup, words = Any[], Any[:(word(context))]
    for index in 1:fieldcount(args)
        flatten!(setup, words, :(getfield(args, $index)), fieldtype(args, index))
    end
    prepared = [assignment.args[1] for assignment in setup]
    return quote
        context = current_context()
        $(setup...)
        answer = Ref{Answer}()
        object = GC.@preserve context args $(prepared...) begin
            buffer = Ref(($(words...),))
            ccall(f, Any, (Ptr{Cvoid}, Int, Ptr{Answer}), buffer, $(length(words)), answer)
        end
        return answer[], object
    end
end

# What Rust puts at the start of each handle.
struct Header
    type_code::Int
    rank::Int
    details::Ptr{Int}
end

# fatou-ignore discouraged-function: a handle lives until its wrapper is collected
header(pointer::Ptr{Cvoid}) = unsafe_load(Ptr{Header}(pointer))

@inline function adopt(::Type{NDArray{T, N}}, pointer::Ptr{Cvoid}) where {T, N}
    head = header(pointer)
    if head.type_code != type_code(T) || head.rank != N
        return adopt(Any, pointer)::NDArray{T, N}
    end
    dims = ntuple(i -> unsafe_load(head.details, N + 1 - i), Val(N))
    return NDArray{T, N}(Adopt(), pointer, dims)
end

@inline function adopt(::Type{R}, pointer::Ptr{Cvoid}) where {R}
    header(pointer).type_code < 0 && return Handle(pointer)::R
    return adopt_array(pointer)::R
end

function adopt_array(pointer::Ptr{Cvoid})
    head = header(pointer)
    head.type_code < 256 || return adopt_sparse(pointer, head)
    return adopt(NDArray{element_type(head.type_code), head.rank}, pointer)::NDArray
end

function adopt_sparse(pointer::Ptr{Cvoid}, head::Header)
    kind, code = divrem(head.type_code, 256)
    # fatou-ignore discouraged-function: nothing can release a handle before it is wrapped
    dims = Tuple(unsafe_load(head.details, i) for i in (head.rank):-1:1)
    Sparse = SparseNDArray{element_type(code), head.rank, STORAGE_KINDS[kind + 1]}
    return Sparse(Adopt(), pointer, dims)::SparseNDArray
end

function unpack(@nospecialize(object))
    object isa Ptr{Cvoid} && return adopt(Any, object)
    object isa SimpleVector || return object
    items = Vector{Any}(undef, length(object))
    for index in eachindex(items)
        items[index] = unpack(object[index])
    end
    return items
end

@inline function unpack(::Type{R}, answer::Answer, @nospecialize(object)) where {R}
    tag, bits = answer.tag, answer.bits
    tag == TAG_HANDLE && return adopt(R, Ptr{Cvoid}(bits))
    tag == TAG_NOTHING && return nothing::R
    tag == TAG_BOOL && return (bits != 0)::R
    tag == TAG_INT && return (bits % Int64)::R
    tag == TAG_FLOAT && return reinterpret(Float64, bits)::R
    tag == TAG_ERROR && throw_reply(object)
    return unpack(object)::R
end

@noinline throw_reply(@nospecialize(object)) = throw(exception(unpack(object)))

function native(::Type{R}, f::Ptr{Cvoid}, args::Tuple) where {R}
    while true
        sigatomic_begin()
        answer, object = call_native(f, args)
        answer.tag == TAG_ERROR && has_awaited_size(object) && continue
        result = unpack(R, answer, object)
        sigatomic_end()
        return result
    end
end

# If the error says that the call needs the size of an array, this lets Ctrl-C in and waits for that.
@noinline function has_awaited_size(@nospecialize(error))
    error_kind(error) == "unsized" || return false
    x = (unpack(error)::Vector{Any})[2]
    sigatomic_end()
    invokelatest(await_size, x)
    return true
end

# Says that a call is worth making again, and what has been tried: reclaiming memory, and giving way
# to a task that is in the middle of a step on the same arrays (see `src/engine/step.rs`).
struct Retry
    has_reclaimed::Bool
    waits::Int
end

Retry() = Retry(false, 0)

@noinline function give_way(retry::Retry)
    retry.waits < 1000 ? yield() : sleep(0.001)
    return Retry(retry.has_reclaimed, retry.waits + 1)
end

function queue(::Type{R}, f::Ptr{Cvoid}, args::Tuple, retry::Retry) where {R}
    sigatomic_begin()
    answer, object = call_native(f, args)
    if answer.tag == TAG_ERROR && error_kind(object) == "busy"
        sigatomic_end()
        return give_way(retry)
    elseif answer.tag == TAG_ERROR && error_kind(object) == "memory" && !retry.has_reclaimed
        sigatomic_end()
        reclaim_memory()
        return Retry(true, retry.waits)
    elseif answer.tag == TAG_ERROR && has_awaited_size(object)
        return retry
    end
    result = unpack(R, answer, object)
    sigatomic_end()
    answer.attention == 0 || keep_pace(f)
    return result
end

function parse_native(expr::Expr)
    call, R = Meta.isexpr(expr, :(::)) ? expr.args : (expr, Any)
    name = QuoteNode(Symbol(:nativeops_, call.args[1]))
    return esc(R), :(cglobal($name)), esc(Expr(:tuple, call.args[2:end]...))
end

macro native(expr::Expr)
    return :(native($(parse_native(expr)...)))
end

# The arguments are evaluated again for a retry, since a root passes to Rust only once.
macro queue(expr::Expr)
    return quote
        local result = Retry()
        while result isa Retry
            result = queue($(parse_native(expr)...), result)
        end
        result
    end
end

# Drops the Rust value now, instead of at the next garbage collection.
release(x::Union{Handle, AnyNDArray}) = @native release(x)::Nothing
release(::Nothing) = nothing
