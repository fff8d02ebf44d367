# The README, the pages under docs/, the examples and the docstrings.

include("../support/manual.jl")

const ROOT = pkgdir(NativeOps)

"Calls `f` with no arguments on the command line, in a folder of its own. Returns what it printed."
function printed_by(f)
    arguments = splice!(ARGS, eachindex(ARGS))
    try
        return mktemp() do path, io
            mktempdir(folder -> cd(() -> redirect_stdout(f, io), folder))
            synchronize()
            flush(io)
            return read(path, String)
        end
    finally
        append!(ARGS, arguments)
    end
end

"Whether the blocks of `source` run. If not, this prints why."
function runs(source::Source)
    try
        printed_by(() -> run_blocks(source))
        return true
    catch exception
        showerror(stdout, exception, catch_backtrace())
        return false
    end
end

function broken_links(source::Source)
    prose = replace(source.text, r"```.*?```"s => "", r"`[^`\n]*`" => "")
    targets = [link[1] for link in eachmatch(r"\]\(([^):#]+)(?:#[^)]*)?\)", prose)]
    return filter(target -> !ispath(joinpath(ROOT, dirname(source.name), target)), targets)
end

files(folder::String, suffix::String) = [
    joinpath(folder, name)
    for name in readdir(joinpath(ROOT, folder))
    if endswith(name, suffix)
]

const PAGES = page.(["README.md"; files("docs", ".md")])

@testset "a wrong value in a comment is noticed" begin
    for line in ("[1, 2] .+ 1    # [2, 4]", "(0.5,)    # waits: (0.51,)", "1 == 2")
        @test_throws "line 2: `$line` gives" run_blocks(Source("", "```julia\n$line\n```"))
    end
end

@testset "$(source.name)" for source in PAGES
    @test runs(source)
    @test broken_links(source) == []
    @test source === PAGES[1] || occursin("($(source.name))", PAGES[1].text)
end

@testset "docstrings" begin
    @testset "$name" for (name, sources) in docstrings()
        @test all(runs, sources)
    end
end

@testset "another test runs each block that cannot run here" begin
    tests = join(
        read(joinpath(folder, name), String)
        for (folder, _, names) in walkdir(joinpath(ROOT, "test"))
        for name in names
        if endswith(name, ".jl")
    )
    needs_more(source) = !isempty(blocks(source, "jl"))
    calls = [
        ["page($(repr(source.name)))" for source in PAGES if needs_more(source)]
        ["docstring(:$name)" for (name, docs) in docstrings() if any(needs_more, docs)]
    ]
    @test !isempty(calls) && filter(call -> !occursin(call, tests), calls) == []
end

# These need Fashion-MNIST or pretrained weights, and `make test-examples` or a peer test runs them.
const LARGE = ("lenet.jl", "finetune.jl", "minilm.jl")

# The examples assert their own results.
@testset "$(basename(path))" for path in files("examples", ".jl")
    basename(path) in LARGE && continue
    script = Core.eval(Main, :(module $(gensym(:Example)) end))
    output = printed_by(() -> Base.include(script, joinpath(ROOT, path)))
    @test !isempty(output)
    if basename(path) == "demo.jl"
        @test parse(Float64, match(r"test accuracy: (.*)% of 359", output)[1]) >= 95
        @test !occursin('\r', output)
    end
end
