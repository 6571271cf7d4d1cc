//! Host arrays of integer or string IDs.

use super::integer_text::parse_integer_at;
use crate::base::{Device, Result, ensure};
use crate::execution::Executor;
use crate::memory::{ScratchArray, reserve_items};
use crate::parallel::{Chunks, DisjointSlice};
use crate::primitives;
use crate::tensor::{
    DType, GF_UNSIGNED, IndexArray, IndexArrayMut, IndexElement, IndexSlice, IndexType, Tensor,
    with_ids,
};
use crate::transfer;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub const IDS_PER_TASK: usize = 1 << 13;
const BYTE_DTYPE: DType = DType::scalar(GF_UNSIGNED, 8);

/// Strings in Arrow's layout: string `i` is `bytes[offsets[i]..offsets[i + 1]]`.
#[derive(Clone)]
pub struct StringList {
    offsets: IndexArray,
    bytes: Tensor,
}

#[derive(Clone)]
pub enum IdList {
    Integers(IndexArray),
    Strings(StringList),
}

fn to_host_integers(name: &str, array: &Tensor) -> Result<IndexArray> {
    let device = array.get_device();
    ensure!(device == Device::Cpu, ValueError, "{name} is on {device}; it must be on the host");
    transfer::to_1d_index_array(&Executor::for_cpu(), name, array)
}

impl StringList {
    /// Checks that `offsets` never decrease and lie within `bytes`.
    pub fn new(offsets: &Tensor, bytes: &Tensor) -> Result<Self> {
        let offsets = to_host_integers("offsets", offsets)?;
        ensure!(
            bytes.dtype == BYTE_DTYPE && bytes.get_device() == Device::Cpu && bytes.is_dense(),
            TypeError,
            "bytes is {} on {}; it must be a contiguous uint8 array on the host",
            bytes.dtype,
            bytes.get_device()
        );
        ensure!(offsets.len() > 0, ValueError, "offsets is empty; n strings have n + 1 offsets");
        // Maxima are unsigned, so a negative offset or length exceeds every size.
        let executor = &Executor::for_cpu();
        let max_offset = primitives::find_max(executor, &offsets)?;
        ensure!(
            max_offset.max(primitives::find_max_difference(executor, &offsets)?) <= bytes.len(),
            ValueError,
            "offsets must not decrease, and must be from 0 to the byte count, {}",
            bytes.len()
        );
        Ok(Self { offsets, bytes: bytes.clone() })
    }

    /// Copies the strings `get_string(0)` to `get_string(count - 1)`.
    pub fn collect_strings<S: AsRef<[u8]>>(
        count: usize,
        get_string: impl Fn(usize) -> S + Sync,
    ) -> Result<Self> {
        let (executor, tasks) = (&Executor::for_cpu(), Chunks::new(count, IDS_PER_TASK));
        let mut offsets = IndexArrayMut::new(executor, IndexType::Int64, count + 1)?;
        let lengths = offsets.as_typed_mut::<i64>();
        tasks.for_each_mut(&mut lengths[..count], |indices, lengths| {
            for (index, length) in indices.zip(lengths) {
                *length = get_string(index).as_ref().len() as i64;
            }
        });
        lengths[count] = 0;
        let byte_count = lengths.iter_mut().fold(0, |sum, item| sum + std::mem::replace(item, sum));
        let bytes = Tensor::empty(executor, BYTE_DTYPE, &[byte_count])?;
        // SAFETY: the tensor is new.
        let output = DisjointSlice::new(unsafe { bytes.as_elements_mut::<u8>() });
        tasks.for_each(|indices| {
            for index in indices {
                let range = lengths[index] as usize..lengths[index + 1] as usize;
                // SAFETY: the offsets never decrease, so the strings are disjoint.
                unsafe { output.get_range_mut(range) }.copy_from_slice(get_string(index).as_ref());
            }
        });
        Ok(Self { offsets: offsets.freeze(), bytes })
    }

    pub fn get_arrays(&self) -> [&Tensor; 2] {
        [&self.offsets, &self.bytes]
    }

    /// Returns the offsets and the bytes, for inner loops.
    pub fn get_slices(&self) -> (IndexSlice<&[i32], &[i64]>, &[u8]) {
        (self.offsets.as_slice(), self.bytes.as_elements())
    }

    pub fn count_strings(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Returns the function from an index to its string. The arrays are checked once, here.
    #[inline(always)]
    pub fn view_strings<'a>(&'a self) -> impl Fn(usize) -> &'a [u8] + Sync {
        let (offsets, bytes) = self.get_slices();
        move |index| {
            with_ids!(&offsets, |offsets| {
                &bytes[offsets[index] as usize..offsets[index + 1] as usize]
            })
        }
    }

    /// Returns the strings as integers, or `None` unless `parse_integer` accepts all of them.
    pub fn parse_integers(&self) -> Result<Option<ScratchArray<i64>>> {
        let mut integers = ScratchArray::new(self.count_strings())?;
        let (bytes, is_valid) = (self.bytes.as_elements::<u8>(), AtomicBool::new(true));
        with_ids!(self.offsets.as_slice(), |offsets| {
            Chunks::new(integers.len(), IDS_PER_TASK).for_each_mut(
                &mut integers,
                |range, output| {
                    for (bounds, integer) in offsets[range.start..].windows(2).zip(output) {
                        match parse_integer_at(bytes, bounds[0] as usize..bounds[1] as usize) {
                            Some(value) => *integer = value,
                            None => return is_valid.store(false, Relaxed),
                        }
                    }
                },
            )
        });
        Ok(is_valid.into_inner().then_some(integers))
    }
}

