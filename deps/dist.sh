#!/usr/bin/env bash
# Writes dist/NativeOps-VERSION-ARCH-linux.tar.gz: the package, with an engine for each version of Julia.
#
# The C and C++ compiler is a GCC for glibc 2.17, as old a one as Julia runs on. It has to be GCC, because
# the engine hands libstdc++'s random generators to extension libraries, and catches their exceptions.
set -euo pipefail
cd "$(dirname "$0")/.."
[ "$(uname -s)" = Linux ] || { echo "error: releases are built on Linux." >&2 && exit 1; }

export NATIVEOPS_TOOLS=${NATIVEOPS_TOOLS:-$PWD/.local}
arch=$(uname -m)
name=NativeOps-$(sed -n 's/^version = "\(.*\)"$/\1/p' Project.toml)
gcc=$(deps/setup.sh "gcc-$arch")

# Nothing that suits only this machine may reach the libraries, and incremental builds are slower code.
CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}/dist")
export CARGO_TARGET_DIR CARGO_ENCODED_RUSTFLAGS= CARGO_INCREMENTAL=0
export CC=${gcc}gcc CXX=${gcc}g++ CFLAGS= CXXFLAGS=

package=$CARGO_TARGET_DIR/$name
rm -rf "$package"
mkdir -p "$package" dist
git ls-files -z --cached --others --exclude-standard |
    tar --create --null --files-from - --ignore-failed-read | tar --extract --directory "$package"

built=() absent=()
for series in 1.10 1.11 1.12; do
    if ! julia=$(deps/setup.sh julia-$series); then
        setting=JULIA_${series/./_}
        [ -z "${!setting:-}" ] || exit 1
        absent+=("$series")
        continue
    fi
    JULIA=$julia deps/julia.sh "$package/deps/build.jl" --prebuilt -C "linker=$CC"
    built+=("$series")
done
[ ${#built[@]} != 0 ] || { echo "error: no Julia could be installed." >&2 && exit 1; }

# The libraries contain code of these crates, whose licences ask to go with it.
cargo metadata --locked --format-version 1 --features julia --filter-platform "$arch-unknown-linux-gnu" |
    grep -o '"manifest_path":"[^"]*/registry/[^"]*"' | cut -d '"' -f 4 | while read -r manifest; do
    crate=$(dirname "$manifest")
    printf '\n=== %s: %s\n\n' "${crate##*/}" "$(sed -n 's/^license = //p' "$manifest")"
    find "$crate" -maxdepth 2 -type f \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) -exec cat {} +
done >"$package/deps/prebuilt/LICENSES.txt"

archive=dist/$name-$arch-linux.tar.gz
tar --create --gzip --file "$archive" --owner 0 --group 0 --sort name --directory "$CARGO_TARGET_DIR" "$name"
echo "Wrote $archive, with engines for Julia ${built[*]}."
for series in "${absent[@]}"; do
    echo "warning: Julia $series could not be installed, so its users will have to compile the engine." \
        "To include it, set JULIA_${series/./_}." >&2
done
