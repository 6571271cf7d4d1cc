// Converts typed arguments to borrowed `GfValue`s, and owned results to typed values.
//
// Every `pack` takes an `Arena` and every `unpack` a `Slot`, so argument-dependent lookup finds the
// overloads that generated/definitions.hpp declares later.
#pragma once
#include "containers.hpp"

namespace gf::detail {

struct HandleAccess {
  template <class Owner>
  static Value& get_value(Owner& owner) noexcept {
    return owner.value_;
  }
};

// Holds the lists and maps of one call's arguments: on the stack, unless they are large.
class Arena {
 public:
  Arena() {}  // Not defaulted, so that value-initialization does not zero `buffer_`.
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() {
    while (heap_blocks_) ::operator delete(std::exchange(heap_blocks_, heap_blocks_->next));
  }

  // Returns uninitialized memory for `count` items. T is GfValue or GfEntry.
  template <class T>
  T* allocate_array(size_t count) {
    size_t size_bytes = count * sizeof(T);
    if (size_bytes > sizeof buffer_ - used_bytes_) {
      heap_blocks_ = new (::operator new(sizeof(HeapBlock) + size_bytes)) HeapBlock{heap_blocks_};
      return reinterpret_cast<T*>(heap_blocks_ + 1);
    }
    used_bytes_ += size_bytes;
    return reinterpret_cast<T*>(buffer_ + used_bytes_ - size_bytes);
  }

 private:
  struct HeapBlock {
    HeapBlock* next;
  };

  HeapBlock* heap_blocks_ = nullptr;
  size_t used_bytes_ = 0;
  alignas(GfEntry) unsigned char buffer_[1024];
};

inline GfValue pack(Arena&, bool flag) { return gf_bool(flag); }
inline GfValue pack(Arena&, int64_t integer) { return gf_int(integer); }
inline GfValue pack(Arena&, double real) { return gf_float(real); }
inline GfValue pack(Arena&, const std::string& text) { return gf_string(to_c_string(text)); }
inline GfValue pack(Arena&, const Value& value) { return value.raw(); }
inline GfValue pack(Arena&, const Handle& handle) {
  return static_cast<const Value&>(handle).raw();
}

template <class... Alternatives>
GfValue pack(Arena&, const OneOf<Alternatives...>& value) {
  return value.raw();
}

template <class... Alternatives>
GfValue pack(Arena&, const OneOfRef<Alternatives...>& value) {
  return value.raw();
}

template <class T>
GfValue pack(Arena& arena, const std::optional<T>& value) {
  return value ? pack(arena, *value) : gf_none();
}

template <class First, class Second>
GfValue pack(Arena& arena, const std::pair<First, Second>& pair) {
  GfValue* items = arena.allocate_array<GfValue>(2);
  items[0] = pack(arena, pair.first);
  items[1] = pack(arena, pair.second);
  return gf_list(items, 2);
}

template <class T>
GfValue pack(Arena& arena, const ListRef<T>& values) {
  GfValue* items = arena.allocate_array<GfValue>(values.size());
  for (size_t i = 0; i < values.size(); ++i) items[i] = pack(arena, values.data()[i]);
  return gf_list(items, static_cast<uint32_t>(values.size()));
}

template <class T>
GfValue pack(Arena& arena, const std::vector<T>& values) {
  return pack(arena, ListRef<T>(values));
}

// Packs a map of at most `capacity` entries.
class MapWriter {
 public:
  MapWriter(Arena& arena, size_t capacity)
      : arena_(arena), entries_(arena.allocate_array<GfEntry>(capacity)) {}

  // Skips the entry unless `is_set`.
  template <class T>
  void write_entry(const char* key, bool is_set, const T& value) {
    if (is_set) entries_[entry_count_++] = {key, pack(arena_, value)};
  }
  GfValue get_map() const noexcept { return gf_map(entries_, entry_count_); }

