//! API Gateway's WebSocket API: the sockets that pages hold, and the call that posts to one.

use super::reply::{Reply, reply};
use axum::{
    Router,
    extract::{
        State, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    http::HeaderValue,
    response::Response,
    routing::get,
};
use rand::{RngExt, rngs::StdRng};
use serde_json::json;
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};
use tokio::sync::mpsc::{self, error::TrySendError};

/// Where pages connect.
pub const LIVE_PATH: &str = "/dev/live";
/// API Gateway's limit.
const MAX_MESSAGE_BYTES: usize = 128 * 1024;
/// A page that reads none of this many messages is sent no more until it does.
const MAX_UNREAD: usize = 1000;

/// The sockets that are open in this process. Clones share them.
#[derive(Clone, Default)]
pub struct Sockets(Arc<Mutex<BTreeMap<String, mpsc::Sender<String>>>>);

/// One open socket. Dropping it closes it.
pub struct Socket {
    /// What a read names it by.
    pub id: String,
    /// What has been posted to it.
    pub messages: mpsc::Receiver<String>,
    all: Sockets,
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.all.open_ones().remove(&self.id);
    }
}

impl Sockets {
    fn open_ones(&self) -> MutexGuard<'_, BTreeMap<String, mpsc::Sender<String>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Opens a socket whose other end is the caller.
    pub fn open(&self) -> Socket {
        let id = hex::encode(rand::make_rng::<StdRng>().random::<[u8; 12]>());
        let (sender, messages) = mpsc::channel(MAX_UNREAD);
        self.open_ones().insert(id.clone(), sender);
        Socket { id, messages, all: self.clone() }
    }

    /// The route at which pages open theirs.
    pub fn route(&self) -> Router {
        Router::new().route(LIVE_PATH, get(upgrade)).with_state(self.clone())
    }

    /// `PostToConnection`. It never waits for the page.
    pub(super) fn post(&self, id: &str, body: &[u8]) -> Reply {
        let sent = self.open_ones().get(id).map(|socket| socket.try_send(String::from_utf8_lossy(body).into()));
        match sent {
            Some(Ok(())) => reply(200, "application/json", ""),
            Some(Err(TrySendError::Full(_))) => error(429, "LimitExceededException"),
            Some(Err(TrySendError::Closed(_))) | None => error(410, "GoneException"),
        }
    }
}

fn error(status: u16, code: &'static str) -> Reply {
    let mut reply = reply(status, "application/json", "{}");
    reply.headers_mut().insert("x-amzn-errortype", HeaderValue::from_static(code));
    reply
}

async fn upgrade(State(sockets): State<Sockets>, upgrade: WebSocketUpgrade) -> Response {
    upgrade.max_message_size(MAX_MESSAGE_BYTES).on_upgrade(move |page| serve(page, sockets.open()))
}

/// As on a deployed stack, a socket says nothing until it is spoken to, and then its id.
async fn serve(mut page: WebSocket, mut socket: Socket) {
    loop {
        let text = tokio::select! {
            said = page.recv() => match said {
                Some(Ok(Message::Text(_))) => json!({"socket": socket.id}).to_string(),
                Some(Ok(_)) => continue,
                Some(Err(_)) | None => return,
            },
            Some(posted) = socket.messages.recv() => posted,
        };
        if page.send(Message::text(text)).await.is_err() {
            return;
        }
    }
}
