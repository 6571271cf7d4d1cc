//! Writes a hop into an edge list on the CPU.

use super::params::{EdgeListOutput, HopColumns};
use crate::parallel::{Chunks, DisjointSlice};
use crate::tensor::{IndexElement, with_ids};
use std::ops::Range;

const EDGES_PER_TASK: usize = 1 << 15;
/// A row of up to this many edges is written with one fixed-length store.
const FIXED_ROW_LENGTH: usize = 16;

pub fn write_hop(input: &HopColumns, output: &mut EdgeListOutput) {
    let has_endpoints = output.endpoints.len() > 0;
    let endpoints = DisjointSlice::new(output.endpoints.as_typed_mut::<i64>());
    let values = DisjointSlice::new(output.values.as_typed_mut::<i64>());
    let spans = input.spans;
    Chunks::new(input.values.len(), EDGES_PER_TASK).for_each(|chunk| {
        let first_span = spans.partition_point(|span| span.first_edge <= chunk.start) - 1;
        for (index, span) in spans.iter().enumerate().skip(first_span) {
            let span_end = spans.get(index + 1).map_or(chunk.end, |next| next.first_edge);
            let edges = span.first_edge.max(chunk.start)..span_end.min(chunk.end);
            let to_output_range = |start: usize| {
                start + (edges.start - span.first_edge)..start + (edges.end - span.first_edge)
            };
            // SAFETY: each edge has its own output indices, and belongs to one task.
            let output = unsafe { values.get_range_mut(to_output_range(span.value_start)) };
            with_ids!(input.values.as_slice(), |values| {
                for (output, value) in output.iter_mut().zip(&values[edges.clone()]) {
                    *output = value.to_i64() + span.value_offset;
                }
            });
            if has_endpoints {
                // SAFETY: as above.
                let [sources, destinations] = [span.source_start, span.destination_start]
                    .map(|start| unsafe { endpoints.get_range_mut(to_output_range(start)) });
                write_sources(input, edges.clone(), sources);
                write_destinations(input, span.first_row, edges.clone(), destinations);
            }
            if edges.end == chunk.end {
                break;
            }
        }
    });
}

fn write_sources(input: &HopColumns, edges: Range<usize>, output: &mut [i64]) {
    with_ids!(input.sources.as_slice(), |sources| {
        let pairs = output.iter_mut().zip(&sources[edges]);
        match input.per_type_ids {
            None => pairs.for_each(|(output, source)| *output = source.to_i64()),
            Some(per_type_ids) => with_ids!(per_type_ids.as_slice(), |per_type_ids| {
                pairs.for_each(|(output, id)| *output = per_type_ids[id.to_usize()].to_i64());
            }),
        }
    });
}

fn write_destinations(
    input: &HopColumns,
    first_row: usize,
    edges: Range<usize>,
    output: &mut [i64],
) {
    let row_ids = input.row_ids.map(|row_ids| row_ids.as_typed::<i32>());
    with_ids!(input.indptr.as_slice(), |indptr| {
        let mut row = indptr.partition_point(|offset| offset.to_usize() <= edges.start) - 1;
        let mut start = 0;
        while start < output.len() {
            let end = indptr[row + 1].to_usize().min(edges.end) - edges.start;
            let id = row_ids.map_or((row - first_row) as i64, |row_ids| row_ids[row].into());
            // A fixed-length store avoids mispredictions. The next row overwrites the excess.
            match output[start..].first_chunk_mut().filter(|_| end - start <= FIXED_ROW_LENGTH) {
                Some(block) => *block = [id; FIXED_ROW_LENGTH],
                None => output[start..end].fill(id),
            }
            (start, row) = (end, row + 1);
        }
    });
}
