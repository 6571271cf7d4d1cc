// Assertions for the C and C++ tests, and the devices that they run on.
#pragma once
#include <graphfeed.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                                     \
  do {                                                                                       \
    if (!(condition)) {                                                                      \
      fprintf(stderr, "%s:%d: failed: %s\nlast error: %s\n", __FILE__, __LINE__, #condition, \
              gf_last_error_message());                                                      \
      exit(1);                                                                               \
    }                                                                                        \
  } while (0)

#define CHECK_OK(call) CHECK((call) == GF_OK)

// Checks that `call` returns the status `kind`, with an error message that contains `substring`.
#define CHECK_FAILS(call, kind, substring)                    \
  CHECK((call) == (kind) && gf_last_error_kind() == (kind) && \
        strstr(gf_last_error_message(), substring))

// With GRAPHFEED_TEST_GPU set, a missing GPU is a failure.
static inline bool has_gpu(void) {
  const GfFunction* count_gpus;
  GfValue count;
  CHECK_OK(gf_func_get("device._CAPI_CountGpus", &count_gpus));
  CHECK_OK(gf_func_call(count_gpus, NULL, NULL, 0, &count));
  CHECK(count.as.integer > 0 || !getenv("GRAPHFEED_TEST_GPU"));
  return count.as.integer > 0;
}

static inline void run_on_each_device(const char* name, void (*test)(const char* device)) {
  test("cpu");
  if (has_gpu()) test("cuda");
  printf("%s: passed on the CPU%s\n", name,
         has_gpu() ? " and the GPU" : "; skipped on the GPU (none found)");
}
