# This process's threads, as folders of /proc.

function threads_named(prefix::Union{String, Regex})
    return filter(readdir("/proc/self/task"; join = true)) do thread
        try
            return startswith(read("$thread/comm", String), prefix)
        catch e
            # The thread has ended since it was listed.
            e isa SystemError || rethrow()
            return false
        end
    end
end

workers() = threads_named(r"nativeops-\d")

cores(thread::String) = match(
    r"Cpus_allowed_list:\s*(\S+)",
    read("$thread/status", String),
)[1]
