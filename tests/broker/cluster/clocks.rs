//! One process's wall clock is moved with libfaketime. The simulator has the other cases.

use std::{env::consts::ARCH, fs, path::Path};

use ringmill_tests::{Cluster, wait_until};

use crate::{monitoring::Http, retention::fill};

#[test]
fn a_leader_whose_clock_jumps_says_so_and_deletes_nothing_until_it_is_back() {
    let library = format!("/usr/lib/{ARCH}-linux-gnu/faketime/libfaketimeMT.so.1");
    assert!(Path::new(&library).exists(), "install libfaketime");
    let settings =
        [("log.retention.check.interval.ms", "20"), ("ringmill.http.listener", "127.0.0.1:0")];
    let mut cluster = Cluster::start(&Cluster::DEDICATED, &settings);
    let setup = &mut cluster.nodes.get_mut(&1).unwrap().setup;
    let (file, staging) = (setup.home().join("clock"), setup.home().join("clock.tmp"));
    let set_clock = |offset: &str| {
        fs::write(&staging, offset).unwrap();
        fs::rename(&staging, &file).unwrap()
    };
    set_clock("+0");
    *setup = (setup.clone().env("LD_PRELOAD", library))
        .env("FAKETIME_TIMESTAMP_FILE", file.display())
        .env("FAKETIME_CACHE_DURATION", 1)
        .env("FAKETIME_DONT_FAKE_MONOTONIC", 1);
    cluster.stop(1);
    cluster.restart(&[1]);
    let topic = cluster.create_topic(&[&[1, 2, 3]], &[("retention.ms", "3600000")]);
    let (process, mut leader) = (cluster.process(1), cluster.connect(1));
    let until_metric = |id: i32, value: f64| {
        let http = Http::of(cluster.process(id));
        wait_until("the metric", || http.scrape().sum("ringmill_clock_suspect", "") == Some(value))
    };
    until_metric(1, 0.0);

    set_clock("+30d");
    process.wait_for_line("the clock has jumped 30.0 days ahead");
    until_metric(1, 1.0);
    [2, 3, 4].into_iter().for_each(|id| until_metric(id, 0.0));
    fill(&mut leader, &topic);
    assert_eq!(leader.start_offset(&topic), 0);

    set_clock("+0");
    process.wait_for_line("deletion by time resumes");
    until_metric(1, 0.0);
    for id in 1..=3 {
        let first = || cluster.nodes[&id].setup.segments(&topic.name, 0).remove(0);
        wait_until("the old files to go", || first().ends_with(format!("{:020}.log", 2)));
    }
}
