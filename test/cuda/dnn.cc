// A stand-in for cuDNN: convolution's three passes as one loop on the stand-in's stream. It refuses
// what could give other results on a real device: TF32, sums in halves, and the wrong algorithms.

#include <vector>

#include "library.h"

enum { SUCCESS = 0, BAD_PARAM = 2000, NOT_SUPPORTED = 3000, EXECUTION_FAILED = 5000 };
enum { INPUT, WEIGHT, OUTPUT };

struct Array {
    int type, n, c, h, w;
    u64 count() const { return u64(n) * c * h * w; }
};

struct Convolution {
    int py, px, sy, sx, dy, dx, type, groups, math;
};

struct Verdict {
    int algorithm, status;
    float time;
    u64 memory;
    int deterministic, math, reserved[3];
};

// The order that the heuristics suggest. Only the last one can be used.
enum { RANDOM = 6, UNFIT = 7, GREEDY = 4, REFUSED = 5, GOOD = 2 };
constexpr u64 WORKSPACE = 1000;
static u64 searches;

static int suggest(int* count, Verdict* list) {
    ++searches, *count = 0;
    for (int algorithm : {RANDOM, UNFIT, GREEDY, REFUSED, GOOD})
        list[(*count)++] = {algorithm, algorithm == UNFIT ? NOT_SUPPORTED : SUCCESS, 0, 0, algorithm != RANDOM};
    return SUCCESS;
}

static void infer(Convolution c, Array x, Array w, int* y) {
    y[0] = x.n, y[1] = w.n;
    y[2] = (x.h + 2 * c.py - (w.h - 1) * c.dy - 1) / c.sy + 1;
    y[3] = (x.w + 2 * c.px - (w.w - 1) * c.dx - 1) / c.sx + 1;
}

static int run(Handle* handle, int pass, Array x, Array w, Array y, std::vector<u64> addresses, Convolution c,
               int algorithm, u64 workspace, u64 bytes, const void* alpha, const void* beta) {
    if (algorithm == REFUSED) return NOT_SUPPORTED;
    int shape[4];
    infer(c, x, w, shape);
    const int type = x.type, filters = w.n / c.groups;
    if (algorithm != GOOD || bytes < WORKSPACE || std::memcmp(shape, &y.n, sizeof shape) || x.c != w.c * c.groups ||
        w.type != type || y.type != type || c.type != (type == F64 ? F64 : F32) || (type == F32 && c.math != 3) ||
        (addresses[0] | addresses[1] | addresses[2] | workspace) % 16)
        return BAD_PARAM;
    const double scale = factor(type, alpha), keep = factor(type, beta);
    const auto step = [=] {
        std::memset(stand_in_locate(handle->stream, workspace, bytes), 0x5a, bytes);
        const u64 counts[] = {x.count(), w.count(), y.count()};
        char* arrays[3];
        for (int a : {INPUT, WEIGHT, OUTPUT}) arrays[a] = stand_in_locate(handle->stream, addresses[a], counts[a] * size_of(type));
        std::vector<double> sums(counts[pass]);
        for (u64 out = 0; out < y.count(); ++out)
            for (int tap = 0; tap < w.c * w.h * w.w; ++tap) {
                const i64 filter = out / y.w / y.h % y.c, image = out / y.w / y.h / y.c;
                const i64 row = i64(out / y.w % y.h) * c.sy + tap / w.w % w.h * c.dy - c.py;
                const i64 column = i64(out % y.w) * c.sx + tap % w.w * c.dx - c.px;
                if (row < 0 || row >= x.h || column < 0 || column >= x.w) continue;
                const i64 channel = image * x.c + filter / filters * w.c + tap / w.w / w.h;
                const i64 at[] = {(channel * x.h + row) * x.w + column, filter * w.c * w.h * w.w + tap, i64(out)};
                const int a = (pass + 1) % 3, b = (pass + 2) % 3;
                sums[at[pass]] += load(type, arrays[a], at[a]) * load(type, arrays[b], at[b]);
            }
        for (u64 at = 0; at < sums.size(); ++at)
            store(type, arrays[pass], at, scale * sums[at] + (keep == 0 ? 0 : keep * load(type, arrays[pass], at)));
    };
    return stand_in_enqueue(handle->stream, step) ? EXECUTION_FAILED : SUCCESS;
}

#define DESCRIPTOR(kind, Type) \
    int cudnnCreate##kind##Descriptor(Type** d) { return *d = new Type{}, SUCCESS; } \
    int cudnnDestroy##kind##Descriptor(Type* d) { return delete d, SUCCESS; }

// A pass takes the arrays `first` and `second`, and fills `result`. They are `x`, `w` and `y` in some order.
#define PASS(name, pass, first, second, result) \
    int cudnnGetConvolution##name##Algorithm_v7(Handle*, Array*, Array*, Convolution*, Array*, int, int* count, Verdict* list) { \
        return suggest(count, list); \
    } \
    int cudnnGetConvolution##name##WorkspaceSize(Handle*, Array*, Array*, Convolution*, Array*, int algorithm, u64* bytes) { \
        return *bytes = algorithm == GREEDY ? 1ull << 40 : WORKSPACE, SUCCESS; \
    } \
    int cudnnConvolution##name(Handle* handle, const void* alpha, Array* first, u64 first##_at, Array* second, u64 second##_at, \
                               Convolution* c, int algorithm, u64 workspace, u64 bytes, const void* beta, Array* result, u64 result##_at) { \
        return run(handle, pass, *x, *w, *y, {x_at, w_at, y_at}, *c, algorithm, workspace, bytes, alpha, beta); \
    }

extern "C" {

u64 stand_in_searches() { return searches; }

u64 cudnnGetVersion() { return 92000; }
u64 cudnnGetCudartVersion() { return 13000; }
const char* cudnnGetErrorString(int) { return "the stand-in refused"; }
int cudnnCreate(Handle** handle) { return create(handle) ? SUCCESS : 4000; }
int cudnnSetStream(Handle* handle, void* stream) { return handle->stream = stream, SUCCESS; }

DESCRIPTOR(Tensor, Array)
DESCRIPTOR(Filter, Array)
DESCRIPTOR(Convolution, Convolution)

int cudnnSetTensor4dDescriptor(Array* d, int format, int type, int n, int c, int h, int w) {
    return *d = {type, n, c, h, w}, format == 0 && d->count() > 0 ? SUCCESS : BAD_PARAM;
}

int cudnnSetFilter4dDescriptor(Array* d, int type, int format, int n, int c, int h, int w) {
    return cudnnSetTensor4dDescriptor(d, format, type, n, c, h, w);
}

int cudnnSetConvolution2dDescriptor(Convolution* d, int py, int px, int sy, int sx, int dy, int dx, int mode, int type) {
    return *d = {py, px, sy, sx, dy, dx, type, 1, 0}, mode == 1 ? SUCCESS : BAD_PARAM;
}

int cudnnSetConvolutionGroupCount(Convolution* d, int groups) { return d->groups = groups, SUCCESS; }
int cudnnSetConvolutionMathType(Convolution* d, int math) { return d->math = math, SUCCESS; }
int cudnnGetConvolutionNdForwardOutputDim(Convolution* c, Array* x, Array* w, int, int* y) { return infer(*c, *x, *w, y), SUCCESS; }

PASS(Forward, OUTPUT, x, w, y)
PASS(BackwardData, INPUT, w, y, x)
PASS(BackwardFilter, WEIGHT, x, y, w)

}  // extern "C"
