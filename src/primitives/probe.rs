//! Linear probing, for every open-addressing hash table on the CPU.

/// The slots that a lookup visits: the initial slot, then each following slot, wrapping around at
/// the end of the table. The sequence is infinite, so the table must keep an empty slot.
#[derive(Clone, Copy)]
pub struct ProbeSequence {
    slot: usize,
    slot_count: usize,
}

impl ProbeSequence {
    /// `initial_slot` must be less than `slot_count`, which need not be a power of two.
    #[inline(always)]
    pub fn new(initial_slot: usize, slot_count: usize) -> Self {
        Self { slot: initial_slot, slot_count }
    }

    /// Returns the first slot for which `should_stop` holds: usually, one that is empty or has the key.
    #[inline(always)]
    pub fn find_slot(mut self, mut should_stop: impl FnMut(usize) -> bool) -> usize {
        while !should_stop(self.slot) {
            self.advance();
        }
        self.slot
    }

    /// Returns the slot after `step` collisions, for lookups that advance in lockstep.
    /// `slot_count` must be a power of two.
    #[inline(always)]
    pub fn get_slot_at_step(self, step: usize) -> usize {
        debug_assert!(self.slot_count.is_power_of_two());
        (self.slot + step) & (self.slot_count - 1)
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.slot = if self.slot + 1 < self.slot_count { self.slot + 1 } else { 0 };
    }
}

impl Iterator for ProbeSequence {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let slot = self.slot;
        self.advance();
        Some(slot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_probe_sequence_wraps_around() {
        assert_eq!(ProbeSequence::new(3, 5).take(4).collect::<Vec<_>>(), [3, 4, 0, 1]);
        assert_eq!(ProbeSequence::new(3, 5).find_slot(|slot| slot < 3), 0);
        assert_eq!(ProbeSequence::new(6, 8).get_slot_at_step(3), 1);
    }
}
