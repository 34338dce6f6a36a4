//! From a read that names a socket to its watches. The query function cannot write, so a worker stores them.

use crate::{
    aws::Aws,
    failure::{Failure, Result},
    handles::Handles,
    work::{LiveWork, Observation, Watch, WatchTarget, WorkMessage, WorkQueue},
};
use foldbook_core::{
    StreamId, Tenant,
    erased::{Domain, quoted},
};
use std::{collections::BTreeMap, sync::Arc, time::Duration};

/// API Gateway closes a socket after ten idle minutes. The notice at a watch's end comes before that.
const WATCH_LASTS: Duration = Duration::from_secs(9 * 60);
const MAX_SOCKET_BYTES: usize = 128;
const MAX_LOOKED_UP: usize = 100;

/// A read's wish to be watched.
pub(crate) struct WatchRequest {
    aws: Arc<Aws>,
    domain: Arc<Domain>,
    socket: String,
    path: String,
}

impl WatchRequest {
    pub fn new(handles: &Handles, socket: &str, path: &str) -> Result<Self> {
        if handles.aws.resources.live_url.is_none() {
            return Err(Failure::invalid("nothing can be watched: this stack is not deployed with LiveNotices=true"));
        }
        let is_of_an_id = |byte: u8| byte.is_ascii_alphanumeric() || b"-_=+/".contains(&byte);
        if !(1..=MAX_SOCKET_BYTES).contains(&socket.len()) || !socket.bytes().all(is_of_an_id) {
            let rule = "watch must be the id that a socket has answered with, escaped for a URL";
            return Err(Failure::invalid(format!("{rule}, not {}", quoted(socket))));
        }
        Ok(Self { aws: handles.aws.clone(), domain: handles.domain.clone(), socket: socket.into(), path: path.into() })
    }

    /// Call it only once the read has been authorised.
    pub async fn send(self, main: Observation, looked_up: Vec<Observation>) -> Result<()> {
        if looked_up.len() > MAX_LOOKED_UP {
            return Err(Failure::too_large(format!("a watched row may look up at most {MAX_LOOKED_UP} others")));
        }
        if let WatchTarget::Stream(stream) = &main.of {
            self.require_a_consumer(stream)?;
        }
        let version = main.seen.version;
        let until = self.aws.now() + WATCH_LASTS;
        let mut by_owner = BTreeMap::<Tenant, Vec<Watch>>::new();
        for (index, observed) in [main].into_iter().chain(looked_up).enumerate() {
            let watches = by_owner.entry(self.owner_of(&observed.of)).or_default();
            let is_main = index == 0;
            watches.push(Watch {
                socket: self.socket.clone(),
                path: self.path.clone(),
                version,
                until,
                observed,
                is_main,
                is_ending: false,
            });
        }
        for (tenant, watches) in by_owner {
            WorkQueue::new(&self.aws)
                .try_sending(&WorkMessage::live(&tenant, LiveWork::Start(watches)), Duration::ZERO)
                .await?;
        }
        Ok(())
    }

    /// What is common to all tenants is changed, and so watched, in the default tenant.
    fn owner_of(&self, watched: &WatchTarget) -> Tenant {
        match watched {
            WatchTarget::Stream(stream) => self.aws.owner_of_streams(stream.aggregate()),
            WatchTarget::OwnRow { view, .. } | WatchTarget::JointRow { view, .. } => self.aws.owner_of_rows(view),
        }
    }

    /// The relay reads nothing for a stream with no consumer, and so would meet no mark.
    fn require_a_consumer(&self, stream: &StreamId) -> Result<()> {
        let aggregate = stream.aggregate();
        if self.aws.resources.feed_partitions > 0 || self.domain.views.iter().any(|view| view.follows(aggregate)) {
            return Ok(());
        }
        Err(Failure::invalid(format!("{stream} cannot be watched: the feed is off, and no view follows {aggregate}")))
    }
}
