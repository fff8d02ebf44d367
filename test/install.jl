# Installs the working tree as its users would, from a git URL into an empty depot, moves that
# depot, and checks the crate that `cargo package` makes. `make test-install` runs this.

using Test

include("support/installing.jl")

"Commits the files of the working tree that git does not ignore to a new repository."
function publish(repository::String)
    files = split(
        read(`git -C $ROOT ls-files -z --cached --others --exclude-standard`, String),
        '\0',
    )
    for file in filter(file -> isfile(joinpath(ROOT, file)), files)
        cp(
            joinpath(ROOT, file),
            joinpath(mkpath(joinpath(repository, dirname(file))), basename(file)),
        )
    end
    git = `git -C $repository -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false`
    run(`$git init --quiet`)
    run(`$git add --all`)
    run(`$git commit --quiet --message Snapshot`)
    return repository
end

const DEPENDENT = """
    module Doubling
    using NativeOps
    struct Double <: NativeOp end
    NativeOps.forward(::Double, in_data, out_data) = out_data[1] .= 2 .* in_data[1]
    double(x) = Array(Double()(NDArray(x)))
    double(Float32[1])    # as a precompilation workload would
    end
    """

files_in(folder::String) = [
    relpath(joinpath(parent, name), folder)
    for (parent, _, names) in walkdir(folder)
    for name in names
]

installed(depot::String) = only(readdir(
    joinpath(depot, "packages", "NativeOps");
    join = true,
))

"The one engine that `depot` has."
engine(depot::String) = joinpath(
    depot,
    only(filter(contains(r"libnativeops-[\d.]+\.so$"), files_in(depot))),
)

