//! The clients, the clock and the random source of one deployment.

use super::{concurrency::lock, metrics::Metrics};
use aws_config::{SdkConfig, retry::RetryConfig, stalled_stream_protection::StalledStreamProtectionConfig};
use foldbook_core::Timestamp;
use rand::{Rng, SeedableRng, rngs::StdRng};
use std::{
    sync::{Arc, Mutex, OnceLock},
    time::{Duration, SystemTime, UNIX_EPOCH},
};
use tokio::{sync::Semaphore, time::sleep};

/// Each call holds a connection, and Lambda allows 1,024 open files. The SDK also keeps idle
/// connections, up to this many for each service.
const MAX_CALLS_IN_FLIGHT: usize = 128;

type Variables = dyn Fn(&str) -> Option<String> + Send + Sync;
/// Ended spans that wait to be exported, in OTLP's JSON form.
pub(super) type Spans = Mutex<Vec<serde_json::Value>>;

/// The names of one deployment's resources. The template passes them to each function.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Resources {
    /// The table of commits.
    pub events_table: String,
    /// The table of positions, snapshots, timers, inbox records and the feed.
    pub state_table: String,
    /// The table of views' rows.
    pub views_table: String,
    /// The table of data keys and unique claims.
    pub keys_table: String,
    /// The SNS FIFO topic for integration events.
    pub topic_arn: String,
    /// The queue that spreads rebuilds over Lambda. Without one, they run in the calling process.
    pub jobs_queue_url: Option<String>,
    /// The queue that hands effects, long catch-ups and near timers to workers.
    pub work_queue_url: String,
    /// The address of the WebSocket API that sends live notices, with its stage. Without one, nothing can be watched.
    pub live_url: Option<String>,
    /// The bucket of archived commits, erasures and failed relay batches.
    pub bucket: String,
    /// The KMS key that wraps each tenant's key.
    pub kms_key: String,
    /// The ARN of a further KMS key that opens them, which may lie in another Region or account.
    pub second_kms_key: Option<String>,
    /// How many partitions the feed has, up to 64. Zero turns it off.
    pub feed_partitions: u32,
    /// What the names of the app's settings start with in SSM and Secrets Manager: `/foldbook/STACK`.
    /// Without it, neither is asked.
    pub settings_path: Option<String>,
    /// Switches tenants on: the claim of a token that names its holder's tenant.
    pub tenant_claim: Option<String>,
    /// The CloudFormation stack that deploys this code. A store is migrated only once that can no longer roll back.
    pub stack: Option<String>,
    /// The changes of settings that are meant, each as `NAME=NEW_VALUE`, with spaces between them.
    pub confirmed: String,
}

impl Resources {
    /// The main one first.
    pub(crate) fn kms_keys(&self) -> Vec<String> {
        [&self.kms_key].into_iter().chain(&self.second_kms_key).cloned().collect()
    }

    pub(crate) fn confirms(&self, change: &str) -> bool {
        self.confirmed.split_whitespace().any(|confirmed| confirmed == change)
    }
}

/// A deployment as a process sees it. Nothing else in the library touches the environment, the
/// wall clock or a random source, so a test can replay any run.
pub struct Platform {
    pub(crate) resources: Resources,
    pub(crate) dynamodb: aws_sdk_dynamodb::Client,
    config: SdkConfig,
    pub(super) variables: Box<Variables>,
    cloudformation: OnceLock<aws_sdk_cloudformation::Client>,
    sockets: OnceLock<aws_sdk_apigatewaymanagement::Client>,
    sns: OnceLock<aws_sdk_sns::Client>,
    sqs: OnceLock<aws_sdk_sqs::Client>,
    s3: OnceLock<aws_sdk_s3::Client>,
    kms: OnceLock<aws_sdk_kms::Client>,
    ssm: OnceLock<aws_sdk_ssm::Client>,
    secrets_manager: OnceLock<aws_sdk_secretsmanager::Client>,
    clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    wait: Box<dyn Fn(Duration) -> Duration + Send + Sync>,
    random: Mutex<StdRng>,
    pub(super) calls_in_flight: Semaphore,
    pub(crate) metrics: Metrics,
    pub(super) spans: OnceLock<Option<Spans>>,
    /// It keeps its connection to the collector from one export to the next.
    #[cfg(feature = "opentelemetry")]
    pub(super) collector: OnceLock<aws_smithy_http_client::Connector>,
}

impl Platform {
    /// Reaches `resources` with the credentials, region and endpoints of `config`.
    pub fn new(config: &SdkConfig, resources: Resources) -> Self {
        // One retry policy, ours: it knows when a failed write may have landed.
        let config = (config.to_builder().retry_config(RetryConfig::disabled()))
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .build();
        // DynamoDB's client puts its own four attempts in place of a shared setting.
        let dynamodb = aws_sdk_dynamodb::config::Builder::from(&config).retry_config(RetryConfig::disabled());
        Self {
            resources,
            dynamodb: aws_sdk_dynamodb::Client::from_conf(dynamodb.build()),
            config,
            variables: Box::new(|_| None),
            cloudformation: OnceLock::new(),
            sockets: OnceLock::new(),
            sns: OnceLock::new(),
            sqs: OnceLock::new(),
            s3: OnceLock::new(),
            kms: OnceLock::new(),
            ssm: OnceLock::new(),
            secrets_manager: OnceLock::new(),
            clock: Arc::new(|| Timestamp::default() + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()),
            wait: Box::new(|span| span),
            random: Mutex::new(rand::make_rng()),
            calls_in_flight: Semaphore::new(MAX_CALLS_IN_FLIGHT),
            metrics: Metrics::default(),
            spans: OnceLock::new(),
            #[cfg(feature = "opentelemetry")]
            collector: OnceLock::new(),
        }
    }

