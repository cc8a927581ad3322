//! Separate processes find each other through a coordinator.

use anyhow::{Result, ensure};

use crate::cluster::Cluster;
use crate::project::{self, Background};

pub(super) fn topics() -> Result<()> {
    let (words, tidemill) =
        (project::example("tidemill-catalog", "wordcount")?, project::binary()?);
    let cluster = Cluster::start()?;
    let counter = project::start(&mut cluster.command(&words, &["count"]))?;
    let watcher = project::start(&mut cluster.command(&tidemill, &["sub", "words"]))?;
    project::wait_until("both wait for the topic", || {
        Ok(project::output(&mut cluster.command(&tidemill, &["status", "--json"]))?
            .matches("waiting")
            .count()
            == 2)
    })?;
    cluster.show(&["status"])?;
    project::succeed(&mut cluster.command(&words, &["say", "tide mill tide", "mill -tide"]))?;

    let (counted, watched) = (project::printed(counter)?, project::printed(watcher)?);
    let mut counts = Vec::from_iter(counted.lines());
    counts.sort_unstable();
    println!(
        "`tidemill sub` saw the changes:\n{watched}\nDifferential dataflow counted them:\n{}",
        counts.join("\n")
    );
    let expected =
        ["0 mill 1 +1", "0 tide 2 +1", "1 mill 1 -1", "1 mill 2 +1", "1 tide 1 +1", "1 tide 2 -1"];
    ensure!(
        counts == expected && watched.lines().count() == 5 && watched.contains(r#"["tide",1,-1]"#),
        "the result is wrong"
    );
    Ok(())
}

pub(super) fn services() -> Result<()> {
    let regions = project::example("tidemill-catalog", "regions")?;
    let cluster = Cluster::start()?;
    let (_regions, _) = Background::serving(&mut cluster.command(&regions, &[]))?;
    ensure!(cluster.show(&["status"])?.contains("atlas"), "the host is not listed");
    ensure!(
        cluster.show(&["call", "regions", "find", r#""fra-7""#])? == "\"europe\"\n",
        "the reply is wrong"
    );
    std::fs::write(cluster.path("hosts.csv"), "host\nfra-1\niad-2\nams-3\n")?;
    let query = "SELECT region(host) AS region, count(*) AS hosts FROM 'hosts.csv' GROUP BY ALL";
    let result = cluster.show(&["run", "--format", "csv", "--place", "region=atlas", query])?;
    ensure!(result == "region,hosts\namerica,1\neurope,2\n", "the result is wrong");
    Ok(())
}
