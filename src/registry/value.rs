//! The 16-byte tagged union that holds every argument and result of the C ABI.

use crate::base::{Result, ensure, fail};
use crate::execution::Context;
use crate::tensor::Tensor;
use smallvec::SmallVec;
use std::any::Any;
use std::ffi::{CStr, CString, c_char};
use std::mem::{self, ManuallyDrop};
use std::ops::Deref;
use std::sync::Arc;
use std::{ptr, slice};

/// Values of `GfValue.tag`.
pub const GF_NONE: u32 = 0;
/// In `as.integer`: 0 or 1.
pub const GF_BOOL: u32 = 1;
pub const GF_INT: u32 = 2;
pub const GF_FLOAT: u32 = 3;
/// A NUL-terminated UTF-8 string.
pub const GF_STRING: u32 = 4;
pub const GF_TENSOR: u32 = 5;
/// `length` values in `as.items`.
pub const GF_LIST: u32 = 6;
/// `length` entries in `as.entries`.
pub const GF_MAP: u32 = 7;
/// An opaque object, such as a graph, a filter, sampled edges or an event.
pub const GF_OBJECT: u32 = 8;
pub const GF_FUNCTION: u32 = 9;

/// The maximum nesting depth of lists and maps in a copied value.
const MAX_DEPTH: usize = 64;

/// A reference-counted array.
pub struct TensorHandle {
    _opaque: (),
}

/// A reference-counted object of the library.
pub struct Object {
    pub(super) type_name: &'static str,
    /// See `HostObject::BLOCKS_ON_DROP`.
    pub(crate) blocks_on_drop: bool,
    pub(super) inner: Arc<dyn Any + Send + Sync>,
}

type FunctionBody = dyn Fn(&Context, &[PackedValue]) -> Result<Value> + Send + Sync;

/// A function of the library or of a host.
pub struct Function {
    body: Box<FunctionBody>,
}

