// Running sums and recurrences along lanes, from their ends if `backwards`.

// One thread's steps along a lane. The runs are in the order (outer, part, inner).
struct Run {
    Index part, first, step, count;

    Run(Index i, Index len, Index inner, Index chunk, bool backwards) {
        const Index parts = (len + chunk - 1) / chunk, line = i / inner;
        part = line % parts, step = backwards ? -inner : inner, count = min(chunk, len - part * chunk);
        first = (line / parts * len + (backwards ? len - 1 - part * chunk : part * chunk)) * inner + i % inner;
    }
};

template <class T, class S, class... Sizes> void run_total(Index i, const T* x, S* totals, Sizes... sizes) {
    const Run own(i, sizes...);
    S total = 0;
    for (Index k = 0; k < own.count; ++k) total = add(total, S(x[own.first + k * own.step]));
    totals[i] = total;
}

// `totals` holds the running sums of the runs' totals, where a lane has several runs.
template <class T, class S>
void running_sums(Index i, const T* x, const S* totals, T* y, Index len, Index inner, Index chunk, bool backwards) {
    const Run own(i, len, inner, chunk, backwards);
    S total = own.part == 0 ? 0 : totals[i - inner];
    for (Index k = 0, at = own.first; k < own.count; ++k, at += own.step) y[at] = total = add(total, S(x[at]));
}

// A thread has a whole lane, since products of links could overflow where no result does.
template <class T>
void recur(Index i, const T* terms, const T* links, T* y, Index len, Index inner, bool backwards) {
    const Run own(i, len, inner, len, backwards);
    // Each lane before this one has a link fewer than it has terms.
    const Index lag = i / inner * inner + (backwards ? 0 : inner);
    T last = y[own.first] = terms[own.first];
    for (Index k = 1, at = own.first + own.step; k < len; ++k, at += own.step)
        y[at] = last = f64(terms[at]) + f64(last) * f64(links[at - lag]);
}
