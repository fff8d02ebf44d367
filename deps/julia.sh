#!/usr/bin/env bash
# Runs Julia on this checkout, with a depot of the checkout's own, so that ~/.julia is left alone.
# `make build` must have built the engine for that Julia.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
julia=$("$root/deps/setup.sh" julia)
depot=$(cd "${NATIVEOPS_TOOLS:-$root/.local}" && pwd)/depot

# The package needs standard libraries only. Pkg clones General unless some registry is there.
registry=$depot/registries/Empty/Registry.toml
if [ ! -f "$registry" ]; then
    mkdir -p "${registry%/*}"
    printf 'name = "Empty"\nuuid = "7c1f1f52-5a0b-4c39-9d55-0d6f3c1be0a4"\n[packages]\n' >"$registry"
fi

export JULIA_DEPOT_PATH=$depot: JULIA_PKG_OFFLINE=true JULIA_PKG_SERVER=
exec "$julia" --startup-file=no --project="$root" "$@"
