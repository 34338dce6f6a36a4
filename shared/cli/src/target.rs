//! Which deployment a command works on.

use crate::{
    causes,
    local::{self, Folder},
};
use anyhow::{Result, anyhow, bail};
use aws_config::{BehaviorVersion, SdkConfig};
use foldbook::{
    Platform, Resources, Store,
    lambda::handlers,
    operate::{BuildAdmin, Tables, TenantAdmin},
};
use foldbook_core::{App, Tenant};
use std::{
    path::{Path, PathBuf},
    time::Duration,
};

/// The data folder when none is named.
pub(crate) const DEFAULT_DATA_DIR: &str = ".foldbook";

/// The flags that name a deployment. With none, it is the local stack in `.foldbook`.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Target")]
pub struct Target {
    /// A deployed stack. The usual AWS profile and region rules apply
    #[arg(long, value_name = "NAME", conflicts_with_all = ["dynamodb_endpoint", "data_dir"], global = true)]
    pub stack: Option<String>,
    /// A local stack whose tables lie in this DynamoDB, such as DynamoDB Local
    #[arg(long, value_name = "URL", global = true)]
    pub dynamodb_endpoint: Option<String>,
    /// A local stack's data folder, whether or not `dev` is running there [default: .foldbook]
    #[arg(long, value_name = "DIR", global = true)]
    pub data_dir: Option<PathBuf>,
    /// Only this tenant. Without it, lists cover all tenants, and a name is the default tenant's
    #[arg(long, value_name = "NAME", global = true)]
    pub tenant: Option<Tenant>,
}

/// An open deployment. Keep it for as long as its store is used: it may hold a data folder.
pub struct Connection {
    /// The app on that deployment.
    pub store: Store,
    /// For further SDK clients.
    pub config: SdkConfig,
    /// The deployment's names.
    pub resources: Resources,
    _folder: Option<Folder>,
}

impl Target {
    /// Opens the deployment. Its data folder and its tenant must exist, so that a typo is not reported as an empty store.
    pub async fn open(&self, app: App) -> Result<Connection> {
        self.require_a_store()?;
        let connection = self.open_or_create(app).await?;
        if self.tenant.is_some() {
            TenantAdmin::of(&connection.store).require_known().await?;
        }
        Ok(connection)
    }

    /// Like [`Target::open`], for a command that says itself whether the app fits. It migrates nothing.
    pub(crate) async fn open_for_any_app(&self, app: App) -> Result<Connection> {
        self.require_a_store()?;
        Connection::new(app, self.find_with_its_claim().await?.0)
    }

    fn require_a_store(&self) -> Result<()> {
        if self.stack.is_none() && self.dynamodb_endpoint.is_none() && !Folder::exists(self.folder()) {
            let hint = "name a target with --stack, --data-dir or --dynamodb-endpoint";
            bail!("there is no local stack in {:?}: {hint}", self.folder());
        }
        Ok(())
    }

    /// The deployment, and the name of the app that has worked on it.
    async fn find_with_its_claim(&self) -> Result<(Deployment, Option<String>)> {
        let mut deployment = self.find().await?;
        // Reading the registry needs none of the app's code.
        let reader = Store::new(App::new("reader").built_from(""), deployment.platform())?;
        let recorded = BuildAdmin::of(&reader).registry().await?;
        // A stack's parameter may be that of a deploy which is yet refused, so it counts only until a function has run.
        let of_a_new_stack = deployment.resources.tenant_claim.take().filter(|_| recorded.app.is_none());
        deployment.resources.tenant_claim = recorded.tenant_claim.or(of_a_new_stack);
        Ok((deployment, recorded.app))
    }

    /// Like [`Target::open`], but makes a data folder that is missing, and takes a new tenant.
    pub async fn open_or_create(&self, app: App) -> Result<Connection> {
        self.connect(|deployment| Connection::new(app, deployment)).await
    }

