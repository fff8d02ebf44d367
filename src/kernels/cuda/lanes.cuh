// Work along one run of axes. The array is `outer` matrices of `len` rows and `inner` columns, and
// each column is a lane. A lane is cut into parts of `chunk` rows, and `width` threads share a part.

// A thread loads `BATCH` elements before it uses any, to keep the memory busy.
enum { THREADS = 256, BATCH = 8 };

struct Part {
    u64 index;  // among all parts, which are in the order (outer, part, inner)
    u64 lane;   // among all lanes, which are in the order (outer, inner)
    u64 start;  // the offset of the lane's first element
    u64 begin, end, inner;
    u32 rank, width;  // this thread's place among those that share the part, and their number
    u32 spread;       // how far apart those are in the block

    Part(u64 outer, u64 len, u64 inner, u64 chunk, u32 width) : inner(inner), width(width) {
        // Neighbouring threads read neighbouring elements.
        const u32 groups = THREADS / width;
        spread = inner == 1 ? 1 : groups;
        rank = threadIdx.x / spread % width;
        index = u64(blockIdx.x) * groups + (inner == 1 ? threadIdx.x / width : threadIdx.x % groups);
        const u64 parts = (len + chunk - 1) / chunk, matrix = index / inner / parts;
        lane = matrix * inner + index % inner;
        start = matrix * len * inner + index % inner;
        begin = index / inner % parts * chunk;
        end = matrix < outer ? min(len, begin + chunk) : begin;
    }

    // The last block has threads that are past all lanes.
    bool is_empty() const { return begin == end; }
    bool is_leader() const { return rank == 0 && !is_empty(); }

    // Calls `use(offset, load(offset, row))` for each of this thread's elements.
    template <class Load, class Use> void each(Load load, Use use) const {
        const u64 step = width * inner;
        u64 row = begin + rank, at = start + row * inner;
        for (; row + (BATCH - 1) * width < end; row += BATCH * width, at += BATCH * step) {
            decltype(load(0, 0)) held[BATCH];
#pragma unroll
            for (int u = 0; u < BATCH; ++u) held[u] = load(at + u * step, row + u * width);
#pragma unroll
            for (int u = 0; u < BATCH; ++u) use(at + u * step, held[u]);
        }
#pragma unroll 1
        for (; row < end; row += width, at += step) use(at, load(at, row));
    }

    // Sets each of this thread's elements of `y` to `value(offset, row)`.
    template <class T, class Value> void fill(T* y, Value value) const {
        each(value, [&](u64 at, T held) { y[at] = held; });
    }

    // Joins `load(offset, row)` over the part, in an order that only the shape decides, and gives
    // the result to each of its threads. Every thread of the block must call it.
    template <class A, class Load, class Join> A fold(Load load, Join join) const {
        __shared__ A shared[THREADS];
        const u32 busy = min(end - begin, u64(width));
        if (rank < busy) {
            A total;
            bool is_first = true;
            each(load, [&](u64, A value) { total = is_first ? value : join(total, value), is_first = false; });
            shared[threadIdx.x] = total;
        }
        for (u32 half = width / 2; half > 0; half /= 2) {
            __syncthreads();
            if (rank < half && rank + half < busy)
                shared[threadIdx.x] = join(shared[threadIdx.x], shared[threadIdx.x + half * spread]);
        }
        __syncthreads();
        return shared[threadIdx.x - rank * spread];
    }

    template <class Load> auto sum(Load load) const {
        typedef decltype(load(0, 0)) A;
        return fold<A>(load, [](A a, A b) { return a + b; });
    }
};
