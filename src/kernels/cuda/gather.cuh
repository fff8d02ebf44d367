// Selecting rows of lanes by index, and adding gradients to where their elements came from.

// As `Mode` in gather.rs.
enum { CLIP, WRAP, RAISE, ABSENT };

template <class I> i64 as_integer(I index) { return from_f64<i64>(f64(index)); }
inline i64 as_integer(i32 index) { return index; }
inline i64 as_integer(i64 index) { return index; }

// Where index `at` points, or -1 if nowhere. These are also the last arguments of its callers.
template <class I> Index find_row(Index at, Index len, const I* indices, int mode, u64* report) {
    const i64 index = as_integer(indices[at]);
    if (mode == ABSENT || (0 <= index && index < len)) return index;
    if (mode == CLIP) return index < 0 ? 0 : len - 1;
    if (mode == WRAP) return (index % len + len) % len;
    fail(report, at, 0, __longlong_as_double(index));
    return -1;
}

template <class T, class... Rest>
void take(Index i, const T* x, T* y, Index taken, Index inner, Index len, Rest... rest) {
    const Index line = i / inner, row = find_row(line % taken, len, rest...);
    if (row >= 0) y[i] = x[(line / taken * len + row) * inner + i % inner];
}

// Each lane has one index. In the gradient, `to` has the lanes.
template <class T, class... Rest>
void pick(Index i, const T* from, T* to, bool is_gradient, Index inner, Index len, Rest... rest) {
    const Index row = find_row(i, len, rest...), at = (i / inner * len + row) * inner + i % inner;
    if (row >= 0) to[is_gradient ? at : i] = from[is_gradient ? i : at];
}

template <class... Rest> void list_rows(Index i, i64* rows, Rest... rest) { rows[i] = find_row(i, rest...); }

// How many of the indices point before `row`. `order` sorts their `rows`.
inline void count_before(Index row, const i64* rows, const i64* order, i64* counts, Index taken) {
    Index low = 0, high = taken;
    while (low < high) {
        const Index middle = low + (high - low) / 2;
        if (rows[order[middle]] < row) low = middle + 1;
        else high = middle;
    }
    counts[row] = low;
}

// A narrow running sum stops growing, so the sum is an `f64`.
template <class T>
void add_taken(Index i, const T* dy, T* dx, const i64* order, const i64* counts, Index taken, Index inner, Index len) {
    const Index line = i / inner, begin = counts[line % len], end = counts[line % len + 1];
    auto term = [&](Index k) { return dy[(line / len * taken + Index(order[k])) * inner + i % inner]; };
    if (end - begin <= 1) {
        dx[i] = begin == end ? T() : term(begin);
        return;
    }
    f64 sum = 0;
#pragma unroll 4
    for (Index k = begin; k < end; ++k) sum += f64(term(k));
    dx[i] = from_f64<T>(sum);
}

// A NaN beats any number, and the sign decides between zeros.
template <class T>
void find_extreme_taken(Index i, const T* x, i64* y, const i64* order, const i64* counts, Index inner, bool largest) {
    auto is_below = [](T a, T b) { return a < b || (a == b && signbit(f64(a)) && !signbit(f64(b))); };
    i64 best = -1;
    for (Index k = counts[i / inner]; k < counts[i / inner + 1]; ++k) {
        const i64 at = order[k] * inner + i % inner;
        const T value = x[at], bar = best < 0 ? value : x[best];
        const bool beats = bar == bar && (value != value || (largest ? is_below(bar, value) : is_below(value, bar)));
        if (best < 0 || beats) best = at;
    }
    y[i] = best;
}
