// Pooling regions from bilinear samples. Side `2 * r` is the rows of region `r`, and the next its columns.

// The pixels from `begin` up to `end`.
struct Span { i64 begin, end; };

// Each side has `cells` rows of `len` weights. It has a span for each row, and then one for them all.
template <class T> struct Sides {
    T* weights;
    Span* spans;
    Index cells, len;

    Sides(T* weights, i64* spans, Index cells, Index len) : weights(weights), spans((Span*)spans), cells(cells), len(len) {}
    T& weight(Index side, Index cell, Index pixel) const { return weights[(side * cells + cell) * len + pixel]; }
    Span& span(Index side, Index cell) const { return spans[side * (cells + 1) + cell]; }
    bool reaches(Index side, Index pixel) const { return span(side, cells).begin <= pixel && pixel < span(side, cells).end; }
};

// Each function's last arguments are these sizes, and then those of `Sides`.
#define SIZES Index channels, Index height, Index width, Index rows, Index columns

// The codes of a failure.
enum { NO_IMAGE, NO_SAMPLES };

// The weights and the spans start as zeros.
template <class C, class T, class... Rest>
void weigh_side(Index side, const C* corners, const i64* images, Index batch, f64 scale, f64 samples, f64 most,
                bool is_centered, u64* report, SIZES, T* weights, Rest... rest) {
    const Sides<T> sides(weights, rest...);
    const Index region = side / 2, cells = side % 2 ? columns : rows, len = side % 2 ? width : height;
    const i64 image = images[region];
    if (image < 0 || image >= batch) return fail(report, region * 2, NO_IMAGE, __longlong_as_double(image));
    const f64 low = f64(corners[4 * region + 1 - side % 2]), high = f64(corners[4 * region + 3 - side % 2]);
    const f64 start = low * scale - (is_centered ? 0.5 : 0);
    const f64 length = is_centered ? (high - low) * scale : fmax((high - low) * scale, 1.0);
    if (samples == 0) samples = fmax(ceil(f32(length) / f32(cells)), 0.0f);
    if (!isfinite(start + high) || samples * cells > most) return fail(report, side, NO_SAMPLES, 0);
    auto widen = [](Span& span, i64 pixel) { span = {span.end ? min(span.begin, pixel) : pixel, max(span.end, pixel + 1)}; };
    for (Index at = 0; at < cells * Index(samples); ++at) {
        const f64 place = start + (at + 0.5) * length / (cells * samples);
        if (!(-1 <= place && place <= len)) continue;
        const f64 inside = fmin(fmax(place, 0.0), len - 1.0), fraction = inside - floor(inside);
        for (Index next = 0; next <= (fraction > 0); ++next) {
            const Index cell = at / Index(samples), pixel = Index(inside) + next;
            sides.weight(side, cell, pixel) += (next ? fraction : 1 - fraction) / samples;
            widen(sides.span(side, cell), pixel), widen(sides.span(side, sides.cells), pixel);
        }
    }
}

template <class T, class... Rest> void align_regions(Index i, const T* x, const i64* images, T* y, SIZES, Rest... rest) {
    const Sides<T> sides(rest...);
    const Index column = i % columns, row = i / columns % rows, plane = i / columns / rows, region = plane / channels;
    const Span down = sides.span(2 * region, row), across = sides.span(2 * region + 1, column);
    T sum = 0;
    for (Index r = down.begin; r < down.end; ++r)
        if (const T a = sides.weight(2 * region, row, r); a != 0)
            for (Index c = across.begin; c < across.end; ++c)
                if (const T b = sides.weight(2 * region + 1, column, c); b != 0)
                    sum += a * b * x[((Index(images[region]) * channels + plane % channels) * height + r) * width + c];
    y[i] = sum;
}

// Each pixel collects from the regions over it, in their order.
template <class T, class... Rest>
void spread_regions(Index i, const T* dy, const i64* images, T* dx, Index regions, SIZES, Rest... rest) {
    const Sides<T> sides(rest...);
    const Index c = i % width, r = i / width % height, plane = i / width / height;
    T sum = 0;
    for (Index region = 0; region < regions; ++region) {
        if (images[region] != plane / channels || !sides.reaches(2 * region, r) || !sides.reaches(2 * region + 1, c)) continue;
        for (Index row = 0; row < rows; ++row)
            if (const T a = sides.weight(2 * region, row, r); a != 0)
                for (Index column = 0; column < columns; ++column)
                    if (const T b = sides.weight(2 * region + 1, column, c); b != 0)
                        sum += a * b * dy[((region * channels + plane % channels) * rows + row) * columns + column];
    }
    dx[i] = sum;
}
