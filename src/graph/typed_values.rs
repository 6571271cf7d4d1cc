//! Arguments that have one value for a homogeneous graph, or a value for each node type or
//! relation.

use crate::base::{Result, fail};

#[derive(Clone)]
pub enum ByType<'a, T> {
    Single(T),
    /// Values keyed by node type or by relation. Some types may have none.
    Keyed(Vec<(&'a str, T)>),
}

/// A `ByType` that owns its keys, so that it can outlive the call that received it.
pub enum OwnedByType<T> {
    Single(T),
    Keyed(Vec<(String, T)>),
}

impl<'a, T> ByType<'a, T> {
    pub fn iter_values(&self) -> impl Iterator<Item = &T> {
        let (single, entries) = match self {
            Self::Single(value) => (Some(value), &[][..]),
            Self::Keyed(entries) => (None, &entries[..]),
        };
        single.into_iter().chain(entries.iter().map(|(_, value)| value))
    }

    /// Returns the value for a homogeneous graph. `argument` is its name in the error message.
    pub fn get_single(&self, argument: &str) -> Result<&T> {
        let Self::Single(value) = self else {
            fail!(TypeError, "{argument} is given by type, but the graph has no types")
        };
        Ok(value)
    }

    pub fn map_values<U>(&self, transform: impl Fn(&T) -> U) -> ByType<'a, U> {
        match self {
            Self::Single(value) => ByType::Single(transform(value)),
            Self::Keyed(entries) => {
                ByType::Keyed(entries.iter().map(|(key, value)| (*key, transform(value))).collect())
            }
        }
    }

    /// Copies the keys, and applies `transform` to each value.
    pub fn try_to_owned<U>(&self, transform: impl Fn(&T) -> Result<U>) -> Result<OwnedByType<U>> {
        match self {
            Self::Single(value) => transform(value).map(OwnedByType::Single),
            Self::Keyed(entries) => (entries.iter())
                .map(|(key, value)| Ok((key.to_string(), transform(value)?)))
                .collect::<Result<_>>()
                .map(OwnedByType::Keyed),
        }
    }
}

impl<T> OwnedByType<T> {
    /// Borrows the keys, and applies `transform` to each value.
    pub fn to_borrowed<U>(&self, transform: impl Fn(&T) -> U) -> ByType<'_, U> {
        match self {
            Self::Single(value) => ByType::Single(transform(value)),
            Self::Keyed(entries) => ByType::Keyed(
                entries.iter().map(|(key, value)| (key.as_str(), transform(value))).collect(),
            ),
        }
    }
}
