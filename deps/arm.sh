#!/usr/bin/env bash
# Checks the engine for ARM, on x86-64 Linux.
#
#   deps/arm.sh check           `cargo check` for aarch64 macOS and Linux, with the feature `julia`
#   deps/arm.sh test [ARG...]   the Rust tests for aarch64 Linux, under QEMU; ARGs go to `cargo test`
set -euo pipefail
cd "$(dirname "$0")/.."

# The standard library is compiled from its sources, so that it always suits the compiler.
PATH=$(deps/setup.sh cross-rust):$PATH
export RUSTC_BOOTSTRAP=1 CARGO_INCREMENTAL=0 CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/arm
options=(-Z build-std --locked --workspace --target aarch64-unknown-linux-gnu)

case ${1:-} in
check)
    # Zig compiles the C and C++ parts. The headers of this machine's Julia serve for both systems.
    PATH=$PATH:$(deps/setup.sh zig)
    CARGO_ZIGBUILD_PYTHON_PATH=$(deps/setup.sh zig)/python
    JLRS_JULIA_DIR=$(deps/julia.sh -e 'print(dirname(Sys.BINDIR))')
    export CARGO_ZIGBUILD_PYTHON_PATH JLRS_JULIA_DIR
    # mimalloc's C needs Apple's SDK, and a check links nothing, so its build script is left out.
    cargo-zigbuild check "${options[@]}" --target aarch64-apple-darwin --features julia \
        --config 'target.aarch64-apple-darwin.mimalloc.rustc-link-lib = []' \
        --config 'profile.dev.package."*".opt-level = 0'
    ;;
test)
    shift
    gcc=$(deps/setup.sh gcc-aarch64)
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=$(deps/setup.sh qemu)
    QEMU_LD_PREFIX=$("${gcc}gcc" -print-sysroot)
    QEMU_SET_ENV=LD_LIBRARY_PATH=$(dirname "$("${gcc}gcc" -print-file-name=libstdc++.so.6)")
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER QEMU_LD_PREFIX QEMU_SET_ENV
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=${gcc}gcc CXX=${gcc}g++
    # The crate is optimised, as it ships. The GPU's tests would need an NVRTC for ARM.
    cargo test "${options[@]}" --release --no-fail-fast "$@" -- --skip gpu_tests::
    ;;
*) echo "usage: $0 check | test [ARG...]" >&2 && exit 2 ;;
esac
