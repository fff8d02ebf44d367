# Builds the engine for the running Julia, as deps/lib/libnativeops-MAJOR.MINOR.so.
# `Pkg.add`, `Pkg.build` and `make` all run this.

const ROOT = dirname(@__DIR__)

function fail(message::AbstractString)
    println(stderr, "Cannot build NativeOps: ", message)
    # fatou-ignore discouraged-function: a script, whose message should stand alone
    exit(1)
end

function find_cargo()
    # rustup's folder is not on PATH until the next login.
    home = get(ENV, "CARGO_HOME", joinpath(homedir(), ".cargo"))
    return @something(
        Sys.which("cargo"),
        Sys.which(joinpath(home, "bin", "cargo")),
        fail("cargo was not found. Install Rust from https://rustup.rs and try again."),
    )
end

function check_compiler(language::String, variable::String, default::String)
    command = Base.shell_split(get(ENV, variable, ""))
    program = isempty(command) ? default : first(command)
    Sys.which(program) === nothing || return
    fail(
        "the $language compiler `$program` was not found. Install one (`apt install " *
            "build-essential` or `dnf install gcc gcc-c++`), or set $variable.",
    )
end

function build(cargo::String, target::String)
    command = `$cargo rustc --lib --crate-type cdylib --features julia --release --locked
        --target-dir $target`
    command = addenv(Cmd(command; dir = ROOT), "JLRS_JULIA_DIR" => dirname(Sys.BINDIR))
    success(pipeline(command; stdout, stderr)) ||
        fail("cargo failed; its messages are above.")

    # A running Julia may have the old library mapped, so that file is replaced and never written.
    folder = mkpath(joinpath(ROOT, "deps", "lib"))
    library = joinpath(folder, "libnativeops-$(VERSION.major).$(VERSION.minor).so")
    copied = cp(
        joinpath(target, "release", "libnativeops.so"),
        "$library.$(getpid())";
        force = true,
    )
    Base.Filesystem.rename(copied, library)
    return
end

function main()
    Sys.islinux() || fail("it runs on Linux only. On Windows, use WSL.")
    # The versions that jlrs supports. Pkg does not hold a clone to the bounds in Project.toml.
    v"1.10-" <= VERSION < v"1.13-" || fail("it needs Julia 1.10 to 1.12, not $VERSION.")
    cargo = find_cargo()
    check_compiler("C", "CC", "cc")
    check_compiler("C++", "CXX", "c++")
    if haskey(ENV, "CARGO_TARGET_DIR")
        build(cargo, abspath(ENV["CARGO_TARGET_DIR"]))
    elseif any(name -> ispath(joinpath(ROOT, name)), (".git", ".local"))
        build(cargo, joinpath(ROOT, "target"))
    else
        # An installed package is built once, so cargo's files need not stay in the depot.
        mktempdir(target -> build(cargo, target), @__DIR__)
    end
end

main()
