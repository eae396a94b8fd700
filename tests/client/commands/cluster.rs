//! `cluster`, against three nodes.

use ringmill_tests::{Cluster, Process, wait_for, wait_until};
use rustix::process::Signal;
use serde_json::json;

use super::*;

fn start() -> (Shell, Cluster) {
    let cluster = Cluster::start(&Cluster::COMBINED, &[]);
    let shell = Shell(cluster.servers());
    wait_until("all brokers to know each other", || {
        let known = |id| shell.json(&format!("cluster describe --bootstrap-server {id}"));
        let is_whole = |it: Value| column(&it["brokers"], "state") == json!(["up", "up", "up"]);
        shell.0.split(',').map(known).all(is_whole)
    });
    (shell, cluster)
}

fn replicas(shell: &Shell) -> Value {
    column(&shell.json("topic describe --topic t")[0]["partitions"], "replicas")
}

/// How many settings of a throttle the topic and the brokers have.
fn throttles(shell: &Shell) -> usize {
    let owners = ["--topic t", "--broker 1", "--broker 2", "--broker 3"];
    owners
        .map(|it| shell.run(&format!("config get {it}")).matches(".throttled.").count())
        .iter()
        .sum()
}

/// Several fetches' worth in partition 0, because a throttle lets the first one through.
fn fill(shell: &Shell) -> String {
    let lines = format!("{}\n", "x".repeat(100_000)).repeat(50);
    shell.feed("produce --topic t --partition 0", &lines);
    lines
}

#[test]
fn health_follows_a_broker_down_and_up_and_its_lead_is_handed_back() {
    let (shell, mut cluster) = start();
    shell.run("topic create --topic t --replica-assignment 3:1,1:2");
    shell.run("topic create --topic u --replica-assignment 3");
    let (described, quorum) = (shell.json("cluster describe"), cluster.quorum());
    assert_eq!(described["controller"], quorum.leader_id.0);
    assert_eq!(described["controller_epoch"], quorum.leader_epoch);
    assert_eq!(column(&described["brokers"], "replicas"), json!([2, 1, 2]));

    cluster.kill(3);
    let problems = ["brokers down", "unavailable partitions", "under-replicated partitions"];
    let expected = [json!(["3"]), json!(["u-0"]), json!(["t-0", "u-0"])].map(Some);
    wait_until("the problems", || {
        let (health, code) = shell.verdict("cluster health");
        let found = problems.map(|name| {
            let row = health["problems"].as_array()?.iter().find(|it| it["problem"] == name)?;
            Some(row["such_as"].clone())
        });
        code == 5 && found == expected
    });
    wait_until("the filter", || {
        column(&shell.json("topic describe --unavailable-partitions"), "topic") == json!(["u"])
    });
    shell.fails("cluster rebalance", 1, "broker 3 is down");
    shell.fails("cluster unregister --id 3", 1, "holds 2 replicas");

    cluster.restart(&[3]);
    wait_until("health", || shell.verdict("cluster health").1 == 0);
    let elected = shell.json("cluster elect-leaders --all-topic-partitions");
    assert_eq!(elected, json!([{"topic": "t", "partition": 0, "elected": true, "error": null}]));
}

#[test]
fn without_a_quorum_the_brokers_are_shown_as_stale() {
    let (shell, mut cluster) = start();
    assert!(!shell.run("cluster describe").contains("stale"));
    // The active controller would fence the others before it resigns.
    let active = cluster.quorum().leader_id.0;
    let (other, survivor) = (active % 3 + 1, (active + 1) % 3 + 1);
    cluster.kill(active);
    cluster.kill(other);
    let shell = Shell(shell.0.split(',').nth(survivor as usize - 1).unwrap().to_owned());
    let briefly = |words| format!("cluster {words} --command-property default.api.timeout.ms=3000");

    for (words, code, saying, showing) in [
        ("describe", 3, "no controller answers", "STATE"),
        ("health", 5, "the cluster has", "EXAMPLES"),
    ] {
        let output = shell.output(&briefly(words), "");
        assert_failed(&output, code, saying);
        let text = String::from_utf8(output.stdout).unwrap();
        assert!(text.contains("states and counts below are stale"), "{text}");
        assert!(text.contains(showing), "{text}");
    }
    let (described, code) = shell.verdict(&briefly("describe"));
    assert_eq!((&described["controller"], code), (&Value::Null, 3));
    assert_eq!(column(&described["brokers"], "broker"), json!([1, 2, 3]));
}

