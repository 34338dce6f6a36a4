//! Choosing which generation of a view is served, removing the others, and redoing one stream's rows.

use super::{
    builds::{Rebuild, join_job, no_view},
    parked::{ParkedAdmin, ParkedWork},
};
use crate::{
    error::Error,
    failure::{Failure, Result},
    progress::{GenerationId, Generations, Registrar, Registry, Scope},
    store::Store,
    views::{Redo, RowsTable},
};
use foldbook_core::{StreamId, Version, erased::Domain};
use serde::Serialize;
use std::sync::Arc;

/// The most streams that are searched for a failed build's causes.
const PARKED_STREAMS: usize = 1000;

/// How a generation stands once its job has ended.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Built {
    /// Queries get it.
    Serving,
    /// It is complete, and waits for [`GenerationAdmin::switch`].
    Held,
    /// The projection failed on these streams, so there was no switch.
    Failed(Vec<ParkedWork>),
    /// Another build replaced it, or code without its version handled events meanwhile.
    Interrupted,
}

/// What [`GenerationAdmin::remove_old`] removed.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Removed {
    pub generations: Vec<u32>,
    /// Rows, lines and tombstones.
    pub items: u64,
}

/// What [`GenerationAdmin::redo_stream`] did.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Redone {
    /// The version that the rows now reflect.
    pub version: Version,
    /// How many rows and lines were wrong, missing or surplus.
    pub corrected: usize,
}

fn generations_of<'a>(registry: &'a mut Registry, view: &str) -> Result<&'a mut Generations> {
    registry.views.get_mut(view).ok_or_else(|| no_view(view))
}

fn none_waiting(view: &str) -> Failure {
    Failure::invalid(format!("{view} has no generation waiting"))
}

/// What `foldbook rebuild` does besides building.
pub struct GenerationAdmin {
    domain: Arc<Domain>,
    registrar: Arc<Registrar>,
    rows: RowsTable,
    redo: Redo,
    parked: ParkedAdmin,
}

impl GenerationAdmin {
    pub fn of(store: &Store) -> Self {
        let handles = store.handles();
        Self {
            domain: handles.domain.clone(),
            registrar: handles.registrar.clone(),
            rows: RowsTable::new(handles),
            redo: Redo::new(handles),
            parked: ParkedAdmin::new(handles),
        }
    }

    /// Serves a candidate that was held, and gives its number.
    pub async fn switch(&self, view: &str) -> Result<u32, Error> {
        // Kept over retries: a switch that has happened since must not read as a failure.
        let mut chosen = None;
        let switch = |registry: &mut Registry| {
            let generations = generations_of(registry, view)?;
            chosen = chosen.or(generations.candidate);
            let number = chosen.ok_or_else(|| none_waiting(view))?;
            if generations.active == chosen || (generations.candidate == chosen && generations.switch()) {
                return Ok(number);
            }
            Err(Failure::invalid(format!("the new generation of {view} is not complete: finish its rebuild first")))
        };
        Ok(self.registrar.amend_for(switch).await?)
    }

    /// Gives up the candidate, and gives its number. Its version is not built again unasked. Of a
    /// view that this code no longer has, it gives up every generation.
    pub async fn discard(&self, view: &str) -> Result<u32, Error> {
        let registrar = &self.registrar;
        let Some(version) = registrar.code().latest(view).map(|code| code.version) else {
            return Ok(self.discard_all(view).await?);
        };
        let discard = |registry: &mut Registry| {
            let generations = generations_of(registry, view)?;
            let number = generations.candidate.take().ok_or_else(|| none_waiting(view))?;
            if generations.active.is_none() {
                return Err(Failure::invalid(format!("{view} has no other generation to serve")));
            }
            generations.hold = false;
            generations.declined = Some(version);
            registry.invalidate(&GenerationId::new(view, number));
            Ok(number)
        };
        Ok(registrar.amend_for(discard).await?)
    }

    async fn discard_all(&self, view: &str) -> Result<u32> {
        // Deployed code that lacks the view has marked it as incomplete. If it is complete, only this code lacks it.
        let is_fed = |generations: &Generations| generations.live().any(|live| live.complete);
        if self.registrar.read().await?.views.get(view).is_some_and(is_fed) {
            return Err(Failure::invalid(format!("the deployed code has the view {view}, and this program lacks it")));
        }
        let discard = |registry: &mut Registry| {
            let generations = generations_of(registry, view)?;
            let live = [generations.candidate.take(), generations.active.take()];
            Ok(live.into_iter().flatten().max().unwrap_or(generations.last_number))
        };
        self.registrar.amend_for(discard).await
    }

