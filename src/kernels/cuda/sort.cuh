// One pass of a stable merge sort of positions. Each finds its new place by counting what precedes it.

// A NaN counts as the largest.
template <class T> bool is_less(T a, T b) { return a == a && (b != b || a < b); }

// `from` is sorted within runs of `run`, and is not read if that is 1. This merges each `ways` of them.
template <class T>
void merge(Index i, const T* x, const i64* from, i64* to, Index len, Index run, int ways, bool descending) {
    const Index at = i % len, lane = i - at, start = at / run / ways * ways * run;
    auto position = [&](Index k) { return run == 1 ? k : Index(from[lane + k]); };
    auto precedes = [&](T a, T b) { return descending ? is_less(b, a) : is_less(a, b); };
    const Index own = position(at);
    const T key = x[lane + own];
    Index place = start + at % run;
#pragma unroll 1
    for (Index way = 0, begin = start; way < ways && begin < len; ++way, begin += run) {
        if (begin <= at && at < begin + run) continue;
        Index low = begin, high = min(begin + run, len);
        while (low < high) {
            const Index middle = low + (high - low) / 2;
            const T other = x[lane + position(middle)];
            if (begin < at ? !precedes(key, other) : precedes(other, key)) low = middle + 1;
            else high = middle;
        }
        place += low - begin;
    }
    to[lane + place] = own;
}
