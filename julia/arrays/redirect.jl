# Adding methods to the functions of Base and the standard libraries without making any ambiguous.
#
# Those libraries have hundreds of methods for their own matrices, which differ between versions of
# Julia. So the methods that settle each clash are worked out while the package precompiles.

# Says that `f(arguments...)` is `handler(f, arguments...)` for the calls that match `signature`.
# If it `overrules`, that holds even where a library has a more specific method.
struct Redirect
    f::Function
    handler::Function
    signature::Type
    overrules::Bool
end

# Makes such redirects, with their methods in `mod`.
struct Redirector
    mod::Module
    handler::Function
    overrules::Bool
end

const REDIRECTS = Redirect[]

@nospecialize

# Redirects each of `functions` for each of `patterns`, which are tuples of argument types.
function (by::Redirector)(functions::Vector{Any}, patterns...)
    (; mod, handler, overrules) = by
    added = Redirect[]
    for f in functions, pattern in patterns
        push!(
            added,
            define(mod, Redirect(f, handler, Tuple{typeof(f), pattern...}, overrules)),
        )
    end
    return settle(mod, added, nothing)
end

# Adds to `redirects` a method for each clash of one of them with another method, until there is
# none. Given a `library`, those that are there already can clash with its methods alone.
function settle(mod::Module, redirects::Vector{Redirect}, library::Union{Nothing, Module})
    known = library === nothing ? 0 : length(redirects)
    for (index, r) in enumerate(redirects)
        rivals = collect(Method, methods(r.f))
        index <= known && filter!(m -> Base.moduleroot(m.module) === library, rivals)
        isempty(rivals) && continue
        ours = exact_method(r.f, r.signature)::Method
        for other in rivals, signature in clashes(r, ours, other)
            exact_method(r.f, signature) === nothing || continue
            push!(redirects, define(mod, Redirect(r.f, r.handler, signature, r.overrules)))
        end
    end
    mod === (@__MODULE__) && append!(REDIRECTS, redirects)
    return nothing
end

# The signatures of the calls that `other` keeps from `ours`, the method of `r`, and should not.
function clashes(r::Redirect, ours::Method, other::Method)
    own, rival = method_signature(ours), method_signature(other)
    common = other === ours ? Union{} : typeintersect(own, rival)
    (common === Union{} || morespecific(own, rival)) && return Any[]
    is_clash = if morespecific(rival, own)
        r.overrules && !startswith(string(nameof(other.module)), "NativeOps")
    else
        Base.isambiguous(ours, other)
    end
    return is_clash ? filter(is_callable, uniontypes(common)) : Any[]
end

function exact_method(f, signature)
    for m in methods(f)
        method_signature(m) == signature && return m
    end
    return nothing
end

# Defines the method of `r` in `mod`.
function define(mod::Module, r::Redirect)
    variables, types = opened_signature(r.signature)
    declared, passed = Any[], Any[]
    if any(m -> !isempty(kwarg_decl(m)), methods(r.f))
        foreach(list -> push!(list, Expr(:parameters, :(kwargs...))), (declared, passed))
    end
    push!(passed, r.f)
    for (index, T) in enumerate(types[2:end])
        name = Symbol(:argument, index)
        push!(declared, :($name::$(spelled(T))))
        push!(passed, isvarargtype(T) ? :($name...) : name)
    end
    # The method has the function's name, so that errors and backtraces show it.
    head = Expr(:call, GlobalRef(parentmodule(r.f), nameof(r.f)), declared...)
    line = LineNumberNode(@__LINE__, Symbol(@__FILE__))
    call = Expr(:block, line, Expr(:meta, :noinline), Expr(:call, r.handler, passed...))
    Core.eval(mod, Expr(:function, Expr(:where, head, variables...), call))
    return r
end

@specialize
