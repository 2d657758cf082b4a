//! Snappy for pages of text and of plain values.
//!
//! Such pages repeat in many short pieces, and the library's encoder guesses wrongly at nearly each
//! one. This one takes a tile of input at a time through three passes that have no such branch: it
//! looks up every place, chooses copies in four lanes side by side, and writes them.
//!
//! `unsafe` is here to load and store vectors, always through a reference of the vector's size.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::hint::select_unpredictable;

use super::bits::push_varint;

const TILE: usize = 8192;
const LANES: usize = 4;
const TABLE_BITS: i32 = 14;
const MIN_COPY: usize = 4;
const MAX_COPY: usize = 64;
/// The most copies that a lane can have.
const LANE_COPIES: usize = TILE / LANES / MIN_COPY;
/// A literal this short is moved in one go.
const SHORT_LITERAL: usize = 32;

/// The snappy block of `input`, unless the processor lacks AVX2 or the size does not suit.
pub(super) fn compress(input: &[u8]) -> Option<Vec<u8>> {
    let suits = (TILE..1 << 30).contains(&input.len());
    // SAFETY: the processor has just said that it has these instructions.
    (suits && crate::vector::has_avx2()).then(|| unsafe { encode(input) })
}

#[derive(Clone, Copy, Default)]
#[repr(align(8))]
struct Repeat {
    /// From the start of the tile.
    start: u16,
    offset: u16,
    len: u16,
}

struct Finder {
    /// For each hash of five bytes: where they last were, modulo 65,536, above more bits of the hash.
    table: [u32; 1 << TABLE_BITS],
    /// Each place's slot in the table, and then what was in that slot.
    slots: [u32; TILE],
    /// Each place's entry for the table, and then how far back it seems to repeat, or 0.
    offsets: [u32; TILE + 8],
    /// A bit for each place that has an offset.
    hits: [u8; TILE / 8 + 8],
    repeats: [[Repeat; LANE_COPIES + 1]; LANES],
}

#[inline]
#[target_feature(enable = "avx2")]
fn load<T: Copy, const N: usize>(values: &[T; N]) -> __m256i {
    const { assert!(size_of::<[T; N]>() == 32) };
    // SAFETY: these are 32 bytes of integers, and the load needs no alignment.
    unsafe { _mm256_loadu_si256(values.as_ptr().cast()) }
}

#[inline]
#[target_feature(enable = "avx2")]
fn store(values: &mut [u32; 8], vector: __m256i) {
    // SAFETY: these are 32 bytes that take any bits, and the store needs no alignment.
    unsafe { _mm256_storeu_si256(values.as_mut_ptr().cast(), vector) }
}

impl Finder {
    /// Finds an offset for each of `len` places from `base` on. A tile is a multiple of eight.
    #[target_feature(enable = "avx2")]
    fn look_up(&mut self, input: &[u8], base: usize, len: usize) {
        let slots = self.slots[..len].as_chunks_mut::<8>().0;
        let entries = self.offsets[..len].as_chunks_mut::<8>().0;
        let first_four = load::<u8, 32>(&std::array::from_fn(|i| (i / 4 + i % 4) as u8));
        let fifth = load::<u32, 8>(&std::array::from_fn(|i| 0x8080_8004 + i as u32));
        let mut places = load::<u32, 8>(&std::array::from_fn(|i| ((base + i) as u32) << 16));
        let windows = input[base..].array_windows::<32>().step_by(8);
        for ((slots, entries), bytes) in slots.iter_mut().zip(&mut *entries).zip(windows) {
            let bytes = _mm256_permute4x64_epi64::<0x44>(load(bytes));
            let mixed = |pick, by| {
                _mm256_mullo_epi32(_mm256_shuffle_epi8(bytes, pick), _mm256_set1_epi32(by))
            };
            let hash = _mm256_add_epi32(mixed(first_four, -0x61c8_864f), mixed(fifth, 0x2545_f491));
            store(slots, _mm256_srli_epi32::<{ 32 - TABLE_BITS }>(hash));
            store(entries, _mm256_blend_epi16::<0xaa>(_mm256_srli_epi32::<2>(hash), places));
            places = _mm256_add_epi32(places, _mm256_set1_epi32(8 << 16));
        }
        for (slots, entries) in slots.iter_mut().zip(&*entries) {
            for (slot, entry) in slots.iter_mut().zip(entries) {
                *slot =
                    std::mem::replace(&mut self.table[*slot as usize % (1 << TABLE_BITS)], *entry);
            }
        }
        for ((earlier, entries), hits) in slots.iter().zip(entries).zip(&mut self.hits) {
            let apart = _mm256_sub_epi32(load(entries), load(earlier));
            let is_hit = _mm256_cmpeq_epi32(_mm256_slli_epi32::<16>(apart), _mm256_setzero_si256());
            store(entries, _mm256_and_si256(_mm256_srli_epi32::<16>(apart), is_hit));
            *hits = _mm256_movemask_ps(_mm256_castsi256_ps(is_hit)) as u8;
        }
        self.offsets[len] = 0;
    }

