//! `IdEncoder`: converts columns of IDs, which arrive in batches, to dense nodes.

use super::dictionary::Dictionary;
use super::id_list::{IDS_PER_TASK, IdList, StringList};
use super::id_map::IdMap;
use super::keys::StringWord;
use super::mapped_vec::MappedVec;
use crate::base::{Result, ensure};
use crate::memory::{ScratchArray, prefetch, reserve_items};
use crate::parallel::Chunks;
use crate::tensor::{IndexArray, IndexElement, Tensor, with_ids};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

const PREFETCH_DISTANCE: usize = 64;
const MAX_COLUMN_COUNT: usize = 1 << 10;
/// An array that is indexed by ID may have this many entries, or one for each row.
const MIN_DIRECT_ID_LIMIT: usize = 1 << 16;

/// What the columns hold until the end. Each state can only change to a later one.
enum Encoding {
    /// The IDs themselves, which are all from 0 to this maximum, and fit in int32.
    Direct { max_id: usize },
    /// Codes of integer IDs.
    Integers(Dictionary<i64>),
    /// Codes of string IDs. An integer is its decimal text.
    Strings(Dictionary<StringWord>),
}

/// Nodes are numbered in ascending order of their IDs, so the result does not depend on the order
/// of the rows, and the IDs `0..n` keep their values.
pub struct IdEncoder {
    encoding: Encoding,
    columns: Vec<MappedVec<i32>>,
}

impl Default for IdEncoder {
    fn default() -> Self {
        Self { encoding: Encoding::Direct { max_id: 0 }, columns: Vec::new() }
    }
}

impl IdEncoder {
    /// Appends `ids` to a column. With `parse_integers`, a batch of strings that are all the decimal
    /// text of integers counts as integers. After a failure, the encoder must be dropped.
    pub fn append_ids(&mut self, column: i64, ids: &IdList, parse_integers: bool) -> Result {
        ensure!(
            (0..MAX_COLUMN_COUNT as i64).contains(&column),
            ValueError,
            "column is {column}; it must be from 0 to {}",
            MAX_COLUMN_COUNT - 1
        );
        let column = column as usize;
        while self.columns.len() <= column {
            self.columns.push(MappedVec::new()?);
        }
        match ids {
            _ if matches!(self.encoding, Encoding::Strings(_)) => {}
            IdList::Integers(integers) => {
                return with_ids!(integers.as_slice(), |ids| self.append_integers(column, ids));
            }
            IdList::Strings(strings) if parse_integers => {
                if let Some(integers) = strings.parse_integers()? {
                    return self.append_integers(column, &integers);
                }
            }
            IdList::Strings(_) => {}
        }
        self.convert_to_strings()?;
        let Encoding::Strings(dictionary) = &mut self.encoding else { unreachable!() };
        encode_strings(
            dictionary,
            &ids.to_strings()?,
            self.columns[column].grow_by(ids.count_ids())?,
        )
    }

    fn append_integers(&mut self, column: usize, ids: &[impl IndexElement]) -> Result {
        if let Encoding::Direct { max_id } = &mut self.encoding {
            let batch_max = copy_and_find_max(ids, self.columns[column].grow_by(ids.len())?);
            if batch_max <= i32::MAX as u64 {
                *max_id = (batch_max as usize).max(*max_id);
                return Ok(());
            }
            self.columns[column].shrink_by(ids.len());
        }
        self.convert_to_codes()?;
        let Encoding::Integers(dictionary) = &mut self.encoding else { unreachable!() };
        dictionary
            .encode_keys(|index| ids[index].to_i64(), self.columns[column].grow_by(ids.len())?)
    }

    /// Changes `Encoding::Direct` to `Encoding::Integers`.
    fn convert_to_codes(&mut self) -> Result {
        const BATCH_SIZE: usize = 1 << 18;
        if let Encoding::Direct { .. } = self.encoding {
            let (mut dictionary, mut buffer) = (Dictionary::new()?, ScratchArray::new(BATCH_SIZE)?);
            for column in &mut self.columns {
                for codes in column.chunks_mut(BATCH_SIZE) {
                    let ids: &mut [i32] = &mut buffer[..codes.len()];
                    ids.copy_from_slice(codes);
                    dictionary.encode_keys(|index| i64::from(ids[index]), codes)?;
                }
            }
            self.encoding = Encoding::Integers(dictionary);
        }
        Ok(())
    }

    /// Replaces each integer of the dictionary with its text. The codes stay the same.
    fn convert_to_strings(&mut self) -> Result {
        self.convert_to_codes()?;
        if let Encoding::Integers(_) = self.encoding {
            let (strings, mut dictionary) = (self.list_ids()?.to_strings()?, Dictionary::new()?);
            let mut codes = ScratchArray::new(strings.count_strings())?;
            encode_strings(&mut dictionary, &strings, &mut codes)?;
            self.encoding = Encoding::Strings(dictionary);
        }
        Ok(())
    }

