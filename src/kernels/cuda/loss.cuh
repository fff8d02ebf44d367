// The gradients of losses that compare a prediction with labels.

// What stands for a label that is no class, and for one whose lane has no gradient.
enum { NO_CLASS = -1, SKIPPED = -2 };

template <class L>
void read_label(Index i, const L* labels, i64* classes, i64* marks, Index len, f64 ignored, bool skips, u64* report) {
    const f64 label = f64(labels[i]), whole = trunc(label);
    const bool is_ignored = whole == trunc(ignored);
    if (!(label >= 0 && label < len) && !is_ignored) fail(report, i, 0, label);
    classes[i] = skips && is_ignored ? SKIPPED : whole >= 0 && whole < len ? i64(whole) : NO_CLASS;
    marks[i] = !is_ignored;
}

// A slope is that of the gradient in the prediction. `dy` may be null.
template <class T> T weigh(Index i, const T* y, T target, T scale, const T* dy, bool is_slope) {
    return (is_slope ? 1 : y[i] - target) * scale * (dy ? dy[i] : 1);
}

template <class T, class L>
void difference(Index i, const T* y, const T* dy, T* dx, T scale, bool is_slope, const L* labels) {
    dx[i] = weigh(i, y, T(labels[i]), scale, dy, is_slope);
}

template <class T>
void class_difference(Index i, const T* y, const T* dy, T* dx, T scale, bool is_slope, const i64* classes,
                      const i64* count, Index len, Index inner, T right, T wrong) {
    const Index row = i / inner;
    const i64 label = classes[row / len * inner + i % inner];
    if (count) scale /= T(max(*count, 1ll));
    if (label == SKIPPED) dx[i] = dy ? 0 * dy[i] : 0;
    else dx[i] = weigh(i, y, label == row % len ? right : wrong, scale, dy, is_slope);
}
