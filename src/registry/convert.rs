//! Conversions between packed values and Rust types, and the error messages for type mismatches.

use super::value::{Object, PackedValue, Value, ValueView};
use crate::base::{Error, Result, Status};
use crate::execution::Context;
use crate::tensor::{IndexArray, Tensor};
use std::any::Any;
use std::sync::Arc;

/// A type that an operation can take.
pub trait FromArg<'a>: Sized {
    /// Whether the argument may be omitted, which is equivalent to passing none.
    const IS_OPTIONAL: bool = false;
    /// Whether the argument is a map of options, whose errors name the key.
    const IS_OPTION_SET: bool = false;

    /// Returns the type's name in signatures and error messages.
    fn describe_type() -> String;

    /// Converts `view`, or returns `None` if it has another type.
    fn from_view(view: ValueView<'a>) -> Result<Option<Self>>;

    #[inline(always)]
    fn from_arg(packed: &'a PackedValue) -> Result<Self> {
        match Self::from_view(packed.to_view()?)? {
            Some(converted) => Ok(converted),
            None => Err(make_type_error(Self::describe_type, packed)),
        }
    }
}

#[cold]
fn make_type_error(expected: fn() -> String, actual: &PackedValue) -> Error {
    let actual = actual.to_view().map_or("a malformed value".into(), |view| view.describe_value());
    Error::new(Status::TypeError, format!("expected {}, got {actual}", expected()))
}

/// A type that an operation can return.
pub trait IntoValue {
    fn into_value(self) -> Result<Value>;
}

/// A type that hosts hold as an opaque, reference-counted `GfObject`.
pub trait HostObject: Any + Send + Sync {
    const TYPE_NAME: &'static str;
    /// Whether dropping it joins other threads. A host must release its locks, such as the GIL,
    /// first.
    const BLOCKS_ON_DROP: bool = false;

    /// Rejects an object that an operation must not take as `Arc<Self>`.
    #[inline]
    fn validate_argument(&self) -> Result {
        Ok(())
    }
}

/// Returns the object in `view`, or `None` if it has another type.
pub fn downcast_object<T: HostObject>(view: ValueView) -> Option<Arc<T>> {
    let ValueView::Object(object) = view else { return None };
    object.inner.clone().downcast().ok()
}

/// A host's function that an operation keeps after it returns.
pub struct OwnedFunction(Value);

// SAFETY: the value is never modified, and a `Function` is `Sync`.
unsafe impl Sync for OwnedFunction {}

impl OwnedFunction {
    /// Calls the function on the CPU.
    pub fn call(&self, arguments: &[Value]) -> Result<Value> {
        let ValueView::Function(function) = self.0.to_view()? else {
            unreachable!("`from_arg` checks the type")
        };
        // SAFETY: `Value` is a transparent wrapper of `PackedValue`.
        let arguments =
            unsafe { std::slice::from_raw_parts(arguments.as_ptr().cast(), arguments.len()) };
        function.call(&Context::DEFAULT, arguments)
    }
}

impl<'a> FromArg<'a> for OwnedFunction {
    fn describe_type() -> String {
        "function".into()
    }

    fn from_view(_: ValueView<'a>) -> Result<Option<Self>> {
        Ok(None)
    }

    fn from_arg(packed: &'a PackedValue) -> Result<Self> {
        match packed.to_view()? {
            ValueView::Function(_) => packed.to_owned().map(Self),
            _ => Err(make_type_error(Self::describe_type, packed)),
        }
    }
}

macro_rules! impl_from_arg {
    ($($type:ty, $name:literal, $variant:ident;)+) => {$(
        impl<'a> FromArg<'a> for $type {
            fn describe_type() -> String {
                $name.into()
            }

            #[inline]
            fn from_view(view: ValueView<'a>) -> Result<Option<Self>> {
                Ok(if let ValueView::$variant(inner) = view { Some(inner) } else { None })
            }
        }
    )+};
}

impl_from_arg! {
    i64, "int", Int;
    &'a str, "string", String;
    &'a Tensor, "tensor", Tensor;
}

impl FromArg<'_> for f64 {
    fn describe_type() -> String {
        "float".into()
    }

    fn from_view(view: ValueView) -> Result<Option<Self>> {
        Ok(match view {
            ValueView::Float(real) => Some(real),
            ValueView::Int(integer) => Some(integer as f64),
            _ => None,
        })
    }
}

impl FromArg<'_> for bool {
    fn describe_type() -> String {
        "bool".into()
    }

    fn from_view(view: ValueView) -> Result<Option<Self>> {
        Ok(match view {
            ValueView::Bool(flag) => Some(flag),
            // C callers conventionally pass booleans as integers.
            ValueView::Int(flag @ 0..=1) => Some(flag == 1),
            _ => None,
        })
    }
}

impl<'a, T: FromArg<'a>> FromArg<'a> for Option<T> {
    const IS_OPTIONAL: bool = true;

    fn describe_type() -> String {
        format!("{} | none", T::describe_type())
    }

    #[inline]
    fn from_view(view: ValueView<'a>) -> Result<Option<Self>> {
        if let ValueView::None = view { Ok(Some(None)) } else { Ok(T::from_view(view)?.map(Some)) }
    }
}

