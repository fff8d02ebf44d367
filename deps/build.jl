# Provides the engine for the running Julia, in one of the places that julia/ffi/library.jl searches.
# `Pkg.add`, `Pkg.build` and `make` all run this.
#
#     build.jl                             compiles it, unless a library that matches is there
#     build.jl --prebuilt RUSTC_FLAG...    compiles it for a release, as `make dist` does

const ROOT = dirname(@__DIR__)
const JULIA_SERIES = "$(VERSION.major).$(VERSION.minor)"

include("../julia/ffi/library.jl")

function fail(message::AbstractString)
    println(stderr, "Cannot build NativeOps: ", message)
    # fatou-ignore discouraged-function: a script, whose message should stand alone
    exit(1)
end

function find_cargo()
    # rustup's folder is not on PATH until the next login.
    home = get(ENV, "CARGO_HOME", joinpath(homedir(), ".cargo"))
    return @something(Sys.which("cargo"), Some(Sys.which(joinpath(home, "bin", "cargo"))))
end

function missing_compiler(language::String, variable::String, default::String)
    # As in the crate `cc`, the setting is a file's whole path, or else a program and its arguments.
    setting = strip(get(ENV, variable, ""))
    command = isfile(setting) ? [setting] : split(setting)
    program = isempty(command) ? default : first(command)
    Sys.which(program) === nothing || return nothing
    advice = if Sys.isapple()
        "`xcode-select --install`"
    else
        "`apt install build-essential` or `dnf install gcc gcc-c++`"
    end
    return "the $language compiler `$program` was not found. Install one ($advice), or set $variable."
end

# What must be installed before the engine can be compiled, or `nothing`.
function missing_tool()
    if find_cargo() === nothing
        return "cargo was not found. Install Rust from https://rustup.rs and try again."
    end
    return @something(
        missing_compiler("C", "CC", "cc"),
        Some(missing_compiler("C++", "CXX", "c++")),
    )
end

# A running Julia may have the old library mapped, so files are replaced and never written.
function install(compiled::String, folder::String, sources::String)
    library = joinpath(mkpath(folder), LIBRARY_NAME)
    copied = cp(compiled, "$library.$(getpid())"; force = true)
    write(stamp_file(copied), join(first.(stamp_lines(copied, sources)), '\n'), '\n')
    Base.Filesystem.rename(copied, library)
    Base.Filesystem.rename(stamp_file(copied), stamp_file(library))
    return
end

function compile(folder::String, sources::String, target::String, flags::Vector{String})
    command = `$(find_cargo()) rustc --lib --crate-type cdylib --features julia --release --locked
        --target-dir $target -- $flags`
    # Cargo goes by the times of files. Through build.rs, the checksum makes it go by their contents too.
    settings = ("JLRS_JULIA_DIR" => dirname(Sys.BINDIR), "NATIVEOPS_SOURCES" => sources)
    # Cargo puts it back even if nothing has changed, so one that is there afterwards is of these sources.
    compiled = joinpath(target, "release", "libnativeops.$(Libdl.dlext)")
    rm(compiled; force = true)
    success(pipeline(addenv(Cmd(command; dir = ROOT), settings...); stdout, stderr)) ||
        fail("cargo failed; its messages are above.")
    isfile(compiled) || fail("cargo did not write $compiled. Unset its `build.target`.")
    return install(compiled, folder, sources)
end

function build(
    folder::String,
    sources::String,
    is_clone::Bool,
    flags::Vector{String} = String[],
)
    if haskey(ENV, "CARGO_TARGET_DIR") || is_clone
        target = abspath(get(ENV, "CARGO_TARGET_DIR", joinpath(ROOT, "target")))
        return compile(folder, sources, target, flags)
    end
    # An installed package is built once, so cargo's files need not stay in the depot.
    return mktempdir(target -> compile(folder, sources, target, flags), mkpath(folder))
end

function main(arguments::Vector{String})
    Sys.islinux() ||
        Sys.isapple() ||
        fail("it runs on Linux and macOS. On Windows, use WSL.")
    # The versions that jlrs supports. Pkg does not hold a clone to the bounds in Project.toml.
    v"1.10-" <= VERSION < v"1.13-" || fail("it needs Julia 1.10 to 1.12, not $VERSION.")
    sources, lacking = sources_checksum(ROOT), missing_tool()
    if get(arguments, 1, "") == "--prebuilt"
        lacking === nothing || fail(lacking)
        return build(prebuilt_folder(ROOT), sources, true, arguments[2:end])
    end
    is_clone = any(name -> ispath(joinpath(ROOT, name)), (".git", ".local"))
    library, refusals = find_library(ROOT, sources)
    # A clone's own library is left to cargo if possible, since only cargo knows if its settings changed.
    if library !== nothing
        is_clone && lacking === nothing && dirname(library) != prebuilt_folder(ROOT) ||
            return
    end
    lacking === nothing || fail(rstrip("$lacking $(join(refusals))"))
    is_clone && return build(clone_folder(ROOT), sources, is_clone)
    build(scratch_space(first(DEPOT_PATH), sources), sources, is_clone)
    return claim_scratch_space(first(DEPOT_PATH), ROOT, sources)
end

main(ARGS)
