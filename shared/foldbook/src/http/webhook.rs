//! A request whose sender proves itself with a signature, and the ways in which senders sign.

use super::{
    incoming::{MAX_WEBHOOK_BYTES, bytes_up_to, header, list_header},
    signatures::{Keys, Signatures, words},
    unpacking::Packed,
};
use crate::{error::Error, store::Store};
use axum::{
    body::Bytes,
    extract::{FromRequest, Request},
    http::HeaderMap,
};
use foldbook_core::{Secret, Timestamp, erased::quoted};

/// How far a signed time may be from ours. Stripe's and Standard Webhooks' own libraries allow the same.
const TOLERANCE_SECONDS: u64 = 5 * 60;

/// For a public route: the headers, and the body exactly as it was sent, up to 1 MiB. A gzipped body is unpacked.
///
/// While a secret is rolled, its value may be a JSON list: `["NEW", "OLD"]`. Each check then takes either.
#[derive(Debug)]
#[non_exhaustive]
pub struct Webhook {
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub body: Bytes,
    packed: Option<Packed>,
    arrived: Timestamp,
}

impl FromRequest<Store> for Webhook {
    type Rejection = Error;

    async fn from_request(request: Request, store: &Store) -> Result<Self, Error> {
        let (mut parts, body) = request.into_parts();
        Ok(Self {
            arrived: store.handles().aws.now(),
            packed: parts.extensions.remove(),
            headers: parts.headers,
            body: bytes_up_to(MAX_WEBHOOK_BYTES, body).await?,
        })
    }
}

impl Webhook {
    /// A header that the sender must give. Without it, the answer is 401.
    pub fn header(&self, name: &str) -> Result<&str, Error> {
        header(&self.headers, name)?.ok_or_else(|| missing(name))
    }

    /// Checks that this header holds the body's signature, as [`verify_signature`](crate::http::verify_signature)
    /// reads it. For GitHub, the header is `X-Hub-Signature-256`.
    pub fn verify(&self, header: &str, secret: &Secret) -> Result<(), Error> {
        let signatures = Signatures::plain(&self.list(header)?)?;
        keys(secret)?.verify("", &self.bodies(), &signatures)
    }

    /// Checks `Stripe-Signature`, and that the time which it signs is within five minutes of now.
    pub fn verify_stripe(&self, secret: &Secret) -> Result<(), Error> {
        let list = self.list("Stripe-Signature")?;
        let time = words(&list).find_map(|word| word.strip_prefix("t="));
        let time = time.ok_or_else(|| Error::Unverified("the header Stripe-Signature has no time, t=".into()))?;
        let signatures = Signatures::read(words(&list).filter_map(|word| word.strip_prefix("v1=")))?;
        keys(secret)?.verify(&format!("{time}."), &self.bodies(), &signatures)?;
        self.check_time(time)
    }

    /// Checks a signature of Standard Webhooks, and that the time which it signs is within five minutes of
    /// now. Gives the message's id, which is signed too.
    pub fn verify_standard(&self, secret: &Secret) -> Result<&str, Error> {
        // Svix, where the standard began, sends the same headers under its own name.
        let family = if self.headers.contains_key("svix-signature") { "svix" } else { "webhook" };
        let list = self.list(&format!("{family}-signature"))?;
        let id = self.header(&format!("{family}-id"))?;
        let time = self.header(&format!("{family}-timestamp"))?;
        let pairs = words(&list).zip(words(&list).skip(1));
        let signatures = Signatures::read(pairs.filter_map(|(kind, signature)| (kind == "v1").then_some(signature)))?;
        keys(secret)?.decoded()?.verify(&format!("{id}.{time}."), &self.bodies(), &signatures)?;
        self.check_time(time).map(|()| id)
    }

    fn list(&self, name: &str) -> Result<String, Error> {
        self.headers.contains_key(name).then(|| list_header(&self.headers, name)).ok_or_else(|| missing(name))
    }

    /// What the sender may have signed: some sign a body before they pack it, and some after.
    fn bodies(&self) -> Vec<&[u8]> {
        let packed = self.packed.iter().map(|Packed(bytes)| &bytes[..]);
        packed.chain([&self.body[..]]).collect()
    }

    fn check_time(&self, text: &str) -> Result<(), Error> {
        let unread = |_| Error::Unverified(format!("the signed time {} is not a number of seconds", quoted(text)));
        let signed: u64 = text.parse().map_err(unread)?;
        let now = self.arrived.millis() / 1000;
        let apart = now.abs_diff(signed);
        if apart > TOLERANCE_SECONDS {
            let side = if signed < now { "old" } else { "ahead" };
            let cause = format!("the signed time is {apart} seconds {side}, and the limit is {TOLERANCE_SECONDS}");
            return Err(Error::Unverified(cause));
        }
        Ok(())
    }
}

fn keys(secret: &Secret) -> Result<Keys, Error> {
    Keys::of(secret.expose().as_bytes())
}

fn missing(header: &str) -> Error {
    Error::Unverified(format!("the header {header} is missing"))
}
