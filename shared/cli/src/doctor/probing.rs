//! Sending the probe through the functions, round by round.

use super::{
    findings::{Check, Fault, Findings, require},
    functions::{Function, Functions},
    plan::{self, JOURNEYS, Journey, Step},
};
use crate::shutdown::until_stopped;
use foldbook::audit::{Attempt, Build, ProbeAnswer, ProbeRequest, Probes, Run};
use futures::future::join_all;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const POLL_EVERY: Duration = Duration::from_millis(100);
const NEEDS_A_STEP: &str = "it needs a step that has failed or was skipped";

struct Probe<'a> {
    findings: &'a Findings,
    probes: &'a Probes,
    functions: &'a Functions,
    run: Run,
    /// What some function has succeeded in.
    succeeded: Vec<Attempt>,
    wrapped_key: Option<String>,
}

/// What came of one invocation.
struct Reply {
    function: Function,
    took: Duration,
    answer: Result<ProbeAnswer, Fault>,
}

pub(super) async fn probe(findings: &Findings, probes: &Probes, functions: &Functions, wait: Duration) {
    let mut probe =
        Probe { findings, probes, functions, run: probes.new_probe(), succeeded: Vec::new(), wrapped_key: None };
    // Code that knows no probe would stop at its item in the events table.
    if !probe.greet().await {
        return findings.pass_over(Check::Append, "the probe goes on only once every function answers");
    }
    let mut outcome = Err(Fault::new("it was stopped before its end", "run it again"));
    let work = async {
        outcome = probe.write_and_wait(wait).await;
        Ok(())
    };
    if let Err(fault) = until_stopped(work).await.map_err(Fault::from).and(outcome) {
        findings.note(Check::Relay, "the probe", Duration::ZERO, Err(fault));
    }
    probe.clear_up().await;
}

impl Probe<'_> {
    async fn write_and_wait(&mut self, wait: Duration) -> Result<(), Fault> {
        self.probes.listen_for_probe(self.run).await?;
        let started = Instant::now();
        self.round(plan::WRITING).await;
        let journeys = Vec::from_iter(JOURNEYS.iter().filter(|journey| self.has_begun(journey)));
        let give_up = Instant::now() + wait;
        join_all(journeys.into_iter().map(|journey| self.wait_for(journey, started, give_up))).await;
        self.round(plan::FOLLOWING).await;
        Ok(())
    }

    /// Whatever is skipped or has failed, nothing of the probe stays among the commits.
    async fn clear_up(&mut self) {
        self.round(plan::CLEARING).await;
        let started = Instant::now();
        let clear = async {
            if !self.succeeded.contains(&Attempt::Delete) {
                self.probes.delete_probe_item(self.run).await?;
            }
            self.probes.end_probe(self.run).await
        };
        if let Err(error) = clear.await {
            self.findings.note(Check::Cleanup, "the probe's items", started.elapsed(), Err(error.into()));
        }
    }

    /// Says whether every function has answered.
    async fn greet(&mut self) -> bool {
        let everyone = Function::ALL.into_iter().filter(|function| self.functions.has(*function));
        let steps = Vec::from_iter(plan::GREETING.iter().filter(|step| self.can_take(step)));
        let replies = join_all(everyone.map(|function| self.ask(function, &steps))).await;
        // A local stack's functions are this very program. The code of `dev` shows when the probe reaches it.
        if matches!(self.functions, Functions::Deployed(_)) && self.findings.wants(Check::Code) {
            for Reply { function, took, answer } in &replies {
                let Ok(answer) = answer else { continue };
                self.findings.note(Check::Code, &function.to_string(), *took, self.is_this_code(&answer.build));
            }
        }
        self.take_in(&steps, &replies);
        replies.iter().all(|reply| reply.answer.is_ok())
    }

    /// Invokes each function that has a part in the steps, side by side.
    async fn round(&mut self, steps: &[Step]) {
        let steps = Vec::from_iter(steps.iter().filter(|step| self.can_take(step)));
        let has_a_part =
            |function: &Function| self.functions.has(*function) && steps.iter().any(|step| step.by.contains(function));
        let replies =
            join_all(Function::ALL.into_iter().filter(has_a_part).map(|function| self.ask(function, &steps))).await;
        self.take_in(&steps, &replies);
    }

    fn can_take(&self, step: &Step) -> bool {
        let is_there = match (step.attempt, self.functions) {
            (Attempt::CallWorker, functions) => functions.has(Function::Worker),
            // A local stack has no jobs queue, and no roles.
            (
                Attempt::CallJob | Attempt::DenyAppend | Attempt::DenyChange | Attempt::DenyDelete,
                Functions::Local { .. },
            ) => false,
            _ => true,
        };
        if !is_there || !self.findings.wants(step.check) {
            return false;
        }
        let is_ready = step.after.is_none_or(|earlier| self.succeeded.contains(&earlier));
        if !is_ready {
            self.findings.pass_over(step.check, NEEDS_A_STEP);
        }
        is_ready
    }

    async fn ask(&self, function: Function, steps: &[&Step]) -> Reply {
        let attempts = steps.iter().filter(|step| step.by.contains(&function)).map(|step| step.attempt).collect();
        let started = Instant::now();
        let request = ProbeRequest { run: self.run, attempts, wrapped_key: self.wrapped_key.clone() };
        let answer = self.functions.ask(function, request).await;
        Reply { function, took: started.elapsed(), answer }
    }

    fn take_in(&mut self, steps: &[&Step], replies: &[Reply]) {
        for Reply { function, took, answer } in replies {
            match answer {
                Ok(answer) => self.wrapped_key = self.wrapped_key.take().or_else(|| answer.wrapped_key.clone()),
                Err(fault) => self.findings.note(Check::Code, &function.to_string(), *took, Err(fault.clone())),
            }
        }
        steps.iter().for_each(|step| self.take_in_step(step, replies));
    }

    /// Each function that failed gets a line, and the others share one, with the time of the slowest.
    fn take_in_step(&mut self, step: &Step, replies: &[Reply]) {
        let mut passed = Vec::new();
        let mut slowest = Duration::ZERO;
        for Reply { function, answer, .. } in replies {
            let mut outcomes = answer.iter().flat_map(|answer| &answer.outcomes);
            let Some(outcome) = outcomes.find(|outcome| outcome.attempt == step.attempt) else { continue };
            let took = Duration::from_millis(outcome.milliseconds);
            if let Some(cause) = &outcome.error {
                let fault = Fault::new(cause, self.mend_for(step, *function));
                self.findings.note(step.check, &format!("{}: {}", step.deed, function.name()), took, Err(fault));
            } else {
                passed.push(function.name());
                slowest = slowest.max(took);
            }
        }
        if !passed.is_empty() {
            self.succeeded.push(step.attempt);
            self.findings.note(step.check, &format!("{}: {}", step.deed, passed.join(", ")), slowest, Ok(()));
        }
    }

    fn mend_for(&self, step: &Step, function: Function) -> String {
        let older = "If the template is an older one, run `foldbook upgrade` and deploy";
        match self.functions {
            Functions::Deployed(_) => format!("{function:?}Role must have {}. {older}", step.needs),
            Functions::Local { .. } => "see that the data folder, and any outside DynamoDB, can be written".into(),
        }
    }

    fn is_this_code(&self, Build(theirs): &Build) -> Result<(), Fault> {
        let Build(ours) = self.probes.build();
        let only_there = theirs.difference(&ours).map(|part| format!("only it has {part}"));
        let only_here = ours.difference(theirs).map(|part| format!("only this program has {part}"));
        let differences = Vec::from_iter(only_there.chain(only_here)).join("; ");
        require(
            differences.is_empty(),
            &differences,
            "deploy this code, or run the program that was built with the deployed code",
        )
    }
}

