//! Which process has a data folder's database open, and how the others reach it.
//!
//! One process at a time holds the folder, and answers the others over loopback. Any process may
//! end at any moment, so the others look for the holder at every call, and take over if there is none.
//! The holder answers only those who can read its secret in the folder.

use super::{
    forward::{self, Forward},
    layout::{HOLDER_LOCK, HOLDER_PORT, HOLDER_SECRET},
    private::{self, write_whole},
    refuse_foreign,
    secret::Secret,
    services::{MAX_REQUEST, Services},
};
use anyhow::Result;
use aws_smithy_runtime_api::client::{
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
};
use axum::{
    Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, State},
    http::{Request, StatusCode, request::Parts},
    response::{IntoResponse, Response},
};
use std::{
    fs::{self, File, TryLockError},
    io,
    net::{Ipv4Addr, TcpListener},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};
use tokio::{
    task::AbortHandle,
    time::{sleep, timeout},
};

/// Long enough for a new holder to open a large database.
const PATIENCE: Duration = Duration::from_secs(30);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(20);
/// The answer of a process that has let the folder go. The call has not run.
const NOT_THE_HOLDER: StatusCode = StatusCode::MISDIRECTED_REQUEST;
/// The answer of a new holder to the secret of the one before it. The call has not run.
const WRONG_SECRET: StatusCode = StatusCode::FORBIDDEN;

const SECRET_HEADER: &str = "x-foldbook-holder";
const ADVICE: &str = "this port serves only foldbook processes that can read emulator.secret in its data folder";

/// One process's way to a folder's services.
pub(super) struct Sharing {
    folder: PathBuf,
    /// The last holder that was found, kept for its open connections.
    last: Mutex<Holder>,
}

#[derive(Clone)]
enum Holder {
    ThisProcess(Arc<Held>),
    Other {
        port: u16,
        forward: Forward,
        /// None until it has written one.
        secret: Option<Secret>,
    },
    /// It has the lock, and has not written its port yet.
    Starting,
}

struct Held {
    services: Services,
    server: AbortHandle,
    /// Last, so that the database is closed before another process can open it.
    _lock: File,
}

impl Sharing {
    pub(super) fn open(folder: &Path) -> Result<Self> {
        let sharing = Self { folder: folder.into(), last: Mutex::new(Holder::Starting) };
        sharing.holder()?;
        Ok(sharing)
    }

    /// A call that a holder may have run before it ended is not sent again here. It fails as a
    /// lost answer from AWS does, since only its caller knows whether a repeat is safe.
    pub(super) async fn call(&self, request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        let silent = |_| format!("another process holds {:?} and does not answer: is it suspended?", self.folder);
        timeout(PATIENCE, self.deliver(request)).await.map_err(|late| ConnectorError::user(silent(late).into()))?
    }

    async fn deliver(&self, mut request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        loop {
            match self.holder().map_err(|error| ConnectorError::user(error.into()))? {
                Holder::ThisProcess(held) => return held.services.call(request).await,
                Holder::Other { forward, secret, .. } => {
                    request.headers_mut().insert(SECRET_HEADER, secret.as_ref().map(Secret::text).unwrap_or_default());
                    let Some(copy) = request.try_clone() else { return forward.send(request).await };
                    match forward.send(copy).await {
                        Ok(response) if [NOT_THE_HOLDER.into(), WRONG_SECRET.into()].contains(&response.status()) => {}
                        Err(error) if forward::was_refused(&error) => {}
                        outcome => return outcome,
                    }
                }
                Holder::Starting => {}
            }
            sleep(LOOK_AGAIN_AFTER).await;
        }
    }

    fn holder(&self) -> Result<Holder> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if !matches!(*last, Holder::ThisProcess(_)) {
            *last = match try_lock(&self.folder.join(HOLDER_LOCK)).map_err(|error| unusable(&self.folder, error))? {
                Some(lock) => Holder::ThisProcess(Held::take(&self.folder, lock)?),
                None => self.other(&last)?,
            };
        }
        Ok(last.clone())
    }

    fn other(&self, last: &Holder) -> Result<Holder> {
        // This is the reverse of the order in `announce`, so a holder's secret never goes to the port before its own.
        let secret = Secret::read(&self.folder.join(HOLDER_SECRET));
        let port = fs::read_to_string(self.folder.join(HOLDER_PORT)).ok().and_then(|text| text.trim().parse().ok());
        let Some(port) = port else { return Ok(Holder::Starting) };
        let forward = match last {
            Holder::Other { port: known, forward, .. } if port == *known => forward.clone(),
            _ => Forward::to(&format!("http://127.0.0.1:{port}"))?,
        };
        Ok(Holder::Other { port, forward, secret })
    }
}

impl Held {
    fn take(folder: &Path, lock: File) -> Result<Arc<Self>> {
        let secret = Secret::random();
        // The port comes first: until it is replaced, the file names one that may be anyone's by now.
        let listener = announce(folder, &secret).map_err(|error| unusable(folder, error))?;
        if let Err(error) = private::restrict(folder) {
            tracing::warn!(?folder, %error, "other users may be able to read the data folder");
        }
        let services = Services::on_disk(folder)?;
        Ok(Arc::new_cyclic(|held| {
            // A guest's open connection must not keep the lock, so the server's reference is weak.
            let router = Router::new().fallback(serve).layer(DefaultBodyLimit::max(MAX_REQUEST));
            let router = secret.guard(router.with_state(held.clone()), SECRET_HEADER, ADVICE);
            let server = axum::serve(listener, refuse_foreign(router));
            Self { services, server: tokio::spawn(server.into_future()).abort_handle(), _lock: lock }
        }))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// Listens on a free port, and tells the other processes which, and what to send it.
fn announce(folder: &Path, secret: &Secret) -> io::Result<tokio::net::TcpListener> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    write_whole(&folder.join(HOLDER_PORT), listener.local_addr()?.port().to_string().as_bytes())?;
    secret.write(&folder.join(HOLDER_SECRET))?;
    listener.set_nonblocking(true)?;
    tokio::net::TcpListener::from_std(listener)
}

async fn serve(State(held): State<Weak<Held>>, head: Parts, body: Bytes) -> Response {
    match held.upgrade() {
        Some(held) => held.services.answer(&Request::from_parts(head, body)).map(Body::from),
        None => NOT_THE_HOLDER.into_response(),
    }
}

/// Locks a file until it is closed, unless another has it locked.
pub(super) fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = private::file().write(true).create(true).truncate(false).open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

pub(super) fn unusable(folder: &Path, error: io::Error) -> anyhow::Error {
    anyhow::anyhow!("cannot use {folder:?} as the data folder: {error}")
}
