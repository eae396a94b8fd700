use ringmill_tests::Setup;
use serde_json::json;

use super::{Shell, assert_failed, column};
use crate::security::{AUTHORIZER, Authority, jaas};

#[test]
fn an_operator_creates_a_user_and_gives_and_takes_its_rights() {
    let (setup, authority) = (Setup::new(), Authority::new());
    let setup = (setup.set("listener.security.protocol.map", "PLAINTEXT:SASL_SSL"))
        .set("ssl.keystore.location", authority.keystore("broker", "/CN=broker"))
        .set("sasl.enabled.mechanisms", "SCRAM-SHA-512")
        .set("ringmill.initial.scram.users", "SCRAM-SHA-512=[name=root,password=secret]")
        .set("authorizer.class.name", AUTHORIZER)
        .set("super.users", "User:root");
    let (shell, _broker) = Shell::with_broker(&setup);
    let [root, ada] = [("root", "secret"), ("ada", "two words")].map(|(user, password)| {
        let (path, login) = (setup.home().join(user), jaas("SCRAM", user, password));
        let lines = [
            "security.protocol=SASL_SSL",
            "sasl.mechanism=SCRAM-SHA-512",
            &format!("sasl.jaas.config={login}"),
            &format!("ssl.truststore.location={}", authority.truststore()),
        ];
        std::fs::write(&path, lines.join("\r\n")).unwrap();
        move |words: &str| format!("{words} --command-config {}", path.display())
    });

    shell.fails(&ada("topic list"), 1, "Authentication failed");
    assert_failed(&shell.output(&root("user set --user ada"), ""), 2, "pipe in the password");
    shell.feed(&root("user set --user ada"), "two words\r\n");
    assert_eq!(column(&shell.json(&root("user list")), "user"), json!(["ada", "ada", "root"]));
    shell.fails(&ada("user list"), 1, "error code 31");
    assert_failed(&shell.output(&ada("produce --topic pay-in"), "v\n"), 1, "error code 29");

    let rights = "--allow-principal User:ada --producer --consumer --topic pay --group pay --resource-pattern-type PREFIXED";
    assert_eq!(shell.run(&root(&format!("acl add {rights}"))), "Added 5 ACLs.\n");
    shell.feed(&ada("produce --topic pay-in"), "v\n");
    assert_eq!(
        shell.run(&ada("consume --topic pay-in --group payers --from-beginning --max-messages 1")),
        "v\n"
    );
    shell.fails(&ada("consume --topic pay-in --group other"), 1, "lacks Read on group other");
    assert!(shell.run(&ada("topic describe --topic pay-in")).contains("LEADER"));
    shell.fails(
        &root("acl add --deny-principal User:ada --operation all --topic pay*"),
        1,
        "No topic has",
    );
    shell.fails("topic list", 1, "this listener has TLS");
    let truststore = format!("ssl.truststore.location={}", authority.truststore());
    let only_tls =
        format!("--command-property security.protocol=SSL --command-property {truststore}");
    shell.fails(&format!("topic list {only_tls}"), 3, "may need SASL or TLS");
    let listed = shell.json(&root("acl list --topic pay-in"));
    assert_eq!(column(&listed, "operation"), json!(["read", "write", "create", "describe"]));
    shell.fails(
        &root("acl add --allow-principal User:ada --operation Write --group g"),
        2,
        "a group has no operation write",
    );

    assert_eq!(shell.run(&root(&format!("acl remove {rights}"))), "Removed 5 ACLs.\n");
    shell.fails(&root(&format!("acl remove {rights}")), 4, "no such ACL");
    shell.run(&root("user delete --user ada"));
    shell.fails(&root("user delete --user ada"), 4, "no such user");
}
