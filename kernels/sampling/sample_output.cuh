// The destination of the edges that the kernels of sampling/general.cu sample.
#pragma once
#include "sampling/candidate_edges.cuh"
#include "sampling/hop.cuh"
#include "sampling/node_id_map.cuh"

DEVICE u32 count_samples(const SampleOutput& output, u64 row) {
  return output.hop.indptr[row + 1] - output.hop.indptr[row];
}

DEVICE u32 load_source(const SampleOutput& output, const GraphView& graph, i64 position) {
  return graph.indices.is_present() ? graph.indices.get_u32(position) : 0;
}

DEVICE void write_edge(const SampleOutput& output, u32 edge, i64 position, u32 source, u32 tree) {
  output.hop.positions.set(edge, position);
  if (output.hop.sources.is_present()) output.hop.sources.set(edge, source);
  if (output.trees.is_present()) output.trees.set(edge, tree);
  if (output.id_map.table.slots) insert(output.id_map, source, edge);
}

// Writes the graph's edge at `offset` of `range` as the output's `edge`.
DEVICE void copy_edge(const SampleOutput& output, const GraphView& graph, u32 edge,
                      const EdgeRange& range, u32 offset) {
  write_edge(output, edge, range.start + offset, load_source(output, graph, range.start + offset),
             range.tree);
}
