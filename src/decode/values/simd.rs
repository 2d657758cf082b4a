//! Reads short numbers, dates and times four at once, where the processor has AVX2.
//!
//! Each function takes up to 64 cells and returns one bit for each that it has read. The others,
//! and on other processors all, are left to the parsers that take one value; those define what a
//! value means, and these must agree with them.
//!
//! `unsafe` is here because calling code that was compiled for AVX2, and casting a vector, need it.
#![allow(unsafe_code)]

/// The most cells in one call.
pub(crate) const GROUP: usize = 64;

macro_rules! kernels {
    ($($(#[$doc:meta])* fn $name:ident($($arg:ident: $kind:ty),*) -> $value:ty;)*) => {$(
        $(#[$doc])*
        #[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
        pub(crate) fn $name(
            bytes: &[u8],
            cells: &[(u32, u32)],
            out: &mut [$value],
            $($arg: $kind),*
        ) -> u64 {
            #[cfg(target_arch = "x86_64")]
            if crate::vector::has_avx2() {
                // SAFETY: the processor has just said that it has these instructions.
                return unsafe { avx2::$name(bytes, cells, out, $($arg),*) };
            }
            0
        }
    )*};
}

kernels! {
    /// Whole numbers of up to eight characters.
    fn integers() -> i64;
    /// Numbers of up to eight characters, with or without a decimal `mark`.
    fn doubles(mark: u8) -> f64;
    /// Dates like `2026-04-25`, as days.
    fn dates() -> i32;
    /// Times like `2026-04-25 13:04:05.678`, as microseconds. With `utc`, they must end in `Z`.
    fn times(utc: bool) -> i64;
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::{
        __m256i as Lanes, _mm256_add_epi64 as add, _mm256_and_si256 as and,
        _mm256_andnot_si256 as unless, _mm256_cmpeq_epi64 as equal, _mm256_cmpgt_epi64 as greater,
        _mm256_mul_epi32 as times_short, _mm256_or_si256 as or, _mm256_set1_epi64x as all,
        _mm256_slli_epi64 as left, _mm256_sllv_epi64 as left_by, _mm256_srli_epi64 as right,
        _mm256_srlv_epi64 as right_by, _mm256_sub_epi64 as sub, _mm256_xor_si256 as xor, *,
    };

    const ONES: i64 = 0x0101_0101_0101_0101;

    /// Runs `read` on the first 32 bytes and the length of four cells at a time. It returns their
    /// values, and all ones in each lane that it could read.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn each_four<T>(
        (bytes, cells): (&[u8], &[(u32, u32)]),
        out: &mut [T],
        convert: impl Fn(i64) -> T,
        read: impl Fn([&[u8; 32]; 4], Lanes) -> (Lanes, Lanes),
    ) -> u64 {
        let mut done = 0;
        let fours = cells.as_chunks::<4>().0.iter().zip(out.as_chunks_mut::<4>().0);
        for (index, (&[a, b, c, d], out)) in fours.enumerate() {
            let head = |(start, _): (u32, u32)| {
                bytes[start as usize..start as usize + 32].try_into().expect("32 bytes")
            };
            let pair = |(start, end): (u32, u32)| i64::from(end) << 32 | i64::from(start);
            let pairs = _mm256_set_epi64x(pair(d), pair(c), pair(b), pair(a));
            let lengths = sub(right::<32>(pairs), and(pairs, all(0xffff_ffff)));
            let (values, is_read) = read([head(a), head(b), head(c), head(d)], lengths);
            // SAFETY: both types are 32 bytes, any of which may have any value.
            let [a, b, c, d]: [i64; 4] = unsafe { std::mem::transmute(and(values, is_read)) };
            *out = [convert(a), convert(b), convert(c), convert(d)];
            done |= (_mm256_movemask_pd(_mm256_castsi256_pd(is_read)) as u64) << (4 * index);
        }
        done
    }

    /// The eight bytes at `AT` in each cell, less `shape`, so that its zeros leave digits' values.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn words<const AT: usize>([a, b, c, d]: [&[u8; 32]; 4], shape: &[u8; 8]) -> Lanes {
        let word = |head: &[u8; 32]| i64::from_le_bytes(head[AT..AT + 8].try_into().expect("8"));
        xor(_mm256_set_epi64x(word(d), word(c), word(b), word(a)), all(i64::from_le_bytes(*shape)))
    }

    /// The lanes in which no byte is above its limit.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn within(bytes: Lanes, limits: [u8; 8]) -> Lanes {
        equal(_mm256_subs_epu8(bytes, all(i64::from_le_bytes(limits))), all(0))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn between(values: Lanes, least: i64, most: i64) -> Lanes {
        and(greater(values, all(least - 1)), greater(all(most + 1), values))
    }

    /// Each two neighbouring digits as one number of 16 bits.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn pairs(digits: Lanes) -> Lanes {
        _mm256_maddubs_epi16(digits, _mm256_set1_epi16(1 << 8 | 10))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn eight_digits(digits: Lanes) -> Lanes {
        let fours = _mm256_madd_epi16(pairs(digits), _mm256_set1_epi32(1 << 16 | 100));
        add(times_short(fours, all(10_000)), right::<32>(fours))
    }

    /// A number of up to eight characters, taken apart from its sign.
    struct Unsigned {
        is_negative: Lanes,
        /// Its characters, with the first in the lowest byte, and whatever follows.
        from_first: Lanes,
        /// Its characters, with the last in the highest byte, after zeros.
        to_last: Lanes,
        /// Whether more characters follow a first `0`.
        has_leading_zero: Lanes,
        is_short: Lanes,
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn unsigned(heads: [&[u8; 32]; 4], lengths: Lanes) -> Unsigned {
        let signed = words::<0>(heads, b"00000000");
        let is_negative = equal(and(signed, all(0xff)), all((b'-' ^ b'0').into()));
        let (from_first, counts) =
            (right_by(signed, and(is_negative, all(8))), add(lengths, is_negative));
        let starts_with_zero = equal(and(from_first, all(0xff)), all(0));
        Unsigned {
            is_negative,
            from_first,
            to_last: left_by(from_first, sub(all(64), left::<3>(counts))),
            has_leading_zero: and(starts_with_zero, greater(counts, all(1))),
            is_short: and(greater(counts, all(0)), greater(all(9), lengths)),
        }
    }

    #[target_feature(enable = "avx2")]
    pub fn integers(bytes: &[u8], cells: &[(u32, u32)], out: &mut [i64]) -> u64 {
        each_four((bytes, cells), out, i64::from, |heads, lengths| {
            let Unsigned { is_negative, to_last, has_leading_zero, is_short, .. } =
                unsigned(heads, lengths);
            let is_read = unless(has_leading_zero, and(is_short, within(to_last, [9; 8])));
            (sub(xor(eight_digits(to_last), is_negative), is_negative), is_read)
        })
    }

    #[target_feature(enable = "avx2")]
    pub fn doubles(bytes: &[u8], cells: &[(u32, u32)], out: &mut [f64], mark: u8) -> u64 {
        let (mark, from_bits) = (i64::from(mark ^ b'0'), |bits| f64::from_bits(bits as u64));
        each_four((bytes, cells), out, from_bits, |heads, lengths| {
            let Unsigned { is_negative, from_first, to_last, has_leading_zero, is_short } =
                unsigned(heads, lengths);
            let marks = _mm256_cmpeq_epi8(to_last, all(ONES * mark));
            let is_whole = equal(marks, all(0));
            // The digits before the first mark move up over it. A second mark is then no digit.
            let to_mark = sub(left::<8>(and(marks, sub(all(0), marks))), all(1));
            let digits = _mm256_blendv_epi8(to_last, left::<8>(to_last), unless(is_whole, to_mark));
            let places = _mm256_sad_epu8(unless(to_mark, all(ONES)), all(0));
            let powers =
                _mm256_setr_epi32(1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000);
            let power = and(_mm256_permutevar8x32_epi32(powers, places), all(0xffff_ffff));
            // The low bits of 2^52 count ones. Both operands are exact, so the quotient is right.
            let large = _mm256_set1_pd((1_u64 << 52) as f64);
            let exact = |n| _mm256_sub_pd(_mm256_or_pd(_mm256_castsi256_pd(n), large), large);
            let value = _mm256_div_pd(exact(eight_digits(digits)), exact(power));

            let starts_with_mark = equal(and(from_first, all(0xff)), all(mark));
            let is_below_one = equal(and(from_first, all(0xff00)), all(mark << 8));
            let is_odd = or(starts_with_mark, unless(is_below_one, has_leading_zero));
            let is_read = unless(is_odd, and(is_short, within(digits, [9; 8])));
            (or(_mm256_castpd_si256(value), left::<63>(is_negative)), is_read)
        })
    }

    /// The days since 1970 of the first ten bytes. A 29th of February is not read.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn days(heads: [&[u8; 32]; 4]) -> (Lanes, Lanes) {
        let (head, tail) = (words::<0>(heads, b"0000-00-"), words::<2>(heads, b"00-00-00"));
        let is_shaped = within(tail, [9, 9, 0, 9, 9, 0, 9, 9]);
        let is_shaped = and(is_shaped, within(head, [9, 9, 9, 9, 0, 9, 9, 0]));
        let year = _mm256_madd_epi16(pairs(head), all(1 << 16 | 100));
        let month = _mm256_min_epu16(right::<48>(pairs(left::<8>(head))), all(13));
        let day = right::<48>(pairs(tail));
        let by_month = |table: [u8; 16]| {
            let table = u128::from_le_bytes(table);
            let (low, high) = (table as i64, (table >> 64) as i64);
            _mm256_shuffle_epi8(_mm256_set_epi64x(high, low, high, low), month)
        };
        let length = by_month([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 0, 0, 0]);
        let is_day = unless(greater(day, length), greater(day, all(0)));
        // The days before a month are 30 times its number, and this, less 31.
        let uneven = by_month([0, 1, 2, 0, 1, 1, 2, 2, 3, 4, 4, 5, 5, 0, 0, 0]);
        let of_year = add(add(times_short(month, all(30)), uneven), day);
        let past = add(add(year, all(400)), greater(all(3), month));
        let centuries = right::<19>(times_short(past, all(5243)));
        let leap_days = add(sub(right::<2>(past), centuries), right::<2>(centuries));
        let days = add(add(times_short(year, all(365)), leap_days), of_year);
        (sub(days, all(719_625 + 31)), and(is_shaped, is_day))
    }

    #[target_feature(enable = "avx2")]
    pub fn dates(bytes: &[u8], cells: &[(u32, u32)], out: &mut [i32]) -> u64 {
        let narrow = |days| days as i32;
        each_four((bytes, cells), out, narrow, |heads, lengths| {
            let (days, is_date) = days(heads);
            (days, and(is_date, equal(lengths, all(10))))
        })
    }

    #[target_feature(enable = "avx2")]
    pub fn times(bytes: &[u8], cells: &[(u32, u32)], out: &mut [i64], utc: bool) -> u64 {
        let (zone_length, any_end) = if utc { (1, 0) } else { (0, -1) };
        each_four((bytes, cells), out, i64::from, |heads, lengths| {
            let (days, is_date) = days(heads);
            let gap = right::<56>(words::<3>(heads, &[0; 8]));
            let has_gap = or(equal(gap, all(b' '.into())), equal(gap, all(b'T'.into())));
            let clock = words::<11>(heads, b"00:00:00");
            let (even, odd) = (pairs(clock), pairs(right::<8>(clock)));
            let is_clock = within(clock, [9, 9, 0, 5, 9, 0, 5, 9]);
            let hour = and(even, all(0xffff));
            let minutes = add(times_short(hour, all(60)), and(right::<16>(odd), all(0xffff)));
            let seconds = add(times_short(minutes, all(60)), right::<48>(even));

            // What follows the seconds: nothing, or a point and up to six digits; then any `Z`.
            let (rest, count) =
                (words::<19>(heads, b".0000000"), sub(lengths, all(19 + zone_length)));
            let bits = left::<3>(count);
            let last = and(right_by(words::<19>(heads, &[0; 8]), bits), all(0xff));
            let has_zone = or(equal(last, all(b'Z'.into())), all(any_end));
            let fraction = unless(left_by(all(-1), bits), rest);
            let is_fraction = and(between(count, 0, 7), within(fraction, [0, 9, 9, 9, 9, 9, 9, 0]));
            let is_fraction = unless(equal(count, all(1)), is_fraction);

            // A day has 10,546,875 times 2^13 microseconds.
            let midnight = left::<13>(times_short(days, all(10_546_875)));
            let since =
                add(times_short(seconds, all(1_000_000)), eight_digits(left::<8>(fraction)));
            let is_time = and(and(is_clock, greater(all(24), hour)), and(is_fraction, has_zone));
            (add(midnight, since), and(and(is_date, has_gap), is_time))
        })
    }
}
