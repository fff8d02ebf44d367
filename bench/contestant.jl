# The NativeOps contestant. Each contestant is a process that reads requests and writes replies, a
# line each, with tabs between the fields and `=` before a reply. It first replies with its version.
#
#   prepare SECONDS WORKLOAD ARGUMENT...   the best setting found, then values of the first result
#   time SECONDS COUNT                     about COUNT samples of the prepared work, SECONDS each
#   first SECONDS onnx PREFIX BATCH        the seconds from loading a file to its first result
#   memory SECONDS WORKLOAD ARGUMENT...    the peak resident megabytes above the idle process, and from
#                                          NativeOps also the most that its arrays took

include("workloads.jl")

function kilobytes(field::String)
    line = only(filter(startswith(field), readlines("/proc/self/status")))
    return parse(Int, split(line)[2])
end

function serve()
    wait(AddOne()(NativeOps.zeros(1)))
    idle, work = kilobytes("VmRSS"), nothing
    reply("$(pkgversion(NativeOps)) on Julia $VERSION")
    for line in eachline(stdin)
        request, limit, arguments... = split(line, '\t')
        seconds = parse(Float64, limit)
        if request == "time"
            stop, samples = time() + seconds * parse(Int, only(arguments)), Float64[]
            while isempty(samples) || time() < stop
                push!(samples, sample(work, seconds))
            end
            reply(join(samples, '\t'))
            continue
        end
        if request == "first"
            # Called in this way, it is compiled after the clock has started.
            inputs = onnx_inputs(arguments[2:end]...)
            reply(@elapsed Base.invokelatest(onnx, arguments[2], inputs)[2]())
            continue
        end
        work = WORKLOADS[arguments[1]](arguments[2:end]...)
        result = vec(Array(work[2]()))
        sample(work, seconds)
        if request == "prepare"
            reply("defaults", join(result[1:max(1, end ÷ 1000):end], '\t'))
        else
            reply((kilobytes("VmHWM") - idle) / 1024, memory_stats().peak / 2^20)
        end
    end
end

serve()
