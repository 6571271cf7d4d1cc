// The containers and unions of typed parameters, options and results.
#pragma once
#include <list>

#include "tensor.hpp"

namespace gf {

namespace detail {

// An unfetched field of a result is empty. As an option's value, it would be ignored.
inline const Value& require_value(const Value& value) {
  if (!value.is_none()) return value;
  throw Error(GF_VALUE_ERROR,
              "an option's value is an empty tensor or handle, such as a result's field that does "
              "not apply or is not fetched; to reset an option, assign {}");
}

}  // namespace detail

// The tensor of an option, which rejects the assignment of an empty tensor.
class TensorOption : public Tensor {
 public:
  TensorOption() = default;
  TensorOption(const Value& value) : Tensor(value) {}
  TensorOption(const Tensor& tensor) : Tensor(tensor) { detail::require_value(*this); }
};

template <class T>
struct MapEntry {
  std::string key;
  T value;
};

// A map from strings, in insertion order. Iteration yields `entry.key` and `entry.value`.
template <class T, class Entries = std::vector<MapEntry<T>>>
class Map {
 public:
  using Entry = MapEntry<T>;

  Map() = default;
  Map(std::initializer_list<Entry> entries) : entries_(entries) {
    for (const Entry& entry : entries_) {
      if (find_value(entry.key) != &entry.value)
        throw Error(GF_VALUE_ERROR, "the key \"" + entry.key + "\" is repeated");
    }
  }
  template <class OtherEntries>
  Map(const Map<T, OtherEntries>& other) : entries_(other.begin(), other.end()) {}
  // The keys of `entries` must be distinct.
  static Map from_entries(Entries entries) {
    Map result;
    result.entries_ = std::move(entries);
    return result;
  }

  size_t size() const noexcept { return entries_.size(); }
  bool empty() const noexcept { return entries_.empty(); }
  auto begin() noexcept { return entries_.begin(); }
  auto end() noexcept { return entries_.end(); }
  auto begin() const noexcept { return entries_.begin(); }
  auto end() const noexcept { return entries_.end(); }
  bool contains(const std::string& key) const { return find_value(key); }

  // These throw if `key` is absent.
  const T& at(const std::string& key) const {
    const T* value = find_value(key);
    if (!value) throw_key_error(key);
    return *value;
  }
  const T& operator[](const std::string& key) const { return at(key); }
  T& operator[](const std::string& key) { return const_cast<T&>(at(key)); }

 protected:
  const T* find_value(const std::string& key) const {
    for (const Entry& entry : entries_) {
      if (entry.key == key) return &entry.value;
    }
    return nullptr;
  }

  Entries entries_;

 private:
  [[noreturn, gnu::cold]] void throw_key_error(const std::string& key) const {
    std::string message = "the map has no key \"" + key + "\"; its keys are {";
    auto entry = begin();
    for (size_t i = 0; i < size() && i < 4; ++i, ++entry)
      message.append(i ? ", " : "").append(entry->key);
    throw Error(GF_VALUE_ERROR, message.append(size() > 4 ? ", ...}" : "}"));
  }
};

// The `Map` of an option, whose `[]` inserts a default value if the key is absent. The entries are
// in a list, so that an insertion invalidates no reference.
template <class T>
class OptionMap : public Map<T, std::list<MapEntry<T>>> {
 public:
  using Base = Map<T, std::list<MapEntry<T>>>;
  using Base::Base;
  OptionMap() = default;
  template <class Entries>
  OptionMap(const Map<T, Entries>& values) : Base(values) {}

  const T& operator[](const std::string& key) const { return this->at(key); }
  T& operator[](const std::string& key) {
    if (const T* value = this->find_value(key)) return const_cast<T&>(*value);
    this->entries_.push_back({key, T()});
    return this->entries_.back().value;
  }
};

// One value, or a value for each node type or relation. A relation's key is
// "source:name:destination".
template <class T>
class ByType {
  template <class Expected, class Actual>
  using EnableIfSame = std::enable_if_t<std::is_same_v<Expected, Actual>, int>;

 public:
  ByType() = default;
  template <class U, std::enable_if_t<std::is_convertible_v<const U&, T>, int> = 0>
  ByType(const U& value) : single_(value), is_single_(true) {
    if constexpr (std::is_same_v<T, Tensor>) detail::require_value(single_);
  }
  template <class Entries>
  ByType(const Map<T, Entries>& values) : values_(values) {}
  ByType(std::initializer_list<typename Map<T>::Entry> entries) : values_(entries) {}
  // `{15, 10}`
  template <class U = T, EnableIfSame<std::vector<int64_t>, U> = 0>
  ByType(std::initializer_list<int64_t> items) : single_(items), is_single_(true) {}
  // `{src, dst}`
  template <class U = T, EnableIfSame<TensorPair, U> = 0>
  ByType(const Tensor& first, const Tensor& second) : single_(first, second), is_single_(true) {}

  // Returns the value for `type`, inserting it if absent. It discards a single value.
  T& operator[](const std::string& type) {
    if (is_single_) *this = ByType();
    return values_[type];
  }

  // Returns nullptr unless it holds one value for all types.
  const T* get_single() const noexcept { return is_single_ ? &single_ : nullptr; }
  const OptionMap<T>& get_map() const noexcept { return values_; }

