// graphfeed for C++17. docs/cpp.md is the guide, and docs/cpp-api.md the reference.
#pragma once
#include "graphfeed/generated/definitions.hpp"

namespace gf {

// Registers a function that any host in the process can call. Throws if `name` is registered.
inline void register_function(const std::string& name, Function::Body body,
                              const FunctionOptions& options = {}) {
  register_function(name, Function::wrap(std::move(body)), options);
}

}  // namespace gf
