//! From folds and commands to the commits that they call for. Nothing here appends.

use super::{
    draft::{Draft, Drafts, drafts, hashed},
    outline::Outline,
    proposal::{CommandOutcome, Folds, Moved, Proposal, Proposed, Submission},
    request::Request,
    unique_values::{Backfills, StreamChange, UniqueValues},
};
use crate::{
    aws::Aws,
    encoding::json_text,
    error::Error,
    failure::{Failure, Result, brief},
    log::{Commit, Log},
    streams::{Fold, Snapshots, Streams, evolve},
    vault::{Sealer, StreamClaim, Vault, others_in},
};
use foldbook_core::{
    Access, Refusal, StreamId, Timestamp, Version,
    erased::{
        Addressed, Claimed, Command, Decided, NO_CHANGE, Occasion, REFUSED, StoredEvent, Undecided,
        limits::MAX_COMMIT_EVENTS,
    },
};
use std::sync::Arc;

/// What a once-only key starts with in a commit.
pub(crate) const ONCE: &str = "o:";

pub(super) struct Decider {
    pub aws: Arc<Aws>,
    pub log: Log,
    pub snapshots: Snapshots,
    pub streams: Arc<Streams>,
    pub vault: Arc<Vault>,
    pub unique_values: UniqueValues,
    pub backfills: Arc<dyn Backfills>,
}

/// Marks a step's refusal that is not stored, so that a repeat of the step is decided again.
#[derive(Debug, thiserror::Error)]
#[error("the refusal is not recorded")]
pub(super) struct Unrecorded;

/// The data keys and unique values that a request's commands have needed so far.
struct Gathered<'a> {
    sealer: Sealer<'a>,
    claims: Vec<StreamClaim<'a>>,
    unique_values: Vec<StreamChange<'a>>,
}

impl Gathered<'_> {
    fn names_taken(&self) -> Vec<&str> {
        let personal = self.claims.iter().filter(|made| made.claim.take.is_some()).map(|made| made.claim.name);
        let others = self.unique_values.iter().filter(|made| made.change.take_or.is_some());
        personal.chain(others.map(|made| made.change.value.name.as_str())).collect()
    }
}

impl Decider {
    /// Decides against `folds`, which may be stale: nothing but a written commit is yet the truth.
    /// `commands` are the request's own, or what its decision has answered.
    pub async fn decide(
        &self,
        submission: &Submission<'_>,
        commands: Result<&[Addressed]>,
        folds: &Folds,
        now: Timestamp,
    ) -> Result<Proposal> {
        let verdict = match commands {
            Ok(commands) => self.decide_all(submission, commands, drafts(folds, submission, now)).await,
            Err(failure) => Err(failure),
        };
        if !submission.request.is_step {
            return verdict;
        }
        let refusal = match &verdict {
            Ok(proposal) if proposal.commits.is_empty() => Refusal::new(NO_CHANGE, "the command changed nothing"),
            Err(failure) if let Some(refusal) = failure.refusal() => refusal.clone(),
            _ => return verdict,
        };
        // A message may come before its stream is adopted, and a commit there would make that impossible.
        let is_for_a_new_stream =
            folds.iter().any(|(id, fold)| submission.names(id) && fold.head.version == Version::ZERO);
        let is_early = submission.request.waited < refusal.patience();
        if is_early || (submission.request.is_from_the_inbox && verdict.is_err() && is_for_a_new_stream) {
            return Err(Failure::from(refusal).because(Unrecorded));
        }
        self.record_refusal(refusal, submission, drafts(folds, submission, now))
    }