mktempdir() do home
    repository = publish(joinpath(home, "NativeOps"))

    # To save minutes, cargo gets the dependencies that are compiled already, and finds above the
    # depot a configuration that leaves the crate itself unoptimised.
    target = mkpath(joinpath(home, "target"))
    compiled = joinpath(get(ENV, "CARGO_TARGET_DIR", joinpath(ROOT, "target")), "release")
    parts = joinpath.(compiled, [".fingerprint", "build", "deps"])
    run(`flock $compiled/.cargo-lock cp -a $parts $(mkpath(joinpath(target, "release")))`)
    cp(
        joinpath(ROOT, ".cargo", "checked.toml"),
        joinpath(mkpath("$home/.cargo"), "config.toml"),
    )
    depot = new_depot(joinpath(home, "depot"))
    package = joinpath(home, "Doubling")
    without_tools = `env PATH=$home CARGO_HOME=$home`

    withenv("JULIA_DEPOT_PATH" => "$depot:", "CARGO_TARGET_DIR" => target) do
        @testset "installation" begin
            @testset "a missing tool is named" begin
                spaced = joinpath(mkpath(joinpath(home, "Ada's tools")), "cc")
                symlink(Sys.which("true"), spaced)
                for (settings, advice) in [
                        `PATH=$home CARGO_HOME=$home` => "Install Rust",
                        `CC=$home/cc` => "C compiler",
                        `CXX=$home/c++` => "C++ compiler",
                        `CC=$spaced CXX=$home/c++` => "C++ compiler",
                    ]
                    ok, output = outcome(`env $settings $JULIA $repository/deps/build.jl`)
                    @test !ok && occursin(advice, output) && count('\n', output) == 1
                end
            end

            @testset "Pkg.add, and a package that depends on it" begin
                @test passes(`$JULIA -e 'using Pkg; Pkg.generate(ARGS[1])' $package`)
                julia = `$JULIA --project=$package -e`
                @test passes(
                    `$julia 'using Pkg; Pkg.add(url = ARGS[1])' file://$repository`,
                )
                @test passes(
                    `$julia 'using NativeOps; @assert Array(NDArray([1]) .+ 1) == [2]'`,
                )
                write(joinpath(package, "src", "Doubling.jl"), DEPENDENT)
                @test passes(
                    `$julia 'Base.compilecache(Base.identify_package("Doubling"))'`,
                )
                @test passes(
                    `$julia 'using Doubling; @assert Doubling.double([1, 2]) == [2, 4]'`,
                )
            end

            @testset "the build goes into a scratch space" begin
                committed = split(
                    read(`git -C $repository ls-files -z`, String),
                    '\0';
                    keepempty = false,
                )
                @test sort(files_in(installed(depot))) == sort(committed)
                @test startswith(engine(depot), joinpath(depot, "scratchspaces"))
                @test length(readdir(dirname(engine(depot)))) == 2
                @test passes(`$without_tools $JULIA $(installed(depot))/deps/build.jl`)
            end

            @testset "a library that does not match is not opened" begin
                julia, library = `$JULIA --project=$package`, engine(depot)
                for (line, reason) in [
                        "julia" => "another version of Julia",
                        "platform" => "another kind of machine",
                        "sources" => "other sources",
                    ]
                    with_changed(
                        text -> replace(text, "$line " => "$line 0"),
                        "$library.stamp",
                    ) do
                        @test refuses(julia, reason)
                    end
                end
                with_changed(bytes -> String(codeunits(bytes)[1:(end ÷ 2)]), library) do
                    @test refuses(julia, "has changed since it was built")
                end
                for source in ["Cargo.lock", "src/engine/mod.rs", "src/extension/frame.cc"]
                    with_changed(text -> text * '\n', joinpath(installed(depot), source)) do
                        @test refuses(julia, "has not been built")
                    end
                end
                @test loading(julia) == ("[2]", library)
            end

            @testset "a prebuilt library needs no tool, unless it does not match" begin
                prebuilt = cp(
                    dirname(engine(depot)),
                    joinpath(repository, "deps", "prebuilt"),
                )
                build = `$without_tools JULIA_DEPOT_PATH=$home/empty: $JULIA $repository/deps/build.jl`
                @test outcome(build) == (true, "")
                with_changed(text -> text * '\n', joinpath(repository, "src", "lib.rs")) do
                    ok, output = outcome(build)
                    @test !ok && occursin(r"Install Rust.*prebuilt.*other sources", output)
                end
                rm(prebuilt; recursive = true)
            end

            @testset "a depot can be copied and moved" begin
                copied, moved = joinpath(home, "copied"), joinpath(home, "a \"moved\" one")
                julia(
                    depot,
                ) = `$without_tools JULIA_DEPOT_PATH=$depot: $JULIA --project=$package`
                caches = files_in(joinpath(depot, "compiled"))
                run(`cp -a $depot $copied`)
                mv(depot, moved)
                for place in (copied, moved)
                    said, opened = loading(julia(place))
                    @test said == "[2]" && opened == engine(place)
                    # Julia 1.10 precompiles every package again after a move.
                    VERSION < v"1.11" ||
                        @test files_in(joinpath(place, "compiled")) == caches
                end

                unclaimed = mkpath(joinpath(dirname(dirname(engine(moved))), "unclaimed"))
                sweep = "using Dates, Pkg; foreach(_ -> Pkg.gc(collect_delay = Day(0)), 1:2)"
                @test passes(`$(julia(moved)) -e $sweep`)
                @test !isdir(unclaimed) && loading(julia(moved)) == ("[2]", engine(moved))
                mv(moved, depot)
            end

            @testset "cargo package" begin
                # Cargo's own verification would compile every dependency again, in another profile.
                manifest = joinpath(repository, "Cargo.toml")
                @test passes(`cargo package --locked --no-verify --manifest-path $manifest`)
                archive = only(filter(
                    contains(r"nativeops-\d.*\.crate$"),
                    readdir("$target/package"; join = true),
                ))
                crate = mkpath(joinpath(home, "crate"))
                run(`tar -xzf $archive -C $crate --strip-components 1`)
                @test passes(`cargo check --release --manifest-path $crate/Cargo.toml`)
            end
        end
    end
end
