//! The Java hash codes that choose a bucket for a sub-key.

use crate::encode::{Integer, Long, Text, Uuid};

/// What must stay in order within a hot key, such as an order id.
///
/// Bare numbers do not implement it: Java hashes a `String`, an `Integer` and a `Long` differently.
#[diagnostic::on_unimplemented(
    note = "for a number, name its Java type with `Integer::new(n)`, `Long::new(n)` or `Text(n)`"
)]
pub trait SubKey {
    /// What `hashCode()` gives for the same value in Java. It must never change.
    fn java_hash_code(&self) -> i32;
}

/// The recurrence behind `String.hashCode` and `Arrays.hashCode`.
fn polynomial(start: i32, terms: impl Iterator<Item = i32>) -> i32 {
    terms.fold(start, |hash, term| hash.wrapping_mul(31).wrapping_add(term))
}

impl SubKey for str {
    fn java_hash_code(&self) -> i32 {
        polynomial(0, self.encode_utf16().map(i32::from))
    }
}

impl SubKey for String {
    fn java_hash_code(&self) -> i32 {
        self.as_str().java_hash_code()
    }
}

impl<T: std::fmt::Display> SubKey for Text<T> {
    fn java_hash_code(&self) -> i32 {
        self.0.to_string().java_hash_code()
    }
}

/// As `Arrays.hashCode(byte[])`.
impl SubKey for [u8] {
    fn java_hash_code(&self) -> i32 {
        polynomial(1, self.iter().map(|&byte| i32::from(byte as i8)))
    }
}

impl SubKey for Integer {
    fn java_hash_code(&self) -> i32 {
        self.get()
    }
}

impl SubKey for Long {
    fn java_hash_code(&self) -> i32 {
        (self.get() ^ (self.get() >> 32)) as i32
    }
}

impl SubKey for Uuid {
    fn java_hash_code(&self) -> i32 {
        Long::new((self.get() ^ (self.get() >> 64)) as i64).java_hash_code()
    }
}

impl<T: SubKey + ?Sized> SubKey for &T {
    fn java_hash_code(&self) -> i32 {
        (**self).java_hash_code()
    }
}
