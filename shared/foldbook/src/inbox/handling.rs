//! Giving a recorded message to the app's handler, and sending the steps that it answers with.

use super::{
    bodies::Bodies,
    contents::Contents,
    delivery::{Delivery, InboundEvent, PROBE_TYPE, as_cloud_event},
    envelope::{self, Content},
    receipt::Receipt,
    received::{InboxStatus, MessageId, Received, UNKNOWN_TYPE},
    store::{Added, InboxStore},
};
use crate::{
    aws::{Aws, Intent},
    commands::{Commands, Step, StepOutcome, StepSender, Wait},
    encoding::derived_id,
    error::Error,
    failure::{Failure, Result},
    handles::Handles,
    progress::{EarlierTries, Registrar, SentStep},
    reactions::{OwnerKind, SetBy, Timer, TimerOwner, Timers, refusal_in, run_plan},
    vault::subjects_of_command,
    work::Retry,
};
use foldbook_core::{
    Message, Refusal, Tenant, Timestamp,
    erased::{Action, Domain, InboxDef, NamedStep, Order, quoted},
};
use futures::{FutureExt, future::try_join};
use std::{collections::BTreeSet, sync::Arc};

const NO_TENANT: &str =
    "the message does not say whose it is: it needs the attribute tenant, or its handler's `tenant`";

/// A migration or an import makes a task of any message with this source, so no sender may use it.
const OWN_SOURCE: &str = "urn:foldbook:self";

const FORGOTTEN: &str = "subject-forgotten: the message is about a subject that has been forgotten";

/// One try of one of a message's events.
#[derive(Clone, Copy)]
struct Try<'a> {
    event: &'a InboundEvent,
    received: Timestamp,
    round: u32,
    last_wait: Option<&'a Wait>,
}

pub(crate) struct MessageHandler {
    aws: Arc<Aws>,
    domain: Arc<Domain>,
    registrar: Arc<Registrar>,
    commands: Arc<Commands>,
    store: InboxStore,
    bodies: Bodies,
    timers: Timers,
}

impl MessageHandler {
    pub fn new(handles: &Handles) -> Self {
        Self {
            aws: handles.aws.clone(),
            domain: handles.domain.clone(),
            registrar: handles.registrar.clone(),
            commands: handles.commands.clone(),
            store: InboxStore::new(handles),
            bodies: Bodies::new(handles),
            timers: Timers::new(handles),
        }
    }

    /// Records one message and handles it, unless that has been done. One that only has another's id gets a
    /// record of its own, and is refused until an operator retries it.
    pub(super) async fn take(&self, delivery: &Delivery, body: &str) -> Result<Received> {
        let id = MessageId { source: &delivery.source, id: &delivery.id };
        let pending = self.store.pending(id, Some(delivery.kind.clone()));
        if delivery.is_ignored_by(&self.domain) {
            return Ok(Received { status: InboxStatus::Ignored, retry: Retry::default(), ..pending });
        }
        let message = match self.store.add(pending.clone(), body).await? {
            Added::New(message) => message,
            Added::Known(first) => match self.contents_unless_a_repeat(delivery, &first).await? {
                None => self.store.take_again_if_in_doubt(first, body).await?,
                Some(contents) => {
                    let other =
                        Received { id: format!("{}~{}", delivery.id, contents.mark()), reuses_id: true, ..pending };
                    let (Added::New(other) | Added::Known(other)) = self.store.add(other, body).await?;
                    self.store.take_again_if_in_doubt(other, body).await?
                }
            },
        };
        Box::pin(self.process(message)).await
    }

    /// The same for a message that does not say what or whose it is.
    pub(super) async fn take_unreadable(&self, id: &str, body: &str) -> Result<Received> {
        let pending = self.store.pending(MessageId { source: "unreadable", id }, None);
        let (Added::New(message) | Added::Known(message)) = self.store.add(pending, body).await?;
        Box::pin(self.process(message)).await
    }

    /// While the first one's body is kept, both are read by today's code. With nothing to compare, it is a repeat.
    async fn contents_unless_a_repeat(&self, delivery: &Delivery, first: &Received) -> Result<Option<Contents>> {
        let body = match self.bodies.whole(first).await {
            Err(failure) if failure.is_fault() => None,
            read => read?,
        };
        let kept = body.and_then(|body| self.read(&body, Some(first)).ok());
        let first = kept.and_then(|kept| self.contents_of(&kept)).or(first.contents.clone());
        Ok(self.contents_of(delivery).filter(|contents| first.is_some_and(|first| !contents.repeats(&first))))
    }

