// `Tensor`: construction, DLPack, and checked access to elements.
#pragma once
#include "function.hpp"

namespace gf {

template <class T>
constexpr GfDType dtype_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "for other types, fill a GfArray");
  uint8_t code = std::is_same_v<std::remove_cv_t<T>, bool> ? GF_BOOLEAN
                 : std::is_floating_point_v<T>             ? GF_FLOATING
                 : std::is_signed_v<T>                     ? GF_SIGNED
                                                           : GF_UNSIGNED;
  return {code, sizeof(T) * 8, 1};
}

// A view of consecutive elements, which keeps their `owner` alive.
template <class T>
class Span {
 public:
  Span(T* data, size_t size, Value owner = {}) noexcept
      : data_(data), size_(size), owner_(std::move(owner)) {}

  T* data() const noexcept { return data_; }
  size_t size() const noexcept { return size_; }
  T* begin() const noexcept { return data_; }
  T* end() const noexcept { return data_ + size_; }
  T& operator[](size_t index) const {
    if (index >= size_) {
      throw Error(GF_INDEX_ERROR, "index is " + std::to_string(index) + ", but the span has " +
                                      std::to_string(size_) + " elements");
    }
    return data_[index];
  }

 private:
  T* data_;
  size_t size_;
  Value owner_;
};

namespace detail {

inline std::string format_dtype(GfDType dtype) {
  static const char* const prefixes[] = {"int", "uint", "float", "opaque", "bfloat", "complex"};
  if (dtype.code == GF_BOOLEAN) return "bool";
  if (dtype.code > GF_BOOLEAN) return "DLPack code " + std::to_string(dtype.code);
  return prefixes[dtype.code] + std::to_string(dtype.bits * dtype.lanes);
}

inline void validate_dtype(const GfArray& array, GfDType expected) {
  if (memcmp(&array.dtype, &expected, sizeof expected) == 0) return;
  throw Error(GF_TYPE_ERROR, "the tensor's dtype is " + format_dtype(array.dtype) + ", but T is " +
                                 format_dtype(expected));
}

inline void validate_host_access(const GfArray& array, GfDType expected) {
  validate_dtype(array, expected);
  if (array.device.kind == GF_CPU) return;
  throw Error(GF_VALUE_ERROR, "the tensor is on cuda:" + std::to_string(array.device.id) +
                                  "; copy it with to(\"cpu\") to access its elements");
}

inline size_t count_elements(const int64_t* shape, size_t ndim) {
  size_t product = 1;
  for (size_t axis = 0; axis < ndim; ++axis) product *= static_cast<size_t>(shape[axis]);
  return product;
}

// Throws unless the elements of `array` are in C order without gaps, and aligned.
inline void validate_dense_layout(const GfArray& array, size_t alignment) {
  if (count_elements(array.shape, static_cast<size_t>(array.ndim)) == 0) return;
  bool is_dense = reinterpret_cast<uintptr_t>(array.data) % alignment == 0;
  int64_t dense_stride = 1;
  for (int32_t axis = array.ndim; axis-- > 0; dense_stride *= array.shape[axis])
    is_dense = is_dense && (array.shape[axis] == 1 || array.strides[axis] == dense_stride);
  if (!is_dense)
    throw Error(GF_VALUE_ERROR, "the tensor is strided or unaligned; copy it with gf::copy_tensor");
}

// Returns the offset, in elements, of `index`, which has `index_count` coordinates.
inline int64_t compute_offset(const GfArray& array, const int64_t* index, int32_t index_count) {
  if (index_count != array.ndim) {
    throw Error(GF_VALUE_ERROR, "got " + std::to_string(index_count) + " indices for a tensor of " +
                                    std::to_string(array.ndim) + " dimensions");
  }
  int64_t offset = 0;
  for (int32_t axis = 0; axis < index_count; ++axis) {
    if (index[axis] < 0 || index[axis] >= array.shape[axis]) {
      throw Error(GF_INDEX_ERROR, "index is " + std::to_string(index[axis]) + ", but axis " +
                                      std::to_string(axis) + " has size " +
                                      std::to_string(array.shape[axis]));
    }
    offset += index[axis] * array.strides[axis];
  }
  return offset;
}

}  // namespace detail

// A reference-counted array on the CPU or a GPU. A default-constructed or moved-from tensor is
// empty, which stands for none in an option or a result.
class Tensor : public Value {
 public:
  Tensor() = default;
  // Throws unless the value is a tensor.
  Tensor(Value&& value) : Value(std::move(value)) { get_payload(GF_TENSOR, "a tensor"); }
  Tensor(const Value& value) : Tensor(Value(value)) {}

  // Takes ownership of the vector's memory. An empty `shape` means 1-D.
  template <class T>
  static Tensor of(std::vector<T> items, std::vector<int64_t> shape = {}) {
    if (shape.empty()) shape.push_back(static_cast<int64_t>(items.size()));
    if (detail::count_elements(shape.data(), shape.size()) != items.size()) {
      std::string sizes;
      for (int64_t size : shape) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
      throw Error(GF_VALUE_ERROR, "shape is {" + sizes + "}, which does not match the " +
                                      std::to_string(items.size()) + " items");
    }
    auto* owned = new std::vector<T>(std::move(items));
    return wrap_memory(owned->data(), shape, {GF_CPU, 0}, owned,
                       [](void* user) { delete static_cast<std::vector<T>*>(user); });
  }

  // Borrows C-contiguous memory, which must outlive the tensor and every graph or pinned tensor
  // created from it.
  template <class T>
  static Tensor borrow(T* data, const std::vector<int64_t>& shape, GfDevice device = {GF_CPU, 0}) {
    return wrap_memory(data, shape, device, nullptr, nullptr);
  }

