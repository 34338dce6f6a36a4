//! Putting the modules together. Each struct is given what it needs here, and can reach nothing else.

use crate::{
    aws::{Aws, Records},
    commands::{Commands, UniqueValues},
    erasure::Eraser,
    feed::{FeedLog, FeedReader, FeedRepair, FeedWriter},
    inbox::{Bodies, Errands, Inbox, Reception, Shelf},
    log::{Archiver, Log},
    maintenance::{Attention, FailedBatches, Maintenance, ScheduledArchiver},
    outbox::{Messages, Past, Resender},
    probe::{Arrivals, Prober},
    process::Process,
    progress::{PositionRecords, Registrar},
    reactions::{Effects, Refusals, Sagas, Timers},
    relay::{
        CatchUp, Consumers, Firing, Jobs, Parking, Relay, Relays, Segments, Skipping, StreamRecords, Summoned, Workers,
    },
    streams::{Aggregates, History, Snapshots, Streams},
    tenants::PerTenant,
    vault::Vault,
    views::{Redo, RowsTable, Serving, ViewReader, ViewWriter},
    work::WorkQueue,
};
use foldbook_core::{Tenant, erased::Domain};
use std::sync::Arc;

/// The parts as one tenant has them, or the whole stack. They hold no state but the process's, so they are made
/// for each request or batch. Only the library's edges see this: `operate`, `store`, `http` and `lambda`.
pub(crate) struct Modules {
    pub process: Arc<Process>,
    pub domain: Arc<Domain>,
    pub aws: Arc<Aws>,
    pub records: Records,
    pub log: Log,
    pub vault: Arc<Vault>,
    pub aggregates: Aggregates,
    pub snapshots: Snapshots,
    pub streams: Arc<Streams>,
    pub commands: Arc<Commands>,
    pub registrar: Arc<Registrar>,
    pub positions: PositionRecords,
    pub timers: Timers,
    pub refusals: Refusals,
    pub consumers: Arc<Consumers>,
    pub feed_writer: Arc<FeedWriter>,
    pub relay: Arc<Relay>,
    pub parking: Arc<Parking>,
    pub inbox: Arc<Inbox>,
}

/// The parts that others share.
impl Modules {
    /// Those of the whole stack.
    pub fn new(process: &Arc<Process>) -> Self {
        Self::on(process, process.aws.clone())
    }

    pub fn of(&self, tenant: &Tenant) -> Self {
        Self::on(&self.process, Arc::new(self.aws.for_tenant(tenant)))
    }