    /// Like [`Target::open_or_create`], for the app of `other`. A new local stack takes on its tenants.
    pub(crate) async fn open_or_create_beside(&self, other: &Connection) -> Result<Connection> {
        let connect = |mut deployment: Deployment| {
            if deployment.folder.is_some() && deployment.resources.tenant_claim.is_none() {
                deployment.resources.tenant_claim.clone_from(&other.resources.tenant_claim);
            }
            Ok(Connection::of(other.store.beside(deployment.platform())?, deployment))
        };
        self.connect(connect).await
    }

    async fn connect(&self, with: impl FnOnce(Deployment) -> Result<Connection>) -> Result<Connection> {
        let (deployment, recorded_app) = self.find_with_its_claim().await?;
        let mut connection = with(deployment)?;
        // Another app's code would skip this one's rules, and mark its views as behind.
        let ours = connection.store.domain().name;
        if let Some(theirs) = recorded_app.filter(|theirs| theirs != ours) {
            bail!("that store is of the app {theirs:?}, and this program is {ours:?}: use the app's own");
        }
        // Where another process may serve the store, only a new `dev` shows that the older code is meant to stop.
        let is_embedded =
            self.stack.is_none() && self.dynamodb_endpoint.is_none() && Folder::endpoint(self.folder()).is_none();
        if is_embedded && !Folder::is_served(self.folder()) {
            handlers::migrate(&connection.store, handlers::OlderCode::IsGone).await?;
        }
        if let Some(tenant) = &self.tenant {
            connection.store = connection.store.for_tenant(tenant)?;
        }
        Ok(connection)
    }

    /// The shell command that runs this program with these arguments on the same deployment.
    pub(crate) fn command(&self, arguments: &[String]) -> String {
        let data_dir = self.data_dir.as_ref().map(|folder| folder.display().to_string());
        let flags =
            [("--stack", &self.stack), ("--dynamodb-endpoint", &self.dynamodb_endpoint), ("--data-dir", &data_dir)];
        let flags = flags.into_iter().filter_map(|(flag, value)| Some([flag, value.as_deref()?])).flatten();
        let (before, after) =
            arguments.split_at(arguments.iter().position(|word| word == "--").unwrap_or(arguments.len()));
        let words = before.iter().map(String::as_str).chain(flags).chain(after.iter().map(String::as_str));
        // A NUL is escaped on its way to the terminal, like any control character.
        let quoted = shlex::Quoter::new().allow_nul(true).join(words).unwrap_or_default();
        format!("{} {quoted}", crate::help::program())
    }

    /// Fails if a tenant is named for work that is the whole stack's.
    pub(crate) fn refuse_a_tenant(&self, work: &str) -> Result<()> {
        self.tenant.as_ref().map_or(Ok(()), |_| Err(anyhow!("{work} is for all tenants: leave --tenant out")))
    }

    /// Fails unless the tables are known to go with the data folder, which holds the local bucket.
    pub(crate) fn check_bucket(&self) -> Result<()> {
        if self.dynamodb_endpoint.is_none() || self.dynamodb_endpoint == Folder::endpoint(self.folder()) {
            return Ok(());
        }
        Err(anyhow!("`dev` has not used {:?} with that endpoint: name its folder with --data-dir", self.folder()))
    }

    /// Fails for a local stack that has a server, whose relay may be at work.
    pub(crate) fn check_at_rest(&self) -> Result<()> {
        if self.stack.is_none() && Folder::is_served(self.folder()) {
            bail!("another foldbook process is serving {:?}: stop it first", self.folder());
        }
        Ok(())
    }

    async fn find(&self) -> Result<Deployment> {
        let Some(stack) = &self.stack else {
            let endpoint = self.dynamodb_endpoint.clone().or_else(|| Folder::endpoint(self.folder()));
            let folder = Folder::hold_or_join(self.folder(), endpoint.as_deref()).await?;
            return Deployment::local(folder).await;
        };
        let config = aws_config::load_defaults(BehaviorVersion::latest()).await;
        let resources = stack_resources(&config, stack).await;
        let resources = resources.map_err(|error| anyhow!("cannot use the stack {stack:?}: {}", causes(&*error)))?;
        Ok(Deployment { config, resources, folder: None })
    }

