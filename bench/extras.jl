# The measurements besides the races. Each runs fresh processes, and returns rows of a table.

function engine(name::String, quick::Bool, flags::Cmd = ``)
    return julia("engine.jl", name, quick ? 0.001 : 0.1; flags)
end

function threads(peers::Vector{String}, quick::Bool)
    ratio = only(measure(engine("threads", quick, `-t2`)))
    label = "threads: two `threadsafe` operators at once, under `julia -t2`"
    return [[label, "$(times(ratio)) faster", verdict("1.7×", ratio >= 1.7)]]
end

function overlap(peers::Vector{String}, quick::Bool)
    # Otherwise the product would take every core by itself.
    ratio = only(measure(addenv(engine("overlap", quick), "NATIVEOPS_NUM_THREADS" => "1")))
    label = "overlap: a Julia operator beside a product on one engine thread"
    return [[label, "$(times(ratio)) faster", ""]]
end

function steady(label::String, small::Float64, large::Float64)
    target = verdict("within 1.5×", large <= 1.5small)
    return [label, "$(duration(small)), $(duration(large))", target]
end

function queue(peers::Vector{String}, quick::Bool)
    costs = measure(engine("queue", quick))
    return [
        steady("queue: a Julia call among 10³ and among 10⁶", costs[1:2]...),
        steady("queue: a built-in call among 10³ and among 10⁶", costs[3:4]...),
    ]
end

function sizes(peers::Vector{String}, quick::Bool)
    costs = measure(engine("sizes", quick))
    return [steady("sizes: a Julia call on 16 and on 2²⁴ values", costs...)]
end

function peak_megabytes(name::String, case::Case, quick::Bool)
    return with_contestants([name]) do (process,), _
        reply = ask(process, "memory", quick ? 0.001 : 1.0, request(case)...)
        return round.(Int, numbers(reply))
    end
end

function library(peers::Vector{String}, quick::Bool)
    builtin, loaded = measure(engine("library", quick))
    label = "library: a built-in call and a library's, on 16 values"
    target = verdict("under 2 µs more", loaded < builtin + 2.0e-6)
    return [[label, "$(duration(builtin)), $(duration(loaded))", target]]
end

function derived(peers::Vector{String}, quick::Bool)
    function row(label::String, target::String, holds, ours::Float64, other::Float64)
        ratio = times(max(ours, other) / min(ours, other))
        result = "$(duration(ours)), $(duration(other)): $ratio"
        return [
            "derived: the gradient of 1,000 RK4 steps, and $label",
            result,
            verdict(target, holds(ours / other)),
        ]
    end
    forward, gradient = measure(engine("derivation", quick))
    rows = [row("their forward", "at most 30×", <=(30), gradient, forward)]
    "torch" in peers || return rows
    names, case = ["nativeops", "torch"],
        Case("derived", "gradient", 30, TORCH, ["derived"])
    outcome = with_contestants((processes, _) -> race(case, names, processes, quick), names)
    return push!(rows, row("PyTorch's", "at least 30×", <=(1 / 30), outcome.times...))
end

function memory(peers::Vector{String}, quick::Bool)
    return map(filter(
        case -> case.name in ("mlp", "lenet", "resnet18-mxnet", "minilm-step"),
        MAIN,
    )) do case
        (ours, arrays), target = peak_megabytes("nativeops", case, quick), ""
        if "torch" in peers
            theirs = only(peak_megabytes("torch", case, quick))
            target = verdict("PyTorch's $theirs MB", ours <= theirs)
        end
        label = "memory: the peak of $(case.name), above the idle process"
        return [label, "$ours MB, arrays $arrays MB", target]
    end
end

function latency(peers::Vector{String}, quick::Bool)
    runs = [measure(julia("latency.jl")) for _ in 1:(quick ? 1 : 3)]
    function row(label::String, seconds::Float64, limit::Real)
        return ["latency: $label", duration(seconds), verdict("$limit s", seconds < limit)]
    end
    return [
        row("`using NativeOps`", median(first.(runs)), 0.5),
        row("then a new operator's first result", median(last.(runs)), 1),
    ]
end

function loading(peers::Vector{String}, quick::Bool)
    arguments = request(only(filter(case -> case.name == "minilm", MAIN)))[2:end]
    function seconds(name::String)
        first_result() = with_contestants([name]) do (process,), _
            return only(numbers(ask(process, "first", 0, "onnx", arguments...)))
        end
        return median(first_result() for _ in 1:(quick ? 1 : 3))
    end
    ours, target = seconds("nativeops"), ""
    if "onnx" in peers
        theirs = seconds("onnx")
        target = verdict("5 times ONNX Runtime's $(duration(theirs))", ours <= 5theirs)
    end
    return [["loading: from `load_onnx` to MiniLM's first result", duration(ours), target]]
end

const EXTRAS = [
    string(f) => f
    for f in (threads, overlap, queue, sizes, library, derived, memory, latency, loading)
]
