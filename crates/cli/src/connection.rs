//! The flags of every command that connects.

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::Result;
use kurier::{Builder, Client};

use crate::WrongCall;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Brokers to ask first, as host:port separated by commas
    #[arg(short = 'b', long, value_name = "HOSTS", global = true)]
    brokers: Option<String>,
    /// A Kafka setting; may be repeated
    #[arg(short = 'X', value_name = "KEY=VALUE", global = true)]
    settings: Vec<String>,
    /// A librdkafka or kcat file of settings; keys are then hashed with crc32, as they are there
    #[arg(
        short = 'F',
        value_name = "FILE",
        global = true,
        conflicts_with = "command_config"
    )]
    librdkafka_config: Option<PathBuf>,
    /// A Java client's .properties file
    #[arg(long, alias = "producer.config", value_name = "FILE", global = true)]
    command_config: Option<PathBuf>,
    /// The files are read once, as one may be a pipe.
    #[arg(skip)]
    loaded: OnceLock<Builder>,
    #[arg(skip)]
    client: OnceLock<Client>,
}

impl Connection {
    /// Whether the flags name a cluster.
    pub fn is_given(&self) -> Result<bool> {
        let (mut given, builder) = (false, self.builder()?);
        builder.check_settings()?;
        drop(builder.configure(|config| given = !config.client.bootstrap.is_empty()));
        Ok(given || self.brokers.is_some())
    }

    pub fn builder(&self) -> Result<Builder> {
        let load = || {
            let java = self
                .command_config
                .iter()
                .fold(Builder::default(), Builder::java_properties);
            self.librdkafka_config
                .iter()
                .fold(java, Builder::librdkafka_properties)
        };
        let mut builder = self.loaded.get_or_init(load).clone();
        for setting in &self.settings {
            // The text is not repeated, as it may be a password.
            let wrong = || WrongCall("-X takes KEY=VALUE, and one has no `=`".to_owned());
            let (key, value) = setting.split_once('=').ok_or_else(wrong)?;
            builder = builder.set(key, value);
        }
        Ok(self.brokers.iter().fold(builder, |builder, hosts| {
            builder.set("bootstrap.servers", hosts)
        }))
    }

    /// For a command that needs a cluster to be named.
    pub fn required(&self) -> Result<Builder> {
        if !self.is_given()? {
            return Err(WrongCall("name the cluster with -b HOST:PORT".to_owned()).into());
        }
        self.builder()
    }

    pub fn client(&self) -> Result<Client> {
        if let Some(client) = self.client.get() {
            return Ok(client.clone());
        }
        let client = self.required()?.build_client()?;
        Ok(self.client.get_or_init(|| client).clone())
    }
}