    /// Has settings looked for here first, as with `|name| std::env::var(name).ok()`.
    #[doc(hidden)]
    pub fn with_variables(mut self, variables: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Self {
        self.variables = Box::new(variables);
        self
    }

    /// Replaces the wall clock.
    #[doc(hidden)]
    pub fn with_clock(mut self, clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        self.clock = Arc::new(clock);
        self
    }

    /// Says how long it really takes for this much time to pass in the deployment's other processes: no time where
    /// there are none, or where a test moves their clock.
    #[doc(hidden)]
    pub fn with_wait_for_others(mut self, wait: impl Fn(Duration) -> Duration + Send + Sync + 'static) -> Self {
        self.wait = Box::new(wait);
        self
    }

    /// Makes ids and nonces predictable. For tests only; no two instances may share a seed.
    #[doc(hidden)]
    pub fn with_seed(mut self, seed: u64) -> Self {
        self.random = Mutex::new(StdRng::seed_from_u64(seed));
        self
    }

    /// Lowers the bound on calls in flight, so that a small test can reach it.
    #[doc(hidden)]
    pub fn with_calls_in_flight(mut self, most: usize) -> Self {
        self.calls_in_flight = Semaphore::new(most.clamp(1, MAX_CALLS_IN_FLIGHT));
        self
    }

    pub(crate) fn now(&self) -> Timestamp {
        (self.clock)()
    }

    /// Lets this much time pass in the deployment's other processes.
    pub(crate) async fn wait_for_others(&self, span: Duration) {
        sleep((self.wait)(span)).await;
    }

    pub(crate) fn random<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        lock(&self.random).fill_bytes(&mut bytes);
        bytes
    }

    /// Waits for a random time under 10 ms, doubled this many times but at most six.
    pub(crate) async fn pause(&self, doublings: u32) {
        let ceiling = 10u32 << doublings.min(6);
        sleep(Duration::from_millis((u32::from_le_bytes(self.random()) % ceiling).into())).await;
    }

    pub(crate) fn cloudformation(&self) -> &aws_sdk_cloudformation::Client {
        self.cloudformation.get_or_init(|| aws_sdk_cloudformation::Client::new(&self.config))
    }

    /// None if live notices are off. Messages are posted to the address at which pages connect, over HTTP.
    pub(crate) fn sockets(&self) -> Option<&aws_sdk_apigatewaymanagement::Client> {
        let url = self.resources.live_url.as_ref()?;
        Some(self.sockets.get_or_init(|| {
            let config = aws_sdk_apigatewaymanagement::config::Builder::from(&self.config);
            aws_sdk_apigatewaymanagement::Client::from_conf(
                config.endpoint_url(url.replace("wss://", "https://")).build(),
            )
        }))
    }

    pub(crate) fn sns(&self) -> &aws_sdk_sns::Client {
        self.sns.get_or_init(|| aws_sdk_sns::Client::new(&self.config))
    }

    pub(crate) fn sqs(&self) -> &aws_sdk_sqs::Client {
        self.sqs.get_or_init(|| aws_sdk_sqs::Client::new(&self.config))
    }

    pub(crate) fn kms(&self) -> &aws_sdk_kms::Client {
        self.kms.get_or_init(|| aws_sdk_kms::Client::new(&self.config))
    }

    /// KMS answers only in a key's own Region.
    pub(crate) fn kms_for(&self, key: &str) -> aws_sdk_kms::Client {
        match key.split(':').nth(3).filter(|region| self.config.region().is_some_and(|own| own.as_ref() != *region)) {
            None => self.kms().clone(),
            Some(region) => {
                let config =
                    aws_sdk_kms::config::Builder::from(&self.config).region(aws_config::Region::new(region.to_owned()));
                aws_sdk_kms::Client::from_conf(config.build())
            }
        }
    }

    pub(super) fn ssm(&self) -> &aws_sdk_ssm::Client {
        self.ssm.get_or_init(|| aws_sdk_ssm::Client::new(&self.config))
    }

    pub(super) fn secrets_manager(&self) -> &aws_sdk_secretsmanager::Client {
        self.secrets_manager.get_or_init(|| aws_sdk_secretsmanager::Client::new(&self.config))
    }

    pub(super) fn s3(&self) -> &aws_sdk_s3::Client {
        self.s3.get_or_init(|| {
            // A local endpoint has no host name for each bucket.
            let local = self.config.endpoint_url().is_some();
            let config = aws_sdk_s3::config::Builder::from(&self.config).force_path_style(local);
            aws_sdk_s3::Client::from_conf(config.build())
        })
    }
}
