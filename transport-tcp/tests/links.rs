//! The law of plans over sockets, and what an onlooker sees of a link.

use std::assert_matches;
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use tidemill_core::laws::{NodeCase, check_transport};
use tidemill_core::plan::{NodeMemory, RunOptions, Station, node};
use tidemill_core::{Executor, Memory, Placement, Plan, Registry, Value};
use tidemill_store::DiskKeeper;
use tidemill_transport_tcp::{
    Answer, Client, ClusterKey, Config, LinkError, Responder, Server, TcpTransport, serve,
};

fn config() -> Config {
    Config::new(ClusterKey::generate().unwrap())
}

#[test]
fn any_placement_and_cache_gives_the_result_of_a_sequential_walk() {
    let node = (prop::collection::vec(0..9usize, 0..3), 0..4u8, any::<bool>(), 0..2i64)
        .prop_map(|(inputs, host, kept, argument)| NodeCase { inputs, host, kept, argument });
    let (folder, config) = (tempfile::tempdir().unwrap(), config());
    let keepers = ["home", "shared", "shared", "third"]
        .map(|name| Some(Arc::new(DiskKeeper::open(folder.path().join(name), 9000).unwrap()) as _));
    let executor = Executor::with_threads(3.try_into().unwrap()).unwrap();
    let cases = ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 100, ..Default::default() };
    let checked = TestRunner::new(cases).run(&prop::collection::vec(node, 1..9), |nodes| {
        let mut servers = Vec::new();
        let connect = |station| {
            let server = serve("127.0.0.1:0", &config, station).unwrap();
            let transport = TcpTransport::new(server.address(), &config);
            servers.push(server);
            Arc::new(transport) as _
        };
        Ok(check_transport(connect, &executor, &keepers, &nodes)?)
    });
    checked.unwrap();
}

#[test]
fn an_output_that_is_too_large_to_keep_at_home_fails_no_run() {
    let (folder, mut config) = (tempfile::tempdir().unwrap(), config());
    config.message_bytes_max = 10_000;
    let (mut registry, mut memory) = (Registry::new(), Memory::new());
    registry.insert("a", |_| Ok("x".repeat(20_000).into())).insert("b", |_| Ok(7.into()));
    memory.insert("a", NodeMemory::frozen("a", "").kept());
    let station = Station::new("far", registry).memory(memory.clone());
    let server = serve("127.0.0.1:0", &config, station).unwrap();
    let options = RunOptions::default()
        .memory(memory)
        .keeper(Arc::new(DiskKeeper::open(&folder, 1 << 20).unwrap()))
        .transport("far", Arc::new(TcpTransport::new(server.address(), &config)));
    let plan =
        Plan::placed(&(node("a") >> node("b")).into(), Placement::new().on("far", ["a", "b"]));
    let output = Executor::inline().run(&plan.unwrap(), &Registry::new(), Value::Null, options);
    assert_eq!(output.unwrap(), 7.into());
}

#[test]
fn replies_that_outrun_the_link_wait_their_turn() {
    let (mut config, deadline) = (config(), Instant::now() + Duration::from_secs(60));
    config.message_bytes_max = 4 << 20;
    let large = |_, responder: Responder| responder.reply(vec![7; 3 << 20]);
    let server = Server::bind("127.0.0.1:0", &config, large).unwrap();
    let client = Client::new(server.address(), &config);
    let calls: Vec<_> = (0..24).map(|_| client.call(Vec::new(), deadline, None).unwrap()).collect();
    for mut call in calls {
        assert_matches!(call.next(deadline, None).unwrap(), Answer::Reply(reply) if reply.len() == 3 << 20);
    }
}

#[test]
fn a_host_that_hangs_up_is_not_said_to_hold_another_key() {
    let (listener, mut config) = (TcpListener::bind("127.0.0.1:0").unwrap(), config());
    config.connect_max = Duration::from_millis(200);
    let client = Client::new(listener.local_addr().unwrap(), &config);
    std::thread::spawn(move || {
        let (mut socket, mut hello) = (listener.accept()?.0, [0; 43]);
        socket.read_exact(&mut hello)?;
        socket.write_all(&hello)?;
        socket.read_exact(&mut [0; 32])
    });
    let error = client.call(Vec::new(), Instant::now() + Duration::from_secs(60), None).err();
    assert!(error.is_some_and(|error| error != LinkError::WrongKey));
}

