"""PyTorch's side of the benchmark in test/rust/gpu/benchmark.rs, timed in the same way."""

import statistics
import time

import torch


def report(name, calls, call):
    def one_round():
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    one_round()
    print(f"{name}={statistics.median(one_round() for _ in range(9))}")


def pair(*shape, dtype=torch.float32):
    return [torch.randn(shape, dtype=dtype, device="cuda") for _ in range(2)]


a, b = pair(16)
print(f"version={torch.__version__}")
report("add, 16 elements", 10_000, lambda: a + b)
report("add and read, 16 elements", 1000, lambda: (a + b).cpu())
x, y = pair(16384, 4096)
report("add, 2^26 elements", 50, lambda: x + y)
report("max(x * y + 1, 0), 2^26 elements", 50, lambda: torch.relu(x * y + 1))
report("sum, 2^26 elements", 50, lambda: x.sum())
report("softmax, 16384 rows of 4096", 50, lambda: x.softmax(-1))
x, y = pair(4096, 4096)
report("matmul, 4096 Float32", 10, lambda: x @ y)
x, y = pair(4096, 4096, dtype=torch.float16)
report("matmul, 4096 Float16", 50, lambda: x @ y)
