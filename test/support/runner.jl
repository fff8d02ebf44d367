# Running suites, in this process or in several.

using Serialization: deserialize, serialize
using Test
using Test: DefaultTestSet

const SUITES = joinpath(dirname(@__DIR__), "suites")

# Roughly how many seconds the slow suites take. Only the balance of the processes depends on it.
const SECONDS = Dict(
    "derived" => 150,
    "promise" => 150,
    "broadcast" => 120,
    "differentiable" => 120,
    "arrays" => 110,
)

"Removes `--name=value` from `arguments`, and gives the value."
function take_option!(arguments::Vector{String}, name::String, default)
    index = findfirst(startswith("--$name="), arguments)
    return index === nothing ? default : chopprefix(popat!(arguments, index), "--$name=")
end

function run_suite(name::String)
    @testset DefaultTestSet "$name" begin
        suite = Core.eval(
            Main,
            :(
                module $(Symbol(:Suite_, basename(name)))
                using NativeOps, Test
                end
            ),
        )
        seconds = @elapsed Base.include(suite, joinpath(SUITES, "$name.jl"))
        println("$name: ran in $(round(Int, seconds)) s")
        flush(stdout)
    end
    return nothing
end

"Up to `count` lists of `names` that take about equally long. They are the same in every run."
function shares(names::Vector{String}, count::Int)
    count >= 1 || throw(ArgumentError("--jobs must be at least 1"))
    seconds(name) = get(SECONDS, name, 15)
    lists = [String[] for _ in 1:min(count, length(names))]
    for name in sort(names; by = seconds, rev = true)
        push!(argmin(list -> sum(seconds, list; init = 0), lists), name)
    end
    return [intersect(names, list) for list in lists]
end

"A test set that leaves the result of each suite in a file, for the process that started this one."
struct Reporter <: Test.AbstractTestSet
    folder::String

    Reporter(description::String; folder, options...) = new(folder)
end

report_path(folder::AbstractString, name::String) = joinpath(folder, basename(name))

function Test.record(reporter::Reporter, suite::DefaultTestSet)
    return serialize(report_path(reporter.folder, suite.description), suite)
end

Test.record(::Reporter, result) = error("a suite was interrupted: $result")
Test.finish(reporter::Reporter) = reporter

"""
Runs each list of suites in a process of its own, and adds the results to the current test set. A
suite that leaves no result is an error, and a process that ends badly is a failure.
"""
function run_in_processes(lists::Vector{Vector{String}})
    folder, script = mktempdir(), joinpath(dirname(@__DIR__), "runtests.jl")
    julia = `$(Base.julia_cmd()) --warn-overwrite=yes --project=$(Base.active_project())`
    processes = map(lists) do names
        command = `$julia $script --reports=$folder $names`
        return run(pipeline(command; stdout, stderr); wait = false)
    end
    atexit(() -> foreach(kill, processes))
    foreach(wait, processes)
    for name in sort!(reduce(vcat, lists))
        if isfile(report_path(folder, name))
            Test.record(Test.get_testset(), deserialize(report_path(folder, name)))
        else
            @testset "$name" begin
                error("the process for $name ended before that suite did")
            end
        end
    end
    @testset "processes" begin
        foreach(process -> @test(success(process)), processes)
    end
    return nothing
end
