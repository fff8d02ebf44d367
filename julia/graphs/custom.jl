# The Julia types behind `Custom` nodes.

# Names and types, the latest registration last.
const CUSTOM_TYPES = Pair{String, Type}[]
const CUSTOM_LOCK = ReentrantLock()

"""
    register_op(name, T)

Makes the `NativeOp` type `T` the operator called `name` in files, for loading and saving graphs. That is
the `op_type` of MXNet's `Custom` nodes, an ONNX operator such as `"com.microsoft::Gelu"`, or an operator
of either format that the engine lacks. A package calls it in its `__init__`, since its top level runs
only while it precompiles.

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

# Why no operator can be made from some attributes.
struct Refusal
    reason::String
end

# The operator of type `T` that has these attributes, or a `Refusal` that lists their faults.
function from_attributes(@nospecialize(T::Type), attrs::Dict{String, String})
    fields = fieldnames(T)
    given, faults = Dict{Symbol, Any}(), String[]
    types = read_field_types(get(attrs, FIELD_TYPES, "[]"))
    types === nothing &&
        return Refusal("the field types $(repr(attrs[FIELD_TYPES])) are damaged")
    for key in sort!(collect(keys(attrs)))
        key in ("op_type", FIELD_TYPES) && continue
        if !(key in map(String, fields))
            known = isempty(fields) ? "none" : join(fields, ", ")
            push!(faults, "unknown attribute $(repr(key)); the fields of $T are: $known")
            continue
        end
        field, text = Symbol(key), attrs[key]
        # The struct may have changed since the file was saved, and then its declaration wins.
        declared = fieldtype(T, field)
        type = get(types, field, declared)
        given[field] = read_attribute(type <: declared ? type : declared, text)
        given[field] isa Unreadable &&
            push!(
                faults,
                "attribute $key is $(repr(text)), but that field of $T holds $declared",
            )
    end
    absent = setdiff(fields, keys(given))
    takes_keywords = hasmethod(T, Tuple{}, Tuple(keys(given)))
    for field in (takes_keywords ? () : absent)
        push!(
            faults,
            "attribute $field is missing; give that field of $T a default with @kwdef",
        )
    end
    isempty(faults) || return Refusal(join(faults, "; "))
    try
        return takes_keywords ? T(; given...) : T((given[field] for field in fields)...)
    catch exception
        exception isa InterruptException && rethrow()
        if exception isa UndefKeywordError && exception.var in absent
            return Refusal(
                "attribute $(exception.var) is missing, and that field of $T has no default",
            )
        end
        reason = first(eachsplit(sprint(showerror, exception), '\n'))
        advice = isconcretetype(T) ?
            "" :
            "; call register_op with its type parameters filled in"
        return Refusal("no $T can be made from its attributes: $reason$advice")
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
        asloaded = from_attributes(T, merge(loaded, notes))
        asloaded isa Refusal && throw(ArgumentError("$place: $(asloaded.reason)"))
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
    again = from_attributes(T, attrs)
    again isa Refusal &&
        refuse(isconcretetype(T) ? again.reason : "$(again.reason); $advice")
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
    advice = "a file needs a name for its type, so call register_op(\"$(lowercase(string(name)))\", $name)"
    package = Base.moduleroot(parentmodule(typeof(op)))
    pathof(package) === nothing && return advice
    return "$advice in $package.__init__; a call at a package's top level runs only while it precompiles"
end
