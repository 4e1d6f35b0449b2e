//! The flags of every command that connects.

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
}

impl Connection {
    /// Whether the flags name a cluster.
    pub fn is_given(&self) -> Result<bool> {
        let mut given = false;
        drop(self.builder()?.configure(|config| given = !config.client.bootstrap.is_empty()));
        Ok(given || self.brokers.is_some())
    }

    pub fn builder(&self) -> Result<Builder> {
        let mut builder = Builder::new("");
        for setting in &self.settings {
            // The text is not repeated, as it may be a password.
            let wrong = || WrongCall("-X takes KEY=VALUE, and one has no `=`".to_owned());
            let (key, value) = setting.split_once('=').ok_or_else(wrong)?;
            builder = builder.set(key, value);
        }
        Ok(self
            .brokers
            .iter()
            .fold(builder, |builder, hosts| builder.set("bootstrap.servers", hosts)))
    }

    /// For a command that needs a cluster to be named.
    pub fn required(&self) -> Result<Builder> {
        if !self.is_given()? {
            return Err(WrongCall("name the cluster with -b HOST:PORT".to_owned()).into());
        }
        self.builder()
    }

    pub fn client(&self) -> Result<Client> {
        Ok(self.required()?.build_client()?)
    }
}
