//! Settings at run time meet the rules of the file.

use ringmill_tests::Setup;

use super::Shell;

const MIN_LAG: &str = "log.cleaner.min.compaction.lag.ms";
const MAX_LAG: &str = "log.cleaner.max.compaction.lag.ms";

#[test]
fn what_the_file_refuses_is_refused_at_run_time() {
    let (shell, _broker) = Shell::with_broker(&Setup::new());
    for owner in ["--broker-defaults", "--broker 1"] {
        let fails = |words: &str, why| shell.fails(&format!("config set {owner} {words}"), 1, why);
        fails("log.retention.ms=0", "it would delete every record");
        fails("log.retention.ms=+00", "it would delete every record");
        fails("max.connections.per.ip=0", "nobody could connect");
        fails(&format!("{MIN_LAG}=6 {MAX_LAG}=5"), "must be at most");
    }

    // A change is judged together with what is stored, for all brokers and for each.
    shell.run(&format!("config set --broker 1 {MIN_LAG}=6 log.retention.ms=-1"));
    shell.fails("config set --broker-defaults log.retention.ms=0", 1, "delete every record");
    shell.fails(&format!("config set --broker-defaults {MAX_LAG}=5"), 1, "must be at most");
    shell.run(&format!("config set --broker 1 {MAX_LAG}=7"));
    shell.run(&format!("config set --broker-defaults {MAX_LAG}=5"));
    shell.fails(&format!("config unset --broker 1 {MAX_LAG}"), 1, "must be at most");
}

#[test]
fn a_stored_value_that_breaks_a_rule_is_left_out_until_it_is_unset() {
    let (key, setup) = ("max.connections.per.ip", Setup::new());
    let with_exception = setup.clone().set("max.connections.per.ip.overrides", "127.0.0.1:100");
    let (shell, broker) = Shell::with_broker(&with_exception);
    shell.run(&format!("config set --broker-defaults {key}=0"));
    broker.stop();

    let (shell, broker) = Shell::with_broker(&setup);
    assert_eq!(shell.json(&format!("config get --broker 1 {key}"))[0]["source"], "default");
    broker.process.wait_for_line("nobody could connect");
    shell.run("config set --broker-defaults message.max.bytes=5000");
    shell.fails(&format!("config set --broker-defaults {key}=0"), 1, "nobody could connect");
    shell.run(&format!("config unset --broker-defaults {key}"));
    broker.stop();

    let (shell, _broker) = Shell::with_broker(&with_exception);
    assert_eq!(shell.json(&format!("config get --broker 1 {key}"))[0]["source"], "default");
}