    /// Takes each hit that the bytes bear out, from left to right. Returns how many each lane has.
    ///
    /// A step must wait for the one before it, so the lanes take turns.
    #[target_feature(enable = "avx2,bmi1,bmi2")]
    fn choose(&mut self, input: &[u8], base: usize, len: usize) -> [usize; LANES] {
        let width = len / LANES;
        let (mut places, mut counts) = ([0, width, 2 * width, 3 * width], [0; LANES]);
        let halves = |at: usize| input[at..at + MAX_COPY].as_chunks::<32>().0;
        loop {
            let mut left = 0;
            for lane in 0..LANES {
                let (at, end) = (places[lane], (lane + 1) * width);
                let hits =
                    u64::from_le_bytes(self.hits[at / 8..][..8].try_into().unwrap_or_default());
                let start = end.min(at + (hits >> (at % 8) | 1 << 56).trailing_zeros() as usize);
                let offset = self.offsets[start] as usize;
                let (here, there) = (halves(base + start), halves(base + start - offset));
                let same = |half: usize| {
                    let same = _mm256_cmpeq_epi8(load(&here[half]), load(&there[half]));
                    u64::from(_mm256_movemask_epi8(same) as u32)
                };
                let same = select_unpredictable(offset == 0, 0, same(0) | same(1) << 32);
                let len = (same.trailing_ones() as usize).min(end - start);
                self.repeats[lane][counts[lane]] =
                    Repeat { start: start as u16, offset: offset as u16, len: len as u16 };
                counts[lane] += usize::from(len >= MIN_COPY);
                places[lane] = end.min(start + len.max(1));
                left |= end - places[lane];
            }
            if left == 0 {
                return counts;
            }
        }
    }
}

/// Writes a literal of any length at the start of `out`, and returns its size.
#[inline(never)]
fn write_literal(out: &mut [u8], bytes: &[u8]) -> usize {
    let last = bytes.len() - 1;
    let extra = if last < 60 { 0 } else { last.ilog2() as usize / 8 + 1 };
    out[0] = (last.min(59) + extra) as u8 * 4;
    out[1..5].copy_from_slice(&(last as u32).to_le_bytes());
    out[1 + extra..][..bytes.len()].copy_from_slice(bytes);
    1 + extra + bytes.len()
}

#[target_feature(enable = "avx2,bmi1,bmi2")]
fn encode(input: &[u8]) -> Vec<u8> {
    let mut finder = Finder {
        table: [0; _],
        slots: [0; _],
        offsets: [0; _],
        hits: [0; _],
        repeats: [[Repeat::default(); _]; _],
    };
    let mut out = Vec::with_capacity(snap::raw::max_compress_len(input.len()));
    push_varint(&mut out, input.len() as u64);
    let mut written = out.len();
    out.resize(out.capacity(), 0);

    // A comparison reads past the place where it starts.
    let limit = (input.len() - MAX_COPY) / 8 * 8;
    let (mut base, mut done, mut poor_tiles) = (0, 0, 0usize);
    while base < limit {
        let len = TILE.min(limit - base);
        finder.look_up(input, base, len);
        let counts = finder.choose(input, base, len);
        let mut saved = 0;
        for (repeats, count) in finder.repeats.iter().zip(counts) {
            for repeat in &repeats[..count] {
                let start = base + usize::from(repeat.start);
                let literal = start - done;
                if literal <= SHORT_LITERAL {
                    let room = &mut out[written..written + 1 + SHORT_LITERAL];
                    room[0] = (literal.wrapping_sub(1) << 2) as u8;
                    room[1..].copy_from_slice(&input[done..done + SHORT_LITERAL]);
                    written += literal + literal.min(1);
                } else {
                    written += write_literal(&mut out[written..], &input[done..start]);
                }
                let (offset, len) = (u32::from(repeat.offset), u32::from(repeat.len));
                let near = (1 | (len - 4) << 2 | offset >> 8 << 5 | (offset & 0xff) << 8, 2);
                let far = (2 | (len - 1) << 2 | offset << 8, 3);
                let (tag, size) = select_unpredictable((len < 12) & (offset < 2048), near, far);
                out[written..written + 4].copy_from_slice(&tag.to_le_bytes());
                (written, done) = (written + size, start + len as usize);
                saved += len as usize - size;
            }
        }
        // Ever more of what hardly repeats is passed over, as the library does.
        poor_tiles = if saved < TILE / 24 { poor_tiles + 1 } else { 0 };
        base += TILE * poor_tiles.saturating_sub(1).clamp(1, 8);
    }
    written += write_literal(&mut out[written..], &input[done..]);
    out.truncate(written);
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Noise, runs, and copies from any distance, in stretches of any length.
    fn random_input(rng: &mut fastrand::Rng) -> Vec<u8> {
        let (len, longest) = (TILE + rng.usize(..20 * TILE), [3, 12, 100, 70_000][rng.usize(..4)]);
        let (mut bytes, top) = (vec![rng.u8(..2)], [1, 15, 255][rng.usize(..3)]);
        while bytes.len() < len {
            let back = rng.usize(1..=[2, 2100, 70_000][rng.clone().usize(..3)].min(bytes.len()));
            let is_noise = rng.bool();
            for _ in 0..rng.usize(1..=longest) {
                bytes.push(if is_noise { rng.u8(..=top) } else { bytes[bytes.len() - back] });
            }
        }
        bytes.truncate(len);
        bytes
    }

    #[test]
    fn the_library_reads_it_back_and_would_not_have_done_much_better() {
        let (mut ours, mut theirs) = (0, 0);
        for seed in 0..120 {
            let input = random_input(&mut fastrand::Rng::with_seed(seed));
            let Some(block) = compress(&input) else { return assert!(!crate::vector::has_avx2()) };
            assert!(snap::raw::Decoder::new().decompress_vec(&block).unwrap() == input, "{seed}");
            ours += block.len();
            theirs += snap::raw::Encoder::new().compress_vec(&input).unwrap().len();
        }
        assert!(ours < theirs + theirs / 20, "{ours} against {theirs}");
    }
}
