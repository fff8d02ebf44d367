#!/usr/bin/env bash
# Finds or installs one development tool, and prints its path.
#
#   deps/setup.sh julia          $JULIA, else a `julia` of 1.10 to 1.12 on PATH, else julia-1.12
#   deps/setup.sh julia-1.10     $JULIA_1_10, else that minor version of Julia from conda-forge
#   deps/setup.sh mxnet          a Python with MXNet; likewise `torch`, `jax` and `onnx`
#   deps/setup.sh exporters      a Python with PyTorch's ONNX exporters and libraries of models
#   deps/setup.sh gluon          a Python with MXNet, GluonCV and GluonNLP
#   deps/setup.sh mpich          MPICH's mpirun, from conda-forge
#   deps/setup.sh lint           fatou, the Julia linter and formatter
#   deps/setup.sh nvrtc          a value for CUDA_HOME that has NVRTC, CUDA's run-time compiler
#   deps/setup.sh cudnn          a value for CUDA_HOME that has cuDNN, with CUDA 13's NVRTC and headers
#   deps/setup.sh openvino       a Python with OpenVINO
#   deps/setup.sh gcc-x86_64     the common start of the paths of a GCC for glibc 2.17; likewise `gcc-aarch64`
#   deps/setup.sh cross-rust     a folder with a cargo and a rustc that have the standard library's sources
#   deps/setup.sh zig            a folder with cargo-zigbuild, whose C compiler has the headers of macOS
#   deps/setup.sh qemu           Debian's emulator of aarch64 programs
#   deps/setup.sh fashion-mnist  the folder of Debian's Fashion-MNIST files
#
# Everything goes into $NATIVEOPS_TOOLS, by default the ignored folder .local of the checkout.
set -euo pipefail

tools=${NATIVEOPS_TOOLS:-$(cd "$(dirname "$0")/.." && pwd)/.local}
mkdir -p "$tools"
tools=$(cd "$tools" && pwd)

fail() {
    echo "error: $*" >&2
    exit 1
}

has() { command -v "$1" >/dev/null; }

# conda_create PREFIX ADVICE PACKAGE...: ADVICE is what to do on a machine without conda.
conda_create() {
    local prefix=$1 advice=$2 client
    shift 2
    for client in micromamba mamba conda; do
        if has $client; then
            $client create --quiet --yes --prefix "$prefix" --override-channels -c conda-forge "$@"
            return
        fi
    done
    fail "found none of micromamba, mamba and conda to install $* with. $advice"
}

# pip_create PREFIX PYTHONS PACKAGE...: PYTHONS is a regular expression of the versions that do.
pip_create() {
    local prefix=$1 pythons=$2
    shift 2
    if ! { python3 --version 2>/dev/null | grep -Eq " ($pythons)\." && python3 -m venv "$prefix"; }; then
        rm -rf "$prefix"
        conda_create "$prefix" "Install one of them, or Python 3.11 with venv." python=3.11 pip
    fi
    "$prefix/bin/python" -m pip install --quiet "$@"
}

# vision_create PREFIX PACKAGE...: conda-forge has a PyTorch without CUDA, and pip has newer exporters.
vision_create() {
    local prefix=$1
    shift
    conda_create "$prefix" "Install one of them." 'pytorch-cpu>=2.13' torchvision pip
    "$prefix/bin/python" -m pip install --quiet "$@"
}

# deb_unpack PREFIX PACKAGE: takes a Debian package's files, with no need to be root.
deb_unpack() {
    has apt-get || fail "apt-get is needed to fetch $2."
    local options=(-qq -o "Dir::State::lists=$1/lists" -o "Dir::Cache=$1/lists" -o APT::Sandbox::User=)
    mkdir -p "$1/lists/partial"
    (cd "$1/lists" && apt-get "${options[@]}" update && apt-get "${options[@]}" download "$2")
    dpkg-deb --extract "$1"/lists/*.deb "$1"
    rm -rf "$1/lists"
}

# gluon_create PREFIX PACKAGE...: GluonNLP compiles only with an old Python, and both toolkits ask for
# packages that their models do not need.
gluon_create() {
    local prefix=$1
    shift
    conda_create "$prefix" "Install one of them." python=3.8 pip
    "$prefix/bin/python" -m pip install --quiet --no-compile "${@:3}"
    "$prefix/bin/python" -m pip install --quiet --no-deps --no-build-isolation "$1" "$2"
}

# gcc_create PREFIX PACKAGE...: conda-forge's GCC would have what it links search PREFIX for libraries.
gcc_create() {
    local prefix=$1
    shift
    conda_create "$prefix" "Install one of them." "$@"
    sed -i 's/%{!static:-rpath [^}]*}//' "$prefix"/lib/gcc/*/*/specs
}

