#!/usr/bin/env bash
# Builds the stand-ins for the CUDA driver, cuBLAS and cuDNN, unless that is done, and prints their folder.
# A process that opens them before it first uses a GPU gets them in place of NVIDIA's.
set -euo pipefail
cd "$(dirname "$0")"

out=${NATIVEOPS_TOOLS:-$(cd ../.. && pwd)/.local}/stand-in-$(cat ./*.cc ./*.h | cksum | cut -d' ' -f1)
mkdir -p "$out"
exec 9>"$out/lock"
flock 9
if [ ! -e "$out/libcudnn.so.9" ]; then
    compile=("${CXX:-c++}" -std=c++17 -O1 -frounding-math -Wall -fPIC -shared -pthread)
    "${compile[@]}" driver.cc -Wl,-soname,libcuda.so -o "$out/libcuda.so"
    "${compile[@]}" blas.cc "$out/libcuda.so" -Wl,-soname,libcublas.so.13 -o "$out/libcublas.so.13"
    "${compile[@]}" dnn.cc "$out/libcuda.so" -Wl,-soname,libcudnn.so.9 -o "$out/libcudnn.so.9"
fi
echo "$out"