    /// None for an S3 notification of several records, whose id is a hash of them.
    fn contents_of(&self, delivery: &Delivery) -> Option<Contents> {
        let [event] = delivery.events.as_slice() else { return None };
        let data = event.data.as_deref().unwrap_or_default();
        Some(Contents::of(&event.kind, data, self.handler_of(&event.kind), self.orders_for(event).as_deref()))
    }

    /// Records and handles a message that a route has been sent, for the handler of `kind`.
    pub async fn receive_named(&self, message: &Message, kind: &str, data: &str) -> Result<Receipt> {
        self.require_handler(kind)?;
        let id = MessageId { source: &message.source, id: &message.id };
        let body = as_cloud_event(id, kind, data.trim().into())?;
        let delivery = self.read(&body, None).map_err(Failure::invalid)?;
        if self.tenant_of(&delivery).map_err(Failure::invalid)?.is_some_and(|named| named != self.aws.tenant) {
            return Err(Failure::from(Error::Forbidden).because("the message names another tenant"));
        }
        Ok(Receipt::of(&self.take(&delivery, &body).await?))
    }

    pub(super) fn require_handler(&self, kind: &str) -> Result<()> {
        self.handler_of(kind)
            .map(drop)
            .ok_or_else(|| Failure::fault(format!("no inbox handler for {kind} is registered")))
    }

    /// What a new message holds, and whose it is.
    pub(super) fn addressed(&self, body: &str) -> Result<(Tenant, Delivery), String> {
        let delivery = self.read(body, None)?;
        if delivery.events.is_empty() || delivery.kind == PROBE_TYPE || delivery.is_ignored_by(&self.domain) {
            return Ok((Tenant::default(), delivery));
        }
        let unnamed = (!self.aws.tenancy.is_on).then(Tenant::default);
        Ok((self.tenant_of(&delivery)?.or(unnamed).ok_or(NO_TENANT)?, delivery))
    }

    fn tenant_of(&self, delivery: &Delivery) -> Result<Option<Tenant>, String> {
        delivery.tenant(&self.domain, self.aws.tenancy.is_on)
    }

    /// Does all that needs no call to AWS.
    pub fn rehearse(&self, body: &str) -> Result<(), String> {
        let (_, delivery) = self.addressed(body)?;
        for event in &delivery.events {
            let Some(handler) = self.handler_of(&event.kind) else { continue };
            (handler.handle)(&Message::new(&event.source, &event.id), &event.data.clone()?)?.ok();
        }
        Ok(())
    }

    /// Why this code could not go on with a kept message where earlier code has left off. It makes no call.
    pub fn why_not_resumable(&self, message: &Received, body: &str) -> Option<String> {
        let resumable = |(number, event): (u64, &InboundEvent)| {
            let Some(handler) = self.handler_of(&event.kind) else { return Ok(()) };
            // The handler's words could quote the message.
            let unread = |_| "its handler fails on it, or its data does not read".to_owned();
            let steps =
                event.data.clone().and_then(|data| (handler.handle)(&self.named(event), &data)).map_err(unread)?;
            steps.map_or(Ok(()), |steps| SentStep::require_all(&message.sent, number, &steps))
        };
        (0..).zip(&self.read(body, Some(message)).ok()?.events).try_for_each(resumable).err()
    }

    /// What a body holds. Once it has been `recorded` under a name it keeps that name, whatever
    /// `identify` says after a deploy, or its steps would get new keys.
    fn read(&self, body: &str, recorded: Option<&Received>) -> Result<Delivery, String> {
        let mut delivery = match (envelope::unwrap(body)?, recorded) {
            (Content::Named(delivery), _) => delivery,
            (Content::Plain(json), Some(Received { source, id, kind: Some(kind), .. })) => {
                InboundEvent::new(source.clone(), id.clone(), kind.clone(), Ok(json)).into()
            }
            (Content::Plain(json), _) => Delivery::of_plain_json(json, &self.domain)?,
        };
        if delivery.source == OWN_SOURCE {
            return Err(format!("the source {OWN_SOURCE} is Foldbook's own"));
        }
        if let Some(recorded) = recorded.filter(|recorded| recorded.reuses_id) {
            delivery.events.iter_mut().for_each(|event| event.id.clone_from(&recorded.id));
        }
        Ok(delivery)
    }

