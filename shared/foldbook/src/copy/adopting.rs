//! A file or another library's table as a source of the pipeline.

use super::{
    adoption::{Adopted, Adoption, Arrivals, Checked, Entries, Provenance, arrivals_in, check, write},
    copier::Copier,
    pipeline::{Brought, CopyPlan, HistorySource},
};
use crate::{
    error::Error,
    failure::{Failure, Result},
    tenants::{Intake, removed},
};
use foldbook_core::erased::{Transformation, quoted};

struct ForeignSource<'a, F> {
    copier: &'a Copier,
    /// Gives the events from their start.
    arrivals: F,
    terms: Adoption<'a>,
}

impl<'a, F: Fn() -> Arrivals<'a>> HistorySource for ForeignSource<'_, F> {
    type Findings = Checked;

    async fn check(&mut self) -> Result<Checked> {
        check(&self.copier.handles, (self.arrivals)(), Provenance::AnotherSystem, self.terms).await
    }

    fn plan(&self, checked: &Checked) -> Option<CopyPlan> {
        let plan = self.copier.plan_for(checked, "adopt", self.terms)?;
        Some(CopyPlan { may_have_news: checked.report.new_events + checked.report.erased > 0, ..plan })
    }

    async fn write(&mut self, checked: &mut Checked) -> Result<Brought> {
        self.copier.write_checked(checked, (self.arrivals)(), self.terms).await.map(|()| Brought::default())
    }
}

impl Copier {
    /// Adopts what the store lacks of a source's events. `open` gives the source from its start, and is called up to
    /// three times.
    pub async fn adopt<'a>(&'a self, open: impl Fn() -> Entries<'a>, terms: Adoption<'_>) -> Result<Adopted, Error> {
        let through = self.prepare_to_adopt(terms).await?;
        let arrivals = || arrivals_in(open(), &self.handles.domain, through);
        let (checked, ending) = Box::pin(self.bring_in(&mut ForeignSource { copier: self, arrivals, terms })).await?;
        Ok(Adopted { ending, ..checked.report })
    }

    pub(super) async fn prepare_to_adopt(&self, terms: Adoption<'_>) -> Result<Option<Transformation>> {
        self.handles.aws.require_a_tenant()?;
        if self.handles.aws.is_removed().await? {
            return Err(removed(&self.handles.aws.tenant));
        }
        if terms.rate == Some(0) {
            return Err(Failure::invalid("a rate must be at least 1"));
        }
        let all = &self.handles.domain.transformations;
        let find = |name| {
            let known = Vec::from_iter(all.iter().map(|known| known.name));
            let unknown =
                || Failure::not_found(format!("there is no transformation {}; the app has {known:?}", quoted(name)));
            all.iter().find(|known| known.name == name).copied().ok_or_else(unknown)
        };
        terms.through.map(find).transpose()
    }

    pub(super) fn plan_for(&self, checked: &Checked, command: &str, terms: Adoption<'_>) -> Option<CopyPlan> {
        let Adopted { events, span, .. } = checked.report;
        let intake = Intake { command: command.into(), events, from: span.map(|[first, _]| first) };
        let plan = CopyPlan {
            intakes: [(self.handles.aws.tenant.clone(), intake)].into(),
            may_have_news: true,
            rate: terms.rate,
        };
        (checked.report.problem_count == 0 && !terms.dry_run).then_some(plan)
    }

    /// Unique values go before events. After a kill, the streams that still lack events are then all that can lack any.
    pub(super) async fn write_checked(
        &self,
        checked: &mut Checked,
        source: Arrivals<'_>,
        terms: Adoption<'_>,
    ) -> Result<()> {
        self.handles.registrar.align_with_code().await?;
        checked.erasures.write(&self.handles).await?;
        if checked.report.new_events > 0 {
            checked.holdings.write(&self.handles).await?;
            write(&self.handles, source, &mut checked.courses, terms).await?;
        }
        Ok(())
    }
}
