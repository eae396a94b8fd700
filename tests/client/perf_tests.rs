//! The perf tests, from their flags to their output.

use std::{io::Write, thread};

use clap::Parser;
use ringmill_bench::perf_test::{consumer, producer};
use ringmill_tests::{Setup, wait_until};
use rustix::process::{Pid, Signal, kill_process};

type Command<Options> = fn(&Options, &mut dyn Write) -> anyhow::Result<()>;

fn output<Options: Parser>(
    command: Command<Options>,
    flags: &str,
    paths: &[&str],
) -> anyhow::Result<Vec<String>> {
    let words = ["command"].into_iter().chain(flags.split(' ')).chain(paths.iter().copied());
    let mut out = Vec::new();
    command(&Options::try_parse_from(words)?, &mut out)?;
    Ok(String::from_utf8(out)?.lines().map(str::to_owned).collect())
}

/// The number before `unit` in a producer's summary.
fn figure(summary: &str, unit: &str) -> f64 {
    let (before, _) = summary.split_once(unit).unwrap();
    before.rsplit(' ').next().unwrap().parse().unwrap()
}

#[test]
fn what_is_produced_with_the_older_flags_is_consumed_with_the_current_ones() {
    let setup = Setup::new().set("num.partitions", 3);
    let address = setup.address();
    let _broker = setup.start();
    let file = setup.home().join("client.properties");
    std::fs::write(&file, format!("bootstrap.servers={address}\n")).unwrap();
    let file = [file.to_str().unwrap()];

    let flags = "--topic t --num-records 2048 --record-size 1024 --throughput -1 --producers 3 \
                 --warmup-records 48 --reporting-interval 600000 \
                 --producer-props compression.type=lz4 buffer.memory=65536 --producer.config";
    let lines = output(producer::run, flags, &file).unwrap();
    assert!(lines[0].starts_with("2048 records sent, ") && lines[0].ends_with(" ms 99.9th."));
    assert!(lines[1].starts_with("2000 steady state records sent, "));

    let lines =
        output(consumer::run, "--topic t --num-records 2048 --command-config", &file).unwrap();
    let [titles, values] = [0, 1].map(|line| lines[line].split(", "));
    let columns: Vec<_> = titles.zip(values).collect();
    assert_eq!(columns.len(), 10);
    assert!(columns.contains(&("data.consumed.in.MB", "2.0000")));
    assert!(columns.contains(&("data.consumed.in.nMsg", "2048")));
}

#[test]
fn the_consumer_warns_when_records_run_out_and_fails_without_its_topic() {
    let setup = Setup::new();
    let _broker = setup.start();
    let common = format!("--bootstrap-server {} --topic t", setup.address());
    let consume = format!(
        "{common} --messages 2 --timeout 10 --hide-header --from-latest --socket-buffer-size 65536"
    );
    let error = output(consumer::run, &consume, &[]).unwrap_err();
    assert!(error.to_string().contains("there is no topic t"), "{error}");

    let produce = format!("{common} --num-records 5 --payload-monotonic --throughput -1");
    output(producer::run, &produce, &[]).unwrap();
    let lines = output(consumer::run, &consume, &[]).unwrap();
    assert!(lines[0].starts_with("WARNING: Exiting before consuming"));
    assert_eq!(lines[1].split(", ").nth(4), Some("0"));
}

#[test]
fn in_a_group_the_consumer_goes_on_where_it_stopped() {
    let setup = Setup::new().set("group.initial.rebalance.delay.ms", 50);
    let _broker = setup.start();
    let common = format!("--bootstrap-server {} --topic t --num-records", setup.address());
    for count in [5, 3] {
        let produce = format!("{common} {count} --payload-monotonic --throughput -1");
        output(producer::run, &produce, &[]).unwrap();
        let consume = format!("{common} {count} --group g --hide-header");
        let lines = output(consumer::run, &consume, &[]).unwrap();
        let column = |index| lines[0].split(", ").nth(index).unwrap().parse::<u64>().unwrap();
        assert_eq!(column(4), count);
        assert!(column(6) > 0, "the join is counted as rebalancing");
    }
}

#[test]
fn the_producer_fails_on_an_unknown_property_and_on_a_refused_record() {
    let setup = Setup::new().set("message.max.bytes", 500);
    let _broker = setup.start();
    let flags = format!(
        "--bootstrap-server {} --topic t --num-records 1 --record-size 900 --throughput -1",
        setup.address()
    );
    let error = output(producer::run, &flags, &["--command-property", "lingre.ms=1"]).unwrap_err();
    assert_eq!(error.to_string(), "lingre.ms: this client has no such property");
    let error = output(producer::run, &flags, &[]).unwrap_err();
    assert!(error.to_string().ends_with("(error code 10)"), "{error}");
}

#[test]
fn at_a_fixed_rate_a_stall_counts_against_the_records_that_could_not_be_sent() {
    let setup = Setup::new();
    let broker = setup.start();
    let pid = broker.process.proc_dir().file_name().unwrap().to_str().unwrap().parse().unwrap();
    let signal = |signal| kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
    // The buffer holds one record. Timed from their sending, all others would look quick.
    let flags = format!(
        "--bootstrap-server {} --topic t --num-records 200 --record-size 100 --throughput 200 \
         --reporting-interval 600000 --command-property buffer.memory=200 linger.ms=0",
        setup.address()
    );
    let producing = thread::spawn(move || output(producer::run, &flags, &[]).unwrap());
    wait_until("the topic exists", || setup.data_dir().join("t-0").exists());
    signal(Signal::STOP);
    // The stall itself, not a wait for anything.
    thread::sleep(std::time::Duration::from_millis(500));
    signal(Signal::CONT);
    let summary = producing.join().unwrap().remove(0);
    assert!(figure(&summary, " ms 95th") >= 300.0, "{summary}");
    assert!(figure(&summary, " records/sec") <= 202.0, "{summary}");
}
