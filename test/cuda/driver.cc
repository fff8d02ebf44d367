// A stand-in for the CUDA driver, for tests on machines without a GPU. It is no part of the product.
//
// It holds its callers to the driver's documented rules:
// - A stream is a thread, which runs its work later. Even a copy touches the host's memory only then.
// - The host cannot follow a device's address, new memory holds rubbish, and an access outside a
//   live allocation of that very device is a fault.
// - A call needs the right context to be current on its thread.
// - A fault is sticky: the rest of the work is dropped, and every later call on any device fails.
// - It has no call that synchronises a whole device.
//
// There are two devices of 256 MiB. The second has no stream-ordered allocation.

#include <atomic>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <thread>

#include "machine.h"

namespace {

enum { SUCCESS, INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT = 201, INVALID_PTX = 218, UNSUPPORTED_PTX = 222, NOT_FOUND = 500, NOT_READY = 600, NOT_SUPPORTED = 801 };

constexpr int DEVICES = 2;
constexpr u64 CAPACITY = 256 << 20;
constexpr u64 ON_DEVICE = 1ull << 62;  // makes an address that the host cannot follow

using Lock = std::unique_lock<std::mutex>;

std::atomic<int> fault{SUCCESS};

// A device, its primary context and its one stream.
struct Device {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<std::function<void()>> work;
    u64 enqueued = 0, finished = 0, used = 0, unreleased = 0;
    bool paused = false;
    std::map<u64, u64> sizes;  // of the allocations, as callers see them
    std::map<u64, u64> live;   // the same, as the stream's work does

    char* locate(u64 address, u64 size) {
        const Lock lock(mutex);
        auto block = live.upper_bound(address);
        if (block == live.begin() || (--block, address + size > block->first + block->second)) throw Fault{ILLEGAL_ADDRESS};
        return (char*)(address - ON_DEVICE);
    }

    int enqueue(std::function<void()> step) {
        const Lock lock(mutex);
        work.push_back(std::move(step)), ++enqueued;
        changed.notify_all();
        return SUCCESS;
    }

    void serve() {
        for (Lock lock(mutex);; ++finished, changed.notify_all()) {
            const bool was_idle = work.empty();
            changed.wait(lock, [&] { return !work.empty() && !paused; });
            const auto step = std::move(work.front());
            work.pop_front();
            lock.unlock();
            // Falls behind the host, as a real device does.
            if (was_idle) std::this_thread::sleep_for(std::chrono::microseconds(200));
            try {
                if (!fault) step();
            } catch (Fault thrown) {
                fault = thrown.status;
            }
            lock.lock();
        }
    }

    // Memory whose release is still on the stream can only be had in stream order.
    int allocate(u64* address, u64 size, bool in_order) {
        const Lock lock(mutex);
        if (size > CAPACITY - used || (!in_order && size + unreleased > CAPACITY)) return OUT_OF_MEMORY;
        void* bytes = std::memset(std::aligned_alloc(256, (size + 255) / 256 * 256), 0x5a, size);
        *address = u64(bytes) + ON_DEVICE;
        used += sizes[*address] = live[*address] = size, unreleased += size;
        return SUCCESS;
    }

    bool forget(u64 address) {
        const Lock lock(mutex);
        used -= sizes[address];
        return sizes.extract(address).mapped() > 0;
    }

    void release(u64 address) {
        const Lock lock(mutex);
        unreleased -= live.extract(address).mapped();
        std::free((void*)(address - ON_DEVICE));
    }
};

struct Event {
    Device* device;
    u64 after;
};

struct Function {
    Device* device;
    const Module* module;
    const Routine* kernel;
    u64 most_shared;
};

Device* const devices = new Device[DEVICES];
thread_local std::vector<Device*> contexts;
std::atomic<u64> waits, modules, downloads;

// No compute capability 7.6 exists, so NVRTC is asked for PTX and not for machine code.
int version = 13090, architecture = 76;

// Whether a call may use what belongs to `device`.
int enter(Device* device) {
    return contexts.empty() || contexts.back() != device ? INVALID_CONTEXT : fault.load();
}

Device* current() { return contexts.empty() ? nullptr : contexts.back(); }

}  // namespace

