// The inputs of the main job: sample a link-prediction batch, and gather its features. The Python
// test integration/test_language_bindings.py generates the same inputs, and checks that the C, C++
// and Python outputs are identical.
#pragma once
#include <stdint.h>

enum {
  NODE_COUNT = 20000,
  EDGE_COUNT = 300000,
  FEATURE_WIDTH = 25,
  PAIR_COUNT = 1024,
  RANDOM_SEED = 7
};

static inline void generate_inputs(int32_t* src, int32_t* dst, float* features) {
  for (int64_t i = 0; i < EDGE_COUNT; ++i) {
    src[i] = (int32_t)((i * i * 31 + i * 7) % 1000003 % NODE_COUNT);
    dst[i] = (int32_t)((i * i * 17 + i * 3) % 999983 % (i % 4 ? NODE_COUNT : 100));
  }
  for (int64_t i = 0; i < NODE_COUNT * FEATURE_WIDTH; ++i) features[i] = (float)i;
}
