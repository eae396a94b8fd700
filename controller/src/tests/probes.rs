//! A port that refuses the controller does not show that its broker is gone.

use super::*;

#[test]
fn a_broker_whose_port_refuses_the_controllers_stays_active() {
    for seed in seeds(6) {
        let mut group = Group::new(seed, 3);
        let mut broker = Node::on(group.nodes[0].simulation.add_host(), 4, &[1, 2, 3]);
        broker.config.controller = None;
        group.nodes.push(broker);
        for node in &mut group.nodes {
            node.is_behind_firewall = true;
            node.spawn();
        }
        group.until("whole", |group| group.is_whole(&[0, 1, 2]));
        group.pass(Duration::from_secs(1));
        let leader = group.leader();
        let runtime = group.nodes[0].simulation.runtime();
        let watch = |group: &mut Group| {
            let end = runtime.now() + Duration::from_secs(5);
            group.until("over", |group| {
                let image = group.nodes[(leader + 1) % 3].image();
                let others = (1..=4).filter(|&id| id != leader as i32 + 1).map(BrokerId);
                others
                    .for_each(|id| assert!(image.active_epoch(id).is_some(), "seed {seed}: {id}"));
                runtime.now() >= end
            });
        };
        group.nodes[3].simulation.reset_connections(1);
        watch(&mut group);
        group.nodes[leader].simulation.restart(Crash::Kill);
        watch(&mut group);
        assert_eq!(group.nodes[3].image().active_epoch(BrokerId(leader as i32 + 1)), None);
    }
}
