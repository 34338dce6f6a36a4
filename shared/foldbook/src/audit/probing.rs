//! The doctor's own part in a probe: listening for it, and clearing up.

use super::probe::{Build, ProbeArrivals, Prober, Run, Way};
use crate::{aws::Aws, error::Error, store::Store};
use foldbook_core::erased::Domain;
use std::{collections::BTreeMap, sync::Arc};

/// `foldbook doctor`'s end of a probe.
pub struct Probes {
    aws: Arc<Aws>,
    domain: Arc<Domain>,
    prober: Prober,
    arrivals: ProbeArrivals,
}

impl Probes {
    pub fn of(store: &Store) -> Self {
        let handles = store.handles();
        Self {
            aws: handles.aws.clone(),
            domain: handles.domain.clone(),
            prober: Prober::new(handles),
            arrivals: ProbeArrivals::new(handles),
        }
    }

    /// What this program would run.
    pub fn build(&self) -> Build {
        Build::of(&self.domain, &self.aws.resources)
    }

    pub fn new_probe(&self) -> Run {
        Run(self.aws.now().millis())
    }

    pub async fn listen_for_probe(&self, run: Run) -> Result<(), Error> {
        Ok(self.arrivals.listen(run).await?)
    }

    /// No function sends to the inbox's queue, so the operator does.
    pub async fn send_probe_to_inbox(&self, run: Run, queue_url: &str) -> Result<(), Error> {
        Ok(self.prober.send(Some(queue_url), run, Way::InboxQueue).await?)
    }

    pub async fn probe_arrivals(&self, run: Run) -> Result<BTreeMap<Way, Build>, Error> {
        Ok(self.arrivals.heard(run).await?)
    }

    /// Does the archiver's part, for when that could not.
    pub async fn delete_probe_item(&self, run: Run) -> Result<(), Error> {
        Ok(self.prober.delete_items(run).await?)
    }

    pub async fn end_probe(&self, run: Run) -> Result<(), Error> {
        Ok(self.arrivals.stop_listening(run, run.last_abandoned()).await?)
    }
}
