//! Registration.

use crate::{
    Access, Aggregate, Ask, Caller, Effect, EffectError, Erasure, Inbox, JointDecision, PastEvent, Projection,
    Publisher, Saga, Schedule, Tenant,
    erased::{
        AggregateDef, Command, DecisionDef, Domain, EachRow, EffectDef, FormerTimer, Guarded, InboxDef, PublisherDef,
        Rules, SagaDef, ScheduleDef, Sends, Transformation, ViewDef, cast,
    },
    steps::internal_order,
    stream::is_name,
};
use serde_json::Value;
use std::{
    any::{Any, type_name},
    collections::BTreeSet,
};

/// The first segments of paths that are no collection's.
const BUILT_IN_ROUTES: &[&str] =
    &["batch", "console", "dev", "feed", "healthz", "integration-events", "subjects", "unique-values", "views"];

/// A domain's parts. The Lambda functions and the command line all take this one value.
///
/// A mistake in it, such as two views with one name and version, is reported when it is first used.
///
/// ```
#[doc = include_str!("hidden_example.txt")]
/// let app = App::new("shop").aggregate::<Till>().allow_feed(|ask| ask.caller.is_iam());
/// ```
#[must_use]
pub struct App {
    domain: Domain,
    /// These two join their aggregates at the end, since those may be registered later.
    decisions: Vec<DecisionDef>,
    former_timers: Vec<FormerTimer>,
    mistakes: Vec<String>,
}

impl App {
    /// What has been registered so far. It has not been checked.
    #[doc(hidden)]
    pub fn registered(&self) -> &Domain {
        &self.domain
    }

    /// An empty app. Its name, from `a-z 0-9 -`, is the source of its integration events.
    pub fn new(name: &'static str) -> Self {
        let domain = Domain {
            name,
            sources: None,
            aggregates: Vec::new(),
            views: Vec::new(),
            publishers: Vec::new(),
            sagas: Vec::new(),
            effects: Vec::new(),
            inboxes: Vec::new(),
            schedules: Vec::new(),
            ignored_messages: Vec::new(),
            erasure_handlers: Vec::new(),
            transformations: Vec::new(),
            rules: Rules::default(),
            tenant_of: None,
            has_email_actors: false,
            extensions: Vec::new(),
        };
        Self { domain, decisions: Vec::new(), former_timers: Vec::new(), mistakes: Vec::new() }
    }

    /// Gives the app a fingerprint of its sources, which all of its binaries share. The `main` of each binary in a
    /// project does this, with what the project's `build.rs` has worked out. Without one, a binary trusts only the
    /// states that it has stored itself.
    pub fn built_from(mut self, sources: &'static str) -> Self {
        self.domain.sources = Some(sources);
        self
    }

    /// Adds an aggregate, with its routes.
    pub fn aggregate<A: Aggregate>(self) -> Self {
        self.add::<A, _>(AggregateDef::of::<A>(), |domain| &mut domain.aggregates)
    }

    /// Adds a decision over several streams, with its route.
    pub fn decision<D: JointDecision>(mut self) -> Self {
        match DecisionDef::of::<D>() {
            Ok(decision) => self.decisions.push(decision),
            Err(mistake) => self.mistakes.push(format!("{}: {mistake}", type_name::<D>())),
        }
        self
    }

    /// Adds a view. Two versions of one may be registered while the newer is built.
    pub fn projection<P: Projection>(self) -> Self {
        self.add::<P, _>(Ok(ViewDef::of::<P>()), |domain| &mut domain.views)
    }

    /// Names a pure function through which `adopt` and `rewrite` can pass each event. It gives the events to store in
    /// that one's place: none to drop it, several to split it.
    pub fn transformation(mut self, name: &'static str, change: fn(PastEvent) -> Vec<PastEvent>) -> Self {
        if self.domain.transformations.iter().any(|other| other.name == name) {
            self.mistakes.push(format!("there are two transformations named {name}"));
        }
        self.domain.transformations.push(Transformation { name, change });
        self
    }

    /// Adds an integration event.
    pub fn publisher<P: Publisher>(self) -> Self {
        self.add::<P, _>(PublisherDef::of::<P>(), |domain| &mut domain.publishers)
    }

