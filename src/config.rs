//! All settings, as plain data. cli/ makes them from the flags and the environment, and hands each part its own.
//!
//! docs/configuration.md says what each means to a user.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::client::proxy::matcher::Matcher;
use url::Url;

pub struct Config {
    pub limits: Limits,
    pub sessions: SessionConfig,
    /// None if sessions are not saved.
    pub store: Option<StoreConfig>,
    pub private_files: PrivateFiles,
    pub pool: PoolConfig,
    pub cache: CacheConfig,
    pub mounts: MountConfig,
    pub packages: PackageConfig,
    pub network: NetworkConfig,
    pub inner: InnerConfig,
    pub browser: BrowserConfig,
    /// Where the host keeps fonts.
    pub font_folders: Vec<PathBuf>,
    pub terminal: Option<TerminalConfig>,
    pub tools: ToolConfig,
    pub transport: TransportConfig,
}

/// What one call may take.
#[derive(Clone, Copy)]
pub struct Limits {
    pub timeout: Duration,
    pub max_timeout: Duration,
    /// In bytes.
    pub max_memory: u64,
    /// In characters.
    pub max_output: usize,
}

impl Limits {
    /// The time limit of a call that asks for none.
    pub fn default_timeout(&self) -> Duration {
        self.timeout.min(self.max_timeout)
    }
}

/// How many sessions and calls there may be.
#[derive(Clone, Copy)]
pub struct SessionConfig {
    pub max_sessions: usize,
    pub max_owner_sessions: Option<usize>,
    /// For all guests together. None where that cannot be measured.
    pub max_total_memory: Option<u64>,
    pub max_queued: usize,
    /// In calls a second.
    pub max_rate: usize,
    /// None keeps an unused session in memory for ever.
    pub idle_timeout: Option<Duration>,
}

#[derive(Clone)]
pub struct StoreConfig {
    pub location: StoreLocation,
    /// How long an unused session is kept. Zero is for ever.
    pub keep: Duration,
    /// Whether the user chose `keep`. The default does not replace the expiry that a session already has.
    pub is_keep_chosen: bool,
    pub max_owner_bytes: u64,
    /// If not, only the sessions of workspaces are saved. A client that takes a new handle for each call would otherwise
    /// fill the disk of a user who never asked for a store.
    pub saves_all: bool,
}

#[derive(Clone)]
pub enum StoreLocation {
    Folder(PathBuf),
    Bucket(BucketConfig),
}

#[derive(Clone)]
pub struct BucketConfig {
    pub name: String,
    pub prefix: String,
    /// The server's `AWS_*` variables.
    pub variables: Vec<(String, String)>,
}

/// What guests should not see, beside what other settings name.
pub struct PrivateFiles {
    /// The default store and cache. Other servers may use them even if this one does not.
    pub usual_store: Option<PathBuf>,
    pub usual_cache: Option<PathBuf>,
    pub home: Option<PathBuf>,
    /// The files from which credentials for a bucket are read.
    pub bucket_tokens: Vec<PathBuf>,
}

impl std::fmt::Display for StoreLocation {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(f),
            Self::Bucket(BucketConfig { name, prefix, .. }) => write!(f, "s3://{name}/{prefix}"),
        }
    }
}

#[derive(Clone)]
pub struct PoolConfig {
    /// If not, each interpreter is a new process, and a checkpoint is an image.
    pub forks: bool,
    pub takes_checkpoints: bool,
    /// Whether the first template is optimised, and the cache's most used images are restored, before they are needed.
    pub warms_up: bool,
    pub max_memory: u64,
    /// The limit of a saved session whose bundle can address only 2 GiB. It is more only if the user asked for more, as
    /// the session may then already hold more.
    pub max_memory_with_signed_addresses: u64,
    /// None for UTC.
    pub timezone: Option<String>,
    /// The variables that code can read: those of `--env`, and the placeholders of `--secret`.
    pub environment: BTreeMap<String, String>,
    /// Modules or packages.
    pub preload: Vec<String>,
}

pub struct CacheConfig {
    /// None if the user has no cache folder and names none.
    pub dir: Option<PathBuf>,
    pub max_bytes: u64,
    /// Whether wheels and index pages stay when the cache is pruned, as they could not be downloaded again.
    pub keeps_packages: bool,
}

pub struct MountConfig {
    pub volumes: Vec<Volume>,
    pub data_dir: PathBuf,
    pub users: Users,
}

/// A `-v`.
pub struct Volume {
    pub source: PathBuf,
    /// The absolute path in the guest.
    pub point: String,
    pub writable: bool,
}

/// Who uses the server, and so who can see a mount.
#[derive(Clone, Copy, PartialEq)]
pub enum Users {
    /// The client on stdio.
    One,
    /// Many clients, whom nothing keeps apart.
    Alike,
    /// Owners, who are kept apart.
    Owners,
}

pub struct PackageConfig {
    /// A URL or a folder with the wheels of Pyodide's distribution.
    pub base_url: String,
    pub index_url: Option<String>,
    /// pip's own setting, which serves if there is no `index_url`.
    pub pip_index_url: Option<String>,
    pub offline: bool,
}

