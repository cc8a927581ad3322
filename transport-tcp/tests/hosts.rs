//! Dispatches to a host that is a process of its own: this test program, started again.

use std::assert_matches;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tidemill_core::plan::{NodeMemory, RunError, RunOptions, Station, TransportError};
use tidemill_core::wait::Cancel;
use tidemill_core::{
    Executor, Fact, Graph, Host, Memory, Opaque, Placement, Plan, Registry, Value,
};
use tidemill_store::DiskKeeper;
use tidemill_transport_tcp::{Client, ClusterKey, Config, Responder, Server, TcpTransport, serve};

const CHAIN: [&str; 5] = ["a", "b", "c", "d", "e"];
const PATIENCE: Duration = Duration::from_secs(60);

fn memory(digest: &str) -> Memory {
    let mut memory = Memory::new();
    memory.insert("echo", NodeMemory::frozen("echo", digest));
    for id in CHAIN {
        memory.insert(id, NodeMemory::frozen(id, "").kept());
    }
    memory
}

/// What the started copy does. It says all on stderr, and ends with its stdin.
fn be_the_host(key: &str, address: &str) -> ! {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let mut registry = Registry::new();
    registry.insert("echo", Ok).insert("panic", |_| panic!("on purpose"));
    for id in CHAIN {
        registry.insert(id, Ok);
    }
    registry.insert("make", |_| Ok(Value::Opaque(Opaque::new(7))));
    registry.insert("read", |input: Value| Ok(input.travels().into()));
    registry.insert_with_context("hang", |input, context| {
        eprintln!("hanging");
        while !context.is_cancelled() {
            std::thread::park_timeout(Duration::from_millis(1));
        }
        eprintln!("called off");
        Ok(input)
    });
    let station = Station::new("far", registry).memory(memory("v1"));
    let server = serve(address, &Config::new(ClusterKey::load(key).unwrap()), station).unwrap();
    eprintln!("listening {}", server.address());
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
    std::process::exit(0)
}

struct Far {
    process: Child,
    log: Receiver<String>,
    address: String,
    config: Config,
    folder: Arc<TempDir>,
}

impl Far {
    fn start() -> Far {
        if let (Ok(key), Ok(address)) = (std::env::var("FAR_KEY"), std::env::var("FAR_ADDRESS")) {
            be_the_host(&key, &address);
        }
        Far::start_at("127.0.0.1:0", tempfile::tempdir().unwrap().into())
    }

    fn start_at(address: &str, folder: Arc<TempDir>) -> Far {
        let key = folder.path().join("key");
        let config = Config::new(ClusterKey::load(&key).unwrap());
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args([std::thread::current().name().unwrap(), "--exact", "--nocapture"])
            .env("FAR_KEY", key)
            .env("FAR_ADDRESS", address)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (lines, (tell, log)) = (BufReader::new(process.stderr.take().unwrap()), channel());
        std::thread::spawn(move || lines.lines().try_for_each(|line| tell.send(line.ok()?).ok()));
        let mut far = Far { process, log, address: String::new(), config, folder };
        far.address = far.says("listening").replace("listening ", "");
        far
    }

    fn says(&self, words: &str) -> String {
        let mut lines = std::iter::from_fn(|| self.log.recv_timeout(PATIENCE).ok());
        lines.find(|line| line.contains(words)).unwrap_or_else(|| panic!("no {words:?} in the log"))
    }

    fn options(&self) -> RunOptions {
        reaching(TcpTransport::new(&self.address, &self.config))
    }

