//! What a process has once, for all tenants: its clients, its bounded caches and its queues.

use crate::{
    aws::{Aws, ItemKey, Platform, SettingStore, Tenancy, Turns},
    feed::Tails,
    outbox::Outbox,
    progress::{Code, Registrar},
    reactions::Slots,
    streams::{KeptFolds, StreamMemory},
    tenants::Leases,
    vault::UnwrappedKeys,
};
use foldbook_core::erased::Domain;
use std::sync::Arc;

pub(crate) struct Process {
    pub domain: Arc<Domain>,
    /// Of the whole stack.
    pub aws: Arc<Aws>,
    pub settings: Arc<SettingStore>,
    pub registrar: Arc<Registrar>,
    pub leases: Arc<Leases>,
    pub outbox: Arc<Outbox>,
    pub slots: Arc<Slots>,
    pub streams: StreamMemory,
    /// The relay's own folds.
    pub states: Arc<KeptFolds>,
    pub unwrapped: Arc<UnwrappedKeys>,
    pub shared_rows: Arc<Turns<ItemKey>>,
    pub tails: Arc<Tails>,
}

impl Process {
    pub fn new(domain: Arc<Domain>, platform: Platform) -> Self {
        let tenancy = Tenancy::of(&domain, &platform);
        let aws = Arc::new(Aws::new(platform, tenancy));
        let registrar = Arc::new(Registrar::new(&aws, Code::of(&domain, aws.resources.feed_partitions)));
        let leases = Arc::new(Leases::new(&aws));
        Self {
            domain,
            settings: Arc::new(SettingStore::new(&aws)),
            outbox: Arc::new(Outbox::new(&aws)),
            slots: Arc::new(Slots::new(&aws)),
            aws: Arc::new(aws.behind(leases.clone())),
            registrar,
            leases,
            streams: StreamMemory::default(),
            states: Arc::default(),
            unwrapped: Arc::default(),
            shared_rows: Arc::default(),
            tails: Arc::default(),
        }
    }
}
