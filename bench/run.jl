using Statistics: median

const USAGE = """
    make bench BENCH="[NAME...] [--peers=torch,mxnet,jax,onnx,openvino | --alone] [--quick] [--write-docs]"

    A name is a workload or a measurement, as the tables spell it, or a group: `main` (the workloads
    that have a floor), `variations`, `extras` or `sweep`. Without names, all but the sweep runs.
    `--quick` only checks
    that things run and agree: its figures mean nothing."""

"""
A workload, with the least speed-up over the fastest of its `peers` that it must show. `request` is its
name and arguments in workloads.jl, and in the file of each of those peers.
"""
struct Case
    name::String
    unit::String
    floor::Float64
    peers::Vector{String}
    request::Vector{String}
end

const TORCH = ["torch"]
const FRAMEWORKS = ["torch", "mxnet", "jax"]
const RUNTIMES = ["onnx", "openvino"]

module Workloads
    include("workloads.jl")
end

everyday(name::String, floor::Real) = Case(
    name,
    "call",
    floor,
    TORCH,
    Workloads.sweep_request(name),
)

const MAIN = [
    Case("roundtrip", "call", 4, FRAMEWORKS, ["roundtrip"]),
    Case("chain", "call", 6, FRAMEWORKS, ["chain"]),
    Case("mixed", "pair", 5, FRAMEWORKS, ["mixed"]),
    Case("builtin", "call", 6, FRAMEWORKS, ["builtin"]),
    Case("matmul", "product", 0.95, FRAMEWORKS, ["matmul", "float32"]),
    Case("mlp", "step", 1.2, FRAMEWORKS, ["mlp", "128", "float32"]),
    Case("lenet", "step", 1.5, FRAMEWORKS, ["lenet", "64", "float32"]),
    Case("resnet18-mxnet", "image", 1, FRAMEWORKS, ["infer", "resnet18_v1"]),
    Case("resnet18", "image", 1.3, RUNTIMES, ["onnx", "resnet18", "1"]),
    Case("resnet50", "image", 1.15, RUNTIMES, ["onnx", "resnet50", "1"]),
    Case("mobilenet", "image", 1, RUNTIMES, ["onnx", "mobilenet_v2", "1"]),
    Case("vit", "image", 1, RUNTIMES, ["onnx", "vit_small_patch16_224", "1"]),
    Case("minilm", "text", 1, RUNTIMES, ["onnx", "minilm", "1"]),
    Case("minilm-batch-8", "batch", 1, RUNTIMES, ["onnx", "minilm", "8"]),
    Case("encoder-step", "step", 1.3, TORCH, ["encoder-step"]),
    Case("minilm-step", "step", 1.3, TORCH, ["minilm-step", "minilm"]),
    everyday("own-activation", 2),
    Case("many-parameters", "step", 1, TORCH, ["many-parameters"]),
    everyday("thin-product", 1),
]

const VARIATIONS = [
    Case("mlp-batch-50", "step", 0, FRAMEWORKS, ["mlp", "50", "float32"]),
    Case("lenet-batch-25", "step", 0, FRAMEWORKS, ["lenet", "25", "float32"]),
    Case("mlp-float64", "step", 0, FRAMEWORKS, ["mlp", "128", "float64"]),
    Case("lenet-float64", "step", 0, FRAMEWORKS, ["lenet", "64", "float64"]),
    Case("resnet50-mxnet", "image", 0, FRAMEWORKS, ["infer", "resnet50_v1"]),
    Case("mobilenet-mxnet", "image", 0, FRAMEWORKS, ["infer", "mobilenet1.0"]),
]

const SWEEP = [
    everyday(name, 0)
    for (name, _) in Workloads.SWEEP
    if all(case -> case.name != name, MAIN)
]

include("processes.jl")
include("report.jl")
include("extras.jl")

"The request, with the prefix of its network's files in place of that network's name."
function request(case::Case)
    workload, arguments... = case.request
    if workload == "infer"
        arguments[1] = exported(arguments[1], "mxnet", "export.py")
    elseif workload in ("onnx", "minilm-step")
        arguments[1] = exported(arguments[1], "exporters", "export_onnx.py")
    end
    return [workload; arguments]
