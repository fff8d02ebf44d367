// What every built-in kernel starts with. NVRTC has no standard headers.

typedef signed char i8;
typedef unsigned char u8;
typedef int i32;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

// A storage type: arithmetic on it happens in f32.
struct f16 {
    unsigned short bits;
    f16() = default;
    f16(f32 x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
    f16(f64 x) { asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(x)); }
    operator f32() const {
        f32 x;
        asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
        return x;
    }
};

#define INFINITY __int_as_float(0x7f800000)

// Converts as Rust's `as` does: floats round, and integers truncate and saturate.
template <class T> T from_f64(f64 x) { return T(x); }
template <class T> T saturate(f64 x, T least, T most) {
    return x != x ? 0 : x <= f64(least) ? least : x >= f64(most) ? most : T(x);
}
template <> i8 from_f64(f64 x) { return saturate<i8>(x, -128, 127); }
template <> u8 from_f64(f64 x) { return saturate<u8>(x, 0, 255); }
template <> i32 from_f64(f64 x) { return saturate<i32>(x, -0x7fffffff - 1, 0x7fffffff); }
template <> i64 from_f64(f64 x) {
    return saturate<i64>(x, -0x7fffffffffffffff - 1, 0x7fffffffffffffff);
}

// Reports that element `index` has failed. Each word of the report starts with the index, so the
// least of each belongs to the first such element, whichever thread comes first.
inline void fail(u64* report, u64 index, u32 code, f64 value) {
    u64 bits = __double_as_longlong(value);
    atomicMin(report + 0, index << 24 | code);
    atomicMin(report + 1, index << 24 | (bits & 0xffffff));
    atomicMin(report + 2, index << 24 | (bits >> 24 & 0xffffff));
    atomicMin(report + 3, index << 24 | bits >> 48);
}

// As in the CPU's squares.rs: an overflow gives NaN, and an infinite element gives infinity.
inline f64 square(f64 x) { return isinf(x) ? -fabs(x) : x * x; }
inline f64 checked_sum(f64 sum) { return sum > 0 ? sum + (sum - sum) : fabs(sum); }
