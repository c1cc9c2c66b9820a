//! librdkafka allocates each message on one thread and frees it on another, which costs the
//! system's allocator half of the throughput.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, which the bindings do not name.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;

/// Gives freed memory back after 150 ms, unless `MIMALLOC_PURGE_DELAY` says otherwise. The usual
/// second keeps 40 MiB more under load, but is a sixth faster at millions of records a second.
#[allow(unsafe_code)]
pub(crate) fn return_memory_sooner() {
    // SAFETY: it only stores a number, which other threads may see old or new.
    unsafe { libmimalloc_sys::mi_option_set_default(PURGE_DELAY, 150) }
}
