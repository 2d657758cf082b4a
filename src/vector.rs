//! Chooses vector instructions at run time.
//!
//! `unsafe` is here because calling code that was compiled for other instructions needs it.
#![allow(unsafe_code)]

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
#[cfg(target_arch = "x86_64")]
pub(crate) fn has_avx2() -> bool {
    static HAS_ALL: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("lzcnt")
            && is_x86_feature_detected!("popcnt")
            && is_x86_feature_detected!("pclmulqdq")
    });
    *HAS_ALL
}