    /// Tries a message once if it is still open, and gives it as it ends.
    pub(super) async fn process(&self, message: Received) -> Result<Received> {
        self.bodies.finish_erasing(&message).await?;
        if !message.status.is_open() {
            return Ok(message);
        }
        let (registry, is_paused) = try_join(self.registrar.read(), self.aws.is_paused(Intent::Act)).await?;
        if is_paused || registry.pauses_side_effects() {
            return Ok(message);
        }
        let tried = match self.bodies.whole(&message).await {
            Ok(Some(body)) => self.attempt(message, &body).await?,
            Ok(None) => Received { body: None, ..message.refused(&FORGOTTEN) },
            // As when the keys that it is sealed under have not been imported.
            Err(failure) if failure.is_fault() => message.failed(&failure, self.aws.now()),
            Err(failure) => return Err(failure),
        };
        if tried.status == InboxStatus::Parked {
            // The reason may quote the message, so it stays out of the log.
            tracing::error!(tenant = %tried.tenant, source = tried.source, id = tried.id, "a message is parked");
        }
        self.store.settle(tried).await
    }

    /// Gives the message with the outcome of one more try.
    async fn attempt(&self, mut message: Received, body: &str) -> Result<Received> {
        let read = match message.kind {
            None => self.addressed(body).and_then(|_| Err("this code can read the message: retry it".into())),
            Some(_) => self.read(body, Some(&message)),
        };
        let delivery = match read {
            Ok(delivery) => delivery,
            Err(cause) => return Ok(message.unreadable(&cause)),
        };
        match Box::pin(self.handle_all(&delivery, &mut message)).await {
            Ok(None) => Ok(Received { contents: self.contents_of(&delivery), ..message.handled(self.aws.now()) }),
            Ok(Some(refusal)) => self.sealed_if_personal(message.refused(&refusal), &delivery).await,
            Err(failure) => Ok(self.sealed_if_possible(message.failed(&failure, self.aws.now()), &delivery).await),
        }
    }

    /// A message that is parked or waits may be kept for long too. What has made it fail may also keep it from being sealed.
    async fn sealed_if_possible(&self, message: Received, delivery: &Delivery) -> Received {
        if self.subjects_of(delivery).is_ok_and(|subjects| !subjects.is_empty())
            && let Ok(sealed) = self.sealed_if_personal(message.clone(), delivery).await
        {
            // With no body, since a subject is forgotten, it can never be handled.
            let reason = sealed.retry.error().unwrap_or(FORGOTTEN).to_owned();
            return if sealed.body.is_some() { sealed } else { sealed.refused(&reason) };
        }
        message
    }

    fn subjects_of(&self, delivery: &Delivery) -> Result<BTreeSet<String>> {
        let mut subjects = BTreeSet::new();
        for order in delivery.events.iter().filter_map(|event| self.orders_for(event)).flatten() {
            subjects.extend(subjects_of_command(&order.command, &order.stream)?);
        }
        Ok(subjects)
    }

    /// A refused message may be kept for long. So one with personal data is sealed for the subjects that its steps
    /// name, and is forgotten with any of them. If one is forgotten already, only what is not personal stays.
    async fn sealed_if_personal(&self, message: Received, delivery: &Delivery) -> Result<Received> {
        let Some(handler) = self.handler_of(&delivery.kind).filter(|handler| (handler.personal)()) else {
            return Ok(message);
        };
        let mut message = self.bodies.seal(message, &self.subjects_of(delivery)?).await?;
        if message.body.is_none() {
            let rest = delivery.events.iter().find_map(|event| (handler.without_personal)(event.data.as_ref().ok()?));
            message
                .retry
                .set_error(Some(&format!("{FORGOTTEN}; the rest of its data is {}", rest.unwrap_or_default())));
            message.contents = self.contents_of(delivery);
        }
        Ok(message)
    }

    /// What the handler would send; none if there is no handler, or it fails or refuses.
    fn orders_for(&self, event: &InboundEvent) -> Option<Vec<Order>> {
        let steps = (self.handler_of(&event.kind)?.handle)(&self.named(event), event.data.as_ref().ok()?).ok()?.ok()?;
        Some(steps.all().filter_map(NamedStep::order).cloned().collect())
    }

    fn named(&self, event: &InboundEvent) -> Message {
        let mut message = Message::new(&event.source, &event.id);
        message.tenant = self.aws.tenant.clone();
        message
    }

    fn handler_of(&self, kind: &str) -> Option<&InboxDef> {
        self.domain.inboxes.iter().find(|handler| handler.kind == kind)
    }

