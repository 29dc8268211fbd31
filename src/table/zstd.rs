//! Decompresses zstd with one context per thread, as creating a context takes longer than decoding a small page.

use std::cell::RefCell;

use zstd::zstd_safe::{self, DCtx, InBuffer, OutBuffer, ResetDirective};

/// The most memory to reserve up front, since a damaged header can claim any length.
const MAX_RESERVED: usize = 4 << 20;

thread_local! {
    static CONTEXT: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// Decompresses `stream`, stopping after `limit` bytes.
pub(crate) fn decompress_zstd(stream: &[u8], limit: usize) -> Option<Vec<u8>> {
    let stated = zstd_safe::get_frame_content_size(stream).ok()?.and_then(|length| usize::try_from(length).ok());
    let mut plain = Vec::with_capacity(stated.unwrap_or(usize::MAX).min(limit).min(MAX_RESERVED));
    CONTEXT.with_borrow_mut(|context| {
        context.reset(ResetDirective::SessionOnly).ok()?;
        let mut input = InBuffer::around(stream);
        loop {
            let done = plain.len();
            let unread = stream.len() - input.pos();
            let ends_a_frame =
                context.decompress_stream(&mut OutBuffer::around_pos(&mut plain, done), &mut input).ok()? == 0;
            if plain.len() >= limit || (ends_a_frame && input.pos() == stream.len()) {
                break;
            }
            if plain.len() == plain.capacity() {
                plain.reserve_exact(plain.len().max(1 << 10).min(limit - plain.len()));
            } else if plain.len() == done && unread == stream.len() - input.pos() {
                return None;
            }
        }
        // The context keeps a buffer as large as the largest window that it has seen.
        if context.sizeof() > 2 * MAX_RESERVED {
            *context = DCtx::create();
        }
        Some(())
    })?;
    plain.truncate(limit);
    Some(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_is_decoded_as_far_as_asked_whether_or_not_it_states_its_length() {
        let plain: Vec<u8> = (0..1_200_000_u32).flat_map(|number| (number / 3).to_le_bytes()).collect();
        let stated = zstd::bulk::compress(&plain, 1).unwrap();
        let (first, second) = plain.split_at(1_000);
        let two_frames = [first, second].map(|part| zstd::bulk::compress(part, 1).unwrap()).concat();
        for stream in [&stated, &zstd::encode_all(plain.as_slice(), 1).unwrap(), &two_frames] {
            assert!(decompress_zstd(stream, 70_001).unwrap() == plain[..70_001]);
            assert!(decompress_zstd(stream, usize::MAX).unwrap() == plain);
            assert_eq!(decompress_zstd(&stream[..stream.len() / 2], usize::MAX), None);
        }
    }
}
