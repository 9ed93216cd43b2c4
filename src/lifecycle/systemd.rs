//! Tells systemd that the service is stopping, as sd_notify(3) describes.

use std::ffi::OsStr;
use std::time::Duration;
use std::{env, io};

use super::threads;
use crate::contain::warn_or_stderr;

/// How long the logger may take over a warning.
const LOG_WAIT: Duration = Duration::from_millis(100);

/// Does nothing unless `NOTIFY_SOCKET` is set.
pub(super) fn notify_stopping() {
    if let Some(socket) = env::var_os("NOTIFY_SOCKET").filter(|name| !name.is_empty())
        && let Err(error) = send(&socket, b"STOPPING=1\n")
    {
        threads::attempt(LOG_WAIT, move || {
            warn_or_stderr(format_args!("systemd was not told of the shutdown: {error}"));
        });
    }
}

#[cfg(target_os = "linux")]
fn send(name: &OsStr, message: &[u8]) -> io::Result<()> {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};

    let address = match name.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(name)?,
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.send_to_addr(message, &address).map(drop)
}

/// There is no systemd on other systems.
#[cfg(not(target_os = "linux"))]
fn send(_: &OsStr, _: &[u8]) -> io::Result<()> {
    Ok(())
}
