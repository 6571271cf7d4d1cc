//! Launches the kernel that writes padded segments.

use super::params::{DevicePaddedSegment, Fill, SegmentCopy};
use crate::base::Result;
use crate::cuda::{count_tiles, kernels, launch};
use crate::execution::{InlineList, StreamScope};

kernels!(padding: write_padded_segments);

/// Writes all segments in one launch.
pub fn write_segments(stream: &StreamScope, copies: &[SegmentCopy]) -> Result {
    let (mut segments, mut tile_count) = (Vec::with_capacity(copies.len()), 0);
    for SegmentCopy { segment, output } in copies.iter().filter(|copy| copy.segment.capacity > 0) {
        segments.push(DevicePaddedSegment {
            input: segment.input.as_ref().map_or(Ok(0), |input| input.retain_for_read(stream))?,
            input_count: segment.input_count,
            output: output.retain_for_write(stream)?,
            capacity: segment.capacity,
            element_bytes: output.dtype.get_size_bytes(),
            fill_value: if let Fill::Constant(value) = segment.fill { value } else { 0 },
            repeats_last: (segment.fill == Fill::LastElement).into(),
            first_tile: tile_count,
        });
        tile_count += count_tiles(segment.capacity);
    }
    let (segments, _spill_block) = InlineList::new(stream, &segments)?;
    // SAFETY: every array is retained and has its stated length, and the spill block is live.
    unsafe { launch!(stream, write_padded_segments[tile_count](segments)) }
}
