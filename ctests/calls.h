// Macros and helpers for calling the function table from C. Each thread owns its results until it
// calls `release_results`.
#pragma once
#include "check.h"

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof *(array))
#define ARGS(...) (GfValue[]){__VA_ARGS__}, ARRAY_LENGTH(((GfValue[]){__VA_ARGS__}))
#define LIST(...) gf_list(ARGS(__VA_ARGS__))
#define MAP(...) gf_map((GfEntry[]){__VA_ARGS__}, ARRAY_LENGTH(((GfEntry[]){__VA_ARGS__})))
#define CALL(name, ...) call_with_context(NULL, name, ARGS(__VA_ARGS__))
#define TRY_CALL(name, ...) try_call(NULL, name, ARGS(__VA_ARGS__))
#define INT32_ARRAY(...) (int32_t[]){__VA_ARGS__}, ARRAY_LENGTH(((int32_t[]){__VA_ARGS__}))

static const GfDevice HOST = {GF_CPU, 0};
static const GfDType INT32 = {GF_SIGNED, 32, 1}, FLOAT32 = {GF_FLOATING, 32, 1};

static _Thread_local GfValue results[256];
static _Thread_local size_t result_count;

// Returns storage for a value that `release_results` will release.
static inline GfValue* reserve_result(void) {
  CHECK(result_count < ARRAY_LENGTH(results));
  return &results[result_count++];
}

static inline void release_results(void) {
  while (result_count > 0) gf_value_release(&results[--result_count]);
}

static inline GfStatus try_call(const GfContext* context, const char* name, const GfValue* args,
                                size_t count) {
  const GfFunction* function;
  CHECK_OK(gf_func_get(name, &function));
  GfValue* result = reserve_result();
  GfStatus status = gf_func_call(function, context, args, count, result);
  CHECK(status == GF_OK || result->tag == GF_NONE);
  return status;
}

static inline GfValue call_with_context(const GfContext* context, const char* name,
                                        const GfValue* args, size_t count) {
  size_t result_index = result_count;
  CHECK_OK(try_call(context, name, args, count));
  return results[result_index];
}

static inline GfValue wrap_host_array(void* data, GfDType dtype, int32_t ndim,
                                      const int64_t* shape) {
  GfValue* tensor = reserve_result();
  CHECK_OK(
      gf_tensor_wrap(&(GfArray){data, HOST, ndim, dtype, shape, NULL, 0}, 0, NULL, NULL, tensor));
  return *tensor;
}

static inline GfValue copy_to_device(GfValue tensor, const char* device) {
  return CALL("tensor._CAPI_To", tensor, gf_string(device));
}

static inline GfValue create_id_tensor(const char* device, int32_t* ids, int64_t count) {
  return copy_to_device(wrap_host_array(ids, INT32, 1, &count), device);
}

// Returns the tensor's data in host memory, and stores its size in `byte_count`.
static inline const void* get_host_data(GfValue tensor, size_t* byte_count) {
  GfValue host_tensor = copy_to_device(tensor, "cpu");
  GfArray array;
  CHECK_OK(gf_tensor_describe(&host_tensor, &array));
  *byte_count = array.dtype.bits / 8;
  for (int32_t dim = 0; dim < array.ndim; ++dim) *byte_count *= array.shape[dim];
  return array.data;
}

static inline bool equals_ids(GfValue tensor, const int32_t* expected, size_t count) {
  size_t byte_count;
  const void* data = get_host_data(tensor, &byte_count);
  return byte_count == count * sizeof *expected && memcmp(data, expected, byte_count) == 0;
}
