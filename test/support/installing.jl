# What test/install.jl and test/dist.jl share.

const ROOT = dirname(dirname(@__DIR__))
const JULIA = `$(Base.julia_cmd()) --startup-file=no`

"Whether `command` succeeded, and what it printed. It is stopped after 15 minutes."
function outcome(command::Cmd; keeps_stderr::Bool = true)
    output = IOBuffer()
    ok = success(pipeline(
        `$(Sys.which("timeout")) 900 $command`;
        stdout = output,
        stderr = keeps_stderr ? output : devnull,
    ))
    return ok, String(take!(output))
end

function passes(command::Cmd)
    ok, output = outcome(command)
    ok || print(output)
    return ok
end

"Makes a depot that has nothing but this one's registries, without which Pkg would fetch General."
function new_depot(path::String)
    cp(joinpath(first(DEPOT_PATH), "registries"), joinpath(mkpath(path), "registries"))
    return path
end

"Calls `f` while `file`, which may be read-only, holds `change` of its text."
function with_changed(f::Function, change::Function, file::String)
    mv(file, "$file~")
    try
        write(file, change(read("$file~", String)))
        return f()
    finally
        mv("$file~", file; force = true)
    end
end

const LOAD = """
    try
        @eval using NativeOps
        @eval println(Array(NDArray([1]) .+ 1))
    catch e
        println(sprint(showerror, e))
    end
    println(join(filter(contains("libnativeops"), Base.Libc.Libdl.dllist()), ' '))
    """

"What `julia` says to a small sum with the package, and the paths of the engines that it then has open."
function loading(julia::Cmd)
    output = last(outcome(`$julia -e $LOAD`; keeps_stderr = false))
    said, opened = rsplit('\n' * chop(output), '\n'; limit = 2)
    return strip(said), opened
end

"Whether the package refuses to load, for `reason`, without opening any engine."
function refuses(julia::Cmd, reason::String)
    said, opened = loading(julia)
    return occursin(reason, said) && occursin("Pkg.build", said) && isempty(opened)
end
