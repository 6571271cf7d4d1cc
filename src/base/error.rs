//! The crate's error type, its status codes, and the conversion of panics to errors.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The outcome of a call. After a failure, `gf_last_error_message` returns the message.
#[repr(i32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Ok = 0,
    /// An argument has the right type but an invalid value.
    ValueError = 1,
    /// An argument has the wrong type or dtype, or the number of arguments is wrong.
    TypeError = 2,
    /// A node, edge or row is out of range.
    IndexError = 3,
    /// Memory ran out, or the request exceeds a documented size limit.
    MemoryError = 4,
    /// The driver, the system or a callback failed.
    RuntimeError = 5,
    /// A bug in graphfeed.
    InternalError = 6,
}

impl Status {
    /// Converts a callback's failure code. An unknown code becomes `RuntimeError`.
    pub fn from_error_code(code: i32) -> Self {
        use Status::*;
        let statuses = [ValueError, TypeError, IndexError, MemoryError, InternalError];
        statuses.into_iter().find(|&status| status as i32 == code).unwrap_or(RuntimeError)
    }
}

/// A status and a message. It is boxed, so that a `Result` stays small.
#[derive(Clone, Debug)]
pub struct Error(Box<ErrorDetails>);

#[derive(Clone, Debug)]
struct ErrorDetails {
    status: Status,
    message: String,
}

pub type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    #[cold]
    pub fn new(status: Status, message: impl Into<String>) -> Self {
        Self(Box::new(ErrorDetails { status, message: message.into() }))
    }

    pub fn get_status(&self) -> Status {
        self.0.status
    }

    /// Prepends `prefix`, such as an argument's name, to the message.
    #[cold]
    pub fn with_prefix(self, prefix: impl fmt::Display) -> Self {
        Self::new(self.get_status(), shorten_message(format!("{prefix}: {self}")))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0.message)
    }
}

/// Keeps a message under 250 characters. It elides the middle, which is where a long value appears:
/// the start names the parameter, and the end states the rule.
#[cold]
pub fn shorten_message(message: String) -> String {
    const CHARS_KEPT_PER_END: usize = 122;
    const ELLIPSIS: &str = " ... ";
    let length = message.chars().count();
    if length <= 2 * CHARS_KEPT_PER_END + ELLIPSIS.len() {
        return message;
    }
    let start = message.chars().take(CHARS_KEPT_PER_END);
    start.chain(ELLIPSIS.chars()).chain(message.chars().skip(length - CHARS_KEPT_PER_END)).collect()
}

#[cold]
fn convert_panic(payload: Box<dyn Any + Send>) -> Error {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Error::new(Status::InternalError, format!("graphfeed panicked: {text}"))
}

/// Runs `body`, and converts a panic to an `InternalError`.
#[inline]
pub fn catch_panics<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| Err(convert_panic(payload)))
}

/// Drops a value inside an `extern "C"` deleter, where a panic would abort the process.
pub fn drop_without_unwinding<T>(value: T) {
    _ = catch_unwind(AssertUnwindSafe(|| drop(value)));
}

/// `fail!(Status, format, ..)` returns that error from the enclosing function.
macro_rules! fail {
    ($status:ident, $($message:tt)+) => {
        return Err($crate::base::Error::new(
            $crate::base::Status::$status,
            $crate::base::shorten_message(format!($($message)+)),
        ))
    };
}

/// `ensure!(condition, Status, format, ..)` is `fail!` unless `condition` holds.
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {{
        let is_satisfied: bool = $condition;
        if !is_satisfied {
            $crate::base::fail!($($error)+);
        }
    }};
}

pub(crate) use {ensure, fail};
