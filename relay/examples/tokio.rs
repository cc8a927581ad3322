//! Both ends of a relay as tokio tasks. Every handle is a future, so nothing needs a bridge.

use std::error::Error;
use std::time::Duration;

use tidemill_relay::{Cancel, ClusterKey, Config, Delivery, MessageRelay, Outbox, Upstream};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    // Between processes, `ClusterKey::load_default()`.
    let (outbox, config) = (Outbox::default(), Config::new(ClusterKey::generate()?));
    let server = outbox.serve("127.0.0.1:0", &config)?;

    let print = |delivery: Delivery<'_>| match delivery {
        Delivery::Message(_, order) => {
            println!("billing {}", str::from_utf8(order)?);
            Ok(())
        }
        other => Err(format!("{other:?}").into()),
    };
    let mut relay = MessageRelay::new(Upstream::tcp(server.address(), &config), "billing", print);
    let stop = Cancel::default();
    let stopped = stop.clone();
    let relay = tokio::spawn(async move { relay.run_async(&stopped).await });

    for order in ["order 1", "order 2", "order 3"] {
        let receipt = outbox.send_message_async("billing", order.as_bytes()).await?;
        tokio::time::timeout(Duration::from_secs(10), receipt).await??;
        println!("{order} is acknowledged");
    }
    stop.cancel();
    Ok(relay.await??)
}