    async fn decide_all(
        &self,
        submission: &Submission<'_>,
        commands: &[Addressed],
        mut drafts: Drafts<'_>,
    ) -> Result<Proposal> {
        let may_return =
            |subject: &StreamId| self.snapshots.aggregates().may_return(subject, &submission.request.caller);
        let sealer = self.vault.sealer().letting_return(may_return);
        let mut gathered = Gathered { sealer, claims: Vec::new(), unique_values: Vec::new() };
        let mut outcomes = Vec::new();
        for (number, Addressed { stream, command }) in (1..).zip(commands) {
            let Some(draft) = drafts.get_mut(stream) else { continue };
            let outcome = self.decide_one(command, submission, draft, &mut gathered).await;
            outcomes.push(outcome.map_err(|failure| with_its_command(failure, submission, number, stream))?);
        }
        if let Some(decision) = submission.decision() {
            outcomes = vec![outcome_of_a_decision(decision.home, &drafts)?];
        }
        drafts.retain(|_, draft| !draft.events.is_empty());

        self.backfills.require_done(&gathered.names_taken()).await?;
        let mut claims = self.vault.plan_claims(&gathered.claims).await?;
        claims.extend(self.unique_values.plan(&gathered.unique_values).await?);
        let personal = submission.fingerprint.as_ref().and_then(|fingerprint| fingerprint.personal);
        let sealed_fingerprint = personal.map(|digest| gathered.sealer.seal_digest(digest)).transpose()?.flatten();
        let outline = Outline::of(submission, &outcomes, &drafts);

        let mut commits: Vec<Proposed> = Vec::new();
        for draft in drafts.into_values() {
            let mut proposed = draft.propose(submission, self.aws.random());
            if let Some(first) = commits.first() {
                proposed.commit.correlation = Some(first.commit.correlation_id());
            }
            proposed.commit.sealed_fingerprint =
                sealed_fingerprint.clone().filter(|_| submission.names(&proposed.commit.stream));
            proposed.commit.batch = outline.for_commit_in(&proposed.commit.stream)?;
            commits.push(hashed(proposed)?);
        }
        for Proposed { commit, .. } in &commits {
            self.vault.note_mentions(&commit.stream, &others_in(commit)?).await?;
        }
        Ok(Proposal { commits, claims, answer: Ok(outcomes) })
    }

    /// Adds one command's events to its stream's draft.
    async fn decide_one<'a>(
        &self,
        command: &Command,
        submission: &Submission<'_>,
        draft: &mut Draft<'a>,
        gathered: &mut Gathered<'a>,
    ) -> Result<CommandOutcome> {
        let Draft { stream, fold, .. } = *draft;
        let request = submission.request;
        self.log.check_may_write(stream)?;
        if !request.vouched {
            self.streams.authorize(stream, &*draft.state, &request.caller, Access::Command(command)).await?;
        }
        if submission.names(stream) {
            check_preconditions(request, fold)?;
        }
        let once_keys = self.unused_once_keys(command, draft).await?;
        let Decided { mut events, claims } = self.ask_the_domain(command, request, draft).await?;
        if !fold.exists && !events.is_empty() {
            check_new_id(stream, request)?;
        }
        if draft.events.len() + events.len() > MAX_COMMIT_EVENTS {
            return Err(Failure::too_large(format!("a commit may hold at most {MAX_COMMIT_EVENTS} events")));
        }
        for event in &mut events {
            gathered.sealer.seal(&mut event.data, stream).await?;
        }
        let outcome = draft.outcome(events);
        // Evolving before the write means that an event which cannot be folded is never stored.
        evolve(&mut *draft.state, outcome.occurrences(), |_| Ok(())).map_err(|failure| {
            let unfolded = Failure::fault("the command's own event does not fold, and is not stored");
            unfolded.in_stream(stream).because(failure.cause())
        })?;
        if !outcome.events.is_empty() {
            draft.events.extend(outcome.events.iter().cloned());
            draft.once_keys.extend(once_keys);
            for claim in claims {
                match claim {
                    Claimed::Personal(claim) => gathered.claims.push(StreamClaim { stream, claim }),
                    Claimed::Unique(change) => gathered.unique_values.push(StreamChange { stream, change }),
                }
            }
        }
        Ok(outcome)
    }

    /// The command's once-only keys as a commit stores them. If one has been used, its refusal.
    async fn unused_once_keys(&self, command: &Command, draft: &Draft<'_>) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        for (key, otherwise) in &command.once {
            let key = format!("{ONCE}{key}");
            if draft.once_keys.contains(&key)
                || self.snapshots.commit_with_key(draft.stream, draft.fold, &key).await?.is_some()
            {
                return Err(otherwise.clone().into());
            }
            keys.push(key);
        }
        Ok(keys)
    }

    /// Calls the aggregate's `decide`, with the earlier events that the command needs.
    async fn ask_the_domain(&self, command: &Command, request: &Request, draft: &Draft<'_>) -> Result<Decided> {
        let mut holding = Vec::new();
        for version in command.earlier.iter().filter(|version| **version <= draft.fold.head.version) {
            holding.extend(self.log.commit_holding(draft.stream, *version).await?);
        }
        let known = holding.iter().flat_map(Commit::occurrences).chain(draft.occurrences());
        let earlier: Vec<_> = known.filter(|event| command.earlier.contains(&event.version)).collect();
        let occasion = Occasion {
            tenant: draft.tenant,
            stream: draft.stream,
            time: draft.time,
            caller: &request.caller,
            scheduled: request.scheduled.as_ref(),
        };
        draft.state.decide(command, occasion, &earlier).map_err(undecided_in(draft.stream))
    }

    /// A step's refusal is stored under its key. Otherwise a late repeat of the step could succeed,
    /// after its sender had already acted on the refusal.
    fn record_refusal(
        &self,
        mut refusal: Refusal,
        submission: &Submission<'_>,
        drafts: Drafts<'_>,
    ) -> Result<Proposal> {
        refusal.detail = brief(&refusal.detail);
        let event = StoredEvent { kind: REFUSED.into(), schema: 1, data: json_text(&refusal)? };
        let own = drafts.into_values().filter(|draft| submission.names(draft.stream));
        let refused = own.map(|draft| Draft { events: vec![event.clone()], ..draft });
        let commits =
            refused.map(|draft| hashed(draft.propose(submission, self.aws.random()))).collect::<Result<_>>()?;
        Ok(Proposal { commits, claims: Vec::new(), answer: Err(refusal.into()) })
    }
}

