//! What the operator asks of the link, with the steps of `ringmill link`.

use std::{cell::Cell, rc::Rc, time::Duration};

use kafka_protocol::ResponseError;
use ringmill_client::Admin;
use ringmill_core::runtime::{LocalBoxFuture, Priority, sim::Crash};
use ringmill_link::{
    messages::{self, Action, LinkView},
    operator::{Operator, Promotion},
};

use crate::simulation::{
    Failure, World, ensure, faults::draw_span, log_capture::trace, workload::ClientHost,
};

const LINK: &str = "dr";
const CALL_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs the command again until it succeeds.
async fn command<T>(
    client: &ClientHost,
    work: impl AsyncFn(&Operator<'_>) -> Result<T, messages::Failure>,
) -> T {
    let connect = async || Admin::connect(&client.runtime, &client.network, &client.config()).await;
    let admin = &client.retry(connect).await;
    let transport = |broker, request| -> LocalBoxFuture<'_, _> {
        Box::pin(async move {
            admin
                .call_link(broker, request, CALL_TIMEOUT)
                .await
                .map_err(messages::Failure::unavailable)
        })
    };
    let (runtime, timeout) = (&client.runtime, Duration::from_secs(3));
    let operator =
        Operator { runtime, transport: &transport, link: LINK, timeout, progress: &|_| {} };
    loop {
        match work(&operator).await {
            Ok(value) => return value,
            Err(failure) => trace(format_args!("the command fails: {failure}")),
        }
        runtime.sleep(Duration::from_millis(100)).await;
    }
}

async fn ask(client: &ClientHost, action: Action) {
    let attempt = async |operator: &Operator<'_>| match operator.call(None, action.clone()).await {
        Err(failure) if failure.is(ResponseError::DuplicateResource) => Ok(()),
        outcome => outcome,
    };
    command(client, attempt).await
}

/// A mirror that has stopped can only be promoted by force.
async fn run_promotion(client: ClientHost, is_forced: bool) {
    let attempt = async |operator: &Operator<'_>| {
        let LinkView { topics, .. } = operator.ask(Action::View).await?;
        let are_all = is_forced || topics.iter().all(|it| it.stop.is_none());
        let named = topics.into_iter().filter(|it| !are_all && it.stop.is_none()).map(|it| it.name);
        let (topics, quiet_period) = (named.collect(), Duration::from_millis(200));
        operator.promote(&Promotion { topics, is_forced, quiet_period }).await
    };
    command(&client, attempt).await;
}

pub(super) fn ask_link(target: &mut World, action: Action) -> Result<(), Failure> {
    target.perform("the link has been changed", async move |it| ask(&it, action).await)
}

pub(super) fn pause_briefly(target: &mut World) {
    let (client, span) = (target.operator.clone(), draw_span(target, 1000));
    target.operator.runtime.spawn(Priority::Request, async move {
        let pause = command(&client, async |it| Ok(it.call::<()>(None, Action::Pause).await));
        _ = client.runtime.until(client.runtime.now() + span, pause).await;
        client.runtime.sleep(span).await;
        ask(&client, Action::Resume).await
    });
}

pub(super) fn begin_forced_promotion(target: &mut World) {
    trace(format_args!("a forced promotion begins"));
    target.operator.runtime.spawn(Priority::Request, run_promotion(target.operator.clone(), true));
}

/// It is first cut short, by the end of the command and of a broker.
pub(super) fn promote(target: &mut World, is_forced: bool) -> Result<(), Failure> {
    (0..target.nodes.len()).for_each(|id| target.start(id));
    let (client, span) =
        (ClientHost::new(&target.state, &target.operator.host), draw_span(target, 400));
    client.runtime.spawn(Priority::Request, run_promotion(client.clone(), is_forced));
    target.run_for(span, |_| false)?;
    client.host.restart(Crash::Kill);
    let victim = target.rng.usize(..target.nodes.len());
    target.crash(victim, Crash::Kill)?;
    let done = Rc::new(Cell::new(false));
    let (operator, flag) = (target.operator.clone(), done.clone());
    target.operator.runtime.spawn(Priority::Request, async move {
        run_promotion(operator, is_forced).await;
        flag.set(true);
    });
    target.state.count(if is_forced {
        "a link is promoted by force"
    } else {
        "a link is promoted"
    });
    target.wait_until("the mirrors are promoted", |world| {
        (0..world.nodes.len()).for_each(|id| world.start(id));
        done.get()
    })
}

/// Both clusters are at rest, so only a mirror that has stopped may differ.
pub(super) fn verify(target: &mut World) -> Result<(), Failure> {
    let attempt = async |operator: &Operator<'_>| {
        let mut found = operator.verify(&[]).await?.differences;
        found.retain(|it| it.kind != "topic");
        // The workload commits numbers of its own choice, which may lie beyond the log.
        let is_settled = found.iter().all(|it| it.kind == "records" || it.kind == "group");
        let first = found
            .iter()
            .find(|it| it.kind != "group")
            .map(|it| format!("{}: {}", it.name, it.detail));
        match is_settled {
            true => Ok(first),
            false => Err(messages::Failure::unavailable(first.unwrap_or_default())),
        }
    };
    let difference =
        target.perform("the mirrors are verified", async move |it| command(&it, attempt).await)?;
    ensure!(difference.is_none(), "verify finds a difference: {difference:?}");
    Ok(())
}