# provide NAME PATH INSTALLER ARGUMENT...: runs the installer unless this very command has
# already finished, so that an interrupted install or a changed version starts again.
provide() {
    local prefix=$tools/$1 path=$2 installer=$3
    shift 3
    (
        if has flock; then flock 9; fi
        if [ "$(cat "$prefix/.installed" 2>/dev/null)" != "$*" ]; then
            echo "Installing ${prefix##*/} into $prefix"
            rm -rf "$prefix"
            $installer "$prefix" "$@"
            echo "$*" >"$prefix/.installed"
        fi
    ) >&2 9>"$prefix.lock"
    echo "$prefix/$path"
}

provide_julia() {
    provide "julia-$1" bin/julia conda_create \
        "Install Julia 1.10 to 1.12 from https://julialang.org/install and put it on PATH, or pass JULIA=/path/to/julia." \
        "julia=$1"
}

is_supported_julia() {
    "$1" --version 2>/dev/null | grep -Eq ' version 1\.1[0-2]\.'
}

case ${1:-} in
julia)
    if [ -n "${JULIA:-}" ]; then
        is_supported_julia "$JULIA" || fail "JULIA=$JULIA does not run Julia 1.10, 1.11 or 1.12."
        command -v "$JULIA"
    elif is_supported_julia julia; then
        command -v julia
    else
        provide_julia 1.12
    fi
    ;;
julia-1.*)
    series=${1#julia-}
    setting=JULIA_${series/./_}
    if [ -n "${!setting:-}" ]; then
        "${!setting}" --version | grep -Fq " $series." || fail "$setting does not run Julia $series."
        command -v "${!setting}"
    else
        provide_julia "$series"
    fi
    ;;
mxnet) provide mxnet bin/python pip_create '3\.(8|9|10|11)' mxnet==1.9.1 numpy==1.23.5 ;;
torch) provide torch bin/python conda_create "Install one of them." 'pytorch-cpu>=2.13' numpy safetensors ;;
jax) provide jax bin/python pip_create '3\.1[1-9]' 'jax>=0.10' ;;
onnx) provide onnx bin/python pip_create '3\.1[1-9]' onnx==1.24.0 onnxruntime==1.32.0 safetensors ;;
exporters) provide exporters bin/python vision_create timm==1.0.32 transformers==5.27.1 onnxscript==0.7.2 ;;
nvrtc) provide nvrtc . conda_create "Install one of them, or set CUDA_HOME to a CUDA toolkit." cuda-nvrtc=12 ;;
cudnn) provide cudnn . conda_create "Install one of them." cudnn=9 'cuda-version>=13.1,<14' cuda-cudart-dev ;;
gluon)
    provide gluon bin/python gluon_create gluoncv==0.10.5.post0 gluonnlp==0.10.0 mxnet==1.9.1 numpy==1.23.5 \
        'cython<3' matplotlib opencv-python-headless==4.10.0.84 portalocker scipy tqdm yacs
    ;;
mpich) provide mpich bin/mpirun conda_create "Install one of them." 'mpich>=4' ;;
lint) provide lint bin/fatou pip_create '3\.(9|1[0-9])' fatou==0.24.0 ;;
openvino) provide openvino bin/python pip_create '3\.1[1-9]' openvino ;;
gcc-x86_64 | gcc-aarch64)
    arch=${1#gcc-}
    provide "$1" "bin/$arch-conda-linux-gnu-" gcc_create \
        "gxx_impl_linux-${arch#x86_}=14" "sysroot_linux-${arch#x86_}=2.17"
    ;;
cross-rust) provide cross-rust bin conda_create "Install one of them." rust=1.95 rust-src=1.95 ;;
zig) provide zig bin pip_create '3\.(9|1[0-9])' cargo-zigbuild==0.24.1 ziglang==0.15.2 ;;
qemu) provide qemu usr/bin/qemu-aarch64-static deb_unpack qemu-user-static ;;
fashion-mnist)
    folder=usr/share/datasets/fashion-mnist
    if [ -d /$folder ]; then echo /$folder; else provide "$1" $folder deb_unpack dataset-fashion-mnist; fi
    ;;
*) fail "no tool is called '${1:-}'; the top of $0 lists them." ;;
esac