    /// Gives the first refusal, if possible of an event that has a handler. The events after it are handled all the same.
    async fn handle_all(&self, delivery: &Delivery, message: &mut Received) -> Result<Option<Refusal>> {
        if message.reuses_id && message.round == 0 {
            let detail = "another message with this id came first: retry this one if both should take effect";
            return Ok(Some(Refusal::new("id-reused", detail)));
        }
        let mut refusals = Vec::new();
        for (number, event) in (0..).zip(&delivery.events) {
            if !self.domain.ignores(&event.kind) {
                let outcome = self.handle(number, event, message).await;
                refusals.extend(outcome.map_err(|failure| self.with_earlier_waits(failure, message))?);
            }
        }
        Ok(refusals.into_iter().min_by_key(|refusal| refusal.code == UNKNOWN_TYPE))
    }

    /// The time that the message's other events have waited must not start anew.
    fn with_earlier_waits(&self, failure: Failure, message: &Received) -> Failure {
        let own = Vec::from_iter(Wait::in_failure(&failure).cloned());
        Wait::of_all(own, message.retry.last_wait(), self.aws.now()).map_or(failure, Failure::from)
    }

    /// Sends the handler's steps in order, and stops at the first refusal.
    async fn handle(&self, number: u64, event: &InboundEvent, message: &mut Received) -> Result<Option<Refusal>> {
        let Some(handler) = self.handler_of(&event.kind) else {
            let refusal = Refusal::new(UNKNOWN_TYPE, format!("the app has no handler for {}", quoted(&event.kind)));
            return Ok(Some(refusal));
        };
        let data = event.data.clone().map_err(Failure::invalid)?;
        let steps = match (handler.handle)(&self.named(event), &data).map_err(Failure::inner)? {
            Ok(steps) => steps,
            Err(refusal) => return self.refused_unless_early(refusal, message).map(Some),
        };
        SentStep::require_all(&message.sent, number, &steps).map_err(Failure::fault)?;
        let last_wait = message.retry.last_wait();
        let this = Try { event, received: message.received, round: message.round, last_wait };
        let tries = EarlierTries { sent: &mut message.sent, last_wait };
        run_plan(&self.aws, &steps, number, tries, &|step| self.run_step(this, step).boxed()).await
    }

    /// A handler's own "not yet" can wait only for a deploy.
    fn refused_unless_early(&self, refusal: Refusal, message: &Received) -> Result<Refusal> {
        const KEY: &str = "handler";
        let now = self.aws.now();
        let waited = Wait::so_far(message.retry.last_wait(), KEY, now);
        if waited < refusal.patience() { Err(Wait::not_yet(&refusal, KEY, waited, now).into()) } else { Ok(refusal) }
    }

    async fn run_step(&self, this: Try<'_>, NamedStep { name, action }: &NamedStep) -> Result<Option<Refusal>> {
        let stream = match action {
            Action::Send(order) => return self.send(this, name, order).await,
            Action::SetTimer(_, order) => &order.stream,
            Action::CancelTimer => return Err(Failure::fault("a message has no timer to cancel")),
        };
        let InboundEvent { source, id, trace, .. } = this.event;
        let owner = TimerOwner {
            kind: OwnerKind::Inbox,
            name: source,
            stream,
            set_by: SetBy::no_event(this.received),
            branch: None,
            trace,
        };
        let key = Timer::key(stream, &format!("inbox:{}", derived_id(&[source.as_bytes(), id.as_bytes()])), name);
        let set = async { self.timers.store(&key, &self.timers.timer(&owner, action).await?).await };
        refusal_in(set.await)
    }

    /// A step has another key in each round. Going through the rounds in order replays the stored
    /// answers, so a new round is decided only if all earlier ones were refused.
    async fn send(
        &self,
        Try { event, round: last_round, last_wait, .. }: Try<'_>,
        name: &str,
        order: &Order,
    ) -> Result<Option<Refusal>> {
        let sender = StepSender::Inbox(&event.source);
        let sent_by = sender.to_string();
        let mut refusal = None;
        for round in 0..=last_round {
            let identity = [sent_by.as_bytes(), event.id.as_bytes(), name.as_bytes(), &round.to_be_bytes()];
            let step =
                Step { sender, identity: &identity, order, trace: event.trace.clone(), scheduled: None, last_wait };
            match self.commands.step_outcome(&step).await? {
                StepOutcome::Accepted => return Ok(None),
                StepOutcome::Refused(recorded) => refusal = Some(recorded),
                // If a later round were accepted, a repeat of this one could be too.
                StepOutcome::RefusedForNow(refusal) => return Ok(Some(refusal)),
            }
        }
        Ok(refusal)
    }
}
