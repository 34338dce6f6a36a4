//! The steps of an adoption, in order.

use super::{
    adoption::{Adopted, Adoption, Arrivals, Checked, Entries, arrivals_in, check, write},
    copier::Copier,
};
use crate::{
    error::Error,
    failure::{Failure, Result},
    operate::{BuildAdmin, Rebuild},
};
use foldbook_core::erased::{Transformation, quoted};

impl Copier {
    /// Adopts what the store lacks of a source's events. `open` gives the source from its start, and is called twice.
    pub async fn adopt<'a>(&'a self, open: impl Fn() -> Entries<'a>, terms: Adoption<'_>) -> Result<Adopted, Error> {
        let through = self.prepare_to_adopt(terms).await?;
        let source = || arrivals_in(open(), &self.handles.domain, through);
        let mut checked = check(&self.handles, source(), terms).await?;
        if checked.report.problem_count == 0 && !terms.dry_run {
            self.write_checked(&mut checked, source(), terms).await?;
        }
        Ok(checked.report)
    }

    pub(super) async fn prepare_to_adopt(&self, terms: Adoption<'_>) -> Result<Option<Transformation>> {
        self.handles.aws.require_a_tenant()?;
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

    /// Unique values go first. After a kill, the streams that still lack events are then all that can lack any.
    pub(super) async fn write_checked(
        &self,
        checked: &mut Checked,
        source: Arrivals<'_>,
        terms: Adoption<'_>,
    ) -> Result<()> {
        self.handles.registrar.align_with_code().await?;
        if checked.report.new_events > 0 {
            checked.holdings.write(&self.handles).await?;
            write(&self.handles, source, &mut checked.courses, terms).await?;
        }
        checked.report.job = Some(
            BuildAdmin::new(&self.handles).start_reconcile(Rebuild { rate: terms.rate, ..Rebuild::default() }).await?,
        );
        Ok(())
    }
}
