//! Trampolines that run a Python callback around a C function of NumPy or torch.
//!
//! The package stores a trampoline's address in a `vectorcall` or `ml_meth` field. Unlike a wrapper
//! in a module's attribute, that keeps the callable's identity, by which `torch.compile` and
//! `__torch_function__` recognize it, and it also applies to references that a program has saved.

use super::ffi::{RawObject, call_python};
use super::object::{OwnedObject, PyError, PyObject, PyResult};
use crate::base::sync::ForkSafeMutex;
use crate::base::{Error, Status};
use std::mem;
use std::ptr::null_mut;

/// Covers `vectorcallfunc` and each convention of `PyMethodDef`, which ignores any extra registers.
type RawFunction = unsafe extern "C-unwind" fn(RawObject, RawObject, usize, RawObject) -> RawObject;

#[derive(Clone, Copy)]
pub struct CallHook {
    /// The field that holds the function's address.
    pub field_address: usize,
    /// The function, or 0 for a callable that has no `vectorcall`.
    pub original: usize,
    /// The address of a tuple that is never freed, each of whose items may be None:
    ///
    /// - `(self, args)`, which runs first, and needs the convention `METH_VARARGS`;
    /// - `(self, result)`, which runs last;
    /// - torch's `set_eval_frame`, by which `torch.compile` is kept from compiling those two.
    pub callbacks: usize,
}

macro_rules! list_trampolines {
    ($($index:literal)+) => { &[$(run_hook::<$index>),+] };
}

const TRAMPOLINES: &[RawFunction] =
    list_trampolines!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23);
/// The hook of each of the first `TRAMPOLINES`.
static HOOKS: ForkSafeMutex<Vec<CallHook>> = ForkSafeMutex::new(Vec::new());

/// Returns the address of a trampoline for `hook`. A later hook of the same field replaces it.
pub fn register_hook(hook: CallHook) -> PyResult<usize> {
    HOOKS.with_lock(|hooks| {
        let index = hooks.iter().position(|other| other.field_address == hook.field_address);
        let Some(&trampoline) = TRAMPOLINES.get(index.unwrap_or(hooks.len())) else {
            return Err(Error::new(Status::RuntimeError, "every call hook is in use").into());
        };
        match index {
            Some(index) => hooks[index].callbacks = hook.callbacks,
            None => hooks.push(hook),
        }
        Ok(trampoline as usize)
    })
}

/// Calls `callable` through its type's `tp_call`.
///
/// # Safety
/// The parameters are those of a `vectorcallfunc`.
unsafe fn call_with_tuple(
    callable: &PyObject,
    arguments: *const &PyObject,
    flagged_count: usize,
    keyword_names: RawObject,
) -> PyResult<OwnedObject> {
    const TP_CALL_SLOT: i32 = 50;
    type CallFunction = unsafe extern "C-unwind" fn(RawObject, RawObject, RawObject) -> RawObject;
    // The highest bit is `PY_VECTORCALL_ARGUMENTS_OFFSET`.
    let (gil, count) = (callable.get_gil(), flagged_count & (usize::MAX >> 1));
    // SAFETY: `arguments` has `count` objects, and then one for each of `keyword_names`. A callable's
    // type has `tp_call`, which returns a new reference.
    unsafe {
        let args = gil.create_tuple((0..count).map(|index| *arguments.add(index)))?;
        let keywords = (!keyword_names.is_null()).then(|| gil.create_dict()).transpose()?;
        if let Some(keywords) = &keywords {
            for (index, name) in (count..).zip(PyObject::from_ptr(keyword_names).iter_tuple()) {
                keywords.set_dict_item(name, *arguments.add(index))?;
            }
        }
        let slot = call_python!(PyType_GetSlot(callable.get_type().as_ptr(), TP_CALL_SLOT));
        let call = mem::transmute::<RawObject, CallFunction>(slot);
        let keywords = keywords.as_ref().map_or(null_mut(), |keywords| keywords.as_ptr());
        OwnedObject::from_new_reference(call_python!((call)(
            callable.as_ptr(),
            args.as_ptr(),
            keywords
        )))
    }
}

fn run_callback(
    callback: &PyObject,
    args: &[&PyObject],
    set_eval_frame: &PyObject,
) -> PyResult<()> {
    if set_eval_frame.is_none() {
        return callback.call(args).map(drop);
    }
    let gil = callback.get_gil();
    let frame_evaluator = set_eval_frame.call(&[gil.get_none()])?;
    let exception = callback.call(args).err().and_then(|_| gil.take_exception());
    set_eval_frame.call(&[&frame_evaluator])?;
    exception
        .inspect(|exception| exception.raise_exception())
        .map_or(Ok(()), |_| Err(PyError::Raised))
}

/// # Safety
/// CPython calls it in place of `HOOKS[INDEX].original`, whose first parameter is an object.
unsafe extern "C-unwind" fn run_hook<const INDEX: usize>(
    first: RawObject,
    second: RawObject,
    third: usize,
    fourth: RawObject,
) -> RawObject {
    #[inline(never)]
    unsafe fn run(
        index: usize,
        (first, second, third, fourth): (RawObject, RawObject, usize, RawObject),
    ) -> PyResult<OwnedObject> {
        let CallHook { original, callbacks, .. } = HOOKS.with_lock(|hooks| hooks[index]);
        // SAFETY: guaranteed by the caller and by `CallHook::callbacks`.
        unsafe {
            let receiver = PyObject::from_ptr(first);
            let [before, after, set_eval_frame] = PyObject::from_ptr(callbacks as _).unpack_tuple();
            if !before.is_none() {
                run_callback(before, &[receiver, PyObject::from_ptr(second)], set_eval_frame)?;
            }
            let result = match mem::transmute::<usize, Option<RawFunction>>(original) {
                Some(function) => OwnedObject::from_new_reference(call_python!((function)(
                    first, second, third, fourth
                ))),
                None => call_with_tuple(receiver, second.cast(), third, fourth),
            }?;
            if !after.is_none() {
                run_callback(after, &[receiver, &result], set_eval_frame)?;
            }
            Ok(result)
        }
    }
    // SAFETY: guaranteed by the caller. Each error of `run` has set an exception.
    unsafe { run(INDEX, (first, second, third, fourth)) }.map_or(null_mut(), OwnedObject::into_raw)
}