/// Passes connections on to `server`, and records the bytes of both directions.
fn tap(server: SocketAddr) -> (SocketAddr, Arc<Mutex<Vec<u8>>>) {
    let listener = TcpListener::bind((server.ip(), 0)).unwrap();
    let (address, seen) = (listener.local_addr().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let record = seen.clone();
    std::thread::spawn(move || {
        for near in listener.incoming().map(Result::unwrap) {
            let far = TcpStream::connect(server).unwrap();
            let back = (far.try_clone().unwrap(), near.try_clone().unwrap());
            for (mut from, mut to) in [back, (near, far)] {
                let (record, mut bytes) = (record.clone(), [0; 8192]);
                std::thread::spawn(move || {
                    while let Ok(len @ 1..) = from.read(&mut bytes) {
                        record.lock().unwrap().extend(&bytes[..len]);
                        to.write_all(&bytes[..len])?;
                    }
                    to.shutdown(Shutdown::Both)
                });
            }
        }
    });
    (address, seen)
}

/// Whether an onlooker can read the calls. Either way, another key must get nothing.
fn is_readable(ip: &str, config: &Config) -> bool {
    let served = Arc::new(AtomicUsize::new(0));
    let count = served.clone();
    let echo = move |request: Vec<u8>, responder: Responder| {
        count.fetch_add(1, Ordering::Relaxed);
        responder.reply(request);
    };
    let server = Server::bind((ip, 0), config, echo).unwrap();
    let ((address, seen), deadline) =
        (tap(server.address()), Instant::now() + Duration::from_secs(60));
    let call = |config: &Config, request: Vec<u8>| {
        Client::new(address, config).call(request, deadline, None)?.next(deadline, None)
    };
    let mut stranger = config.clone();
    stranger.key = ClusterKey::generate().unwrap();
    assert_eq!(call(&stranger, b"uninvited".into()).err(), Some(LinkError::WrongKey));
    for repeats in [1, 300_000] {
        let request = b"a secret".repeat(repeats);
        assert_matches!(call(config, request.clone()), Ok(Answer::Reply(echo)) if echo == request);
    }
    assert_eq!(served.load(Ordering::Relaxed), 2);
    seen.lock().unwrap().windows(8).any(|bytes| bytes == b"a secret")
}

#[test]
fn loopback_is_encrypted_on_request_and_always_needs_the_key() {
    let mut config = config();
    assert!(is_readable("127.0.0.1", &config));
    config.encrypt_loopback = true;
    assert!(!is_readable("127.0.0.1", &config));
}

#[test]
#[ignore = "needs `unshare`, `ip`, and root or user namespaces"]
fn any_other_address_is_encrypted_and_needs_the_key() {
    if let Ok(ip) = std::env::var("OWN_ADDRESS") {
        return assert!(!is_readable(&ip, &config()));
    }
    let script = r#"ip link set lo up && ip address add "$OWN_ADDRESS" dev lo && exec "$@""#;
    let privileged =
        Command::new("unshare").args(["--net", "true"]).output().unwrap().status.success();
    let status = Command::new("unshare")
        .args((!privileged).then_some("--map-root-user"))
        .args(["--net", "sh", "-c", script, "sh"])
        .arg(std::env::current_exe().unwrap())
        .args(["--ignored", "any_other_address"])
        .env("OWN_ADDRESS", "192.0.2.1")
        .status();
    assert!(status.unwrap().success());
}

#[test]
fn one_call_or_one_byte_past_the_limit_is_refused_and_the_link_lives() {
    let (mut config, (held, open)) = (config(), std::sync::mpsc::channel());
    config.message_bytes_max = 1000;
    let hold = move |_: Vec<u8>, responder: Responder| drop(held.send(responder));
    let server = Server::bind("127.0.0.1:0", &config, hold).unwrap();
    let (client, deadline) =
        (Client::new(server.address(), &config), Instant::now() + Duration::from_secs(60));
    let call = |len| client.call(vec![0; len], deadline, None);
    assert_eq!(call(1001).err(), Some(LinkError::TooLarge(1001)));
    let first = call(1000).unwrap();
    let answer_first = open.recv().unwrap();
    let _others = Vec::from_iter((1..4096).map(|_| (call(0).unwrap(), open.recv().unwrap())));
    assert_eq!(call(0).unwrap().reply(deadline), Err(LinkError::Busy));
    answer_first.reply(vec![7]);
    assert_eq!(first.reply(deadline), Ok(vec![7]));
}

#[test]
fn a_call_that_blocks_or_panics_holds_up_none_that_came_with_it() {
    let (config, deadline) = (config(), Instant::now() + Duration::from_secs(60));
    let gate = Arc::new(Mutex::new(()));
    let (shut, seen) = (gate.lock().unwrap(), gate.clone());
    let service = move |request: Vec<u8>, responder: Responder| {
        match &request[..] {
            b"block" => drop(seen.lock()),
            b"panic" => panic!("as asked"),
            _ => {}
        }
        responder.reply(request);
    };
    let server = Server::bind("127.0.0.1:0", &config, service).unwrap();
    let client = Client::new(server.address(), &config);
    let [first, before, blocked, panicked, after] = ["block", "before", "block", "panic", "after"]
        .map(|request| client.call(request.into(), deadline, None).unwrap());
    assert_eq!(before.reply(deadline).unwrap(), b"before");
    assert_eq!(after.reply(deadline).unwrap(), b"after");
    assert_eq!(panicked.reply(deadline), Err(LinkError::Dropped));
    drop(shut);
    assert!([first, blocked].into_iter().all(|call| call.reply(deadline).unwrap() == b"block"));
}
