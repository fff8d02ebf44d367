use std::any::Any;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::Device;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error value that belongs to an operator's author, such as a Julia exception.
pub type Cause = Arc<dyn std::error::Error + Send + Sync>;

/// What went wrong.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// Shapes do not fit together. Julia throws `DimensionMismatch`.
    Shape(String),
    /// Any other mistake in a call or a file. Julia throws `ArgumentError`.
    Argument(String),
    /// A value has no exact form in the type it must take. Julia throws `InexactError`.
    Inexact(super::DType, f64),
    /// A value is outside a function's domain. Julia throws `DomainError`.
    Domain(String, f64),
    /// An integer was divided by zero. Julia throws `DivideError`.
    Divide,
    /// A matrix is singular at this pivot, counting from zero. Julia throws `SingularException`.
    #[doc(hidden)]
    Singular(usize),
    /// A matrix has a pivot that is not positive, or is not symmetric. Julia throws `PosDefException`.
    #[doc(hidden)]
    NotPositiveDefinite(Option<usize>),
    /// The device cannot supply this many bytes. Julia throws `OutOfMemoryError`.
    OutOfMemory(Device, usize),
    /// The system, a driver or a library failed, or code panicked. Julia throws `ErrorException`.
    Runtime(String),
    /// An error of the operator author's own type.
    Foreign(Cause),
    /// An operator failed while running. Julia throws `OperatorError`.
    Operator(Arc<Failure>),
    /// Another caller is in the middle of a step on one of the arrays. The call is made again.
    #[doc(hidden)]
    Busy,
}

impl Error {
    /// An [`Error::Shape`].
    pub fn shape(message: impl Into<String>) -> Error {
        Error::Shape(message.into())
    }

    /// An [`Error::Argument`].
    pub fn argument(message: impl Into<String>) -> Error {
        Error::Argument(message.into())
    }

    /// An [`Error::Runtime`].
    pub fn runtime(message: impl Into<String>) -> Error {
        Error::Runtime(message.into())
    }

    /// Puts `place`, such as an operator's or a file's name, before the message.
    pub(crate) fn at(self, place: impl fmt::Display) -> Error {
        match self {
            Error::Shape(message) => Error::Shape(format!("{place}: {message}")),
            Error::Argument(message) => Error::Argument(format!("{place}: {message}")),
            Error::Runtime(message) => Error::Runtime(format!("{place}: {message}")),
            other => other,
        }
    }

    /// The error for a caught panic.
    pub(crate) fn from_panic(payload: Box<dyn Any + Send>) -> Error {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
        Error::Runtime(format!("Rust panicked: {}", text.unwrap_or("no message")))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Shape(text) | Error::Argument(text) | Error::Runtime(text) => f.write_str(text),
            Error::Inexact(dtype, value) => write!(f, "{value} is not exactly a {dtype}"),
            Error::Domain(function, value) => write!(f, "{function} is not defined at {value}"),
            Error::Divide => f.write_str("integer division error"),
            Error::Singular(_) => f.write_str("the matrix is singular"),
            Error::NotPositiveDefinite(_) => f.write_str("the matrix is not positive definite"),
            Error::OutOfMemory(device, bytes) => {
                write!(f, "out of memory: {device} cannot supply {bytes} bytes")
            }
            Error::Busy => f.write_str("another call is being queued on the same array"),
            Error::Foreign(cause) => cause.fmt(f),
            Error::Operator(failure) => failure.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

/// The part of an operator that was running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Computing outputs.
    Forward,
    /// Computing gradients.
    Backward,
    /// Updating parameters.
    Update,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["forward", "backward", "update"][*self as usize])
    }
}

/// One failure of a running operator, shared by every array that it spoils.
#[derive(Debug)]
#[non_exhaustive]
pub struct Failure {
    /// The name of the innermost operator that failed.
    pub op: String,
    /// What it was doing.
    pub phase: Phase,
    /// What it reported. Never an [`Error::Operator`].
    pub cause: Error,
    /// The operators whose callbacks it ran inside, innermost first.
    pub within: Vec<(String, Phase)>,
    /// Orders failures by the time they happened.
    pub(crate) id: u64,
    /// The number of the task that it began in, if it began in one.
    pub(crate) task: Option<u64>,
    /// The lines of the program that queued that task, innermost first, if its caller told them.
    pub(crate) origin: OnceLock<Vec<String>>,
    seen: AtomicBool,
}

impl Failure {
    pub(crate) fn new(
        op: String,
        phase: Phase,
        cause: Error,
        within: Vec<(String, Phase)>,
    ) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        Failure {
            op,
            phase,
            cause,
            within,
            id,
            task: None,
            origin: OnceLock::new(),
            seen: AtomicBool::new(false),
        }
    }

    /// Whether a read or a `synchronize` has reported it.
    pub(crate) fn is_seen(&self) -> bool {
        self.seen.load(Ordering::Relaxed)
    }

    pub(crate) fn set_seen(&self, seen: bool) {
        self.seen.store(seen, Ordering::Relaxed);
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed in {}: {}", self.op, self.phase, self.cause)?;
        self.within.iter().try_for_each(|(op, phase)| write!(f, "\n  inside {phase} of {op}"))
    }
}
