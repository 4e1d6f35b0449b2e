//! Spreading hot keys by a salt plan.

use std::path::PathBuf;

use anyhow::{Context, Result};
use kurier::keys::SaltPlan;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Salting")]
#[command(group = clap::ArgGroup::new("spread").args(["sub_key", "unordered"]).requires("salt_plan"))]
pub struct SaltFlags {
    /// Spread the hot keys of this plan, which `keys skew --plan` writes
    #[arg(long, alias = "plan", value_name = "FILE", requires = "spread")]
    salt_plan: Option<PathBuf>,
    /// Keep a hot key's records in order within each value of this column or field
    #[arg(
        long,
        value_name = "NAME",
        requires = "form",
        conflicts_with = "key_delimiter"
    )]
    pub sub_key: Option<String>,
    /// Spread a hot key's records at random, so that they keep no order
    #[arg(long)]
    unordered: bool,
}

#[derive(Default)]
pub struct Salting {
    plan: Option<SaltPlan>,
    is_unordered: bool,
}

impl SaltFlags {
    pub fn load(&self) -> Result<Salting> {
        let Some(path) = &self.salt_plan else {
            return Ok(Salting::default());
        };
        let text =
            std::fs::read_to_string(path).with_context(|| format!("cannot read {path:?}"))?;
        Ok(Salting {
            plan: Some(text.parse().with_context(|| format!("{path:?}"))?),
            is_unordered: self.unordered,
        })
    }
}

impl Salting {
    /// The key to send. A sub-key is hashed as text, as Java hashes a `String`.
    pub fn apply<'a>(
        &'a self,
        key: Option<&'a [u8]>,
        sub_key: Option<&[u8]>,
    ) -> Result<Option<&'a [u8]>, String> {
        let (Some(plan), Some(key)) = (&self.plan, key) else {
            return Ok(key);
        };
        let is_hot = plan.salted_forms(key).len() > 0;
        let salted = match sub_key {
            Some(sub_key) => plan.salt_by_sub_key(key, &*String::from_utf8_lossy(sub_key)),
            None if is_hot && !self.is_unordered => {
                return Err("its key is hot, and it has no value for --sub-key".to_owned());
            }
            None => plan.salt_unordered(key),
        };
        salted.map(Some).map_err(|error| error.to_string())
    }
}
