//! Stands in front of one process, and mistreats its links.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Weather {
    #[default]
    Fair,
    /// Connections are closed, each at its next bytes, of which some get through.
    Cut,
    /// Nothing gets through, and nobody is told.
    Silent,
    Slow(Duration),
}

pub(super) struct Proxy {
    /// Where others call, and where the process listens.
    pub(super) front: SocketAddr,
    pub(super) back: SocketAddr,
    weather: Arc<Mutex<Weather>>,
}

impl Proxy {
    pub(super) fn start() -> io::Result<Proxy> {
        let (listener, weather) =
            (TcpListener::bind("127.0.0.1:0")?, Arc::<Mutex<Weather>>::default());
        let front = listener.local_addr()?;
        // Holding this port at one address keeps other runs from having it at the other.
        let (back, shared) = (SocketAddr::from(([127, 0, 0, 2], front.port())), weather.clone());
        let join = move |caller: io::Result<TcpStream>| {
            let ends = [caller?, TcpStream::connect(back)?];
            for (from, to) in [(0, 1), (1, 0)] {
                let (from, to, weather) =
                    (ends[from].try_clone()?, ends[to].try_clone()?, shared.clone());
                thread::spawn(move || {
                    let _ = carry(&from, &to, &weather);
                    [from, to].iter().for_each(|end| drop(end.shutdown(Shutdown::Both)));
                });
            }
            io::Result::Ok(())
        };
        thread::spawn(move || listener.incoming().map(join).for_each(drop));
        Ok(Proxy { front, back, weather })
    }

    pub(super) fn set(&self, weather: Weather) {
        self.weather.lock().into_iter().for_each(|mut now| *now = weather);
    }
}

fn carry(mut from: &TcpStream, mut to: &TcpStream, weather: &Mutex<Weather>) -> io::Result<()> {
    let (now, mut bytes) = (|| weather.lock().map_or(Weather::Cut, |it| *it), vec![0; 1 << 16]);
    to.set_nodelay(true)?;
    loop {
        let len = from.read(&mut bytes)?;
        while now() == Weather::Silent {
            thread::sleep(Duration::from_millis(20));
        }
        match now() {
            _ if len == 0 => return Ok(()),
            Weather::Cut => return to.write_all(&bytes[..len / 2]),
            Weather::Slow(delay) => thread::sleep(delay),
            _ => {}
        }
        to.write_all(&bytes[..len])?;
    }
}