    /// Makes the generation that was served before the candidate again, and gives its job's id. It
    /// has missed events since, so it is served only once that job has caught it up.
    pub async fn start_switch_back(&self, view: &str, options: Rebuild) -> Result<String, Error> {
        let registrar = &self.registrar;
        let terms = options.terms()?;
        let start = |registry: &mut Registry| {
            let generations = generations_of(registry, view)?;
            let (number, version) = self.earlier_generation(view, generations)?;
            let newest = generations
                .live()
                .map(|live| live.version)
                .chain(registrar.code().latest(view).map(|code| code.version))
                .max();
            generations.declined = newest.filter(|newest| *newest > version);
            generations.hold = options.hold || (generations.hold && generations.candidate == Some(number));
            let generation = GenerationId::new(view, number);
            registry.make_candidate(&generation);
            let joined = join_job(registry, &generation, terms);
            Ok(joined.unwrap_or_else(|| registrar.add_job(registry, Scope::Generation(generation), terms)))
        };
        Ok(registrar.amend_for(start).await?)
    }

    /// The number and the projection's version of the generation to go back to.
    fn earlier_generation(&self, view: &str, generations: &Generations) -> Result<(u32, u32)> {
        let earlier = generations.previous.and_then(|number| Some((number, generations.all.get(&number)?.version)));
        let (number, version) =
            earlier.ok_or_else(|| Failure::invalid(format!("{view} has no earlier generation to go back to")))?;
        // A repeat of the command must not undo it.
        if let Some(active) = generations.active.filter(|active| *active < number) {
            let next = "a plain rebuild makes a newer one";
            return Err(Failure::invalid(format!("{view} has already gone back, to generation {active}: {next}")));
        }
        if !self.registrar.code().version(view, version).is_some_and(|code| generations.is_of(number, code)) {
            let need = format!("generation {number} of {view} needs version {version} of the projection, as it was");
            return Err(Failure::invalid(format!("{need}: deploy that first")));
        }
        Ok((number, version))
    }

    /// How a generation stands once its job has ended.
    pub async fn built(&self, view: &str, number: u32) -> Result<Built, Error> {
        let mut registry = self.registrar.read().await?;
        let generations = generations_of(&mut registry, view)?;
        if let Some(live) = generations.live().find(|live| live.number == number && live.complete) {
            return Ok(if live.is_candidate { Built::Held } else { Built::Serving });
        }
        let consumer = GenerationId::new(view, number).to_string();
        let mut failed = self.parked.parked(PARKED_STREAMS).await?;
        failed.retain(|work| work.consumer == consumer);
        Ok(if failed.is_empty() { Built::Interrupted } else { Built::Failed(failed) })
    }

    /// Deletes the rows of every generation that is neither served nor being built.
    ///
    /// The registry drops them first, so nobody can switch back to one that is half deleted. The Scan
    /// goes by the registry alone, so a repeat finishes what a killed run left.
    pub async fn remove_old(&self, view: &str) -> Result<Removed, Error> {
        let mut generations = Vec::new();
        let drop_retired = |registry: &mut Registry| {
            generations = generations_of(registry, view)?.remove_retired();
            Ok(())
        };
        let registry = self.registrar.amend(drop_retired).await?;
        let is_removed = |generation: GenerationId| generation.view == view && registry.has_removed(&generation.into());
        Ok(Removed { generations, items: self.rows.delete_generations(is_removed).await? })
    }

    /// Makes one stream's rows equal to a fold of its history, in each generation that is written.
    /// It holds that stream's rows and lines in memory.
    pub async fn redo_stream(&self, view: &str, stream: &StreamId) -> Result<Redone, Error> {
        let versions = || self.domain.views.iter().filter(|known| known.name == view);
        if versions().next().is_none() {
            return Err(match self.registrar.code().latest(view) {
                Some(_) => Error::Invalid(format!("{view} is an effect, and has no rows here: rebuild it whole")),
                None => no_view(view).into(),
            });
        }
        let registry = self.registrar.align_with_code().await?;
        let mut total = None::<Redone>;
        // The candidate comes first, so that it is never behind the generation that it replaces.
        for live in registry.views.get(view).into_iter().flat_map(|generations| generations.live()) {
            let is_fed = self.registrar.code().feeds(view, live);
            let Some(code) = versions().find(|known| known.version == live.version && is_fed) else { continue };
            if code.shared || code.has_pieces() {
                return Err(Error::Invalid(format!("many streams feed each row of {view}: rebuild it whole")));
            }
            if code.source != stream.aggregate() {
                return Err(Error::Invalid(format!("{view} follows {} streams, not {stream}", code.source)));
            }
            let redone = self.redo.stream(code, &GenerationId::new(view, live.number), stream).await?;
            let corrected = total.unwrap_or_default().corrected + redone.corrected;
            total = Some(Redone { version: redone.version, corrected });
        }
        total.ok_or_else(|| Error::Invalid(format!("this code lacks the version of {view} that is served")))
    }
}
