// Softmax or its logarithm, and their gradients.

template <class T> void softmax(const Part part, const T* x, T* y, T scale, bool is_log) {
    // A NaN may be missed here, but spoils the total.
    const T top = part.fold<T>([&](u64 at, u64) { return x[at]; }, [](T a, T b) { return a > b ? a : b; });
    // Infinite values share all of their lane's weight.
    auto shifted = [&](u64 at) { return x[at] == INFINITY ? T(0) : (x[at] - top) * scale; };
    const T total = part.sum([&](u64 at, u64) { return exp(shifted(at)); });
    const T offset = log(total), share = 1 / total;
    part.each([&](u64 at, u64) { return shifted(at); },
              [&](u64 at, T shift) { y[at] = is_log ? shift - offset : exp(shift) * share; });
}

template <class T>
void softmax_backward(const Part part, const T* y, const T* dy, T* dx, T scale, bool is_log) {
    // A lane of NaNs that a later call passes over has no gradient.
    auto weigh = [&](u64 at, T x) { return x == 0 ? x : y[at] * x; };
    auto term = [&](u64 at, u64) { return is_log ? dy[at] : weigh(at, dy[at]); };
    const T total = part.sum(term);
    part.fill(dx, [&](u64 at, u64 row) {
        return (term(at, row) - (is_log ? exp(y[at]) * total : weigh(at, total))) * scale;
    });
}
