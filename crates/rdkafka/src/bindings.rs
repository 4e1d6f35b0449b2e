//! The one function of librdkafka's own that programs are known to call beside the safe API.

use std::ffi::{CString, c_char};

pub use crate::types::RDKafka as rd_kafka_t;

/// The consumer's member id as a C string, which is empty until it has joined, or null for any other
/// client. Nothing can free the string, so each call leaks it.
///
/// # Safety
///
/// `client` must come from [`Client::native_ptr`](crate::client::Client::native_ptr), and that client
/// must still exist.
#[allow(unsafe_code)]
pub unsafe fn rd_kafka_memberid(client: *const rd_kafka_t) -> *mut c_char {
    // SAFETY: the caller promises that it points into a live client.
    let client = unsafe { &*client };
    let Some(consumer) = &client.consumer else {
        return std::ptr::null_mut();
    };
    let member = consumer.member();
    let id = member.as_ref().map_or("", |member| member.member_id());
    CString::new(id).unwrap_or_default().into_raw()
}
