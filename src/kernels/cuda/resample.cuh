// Padding one axis of `len` rows to `padded` rows, and its gradient.

enum { CONSTANT, EDGE, REFLECT };

template <class T>
void pad(Index i, const T* x, T* y, Index len, Index padded, Index inner, Index before, int border, T value) {
    const Index line = i / inner;
    Index row = line % padded - before;
    if (border == EDGE) row = min(max(row, Index(0)), len - 1);
    if (border == REFLECT) row = row < 0 ? -row : min(row, 2 * (len - 1) - row);
    y[i] = 0 <= row && row < len ? x[(line / padded * len + row) * inner + i % inner] : value;
}

template <class T>
void pad_backward(Index i, const T* dy, T* dx, Index len, Index padded, Index inner, Index before, int border) {
    const Index line = i / inner, row = line % len, last = len - 1, end = padded - before;
    // Here too, rows count from the data's first.
    auto grad = [&](Index row) { return dy[(line / len * padded + before + row) * inner + i % inner]; };
    T sum = grad(row);
    if (border == EDGE) {
        for (Index copy = -before; row == 0 && copy < 0; ++copy) sum += grad(copy);
        for (Index copy = len; row == last && copy < end; ++copy) sum += grad(copy);
    }
    if (border == REFLECT) {
        if (0 < row && row <= before) sum += grad(-row);
        if (row < last && 2 * last - row < end) sum += grad(2 * last - row);
    }
    dx[i] = sum;
}