 private:
  Arena& arena_;
  GfEntry* entries_;
  uint32_t entry_count_ = 0;
};

template <class T, class Entries>
GfValue pack(Arena& arena, const Map<T, Entries>& values) {
  MapWriter writer(arena, values.size());
  for (const auto& entry : values) writer.write_entry(to_c_string(entry.key), true, entry.value);
  return writer.get_map();
}

template <class T>
GfValue pack(Arena& arena, const ByType<T>& value) {
  return value.get_single() ? pack(arena, *value.get_single()) : pack(arena, value.get_map());
}

// The options of an operation on edges. A hop with static shapes makes `padded` default to true.
template <class Options>
struct EdgeOperationOptions {
  const Options& options;
  bool is_padded_hop;
};

template <class Options, class Edges>
EdgeOperationOptions<Options> add_padding_option(const Options& options, const Edges& edges) {
  return {options, edges.is_padded_hop()};
}

template <class Options>
GfValue pack(Arena& arena, const EdgeOperationOptions<Options>& value) {
  GfValue packed = pack(arena, value.options);
  if (!value.is_padded_hop || value.options.padded) return packed;
  GfEntry* entries = arena.allocate_array<GfEntry>(packed.length + 1);
  memcpy(entries, packed.as.entries, packed.length * sizeof(GfEntry));
  entries[packed.length] = {"padded", gf_bool(true)};
  return gf_map(entries, packed.length + 1);
}

// Whether an option has been assigned.
template <class T>
bool is_set(const T& option) {
  return static_cast<bool>(option);
}
inline bool is_set(const Value& option) { return !option.is_none(); }
inline bool is_set(const TensorPair& option) { return option.first || option.second; }
template <class T>
bool is_set(const std::vector<T>& option) {
  return !option.empty();
}
template <class T>
bool is_set(const OptionMap<T>& option) {
  return !option.empty();
}
template <class T>
bool is_set(const ByType<T>& option) {
  return option.get_single() || !option.get_map().empty();
}

[[noreturn, gnu::cold]] inline void throw_result_error(const char* expected_type,
                                                       const GfValue& actual) {
  throw_type_error(expected_type, actual,
                   " in a result; a heterogeneous graph needs HeteroGraph and open_hetero_dataset, "
                   "and a homogeneous one Graph and open_dataset");
}

// A part of an owned result. `unpack` moves handles out of it, which leaves their reference counts
// unchanged. Its output parameter must have its default value.
struct Slot {
  GfValue& value;

  explicit Slot(const GfValue& owned) noexcept : value(const_cast<GfValue&>(owned)) {}
  const GfPayload& get_payload(uint32_t tag, const char* type_name) const {
    if (value.tag != tag) throw_result_error(type_name, value);
    return value.as;
  }
  const GfValue* get_items() const { return get_payload(GF_LIST, "a list").items; }
  const GfEntry* get_entries() const { return get_payload(GF_MAP, "a map").entries; }
};

// Unpacks `value` unless it is none, which keeps the default value of `out`.
template <class T>
void unpack_if_present(const GfValue& value, T& out) {
  if (value.tag != GF_NONE) unpack(Slot(value), out);
}

inline void unpack(Slot slot, bool& out) { out = slot.get_payload(GF_BOOL, "a bool").integer != 0; }
inline void unpack(Slot slot, int64_t& out) { out = slot.get_payload(GF_INT, "an int").integer; }
inline void unpack(Slot slot, double& out) { out = slot.get_payload(GF_FLOAT, "a float").real; }
inline void unpack(Slot slot, std::string& out) {
  out = slot.get_payload(GF_STRING, "a string").string;
}
inline void unpack(Slot slot, Value& out) { out.swap_raw(slot.value); }
inline void unpack(Slot slot, Tensor& out) {
  slot.get_payload(GF_TENSOR, "a tensor");
  out.swap_raw(slot.value);
}
inline void unpack(Slot slot, Handle& out) {
  slot.get_payload(GF_OBJECT, "an object");
  HandleAccess::get_value(out).swap_raw(slot.value);
}

template <class... Alternatives>
void unpack(Slot slot, OneOf<Alternatives...>& out) {
  if (slot.value.tag == GF_MAP) throw_result_error("a tensor or an object", slot.value);
  HandleAccess::get_value(out).swap_raw(slot.value);
}

template <class T>
void unpack(Slot slot, std::optional<T>& out) {
  unpack(slot, out.emplace());
}

template <class First, class Second>
void unpack(Slot slot, std::pair<First, Second>& out) {
  const GfValue* items = slot.get_items();
  if (slot.value.length != 2) throw_type_error("a list of 2 items", slot.value);
  unpack_if_present(items[0], out.first);
  unpack_if_present(items[1], out.second);
}

template <class T>
void unpack(Slot slot, std::vector<T>& out) {
  const GfValue* items = slot.get_items();
  std::vector<T>(slot.value.length).swap(out);
  for (size_t i = 0; i < out.size(); ++i) unpack_if_present(items[i], out[i]);
}

template <class T, class Entries>
void unpack(Slot slot, Map<T, Entries>& out) {
  const GfEntry* packed_entry = slot.get_entries();
  Entries unpacked(slot.value.length);
  for (MapEntry<T>& entry : unpacked) {
    entry.key = packed_entry->key;
    unpack_if_present(packed_entry++->value, entry.value);
  }
  out = Map<T, Entries>::from_entries(std::move(unpacked));
}

template <class T>
void unpack(Slot slot, ByType<T>& out) {
  Map<T> values;
  T single{};
  slot.value.tag == GF_MAP ? unpack(slot, values) : unpack(slot, single);
  out = slot.value.tag == GF_MAP ? ByType<T>(values) : ByType<T>(single);
}

template <class T>
void unpack(Slot slot, OneOrList<T>& out) {
  slot.value.tag == GF_LIST ? unpack(slot, out.list) : unpack(slot, out.single);
}

template <class Batch>
void unpack(Slot slot, PollResult<Batch>& out) {
  out.timed_out = slot.value.tag == GF_BOOL;
  if (!out.timed_out) unpack(slot, out.batch);
}

// Reads the fields of a map by key. It ignores other keys, which a newer library may add.
class MapReader {
 public:
  explicit MapReader(Slot slot)
      : entries_(slot.get_entries()),
        entry_count_(slot.value.length),
        unread_count_(entry_count_) {}

