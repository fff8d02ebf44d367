# Each target installs what it needs into .local/. docs/contributing.md describes them.
#
#   JULIA=path            the Julia to use, instead of the one on PATH
#   NATIVEOPS_TOOLS=path  where to install Julia, the peers and the linter, instead of .local

# `abspath` would take a path with a space for two.
tools := $(or $(NATIVEOPS_TOOLS),.local)
export NATIVEOPS_TOOLS := $(if $(filter /%,$(firstword $(tools))),,$(CURDIR)/)$(tools)
export MXNET_PYTHON := $(NATIVEOPS_TOOLS)/mxnet/bin/python
export GLUON_PYTHON := $(NATIVEOPS_TOOLS)/gluon/bin/python
export TORCH_PYTHON := $(NATIVEOPS_TOOLS)/torch/bin/python
export EXPORTERS_PYTHON := $(NATIVEOPS_TOOLS)/exporters/bin/python
export ONNX_PYTHON := $(NATIVEOPS_TOOLS)/onnx/bin/python

# rustup's folder is not on PATH until the next login. deps/build.jl looks there too.
export PATH := $(PATH):$(or $(CARGO_HOME),$(HOME)/.cargo)/bin

julia := deps/julia.sh
setup := deps/setup.sh
fatou := "$(NATIVEOPS_TOOLS)/lint/bin/fatou"
julia_folders := $(wildcard bench deps examples ext julia src test)
peer_tests := $(patsubst test/peers/%.jl,test-peers-%,$(wildcard test/peers/*.jl))

# Every target uses the release profile, so that the dependencies are compiled only once.
checked := --locked --config .cargo/checked.toml
unit_tests := cargo test --lib --release --locked

.PHONY: build demo repl test test-rust test-models test-julia test-gpu test-examples test-install peers test-peers \
	$(peer_tests) test-toolkit dist test-dist check-arm test-arm stress bench bench-docs lint format

build:
	@$(julia) deps/build.jl

demo: build
	@$(julia) examples/demo.jl $(if $(DATA),--data "$(DATA)") $(if $(DEVICE),--device "$(DEVICE)")

repl: build
	@$(julia)

# The parts run side by side, and each one's output is printed when it ends.
test: build
	$(MAKE) -o build --jobs --keep-going --output-sync test-rust test-models test-julia JOBS=$(or $(JOBS),2)

test-rust:
	cargo test --workspace --release $(checked)

# The GPU's tests that need no device, but install cuDNN, CUDA 13 or PyTorch.
test-toolkit:
	cargo test --workspace --release $(checked) --lib gpu_tests::toolkit -- --list | grep ': test$$' >/dev/null
	cargo test --workspace --release $(checked) --lib gpu_tests::toolkit -- --ignored

# loom's models of the scheduler. `--profile bench` makes `cargo rustc` build the unit tests.
test-models:
	tests=$$(cargo rustc --lib --features loom --profile bench $(checked) \
		--message-format json-render-diagnostics -- --cfg nativeops_loom \
		| sed -n 's/.*"executable":"\([^"]*\)".*/\1/p') && \
	"$$tests" --list models | grep -q ': test$$' && "$$tests" models

# A temporary environment, because one Manifest.toml cannot serve two versions of Julia.
# The suites' time is nearly all compilation, so they use the package as it is precompiled for users
# and leave their own code unoptimised.
test-julia: build
	$(julia) -e 'using NativeOps'
	$(julia) -e 'using Pkg; Pkg.activate(temp = true); Pkg.develop(path = pwd())' \
		-e 'Pkg.test("NativeOps"; test_args = ARGS, julia_args = `-O0 --check-bounds=auto`)' \
		-- --jobs=$(or $(JOBS),1) $(SUITES)

# The Rust part is the unit tests' program, which needs neither cargo nor Julia to run elsewhere.
# Its device tests are asked for only where there is a GPU, and are otherwise reported as ignored.
test-gpu: build
	$(unit_tests) gpu_tests::device -- --list | grep ': test$$' >/dev/null
	asked=$$($(julia) -e 'using NativeOps; NativeOps.cuda_functional() && print("--ignored")') && \
	$(unit_tests) gpu_tests::device -- $$asked --nocapture --skip benchmark && \
	$(unit_tests) gpu_tests::device::benchmark -- $$asked --nocapture
	$(julia) test/cuda/device.jl

test-examples: build
	$(julia) test/examples.jl

test-install: build
	$(julia) test/install.jl

dist:
	@deps/dist.sh

test-dist: dist
	$(julia) test/dist.jl

check-arm:
	deps/arm.sh check

test-arm:
	deps/arm.sh test

peers:
	@$(setup) mxnet >/dev/null
	@$(setup) gluon >/dev/null
	@$(setup) torch >/dev/null
	@$(setup) onnx >/dev/null
	@$(setup) exporters >/dev/null
	@$(setup) mpich >/dev/null

test-peers: $(peer_tests)

$(peer_tests): test-peers-%: build peers
	$(julia) test/peers/$*.jl

stress: build
	$(julia) -t4 test/stress.jl $(or $(DURATION),600)

bench: build
	@$(julia) bench/run.jl $(BENCH)

bench-docs: build
	@$(julia) bench/run.jl --write-docs

# A macro declares these modules, so rustfmt does not find them by itself.
FAMILIES := $(wildcard src/mxnet/operators/*.rs)

lint:
	cargo fmt --all --check -- $(FAMILIES)
	JLRS_JULIA_DIR=$$($(julia) -e 'print(dirname(Sys.BINDIR))') \
		cargo clippy --workspace --release --locked --all-targets --all-features -- -D warnings
	@$(setup) lint >/dev/null
	$(fatou) lint $(julia_folders)
	$(fatou) format --check $(julia_folders)

format:
	cargo fmt --all -- $(FAMILIES)
	@$(setup) lint >/dev/null
	$(fatou) format $(julia_folders)
