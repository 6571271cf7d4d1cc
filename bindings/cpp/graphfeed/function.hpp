// A call's context, and untyped calls: `gf::Function("name")(a, b)`.
#pragma once
#include <functional>
#include <new>
#include <optional>

#include "value.hpp"

namespace gf {

// The device, stream and allocator of a call. Its defaults are those of a NULL `GfContext`.
struct Context : GfContext {
  Context() : GfContext{sizeof(GfContext), {0, 0}, nullptr, nullptr} {}
  Context(const GfContext& context) : GfContext(context) {}

  // Returns a context that runs each call on GPU `gpu_index`, ordered on the `cudaStream_t` or
  // `CUstream` `cuda_stream`.
  static Context for_stream(int32_t gpu_index, void* cuda_stream) {
    return GfContext{sizeof(GfContext), {GF_CUDA, gpu_index}, cuda_stream, nullptr};
  }
};

namespace detail {

inline const GfFunction* find_function(const char* name) {
  if (gf_abi_version() != GF_ABI_VERSION)
    throw Error(GF_RUNTIME_ERROR, "gf_abi_version() differs from the header's GF_ABI_VERSION");
  const GfFunction* function;
  check(gf_func_get(name, &function));
  return function;
}

}  // namespace detail

class Function {
 public:
  using Body = std::function<Value(const std::vector<Value>& args, const GfContext& context)>;

  // Looks up `name` in the function table. Reuse the result: calls through it take no lock.
  explicit Function(const char* name) : handle_(detail::find_function(name)) {}
  explicit Function(const std::string& name) : Function(detail::to_c_string(name)) {}
  // Takes a function value that a call or `wrap` returned.
  explicit Function(Value function)
      : owner_(std::move(function)), handle_(owner_.raw().as.function) {
    if (owner_.raw().tag != GF_FUNCTION) throw Error(GF_TYPE_ERROR, "expected a function");
  }

  // Returns a copy that passes `context` to every call.
  Function with(const GfContext& context) const {
    Function bound = *this;
    bound.context_ = context;
    return bound;
  }

  template <class... Args>
  Value operator()(const Args&... args) const {
    // An argument that is not a Value becomes a temporary one, which lasts until the call returns.
    return call_packed({static_cast<const Value&>(args).raw()...});
  }

  // Returns a function value that runs `body`. An exception becomes the call's error status.
  static Value wrap(Body body) {
    auto destroy = [](void* user) { delete static_cast<Body*>(user); };
    return Value::made_by([&](GfValue* out) {
      return gf_func_create(invoke_body, new Body(std::move(body)), destroy, out);
    });
  }

 private:
  Value call_packed(std::initializer_list<GfValue> args) const {
    const GfContext* context = context_ ? &*context_ : nullptr;
    return Value::made_by([&](GfValue* out) {
      return gf_func_call(handle_, context, args.begin(), args.size(), out);
    });
  }

  static int32_t invoke_body(void* user, const GfContext* context, const GfValue* args,
                             size_t count, GfValue* result) noexcept {
    try {
      std::vector<Value> owned;
      for (size_t i = 0; i < count; ++i) owned.push_back(Value::copy_of(args[i]));
      *result = (*static_cast<Body*>(user))(owned, *context).release();
      return GF_OK;
    } catch (const Error& error) {
      return gf_set_last_error(error.kind(), error.what());
    } catch (const std::bad_alloc& error) {
      return gf_set_last_error(GF_MEMORY_ERROR, error.what());
    } catch (const std::exception& error) {
      return gf_set_last_error(GF_RUNTIME_ERROR, error.what());
    } catch (...) {
      return gf_set_last_error(GF_RUNTIME_ERROR,
                               "a C++ function threw an exception that is not a std::exception");
    }
  }

  Value owner_;
  const GfFunction* handle_ = nullptr;
  std::optional<GfContext> context_;
};

}  // namespace gf
