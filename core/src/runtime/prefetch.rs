//! Asks the CPU to load memory before it is needed.
#![allow(unsafe_code)]

const CACHE_LINE_BYTES: usize = 64;

/// Starts to load `value` into the CPU's cache, and does not wait. Only x86-64 takes the hint.
#[inline]
pub fn prefetch<T>(value: &T) {
    prefetch_at(std::ptr::from_ref(value))
}

/// As [`prefetch`], for a place that need not hold a value yet.
#[inline]
pub fn prefetch_at<T>(place: *const T) {
    let start = place.cast::<i8>();
    let last = size_of::<T>().saturating_sub(1);
    for offset in (0..last).step_by(CACHE_LINE_BYTES).chain([last]) {
        hint(start.wrapping_add(offset));
    }
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn hint(address: *const i8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 CPU has SSE, and a prefetch neither faults nor changes memory.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address) }
}

#[cfg(not(target_arch = "x86_64"))]
fn hint(_: *const i8) {}
