// Normalising layers, batches and neighbourhoods, and their gradients.

// Squares are summed in `f64`, where that of no `f32` overflows or vanishes.

// Some values' number, their mean, and the sum of their squared distances from it.
struct Moments { f64 count, mean, squares; };

inline Moments operator+(Moments a, Moments b) {
    const f64 count = a.count + b.count, gap = b.mean - a.mean, step = gap * (b.count / count);
    return {count, a.mean + (isfinite(gap) ? step : b.mean), a.squares + b.squares + gap * step * a.count};
}

// The sum of some values, and that of their products with others.
template <class T> struct Sums { T plain, weighted; };

template <class T> Sums<T> operator+(Sums<T> a, Sums<T> b) {
    return {a.plain + b.plain, a.weighted + b.weighted};
}

// The moments of `load(offset, row)` over a part. Distances are taken from a centre, so that a large
// mean does not drown the variance. Any element will do if the sums have bits to spare, which saves a pass.
template <class Load> Moments measure(const Part& part, Load load) {
    const f64 count = part.end - part.begin;
    f64 centre = 0;
    if constexpr (sizeof(load(0, 0)) == sizeof(f64)) centre = part.sum(load) / count;
    else if (!part.is_empty()) centre = load(part.start + part.begin * part.inner, part.begin);
    if (!isfinite(centre)) centre = 0;
    const auto sums = part.sum([&](u64 at, u64 row) {
        const f64 gap = load(at, row) - centre;
        return Sums<f64>{gap, gap * gap};
    });
    const f64 step = sums.plain / count;
    return {count, centre + step, relu(sums.weighted - sums.plain * step)};
}

// Samples of `count` channels, each a run of `run` elements. To a `Part` each channel is one lane,
// whose rows are its runs one after another.
struct Channels {
    Index count, run;

    Index locate(const Part& part, Index row) const {
        return (row / run * count + Index(part.lane)) * run + row % run;
    }

    // Sets each of the part's elements of `y` to `value(offset)`.
    template <class T, class Value> void fill(const Part& part, T* y, Value value) const {
        struct Held { Index at; T value; };
        auto load = [&](u64, u64 row) { return Held{locate(part, row), value(locate(part, row))}; };
        part.each(load, [&](u64, Held held) { y[held.at] = held.value; });
    }

    // Leaves the part's sums for `add_sums`. `standardise` takes an element of `x` and its row.
    template <class T, class Standardise>
    void sum(const Part& part, const T* x, const T* dy, f64* partials, Standardise standardise) const {
        const Sums<T> sums = part.sum([&](u64, u64 row) {
            const Index at = locate(part, row);
            return Sums<T>{dy[at], dy[at] * standardise(x[at], row)};
        });
        if (part.is_leader()) ((Sums<f64>*)partials)[part.index] = {sums.plain, sums.weighted};
    }
};

template <class T> void add_sums(const Part part, T* plain, T* weighted, const f64* partials) {
    const auto sums = part.sum([&](u64 at, u64) { return ((const Sums<f64>*)partials)[at]; });
    if (!part.is_leader()) return;
    if (plain) plain[part.lane] = sums.plain;
    if (weighted) weighted[part.lane] = sums.weighted;
}

// Layer normalisation.

// The mean and the deviation of the part's lane, which it also writes if there are arrays for them.
template <class T> struct Standard {
    T mean, deviation;

    Standard(const Part& part, const T* x, f64 eps, T* means, T* deviations) {
        const Moments moments = measure(part, [&](u64 at, u64) { return x[at]; });
        mean = moments.mean, deviation = sqrt(checked_sum(moments.squares) / moments.count + eps);
        if (means && part.is_leader()) means[part.lane] = mean, deviations[part.lane] = deviation;
    }
};

template <class T>
void layer_norm(const Part part, const T* x, const T* gamma, const T* beta, T* y, T* means, T* deviations, f64 eps) {
    const Standard<T> lane(part, x, eps, means, deviations);
    const T precision = 1 / lane.deviation;
    part.fill(y, [&](u64 at, u64 row) { return (x[at] - lane.mean) * precision * gamma[row] + beta[row]; });
}

template <class T>
void layer_norm_backward(const Part part, const T* x, const T* gamma, const T* dy, T* dx, T* means, T* deviations, f64 eps) {
    const Standard<T> lane(part, x, eps, means, deviations);
    if (!dx) return;
    const T precision = 1 / lane.deviation;
    auto z = [&](u64 at) { return (x[at] - lane.mean) * precision; };
    const auto sums = part.sum([&](u64 at, u64 row) { return Sums<T>{dy[at] * gamma[row], dy[at] * gamma[row] * z(at)}; });
    const T offset = sums.plain / T(part.end), slope = sums.weighted / T(part.end);
    part.fill(dx, [&](u64 at, u64 row) { return (dy[at] * gamma[row] - offset - z(at) * slope) * precision; });
}

// Each position in the normalised lanes is a channel here, and each of those lanes a row.
template <class T>
void layer_norm_sums(const Part part, const T* x, const T* dy, const T* means, const T* deviations, Index count, Index run, f64* partials) {
    Channels{count, run}.sum(part, x, dy, partials, [&](T x, u64 row) { return (x - means[row]) / deviations[row]; });
}