/// The probe's way through the triggers.
impl Probe<'_> {
    fn has_begun(&self, journey: &Journey) -> bool {
        if !self.findings.wants(journey.check) {
            return false;
        }
        match (self.functions, journey.start) {
            (Functions::Local { is_served: false, .. }, _) if journey.to == Function::Relay => {
                self.findings.pass_over(journey.check, "`foldbook dev` is not running");
                false
            }
            (_, Some(start)) if self.succeeded.contains(&start) => true,
            (Functions::Local { .. }, _) if journey.to != Function::Relay => false,
            (_, Some(_)) if self.functions.has(journey.to) => {
                self.findings.pass_over(journey.check, NEEDS_A_STEP);
                false
            }
            (_, Some(_)) => false,
            (_, None) => true,
        }
    }

    async fn wait_for(&self, journey: &Journey, started: Instant, give_up: Instant) {
        let outcome = self.arrival(journey, give_up).await;
        let part = format!("get the probe through {}: {}", journey.through, journey.to.name());
        self.findings.note(journey.check, &part, started.elapsed(), outcome);
    }

    async fn arrival(&self, journey: &Journey, give_up: Instant) -> Result<(), Fault> {
        if let (None, Functions::Deployed(stack)) = (journey.start, self.functions) {
            self.probes.send_probe_to_inbox(self.run, stack.id_of("InboxQueue")?).await?;
        }
        loop {
            let is_last = Instant::now() >= give_up;
            match self.probes.probe_arrivals(self.run).await?.get(&journey.way) {
                Some(build) if self.findings.wants(Check::Code) => return self.is_this_code(build),
                Some(_) => return Ok(()),
                None if is_last => return Err(self.not_arrived()),
                None => sleep(POLL_EVERY).await,
            }
        }
    }

    fn not_arrived(&self) -> Fault {
        let mend = match self.functions {
            Functions::Deployed(_) => {
                "see the check `mapping`, and the function's log. Behind a backlog, or just after a deploy, raise --wait"
            }
            Functions::Local { .. } => "start `foldbook dev` of this release, without --no-relay",
        };
        Fault::new("the probe did not arrive in time", mend)
    }
}