#[test]
fn a_rebalance_and_a_drain_move_the_least_and_leave_no_throttle() {
    let (shell, mut cluster) = start();
    shell.run("topic create --topic t --replica-assignment 1:2,1:2,1:2");
    let lines = fill(&shell);
    let plan = shell.json("cluster rebalance");
    assert_eq!(
        (&plan["replicas_to_copy"], replicas(&shell)),
        (&json!(2), json!([[1, 2], [1, 2], [1, 2]]))
    );
    assert_eq!(shell.json("cluster rebalance --execute")["moves"], plan["moves"]);
    assert!(plan["brokers"][0]["bytes_before"].as_u64() > Some(5_000_000), "{plan}");
    assert!(plan["brokers"][0]["traffic_before"].as_u64() > Some(0), "{plan}");
    wait_until("an even cluster", || {
        let brokers = &shell.json("cluster describe")["brokers"];
        [column(brokers, "replicas"), column(brokers, "leaders")]
            == [json!([2, 2, 2]), json!([1, 1, 1])]
    });
    assert_eq!(shell.json("cluster rebalance")["moves"], json!([]));

    shell.fails("cluster drain 1 2", 1, "too few running brokers");
    shell.fails("cluster drain 9", 4, "no broker 9");
    assert_eq!(shell.json("cluster drain 1 --execute")["replicas_to_copy"], 2);
    assert_eq!(throttles(&shell), 0);
    shell.fails("topic create --topic u --replica-assignment 1", 1, "are cordoned");
    shell.fails("topic create --topic u --replication-factor 3", 1, "directories cordoned");
    assert_eq!(shell.json("cluster rebalance")["replicas_to_copy"], 0);
    wait_until("the drained broker to know", || !replicas(&shell).to_string().contains('1'));
    cluster.stop(1);
    wait_until("its removal", || shell.verdict("cluster unregister --id 1").1 == 0);
    assert!(shell.run("consume --topic t --from-beginning -e") == lines);
}

#[test]
fn ctrl_c_takes_a_drain_back_and_a_rerun_finishes_a_killed_one() {
    let (shell, _cluster) = start();
    shell.run("topic create --topic t --replica-assignment 1:2");
    fill(&shell);
    let begin = || {
        let mut drain = shell.command("cluster drain 1 --execute --throttle 1000");
        let drain = Process::spawn(drain.stdout(std::process::Stdio::null()));
        wait_until("the move", || replicas(&shell) == json!([[3, 2, 1]]));
        assert_eq!(throttles(&shell), 8);
        drain
    };
    let mut drain = begin();
    assert_eq!(shell.json("topic describe --under-replicated-partitions"), json!([]));
    shell.run("topic create --topic u --replica-assignment 2:3");
    shell.run("topic alter --topic u --replication-factor 1");
    assert_eq!(throttles(&shell), 8, "another plan leaves them");
    drain.signal(Signal::INT);
    assert_eq!(drain.wait_until_ready().unwrap_err().code(), Some(130));
    assert_eq!(throttles(&shell), 0);
    wait_for("the old replicas", || (!replicas(&shell).to_string().contains('3')).then_some(()));
    shell.run("topic delete --topic t");

    shell.run("topic create --topic t --replica-assignment 1:2");
    fill(&shell);
    begin().kill();
    let moves = &shell.json("cluster drain 1 --execute")["moves"];
    assert_eq!([&moves[0]["from"], &moves[0]["to"]], [&json!([2, 1]), &json!([3, 2])]);
    assert_eq!(throttles(&shell), 0);
    wait_until("the new replicas", || replicas(&shell) == json!([[3, 2]]));
}

#[test]
fn a_node_can_stop_unless_writes_or_the_quorum_depend_on_it() {
    let (shell, mut cluster) = start();
    let problems = |node: i32| {
        let (verdict, code) = shell.verdict(&format!("cluster health --can-stop {node}"));
        assert_eq!(verdict["can_stop"], code == 0, "{verdict}");
        (code, column(&verdict["problems"], "problem"), column(&verdict["problems"], "such_as"))
    };
    shell.run("topic create --topic t --replica-assignment 1:2 --config min.insync.replicas=2");
    shell.run("topic create --topic u --replica-assignment 1");
    shell.fails("cluster health --can-stop 9", 4, "there is no node 9");
    let both = json!(["last in-sync replica", "would be under min.insync.replicas"]);
    wait_until("the topics", || problems(1) == (5, both.clone(), json!([["u-0"], ["t-0"]])));
    wait_until("an idle node", || problems(3).0 == 0);

    shell.feed("produce --topic u", numbers(0..3));
    shell.fails("topic alter --topic u --replication-factor 4", 1, "too few brokers");
    shell.run("topic alter --topic t --replication-factor 3");
    shell.run("topic alter --topic u --replication-factor 3");
    wait_until("the new replicas", || problems(1).0 == 0);
    shell.run("topic alter --topic u --replication-factor 2");
    let plan = shell.json("cluster drain 1 --topic u");
    assert_eq!(column(&plan["moves"], "topic"), json!(["u"]));
    assert_eq!(shell.run("consume --topic u --from-beginning -e"), numbers(0..3));

    shell.run("topic delete --topic t,u");
    cluster.stop(3);
    wait_until("the quorum to matter", || problems(2).1 == json!(["quorum would be lost"]));
}
