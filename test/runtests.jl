# Runs every file of `suites/`, each in a module of its own, or those named on the command line.
# With `--jobs=N`, they are shared among that many processes.

using Test

# The suites and examples use standard libraries that Pkg cannot resolve without a registry.
push!(LOAD_PATH, "@stdlib")
ENV["JULIA_LOAD_PATH"] = join(LOAD_PATH, ':')

include("support/runner.jl")

const JOBS = parse(Int, take_option!(ARGS, "jobs", "1"))
const REPORTS = take_option!(ARGS, "reports", nothing)

# `chainrules` comes last, since the other suites are about the package without those that it loads.
const ALL = sort(first.(splitext.(readdir(SUITES))); by = ==("chainrules"))
const NAMES = isempty(ARGS) ? ALL : copy(ARGS)

if REPORTS === nothing
    @testset "NativeOps" verbose = true begin
        JOBS == 1 ? foreach(run_suite, NAMES) : run_in_processes(shares(NAMES, JOBS))
    end
else
    @testset Reporter "a share" folder = REPORTS begin
        foreach(run_suite, NAMES)
    end
end
