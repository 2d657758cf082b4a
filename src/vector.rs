//! Chooses vector instructions at run time.
//!
//! `unsafe` is here because calling code that was compiled for other instructions needs it.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

/// Runs `work` compiled for AVX2, if the processor has that.
///
/// Only what is inlined gains, so mark the closure `#[inline(always)]` and give it plain loops.
#[inline(always)]
pub(crate) fn widest<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if has_avx2() {
        #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt,pclmulqdq")]
        fn run<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor has just said that it has these instructions.
        return unsafe { run(work) };
    }
    work()
}

/// Whether the processor has AVX2, and the bit instructions that came with it.
///
/// `PARTWISE_SIMD=off` makes it say no, so that the plain paths can be tested and timed anywhere.
#[cfg(target_arch = "x86_64")]
pub(crate) fn has_avx2() -> bool {
    static HAS_ALL: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        std::env::var_os("PARTWISE_SIMD").is_none_or(|value| value != "off")
            && is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("lzcnt")
            && is_x86_feature_detected!("popcnt")
            && is_x86_feature_detected!("pclmulqdq")
    });
    *HAS_ALL
}

/// For each of the `wanted` bytes, one bit for each place that has it.
#[cfg(target_arch = "x86_64")]
#[inline]
#[target_feature(enable = "avx2")]
pub(crate) fn masks_avx2<const N: usize>(block: &[u8; 64], wanted: [u8; N]) -> [u64; N] {
    // SAFETY: the block has 64 bytes, and these loads need no alignment.
    let (low, high) = unsafe {
        let at = block.as_ptr();
        (_mm256_loadu_si256(at.cast()), _mm256_loadu_si256(at.add(32).cast()))
    };
    let mut masks = [0; N];
    for (mask, byte) in masks.iter_mut().zip(wanted) {
        let byte = _mm256_set1_epi8(byte as i8);
        let half = |half| u64::from(_mm256_movemask_epi8(_mm256_cmpeq_epi8(half, byte)) as u32);
        *mask = half(low) | half(high) << 32;
    }
    masks
}

/// Sets each bit at or below which an odd number of bits are set.
#[cfg(target_arch = "x86_64")]
#[inline]
#[target_feature(enable = "pclmulqdq")]
pub(crate) fn parity_avx2(bits: u64) -> u64 {
    let product = _mm_clmulepi64_si128::<0>(_mm_cvtsi64_si128(bits as i64), _mm_set1_epi8(-1));
    _mm_cvtsi128_si64(product) as u64
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    /// The kernels' tests pass on the plain paths too, so they cannot show which path was taken.
    #[test]
    fn the_vector_path_is_taken_where_it_can_be_unless_it_is_switched_off() {
        let is_off = std::env::var("PARTWISE_SIMD").as_deref() == Ok("off");
        assert_eq!(super::has_avx2(), is_x86_feature_detected!("avx2") && !is_off);
    }
}
