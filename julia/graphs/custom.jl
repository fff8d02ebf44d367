# The Julia types behind `Custom` nodes.

# Names and types, the latest registration last.
const CUSTOM_TYPES = Pair{String, Type}[]
const CUSTOM_LOCK = ReentrantLock()

"""
    register_op(name, T)

Makes the `NativeOp` type `T` the operator of `Custom` nodes whose `op_type` is `name`, for
loading and saving graphs. A package calls it in its `__init__`.

A node's attributes are the fields of `T` by name, converted to their types: numbers, `Bool`,
strings, symbols, enums, `nothing`, and tuples or vectors of these. With `@kwdef`, an
attribute that is left out takes its default. `T` may have type parameters that its fields determine.

```julia
@kwdef struct Shift <: NativeOp
    by::Float32 = 1
end
register_op("shift", Shift)
```
"""
function register_op(name::Union{AbstractString, Symbol}, T::Type{<:NativeOp})
    @lock CUSTOM_LOCK begin
        filter!(entry -> entry.first != string(name), CUSTOM_TYPES)
        push!(CUSTOM_TYPES, string(name) => T)
    end
    return nothing
end

custom_types() = @lock CUSTOM_LOCK copy(CUSTOM_TYPES)

# The operator of type `T` that has these attributes. Errors start with `place`.
function from_attributes(@nospecialize(T::Type), attrs::Dict{String, String}, place::String)
    refuse(problem) = throw(ArgumentError("$place: $problem"))
    fields = fieldnames(T)
    given = Dict{Symbol, Any}()
    types = read_field_types(get(attrs, FIELD_TYPES, "[]"))
    types === nothing && refuse("the field types $(repr(attrs[FIELD_TYPES])) are damaged")
    for (key, text) in attrs
        key in ("op_type", FIELD_TYPES) && continue
        known = isempty(fields) ? "none" : join(fields, ", ")
        key in map(String, fields) ||
            refuse("unknown attribute $(repr(key)); the fields of $T are: $known")
        field = Symbol(key)
        # The struct may have changed since the file was saved, and then its declaration wins.
        declared = fieldtype(T, field)
        type = get(types, field, declared)
        given[field] = read_attribute(type <: declared ? type : declared, text)
        given[field] isa Unreadable &&
            refuse("attribute $key is $(repr(text)), but that field of $T holds $declared")
    end
    absent = setdiff(fields, keys(given))
    takes_keywords = hasmethod(T, Tuple{}, Tuple(keys(given)))
    if !takes_keywords && !isempty(absent)
        refuse(
            "attribute $(absent[1]) is missing; give that field of $T a default with @kwdef",
        )
    end
    try
        return takes_keywords ? T(; given...) : T((given[field] for field in fields)...)
    catch exception
        exception isa InterruptException && rethrow()
        if exception isa UndefKeywordError && exception.var in absent
            refuse(
                "attribute $(exception.var) is missing, and that field of $T has no default",
            )
        end
        reason = first(eachsplit(sprint(showerror, exception), '\n'))
        advice = isconcretetype(T) ?
            "" :
            "; call register_op with its type parameters filled in"
        refuse("no $T can be made from its attributes: $reason$advice")
    end
end

# The operator name and attributes under which a node of `op` is saved. `loaded` holds the
# attributes that it was loaded with, which keep their spelling while the fields agree.
function saved_form(
    @nospecialize(op::NativeOp),
    loaded::Dict{String, String},
    _,
    place::String,
)
    entries = filter(entry -> op isa entry.second, custom_types())
    isempty(entries) && throw(ArgumentError("$place cannot be saved: $(unregistered(op))"))
    original = findfirst(entry -> entry.first == get(loaded, "op_type", nothing), entries)
    name, T = entries[something(original, lastindex(entries))]
    texts = Dict(string(f) => write_attribute(getfield(op, f)) for f in fieldnames(T))
    attrs = Dict{String, String}(entry for entry in texts if entry.second !== nothing)
    types = write_field_types(op, T)
    notes = Dict{String, String}(types === nothing ? () : (FIELD_TYPES => types,))
    if original !== nothing
        asloaded = from_attributes(T, merge(loaded, notes), place)
        filter!(entry -> !same_field(op, asloaded, entry.first), attrs)
        attrs = merge(loaded, attrs)
    end
    merge!(attrs, notes)
    check_reloads(op, T, attrs, "$place cannot be saved")
    attrs["op_type"] = name
    return "Custom", attrs
end

# Keys that MXNet, and so loading, takes for annotations.
const OLD_ANNOTATION = r"^(ctx_group|lr_mult|wd_mult|force_mirroring|mirror_stage)$"

# Refuses attributes from which loading would not make `op` again.
function check_reloads(
    @nospecialize(op::NativeOp),
    @nospecialize(T::Type),
    attrs::Dict{String, String},
    place::String,
)
    refuse(problem) = throw(ArgumentError("$place: $problem"))
    has_text(field) = write_attribute(getfield(op, field)) !== nothing
    refuse_textless(field) = refuse(
        "its field $field is no number, string, tuple or vector, nor at its default; " *
            "make an array an argument or an auxiliary state",
    )
    advice = "call register_op with the type $(typeof(op))"
    for field in fieldnames(T)
        has_text(field) || hasmethod(T, Tuple{}) || refuse_textless(field)
        haskey(attrs, String(field)) &&
            occursin(OLD_ANNOTATION, String(field)) &&
            refuse("MXNet reserves the name of its field $field; rename that")
    end
    again = try
        from_attributes(T, attrs, place)
    catch exception
        exception isa ArgumentError && !isconcretetype(T) || rethrow()
        rethrow(ArgumentError("$(exception.msg); $advice"))
    end
    for field in fieldnames(T)
        same_field(op, again, String(field)) && continue
        has_text(field) || refuse_textless(field)
        refuse(
            "its field $field would load as $(repr(getfield(again, field))); " *
                (isconcretetype(T) ? "declare its type" : advice),
        )
    end
    again isa typeof(op) || refuse("it would load as a $(typeof(again)); $advice")
    return nothing
end

function same_field(@nospecialize(a), @nospecialize(b), field::String)
    return isequal(getfield(a, Symbol(field)), getfield(b, Symbol(field)))
end

function unregistered(@nospecialize(op::NativeOp))
    name = nameof(typeof(op))
    return "a file needs a name for its type, so call register_op(\"$(lowercase(string(name)))\", $name)"
end
