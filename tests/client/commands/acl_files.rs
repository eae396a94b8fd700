//! `acl export` and `acl import`.

use super::*;

fn start() -> (Shell, Broker) {
    let authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let setup = Setup::new().set("authorizer.class.name", authorizer);
    Shell::with_broker(&setup.set("super.users", "User:ANONYMOUS"))
}

#[test]
fn acls_survive_an_export_and_a_bad_file_adds_none() {
    let (old, _broker) = start();
    old.run("acl add --allow-principal User:CN=ada,O=x --producer --topic orders");
    old.run("acl add --deny-principal User:bob --operation cluster-action --cluster");
    let (file, listed) = (old.run("acl export"), old.json("acl list"));

    let (new, _broker) = start();
    let bad = format!("{file}\ntopic,t,literal,User:eve,*,reed,deny\n");
    assert_failed(&new.output("acl import -", bad), 2, "line 7: for `operation`");
    assert_eq!(new.json("acl list"), serde_json::json!([]));
    let saved =
        format!("\u{feff}{}\r\n", file.replace('\n', " \r\n").replace("literal", " LITERAL"));
    assert_eq!(new.feed("acl import -", saved), b"Added 4 ACLs.\n");
    assert_eq!(new.json("acl list"), listed);

    assert_eq!(new.feed("acl import -", listed.to_string()), b"Added 0 ACLs.\n");
    let other = "KafkaPrincipal;ResourceType;PatternType;ResourceName;Operation;PermissionType;Host\n\
        User:bob;Cluster;LITERAL;kafka-cluster;CLUSTER_ACTION;Deny;*\n";
    assert_eq!(new.feed("acl import -", other), b"Added 0 ACLs.\n");
}
