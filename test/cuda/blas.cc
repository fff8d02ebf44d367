// A stand-in for cuBLAS: its one product that the engine uses, as a loop on the stand-in's stream.

#include "library.h"

enum { SUCCESS = 0, ALLOC_FAILED = 3, INVALID_VALUE = 7, EXECUTION_FAILED = 13 };
enum { COMPUTE_F32 = 68, COMPUTE_F64 = 70, DISALLOW_REDUCED_PRECISION = 16 };

extern "C" {

int cublasCreate_v2(Handle** handle) { return create(handle) ? SUCCESS : ALLOC_FAILED; }
int cublasSetStream_v2(Handle* handle, void* stream) { return handle->stream = stream, SUCCESS; }
int cublasSetMathMode(Handle* handle, int math) { return handle->math = math, SUCCESS; }

int cublasGemmStridedBatchedEx(Handle* handle, int ta, int tb, int m, int n, int k, const void* alpha,
                               u64 a, int type, int lda, i64 a_step, u64 b, int b_type, int ldb, i64 b_step,
                               const void* beta, u64 c, int c_type, int ldc, i64 c_step, int batch, int compute, int) {
    if (lda < (ta ? k : m) || ldb < (tb ? n : k) || ldc < m || b_type != type || c_type != type ||
        compute != (type == F64 ? COMPUTE_F64 : COMPUTE_F32))
        return INVALID_VALUE;
    const double scale = factor(type, alpha), keep = factor(type, beta);
    const u64 size = size_of(type);
    // Unless it is told not to, cuBLAS may keep partial sums in the type of the result.
    const bool rounds = type == F16 && !(handle->math & DISALLOW_REDUCED_PRECISION);
    // The first element of one matrix of a batch, all of which must lie in the device's memory.
    const auto matrix = [=](u64 first, i64 skipped, i64 rows, i64 columns, i64 leading) {
        return stand_in_locate(handle->stream, first + skipped * size, ((columns - 1) * leading + rows) * size);
    };
    const auto multiply = [=] {
        for (i64 p = 0; p < batch; ++p) {
            const char* left = matrix(a, p * a_step, ta ? k : m, ta ? m : k, lda);
            const char* right = matrix(b, p * b_step, tb ? n : k, tb ? k : n, ldb);
            char* result = matrix(c, p * c_step, m, n, ldc);
            for (i64 j = 0; j < n; ++j)
                for (i64 i = 0; i < m; ++i) {
                    double sum = 0;
                    for (i64 l = 0; l < k; ++l) {
                        sum += load(type, left, ta ? l + i * lda : i + l * lda) * load(type, right, tb ? j + l * ldb : l + j * ldb);
                        if (rounds) sum = from_half(to_half(sum));
                    }
                    store(type, result, i + j * ldc, scale * sum + (keep == 0 ? 0 : keep * load(type, result, i + j * ldc)));
                }
        }
    };
    return stand_in_enqueue(handle->stream, multiply) ? EXECUTION_FAILED : SUCCESS;
}

}  // extern "C"
