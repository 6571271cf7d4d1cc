// Registers bench.Time, which times calls from C, and two composite calls for it to time.
#define _POSIX_C_SOURCE 200809L
#include <graphfeed.h>
#include <time.h>

static double get_monotonic_seconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

// bench.Time(function_name, argument_lists, repeat_count, device) returns the seconds per call for
// each argument list. Unless `device` is none, each call is followed by a synchronization.
static int32_t time_calls(void* user, const GfContext* context, const GfValue* args,
                          size_t arg_count, GfValue* out) {
  enum { MAX_LIST_COUNT = 256 };
  (void)user;
  if (arg_count != 4 || args[1].length > MAX_LIST_COUNT) {
    return gf_set_last_error(GF_TYPE_ERROR, "expected 4 arguments, and at most 256 argument lists");
  }
  const GfFunction *function, *synchronize;
  GfValue seconds[MAX_LIST_COUNT], result, none;
  GfStatus status = gf_func_get(args[0].as.string, &function);
  if (!status) status = gf_func_get("device._CAPI_Synchronize", &synchronize);
  for (uint32_t i = 0; i < args[1].length && !status; ++i) {
    GfValue arguments = args[1].as.items[i];
    double start_time = get_monotonic_seconds();
    for (int64_t repeat = 0; repeat < args[2].as.integer && !status; ++repeat) {
      status = gf_func_call(function, context, arguments.as.items, arguments.length, &result);
      if (!status && args[3].tag != GF_NONE) {
        status = gf_func_call(synchronize, context, &args[3], 1, &none);
      }
      gf_value_release(&result);
    }
    seconds[i] = gf_float((get_monotonic_seconds() - start_time) / args[2].as.integer);
  }
  GfValue list = gf_list(seconds, args[1].length);
  return status ? status : gf_value_copy(&list, out);
}

// bench.Filter(ids, queries) builds a filter of `ids`, and returns the positions of the queries
// that it includes.
static int32_t build_and_query_filter(void* user, const GfContext* context, const GfValue* args,
                                      size_t arg_count, GfValue* out) {
  const GfFunction** filter_functions = user;
  if (arg_count != 2) {
    return gf_set_last_error(GF_TYPE_ERROR, "expected 2 arguments: ids and queries");
  }
  GfValue query[] = {gf_none(), args[1]};
  GfStatus status = gf_func_call(filter_functions[0], context, args, 1, &query[0]);
  if (!status) status = gf_func_call(filter_functions[1], context, query, 2, out);
  gf_value_release(&query[0]);
  return status;
}

// bench.RunEpoch(loader, ...) takes and releases every batch of an epoch.
static int32_t run_epoch(void* user, const GfContext* context, const GfValue* args,
                         size_t arg_count, GfValue* out) {
  const GfFunction** loader_functions = user;
  (void)out;
  if (arg_count == 0) return gf_set_last_error(GF_TYPE_ERROR, "expected a loader");
  GfValue epoch = gf_none(), batch;
  GfStatus status = gf_func_call(loader_functions[0], context, args, 1, &epoch);
  while (!status) {
    status = gf_func_call(loader_functions[1], context, &epoch, 1, &batch);
    if (status || batch.tag == GF_NONE) break;
    gf_value_release(&batch);
  }
  gf_value_release(&epoch);
  return status;
}

static int register_callback(const char* name, GfCallback callback, void* user) {
  const GfFunction* register_function;
  GfValue args[] = {gf_string(name), gf_none()}, none;
  int failed = gf_func_create(callback, user, NULL, &args[1]) ||
               gf_func_get("registry._CAPI_RegisterFunction", &register_function) ||
               gf_func_call(register_function, NULL, args, 2, &none);
  gf_value_release(&args[1]);
  return failed;
}

int register_timer(void) {
  static const GfFunction* filter_functions[2];
  static const GfFunction* loader_functions[2];
  return gf_func_get("utils.filter._CAPI_DGLFilterCreateFromSet", &filter_functions[0]) ||
         gf_func_get("utils.filter._CAPI_DGLFilterFindIncludedIndices", &filter_functions[1]) ||
         gf_func_get("loader._CAPI_Start", &loader_functions[0]) ||
         gf_func_get("loader._CAPI_Next", &loader_functions[1]) ||
         register_callback("bench.RunEpoch", run_epoch, loader_functions) ||
         register_callback("bench.Filter", build_and_query_filter, filter_functions) ||
         register_callback("bench.Time", time_calls, NULL);
}
