//! Running code when the process exits.
//!
//! The standard library has no way to do that, so this crate declares C's `atexit`. It is a crate
//! of its own so that the others can forbid `unsafe`.
//!
//! This crate is internal to `kurier` and may change in any release. Depend on `kurier`.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Write};
use std::panic::catch_unwind;
use std::thread;

// SAFETY: this is the signature in the C standard, and any function pointer is a valid argument.
#[allow(unsafe_code, reason = "declaring a foreign function is unsafe")]
unsafe extern "C" {
    safe fn atexit(hook: extern "C" fn()) -> c_int;
}

/// Has `hook` called when `main` ends, and on Unix also by [`std::process::exit`].
///
/// The hook runs on the thread that exits, whose thread-locals may be gone by then. Other threads
/// are still running. A panic that leaves the hook aborts the process.
pub fn at_exit(hook: extern "C" fn()) -> io::Result<()> {
    match atexit(hook) {
        0 => Ok(()),
        _ => Err(io::ErrorKind::OutOfMemory.into()),
    }
}

/// Runs a hook's work on a new thread, and waits for it. The thread that exits may have lost its
/// thread-locals, and log subscribers and wakers panic without theirs. No panic comes out.
pub fn run_on_new_thread(work: fn()) {
    let _ = catch_unwind(|| {
        let builder = thread::Builder::new().name("kurier-exit".to_owned());
        match builder.spawn(work) {
            Ok(working) => drop(working.join()),
            Err(_) => work(),
        }
    });
}

/// Writes a line to standard error without taking its lock, which the thread that exits may hold.
pub fn write_to_stderr(line: &str) {
    #[cfg(unix)]
    let duplicate = std::os::fd::AsFd::as_fd(&io::stderr()).try_clone_to_owned();
    #[cfg(windows)]
    let duplicate = std::os::windows::io::AsHandle::as_handle(&io::stderr()).try_clone_to_owned();

    let line = format!("{line}\n");
    // There is nowhere left to report a failure to.
    let _ = match duplicate {
        Ok(duplicate) => File::from(duplicate).write_all(line.as_bytes()),
        // A process that has run out of descriptors is likely to have lost records.
        Err(_) => io::stderr().write_all(line.as_bytes()),
    };
}
