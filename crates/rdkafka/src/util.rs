//! Timeouts, opaque values and async runtimes.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// The release of librdkafka whose behaviour this crate follows, as `0xMMmmrrff` and as text.
pub fn get_rdkafka_version() -> (i32, String) {
    (
        0x0210_00ff,
        concat!("2.16.0-kurier-", env!("CARGO_PKG_VERSION")).to_owned(),
    )
}

/// Milliseconds since 1970, or 0 for an earlier time.
pub fn millis_to_epoch(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_millis() as i64)
}

/// Now, in milliseconds since 1970.
pub fn current_time_millis() -> i64 {
    millis_to_epoch(SystemTime::now())
}

/// How long a call may wait.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Timeout {
    /// This long.
    After(Duration),
    /// For as long as it takes.
    Never,
}

impl Timeout {
    /// Ten years stand for `Never`, so that any timeout can be added to an `Instant`.
    pub(crate) fn duration(self) -> Duration {
        const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);
        if let Self::After(duration) = self {
            duration.min(LONGEST)
        } else {
            LONGEST
        }
    }

    pub(crate) fn deadline(self) -> Instant {
        Instant::now() + self.duration()
    }
}

impl From<Duration> for Timeout {
    fn from(duration: Duration) -> Self {
        Self::After(duration)
    }
}

impl From<Option<Duration>> for Timeout {
    fn from(duration: Option<Duration>) -> Self {
        duration.map_or(Self::Never, Self::After)
    }
}

/// The time that is left stops at zero.
impl std::ops::SubAssign for Timeout {
    fn sub_assign(&mut self, spent: Self) {
        let Self::After(left) = self else {
            return;
        };
        *left = match spent {
            Self::After(spent) => left.saturating_sub(spent),
            Self::Never => Duration::ZERO,
        };
    }
}

/// A value that travels with a record, in the space of a pointer, to its delivery callback.
#[allow(unsafe_code)]
pub trait IntoOpaque: Send + Sync + Sized {
    /// Gives up the value for a pointer.
    fn into_ptr(self) -> *mut c_void;

    /// Takes the value back.
    ///
    /// # Safety
    ///
    /// The pointer must come from this type's [`IntoOpaque::into_ptr`], and be taken back once.
    unsafe fn from_ptr(pointer: *mut c_void) -> Self;
}

#[allow(unsafe_code)]
impl IntoOpaque for () {
    fn into_ptr(self) -> *mut c_void {
        0.into_ptr()
    }

    unsafe fn from_ptr(_: *mut c_void) {}
}

#[allow(unsafe_code)]
impl IntoOpaque for usize {
    fn into_ptr(self) -> *mut c_void {
        std::ptr::with_exposed_provenance_mut(self)
    }

    unsafe fn from_ptr(pointer: *mut c_void) -> Self {
        pointer.expose_provenance()
    }
}

#[allow(unsafe_code)]
impl<T: Send + Sync> IntoOpaque for Box<T> {
    fn into_ptr(self) -> *mut c_void {
        Self::into_raw(self).cast()
    }

    unsafe fn from_ptr(pointer: *mut c_void) -> Self {
        // SAFETY: the caller promises that it came from `into_raw`.
        unsafe { Self::from_raw(pointer.cast()) }
    }
}

#[allow(unsafe_code)]
impl<T: Send + Sync> IntoOpaque for Arc<T> {
    fn into_ptr(self) -> *mut c_void {
        Self::into_raw(self).cast_mut().cast()
    }

    unsafe fn from_ptr(pointer: *mut c_void) -> Self {
        // SAFETY: the caller promises that it came from `into_raw`.
        unsafe { Self::from_raw(pointer.cast()) }
    }
}

/// Gives [`FutureProducer::send`](crate::producer::FutureProducer::send) its timer.
pub trait AsyncRuntime: Send + Sync + 'static {
    /// What [`AsyncRuntime::delay_for`] returns.
    type Delay: Future<Output = ()> + Send;

    /// Runs a task in the background.
    fn spawn<T: Future<Output = ()> + Send + 'static>(task: T);

    /// A future that is ready after this long.
    fn delay_for(duration: Duration) -> Self::Delay;
}

/// The runtime that the Cargo features choose.
#[cfg(feature = "tokio")]
pub type DefaultRuntime = TokioRuntime;
/// The runtime that the Cargo features choose.
#[cfg(all(not(feature = "tokio"), feature = "naive-runtime"))]
pub type DefaultRuntime = NaiveRuntime;
/// None: name a runtime of your own, or turn on `tokio` or `naive-runtime`.
#[cfg(not(any(feature = "tokio", feature = "naive-runtime")))]
pub type DefaultRuntime = ();

/// The Tokio runtime of the calling task.
#[cfg(feature = "tokio")]
pub struct TokioRuntime;

#[cfg(feature = "tokio")]
impl AsyncRuntime for TokioRuntime {
    type Delay = tokio::time::Sleep;

    fn spawn<T: Future<Output = ()> + Send + 'static>(task: T) {
        tokio::spawn(task);
    }

    fn delay_for(duration: Duration) -> Self::Delay {
        tokio::time::sleep(duration)
    }
}

/// A thread for each task and each delay. It needs no runtime, and is slow.
#[cfg(feature = "naive-runtime")]
pub struct NaiveRuntime;

#[cfg(feature = "naive-runtime")]
impl AsyncRuntime for NaiveRuntime {
    type Delay = std::pin::Pin<Box<dyn Future<Output = ()> + Send>>;

    fn spawn<T: Future<Output = ()> + Send + 'static>(task: T) {
        std::thread::spawn(|| futures_executor::block_on(task));
    }

    fn delay_for(duration: Duration) -> Self::Delay {
        let (alarm, rung) = futures_channel::oneshot::channel::<()>();
        Self::spawn(async move {
            std::thread::sleep(duration);
            drop(alarm);
        });
        Box::pin(async { _ = rung.await })
    }
}