  // Takes ownership of `managed`.
  static Tensor from_dlpack(DLManagedTensorVersioned* managed) {
    return made_by([&](GfValue* out) { return gf_tensor_from_dlpack(managed, out); });
  }
  static Tensor from_dlpack(DLManagedTensor* managed) {
    return made_by([&](GfValue* out) { return gf_tensor_from_legacy_dlpack(managed, out); });
  }
  // For DLPack before 1.0, which has no read-only flag: throws if the tensor is read-only. The
  // caller owns the result.
  DLManagedTensor* to_legacy_dlpack() const {
    DLManagedTensor* managed;
    check(gf_tensor_to_legacy_dlpack(&raw(), &managed));
    return managed;
  }
  // The caller owns the result.
  DLManagedTensorVersioned* to_dlpack() const {
    DLManagedTensorVersioned* managed;
    check(gf_tensor_to_dlpack(&raw(), &managed));
    return managed;
  }

  explicit operator bool() const noexcept { return !is_none(); }

  // The pointers in the result are valid for the lifetime of the tensor.
  GfArray describe() const {
    validate_not_empty();
    GfArray array;
    check(gf_tensor_describe(&raw(), &array));
    return array;
  }
  std::vector<int64_t> shape() const {
    GfArray array = describe();
    return {array.shape, array.shape + array.ndim};
  }
  size_t size() const {
    GfArray array = describe();
    return detail::count_elements(array.shape, static_cast<size_t>(array.ndim));
  }
  GfDevice get_device() const { return describe().device; }
  template <class T>
  bool has_dtype() const {
    GfDType actual = describe().dtype, expected = dtype_of<T>();
    return memcmp(&actual, &expected, sizeof expected) == 0;
  }
  bool is_read_only() const {
    // Only a DLPack export has the flag. These are the first fields of the exported struct.
    struct {
      uint32_t version[2];
      void* manager_context;
      void (*deleter)(DLManagedTensorVersioned*);
      uint64_t flags;
    } header;
    DLManagedTensorVersioned* managed = to_dlpack();
    memcpy(&header, static_cast<void*>(managed), sizeof header);
    header.deleter(managed);
    return header.flags & GF_READ_ONLY;
  }

  // Returns the address of the first element, on the tensor's device. Throws unless the dtype is T,
  // which must be const for a read-only tensor.
  template <class T>
  T* data() const {
    GfArray array = describe();
    detail::validate_dtype(array, dtype_of<T>());
    if (!std::is_const_v<T> && is_read_only())
      throw Error(GF_VALUE_ERROR, "the tensor is read-only; call data<const T>()");
    return static_cast<T*>(array.data);
  }

  // Returns one element. Throws unless the tensor is on the CPU, its dtype is T, and `index` has an
  // in-range integer for each axis.
  template <class T, class... Index>
  T get_element(Index... index) const {
    static_assert((std::is_integral_v<Index> && ...), "each index must be an integer");
    GfArray array = describe();
    detail::validate_host_access(array, dtype_of<T>());
    const int64_t coordinates[] = {static_cast<int64_t>(index)..., 0};
    int64_t offset = detail::compute_offset(array, coordinates, sizeof...(Index));
    T element;
    memcpy(&element, static_cast<char*>(array.data) + offset * int64_t{sizeof(T)}, sizeof(T));
    return element;
  }

  // Returns all elements in C order. Throws unless the tensor is on the CPU, contiguous, and its
  // dtype is T.
  template <class T>
  Span<const T> get_elements() const {
    return get_host_span<const T>();
  }
  // As `get_elements`, and throws if the tensor is read-only.
  template <class T>
  Span<T> get_mutable_elements() const {
    if (is_read_only()) throw Error(GF_VALUE_ERROR, "the tensor is read-only");
    return get_host_span<T>();
  }

  // Returns a C-contiguous tensor on `device`: "cpu", "cuda" or "cuda:N".
  Tensor to(const std::string& device, const GfContext& context = Context()) const {
    static const Function to_device("tensor._CAPI_To");
    validate_not_empty();
    return to_device.with(context)(*this, device);
  }
  template <class T>
  std::vector<T> to_vector(const GfContext& context = Context()) const {
    Tensor host_tensor = to("cpu", context);
    Span<const T> elements = host_tensor.get_elements<T>();
    return {elements.begin(), elements.end()};
  }

 private:
  void validate_not_empty() const {
    if (!is_none()) return;
    throw Error(GF_TYPE_ERROR,
                "the tensor is empty: it is moved from, or is a field that does not apply or is "
                "not fetched, such as a hop's original_edge_ids in place of fetch_edge_ids()");
  }

  template <class T>
  Span<T> get_host_span() const {
    GfArray array = describe();
    detail::validate_host_access(array, dtype_of<T>());
    detail::validate_dense_layout(array, alignof(T));
    return {static_cast<T*>(array.data), size(), *this};
  }

  template <class T>
  static Tensor wrap_memory(T* data, const std::vector<int64_t>& shape, GfDevice device, void* user,
                            GfDeleter deleter) {
    void* start = const_cast<std::remove_const_t<T>*>(data);
    GfArray array = {
        start, device, static_cast<int32_t>(shape.size()), dtype_of<T>(), shape.data(), nullptr, 0};
    uint64_t flags = std::is_const_v<T> ? GF_READ_ONLY : 0;
    return made_by([&](GfValue* out) { return gf_tensor_wrap(&array, flags, user, deleter, out); });
  }
};

// Two arrays, such as the sources and destinations of edges.
using TensorPair = std::pair<Tensor, Tensor>;

}  // namespace gf
