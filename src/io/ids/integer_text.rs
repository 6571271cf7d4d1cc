//! Recognizes the strings that are an integer as it prints in decimal.

use std::ops::Range;

/// The number of digits that one `u64` holds.
const WORD_BYTES: usize = 8;
/// The number of digits that `parse_integer_at` converts with arithmetic on words.
const WINDOW_BYTES: usize = 2 * WORD_BYTES;

/// Returns the integer that prints as `text`. `007`, `+7` and `-0` are not such text.
#[inline(never)]
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    let value = str::from_utf8(text).ok()?.parse().ok()?;
    (!matches!(text, [b'+', ..] | [b'0', _, ..] | [b'-', b'0', ..])).then_some(value)
}

/// Returns `parse_integer(&bytes[range])`. It loads the bytes before the range too, and masks them.
#[inline(always)]
pub fn parse_integer_at(bytes: &[u8], range: Range<usize>) -> Option<i64> {
    let length = range.end.wrapping_sub(range.start);
    if let Some(window) = bytes[..range.end].last_chunk::<WINDOW_BYTES>()
        && (1..=WINDOW_BYTES).contains(&length)
        && ((window[WINDOW_BYTES - length] != b'0') | (length == 1))
    {
        let [high, low]: [u64; 2] = bytemuck::cast(*window);
        if length <= WORD_BYTES {
            if let Some(value) = parse_digits(low, length) {
                return Some(value);
            }
        } else if let Some(high) = parse_digits(high, length - WORD_BYTES)
            && let Some(low) = parse_digits(low, WORD_BYTES)
        {
            return Some(high * 100_000_000 + low);
        }
    }
    parse_integer(&bytes[range])
}

/// Returns the value of the last 1 to 8 bytes of the little-endian `word`, if they are digits.
#[inline(always)]
fn parse_digits(word: u64, digit_count: usize) -> Option<i64> {
    const fn repeat_byte(byte: u8) -> u64 {
        u64::from_ne_bytes([byte; WORD_BYTES])
    }
    let digits = (word ^ repeat_byte(b'0')) & (u64::MAX << (8 * (WORD_BYTES - digit_count)));
    // The addition sets the high bit of each byte from 10 to 127.
    let invalid_bits = (digits | digits.wrapping_add(repeat_byte(118))) & repeat_byte(128);
    (invalid_bits == 0).then(|| combine_digits(digits) as i64)
}

/// Returns the value of 8 decimal digits, of which the most significant is in the lowest byte.
#[inline(always)]
fn combine_digits(digits: u64) -> u64 {
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let quadruples = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    (quadruples * 10_000 + (quadruples >> 32)) & 0xffff_ffff
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_both_ways(text: &str) -> Option<i64> {
        let bytes = [&[b'9'; WINDOW_BYTES], text.as_bytes()].concat();
        let value = parse_integer(text.as_bytes());
        assert_eq!(parse_integer_at(&bytes, WINDOW_BYTES..bytes.len()), value, "{text:?}");
        value
    }

    #[test]
    fn test_parse_integer_accepts_the_printed_form_at_every_length() {
        let powers = (0..19).map(|exponent| 10_i64.pow(exponent));
        let values = powers.flat_map(|power| [power, power - 1, -power, i64::MAX / power]);
        for value in values.chain([i64::MIN]) {
            assert_eq!(parse_both_ways(&value.to_string()), Some(value));
        }
    }

    #[test]
    fn test_parse_integer_rejects_other_spellings() {
        for text in ["", "-", "007", "+7", "-0", "7 ", "7.0", "1:", "/", "é", "9223372036854775808"]
        {
            assert_eq!(parse_both_ways(text), None, "{text:?}");
        }
    }
}
