// Writes a link-prediction batch to stdout. The argument is "cpu" or "cuda".
#include "calls.h"
#include "main_job_inputs.h"

static int32_t src[EDGE_COUNT], dst[EDGE_COUNT], pairs[PAIR_COUNT][2];
static float features[NODE_COUNT * FEATURE_WIDTH];

static void write_tensor(GfValue tensor) {
  size_t byte_count;
  const void* data = get_host_data(tensor, &byte_count);
  CHECK(fwrite(data, 1, byte_count, stdout) == byte_count);
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  const char* device = argv[1];
  generate_inputs(src, dst, features);
  for (int i = 0; i < PAIR_COUNT; ++i) {
    pairs[i][0] = src[i];
    pairs[i][1] = dst[i];
  }

  GfValue graph = CALL("graph._CAPI_FromEdges", create_id_tensor(device, src, EDGE_COUNT),
                       create_id_tensor(device, dst, EDGE_COUNT));
  GfValue table = wrap_host_array(features, FLOAT32, 2, (int64_t[]){NODE_COUNT, FEATURE_WIDTH});
  if (strcmp(device, "cpu")) table = CALL("rows._CAPI_Pin", table);

  GfValue seeds = wrap_host_array(pairs, INT32, 2, (int64_t[]){PAIR_COUNT, 2});
  GfValue excluded_pairs =
      LIST(create_id_tensor("cpu", src, PAIR_COUNT), create_id_tensor("cpu", dst, PAIR_COUNT));
  GfValue options = MAP({"seed", gf_int(RANDOM_SEED)}, {"exclude_pairs", excluded_pairs});
  GfValue batch =
      CALL("sampling._CAPI_Sample", graph, seeds, LIST(gf_int(15), gf_int(10), gf_int(5)), options);

  write_tensor(gf_map_get(batch, "nodes"));
  write_tensor(gf_map_get(batch, "seed_index"));
  GfValue hops = gf_map_get(batch, "hops");
  for (uint32_t i = 0; i < hops.length; ++i) {
    write_tensor(gf_map_get(hops.as.items[i], "indptr"));
    write_tensor(gf_map_get(hops.as.items[i], "indices"));
    write_tensor(CALL("sampling._CAPI_FetchEdgeIds", gf_map_get(hops.as.items[i], "edges")));
  }
  write_tensor(CALL("rows._CAPI_Gather", table, gf_map_get(batch, "nodes")));
  release_results();
}
