//! Keyword options: structs that an operation receives as a map from option names to values.

use super::convert::FromArg;
use super::value::{PackedValue, ValueView};
use crate::base::{Result, fail};

/// A struct whose fields are set by key. `options!` implements it.
pub trait OptionSet<'a>: Default {
    /// Returns `key: type` for each option, for the operation's signature.
    fn describe_options() -> Vec<String>;

    /// Sets the option `key`. Returns false if there is no such option.
    fn set_option(&mut self, key: &str, value: &'a PackedValue) -> Result<bool>;

    /// Parses a map, or none for all defaults. An unknown key is an error.
    fn parse_map(view: ValueView<'a>) -> Result<Self> {
        let entries = match view {
            ValueView::Map(entries) => entries,
            ValueView::None => &[],
            _ => fail!(TypeError, "options: expected map, got {}", view.describe_value()),
        };
        let mut options = Self::default();
        for entry in entries {
            let (key, value) = entry.to_key_value()?;
            if !options.set_option(key, value)? {
                fail!(ValueError, "unknown option {key:?}");
            }
        }
        Ok(options)
    }
}

/// Returns `key: type`. Every option accepts none, so the type omits it.
pub fn describe_option<'a, T: FromArg<'a>>(key: &str) -> String {
    format!("{key}: {}", T::describe_type().trim_end_matches(" | none"))
}

/// Converts the value of the option `key`. `None` means that the option keeps its default.
#[inline]
pub fn convert_option<'a, T: FromArg<'a>>(key: &str, value: &'a PackedValue) -> Result<Option<T>> {
    if value.is_none() {
        return Ok(None);
    }
    T::from_arg(value).map(Some).map_err(|error| error.with_prefix(key))
}

/// Declares a struct of options: `options!(Name { key: Type = default, .. })`.
///
/// A field without a default, `group: OtherOptions`, is another `OptionSet` whose keys are accepted
/// in the same map. That lets operations share a group of options.
macro_rules! options {
    (@default $default:expr) => { $default };
    (@default) => { Default::default() };

    (@describe $key:ident: $type:ty = $default:expr) => {
        vec![$crate::registry::describe_option::<$type>(stringify!($key))]
    };
    (@describe $group:ident: $type:ty) => {
        <$type as $crate::registry::OptionSet>::describe_options()
    };

    // Evaluates to whether the field accepts `$key`.
    (@set $options:ident, $key:ident, $value:ident, $field:ident = $default:expr) => {
        $key == stringify!($field) && {
            if let Some(value) = $crate::registry::convert_option($key, $value)? {
                $options.$field = value;
            }
            true
        }
    };
    (@set $options:ident, $key:ident, $value:ident, $group:ident) => {
        $options.$group.set_option($key, $value)?
    };

    ($name:ident$(<$lifetime:lifetime>)? { $($field:ident: $type:ty $(= $default:expr)?),+ $(,)? }) => {
        pub(super) struct $name$(<$lifetime>)? {
            $($field: $type),+
        }

        impl$(<$lifetime>)? Default for $name$(<$lifetime>)? {
            fn default() -> Self {
                Self { $($field: options!(@default $($default)?)),+ }
            }
        }

        impl<'a> $crate::registry::OptionSet<'a> for $name$(<$lifetime>)? {
            fn describe_options() -> Vec<String> {
                [$(options!(@describe $field: $type $(= $default)?)),+].concat()
            }

            #[inline]
            fn set_option(
                &mut self,
                key: &str,
                value: &'a $crate::registry::PackedValue,
            ) -> $crate::base::Result<bool> {
                Ok($(options!(@set self, key, value, $field $(= $default)?))||+)
            }
        }

        impl<'a> $crate::registry::FromArg<'a> for $name$(<$lifetime>)? {
            const IS_OPTIONAL: bool = true;
            const IS_OPTION_SET: bool = true;

            fn describe_type() -> String {
                let options = <Self as $crate::registry::OptionSet>::describe_options();
                format!("{{{}}}", options.join(", "))
            }

            fn from_view(view: $crate::registry::ValueView<'a>) -> $crate::base::Result<Option<Self>> {
                $crate::registry::OptionSet::parse_map(view).map(Some)
            }
        }
    };
}
pub(crate) use options;