pub(super) fn check_preconditions(request: &Request, fold: &Fold) -> Result<()> {
    if request.expected.holds(fold.head.version, fold.exists) {
        return Ok(());
    }
    Err(Error::VersionMismatch(fold.head.version).into())
}

pub(super) fn undecided_in(stream: &StreamId) -> impl FnOnce(Undecided) -> Failure {
    move |undecided| match undecided {
        Undecided::Refused(refusal) => refusal.into(),
        Undecided::Unstorable(cause) => Failure::fault(cause).in_stream(stream),
        Undecided::Failed(cause) => Failure::inner(cause).in_stream(stream),
    }
}

/// Makes a refusal say which command of a batch it is for, or which of a decision's other streams.
fn with_its_command(failure: Failure, submission: &Submission<'_>, number: usize, stream: &StreamId) -> Failure {
    let Some(mut refusal) = failure.refusal().cloned() else { return failure };
    if submission.commands.len() > 1 {
        refusal.detail = format!("command {number} ({stream}): {}", refusal.detail);
    } else if !submission.names(stream) {
        refusal.detail = format!("{stream}: {}", refusal.detail);
    }
    refusal.into()
}

/// The home's events, and how far the other streams have come. The caller may have no right to see their events.
fn outcome_of_a_decision(home: &StreamId, drafts: &Drafts<'_>) -> Result<CommandOutcome> {
    let others = drafts.values().filter(|draft| draft.stream != home && !draft.events.is_empty());
    let others: Vec<_> = others.map(|draft| Moved { stream: draft.stream.clone(), version: draft.version() }).collect();
    // The idempotency key is stored in the home's commit. Without that commit, a repeat would take effect again.
    let draft = drafts.get(home).filter(|draft| others.is_empty() || !draft.events.is_empty());
    let no_home_event =
        || Failure::fault("a decision that causes events must cause one in its home stream").in_stream(home);
    draft
        .map(|draft| CommandOutcome { others, events: draft.events.clone(), ..draft.outcome(Vec::new()) })
        .ok_or_else(no_home_event)
}

fn check_new_id(stream: &StreamId, request: &Request) -> Result<()> {
    let Err(cause) = stream.check_new() else { return Ok(()) };
    // A saga can answer a refusal, where an error would park it permanently.
    Err(if request.is_step { Refusal::new("invalid-id", cause).into() } else { Failure::invalid(cause) })
}