  template <class T>
  void read_field(const char* key, T& out) {
    if (const GfValue* value = find_value(key)) unpack(Slot(*value), out);
  }

  // As `read_field`, but faster to run and slower to compile: it compares the next key with
  // immediate bytes.
  template <size_t KeySize, class T>
  [[gnu::always_inline]] void read_hot_field(const char (&key)[KeySize], T& out) {
    if (unread_count_ == 0) return;
    const GfValue* value =
        next_index_ < entry_count_ && equals_literal(entries_[next_index_].key, key)
            ? take_next_value()
            : find_value(key);
    if (value) unpack(Slot(*value), out);
  }

 private:
  template <size_t Size>
  [[gnu::always_inline]] static bool equals_literal(const char* text,
                                                    const char (&literal)[Size]) noexcept {
#pragma GCC unroll 32
    for (size_t i = 0; i < Size; ++i) {
      if (text[i] != literal[i]) return false;
    }
    return true;
  }

  // Returns nullptr for none.
  const GfValue* take_next_value() noexcept {
    --unread_count_;
    const GfValue& value = entries_[next_index_++].value;
    return value.tag == GF_NONE ? nullptr : &value;
  }

  // The search starts after the previous match, because most fields are read in the map's order.
  [[gnu::noinline]] const GfValue* find_value(const char* key) noexcept {
    for (uint32_t step = 0; step < entry_count_; ++step, ++next_index_) {
      if (next_index_ == entry_count_) next_index_ = 0;
      const char* next_key = entries_[next_index_].key;
      if (next_key[0] == key[0] && strcmp(next_key, key) == 0) return take_next_value();
    }
    return nullptr;
  }

  const GfEntry* entries_;
  uint32_t entry_count_;
  uint32_t unread_count_;
  uint32_t next_index_ = 0;
};

inline Value call_packed(const GfFunction* function, const GfContext& context,
                         std::initializer_list<GfValue> args) {
  return Value::made_by([&](GfValue* out) {
    return gf_func_call(function, &context, args.begin(), args.size(), out);
  });
}

template <class Result, class... Args>
Result call_typed(const GfFunction* function, const GfContext& context, const Args&... args) {
  [[maybe_unused]] Arena arena;
  Value packed = call_packed(function, context, {pack(arena, args)...});
  if constexpr (!std::is_void_v<Result>) {
    Result result = Result();
    unpack_if_present(packed.raw(), result);
    return result;
  }
}

}  // namespace gf::detail
