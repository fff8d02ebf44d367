// Softmax or its logarithm, and their gradients. Before this come `T`, `LOG` and `BACKWARD`.

inline void forward(const Part part, const T* x, T* y, T scale) {
    auto sum = [](T a, T b) { return a + b; };
    // A NaN may be missed here, but spoils the total.
    const T top = part.fold<T>([&](u64 at, u64) { return x[at]; }, [](T a, T b) { return a > b ? a : b; });
    // Infinite values share all of their lane's weight.
    auto shifted = [&](u64 at) { return x[at] == INFINITY ? T(0) : (x[at] - top) * scale; };
    const T total = part.fold<T>([&](u64 at, u64) { return exp(shifted(at)); }, sum);
    const T offset = log(total), share = 1 / total;
    part.each([&](u64 at, u64) { return shifted(at); },
              [&](u64 at, T shift) { y[at] = LOG ? shift - offset : exp(shift) * share; });
}

inline void backward(const Part part, const T* y, const T* dy, T* dx, T scale) {
    // A lane of NaNs that a later call passes over has no gradient.
    auto weigh = [&](u64 at, T x) { return x == 0 ? x : y[at] * x; };
    auto term = [&](u64 at, u64) { return LOG ? dy[at] : weigh(at, dy[at]); };
    const T total = part.fold<T>(term, [](T a, T b) { return a + b; });
    part.each([&](u64 at, u64 row) { return term(at, row) - (LOG ? exp(y[at]) * total : weigh(at, total)); },
              [&](u64 at, T difference) { dx[at] = difference * scale; });
}

__global__ void __launch_bounds__(THREADS) run(LANES, const T* in, const T* dy, T* out, T scale) {
    const Part part(outer, len, inner, chunk, width);
    if (BACKWARD) backward(part, in, dy, out, scale);
    else forward(part, in, out, scale);
}