    /// Adds a saga.
    pub fn saga<S: Saga>(self) -> Self {
        self.add::<S, _>(SagaDef::of::<S>(), |domain| &mut domain.sagas)
    }

    /// Keeps pending timers working whose command has changed. A timer for a stream of `A` that holds the internal
    /// command or decision `from`, and no longer reads whole, gets its fields changed by `edit` and is sent as `to`.
    pub fn former_timer<A: Aggregate>(mut self, from: &'static str, to: &'static str, edit: fn(&mut Value)) -> Self {
        self.former_timers.push(FormerTimer { aggregate: A::NAME, from, to, edit });
        self
    }

    /// Sends an internal command at each occurrence, in each tenant. The name is from `a-z 0-9 -`.
    /// [`Context::scheduled`](crate::Context::scheduled) tells the command which occurrence it is for.
    pub fn schedule<A: Aggregate>(self, name: &'static str, when: Schedule, id: &str, command: A::Internal) -> Self {
        self.add_schedule::<A>(name, when, internal_order::<A>(id, &command).map(Sends::One))
    }

    /// Like [`App::schedule`], once for each row of a listing that is made with [`ListedBy::key`](crate::ListedBy::key).
    /// `command` is given a row's key and the row, and answers with a stream's id and the command for it.
    pub fn schedule_for_each<P: Projection, A: Aggregate>(
        self,
        name: &'static str,
        when: Schedule,
        listing: &'static str,
        command: fn(&str, &P) -> (String, A::Internal),
    ) -> Self {
        self.add_schedule::<A>(name, when, Ok(Sends::ForEach(EachRow::of::<P, A>(listing, command))))
    }

    /// The rule is checked here, so that the calendar and its zones are linked only into an app that has a schedule.
    fn add_schedule<A: Aggregate>(mut self, name: &'static str, when: Schedule, sends: Result<Sends, String>) -> Self {
        match when.check().map_err(|cause| cause.to_string()).and(sends) {
            Ok(sends) => self.domain.schedules.push(ScheduleDef { name, schedule: when, target: A::NAME, sends }),
            Err(mistake) => self.mistakes.push(format!("the schedule {name}: {mistake}")),
        }
        self
    }

    /// Adds an effect.
    pub fn effect<E: Effect>(self, effect: E) -> Self {
        self.add::<E, _>(EffectDef::of(effect), |domain| &mut domain.effects)
    }

    /// Adds a handler for one type of incoming message.
    pub fn inbox<I: Inbox>(self) -> Self {
        self.add::<I, _>(Ok(InboxDef::of::<I>()), |domain| &mut domain.inboxes)
    }

    /// Drops incoming messages of this type. One of any other type that has no handler is kept, and needs attention.
    pub fn ignore_messages(mut self, kind: &'static str) -> Self {
        self.domain.ignored_messages.push(kind);
        self
    }

    /// Has `handler` called at least once for each subject that is forgotten from now on, so that it
    /// can delete what effects have copied elsewhere. It may take 30 seconds. A failure is retried.
    pub fn on_forget<F>(mut self, handler: impl Fn(Erasure) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), EffectError>> + Send + 'static,
    {
        self.domain.erasure_handlers.push(Box::new(move |erasure| Box::pin(handler(erasure))));
        self
    }

    /// Switches tenants on, for an app whose tokens have no one claim that names the tenant. `tenant_of`
    /// gives the name of a token holder's [`Tenant`], or `None` to refuse the token.
    pub fn tenants(mut self, tenant_of: impl Fn(&Caller) -> Option<String> + Send + Sync + 'static) -> Self {
        self.domain.tenant_of = Some(Box::new(tenant_of));
        self
    }

