//! A socket that never blocks, and that can turn to TLS.

use std::io::{self, ErrorKind, IoSlice, Read, Write};

use mio::net::TcpStream;

pub(crate) struct Socket {
    pub(crate) tcp: TcpStream,
    pub(crate) tls: Option<Box<rustls::Connection>>,
}

impl Socket {
    pub(crate) fn new(tcp: TcpStream) -> io::Result<Socket> {
        tcp.set_nodelay(true)?;
        // A heartbeat must not queue behind megabytes in the kernel either.
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&tcp).set_tcp_notsent_lowat(256 << 10)?;
        Ok(Socket { tcp, tls: None })
    }

    /// `None` if there is nothing to read yet.
    pub(crate) fn read(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let Some(tls) = &mut self.tls else { return unless_blocked(|| self.tcp.read(buffer)) };
        loop {
            if let Some(len) = unless_blocked(|| tls.reader().read(buffer))? {
                return Ok(Some(len));
            } else if unless_blocked(|| tls.read_tls(&mut self.tcp))?.is_none() {
                return Ok(None);
            }
            tls.process_new_packets().map_err(io::Error::other)?;
        }
    }

    /// `None` if nothing can be written yet.
    pub(crate) fn write(&mut self, parts: [&[u8]; 2]) -> io::Result<Option<usize>> {
        let parts = parts.map(IoSlice::new);
        if !self.flush()? {
            return Ok(None);
        }
        match &mut self.tls {
            Some(tls) => tls.writer().write_vectored(&parts).map(|len| (len > 0).then_some(len)),
            None if parts[1].is_empty() => unless_blocked(|| self.tcp.write(&parts[0])),
            None => unless_blocked(|| self.tcp.write_vectored(&parts)),
        }
    }

    /// False while TLS has bytes of its own left to write.
    pub(crate) fn flush(&mut self) -> io::Result<bool> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            if unless_blocked(|| tls.write_tls(&mut self.tcp))?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

pub(crate) fn unless_blocked<T>(
    mut attempt: impl FnMut() -> io::Result<T>,
) -> io::Result<Option<T>> {
    loop {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            // Some systems say the latter of a socket that is still connecting.
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::NotConnected) =>
            {
                return Ok(None);
            }
            outcome => return outcome.map(Some),
        }
    }
}
