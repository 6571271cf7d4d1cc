// Assertions and inputs that the C++ tests share.
#pragma once
#include <algorithm>
#include <cmath>
#include <graphfeed.hpp>

#include "check.h"

#define CHECK_THROWS(expression, expected_kind, substring)                   \
  try {                                                                      \
    expression;                                                              \
    CHECK(!"an exception");                                                  \
  } catch (const gf::Error& error) {                                         \
    CHECK(error.kind() == expected_kind && strstr(error.what(), substring)); \
  }

// Checks the elements of a tensor of floats, or of 32-bit or 64-bit integers.
#define CHECK_ELEMENTS(tensor, ...) CHECK(has_elements(tensor, {__VA_ARGS__}))

using Int64Vector = std::vector<int64_t>;

template <class T>
static bool equals_elements(const gf::Tensor& tensor, std::initializer_list<double> expected) {
  std::vector<T> actual = tensor.to_vector<T>();
  return std::equal(actual.begin(), actual.end(), expected.begin(), expected.end(),
                    [](T a, double b) { return std::abs(static_cast<double>(a) - b) < 1e-4; });
}

static inline bool has_elements(const gf::Tensor& tensor, std::initializer_list<double> expected) {
  if (tensor.has_dtype<float>()) return equals_elements<float>(tensor, expected);
  if (tensor.has_dtype<int32_t>()) return equals_elements<int32_t>(tensor, expected);
  return equals_elements<int64_t>(tensor, expected);
}

static inline gf::Tensor make_ids(std::initializer_list<int64_t> ids) {
  return gf::Tensor::of(Int64Vector(ids));
}

// Returns a table with one column.
static inline gf::Tensor make_column(std::initializer_list<float> values, const char* device) {
  return gf::Tensor::of(std::vector<float>(values), {int64_t(values.size()), 1}).to(device);
}

// The edges are 1 -> 0, 2 -> 0 and 3 -> 2.
static inline gf::Graph make_graph(const char* device) {
  return gf::Graph::from_edges(make_ids({1, 2, 3}), make_ids({0, 0, 2})).to(device);
}

// Users 0 and 1 buy item 0, and user 1 buys item 1. User 2 follows user 0.
static inline gf::HeteroGraph make_hetero_graph(const char* device) {
  gf::RelationEdges buys{{"user", "buys", "item"}, {make_ids({0, 1, 1}), make_ids({0, 0, 1})}};
  gf::RelationEdges follows{{"user", "follows", "user"}, {make_ids({2}), make_ids({0})}};
  gf::HeteroGraphOptions options;
  options.reverse.emplace();  // An empty map, unlike none, permits exclusion.
  return gf::HeteroGraph::from_relations({buys, follows}, options).to(device);
}
