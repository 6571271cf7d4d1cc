// Tests sampling, filters, gather, scatter and SpMM from C, on each device.
#include "calls.h"

static void test_sample_returns_expected_batch(const char* device) {
  GfValue graph = CALL("graph._CAPI_FromEdges", create_id_tensor(device, INT32_ARRAY(5, 7, 9, 5)),
                       create_id_tensor(device, INT32_ARRAY(1, 0, 1, 0)));
  GfValue seeds = create_id_tensor(device, INT32_ARRAY(0, 1, 0));
  GfValue batch = CALL("sampling._CAPI_Sample", graph, seeds, LIST(gf_int(-1)));
  GfValue hop = gf_map_get(batch, "hops").as.items[0];
  CHECK(equals_ids(gf_map_get(batch, "nodes"), INT32_ARRAY(0, 1, 7, 5, 9)));
  CHECK(equals_ids(gf_map_get(batch, "seed_index"), INT32_ARRAY(0, 1, 0)));
  CHECK(equals_ids(gf_map_get(hop, "indptr"), INT32_ARRAY(0, 2, 4)) &&
        equals_ids(gf_map_get(hop, "indices"), INT32_ARRAY(2, 3, 3, 4)));
  CHECK(equals_ids(CALL("sampling._CAPI_FetchEdgeIds", gf_map_get(hop, "edges")),
                   INT32_ARRAY(1, 3, 0, 2)));

  GfValue options = MAP({"fetch_indices", gf_bool(false)},
                        {"exclude_edges", create_id_tensor(device, INT32_ARRAY(3))});
  GfValue deferred = CALL("sampling._CAPI_SampleNeighbors", graph, seeds, gf_int(5), options);
  CHECK(gf_map_get(deferred, "indices").tag == GF_NONE);
  GfValue event = CALL("sampling._CAPI_StartFetch", gf_map_get(deferred, "edges"));
  CALL("event._CAPI_Synchronize", event);
  CHECK(CALL("event._CAPI_IsDone", event).as.integer == 1);
  CHECK(equals_ids(CALL("sampling._CAPI_FetchIndices", gf_map_get(deferred, "edges")),
                   INT32_ARRAY(7, 5, 9, 7)));

  CHECK_FAILS(TRY_CALL("sampling._CAPI_Sample", graph, create_id_tensor(device, INT32_ARRAY(0, 10)),
                       LIST(gf_int(1))),
              GF_INDEX_ERROR, "seeds[1] is 10");
  CHECK_FAILS(
      TRY_CALL("sampling._CAPI_Sample", graph, seeds, LIST(gf_int(1)), MAP({"sede", gf_int(1)})),
      GF_VALUE_ERROR, "\"sede\"");
  CHECK_FAILS(TRY_CALL("sampling._CAPI_Sample", event, seeds, LIST(gf_int(1))), GF_TYPE_ERROR,
              "expected Graph, got Event");
}

static void test_filter_finds_included_and_excluded_indices(const char* device) {
  GfValue filter = CALL("utils.filter._CAPI_DGLFilterCreateFromSet",
                        create_id_tensor(device, INT32_ARRAY(4, 0, -1)));
  GfValue queries = create_id_tensor(device, INT32_ARRAY(0, 1, 4, -1, 5));
  CHECK(equals_ids(CALL("utils.filter._CAPI_DGLFilterFindIncludedIndices", filter, queries),
                   INT32_ARRAY(0, 2, 3)));
  CHECK(equals_ids(CALL("utils.filter._CAPI_DGLFilterFindExcludedIndices", filter, queries),
                   INT32_ARRAY(1, 4)));
}

static void test_gather_reads_scattered_rows(const char* device) {
  static int32_t host_table[4];
  memset(host_table, 0, sizeof host_table);
  GfValue table = create_id_tensor("cpu", host_table, 4),
          index = create_id_tensor(device, INT32_ARRAY(3, 1)),
          values = create_id_tensor(device, INT32_ARRAY(7, 9));
  bool on_gpu = strcmp(device, "cpu");
  if (on_gpu) table = CALL("rows._CAPI_Pin", table);
  CALL(on_gpu ? "ndarray.uvm._CAPI_DGLIndexScatterGPUToCPU" : "rows._CAPI_Scatter", table, index,
       values);
  CHECK(host_table[0] == 0 && host_table[1] == 9 && host_table[2] == 0 && host_table[3] == 7);
  CHECK(equals_ids(CALL(on_gpu ? "ndarray.uvm._CAPI_DGLIndexSelectCPUFromGPU" : "rows._CAPI_Gather",
                        table, index),
                   INT32_ARRAY(7, 9)));
}

static GfValue create_float_tensor(const char* device, float* data, int64_t count) {
  return copy_to_device(wrap_host_array(data, FLOAT32, 1, &count), device);
}

static bool equals_floats(GfValue tensor, const float (*expected)[3]) {
  size_t byte_count;
  const void* data = get_host_data(tensor, &byte_count);
  return byte_count == sizeof *expected && memcmp(data, expected, byte_count) == 0;
}

static void test_spmm_computes_output_and_gradient(const char* device) {
  static float features[] = {-3, -5, 0};
  GfValue edges = LIST(create_id_tensor(device, INT32_ARRAY(0, 0, 0, 2)),
                       create_id_tensor(device, INT32_ARRAY(0, 1))),
          x = create_float_tensor(device, features, 3);
  for (int tuned = 0; tuned < 2; ++tuned) {
    CALL("global_config._CAPI_DGLConfigSetLibxsmm", gf_bool(tuned));
    CHECK(equals_floats(CALL("spmm._CAPI_Spmm", edges, x), &(const float[]){0, 0, -8}));
  }
  GfValue grad = create_float_tensor(device, (float[]){1, 1, 4}, 3),
          options = MAP({"reduce", gf_string("min")});
  GfValue grads = CALL("spmm._CAPI_SpmmBackward", edges, x, grad, options);
  CHECK(equals_floats(gf_map_get(grads, "x"), &(const float[]){0, 4, 0}) &&
        gf_map_get(grads, "weights").tag == GF_NONE);
  CHECK_FAILS(TRY_CALL("spmm._CAPI_Spmm", edges, create_float_tensor(device, features, 1)),
              GF_INDEX_ERROR, "indices[1] is 1");
}

static void run_operation_tests(const char* device) {
  test_sample_returns_expected_batch(device);
  test_filter_finds_included_and_excluded_indices(device);
  test_gather_reads_scattered_rows(device);
  test_spmm_computes_output_and_gradient(device);
  release_results();
}

int main(void) { run_on_each_device("operations", run_operation_tests); }
