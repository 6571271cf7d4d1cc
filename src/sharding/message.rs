//! The wire format of a message: a list of index arrays.
//!
//! It is a sequence of 64-bit words in native byte order: the array count, a descriptor for each
//! array, and then the arrays, each padded to whole words. A message without arrays has no words.
//! A descriptor is twice the array's length, plus 1 if it is int64.

use crate::base::{Result, ensure};
use crate::tensor::{IndexArray, IndexType, TensorView};

const WORD_BYTES: usize = 8;

pub type Message = Vec<IndexArray>;

/// Returns `values` as an int64 array.
pub fn pack_integers(values: impl IntoIterator<Item = usize>) -> Result<IndexArray> {
    IndexArray::from_slice(&values.into_iter().map(|value| value as i64).collect::<Vec<_>>())
}

fn count_array_words(array: &IndexArray) -> usize {
    array.get_size_bytes().div_ceil(WORD_BYTES)
}

pub fn count_words(message: &[IndexArray]) -> usize {
    let array_words = message.iter().map(|array| 1 + count_array_words(array));
    usize::from(!message.is_empty()) + array_words.sum::<usize>()
}

/// Writes `message` to `words`, which has the length that `count_words` returns.
pub fn encode_message(message: &[IndexArray], words: &mut [i64]) {
    let Some((array_count, words)) = words.split_first_mut() else { return };
    *array_count = message.len() as i64;
    let (descriptors, mut remaining) = words.split_at_mut(message.len());
    for (descriptor, array) in descriptors.iter_mut().zip(message) {
        *descriptor =
            2 * array.len() as i64 + i64::from(array.get_index_type() == IndexType::Int64);
        let array_words = remaining.split_off_mut(..count_array_words(array));
        let bytes: &mut [u8] =
            bytemuck::cast_slice_mut(array_words.expect("`count_words` includes the array"));
        let (data, padding) = bytes.split_at_mut(array.get_size_bytes());
        data.copy_from_slice(array.as_elements());
        padding.fill(0);
    }
}

/// Returns views of the arrays in `words`, an int64 array that `encode_message` wrote.
pub fn decode_message(words: &IndexArray) -> Result<Message> {
    const MALFORMED: &str = "the transport delivered a malformed message";
    let Some((&array_count, remaining)) = words.as_typed::<i64>().split_first() else {
        return Ok(Message::new());
    };
    ensure!(
        array_count as usize <= remaining.len(),
        RuntimeError,
        "{MALFORMED}: {array_count} arrays in {} words",
        words.len()
    );
    let mut start = 1 + array_count as usize;
    let decode_array = |&descriptor: &i64| {
        let index_type = if descriptor % 2 == 1 { IndexType::Int64 } else { IndexType::Int32 };
        let (dtype, length) = (index_type.to_dtype(), descriptor as usize / 2);
        let word_count = length.div_ceil(WORD_BYTES / dtype.get_size_bytes());
        ensure!(
            word_count <= words.len() - start,
            RuntimeError,
            "{MALFORMED}: an array of {word_count} words, with {} left",
            words.len() - start
        );
        let view = TensorView {
            dtype,
            shape: [length as i64][..].into(),
            strides: [dtype.get_size_bytes() as i64][..].into(),
            ..TensorView::clone(&words.slice_range(start..start + word_count))
        };
        start += word_count;
        Ok(IndexArray::from_tensor(&view.into()).expect("the view is dense and aligned"))
    };
    remaining[..array_count as usize].iter().map(decode_array).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode_words(message: &[IndexArray]) -> Vec<i64> {
        let mut words = vec![-1; count_words(message)];
        encode_message(message, &mut words);
        words
    }

    #[test]
    fn test_decode_message_restores_values_and_types() {
        let arrays = [
            IndexArray::from_slice(&[1_i32, -2, 3]),
            IndexArray::from_slice::<i32>(&[]),
            IndexArray::from_slice(&[i64::MIN]),
        ];
        let words = encode_words(&arrays.map(Result::unwrap));
        let decoded = decode_message(&IndexArray::from_slice(&words).unwrap()).unwrap();
        assert_eq!(decoded[0].as_typed::<i32>(), [1, -2, 3]);
        assert!(decoded[1].as_typed::<i32>().is_empty());
        assert_eq!(decoded[2].as_typed::<i64>(), [i64::MIN]);
    }

    #[test]
    fn test_decode_message_rejects_truncated_words() {
        let words = encode_words(&[pack_integers([1, 2]).unwrap(), pack_integers([3]).unwrap()]);
        for length in 1..words.len() {
            assert!(decode_message(&IndexArray::from_slice(&words[..length]).unwrap()).is_err());
        }
    }
}
