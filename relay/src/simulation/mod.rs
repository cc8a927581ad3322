//! The law of the relay, under faults that are drawn from a seed.
//!
//! The real state machines are joined by a network that loses, repeats and delays, and by a journal
//! that fails, answers "unknown" and forgets. Either end crashes at any step. Then everything heals,
//! and all that is left must arrive. Nothing is polled again unless it was woken.
//!
//! `SEEDS=10000` runs more than the usual few, and `SEED=7` runs one.

mod disk;
mod model;
mod reader;
mod server;

use std::panic::catch_unwind;
use std::time::{Duration, Instant};

use fastrand::Rng;

use self::model::Model;
use self::reader::Reader;
use self::server::Server;
use crate::ReaderId;
use crate::protocol::session::Flight;
use crate::protocol::{Ask, Reply};

const READERS: [(&str, &str); 3] = [("own", "own"), ("shared", "x"), ("shared", "y")];
const FAULTY_STEPS: usize = 3000;
const HEALING_STEPS_MAX: usize = 200_000;

/// Something on its way to or from the process of one reader.
#[derive(Clone)]
struct Packet<T> {
    process: usize,
    flight: Flight,
    body: T,
}

struct World {
    random: Rng,
    now: Instant,
    /// How many in a thousand chances of a fault are taken.
    fault_rate: u32,
    /// Whether queues are reset. Otherwise, with a journal, a gap is a failure.
    resets: bool,
    model: Model,
    server: Server,
    /// Every process that there has been, until it ends.
    readers: Vec<Option<Reader>>,
    requests: Vec<Packet<(ReaderId, Ask)>>,
    replies: Vec<Packet<Reply>>,
}

impl World {
    fn new(seed: u64) -> World {
        let (mut random, now) = (Rng::with_seed(seed), Instant::now());
        let (is_durable, resets) = (random.u8(..4) > 0, random.bool());
        let mut model = Model::new(resets || !is_durable);
        let server = Server::new(is_durable, resets, &mut random, &mut model, now);
        let (fault_rate, (readers, requests, replies)) = (random.u32(1..200), Default::default());
        World { random, now, fault_rate, resets, model, server, readers, requests, replies }
    }

    fn fault(&mut self) -> bool {
        self.random.u32(..1000) < self.fault_rate
    }

    fn step(&mut self, sends: bool) {
        self.now += Duration::from_millis(self.random.u64(..4));
        let (queue, name) = READERS[self.random.usize(..READERS.len())];
        match self.random.u8(..100) {
            0..20 if sends => self.server.send(queue, &mut self.random, &mut self.model, self.now),
            20..35 => self.carry_request(),
            35..50 => self.carry_reply(),
            50..60 => self.replies.extend(self.server.poll_woken(&mut self.model, self.now)),
            60..70 => self.server.step_journal(self.fault_rate, &mut self.model, self.now),
            70..94 => self.step_reader(),
            94 if self.fault() => self.crash_server(),
            95 if self.resets && self.fault() => self.server.reset(queue, self.now),
            96 if self.fault() => self.start_reader((queue, name).into()),
            97 if self.fault_rate > 0 => self.server.expire(self.now),
            _ if !self.readers.iter().flatten().any(|reader| reader.id.name == name) => {
                self.start_reader((queue, name).into());
            }
            _ => {}
        }
        self.server.check(&mut self.model);
        if self.server.is_closed() {
            self.crash_server();
        }
    }

    fn crash_server(&mut self) {
        self.server.crash(&mut self.random, &mut self.model, self.now);
        self.readers.iter_mut().flatten().for_each(Reader::cut_link);
    }

    fn start_reader(&mut self, id: ReaderId) {
        self.readers.push(Some(Reader::new(id, &self.model)));
    }

    /// Takes any one of `packets` out of the network, or a copy of it.
    fn pick<T: Clone>(
        &mut self,
        packets: fn(&mut World) -> &mut Vec<Packet<T>>,
    ) -> Option<Packet<T>> {
        let count = packets(self).len();
        let (index, repeats, is_lost) = (self.random.choice(0..count)?, self.fault(), self.fault());
        let packet =
            if repeats { packets(self)[index].clone() } else { packets(self).remove(index) };
        if is_lost {
            self.readers[packet.process].iter_mut().for_each(Reader::cut_link);
        }
        (!is_lost).then_some(packet)
    }

    fn carry_request(&mut self) {
        if let Some(request) = self.pick(|world| &mut world.requests) {
            self.server.receive(request);
        }
    }

    fn carry_reply(&mut self) {
        if let Some(Packet { process, flight, body }) = self.pick(|world| &mut world.replies) {
            self.readers[process].take_if(|reader| !reader.receive(flight, body));
        }
    }

    fn step_reader(&mut self) {
        let alive = (0..self.readers.len()).filter(|&process| self.readers[process].is_some());
        let Some(process) = self.random.choice(Vec::from_iter(alive)) else { return };
        let crashes = self.fault() && self.random.u8(..4) == 0;
        let World { random, model, requests, now, fault_rate, .. } = self;
        let ended = self.readers[process].take_if(|reader| {
            let asked =
                reader.requests(*now).map(|(flight, body)| Packet { process, flight, body });
            requests.extend(asked);
            crashes || !reader.work(random, *fault_rate, model, *now)
        });
        if ended.is_some() {
            self.server.hang_up(process, self.now);
        }
    }
}

fn simulate(seed: u64) -> Model {
    let mut world = World::new(seed);
    (0..FAULTY_STEPS).for_each(|_| world.step(true));
    world.fault_rate = 0;
    let is_calm = (0..HEALING_STEPS_MAX).any(|_| {
        world.step(false);
        world.server.is_calm(&world.model)
    });
    assert!(is_calm, "not everything has arrived, and been acknowledged and trimmed");
    world.model.check_cancelled();
    world.model
}

#[test]
fn a_listener_sees_what_was_sent_in_order_and_once_or_a_gap() {
    let number = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let seeds = number("SEED").map_or(0..number("SEEDS").unwrap_or(150), |seed| seed..seed + 1);
    let mut tally = model::Tally::default();
    for seed in seeds.clone() {
        let model = catch_unwind(|| simulate(seed)).unwrap_or_else(|_| panic!("SEED={seed} fails"));
        model.tally.into_iter().for_each(|(what, count)| *tally.entry(what).or_default() += count);
    }
    println!("{tally:#?}");
    assert!(seeds.count() < 100 || tally.len() == model::TALLIED, "some paths were never taken");
}
