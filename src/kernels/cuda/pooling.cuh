// Pooling, with a thread for each window. In a gradient each pixel collects from the windows over it.

// In the order of `code` in pooling.rs.
enum { MAX, MAX_WITH_ZEROS, SUM, MEAN_OF_INPUTS, MEAN_OF_PADDED, MEAN_OF_KERNEL };

struct Axis {
    Index input, output, kernel, stride, pad;

    // The inputs under a window.
    Index begin(Index window) const { return min(max(window * stride - pad, Index(0)), input); }
    Index end(Index window) const { return min(max(window * stride - pad + kernel, Index(0)), input); }

    // How many of its positions lie in the input or the padding.
    Index padded(Index window) const { return min(max(input + 2 * pad - window * stride, Index(0)), kernel); }

    Index divisor(int kind, Index window) const {
        if (kind == MEAN_OF_INPUTS) return max(end(window) - begin(window), Index(1));
        return kind == MEAN_OF_PADDED ? max(padded(window), Index(1)) : kind == MEAN_OF_KERNEL ? kernel : 1;
    }

    // The first and the last window over an input.
    Index first(Index at) const { return at + pad < kernel ? 0 : (at + pad - kernel) / stride + 1; }
    Index last(Index at) const { return min((at + pad) / stride, output - 1); }
};

// Every function's last arguments are the fields of its vertical axis, and then its horizontal one's.
struct Image { Axis y, x; };

struct Window : Image {
    Index row, column, plane;  // `plane` is the offset of its plane's first pixel

    template <class... Sizes> Window(Index i, Sizes... sizes) : Image{sizes...} {
        const Index line = i / x.output;
        row = line % y.output, column = i % x.output, plane = line / y.output * y.input * x.input;
    }

    // Visits each pixel's offset within its plane.
    template <class Visit> void each(Visit visit) const {
        for (Index down = 0, r = y.begin(row); down < y.kernel && r < y.end(row); ++down, ++r)
            for (Index across = 0, c = x.begin(column); across < x.kernel && c < x.end(column); ++across, ++c)
                visit(r * x.input + c);
    }
};

// The least finite number.
inline f32 lowest(f32) { return -0x1.fffffep127f; }
inline f64 lowest(f64) { return -0x1.fffffffffffffp1023; }

// A winner is the offset within its plane of the first maximum or NaN, or -1 for an empty window.
template <class T, class W, class... Sizes>
void pool(Index i, const T* x, T* y, W* winners, int kind, Sizes... sizes) {
    const Window w(i, sizes...);
    x += w.plane;
    if (kind >= SUM) {
        T sum = 0;
        w.each([&](Index pixel) { sum += x[pixel]; });
        y[i] = sum / (T(w.y.divisor(kind, w.row)) * T(w.x.divisor(kind, w.column)));
        return;
    }
    T best = lowest(T());
    Index winner = -1, count = 0;
    w.each([&](Index pixel) {
        if (const T value = x[pixel]; count++ == 0 || (best == best && !(value <= best))) best = value, winner = pixel;
    });
    if (kind == MAX_WITH_ZEROS) {
        const i64 padded = i64(w.y.padded(w.row)) * w.x.padded(w.column);
        best = padded == 0 ? T(-INFINITY) : count < padded && best < 0 ? T(0) : best;
    }
    y[i] = best;
    if (winners) winners[i] = winner;
}

// A maximum with zeros reads `x` and `y`, and another maximum the winners.
template <class T, class W, class... Sizes>
void pool_backward(Index i, const T* dy, T* dx, const T* x, const T* y, const W* winners, int kind, Sizes... sizes) {
    const Image image{sizes...};
    const Index line = i / image.x.input, row = line % image.y.input, column = i % image.x.input;
    const Index plane = line / image.y.input * image.y.output, pixel = row * image.x.input + column;
    T sum = 0;
#pragma unroll 1
    for (Index r = image.y.first(row); r <= image.y.last(row); ++r)
#pragma unroll 1
        for (Index c = image.x.first(column); c <= image.x.last(column); ++c) {
            const Index at = (plane + r) * image.x.output + c;
            const T grad = dy[at];
            if (kind >= SUM) sum += grad / (T(image.y.divisor(kind, r)) * T(image.x.divisor(kind, c)));
            else if (kind == MAX ? winners[at] == pixel : x[i] == y[at]) sum += grad;
        }
    dx[i] = sum;
}

// Lists the inputs that get each window's gradient, at the start of its `places` in `sources`.
template <class T, class W, class... Sizes>
void list_sources(Index i, i64* sources, Index places, const T* x, const T* y, const W* winners, int kind, Sizes... sizes) {
    const Window w(i, sizes...);
    sources += i * places;
    w.each([&](Index pixel) {
        if (kind == MAX ? winners[i] == pixel : x[w.plane + pixel] == y[i]) *sources++ = w.plane + pixel;
    });
}