impl<'a, T: FromArg<'a>> FromArg<'a> for Vec<T> {
    fn describe_type() -> String {
        format!("list[{}]", T::describe_type())
    }

    fn from_view(view: ValueView<'a>) -> Result<Option<Self>> {
        let ValueView::List(items) = view else { return Ok(None) };
        let convert = |(i, item)| {
            T::from_arg(item).map_err(|error| error.with_prefix(format_args!("item {i}")))
        };
        items.iter().enumerate().map(convert).collect::<Result<_>>().map(Some)
    }
}

impl<T: HostObject> FromArg<'_> for Arc<T> {
    fn describe_type() -> String {
        T::TYPE_NAME.into()
    }

    fn from_view(view: ValueView) -> Result<Option<Self>> {
        let object = downcast_object::<T>(view);
        object.as_deref().map_or(Ok(()), T::validate_argument).map(|()| object)
    }
}

impl<'a> FromArg<'a> for &'a PackedValue {
    fn describe_type() -> String {
        "any".into()
    }

    fn from_view(_: ValueView<'a>) -> Result<Option<Self>> {
        Ok(None)
    }

    #[inline]
    fn from_arg(packed: &'a PackedValue) -> Result<Self> {
        Ok(packed)
    }
}

macro_rules! impl_into_value {
    ($($type:ty, |$name:pat_param| $value:expr;)+) => {$(
        impl IntoValue for $type {
            #[inline]
            fn into_value(self) -> Result<Value> {
                let $name = self;
                $value
            }
        }
    )+};
}

impl_into_value! {
    Value, |value| Ok(value);
    (), |()| Ok(Value::NONE);
    bool, |flag| Ok(Value::from_bool(flag));
    i64, |integer| Ok(Value::from_int(integer));
    usize, |count| Ok(Value::from_int(count as i64));
    &str, |text| Value::from_string(text);
    String, |text| Value::from_string(&text);
    Tensor, |tensor| Ok(Value::from_tensor(tensor));
    IndexArray, |ids| Ok(Value::from_tensor(ids.into_tensor()));
}

impl<T: IntoValue> IntoValue for Result<T> {
    #[inline]
    fn into_value(self) -> Result<Value> {
        self?.into_value()
    }
}

impl<T: IntoValue> IntoValue for Option<T> {
    fn into_value(self) -> Result<Value> {
        self.map_or(Ok(Value::NONE), T::into_value)
    }
}

impl<T: IntoValue> IntoValue for Vec<T> {
    fn into_value(self) -> Result<Value> {
        Value::from_list(self.into_iter().map(T::into_value).collect::<Result<_>>()?)
    }
}

impl<T: HostObject> IntoValue for Arc<T> {
    fn into_value(self) -> Result<Value> {
        Ok(Value::from_object(Object {
            type_name: T::TYPE_NAME,
            blocks_on_drop: T::BLOCKS_ON_DROP,
            inner: self,
        }))
    }
}

/// A map argument or result with arbitrary string keys, in insertion order.
pub struct StringMap<'a, T>(pub Vec<(&'a str, T)>);

impl<'a, T: FromArg<'a>> FromArg<'a> for StringMap<'a, T> {
    fn describe_type() -> String {
        format!("map[{}]", T::describe_type())
    }

    fn from_view(view: ValueView<'a>) -> Result<Option<Self>> {
        let ValueView::Map(entries) = view else { return Ok(None) };
        let converted = entries.iter().map(|entry| {
            let (key, value) = entry.to_key_value()?;
            Ok((
                key,
                T::from_arg(value).map_err(|error| error.with_prefix(format_args!("{key:?}")))?,
            ))
        });
        Ok(Some(Self(converted.collect::<Result<_>>()?)))
    }
}

impl<T: IntoValue> IntoValue for StringMap<'_, T> {
    fn into_value(self) -> Result<Value> {
        Value::from_map(
            self.0
                .into_iter()
                .map(|(key, value)| Ok((key, value.into_value()?)))
                .collect::<Result<Vec<_>>>()?,
        )
    }
}

/// `string_enum!(Type { "name" => Variant, .. })` implements `FromArg` for an enum that hosts pass
/// as a string.
macro_rules! string_enum {
    ($type:ty { $($name:literal => $variant:ident),+ $(,)? }) => {
        impl $crate::registry::FromArg<'_> for $type {
            fn describe_type() -> String {
                [$(stringify!($name)),+].join(" | ")
            }

            fn from_view(view: $crate::registry::ValueView) -> $crate::base::Result<Option<Self>> {
                let $crate::registry::ValueView::String(name) = view else { return Ok(None) };
                match name {
                    $($name => Ok(Some(Self::$variant)),)+
                    _ => $crate::base::fail!(ValueError, "expected {}, got {name:?}", Self::describe_type()),
                }
            }
        }
    };
}
pub(crate) use string_enum;

/// `value_map! { "key": value }` builds a map value from items that implement `IntoValue`.
macro_rules! value_map {
    ($($key:literal: $value:expr),+ $(,)?) => {
        $crate::registry::Value::from_map([$(($key, $crate::registry::IntoValue::into_value($value)?)),+])
    };
}
pub(crate) use value_map;