    /// Allows a token into the tenant `default`, which has all that was stored before tenants, or into one whose
    /// name looks like a missing value, such as `0` or `none`. By default no token may, whatever its claim says.
    pub fn allow_tenant(mut self, name: &'static str, rule: impl Fn(&Ask<'_>) -> bool + Send + Sync + 'static) -> Self {
        if !name.parse().is_ok_and(|tenant: Tenant| tenant.is_reserved()) {
            self.mistakes.push(format!("allow_tenant is for a reserved name, such as default, and {name:?} is none"));
        }
        self.allow(Guarded::Tenant(name), rule)
    }

    /// Allows reads and commands on streams of `A`, besides those that [`Aggregate::permit`] allows.
    pub fn allow_stream<A: Aggregate>(
        mut self,
        rule: impl Fn(&Ask<'_>, &A, Access<A::Command>) -> bool + Send + Sync + 'static,
    ) -> Self {
        let erased = move |ask: &Ask<'_>, state: &dyn Any, access: Access<&Command>| {
            Ok(rule(ask, cast(state)?, access.try_map(Command::to_public::<A>)?))
        };
        self.domain.rules.of_streams.push((A::NAME, Box::new(erased)));
        self
    }

    /// Leaves email addresses in actors, where they stay permanently. It is for a store that has such actors already:
    /// with hashes in their place, a stored owner would no longer equal its caller.
    pub fn email_actors(mut self) -> Self {
        self.domain.has_email_actors = true;
        self
    }

    /// Allows reads of a view, besides those that [`Projection::permit`] allows.
    pub fn allow_view<P: Projection>(self, rule: impl Fn(&Ask<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.allow(Guarded::View(P::NAME), rule)
    }

    /// Allows reading the feed, which shows every stream. By default nobody may.
    pub fn allow_feed(self, rule: impl Fn(&Ask<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.allow(Guarded::Feed, rule)
    }

    /// Allows erasing the personal data of the subject in [`Ask::stream`]. By default nobody may.
    pub fn allow_forget(self, rule: impl Fn(&Ask<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.allow(Guarded::Forget, rule)
    }

    /// Allows giving new personal values to the subject in [`Ask::stream`] after it has been forgotten. They get a new
    /// data key, and the old values stay forgotten. By default such a command is refused with `subject-forgotten`.
    pub fn allow_return(self, rule: impl Fn(&Ask<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.allow(Guarded::Return, rule)
    }

    /// Allows asking for integration events again: those of [`Ask::stream`], or with none, of all
    /// streams. By default nobody may.
    pub fn allow_resend(self, rule: impl Fn(&Ask<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.allow(Guarded::Resend, rule)
    }

    /// Allows asking which stream holds a [`Unique`](crate::Unique) value of this name. The value is
    /// [`Ask::key`], and its scope, if it has one, [`Ask::group`]. By default nobody may.
    pub fn allow_lookup(self, name: &'static str, rule: impl Fn(&Ask<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.allow(Guarded::Lookup(name), rule)
    }

    /// Changes the app's one value of type `T`, or notes why that cannot be done.
    #[doc(hidden)]
    pub fn extend<T: Any + Default + Send + Sync>(mut self, change: impl FnOnce(&mut T) -> Result<(), String>) -> Self {
        if self.domain.extension::<T>().is_none() {
            self.domain.extensions.push(Box::new(T::default()));
        }
        let extension = self.domain.extensions.iter_mut().find_map(|extension| extension.downcast_mut());
        self.mistakes.extend(extension.map(change).and_then(Result::err));
        self
    }

    fn allow(mut self, what: Guarded<'static>, rule: impl Fn(&Ask<'_>) -> bool + Send + Sync + 'static) -> Self {
        self.domain.rules.others.push((what, Box::new(rule)));
        self
    }

    fn add<T, D>(mut self, part: Result<D, String>, list: fn(&mut Domain) -> &mut Vec<D>) -> Self {
        match part {
            Ok(part) => list(&mut self.domain).push(part),
            Err(mistake) => self.mistakes.push(format!("{}: {mistake}", type_name::<T>())),
        }
        self
    }

    pub(crate) fn finish(self) -> Result<Domain, String> {
        let Self { mut domain, decisions, former_timers, mut mistakes } = self;
        mistakes.extend(former_timers.into_iter().filter_map(|former| add_former_timer(&mut domain, former).err()));
        mistakes.extend(decisions.into_iter().filter_map(|decision| add_decision(&mut domain, decision).err()));
        let mut labels = Vec::new();
        let mut named = vec![domain.name];
        let mut sources = Vec::new();
        for aggregate in &domain.aggregates {
            labels.extend([format!("aggregate {}", aggregate.name), format!("collection {}", aggregate.collection)]);
            if BUILT_IN_ROUTES.contains(&aggregate.collection) {
                mistakes.push(format!("the collection name {} is taken by a built-in route", aggregate.collection));
            }
        }
        let views = domain.views.iter().map(|view| (view.name, view.version, view.source));
        let replayable =
            domain.effects.iter().filter_map(|effect| Some((effect.name, effect.replayable?, effect.source)));
        for (name, version, source) in views.chain(replayable) {
            labels.push(format!("view {name} v{version}"));
            named.push(name);
            sources.push(source);
        }
        for view in &domain.views {
            labels.extend(view.labels());
            mistakes.extend(view.mistake(&domain));
            named.extend(view.listings.iter().map(|listing| listing.name));
            sources.extend(view.sources());
        }
        let sagas = domain.sagas.iter().map(|saga| (saga.name, saga.stored_name, saga.source));
        let effects = domain.effects.iter().filter(|effect| effect.replayable.is_none());
        for (name, stored_name, source) in
            sagas.chain(effects.map(|effect| (effect.name, effect.stored_name, effect.source)))
        {
            let names = BTreeSet::from([name, stored_name]);
            labels.extend(names.iter().map(|name| format!("saga or effect {name}")));
            named.extend(names);
            sources.push(source);
        }
        for publisher in &domain.publishers {
            let kinds = BTreeSet::from([publisher.kind, publisher.stored_name]);
            labels.extend(kinds.iter().map(|kind| format!("publisher {kind} of {}", publisher.source)));
            sources.push(publisher.source);
            if !(1..=100).contains(&publisher.kind.len()) || !publisher.kind.bytes().all(|c| c.is_ascii_graphic()) {
                mistakes
                    .push(format!("the type {:?} must be 1 to 100 ASCII characters, with no space", publisher.kind));
            }
        }
        for schedule in &domain.schedules {
            labels.push(format!("schedule {}", schedule.name));
            mistakes
                .extend(schedule.check(&domain).err().map(|cause| format!("the schedule {}: {cause}", schedule.name)));
        }
        let message_types =
            domain.inboxes.iter().map(|inbox| inbox.kind).chain(domain.ignored_messages.iter().copied());
        labels.extend(message_types.map(|kind| format!("inbox handler for {kind}")));
        mistakes.extend(rules_for_nothing(&domain));
        let like_a_view =
            domain.effects.iter().filter(|effect| domain.views.iter().any(|view| view.name == effect.name));
        mistakes.extend(like_a_view.map(|effect| format!("a view and an effect are both named {}", effect.name)));

        let mut seen = BTreeSet::new();
        let twice = labels.iter().filter(|label| !seen.insert(*label));
        mistakes.extend(twice.map(|label| format!("the {label} is registered twice")));
        let misnamed = named.iter().filter(|name| !is_name(name, '-'));
        mistakes.extend(misnamed.map(|name| format!("the name {name:?} must be 1 to 40 of a-z 0-9 -")));
        let missing = sources.into_iter().filter(|source| domain.aggregate(source).is_none()).collect::<BTreeSet<_>>();
        mistakes.extend(missing.iter().map(|source| format!("the aggregate {source} is followed but not registered")));
        if mistakes.is_empty() { Ok(domain) } else { Err(mistakes.join("; ")) }
    }
}

fn add_decision(domain: &mut Domain, decision: DecisionDef) -> Result<(), String> {
    let home = domain.aggregates.iter_mut().find(|aggregate| aggregate.name == decision.home);
    home.ok_or_else(|| format!("the aggregate {} is the home of {} but not registered", decision.home, decision.name))?
        .add_decision(decision)
}

fn add_former_timer(domain: &mut Domain, former: FormerTimer) -> Result<(), String> {
    let target = domain.aggregates.iter_mut().find(|aggregate| aggregate.name == former.aggregate);
    let target = target.ok_or_else(|| format!("{} has a former timer but is not registered", former.aggregate))?;
    target.former_timers.push(former);
    Ok(())
}

fn rules_for_nothing(domain: &Domain) -> Vec<String> {
    let aggregates =
        domain.rules.of_streams.iter().map(|(name, _)| *name).filter(|name| domain.aggregate(name).is_none());
    let views = domain.rules.others.iter().filter_map(|(about, _)| match about {
        Guarded::View(name) if domain.views.iter().all(|view| view.name != *name) => Some(*name),
        _ => None,
    });
    aggregates.chain(views).map(|name| format!("{name} has a rule but is not registered")).collect()
}
