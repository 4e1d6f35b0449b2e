//! `cargo xtask kafka`

mod cluster;
mod jars;
mod process;
pub mod secure;

use anyhow::Result;

pub use cluster::{Cluster, Layout};
pub use jars::{classpath, message_specs};

pub const NEWEST: &str = "4.4.0";

#[derive(clap::Subcommand)]
pub enum Task {
    /// Start a cluster with no topics, and print its bootstrap list
    Up {
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=3))]
        nodes: u16,
        /// Any release from 2.1 on
        #[arg(long, default_value = NEWEST)]
        version: String,
        /// A broker setting; may be repeated
        #[arg(short = 'X', value_name = "KEY=VALUE")]
        settings: Vec<String>,
    },
    /// End that cluster, and delete its data
    Down,
    /// Run the real-Kafka suite on three nodes of its own. It also needs kcat and openssl
    Test {
        #[arg(long, default_value = NEWEST)]
        version: String,
        /// Send a twentieth of the records
        #[arg(long)]
        short: bool,
        /// Passed on to the test program, such as a test's name
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
}

impl Task {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Up {
                nodes,
                version,
                settings,
            } => {
                let mut layout = Layout::new("dev", 19000, nodes, &version);
                layout.settings = settings;
                let cluster = Cluster::start(layout)?;
                println!("{}", cluster.bootstrap());
                cluster.leave_running();
                Ok(())
            }
            Self::Down => cluster::remove("dev"),
            Self::Test {
                version,
                short,
                arguments,
            } => test(&version, short, &arguments),
        }
    }
}

fn test(version: &str, short: bool, arguments: &[String]) -> Result<()> {
    // The whole workspace's features are those of `cargo test`, whose builds are then used again.
    let suite = ["test", "--workspace", "--test", "kafka"];
    // Built first, so that the compiler and the brokers do not compete. Building the command line's
    // tests also builds the `kurier` program, which the suite runs.
    crate::run(
        crate::cargo()
            .args(suite)
            .args(["--test", "commands", "--no-run"]),
    )?;
    let cluster = Cluster::start(Layout::new("test", 19100, 3, version))?;
    let mut command = crate::cargo();
    command.args(suite).arg("--").args(arguments);
    // An older release cannot be given SCRAM users as it is formatted, so it runs the plain suite.
    let secure = if cluster.layout.is_at_least([3, 5]) {
        Some(secure::start(version)?)
    } else {
        None
    };
    match &secure {
        Some((node, certificates)) => command
            .env("KURIER_SECURE_PORT", node.layout.port(1).to_string())
            .env("KURIER_CERTIFICATES", certificates),
        None => command.args(["--skip", "security::"]),
    };
    crate::run(
        command
            .env("KURIER_KAFKA", cluster.bootstrap())
            .env("KURIER_KAFKA_VERSION", version)
            .env("KURIER_KAFKA_CLASSPATH", jars::classpath(NEWEST)?)
            .env("KURIER_MSK_CLASSPATH", jars::msk_signer()?)
            .env("KURIER_RECORDS", if short { "50000" } else { "1000000" }),
    )
}
