// What the stand-ins for cuBLAS and cuDNN share. Both libraries number the floats alike.
#pragma once

#include <functional>

#include "numbers.h"

extern "C" {
int stand_in_enqueue(void* stream, std::function<void()> step);
char* stand_in_locate(void* stream, u64 address, u64 size);
int cuMemAlloc_v2(u64* address, u64 size);
}

enum { F32, F64, F16 };

struct Handle {
    void* stream;
    int math;
};

// A handle takes memory of its own on the device, which may be full.
inline bool create(Handle** handle) {
    u64 memory;
    return cuMemAlloc_v2(&memory, 8 << 20) == 0 && (*handle = new Handle{});
}

inline u64 size_of(int type) { return type == F64 ? 8 : type == F32 ? 4 : 2; }
inline double factor(int type, const void* x) { return type == F64 ? *(const double*)x : *(const float*)x; }

inline double load(int type, const char* x, i64 at) {
    return type == F64 ? ((double*)x)[at] : type == F32 ? ((float*)x)[at] : from_half(((uint16_t*)x)[at]);
}

inline void store(int type, char* x, i64 at, double value) {
    const u64 bits = type == F64 ? pun<u64>(value) : type == F32 ? pun<u64>(float(value)) : to_half(value);
    std::memcpy(x + at * size_of(type), &bits, size_of(type));
}
