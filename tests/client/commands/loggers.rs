//! Log levels at run time, and the log's lines for administrative changes.

use ringmill_tests::Setup;
use serde_json::json;

use super::{Shell, column};

#[test]
fn a_level_changes_at_once_and_an_unset_one_follows_its_parent() {
    let setup = Setup::new().log_filter("ringmill_storage=warn").set("node.id", 1);
    let (shell, broker) = Shell::with_broker(&setup);
    let levels = || {
        let names = "ringmill.broker.connection ringmill.storage root";
        column(&shell.json(&format!("config get --broker-logger 1 {names}")), "value")
    };
    assert_eq!(levels(), json!(["INFO", "WARN", "INFO"]));
    assert_eq!(broker.process.lines_with("DEBUG"), [""; 0]);

    shell.run("config set --broker-logger 1 ringmill.broker=debug root=WARN");
    assert_eq!(levels(), json!(["DEBUG", "WARN", "WARN"]));
    assert!(broker.process.wait_for_line("DEBUG the connection from").contains("127.0.0.1"));
    let change = broker.process.wait_for_line("changing the log levels: ringmill.broker=DEBUG");
    assert!(change.contains("User:ANONYMOUS"), "{change}");

    shell.run("config unset --broker-logger 1 ringmill.broker");
    shell.run("topic create --topic unlogged");
    assert_eq!(broker.process.lines_with("unlogged"), [""; 0]);

    shell.fails("config set --broker-logger 1 root=INFO kafka.server=INFO", 1, "ringmill.storage");
    shell.fails("config set --broker-logger 1 root=LOUD", 1, "TRACE");
    shell.fails("config unset --broker-logger 1 root", 1, "must have a level");
    assert_eq!(levels(), json!(["WARN", "WARN", "WARN"]));
}

#[test]
fn each_change_names_its_principal_and_address() {
    let (shell, broker) = Shell::with_broker(&Setup::new());
    shell.run("topic create --topic t");
    shell.feed("produce --topic t", "a\n");
    shell.run("consume --topic t --group g --from-beginning --max-messages 1");
    for (command, line) in [
        ("topic alter --topic t --partitions 2", "added partitions to topic \"t\""),
        ("config set --topic t retention.ms=9000", "retention.ms=\"9000\""),
        ("quota set --user ada producer_byte_rate=1000", "changed the quota"),
        ("group reset-offsets --group g --topic t --to-earliest --execute", "outside it: t-0 at 0"),
        ("group delete --group g", "deleted group \"g\""),
    ] {
        shell.run(command);
        let line = broker.process.wait_for_line(line);
        assert!(line.contains(r#"principal="User:ANONYMOUS" address=127.0.0.1:"#), "{line}");
    }
}
