//! Buffers for large frames, such as Fetch responses.
//!
//! New memory costs a page fault for each 4 KiB, which is more than reading into it costs. So a
//! connection keeps the buffer of one large frame for the next.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytes::{BufMut, Bytes};

/// A frame of this length or more gets a buffer to itself.
pub(super) const LARGE_FRAME_LEN: usize = 64 << 10;
/// A frame's stated length is believed up to here. Past that, its buffer grows with the bytes that
/// arrive.
const BELIEVED_LEN: usize = 8 << 20;

/// The buffer of a frame that nobody uses any longer. It is empty if there is none.
#[derive(Default)]
pub(super) struct SpareBuffer(Arc<Mutex<Vec<u8>>>);

impl SpareBuffer {
    /// Starts a frame of `len` bytes. A buffer that is much too large is not used, because those who
    /// hold the frame count only its length against their limit.
    pub(super) fn start_frame(&self, len: usize) -> LargeFrame {
        let mut bytes = self.take();
        if !(len..=len + len / 4).contains(&bytes.capacity()) {
            drop(bytes);
            bytes = Vec::with_capacity((len + len / 16).min(BELIEVED_LEN));
        }
        LargeFrame {
            bytes,
            len,
            spare: Arc::downgrade(&self.0),
        }
    }

    pub(super) fn take(&self) -> Vec<u8> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// A frame without its length. Its buffer becomes the spare when it is dropped.
pub(super) struct LargeFrame {
    bytes: Vec<u8>,
    len: usize,
    spare: Weak<Mutex<Vec<u8>>>,
}

impl LargeFrame {
    /// Room for the bytes that have yet to arrive, and for no more.
    pub(super) fn room(&mut self) -> impl BufMut {
        let missing = self.len - self.bytes.len();
        (&mut self.bytes).limit(missing)
    }

    pub(super) fn is_whole(&self) -> bool {
        self.bytes.len() == self.len
    }

    pub(super) fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for LargeFrame {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for LargeFrame {
    fn drop(&mut self) {
        if self.bytes.capacity() <= BELIEVED_LEN
            && let Some(spare) = self.spare.upgrade()
        {
            self.bytes.clear();
            let mut spare = spare.lock().unwrap_or_else(PoisonError::into_inner);
            std::mem::swap(&mut *spare, &mut self.bytes);
        }
    }
}
