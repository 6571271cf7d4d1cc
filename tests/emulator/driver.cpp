// A mock libcuda.so that runs the kernels' C++ on the CPU, so that a machine without a GPU can test
// the library's GPU logic. It shows missing waits between streams, but no race within a kernel.
#include <cstdlib>
#include <map>
#include <atomic>
#include <mutex>
#include <set>
#include <string>
#include <tuple>
#include <utility>

#include "streams.hpp"
#include "threads.hpp"

using emulator::Event, emulator::stream_of, emulator::Work;

// Copies a launch's arguments, as the driver does.
using Launcher = std::function<Work(unsigned, void**)>;

template <class... Parameters, size_t... I>
static std::tuple<Parameters...> copied(void** arguments, std::index_sequence<I...>) {
  return {*static_cast<Parameters*>(arguments[I])...};
}

template <class... Parameters>
static Launcher launcher(void (*kernel)(Parameters...)) {
  return [kernel](unsigned blocks, void** arguments) -> Work {
    auto own = copied<Parameters...>(arguments, std::index_sequence_for<Parameters...>());
    return [=] { emulator::run_grid(blocks, [&] { std::apply(kernel, own); }); };
  };
}

// Made by the Makefile: it includes kernels/*.cu, and lists each kernel in KERNELS.
#include "kernel_list.inc"

enum Result { SUCCESS = 0, INVALID = 1, NO_MEMORY = 2, NO_CONTEXT = 201, NOT_FOUND = 500, NOT_READY = 600, REGISTERED = 712 };
enum PointerAttribute { DEVICE_POINTER = 3, RANGE_START = 11 };

constexpr size_t GPU_BYTES = size_t(8) << 30;

static std::mutex lock;
static auto& pinned = *new std::map<char*, size_t>;
static thread_local void* current[16];
static thread_local int depth;
static thread_local int capture_mode;

extern "C" {
// For tests: the calls that would invalidate a global-mode capture, and the uses of destroyed streams.
std::atomic<long> mock_capture_violations{0}, mock_destroyed_stream_uses{0};
}

static auto& destroyed_streams = *new std::set<void*>;

static void require_relaxed_capture_mode() {
  constexpr int RELAXED = 2;
  mock_capture_violations += capture_mode != RELAXED;
}

static auto pinned_around(const char* address) {
  auto after = pinned.upper_bound(const_cast<char*>(address));
  bool inside = after != pinned.begin() && address < std::prev(after)->first + std::prev(after)->second;
  return inside ? std::prev(after) : pinned.end();
}

static Result in_context() { return depth ? SUCCESS : NO_CONTEXT; }

static Result locked(const Work& action) {
  std::lock_guard held(lock);
  return action(), in_context();
}

static Result enqueue(void* stream, Work work) {
  return locked([&] { stream_of(stream).add(std::move(work)); });
}

template <class T, class U>
static Result give(T* out, U value) {
  *out = (T)value;
  return SUCCESS;
}

extern "C" {

Result cuInit(unsigned) { return SUCCESS; }
Result cuDriverGetVersion(int* version) { return give(version, 12000); }
Result cuDeviceGetCount(int* count) { return give(count, 1); }
Result cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }
Result cuDeviceGetAttribute(int* multiprocessors, int, int) { return give(multiprocessors, 1); }
Result cuDevicePrimaryCtxRetain(void** context, int) { return give(context, &lock); }
Result cuCtxGetCurrent(void** context) { return give(context, current[depth]); }
Result cuCtxPushCurrent_v2(void* context) { return give(&current[++depth], context); }
Result cuCtxPopCurrent_v2(void** context) { return give(context, current[depth--]); }
Result cuCtxGetDevice(int* device) { return give(device, 0), in_context(); }
Result cuCtxGetStreamPriorityRange(int* low, int* high) { return give(low, 0), give(high, 0); }

Result cuThreadExchangeStreamCaptureMode(int* mode) { return std::swap(*mode, capture_mode), SUCCESS; }

Result cuStreamCreateWithPriority(void** stream, unsigned, int) {
  static std::atomic<uintptr_t> next_handle{16};
  return give(stream, next_handle++), in_context();
}
Result cuStreamIsCapturing(void*, int* status) { return give(status, 0); }
Result cuStreamGetId(void* stream, u64* id) { return give(id, larger(u64(stream), 1)), in_context(); }
Result cuStreamDestroy_v2(void* stream) { return locked([&] { destroyed_streams.insert(stream); }); }
Result cuStreamSynchronize(void* stream) {
  require_relaxed_capture_mode();
  return locked([&] { stream_of(stream).end().reach(); });
}
Result cuStreamQuery(void* stream) { return cuStreamSynchronize(stream); }
Result cuStreamWaitEvent(void* stream, Event* event, unsigned) {
  return locked([&] { stream_of(stream).wait_for(event->point); });
}

