//! The unsafe code around librdkafka: calls that rdkafka lacks, makes slowly, or makes in a way that panics
//! on bytes that are not UTF-8.

#![allow(unsafe_code)]

mod admin;
mod fetch;
mod produce;

use std::ffi::{CStr, CString, c_char};
use std::ptr::NonNull;

pub(super) use admin::{create_topic, describe_topics, topic_settings};
pub(crate) use fetch::{Message, Messages};
pub(super) use fetch::{Queues, cached_end, commit, metadata_of};
pub(super) use produce::Outlet;

/// Frees a librdkafka object when dropped.
struct Owned<T> {
    pointer: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// # Safety
    /// `pointer` is null, or an object that nothing else frees and that `destroy` does.
    unsafe fn new(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        Some(Self { pointer: NonNull::new(pointer)?, destroy })
    }

    fn get(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: promised to `new`.
        unsafe { (self.destroy)(self.get()) }
    }
}

/// Names are checked when they are read, so none holds a NUL.
fn c_string(name: &str) -> CString {
    CString::new(name).unwrap_or_default()
}

/// # Safety
/// `text` is null, or ends in a NUL and lives for `'a`.
unsafe fn c_bytes<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: promised by the caller.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// # Safety
/// `start` is null, or points to `len` items that live for `'a`.
#[inline]
unsafe fn slice<'a, T>(start: *const T, len: usize) -> Option<&'a [T]> {
    // SAFETY: promised by the caller.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, len) })
}
