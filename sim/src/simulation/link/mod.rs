//! A run with two clusters. The second mirrors the first while both have their faults, and then
//! takes over: in order, or by force in the midst of those faults.
//!
//! | File | Holds |
//! |---|---|
//! | `commands` | what the operator asks of the link |
//! | `checks` | what must hold of the mirrors |
//! | `truncation` | a source that loses records which have been mirrored |

mod checks;
mod commands;
mod truncation;

use std::time::Duration;

use ringmill_link::messages::{Action, Edit};

pub use self::{
    checks::{Mirrored, group_offsets},
    truncation::UNCLEAN_TOPIC,
};
use super::{
    ClusterSpec, Failure, Fault, World, faults::Nemesis, finish, spec::pick, workload::Workload,
};

/// Each cluster's faults get their turn this often.
const TURN: Duration = Duration::from_millis(40);
const TARGET_ADDRESS: usize = 20;

/// `source` is the first cluster.
pub fn simulate(source: &mut World, faults: &[Fault]) -> Result<(), Failure> {
    let (first_address, tiering) = (TARGET_ADDRESS, source.spec.tiering);
    let spec = ClusterSpec { first_address, tiering, ..ClusterSpec::draw(&mut source.rng) };
    source.add_peer(spec, None);
    source.settle()?;
    let (at_source, servers) = (Workload::draw(source)?, source.spec.bootstrap_servers());
    let [backlog, duration] =
        [0..600, 1000..3000].map(|it| Duration::from_millis(source.rng.u64(it)));
    // The mirrors must catch up within the time that a step is given.
    let slow = if source.spec.has_large_records { 2_000_000 } else { 200_000 };
    let at_target = source.in_peer(|target| {
        target.settle()?;
        target.run_for(backlog, |_| false)?;
        let workload = Workload::beside_mirrors(target)?;
        let bytes_per_second = pick(&mut target.rng, &[None, None, None, Some(slow)]);
        let edit = Edit { source: Some(servers), bytes_per_second, ..Edit::default() };
        commands::ask_link(
            target,
            Action::Create { edit, copies_acls: false, copies_quotas: false },
        )?;
        Ok::<_, Failure>(workload)
    })?;

    let mut of_source = Nemesis::draw(source, faults, duration);
    let mut of_target = source.in_peer(|target| Nemesis::draw(target, faults, duration));
    let is_forced = source.rng.u8(..3) == 0;
    let mut forced_at =
        is_forced.then(|| source.now() + duration.mul_f64(0.3 + 0.7 * source.rng.f64()));
    loop {
        let goes_on = of_source.step(source, &at_source, TURN)?;
        let goes_on = source.in_peer(|target| of_target.step(target, &at_target, TURN))? || goes_on;
        if forced_at.take_if(|at| *at <= source.now()).is_some() {
            source.in_peer(commands::begin_forced_promotion);
        } else if source.rng.u8(..40) == 0 && !is_forced {
            source.in_peer(commands::pause_briefly);
        }
        if !goes_on {
            break;
        }
    }
    of_source.end_faults(source);
    source.in_peer(|target| of_target.end_faults(target));
    if is_forced {
        source.in_peer(|target| commands::promote(target, true))?;
    }
    finish(source, &at_source)?;
    source.in_peer(|target| finish(target, &at_target))?;

    if !is_forced {
        // A pause that its caller had given up on may have arrived after the resumption.
        source.in_peer(|target| commands::ask_link(target, Action::Resume))?;
        truncation::run(source)?;
        source.in_peer(|target| {
            commands::verify(target)?;
            commands::promote(target, false)
        })?;
    }
    checks::compare(source, is_forced)?;
    source.in_peer(|target| {
        checks::produce_with_source_ids(target)?;
        target.compare_logs()
    })
}