    pub fn per_tenant<T: 'static>(&self, pick: fn(Self) -> T) -> PerTenant<T> {
        let process = self.process.clone();
        let make = Box::new(move |tenant: &Tenant| pick(Self::on(&process, Arc::new(process.aws.for_tenant(tenant)))));
        PerTenant { leases: self.process.leases.clone(), make }
    }

    fn on(process: &Arc<Process>, aws: Arc<Aws>) -> Self {
        let Process { domain, settings, registrar, outbox, .. } = &**process;
        let feed_partitions = aws.resources.feed_partitions;
        let records = Records::new(&aws);
        let log = Log::new(&aws);
        let vault = Arc::new(Vault::new(&aws, &process.unwrapped));

        let aggregates = Aggregates::new(domain);
        let snapshots = Snapshots { records: records.clone(), log: log.clone(), aggregates: aggregates.clone() };
        let streams = Arc::new(Streams::new(&aws, &snapshots, &process.streams));
        let commands = Arc::new(Commands::new(&aws, &snapshots, &streams, &vault));

        let positions = PositionRecords { records: records.clone() };
        let timers = Timers { records: records.clone(), vault: vault.clone(), queue: WorkQueue { aws: aws.clone() } };
        let refusals = Refusals { aws: aws.clone(), records: records.clone() };
        let messages = Messages { domain: domain.clone(), has_tenants: aws.tenancy.is_on };
        let consumers = Arc::new(Consumers {
            aws: aws.clone(),
            domain: domain.clone(),
            feed_partitions,
            views: ViewWriter::new(&RowsTable { aws: aws.clone() }, &positions, &process.shared_rows),
            messages: messages.clone(),
            outbox: outbox.clone(),
            sagas: Sagas { commands: commands.clone(), timers: timers.clone(), refusals: refusals.clone() },
            effects: Effects {
                commands: commands.clone(),
                vault: vault.clone(),
                settings: settings.clone(),
                refusals: refusals.clone(),
                slots: process.slots.clone(),
            },
        });
        let feed_log = FeedLog { records: records.clone(), partitions: feed_partitions };
        let feed_writer = Arc::new(FeedWriter::new(&aws, &feed_log, &positions, &process.tails));

        let relay = Arc::new(Relay {
            log: log.clone(),
            aggregates: aggregates.clone(),
            registrar: registrar.clone(),
            catch_up: CatchUp::new(&aws, &consumers, &snapshots, &positions, registrar, &process.states),
            feed: feed_writer.clone(),
        });
        let parking = Arc::new(Parking { aws: aws.clone(), relay: relay.clone(), positions: positions.clone() });

        let past = Past {
            log: log.clone(),
            aggregates: aggregates.clone(),
            positions: positions.clone(),
            registrar: registrar.clone(),
            messages,
        };
        let resender = Resender { aws: aws.clone(), past, outbox: outbox.clone() };
        let bodies = Bodies { aws: aws.clone(), records: records.clone(), vault: vault.clone() };
        let shelf = Shelf { aws: aws.clone(), records: records.clone(), bodies };
        let inbox = Arc::new(Inbox {
            aws: aws.clone(),
            domain: domain.clone(),
            errands: Errands { domain: domain.clone(), shelf: shelf.clone(), settings: settings.clone(), resender },
            shelf,
            registrar: registrar.clone(),
            commands: commands.clone(),
        });

        Self {
            process: process.clone(),
            domain: domain.clone(),
            aws,
            records,
            log,
            vault,
            aggregates,
            snapshots,
            streams,
            commands,
            registrar: registrar.clone(),
            positions,
            timers,
            refusals,
            consumers,
            feed_writer,
            relay,
            parking,
            inbox,
        }
    }
}

/// The parts that only an edge calls. Each is made when it is needed.
impl Modules {
    pub fn archiver(&self) -> Archiver {
        Archiver { log: self.log.clone() }
    }

    pub fn history(&self) -> History {
        History { log: self.log.clone(), aggregates: self.aggregates.clone(), vault: self.vault.clone() }
    }

    pub fn unique_values(&self) -> UniqueValues {
        UniqueValues { records: self.records.clone(), aggregates: self.aggregates.clone() }
    }

    pub fn eraser(&self) -> Eraser {
        Eraser {
            aws: self.aws.clone(),
            log: self.log.clone(),
            aggregates: self.aggregates.clone(),
            streams: self.streams.clone(),
            vault: self.vault.clone(),
            inbox: self.inbox.clone(),
        }
    }

    pub fn attention(&self) -> Attention {
        Attention {
            aws: self.aws.clone(),
            positions: self.positions.clone(),
            refusals: self.refusals.clone(),
            shelf: self.inbox.shelf.clone(),
            timers: self.timers.clone(),
        }
    }

    pub fn rows_table(&self) -> RowsTable {
        RowsTable { aws: self.aws.clone() }
    }

    pub fn view_reader(&self) -> ViewReader {
        let serving = Serving {
            domain: self.domain.clone(),
            positions: self.positions.clone(),
            registrar: self.registrar.clone(),
            streams: self.streams.clone(),
        };
        ViewReader { serving, table: self.rows_table(), vault: self.vault.clone() }
    }

