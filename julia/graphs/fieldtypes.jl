# The types of an operator's fields, where neither their declarations nor their attributes tell them:
# "0.5" is a `Float64` unless something says `Float32`.

# The annotation, such as `[(rate, Float32), (sizes, (Int32, [UInt8]))]`. Rust knows its name too.
const FIELD_TYPES = "__field_types__"

# A file can name only these, and tuples and vectors of them.
const NAMED_TYPES = Dict{String, Type}(
    string(T) => T
    for T in (
        BitInteger_types...,
        (BigInt, Bool, Float16, Float32, Float64, BigFloat, String, Symbol, Nothing)...,
    )
)

# The text for `T`, or `nothing` if there is none.
function write_type(@nospecialize(T::Type))
    T in values(NAMED_TYPES) && return string(T)
    isconcretetype(T) && T <: Union{Tuple, Vector} || return nothing
    items = Any[write_type(S) for S in (T <: Tuple ? type_parameters(T) : (eltype(T),))]
    nothing in items && return nothing
    return T <: Tuple ? "($(join(items, ", ")))" : "[$(only(items))]"
end

# The type that `text` names, or `nothing`.
function read_type(text::AbstractString)
    items = split_items(text)
    items === nothing && return get(NAMED_TYPES, text, nothing)
    types = Any[read_type(item) for item in items]
    nothing in types && return nothing
    startswith(text, '(') && return Tuple{types...}
    return length(types) == 1 ? Vector{only(types)} : nothing
end

# The annotation for an `op` that is registered as `T`, or `nothing` if it needs none.
function write_field_types(@nospecialize(op::NativeOp), @nospecialize(T::Type))
    entries = String[]
    for field in fieldnames(T)
        value = getfield(op, field)
        text, type = write_attribute(value), write_type(typeof(value))
        (text === nothing || type === nothing) && continue
        read_attribute(fieldtype(T, field), text) isa typeof(value) && continue
        push!(entries, "($field, $type)")
    end
    return isempty(entries) ? nothing : "[$(join(entries, ", "))]"
end

# The types by field that an annotation gives, or `nothing` if it is damaged.
function read_field_types(text::String)
    types, entries = Dict{Symbol, Type}(), split_items(text)
    entries === nothing && return nothing
    for entry in entries
        pair = split_items(entry)
        type = pair !== nothing && length(pair) == 2 ? read_type(pair[2]) : nothing
        (type === nothing || '\0' in pair[1]) && return nothing
        types[Symbol(pair[1])] = type
    end
    return types
end
