//! Saws that hold other saws, and the hub.

use std::cell::RefCell;

use tidemill_core::saw::{
    Count, Datum, Export, Finish, Hub, Merge, Par, Queue, Saw, SawError, ShardedTable, Sum, Table,
    TransformSpec, Window, WindowSpec,
};

type Frames = Vec<(i64, u64)>;

/// Feeds `ids` to a window of three counting frames. Gives the refusals, and the frames that have
/// finished and that are live.
fn slide(advance_max: u64, ids: &[i64], then_to: Option<i64>) -> (Vec<String>, Frames, Frames) {
    let (frame, sequence) = (|_| Count::default(), |datum: &Datum<(), i64>| datum.value);
    let (spec, mut finished) =
        (WindowSpec { name: "w".into(), frame, sequence, size: 3, advance_max }, Vec::new());
    let mut window = Window::new(spec, |id, frame: Count| {
        frame.result().map(|count| finished.push((id, count)))
    });
    let refusals =
        ids.iter().filter_map(|&id| Some(window.emit(Datum::of(id)).err()?.to_string())).collect();
    then_to.into_iter().for_each(|id| window.advance_to(id).unwrap());
    let latest = window.latest_frame().map(|(id, _)| id);
    let live = window.result().unwrap();
    assert_eq!(latest, live.last().map(|frame| frame.0));
    (refusals, finished, live)
}

#[test]
fn frames_slide_out_once_and_in_order() {
    let too_old = |id| format!("the frame {id} has left the window \"w\"");
    assert_eq!(
        slide(100, &[10, 11, 12, 13, 13, 10], None),
        (vec![too_old(10)], vec![(10, 1)], vec![(11, 1), (12, 1), (13, 2)])
    );
    let finished = vec![(10, 1), (11, 1), (12, 1), (13, 2)];
    assert_eq!(
        slide(100, &[10, 11, 12, 13, 13, 40, 38, 37], None),
        (vec![too_old(37)], finished, vec![(38, 1), (40, 1)])
    );
    let too_new = "the frame 16 is too far ahead of the window \"w\"".to_owned();
    assert_eq!(
        slide(5, &[10, 9, 16, 15], None),
        (vec![too_new], vec![(9, 1), (10, 1)], vec![(15, 1)])
    );
    assert_eq!(
        slide(u64::MAX, &[i64::MIN, 0], Some(i64::MAX)),
        (vec![], vec![(i64::MIN, 1), (0, 1)], vec![])
    );
}

#[test]
fn a_hub_delivers_in_order_counts_what_nobody_hears_and_refuses_a_cycle() {
    let (heard, mut hub) = (&RefCell::new(Vec::new()), Hub::<(), u8>::new());
    let note = |who| {
        move |datum: &Datum<(), u8>| {
            heard.borrow_mut().push((who, datum.value));
            if datum.value < 9 { Ok(()) } else { Err(SawError::Overflow) }
        }
    };
    let step = |from, to| {
        TransformSpec::expand(to, from, to, |it: &Datum<(), u8>| {
            [1, 2].map(|by| Datum::of(it.value + by))
        })
    };
    hub.subscribe("a", note("first"));
    hub.transform(step("a", "b")).unwrap();
    hub.subscribe("a", note("last"));
    hub.subscribe("b", note("b"));
    hub.transform(step("b", "c")).unwrap();
    assert_eq!(hub.transform(step("c", "a")), Err(SawError::Cycle("a".into())));
    assert_eq!([hub.publish("a", Datum::of(0)), hub.publish("z", Datum::of(0))], [Ok(()), Ok(())]);
    assert_eq!(
        (heard.take(), hub.unheard()),
        (vec![("first", 0), ("b", 1), ("b", 2), ("last", 0)], 5)
    );
    assert_eq!(hub.publish("a", Datum::of(8)), Err(SawError::Overflow));
}

/// Keeps the order of arrival, which no lawful saw could.
#[derive(Clone, Default)]
struct Arrivals(Vec<u32>);

impl Saw<(), u32> for Arrivals {
    fn emit(&mut self, datum: Datum<(), u32>) -> Result<(), SawError> {
        self.merge(vec![datum.value])
    }
}

impl Finish for Arrivals {
    type Output = Vec<u32>;

    fn result(self) -> Result<Vec<u32>, SawError> {
        Ok(self.0)
    }
}

impl Export for Arrivals {
    type Snapshot = Vec<u32>;

    fn export(&self) -> Vec<u32> {
        self.0.clone()
    }
}

impl Merge for Arrivals {
    fn merge(&mut self, snapshot: Vec<u32>) -> Result<(), SawError> {
        self.0.extend(snapshot);
        Ok(())
    }
}

#[test]
fn threads_change_no_result_and_keep_each_keys_order() {
    fn feed<S: Saw<u32, u32>>(mut saw: S) -> S::Output {
        (0..10_000).for_each(|value| saw.emit(Datum::new(value % 7, value)).unwrap());
        saw.result().unwrap()
    }
    let (blank, sharded) =
        (Table::new(Arrivals::default()), ShardedTable::new(Arrivals::default()));
    std::thread::scope(|scope| {
        for (key, sharded) in (0..7).zip(std::iter::repeat(&sharded)) {
            scope.spawn(move || {
                (key..10_000).step_by(7).for_each(|it| sharded.emit(Datum::new(key, it)).unwrap())
            });
        }
    });
    let mut merged = ShardedTable::new(Arrivals::default());
    merged.merge(sharded.export()).unwrap();
    let par = Par::new(&blank, 3.try_into().unwrap(), 100).unwrap();
    let results =
        [feed(Queue::new(blank.clone(), 100).unwrap()), feed(par), merged.result().unwrap()];
    assert!(results.iter().all(|result| *result == feed(blank.clone())));
}

#[test]
fn an_error_behind_a_queue_comes_back() {
    let mut queue = Queue::new(Sum::default(), 1).unwrap();
    assert_eq!(
        std::iter::repeat(f64::NAN).find_map(|it| queue.emit(Datum::of(it)).err()),
        Some(SawError::NotFinite)
    );
    assert_eq!(
        (queue.emit(Datum::of(1.0)), queue.result()),
        (Err(SawError::NotFinite), Err(SawError::NotFinite))
    );
}
