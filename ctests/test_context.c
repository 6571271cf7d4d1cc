// Tests the device, stream and allocator of a GfContext. Direct CUDA driver calls act as the
// framework.
#include <dlfcn.h>

#include "calls.h"

// The function pointers are in the order of `names` in `load_driver`.
static struct {
  int (*retain_context)(void**, int);
  int (*push_context)(void*);
  int (*pop_context)(void**);
  int (*get_context)(void**);
  int (*create_stream)(void**, unsigned, int);
  int (*allocate_block)(void**, size_t);
  int (*release_block)(void*);
  void* context;
} cuda;

static void load_driver(void) {
  const char* names[] = {
      "cuDevicePrimaryCtxRetain",   "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuCtxGetCurrent",
      "cuStreamCreateWithPriority", "cuMemAlloc_v2",       "cuMemFree_v2"};
  void *driver = dlopen("libcuda.so.1", RTLD_NOW), *symbols[ARRAY_LENGTH(names)];
  for (size_t i = 0; i < ARRAY_LENGTH(names); ++i) {
    CHECK(driver && (symbols[i] = dlsym(driver, names[i])));
  }
  memcpy(&cuda, symbols, sizeof symbols);
  CHECK(cuda.retain_context(&cuda.context, 0) == 0);
}

#define IN_CONTEXT(call) \
  CHECK(!cuda.push_context(cuda.context) && !(call) && !cuda.pop_context(&cuda.context))

typedef struct {
  int remaining_count;  // The allocations that succeed before one returns NULL.
  int live_count;
  void *last_block, *stream;
} AllocatorState;

static void* allocate_block(void* user, GfDevice device, size_t byte_count, void* stream) {
  AllocatorState* state = user;
  if (state->remaining_count-- <= 0) return NULL;
  if (device.kind == GF_CUDA) {
    CHECK(stream == state->stream);
    IN_CONTEXT(cuda.allocate_block(&state->last_block, byte_count));
  } else {
    state->last_block = malloc(byte_count);
  }
  ++state->live_count;
  return state->last_block;
}

static void release_block(void* user, GfDevice device, void* data, size_t byte_count) {
  CHECK(byte_count > 0);
  --((AllocatorState*)user)->live_count;
  if (device.kind == GF_CUDA) {
    IN_CONTEXT(cuda.release_block(data));
  } else {
    free(data);
  }
}

static void test_func_call_uses_context_allocator_and_stream(const char* device) {
  bool on_gpu = strcmp(device, "cpu");
  AllocatorState state = {.remaining_count = 100};
  if (on_gpu) {
    load_driver();
    IN_CONTEXT(cuda.create_stream(&state.stream, 1, 0));
  }
  GfAllocator allocator = {&state, allocate_block, release_block};
  GfContext context = {sizeof context, {on_gpu ? GF_CUDA : GF_CPU, 0}, state.stream, &allocator};

  // The inputs are on the host, so the context alone chooses the device.
  GfValue rows = call_with_context(&context, "rows._CAPI_Gather",
                                   ARGS(create_id_tensor("cpu", INT32_ARRAY(5, 6, 7)),
                                        create_id_tensor("cpu", INT32_ARRAY(2, 0))));
  GfArray array;
  CHECK_OK(gf_tensor_describe(&rows, &array));
  CHECK(array.data == state.last_block && array.device.kind == context.device.kind &&
        equals_ids(rows, INT32_ARRAY(7, 5)));
  release_results();
  CHECK(state.live_count == 0);

  // Fail the first allocation, then the second, and so on, until the call succeeds.
  for (int allocation_limit = 0, status = GF_MEMORY_ERROR; status != GF_OK; ++allocation_limit) {
    GfValue graph = CALL("graph._CAPI_FromEdges", create_id_tensor(device, INT32_ARRAY(1, 2)),
                         create_id_tensor(device, INT32_ARRAY(0, 1)));
    state.remaining_count = allocation_limit;
    status =
        try_call(&context, "sampling._CAPI_Sample",
                 ARGS(graph, create_id_tensor("cpu", INT32_ARRAY(0)), LIST(gf_int(2), gf_int(2))));
    CHECK(status == GF_OK ? allocation_limit > 0 : status == GF_MEMORY_ERROR);
    release_results();
    CHECK(state.live_count == 0);
  }

  void* current_context = NULL;
  CHECK(!on_gpu || (cuda.get_context(&current_context) == 0 && current_context == NULL));
}

// The mock driver always runs work too early if a cross-stream dependency is missing.
static void test_gather_orders_work_across_streams(void) {
  GfContext producer = {sizeof producer, {GF_CUDA, 0}, NULL, NULL}, consumer = producer;
  IN_CONTEXT(cuda.create_stream(&producer.stream, 1, 0));
  IN_CONTEXT(cuda.create_stream(&consumer.stream, 1, 0));
  GfValue table = create_id_tensor("cuda", INT32_ARRAY(5, 6, 7));
  // A host index is validated on the host, so these calls return without synchronizing.
  GfValue reversed_index = create_id_tensor("cpu", INT32_ARRAY(2, 1, 0));
  GfValue middle_index = create_id_tensor("cpu", INT32_ARRAY(1, 1, 1));

  GfValue* produced = &results[result_count];
  call_with_context(&producer, "rows._CAPI_Gather", ARGS(table, reversed_index));
  GfValue consumed =
      call_with_context(&consumer, "rows._CAPI_Gather", ARGS(*produced, reversed_index));
  gf_value_release(produced);
  GfValue reusing_result =
      call_with_context(&producer, "rows._CAPI_Gather", ARGS(table, middle_index));
  CHECK(equals_ids(reusing_result, INT32_ARRAY(6, 6, 6)) &&
        equals_ids(consumed, INT32_ARRAY(5, 6, 7)));
  release_results();
}

int main(void) {
  run_on_each_device("context", test_func_call_uses_context_allocator_and_stream);
  if (has_gpu()) test_gather_orders_work_across_streams();
}
