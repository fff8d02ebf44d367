# Field values to and from the text of a `Custom` node's attributes, which is Python's `str`.

# Marks text that is not a value of the type asked for.
struct Unreadable end

# The value of type `T` that `text` spells, or `Unreadable()`.
function read_attribute(@nospecialize(T::Type), text::AbstractString)
    word = strip(text)
    Nothing <: T && word == "None" && return nothing
    # An abstract type or a union takes the first of these that it admits.
    guesses = (Int, Float64, Bool, startswith(word, '[') ? Vector : Tuple, String)
    candidates = [filter(S -> S <: T, collect(guesses)); uniontypes(T)]
    for S in sort(candidates; by = S -> S <: Union{AbstractString, Symbol})
        value = read_exactly(S, S <: AbstractString ? text : word)
        value isa T && !(value isa Unreadable) && return value
    end
    return Unreadable()
end

function read_exactly(@nospecialize(T::Type), text::AbstractString)
    T <: AbstractString && return String(text)
    T === Symbol && return '\0' in text ? Unreadable() : Symbol(text)
    T <: Union{Tuple, AbstractVector} && return read_items(T, text)
    isconcretetype(T) || return Unreadable()
    value = if T === Bool
        tryparse(Bool, lowercase(text))
    elseif T <: Integer
        tryparse(T, chopsuffix(text, "L"))
    elseif T <: AbstractFloat
        tryparse(T, chopsuffix(text, "L"))
    elseif T <: Enum
        get(Dict(string(x) => x for x in instances(T)), text, nothing)
    end
    return something(value, Unreadable())
end

function read_items(@nospecialize(T::Type), text::AbstractString)
    items = split_items(text)
    items === nothing && return Unreadable()
    is_fixed = T isa DataType && T <: Tuple && !isvatuple(T)
    is_fixed && fieldcount(T) != length(items) && return Unreadable()
    values = map(enumerate(items)) do (i, item)
        S = T <: Tuple ? fieldtype(T, i) : eltype(T)
        quoted = match(r"^u?(['\"])(.*)\1$"s, item)
        quoted === nothing && return read_attribute(S, item)
        content = unescaped(quoted[2])
        content isa Unreadable && return content
        return String <: S ? content : read_attribute(S, content)
    end
    any(value -> value isa Unreadable, values) && return Unreadable()
    T <: Tuple && return Tuple(values)
    return eltype(T) === Any ? identity.(values) : Vector{eltype(T)}(values)
end

# The string that Python spells as `text` between quotes, or `Unreadable()`.
function unescaped(text::AbstractString)
    # Julia has no `\'`, and its `\x` is a byte where Python's is a character.
    in_julia(escape) = escape == "\\'" ? "'" : escape == "\\x" ? "\\u00" : escape
    try
        return unescape_string(replace(text, r"\\(x(?=[[:xdigit:]]{2})|[^x])"s => in_julia))
    catch exception
        exception isa ArgumentError || rethrow()
        return Unreadable()
    end
end

# The items of a Python tuple or list, or `nothing`. A trailing comma is allowed.
function split_items(text::AbstractString)
    inner = match(r"^(?:\((.*)\)|\[(.*)\])$"s, text)
    inner === nothing && return nothing
    items, depth = [""], 0
    for token in eachmatch(
            r"'(\\.|[^'])*'|\"(\\.|[^\"])*\"|[^][(),'\"]+|."s,
            something(inner...),
        )
        depth += (token.match in ("(", "[")) - (token.match in (")", "]"))
        0 <= depth <= 32 || return nothing
        depth == 0 && token.match == "," ? push!(items, "") : (items[end] *= token.match)
    end
    items = strip.(items)
    isempty(items[end]) && pop!(items)
    return depth == 0 && !any(isempty, items) ? items : nothing
end

# The text that Python and `read_attribute` read as `value`, or `nothing` if there is none.
function write_attribute(@nospecialize(value))
    value isa Union{Nothing, Integer, AbstractFloat, AbstractString, Symbol, Enum} &&
        return spell(value)
    value isa Union{Tuple, Vector} || return nothing
    items = map(collect(Any, value)) do item
        item isa Union{AbstractString, Symbol, Enum} ?
            "\"$(escape_string(string(item)))\"" :
            write_attribute(item)
    end
    nothing in items && return nothing
    value isa Vector && return "[$(join(items, ", "))]"
    return "($(join(items, ", "))$(length(items) == 1 ? "," : ""))"
end