pub struct NetworkConfig {
    pub allows_public_hosts: bool,
    /// As `--allow-host` takes them.
    pub allowed_hosts: Vec<String>,
    pub max_download_mib: u32,
    pub proxies: Arc<Matcher>,
    pub api_keys: Vec<ApiKeyConfig>,
}

/// A `--secret`.
pub struct ApiKeyConfig {
    pub name: String,
    pub value: String,
    /// As `--allow-host` takes them.
    pub hosts: Vec<String>,
}

impl ApiKeyConfig {
    /// What code reads in place of the value. It is the same on every server, so that a saved session's stays good.
    pub fn placeholder(&self) -> String {
        format!("secret-{}-placeholder", self.name)
    }
}

/// For the other MCP servers that code may call.
pub struct InnerConfig {
    /// If there are any, no config is discovered.
    pub config_files: Vec<PathBuf>,
    pub discovery: Discovery,
    pub timeout: Duration,
    pub home: Option<PathBuf>,
    pub current_dir: Option<PathBuf>,
    /// The server's environment, to which configs refer.
    pub variables: HashMap<String, String>,
}

/// Which of other clients' configs are read.
#[derive(Clone, Copy, PartialEq)]
pub enum Discovery {
    Off,
    InHome,
    InHomeAndProject,
}

#[derive(Clone)]
pub struct BrowserConfig {
    pub enabled: bool,
    /// A path, or a name on the search path. None looks for the usual names.
    pub executable: Option<PathBuf>,
    pub max_browsers: usize,
    pub max_pages: usize,
    pub idle_timeout: Duration,
    /// How much longer than `idle_timeout` an unanswered call keeps the browser running.
    pub longest_call: Duration,
    /// For a browser's uploads and downloads together.
    pub max_disk_mib: u32,
    pub search_path: OsString,
    pub temp_dir: PathBuf,
    /// The variables that pass from the server to the driver and to Chromium.
    pub inherited: Vec<(&'static str, OsString)>,
}

pub struct TerminalConfig {
    pub mode: TerminalMode,
    /// A path, or a name on the search path.
    pub shell: String,
    pub search_path: OsString,
    /// Run in each new shell.
    pub init_commands: String,
    pub temp_dir: PathBuf,
    /// For one command.
    pub time_limit: Duration,
    /// For each process of a sandboxed shell.
    pub max_memory: u64,
    pub timezone: Option<String>,
    /// As in [`PoolConfig`]. The placeholders also hide the real values from a shell that inherits the environment.
    pub environment: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TerminalMode {
    Sandboxed,
    Host,
}

#[derive(Clone)]
pub struct ToolConfig {
    /// The sets whose tools are listed.
    pub listed: Vec<ToolSet>,
    pub code_execution: CodeExecutionConfig,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ToolSet {
    Native,
    Pyodide,
    E2b,
    Eryx,
    CodeExecution,
    Scraper,
    All,
}

/// What code-execution-mcp's variables set for its tools. A wait that runs out ends the wait for a command, and
/// never the command.
#[derive(Clone)]
pub struct CodeExecutionConfig {
    pub first_output_wait: Duration,
    pub between_output_wait: Duration,
    pub dialog_wait: Duration,
    pub longest_wait: Duration,
    pub log_dir: Option<PathBuf>,
}

pub struct TransportConfig {
    pub stdio: bool,
    /// That of the client on stdio.
    pub workspace: Option<String>,
    pub http: Option<HttpConfig>,
    /// It is kept from guests even when there is no HTTP.
    pub token_file: Option<PathBuf>,
    pub drain_timeout: Duration,
}

pub struct HttpConfig {
    pub sse: bool,
    pub streamable: bool,
    /// None for loopback.
    pub host: Option<String>,
    pub port: u16,
    pub tokens: Vec<TokenSource>,
    pub oauth: Option<OauthConfig>,
    /// Whether the user accepts that anyone who can reach `host` may run code.
    pub no_auth: bool,
    pub allowed_origins: Vec<String>,
    pub public_hosts: Vec<String>,
    /// Where clients reach the server's root.
    pub public_url: Option<Url>,
    pub max_upload: u64,
    pub link_lifetime: Duration,
    /// For the console's configs.
    pub launch: Launch,
}

/// How a client on this machine starts a server of its own.
#[derive(Clone)]
pub struct Launch {
    pub program: String,
    pub arguments: Vec<String>,
    /// If not, the client gets a workspace of its own name.
    pub names_workspace: bool,
    /// The distribution, under WSL.
    pub wsl: Option<String>,
    pub home: Option<PathBuf>,
}

impl HttpConfig {
    pub fn needs_token(&self) -> bool {
        !self.tokens.is_empty() || self.oauth.is_some()
    }
}

#[derive(Clone)]
pub struct OauthConfig {
    /// As the user wrote it.
    pub issuer: String,
    /// If empty, a token must be for this server's own address.
    pub audiences: Vec<String>,
    /// A token must have them all.
    pub scopes: Vec<String>,
}

/// Bearer tokens, one a line.
pub struct TokenSource {
    /// The flag or variable that gave them, for an error's message.
    pub name: String,
    pub text: String,
}