    pub fn redo(&self) -> Redo {
        Redo {
            log: self.log.clone(),
            aggregates: self.aggregates.clone(),
            table: self.rows_table(),
            positions: self.positions.clone(),
        }
    }

    fn feed_log(&self) -> FeedLog {
        FeedLog { records: self.records.clone(), partitions: self.aws.resources.feed_partitions }
    }

    pub fn feed_reader(&self) -> FeedReader {
        FeedReader { feed: self.feed_log(), history: self.history() }
    }

    pub fn feed_repair(&self) -> FeedRepair {
        FeedRepair {
            log: self.log.clone(),
            feed: self.feed_log(),
            writer: self.feed_writer.clone(),
            positions: self.positions.clone(),
        }
    }

    pub fn skipping(&self) -> Skipping {
        Skipping {
            aws: self.aws.clone(),
            records: self.records.clone(),
            log: self.log.clone(),
            positions: self.positions.clone(),
            registrar: self.registrar.clone(),
        }
    }

    fn firing(&self) -> Firing {
        Firing {
            aws: self.aws.clone(),
            timers: self.timers.clone(),
            relay: self.relay.clone(),
            positions: self.positions.clone(),
            commands: self.commands.clone(),
            refusals: self.refusals.clone(),
        }
    }
}

/// The parts that work for the whole stack, whichever tenant's modules they are asked of.
impl Modules {
    fn relays(&self) -> Relays {
        let aws = self.process.aws.clone();
        let positions = PositionRecords { records: Records::new(&aws) };
        Relays { aws, positions, tenants: self.per_tenant(|modules| modules.parking) }
    }

    pub fn jobs(&self) -> Jobs {
        let Self { aws, records, log, aggregates, registrar, positions, consumers, .. } = Self::new(&self.process);
        let workers = Workers {
            aws: aws.clone(),
            log: log.clone(),
            aggregates,
            registrar: registrar.clone(),
            relays: self.relays(),
            consumers,
            segments: Segments { records, registrar: registrar.clone() },
        };
        Jobs { aws, log, registrar, positions, workers }
    }

    pub fn stream_records(&self) -> StreamRecords {
        let jobs = self.jobs();
        let (aws, log, aggregates) = (jobs.aws.clone(), jobs.log.clone(), self.aggregates.clone());
        StreamRecords { aws, log, aggregates, relays: self.relays(), jobs }
    }

    pub fn summoned(&self) -> Summoned {
        Summoned { tenants: self.per_tenant(|modules| modules.firing()) }
    }

    pub fn reception(&self) -> Reception {
        Reception { inbox: Self::new(&self.process).inbox, tenants: self.per_tenant(|modules| modules.inbox) }
    }

    pub fn failed_batches(&self) -> FailedBatches {
        FailedBatches { aws: self.process.aws.clone(), relays: self.relays() }
    }

    pub fn maintenance(&self) -> Maintenance {
        let whole = Self::new(&self.process);
        Maintenance {
            firing: whole.firing(),
            firings: self.per_tenant(|modules| modules.firing()),
            attention: whole.attention(),
            aws: whole.aws,
            timers: whole.timers,
            relays: self.relays(),
            jobs: self.jobs(),
            reception: self.reception(),
            failed_batches: self.failed_batches(),
        }
    }

    pub fn prober(&self) -> Prober {
        let Process { aws, domain, registrar, outbox, .. } = &*self.process;
        Prober { aws: aws.clone(), domain: domain.clone(), registrar: registrar.clone(), outbox: outbox.clone() }
    }

    pub fn arrivals(&self) -> Arrivals {
        let Process { aws, domain, .. } = &*self.process;
        Arrivals { aws: aws.clone(), domain: domain.clone(), records: Records::new(aws) }
    }

    pub fn scheduled_archiver(&self) -> ScheduledArchiver {
        let Self { records, log, .. } = Self::new(&self.process);
        ScheduledArchiver { records, log, archivers: self.per_tenant(|modules| modules.archiver()) }
    }
}