end

function check_agreement(case::Case, name::String, ours::Vector, theirs::Vector)
    # In training, rounding can put a value on the other side of a ReLU or a maximum.
    tolerance = (case.unit == "step" ? 5.0e-3 : 2.0e-4) * maximum(abs, theirs)
    difference = length(ours) == length(theirs) ? maximum(abs, ours - theirs) : Inf
    difference < tolerance && return
    error("$(case.name): the result is $difference from $(NAMES[name])'s, over $tolerance")
end

"Times one case. The contestants take turns, so that a slow spell of the machine falls on all."
function race(case::Case, names::Vector{String}, processes::Vector, quick::Bool)
    entered = findall(in(["nativeops"; case.peers]), names)
    names, processes = names[entered], processes[entered]
    seconds, count, rounds = quick ? (0.001, 1, 1) : (0.1, 5, case.floor > 0 ? 3 : 2)
    replies = [ask(process, "prepare", 2seconds, request(case)...) for process in processes]
    results = [numbers(reply[2:end]) for reply in replies]
    foreach(i -> check_agreement(case, names[i], results[1], results[i]), 2:length(names))
    samples = [Float64[] for _ in processes]
    for _ in 1:rounds, (process, list) in zip(processes, samples)
        append!(list, numbers(ask(process, "time", seconds, count)))
    end
    println(stderr, rpad(case.name, 16), join(duration.(median.(samples)), "  "))
    return Outcome(case, names, median.(samples), first.(replies))
end

function parse_arguments(arguments::Vector{String})
    names(cases) = [case.name for case in cases]
    groups = Dict(
        "main" => names(MAIN),
        "variations" => names(VARIATIONS),
        "extras" => first.(EXTRAS),
    )
    usual = reduce(vcat, values(groups))
    groups["sweep"] = ["many-parameters"; first.(Workloads.SWEEP)]
    everything = [usual; names(SWEEP)]
    chosen, peers = String[], first.(PEERS)
    for argument in setdiff(arguments, ["--quick", "--write-docs"])
        listed = split(chopprefix(argument, "--peers="), ',')
        if argument == "--alone"
            peers = String[]
        elseif startswith(argument, "--peers=") && listed ⊆ keys(NAMES)
            peers = filter(in(listed), peers)
        elseif argument in everything || haskey(groups, argument)
            append!(chosen, get(groups, argument, [argument]))
        else
            error("`$argument` is unknown.\n\n$USAGE\n\nNames: $(join(everything, ' '))")
        end
    end
    quick, docs = "--quick" in arguments, "--write-docs" in arguments
    docs && length(arguments) > 1 && error("--write-docs takes no other argument")
    return (; chosen = isempty(chosen) ? usual : chosen, peers, quick, docs)
end

"Races the contestants, and returns the outcomes and the sections of a report."
function compare(cases::Vector{Case}, names::Vector{String}, quick::Bool)
    isempty(cases) && return Outcome[], String[]
    foreach(request, cases)
    return with_contestants(names) do processes, versions
        outcomes = [race(case, names, processes, quick) for case in cases]
        contestants = join(("$(NAMES[n]) $v" for (n, v) in zip(names, versions)), ", ")
        sections = ["On $(hardware()), with $contestants:\n", race_table(names, outcomes)]
        length(names) > 1 && push!(sections, settings_table(outcomes))
        return outcomes, sections
    end
end

function main(arguments::Vector{String})
    (; chosen, peers, quick, docs) = parse_arguments(arguments)
    cases = filter(case -> case.name in chosen, [MAIN; VARIATIONS; SWEEP])
    rivals = filter(peer -> any(case -> peer in case.peers, cases), peers)
    outcomes, sections = compare(cases, ["nativeops"; rivals], quick)
    foreach(section -> print('\n', section), sections)
    rows = [["Measurement", "Result", "Target"]]
    for (name, extra) in EXTRAS
        name in chosen && append!(rows, extra(peers, quick))
    end
    if length(rows) > 1
        push!(sections, table(rows))
        print('\n', last(sections))
    end
    docs && write_docs(ROOT, outcomes, sections)
    return
end

main(ARGS)
