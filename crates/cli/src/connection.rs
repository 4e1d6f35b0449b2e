//! The flags of every command that connects.

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::Result;
use kurier::{Builder, Client, ConsumerBuilder, KeyHash, OffsetReset};
use kurier_cluster::config::{Dialect, Providers};

use crate::WrongCall;

#[derive(clap::Args, Default)]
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
    #[arg(long, aliases = ["producer.config", "consumer.config"], value_name = "FILE", global = true)]
    command_config: Option<PathBuf>,
    /// Whether the settings are kcat's, and so have librdkafka's meanings even with no file.
    #[arg(skip)]
    is_kcat: bool,
    /// The settings of the file. It is read only once, because it may be a pipe.
    #[arg(skip)]
    loaded: OnceLock<Builder>,
    #[arg(skip)]
    client: OnceLock<Client>,
}

impl Connection {
    pub fn of_kcat(brokers: Option<String>, settings: Vec<String>, file: Option<PathBuf>) -> Self {
        Self {
            brokers,
            settings,
            librdkafka_config: file,
            is_kcat: true,
            ..Self::default()
        }
    }

    /// Whether the flags name a cluster.
    pub fn is_given(&self) -> Result<bool> {
        let builder = self.builder()?;
        builder.check_settings()?;
        Ok(self.brokers.is_some() || !builder.settings().client.bootstrap.is_empty())
    }

    /// The settings of the file, then those of `-X`, and then `-b`, so that the later win.
    pub fn builder(&self) -> Result<Builder> {
        let mut builder = self.loaded.get_or_init(|| self.load_file()).clone();
        for (key, value) in self.overrides()? {
            builder = builder.set(key, value);
        }
        Ok(builder)
    }

    /// [`Connection::builder`], for a consumer.
    pub fn consumer(&self) -> Result<ConsumerBuilder> {
        let mut builder = ConsumerBuilder::default();
        if self.is_kcat {
            builder = builder.offset_reset(OffsetReset::Latest);
            builder = builder.configure(|config| config.client.given.dialect = Dialect::Librdkafka);
        }
        if let Some(path) = &self.command_config {
            builder = builder.java_properties(path);
        }
        if let Some(path) = &self.librdkafka_config {
            builder = builder.librdkafka_properties(path);
        }
        for (key, value) in self.overrides()? {
            builder = builder.set(key, value);
        }
        Ok(builder)
    }

    fn overrides(&self) -> Result<Vec<(&str, &str)>> {
        let mut pairs = Vec::new();
        for setting in &self.settings {
            // The text is not repeated, as it may be a password.
            let wrong = || WrongCall("-X takes KEY=VALUE, and one has no `=`".to_owned());
            pairs.push(setting.split_once('=').ok_or_else(wrong)?);
        }
        pairs.sort_by_key(|(key, _)| !Providers::is_key(key));
        if let Some(hosts) = &self.brokers {
            pairs.push(("bootstrap.servers", hosts));
        }
        Ok(pairs)
    }

    fn load_file(&self) -> Builder {
        let mut builder = Builder::default();
        if self.is_kcat {
            builder = builder.configure(|config| config.client.given.dialect = Dialect::Librdkafka);
        }
        if let Some(path) = &self.command_config {
            builder = builder.java_properties(path);
        }
        if let Some(path) = &self.librdkafka_config {
            builder = builder.librdkafka_properties(path);
        }
        builder
    }

    /// The settings for a command that needs a cluster. It fails if the flags name none.
    pub fn required(&self) -> Result<Builder> {
        if !self.is_given()? {
            return Err(WrongCall("name the cluster with -b HOST:PORT".to_owned()).into());
        }
        self.builder()
    }

    pub fn partition_count(&self, topic: &str) -> Result<u32> {
        let description = self.client()?.describe_topic(topic).wait()?;
        Ok(description.partitions().len() as u32)
    }

    /// The hash that a producer with these settings would use.
    pub fn key_hash(&self) -> Result<KeyHash> {
        let builder = self.builder()?;
        builder.check_settings()?;
        Ok(builder.settings().chosen_key_hash()?)
    }

    pub fn client(&self) -> Result<Client> {
        if let Some(client) = self.client.get() {
            return Ok(client.clone());
        }
        let client = self.required()?.build_client()?;
        Ok(self.client.get_or_init(|| client).clone())
    }
}
