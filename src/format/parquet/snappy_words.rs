//! Snappy for pages of plain 64-bit integers, where a reader cannot take deltas.
//!
//! Ids and times mostly share their upper half with the value before. So each is written as a literal
//! of its low bytes and a copy of the rest, with no search.

use super::bits::push_varint;

/// How many bytes are also given to the library, to see whether a search would do much better.
const SAMPLE: usize = 4096;

/// The snappy block of `page`, whose values begin at `start`, unless they do not suit this.
pub(super) fn compress(page: &[u8], start: usize) -> Option<Vec<u8>> {
    let middle = start + (page.len() - start) / 16 * 8;
    let sample = page.get(middle..middle + SAMPLE)?;
    let searched = snap::raw::Encoder::new().compress_vec(sample).ok()?.len();
    if encode(sample, 0).len() > searched + searched / 4 {
        return None;
    }
    Some(encode(page, start)).filter(|block| block.len() < page.len())
}

/// The page must have at least one value, and nothing after its values.
fn encode(page: &[u8], start: usize) -> Vec<u8> {
    const LONG_LITERAL: u8 = 63 << 2;
    let (head, values) = (&page[..start + 8], page[start..].as_chunks::<8>().0);
    let mut out = Vec::with_capacity(head.len() + 9 * values.len() + 16);
    push_varint(&mut out, page.len() as u64);
    out.push(LONG_LITERAL);
    out.extend((head.len() as u32 - 1).to_le_bytes());
    out.extend_from_slice(head);
    let mut written = out.len();
    out.resize(written + 9 * values.len(), 0);

    for [before, bytes] in values.array_windows() {
        let value = u64::from_le_bytes(*bytes);
        let differing = (value ^ u64::from_le_bytes(*before)) | 1;
        let low = u64::from(differing.ilog2() / 8 + 1);
        let room = &mut out[written..written + 9];
        if low <= 4 {
            let literal = (low - 1) << 2 | (value & ((1 << (8 * low)) - 1)) << 8;
            // The other bytes, from 8 back.
            let copy = 1 | (4 - low) << 2 | 8 << 8;
            room[..8].copy_from_slice(&(literal | copy << (8 * (low + 1))).to_le_bytes());
            written += low as usize + 3;
        } else {
            room[0] = 7 << 2;
            room[1..].copy_from_slice(bytes);
            written += 9;
        }
    }
    out.truncate(written);
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_library_reads_it_back_and_is_left_what_it_does_much_better() {
        let mut taken = 0;
        for seed in 0..300 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let (start, step, mut value) =
                (rng.usize(..300), u64::MAX >> rng.u32(..64), rng.u64(..));
            let mut page = Vec::from_iter((0..start).map(|_| rng.u8(..)));
            for _ in 0..rng.usize(1..4000) {
                value = value.wrapping_add(rng.u64(..=step) * u64::from(seed % 5 > 0));
                page.extend(value.to_le_bytes());
            }
            let read = |block: &[u8]| snap::raw::Decoder::new().decompress_vec(block).unwrap();
            assert!(read(&encode(&page, start)) == page, "seed {seed}");
            if let Some(block) = compress(&page, start) {
                let searched = snap::raw::Encoder::new().compress_vec(&page).unwrap().len();
                assert!(block.len() < searched + searched / 2, "seed {seed}");
                taken += 1;
            }
        }
        assert!(taken > 50, "{taken}");
    }
}