    fn signal(&self, signal: &str) {
        let command = format!("kill -{signal} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
    }
}

impl Drop for Far {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

fn reaching(transport: TcpTransport) -> RunOptions {
    RunOptions::default().transport("far", Arc::new(transport))
}

fn run(chain: &[&str], options: &RunOptions) -> Result<Value, RunError> {
    let nodes = || chain.iter().copied();
    let plan = Plan::placed(Graph::new().chain(nodes()), Placement::new().on("far", nodes()));
    Executor::inline().run(&plan.unwrap(), &Registry::new(), 7.into(), options.clone())
}

fn cause(result: Result<Value, RunError>) -> TransportError {
    match result {
        Err(RunError::Transport { host, cause }) if &*host == "far" => cause,
        other => panic!("{other:?} does not name the host"),
    }
}

/// The result of a run in which `event` happens mid-dispatch.
fn hang(far: &Far, options: &RunOptions, event: impl FnOnce()) -> Result<Value, RunError> {
    std::thread::scope(|scope| {
        let running = scope.spawn(|| run(&["echo", "hang"], options));
        far.says("hanging");
        event();
        running.join().unwrap()
    })
}

#[test]
fn a_killed_host_is_named_and_the_next_dispatch_reconnects() {
    let far = Far::start();
    let (options, address, folder) = (far.options(), far.address.clone(), far.folder.clone());
    let result = hang(&far, &options, || far.signal("KILL"));
    assert_matches!(cause(result), TransportError::Interrupted(_));
    drop(far);
    let _again = Far::start_at(&address, folder);
    assert_eq!(run(&["echo"], &options).unwrap(), 7.into());
}

#[test]
fn a_silent_host_is_named_and_the_next_dispatch_reconnects() {
    let far = Far::start();
    let options = far.options();
    let cause = cause(hang(&far, &options, || far.signal("STOP")));
    assert_eq!(cause, TransportError::Interrupted("the other end has gone silent".to_owned()));
    far.signal("CONT");
    far.says("called off");
    assert_eq!(run(&["echo"], &options).unwrap(), 7.into());
}

#[test]
fn facts_and_other_calls_come_during_a_dispatch_and_cancelling_reaches_the_node() {
    let far = Far::start();
    let (plain, cancel, (tell, heard)) = (far.options(), Cancel::default(), channel());
    let watcher = move |fact: &Fact, host: Option<&Host>| {
        if let Fact::Ran { node, .. } = fact {
            tell.send(format!("{node} on {host:?}")).ok();
        }
    };
    let result = hang(&far, &plain.clone().watcher(watcher).cancel(cancel.clone()), || {
        assert_eq!(heard.recv_timeout(PATIENCE).unwrap(), r#"echo on Some("far")"#);
        assert_eq!(run(&["echo"], &plain).unwrap(), 7.into());
        cancel.cancel();
    });
    assert_matches!(result, Err(RunError::Cancelled));
    far.says("called off");
}

#[test]
fn a_deadline_a_panic_and_another_digest_each_say_so() {
    let far = Far::start();
    let hasty = TcpTransport::new(&far.address, &far.config).timeout(Duration::from_millis(200));
    assert_eq!(cause(run(&["hang"], &reaching(hasty))), TransportError::TimedOut);
    let error = run(&["panic"], &far.options()).unwrap_err().to_string();
    assert!(error.starts_with(r#"node "panic" failed on host "far""#), "{error}");
    let refusal = cause(run(&["echo"], &far.options().memory(memory("v2"))));
    assert!(matches!(&refusal, TransportError::Refused(why) if why.contains("v2")), "{refusal}");
    assert_eq!(run(&["echo"], &far.options().memory(memory("v1"))).unwrap(), 7.into());
}

/// The nodes of each slice that left in a run of `work`.
fn slices(options: RunOptions, work: impl FnOnce(RunOptions)) -> Vec<String> {
    let (tell, heard) = channel();
    work(options.watcher(move |fact: &Fact, _: Option<&Host>| {
        if let Fact::Left { nodes, .. } = fact {
            tell.send(nodes.concat()).unwrap();
        }
    }));
    heard.try_iter().collect()
}

#[test]
fn a_chain_is_one_dispatch_and_what_it_does_not_read_stays_home() {
    let mut far = Far::start();
    far.config.message_bytes_max = 1000;
    let (mut graph, mut home) = (Graph::new(), Registry::new());
    home.insert("large", |_| Ok("x".repeat(100 << 20).into())).insert("small", |_| Ok(7.into()));
    home.insert("join", Ok);
    graph.chain(["large", "small", "a"]).chain(CHAIN).chain(["e", "join"]).edge("large", "join");
    let plan = Plan::placed(&graph, Placement::new().on("far", CHAIN)).unwrap();
    let slices = slices(far.options(), |options| {
        let output = Executor::inline().run(&plan, &home, Value::Null, options).unwrap();
        assert_eq!(output.get("e"), Some(&7.into()));
    });
    assert_eq!(slices, ["abcde"]);
}

#[test]
fn an_opaque_value_stays_on_its_host() {
    let far = Far::start();
    assert_eq!(run(&["make", "read"], &far.options()).unwrap(), false.into());
    assert_matches!(cause(run(&["make"], &far.options())), TransportError::CannotTravel(_));

    let (mut graph, mut home) = (Graph::new(), Registry::new());
    graph.chain(["make", "read"]).chain(["make", "here"]);
    let plan = Plan::placed(&graph, Placement::new().on("far", ["make", "read"])).unwrap();
    let error = Executor::inline().run(&plan, home.insert("here", Ok), Value::Null, far.options());
    assert_matches!(&error, Err(RunError::Lost { producer, reader }) if (&**producer, &**reader) == ("make", "here"));
}

#[test]
fn a_cached_chain_sends_only_what_changed() {
    let far = Far::start();
    let keeper = Arc::new(DiskKeeper::open(far.folder.path().join("cache"), 1 << 20).unwrap());
    let sent = |argument: i64| {
        let mut memory = memory("v1");
        memory.insert("c", NodeMemory::frozen("c", "").with(argument).kept());
        let options = far.options().memory(memory).keeper(keeper.clone());
        slices(options, |options| assert_eq!(run(&CHAIN[..3], &options).unwrap(), 7.into()))
            .concat()
    };
    assert_eq!([sent(1), sent(1), sent(2)], ["abc", "", "c"]);
}

/// A connection that has proved the key, by the documented handshake.
fn proved(far: &Far) -> TcpStream {
    let mut socket = TcpStream::connect(&far.address).unwrap();
    let (ours, mut theirs) = ([&b"TIDEMILL\x01\0\0"[..], &[7; 32]].concat(), [0; 43]);
    socket.write_all(&ours).unwrap();
    socket.read_exact(&mut theirs).unwrap();
    let key = std::fs::read_to_string(far.folder.path().join("key")).unwrap();
    let key = blake3::Hash::from_hex(key.trim()).unwrap();
    let secret = blake3::derive_key("tidemill link proof 1", key.as_bytes());
    let proof = blake3::keyed_hash(&secret, &[&[0], &ours[..], &theirs].concat());
    socket.write_all(proof.as_bytes()).unwrap();
    socket.read_exact(&mut [0; 32]).unwrap();
    socket
}

/// A real request, but with lists `depth` deep around its input.
fn nested_request(far: &Far, depth: usize) -> Vec<u8> {
    let (tell, requests) = channel();
    let record = move |request: Vec<u8>, _: Responder| tell.send(request).unwrap();
    let recorder = Server::bind("127.0.0.1:0", &far.config, record).unwrap();
    run(&["echo"], &reaching(TcpTransport::new(recorder.address(), &far.config))).unwrap_err();
    let (request, input) = (requests.recv().unwrap(), postcard::to_vec(&Value::from(7)).unwrap());
    let at = request.windows(input.len()).position(|bytes| bytes == input).unwrap();
    let mut list = Vec::new();
    Value::from(vec![Value::Null]).encode(&mut list).unwrap();
    let null = list.pop().unwrap();
    let nested = postcard::to_vec(&[list.repeat(depth), vec![null]].concat()).unwrap();
    [&request[..at], &nested, &request[at + input.len()..]].concat()
}

#[test]
fn bad_input_closes_its_own_link_with_a_reason_and_others_carry_on() {
    let far = Far::start();
    let options = far.options();
    let connect: &dyn Fn() -> TcpStream = &|| TcpStream::connect(&far.address).unwrap();
    let cases = [
        (connect, &b"GET / HTTP/1.1\r\n\r\n"[..], "not Tidemill"),
        (connect, b"TIDEMILL\x09\0", "protocol version 9"),
        (connect, b"TIDE", "stalled"),
        (&|| proved(&far), b"\xff\xff\xff\xff\x01\0\0\0\0\0\0\0\x01", "4294967295"),
        (&|| proved(&far), b"\x01\0\x01\0\x01\0\0\0\0\0\0\0\x01", "65537"),
    ];
    for (open, bytes, reason) in cases {
        let mut socket = open();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(bytes).unwrap();
        assert_eq!(run(&["echo"], &options).unwrap(), 7.into());
        far.says(reason);
        let end = socket.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        assert_matches!(end, Ok(_) | Err(std::io::ErrorKind::ConnectionReset));
    }

    let client = Client::new(&far.address, &far.config);
    let deadline = Instant::now() + PATIENCE;
    let is_answered =
        |request| client.call(request, deadline, None).unwrap().next(deadline, None).is_ok();
    assert!(is_answered(nested_request(&far, 100)));
    for request in [vec![0xff; 99], nested_request(&far, 1_000_000)] {
        assert!(!is_answered(request));
        far.says("no part of a dispatch");
    }

    let stranger = TcpTransport::new(&far.address, &Config::new(ClusterKey::generate().unwrap()));
    assert_matches!(cause(run(&["echo"], &reaching(stranger))), TransportError::Refused(_));
    far.says("different cluster keys");
    assert_eq!(run(&["echo"], &options).unwrap(), 7.into());
}
