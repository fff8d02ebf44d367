# Making a container like another, with other values in it. No constructor is called.

# A field's declared type cannot take the value that is to replace its own.
struct FieldTypeError <: Exception
    holder::Type
    field::Any
    value_type::Type
end

function Base.showerror(io::IO, e::FieldTypeError)
    return print(io, "field $(e.field) of $(e.holder) cannot hold a $(e.value_type)")
end

# What a visitor of `rebuild` returns to have the parts of a container visited.
struct Enter end

# A copy of `x` in which each part is replaced by `visit(part, note, in_struct)`, as for `walk`. What
# was one mutable object stays one, and `copies` is left with the copy of each. With `as_named`, a
# struct becomes a named tuple of its fields instead, and a `Repeat` becomes `nothing`.
function rebuild(
    @nospecialize(visit),
    @nospecialize(x),
    @nospecialize(note) = nothing,
    enter::E = Returns(nothing);
    as_named::Bool = false,
    copies::IdDict{Any, Any} = IdDict{Any, Any}(),
) where {E}
    # The new items of each container that is being walked.
    levels = Vector{Any}[Any[]]
    function leave(@nospecialize(old), in_struct::Bool)
        items, is_inner = pop!(levels), in_struct || !has_items(old)
        new = if as_named
            has_items(old) ? with_items(old, items) : named_fields(old, items)
        elseif ismutable(old) && haskey(copies, old)
            set_items!(pop!(copies, old), old, items)
        else
            is_inner ? alike(old, items) : with_items(old, items)
        end
        is_inner && ismutable(old) && (copies[old] = new)
        return push!(levels[end], new)
    end
    walk(x, note, enter, entries, leave) do part, note, in_struct
        @nospecialize
        # A container that holds itself is needed before its items are known, so it keeps its type.
        new = part isa Repeat ?
            (
                as_named ?
                    nothing :
                    get!(() -> blank(part.container), copies, part.container)
            ) :
            visit(part, note, in_struct)
        new isa Enter ? push!(levels, Any[]) : push!(levels[end], new)
        return new isa Enter
    end
    return levels[1][1]
end

# A container of the same form as `x`, with `f(leaf)` for each leaf, in the order of `walk`. A struct or
# a part of one that holds no arrays is a leaf. Type parameters follow the new values, and a field
# that cannot is a `FieldTypeError`.
function map_leaves(@nospecialize(f), @nospecialize(x); options...)
    return rebuild(x; options...) do part, _, in_struct
        @nospecialize
        return has_leaves(part, in_struct) ? Enter() : f(part)
    end
end

# A collection of the form of `old`, with `items` in the order of its entries.
function with_items(@nospecialize(old), items::Vector{Any})
    old isa Tuple && return (items...,)
    old isa NamedTuple && return NamedTuple{keys(old)}((items...,))
    old isa Array &&
        return isempty(old) ? similar(old) : reshape(map(identity, items), size(old))
    Value = all_fit(valtype(old), items) ?
        valtype(old) :
        mapreduce(typeof, promote_typejoin, items)
    return set_items!(empty(old, keytype(old), Value), old, items)
end

all_fit(@nospecialize(T), items::Vector{Any}) = all(item -> item isa T, items)

function defined_fields(@nospecialize(x))
    found = Int[]
    for index in 1:nfields(x)
        isdefined(x, index) && push!(found, index)
    end
    return found
end

function named_fields(@nospecialize(old), items::Vector{Any})
    values = Vector{Any}(nothing, nfields(old))
    values[defined_fields(old)] = items
    return NamedTuple{fieldnames(typeof(old))}((values...,))
end

# Like `with_items`, for a struct or a part of one, which keeps its type if the items allow.
function alike(@nospecialize(old), items::Vector{Any})
    old isa Array &&
        all_fit(eltype(old), items) &&
        return set_items!(similar(old), old, items)
    if old isa NamedTuple && all(splat(isa), zip(items, fieldtypes(typeof(old))))
        return typeof(old)((items...,))
    end
    has_items(old) && return with_items(old, items)
    fields = defined_fields(old)
    T = type_for_fields(typeof(old), fields, items)
    ismutable(old) && return set_items!(new_unset(T), old, items)
    values = Any[field_value(T, index, item) for (index, item) in zip(fields, items)]
    # The fields after an undefined one were never set.
    return new_struct(T, values[1:count(splat(==), enumerate(fields))])
end

blank(@nospecialize(old)) = old isa Array ?
    similar(old) :
    old isa AbstractDict ? empty(old) : new_unset(typeof(old))

function set_items!(@nospecialize(new), @nospecialize(old), items::Vector{Any})
    if has_items(new)
        for (key, item) in zip(old isa Array ? eachindex(old) : keys(old), items)
            item isa valtype(new) || throw(FieldTypeError(typeof(new), key, typeof(item)))
            new[key] = item
        end
    else
        for (index, item) in zip(defined_fields(old), items)
            set_field!(new, index, field_value(typeof(new), index, item))
        end
    end
    return new
end

# A number follows a type parameter that it shares with an array.
function field_value(@nospecialize(T::DataType), index::Int, @nospecialize(item))
    F = fieldtype(T, index)
    item isa F && return item
    item isa Number &&
        F <: Number &&
        promote_type(F, typeof(item)) === F &&
        return convert(F, item)
    throw(FieldTypeError(T, fieldname(T, index), typeof(item)))
end

# `T`, with other parameters if its `fields` need those to take `items`.
function type_for_fields(
    @nospecialize(T::DataType),
    fields::Vector{Int},
    items::Vector{Any},
)
    changed = Pair{Int, Any}[
        index => typeof(item)
        for (index, item) in zip(fields, items)
        if !(item isa fieldtype(T, index))
    ]
    return isempty(changed) ? T : with_field_types(T, changed)
end
