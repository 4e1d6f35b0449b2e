//! Laying out, starting and ending a cluster.

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use kurier::Builder;
use rustix::process::Signal;

use super::jars;
use super::process::Server;

const START_TIMEOUT: Duration = Duration::from_secs(180);

pub struct Layout {
    name: &'static str,
    /// Node N listens on this plus 10 N, and has the nine ports after that.
    base_port: u16,
    pub nodes: u16,
    version: String,
    /// Lines for each node's config, where `{port+K}` stands for the node's port plus K.
    pub settings: Vec<String>,
    /// More arguments for the storage tool.
    pub format: Vec<String>,
    /// More options for the nodes' Java.
    pub java_options: Vec<String>,
}

impl Layout {
    pub fn new(name: &'static str, base_port: u16, nodes: u16, version: &str) -> Self {
        Self {
            name,
            base_port,
            nodes,
            version: version.to_owned(),
            settings: Vec::new(),
            format: Vec::new(),
            java_options: Vec::new(),
        }
    }

    /// With the transaction protocol of the releases before 4.0.
    pub fn without_kip_890(mut self) -> Self {
        if self.is_at_least([4, 0]) {
            self.format.push("--feature=transaction.version=0".into());
        }
        self
    }

    pub fn is_at_least(&self, release: [u16; 2]) -> bool {
        self.version
            .split('.')
            .map(|number| number.parse().unwrap_or(0))
            .ge(release)
    }

    pub fn port(&self, node: u16) -> u16 {
        self.base_port + 10 * node
    }

    /// Node 0 is ZooKeeper, for the releases that need it.
    pub fn server(&self, node: u16) -> Server {
        Server {
            folder: folder(self.name).join(node.to_string()),
        }
    }

    fn uses_zookeeper(&self) -> bool {
        self.version.starts_with("2.")
    }

    fn config(&self, node: u16) -> String {
        let copies = self.nodes.min(3);
        let data = self.server(node).folder.join("data");
        let in_sync = if copies == 3 { 2 } else { 1 };
        let voters: Vec<_> = (1..=self.nodes)
            .map(|n| format!("{n}@127.0.0.1:{}", self.port(n) + 1))
            .collect();
        let quorum = if self.uses_zookeeper() {
            format!(
                "broker.id={node}\nzookeeper.connect=127.0.0.1:{}\nlisteners=PLAINTEXT://127.0.0.1:{{port+0}}",
                self.base_port
            )
        } else {
            // With the short session, a new leader takes over in 6 s and not in 12.
            format!(
                "node.id={node}
                process.roles=broker,controller
                controller.listener.names=CONTROLLER
                controller.quorum.voters={}
                listeners=PLAINTEXT://127.0.0.1:{{port+0}},CONTROLLER://127.0.0.1:{{port+1}}
                broker.session.timeout.ms=3000
                broker.heartbeat.interval.ms=500",
                voters.join(",")
            )
        };
        // Tests give records old timestamps, and retention would delete those 30 s after the start.
        let mut config = format!(
            "{quorum}
            log.dirs={}
            advertised.listeners=PLAINTEXT://127.0.0.1:{{port+0}}
            inter.broker.listener.name=PLAINTEXT
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL,SASL:SASL_PLAINTEXT,SASL_SSL:SASL_SSL
            num.partitions=6
            default.replication.factor={copies}
            min.insync.replicas={in_sync}
            offsets.topic.replication.factor={copies}
            offsets.topic.num.partitions=1
            transaction.state.log.replication.factor={copies}
            transaction.state.log.min.isr={in_sync}
            transaction.state.log.num.partitions=1
            group.initial.rebalance.delay.ms=0
            log.retention.ms=-1
            log.segment.delete.delay.ms=1000
            log.cleaner.dedupe.buffer.size=8388608
            {}\n",
            data.display(),
            self.settings.join("\n")
        );
        for offset in 0..10 {
            let port = self.port(node) + offset;
            config = config.replace(&format!("{{port+{offset}}}"), &port.to_string());
        }
        config
    }
}

fn folder(name: &str) -> PathBuf {
    crate::root().join("target/kafka").join(name)
}

/// Ends a cluster's processes, if it has any, and deletes its data.
pub fn remove(name: &str) -> Result<()> {
    let Ok(servers) = fs::read_dir(folder(name)) else {
        return Ok(());
    };
    for server in servers {
        Server {
            folder: server?.path(),
        }
        .end(Signal::KILL)?;
    }
    Ok(fs::remove_dir_all(folder(name))?)
}

/// A running cluster, which is removed when this is dropped.
pub struct Cluster {
    pub layout: Layout,
    classpath: PathBuf,
}

impl Cluster {
    /// Starts the cluster, in place of any earlier cluster of the same name.
    pub fn start(layout: Layout) -> Result<Self> {
        remove(layout.name)?;
        let cluster = Self {
            classpath: jars::classpath(&layout.version)?,
            layout,
        };
        let Self { layout, classpath } = &cluster;
        eprintln!("Starting Kafka {}", layout.version);
        if layout.uses_zookeeper() {
            let server = layout.server(0);
            let port = layout.base_port;
            fs::create_dir_all(&server.folder)?;
            let data = server.folder.display();
            fs::write(
                server.config(),
                format!("dataDir={data}\nclientPort={port}\nclientPortAddress=127.0.0.1\n"),
            )?;
            server.start(
                classpath,
                &[],
                "org.apache.zookeeper.server.ZooKeeperServerMain",
            )?;
        }
        for node in 1..=layout.nodes {
            let server = layout.server(node);
            fs::create_dir_all(&server.folder)?;
            fs::write(server.config(), layout.config(node))?;
            if !layout.uses_zookeeper() {
                let mut java = server.java(classpath)?;
                java.args([
                    "-XX:TieredStopAtLevel=1",
                    "kafka.tools.StorageTool",
                    "format",
                ]);
                java.args(["--cluster-id", "a3VyaWVyLWxvY2FsLWthZg", "--config"])
                    .arg(server.config());
                crate::run(java.args(&layout.format)).with_context(|| server.end_of_log())?;
            }
        }
        // No node is ready until a majority is up.
        for node in 1..=layout.nodes {
            cluster.start_node(node)?;
        }
        for node in 1..=layout.nodes {
            cluster.await_node(node)?;
        }
        Ok(cluster)
    }

    pub fn bootstrap(&self) -> String {
        let address = |node| format!("127.0.0.1:{}", self.layout.port(node));
        (1..=self.layout.nodes)
            .map(address)
            .collect::<Vec<_>>()
            .join(",")
    }

    pub fn start_node(&self, node: u16) -> Result<()> {
        self.layout
            .server(node)
            .start(&self.classpath, &self.layout.java_options, "kafka.Kafka")
    }

    /// An open port is not enough: the node must list every other.
    pub fn await_node(&self, node: u16) -> Result<()> {
        let client =
            Builder::new(format!("127.0.0.1:{}", self.layout.port(node))).build_client()?;
        let server = self.layout.server(node);
        let started = Instant::now();
        while !client
            .brokers()
            .wait()
            .is_ok_and(|brokers| brokers.len() == usize::from(self.layout.nodes))
        {
            ensure!(
                server.pid()?.is_some() && started.elapsed() < START_TIMEOUT,
                "node {node} did not start. The end of its log:\n{}",
                server.end_of_log()
            );
            thread::sleep(Duration::from_millis(200));
        }
        Ok(())
    }

    pub fn leave_running(self) {
        std::mem::forget(self);
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if let Err(error) = remove(self.layout.name) {
            eprintln!("Kafka may still be running: {error:#}");
        }
    }
}
