# The folder that a Python script has filled. It is kept, and filled again when the script changes.
function exported(python::String, script::String)
    name = first(splitext(basename(script)))
    folder = normpath(@__DIR__, "..", "..", ".local", "exports", name)
    stamp = joinpath(folder, basename(script))
    if !isfile(stamp) || read(stamp) != read(script)
        rm(folder; force = true, recursive = true)
        run(`$python $script $(mkpath(folder))`)
        cp(script, stamp)
    end
    return folder
end
