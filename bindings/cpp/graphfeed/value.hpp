// Errors, and the owned form of the C ABI's `GfValue`.
#pragma once
#include <graphfeed.h>

#include <initializer_list>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace gf {

class Error : public std::runtime_error {
 public:
  Error(GfStatus kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  GfStatus kind() const noexcept { return kind_; }

 private:
  GfStatus kind_;
};

namespace detail {

[[noreturn, gnu::cold]] inline void throw_last_error(GfStatus status) {
  throw Error(status, gf_last_error_message());
}

[[noreturn, gnu::cold]] inline void throw_type_error(const char* expected_type,
                                                     const GfValue& actual, const char* hint = "") {
  static const char* const type_names[] = {"none",      "a bool",    "an int", "a float",
                                           "a string",  "a tensor",  "a list", "a map",
                                           "an object", "a function"};
  const char* actual_type = actual.tag <= GF_FUNCTION ? type_names[actual.tag] : "an unknown tag";
  throw Error(GF_TYPE_ERROR,
              std::string("expected ") + expected_type + ", got " + actual_type + hint);
}

// Throws unless `value` has the tag `tag`, which the message calls `type_name`.
inline const GfPayload& get_payload(const GfValue& value, uint32_t tag, const char* type_name) {
  if (value.tag != tag) throw_type_error(type_name, value);
  return value.as;
}

// The C ABI would truncate `text` at its first NUL.
inline const char* to_c_string(const std::string& text) {
  if (strlen(text.c_str()) != text.size())
    throw Error(GF_VALUE_ERROR, "a string must not contain a NUL");
  return text.c_str();
}

}  // namespace detail

// Throws this thread's last error unless `status` is GF_OK.
inline void check(GfStatus status) {
  if (status != GF_OK) detail::throw_last_error(status);
}

// An owned argument or result. Copies share tensors, objects and functions.
class Value {
 public:
  Value() = default;
  Value(std::nullptr_t) {}
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  Value(T number) {
    if constexpr (std::is_same_v<T, bool>) {
      raw_ = gf_bool(number);
    } else if constexpr (std::is_integral_v<T>) {
      raw_ = gf_int(static_cast<int64_t>(number));
    } else {
      raw_ = gf_float(static_cast<double>(number));
    }
  }
  Value(const char* text) : Value(copy_of(gf_string(text))) {}
  Value(const std::string& text) : Value(detail::to_c_string(text)) {}
  // A list. For an array of IDs, use `Tensor`.
  template <class T>
  Value(const std::vector<T>& items) {
    std::vector<Value> owned(items.begin(), items.end());
    std::vector<GfValue> raw;
    for (const Value& item : owned) raw.push_back(item.raw_);
    *this = copy_of(gf_list(raw.data(), static_cast<uint32_t>(raw.size())));
  }

  Value(const Value& other) { check(gf_value_copy(&other.raw_, &raw_)); }
  Value(Value&& other) noexcept : raw_(other.release()) {}
  Value& operator=(Value other) noexcept {
    std::swap(raw_, other.raw_);
    return *this;
  }
  ~Value() {
    if (raw_.tag > GF_FLOAT) gf_value_release(&raw_);
  }

  static Value copy_of(const GfValue& borrowed) {
    return made_by([&](GfValue* out) { return gf_value_copy(&borrowed, out); });
  }
  // Takes ownership of the value that `produce(GfValue* out)` writes. Throws if it returns an
  // error.
  template <class Producer>
  static Value made_by(Producer produce) {
    Value value;
    check(produce(&value.raw_));
    return value;
  }

  // Exchanges contents with `owned`, an owned value or a part of one.
  void swap_raw(GfValue& owned) noexcept { std::swap(raw_, owned); }

  const GfValue& raw() const noexcept { return raw_; }
  GfValue release() noexcept { return std::exchange(raw_, gf_none()); }

  bool is_none() const noexcept { return raw_.tag == GF_NONE; }
  bool as_bool() const { return get_payload(GF_BOOL, "a bool").integer != 0; }
  int64_t as_int() const { return get_payload(GF_INT, "an int").integer; }
  double as_float() const { return get_payload(GF_FLOAT, "a float").real; }
  std::string as_string() const { return get_payload(GF_STRING, "a string").string; }

  // The number of items in a list or a map.
  size_t length() const {
    if (raw_.tag != GF_MAP) get_payload(GF_LIST, "a list or a map");
    return raw_.length;
  }
  Value operator[](size_t index) const {
    const GfValue* items = get_payload(GF_LIST, "a list").items;
    if (index >= raw_.length)
      throw Error(GF_INDEX_ERROR, "the list has no item " + std::to_string(index));
    return copy_of(items[index]);
  }
  Value operator[](const std::string& key) const {
    const GfEntry* entries = get_payload(GF_MAP, "a map").entries;
    for (uint32_t i = 0; i < raw_.length; ++i) {
      if (key == entries[i].key) return copy_of(entries[i].value);
    }
    throw Error(GF_VALUE_ERROR, "the map has no key \"" + key + "\"");
  }

 protected:
  const GfPayload& get_payload(uint32_t tag, const char* name) const {
    return detail::get_payload(raw_, tag, name);
  }

 private:
  GfValue raw_ = gf_none();
};

// `gf::list({15, 10, 5})`
inline Value list(std::initializer_list<Value> items) { return std::vector<Value>(items); }

// `gf::map({{"seed", 7}, {"replace", true}})`
inline Value map(std::initializer_list<std::pair<const char*, Value>> entries) {
  std::vector<GfEntry> raw;
  for (const auto& [key, value] : entries) raw.push_back({key, value.raw()});
  return Value::copy_of(gf_map(raw.data(), static_cast<uint32_t>(raw.size())));
}

namespace detail {
struct HandleAccess;
}

// The base of the classes that own a library object. Copies share the object, and a
// default-constructed or moved-from handle is empty.
class Handle {
 public:
  Handle() = default;
  // Takes an object that an untyped call returned. The library checks its class at each use.
  explicit Handle(Value object) : value_(std::move(object)) {
    detail::get_payload(value_.raw(), GF_OBJECT, "an object");
  }

  explicit operator bool() const noexcept { return !value_.is_none(); }
  // Lets `gf::Function` take the handle as an argument.
  operator const Value&() const noexcept { return value_; }

 private:
  friend struct detail::HandleAccess;
  Value value_;
};

}  // namespace gf