    fn folder(&self) -> &Path {
        self.data_dir.as_deref().unwrap_or(Path::new(DEFAULT_DATA_DIR))
    }
}

/// Where a store lies.
pub(crate) struct Deployment {
    config: SdkConfig,
    pub resources: Resources,
    folder: Option<Folder>,
}

impl Deployment {
    pub async fn local(folder: Folder) -> Result<Self> {
        let config = folder.emulator().sdk_config();
        local::create_missing_tables(&config, local::TABLE_PREFIX).await?;
        Ok(Self { config, resources: local::resources(local::TABLE_PREFIX), folder: Some(folder) })
    }

    fn platform(&self) -> Platform {
        let platform = Platform::new(&self.config, self.resources.clone());
        // A deployed stack's effects must never get a value that an operator has set for local runs.
        let Some(folder) = &self.folder else { return platform };
        let company = folder.company();
        let clock = folder.clock();
        platform
            .with_clock(move || clock.now())
            .with_variables(|name| std::env::var(name).ok())
            .with_wait_for_others(move |span| if company.is_present() { span } else { Duration::ZERO })
    }
}

impl Connection {
    pub(crate) fn new(app: App, deployment: Deployment) -> Result<Self> {
        Ok(Self::of(Store::new(app, deployment.platform())?, deployment))
    }

    pub(crate) fn s3(&self) -> aws_sdk_s3::Client {
        // A local endpoint has no host name for each bucket.
        let config = aws_sdk_s3::config::Builder::from(&self.config);
        aws_sdk_s3::Client::from_conf(config.force_path_style(self.config.endpoint_url().is_some()).build())
    }

    /// The same app and stack on other tables.
    pub(crate) fn store_on(&self, tables: &Tables) -> Result<Store> {
        Ok(self.store.beside(Platform::new(&self.config, tables.in_place_of(&self.resources)))?)
    }

    fn of(store: Store, Deployment { config, resources, folder }: Deployment) -> Self {
        Self { store, config, resources, _folder: folder }
    }
}

async fn stack_resources(config: &SdkConfig, name: &str) -> Result<Resources> {
    if config.region().is_none() {
        bail!("no region is set: set AWS_REGION, or choose a profile with AWS_PROFILE");
    }
    let described = aws_sdk_cloudformation::Client::new(config).describe_stacks().stack_name(name).send().await?;
    let outputs = described.stacks().first().map(|stack| stack.outputs()).unwrap_or_default();
    let output = |key: &str| {
        let value =
            outputs.iter().find(|output| output.output_key() == Some(key)).and_then(|found| found.output_value());
        value.map(str::to_owned).ok_or_else(|| anyhow!("it has no output {key}: is it a deployed Foldbook stack?"))
    };
    let mut parameters = described.stacks().iter().flat_map(|stack| stack.parameters());
    let claim = parameters.find(|own| own.parameter_key() == Some("TenantClaim")).and_then(|own| own.parameter_value());
    let mut resources = Resources::default();
    resources.tenant_claim = claim.filter(|claim| !claim.is_empty()).map(String::from);
    resources.events_table = output("EventsTable")?;
    resources.state_table = output("StateTable")?;
    resources.views_table = output("ViewsTable")?;
    resources.keys_table = output("KeysTable")?;
    resources.topic_arn = output("TopicArn")?;
    // An older stack has no such output. Its store waits for the migration, so no worker is called.
    resources.work_queue_url = output("WorkQueueUrl").unwrap_or_default();
    resources.jobs_queue_url = output("JobsQueueUrl").ok();
    resources.settings_path = output("SettingsPath").ok();
    resources.bucket = output("Bucket")?;
    resources.kms_key = output("KmsKey")?;
    resources.second_kms_key = output("SecondKmsKey").ok();
    resources.feed_partitions =
        output("FeedPartitions")?.parse().map_err(|_| anyhow!("its output FeedPartitions is not a number"))?;
    Ok(resources)
}
