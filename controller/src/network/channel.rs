//! Finds the active controller, and puts one request at a time to it.

use std::{rc::Rc, time::Duration};

use futures_lite::future::or;
use futures_util::FutureExt;
use kafka_protocol::ResponseError;

use super::Connection;
use crate::{
    cluster::{Caller, Cluster, ControllerLocation},
    messages::{Answer, Reply, Request},
    metadata::Endpoint,
    quorum::rollback::GENERATION_ENTRIES,
};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// A search that takes this long is worth a line in the log.
const WARN_AFTER: Duration = Duration::from_secs(5);
/// These say nothing about the request, and another controller may take it.
const NOT_HERE: [ResponseError; 2] =
    [ResponseError::InconsistentClusterId, ResponseError::ClusterAuthorizationFailed];

pub struct ControllerChannel {
    cluster: Rc<Cluster>,
    local: Caller,
    timeout: Duration,
    /// To the last controller that answered.
    connection: Option<(Endpoint, Connection)>,
    /// Changes whenever the answers may come from another controller, or another run of it.
    pub connections_opened: u64,
    warns: bool,
}

impl ControllerChannel {
    /// `extra_wait` is how much longer than others its requests may take.
    pub fn new(cluster: &Rc<Cluster>, extra_wait: Duration) -> ControllerChannel {
        let (local, timeout) =
            (Caller::local(cluster), cluster.config.timeouts.request + extra_wait);
        ControllerChannel {
            cluster: cluster.clone(),
            local,
            timeout,
            connection: None,
            connections_opened: 0,
            warns: false,
        }
    }

    /// One channel of each node says in the log when it finds no controller.
    pub fn with_warnings(self) -> ControllerChannel {
        ControllerChannel { warns: true, ..self }
    }

    /// Tries until the active controller answers. The request may thus arrive more than once.
    pub async fn ask(&mut self, request: &Request) -> Answer {
        let cluster = self.cluster.clone();
        let runtime = &cluster.runtime;
        let (mut pause, mut warn_at) = (FIRST_PAUSE, runtime.now() + WARN_AFTER);
        let (mut candidates, mut problems) = (Vec::new(), Vec::new());
        loop {
            let location = cluster.location.get();
            let moved = || {
                cluster
                    .location
                    .until(|now| *now != location && *now != ControllerLocation::Unknown)
            };
            if let ControllerLocation::Local { .. } = location {
                match self.local.ask(request.clone()).await {
                    Answer { reply: Reply::NotController(_), .. } => {}
                    answer => return answer,
                }
            } else {
                candidates = self.candidates(&location);
                problems.clear();
            }
            let mut referrals = 0;
            while let Some(endpoint) = candidates.pop() {
                // Not if it moves to where the request is: a second one would find its work done.
                let here = ControllerLocation::Remote(endpoint.clone());
                let moved_away = cluster
                    .location
                    .until(|now| ![&location, &ControllerLocation::Unknown, &here].contains(&now));
                let attempt =
                    or(self.try_at(&endpoint, request).map(Some), moved_away.map(|_| None));
                match attempt.await {
                    None => candidates.clear(),
                    Some(Ok(answer)) => {
                        if cluster.config.controller.is_none() {
                            cluster.set_location(ControllerLocation::Remote(endpoint));
                        }
                        return answer;
                    }
                    Some(Err((problem, referral))) => {
                        problems.push(format!("{endpoint}: {problem}"));
                        referrals += 1;
                        candidates.extend(referral.filter(|_| referrals <= 3));
                    }
                }
            }
            if self.warns && runtime.now() >= warn_at {
                warn_at = runtime.now() + 6 * WARN_AFTER;
                tracing::warn!("waiting for an active controller; {}", problems.join("; "));
            }
            runtime.until(runtime.now() + pause, moved()).await;
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }

    /// The most promising is the last.
    fn candidates(&self, location: &ControllerLocation) -> Vec<Endpoint> {
        let (image, config) = (self.cluster.image.get(), &self.cluster.config);
        let known = match location {
            ControllerLocation::Remote(endpoint) => Some(endpoint),
            _ => self.connection.as_ref().map(|(endpoint, _)| endpoint),
        };
        let voters = image.members().iter().filter(|it| it.is_voter).map(|it| &it.endpoint);
        let mut all: Vec<Endpoint> = Vec::new();
        for endpoint in known.into_iter().chain(voters).chain(config.seeds.iter().map(|it| &it.1)) {
            if !all.contains(endpoint) && Some(endpoint) != config.controller.as_ref() {
                all.insert(0, endpoint.clone());
            }
        }
        all
    }

    /// An error is a reason, and perhaps a better place to ask.
    async fn try_at(
        &mut self,
        endpoint: &Endpoint,
        request: &Request,
    ) -> Result<Answer, (String, Option<Endpoint>)> {
        let failed = |error: super::PeerError| (error.to_string(), None);
        let mut connection = match self.connection.take().filter(|(to, _)| to == endpoint) {
            Some((_, connection)) => connection,
            None => {
                self.connections_opened += 1;
                Connection::open(&self.cluster, endpoint).await.map_err(failed)?
            }
        };
        let answer = connection.call(request, self.timeout).await.map_err(failed)?;
        match answer.reply {
            Reply::NotController(referral) => Err(("it is not active".to_owned(), referral)),
            Reply::Refused(refusal) if NOT_HERE.contains(&refusal.error) => {
                Err((refusal.message, None))
            }
            _ if answer.index / GENERATION_ENTRIES
                < self.cluster.image.get().index() / GENERATION_ENTRIES =>
            {
                Err(("its quorum has been replaced by a recovery".to_owned(), None))
            }
            _ => {
                self.connection = Some((endpoint.clone(), connection));
                Ok(answer)
            }
        }
    }
}