impl IdList {
    pub fn from_integers(integers: &Tensor) -> Result<Self> {
        to_host_integers("ids", integers).map(Self::Integers)
    }

    pub fn count_ids(&self) -> usize {
        match self {
            Self::Integers(integers) => integers.len(),
            Self::Strings(strings) => strings.count_strings(),
        }
    }

    /// Returns the IDs as strings. Integers are printed in decimal.
    pub fn to_strings(&self) -> Result<StringList> {
        match self {
            Self::Integers(integers) => StringList::collect_strings(integers.len(), |index| {
                integers.get_value(index).to_string()
            }),
            Self::Strings(strings) => Ok(strings.clone()),
        }
    }

    /// Returns the IDs at `get_index(0)` to `get_index(count - 1)`, with int64 arrays.
    pub fn take_ids(
        &self,
        count: usize,
        get_index: impl Fn(usize) -> usize + Sync,
    ) -> Result<Self> {
        match self {
            Self::Integers(integers) => {
                let get_integer = view_integers(integers);
                collect_integers(count, |index| get_integer(get_index(index))).map(Self::Integers)
            }
            Self::Strings(strings) => {
                let get_string = strings.view_strings();
                StringList::collect_strings(count, |index| get_string(get_index(index)))
                    .map(Self::Strings)
            }
        }
    }

    /// Returns the indices of the IDs in ascending order: by value, or by bytes.
    pub fn argsort_ids(&self) -> Result<IndexArray> {
        match self {
            Self::Integers(integers) => {
                // Flipping the sign bit turns the signed order into the unsigned one.
                let get_integer = view_integers(integers);
                let get_key = |index| get_integer(index) as u64 ^ (1 << 63);
                argsort_by_prefix(integers.len(), get_key, |_| &[])
            }
            Self::Strings(strings) => {
                let shared_length = find_shared_prefix_length(strings);
                let get_string = strings.view_strings();
                let get_suffix = |index| &get_string(index)[shared_length..];
                let get_key = |index| {
                    let (suffix, mut key) = (get_suffix(index), [0; size_of::<u128>()]);
                    let length = suffix.len().min(size_of_val(&key));
                    key[..length].copy_from_slice(&suffix[..length]);
                    u128::from_be_bytes(key)
                };
                argsort_by_prefix(strings.count_strings(), get_key, get_suffix)
            }
        }
    }

    pub fn format_id(&self, index: usize) -> String {
        match self {
            Self::Integers(integers) => integers.get_value(index).to_string(),
            Self::Strings(strings) => {
                format!("{:?}", String::from_utf8_lossy(strings.view_strings()(index)))
            }
        }
    }
}

/// Returns the function from an index to its integer. The array is checked once, here.
#[inline(always)]
pub fn view_integers(integers: &IndexArray) -> impl Fn(usize) -> i64 + Sync {
    let integers = integers.as_slice();
    move |index| with_ids!(&integers, |integers| integers[index].to_i64())
}

/// Returns the int64 array of `get_value(0)` to `get_value(count - 1)`.
fn collect_integers(count: usize, get_value: impl Fn(usize) -> i64 + Sync) -> Result<IndexArray> {
    let mut integers = IndexArrayMut::new(&Executor::for_cpu(), IndexType::Int64, count)?;
    Chunks::new(count, IDS_PER_TASK).for_each_mut(integers.as_typed_mut(), |indices, output| {
        indices.zip(output).for_each(|(index, integer)| *integer = get_value(index));
    });
    Ok(integers.freeze())
}

/// Returns the length of the longest prefix that all strings have, as URIs of one site do.
fn find_shared_prefix_length(strings: &StringList) -> usize {
    (0..strings.count_strings())
        .map(strings.view_strings())
        .reduce(|prefix, string| {
            &prefix[..prefix.iter().zip(string).take_while(|(a, b)| a == b).count()]
        })
        .map_or(0, <[u8]>::len)
}

/// Sorts `0..count` by `get_key`, and equal keys by `get_bytes`. The keys are sorted beside the
/// indices, so that most comparisons have no cache miss.
fn argsort_by_prefix<'a, Key: Ord + Copy + Sync>(
    count: usize,
    get_key: impl Fn(usize) -> Key,
    get_bytes: impl Fn(usize) -> &'a [u8],
) -> Result<IndexArray> {
    let mut entries = Vec::new();
    reserve_items(&mut entries, count)?;
    entries.extend((0..count).map(|index| (get_key(index), index)));
    entries.sort_unstable_by_key(|&(key, _)| key);
    for equal_entries in entries.chunk_by_mut(|first, second| first.0 == second.0) {
        equal_entries.sort_unstable_by_key(|&(_, index)| get_bytes(index));
    }
    collect_integers(count, |rank| entries[rank].1 as i64)
}
