//! Reuses the Python keys of a result's maps, which would otherwise be allocated, hashed and inserted
//! in each call.

use super::object::{Gil, OwnedObject, PyObject, PyResult};
use crate::registry::Entry;
use std::ffi::CString;
use std::rc::Rc;
use std::sync::Mutex;

const SLOT_COUNT: usize = 128;
/// Larger maps are rare, and would retain more memory.
const MAX_CACHED_KEY_BYTES: usize = 1 << 10;

/// The keys of a map, in order.
pub struct MapLayout {
    /// Each key, and the interned string that equals it.
    keys: Vec<(CString, OwnedObject)>,
    /// Has `None` for each key. Copying it is faster than growing an empty dict.
    template: OwnedObject,
}

/// A direct-mapped cache. The lock is never awaited, so a forked child cannot block on it.
pub struct MapLayoutCache(Mutex<[Option<Rc<MapLayout>>; SLOT_COUNT]>);

impl MapLayout {
    fn new(gil: Gil, entries: &[Entry]) -> PyResult<Self> {
        let (mut keys, template) = (Vec::with_capacity(entries.len()), gil.create_dict()?);
        for entry in entries {
            let (key, _) = entry.to_key_value()?;
            let string = gil.create_interned_string(key)?;
            template.set_dict_item(&string, gil.get_none())?;
            keys.push((CString::new(key).expect("the key was a C string"), string));
        }
        Ok(Self { keys, template })
    }

    fn matches_entries(&self, entries: &[Entry]) -> bool {
        self.keys.len() == entries.len()
            && self.keys.iter().zip(entries).all(|((key, _), entry)| entry.has_key(key))
    }

    pub fn iter_keys(&self) -> impl Iterator<Item = &PyObject> {
        self.keys.iter().map(|(_, string)| &**string)
    }

    /// Returns a new dict with `None` for each key.
    pub fn create_dict(&self) -> PyResult<OwnedObject> {
        self.template.copy_dict()
    }
}

impl MapLayoutCache {
    pub fn new() -> Self {
        Self(Mutex::new([const { None }; SLOT_COUNT]))
    }

    pub fn get_layout(&self, gil: Gil, entries: &[Entry]) -> PyResult<Rc<MapLayout>> {
        let last_key =
            entries.last().map(Entry::to_key_value).transpose()?.map_or("", |(key, _)| key);
        let hash_byte = |hash: usize, byte| hash.wrapping_mul(33) ^ usize::from(byte);
        let slot = last_key.bytes().fold(entries.len(), hash_byte) % SLOT_COUNT;
        if let Ok(slots) = self.0.try_lock()
            && let Some(layout) = &slots[slot]
            && layout.matches_entries(entries)
        {
            return Ok(layout.clone());
        }
        let layout = Rc::new(MapLayout::new(gil, entries)?);
        let key_bytes: usize = layout.keys.iter().map(|(key, _)| key.count_bytes() + 1).sum();
        if let (Ok(mut slots), ..=MAX_CACHED_KEY_BYTES) = (self.0.try_lock(), key_bytes) {
            slots[slot] = Some(layout.clone());
        }
        Ok(layout)
    }
}
