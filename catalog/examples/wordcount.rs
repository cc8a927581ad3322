//! One job publishes changes to a collection of words, and another counts them with differential
//! dataflow. Start `tidemill coordinator`, then `wordcount count`, then `wordcount say TEXT…`.

use std::error::Error;

use differential_dataflow::AsCollection;
use tidemill_catalog::{Coordinator, JobOptions, Partition, execute};
use timely::dataflow::operators::Input;
use timely::worker::Worker;

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

/// A word, the time, and how many more of it there are.
type Change = (String, u64, isize);

/// Each argument is one time. A word that starts with a minus is taken back.
fn say(worker: &mut Worker, coordinator: Coordinator) -> Outcome {
    let mut input = worker.dataflow::<u64, _, _>(|scope| {
        let (input, changes) = scope.new_input::<Vec<Change>>();
        coordinator.publish("words", changes, Partition::Merge).map(|_| input)
    })?;
    for (time, text) in (0..).zip(std::env::args().skip(2)) {
        for word in text.split_whitespace().skip(worker.index()).step_by(worker.peers()) {
            let (word, by) = word.strip_prefix('-').map_or((word, 1), |word| (word, -1));
            input.send((word.to_owned(), time, by));
        }
        input.advance_to(time + 1);
        worker.step();
    }
    Ok(())
}

fn count(worker: &mut Worker, coordinator: Coordinator) -> Outcome {
    worker.dataflow::<u64, _, _>(|scope| {
        let words =
            coordinator.subscribe_stream::<_, Change>("words", true, scope)?.as_collection();
        words.count().inspect(|((word, count), time, by)| println!("{time} {word} {count} {by:+}"));
        Ok(())
    })
}

fn main() -> Outcome {
    let (name, logic) = match std::env::args().nth(1).as_deref() {
        Some("say") => ("say", say as fn(&mut Worker, Coordinator) -> Outcome),
        Some("count") => ("count", count as _),
        _ => return Err("usage: wordcount count, or wordcount say TEXT…".into()),
    };
    Ok(execute(JobOptions::new(name)?, timely::Config::process(2), logic).map(drop)?)
}
