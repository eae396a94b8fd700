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

#[test]
fn a_key_that_the_file_ignores_is_stored_and_one_that_it_refuses_is_refused() {
    let (shell, _broker) = Shell::with_broker(&Setup::new());
    shell.run("config set --broker-defaults num.io.threads=4 confluent.balancer.enable=true");
    shell.run("config set --broker 1 num.io.threads=16 password.encoder.secret=hush");
    let shown = shell.json("config get --broker 1");
    assert_eq!(super::column(&shown, "value"), serde_json::json!(["16", null]));
    shell.run("config unset --broker 1 num.io.threads");
    assert_eq!(shell.json("config get --broker 1 num.io.threads")[0]["value"], "4");
    shell.fails("config set --broker 1 alter.config.policy.class.name=P", 1, "plug-ins");
    shell.fails("config set --broker 1 num.io.thread=1", 1, "did you mean num.io.threads?");
    shell.fails("config set --broker 1 retention.ms=1", 1, "a topic's setting");
}

#[test]
fn a_groups_settings_fit_together_and_outlive_a_restart() {
    let setup = Setup::new().set("group.consumer.min.session.timeout.ms", 1000);
    let (shell, broker) = Shell::with_broker(&setup);
    shell.fails("config set --group g consumer.session.timeout.ms=5000", 1, "must be less than");
    shell.fails("config set --group g share.auto.offset.reset=soon", 1, "share.auto.offset.reset");
    shell.fails("config set --group g streams.num.warmup.replicas=1", 1, "no warm-up");
    shell.run("config set --group g consumer.session.timeout.ms=6000");
    broker.kill();
    let (shell, _broker) = Shell::with_broker(&setup);
    let row = serde_json::json!({"key": "consumer.session.timeout.ms", "source": "group", "value": "6000"});
    assert_eq!(shell.json("config get --group g"), serde_json::json!([row]));
}
