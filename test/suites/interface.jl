# What is public is what docs/interface.md promises.

include("../support/interface.jl")
include("../support/manual.jl")

const EXPORTED, QUALIFIED = promised("Exported"), promised("Not exported")

@testset "Julia's names" begin
    listed = sort!(setdiff(names(NativeOps), [:NativeOps]))
    @test filter(name -> Base.isexported(NativeOps, name), listed) == EXPORTED
    @test sort!(collect(NativeOps.QUALIFIED_NAMES)) == QUALIFIED
    @test setdiff(listed, EXPORTED) == (VERSION >= v"1.11" ? QUALIFIED : [])
    @test filter(name -> !isdefined(NativeOps, name), [EXPORTED; QUALIFIED]) == []
end

@testset "each has a docstring with an example" begin
    docs = docstrings()
    has_example(name) = any(
        doc -> !isempty(blocks(doc, "(?:julia|jl)")),
        get(docs, name, []),
    )
    @test filter(!has_example, [EXPORTED; QUALIFIED]) == []
end

@testset "the manual and the examples use no other" begin
    texts = [
        read(joinpath(folder, name), String)
        for top in ("docs", "examples")
        for (folder, _, names) in walkdir(joinpath(pkgdir(NativeOps), top))
        for name in names
        if endswith(name, r"\.(md|jl)")
    ]
    push!(texts, page("README.md").text)
    append!(texts, doc.text for docs in values(docstrings()) for doc in docs)
    used = [
        Symbol(m[1])
        for m in eachmatch(r"NativeOps\.(?!jl\b)(\w+!?)", join(texts, '\n'))
    ]
    @test setdiff(used, EXPORTED, QUALIFIED) == []
end

@testset "Rust's names" begin
    root = page("src/lib.rs").text
    items = [line[1] for line in eachmatch(r"^pub (?:use .*::|\w+ )([^;]*)"m, root)]
    public = [Symbol(name.match) for item in items for name in eachmatch(r"\w+", item)]
    @test sort!(public) == promised("Rust")
end

@testset "no ambiguous methods" begin
    @test detect_ambiguities(NativeOps; recursive = true) == []
end

@testset "one file leans on Julia's internals" begin
    # Julia's manual describes these, though it does not mark them as public.
    documented = (Symbol("@nospecializeinfer"), :literal_pow, :setindex)
    is_public(name) = name in documented || VERSION < v"1.11" || Base.ispublic(Base, name)
    found = String[]
    for (folder, _, files) in walkdir(joinpath(pkgdir(NativeOps), "julia")), file in files
        file == "internals.jl" && continue
        pattern = r"\bBase\.(@?\w+!?)|\bCore\.(?!eval)\w+|\bVERSION\b|\b(?:jl|uv)_\w+"
        for m in eachmatch(pattern, read(joinpath(folder, file), String))
            m[1] !== nothing && is_public(Symbol(m[1])) || push!(found, "$file: $(m.match)")
        end
    end
    @test found == []
end
