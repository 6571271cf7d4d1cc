// Streams that run their operations as late as CUDA allows: only when something synchronizes with
// them. A missing dependency between streams therefore fails deterministically. The caller must
// hold the driver's mutex.
#pragma once
#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>

namespace emulator {

using Operation = std::function<void()>;

class Stream {
 public:
  // The point at which the stream's first `operation_count` operations have completed.
  struct SyncPoint {
    Stream* stream;
    uint64_t operation_count;

    bool is_complete() const { return stream->completed_count >= operation_count; }
    void synchronize() const { stream->run_until(operation_count); }
  };

  SyncPoint get_end() { return {this, completed_count + pending_operations.size()}; }
  void enqueue(Operation operation) { pending_operations.push_back(std::move(operation)); }
  void add_dependency(SyncPoint awaited) {
    dependencies.push_back({get_end().operation_count, awaited});
    enqueue([] {});
  }

 private:
  struct Dependency {
    uint64_t operation_index;
    SyncPoint awaited;
  };

  // An awaited stream runs before this stream's earlier operations, unless it depends on them.
  void run_until(uint64_t operation_count) {
    while (!dependencies.empty() && dependencies.front().operation_index < operation_count) {
      SyncPoint awaited = dependencies.front().awaited;
      dependencies.pop_front();
      awaited.synchronize();
    }
    for (; completed_count < operation_count; ++completed_count) {
      pending_operations.front()();
      pending_operations.pop_front();
    }
  }

  std::deque<Operation> pending_operations;
  std::deque<Dependency> dependencies;
  uint64_t completed_count = 0;
};

struct Event {
  Stream::SyncPoint point;
  unsigned query_count = 0;

  // Repeated queries run the stream, so that a host that polls makes progress.
  bool query_completion() {
    constexpr unsigned MAX_PENDING_QUERIES = 64;
    if (++query_count > MAX_PENDING_QUERIES) point.synchronize();
    return point.is_complete();
  }
};

inline auto& streams = *new std::map<uintptr_t, Stream>;

// The default streams, with handles 0 to 2, synchronize with each other, so they share one
// `Stream`.
inline Stream& get_stream(void* handle) {
  return streams[std::max<uintptr_t>(uintptr_t(handle), 2)];
}

// Runs the newest stream first, which exposes a missing dependency on the default stream.
inline void synchronize_all_streams() {
  for (auto entry = streams.rbegin(); entry != streams.rend(); ++entry) {
    entry->second.get_end().synchronize();
  }
}

}  // namespace emulator
