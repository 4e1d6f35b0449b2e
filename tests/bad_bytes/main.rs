//! Well-formed input is accepted, and no damage to it brings a panic or a large allocation.

#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

mod samples;
mod targets;

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fastrand::Rng;
use kurier_protocol::{Api, for_each_api, frame};

const LARGEST_ALLOCATION: usize = 16 << 20;

struct Watching;

static LARGEST: AtomicUsize = AtomicUsize::new(0);

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Watching {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.fetch_max(layout.size(), Relaxed);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watching = Watching;

fn damage(input: &mut Vec<u8>, random: &mut Rng) {
    const EXTREMES: [&[u8]; 5] = [
        b"\xff\xff\xff\xff\x07",
        b"\x7f\xff\xff\xff",
        b"\xff\xff\xff\xff",
        b"\x80\0\0\0",
        b"\0",
    ];
    let at = random.usize(..=input.len());
    let end = (at + random.usize(..6)).min(input.len());
    let extreme = EXTREMES[random.usize(..EXTREMES.len())];
    match random.u8(..5) {
        0 => input.truncate(at),
        1 => {
            input.splice(at..end, extreme.iter().copied());
        }
        2 => {
            let len = extreme.len().min(input.len() - at);
            input[at..at + len].copy_from_slice(&extreme[..len]);
        }
        _ => random.fill(&mut input[at..end]),
    }
}

/// With `KURIER_CORPUS` set, the samples are also saved there, for a fuzzer to start from.
fn exercise(name: &str, target: fn(&[u8]) -> bool, samples: Vec<Vec<u8>>, tries: usize) {
    let mut random = Rng::with_seed(1);
    let mut refused = 0;
    for (number, sample) in samples.iter().enumerate() {
        assert!(target(sample), "refused: {sample:02x?}");
        if let Some(corpus) = std::env::var_os("KURIER_CORPUS") {
            let folder = Path::new(&corpus).join(name);
            std::fs::create_dir_all(&folder).unwrap();
            std::fs::write(folder.join(number.to_string()), sample).unwrap();
        }
        for _ in 0..tries {
            let mut input = sample.clone();
            for _ in 0..random.u8(1..4) {
                damage(&mut input, &mut random);
            }
            refused += usize::from(!target(&input));
            assert!(
                LARGEST.load(Relaxed) <= LARGEST_ALLOCATION,
                "after {input:02x?}"
            );
        }
    }
    assert!(
        refused > samples.len() * tries / 2,
        "the damage is too mild to show anything"
    );
}

#[test]
fn batches() {
    let logs = [samples::batches(), samples::old_logs()].concat();
    exercise("batches", targets::batches, logs, 300);
}

#[test]
fn old_formats() {
    exercise(
        "old_formats",
        targets::old_formats,
        samples::wrapped_messages(),
        300,
    );
}

#[test]
fn frames() {
    exercise("frames", targets::frames, samples::requests(), 100);
}

#[test]
fn responses() {
    exercise("responses", targets::responses, samples::responses(), 200);
}

#[test]
fn every_response_that_has_a_throttle_time_gives_it() {
    fn check<A: Api<Response: std::fmt::Debug>>(random: &mut Rng) {
        let version = *A::VERSIONS.end();
        let bytes = samples::response::<A>(version, random);
        let response = frame::decode_response::<A>(&bytes.into(), version).unwrap();
        let shown = format!("{response:?}");
        let expected = match shown.split_once("throttle_time_ms: ") {
            Some((_, rest)) => rest.split(',').next().unwrap().parse().unwrap(),
            None => 0,
        };
        assert_eq!(A::throttle_time_ms(&response), expected, "{}", A::NAME);
    }
    let mut random = Rng::with_seed(5);
    for_each_api!(check(&mut random));
}
