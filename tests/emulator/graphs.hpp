// CUDA graphs of one stream's operations. The caller must hold the driver's mutex.
#pragma once
#include <map>
#include <memory>
#include <vector>

#include "streams.hpp"

namespace emulator {

using UserObject = std::unique_ptr<void, void (*)(void*)>;

struct Graph {
  std::vector<Operation> operations;
  std::vector<std::unique_ptr<UserObject>> user_objects;
  bool is_invalidated = false;
};

// The graph of each stream that is capturing.
inline auto& captures = *new std::map<void*, Graph*>;

inline Graph* find_capture(void* stream) {
  auto entry = captures.find(stream);
  return entry == captures.end() ? nullptr : entry->second;
}

}  // namespace emulator