// Batch normalisation. Its `statistics` have a row for each of these, and a column for each channel.
enum { GAMMA, MEAN, PRECISION, FACTOR };

template <class T> void batch_moments(const Part part, const T* x, Index count, Index run, f64* partials) {
    const Moments own = measure(part, [&](u64, u64 row) { return x[Channels{count, run}.locate(part, row)]; });
    if (part.is_leader()) ((Moments*)partials)[part.index] = own;
}

template <class T>
void settle(Index c, f64 mean, f64 variance, const T* gamma, T* statistics, T* means, T* spreads,
            Index count, f64 eps, bool has_gamma, bool gives_variance) {
    const T precision = 1 / sqrt(variance + eps);
    statistics[GAMMA * count + c] = gamma[c];
    statistics[MEAN * count + c] = mean;
    statistics[PRECISION * count + c] = precision;
    statistics[FACTOR * count + c] = has_gamma ? precision * gamma[c] : precision;
    if (means) means[c] = mean, spreads[c] = gives_variance ? T(variance) : precision;
}

template <class T, class... Rest> void keep_statistics(Index c, const T* means, const T* variances, Rest... rest) {
    settle(c, means[c], variances[c], rest...);
}

template <class T, class... Rest>
void learn_statistics(const Part part, const f64* partials, f64 momentum, T* means, T* variances, Rest... rest) {
    const auto batch = part.sum([&](u64 at, u64) { return ((const Moments*)partials)[at]; });
    if (!part.is_leader()) return;
    const Index c = part.lane;
    const f64 variance = checked_sum(batch.squares) / batch.count;
    means[c] = means[c] * momentum + batch.mean * (1 - momentum);
    variances[c] = variances[c] * momentum + variance * (1 - momentum);
    settle(c, batch.mean, variance, rest...);
}

template <class T>
void batch_norm(const Part part, const T* x, const T* beta, const T* statistics, T* y, Index count, Index run) {
    if (part.is_empty()) return;
    const T* own = statistics + part.lane;
    const T mean = own[MEAN * count], factor = own[FACTOR * count], shift = beta[part.lane];
    Channels{count, run}.fill(part, y, [&](Index at) { return (x[at] - mean) * factor + shift; });
}

template <class T>
void batch_norm_sums(const Part part, const T* x, const T* dy, const T* statistics, Index count, Index run, f64* partials) {
    const T* own = statistics + (part.is_empty() ? 0 : part.lane);
    const T mean = own[MEAN * count], precision = own[PRECISION * count];
    Channels{count, run}.sum(part, x, dy, partials, [&](T x, u64) { return (x - mean) * precision; });
}

template <class T>
void batch_norm_backward(const Part part, const T* x, const T* dy, const T* statistics, const T* plain,
                         const T* weighted, T* dx, Index count, Index run, T samples, bool learns) {
    if (part.is_empty()) return;
    const T* own = statistics + part.lane;
    const T mean = own[MEAN * count], factor = own[FACTOR * count];
    if (!learns) return Channels{count, run}.fill(part, dx, [&](Index at) { return dy[at] * factor; });
    const T offset = plain[part.lane] / samples, slope = weighted[part.lane] / samples * own[PRECISION * count];
    Channels{count, run}.fill(part, dx, [&](Index at) { return (dy[at] - offset - (x[at] - mean) * slope) * factor; });
}

// `x * (offset + weight * s) ^ -power`, where `s` sums the squares of a lane. Given `dy`, its gradient.
template <class T>
void divide_lane(const Part part, const T* x, const T* dy, T* to, f64 offset, f64 weight, f64 power) {
    const auto sums = part.sum([&](u64 at, u64) { return Sums<f64>{square(x[at]), dy ? f64(x[at]) * dy[at] : 0}; });
    const f64 base = offset + weight * checked_sum(sums.plain), factor = pow(base, -power);
    const f64 pull = 2 * weight * power * sums.weighted * factor / base;
    part.fill(to, [&](u64 at, u64) { return T(dy ? dy[at] * factor - x[at] * pull : x[at] * factor); });
}

// The sum of `term(offset)` over the elements of `i`'s lane that are at most `radius` from it.
template <class Term> f64 sum_nearby(Index i, Index len, Index inner, Index radius, Term term) {
    const Index row = i / inner % len;
    f64 sum = 0;
    for (Index step = -min(row, radius); step <= min(len - 1 - row, radius); ++step) sum += term(i + step * inner);
    return sum;
}

// As `divide_lane`, over neighbours. Given `dy`, it leaves `pulls` for `pull_nearby` to finish with.
template <class T>
void divide_nearby(Index i, const T* x, const T* dy, T* to, f64* pulls, Index len, Index inner, Index radius,
                   f64 offset, f64 weight, f64 power) {
    const f64 squares = sum_nearby(i, len, inner, radius, [&](Index at) { return square(x[at]); });
    const f64 base = offset + weight * checked_sum(squares), factor = pow(base, -power);
    to[i] = (dy ? dy[i] : x[i]) * factor;
    if (dy) pulls[i] = 2 * weight * power * dy[i] * x[i] * factor / base;
}

template <class T> void pull_nearby(Index i, const T* x, const f64* pulls, T* dx, Index len, Index inner, Index radius) {
    dx[i] -= x[i] * sum_nearby(i, len, inner, radius, [&](Index at) { return pulls[at]; });
}
