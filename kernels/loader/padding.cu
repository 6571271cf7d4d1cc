// Copies a batch's arrays into one buffer, and pads each to its capacity.
#include "primitives/search.cuh"

DEVICE u64 get_start(const PaddedSegment& segment) { return segment.first_tile; }

template <class Element>
DEVICE void write_padded_tile(const PaddedSegment& segment, u64 tile) {
  const Element* input = (const Element*)segment.input;
  Element values[ITEMS_PER_THREAD];
  FOR_EACH_ITEM(j) {
    u64 index = get_item_index(tile, j);
    values[j] = Element(segment.fill_value);
    if (index < segment.input_count || segment.repeats_last) {
      values[j] = input ? input[min_u64(index, segment.input_count - 1)] : Element(1);
    }
  }
  FOR_EACH_ITEM(j) {
    u64 index = get_item_index(tile, j);
    if (index < segment.capacity) ((Element*)segment.output)[index] = values[j];
  }
}

// Each block writes one tile of one segment.
KERNEL write_padded_segments(const __grid_constant__ InlineList<PaddedSegment> segments) {
  PaddedSegment segment = find_containing_range(segments, blockIdx.x);
  u64 tile = blockIdx.x - segment.first_tile;
  switch (segment.element_bytes) {
    case 1:
      return write_padded_tile<unsigned char>(segment, tile);
    case 2:
      return write_padded_tile<unsigned short>(segment, tile);
    case 4:
      return write_padded_tile<u32>(segment, tile);
    default:
      return write_padded_tile<u64>(segment, tile);
  }
}
