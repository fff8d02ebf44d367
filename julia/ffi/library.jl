# Finding the engine's library. `deps/build.jl` includes this file too, so it needs nothing of the
# package but `JULIA_SERIES`. `root` is the package's folder, wherever that is by now.
#
# Beside each library is a stamp, which says what it was built for and from. A library is opened only
# if its stamp is the one that a build would write here.

using CRC32c: crc32c
using Libdl: Libdl

const PACKAGE_UUID = "6f1c0d5e-8b7a-4c39-9d42-3e5a7b1c9f60"
const LIBRARY_NAME = "libnativeops-$(JULIA_SERIES).$(Libdl.dlext)"
const PLATFORM = lowercase("$(Sys.ARCH)-$(Sys.KERNEL)") *
    (occursin("musl", Sys.MACHINE) ? "-musl" : "")

hexadecimal(checksum::UInt32) = string(checksum; base = 16, pad = 8)

# Tests, Julia code and the files that editors leave about are no part of the library.
function is_engine_source(name::String)
    name in ("tests", "tests.rs") && return false
    return !occursin(r"^[.#]|~$|\.jl$", name)
end

function add_sources(checksum::UInt32, root::String, name::String)
    path = joinpath(root, name)
    isfile(path) && return crc32c(read(path), crc32c("\0$name\0", checksum))
    for entry in (isdir(path) ? filter(is_engine_source, readdir(path)) : String[])
        checksum = add_sources(checksum, root, "$name/$entry")
    end
    return checksum
end

# A checksum of the names and contents of all that the library is compiled from.
function sources_checksum(root::String)
    checksum = UInt32(0)
    for name in ("Cargo.toml", "Cargo.lock", "build.rs", "src")
        checksum = add_sources(checksum, root, name)
    end
    return hexadecimal(checksum)
end

# The lines of a stamp, each with what is wrong if the stamp lacks it.
function stamp_lines(library::String, sources::String)
    return [
        "julia $(JULIA_SERIES)" => "was built for another version of Julia",
        "platform $(PLATFORM)" => "was built for another kind of machine",
        "sources $sources" => "was built from other sources",
        "library $(hexadecimal(open(crc32c, library)))" => "has changed since it was built",
    ]
end

stamp_file(library::String) = library * ".stamp"

# Opens `library` and returns `nothing`, or says why not. Calls find its functions by name alone, so
# precompiled code holds no path.
function try_library(library::String, sources::String)
    isfile(stamp_file(library)) || return "has no stamp to say what it was built from"
    stamp = readlines(stamp_file(library))
    for (line, fault) in stamp_lines(library, sources)
        line in stamp || return fault
    end
    try
        Libdl.dlopen(library, Libdl.RTLD_LAZY | Libdl.RTLD_DEEPBIND | Libdl.RTLD_GLOBAL)
    catch e
        e isa ErrorException || rethrow()
        return "does not load here: " * replace(e.msg, '\n' => ' ')
    end
    return nothing
end

# Where a release has its libraries, where a clone builds them, and where an installed package does.
prebuilt_folder(root::String) = joinpath(root, "deps", "prebuilt")
clone_folder(root::String) = joinpath(root, "deps", "lib")
function scratch_space(depot::String, sources::String)
    return abspath(depot, "scratchspaces", PACKAGE_UUID, "engine-$(PLATFORM)-$sources")
end

# `Pkg.gc` keeps a scratch space only while its depot's log names it, with a project that exists. The
# paths there are absolute, so a depot that has moved needs a new entry.
function claim_scratch_space(depot::String, root::String, sources::String)
    quoted(path) = '"' * replace(path, '\\' => "\\\\", '"' => "\\\"") * '"'
    space, project = quoted(scratch_space(depot, sources)),
        quoted(joinpath(root, "Project.toml"))
    log, now = joinpath(depot, "logs", "scratch_usage.toml"),
        Libc.strftime("%FT%T.000Z", time())
    try
        entries = isfile(log) ? split(read(log, String), "[[") : SubString{String}[]
        any(entry -> startswith(entry, space) && occursin(project, entry), entries) &&
            return
        mkpath(dirname(log))
        entry = "\n[[$space]]\ntime = $now\nparent_projects = [$project]\n"
        open(file -> write(file, entry), log, "a")
    catch e
        # Nothing is collected from a depot that cannot be written.
        e isa InterruptException && rethrow()
    end
    return
end

# Opens the first library that matches. Returns its path or `nothing`, and a sentence on each one that
# was refused.
function find_library(root::String, sources::String)
    spaces = [scratch_space(depot, sources) for depot in DEPOT_PATH]
    refusals = String[]
    for folder in [prebuilt_folder(root); clone_folder(root); spaces]
        library = joinpath(folder, LIBRARY_NAME)
        isfile(library) || continue
        fault = try_library(library, sources)
        if fault === nothing
            depot = findfirst(==(folder), spaces)
            depot === nothing || claim_scratch_space(DEPOT_PATH[depot], root, sources)
            return library, refusals
        end
        push!(refusals, "$library $fault. ")
    end
    return nothing, refusals
end

function open_engine(root::String)
    library, refusals = find_library(root, sources_checksum(root))
    library === nothing || return library
    error(
        "NativeOps has not been built for Julia $(JULIA_SERIES). $(join(refusals))" *
            "Run: import Pkg; Pkg.build(\"NativeOps\")",
    )
end
