//! The file that follows a request, for a thread that may block.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::runtime::Handle;

/// A slow stick is no slower than this.
const PIECE_WITHIN: Duration = Duration::from_secs(60);

pub(super) struct Upload(UnixStream, Handle);

impl Upload {
    pub(super) fn of(stream: &UnixStream) -> io::Result<Self> {
        let own = UnixStream::from_std(stream.as_fd().try_clone_to_owned()?.into())?;
        Ok(Self(own, Handle::current()))
    }
}

impl Read for Upload {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.block_on(async { tokio::time::timeout(PIECE_WITHIN, self.0.read(buffer)).await? })
    }
}