#define ENTER(device) if (const int status = enter(device)) return status

extern "C" {

// What tests use to steer and watch it.

void stand_in_pause(int ordinal, int paused) {
    const Lock lock(devices[ordinal].mutex);
    devices[ordinal].paused = paused;
    devices[ordinal].changed.notify_all();
}

u64 stand_in_backlog(int ordinal) {
    const Lock lock(devices[ordinal].mutex);
    return devices[ordinal].enqueued - devices[ordinal].finished;
}

u64 stand_in_waits() { return waits; }
u64 stand_in_modules() { return modules; }
u64 stand_in_downloads() { return downloads; }
void stand_in_pretend(int driver, int device) { version = driver, architecture = device; }

// For stand-ins of libraries: enqueues `step`, which may call `stand_in_locate`.
int stand_in_enqueue(Device* stream, std::function<void()> step) { ENTER(stream); return stream->enqueue(step); }
char* stand_in_locate(Device* stream, u64 address, u64 size) { return stream->locate(address, size); }

// Devices and contexts.

int cuInit(unsigned) { return SUCCESS; }
int cuDriverGetVersion(int* value) { return *value = version, SUCCESS; }
int cuDeviceGetCount(int* count) { return *count = DEVICES, SUCCESS; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, SUCCESS; }
int cuDeviceGetName(char* name, int size, int) { return std::snprintf(name, size, "stand-in"), SUCCESS; }

int cuDeviceGetAttribute(int* value, int attribute, int device) {
    switch (attribute) {
    case 75: return *value = architecture / 10, SUCCESS;
    case 76: return *value = architecture % 10, SUCCESS;
    case 115: return *value = device == 0, SUCCESS;  // memory pools
    default: return INVALID_VALUE;
    }
}

int cuGetErrorName(int status, const char** name) {
    static const std::map<int, const char*> names = {
        {INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE"}, {INVALID_CONTEXT, "CUDA_ERROR_INVALID_CONTEXT"},
        {INVALID_PTX, "CUDA_ERROR_INVALID_PTX"}, {ILLEGAL_ADDRESS, "CUDA_ERROR_ILLEGAL_ADDRESS"},
        {MISALIGNED_ADDRESS, "CUDA_ERROR_MISALIGNED_ADDRESS"}, {LAUNCH_FAILED, "CUDA_ERROR_LAUNCH_FAILED"}};
    return names.count(status) ? (*name = names.at(status), SUCCESS) : INVALID_VALUE;
}

int cuGetErrorString(int, const char** text) { return *text = "the stand-in refused", SUCCESS; }
int cuDevicePrimaryCtxRetain(Device** context, int device) { return *context = &devices[device], SUCCESS; }
int cuCtxPushCurrent_v2(Device* context) { return contexts.push_back(context), SUCCESS; }

int cuCtxPopCurrent_v2(Device** context) {
    if (contexts.empty()) return INVALID_CONTEXT;
    return *context = contexts.back(), contexts.pop_back(), SUCCESS;
}

// Streams and events.

int cuStreamCreate(Device** stream, unsigned) {
    ENTER(current());
    std::thread(&Device::serve, *stream = current()).detach();
    return SUCCESS;
}

int cuStreamQuery(Device* stream) { ENTER(stream); return stand_in_backlog(stream - devices) ? NOT_READY : SUCCESS; }
int cuEventCreate(Event** event, unsigned) { ENTER(current()); return *event = new Event{current(), 0}, SUCCESS; }
int cuEventDestroy_v2(Event* event) { return delete event, SUCCESS; }

int cuEventRecord(Event* event, Device* stream) {
    ENTER(stream);
    const Lock lock(stream->mutex);
    return event->after = stream->enqueued, SUCCESS;
}

int cuEventSynchronize(Event* event) {
    Device& device = *event->device;
    Lock lock(device.mutex);
    ++waits;
    device.changed.wait(lock, [&] { return device.finished >= event->after; });
    return fault;
}

// Memory.

int cuMemAlloc_v2(u64* address, u64 size) { ENTER(current()); return current()->allocate(address, size, false); }

int cuMemAllocAsync(u64* address, u64 size, Device* stream) {
    ENTER(stream);
    return stream == devices ? stream->allocate(address, size, true) : NOT_SUPPORTED;
}

int cuMemFree_v2(u64 address) {
    ENTER(current());
    return current()->forget(address) ? (current()->release(address), SUCCESS) : INVALID_VALUE;
}

int cuMemFreeAsync(u64 address, Device* stream) {
    ENTER(stream);
    return stream->forget(address) ? stream->enqueue([=] { stream->release(address); }) : INVALID_VALUE;
}

int cuMemHostAlloc(void** bytes, u64 size, unsigned) { ENTER(current()); return *bytes = std::malloc(size), SUCCESS; }
int cuMemHostGetDevicePointer_v2(u64* address, void* bytes, unsigned) { return *address = u64(bytes), SUCCESS; }

int cuStreamWriteValue32_v2(Device* stream, u64 address, unsigned value, unsigned) {
    return stand_in_enqueue(stream, [=] { __atomic_store_n((unsigned*)address, value, __ATOMIC_RELEASE); });
}

int cuMemcpyHtoDAsync_v2(u64 to, const void* from, u64 size, Device* stream) {
    return stand_in_enqueue(stream, [=] { std::memcpy(stream->locate(to, size), from, size); });
}

int cuMemcpyDtoHAsync_v2(void* to, u64 from, u64 size, Device* stream) {
    ++downloads;
    return stand_in_enqueue(stream, [=] { std::memcpy(to, stream->locate(from, size), size); });
}

int cuMemcpyDtoDAsync_v2(u64 to, u64 from, u64 size, Device* stream) {
    return stand_in_enqueue(stream, [=] { std::memcpy(stream->locate(to, size), stream->locate(from, size), size); });
}

int cuMemsetD8Async(u64 to, unsigned char byte, u64 size, Device* stream) {
    return stand_in_enqueue(stream, [=] { std::memset(stream->locate(to, size), byte, size); });
}

// Kernels.

int cuModuleLoadData(Module** module, const char* ptx) try {
    ENTER(current());
    ++modules;
    // CUDA 13.2 writes PTX 9.2, which an older driver cannot read.
    int major, minor;
    std::sscanf(std::strstr(ptx, ".version"), ".version %d.%d", &major, &minor);
    if ((major + 4) * 1000 + minor * 10 > version) return UNSUPPORTED_PTX;
    return Parser(*(*module = new Module), ptx).parse(), SUCCESS;
} catch (const std::exception& error) {
    std::fprintf(stderr, "the stand-in cannot read this PTX: %s\n", error.what());
    return INVALID_PTX;
}

int cuModuleGetFunction(Function** function, Module* module, const char* name) {
    ENTER(current());
    if (!module->routines.count(name)) return NOT_FOUND;
    return *function = new Function{current(), module, &module->routines[name], DYNAMIC_SHARED}, SUCCESS;
}

int cuFuncSetAttribute(Function* function, int attribute, int value) {
    if (attribute != 8 || value < 0 || value > 64 << 10) return INVALID_VALUE;
    return function->most_shared = value, SUCCESS;
}

int cuLaunchKernel(Function* function, unsigned x, unsigned y, unsigned z, unsigned tx, unsigned ty, unsigned tz,
                   unsigned shared, Device* stream, void** arguments, void**) {
    ENTER(function->device);
    const u64 threads = u64(tx) * ty * tz;
    if (!x || !y || !z || !threads || threads > 1024 || shared > function->most_shared) return INVALID_VALUE;
    Launch launch{function->module, function->kernel, {x, y, z}, {tx, ty, tz}, shared};
    launch.arguments.resize(function->module->local_bytes);
    for (const Variable& parameter : function->kernel->parameters)
        std::memcpy(&launch.arguments[parameter.address], *arguments++, parameter.size);
    return stand_in_enqueue(stream, [=] { launch.run([=](u64 at, u64 size) { return stream->locate(at, size); }); });
}

}  // extern "C"
