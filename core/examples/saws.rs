//! Requests go through a hub into a window of tables of sums, and slow ones to the top three.

use tidemill_core::saw::{
    Datum, Finish, Hub, Saw, SawError, Sum, Table, TopK, TransformSpec, Window, WindowSpec,
};

/// A host, with a request's milliseconds. Its order is the second at which it came.
type Request = Datum<&'static str, u64>;

fn main() -> Result<(), SawError> {
    let show = |minute, hosts: Vec<(&str, Option<tidemill_core::Number>)>| {
        hosts.iter().for_each(|(host, sum)| {
            println!("minute {minute}: {host} was busy for {} ms", sum.unwrap_or(0.into()))
        });
    };
    let (frame, sequence) =
        (|_| Table::new(Sum::default()), |request: &Request| request.order.unwrap_or(0) / 60);
    let spec = WindowSpec { name: "minutes".into(), frame, sequence, size: 2, advance_max: 5 };
    let mut minutes =
        Window::new(spec, |minute, hosts: Table<_, _>| hosts.result().map(|it| show(minute, it)));
    let mut slowest = TopK::new(3);

    let mut hub = Hub::new();
    hub.subscribe("requests", |request: &Request| minutes.emit(*request));
    hub.transform(TransformSpec::expand("slow", "requests", "slow", |it: &Request| {
        Some(*it).filter(|it| it.value > 100)
    }))?;
    hub.subscribe("slow", |request| slowest.emit(Datum::of((request.value, request.key))));
    for (second, host, millis) in
        [(5, "a", 20), (61, "b", 300), (59, "a", 150), (125, "a", 7), (3, "b", 1), (190, "b", 120)]
    {
        hub.publish("requests", Datum::new(host, millis).at(second))
            .unwrap_or_else(|why| println!("refused: {why}"));
    }
    drop(hub);
    minutes.result()?.into_iter().for_each(|(minute, hosts)| show(minute, hosts));
    println!("slowest: {:?}", slowest.result()?);
    Ok(())
}
