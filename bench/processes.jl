# Starting contestants and talking to them. contestant.jl describes the protocol.

const ROOT = dirname(@__DIR__)
const PEERS = [
    "torch" => "PyTorch",
    "mxnet" => "MXNet",
    "jax" => "JAX",
    "onnx" => "ONNX Runtime",
    "openvino" => "OpenVINO",
]
const NAMES = Dict("nativeops" => "NativeOps", PEERS...)

tool(name::String) = readchomp(`$(joinpath(ROOT, "deps", "setup.sh")) $name`)

function julia(script::String, arguments...; flags::Cmd = ``)
    path = joinpath(@__DIR__, script)
    return `$(Base.julia_cmd()) --startup-file=no --project=$ROOT $flags $path $arguments`
end

function python(peer::String, script::String, arguments...)
    command = `$(tool(peer)) $(joinpath(@__DIR__, "peers", script)) $arguments`
    # Julia sets OpenBLAS's thread count for its children, and a forced core type slows a recent
    # OpenBLAS. MXNet's is old enough to need that setting where a machine has it.
    unset = ["OPENBLAS_NUM_THREADS", "OPENBLAS_DEFAULT_NUM_THREADS", "OPENBLAS_MAIN_FREE"]
    peer == "mxnet" || push!(unset, "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    return setenv(command, filter(pair -> first(pair) ∉ unset, Dict(ENV)))
end

"The prefix of a network's files, which a Python `script` makes once."
function exported(model::String, peer::String, script::String)
    tools = get(ENV, "NATIVEOPS_TOOLS", joinpath(ROOT, ".local"))
    folder = joinpath(mkpath(joinpath(tools, "models")), model)
    if !isdir(folder)
        println(stderr, "Exporting $model into $folder")
        run(python(peer, script, model, joinpath(mkpath("$folder.new"), model)))
        mv("$folder.new", folder)
    end
    return joinpath(folder, model)
end

function start(name::String)
    command = name == "nativeops" ? julia("contestant.jl") : python(name, "with_$name.py")
    return open(pipeline(command; stderr), "r+")
end

"The fields of the next reply."
function receive(process::IO)
    for line in eachline(process)
        startswith(line, "=\t") && return split(line, '\t')[2:end]
    end
    return error("a benchmark process ended early; its messages are above")
end

function ask(process::IO, request...)
    println(process, join(request, '\t'))
    return receive(process)
end

numbers(fields::Vector) = parse.(Float64, fields)

"The numbers that a program replies with."
measure(command::Cmd) = numbers(receive(IOBuffer(read(command))))

"Calls `f(processes, versions)` with the named contestants running."
function with_contestants(f, names::Vector{String})
    processes = map(start, names)
    try
        return f(processes, [only(receive(process)) for process in processes])
    finally
        foreach(process -> close(process.in), processes)
        foreach(wait, processes)
    end
end
