//! Telling a direct connection from one through a pooler such as pgbouncer.
//!
//! At login a server gives its client a process id, for cancelling queries. A pooler makes one up,
//! so it differs from the id of the process that then runs our statements. tokio-postgres shows
//! that id only in a cancel request, so we have it write one into memory.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::Client;
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

/// The process id that `client` was given at login.
pub(super) async fn login_process_id(client: &Client) -> Option<i32> {
    let mut written = Vec::new();
    client.cancel_token().cancel_query_raw(Tape(&mut written), Unencrypted).await.ok()?;
    // A cancel request ends with the process id and a key, of four bytes each.
    let &[a, b, c, d, ..] = written.last_chunk::<8>()?;
    Some(i32::from_be_bytes([a, b, c, d]))
}

/// A stream that keeps what is written to it, and agrees to TLS when it is asked.
struct Tape<'a>(&'a mut Vec<u8>);

impl AsyncRead for Tape<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        buffer.put_slice(b"S");
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Tape<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl TlsStream for Tape<'_> {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

struct Unencrypted;

impl<'a> TlsConnect<Tape<'a>> for Unencrypted {
    type Stream = Tape<'a>;
    type Error = Infallible;
    type Future = Ready<Result<Tape<'a>, Infallible>>;

    fn connect(self, tape: Tape<'a>) -> Self::Future {
        ready(Ok(tape))
    }
}