 private:
  T single_{};
  bool is_single_ = false;
  OptionMap<T> values_;
};

// A parameter that takes a braced list or a vector, without a copy. Do not store it.
template <class T>
class ListRef {
 public:
  ListRef() = default;
  ListRef(const std::initializer_list<T>& items) noexcept : ListRef(items.begin(), items.size()) {}
  ListRef(const std::vector<T>& items) noexcept : ListRef(items.data(), items.size()) {}

  const T* data() const noexcept { return data_; }
  size_t size() const noexcept { return size_; }

 private:
  ListRef(const T* data, size_t size) noexcept : data_(data), size_(size) {}

  const T* data_ = nullptr;
  size_t size_ = 0;
};

namespace detail {

template <class T, class... Alternatives>
constexpr bool is_listed = (std::is_same_v<T, Alternatives> || ...);

template <class T, class... Alternatives>
using EnableIfOneOf =
    std::enable_if_t<is_listed<T, Alternatives...> || (std::is_base_of_v<Alternatives, T> || ...),
                     int>;

template <class T, class = void>
constexpr bool is_hop = false;
template <class T>
constexpr bool is_hop<T, std::void_t<decltype(T::dst_mask)>> = true;

}  // namespace detail

// Owns a bool, a tensor, a pair of tensors or an object, as `Alternatives` lists, or is empty.
template <class... Alternatives>
class OneOf {
 public:
  OneOf() = default;
  template <class T, detail::EnableIfOneOf<T, Alternatives...> = 0>
  OneOf(const T& value) {
    if constexpr (std::is_same_v<T, TensorPair>) {
      value_ = list({value.first, value.second});
    } else {
      value_ = detail::require_value(value);
    }
    if constexpr (detail::is_hop<T> && detail::is_listed<TensorPair, Alternatives...>) {
      is_padded_hop_ = static_cast<bool>(value.dst_mask);
      if (is_padded_hop_) value_ = list({value.indptr, value.indices});
    }
  }

  template <class... Subset,
            std::enable_if_t<(detail::is_listed<Subset, Alternatives...> && ...), int> = 0>
  OneOf(const OneOf<Subset...>& other)
      : value_(Value::copy_of(other.raw())), is_padded_hop_(other.is_padded_hop()) {}

  explicit operator bool() const noexcept { return !value_.is_none(); }
  bool is_tensor() const noexcept { return value_.raw().tag == GF_TENSOR; }
  const GfValue& raw() const noexcept { return value_.raw(); }
  // A hop with static shapes is stored as its arrays, because its object has the unpadded edges.
  bool is_padded_hop() const noexcept { return is_padded_hop_; }

  // Throws if it is empty, or if it holds another kind of value than T.
  template <class T, detail::EnableIfOneOf<T, Alternatives...> = 0>
  T get_as() const {
    if constexpr (std::is_same_v<T, bool>) {
      return value_.as_bool();
    } else if constexpr (std::is_same_v<T, TensorPair>) {
      return {value_[0], value_[1]};
    } else {
      if (std::is_same_v<T, Tensor> && raw().tag == GF_OBJECT)
        throw Error(
            GF_TYPE_ERROR,
            "expected a tensor, got an object such as a QuantizedTable; gf::gather reads its rows");
      return T(value_);
    }
  }

 private:
  friend struct detail::HandleAccess;
  Value value_;
  bool is_padded_hop_ = false;
};

// A parameter that borrows what a `OneOf` owns. Do not store it.
template <class... Alternatives>
class OneOfRef {
 public:
  OneOfRef() = default;
  template <class T, detail::EnableIfOneOf<T, Alternatives...> = 0>
  OneOfRef(const T& value) noexcept {
    if constexpr (std::is_same_v<T, TensorPair>) {
      set_pair(value.first, value.second);
    } else {
      items_[0] = static_cast<const Value&>(value).raw();
    }
    // The object of a hop with static shapes has the unpadded edges.
    if constexpr (detail::is_hop<T> && detail::is_listed<TensorPair, Alternatives...>) {
      is_padded_hop_ = static_cast<bool>(value.dst_mask);
      if (is_padded_hop_) set_pair(value.indptr, value.indices);
    }
  }
  template <class... Subset,
            std::enable_if_t<(detail::is_listed<Subset, Alternatives...> && ...), int> = 0>
  OneOfRef(const OneOf<Subset...>& value) noexcept : is_padded_hop_(value.is_padded_hop()) {
    items_[0] = value.raw();
  }

  GfValue raw() const noexcept { return is_pair_ ? gf_list(items_, 2) : items_[0]; }
  bool is_padded_hop() const noexcept { return is_padded_hop_; }

 private:
  void set_pair(const Tensor& first, const Tensor& second) noexcept {
    items_[0] = first.raw();
    items_[1] = second.raw();
    is_pair_ = true;
  }

  GfValue items_[2] = {};
  bool is_pair_ = false;
  bool is_padded_hop_ = false;
};

// A result's field that is one value or a list, depending on an option. The other member is empty.
template <class T>
struct OneOrList {
  T single;
  std::vector<T> list;
};

// The result of waiting for a batch. It has neither a batch nor a timeout after the last batch.
template <class Batch>
struct PollResult {
  std::optional<Batch> batch;
  bool timed_out = false;
};

}  // namespace gf