Result cuEventCreate(Event** event, unsigned) {
  static auto& events = *new std::deque<Event>;
  return locked([&] { *event = &events.emplace_back(); });
}
Result cuEventRecord(Event* event, void* stream) {
  return locked([&] {
    mock_destroyed_stream_uses += destroyed_streams.count(stream);
    *event = {stream_of(stream).end()};
  });
}
Result cuEventSynchronize(Event* event) {
  require_relaxed_capture_mode();
  locked([&] { event->point.reach(); });
  return SUCCESS;
}
Result cuEventQuery(Event* event) {
  require_relaxed_capture_mode();
  std::lock_guard held(lock);
  return event->query() ? SUCCESS : NOT_READY;
}

// For tests to inject failures and find leaks. A negative budget never runs out.
std::atomic<long> mock_allocations_left{-1}, mock_live_allocations{0}, mock_free_bytes{GPU_BYTES};

Result cuMemGetInfo_v2(size_t* free, size_t* total) { return give(free, long(mock_free_bytes)), give(total, GPU_BYTES); }

Result cuMemAlloc_v2(void** address, size_t bytes) {
  require_relaxed_capture_mode();
  if (mock_allocations_left == 0 || bytes > GPU_BYTES || posix_memalign(address, 256, bytes)) return NO_MEMORY;
  ++mock_live_allocations;
  for (long left = mock_allocations_left; left > 0 && !mock_allocations_left.compare_exchange_weak(left, left - 1);) continue;
  memset(*address, 0xA5, bytes);  // so that reading what nothing wrote shows
  return in_context();
}

Result cuMemFree_v2(void* address) {
  require_relaxed_capture_mode();
  return locked([&] { emulator::run_all_streams(), free(address), --mock_live_allocations; });
}

Result cuMemHostRegister_v2(char* start, size_t bytes, unsigned) {
  std::lock_guard held(lock);
  auto next = pinned.lower_bound(start);
  if (pinned_around(start) != pinned.end() || (next != pinned.end() && next->first < start + bytes)) return REGISTERED;
  pinned[start] = bytes;
  return in_context();
}

Result cuMemHostUnregister(char* start) {
  std::lock_guard held(lock);
  return pinned.erase(start) ? in_context() : INVALID;
}

Result cuMemHostAlloc(char** address, size_t bytes, unsigned) {
  Result result = cuMemAlloc_v2((void**)address, bytes);
  return result ? result : cuMemHostRegister_v2(*address, bytes, 0);
}

Result cuMemFreeHost(char* address) { return cuMemHostUnregister(address), cuMemFree_v2(address); }
Result cuMemHostGetDevicePointer_v2(void** mapped, void* address, unsigned) { return give(mapped, address); }

Result cuPointerGetAttribute(size_t* value, PointerAttribute attribute, char* address) {
  std::lock_guard held(lock);
  auto range = pinned_around(address);
  if (range == pinned.end()) return INVALID;
  if (attribute == DEVICE_POINTER) return give(value, address);
  return attribute == RANGE_START ? give(value, range->first) : give(value, range->second);
}

Result cuMemsetD8Async(void* address, unsigned char byte, size_t bytes, void* stream) {
  return enqueue(stream, [=] { memset(address, byte, bytes); });
}

Result cuMemcpyAsync(char* to, char* from, size_t bytes, void* stream) {
  for (char* start : {to, from}) {
    std::lock_guard held(lock);
    auto range = pinned_around(start);
    if (range != pinned.end() && start + bytes > range->first + range->second) return INVALID;
  }
  return enqueue(stream, [=] { memcpy(to, from, bytes); });
}

Result cuModuleLoadData(void** module, const void* ptx) { return give(module, ptx), in_context(); }

Result cuModuleGetFunction(const Launcher** function, const char* ptx, const char* name) {
  static const auto& kernels = *new std::map<std::string, Launcher>{KERNELS};
  bool in_module = strstr(ptx, (".entry " + std::string(name) + "(").c_str());
  return in_module ? give(function, &kernels.at(name)) : NOT_FOUND;
}

Result cuLaunchKernel(const Launcher* function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned,
                      unsigned, unsigned, void* stream, void** arguments, void**) {
  if (blocks == 0 || threads != emulator::BLOCK) return INVALID;
  return enqueue(stream, (*function)(blocks, arguments));
}

}  // extern "C"
