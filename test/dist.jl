# Installs the archive that `make dist` wrote, with each Julia that it has an engine for and with no
# tool on PATH, and trains the demo's network. `make test-dist` runs this.

using Test

include("support/installing.jl")

const NAME = "NativeOps-" *
    match(r"^version = \"(.*)\""m, read(joinpath(ROOT, "Project.toml"), String))[1]

"The newest version of each system library's interface that the engine may need: those of CentOS 7."
const NEWEST = Dict(
    "GLIBC" => v"2.17",
    "GLIBCXX" => v"3.4.19",
    "CXXABI" => v"1.3.7",
    "GCC" => v"4.8",
)

function check_needs(library::String)
    dynamic = read(`readelf --dynamic $library`, String)
    @test !occursin(r"RPATH|RUNPATH", dynamic)
    needed = [found[1] for found in eachmatch(r"NEEDED.*\[(.+?)\.so", dynamic)]
    @test filter(!startswith("ld-linux"), needed) ⊆
        "lib" .* ["c", "dl", "gcc_s", "julia", "m", "pthread", "rt", "stdc++", "util"]
    symbols = read(`readelf --dyn-syms --wide $library`, String)
    versions = [
        (found[1], VersionNumber(found[2]))
        for found in eachmatch(r"@([A-Z]+)_([\d.]+)", symbols)
    ]
    @test ("GLIBCXX", v"3.4") in versions
    @test filter(((name, version),) -> version > NEWEST[name], versions) == []
    # A function that the old glibc lacks would be left without a version.
    @test [
        found[1]
        for found in eachmatch(r"GLOBAL +DEFAULT +UND (?!i?jl_)(\w+)$"m, symbols)
    ] ==
        []
    return
end

mktempdir() do home
    run(`tar -xzf $ROOT/dist/$NAME-$(Sys.ARCH)-linux.tar.gz -C $home`)
    package = joinpath(home, NAME)
    libraries = filter(
        endswith(".so"),
        readdir(joinpath(package, "deps", "prebuilt"); join = true),
    )

    @testset "release" begin
        @test readdir(home) == [NAME]
        @test length(libraries) >= 2
        @testset "$(basename(library))" for library in libraries
            check_needs(library)
            series = match(r"-([\d.]+)\.so$", library)[1]
            program = readchomp(`$ROOT/deps/setup.sh julia-$series`)
            depot = new_depot(joinpath(home, "depot-$series"))
            julia = `env -i PATH=$home HOME=$home JULIA_DEPOT_PATH=$depot: JULIA_PKG_OFFLINE=true
                JULIA_PKG_SERVER= $program --startup-file=no --project=$home/project-$series`
            seconds = @elapsed begin
                @test passes(
                    `$julia -e 'using Pkg; Pkg.develop(path = ARGS[1]); Pkg.build()' $package`,
                )
                ok, output = outcome(`$julia $package/examples/demo.jl`)
            end
            println(
                "Julia $series installed it and ran the demo in $(round(Int, seconds)) s.",
            )
            @test ok && parse(Float64, match(r"([\d.]+)% of", output)[1]) >= 90
            @test loading(julia) == ("[2]", library)

            other = first(filter(!=(library), libraries))
            with_changed(_ -> read(other), library) do
                @test refuses(julia, "has changed since it was built")
                with_changed(_ -> read("$other.stamp"), "$library.stamp") do
                    @test refuses(julia, "another version of Julia")
                end
            end
        end
    end
end
