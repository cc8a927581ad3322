//! Links that can be cut: a proxy on loopback, and hosts in network namespaces.

use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{env, fs, io, thread};

use crate::sandbox::{Running, wait_until};

/// Stands between one job and all who call it.
pub(crate) struct Proxy {
    front: SocketAddr,
    back: SocketAddr,
    /// `None` while it is cut.
    sockets: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Proxy {
    pub(crate) fn start() -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let front = listener.local_addr().unwrap();
        // No other test can be given this port at this address.
        let back = SocketAddr::from(([127, 0, 0, 2], front.port()));
        let sockets = Arc::new(Mutex::new(Some(Vec::new())));
        let open = sockets.clone();
        thread::spawn(move || {
            for caller in listener.incoming().flatten() {
                if let (Some(open), Ok(job)) =
                    (&mut *open.lock().unwrap(), TcpStream::connect(back))
                {
                    for (from, to) in [(&caller, &job), (&job, &caller)] {
                        let [mut from, mut to, kept] =
                            [from, to, to].map(|it| it.try_clone().unwrap());
                        open.push(kept);
                        thread::spawn(move || {
                            io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both))
                        });
                    }
                }
            }
        });
        Proxy { front, back, sockets }
    }

    /// The options of the job behind it.
    pub(crate) fn options(&self) -> String {
        format!("--listen {} --advertise {}", self.back, self.front)
    }

    pub(crate) fn set_cut(&self, is_cut: bool) {
        let before =
            std::mem::replace(&mut *self.sockets.lock().unwrap(), (!is_cut).then(Vec::new));
        before.iter().flatten().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }
}

/// Namespaces on one bridge, at 192.0.2.10 and up. Each lasts as long as a process that sleeps in it.
pub(crate) struct Hosts(Vec<Running>);

fn shell(script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}

impl Hosts {
    pub(crate) const GATEWAY: &str = "192.0.2.1";

    /// Runs `test` again in a namespace of its own, and gives the hosts only there.
    pub(crate) fn make(test: &str, count: usize) -> Option<Hosts> {
        if env::var_os("HAS_OWN_NETWORK").is_none() {
            let is_privileged =
                Command::new("unshare").args(["--net", "true"]).output().unwrap().status.success();
            let mut again = Command::new("unshare");
            again.args((!is_privileged).then_some("--map-root-user")).arg("--net");
            again
                .arg(env::current_exe().unwrap())
                .args(["--ignored", test])
                .env("HAS_OWN_NETWORK", "1");
            assert!(again.status().unwrap().success());
            return None;
        }
        shell(&format!(
            "ip link set lo up; ip link add hub up type bridge; ip address add {}/24 dev hub",
            Hosts::GATEWAY
        ));
        let host = |index: usize| {
            let host =
                Running(Command::new("unshare").args(["--net", "sleep", "600"]).spawn().unwrap());
            let (id, namespace) =
                (host.0.id(), |of: &str| fs::read_link(format!("/proc/{of}/ns/net")).unwrap());
            wait_until("the host has its namespace", || {
                namespace(&id.to_string()) != namespace("self")
            });
            shell(&format!(
                "ip link add port{index} type veth peer name wire netns {id}; ip link set port{index} master hub up
                 nsenter --target {id} --net sh -ec 'ip link set lo up; ip link set wire up
                   ip address add 192.0.2.1{index}/24 dev wire'"
            ));
            host
        };
        Some(Hosts((0..count).map(host).collect()))
    }

    /// `command`, on one of the hosts.
    pub(crate) fn enter(&self, host: usize, command: &Command) -> Command {
        let mut entered = Command::new("nsenter");
        entered.args(["--net", "--target", &self.0[host].0.id().to_string()]);
        entered.arg(command.get_program()).args(command.get_args());
        entered.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        entered.current_dir(command.get_current_dir().unwrap());
        entered
    }

    /// A host that is off the bridge loses its packets in silence.
    pub(crate) fn set_cut(&self, host: usize, is_cut: bool) {
        shell(&format!(
            "ip link set port{host} {}",
            if is_cut { "nomaster" } else { "master hub" }
        ));
    }
}
