// Checks the layouts, signatures and constants of the ABI. A change needs a new GF_ABI_VERSION.
#include <graphfeed.h>

#include "check.h"

#define ASSERT_SIZE(type, bytes) _Static_assert(sizeof(type) == bytes, #type)
#define ASSERT_FIELD(type, field, offset, bytes)                                        \
  _Static_assert(offsetof(type, field) == offset && sizeof(((type*)0)->field) == bytes, \
                 #type "." #field)
#define ASSERT_SIGNATURE(function, ...) \
  _Static_assert(_Generic(function, __VA_ARGS__: 1, default: 0), #function)

ASSERT_SIZE(GfValue, 16);
ASSERT_FIELD(GfValue, tag, 0, 4);
ASSERT_FIELD(GfValue, length, 4, 4);
ASSERT_FIELD(GfValue, as, 8, 8);
ASSERT_SIZE(GfEntry, 24);
ASSERT_FIELD(GfEntry, key, 0, 8);
ASSERT_FIELD(GfEntry, value, 8, 16);
ASSERT_SIZE(GfDevice, 8);
ASSERT_FIELD(GfDevice, kind, 0, 4);
ASSERT_FIELD(GfDevice, id, 4, 4);
ASSERT_SIZE(GfDType, 4);
ASSERT_FIELD(GfDType, code, 0, 1);
ASSERT_FIELD(GfDType, bits, 1, 1);
ASSERT_FIELD(GfDType, lanes, 2, 2);
ASSERT_SIZE(GfArray, 48);
ASSERT_FIELD(GfArray, data, 0, 8);
ASSERT_FIELD(GfArray, device, 8, 8);
ASSERT_FIELD(GfArray, ndim, 16, 4);
ASSERT_FIELD(GfArray, dtype, 20, 4);
ASSERT_FIELD(GfArray, shape, 24, 8);
ASSERT_FIELD(GfArray, strides, 32, 8);
ASSERT_FIELD(GfArray, byte_offset, 40, 8);
ASSERT_SIZE(GfAllocator, 24);
ASSERT_FIELD(GfAllocator, user, 0, 8);
ASSERT_FIELD(GfAllocator, allocate, 8, 8);
ASSERT_FIELD(GfAllocator, release, 16, 8);
// GfContext stores its size, so fields may be appended to it.
ASSERT_FIELD(GfContext, size, 0, 8);
ASSERT_FIELD(GfContext, device, 8, 8);
ASSERT_FIELD(GfContext, stream, 16, 8);
ASSERT_FIELD(GfContext, allocator, 24, 8);
ASSERT_SIZE(GfStatus, 4);

ASSERT_SIGNATURE(gf_abi_version, uint32_t (*)(void));
ASSERT_SIGNATURE(gf_value_copy, GfStatus (*)(const GfValue*, GfValue*));
ASSERT_SIGNATURE(gf_value_release, void (*)(GfValue*));
ASSERT_SIGNATURE(gf_last_error_kind, GfStatus (*)(void));
ASSERT_SIGNATURE(gf_last_error_message, const char* (*)(void));
ASSERT_SIGNATURE(gf_set_last_error, GfStatus (*)(int32_t, const char*));
ASSERT_SIGNATURE(gf_func_get, GfStatus (*)(const char*, const GfFunction**));
ASSERT_SIGNATURE(gf_func_call, GfStatus (*)(const GfFunction*, const GfContext*, const GfValue*,
                                            size_t, GfValue*));
ASSERT_SIGNATURE(gf_func_create, GfStatus (*)(int32_t (*)(void*, const GfContext*, const GfValue*,
                                                          size_t, GfValue*),
                                              void*, void (*)(void*), GfValue*));
ASSERT_SIGNATURE(gf_tensor_wrap,
                 GfStatus (*)(const GfArray*, uint64_t, void*, void (*)(void*), GfValue*));
ASSERT_SIGNATURE(gf_tensor_describe, GfStatus (*)(const GfValue*, GfArray*));
ASSERT_SIGNATURE(gf_tensor_from_dlpack, GfStatus (*)(struct DLManagedTensorVersioned*, GfValue*));
ASSERT_SIGNATURE(gf_tensor_from_legacy_dlpack, GfStatus (*)(struct DLManagedTensor*, GfValue*));
ASSERT_SIGNATURE(gf_tensor_to_dlpack,
                 GfStatus (*)(const GfValue*, struct DLManagedTensorVersioned**));
ASSERT_SIGNATURE(gf_tensor_to_legacy_dlpack,
                 GfStatus (*)(const GfValue*, struct DLManagedTensor**));

#define CHECK_CONSECUTIVE(first, ...)                           \
  do {                                                          \
    const int values[] = {__VA_ARGS__};                         \
    for (size_t i = 0; i < sizeof values / sizeof *values; ++i) \
      CHECK(values[i] == first + (int)i);                       \
  } while (0)

int main(void) {
  CHECK(GF_ABI_VERSION == 1 && gf_abi_version() == 1 && GF_READ_ONLY == 1);
  CHECK_CONSECUTIVE(0, GF_NONE, GF_BOOL, GF_INT, GF_FLOAT, GF_STRING, GF_TENSOR, GF_LIST, GF_MAP,
                    GF_OBJECT, GF_FUNCTION);
  CHECK_CONSECUTIVE(0, GF_OK, GF_VALUE_ERROR, GF_TYPE_ERROR, GF_INDEX_ERROR, GF_MEMORY_ERROR,
                    GF_RUNTIME_ERROR, GF_INTERNAL_ERROR);
  CHECK_CONSECUTIVE(0, GF_SIGNED, GF_UNSIGNED, GF_FLOATING, GF_OPAQUE, GF_BFLOAT, GF_COMPLEX,
                    GF_BOOLEAN);
  CHECK_CONSECUTIVE(1, GF_CPU, GF_CUDA);
  puts("abi: ok");
}
