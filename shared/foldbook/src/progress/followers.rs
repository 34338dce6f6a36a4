//! Sagas, effects and publishers: the consumers whose work must not be done twice, and so have a time at which they start.

use super::consumer_id::ConsumerId;
use crate::encoding::earlier_by;
use foldbook_core::{
    Timestamp,
    erased::{Domain, EffectDef, PublisherDef, SagaDef},
};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, fmt, time::Duration};

/// Up to format 2, one that joined a running app also acted on the events of the hour before.
const OLDER_HEAD_START: Duration = Duration::from_secs(60 * 60);

/// A time for each, or none for "from the first event".
pub(crate) type Starts = BTreeMap<FollowerId, Option<Timestamp>>;

/// As text, `account/saga:transfer-credit`. The same name on another aggregate is another follower.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub(crate) enum FollowerId {
    Of {
        source: String,
        consumer: ConsumerId,
    },
    /// Up to format 2, only the name was stored.
    Bare(String),
}

impl FollowerId {
    pub fn saga(saga: &SagaDef) -> Self {
        Self::Of { source: saga.source.into(), consumer: ConsumerId::Saga(saga.stored_name.into()) }
    }

    pub fn effect(effect: &EffectDef) -> Self {
        Self::Of { source: effect.source.into(), consumer: ConsumerId::Effect(effect.stored_name.into()) }
    }

    pub fn publisher(publisher: &PublisherDef) -> Self {
        Self::Of { source: publisher.source.into(), consumer: ConsumerId::Publisher(publisher.stored_name.into()) }
    }

    /// The app's followers, each with its `SINCE`.
    pub fn all_of(domain: &Domain) -> Starts {
        let sagas = domain.sagas.iter().map(|saga| (Self::saga(saga), saga.since));
        let effects = domain.effects.iter().filter(|effect| effect.replayable.is_none());
        let publishers = domain.publishers.iter().map(|publisher| (Self::publisher(publisher), publisher.since));
        sagas.chain(effects.map(|effect| (Self::effect(effect), effect.since))).chain(publishers).collect()
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Of {
                consumer: ConsumerId::Saga(name) | ConsumerId::Effect(name) | ConsumerId::Publisher(name),
                ..
            }
            | Self::Bare(name) => name,
            Self::Of { .. } => "",
        }
    }

    pub fn bare(&self) -> Self {
        Self::Bare(self.name().into())
    }

    /// Whether this is `other`, perhaps as an older format has it.
    pub fn means(&self, other: &Self) -> bool {
        self == other || *self == other.bare()
    }

    /// Whether it could do the work of `other` under a new name.
    pub fn could_replace(&self, other: &Self) -> bool {
        let publishes = |consumer: &ConsumerId| matches!(consumer, ConsumerId::Publisher(_));
        match (self, other) {
            (Self::Of { source, consumer }, Self::Of { source: other_source, consumer: other }) => {
                source == other_source && publishes(consumer) == publishes(other)
            }
            _ => true,
        }
    }

    /// Its start among `starts`, which may be of an older format. None if it is not among them.
    pub fn start_in(&self, starts: &Starts) -> Option<Option<Timestamp>> {
        let older = || starts.get(&self.bare()).map(|start| start.map(|time| earlier_by(time, OLDER_HEAD_START)));
        starts.get(self).copied().or_else(older)
    }

    /// As in "the saga transfer-credit".
    pub fn in_words(&self) -> String {
        let kind = match self {
            Self::Of { consumer: ConsumerId::Saga(_), .. } => "saga",
            Self::Of { consumer: ConsumerId::Effect(_), .. } => "effect",
            Self::Of { .. } => "publisher",
            Self::Bare(_) => "saga, effect or publisher",
        };
        format!("the {kind} {}", self.name())
    }
}

impl From<String> for FollowerId {
    fn from(text: String) -> Self {
        let parts =
            text.split_once('/').map(|(source, consumer)| (source.into(), ConsumerId::from(consumer.to_owned())));
        match parts {
            Some((source, consumer)) if consumer.has_side_effects() && consumer != ConsumerId::Outbox => {
                Self::Of { source, consumer }
            }
            _ => Self::Bare(text),
        }
    }
}

impl From<FollowerId> for String {
    fn from(id: FollowerId) -> Self {
        id.to_string()
    }
}

impl fmt::Display for FollowerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Of { source, consumer } => write!(f, "{source}/{consumer}"),
            Self::Bare(name) => f.write_str(name),
        }
    }
}