impl Function {
    pub fn new(
        body: impl Fn(&Context, &[PackedValue]) -> Result<Value> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { body: Box::new(body) })
    }

    #[inline]
    pub fn call(&self, context: &Context, args: &[PackedValue]) -> Result<Value> {
        (self.body)(context, args)
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub union Payload {
    integer: i64,
    real: f64,
    string: *const c_char,
    tensor: *const TensorHandle,
    items: *const PackedValue,
    entries: *const Entry,
    object: *const Object,
    function: *const Function,
}

/// An argument or a result. A zeroed value is none.
///
/// Arguments are borrowed: their strings, lists and maps may be on the caller's stack. The caller
/// owns a result, including its contents, until it calls `gf_value_release`.
#[repr(C)]
pub struct PackedValue {
    tag: u32,
    length: u32,
    r#as: Payload,
}

/// One entry of a map. cbindgen cannot order its cyclic definition, so `cbindgen.toml` declares it.
#[repr(C)]
pub struct Entry {
    key: *const c_char,
    pub(crate) value: PackedValue,
}

/// A typed, borrowed view of a `PackedValue`.
///
/// A `PackedValue` has valid pointers: either this module created it, or a host passed it through
/// the C ABI, which requires that.
#[derive(Clone, Copy)]
pub enum ValueView<'a> {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    String(&'a str),
    Tensor(&'a Tensor),
    List(&'a [PackedValue]),
    Map(&'a [Entry]),
    Object(&'a Object),
    Function(&'a Function),
}

/// A `PackedValue` that owns its payload.
#[repr(transparent)]
pub struct Value(PackedValue);

// SAFETY: the payload is immutable data, or a handle that is `Send` and `Sync`.
unsafe impl Send for Value {}

/// Borrows a UTF-8 C string. Error messages call it `name`.
///
/// # Safety
/// `pointer` is NULL or a NUL-terminated string that outlives `'a`.
pub unsafe fn borrow_c_string<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    ensure!(!pointer.is_null(), ValueError, "{name} is NULL; expected a string");
    // SAFETY: `pointer` is not NULL, so the caller guarantees that it is a valid string.
    let Ok(text) = unsafe { CStr::from_ptr(pointer) }.to_str() else {
        fail!(ValueError, "{name} is not UTF-8")
    };
    Ok(text)
}

/// Borrows a C array. Error messages call it `name`.
///
/// # Safety
/// `start` is NULL or points to `count` items that outlive `'a`.
#[inline]
pub unsafe fn borrow_slice<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    ensure!(!start.is_null() || count == 0, ValueError, "{name} is NULL; expected {count} items");
    // SAFETY: if `count` is nonzero, `start` is not NULL, so the caller guarantees the items.
    Ok(if count == 0 { &[] } else { unsafe { slice::from_raw_parts(start, count) } })
}

impl Entry {
    pub fn has_key(&self, key: &CStr) -> bool {
        // SAFETY: as in `to_key_value`.
        !self.key.is_null() && unsafe { libc::strcmp(self.key, key.as_ptr()) } == 0
    }

    pub fn get_value(&self) -> &PackedValue {
        &self.value
    }

    pub fn to_key_value(&self) -> Result<(&str, &PackedValue)> {
        // SAFETY: an entry belongs to a `PackedValue`, whose pointers are valid; see `ValueView`.
        Ok((unsafe { borrow_c_string(self.key, "a map's key") }?, &self.value))
    }
}

impl PackedValue {
    pub(crate) const NONE: Self = Self { tag: GF_NONE, length: 0, r#as: Payload { integer: 0 } };

    #[inline(always)]
    pub fn to_view(&self) -> Result<ValueView<'_>> {
        let (payload, length) = (&self.r#as, self.length as usize);
        // SAFETY: the tag identifies the active field, and its pointer is valid; see `ValueView`. A
        // `Tensor` is a single pointer, so the payload can be borrowed as one.
        unsafe {
            Ok(match self.tag {
                GF_NONE => ValueView::None,
                GF_BOOL => ValueView::Bool(payload.integer != 0),
                GF_INT => ValueView::Int(payload.integer),
                GF_FLOAT => ValueView::Float(payload.real),
                GF_STRING => ValueView::String(borrow_c_string(payload.string, "the string")?),
                GF_LIST => ValueView::List(borrow_slice(payload.items, length, "the list")?),
                GF_MAP => ValueView::Map(borrow_slice(payload.entries, length, "the map")?),
                GF_TENSOR | GF_OBJECT | GF_FUNCTION if payload.object.is_null() => {
                    fail!(ValueError, "the handle is NULL; expected one returned by the library")
                }
                GF_TENSOR => ValueView::Tensor(&*ptr::from_ref(payload).cast()),
                GF_OBJECT => ValueView::Object(&*payload.object),
                GF_FUNCTION => ValueView::Function(&*payload.function),
                tag => fail!(TypeError, "the tag is {tag}; expected {GF_NONE} to {GF_FUNCTION}"),
            })
        }
    }

    #[inline]
    pub fn is_none(&self) -> bool {
        self.tag == GF_NONE
    }

    /// Returns whether the payload is a pointer, which an owned value must release.
    pub fn owns_memory(&self) -> bool {
        self.tag > GF_FLOAT
    }

    /// Copies strings, lists and maps, and takes a reference to each handle.
    pub fn to_owned(&self) -> Result<Value> {
        self.copy_with_depth_limit(MAX_DEPTH)
    }

    fn copy_with_depth_limit(&self, remaining_depth: usize) -> Result<Value> {
        ensure!(remaining_depth > 0, ValueError, "lists and maps nest more than {MAX_DEPTH} deep");
        let copy = |item: &Self| item.copy_with_depth_limit(remaining_depth - 1);

        match self.to_view()? {
            ValueView::String(text) => return Value::from_string(text),
            ValueView::Tensor(tensor) => return Ok(Value::from_tensor(tensor.clone())),
            ValueView::List(items) => {
                return Value::from_list(items.iter().map(copy).collect::<Result<_>>()?);
            }
            ValueView::Map(entries) => {
                let copy = |entry| {
                    Entry::to_key_value(entry).and_then(|(key, value)| Ok((key, copy(value)?)))
                };
                return Value::from_map(entries.iter().map(copy).collect::<Result<Vec<_>>>()?);
            }
            // SAFETY: every `Object` is allocated in an `Arc`.
            ValueView::Object(object) => unsafe { Arc::increment_strong_count(object) },
            // SAFETY: every `Function` is allocated in an `Arc`.
            ValueView::Function(function) => unsafe { Arc::increment_strong_count(function) },
            ValueView::None | ValueView::Bool(_) | ValueView::Int(_) | ValueView::Float(_) => {}
        }
        Ok(Value::new(self.tag, self.r#as))
    }
}

impl ValueView<'_> {
    /// Returns the type, and a scalar's value, for an error message.
    pub fn describe_value(&self) -> String {
        match self {
            Self::Bool(flag) => format!("bool {flag}"),
            Self::Int(integer) => format!("int {integer}"),
            Self::Float(real) => format!("float {real:?}"),
            Self::String(text) => format!("string {text:?}"),
            _ => self.get_type_name().into(),
        }
    }

    pub fn get_type_name(&self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Float(_) => "float",
            Self::String(_) => "string",
            Self::Tensor(_) => "tensor",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Object(object) => object.type_name,
            Self::Function(_) => "function",
        }
    }
}

fn to_c_string(text: &str) -> Result<CString> {
    let Ok(text) = CString::new(text) else {
        fail!(ValueError, "the string {text:?} contains a NUL byte")
    };
    Ok(text)
}

fn get_u32_length<T>(items: &[T]) -> Result<u32> {
    ensure!(
        items.len() <= u32::MAX as usize,
        ValueError,
        "a list or map has {} items; the limit is {}",
        items.len(),
        u32::MAX
    );
    Ok(items.len() as u32)
}

/// An `Entry` that owns its value. The two have the same layout. The keys of a map are consecutive
/// in one boxed slice, which starts at its first key.
#[repr(C)]
struct OwnedEntry {
    key: *const c_char,
    value: Value,
}

/// # Safety
/// `entries` was boxed by `Value::from_map`, and is not used again.
unsafe fn release_map(entries: *mut [OwnedEntry]) {
    // SAFETY: guaranteed by the caller. The boxed keys end with the last key's NUL.
    unsafe {
        let entries = Box::from_raw(entries);
        let (Some(first), Some(last)) = (entries.first(), entries.last()) else { return };
        let size_bytes =
            last.key.offset_from_unsigned(first.key) + CStr::from_ptr(last.key).count_bytes() + 1;
        drop(Box::from_raw(ptr::slice_from_raw_parts_mut(first.key.cast_mut(), size_bytes)));
    }
}

impl Value {
    pub(crate) const NONE: Self = Self(PackedValue::NONE);

    fn new(tag: u32, payload: Payload) -> Self {
        Self(PackedValue { tag, length: 0, r#as: payload })
    }

    pub fn from_bool(flag: bool) -> Self {
        Self::new(GF_BOOL, Payload { integer: flag.into() })
    }

    pub fn from_int(integer: i64) -> Self {
        Self::new(GF_INT, Payload { integer })
    }

    pub fn from_float(real: f64) -> Self {
        Self::new(GF_FLOAT, Payload { real })
    }

    pub fn from_string(text: &str) -> Result<Self> {
        Ok(Self::new(GF_STRING, Payload { string: to_c_string(text)?.into_raw() }))
    }

    pub fn from_tensor(tensor: Tensor) -> Self {
        // SAFETY: a `Tensor` is a single pointer. `release_payload` converts it back.
        let tensor = unsafe { mem::transmute::<Tensor, *const TensorHandle>(tensor) };
        Self::new(GF_TENSOR, Payload { tensor })
    }

    pub fn from_list(items: Vec<Self>) -> Result<Self> {
        let length = get_u32_length(&items)?;
        let items = Box::into_raw(items.into_boxed_slice()) as *const PackedValue;
        Ok(Self(PackedValue { tag: GF_LIST, length, r#as: Payload { items } }))
    }

    pub fn from_map<'a>(entries: impl IntoIterator<Item = (&'a str, Self)>) -> Result<Self> {
        let entries = entries.into_iter();
        let mut owned = Vec::with_capacity(entries.size_hint().0);
        let mut keys = SmallVec::<[u8; 256]>::new();
        for (key, value) in entries {
            ensure!(
                !key.bytes().any(|byte| byte == 0),
                ValueError,
                "the string {key:?} contains a NUL byte"
            );
            // `key` is an offset until the keys have their allocation.
            owned.push(OwnedEntry { key: ptr::without_provenance(keys.len()), value });
            keys.extend_from_slice(key.as_bytes());
            keys.push(0);
        }
        let length = get_u32_length(&owned)?;
        let keys = Box::into_raw(Box::<[u8]>::from(&keys[..])).cast::<c_char>();
        owned.iter_mut().for_each(|entry| entry.key = keys.wrapping_add(entry.key.addr()));
        let entries = Box::into_raw(owned.into_boxed_slice()) as *const Entry;
        Ok(Self(PackedValue { tag: GF_MAP, length, r#as: Payload { entries } }))
    }

    pub(super) fn from_object(object: Object) -> Self {
        Self::new(GF_OBJECT, Payload { object: Arc::into_raw(Arc::new(object)) })
    }

    pub fn from_function(function: Arc<Function>) -> Self {
        Self::new(GF_FUNCTION, Payload { function: Arc::into_raw(function) })
    }

    /// Transfers ownership of the payload to a host.
    pub fn into_packed(self) -> PackedValue {
        let PackedValue { tag, length, r#as } = ManuallyDrop::new(self).0;
        PackedValue { tag, length, r#as }
    }

    /// # Safety
    /// `packed` is a scalar, or came from `into_packed` and is not used again.
    pub unsafe fn from_packed(packed: PackedValue) -> Self {
        Self(packed)
    }
}

impl Deref for Value {
    type Target = PackedValue;

    fn deref(&self) -> &PackedValue {
        &self.0
    }
}

impl Drop for Value {
    #[inline]
    fn drop(&mut self) {
        if self.owns_memory() {
            self.release_payload();
        }
    }
}

impl Value {
    fn release_payload(&mut self) {
        let PackedValue { tag, length, r#as: payload } = self.0;
        // SAFETY: each arm reverses the constructor for its tag, and runs once, from `drop`.
        unsafe {
            match tag {
                _ if payload.object.is_null() => {}
                GF_STRING => drop(CString::from_raw(payload.string.cast_mut())),
                GF_TENSOR => drop(mem::transmute::<*const TensorHandle, Tensor>(payload.tensor)),
                GF_LIST => drop(Box::from_raw(ptr::slice_from_raw_parts_mut(
                    payload.items as *mut Self,
                    length as usize,
                ))),
                GF_MAP => release_map(ptr::slice_from_raw_parts_mut(
                    payload.entries as *mut OwnedEntry,
                    length as usize,
                )),
                GF_OBJECT => drop(Arc::from_raw(payload.object)),
                GF_FUNCTION => drop(Arc::from_raw(payload.function)),
                _ => {}
            }
        }
    }
}
