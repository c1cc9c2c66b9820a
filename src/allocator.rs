//! librdkafka allocates each message on one thread and frees it on another, which costs the
//! system's allocator half of the throughput.

use mimalloc::sys::{mi_option_purge_delay, mi_option_set_default};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Gives freed memory back sooner, unless `MIMALLOC_PURGE_DELAY` says otherwise. The usual
/// delay keeps 40 MiB more under load, but is a sixth faster at millions of records a second.
#[allow(unsafe_code)]
pub(crate) fn return_memory_sooner() {
    // SAFETY: it only stores a number, which other threads may see old or new.
    unsafe { mi_option_set_default(mi_option_purge_delay, 35) }
}