    /// Returns the ID of each code, or with `Encoding::Direct` the distinct IDs in ascending order.
    fn list_ids(&self) -> Result<IdList> {
        match &self.encoding {
            Encoding::Direct { max_id } => {
                list_used_ids(&self.columns, *max_id).map(IdList::Integers)
            }
            Encoding::Integers(dictionary) => {
                IndexArray::from_slice(dictionary.get_words()).map(IdList::Integers)
            }
            Encoding::Strings(dictionary) => {
                StringList::collect_strings(dictionary.get_words().len(), |code| {
                    dictionary.get_string(code)
                })
                .map(IdList::Strings)
            }
        }
    }

    /// Returns the map, and each column's nodes as int32.
    pub fn finish_encoding(mut self) -> Result<(IdMap, Vec<Tensor>)> {
        let row_count = self.columns.iter().map(|column| column.len()).sum();
        if matches!(self.encoding, Encoding::Direct { max_id } if max_id > MIN_DIRECT_ID_LIMIT.max(row_count))
        {
            self.convert_to_codes()?;
        }
        let (ids, is_direct) = (self.list_ids()?, matches!(self.encoding, Encoding::Direct { .. }));
        drop(self.encoding);
        let (sorted_ids, sorted_codes) = match ids {
            IdList::Integers(ids) if is_direct => (IdList::Integers(ids.clone()), ids),
            ids => {
                let codes = ids.argsort_ids()?;
                (ids.take_ids(codes.len(), |node| codes.get_value(node) as usize)?, codes)
            }
        };
        replace_codes_with_nodes(&mut self.columns, sorted_codes.as_typed())?;
        let columns = self.columns.into_iter().map(MappedVec::into_tensor);
        Ok((IdMap::from_parts(sorted_ids, None)?, columns.collect::<Result<_>>()?))
    }
}

fn encode_strings(
    dictionary: &mut Dictionary<StringWord>,
    strings: &StringList,
    codes: &mut [i32],
) -> Result {
    let (offsets, bytes) = strings.get_slices();
    with_ids!(offsets, |offsets| {
        let get_key = |index: usize| &bytes[offsets[index] as usize..offsets[index + 1] as usize];
        dictionary.encode_keys(get_key, codes)
    })
}

/// Copies the low bits of `ids`, and returns their maximum as unsigned integers.
fn copy_and_find_max(ids: &[impl IndexElement], output: &mut [i32]) -> u64 {
    let max_id = AtomicU64::new(0);
    Chunks::new(ids.len(), 8 * IDS_PER_TASK).for_each_mut(output, |range, output| {
        let copied_ids = ids[range].iter().zip(output).map(|(id, code)| {
            *code = id.to_i64() as i32;
            id.to_i64() as u64
        });
        max_id.fetch_max(copied_ids.fold(0, u64::max), Relaxed);
    });
    max_id.into_inner()
}

fn list_used_ids(columns: &[MappedVec<i32>], max_id: usize) -> Result<IndexArray> {
    let mut flags = Vec::new();
    reserve_items(&mut flags, max_id + 1)?;
    flags.resize_with(max_id + 1, || AtomicBool::new(false));
    for ids in columns.iter().map(|column| &column[..]) {
        Chunks::new(ids.len(), IDS_PER_TASK).for_each(|range| {
            for flag in ids[range].iter().map(|&id| &flags[id as usize]) {
                // A store would take the cache line from the other threads.
                if !flag.load(Relaxed) {
                    flag.store(true, Relaxed);
                }
            }
        });
    }
    let iterate_used_ids = || (0_i64..).zip(&flags).filter(|(_, flag)| flag.load(Relaxed));
    let mut used_ids = Vec::new();
    reserve_items(&mut used_ids, iterate_used_ids().count())?;
    used_ids.extend(iterate_used_ids().map(|(id, _)| id));
    IndexArray::from_slice(&used_ids)
}

/// `sorted_codes` has the code of each node.
fn replace_codes_with_nodes(columns: &mut [MappedVec<i32>], sorted_codes: &[i64]) -> Result {
    if (0..).zip(sorted_codes).all(|(node, &code)| node == code) {
        return Ok(());
    }
    let max_code = sorted_codes.iter().copied().max().unwrap_or(0);
    let mut node_by_code = ScratchArray::<i32>::new(max_code as usize + 1)?;
    let node_by_code = &mut node_by_code[..];
    for (node, &code) in sorted_codes.iter().enumerate() {
        node_by_code[code as usize] = node as i32;
    }
    for codes in columns {
        Chunks::new(codes.len(), IDS_PER_TASK).for_each_mut(codes, |_, codes| {
            for index in 0..codes.len() {
                if let Some(&code) = codes.get(index + PREFETCH_DISTANCE) {
                    prefetch(node_by_code.as_ptr().wrapping_add(code as usize));
                }
                codes[index] = node_by_code[codes[index] as usize];
            }
        });
    }
    Ok(())
}
