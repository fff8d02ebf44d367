// One pass of a reduction of elements `T` to results `R`.

template <class T> struct Plain {
    typedef T A;
    static A start(T x, u64) { return x; }
    template <class R> static R finish(A total, f64 divisor) {
        return divisor == 1 ? R(total) : from_f64<R>(f64(total) / divisor);
    }
};
template <class T> struct Sum : Plain<T> { static T join(T a, T b) { return add(a, b); } };
// The sum for a mean, which must neither wrap nor overflow.
template <class T> struct WideSum : Sum<f64> { static f64 start(T x, u64) { return x; } };
template <class T> struct Squares : Sum<f64> { static f64 start(T x, u64) { return square(x); } };
template <class T> struct Product : Plain<T> { static T join(T a, T b) { return multiply(a, b); } };
template <class T> struct Max : Plain<T> { static T join(T a, T b) { return greatest(a, b); } };
template <class T> struct Min : Plain<T> { static T join(T a, T b) { return least(a, b); } };
template <class T> struct Norm1 : Sum<T> { static T start(T x, u64) { return fabs(x); } };
template <class T> struct WideNorm1 : Sum<f64> { static f64 start(T x, u64) { return fabs(x); } };

// No square is formed, so none can overflow or vanish.
template <class T> struct Norm2 : Norm1<T> {
    static T join(T a, T b) { return isnan(a + b) ? a + b : hypot(a, b); }
};

// The first largest or smallest value. A NaN counts as both.
template <class T, bool LARGEST> struct Locate {
    struct A { T value; u64 row; };
    static A start(T x, u64 row) { return {x, row}; }
    static bool beats(T a, T b) { return b == b && (a != a || (LARGEST ? a > b : a < b)); }
    static A join(A a, A b) {
        return beats(a.value, b.value) || (!beats(b.value, a.value) && a.row < b.row) ? a : b;
    }
    template <class R> static R finish(A best, f64) { return from_f64<R>(best.row); }
};
template <class T> using ArgMax = Locate<T, true>;
template <class T> using ArgMin = Locate<T, false>;

// The first pass reads `x` and the last writes `y`. Between passes, the running values are bytes.
template <template <class> class Kind, class T, class R>
void pass(const Part part, const T* x, R* y, const u8* in, u8* out, f64 divisor, bool is_first, bool is_last) {
    typedef Kind<T> Fold;
    typedef typename Fold::A A;
    auto load = [&](u64 at, u64 row) -> A { return is_first ? Fold::start(x[at], row) : ((const A*)in)[at]; };
    const A total = part.fold<A>(load, [](A a, A b) { return Fold::join(a, b); });
    if (!part.is_leader()) return;
    if (is_last) y[part.index] = Fold::template finish<R>(total, divisor);
    else ((A*)out)[part.index] = total;
}

template <class T> void weighted_root(Index i, const f64* sums, T* y, f64 offset, f64 weight) {
    y[i] = sqrt(offset + weight * checked_sum(sums[i]));
}
